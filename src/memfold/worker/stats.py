"""A scope's sizes and counts, now and over time."""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from memfold.engine import times
from memfold.engine.archive.interface import Archive, Incident, Item, StoredScope
from memfold.engine.fold.projection import Fold
from memfold.engine.fold.shard import Shard
from memfold.engine.model import savings, spending
from memfold.engine.redis import keys
from memfold.engine.redis.connection import command
from memfold.engine.runtime.owned import OwnedShard, Peak
from memfold.engine.runtime.process import Worker
from memfold.projections import questions
from memfold.projections.facts import table
from memfold.projections.summaries import outline
from memfold.worker import footprint, health, quotas
from memfold.worker.request import Handler, Request
from memfold.worker.schedule import Pace

MOST_SAMPLES = 300
_SAMPLE_EVERY = 300
_SCOPES_A_ROUND = 200
_MEASURED = 1000
"""Sessions whose keys are measured. Each costs Redis about 20 microseconds."""
_PATIENCE = 1
_INCIDENTS = 20
_OF_WHOLE_SERVER, _SAME_FAULT = ("redis_lost", "redis_rolled_back"), 60 * times.SECOND


class Sample(Struct, array_like=True):
    """Tokens and cost are for that UTC day so far, and the tenant's unless named so. The rest is the scope's."""

    events: int
    event_bytes: int
    redis_bytes: int
    lag: int
    context_tokens: int
    history_tokens: int
    model_tokens: int
    cost: float
    facts: int
    incomplete_contexts: int = 0
    scope_context_tokens: int = 0
    scope_history_tokens: int = 0
    """Samples are stored as arrays, so a new field goes last and has a default."""


_decode = msgspec.msgpack.Decoder(Sample).decode


def _redis_use(owned: OwnedShard, stored: StoredScope) -> tuple[int, int]:
    """The bytes and the unarchived events of a scope's sessions. With many, it is worked out from some of them."""
    sessions = owned.open().archive.some_sessions(stored.id, _MEASURED)
    hot = footprint.of_sessions(owned, [(stored.scope, session.name) for session in sessions])
    scale = max(stored.sessions / max(len(sessions), 1), 1)
    return round(sum(each.bytes for each in hot) * scale), round(sum(each.unarchived for each in hot) * scale)


def _unfolded(shard: Shard, stored: StoredScope, upto: int) -> int:
    """At most as many as the scope has, or as the shard has had since, `upto` a seq."""
    warm = [view for view in shard.live.views.values() if not view.backlog.cold(stored.id)]
    position = min((view.backlog.position(stored.id) for view in warm), default=stored.head)
    return min(max(min(stored.head, upto) - position, 0), stored.length)


def _sample(owned: OwnedShard, fold: Fold) -> Sample:
    """Measure a scope, and keep the result if it differs from the last."""
    archive, now, stored = fold.archive, fold.now, fold.archive.scope(fold.scope_id)
    acknowledged = owned.acknowledged  # Redis counts what was archived after that as still waiting.
    redis_bytes, unarchived = _redis_use(owned, stored)
    spent = owned.redis.run(spending.spent(stored.tenant, now)) if stored.name else {}
    saved = owned.redis.run(savings.today(owned.number, now, stored.scope))
    sample = Sample(
        events=stored.events,
        event_bytes=stored.bytes,
        redis_bytes=redis_bytes,
        lag=unarchived + _unfolded(owned.open(), stored, acknowledged if unarchived else stored.head),
        incomplete_contexts=spent.get("incomplete_contexts", 0),
        context_tokens=spent.get("context_tokens", 0),
        history_tokens=spent.get("history_tokens", 0),
        model_tokens=spent.get("model_tokens", 0),
        cost=spending.cost(spent, owned.settings),
        facts=table.count_current(fold),
        scope_context_tokens=saved["context_tokens"],
        scope_history_tokens=saved["history_tokens"],
    )
    if peak := owned.backlogs.pop(stored.scope, None):
        _keep_backlog(archive, stored.id, peak, sample)
    _keep(archive, stored.id, now, sample)
    return sample


