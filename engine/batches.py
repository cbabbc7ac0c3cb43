"""Limiting a batch by what it takes in memory. Output may compress a thousandfold, so stored size says little."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from memfold.engine.settings import MIB

T = TypeVar("T")

BATCH = 2000
"""Events that are archived, or folded, in one transaction."""
REPLAYED = 500
"""Fewer of one session are read at once, since a replay keeps nothing that it has read when it gives up its turn."""
BATCH_BYTES = 8 * MIB
"""Folding this much takes far longer than the commit that ends a batch, so a larger one would only cost memory."""


def split(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    """Each batch ends with the item that brings it to `BATCH_BYTES`. No item is read before its batch is wanted."""
    batch: list[T] = []
    size = 0
    for item in items:
        batch.append(item)
        size += size_of(item)
        if size >= BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
