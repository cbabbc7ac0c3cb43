"""A scope's sizes and counts, now and over time."""

from itertools import pairwise
from typing import Any

import msgspec
from msgspec import Struct

from memfold.engine import times
from memfold.engine.model import spending
from memfold.engine.redis import keys
from memfold.engine.redis.connection import command
from memfold.engine.redis.publisher import Relay
from memfold.engine.worker.process import Worker
from memfold.worker import footprint, quotas
from memfold.worker.request import Handler, Request
from memfold.worker.schedule import Pace, holding

MOST_SAMPLES = 300
_SAMPLE_EVERY = 300
_SCOPES_A_ROUND = 200


class Sample(Struct, array_like=True):
    """The tokens and the cost are the tenant's, for that UTC day so far. The rest is the scope's."""

    events: int
    event_bytes: int
    redis_bytes: int
    lag: int
    context_tokens: int
    history_tokens: int
    model_tokens: int
    cost: float
    facts: int


def _sample(relay: Relay, scope_id: int, now: int) -> Sample:
    """Measure a scope, and keep the result if it differs from the last."""
    shard = relay.open()
    db, scope = shard.archive.db, shard.archive.scope(scope_id)
    sessions = db.run("SELECT name, events, bytes FROM sessions WHERE scope_id = ?", (scope_id,)).fetchall()
    hot = footprint.of_sessions(relay, [(scope, name) for name, _, _ in sessions])
    digest = relay.redis.run(command("HSTRLEN", relay.keys.scope(scope), "digest"))
    spent = relay.redis.run(spending.spent(scope.tenant, now)) if scope_id else {}
    current = "SELECT count(*) FROM facts WHERE scope_id = ? AND valid_to IS NULL AND expires > ?"
    unfolded = "SELECT total(min(count, last_seq - ?1)) FROM segments WHERE last_seq > ?1 AND scope_id = ?2"
    position = min(view.position for view in shard.live.views.values())
    sample = Sample(
        sum(row[1] for row in sessions),
        sum(row[2] for row in sessions),
        sum(each.bytes for each in hot) + digest,
        sum(each.unarchived for each in hot) + int(db.value(unfolded, position, scope_id)),
        spent.get("context_tokens", 0),
        spent.get("history_tokens", 0),
        spent.get("model_tokens", 0),
        spending.cost(spent, relay.settings),
        shard.main.db.value(current, scope_id, now),
    )
    packed = msgspec.msgpack.encode(sample)
    if scope_id and packed != db.value("SELECT data FROM samples WHERE scope_id = ? ORDER BY time DESC", scope_id):
        with db.transaction():
            db.run("REPLACE INTO samples VALUES (?, ?, ?)", (scope_id, now, packed))
            kept = [time for (time,) in db.run("SELECT time FROM samples WHERE scope_id = ? ORDER BY 1", (scope_id,))]
            if len(kept) > MOST_SAMPLES:
                db.run("DELETE FROM samples WHERE scope_id = ? AND time = ?", (scope_id, _most_crowded(kept)))
    return sample


def _most_crowded(kept: list[int]) -> int:
    """The sample whose loss leaves the smallest gap, so that the rest span the scope's whole life evenly."""
    return min(pairwise(pairwise(kept)), key=lambda gaps: gaps[1][1] - gaps[0][0])[0][1]


class Sampler:
    """Samples the scopes that have had events, so that there is a history though nobody has asked."""

    def __init__(self) -> None:
        self._pace = Pace()
        self._heads: dict[int, int] = {}

    def keep(self, worker: Worker) -> None:
        if self._pace.due(_SAMPLE_EVERY, 0.005):
            with self._pace.running():
                for relay in worker.relays:
                    self._sample_changed(worker, relay)

    def _sample_changed(self, worker: Worker, relay: Relay) -> None:
        with holding(worker, relay) as shard:
            since = self._heads.setdefault(relay.number, shard.archive.head if shard else 0)
            sql = "SELECT scope_id, max(last_seq) FROM segments WHERE last_seq > ? GROUP BY 1 ORDER BY 2 LIMIT ?"
            changed = shard.archive.db.run(sql, (since, _SCOPES_A_ROUND)).fetchall() if shard else []
        for scope_id, seq in changed:
            with holding(worker, relay) as shard:
                if shard and shard.archive.scope(scope_id).name:
                    _sample(relay, scope_id, worker.clock())
            self._heads[relay.number] = seq


def _quotas(request: Request, spent: dict[str, int]) -> dict[str, dict[str, int | None]]:
    tenant, worker = request.scope.tenant, request.worker
    tag, (stored, facts) = keys.tenant_tag(tenant), quotas.totals(worker, but=request.relay.number)
    stored[tag] += quotas.bytes_by_tenant(request.shard)[tenant]
    facts[tag] += quotas.facts_by_tenant(request.shard)[tenant]
    backlog = int(worker.redis.run(command("HGET", request.relay.keys.state, f"backlog:{tag}")) or 0)
    used = {"backlog_bytes": backlog, **quotas.used(stored[tag], facts[tag], spent)}
    return {name: {"used": n, "limit": getattr(worker.settings.quota_of(tenant), name)} for name, n in used.items()}


def pause_of(request: Request, tenant: str) -> str | None:
    return request.worker.calls.pause_of(tenant) or (request.vectors.pause_of(tenant) if request.vectors else None)


def stats(request: Request, history: bool) -> dict[str, Any]:
    with request.caught_up(exactly=False) as fold:
        archive, scope_id, tenant = request.shard.archive.db, fold.scope_id, request.scope.tenant
        sample = _sample(request.relay, scope_id, fold.now)
        spent = request.worker.redis.run(spending.spent(tenant, fold.now))
        statuses = "SELECT status, count(*) FROM summaries WHERE scope_id = ? AND level != 'session' GROUP BY 1"
        parked = "SELECT count(*) FROM dead_letters WHERE scope_id = ?"
        horizon = archive.value("SELECT time FROM horizons WHERE scope_id = ? AND seq", scope_id)
        found = {
            "tenant": tenant,
            "scope": request.scope.name,
            "shard": request.relay.number,
            "sessions": archive.value("SELECT count(*) FROM sessions WHERE scope_id = ? AND name != ''", scope_id),
            "events": sample.events,
            "event_bytes": sample.event_bytes,
            "archive_bytes": archive.value("SELECT stored FROM scopes WHERE id = ?", scope_id) or 0,
            "redis_bytes": sample.redis_bytes,
            "lag": sample.lag,
            "facts": sample.facts,
            "summaries": dict(fold.db.run(statuses, (scope_id,))),
            "dead_letters": sum(each.db.value(parked, scope_id) for each in request.shard.live.views.values()),
            "horizon": horizon and times.moment(horizon).isoformat(),
            "model_paused": pause_of(request, tenant),
            "spent_today": spent,
            "cost_today": spending.cost(spent, request.worker.settings),
            "quotas": _quotas(request, spent),
        }
        if history:
            found["history"] = [
                {"at": times.moment(time).isoformat(), **msgspec.structs.asdict(msgspec.msgpack.decode(d, type=Sample))}
                for time, d in archive.run("SELECT time, data FROM samples WHERE scope_id = ? ORDER BY 1", (scope_id,))
            ]
        return found


HANDLERS: list[Handler] = [stats]
