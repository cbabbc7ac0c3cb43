"""A shard's figures, which `status`, `doctor` and the metrics share."""

import shutil
from typing import Any

from memfold.engine import times
from memfold.engine.fold.shard import Shard
from memfold.engine.sqlite import database


def _size(dbs: list[database.Database]) -> int:
    return sum(file.stat().st_size for db in dbs for file in database.files_of(db.path)[:2] if file.exists())


def figures(shard: Shard, now: int) -> dict[str, Any]:
    """Call it under the shard's lock."""
    archive, main, views = shard.archive.db, shard.main.db, shard.live.views.values()
    sql = "SELECT total(name != ''), total(events), total(bytes) FROM sessions"
    sessions, events, event_bytes = map(int, archive.run(sql).fetchone())
    scopes, stored = archive.run("SELECT count(*), total(stored) FROM scopes").fetchone()
    horizon, dropped = archive.run("SELECT max(time), total(dropped) FROM horizons").fetchone()
    expiries = [main.value(f"SELECT min(expires) FROM {table}") or now for table in ("facts", "summaries", "documents")]
    parked = "SELECT count(*) FROM dead_letters WHERE projection = ?"
    disk = shutil.disk_usage(shard.folder)
    return {
        "scopes": scopes,
        "sessions": sessions,
        "events": events,
        "event_bytes": event_bytes,
        "stored_bytes": int(stored),
        "archive_bytes": _size([archive]),
        "view_bytes": _size([view.db for view in views]),
        "disk_free_bytes": disk.free,
        "facts": main.value("SELECT count(*) FROM facts"),
        "horizon": horizon and times.moment(horizon).isoformat(),
        "dropped_events": int(dropped),
        "expiry_delay_seconds": max(now - min(expiries), 0) / times.SECOND,
        "erasure_pending": any(archive.get(step) for step in ("unfinished", "unwiped", "old pages")),
        "groups": {
            p.name: {"lag": view.lag, "dead_letters": view.db.value(parked, p.name)}
            for view in views
            for p in view.projections
        },
        "model_jobs": main.value("SELECT count(*) FROM _jobs"),
        "degraded": main.value("SELECT count(*) FROM summaries WHERE status = 'degraded' AND level != 'session'"),
    }
