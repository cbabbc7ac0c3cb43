"""What the owner of a shard remembers, so as not to ask again."""

from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

ENTRY_BYTES = 400
"""About what a key and a small struct take."""


class Recent(Generic[K, V]):
    """It forgets what was used longest ago, to stay within `size` bytes."""

    def __init__(self, size: int) -> None:
        self.size, self._used = size, 0
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()

    def __contains__(self, key: K) -> bool:
        return key in self._entries

    def get(self, key: K) -> V | None:
        if (entry := self._entries.get(key)) is None:
            return None
        self._entries.move_to_end(key)
        return entry[0]

    def put(self, key: K, value: V, size: int = 0) -> V:
        self.drop(key)
        if (size := size + ENTRY_BYTES) <= self.size:
            self._entries[key] = (value, size)
            self._used += size
        while self._used > self.size:
            self.drop(next(iter(self._entries)))
        return value

    def drop(self, key: K) -> None:
        if entry := self._entries.pop(key, None):
            self._used -= entry[1]

    def clear(self) -> None:
        self._entries.clear()
        self._used = 0
