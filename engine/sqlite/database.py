"""One SQLite file."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import sqlite_utils

from memfold.engine import private
from memfold.engine.sqlite.remnants import Remnants

IN_MEMORY = Path(":memory:")

_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_PAGE_SIZE = 1024
"""Most segments are small, and larger pages waste a quarter."""
_BUSY_SECONDS = 10


class Database(sqlite_utils.Database):
    """One connection, for one thread at a time. `run` is `execute` without the overhead, for hot paths."""

    def __init__(self, path: Path, *, read_only: bool = False) -> None:
        target = f"{path.resolve().as_uri()}?mode=ro" if read_only else str(path)
        connection = sqlite3.connect(
            target, isolation_level=None, check_same_thread=False, timeout=_BUSY_SECONDS, uri=read_only
        )
        super().__init__(connection, execute_plugins=False)
        self.path = path
        self.run, self.run_many = connection.execute, connection.executemany

    def value(self, sql: str, *parameters: Any) -> Any:
        row = self.run(sql, parameters).fetchone()
        return None if row is None else row[0]

    def get(self, key: str, default: Any = None) -> Any:
        stored = self.value("SELECT value FROM _meta WHERE key = ?", key)
        return default if stored is None else msgspec.json.decode(stored)


class Writer(Database):
    """The one connection that writes a file. Write only inside `transaction`, or `wipe` may miss the pages."""

    def __init__(self, path: Path, *, durable: bool) -> None:
        super().__init__(path)
        private.restrict(path)  # SQLite gives the files beside it the same mode.
        self._closed = False
        try:
            new = not self.value("PRAGMA page_count")
            self.run(f"PRAGMA page_size = {_PAGE_SIZE}")
            self.run("PRAGMA auto_vacuum = INCREMENTAL")
            self.run("PRAGMA journal_mode = WAL")
            self.run("PRAGMA secure_delete = ON")
            self.run("PRAGMA temp_store = MEMORY")  # Savepoints copy pages, and those must reach no other file.
            self.run(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self.run("CREATE TABLE IF NOT EXISTS _meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID")
            self._remnants = Remnants(path, self.value("PRAGMA page_size"), [] if new else self.get("remnants"))
            self.put("remnants", None)  # Until a clean close.
        except sqlite3.Error:
            self.conn.close()
            raise

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Unlike `atomic`, this takes the write lock at once, so a read followed by a write cannot fail halfway."""
        if self.conn.in_transaction:
            yield
            return
        self.run("BEGIN IMMEDIATE")
        try:
            yield
            self.run("COMMIT")
        finally:
            self.conn.rollback()
        self._remnants.note_commit()

    def put(self, key: str, value: Any) -> None:
        with self.transaction():
            self.run("REPLACE INTO _meta VALUES (?, ?)", (key, msgspec.json.encode(value).decode()))

    def shrink(self) -> None:
        """Give free pages back to the file system, and empty the write-ahead log and the cache of pages."""
        self.conn.executescript("PRAGMA incremental_vacuum")
        self._remnants.note_commit()
        self._checkpoint()
        self.run("PRAGMA shrink_memory")

    def _checkpoint(self) -> bool:
        """False if a reader keeps old pages alive: it must not hold up the worker."""
        self.run("PRAGMA busy_timeout = 0")
        try:
            return not self.value("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self.run(f"PRAGMA busy_timeout = {_BUSY_SECONDS * 1000}")

    def wipe(self) -> bool:
        """Leave no deleted byte in the file or its log. False if a reader is in the way."""
        indexes = "SELECT name FROM sqlite_schema WHERE sql LIKE 'CREATE VIRTUAL TABLE%USING%fts%'"
        for (name,) in self.run(indexes).fetchall():  # A full-text index keeps deleted words until it is merged.
            with self.transaction():
                self.run(f"""INSERT INTO "{name}" ("{name}") VALUES ('optimize')""")
        if self._remnants.pages is None:
            self._vacuum()
        if not self._checkpoint():
            return False
        with self.transaction():
            if self.log_bytes:
                return False
            self._remnants.clear()
        self.run("PRAGMA shrink_memory")  # A cached page would bring its remnants back when it is next written.
        return True

    def _vacuum(self) -> None:
        self.run("PRAGMA temp_store = FILE")  # The copy may be larger than memory.
        try:
            self.run("VACUUM")
        finally:
            self.run("PRAGMA temp_store = MEMORY")
        self._remnants.pages = set()
        self._remnants.note_commit()

    @property
    def log_bytes(self) -> int:
        return _size(files_of(self.path)[1])

    @property
    def bytes(self) -> int:
        return _size(self.path) + self.log_bytes

    def close(self) -> None:
        if not self._closed and self._remnants.pages is not None:
            with suppress(sqlite3.Error):  # The next erasure then rewrites the file.
                self.put("remnants", sorted(self._remnants.pages))
        self._closed = True
        super().close()
        self._remnants.close()


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def files_of(path: Path) -> list[Path]:
    return [path.with_name(path.name + suffix) for suffix in ("", "-wal", "-shm")]


def remove(path: Path) -> None:
    for file in reversed(files_of(path)):
        file.unlink(missing_ok=True)


def damaged(error: BaseException) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED
