"""A shard that this worker owns: its lease, its files, and what the threads that serve it share."""

import math
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol

import structlog
from msgspec import Struct

from memfold.engine import faults, private, times
from memfold.engine.archive import sqlite
from memfold.engine.archive.interface import Archive, Incident
from memfold.engine.errors import Fenced, MemfoldError, WentBack
from memfold.engine.events import Scope
from memfold.engine.fold.projection import MAIN, Layout
from memfold.engine.fold.shard import Shard
from memfold.engine.reads.process import ReadProcess
from memfold.engine.redis import feed, keys, waiting
from memfold.engine.redis.connection import Connection, Op, command
from memfold.engine.redis.lease import Lease, Remembered
from memfold.engine.redis.publisher import Digests, Publisher
from memfold.engine.runtime import leaving
from memfold.engine.settings import Policy, Settings
from memfold.engine.sqlite.database import Writer

logger = structlog.get_logger()

ARCHIVE_GROUP = "archive"
BLOCK = 8.0
"""The longest that the worker blocks on Redis, in seconds."""
QUIET = 1.0
"""In seconds: how often housekeeping is done, and how long after the last batch a shard counts as idle."""
_LEAVING = 0.25
"""In seconds: how long a hand-over may take to leave bookmarks. Questions wait meanwhile."""
_WARY = 0.2
"""In seconds: the longest that a shard's new owner blocks, while a former one may take its notices."""
_BEHIND_SENTINEL = 1.0
"""In seconds: the longest that it blocks behind Sentinel, which does not wake those who wait on a former master."""
_LATE = 5.0
"""In seconds. Appends that have waited so long, or since before the shard had this worker, are noted as a backlog."""


class Peak(Struct, frozen=True, order=True):
    """So many events were waiting `at` that time, the oldest of them `since` the other."""

    events: int
    since: int
    at: int


class Migrations(Protocol):
    """What converts all that an earlier release has stored."""

    def migrate_tables(self, db: Writer) -> None: ...

    def migrate_archive(self, archive: Archive, policy: Policy) -> None: ...

    def migrate_redis(self, shards: int) -> Op[None]: ...


class Projections(Struct, frozen=True):
    """What the engine is not to know. `after_removal` deletes what else a scope holds of removed events."""

    layout: Layout
    digests: Digests
    after_removal: Callable[[Shard, int], None]
    migrations: Migrations
    figures: leaving.Figures = lambda _: {}


class Tenure(Struct, frozen=True):
    """A shard whose archive is in the database `place`, from when a worker takes it until it lets go."""

    archive: Archive
    epoch: int
    place: str
    since: int
    taken_over: bool
    """Whether the last owner's lease had run out."""


