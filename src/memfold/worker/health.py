"""A shard's figures, which `status`, `doctor` and the metrics share."""

import shutil
from typing import Any

from memfold.engine import times
from memfold.engine.fold.shard import Shard
from memfold.engine.fold.view import View
from memfold.engine.runtime.owned import OwnedShard
from memfold.engine.runtime.process import Worker
from memfold.projections.facts import table
from memfold.projections.summaries import outline
from memfold.worker import quotas


def dead_letters(view: View, where: str = "1", *parameters: Any) -> list[Any]:
    """Scope id, projection, session, event and error of each, newest first."""
    with view.reading(0) as fold:
        sql = f"SELECT scope_id, projection, session, event, error FROM dead_letters WHERE {where} ORDER BY seq DESC"
        return fold.db.run(sql, parameters).fetchall()


def _groups(view: View) -> dict[str, dict[str, int]]:
    lag = view.lag
    with view.reading(0) as fold:
        parked = dict(fold.db.run("SELECT projection, count(*) FROM dead_letters GROUP BY 1"))
    return {each.name: {"lag": lag, "dead_letters": parked.get(each.name, 0)} for each in view.projections}


def current_facts(shard: Shard, now: int) -> dict[int, int]:
    """By scope. One that is not loaded has as many as when it was put away."""
    unloaded = shard.main.backlog.unloaded()
    with shard.main.reading(0) as fold:
        fold.now = now
        loaded = table.current_by_scope(fold)
    return loaded | {scope_id: each.figures.get("current_facts", 0) for scope_id, each in unloaded.items()}


def figures(worker: Worker, owned: OwnedShard) -> dict[str, Any]:
    shard, now = owned.open(), worker.clock()
    scopes, views = shard.archive.scopes(), shard.live.views.values()
    horizon = max((stored.horizon_time or 0 for stored in scopes), default=0)
    unloaded, versions = shard.main.backlog.unloaded(), sum(quotas.facts_by_tenant(shard, now).values())
    with shard.main.reading(0) as fold:
        degraded = outline.degraded(fold) + sum(each.figures.get("degraded", 0) for each in unloaded.values())
        jobs = fold.db.value("SELECT count(*) FROM _jobs")
        due = fold.db.value("SELECT min(due) FROM _timers") or now
    due = min([due, *(each.due for each in unloaded.values())])
    return {
        "scopes": len(scopes),
        "unloaded_scopes": len(unloaded),
        "sessions": sum(stored.sessions for stored in scopes),
        "events": sum(stored.events for stored in scopes),
        "event_bytes": sum(stored.bytes for stored in scopes),
        "stored_bytes": sum(stored.stored for stored in scopes),
        "archive_bytes": shard.archive.size(),
        "view_bytes": sum(view.db.bytes for view in views),
        "disk_free_bytes": shutil.disk_usage(shard.folder).free,
        "facts": sum(current_facts(shard, now).values()),
        "fact_versions": versions,
        "horizon": times.moment(horizon).isoformat() if horizon else None,
        "dropped_events": sum(stored.dropped for stored in scopes),
        "expiry_delay_seconds": max(now - due, 0) / times.SECOND,
        "erasure_pending": worker.removals[owned].pending(),
        "groups": {name: group for view in views for name, group in _groups(view).items()},
        "model_jobs": jobs,
        "degraded": degraded,
    }
