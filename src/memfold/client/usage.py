"""Counts of contexts and their tokens, for the metrics. They reach Redis in batches, so a context pays nothing."""

import time
from collections import Counter, defaultdict
from contextlib import suppress

from redis.exceptions import ResponseError

from memfold.engine import times
from memfold.engine.errors import RedisUnavailable
from memfold.engine.events import Scope
from memfold.engine.model import savings, spending
from memfold.engine.redis.connection import Op

_REPORT_EVERY = 5


class Usage:
    def __init__(self) -> None:
        self.counts: dict[tuple[int, Scope], Counter[str]] = defaultdict(Counter)
        """By shard and scope."""
        self._reported = time.monotonic()

    def add(self, shard: int, scope: Scope, tokens: int, history: int) -> Op[None]:
        self.counts[shard, scope].update(contexts=1, context_tokens=tokens, history_tokens=max(history, tokens))
        if time.monotonic() - self._reported > _REPORT_EVERY:
            yield from self.report()

    def add_incomplete(self, shard: int, scope: Scope) -> Op[None]:
        """At once, since someone may be watching for it."""
        self.counts[shard, scope].update(incomplete_contexts=1)
        yield from self.report()

    def report(self) -> Op[None]:
        counts, self.counts, self._reported = self.counts, defaultdict(Counter), time.monotonic()
        tenants: dict[str, Counter[str]] = defaultdict(Counter)
        shards: dict[int, dict[Scope, Counter[str]]] = defaultdict(dict)
        for (shard, scope), amounts in list(counts.items()):
            tenants[scope.tenant].update(amounts)
            shards[shard][scope] = amounts
        with suppress(ResponseError, RedisUnavailable):  # At maxmemory or on a replica, reads must still work.
            for tenant, amounts in tenants.items():
                yield from spending.count(tenant, times.now(), **amounts)
            for shard, of_scopes in shards.items():
                yield from savings.count(shard, times.now(), of_scopes)