class OwnedShard:
    """Without a `tenure` the archive is in `folder`, which is made with the first event: an unused shard is free."""

    def __init__(
        self,
        number: int,
        folder: Path,
        settings: Settings,
        redis: Connection,
        reads: ReadProcess,
        projections: Projections,
        token: str,
        clock: Callable[[], int],
        tenure: Tenure | None = None,
    ) -> None:
        self.number, self.settings, self.redis, self.clock = number, settings, redis, clock
        self.keys, self.folder, self.projections = keys.ShardKeys(number), folder, projections
        self.reads = reads
        self.groups = {name: "built-in" if name == MAIN else name.removeprefix("view-") for name in projections.layout}
        self.tenure, self._taken = tenure, time.monotonic()
        place, epoch = (tenure.place, tenure.epoch) if tenure else (str(folder), 0)
        self.lease = Lease(number, place, redis, token, [ARCHIVE_GROUP, *self.groups.values()], settings.lease, epoch)
        self.stopping = threading.Event()
        """Set when the worker lets go of the shard. The threads that serve it then end."""
        self.fenced: Fenced | None = None
        """Why it has to, if it has no choice."""
        self.publisher = Publisher(
            self.open, self.keys, settings, redis, self.lease, projections.digests, clock, self.park
        )
        self._claiming = threading.RLock()
        self._reported: set[tuple[str, Scope, str]] = set()
        self.backlogs: dict[Scope, Peak] = {}
        """The largest that each scope has had, until it is taken for the scope's statistics."""
        self._backlogs_noted = -math.inf
        self.wanted = threading.Event()
        """Set when a question is waiting for the feed."""
        self.progress = threading.Event()
        """Set and replaced whenever something is done that a question may be waiting for."""
        self.shard = self._open_files() if tenure or (self.folder / sqlite.FILE).exists() else None
        self.acknowledged: int = self.shard.archive.note("acknowledged", 0) if self.shard else 0
        """The archive's head as Redis was last told it."""

    def _open_files(self) -> Shard:
        private.own_folder(self.folder)
        migrations, file = self.projections.migrations, self.folder / sqlite.FILE
        archive = self.tenure.archive if self.tenure else sqlite.SqliteArchive(file, migrate=migrations.migrate_tables)
        migrations.migrate_archive(archive, self.settings.policy)
        shard = Shard(self.folder, archive, self.projections.layout, self.settings.policy)
        shard.changed = self.notify
        return shard

    def open(self) -> Shard:
        if self.shard:
            return self.shard
        with self._claiming:
            if not self.shard:
                self.lease.check(None)
                shard = self._open_files()
                shard.archive.set_note("shards", self.settings.shards)
                self.shard = shard
                self.claim()
            return self.shard

    def claim(self) -> Remembered:
        with self._claiming:
            return self.lease.claim(self.shard.archive if self.shard else None)

    def announce(self) -> None:
        progress, self.progress = self.progress, threading.Event()
        progress.set()

    def fenced_by(self, error: Fenced) -> None:
        if not self.fenced or isinstance(error, WentBack):
            self.fenced = error
        self.stopping.set()

    def blocking(self, seconds: float) -> float:
        """How long to wait for a notice. A former owner's last read may still be blocked, and be given it instead."""
        if self.redis.through_sentinel:
            seconds = min(seconds, _BEHIND_SENTINEL)
        wary = self.tenure and self.tenure.epoch > 1 and time.monotonic() - self._taken < BLOCK + self.settings.lease
        return min(seconds, _WARY) if wary else seconds

    def unarchived(self, upto: str = "+", count: int = 1) -> list[Any]:
        return self.redis.run(feed.pointers(self.keys, upto, count))

    def note_backlogs(self, oldest: Any) -> None:
        """Call it with the feed's first pointer, before that is archived: afterwards nothing shows how much waited."""
        waited, now = (times.now() - feed.log_time(oldest)) / times.SECOND, time.monotonic()
        if waited > min(_LATE, now - self._taken) and now - self._backlogs_noted > _LATE:
            found, _ = self.redis.run(waiting.by_scope(self.keys))
            for scope, each in found.items():
                peak = Peak(each.events, each.since, times.now())
                self.backlogs[scope] = max(peak, self.backlogs.get(scope, peak))
            self._backlogs_noted = now

    def notify(self) -> None:
        """Wake the views' consumers. While Redis is away they look by themselves."""
        with suppress(MemfoldError):
            self.redis.run(feed.notify(self.keys, self.open().archive.head))

    def report(self, kind: str, detail: str, names: tuple[Scope, str] | None = None) -> None:
        """Tell the operator, in `status` and in the log."""
        archive = self.open().archive
        scope_id, session = (archive.scope_id(names[0]), names[1]) if names else (0, "")
        archive.report(Incident(self.clock(), kind, scope_id, session, detail))
        logger.error(detail, incident=kind, shard=self.number)

    def park(self, error: Exception, what: str, scope: Scope, session: str) -> None:
        """Report, once, that `what` is left undone so that the shard can go on. An error that will pass is raised."""
        if faults.of_surroundings(error):
            raise error
        if (what, scope, session) not in self._reported:
            self.report("parked", f"{what}: {faults.describe(error)}", (scope, session))
            self._reported.add((what, scope, session))

    def leave_bookmarks(self, seconds: float, quiet: float = 0) -> None:
        """For scopes that have been `quiet` so long. Until it has republished, it does not know what Redis lacks."""
        shard = self.shard
        changed = shard and any(view.backlog.unmarked() for view in shard.live.views.values())
        if shard and changed and not self.redis.run(command("HEXISTS", self.keys.state, "republish")):
            leaving.leave(shard, self.publisher, self.projections.figures, seconds, quiet, self.stopping)

    def close(self) -> None:
        self.reads.release(self.folder)
        with self.publisher.lock:
            try:
                # If this fails the shard is not released, which tells the next worker to publish it all again.
                if self.redis.checked:
                    self._hand_over(succeeded=False)
            except (MemfoldError, sqlite3.Error):
                self.redis.checked = False  # Redis is away. The leases run out by themselves.
            if self.shard:
                with suppress(sqlite3.Error):
                    self.shard.archive.set_note("acknowledged", self.acknowledged)
                    self.shard.tidy(thoroughly=True)
                self.shard.close()

    def let_go(self, *, orderly: bool, succeeded: bool) -> None:
        """End a tenure. Only a worker that can still write lets go `orderly`; otherwise the next one republishes."""
        shard = self.open()
        self.reads.release(self.folder)
        try:
            if isinstance(self.fenced, WentBack):  # The heads need not show it: what was lost may be an erasure.
                self.redis.run(command("HSET", self.keys.state, "went_back", 1))
            elif orderly:
                with self.publisher.lock:
                    shard.archive.set_note("acknowledged", self.acknowledged)
                    self._hand_over(succeeded=succeeded)
        finally:
            shard.close()

    def _hand_over(self, *, succeeded: bool) -> None:
        if self.shard and (self.publisher.unsettled or self.publisher.stale_scopes or self.shard.main.touched):
            self.publisher.settle()
            self.publisher.publish(list(self.publisher.stale_scopes))
            if self.publisher.unsettled or self.publisher.stale_scopes:
                self.redis.run(command("HSETNX", self.keys.state, "republish", 1))
        self.leave_bookmarks(_LEAVING)
        self.lease.release("worker", *(["server"] if self.settings.rewrite_aof else []), succeeded=succeeded)
