"""One shard's listener: it takes questions from Redis, has them answered, and renews the lease in between."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

import msgspec
from msgspec import Struct

from memfold.engine import faults
from memfold.engine.errors import Fenced, MemfoldError, StoreError, Unavailable
from memfold.engine.redis import asking, log
from memfold.engine.redis.connection import command
from memfold.engine.runtime.owned import BLOCK, OwnedShard
from memfold.engine.runtime.recovery import Recovery

MOST_QUESTIONS = 1000
"""That a shard has in hand at once. Each has a thread, which mostly waits."""
_LOOK_AGAIN = 0.25
"""In seconds. Not all that a question may wait for is announced."""
_NO_POINTER = "0-0"
_ECHO = 1
"""In seconds. A question that comes again this soon after its answer was sent to two owners, and is not a retry."""


class Host(Protocol):
    """What a listener needs of its worker."""

    answer: Callable[["Asked"], Any]

    def spawn(self, work: Callable[[], None]) -> None: ...
    def fail(self, error: StoreError) -> None: ...
    def mend(self, error: Exception) -> None: ...


class Asked(Struct):
    """A question. When it was asked the feed reached to `feed_end`, and its scope's own appends to `scope_end`."""

    owned: OwnedShard
    envelope: asking.Envelope
    feed_end: str
    scope_end: str
    arrived: float

    @property
    def deadline(self) -> float:
        """A little early, so that the caller hears what was in the way."""
        return self.arrived + self.envelope.seconds - min(0.25, self.envelope.seconds / 4)

    def wait(self, blocker: Callable[[], str | None], seconds: float = math.inf) -> str | None:
        """Wait until `blocker` returns None. If time runs out first, returns what it last named.

        `seconds` count from the question's arrival.
        """
        deadline = min(self.deadline, self.arrived + seconds)
        while True:
            progress = self.owned.progress  # Taken first, so that none is missed.
            reason, left = blocker(), deadline - time.monotonic()
            if not reason or left <= 0 or self.owned.stopping.is_set():
                return reason
            progress.wait(min(left, _LOOK_AGAIN))

    def unarchived(self) -> str | None:
        """A blocker, for all that was appended to the shard before the question."""
        return self._unarchived(self.feed_end)

    def scope_unarchived(self) -> str | None:
        """A blocker, for what was appended to its scope."""
        return self._unarchived(self.scope_end)

    def _unarchived(self, end: str) -> str | None:
        if end == _NO_POINTER or not self.owned.unarchived(end):
            return None
        self.owned.wanted.set()
        return "the archive"


class Listener:
    """Each shard renews its own lease, so that a Cluster node which is down costs no other shard its own."""

    def __init__(self, worker: Host, owned: OwnedShard) -> None:
        self._worker, self._owned = worker, owned
        self.recovery = Recovery(owned)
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
        feed_end, scope_end, packed = entry.split(b" ", 2)
        envelope, now = msgspec.msgpack.decode(packed, type=asking.Envelope), time.monotonic()
        for token, when in list(self._answered.items()):
            if now - when < _ECHO:
                break
            del self._answered[token]
        # A caller that waits long asks again.
        if envelope.token not in self.answering and envelope.token not in self._answered:
            self.answering.add(envelope.token)
            asked = Asked(self._owned, envelope, feed_end.decode(), scope_end.decode(), now)
            threading.Thread(target=self._answer, args=[asked], daemon=True).start()

    def _answer(self, asked: Asked) -> None:
        owned, token = self._owned, asked.envelope.token
        if not owned.stopping.is_set() and (reply := self._reply(asked)):
            with suppress(MemfoldError):
                owned.redis.run(asking.send_reply(owned.keys, token, reply, owned.lease.token))
                self._answered[token] = time.monotonic()
        self.answering.discard(token)

    def _reply(self, asked: Asked) -> bytes | None:
        """None if the caller is to ask the next owner."""
        name = asked.envelope.topic
        try:
            if len(self.answering) > MOST_QUESTIONS:
                raise Unavailable(f"{MOST_QUESTIONS:,} questions are waiting for this shard's worker; try again")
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
