"""A store in a folder: one background process runs a real server and the worker, for as long as it has clients.

Each client holds a shared lock on a file. The process waits for the exclusive lock, which it gets when the last
client has closed or died.
"""

import fcntl
import json
import subprocess
import sys
import time
import warnings
from pathlib import Path
from typing import IO

import msgspec

from memfold.embedded.server import answers, find_server, socket_path
from memfold.engine import errors
from memfold.engine.errors import StoreError
from memfold.engine.settings import CLIENT_SETTINGS, Settings

CLIENTS, RUNNING = ".clients.lock", ".running.lock"
_LONGEST_STOP = 30


def locked(path: Path, mode: int) -> IO[str]:
    """The lock lasts until the file is closed, here and in every forked child."""
    file = path.open("a+")
    try:
        fcntl.flock(file, mode)
    except OSError:
        file.close()
        raise
    return file


def _held(path: Path) -> bool:
    try:
        locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB).close()
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False


class Embedded:
    def __init__(self, settings: Settings) -> None:
        self.folder = Path(settings.store).expanduser().resolve()
        self.url = f"unix://{socket_path(self.folder)}"
        self._settings = msgspec.structs.replace(settings, store=self.url, rewrite_aof=True)
        self.new = not self.folder.exists()
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._lease = locked(self.folder / CLIENTS, fcntl.LOCK_SH)
        except OSError as error:
            raise StoreError(f"cannot keep a store in {self.folder}: {error.strerror}") from None
        try:
            if not self.start():
                self._compare_settings()
        except BaseException:
            self._lease.close()
            raise

    def start(self) -> bool:
        """False if it was running already."""
        if self._lease.closed or not self.folder.is_dir():
            return False
        with locked(self.folder / ".starting.lock", fcntl.LOCK_EX):
            deadline = time.monotonic() + self._settings.timeout
            while _held(self.folder / RUNNING):  # If its server has died, it starts another.
                if answers(socket_path(self.folder)) or time.monotonic() > deadline:
                    return False
                time.sleep(0.02)
            order = {"settings": self._settings, "folder": str(self.folder), "server": find_server(), "path": sys.path}
            with (self.folder / "worker.log").open("w") as log:
                done = subprocess.run(
                    [sys.executable, "-P", "-m", "memfold.embedded.daemon"],
                    input=msgspec.json.encode(order),
                    stdout=subprocess.PIPE,
                    stderr=log,
                    start_new_session=True,
                    check=False,
                )
            if not done.stdout:
                raise StoreError(f"the store did not start; see {log.name}")
            failure, message = json.loads(done.stdout)
            if failure:
                raise errors.by_name(failure)(message)
        return True

    def _compare_settings(self) -> None:
        running = json.loads((self.folder / RUNNING).read_text() or "{}")
        wanted, default = (json.loads(msgspec.json.encode(s)) for s in (self._settings, Settings()))
        names = [n for n in wanted if n not in CLIENT_SETTINGS and default[n] != wanted[n] != running.get(n)]
        if names:
            message = (
                f"{self.folder} is already open with other settings for {', '.join(names)}, and those stay in force"
            )
            warnings.warn(message, stacklevel=5)

    def close(self) -> None:
        """The last client waits until all is archived and the files are closed."""
        if self._lease.closed:
            return
        self._lease.close()
        deadline = time.monotonic() + _LONGEST_STOP
        while _held(self.folder / RUNNING) and not self._has_clients() and time.monotonic() < deadline:
            time.sleep(0.01)

    def _has_clients(self) -> bool:
        """While the process stops it holds the exclusive lock itself, and then not even a shared one can be had."""
        try:
            locked(self.folder / CLIENTS, fcntl.LOCK_SH | fcntl.LOCK_NB).close()
            shared = _held(self.folder / CLIENTS)
            locked(self.folder / CLIENTS, fcntl.LOCK_SH | fcntl.LOCK_NB).close()
        except OSError:
            return False
        return shared
