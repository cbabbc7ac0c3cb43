"""The read process. It has a thread for each channel that the worker opens, and ends when the worker does."""

import os
import socket
import sqlite3
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, cast

from memfold.engine import faults
from memfold.engine.archive.interface import Archive
from memfold.engine.archive.read_only import ReadOnlyArchive
from memfold.engine.errors import MemfoldError, Unavailable
from memfold.engine.fold.file import Opening
from memfold.engine.fold.projection import Layout
from memfold.engine.reads.order import Behind, Order, Release, Result
from memfold.engine.reads.read import Read
from memfold.engine.reads.remote_archive import RemoteArchive
from memfold.engine.settings import Settings
from memfold.engine.sqlite.readers import Readers


class _ShardFiles:
    """All that the process holds of a shard."""

    def __init__(self, archive: Path | None) -> None:
        self.archive = ReadOnlyArchive(archive) if archive else None
        self.reads = 0
        self.released = False
        self._views: dict[str, tuple[Opening, Readers]] = {}

    def readers(self, name: str, opening: Opening) -> Readers:
        if name in self._views and self._views[name][0] != opening:  # The file has been replaced.
            self._views.pop(name)[1].close()
        return self._views.setdefault(name, (opening, Readers(opening.path)))[1]

    def close_if_done(self) -> None:
        if self.released:
            for _, readers in self._views.values():
                readers.close()
            if self.archive and not self.reads:
                self.archive.close()


class Server:
    def __init__(self, settings: Settings, layout: Layout) -> None:
        self._settings, self._layout = settings, layout
        self._lock = threading.Lock()
        self._shards: dict[Path, _ShardFiles] = {}
        self._cache: dict[Any, Any] = {}

    def serve(self, control: socket.socket) -> None:
        """Each message on `control` brings the end of a new channel."""
        with control, suppress(ConnectionError):
            while ends := socket.recv_fds(control, 1, 1)[1]:
                os.set_inheritable(ends[0], False)
                threading.Thread(target=self._serve_channel, args=[Connection(ends[0])], daemon=True).start()

    def _serve_channel(self, channel: Connection) -> None:
        with channel, suppress(EOFError, ConnectionError):
            while True:
                channel.send(self._result(channel.recv(), channel))

    def _result(self, message: Order | Release, channel: Connection) -> Result:
        try:
            return Result(self._read(message, channel) if isinstance(message, Order) else self._release(message))
        except (Behind, MemfoldError, sqlite3.Error) as error:
            return Result(error=error)
        except Exception as error:  # Only here is it known where it was raised.
            faults.warn("read failed", error=faults.describe(error))
            return Result(error=Unavailable(f"the worker could not answer: {faults.describe(error)}"))

    def _read(self, order: Order, channel: Connection) -> Any:
        with self._lock:
            files = self._shards[order.folder] = self._shards.get(order.folder) or _ShardFiles(order.archive)
            views = {name: files.readers(name, opening) for name, opening in order.views.items()}
            files.reads += 1
        try:
            archive = files.archive or cast(Archive, RemoteArchive(channel))
            return order.function(
                Read(self._settings, self._layout, archive, self._cache, order, views), *order.arguments
            )
        finally:
            with self._lock:
                files.reads -= 1
                files.close_if_done()

    def _release(self, release: Release) -> Any:
        with self._lock:
            self._cache = {}
            if files := self._shards.pop(release.folder, None):
                files.released = True
                files.close_if_done()
