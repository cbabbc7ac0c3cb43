"""The file locks by which a store's processes know of each other. The system lets go of them when a process dies."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from memfold.engine import private

CLIENTS = ".clients.lock"
"""Shared by every client. Its time of change is when the store was last used."""
DOOR = ".starting.lock"
"""Held to join, start or stop the store, and to look at CLIENTS, so that nobody acts on a count that has changed."""
RUNNING = ".running.lock"
"""Held by the daemon. Its text is the daemon's order."""
FINISHING = ".finishing.lock"
"""Held by the daemon while it has no client, and stays only for model work."""
WAITING = ".waiting.lock"
"""Shared by those who wait for the daemon to leave, which then does not linger."""
SERVER = ".server.lock"
"""Held by the server too, so a new one waits for the server of a killed daemon to leave the files."""


class Lock:
    """It stays with its file when the folder is moved, and makes no new file in a folder that is being deleted."""

    def __init__(self, path: Path) -> None:
        self.path, self.file = path, private.open_file(path, "a+")
        self._identity = os.fstat(self.file.fileno())

    def take(self) -> None:
        fcntl.flock(self.file, fcntl.LOCK_EX)

    def share(self) -> None:
        """This lasts until the lock is closed, here and in every forked child."""
        fcntl.flock(self.file, fcntl.LOCK_SH)

    def try_to_take(self) -> bool:
        try:
            fcntl.flock(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def release(self) -> None:
        """Unlike closing, this also lets go for a child that another thread has forked meanwhile."""
        fcntl.flock(self.file, fcntl.LOCK_UN)

    @contextmanager
    def if_free(self) -> Iterator[bool]:
        try:
            yield self.try_to_take()
        finally:
            self.release()

    def held_by_another(self) -> bool:
        with self.if_free() as taken:
            return not taken

    def touch(self) -> None:
        os.utime(self.file.fileno())

    def touched(self) -> float:
        return os.fstat(self.file.fileno()).st_mtime

    def in_place(self) -> bool:
        """Whether its path still leads to this very file."""
        try:
            return os.path.samestat(os.stat(self.path), self._identity)
        except (FileNotFoundError, NotADirectoryError):
            return False

    def close(self) -> None:
        self.file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def held(path: Path) -> bool:
    with Lock(path) as lock:
        return lock.held_by_another()
