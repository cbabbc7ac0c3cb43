"""Read-only connections to one SQLite file. A few stay open between reads, with their statements and pages."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from memfold.engine.sqlite.database import Database

_MOST_IDLE = 2


class Readers:
    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._idle: list[Database] = []
        self._closed = False

    @contextmanager
    def reading(self) -> Iterator[Database]:
        """The file as it is now, whatever is written meanwhile. It waits for no writer."""
        with self._lock:
            db = self._idle.pop() if self._idle else Database(self._path, read_only=True)
        try:
            db.run("BEGIN")
            yield db
        finally:
            db.conn.rollback()
            with self._lock:
                if self._closed or len(self._idle) >= _MOST_IDLE:
                    db.close()
                else:
                    self._idle.append(db)

    def close(self) -> None:
        """One that is in use is closed when its read ends."""
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().close()
