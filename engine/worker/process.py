"""The worker: each shard's archiver, consumers and listener, and beside them the model calls and the chores."""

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

from memfold.engine import faults, times
from memfold.engine.archive import backup
from memfold.engine.errors import InvalidInput, MemfoldError, StoreError, Unavailable
from memfold.engine.model.jobs import Calls
from memfold.engine.redis import log, lua, questions
from memfold.engine.redis.connection import Connection, command, script
from memfold.engine.redis.lease import LEASE, new_token
from memfold.engine.settings import Settings
from memfold.engine.sqlite import database
from memfold.engine.worker.answering import Answering
from memfold.engine.worker.archiver import Archiver
from memfold.engine.worker.consumer import Consumer
from memfold.engine.worker.owned import BLOCK, QUIET, OwnedShard, Projections
from memfold.engine.worker.recovery import Recovery
from memfold.engine.worker.removals import Removals

logger = structlog.get_logger()

_RENEW = LEASE / 3
_LOOK_AGAIN = 0.05
"""In seconds. Not all that a question may wait for is announced."""


class Asked(Struct):
    """A question, and all that its answer may need. `after` is the feed's end when it was asked."""

    worker: "Worker"
    owned: OwnedShard
    question: questions.Question
    after: str
    arrived: float
    answering: Answering

    @property
    def deadline(self) -> float:
        """A little early, so that the caller hears what was in the way."""
        return self.arrived + self.question.seconds - min(0.25, self.question.seconds / 4)

    @property
    def abandoned(self) -> bool:
        """Whether its caller has stopped waiting."""
        return time.monotonic() > self.arrived + self.question.seconds

    def wait(self, blocker: Callable[[], str | None], seconds: float = math.inf) -> str | None:
        """Wait until `blocker` returns None. If time runs out first, returns what it last named.

        `seconds` count from the question's arrival. When many wait, the handler is unwound here and later run again.
        """
        deadline = min(self.deadline, self.arrived + seconds)

        def in_time() -> bool:
            return time.monotonic() <= deadline and not self.worker.stopping.is_set()

        progress = self.worker.progress
        if not (reason := blocker()) or not in_time():
            return reason
        with self.answering.waiting(lambda: in_time() and bool(blocker())):
            while reason and in_time():
                progress.wait(_LOOK_AGAIN)
                progress = self.worker.progress
                reason = blocker()
        return reason

    def unarchived(self) -> str | None:
        if self.after == "0-0" or not self.owned.unarchived(self.after):
            return None
        self.owned.wanted.set()
        return "the archive"


