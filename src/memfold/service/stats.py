"""A scope's sizes and counts."""

from typing import Any

from memfold.engine import spending
from memfold.service.desk import Desk, Handler


def stats(desk: Desk, history: bool) -> dict[str, Any]:
    with desk.caught_up(exactly=False) as fold:
        archive, view, scope_id = desk.shard.archive.db, fold.db, fold.scope_id
        sql = "SELECT count(*), total(events), total(bytes) FROM sessions WHERE scope_id = ? AND name != ''"
        count, logged, size = map(int, archive.run(sql, (scope_id,)).fetchone())
        stored = "SELECT total(length(data)) FROM {} WHERE scope_id = ?"
        statuses = "SELECT status, count(*) FROM summaries WHERE scope_id = ? AND level != 'session' GROUP BY 1"
        current = "SELECT count(*) FROM facts WHERE scope_id = ? AND valid_to IS NULL AND expires > ?"
        parked = "SELECT count(*) FROM dead_letters WHERE scope_id = ?"
        return {
            "tenant": desk.scope.tenant,
            "scope": desk.scope.name,
            "shard": desk.relay.number,
            "sessions": count,
            "events": logged,
            "event_bytes": size,
            "archive_bytes": int(
                sum(archive.value(stored.format(table), scope_id) for table in ("segments", "payloads"))
            ),
            "facts": view.value(current, scope_id, fold.now),
            "summaries": dict(view.run(statuses, (scope_id,))),
            "dead_letters": sum(each.db.value(parked, scope_id) for each in desk.shard.live.views.values()),
            "model_paused": desk.worker.calls.pause_of(desk.scope.tenant),
            "spent_today": desk.worker.redis.run(spending.spent(desk.scope.tenant, fold.now)),
        }


HANDLERS: list[Handler] = [stats]
