"""Where appends wait while Redis is away, and the thread that sends them once it is back.

Order matters only within a scope, so each scope has its own queue: in a Cluster, a master that is down holds up no
other's scopes. Only the thread sends what waits. Every other call on the scope waits for its queue to empty, so that no
append, read, rewind or erasure overtakes a waiting event, and no late copy of one lands after its erasure.
"""

import atexit
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field
from typing import Protocol

from msgspec.structs import replace

from memfold.engine import times
from memfold.engine.errors import Conflict, InvalidInput, MemfoldError, QuotaExceeded, RedisUnavailable, Unavailable
from memfold.engine.events import Scope
from memfold.engine.redis.connection import Connection, Op
from memfold.engine.redis.log import Batch, Receipt, conflict
from memfold.engine.settings import MIB
from memfold.projections.context.reader import Written

logger = logging.getLogger("memfold")

WAITING_BYTES = 64 * MIB
_SENT_BYTES = 16 * MIB
"""Of the latest events that Redis took. A context in an outage needs those that came after the last one it read."""
_RETRY_SECONDS = 0.2


class Destination(Protocol):
    """The store, as far as its outbox needs it."""

    def connect(self) -> Connection: ...

    def append(self, scope: Scope, batch: Batch) -> Op[list[Receipt]]: ...

    def ping(self, scope: Scope) -> Op[None]: ...


@dataclass
class _Queue:
    """A scope has one from the start of an outage until all that waited is sent."""

    cause: str
    down_since: float | None
    """None while Redis is taking what waits."""
    waiting: deque[Written] = field(default_factory=deque)
    digests: dict[tuple[str, str], bytes] = field(default_factory=dict)
    """Of the waiting events, by session and id."""
    first_stands: set[int] = field(default_factory=set)
    """The numbers of the writes for which a conflict is no error."""


