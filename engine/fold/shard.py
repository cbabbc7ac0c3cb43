"""A shard's folder: its archive and the views that follow it. There is no Redis here, so fixtures use it too."""

import shutil
import sqlite3
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import structlog
from msgspec import Struct

from memfold.engine import codec
from memfold.engine.archive.sqlite import Archive
from memfold.engine.events import OUTCOME, POLICY, SCOPE_SESSION, TAKEN, TICK, Event, Record, Scope
from memfold.engine.fold.projection import Job, Projection, Work
from memfold.engine.fold.view import BATCH, Batch, Rebase, View, masked
from memfold.engine.settings import Policy
from memfold.engine.sqlite import database
from memfold.engine.times import NEVER

logger = structlog.get_logger()

MAIN = "views"
"""The view of the built-in projections."""

Layout = Mapping[str, Sequence[Projection]]
"""The projections of each view, by the name of its file."""


class Arrival(Struct):
    """An event for the archive. With no digest it is the engine's own, and is never a duplicate."""

    scope: Scope
    record: Record
    digest: bytes = b""


class Generation:
    """A full set of views. The live one serves reads, and others are built beside it."""

    def __init__(self, folder: Path, layout: Layout, archive: Archive, rebase: Rebase | None) -> None:
        folder.mkdir(exist_ok=True)
        self.folder, self.rebase = folder, rebase
        self.views = {name: View(folder / f"{name}.db", ps, archive, rebase) for name, ps in layout.items()}
        self.following = False
        """Whether it is kept up to date like the live one, model calls included."""

    @property
    def lag(self) -> int:
        return max(view.lag for view in self.views.values())

    def advance(self, fresh: Batch = (), limit: int = BATCH) -> None:
        for view in self.views.values():
            try:
                view.advance(fresh, limit)
            except sqlite3.DatabaseError as error:
                if not database.damaged(error):
                    raise
                logger.warning("view is damaged; rebuilding it", view=view.path.name)
                view.start_again()

    def close(self) -> None:
        for view in self.views.values():
            view.db.close()


