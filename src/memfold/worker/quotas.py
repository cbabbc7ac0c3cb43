"""Quotas that span shards. Each worker publishes what its shards hold of each tenant, and acts on the sum."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from sys import intern

import msgspec
from msgspec import Struct

from memfold.engine import batches
from memfold.engine.fold.shard import Shard
from memfold.engine.fold.view import REBUILDS
from memfold.engine.redis import keys, lua
from memfold.engine.redis.connection import Op, command, script
from memfold.engine.runtime.owned import OwnedShard
from memfold.engine.runtime.process import Worker
from memfold.engine.settings import Settings
from memfold.engine.times import HOUR
from memfold.projections.facts import table
from memfold.projections.reading.statement import EVICT
from memfold.worker.schedule import Pace

_BUSY, _IDLE = 0.5, 5


class Usage(Struct, array_like=True):
    """By tenant tag. Facts that were replaced count until they lapse."""

    archive_bytes: dict[str, int] = {}
    facts: dict[str, int] = {}


def _facts_by_scope(shard: Shard, now: int) -> dict[int, tuple[str, int]]:
    """The tenant and the number of facts of each scope that has any."""
    unloaded = shard.main.backlog.unloaded()
    with shard.main.reading(0) as fold:
        fold.now = now
        found = table.counts_by_scope(fold)
    found |= {id: (each.tenant, each.figures.get("facts", 0)) for id, each in unloaded.items()}
    return {id: (intern(tenant), count) for id, (tenant, count) in found.items() if count}


def _summed(counts: Iterable[tuple[str, int]]) -> Counter[str]:
    found = Counter[str]()
    for tenant, count in counts:
        found[tenant] += count
    return found


def facts_by_tenant(shard: Shard, now: int) -> Counter[str]:
    return _summed(_facts_by_scope(shard, now).values())


class _FactCounts:
    """`facts_by_tenant`, kept up to date by counting only in the scopes that have had an event.

    All are counted again after what changes facts without one: a removal, a rebuild, or an hour in which some lapsed.
    """

    def __init__(self) -> None:
        self.by_tenant = Counter[str]()
        self._by_scope: dict[int, tuple[str, int]] = {}
        self._reached, self._valid = 0, tuple[int, ...]()

    def update(self, shard: Shard, now: int) -> None:
        view, archive = shard.main, shard.archive
        reached, valid = view.backlog.reached(), (view.removal, archive.note(REBUILDS, 0), now // HOUR)
        if valid != self._valid:
            self._by_scope = _facts_by_scope(shard, now)
            self.by_tenant = _summed(self._by_scope.values())
        else:
            unloaded = view.backlog.unloaded()
            for stored in [each for each in archive.scopes(self._reached) if each.id not in unloaded]:
                with view.reading(stored.id) as fold:
                    fold.now = now
                    count = table.count_for_quota(fold)
                self.by_tenant[stored.tenant] += count - self._by_scope.pop(stored.id, ("", 0))[1]
                if count:
                    self._by_scope[stored.id] = (intern(stored.tenant), count)
        self._reached, self._valid = reached, valid


def bytes_by_tenant(shard: Shard) -> Counter[str]:
    return Counter(shard.archive.stored_by_tenant())


def publish(owned: OwnedShard, shard: Shard) -> None:
    with owned.publisher.lock:  # So that an older count never replaces a newer one.
        _publish(owned, shard, facts_by_tenant(shard, owned.clock()))


def _set_fields(key: str, fields: Mapping[str, bytes | int]) -> Op[None]:
    """HSET, which also works while Redis is at `maxmemory`."""
    yield from script(lua.SET_FIELDS, [key], *(word for pair in fields.items() for word in pair))


def _publish(owned: OwnedShard, shard: Shard, facts: Counter[str]) -> None:
    parts = (bytes_by_tenant(shard), +facts)
    usage = Usage(*({keys.tenant_tag(tenant): amount for tenant, amount in part.items()} for part in parts))
    owned.redis.run(_set_fields(keys.USAGE, {str(owned.number): msgspec.msgpack.encode(usage)}))


def published(worker: Worker) -> dict[int, Usage]:
    found = worker.redis.run(command("HGETALL", keys.USAGE))
    return {int(number): msgspec.msgpack.decode(packed, type=Usage) for number, packed in found.items()}


def totals(worker: Worker, but: int | None = None) -> tuple[Counter[str], Counter[str]]:
    """Archive bytes and facts by tenant tag, over all shards `but` one."""
    stored, facts = Counter[str](), Counter[str]()
    for number, usage in published(worker).items():
        if number != but:
            stored.update(usage.archive_bytes)
            facts.update(usage.facts)
    return stored, facts


def used(stored: int, facts: int, spent: dict[str, int]) -> dict[str, int]:
    """By the name of the quota."""
    daily = {f"daily_{name}": spent.get(name, 0) for name in ("embeddings", "model_tokens")}
    return {"archive_bytes": stored, "facts": facts, **daily}


def _limits(settings: Settings, name: str) -> tuple[int | None, dict[str, int | None]]:
    """The common limit, and those of tenants that have their own, by tag."""
    own = {keys.tenant_tag(tenant): getattr(quota, name) for tenant, quota in settings.tenant_quotas.items()}
    return getattr(settings.quota, name), own


def _is_set(settings: Settings, name: str) -> bool:
    return any(getattr(quota, name) for quota in (settings.quota, *settings.tenant_quotas.values()))


def gate(worker: Worker) -> None:
    """Tell the append script of each shard whom to refuse."""
    common, own = _limits(worker.settings, "backlog_bytes")
    wanted = {f"limit:{tag}": limit or 0 for tag, limit in own.items()} | ({"limit": common} if common else {})
    if _is_set(worker.settings, "archive_bytes"):
        common, own = _limits(worker.settings, "archive_bytes")
        for tag, size in totals(worker)[0].items():
            if (limit := own.get(tag, common)) and size >= limit:
                wanted[f"full:{tag}"] = 1
    for owned in worker.shards:
        state = {name.decode(): value for name, value in worker.redis.run(command("HGETALL", owned.keys.state)).items()}
        if lifted := [name for name in state.keys() - wanted if name.startswith(("limit", "full:"))]:
            worker.redis.run(command("HDEL", owned.keys.state, *lifted))
        if changed := {name: value for name, value in wanted.items() if state.get(name) != b"%d" % value}:
            worker.redis.run(_set_fields(owned.keys.state, changed))


class Quotas:
    def __init__(self) -> None:
        self._pace = Pace()
        self._published: dict[OwnedShard, tuple[int, ...]] = {}
        self._facts: dict[OwnedShard, _FactCounts] = {}

    def keep(self, worker: Worker) -> None:
        urgent = _is_set(worker.settings, "archive_bytes") or _is_set(worker.settings, "facts")
        if self._pace.due(_IDLE, 0.005) or (urgent and self._pace.due(_BUSY) and self._changed(worker)):
            with self._pace.running():
                self._publish(worker)
                gate(worker)
                if _is_set(worker.settings, "facts"):
                    self._evict(worker)

    def _changed(self, worker: Worker) -> bool:
        return any(
            each.shard and self._published.get(each, (0, 0))[1] != each.shard.archive.head for each in worker.shards
        )

    def _publish(self, worker: Worker) -> None:
        known = {int(number) for number in worker.redis.run(command("HKEYS", keys.USAGE))}
        shards = worker.shards
        for gone in self._published.keys() - shards:
            del self._published[gone], self._facts[gone]
        for owned in shards:
            if not (shard := owned.shard) or shard.main.lag > batches.BATCH:
                continue
            version = (shard.archive.head, shard.main.backlog.reached(), shard.archive.size())
            if owned.number not in known or self._published.get(owned) != version:
                with owned.publisher.lock:
                    (facts := self._facts.get(owned) or _FactCounts()).update(shard, owned.clock())
                    _publish(owned, shard, facts.by_tenant)
                self._published[owned], self._facts[owned] = version, facts

    def _evict(self, worker: Worker) -> None:
        """Each worker takes its share of a tenant's excess, from all its shards at once."""
        if self._excess(worker):  # A fact that has lapsed within the hour may still be counted.
            self._published.clear()
            self._facts.clear()
            self._publish(worker)
            for tenant, count in self._excess(worker).items():
                _expire(worker, tenant, count)
                self._publish(worker)

    def _excess(self, worker: Worker) -> dict[str, int]:
        everywhere, found = totals(worker)[1], {}
        for tenant, here in sum((each.by_tenant for each in self._facts.values()), Counter[str]()).items():
            limit, total = worker.settings.quota_of(tenant).facts, everywhere[keys.tenant_tag(tenant)]
            if limit and total > limit:
                found[tenant] = -((limit - total) * here // total)
        return found


def _load(shard: Shard, tenant: str) -> int:
    """Have the tenant's scopes loaded that have facts. Returns how many are not yet."""
    unloaded = shard.main.backlog.unloaded()
    own = [id for id, each in unloaded.items() if each.tenant == tenant and each.figures.get("facts")]
    for scope_id in own:
        shard.main.backlog.wake(scope_id)
    return len(own)


def _expire(worker: Worker, tenant: str, count: int) -> None:
    if sum(_load(owned.shard, tenant) for owned in worker.shards if owned.shard):
        return
    candidates, shards = [], worker.shards
    for index, owned in enumerate(shards):
        if owned.shard and owned.shard.main.lag > batches.BATCH:
            return  # Its facts are not all known yet, and they may be the least wanted.
        if owned.shard:
            with owned.shard.main.reading(0) as fold:
                fold.now = worker.clock()
                candidates += [(*row, index) for row in table.least_wanted(fold, tenant, count)]
    chosen = defaultdict(list)
    for *_, id, scope_id, index in heapq.nsmallest(count, candidates):
        chosen[index, scope_id].append(id)
    for (index, scope_id), ids in chosen.items():
        shard = shards[index].open()
        shard.log(shard.archive.scope(scope_id).scope, EVICT, ids, worker.clock())
        shard.main.catch_up(scope_id)  # Or the next count would have them still.