class Outbox:
    """It belongs to one process. A forked child makes its own, and leaves what waits to the parent."""

    def __init__(self, destination: Destination, timeout: float) -> None:
        self.pid, self._destination, self._timeout = os.getpid(), destination, timeout
        self.count = 0
        """The number of the latest write."""
        self._lock, self._wake = threading.RLock(), threading.Event()
        self._queues: dict[Scope, _Queue] = {}
        self._sent: deque[Written] = deque()
        self._waiting_bytes = self._sent_bytes = 0
        self._refusal: MemfoldError | None = None
        self._refused = 0
        self._sender: threading.Thread | None = None

    def check(self, scope: Scope) -> None:
        """Raises at once in a known outage, where asking Redis could take a whole timeout."""
        if (queue := self._queues.get(scope)) and queue.down_since is not None:
            raise RedisUnavailable(queue.cause)

    def ride_out(self, scope: Scope, error: RedisUnavailable, seconds: float) -> None:
        """Note an outage, so that the thread watches for its end. Raises if it has lasted more than `seconds`."""
        with self._lock:
            if not (queue := self._queues.get(scope)):
                if not self._queues:
                    logger.warning("%s. Appends wait in this process, for up to %g s", error, seconds)
                queue = self._queues[scope] = _Queue(str(error), time.monotonic())
            if not self._sender:
                own = self._destination.connect()
                self._sender = threading.Thread(
                    target=self._keep_sending, args=[own], name="memfold-outbox", daemon=True
                )
                self._sender.start()
                atexit.register(self._at_exit)
            if queue.down_since is not None and time.monotonic() - queue.down_since > seconds:
                raise Unavailable(f"the outage has outlasted buffer={seconds:g} seconds: {queue.cause}") from None

    def hold(
        self, scope: Scope, batch: Batch, error: RedisUnavailable, seconds: float, first_stands: bool
    ) -> list[Receipt]:
        """Keep the events that do not wait already, dated now. All of them, or none.

        With `first_stands`, it is no error if Redis turns out to have other content under one of their ids.
        """
        with self._lock:
            self.ride_out(scope, error, seconds)
            queue, now = self._queues[scope], times.now()
            receipts, events, digests = [], [], dict[tuple[str, str], bytes]()
            for entry, body in batch.events:
                name = (batch.session, entry.id)
                if (earlier := queue.digests.get(name) or digests.get(name)) and earlier != entry.digest:
                    raise conflict(entry.id) from None
                if not earlier:
                    digests[name] = entry.digest
                    events.append((replace(entry, time=now) if entry.time is None else entry, body))
                receipts.append(Receipt(entry.id, duplicate=bool(earlier), pending=True))
            # Redis may have taken the batch and lost only its answer, so it must look for the ids among all it knows.
            batch = Batch(batch.session, events, new_ids=False)
            if self._waiting_bytes + batch.size > WAITING_BYTES:
                raise Unavailable(f"the buffer's {WAITING_BYTES // MIB} MiB are full: {queue.cause}") from None
            if events:
                self.count += 1
                queue.waiting.append(Written(self.count, now, scope, batch))
                queue.digests |= digests
                if first_stands:
                    queue.first_stands.add(self.count)
                self._waiting_bytes += batch.size
            return receipts

    def note_sent(self, scope: Scope, batch: Batch) -> None:
        with self._lock:
            self.count += 1
            self._keep(Written(self.count, times.now(), scope, batch))

    def _keep(self, written: Written) -> None:
        self._sent.append(written)
        self._sent_bytes += written.batch.size
        while self._sent_bytes > _SENT_BYTES:
            self._sent_bytes -= self._sent.popleft().batch.size

    def drop_sent(self, gone: Callable[[Scope, str], bool]) -> None:
        """Keep nothing that was sent to the sessions that are `gone`."""
        with self._lock:
            self._sent = deque(each for each in self._sent if not gone(each.scope, each.batch.session))
            self._sent_bytes = sum(each.batch.size for each in self._sent)

    def written(self, scope: Scope) -> list[Written]:
        """What this process lately wrote to a scope, sent or waiting, in order."""
        with self._lock:
            queue = self._queues.get(scope)
            return [*(each for each in self._sent if each.scope == scope), *(queue.waiting if queue else ())]

    def waiting(self, scope: Scope | None = None, session: str | None = None) -> int:
        """How many events wait: all, a scope's, or a session's."""
        if not self._queues:
            return 0
        with self._lock:
            queues = [queue for each, queue in self._queues.items() if scope in (None, each)]
            if session is None:
                return sum(len(queue.digests) for queue in queues)
            return sum(name == session for queue in queues for name, _ in queue.digests)

    def scopes(self) -> list[Scope]:
        with self._lock:
            return list(self._queues)

    def drain(self, scope: Scope, timeout: float) -> Op[None]:
        """Wait until none of the scope's events does. Raises if Redis is still away."""
        deadline = time.monotonic() + timeout
        while (queue := self._queues.get(scope)) and queue.waiting:
            if time.monotonic() > deadline:
                raise RedisUnavailable(f"{len(queue.digests):,} earlier events still wait to be sent: {queue.cause}")
            self._wake.set()
            yield from self._destination.ping(scope)

    def _keep_sending(self, connection: Connection) -> None:
        with closing(connection):
            while True:
                self._wake.wait(_RETRY_SECONDS)
                self._wake.clear()
                for scope in self.scopes():
                    if queue := self._queues.get(scope):
                        self._send(connection, scope, queue)
                with self._lock:
                    if not self._queues:
                        self._sender = None
                        return atexit.unregister(self._at_exit)

    def _send(self, connection: Connection, scope: Scope, queue: _Queue) -> None:
        try:
            if not queue.waiting:
                connection.run(self._destination.ping(scope))
            while written := self._next(scope, queue):
                self._deliver(connection, written, written.number in queue.first_stands)
                with self._lock:
                    queue.waiting.popleft()
                    queue.down_since = None
                    self._waiting_bytes -= written.batch.size
                    for entry, _ in written.batch.events:
                        del queue.digests[written.batch.session, entry.id]
                    self._keep(written)
        except Exception as error:  # Redis is still away, or has no room yet. Whatever it is, the events stay.
            queue.cause, queue.down_since = str(error), queue.down_since or time.monotonic()

    def _next(self, scope: Scope, queue: _Queue) -> Written | None:
        """With nothing left, the scope's outage is over."""
        with self._lock:
            if queue.waiting and scope in self._queues:
                return queue.waiting[0]
            self._queues.pop(scope, None)
            return None

    def _deliver(self, connection: Connection, written: Written, first_stands: bool) -> None:
        """An event that is refused for good takes no other with it, since its caller can no longer send those again."""
        batch = written.batch
        try:
            connection.run(self._destination.append(written.scope, batch))
        except (Conflict, InvalidInput, QuotaExceeded) as error:
            if len(batch.events) > 1:
                for event in batch.events:
                    self._deliver(connection, replace(written, batch=replace(batch, events=[event])), first_stands)
                return
            if isinstance(error, Conflict) and first_stands:
                return
            logger.error("an event of session %r waited for Redis, and was then refused: %s", batch.session, error)
            with self._lock:
                self._refusal, self._refused = self._refusal or error, self._refused + 1

    def raise_refusal(self) -> None:
        """Tell the caller, once, of events that had a pending receipt and were not logged."""
        with self._lock:
            error, count, self._refusal, self._refused = self._refusal, self._refused, None, 0
        if error:
            raise type(error)(f"Redis refused {count:,} of the events that waited for it. The first: {error}")

    def close(self) -> None:
        """Give up what still waits, and raise if there is any."""
        with self._lock:
            unsent, causes = self.waiting(), [queue.cause for queue in self._queues.values() if queue.waiting]
            self._queues.clear()
            self._sent.clear()
        self._wake.set()
        if unsent:
            raise Unavailable(f"closed with {unsent:,} pending events unsent, which are lost: {causes[0]}")
        self.raise_refusal()

    def _at_exit(self) -> None:
        if self.pid == os.getpid() and (sender := self._sender) and self.waiting():
            self._wake.set()
            sender.join(self._timeout)
            if unsent := self.waiting():
                logger.error("the process ends with %d pending events unsent, which are lost", unsent)