class Blueprint(Struct, frozen=True):
    """What the engine is not to know. A chore returns True if it has more to do at once."""

    projections: Projections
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
        self.redis = Connection(settings.store, max(settings.timeout, BLOCK + 2))
        self.stopping = threading.Event()
        self.progress = threading.Event()
        """Set and replaced whenever something is done that a question may be waiting for."""
        self.calls = Calls(settings, self.redis, clock, self.stopping)
        self.shards: list[OwnedShard] = []
        self._numbers = shards
        self.removals: dict[OwnedShard, Removals] = {}
        self._recoveries: dict[OwnedShard, Recovery] = {}
        self._answerers: dict[OwnedShard, Answering] = {}
        self._renewed: dict[OwnedShard, float] = {}
        self._answering: set[str] = set()
        self._threads = anyio.CapacityLimiter(math.inf)
        self._fault: StoreError | None = None

    async def run(self, task_status: anyio.abc.TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        """Work until cancelled. The batch in hand is finished first."""
        with ExitStack() as stack:
            stack.callback(self.redis.close)
            self._open(stack)
            logger.info("worker started", store=self.redis.name, shards=len(self.shards))
            async with anyio.create_task_group() as self._tasks:
                try:
                    for owned in self.shards:
                        self._tasks.start_soon(self._repeat, Archiver(owned, self.stopping, self.announce).step, owned)
                        for name in self.blueprint.projections.layout:
                            consumer = Consumer(owned, name, self.stopping, self.announce)
                            self._tasks.start_soon(self._repeat, consumer.step, owned)
                        self._tasks.start_soon(self._repeat, partial(self._listen, owned), owned)
                    self._tasks.start_soon(self._repeat, partial(self._when_woken, Worker._start_jobs))
                    self._tasks.start_soon(self._repeat, self._resume_removals)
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
        stored = {backup.shard_count(folder) for folder in self.data.glob("shard-*")} - {None}
        count = self.redis.run(log.open_store(next(iter(stored), None) or self.settings.shards))
        if stored - {count}:
            raise StoreError(f"{self.data} was made for {stored.pop()} shards, and {self.redis.name} has {count}")
        self.settings = msgspec.structs.replace(self.settings, shards=count)
        projections, token = self.blueprint.projections, new_token(self.data)
        for number in range(count) if self._numbers is None else self._numbers:
            if not 0 <= number < count:
                raise InvalidInput(f"there is no shard {number}; this store has 0 to {count - 1}")
            try:
                stack.enter_context(filelock.FileLock(self.data / f".shard-{number:02}.lock", timeout=0))
            except filelock.Timeout:
                raise StoreError(f"another worker owns shard {number} in {self.data}") from None
            owned = OwnedShard(number, self.data, self.settings, self.redis, projections, token, self.clock)
            stack.callback(owned.close)
            self.removals[owned] = Removals(owned)
            self._recoveries[owned] = Recovery(owned, self.stopping)
            self._answerers[owned] = Answering(self._spawn, lambda: self.progress.wait(_LOOK_AGAIN))
            owned.lease.check(owned.shard.archive if owned.shard else None)
            self.shards.append(owned)
        for recovery in self._recoveries.values():
            recovery.reintroduce()

    def announce(self) -> None:
        progress, self.progress = self.progress, threading.Event()
        progress.set()

    async def _in_thread(self, work: Callable[[], None]) -> None:
        await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=self._threads)

    def _spawn(self, work: Callable[[], None]) -> None:
        anyio.from_thread.run_sync(self._tasks.start_soon, self._in_thread, work)

    async def _repeat(self, step: Callable[[], None], owned: OwnedShard | None = None) -> None:
        """Only a fault in who owns what stops the worker. Anything else is waited out."""

        def loop() -> None:
            delay, said = 0.0, ""
            while not self.stopping.wait(delay):
                try:
                    if owned and delay:  # Redis may have come back without the group, or without anything.
                        self._renew(owned)
                    step()
                    delay, said = 0, ""
                except StoreError as error:
                    self._fault = error
                    return
                except Exception as error:
                    delay = min(max(delay * 2, 0.05), 1)
                    if not self.stopping.is_set() and said != (said := faults.describe(error)):
                        _warn("step failed; trying again", error=said, shard=owned and owned.number)
                    self._mend(error)

        await self._in_thread(loop)
        self._tasks.cancel_scope.cancel()

    def _mend(self, error: Exception) -> None:
        """Any read may be the first to meet a damaged view. It is thrown away, and its consumer builds it again."""
        for shard in [owned.shard for owned in self.shards if owned.shard and database.damaged(error)]:
            for view in shard.views():
                with suppress(sqlite3.Error, OSError, Unavailable), view.locked(QUIET):
                    if not _sound(view.db):
                        view.start_again()
                        _warn("view is damaged; rebuilding it", view=view.path.name)
            shard.changed()

    def _renew(self, owned: OwnedShard) -> None:
        if self._recoveries[owned].renew():
            self._spawn(partial(self._recover, owned))
        self._renewed[owned] = time.monotonic()

    def _recover(self, owned: OwnedShard) -> None:
        """In a thread of its own, so that the lease is renewed meanwhile. The next renewal finds what is left."""
        try:
            self._recoveries[owned].run()
        except StoreError as error:
            self._fault = error
            self.stopping.set()
        except Exception as error:
            if not self.stopping.is_set():
                _warn("recovery failed; trying again", error=faults.describe(error), shard=owned.number)
                self._mend(error)

    def _when_woken(self, chore: Callable[["Worker"], bool]) -> None:
        progress = self.progress
        if not chore(self):
            progress.wait(QUIET)
            self.stopping.wait(0.01)  # Under load, do not run after every batch.

    def _resume_removals(self) -> None:
        if not self.stopping.wait(QUIET):
            for removals in self.removals.values():
                removals.resume()

    def _start_jobs(self) -> bool:
        for shard, scope, job in self.calls.choose(owned.shard for owned in self.shards if owned.shard):

            def run(shard: Any = shard, scope: Any = scope, job: Any = job) -> None:
                with suppress(OSError):  # Its log line, on a full disk.
                    self.calls.run(shard, scope, job)
                self.announce()

            self._spawn(run)
        return False

    def _listen(self, owned: OwnedShard) -> None:
        """Each shard's lease is renewed here, so that a Cluster node which is down costs no other shard its own."""
        if (left := self._renewed.get(owned, -math.inf) + _RENEW - time.monotonic()) < 0.2:
            self._renew(owned)
        elif popped := self.redis.run(command("BLPOP", owned.keys.asks, round(left, 2))):
            after, _, packed = popped[1].partition(b" ")
            question = msgspec.msgpack.decode(packed, type=questions.Question)
            if question.token not in self._answering:  # A caller that waits long asks again.
                self._answering.add(question.token)
                asked = Asked(self, owned, question, after.decode(), time.monotonic(), self._answerers[owned])
                asked.answering.submit(partial(self._answer, asked))

    def _answer(self, asked: Asked) -> None:
        name, token = asked.question.name, asked.question.token
        if self.stopping.is_set() or asked.abandoned:
            self._answering.discard(token)
            return
        try:
            if name not in self.blueprint.answers:
                raise Unavailable(f"the worker does not know {name!r}; upgrade it")
            reply = log.encode(("", self.blueprint.answers[name](asked)))
        except Exception as error:
            if self.stopping.is_set():
                return  # The caller asks the next worker.
            if isinstance(error, MemfoldError):
                reply = log.encode((type(error).__name__, str(error)))
            else:
                _warn("question failed", question=name, error=faults.describe(error))
                self._mend(error)
                reply = log.encode(("Unavailable", f"the worker could not answer {name!r}: {faults.describe(error)}"))
        with suppress(MemfoldError):
            self.redis.run(script(lua.REPLY, [asked.owned.keys.reply(token)], reply))
        self._answering.discard(token)


def _sound(db: database.Database) -> bool:
    try:
        return bool(db.value("PRAGMA quick_check(1)") == "ok")
    except sqlite3.DatabaseError as error:
        return not database.damaged(error)


def _warn(event: str, **fields: object) -> None:
    with suppress(OSError):  # The log may be on the disk that is full.
        logger.warning(event, **fields)
