"""The transactions of a shard's owner. Rows wait until the commit or a read, so most writes are one round trip."""

from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple, replace

from memfold.engine.archive.postgres.database import Database, Link, Statement
from memfold.engine.archive.postgres.tables import Bulk
from memfold.engine.batches import BATCH_BYTES
from memfold.engine.errors import Fenced, StoreError, WentBack

_ROW_BYTES = 400
"""What a row counts as at least. It keeps a statement to some 20,000 rows, which the server answers in time."""
HOLD = "SELECT memfold.hold(%s, %s, %s, %s)"
"""Checks and locks the epoch, and counts the commit."""
_COUNT = """
WITH counted AS (
    UPDATE memfold.counters SET (scope, session, segment, removal, incident) = (%s, %s, %s, %s, %s) WHERE shard = %s)
UPDATE memfold.shards SET head = %s WHERE number = %s AND head != %s"""
# The lock waits for a commit that is still under way.
_COUNTED = """
SELECT identity, commits, head, scope, session, segment, removal, incident
FROM memfold.shards JOIN memfold.counters ON shard = number WHERE number = %s FOR NO KEY UPDATE OF counters, shards"""


class Counters(Struct):
    """The last number that was given to each kind of thing."""

    scope: int
    session: int
    segment: int
    removal: int
    incident: int


class Writer:
    """For one thread at a time. `forget` is called when a write may not have happened."""

    def __init__(self, database: Database, shard: int, epoch: int, forget: Callable[[], None]) -> None:
        self._database, self.shard, self._epoch, self._forget = database, shard, epoch, forget
        self._waiting: dict[Bulk, dict[Hashable, Sequence[Any]]] = {}
        self._weight = 0
        self._lent = ExitStack()
        self._link: Link | None = None
        self.doubtful = False
        """Whether a commit was sent and not confirmed. Nothing may be read or written before `settle`."""
        self.identity, self.commits, self.head, self._counted = self._stored()
        self.counters = replace(self._counted)

    def _stored(self) -> tuple[str, int, int, Counters]:
        for identity, commits, head, *counters in self._database.rows(_COUNTED, self.shard):
            return identity, commits, head, Counters(*counters)
        raise StoreError(f"the archive at {self._database.name} has no shard {self.shard}")

    def settle(self) -> None:
        """Learn whether the doubtful commit happened."""
        identity, commits, head, counted = self._stored()
        if commits < self.commits or identity != self.identity:
            raise WentBack(f"Postgres went back in time, and has lost writes to shard {self.shard}")
        if commits > self.commits + 1:
            raise Fenced(f"shard {self.shard} has another owner")
        self.commits, self.head, self._counted, self.counters = commits, head, counted, replace(counted)
        self.doubtful = False

    def later(self, bulk: Bulk, key: Hashable, row: Sequence[Any], size: int = 0) -> None:
        """It takes the place of a waiting row with that key. Waiting rows are written in no particular order."""
        self._waiting.setdefault(bulk, {})[key] = row
        self._weight += size + _ROW_BYTES
        if self._weight > BATCH_BYTES:
            self._send([])

    def is_new(self, scope_id: int) -> bool:
        """Whether this transaction made the scope."""
        return scope_id > self._counted.scope

    def cancel(self, bulk: Bulk, key: Hashable) -> Sequence[Any] | None:
        return self._waiting.get(bulk, {}).pop(key, None)

    def outdated(self) -> Fenced:
        """For when a row that the owner remembers is gone."""
        return Fenced(f"shard {self.shard} has changed under this worker")

    def read(self, sql: str, *parameters: Any) -> list[Any]:
        """The first placeholder is for the shard."""
        if self._link or self._waiting:
            return self.write(sql, *parameters)
        return self._database.rows(sql, self.shard, *parameters)

    def read_sent(self, sql: str, *parameters: Any) -> list[Any]:
        """`read`, where no waiting row can change the answer."""
        return (self._link or self._database).rows(sql, self.shard, *parameters)

    def write(self, sql: str, *parameters: Any) -> list[Any]:
        """Now, after all that is waiting. The first placeholder is for the shard."""
        return self._send([(sql, (self.shard, *parameters))])

    def _send(self, statements: list[Statement]) -> list[Any]:
        opening: list[Statement] = []
        if not self._link:
            self._link = self._lent.enter_context(self._database.link())
            patience = round(self._database.timeout * 1000)
            opening = [
                ("BEGIN ISOLATION LEVEL READ COMMITTED", ()),
                (HOLD, (self.shard, self._epoch, self.commits, patience)),
            ]
        waiting, self._waiting, self._weight = self._waiting, {}, 0
        bulks = [bulk.of(self.shard, rows.values()) for bulk, rows in waiting.items() if rows]
        return self._link.send([*opening, *bulks, *statements])

    def commit(self, head: int) -> None:
        if not (self._link or self._waiting or head != self.head):
            return
        self.doubtful = True
        count = (*astuple(self.counters), self.shard, head, self.shard, head)
        self._send([(_COUNT, count), ("COMMIT", ())])
        self.commits, self.head, self._counted = self.commits + 1, head, replace(self.counters)
        self.doubtful, self._link = False, None
        self._lent.close()

    def roll_back(self) -> None:
        if self._link or self._waiting or self.doubtful:
            self._forget()
        self._waiting, self._weight, self._link, self.counters = {}, 0, None, replace(self._counted)
        self._lent.close()
