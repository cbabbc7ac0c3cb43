"""The worker's metrics for Prometheus. They are read when it asks, so they cost nothing in between."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from memfold.engine import times
from memfold.engine.errors import MemfoldError, Unavailable
from memfold.engine.model import spending
from memfold.engine.redis import keys
from memfold.engine.redis.connection import command
from memfold.engine.runtime.owned import OwnedShard
from memfold.engine.runtime.process import Worker
from memfold.engine.runtime.sharing import Sharing
from memfold.worker import health, quotas

MOST_TENANTS = 50
OTHERS = "(others)"

GAUGES = {
    "redis_up": ("", "1 if Redis answered during this scrape"),
    "database_up": ("", "1 if Postgres answered when the leases were last read"),
    "workers": ("", "Workers whose lease in Postgres is current"),
    "shards_unowned": ("", "Shards of the whole store that have no such owner"),
    "shards_owned": ("", "Shards that this worker serves"),
    "shard_epoch": ("shard", "It rises each time that the shard gets an owner"),
    "backlog_bytes": ("shard", "Bytes in Redis that are not yet archived"),
    "backlog_appends": ("shard", "Appends that are not yet archived"),
    "backlog_age_seconds": ("shard", "Age of the oldest of them"),
    "scopes": ("shard", "Scopes in the archive"),
    "sessions": ("shard", "Sessions in the archive"),
    "events": ("shard", "Events in the archive"),
    "event_bytes": ("shard", "Their size before compression"),
    "stored_bytes": ("shard", "Compressed events, answers, embeddings and snapshots"),
    "archive_bytes": ("shard", "The archive's files"),
    "view_bytes": ("shard", "The views' files"),
    "disk_free_bytes": ("shard", "Free space beside the archive"),
    "dropped_events": ("shard", "Events that retention has dropped"),
    "expiry_delay_seconds": ("shard", "How long the oldest expired row has waited for deletion"),
    "erasure_pending": ("shard", "1 while an erasure is unfinished"),
    "model_jobs": ("shard", "Model work that is waiting"),
    "degraded": ("shard", "Summaries that the model failed to write"),
    "incidents_last_hour": ("shard kind", "Gaps, conflicts, parked events and losses of Redis"),
    "lag_events": ("shard group", "Archived events that a projection has yet to fold"),
    "dead_letters": ("shard group", "Events that a projection has parked"),
    "tenant_facts": ("tenant", "Facts, with replaced ones"),
    "tenant_stored_bytes": ("tenant", "What counts towards the archive quota"),
    "quota_used_ratio": ("tenant quota", "Use over limit, for each quota that is set"),
    "model_paused": ("tenant", "1 while model work is paused"),
    "model_calls_today": ("tenant", "Model calls since 00:00 UTC"),
    "model_failures_today": ("tenant", "Those that failed"),
    "model_seconds_today": ("tenant", "The time that they took"),
    "model_tokens_today": ("tenant kind", "Input, output and embedding tokens"),
    "model_cost_today": ("tenant", "Their cost at the configured prices"),
    "contexts_today": ("tenant", "Contexts that agents have read"),
    "context_tokens_today": ("tenant", "Tokens in those contexts"),
    "incomplete_contexts_today": ("tenant", "Contexts that went without recall, since no worker answered"),
    "history_tokens_today": ("tenant", "Tokens that the whole sessions would have taken"),
}
"""Each with its labels."""

CHANGES = {
    "taken": "Shards that this worker took when they had no owner",
    "taken_over": "Those that it took from a worker whose lease had run out",
    "handed_over": "Those that it gave up to another worker",
    "lost": "Those that it had to let go of",
}

_Values = dict[str, dict[tuple[str, ...], float]]


class Gauges(Collector):
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._named: set[str] = set(sorted(worker.settings.tenant_quotas)[:MOST_TENANTS])

    def collect(self) -> Iterator[Metric]:
        values: _Values = defaultdict(lambda: defaultdict(float))
        stored, facts = Counter[str](), Counter[str]()
        sharing = self._worker.sharing
        for owned in self._worker.shards:
            if (shard := owned.shard) and not (sharing and sharing.trouble):
                try:
                    self._of_files(owned, values)
                    stored.update(quotas.bytes_by_tenant(shard))
                    facts.update(quotas.facts_by_tenant(shard, owned.clock()))
                except Exception as error:
                    if not (owned.stopping.is_set() or isinstance(error, Unavailable)):
                        raise
        values["shards_owned"][()] = len(self._worker.shards)
        if sharing:
            self._of_leases(sharing, values)
        for name, text in CHANGES.items():
            yield CounterMetricFamily(f"memfold_shards_{name}", text, sharing.changes[name] if sharing else 0)
        for tenant, size in stored.most_common():
            values["tenant_stored_bytes"][self._label(tenant),] += size
            values["tenant_facts"][self._label(tenant),] += facts[tenant]
        values["redis_up"][()] = 0
        with suppress(MemfoldError):
            self._of_backlogs(values)
            self._of_tenants(list(stored), values)
            values["redis_up"][()] = 1
        for name, (labels, text) in GAUGES.items():
            family = GaugeMetricFamily(f"memfold_{name}", text, labels=labels.split())
            for key, value in values[name].items():
                family.add_metric(key, value)
            yield family

    def _label(self, tenant: str) -> str:
        """The first tenants to be met keep their names for as long as the worker runs."""
        if len(self._named) < MOST_TENANTS:
            self._named.add(tenant)
        return tenant if tenant in self._named else OTHERS

    def _of_leases(self, sharing: Sharing, values: _Values) -> None:
        values["database_up"][()] = not sharing.trouble
        if not sharing.trouble:
            values["workers"][()], values["shards_unowned"][()] = len(sharing.census.live), len(sharing.census.unowned)
        for owned in self._worker.shards:
            values["shard_epoch"][str(owned.number),] = owned.tenure.epoch if owned.tenure else 0

    def _of_files(self, owned: OwnedShard, values: _Values) -> None:
        shard, number, now = owned.open(), str(owned.number), self._worker.clock()
        found = health.figures(self._worker, owned)
        for name in found.keys() & GAUGES.keys():
            values[name][number,] = found[name]
        for name, group in found["groups"].items():
            values["lag_events"][number, name] = group["lag"]
            values["dead_letters"][number, name] = group["dead_letters"]
        for incident in shard.archive.incidents():
            if incident.time > now - times.HOUR:
                values["incidents_last_hour"][number, incident.kind] += 1

    def _of_backlogs(self, values: _Values) -> None:
        run, now = self._worker.redis.run, times.now() / times.SECOND
        for owned in self._worker.shards:
            key, ages = (str(owned.number),), [now - int(id.partition(b"-")[0]) / 1000 for id, _ in owned.unarchived()]
            values["backlog_bytes"][key] = int(run(command("HGET", owned.keys.state, "backlog")) or 0)
            values["backlog_appends"][key] = run(command("XLEN", owned.keys.feed))
            values["backlog_age_seconds"][key] = max([0, *ages])

    def _of_tenants(self, tenants: list[str], values: _Values) -> None:
        """These span shards. Only the owner of a tenant's lowest shard reports them, so sums over workers are right."""
        worker, usage = self._worker, quotas.published(self._worker)
        own, (stored, facts) = {owned.number for owned in worker.shards}, quotas.totals(worker)
        for tenant in tenants:
            tag, label = keys.tenant_tag(tenant), self._label(tenant)
            if (holding := [n for n, each in usage.items() if tag in each.archive_bytes]) and min(holding) not in own:
                continue
            spent = Counter(worker.redis.run(spending.spent(tenant, worker.clock())))
            for name, amount in {
                "model_calls": spent["calls"],
                "model_failures": spent["failures"],
                "model_seconds": spent["milliseconds"] / 1000,
                "model_cost": spending.cost(spent, worker.settings),
                **{
                    name: spent[name]
                    for name in ("contexts", "incomplete_contexts", "context_tokens", "history_tokens")
                },
            }.items():
                values[f"{name}_today"][label,] += amount
            for kind in ("input", "output", "embedding"):
                values["model_tokens_today"][label, kind] += spent[f"{kind}_tokens"]
            paused, ratios = values["model_paused"], values["quota_used_ratio"]
            paused[label,] = max(paused[label,], bool(worker.calls.pause_of(tenant)))
            for name, used in quotas.used(stored[tag], facts[tag], spent).items():
                if limit := getattr(worker.settings.quota_of(tenant), name):
                    ratios[label, name] = max(ratios[label, name], used / limit)
