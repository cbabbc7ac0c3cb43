"""The shards that a worker holds, and the threads that serve them: an archiver, consumers and a listener for each."""

import math
import sqlite3
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import anyio.abc
import msgspec

from memfold.engine import faults
from memfold.engine.errors import Fenced, InvalidInput, StoreError, Unavailable
from memfold.engine.reads.process import ReadProcess
from memfold.engine.reads.server import Server
from memfold.engine.redis import log
from memfold.engine.redis.connection import Connection
from memfold.engine.runtime.archiver import Archiver
from memfold.engine.runtime.consumer import Consumer
from memfold.engine.runtime.listener import Asked, Listener
from memfold.engine.runtime.owned import BLOCK, QUIET, OwnedShard, Projections
from memfold.engine.runtime.removals import Removals
from memfold.engine.settings import Settings
from memfold.engine.sqlite import database


class ShardChoice(msgspec.Struct, frozen=True):
    """The shards with these `numbers`, or all, and of those one process's `part`."""

    numbers: Sequence[int] | None
    part: slice

    def among(self, count: int) -> Sequence[int]:
        for number in self.numbers or ():
            if not 0 <= number < count:
                raise InvalidInput(f"there is no shard {number}; this store has 0 to {count - 1}")
        return (range(count) if self.numbers is None else self.numbers)[self.part]


class ShardHost:
    _tasks: anyio.abc.TaskGroup

    def __init__(
        self,
        settings: Settings,
        data: Path,
        projections: Projections,
        answer: Callable[[Asked], Any],
        shards: ShardChoice,
        clock: Callable[[], int],
    ) -> None:
        self.settings, self.data, self.clock = settings, data, clock
        self.projections, self.answer = projections, answer
        self.redis = Connection(settings.store, max(settings.timeout, BLOCK + 2))
        self.reads = ReadProcess(Server(settings, projections.layout))
        self.stopping = threading.Event()
        self.progress = threading.Event()
        """Set and replaced whenever any shard's is, for the chores."""
        self.shards: list[OwnedShard] = []
        """Replaced as shards come and go, never changed, so that any thread may go through it."""
        self.removals: dict[OwnedShard, Removals] = {}
        self.listeners: dict[OwnedShard, Listener] = {}
        self._choice = shards
        self._changing = threading.Lock()
        self._threads = anyio.CapacityLimiter(math.inf)
        self._fault: StoreError | None = None

    def _stop(self) -> None:
        with self._changing:
            self.stopping.set()
            for owned in self.shards:
                owned.stopping.set()
        self.announce()

    def fail(self, error: StoreError) -> None:
        """Stop, and have `run` raise."""
        self._fault = self._fault or error
        self._stop()

    def count_shards(self, stored: int | None, place: object) -> Sequence[int]:
        """Agree with Redis on how many shards there are. Returns those that this worker may own."""
        count = self.redis.run(log.open_store(stored or self.settings.shards))
        if stored not in (None, count):
            raise StoreError(f"{place} was made for {stored} shards, and {self.redis.name} has {count}")
        self.settings = msgspec.structs.replace(self.settings, shards=count)
        numbers = self._choice.among(count)
        self.redis.run(self.projections.migrations.migrate_redis(count))
        return numbers

    def add(self, owned: OwnedShard, listener: Listener) -> None:
        with self._changing:
            self.removals = self.removals | {owned: Removals(owned)}
            self.listeners = self.listeners | {owned: listener}
            self.shards = sorted([*self.shards, owned], key=lambda each: each.number)
            if self.stopping.is_set():
                owned.stopping.set()

    def serve(self, owned: OwnedShard) -> None:
        """Start the threads of a shard that has been added. They end once it is `stopping`."""
        self.repeat(Archiver(owned).step, owned)
        for name in self.projections.layout:
            self.repeat(Consumer(owned, name, partial(self.announce, owned)).step, owned)
        self.repeat(self.listeners[owned].step, owned)

    def remove(self, owned: OwnedShard) -> None:
        owned.stopping.set()
        with self._changing:
            self.shards = [each for each in self.shards if each is not owned]
            self.removals = {each: self.removals[each] for each in self.shards}
            self.listeners = {each: self.listeners[each] for each in self.shards}
        self.announce(owned)

    def announce(self, only: OwnedShard | None = None) -> None:
        """Wake the chores, and the questions that wait in one shard or in all."""
        for owned in [only] if only else self.shards:
            owned.announce()
        progress, self.progress = self.progress, threading.Event()
        progress.set()

    async def _in_thread(self, work: Callable[[], None]) -> None:
        await anyio.to_thread.run_sync(work, abandon_on_cancel=True, limiter=self._threads)

    def spawn(self, work: Callable[[], None]) -> None:
        anyio.from_thread.run_sync(self._tasks.start_soon, self._in_thread, work)

    def repeat(self, step: Callable[[], None], owned: OwnedShard | None = None) -> None:
        """Take `step` again and again in a new thread, until the worker stops or lets go of `owned`."""
        self.spawn(partial(self._loop, step, owned))

    def _loop(self, step: Callable[[], None], owned: OwnedShard | None) -> None:
        """Only a fault in who owns what stops the worker. Anything else is waited out."""
        delay, said, stopping = 0.0, "", owned.stopping if owned else self.stopping
        while not stopping.wait(delay):
            shards = self.shards
            try:
                if owned and delay:  # Redis may have come back without the group, or without anything.
                    self.listeners[owned].renew()
                step()
                delay, said = 0, ""
            except Exception as error:
                delay = min(max(delay * 2, 0.05), 1)
                if isinstance(error, Fenced):
                    if owned:
                        owned.fenced_by(error)
                elif isinstance(error, StoreError) and not stopping.is_set():
                    self.fail(error)
                # A chore may have been at work on a shard that has gone since.
                elif not stopping.is_set() and (owned or not any(each.stopping.is_set() for each in shards)):
                    if said != (said := faults.describe(error)):
                        faults.warn("step failed; trying again", error=said, shard=owned and owned.number)
                    self.mend(error)
        if self._fault:
            with suppress(RuntimeError):  # Another thread has ended the run.
                anyio.from_thread.run_sync(self._tasks.cancel_scope.cancel)

    def mend(self, error: Exception) -> None:
        """Any read may be the first to meet a damaged view. It is thrown away, and its consumer builds it again."""
        for shard in [owned.shard for owned in self.shards if owned.shard and database.damaged(error)]:
            for view in shard.views():
                with suppress(sqlite3.Error, OSError, Unavailable), view.locked(QUIET):
                    if not _sound(view.db):
                        view.start_again()
                        faults.warn("view is damaged; rebuilding it", view=view.path.name)
            shard.changed()


def _sound(db: database.Database) -> bool:
    try:
        return bool(db.value("PRAGMA quick_check(1)") == "ok")
    except sqlite3.DatabaseError as error:
        return not database.damaged(error)
