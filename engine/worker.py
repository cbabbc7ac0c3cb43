"""The worker: for each shard one consumer and one listener, and beside them the leases and the model calls."""

import math
import sqlite3
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import anyio.abc
import filelock
import msgspec
import structlog
from msgspec import Struct

from memfold.engine import erasure, log, lua, times
from memfold.engine.calls import Calls
from memfold.engine.connection import Connection, command, script
from memfold.engine.errors import InvalidInput, MemfoldError, StoreError, Unavailable
from memfold.engine.relay import LEASE, Digests, Relay, new_token
from memfold.engine.settings import Settings
from memfold.engine.shard import Layout

logger = structlog.get_logger()

_BLOCK = 8.0
_QUIET = 1.0
_POINTERS = 1000


class Asked(Struct):
    """A question, and all that its answer may need. `after` is the feed's end when it was asked."""

    worker: "Worker"
    relay: Relay
    question: log.Question
    after: str
    deadline: float

    def wait(self, blocker: Callable[[], str | None], seconds: float = math.inf) -> str | None:
        """Wait until `blocker` returns None. If time runs out first, returns what it last named."""
        deadline = min(self.deadline, time.monotonic() + seconds)
        while True:
            progress = self.worker.progress
            if not (reason := blocker()) or time.monotonic() > deadline or self.worker.stopping.is_set():
                return reason
            progress.wait(0.05)

    def unarchived(self) -> str | None:
        return "the archive" if self.after != "0-0" and self.relay.unfinished(self.after) else None


class Blueprint(Struct, frozen=True):
    """What the engine is not to know. A chore returns True if it has more to do at once."""

    layout: Layout
    digests: Digests
    answers: Mapping[str, Callable[[Asked], Any]]
    chores: Sequence[Callable[["Worker"], bool]] = ()


class Worker:
    def __init__(
        self,
        settings: Settings,
        data: Path,
        blueprint: Blueprint,
        shards: Sequence[int] | None = None,
        clock: Callable[[], int] = times.now,
    ) -> None:
        self.settings, self.data, self.blueprint, self.clock = settings, data, blueprint, clock
        self.redis = Connection(settings.store, max(settings.timeout, _BLOCK + 2))
        self.stopping = threading.Event()
        self.progress = threading.Event()
        """Set and replaced whenever something is done that a question may be waiting for."""
        self.calls = Calls(settings, self.redis, clock, self.stopping)
        self.relays: list[Relay] = []
        self._shards = shards
        self._threads = anyio.CapacityLimiter(math.inf)
        self._fault: StoreError | None = None

    async def run(self, task_status: anyio.abc.TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        """Work until cancelled. The batch in hand is finished first."""
        with ExitStack() as stack:
            stack.callback(self.redis.close)
            self._open(stack)
            logger.info("worker started", store=self.redis.name, shards=len(self.relays))
            async with anyio.create_task_group() as self._tasks:
                try:
                    for relay in self.relays:
                        self._tasks.start_soon(self._repeat, _Consumer(self, relay).step)
                        self._tasks.start_soon(self._repeat, partial(self._listen, relay))
                    self._tasks.start_soon(self._repeat, self._renew)
                    self._tasks.start_soon(self._repeat, partial(self._when_woken, Worker._start_jobs))
                    for chore in self.blueprint.chores:
                        self._tasks.start_soon(self._repeat, partial(self._when_woken, chore))
                    task_status.started()
                    await anyio.sleep_forever()
                finally:
                    self.stopping.set()
                    self.announce()
        if self._fault:
            raise self._fault

    def _open(self, stack: ExitStack) -> None:
        self.data.mkdir(mode=0o700, parents=True, exist_ok=True)
        stored = {_shard_count(path) for path in self.data.glob("shard-*/archive.db")} - {None}
        count = self.redis.run(log.open_store(next(iter(stored), None) or self.settings.shards))
        if stored - {count}:
            raise StoreError(f"{self.data} was made for {stored.pop()} shards, and {self.redis.name} has {count}")
        self.settings = msgspec.structs.replace(self.settings, shards=count)
        layout, digests, token = self.blueprint.layout, self.blueprint.digests, new_token(self.data)
        for number in range(count) if self._shards is None else self._shards:
            if not 0 <= number < count:
                raise InvalidInput(f"there is no shard {number}; this store has 0 to {count - 1}")
            try:
                stack.enter_context(filelock.FileLock(self.data / f".shard-{number:02}.lock", timeout=0))
            except filelock.Timeout:
                raise StoreError(f"another worker owns shard {number} in {self.data}") from None
            relay = Relay(number, self.data, self.settings, self.redis, layout, digests, token, self.clock)
            stack.callback(self._close, relay)
            relay.check_identity()
            self.relays.append(relay)
        for relay in self.relays:
            if relay.claim():
                relay.reintroduce()

    def _close(self, relay: Relay) -> None:
        if relay.shard:
            with relay.shard.lock:
                with suppress(sqlite3.Error):
                    relay.shard.tidy(least_loose=2)
                relay.shard.close()
        if self.redis.checked:
            try:
                relay.release()
            except MemfoldError:
                self.redis.checked = False  # Redis is away. The leases run out by themselves.

    def announce(self) -> None:
        progress, self.progress = self.progress, threading.Event()
        progress.set()

    async def _in_thread(self, work: Callable[[], None]) -> None:
        await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=self._threads)

    def _spawn(self, work: Callable[[], None]) -> None:
        anyio.from_thread.run_sync(self._tasks.start_soon, self._in_thread, work)

    async def _repeat(self, step: Callable[[], None]) -> None:
        """Only a fault in who owns what stops the worker. Anything else is waited out."""

        def loop() -> None:
            delay = 0.0
            while not self.stopping.wait(delay):
                try:
                    step()
                    delay = 0
                except StoreError as error:
                    self._fault = error
                    return
                except Exception as error:
                    delay = min(max(delay * 2, 0.05), 2)
                    if not self.stopping.is_set():
                        logger.warning("step failed; trying again", error=_describe(error), seconds=delay)

        await self._in_thread(loop)
        self._tasks.cancel_scope.cancel()

    def _renew(self) -> None:
        self.renew(*self.relays)
        self.stopping.wait(LEASE / 3)

    def renew(self, *relays: Relay) -> None:
        for relay in relays:
            if not self.stopping.is_set() and relay.claim():
                self.redis.run(log.open_store(self.settings.shards))
                relay.reintroduce()

    def _when_woken(self, chore: Callable[["Worker"], bool]) -> None:
        progress = self.progress
        if not chore(self):
            progress.wait(_QUIET)
            self.stopping.wait(0.01)  # Under load, do not run after every batch.

    def _start_jobs(self) -> bool:
        for shard, scope, job in self.calls.choose(relay.shard for relay in self.relays if relay.shard):

            def run(shard: Any = shard, scope: Any = scope, job: Any = job) -> None:
                self.calls.run(shard, scope, job)
                self.announce()
                with suppress(Exception), shard.lock:
                    next(relay for relay in self.relays if relay.shard is shard).publish(job.scope_id)

            self._spawn(run)
        return False

    def _listen(self, relay: Relay) -> None:
        if popped := self.redis.run(command("BLPOP", relay.keys.asks, _BLOCK)):
            after, _, packed = popped[1].partition(b" ")
            question = msgspec.msgpack.decode(packed, type=log.Question)
            # Answer a little early, so that the caller hears what was in the way.
            deadline = time.monotonic() + question.seconds - min(0.25, question.seconds / 4)
            self._spawn(partial(self._answer, Asked(self, relay, question, after.decode(), deadline)))

    def _answer(self, asked: Asked) -> None:
        name = asked.question.name
        try:
            if name not in self.blueprint.answers:
                raise Unavailable(f"the worker does not know {name!r}; upgrade it")
            reply = log.encode(("", self.blueprint.answers[name](asked)))
        except MemfoldError as error:
            reply = log.encode((type(error).__name__, str(error)))
        except Exception as error:
            if self.stopping.is_set():
                return
            logger.error("question failed", question=name, error=_describe(error))
            reply = log.encode(("Unavailable", f"the worker could not answer {name!r}: {_describe(error)}"))
        with suppress(MemfoldError):
            self.redis.run(script(lua.REPLY, [asked.relay.keys.reply(asked.question.token)], reply))


