"""Counts of contexts and their tokens, for the metrics. They reach Redis in batches, so a context pays nothing."""

import time
from collections import Counter, defaultdict
from contextlib import suppress

from redis.exceptions import ResponseError

from memfold.engine import times
from memfold.engine.model import spending
from memfold.engine.redis.connection import Op

_REPORT_EVERY = 5


class Usage:
    def __init__(self) -> None:
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)
        self._reported = time.monotonic()

    def add(self, tenant: str, tokens: int, history: int) -> Op[None]:
        self.counts[tenant].update(contexts=1, context_tokens=tokens, history_tokens=max(history, tokens))
        if time.monotonic() - self._reported > _REPORT_EVERY:
            yield from self.report()

    def add_incomplete(self, tenant: str) -> Op[None]:
        """At once, since someone may be watching for it."""
        self.counts[tenant].update(incomplete_contexts=1)
        yield from self.report()

    def report(self) -> Op[None]:
        counts, self.counts, self._reported = self.counts, defaultdict(Counter), time.monotonic()
        for tenant, amounts in list(counts.items()):
            with suppress(ResponseError):  # At maxmemory, reads must still work.
                yield from spending.count(tenant, times.now(), **amounts)