class Shard:
    """Hold `lock` around every use."""

    def __init__(self, folder: Path, layout: Layout, policy: Policy) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder, self.layout, self.policy = folder, layout, policy
        self.lock = threading.RLock()
        self.archive = Archive(folder / "archive.db")
        self._frozen_policy = codec.freeze(policy)
        self.live = self._open_live()
        self.aside: dict[str, Generation] = {}
        for name, rebase in self.archive.db.get("aside", {}).items():
            self.aside[name] = Generation(folder / name, layout, self.archive, msgspec.convert(rebase, Rebase | None))
        for unfinished in folder.glob(f"*/{MAIN}.db"):
            if unfinished.parent.name not in self.aside:
                shutil.rmtree(unfinished.parent)

    def drop_unrun_views(self) -> None:
        """A view whose projection this worker does not run cannot be erased from. It is rebuilt when it next runs."""
        for path in [*self.folder.glob("view-*.db"), *self.folder.glob("*/view-*.db")]:
            if path.stem not in self.layout:
                database.remove(path)

    def _open_live(self) -> Generation:
        rebase = msgspec.convert(self.archive.db.get("rebase"), Rebase | None)
        live = Generation(self.folder, self.layout, self.archive, rebase)
        live.following = True
        return live

    @property
    def main(self) -> View:
        return self.live.views[MAIN]

    def views(self, *, following: bool = False) -> Iterator[View]:
        for generation in (self.live, *self.aside.values()):
            if generation.following or not following:
                yield from generation.views.values()

    def ingest(self, arrivals: list[Arrival], *, fold: bool = True) -> set[tuple[Scope, str]]:
        """Archive events in the order given, then fold them. Returns the sessions of which some were not taken."""
        archive, spans = self.archive, defaultdict(list)
        for arrival in arrivals:
            spans[arrival.scope, arrival.record.session].append(arrival)
        fresh: list[tuple[int, Record]] = []
        refused, dropped = set(), set()
        with archive.writing():
            for (scope, session), span in spans.items():
                named = [arrival for arrival in span if arrival.digest]
                verdicts = archive.judge(scope, session, [(a.record.id, a.digest) for a in named]) if named else []
                for arrival, verdict in zip(named, verdicts, strict=True):
                    if verdict not in TAKEN:
                        refused.add((scope, session))
                        dropped.add(id(arrival))
                    if verdict == "conflict":
                        archive.report(
                            arrival.record.logged, verdict, archive.scope_id(scope), session, arrival.record.id
                        )
            scope_ids: dict[Scope, int] = {}
            taken: dict[tuple[int, str], list[Arrival]] = defaultdict(list)
            for arrival in arrivals:
                if id(arrival) in dropped:
                    continue
                announced: list[Arrival] = []
                if arrival.scope not in scope_ids:
                    scope_ids[arrival.scope] = archive.scope_id(arrival.scope, create=True)
                    announced = self._announce_policy(scope_ids[arrival.scope], arrival)
                for each in (*announced, arrival):
                    archive.head += 1
                    each.record.seq = archive.head
                    each.record.id = each.record.id or f"memfold-{archive.head}"
                    taken[scope_ids[each.scope], each.record.session].append(each)
                    fresh.append((scope_ids[each.scope], each.record))
            for (scope_id, session), span in taken.items():
                archive.add(scope_id, session, [a.record for a in span], [a.digest for a in span])
        if fold:
            self.advance(fresh)
        return refused

    def _announce_policy(self, scope_id: int, before: Arrival) -> list[Arrival]:
        sql = "UPDATE scopes SET policy = ?1 WHERE id = ?2 AND policy IS NOT ?1"
        if not self.archive.db.run(sql, (self._frozen_policy, scope_id)).rowcount:
            return []
        return [own_event(before.scope, POLICY, msgspec.to_builtins(self.policy), before.record.logged)]

    def log(self, scope: Scope, kind: str, data: Any, now: int) -> None:
        self.ingest([own_event(scope, kind, data, now)])

    def advance(self, fresh: Batch = ()) -> None:
        for generation in (self.live, *self.aside.values()):
            if generation.following:
                generation.advance(fresh)

    def catch_up(self) -> None:
        while any(view.lag for view in self.views(following=True)):
            self.advance()

    def next_timer(self) -> int:
        """A view that lags may hold timers that a later event of the log already fires, so it has no say."""
        views = (view for view in self.views(following=True) if not view.lag)
        return min((view.db.value("SELECT min(due) FROM _timers") or NEVER for view in views), default=NEVER)

    def tick(self, now: int) -> None:
        """Log that time has passed, in each scope where a timer is due."""
        sql = "SELECT DISTINCT scope_id FROM _timers INDEXED BY _timers_by_due WHERE due <= ? LIMIT 200"
        views = [view for view in self.views(following=True) if not view.lag]
        if due := {scope_id for view in views for (scope_id,) in view.db.run(sql, (now,))}:
            self.ingest([own_event(self.archive.scope(scope_id), TICK, None, now) for scope_id in sorted(due)])

    def jobs(self) -> dict[int, Job]:
        """The oldest job of each scope."""
        sql = "SELECT scope_id, key, projection, payload, awaited, min(seq) FROM _jobs GROUP BY scope_id ORDER BY 6"
        views = [view for view in self.views(following=True) if not view.lag]
        return {row[0]: Job(*row[:5]) for view in reversed(views) for row in view.db.run(sql)}

    def _waiting_for(self, job: Job) -> View | None:
        return next((view for view in self.views(following=True) if view.job(job.scope_id, job.key)), None)

    def prepare(self, job: Job) -> Work | None:
        """None if the job is no longer wanted. A recorded answer is used again, with no call."""
        if not (view := self._waiting_for(job)):
            return None
        if (recorded := self.archive.answer(job.scope_id, job.key)) is not None:
            return Work(lambda ask: recorded)
        fold = view.fold(job.scope_id)

        def read(session: str, start: int, stop: int) -> list[Event]:
            return [masked(record, fold.policy) for record in self.archive.read(job.scope_id, session, start, stop)]

        return next(p for p in view.projections if p.name == job.projection).prepare(fold, job, read)

    def finish(self, job: Job, work: Work, answer: dict[str, Any] | None, reason: str, now: int) -> None:
        """Log a job's outcome, unless what the model was shown has been erased in the meantime."""
        erased = any(self.archive.position(job.scope_id, source) is None for source in work.sources)
        if self._waiting_for(job) and not erased:
            if answer is not None:
                self.archive.keep_answer(job.scope_id, job.key, answer, work.sources)
            self.log(self.archive.scope(job.scope_id), OUTCOME, {"key": job.key, "reason": reason}, now)

    def stage(self, name: str, rebase: Rebase | None) -> Generation:
        """Start a generation beside the live one, or go on with the one of that name if its policy is the same."""
        old = self.aside.get(name)
        if old and (old.rebase and old.rebase.policy) == (rebase and rebase.policy):
            return old
        self.discard(name)
        self.aside[name] = Generation(self.folder / name, self.layout, self.archive, rebase)
        self._register_aside()
        return self.aside[name]

    def discard(self, name: str) -> None:
        if generation := self.aside.pop(name, None):
            generation.close()
            self._register_aside()
            shutil.rmtree(generation.folder)

    def _register_aside(self) -> None:
        self.archive.db.put("aside", {name: generation.rebase for name, generation in self.aside.items()})

    def promote(self, name: str) -> None:
        """A crash halfway leaves files whose signature does not match, and those are rebuilt."""
        generation = self.aside[name]
        while generation.lag:
            generation.advance()
        self.archive.db.put("rebase", generation.rebase)
        generation.close()
        self.live.close()
        for view in generation.views.values():
            database.remove(self.folder / view.path.name)
            view.path.rename(self.folder / view.path.name)
        self.live = self._open_live()
        self.discard(name)

    def databases(self) -> list[database.Database]:
        return [self.archive.db, *(view.db for view in self.views())]

    def tidy(self, least_loose: int = 4) -> None:
        self.archive.tidy(least_loose)
        for db in self.databases():
            db.shrink()

    def close(self) -> None:
        for db in self.databases():
            db.close()


def own_event(scope: Scope, kind: str, data: Any, now: int) -> Arrival:
    return Arrival(scope, Record("", kind, codec.pack(data), now, now, SCOPE_SESSION))