class _Consumer:
    """Drains one shard's feed, and does its housekeeping between batches."""

    def __init__(self, worker: Worker, relay: Relay) -> None:
        self._worker, self._relay = worker, relay
        self._published = 0.0
        self._tidied = -1

    def step(self) -> None:
        relay, worker, idle = self._relay, self._worker, _BLOCK
        pointers = relay.unfinished(count=_POINTERS)
        if shard := relay.open() if pointers else relay.shard:
            with shard.lock:
                if worker.stopping.is_set():
                    return
                head = shard.archive.head
                erasure.resume(relay)
                if pointers:
                    relay.drain(pointers)
                shard.advance()
                if shard.next_timer() <= worker.clock():
                    shard.tick(worker.clock())
                lagging = any(view.lag for view in shard.views(following=True))
                quiet = not pointers and not lagging and time.monotonic() - self._published >= _QUIET
                if not shard.main.lag:
                    due = time.monotonic() - self._published >= _QUIET and bool(relay.stale_scopes or pointers)
                    relay.publish(*(relay.stale_scopes if due else ()))
                    self._published = time.monotonic() if due else self._published
                if quiet and self._tidied != shard.archive.head:
                    shard.tidy()
                    self._tidied = shard.archive.head
                busy = relay.stale_scopes or self._tidied != shard.archive.head
                idle = 0 if lagging else min(_QUIET if busy else _BLOCK, (shard.next_timer() - worker.clock()) / 1e6)
            if pointers or lagging or shard.archive.head != head:
                worker.announce()
                time.sleep(0.0001)  # Let a waiting question take the lock.
        if not pointers and idle > 0:
            try:
                relay.wait(idle)
            except Unavailable:  # Perhaps Redis has come back without the group.
                worker.renew(relay)


def _shard_count(archive: Path) -> int | None:
    with suppress(sqlite3.Error), ExitStack() as stack:
        db = sqlite3.connect(archive)
        stack.callback(db.close)
        for (count,) in db.execute("SELECT value FROM _meta WHERE key = 'shards'"):
            return int(count)
    return None


def _describe(error: Exception) -> str:
    """Other errors' texts may quote a payload."""
    safe = isinstance(error, MemfoldError | sqlite3.OperationalError | OSError)
    frame = error.__traceback__
    while frame and frame.tb_next:
        frame = frame.tb_next
    where = f" in {frame.tb_frame.f_code.co_name}, line {frame.tb_lineno}" if frame else ""
    return str(error) if safe else type(error).__name__ + where
