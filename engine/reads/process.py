"""The worker's end of its read process. The two start together, and when either ends, so does the other."""

import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from memfold.engine import allocator
from memfold.engine.archive.interface import Archive
from memfold.engine.errors import Unavailable
from memfold.engine.reads.order import Order, Release
from memfold.engine.reads.remote_archive import ArchiveCall
from memfold.engine.reads.server import Server

_MOST_IDLE_CHANNELS = 8
_FROZEN_AFTER = 30
"""In seconds of CPU, during which one thread has kept the interpreter, as a runaway regular expression does."""


def _end_if_frozen() -> None:
    """The timer's signal ends the process, and needs no interpreter for that."""
    while True:
        signal.setitimer(signal.ITIMER_VIRTUAL, _FROZEN_AFTER)
        time.sleep(_FROZEN_AFTER / 10)


class ReadProcess:
    """Unless it is forked, its server is a thread of this process, as for a worker inside another program."""

    def __init__(self, server: Server) -> None:
        self._server, self._lock = server, threading.Lock()
        self._control, self._servers_end = socket.socketpair()
        self._idle: list[Connection] = []
        self._stopped = False
        self.pid: int | None = None

    def fork(self, closing: Iterable[int]) -> None:
        """Call it before this process has a thread, a lock or an open store. The child shares all that is imported.

        It closes the file descriptors `closing`.
        """
        if pid := os.fork():
            self.pid = pid
            return self._servers_end.close()
        try:
            for descriptor in (self._control.detach(), *closing):
                os.close(descriptor)
            for number in (signal.SIGINT, signal.SIGTERM):  # A terminal or a supervisor may signal the whole group.
                signal.signal(number, signal.SIG_IGN)
            threading.Thread(target=_end_if_frozen, daemon=True).start()
            allocator.keep_small()
            self._server.serve(self._servers_end)
        finally:
            os._exit(0)

    @contextmanager
    def running(self, on_death: Callable[[], None]) -> Iterator[None]:
        if self.pid:
            threading.Thread(target=self._watch, args=[on_death], daemon=True).start()
        else:
            threading.Thread(target=self._server.serve, args=[self._servers_end], daemon=True).start()
        try:
            yield
        finally:
            self._stop()

    def _watch(self, on_death: Callable[[], None]) -> None:
        with suppress(OSError):
            self._control.recv(1)  # Nothing is sent this way.
        if not self._stopped:
            on_death()

    def _stop(self) -> None:
        with self._lock:
            self._stopped = True
            while self._idle:
                self._idle.pop().close()
            self._control.close()
        if self.pid:  # It writes nothing, so nothing is lost, and it may be stuck in a user's query.
            os.kill(self.pid, signal.SIGKILL)
            os.waitpid(self.pid, 0)

    def run(self, order: Order, archive: Archive) -> Any:
        """Returns the result of the order's function, or raises its error."""
        with self._channel() as channel:
            channel.send(order)
            while isinstance(reply := channel.recv(), ArchiveCall):
                channel.send(reply.result(archive))
        return reply.unwrap()

    def release(self, folder: Path) -> None:
        """Afterwards it holds nothing of the shard in this folder, but for reads that are under way."""
        with suppress(Unavailable), self._channel() as channel:  # A process that has ended holds nothing.
            channel.send(Release(folder))
            channel.recv()

    @contextmanager
    def _channel(self) -> Iterator[Connection]:
        try:
            with self._lock:
                channel = self._idle.pop() if self._idle else self._open_channel()
            yield channel
        except (EOFError, OSError) as error:
            raise Unavailable(f"the worker's read process does not answer: {error or 'it has ended'}") from None
        with self._lock:
            if self._stopped or len(self._idle) >= _MOST_IDLE_CHANNELS:
                channel.close()
            else:
                self._idle.append(channel)

    def _open_channel(self) -> Connection:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            socket.send_fds(self._control, [b"+"], [theirs.fileno()])
            return Connection(ours.detach())
