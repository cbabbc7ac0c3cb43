"""The background process of an embedded store. It reads its order from stdin, and answers on stdout when ready.

The main thread only watches, so it can stop the store whatever the worker's threads are stuck in.
"""

import json
import os
import signal
import sqlite3
import sys
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NoReturn

import msgspec
import structlog
from anyio.from_thread import start_blocking_portal

from memfold import worker as service
from memfold.embedded import hangs
from memfold.embedded.backlog import Backlog, backlog_of
from memfold.embedded.locks import CLIENTS, DOOR, FINISHING, RUNNING, SERVER, WAITING, Lock
from memfold.embedded.order import Order, installed_release
from memfold.embedded.server import Server, socket_path
from memfold.engine.archive.backup import ARCHIVE
from memfold.engine.errors import MemfoldError

logger = structlog.get_logger()

_OPTIONS = ["--appendonly", "yes", "--auto-aof-rewrite-min-size", "16mb"]
_HERE = Path()
"""The store's folder, which is the working folder: the worker's paths follow it if it is moved."""

# All in seconds.
_POLL = 0.05
"""The most that this adds to a `close()`, against what an idle store costs."""
_LOOK_AT_BACKLOG = 2
"""While there are clients, a look is only for the log."""
_STALLED_AFTER = 8
"""Many times what the largest batch takes."""
_LONGEST_STOP = 10
"""For the batch in hand and closing the files. Being cut short loses nothing: the next start does it again."""
_FROZEN_AFTER = 30
"""Longer than a stop, and than any one call that holds the interpreter lock for good reason."""


class Daemon:
    def __init__(self, folder: Path, program: str, order: Order, worker: service.ShippedWorker) -> None:
        self._folder, self._program, self._order, self._worker = folder, program, order, worker
        self._address = socket_path(folder)
        self._clients, self._door = Lock(folder / CLIENTS), Lock(folder / DOOR)
        self._running, self._finishing = Lock(folder / RUNNING), Lock(folder / FINISHING)
        self._servers_files, self._waiting = Lock(folder / SERVER), Lock(folder / WAITING)
        self._server: Server | None = None
        self._worker_stack = ExitStack()
        self._signalled = False
        self._files: set[Path] = set()
        self._backlog, self._stalled = Backlog(), False
        self._last_look = self._last_headway = self._last_client = time.monotonic()
        self._last_use = time.time()

    def start(self) -> None:
        self._running.take()
        self._running.file.truncate(0)
        self._running.file.write(msgspec.json.encode(self._order).decode())
        self._running.file.flush()
        self._servers_files.take()
        self._start_server()
        portal = self._worker_stack.enter_context(start_blocking_portal())
        self._working, _ = portal.start_task(self._worker.run)
        self._worker_stack.callback(self._working.cancel)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)

    def _on_signal(self, *_: object) -> None:
        self._signalled = True

    def _start_server(self) -> None:
        hangs.exit_after(self._order.longest_start)
        self._stop_server()
        address = socket_path(self._folder)  # This also makes the socket's folder, if that has been removed.
        holding = [self._servers_files.file.fileno()]
        self._server = Server(self._program, self._folder / "redis", address, _OPTIONS, holding)

    def _stop_server(self) -> None:
        if self._server:
            self._server.stop()

    def watch(self) -> None:
        """Returns when it is time to stop."""
        while not self._signalled:
            if missing := self._missing():
                _log("stopping, since the store's files were moved or deleted while it was open", path=str(missing))
                return
            if self._working.done():
                _log("stopping, since the worker has failed", error=str(self._working.exception()))
                return
            if not self._server or self._server.process.poll() is not None or not self._address.exists():
                _log("the server has ended or lost its socket; starting it again")
                self._start_server()
            hangs.exit_after(_FROZEN_AFTER)
            if self._may_leave():
                return
            time.sleep(_POLL)

    def _missing(self) -> Path | None:
        """A file that is deleted while open still takes writes, and they are lost."""
        if not self._clients.in_place():
            return self._folder
        self._files.update(_HERE.glob(f"shard-*/{ARCHIVE}"), _HERE.glob("redis/appendonlydir"))
        return next((self._folder / file for file in self._files if not file.exists()), None)

    def _may_leave(self) -> bool:
        """If so, the door stays shut until this process has ended."""
        with self._door.if_free() as taken:
            if not taken:
                return False
            alone = not self._is_wanted()
        if alone or time.monotonic() - self._last_look > _LOOK_AT_BACKLOG:
            self._look_at_backlog()
        if not alone or self._has_reason_to_stay() or not self._door.try_to_take():
            return False
        # A client may have come, and even written and gone, since the last look.
        if not self._is_wanted():
            self._look_at_backlog()
            if not self._has_reason_to_stay():
                if self._backlog.model_work:
                    _log("out of time for model work; it goes on when the store is next open")
                return True
        self._door.release()
        return False

    def _is_wanted(self) -> bool:
        """Whether it has a client, or lingers for the next. The wall clock also counts the time of a laptop's sleep."""
        if self._clients.held_by_another():
            self._finishing.release()
            self._last_client, self._last_use = time.monotonic(), time.time()
            return True
        idle = time.time() - max(self._last_use, self._clients.touched())
        return abs(idle) < self._order.settings.linger and not self._waiting.held_by_another()

    def _look_at_backlog(self) -> None:
        before, self._last_look = self._backlog, time.monotonic()
        with suppress(sqlite3.Error):  # A damaged view is the worker's to mend, and no reason to stop.
            self._backlog = Backlog()
            self._backlog = backlog_of(self._worker)
        if not self._backlog.unarchived or self._backlog != before:
            self._last_headway, self._stalled = self._last_look, False
        elif not self._stalled and self._last_look - self._last_headway > _STALLED_AFTER:
            self._stalled = True
            _log(f"the worker has made no headway for {_STALLED_AFTER} s", threads=hangs.whereabouts())

    def _has_reason_to_stay(self) -> bool:
        """What is left unarchived stays in the AOF. The limit on model work lets a call in flight run its course."""
        if self._backlog.unarchived:
            return not self._stalled
        if self._backlog.model_work and time.monotonic() - self._last_client < self._order.settings.model_timeout:
            self._finishing.try_to_take()
            return True
        return False

    def stop(self) -> None:
        hangs.exit_after(_FROZEN_AFTER)
        limit = threading.Timer(_LONGEST_STOP, self._abandon_worker)
        limit.start()
        try:
            self._worker_stack.close()
        finally:
            limit.cancel()
            self._stop_server()

    def _abandon_worker(self) -> NoReturn:
        _log(f"the worker did not stop within {_LONGEST_STOP} s; leaving without it", threads=hangs.whereabouts())
        self._stop_server()
        os._exit(1)


