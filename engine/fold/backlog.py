"""Which scopes a view has yet to fold. Any thread may ask, also while a projection hangs.

With a remote archive, a scope that was left idle is cold: it is not behind until it is woken or gets an event.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from sys import intern

from msgspec import Struct

from memfold.engine.archive.interface import Archive, StoredScope
from memfold.engine.fold.bookmarks import Bookmarks


class Unloaded(Struct, frozen=True, gc=False):
    """What a scope's bookmark says. It stands in for the scope's rows until the view has got to `position`."""

    tenant: str
    position: int
    due: int
    figures: dict[str, int]


class Change(Struct, frozen=True):
    """When a scope first and last moved since its bookmark, by the monotonic clock."""

    first: float
    last: float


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
        """How many are waiting for each scope."""
        self.woken: Callable[[], None] = lambda: None
        """Called when a cold scope has joined the queue."""
        self._marking = False
        self._unloaded: dict[int, Unloaded] = {}
        self._cold: set[int] = set()
        self._alarms: list[tuple[int, int]] = []
        """When each cold scope's first timer is due, latest first."""
        self._unmarked: dict[int, Change] = {}

    def start_from(self, positions: dict[int, int], bookmarks: Bookmarks | None = None) -> None:
        scopes = self._archive.scopes(0) if bookmarks else []
        with self._lock:
            self._positions, self._heads, self._since, self._seen = positions, {}, {}, 0
            self._opened_at, self._reset_at = self._archive.head, {}
            self._marking = bookmarks is not None
            if bookmarks:
                self._unmarked = dict.fromkeys(positions, Change(0, 0))
                self._find_cold([stored for stored in scopes if stored.id not in positions], bookmarks)
                self._queue(scopes, 0)

    def _look(self) -> None:
        if (seen := self._seen) != self._archive.head:
            changed = self._archive.scopes(seen)
            with self._lock:
                self._queue(changed, seen)

    def _queue(self, changed: list[StoredScope], seen: int) -> None:
        for stored in changed:
            if stored.id in self._cold and stored.head > self._unloaded[stored.id].position:
                self._cold.remove(stored.id)
            if stored.id not in self._cold and (position := self._positions.get(stored.id, 0)) < stored.head:
                self._heads[stored.id] = max(stored.head, self._heads.get(stored.id, 0))
                self._since.setdefault(stored.id, max(position, seen))
            if self._seen >= seen:  # Else it has started again meanwhile.
                self._seen = max(self._seen, stored.head)

    def _find_cold(self, scopes: list[StoredScope], bookmarks: Bookmarks) -> None:
        self._unloaded, self._cold = {}, set()
        for stored in scopes:
            if (found := bookmarks.of(stored)).position:
                self._unloaded[stored.id] = Unloaded(intern(stored.tenant), found.position, found.due, found.figures)
                if found.position < stored.head:
                    self._since[stored.id] = found.position
                elif found.idle and stored.id not in self.wanted:
                    self._cold.add(stored.id)
        self._alarms = sorted(((self._unloaded[id].due, id) for id in self._cold), reverse=True)

    def cold(self, scope_id: int) -> bool:
        return scope_id in self._cold

    def wake(self, scope_id: int) -> None:
        """Have the scope loaded, if it is cold."""
        with self._lock:
            if scope_id not in self._cold:
                return
            self._cold.remove(scope_id)
            self._heads[scope_id], self._since[scope_id] = self._unloaded[scope_id].position, self._seen
        self.woken()

    def alarms(self, until: int, most: int) -> dict[int, int]:
        """When the first timer is due in each cold scope, soonest first."""
        with self._lock:
            while self._alarms and self._alarms[-1][1] not in self._cold:
                self._alarms.pop()
            return {id: due for due, id in reversed(self._alarms[-most:]) if due <= until and id in self._cold}

    def unloaded(self) -> dict[int, Unloaded]:
        with self._lock:
            return dict(self._unloaded)

    def unmarked(self) -> dict[int, Change]:
        """The scopes that have moved since their bookmarks, those that have waited longest first."""
        with self._lock:
            return dict(self._unmarked)

    def unmark(self, scope_ids: set[int]) -> None:
        with self._lock:
            for scope_id in scope_ids & self._positions.keys():
                self._note_change(scope_id)

    def _note_change(self, scope_id: int) -> None:
        now = time.monotonic()
        self._unmarked[scope_id] = Change(self._unmarked.get(scope_id, Change(now, now)).first, now)

    def marked(self, scope_id: int, change: Change, *, wholly: bool) -> None:
        """It was looked at as of `change`. If it has moved since or was not `wholly` dealt with, it goes last."""
        with self._lock:
            if (latest := self._unmarked.pop(scope_id, None)) and not (wholly and latest is change):
                self._unmarked[scope_id] = Change(time.monotonic() if wholly else latest.first, latest.last)

    def moved(self, scope_id: int, position: int, head: int) -> None:
        """The scope goes to the back of the queue, or leaves it. A position of 0 says that it is not to be read."""
        with self._lock:
            head = max(head, self._heads.pop(scope_id, 0))
            self._positions[scope_id] = position
            if not position:
                self._reset_at[scope_id] = head
            if position < head:
                # Loading is no lag: a scope that was cold lacks only what it has had since.
                since = self._since.get(scope_id, self._seen) if scope_id in self._unloaded else 0
                self._heads[scope_id], self._since[scope_id] = head, max(position, since)
            else:
                self._since.pop(scope_id, None)
                self._reset_at.pop(scope_id, None)
            if self._marking:
                self._cold.discard(scope_id)
                if scope_id in self._unloaded and position >= self._unloaded[scope_id].position:
                    del self._unloaded[scope_id]
                self._note_change(scope_id)

    def gone(self, scope_id: int) -> None:
        with self._lock:
            self._cold.discard(scope_id)
            for known in (self._positions, self._heads, self._since, self._reset_at, self._unloaded, self._unmarked):
                known.pop(scope_id, None)

    def position(self, scope_id: int) -> int:
        return self._positions.get(scope_id, 0)

    def queued(self, scope_id: int) -> bool:
        """Whether the scope was behind at the last look. This asks the archive nothing."""
        return scope_id in self._heads

    def keeps_up(self, scope_id: int) -> bool:
        """Whether the view is past the scope's history. Until then it asks for work that later events withdraw."""
        needed = min(self._reset_at.get(scope_id, self._opened_at), self._archive.scope(scope_id).head)
        return self.position(scope_id) >= needed

    def scopes(self) -> list[int]:
        """Those that are behind, in the order of their turns."""
        self._look()
        with self._lock:
            return list(self._heads)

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
            self.wake(scope_id)
            yield
        finally:
            with self._lock:
                self.wanted[scope_id] -= 1
                if not self.wanted[scope_id]:
                    del self.wanted[scope_id]
