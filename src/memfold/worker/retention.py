"""Dropping old raw events once they are summarised. The archive keeps what the projections made of each chunk."""

from collections.abc import Iterator
from contextlib import suppress

from msgspec import Struct

from memfold.engine import codec, times
from memfold.engine.archive import erasure
from memfold.engine.archive.interface import Archive, Item, StoredSession
from memfold.engine.errors import Unavailable
from memfold.engine.events import INTERNAL, ORIGINAL, RETRACTED, SCOPE_SESSION, TICK, Source
from memfold.engine.fold import snapshot
from memfold.engine.fold.projection import Fold, Stretch, kept_key
from memfold.engine.fold.shard import Shard
from memfold.engine.fold.view import View
from memfold.engine.parking import PARKED
from memfold.engine.runtime.owned import OwnedShard
from memfold.engine.runtime.process import Worker
from memfold.engine.sqlite.database import IN_MEMORY
from memfold.projections.context import history
from memfold.projections.summaries import tree
from memfold.projections.summaries.projection import open_chunk
from memfold.projections.work_state import projection as work_state
from memfold.worker.schedule import Pace

_PASSES = 10
"""A scope with events to drop is looked at this often in a period: each drop folds the rest of a session again."""
_LONGEST_REST = 60 * times.SECOND
_SCOPES_A_ROUND = 100
_SESSIONS_AT_ONCE = 20
"""Reads of the scope wait while these are folded again."""


class _Drop(Struct):
    """What goes of one session: events at `positions`, up to `seq`. `kept` is what has changed, with None for gone.

    At so many positions it is `finished`: no later look could drop more there. A session with no others is packed.
    """

    session: str
    positions: list[int] = []
    chunks: list[range] = []
    seq: int = 0
    kept: dict[str, tuple[int, Item | None]] = {}
    finished: int = 0

    @property
    def changes(self) -> bool:
        return bool(self.positions or self.kept)


