"""One view's consumer. It reads notices in its own group, folds from the archive, and acknowledges what it has."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress

from memfold.engine.errors import Unavailable
from memfold.engine.fold import one_at_a_time
from memfold.engine.fold.projection import MAIN
from memfold.engine.fold.shard import Shard
from memfold.engine.fold.view import View
from memfold.engine.redis import feed
from memfold.engine.redis.connection import command
from memfold.engine.redis.publisher import SCOPES_A_CALL
from memfold.engine.runtime.owned import BLOCK, QUIET, OwnedShard


class Consumer:
    def __init__(self, owned: OwnedShard, name: str, announce: Callable[[], None]) -> None:
        self._owned, self._name, self._stopping, self._announce = owned, name, owned.stopping, announce
        self._group = owned.groups[name]
        self._notices: dict[bytes, int] | None = None
        """The head that each names, of those that are not acknowledged."""
        self._published = 0.0

    def step(self) -> None:
        owned, idle = self._owned, BLOCK
        if self._notices is None:  # An earlier worker's.
            self._notices = self._receive(None, "0")
        if shard := owned.shard:
            views = [view for view in shard.views(following=True) if view.path.stem == self._name]
            with self._turn(views[0]):
                busy = self._fold(views)
                if self._stopping.is_set():
                    return
                idle = min(self._tick(shard, views), self._publish() if self._name == MAIN else BLOCK)
            self._acknowledge(views[0])
            idle = 0 if busy else idle
        self._notices |= self._receive(owned.blocking(idle) if idle > 0 else None)

    def _turn(self, view: View) -> AbstractContextManager[None]:
        """A user's projection takes none, since it may be slow and must delay no other."""
        if self._name != MAIN:
            return nullcontext()
        return one_at_a_time.turn(lambda: bool(view.backlog.wanted) or self._stopping.is_set())

    def _receive(self, seconds: float | None, after: str = ">") -> dict[bytes, int]:
        entries = self._owned.redis.run(feed.receive(self._owned.keys.archived, self._group, seconds, after))
        return {id: int((fields or {}).get(b"head", 0)) for id, fields in entries}

    def _fold(self, views: list[View]) -> bool:
        """Returns whether there is more to do. A rebuild that follows the live view may be discarded meanwhile."""
        live, *aside = views
        live.advance()
        for view in aside:
            with suppress(Unavailable):
                view.advance()
                view.touched.clear()
        self._announce()
        return any(view.backlog.scopes() for view in views)

    def _tick(self, shard: Shard, views: list[View]) -> float:
        """Returns in how many seconds the next timer is due. Time does not pass an event that waits in the feed."""
        due, now = shard.next_timer(views), self._owned.clock()
        if due > now:
            return min((due - now) / 1e6, BLOCK)
        now = min([now, *map(feed.log_time, self._owned.unarchived())])
        if due > now:
            return QUIET
        shard.tick(now, views)
        return 0

    def _publish(self) -> float:
        """Returns for how many seconds there is nothing more to publish."""
        publisher = self._owned.publisher
        publisher.settle()
        if publisher.stale_scopes and time.monotonic() - self._published >= QUIET:
            due = list(publisher.stale_scopes)
            publisher.publish(due[:SCOPES_A_CALL])
            if len(due) > SCOPES_A_CALL and not publisher.stale_scopes.issuperset(due):
                return 0
            self._published = time.monotonic()
        return QUIET if publisher.stale_scopes or publisher.unsettled else BLOCK

    def _acknowledge(self, view: View) -> None:
        reached = view.backlog.reached() if view.backlog.scopes() else None
        notices = self._notices or {}
        if done := [id for id, head in notices.items() if reached is None or head <= reached]:
            self._owned.redis.run(command("XACK", self._owned.keys.archived, self._group, *done))
            for id in done:
                del notices[id]
