"""The questions about a whole shard. One that has no files yet is left without them."""

from typing import Any

from memfold.engine import database, times
from memfold.engine.errors import InvalidInput, Unavailable
from memfold.replay import rebuild
from memfold.replay.rebuild import Progress
from memfold.service.desk import Desk, Handler

_LISTED = 20


def status(desk: Desk) -> dict[str, Any]:
    desk.asked.wait(desk.asked.unarchived, 0.5)
    if not (shard := desk.relay.shard):
        return {}
    with shard.lock:
        archive, views = shard.archive, shard.live.views.values()
        scopes = archive.scopes()

        def placed(scope_id: int) -> dict[str, str]:
            return {"tenant": scope.tenant, "scope": scope.name} if (scope := scopes.get(scope_id)) else {}

        def size(dbs: list[database.Database]) -> int:
            return sum(file.stat().st_size for db in dbs for file in database.files_of(db.path)[:2] if file.exists())

        sql = "SELECT total(name != ''), total(events), total(bytes) FROM sessions"
        sessions, events, event_bytes = map(int, archive.db.run(sql).fetchone())
        incidents = archive.db.run(f"SELECT * FROM incidents ORDER BY id DESC LIMIT {_LISTED}")
        parked = [
            row
            for view in views
            for row in view.db.run(f"SELECT * FROM dead_letters ORDER BY seq DESC LIMIT {_LISTED}")
        ]
        count = "SELECT count(*) FROM dead_letters WHERE projection = ?"
        return {
            "scopes": len(scopes),
            "sessions": sessions,
            "events": events,
            "event_bytes": event_bytes,
            "archive_bytes": size([archive.db]),
            "view_bytes": size([view.db for view in views]),
            "groups": {
                p.name: {"lag": view.lag, "dead_letters": view.db.value(count, p.name)}
                for view in views
                for p in view.projections
            },
            "model_jobs": shard.main.db.value("SELECT count(*) FROM _jobs"),
            "degraded": shard.main.db.value(
                "SELECT count(*) FROM summaries WHERE status='degraded' AND level!='session'"
            ),
            "paused": {t: why for t in {s.tenant for s in scopes.values()} if (why := desk.worker.calls.pause_of(t))},
            "staged": sorted(shard.aside),
            "incidents": [
                {
                    "at": times.moment(time).isoformat(),
                    "kind": kind,
                    **placed(scope_id),
                    "session": session,
                    "detail": detail,
                }
                for _, time, kind, scope_id, session, detail in incidents
            ],
            "dead_letters": [
                {"projection": name, **placed(scope_id), "session": session, "event": event, "error": error}
                for scope_id, name, _, session, event, error in parked
            ],
        }


def scopes(desk: Desk) -> list[str]:
    """The names of the asking tenant's scopes."""
    if not _has_files(desk):
        return []
    with desk.shard.lock:
        return [scope.name for scope in desk.shard.archive.scopes().values() if scope.tenant == desk.scope.tenant]


def _has_files(desk: Desk) -> bool:
    if behind := desk.asked.wait(desk.asked.unarchived):
        raise Unavailable(f"timed out waiting for {behind}; see `memfold status`")
    return desk.relay.shard is not None


def rebuild_start(desk: Desk, name: str, new_settings: bool) -> bool:
    """False if the shard has nothing to rebuild."""
    if found := _has_files(desk):
        rebuild.start(desk.shard, _folder_name(name), new_settings=new_settings)
    return found


def _folder_name(name: str) -> str:
    if not name.isalnum():
        raise InvalidInput("a rebuild's name must be letters and digits")
    return name


def rebuild_step(desk: Desk, name: str, follow: bool) -> Progress:
    progress = rebuild.step(desk.shard, name, follow=follow)
    desk.worker.announce()
    return progress


def rebuild_compare(desk: Desk, name: str) -> dict[str, int]:
    return rebuild.compare(desk.shard, name)


def rebuild_finish(desk: Desk, name: str, promote: bool) -> None:
    if not (shard := desk.relay.shard):
        return
    with shard.lock:
        if promote and name in shard.aside:
            shard.promote(name)
            desk.relay.publish_hot()
        shard.discard(name)


HANDLERS: list[Handler] = [status, scopes, rebuild_start, rebuild_step, rebuild_compare, rebuild_finish]