def _times(archive: Archive, scope_id: int) -> list[int]:
    return sorted(map(int, archive.keys("samples", scope_id)))


def _kept(archive: Archive, scope_id: int, at: int) -> Sample | None:
    item = archive.item("samples", scope_id, str(at))
    return _decode(item.data) if item else None


def _before(archive: Archive, scope_id: int, at: int) -> Sample | None:
    return _kept(archive, scope_id, max((each for each in _times(archive, scope_id) if each < at), default=0))


def _keep_backlog(archive: Archive, scope_id: int, peak: Peak, latest: Sample) -> None:
    """Its start and its peak. Nothing else was measured then, so the other figures are those of the sample before."""
    for at, lag in ((peak.since, 1), (peak.at, peak.events)):
        _keep(archive, scope_id, at, replace(_before(archive, scope_id, at) or latest, lag=lag))


def _keep(archive: Archive, scope_id: int, at: int, sample: Sample) -> None:
    if sample == _before(archive, scope_id, at):
        return
    with archive.writing():
        kept = sorted({*_times(archive, scope_id), at})
        if archive.scope(scope_id).name:
            archive.put("samples", scope_id, [Item(str(at), msgspec.msgpack.encode(sample), seq=at)])
        if len(kept) > MOST_SAMPLES:
            archive.delete("samples", scope_id, [str(_least_missed(archive, scope_id, kept))])


def _least_missed(archive: Archive, scope_id: int, kept: list[int]) -> int:
    """The sample whose loss leaves the smallest gap, so that the rest span the scope's life. A peak of lag stays."""

    def is_peak(index: int) -> bool:
        around = (_kept(archive, scope_id, at) for at in kept[index - 1 : index + 2])
        before, own, after = (sample.lag if sample else 0 for sample in around)
        return own > max(before, after)

    crowded = sorted(range(1, len(kept) - 1), key=lambda index: kept[index + 1] - kept[index - 1])
    return kept[next(index for index in crowded if not is_peak(index))]


class Sampler:
    """Samples the scopes that have had events, so that there is a history though nobody has asked."""

    def __init__(self) -> None:
        self._pace = Pace()
        self._heads: dict[int, int] = {}

    def keep(self, worker: Worker) -> None:
        if self._pace.due(_SAMPLE_EVERY, 0.005):
            with self._pace.running():
                for owned in worker.shards:
                    self._sample_changed(worker, owned)

    def _sample_changed(self, worker: Worker, owned: OwnedShard) -> None:
        since = self._heads.setdefault(owned.number, owned.shard.archive.head if owned.shard else 0)
        for stored in owned.shard.archive.scopes(since)[:_SCOPES_A_ROUND] if owned.shard else ():
            with owned.open().main.reading(stored.id) as fold:
                fold.now = worker.clock()
                if fold.folded:
                    _sample(owned, fold)
            self._heads[owned.number] = stored.head


def _quotas(request: Request, spent: dict[str, int]) -> dict[str, dict[str, int | None]]:
    tenant, worker = request.scope.tenant, request.worker
    tag, (stored, facts) = keys.tenant_tag(tenant), quotas.totals(worker, but=request.owned.number)
    stored[tag] += quotas.bytes_by_tenant(request.shard)[tenant]
    facts[tag] += quotas.facts_by_tenant(request.shard, worker.clock())[tenant]
    backlog = int(worker.redis.run(command("HGET", request.owned.keys.state, f"backlog:{tag}")) or 0)
    used = {"backlog_bytes": backlog, **quotas.used(stored[tag], facts[tag], spent)}
    return {name: {"used": n, "limit": getattr(worker.settings.quota_of(tenant), name)} for name, n in used.items()}


def pause_of(request: Request, tenant: str) -> str | None:
    return request.worker.calls.pause_of(tenant) or (request.vectors.pause_of(tenant) if request.vectors else None)


