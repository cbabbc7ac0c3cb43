"""Talking to Postgres. Nothing outlives a transaction on a connection, so a pooler may stand in between."""

import select
import threading
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from memfold.engine.errors import (
    ArchiveUnavailable,
    Fenced,
    InvalidInput,
    MemfoldError,
    StoreError,
    WentBack,
)

Statement = tuple[str, Sequence[Any]]

CONNECTIONS = 4
TIMEOUT = 10.0
"""In seconds: how long the server may be silent, and how long it lets a silent worker keep a transaction open."""
_RESPITE = 0.5
"""For this many seconds after the server was silent, calls fail at once: those in a queue need not each wait it out."""
_RAISED = {"MF001": Fenced, "MF002": WentBack}


class _Silent(psycopg.OperationalError):
    pass


class _Connection(psycopg.Connection[Any]):
    """A paused server still acknowledges packets, and runs no timer of its own. Only the client can give up."""

    patience = TIMEOUT

    def wait(self, gen: Any, *arguments: Any, **keywords: Any) -> Any:
        return super().wait(self._impatient(gen), *arguments, **keywords)

    def _impatient(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        ready, heard = None, time.monotonic()
        try:
            while True:
                if ready := (yield steps.send(ready)):
                    heard = time.monotonic()
                elif time.monotonic() - heard > self.patience:
                    self.close()
                    raise _Silent(f"no answer in {self.patience:g} s")
        except StopIteration as done:
            return done.value

    def hung_up(self) -> bool:
        poll = select.poll()
        poll.register(self.fileno(), select.POLLIN)
        return bool(poll.poll(0))


class Link:
    """A connection that is lent out. Placeholders are `%s`, and a statement outside BEGIN commits by itself."""

    def __init__(self, database: "Database", connection: _Connection) -> None:
        self._database, self._connection = database, connection

    def rows(self, sql: str, *parameters: Any) -> list[Any]:
        return self.send([(sql, parameters)])

    def send(self, statements: Sequence[Statement]) -> list[Any]:
        """In one round trip. Returns the rows of the last."""
        run = self._connection.execute
        with self._database.translating():
            if len(statements) == 1:
                cursor = run(statements[0][0], statements[0][1] or None, binary=True)
            else:
                with self._connection.pipeline():
                    cursor = [run(sql, parameters or None, binary=True) for sql, parameters in statements][-1]
            return cursor.fetchall() if cursor.pgresult and cursor.pgresult.nfields else []

    def script(self, sql: str) -> None:
        with self._database.translating():
            self._connection.execute(sql)


def _parse(url: str) -> dict[str, Any]:
    """No message quotes the URL, since a part of it that is out of place may be the password."""
    problem = InvalidInput(
        "bad setting: archive must be like postgresql://user:password@host:5432/database, "
        "with any of @ / % and spaces in the password percent-encoded"
    )
    try:
        parts: dict[str, Any] = conninfo_to_dict(url)
    except (psycopg.Error, UnicodeError):
        raise problem from None
    if "@" in parts.get("host", "") + parts.get("dbname", "") or parts.get("port", "").strip("0123456789,"):
        raise problem
    return parts


class Database:
    """A pool of at most `connections`, made as they are needed. It raises only memfold's errors."""

    def __init__(self, url: str, *, connections: int = CONNECTIONS, timeout: float = TIMEOUT) -> None:
        self._parts = {
            "connect_timeout": round(min(max(timeout, 2), TIMEOUT)),
            "application_name": "memfold",
            **_parse(url),
        }
        host, port = self._parts.get("host", ""), self._parts.get("port")
        self.name = f"postgresql://{host}{f':{port}' if port else ''}/{self._parts.get('dbname', '')}"
        """For messages: it has no password."""
        self.timeout = timeout
        self._free = threading.BoundedSemaphore(connections)
        self._idle: list[_Connection] = []
        self._lock = threading.Lock()
        self._silent = -float("inf")
        self._closed = False

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            if isinstance(error, _Silent | psycopg.errors.ConnectionTimeout):
                self._silent = time.monotonic()
                self._close_idle()
            raise self._translated(error) from None

    def _translated(self, error: psycopg.Error) -> MemfoldError:
        # An error's detail may quote a row.
        text, state = error.diag.message_primary or str(error).partition("\n")[0], error.sqlstate or ""
        if state in _RAISED:
            return _RAISED[state](text)
        if isinstance(error, psycopg.DataError | psycopg.IntegrityError):
            return MemfoldError(f"Postgres refused a value: {type(error).__name__}")
        if isinstance(error, psycopg.OperationalError | psycopg.InterfaceError) or state.startswith("25"):
            return ArchiveUnavailable(f"Postgres at {self.name} is unavailable: {text}")
        return StoreError(f"Postgres at {self.name} cannot hold the archive: {text}")

    @contextmanager
    def link(self) -> Iterator[Link]:
        """A transaction that is left open is rolled back."""
        if not self._free.acquire(timeout=self.timeout):
            raise ArchiveUnavailable(f"Postgres at {self.name} is unavailable: every connection was busy")
        try:
            connection = self._take()
            try:
                yield Link(self, connection)
            finally:
                self._give_back(connection)
        finally:
            self._free.release()

    def _take(self) -> _Connection:
        if time.monotonic() - self._silent < _RESPITE:
            raise ArchiveUnavailable(f"Postgres at {self.name} is unavailable: no answer in {self.timeout:g} s")
        with self._lock:
            while self._idle:
                if not (connection := self._idle.pop()).hung_up():
                    return connection
                connection.close()
        with self.translating():
            connection = _Connection.connect(autocommit=True, prepare_threshold=None, **self._parts)
        connection.patience = self.timeout
        return connection

    def _give_back(self, connection: _Connection) -> None:
        with self._lock:
            if self._closed or connection.pgconn.transaction_status != TransactionStatus.IDLE:
                connection.close()
            else:
                self._idle.append(connection)

    def rows(self, sql: str, *parameters: Any) -> list[Any]:
        """Run one statement, as a transaction of its own."""
        with self.link() as link:
            return link.rows(sql, *parameters)

    @contextmanager
    def transaction(self, mode: str = "") -> Iterator[Link]:
        """The server ends it if this process stands still, so that its locks hold up no other worker for long."""
        with self.link() as link:
            link.script(f"BEGIN {mode}; SET LOCAL idle_in_transaction_session_timeout = {round(self.timeout * 1000)}")
            yield link
            link.rows("COMMIT")

    def _close_idle(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    def close(self) -> None:
        self._closed = True
        self._close_idle()
