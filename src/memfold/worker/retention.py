"""Dropping old raw events once they are summarised, and moving each scope's snapshot up to them."""

from collections import defaultdict
from contextlib import ExitStack, closing

from memfold.engine import codec, times
from memfold.engine.archive import erasure
from memfold.engine.events import EVICT, INTERNAL, OUTCOME, POLICY, RETRACTED, TICK, USED, Record
from memfold.engine.fold.projection import Fold
from memfold.engine.fold.shard import MAIN, Arrival, Shard
from memfold.engine.fold.view import BATCH, Scratch
from memfold.engine.redis.publisher import Relay
from memfold.engine.worker.process import Worker
from memfold.projections.search import index
from memfold.projections.summaries import tree
from memfold.projections.summaries.projection import open_chunk
from memfold.projections.work_state import projection as work_state
from memfold.worker.schedule import Pace, holding

HORIZON = "memfold.horizon"
"""Logged in an idle session, so that its work state covers the events that are about to go."""

_ENGINES_OWN = (TICK, OUTCOME, POLICY, USED, EVICT, HORIZON)
_PASSES = 10
"""A scope is looked at this often in one retention period, since each drop folds what is kept again."""


class Retention:
    def __init__(self) -> None:
        self._pace, self._idle = Pace(), True

    def keep(self, worker: Worker) -> None:
        period = int((worker.settings.retention_days or 0) * times.DAY)
        if period and self._pace.due(0.5, 0.005 if self._idle else 0.2):
            with self._pace.running():
                self._idle = not sum(self._pass(worker, relay, period) for relay in worker.relays)

    def _pass(self, worker: Worker, relay: Relay, period: int) -> int:
        sql = "SELECT id FROM scopes LEFT JOIN horizons ON id = scope_id WHERE coalesce(checked, 0) < ? LIMIT 100"
        with holding(worker, relay) as shard:
            due = shard.archive.db.run(sql, (worker.clock() - period // _PASSES,)).fetchall() if shard else []
        for (scope_id,) in due:
            with holding(worker, relay) as shard:
                if shard and not shard.main.lag and shard.archive.scope(scope_id).name:
                    drop(relay, scope_id, worker.clock(), period)
        return len(due)


def drop(relay: Relay, scope_id: int, now: int, period: int) -> None:
    shard = relay.open()
    archive, scope = shard.archive, shard.archive.scope(scope_id)
    seq, old = _old_events(shard, scope_id, now - period)
    with ExitStack() as stack:
        views = shard.live.views.items() if old else ()
        at_horizon = {name: Scratch(view, scope_id, seq) for name, view in views}
        for view in at_horizon.values():
            stack.enter_context(closing(view.db))
        chosen = {name: found for name in old if (found := _summarised(shard, at_horizon[MAIN], name, old[name]))}
        live = shard.main.fold(scope_id)
        hot = [
            name for name in chosen if max(chosen[name]) >= work_state.progress_of(live, name).timeline.floor.position
        ]
        with archive.writing():
            archive.db.run(
                "INSERT INTO horizons (scope_id, checked) VALUES (?, ?2) ON CONFLICT DO UPDATE SET checked = ?2",
                (scope_id, now),
            )
            if not chosen:
                return
            markers = [Arrival(scope, Record("", HORIZON, codec.pack(None), now, now, name)) for name in hot]
            shard.ingest(markers, fold=False)
            _unindex(at_horizon[MAIN].fold(scope_id), chosen)
            archive.db.run("DELETE FROM snapshots WHERE scope_id = ?", (scope_id,))
            for view in at_horizon.values():
                view.save()
            for name, positions in chosen.items():
                session_id = archive.db.value("SELECT id FROM sessions WHERE scope_id = ? AND name = ?", scope_id, name)
                erasure.replace(shard, scope_id, session_id, min(positions), lambda r: r.position in positions)  # noqa: B023
            archive.segments.drop_unused_payloads(scope_id)
            sql = "UPDATE horizons SET seq = ?, time = ?, dropped = dropped + ? WHERE scope_id = ?"
            archive.db.run(sql, (seq, now - period, sum(map(len, chosen.values())), scope_id))
            erasure.note(shard, scope_id, scope, hot, seq, wipe=False)
    erasure.resume(relay)
    erasure.drop_unused_embeddings(shard, scope_id)


def _old_events(shard: Shard, scope_id: int, cutoff: int) -> tuple[int, dict[str, set[int]]]:
    """The new horizon, which is just before the first event that is too young; and each session's events up to it.

    The engine's own events do not hold it back, so the timer that closed an old chunk is behind it however late it was.
    """
    archive, old = shard.archive, defaultdict(set)
    seq = archive.horizon(scope_id)
    sql = "SELECT name FROM sessions WHERE scope_id = ? AND name != '' AND events"
    for read in archive.segments.of_scope(scope_id, seq, archive.head, BATCH):
        if young := next((r for _, r in read() if r.logged > cutoff and r.kind not in _ENGINES_OWN), None):
            seq = young.seq - 1
            break
        seq = max([seq, *(record.seq for _, record in read())])
    if seq > archive.horizon(scope_id):
        for (name,) in archive.db.run(sql, (scope_id,)).fetchall():
            for record in archive.read(scope_id, name):
                if record.seq > seq:
                    break
                if record.logged <= cutoff and (record.kind == RETRACTED or not record.kind.startswith(INTERNAL)):
                    old[name].add(record.position)
    return seq, old


def _summarised(shard: Shard, at_horizon: Scratch, session: str, positions: set[int]) -> set[int]:
    """Without the system prompt in force, and without chunks that are open or that the model has yet to do."""
    fold, live = at_horizon.fold(at_horizon.scope_id), shard.main.fold(at_horizon.scope_id)
    sql = (
        "SELECT data FROM summaries WHERE scope_id = ? AND level = 'chunk' AND key BETWEEN ? AND ? AND status IN (?,?)"
    )
    waiting = fold.db.run(sql, (fold.scope_id, f"{session}#", f"{session}#:", "pending", "degraded"))
    spans = [span for (data,) in waiting if (span := codec.thaw(data, tree.Node).span) and span.session == session]
    kept = {position for span in spans for position in range(span.start, span.stop)}
    stop = chunk.span.start if (chunk := open_chunk(fold, session)) else times.NEVER
    prompts = {work_state.progress_of(each, session).system for each in (fold, live)}
    return {position for position in positions - kept - prompts if position < stop}


def _unindex(fold: Fold, chosen: dict[str, set[int]]) -> None:
    sql = "SELECT id, name, position FROM documents WHERE scope_id = ? AND id <= ?"
    documents = fold.db.run(sql, (fold.scope_id, index.bounds(index.EVENTS)[1])).fetchall()
    index.remove(fold, [id for id, name, position in documents if position in chosen.get(name, ())])
    index.sweep(fold)
    fold.save()
