"""How every SQLite file is opened and written."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import sqlite_utils

_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Database(sqlite_utils.Database):
    """One connection, which its shard's lock guards. `run` is `execute` without the overhead, for hot paths."""

    def __init__(self, path: Path, *, durable: bool) -> None:
        connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False, timeout=10)
        super().__init__(connection, execute_plugins=False)
        self.path = path
        self.run, self.run_many = connection.execute, connection.executemany
        try:
            self.run("PRAGMA page_size = 1024")  # Most segments are small, and larger pages waste a quarter.
            self.run("PRAGMA auto_vacuum = INCREMENTAL")
            self.run("PRAGMA journal_mode = WAL")
            self.run(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            self.run("CREATE TABLE IF NOT EXISTS _meta (key TEXT PRIMARY KEY, value) WITHOUT ROWID")
        except sqlite3.Error:
            connection.close()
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

    def value(self, sql: str, *parameters: Any) -> Any:
        row = self.run(sql, parameters).fetchone()
        return None if row is None else row[0]

    def get(self, key: str, default: Any = None) -> Any:
        stored = self.value("SELECT value FROM _meta WHERE key = ?", key)
        return default if stored is None else msgspec.json.decode(stored)

    def put(self, key: str, value: Any) -> None:
        self.run("REPLACE INTO _meta VALUES (?, ?)", (key, msgspec.json.encode(value).decode()))

    def shrink(self) -> None:
        """Give free pages back to the file system, and empty the write-ahead log."""
        self.conn.executescript("PRAGMA incremental_vacuum")
        self.checkpoint()

    def checkpoint(self) -> bool:
        """Empty the write-ahead log. False if a reader keeps old pages alive: it must not hold up the worker."""
        self.run("PRAGMA busy_timeout = 0")
        try:
            return not self.value("PRAGMA wal_checkpoint(TRUNCATE)")
        finally:
            self.run("PRAGMA busy_timeout = 10000")

    def wipe(self) -> None:
        """Rewrite the file, so that no deleted byte stays in it after the next checkpoint."""
        indexes = "SELECT name FROM sqlite_schema WHERE sql LIKE 'CREATE VIRTUAL TABLE%USING%fts%'"
        for (name,) in self.run(indexes).fetchall():  # A full-text index keeps deleted words until it is merged.
            self.run(f"""INSERT INTO "{name}" ("{name}") VALUES ('optimize')""")
        self.run("VACUUM")

    @property
    def log_bytes(self) -> int:
        return sum(path.stat().st_size for path in files_of(self.path)[1:2] if path.exists())


def files_of(path: Path) -> list[Path]:
    return [path.with_name(path.name + suffix) for suffix in ("", "-wal", "-shm")]


def remove(path: Path) -> None:
    for file in reversed(files_of(path)):
        file.unlink(missing_ok=True)


def damaged(error: BaseException) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in _DAMAGED
