"""Runs projections' jobs against the model: within budget, with backoff, and never inside a transaction."""

import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial

import msgspec
import structlog

from memfold.engine import codec, faults, traces
from memfold.engine.events import Scope, fingerprint
from memfold.engine.fold.projection import Job
from memfold.engine.fold.shard import Shard
from memfold.engine.model import answers, spending
from memfold.engine.model.answers import Prepared
from memfold.engine.model.choice import open_model
from memfold.engine.model.request import Adjusted, Failed, ModelError, Overflow, Paused, Rejected, Request
from memfold.engine.redis.connection import Connection
from memfold.engine.settings import Settings

logger = structlog.get_logger()

_LONGEST_BACKOFF = 300
_BUDGET_RECHECK = 60
_OUTAGE_AFTER = 3
_PROVIDER = ""


class Calls:
    def __init__(self, settings: Settings, redis: Connection, clock: Callable[[], int], stop: threading.Event) -> None:
        self._settings, self._redis, self._clock, self._stop = settings, redis, clock, stop
        self._model = open_model(settings)
        self._running: set[Scope] = set()
        self._served: Counter[str | Scope] = Counter()
        self._replies: dict[Scope, dict[bytes, str | ModelError]] = {}
        self._given_up = 0
        self._pauses: dict[str, tuple[float, str]] = {}
        self._failures = 0

    def pause_of(self, tenant: str) -> str | None:
        """Why the tenant's model work is waiting, if it is."""
        for name in (_PROVIDER, tenant):
            until, reason = self._pauses.get(name, (0, ""))
            if until > time.monotonic():
                return reason
        return None

    def resume(self) -> None:
        """Whatever was wrong may have been mended, so the model's habits are learnt anew."""
        self._model = open_model(self._settings)
        self._pauses.clear()

    def choose(self, shards: Iterable[Shard]) -> list[tuple[Shard, Scope, Job]]:
        """The jobs to start now: one a scope, with tenants taking turns. After a failure, one call tests the water."""
        waiting = []
        for shard in shards:
            waiting += [(shard, shard.archive.scope(id).scope, job) for id, job in answers.waiting(shard).items()]
        if not waiting:
            self._served.clear()
            for scope in self._replies.copy().keys() - self._running:  # Its shard has gone to another worker.
                self._replies.pop(scope, None)
        waiting = [each for each in waiting if each[1] not in self._running and not self.pause_of(each[1].tenant)]
        chosen = []
        probing = _PROVIDER in self._pauses and self._failures
        while waiting and len(self._running) < (1 if probing else self._settings.model_concurrency):
            waiting.remove(each := min(waiting, key=lambda w: (self._served[w[1].tenant], self._served[w[1]])))
            self._served.update((each[1].tenant, each[1]))
            self._running.add(each[1])
            chosen.append(each)
        return chosen

    def run(self, shard: Shard, scope: Scope, job: Job) -> None:
        try:
            if not self._stop.is_set() and (prepared := answers.prepare(shard, job)):
                self._do(shard, scope, prepared)
        except Exception as error:
            logger.error("model work interrupted", job=job.key, error=type(error).__name__)
            self._pause(scope.tenant, f"the worker met {type(error).__name__}", self._backoff())
        finally:
            self._running.discard(scope)

    def _do(self, shard: Shard, scope: Scope, prepared: Prepared) -> None:
        answer, reason = None, ""
        try:
            answer = prepared.work.run(partial(self._ask_once, scope))
            codec.freeze(answer)
        except Paused:
            return
        except ModelError as error:
            reason = error.reason
            self._given_up += isinstance(error, Failed)
            if self._given_up >= _OUTAGE_AFTER:  # It is the provider, so the other jobs should wait for it.
                self._pause(_PROVIDER, reason, self._backoff(self._given_up))
        except Exception as error:  # It would raise each time, and hold up its tenant's other jobs.
            if faults.of_surroundings(error):
                raise
            answer, reason = None, f"the worker met {faults.describe(error)}"
        if not self._stop.is_set():
            answers.finish(shard, prepared, answer, reason, self._clock())
        self._replies.pop(scope, None)  # Not before: if the archive is away, the job starts again.
        if reason:
            logger.warning("model work degraded", job=prepared.job.key, reason=reason)

    def _ask_once(self, scope: Scope, request: Request) -> str:
        """A job that was paused halfway starts again, and must not pay again for the replies that it had."""
        if not self._settings.model:  # The job is from when one was set. Text goes to no endpoint that is not named.
            raise ModelError("no model was set")
        request = msgspec.structs.replace(request, model=self._settings.model)
        replies, key = self._replies.setdefault(scope, {}), fingerprint(msgspec.json.encode(request))
        if key not in replies:
            try:
                replies[key] = self._ask(scope.tenant, request)
            except (Rejected, Overflow) as error:
                replies[key] = error
        if isinstance(reply := replies[key], ModelError):
            raise reply
        return reply

    def _ask(self, tenant: str, request: Request) -> str:
        attempt = 1
        while True:
            try:
                return self._call(tenant, request)
            except Adjusted:
                if self._stop.is_set():
                    raise Paused("stopping") from None
            except Failed as error:
                wait = max(error.wait, self._backoff(attempt))
                if attempt >= self._settings.model_attempts:
                    raise
                if self._stop.wait(wait):
                    raise Paused("stopping") from None
                attempt += 1

    def _complete(self, request: Request) -> tuple[str, tuple[int, int]]:
        with traces.model_call("chat", self._settings.model or request.model) as add:
            try:
                text, usage = self._model.complete(request)
            except ModelError as error:
                if error.usage:  # An answer that cannot be used is billed too.
                    add(partial(traces.usage, *error.usage))
                raise
            add(partial(traces.usage, *usage))
            return text, usage

    def _call(self, tenant: str, request: Request) -> str:
        now, run = self._clock(), self._redis.run
        reserved = self._model.most_tokens(request)
        limit = self._settings.quota_of(tenant).daily_model_tokens
        if reason := self.pause_of(tenant):
            raise Paused(reason)
        if not run(spending.reserve(tenant, now, "model_tokens", reserved, limit)):
            self._pause(tenant, f"the daily budget of {limit:,} model tokens is spent", _BUDGET_RECHECK)
            raise Paused("over budget")
        started, usage, failed = time.monotonic(), (0, 0), True
        try:
            text, usage = self._complete(request)
            self._failures, self._given_up, failed = 0, 0, False
            self._pauses.pop(_PROVIDER, None)
            return text
        except Paused as error:
            self._pause(_PROVIDER, error.reason, max(error.wait, self._backoff()))
            raise
        except ModelError as error:
            # A call that failed may still have been billed.
            usage = error.usage or (0 if isinstance(error, Overflow | Adjusted) else request.input_tokens, 0)
            failed = not isinstance(error, Adjusted)
            raise
        finally:
            run(
                spending.count(
                    tenant,
                    now,
                    model_tokens=sum(usage) - reserved,
                    input_tokens=usage[0],
                    output_tokens=usage[1],
                    calls=1,
                    failures=int(failed),
                    milliseconds=round((time.monotonic() - started) * 1000),
                )
            )

    def _backoff(self, attempt: int | None = None) -> float:
        if attempt is None:
            attempt = self._failures = self._failures + 1
        ceiling = min(self._settings.model_backoff * 2.0 ** min(attempt - 1, 20), _LONGEST_BACKOFF)
        return random.uniform(ceiling / 2, ceiling)

    def _pause(self, name: str, reason: str, seconds: float) -> None:
        logger.warning("model work paused", reason=reason, seconds=round(seconds, 1))
        self._pauses[name] = (time.monotonic() + seconds, reason)
