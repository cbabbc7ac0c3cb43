"""A view's SQLite file: the one connection that writes it, and those through which it is read meanwhile."""

import itertools
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import structlog
from msgspec import Struct

from memfold.engine.errors import InvalidInput, Unavailable
from memfold.engine.fold.projection import Projection
from memfold.engine.sqlite import database
from memfold.engine.sqlite.database import Database, Writer
from memfold.engine.sqlite.readers import Readers

logger = structlog.get_logger()

_SCHEMA = """
CREATE TABLE _scopes (scope_id INTEGER PRIMARY KEY, position INTEGER, clock INTEGER);
CREATE TABLE _policies (scope_id INTEGER, seq INTEGER, policy BLOB, timezone TEXT, UNIQUE (scope_id, seq));
CREATE TABLE _replays (scope_id INTEGER, session TEXT, starts TEXT, UNIQUE (scope_id, session));
CREATE TABLE _states (scope_id INTEGER, name TEXT, key TEXT, data BLOB, UNIQUE (scope_id, name, key));
CREATE TABLE _timers (
    scope_id INTEGER, projection TEXT, name TEXT, due INTEGER, PRIMARY KEY (scope_id, projection, name)) WITHOUT ROWID;
CREATE INDEX _timers_by_due ON _timers (due);
CREATE INDEX _timers_by_scope ON _timers (scope_id, due);
CREATE TABLE _jobs (
    scope_id INTEGER, key TEXT, projection TEXT, payload BLOB, awaited INTEGER, seq INTEGER, UNIQUE (scope_id, key));
CREATE INDEX _jobs_by_seq ON _jobs (scope_id, seq);
CREATE TABLE dead_letters (
    scope_id INTEGER, projection TEXT, seq INTEGER, session TEXT, event TEXT, error TEXT, position INTEGER)
"""
BOOKKEEPING = ("_scopes", "_policies", "_replays")
"""The tables that no projection fills."""

_READERS_WAIT = 10
"""In seconds. A file is not replaced under a reader, unless that is a user's query which hangs."""
_openings = itertools.count()


class Opening(Struct, frozen=True):
    """Names a view's file to the read process. One that takes its place has the same path, and another `number`."""

    path: Path
    number: int


class ViewFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.db = Writer(path, durable=False)
        except sqlite3.DatabaseError as error:
            if not database.damaged(error):
                raise
            logger.warning("view is damaged; rebuilding it", view=path.name)
            database.remove(path)
            self.db = Writer(path, durable=False)
        self.closed = False
        self.readers, self._number = Readers(path), next(_openings)
        self._reading = 0
        self._returned = threading.Condition()

    def create(self, projections: Sequence[Projection], **notes: Any) -> None:
        try:
            self.db.conn.executescript(";".join(["BEGIN", _SCHEMA, *(p.schema for p in projections), "COMMIT"]))
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
                raise
            raise InvalidInput(f"the schema of the projection {projections[0].name!r} is wrong: {error}") from None
        for table in tables(self.db):
            if "scope_id" not in self.db.table(table).columns_dict:
                raise InvalidInput(f"the table {table!r} needs a scope_id column, so that a scope can be erased")
        with self.db.transaction():
            for name, value in notes.items():
                self.db.put(name, value)

    @contextmanager
    def held(self) -> Iterator[Opening]:
        """Whoever reads the file holds it, so that it is not replaced meanwhile."""
        with self._returned:
            if self.closed:
                raise Unavailable("the view is being replaced; try again")
            self._reading += 1
        try:
            yield Opening(self.path.absolute(), self._number)
        finally:
            with self._returned:
                self._reading -= 1
                self._returned.notify_all()

    def close(self) -> None:
        with self._returned:
            self.closed = True
            self._returned.wait_for(lambda: not self._reading, _READERS_WAIT)
        self.readers.close()
        self.db.close()


def tables(db: Database) -> list[str]:
    """Those that hold rows of scopes. A virtual table's own storage is reached through the table."""
    sql = "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type IN ('table', 'virtual') ORDER BY 1"
    return [name for (name,) in db.run(sql) if name != "_meta" and not name.startswith("sqlite_")]
