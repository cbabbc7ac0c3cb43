"""The worker: it opens its shards, and runs the model calls and the chores beside their threads."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import anyio.abc
import filelock
import structlog
from msgspec import Struct

from memfold.engine import private, times
from memfold.engine.archive import backup
from memfold.engine.errors import StoreError
from memfold.engine.model.jobs import Calls
from memfold.engine.redis.lease import new_token
from memfold.engine.runtime.host import ShardChoice, ShardHost
from memfold.engine.runtime.listener import Asked, Listener
from memfold.engine.runtime.owned import QUIET, OwnedShard, Projections
from memfold.engine.runtime.sharing import Sharing
from memfold.engine.settings import Settings

logger = structlog.get_logger()


class Blueprint(Struct, frozen=True):
    """What the engine is not to know. A chore returns True if it has more to do at once."""

    projections: Projections
    answer: Callable[["Worker", Asked], Any]
    chores: Sequence[Callable[["Worker"], bool]] = ()


class Worker(ShardHost):
    def __init__(
        self,
        settings: Settings,
        data: Path,
        blueprint: Blueprint,
        shards: ShardChoice,
        clock: Callable[[], int] = times.now,
    ) -> None:
        super().__init__(settings, data, blueprint.projections, partial(blueprint.answer, self), shards, clock)
        self.blueprint = blueprint
        self.calls = Calls(settings, self.redis, clock, self.stopping)
        self.sharing: Sharing | None = None
        """With an archive in Postgres."""
        self.started = False

    async def run(self, task_status: anyio.abc.TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        """Work until cancelled. The batch in hand is finished first."""
        with ExitStack() as stack:
            stack.callback(self.redis.close)
            stack.enter_context(self.reads.running(self._lose_reads))
            self.data.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self.settings.archive:
                self.sharing = stack.enter_context(Sharing(self))
            else:
                self._open_folder(stack)
            async with anyio.create_task_group() as self._tasks:
                try:
                    await self._in_thread(self._start)
                    if not self._fault:
                        logger.info("worker started", store=self.redis.name, shards=len(self.shards))
                        self.started = True
                        task_status.started()
                        await anyio.sleep_forever()
                finally:
                    self._stop()
        if self._fault:
            raise self._fault

    def _lose_reads(self) -> None:
        self.fail(StoreError("the worker's read process has ended: it was killed, or a projection's query froze it"))

    def _start(self) -> None:
        for owned in self.shards:
            self.serve(owned)
        self.repeat(partial(self._when_woken, Worker._start_jobs))
        self.repeat(self._resume_removals)
        for chore in self.blueprint.chores:
            self.repeat(partial(self._when_woken, chore))
        if self.sharing:
            self.sharing.start()

    def _open_folder(self, stack: ExitStack) -> None:
        for stored in {backup.shard_count(folder) for folder in self.data.glob("shard-*")} - {None} or {None}:
            numbers = self.count_shards(stored, self.data)
        projections, token = self.projections, new_token(self.data)
        for number in numbers:
            try:
                stack.enter_context(private.file_lock(self.data / f".shard-{number:02}.lock", timeout=0))
            except filelock.Timeout:
                raise StoreError(f"another worker owns shard {number} in {self.data}") from None
            folder = self.data / f"shard-{number:02}"
            owned = OwnedShard(number, folder, self.settings, self.redis, self.reads, projections, token, self.clock)
            stack.callback(owned.close)
            owned.lease.check(owned.shard.archive if owned.shard else None)
            self.add(owned, Listener(self, owned))
        for listener in self.listeners.values():
            listener.recovery.reintroduce()

    def _when_woken(self, chore: Callable[["Worker"], bool]) -> None:
        progress, started = self.progress, time.thread_time()
        if not chore(self):
            took = time.thread_time() - started
            progress.wait(QUIET)
            self.stopping.wait(min(0.01 + 20 * took, QUIET))  # Under load, do not run after every batch.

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

            self.spawn(run)
        return False