def _log(event: str, **fields: object) -> None:
    with suppress(OSError):  # The disk may be full.
        logger.warning(event, **fields)


def _answer(reply: int, error: MemfoldError | None) -> None:
    with suppress(BrokenPipeError):  # The client has died, which is found out like any other's death.
        os.write(reply, json.dumps([type(error).__name__, str(error)] if error else ["", ""]).encode())
    os.close(reply)


def main() -> NoReturn:
    order = msgspec.json.decode(sys.stdin.buffer.read(), type=Order)
    order = msgspec.structs.replace(order, release=installed_release())
    if os.fork():  # So that the client has no child to wait for.
        os._exit(0)
    reply = os.dup(1)
    os.dup2(2, 1)
    sys.path += [path for path in order.path if path not in sys.path]
    service.own_process()
    hangs.exit_after(order.longest_start)
    folder, daemon = Path(sys.argv[1]), None
    try:
        worker = service.make_worker(order.settings, _HERE)  # It imports from the client's working folder.
        os.chdir(folder)
        worker.fork_reads(closing=[reply])  # Before the locks, which the read process must not hold.
        (daemon := Daemon(folder, sys.argv[2], order, worker)).start()
    except MemfoldError as error:
        if daemon:
            daemon.stop()
        _answer(reply, error)
        os._exit(1)
    _answer(reply, None)
    try:
        daemon.watch()
    except MemfoldError as error:
        _log("stopping", error=str(error))
    daemon.stop()
    os._exit(0)  # Without waiting for a thread that is still in a model call.


if __name__ == "__main__":
    main()
