"""One shard's listener: it takes questions from Redis, has them answered, and renews the lease in between."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

import msgspec
from msgspec import Struct

from memfold.engine import faults
from memfold.engine.errors import Fenced, MemfoldError, StoreError, Unavailable
from memfold.engine.redis import asking, log
from memfold.engine.redis.connection import command
from memfold.engine.runtime.answering import LONGEST_REST, Answering
from memfold.engine.runtime.owned import BLOCK, OwnedShard
from memfold.engine.runtime.recovery import Recovery

_LOOK_AGAIN = 0.05
"""In seconds. Not all that a question may wait for is announced."""
_WITHOUT_NEWS = 1
"""In seconds. One who waits for news looks up this often, in case the shard is stopping."""
_ECHO = 1
"""In seconds. A question that comes again this soon after its answer was sent to two owners, and is not a retry."""


class Host(Protocol):
    """What a listener needs of its worker."""

    progress: threading.Event
    answer: Callable[["Asked"], Any]

    def spawn(self, work: Callable[[], None]) -> None: ...
    def fail(self, error: StoreError) -> None: ...
    def mend(self, error: Exception) -> None: ...


class Asked(Struct):
    """A question, and all that its answer may need. `after` is the feed's end when it was asked."""

    host: Host
    owned: OwnedShard
    envelope: asking.Envelope
    after: str
    arrived: float
    answering: Answering

    @property
    def deadline(self) -> float:
        """A little early, so that the caller hears what was in the way."""
        return self.arrived + self.envelope.seconds - min(0.25, self.envelope.seconds / 4)

    @property
    def abandoned(self) -> bool:
        """Whether its caller has stopped waiting."""
        return time.monotonic() > self.arrived + self.envelope.seconds

    def wait(
        self, blocker: Callable[[], str | None], seconds: float = math.inf, news: threading.Event | None = None
    ) -> str | None:
        """Wait until `blocker` returns None. If time runs out first, returns what it last named.

        `seconds` count from the question's arrival. When many wait, the handler is unwound here and later run again.
        Give `news` if that is set whenever the wait may be over: the looking of a crowd starves the work it waits for.
        """
        deadline = min(self.deadline, self.arrived + seconds)

        def in_time() -> bool:
            return time.monotonic() <= deadline and not self.owned.stopping.is_set()

        progress = self.host.progress
        if not (reason := blocker()) or not in_time():
            return reason
        with self.answering.waiting(lambda: in_time() and bool(blocker())):
            while reason and in_time():
                if news:
                    news.wait(min(deadline - time.monotonic(), _WITHOUT_NEWS))
                    news.clear()
                else:
                    self.owned.stopping.wait(min((time.monotonic() - self.arrived) / 10, LONGEST_REST))
                    progress.wait(_LOOK_AGAIN)
                    progress = self.host.progress
                reason = blocker()
        return reason

    def unarchived(self) -> str | None:
        if self.after == "0-0" or not self.owned.unarchived(self.after):
            return None
        self.owned.wanted.set()
        return "the archive"


class Listener:
    """Each shard renews its own lease, so that a Cluster node which is down costs no other shard its own."""

    def __init__(self, worker: Host, owned: OwnedShard) -> None:
        self._worker, self._owned = worker, owned
        self.recovery = Recovery(owned)
        self._answerer = Answering(worker.spawn, lambda: worker.progress.wait(_LOOK_AGAIN))
        self._renewed, self._said = -math.inf, ""
        self.tried = time.monotonic()
        """When it last set out to renew the lease."""
        self.answering: set[str] = set()
        self._answered: dict[str, float] = {}

    def step(self) -> None:
        owned = self._owned
        if (left := self._renewed + min(owned.settings.lease / 3, BLOCK) - time.monotonic()) < 0.2:
            self.renew()
        elif popped := owned.redis.run(command("BLPOP", owned.keys.asks, round(left, 2))):
            if owned.stopping.is_set():
                owned.redis.run(asking.pass_on(owned.keys, popped[1]))
            else:
                self._take(popped[1])

    def renew(self) -> None:
        self.tried = time.monotonic()
        if self.recovery.renew():
            self._worker.spawn(self._recover)
        self._renewed = time.monotonic()

    def _recover(self) -> None:
        """In a thread of its own, so that the lease is renewed meanwhile. The next renewal finds what is left."""
        try:
            if self.recovery.run():
                self._said = ""
        except Fenced as error:
            self._owned.fenced_by(error)
        except StoreError as error:
            self._worker.fail(error)
        except Exception as error:
            if not self._owned.stopping.is_set():
                if self._said != (said := faults.describe(error)):
                    faults.warn("recovery failed; trying again", error=said, shard=self._owned.number)
                self._said = said
                self._worker.mend(error)

    def _take(self, entry: bytes) -> None:
        after, _, packed = entry.partition(b" ")
        envelope, now = msgspec.msgpack.decode(packed, type=asking.Envelope), time.monotonic()
        for token, when in list(self._answered.items()):
            if now - when < _ECHO:
                break
            del self._answered[token]
        # A caller that waits long asks again.
        if envelope.token not in self.answering and envelope.token not in self._answered:
            self.answering.add(envelope.token)
            asked = Asked(self._worker, self._owned, envelope, after.decode(), now, self._answerer)
            self._answerer.submit(partial(self._answer, asked))

    def _answer(self, asked: Asked) -> None:
        owned, token = self._owned, asked.envelope.token
        if not owned.stopping.is_set() and not asked.abandoned and (reply := self._reply(asked)):
            with suppress(MemfoldError):
                owned.redis.run(asking.send_reply(owned.keys, token, reply, owned.lease.token))
                self._answered[token] = time.monotonic()
        self.answering.discard(token)

    def _reply(self, asked: Asked) -> bytes | None:
        """None if the caller is to ask the next owner."""
        name = asked.envelope.topic
        try:
            return log.encode(("", self._worker.answer(asked)))
        except Exception as error:
            if isinstance(error, Fenced):
                self._owned.fenced_by(error)
            if self._owned.stopping.is_set():
                return None
            if isinstance(error, MemfoldError):
                kind = Unavailable if isinstance(error, Unavailable) else type(error)
                return log.encode((kind.__name__, str(error)))
            faults.warn("question failed", question=name, error=faults.describe(error))
            self._worker.mend(error)
            return log.encode(("Unavailable", f"the worker could not answer {name!r}: {faults.describe(error)}"))
