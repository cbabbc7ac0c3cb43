"""Drains one shard's feed, and does its housekeeping between batches."""

import threading
import time
from collections.abc import Callable

from memfold.engine.archive import erasure
from memfold.engine.fold.shard import Shard
from memfold.engine.redis import feed
from memfold.engine.redis.publisher import ARCHIVE_GROUP, Relay

BLOCK = 8.0
"""The longest that the worker blocks on Redis, in seconds."""
QUIET = 1.0

_POINTERS = 1000
_GATHER = 0.025
_SCOPES_A_TURN = 200


class Consumer:
    def __init__(self, relay: Relay, stopping: threading.Event, announce: Callable[[], None]) -> None:
        self._relay, self._stopping, self._announce = relay, stopping, announce
        self._published = self._drained = 0.0
        self._tidied = -1

    def step(self) -> None:
        relay, idle = self._relay, BLOCK
        relay.wanted.clear()
        pointers = relay.unfinished(count=_POINTERS)
        if shard := relay.open() if pointers else relay.shard:
            with shard.lock:
                if self._stopping.is_set():
                    return
                head, rebuilding = shard.archive.head, shard.main.lag
                erasure.resume(relay)
                # A view that is being rebuilt catches up first, a batch a step, so the lock is never held for long.
                if pointers and not rebuilding:
                    relay.drain(pointers)
                    self._drained = time.monotonic()
                idle = self._keep_house(shard)
            if pointers or rebuilding or not idle or shard.archive.head != head:
                self._announce()
                time.sleep(0.0001)  # Let a waiting question take the lock.
        if idle > 0 and not pointers:
            relay.redis.run(feed.wait(relay.keys, ARCHIVE_GROUP, idle))
        elif idle > 0 and len(pointers) < _POINTERS and not relay.unfinished(pointers[-1][0]):
            # Each batch costs an fsync, so unless someone is waiting, let the next one grow.
            relay.wanted.wait(_GATHER)

    def _keep_house(self, shard: Shard) -> float:
        """Returns for how many seconds there is nothing more to do."""
        relay = self._relay
        shard.advance()
        if (timer := shard.next_timer()) <= relay.clock():
            shard.tick(relay.clock())
            timer = shard.next_timer()
        if not shard.main.lag:
            due = list(relay.stale_scopes) if time.monotonic() - self._published >= QUIET else []
            relay.publish(*due[:_SCOPES_A_TURN])
            if len(due) > _SCOPES_A_TURN:
                return 0
            self._published = time.monotonic() if due else self._published
        if any(view.lag for view in shard.views(following=True)):
            return 0
        if self._tidied != shard.archive.head and time.monotonic() - self._drained >= QUIET:
            self.tidy(shard)
        busy = relay.stale_scopes or self._tidied != shard.archive.head
        return max(0, min(QUIET if busy else BLOCK, (timer - relay.clock()) / 1e6))

    def tidy(self, shard: Shard, least_loose: int = 4) -> None:
        shard.archive.db.put("acknowledged", self._relay.acknowledged)
        shard.tidy(least_loose)
        self._tidied = shard.archive.head
