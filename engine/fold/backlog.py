"""Which scopes a view has yet to fold. Any thread may ask, also while a projection hangs."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from memfold.engine.archive.interface import Archive


class Backlog:
    def __init__(self, archive: Archive) -> None:
        self._archive, self._lock = archive, threading.Lock()
        self._positions: dict[int, int] = {}
        self._heads: dict[int, int] = {}
        """Of the scopes that are behind, in the order of their turns."""
        self._since: dict[int, int] = {}
        """For each of those, a seq up to which it lacks nothing."""
        self._seen = self._opened_at = 0
        self._reset_at: dict[int, int] = {}
        self.wanted: Counter[int] = Counter()
        """The scopes that someone is waiting for."""

    def start_from(self, positions: dict[int, int]) -> None:
        with self._lock:
            self._positions, self._heads, self._since, self._seen = positions, {}, {}, 0
            self._opened_at, self._reset_at = self._archive.head, {}

    def _look(self) -> None:
        changed = self._archive.scopes(seen := self._seen)
        with self._lock:
            for stored in changed:
                if (position := self._positions.get(stored.id, 0)) < stored.head:
                    self._heads[stored.id] = max(stored.head, self._heads.get(stored.id, 0))
                    self._since.setdefault(stored.id, max(position, seen))
                if self._seen >= seen:  # Else it has started again meanwhile.
                    self._seen = max(self._seen, stored.head)

    def moved(self, scope_id: int, position: int, head: int) -> None:
        """The scope goes to the back of the queue, or leaves it. A position of 0 says that it is not to be read."""
        with self._lock:
            head = max(head, self._heads.pop(scope_id, 0))
            self._positions[scope_id] = position
            if not position:
                self._reset_at[scope_id] = head
            if position < head:
                self._heads[scope_id], self._since[scope_id] = head, position
            else:
                self._since.pop(scope_id, None)
                self._reset_at.pop(scope_id, None)

    def gone(self, scope_id: int) -> None:
        with self._lock:
            for known in (self._positions, self._heads, self._since, self._reset_at):
                known.pop(scope_id, None)

    def position(self, scope_id: int) -> int:
        return self._positions.get(scope_id, 0)

    def keeps_up(self, scope_id: int) -> bool:
        """Not while it is going through history, in which it asks for work that later events withdraw."""
        needed = min(self._reset_at.get(scope_id, self._opened_at), self._archive.scope(scope_id).head)
        return self.position(scope_id) >= needed

    def scopes(self) -> list[int]:
        """Those that someone waits for come first."""
        self._look()
        with self._lock:
            return sorted(self._heads, key=lambda scope_id: scope_id not in self.wanted)

    def reached(self) -> int:
        """A seq up to which every scope is folded."""
        head = self._archive.head
        self._look()
        with self._lock:
            return min(self._since.values(), default=head)

    @contextmanager
    def wanting(self, scope_id: int) -> Iterator[None]:
        with self._lock:
            self.wanted[scope_id] += 1
        try:
            yield
        finally:
            with self._lock:
                self.wanted -= Counter([scope_id])
