"""Plays a log through the production fold, with no Redis and no clock: timers fire on time and jobs end at once."""

import copy
import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from msgspec import Struct

from memfold.engine import codec, times
from memfold.engine.archive.intake import Arrival
from memfold.engine.archive.sqlite import FILE, SqliteArchive
from memfold.engine.events import Record, Scope, digest
from memfold.engine.fold.projection import Fold, Job
from memfold.engine.fold.shard import Shard
from memfold.engine.model.answers import finish, prepare, waiting
from memfold.engine.model.request import ModelError
from memfold.engine.settings import Policy
from memfold.projections import built_in
from memfold.projections.settings import tuning
from memfold.projections.summaries.jobs import ChunkJob, RollupJob
from memfold.projections.summaries.projection import Summaries
from memfold.projections.summaries.tree import Node
from memfold.replay.drift import baseline
from memfold.replay.drift.answers import Answers
from memfold.replay.drift.baseline import FACTS, Place, Snapshot
from memfold.replay.drift.context_checks import BriefingCheck, Check, Seen, look, of_tasks

_SCOPE = Scope("default", "default")


class Recording(Struct, frozen=True):
    """All that decides a replay but the model. Log time runs on to `until` after the last event."""

    records: Sequence[Record]
    policy: Policy
    projections: tuple[str, ...] = ()
    until: int | None = None


class Compaction(Struct, frozen=True):
    """One compaction: a chunk was summarised or a period condensed. `changed` holds the places that it changed."""

    label: str
    changed: dict[str, Place]


class Run(Struct, frozen=True):
    """In `final`, a summary that expired during the replay stands as it last was."""

    final: Snapshot
    steps: list[Compaction]
    seen: list[Seen] = []
    tasks: list[tuple[BriefingCheck, Seen]] = []
    """What the latest tasks hand over, from which expectations are proposed."""


def settled(log: Recording) -> int:
    """By when the last chunk has closed, and its day, its week and the project have been condensed."""
    return max(record.logged for record in log.records) + int(tuning(log.policy).chunk_idle * times.SECOND) + times.DAY


def play(log: Recording, answers: Answers, checks: Sequence[Check] = ()) -> Run:
    layout = built_in.layout(log.projections)
    with (
        tempfile.TemporaryDirectory(prefix="memfold-replay-") as folder,
        closing(Shard(Path(folder), SqliteArchive(Path(folder) / FILE, durable=False), layout, log.policy)) as shard,
    ):
        player = _Player(shard, answers)
        for record in log.records:
            player.wait_until(record.logged)
            shard.ingest(
                [Arrival(_SCOPE, copy.copy(record), digest(record.kind, *codec.unpack_with_meta(record.payload)))]
            )
            player.work()
        player.wait_until(log.until or settled(log))
        return player.result(checks)


class _Player:
    def __init__(self, shard: Shard, answers: Answers) -> None:
        self._shard, self._answers, self._now = shard, answers, -times.NEVER
        self._steps: list[Compaction] = []
        self._places: dict[str, Place] = {}
        self._stored: set[bytes] = set()

    def wait_until(self, time: int) -> None:
        while (due := self._shard.next_timer()) <= time:
            # A timer that is set for the moment it fires in must not stop time.
            self._now = max(self._now + 1, due)
            if self._now > time:
                break
            self._shard.tick(self._now)
            self.work()
        self._now = max(self._now, time)

    def work(self) -> None:
        shard, about = self._shard, ""
        shard.catch_up()
        while job := next(iter(waiting(shard).values()), None):
            if about:
                self._note(about)
            prepared, about = prepare(shard, job), _about(job)
            assert prepared
            try:
                answer, reason = self._answers.answer(about, job, prepared.work), ""
            except ModelError as error:
                answer, reason = None, error.reason
            finish(shard, prepared, answer, reason, self._now)
            shard.catch_up()
        if shard.main.touched:
            self._note(about)

    def _note(self, about: str) -> None:
        self._shard.main.touched.clear()
        fold = Fold(self._shard.main.db, self._shard.archive, self._shard.archive.scope_id(_SCOPE))
        fold.now, stored = self._now, set(baseline.stored_nodes(fold))
        nodes = [codec.thaw(data, Node) for data in stored - self._stored]
        self._stored = stored
        found = {baseline.name_of(node.level, node.key): baseline.of_node(node) for node in nodes}
        if any(self._places.get(name) != place for name, place in found.items()):
            self._step(about or baseline.in_order(found)[0], found | {FACTS: baseline.of_facts(fold)})

    def _step(self, label: str, found: dict[str, Place]) -> None:
        if changed := {name: place for name, place in found.items() if self._places.get(name) != place}:
            self._places |= changed
            self._steps.append(Compaction(label, changed))

    def result(self, checks: Sequence[Check]) -> Run:
        scope_id = self._shard.archive.scope_id(_SCOPE)
        last = baseline.take(self._shard.live, scope_id, self._now)
        self._step("the end of the log", _shown(last))
        places = self._places | last.places
        final = Snapshot({name: places[name] for name in baseline.in_order(places)}, last.tables)
        with self._shard.main.reading(scope_id) as fold:
            fold.now = self._now
            sections = self._shard.sections(fold)
            return Run(final, self._steps, look(fold, sections, checks), of_tasks(fold, sections))


def _shown(last: Snapshot) -> dict[str, Place]:
    return {name: place for name, place in last.places.items() if name != baseline.SUPERSEDED}


def _about(job: Job) -> str:
    if job.projection != Summaries.name:
        return f"a job of {job.projection}"
    asked: ChunkJob | RollupJob = job.open(ChunkJob | RollupJob)  # type: ignore[arg-type]
    if isinstance(asked, ChunkJob):
        return baseline.name_of("chunk", f"{asked.session}#{asked.start}")
    return baseline.name_of(asked.level, asked.key)
