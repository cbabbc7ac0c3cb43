"""Redis, Postgres and worker processes with default settings, for a store of one shard."""

import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count, islice
from pathlib import Path

import psutil
from rig import PATIENCE, without_own_settings

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import eventually
from support.postgres import Postgres
from support.processes import Node, WorkerProcess

from memfold import Memory, Unavailable

SESSION = 100
"""In events."""
QUERY = "change my flight reservation"


class Deployment(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        without_own_settings()
        self._folder, self._numbers = Path(self.enter_context(tempfile.TemporaryDirectory())), count()
        self.postgres, self.redis = self.enter_context(Postgres(durable=True)), self.enter_context(Node())
        self._url = self.postgres.new_database()
        self.owner = self.start_worker()
        self.memory = self.enter_context(Memory(self.redis.url, timeout=PATIENCE, shards=1))

    def start_worker(self) -> WorkerProcess:
        data = self._folder / f"worker-{next(self._numbers)}"
        return self.enter_context(WorkerProcess(self.redis.url, data, archive=self._url, shards=1))

    def sql(self, statement: str) -> list[tuple]:
        return self.postgres.admin(statement, self._url.rpartition("/")[2])

    def fill(self, scope: str, events: Iterator[dict], many: int) -> None:
        memory = self.memory.scoped(scope)
        for first in range(0, many, SESSION):
            memory.session(f"s{first}").extend(list(islice(events, min(SESSION, many - first))))
            memory.session(f"s{first}").end()
        memory.sync(PATIENCE)

    def rest(self) -> None:
        """Wait until every scope has its bookmark, and its checkpoint if it is to have one."""
        state = "SELECT count(*) - count(bookmarks), sum(hashtext(bookmarks::text)) FROM memfold.scopes"
        before = None
        while (now := self.sql(state)) != before or now[0][0]:
            before = now
            time.sleep(5)

    def hand_over(self, meanwhile=lambda: None) -> None:
        """To a worker with an empty folder."""
        self.owner.stop()
        meanwhile()
        self.owner = self.start_worker()

    def kill_and_recall(self, scope: str) -> tuple[float, float]:
        """The seconds to the first hits from the kill, and from when a waiting worker had taken the lease."""
        waiting, ((epoch,),) = self.start_worker(), self.sql("SELECT epoch FROM memfold.shards")
        if b"shard taken" in waiting.log.read_bytes():
            self.owner, waiting = waiting, self.owner
        killed = time.perf_counter()
        self.owner.kill()
        self.owner = waiting

        def taken() -> float:
            eventually(lambda: self.sql("SELECT epoch FROM memfold.shards")[0][0] > epoch, 120)
            return time.perf_counter()

        with ThreadPoolExecutor() as pool:
            when, hits = pool.submit(taken), None
            while hits is None:
                with suppress(Unavailable):
                    hits = self.memory.scoped(scope).recall(QUERY)
            answered = time.perf_counter()
        assert hits
        return answered - killed, answered - when.result()

    def worker_seconds(self) -> float:
        return sum(psutil.Process(self.owner.process.pid).cpu_times()[:2])

    def postgres_seconds(self) -> float:
        server = psutil.Process(self.postgres.process.pid)
        return sum(sum(each.cpu_times()[:4]) for each in (server, *server.children()))

    def worker_bytes(self) -> int:
        return psutil.Process(self.owner.process.pid).memory_info().rss
