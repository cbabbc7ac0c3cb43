"""Talking to Postgres. Nothing outlives a transaction on a connection, so a pooler may stand in between."""

import logging
import math
import select
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Self

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool, PoolTimeout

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
_LOOK = 0.1
"""In seconds: how often one who waits for a connection looks whether the pool has failed to make one."""
_RAISED = {"MF001": Fenced, "MF002": WentBack}

logging.getLogger("psycopg.pool").setLevel(logging.ERROR)  # It warns of errors that are raised here too.


class _Silent(psycopg.OperationalError):
    pass


class _Connection(psycopg.Connection[Any]):
    """A paused server still acknowledges packets, and runs no timer of its own. Only the client can give up."""

    patience = TIMEOUT

    @classmethod
    def connect(cls, *url: str, patience: float, failed: Callable[[psycopg.Error], None], **parts: Any) -> Self:  # type: ignore[override]
        """The pool connects in a thread of its own and keeps the error to itself, so `failed` is told."""
        try:
            connection = super().connect(*url, autocommit=True, prepare_threshold=None, **parts)
        except psycopg.Error as error:
            failed(error)
            raise
        connection.patience = patience
        return connection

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
    """A pool of at most `connections`, made as they are needed. It raises only memfold's errors.

    With `primary`, a server that takes no writes is passed over for the URL's next host, or refused.
    """

    def __init__(
        self, url: str, *, connections: int = CONNECTIONS, timeout: float = TIMEOUT, primary: bool = False
    ) -> None:
        parts = {
            "connect_timeout": round(min(max(timeout, 2), TIMEOUT)),
            "application_name": "memfold",
            **({"target_session_attrs": "read-write"} if primary else {}),
            **_parse(url),
        }
        host, port = parts.get("host", ""), parts.get("port")
        self.name = f"postgresql://{host}{f':{port}' if port else ''}/{parts.get('dbname', '')}"
        """For messages: it has no password."""
        self.timeout = timeout
        self._silent = -math.inf
        self._failure: tuple[float, psycopg.Error] | None = None
        """When a connection last could not be made, and why."""
        self._pool = ConnectionPool(
            connection_class=_Connection,
            kwargs=parts | {"patience": timeout, "failed": self._failed},
            min_size=0,
            max_size=connections,
            num_workers=connections,
            reconnect_timeout=0,  # Callers try again, and sooner than the pool's back-off would.
            open=True,
        )

    def _failed(self, error: psycopg.Error) -> None:
        self._failure = (time.monotonic(), error)

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            if isinstance(error, _Silent | psycopg.errors.ConnectionTimeout):
                self._silent = time.monotonic()
                self._pool.drain()
            elif isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
                self._pool.drain()  # A demoted server may keep its connections. New ones reach its successor.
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
        connection = self._take()
        try:
            yield Link(self, connection)
        finally:
            self._pool.putconn(connection)

    def _take(self) -> _Connection:
        asked = time.monotonic()
        while self._silent < asked - _RESPITE and time.monotonic() < asked + self.timeout:
            with self.translating(), suppress(PoolTimeout):
                if (failure := self._failure) and failure[0] > asked:
                    raise failure[1]
                if not (connection := self._pool.getconn(_LOOK)).hung_up():
                    return connection
                connection.close()
                self._pool.putconn(connection)
        busy = "" if self._silent >= asked - _RESPITE else ", or every connection was busy"
        raise ArchiveUnavailable(f"Postgres at {self.name} is unavailable: no answer in {self.timeout:g} s{busy}")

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

    def close(self) -> None:
        self._pool.close(timeout=0)  # Its threads may be waiting for a silent server.
