"""Following a removal from the archive through every view, Redis and the files.

All that is left to do is noted in the archive, so each step can be taken again, by whoever asked or by the next worker.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import ClassVar

from memfold.engine.archive.interface import Removal
from memfold.engine.errors import Unavailable
from memfold.engine.redis.connection import command
from memfold.engine.redis.keys import tenant_tag
from memfold.engine.runtime.owned import OwnedShard

UNWIPED = "unwiped"
"""The note that stands in for erasures once they are dropped, since they name what was erased. Each changes it."""

_VIEW_PATIENCE = 10
"""In seconds: how long an erasure waits for a projection that is busy with one event."""
_GRACE = 5
"""In seconds: how long what was begun is left to whoever asked for it."""
_READERS_PATIENCE = 0.3
"""In seconds: how long a wipe waits for readers of a file. The worker's own take milliseconds."""


class Removals:
    _rewriting: ClassVar[threading.Lock] = threading.Lock()
    _rewritten: ClassVar[dict[str, float]] = {}
    """When each Redis node last began a rewrite of its AOF that succeeded."""

    def __init__(self, owned: OwnedShard) -> None:
        self._owned = owned
        self._out_of_redis: set[int] = set()
        self._dropping, self._wiping = threading.Lock(), threading.Lock()
        self._asked = -float("inf")
        self._noticed = owned.shard.archive.last_removal() if owned.shard else 0
        """The newest erasure that `resume` has seen. Whoever asked for an earlier worker's is not at work on it."""
        self._in_aof = time.monotonic()
        """Until when Redis may have held something erased."""

    def pending(self) -> bool:
        archive = self._owned.open().archive
        return bool(archive.note(UNWIPED)) or any(each.cause == "erased" for each in archive.removals().values())

    def follow(self, scope_id: int | None = None) -> None:
        """Take what was removed out of the main view and Redis, in one scope or in all."""
        shard, publisher = self._owned.open(), self._owned.publisher
        if scope_id is None:  # Frequent pops must not put off for good what an erasure has left undone.
            self._asked = time.monotonic()
        shard.changed()
        by_scope: dict[int, dict[int, Removal]] = {}
        for number, removal in shard.archive.removals().items():
            if number not in self._out_of_redis and scope_id in (None, removal.scope_id):
                by_scope.setdefault(removal.scope_id, {})[number] = removal
        for id, removals in by_scope.items():
            for removal in removals.values():
                publisher.remove(removal)
            while True:  # Another removal may come in between, and nothing is published until that is folded too.
                last = shard.archive.last_removal()
                shard.main.catch_up(id)
                publisher.settle(id)
                publisher.publish([id])
                if last == shard.archive.last_removal():
                    break
            self._owned.projections.after_removal(shard, id)
            self._out_of_redis.update(removals)
            if any(removal.cause == "erased" for removal in removals.values()):
                self._in_aof = time.monotonic()

    def drop_done(self, patience: float | None = None) -> None:
        """Have every view deal with the removals, and then forget them. A view that hangs makes this raise."""
        shard = self._owned.open()
        shard.drop_unrun_views()
        for view in shard.views():
            if view.removal < shard.archive.last_removal():
                with view.locked(_VIEW_PATIENCE if patience is None else patience):
                    view.take_removals()
        with self._dropping, shard.archive.writing():
            dealt_with = min(view.removal for view in shard.views())
            for number, removal in shard.archive.removals().items():
                if number > dealt_with or number not in self._out_of_redis:
                    break
                shard.archive.drop_removals(number)
                self._out_of_redis.discard(number)
                if removal.cause == "erased":
                    shard.archive.set_note(UNWIPED, f"removal {number}")

    def wipe(self) -> bool:
        """Leave no erased byte in any file. False if someone who is reading one keeps its old pages alive."""
        shard = self._owned.open()
        with self._wiping:
            if not (unwiped := shard.archive.note(UNWIPED)):
                return True
            if self._owned.settings.rewrite_aof:
                self._rewrite_aof()
            for view in shard.views():
                with view.locked(_VIEW_PATIENCE):
                    if not _once_unread(view.db.wipe):
                        return False
            if not _once_unread(shard.archive.wipe):
                return False
            self._owned.reads.release(self._owned.folder)
            with shard.archive.writing():
                if shard.archive.note(UNWIPED) == unwiped:  # Else an erasure reached the views after they were wiped.
                    shard.archive.set_note(UNWIPED, None)
            return True

    def lingering(self, tenant: str) -> bool:
        """Whether the tenant has appends in Redis that are not archived. They may be to what was just erased."""
        return bool(self._owned.redis.run(command("HEXISTS", self._owned.keys.state, f"backlog:{tenant_tag(tenant)}")))

    def resume(self) -> None:
        """Go on with what a crash, a reader or a busy view has left undone."""
        if not (shard := self._owned.shard):
            return
        removals = shard.archive.removals()
        if new := [number for number, each in removals.items() if each.cause == "erased" and number > self._noticed]:
            self._noticed, self._asked = max(new), time.monotonic()
        if time.monotonic() - self._asked < _GRACE:
            return
        if removals:
            self.follow()
            self._asked -= _GRACE
            with suppress(Unavailable):
                self.drop_done(patience=0.05)
        with suppress(Unavailable):
            self.wipe()

    def _rewrite_aof(self) -> None:
        """Shards on one node share a rewrite that began after all their erasures."""
        redis, client = self._owned.redis, self._owned.redis.client
        place = client.get_node_from_key(self._owned.keys.state) if redis.cluster else None
        node, name = (client.get_redis_connection(place), place.name) if place else (client, redis.url)

        def wait() -> str:
            while (info := node.info("persistence"))["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"]:
                time.sleep(0.005)
            return str(info["aof_last_bgrewrite_status"])

        with self._rewriting:
            if self._rewritten.get(name, 0) > self._in_aof:
                return
            wait()  # A rewrite that is under way began with the erased data.
            began = time.monotonic()
            node.bgrewriteaof()
            if wait() != "ok":
                raise Unavailable("Redis could not rewrite its AOF; see its log. The erasure goes on in the background")
            self._rewritten[name] = began


def _once_unread(wipe: Callable[[], bool]) -> bool:
    """False if a reader of the file stays in the way."""
    deadline = time.monotonic() + _READERS_PATIENCE
    while not wipe():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.001)
    return True