def model_use(request: Request, tenant: str) -> dict[str, float]:
    worker = request.worker
    spent = worker.redis.run(spending.spent(tenant, worker.clock()))
    return {"model_tokens_today": spent.get("model_tokens", 0), "cost_today": spending.cost(spent, worker.settings)}


def _incidents(request: Request, scope_id: int) -> list[dict[str, str]]:
    """The scope's own and the whole shard's, newest first. One of a scope that had no id yet is not the shard's."""
    found = [
        each
        for each in request.archive.incidents()
        if (each.scope_id == scope_id if each.scope_id else not each.session and each.kind != "conflict")
    ]
    return [
        {"at": times.moment(each.time).isoformat(), "kind": each.kind, "session": each.session, "detail": each.detail}
        for each in sorted(found + _unnoticed_loss(request, found), key=lambda each: -each.time)[:_INCIDENTS]
    ]


def _unnoticed_loss(request: Request, own: list[Incident]) -> list[Incident]:
    """A shard that had archived nothing cannot tell that Redis lost events. On one server, its neighbours can."""
    if request.worker.redis.cluster:
        return []
    archives = [owned.shard.archive for owned in request.worker.shards if owned.shard]
    noticed = [each for archive in archives for each in archive.incidents() if each.kind in _OF_WHOLE_SERVER]
    latest = sorted(noticed, key=lambda each: each.time)[-1:]
    known = [each.time for each in own if each.kind.startswith("redis_")]
    return [loss for loss in latest if all(time < loss.time - _SAME_FAULT for time in known)]


def stats(request: Request, question: questions.Stats) -> dict[str, Any]:
    shard, tenant = request.shard, request.scope.tenant

    def behind() -> str | None:
        stored = shard.archive.scope(shard.archive.scope_id(request.scope))
        return request.asked.unarchived() or (
            "the views" if shard.main.backlog.position(stored.id) < stored.head else None
        )

    if (scope_id := shard.archive.scope_id(request.scope)) in shard.main.backlog.unloaded():
        request.folded(shard.main, scope_id)
    request.asked.wait(behind, _PATIENCE)
    with shard.main.reading(scope_id := shard.archive.scope_id(request.scope)) as fold:
        fold.now = request.worker.clock()
        sample, summaries, stored = _sample(request.owned, fold), outline.statuses(fold), shard.archive.scope(scope_id)
    spent = request.worker.redis.run(spending.spent(tenant, fold.now))
    found = {
        "tenant": tenant,
        "scope": request.scope.name,
        "shard": request.owned.number,
        "sessions": stored.sessions,
        "events": sample.events,
        "event_bytes": sample.event_bytes,
        "stored_bytes": stored.stored,
        "archive_bytes": stored.stored,  # Its released name. In `status` that one is the size of the files.
        "redis_bytes": sample.redis_bytes,
        "redis_bytes_estimated": stored.sessions > _MEASURED,
        "lag": sample.lag,
        "facts": sample.facts,
        "summaries": summaries,
        "dead_letters": sum(len(health.dead_letters(v, "scope_id = ?", scope_id)) for v in shard.live.views.values()),
        "horizon": stored.horizon_time and times.moment(stored.horizon_time).isoformat(),
        "incidents": _incidents(request, scope_id),
        "contexts_today": request.worker.redis.run(savings.today(request.owned.number, fold.now, request.scope)),
        "model_paused": pause_of(request, tenant),
        "spent_today": spent,
        "cost_today": spending.cost(spent, request.worker.settings),
        "quotas": _quotas(request, spent),
    }
    if question.history:
        found["history"] = [
            {"at": times.moment(item.seq).isoformat(), **asdict(_decode(item.data))}
            for item in shard.archive.items("samples", scope_id)
        ]
    return found


HANDLERS: list[Handler[Any]] = [Handler(questions.Stats, stats)]
