"""A linear classifier of sentences. `training/train.py` learns its weights.

It adds and divides integers, so every machine gives the same answer and a rebuild finds the same statements.
"""

import zlib
from array import array
from collections.abc import Collection
from functools import cache
from importlib import resources
from math import isqrt

KINDS = ("rule", "preference", "decision", "fact")
LABELS = ("lasts", "answers", *KINDS, "for_task", "changes", "withdraws", "sets_task", "done")
"""
- lasts: it is worth knowing in a later session.
- answers: it is so together with the question that it answers.
- The kinds: of a sentence that lasts or is for the task, which kind it is.
- for_task: it is a rule or a decision for the task in hand.
- changes: it says that something is no longer as it was.
- withdraws: of a change, that it gives nothing in the old thing's place.
- sets_task: it asks for a piece of work or a role play, to which the sentences after it belong.
- done: it reports something as finished.
"""
WEIGHTS = "weights.bin"
"""Compressed with zlib. A row for each feature and a last one of biases, with a signed byte for each label."""
STEPS = 8
"""Of a stored weight, in one unit of log odds."""


@cache
def _weights() -> bytes:
    return zlib.decompress((resources.files(__package__) / WEIGHTS).read_bytes())


class Scores:
    """For each label, the log odds in hundredths that it fits a sentence with these features. 0 is an even chance."""

    def __init__(self, found: Collection[int]) -> None:
        weights, width = _weights(), len(LABELS)
        self._rows = array("b", b"".join([weights[each * width : each * width + width] for each in found]))
        self._biases = array("b", weights[-width:])
        self._length = isqrt(10_000 * len(found))

    def __getitem__(self, label: str) -> int:
        column = LABELS.index(label)
        total = sum(self._rows[column :: len(LABELS)])
        return (10_000 * total // self._length + 100 * self._biases[column]) // STEPS
