"""Measuring recall: how long it takes, what it finds, and whether the agent's next reply draws on it."""

import threading
import time
from collections import Counter, OrderedDict, defaultdict

from msgspec import Struct
from prometheus_client import CollectorRegistry, Histogram
from prometheus_client import Counter as Total

from memfold.engine.events import MESSAGE, Scope
from memfold.engine.fold.shard import Shard
from memfold.engine.model import spending
from memfold.engine.runtime.owned import OwnedShard
from memfold.engine.runtime.process import Worker
from memfold.projections.results import Hit, Query
from memfold.projections.text.terms import terms
from memfold.worker import recalling
from memfold.worker.request import Request
from memfold.worker.schedule import Pace

_WATCHED, _HITS, _CHARACTERS, _EVENTS = 500, 10, 400, 2000
_SHARED_WORDS = 2
_REPLY_WITHIN = 600


class _Watch(Struct):
    owned: OwnedShard
    seq: int
    until: float
    query: str
    texts: list[str]


def draws_on(reply: str, query: str, texts: list[str]) -> bool:
    """Whether the reply has words of some hit that the query did not have: two, or the only one."""
    said, asked = set(terms(reply)), set(terms(query))
    news = (set(terms(text)) - asked for text in texts)
    return any(new and len(new & said) >= min(_SHARED_WORDS, len(new)) for new in news)


class RecallMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        buckets = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5)
        self._seconds = Histogram("memfold_recall_seconds", "Time in the worker", registry=registry, buckets=buckets)
        described = {
            "recall_candidates": "Documents that matched a word of the query",
            "recall_hits": "Recalls that found something",
            "recall_replies": "Recalls with a hit that a reply followed",
            "recall_replies_drawing": "Those of them whose reply has words of a hit",
        }
        self._totals = {name: Total(f"memfold_{name}", text, registry=registry) for name, text in described.items()}
        self._lock, self._pace = threading.Lock(), Pace()
        self._counts_of: dict[str, Counter[str]] = defaultdict(Counter)
        self._watches: OrderedDict[Scope, _Watch] = OrderedDict()

    def recall(self, request: Request, query: Query) -> list[Hit]:
        started = time.monotonic()
        found = recalling.recall(request, query)
        hits = found.hits
        if query.peek:
            return hits
        self._seconds.observe(took := time.monotonic() - started)
        counts = {"recall_candidates": found.candidates, "recall_hits": int(bool(hits))}
        self._count(request.scope.tenant, recalls=1, recall_microseconds=round(took * 1e6), **counts)
        if hits:
            texts, words = [hit.text[:_CHARACTERS] for hit in hits[:_HITS]], query.query[: 5 * _CHARACTERS]
            with self._lock:
                # One a scope at a time, so under load this is a sample.
                if len(self._watches) < _WATCHED:
                    watch = _Watch(request.owned, request.shard.archive.head, started + _REPLY_WITHIN, words, texts)
                    self._watches.setdefault(request.scope, watch)
        return hits

    def _count(self, tenant: str, **amounts: int) -> None:
        with self._lock:
            self._counts_of[tenant].update(amounts)
        for name in amounts.keys() & self._totals.keys():
            self._totals[name].inc(amounts[name])

    def keep(self, worker: Worker) -> None:
        """Look for replies, and add the counts to the tenants' days."""
        if not self._pace.due(0.5):
            return
        with self._pace.running():
            for scope, watch in list(self._watches.items()):
                if watch.owned.stopping.is_set():  # The shard has gone to another worker, and is closed here.
                    del self._watches[scope]
                    continue
                if reply := _next_reply(watch.owned.open(), scope, watch):
                    drawing = int(draws_on(reply, watch.query, watch.texts))
                    self._count(scope.tenant, recall_replies=1, recall_replies_drawing=drawing)
                if reply or time.monotonic() > watch.until:
                    del self._watches[scope]
            with self._lock:
                counts_of, self._counts_of = self._counts_of, defaultdict(Counter)
            for tenant, counts in counts_of.items():
                worker.redis.run(spending.count(tenant, worker.clock(), **counts))


def _next_reply(shard: Shard, scope: Scope, watch: _Watch) -> str | None:
    records, watch.seq = shard.archive.read_scope(shard.archive.scope_id(scope), watch.seq, _EVENTS)
    for message in (record.open().message for record in records if record.kind == MESSAGE):
        if message.role == "assistant" and message.text:
            return message.text[: 50 * _CHARACTERS]
    return None
