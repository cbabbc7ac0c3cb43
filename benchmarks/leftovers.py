"""What a session leaves behind for ever under retention, by table.

A scope has two real sessions a day, whose events are some seconds apart. Then the worker's clock runs on until every
lifetime is over. That is done twice, and the second round is measured, so what a scope has only once does not count.
"""

import random
import sqlite3
import sys
import tempfile
import uuid
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from corpus import Data, main

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import Clock, RunningWorker
from support.postgres import Postgres
from support.processes import Node

from memfold.engine import codec, events
from memfold.engine.archive.intake import Arrival
from memfold.engine.events import Record, Scope
from memfold.engine.times import DAY, SECOND, now
from memfold.projections.context import history
from memfold.worker import retention

_SCOPE, _PERIOD, _SESSIONS = Scope("default", "default"), 30 * DAY, 55
_PAGES = "SELECT tbl_name, sum(pgsize) FROM dbstat JOIN sqlite_schema USING (name) GROUP BY 1"
_RELATIONS = """SELECT relname, pg_total_relation_size(oid) FROM pg_class
    WHERE relnamespace = 'memfold'::regnamespace AND relkind = 'r'"""


class Years(ExitStack):
    """Events go straight into the archive, since Redis would give them its own time."""

    def __init__(self, in_postgres: bool) -> None:
        super().__init__()
        self._clock, self._random, self._redis = Clock(), random.Random(0), self.enter_context(Node())
        self._postgres = self.enter_context(Postgres()) if in_postgres else None
        self._url = self._postgres.new_database() if self._postgres else None
        folder = Path(self.enter_context(tempfile.TemporaryDirectory()))
        self._running = RunningWorker(self._redis.url, folder, self._clock, shards=1, archive=self._url)
        self.callback(self._running.stop)
        self._shard = self._running.worker.shards[0].open()

    def live(self, runs: list[list[dict]]) -> None:
        for number, run in enumerate(runs):
            self._log(run)
            self._wait(DAY // 2, look=number % 6 == 0)
        for days in [3] * 12 + [40] * 10:
            self._wait(days * DAY, look=True)

    def _log(self, run: list[dict]) -> None:
        session, arrivals = self._name(), []
        for kind, data in [*((events.MESSAGE, message) for message in run), (events.END, {})]:
            self._clock.skipped += self._random.randrange(20 * SECOND)
            record = Record(self._name(), kind, codec.pack(data), at := self._clock(), at, session)
            arrivals.append(Arrival(_SCOPE, record, events.digest(kind, data)))
        self._shard.ingest(arrivals)

    def _name(self) -> str:
        return str(uuid.UUID(int=self._random.getrandbits(128)))

    def _wait(self, span: int, look: bool) -> None:
        until = self._clock() + span
        while self._clock() < until:
            self._shard.catch_up()
            self._clock.skipped += max(min(self._shard.next_timer(), until) - self._clock(), 0)
            self._running.tick()
        if look:
            scope_id = self._shard.archive.scope_id(_SCOPE)
            retention.drop(self._running.worker, self._running.owned, scope_id, self._clock(), _PERIOD)
            history.drop_before(self._shard.archive, scope_id, now())  # It goes by the machine's clock.

    def sizes(self) -> Counter[tuple[str, str]]:
        """Whole pages, with indexes. The roster is the only key in Redis that grows and never expires."""
        self._shard.catch_up()
        self._shard.tidy(thoroughly=True)
        found, redis = Counter(), self._redis.admin
        for path in self._shard.folder.glob("*.db"):
            with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as db:
                found.update({(path.stem, table): size for table, size in db.execute(_PAGES)})
        if self._postgres:
            self._postgres.admin("VACUUM FULL", database := self._url.rpartition("/")[2])
            found.update({("archive", table): size for table, size in self._postgres.admin(_RELATIONS, database)})
        found["Redis", "roster"] = sum(map(len, redis.hvals(self._running.owned.keys.roster)))
        return found


def _measure(data: Data, in_postgres: bool) -> None:
    for name, runs in (("coding", data.coding()), ("support", data.support(system=True)[:_SESSIONS])):
        with Years(in_postgres) as years:
            years.live(runs)
            before = years.sizes()
            years.live(runs)
            grown = years.sizes() - before
        print(f"{name}, {sum(map(len, runs)) / len(runs):.0f} events a session: bytes that each leaves")
        for store in ("archive", "views", "Redis"):
            tables = {table: round(size / len(runs)) for (where, table), size in grown.most_common() if where == store}
            print(f"  {store}: {sum(tables.values()):,} {tables}", flush=True)


def sqlite(data: Data) -> None:
    _measure(data, in_postgres=False)


def postgres(data: Data) -> None:
    _measure(data, in_postgres=True)


if __name__ == "__main__":
    main(__doc__, sqlite, postgres)