class Retention:
    def __init__(self) -> None:
        self._pace, self._resting_until = Pace(), 0

    def keep(self, worker: Worker) -> None:
        period = int((worker.settings.retention_days or 0) * times.DAY)
        if period and worker.clock() >= self._resting_until and self._pace.due(0.5, 0.2):
            with self._pace.running():
                if not sum(self._pass(worker, owned, period) for owned in worker.shards):
                    self._resting_until = worker.clock() + min(period // _PASSES**2, _LONGEST_REST)

    def _pass(self, worker: Worker, owned: OwnedShard, period: int) -> int:
        now = worker.clock()
        due = owned.shard.archive.unchecked(now - period, _SCOPES_A_ROUND) if owned.shard else []
        for scope_id in due:
            drop(worker, owned, scope_id, now, period)
        return len(due)


def drop(worker: Worker, owned: OwnedShard, scope_id: int, now: int, period: int) -> None:
    shard, removals = owned.open(), worker.removals[owned]
    keeping = shard.archive.sessions_on("kept", scope_id)
    sessions = [each for each in _sessions(shard.archive, scope_id) if not each.packed or each.name in keeping]
    if sessions:
        shard.main.backlog.wake(scope_id)
    for first in range(0, len(sessions), _SESSIONS_AT_ONCE):
        if worker.stopping.is_set() or not shard.main.backlog.keeps_up(scope_id):
            return
        shard.main.catch_up(scope_id)
        with shard.main.reading(scope_id) as fold:
            fold.now = now
            planned = (_plan(shard, fold, each, now - period) for each in sessions[first : first + _SESSIONS_AT_ONCE])
            if not (drops := [each for each in planned if each.changes or each.finished]):
                continue
            if not _commit(shard, fold, drops, now - period):
                return  # Something was removed meanwhile. The next pass plans again.
        removals.follow(scope_id)
        with suppress(Unavailable):
            removals.drop_done(patience=0)
    history.drop_before(shard.archive, scope_id, min(now, times.now()) - period)
    with shard.archive.writing():
        shard.archive.update_scope(scope_id, checked=now - period + _pause(shard.archive, scope_id, period))


def _sessions(archive: Archive, scope_id: int) -> list[StoredSession]:
    return [each for each in archive.sessions(scope_id) if each.name != SCOPE_SESSION]


def _pause(archive: Archive, scope_id: int, period: int) -> int:
    """Until the next look. With no event left to drop, only what was kept of them can expire."""
    return period if all(each.packed for each in _sessions(archive, scope_id)) else period // _PASSES


def _plan(shard: Shard, fold: Fold, session: StoredSession, cutoff: int) -> _Drop:
    plan = _Drop(session.name) if session.packed else _droppable(fold, session.name, cutoff)
    plan.kept = dict(_kept(shard, fold, plan))
    return plan


def _droppable(fold: Fold, name: str, cutoff: int) -> _Drop:
    """What retention may drop of a session, of all that was logged by `cutoff`.

    The instructions in force stay, and so does a chunk that is open or young, or that the model has yet to summarise.
    """
    plan, instructions = _Drop(name), set(work_state.progress_of(fold, name).instructions.positions)
    staying = set[int]()
    waiting = {node.key for node in tree.nodes(fold, f"{tree.OF_SESSION} AND story IS NULL", name)}
    for node in tree.nodes(fold, f"{tree.OF_SESSION} ORDER BY start", name):
        if node.span and not node.kept:
            span = range(node.span.start, node.span.stop)
            done = node.logged <= cutoff and node.status != "degraded" and node.key not in waiting
            plan.chunks.append(span) if done else staying.update(span)
    stop = chunk.span.start if (chunk := open_chunk(fold, name)) else times.NEVER
    for record in fold.archive.read(fold.scope_id, name, 0, stop):
        if record.seq > fold.folded:
            break
        raw = record.kind in (RETRACTED, PARKED, ORIGINAL) or not record.kind.startswith(INTERNAL)
        if record.logged > cutoff or record.position in staying:
            continue
        if raw and record.position not in instructions:
            plan.positions.append(record.position)
            plan.seq = record.seq
        plan.finished += 1
    return plan


def _kept(shard: Shard, fold: Fold, plan: _Drop) -> Iterator[tuple[str, tuple[int, Item | None]]]:
    """What was kept before is asked for again, since some of it may have expired."""
    archive, session = fold.archive, plan.session
    earlier = {item.key: item for item in archive.items("kept", fold.scope_id, session=session)}
    spans = {range(item.position, item.position + 1) for item in earlier.values()} | set(plan.chunks)
    answers, last = archive.items("answers", fold.scope_id, session=session), max((s.stop for s in spans), default=0)
    for view in list(shard.live.views.values()):
        if not (spans and view.by_session):
            continue
        view.catch_up(fold.scope_id)
        with view.reading(fold.scope_id) as own:
            own.now = fold.now
            for span, projection in ((span, each) for span in spans for each in view.projections):
                own.owner, marker = projection.name, span.stop - 1
                kept = projection.to_keep(own, Stretch(session, span.start, span.stop, span.stop == last))
                key, data = kept_key(projection.name, session, marker), kept and codec.freeze(kept)
                if data != (old.data if (old := earlier.get(key)) else None):
                    shown = old.sources if old else _shown([each for each in answers if each.position in span])
                    item = Item(key, data, session, marker, archive.head, projection.name, shown) if data else None
                    yield key, (marker, item)


def _shown(answers: list[Item]) -> bytes | None:
    """What the model had before it from other sessions, for an erasure to follow. None if it wrote nothing."""
    sources = {source for item in answers if item.sources for source in codec.thaw(item.sources, list[Source])}
    return codec.freeze(sorted(sources)) if answers else None


def _snapshots(shard: Shard, scope_id: int, horizon: int) -> list[Item]:
    items = []
    for view in [view for view in shard.live.views.values() if not view.by_session]:
        scratch = View(IN_MEMORY, view.projections, shard.archive, view.rebase)
        try:
            scratch.catch_up(scope_id, upto=horizon)
            items += snapshot.take(scope_id, view.projections[0], scratch.db)
        finally:
            scratch.close()
    return items


def _commit(shard: Shard, fold: Fold, drops: list[_Drop], cutoff: int) -> bool:
    archive, scope_id, horizon = shard.archive, fold.scope_id, max(each.seq for each in drops)
    moves = horizon > archive.scope(scope_id).horizon
    snapshots = _snapshots(shard, scope_id, horizon) if moves else []
    with archive.writing():
        if not fold.steady() or archive.last_removal() != fold.db.get("removal"):
            return False
        stored = archive.scope(scope_id)
        if moves:
            archive.delete("snapshots", scope_id, archive.keys("snapshots", scope_id))
            archive.put("snapshots", scope_id, snapshots)
            archive.update_scope(scope_id, horizon=horizon, horizon_time=cutoff)
        archive.update_scope(scope_id, dropped=stored.dropped + sum(len(each.positions) for each in drops))
        for each in [each for each in drops if each.changes]:
            archive.delete("kept", scope_id, each.kept)
            archive.put("kept", scope_id, [item for _, item in each.kept.values() if item])
            for shelf in ("answers", "failures", "boundaries"):
                found = archive.items(shelf, scope_id, session=each.session)
                archive.delete(shelf, scope_id, [i.key for i in found if any(i.position in c for c in each.chunks)])
            start = min([*each.positions, *(marker for marker, _ in each.kept.values())])
            erasure.drop(archive, stored, each.session, start, each.positions, [span[-1] for span in each.chunks])
        for each in drops:
            if (session := archive.session(scope_id, each.session)) and session.length == each.finished:
                archive.pack(scope_id, each.session)
        if any(each.changes for each in drops):
            shard.log(stored.scope, TICK, None, fold.now)
    return True
