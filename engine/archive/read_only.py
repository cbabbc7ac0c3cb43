"""A SQLite archive as the read process sees it, while the worker writes to it."""

import threading
from contextlib import AbstractContextManager
from pathlib import Path
from typing import cast

from memfold.engine.archive.segmented import SegmentedArchive
from memfold.engine.archive.sqlite import SqliteArchive
from memfold.engine.archive.sqlite_segments import SqliteSegments
from memfold.engine.errors import InvalidInput
from memfold.engine.sqlite.database import Database, Writer


class _ReadTransaction:
    """Its holder has the connection, and sees no part of a write. It is short, since a wipe waits for it."""

    def __init__(self, db: Database) -> None:
        self._db, self._lock, self._depth = db, threading.RLock(), 0

    def __enter__(self) -> None:
        self._lock.acquire()
        self._depth += 1
        if self._depth == 1:
            self._db.run("BEGIN")

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        try:
            if not self._depth:
                self._db.conn.rollback()
        finally:
            self._lock.release()


class ReadOnlyArchive(SqliteArchive):
    def __init__(self, path: Path) -> None:
        self._db = cast(Writer, Database(path, read_only=True))
        SegmentedArchive.__init__(self, _ReadTransaction(self._db), SqliteSegments(self._db))

    def writing(self) -> AbstractContextManager[None]:  # type: ignore[override]
        raise InvalidInput("a read cannot write to the archive")

    def close(self) -> None:
        self._db.close()
