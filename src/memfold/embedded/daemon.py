"""The background process of an embedded store. It reads its orders from stdin, and answers on stdout when ready."""

import fcntl
import json
import os
import signal
import sys
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import msgspec

from memfold import service
from memfold.embedded import CLIENTS, RUNNING, locked
from memfold.embedded.server import Server, socket_path
from memfold.engine.errors import MemfoldError
from memfold.engine.settings import Settings
from memfold.engine.worker import Worker

_OPTIONS = ["--appendonly", "yes", "--auto-aof-rewrite-min-size", "16mb"]
_STALLED_AFTER = 8


class Daemon:
    def __init__(self, order: dict[str, Any], stack: ExitStack) -> None:
        self._folder, self._stack = Path(order["folder"]), stack
        settings = msgspec.convert(order["settings"], Settings)
        self._worker: Worker = service.make_worker(settings, self._folder)
        running = stack.enter_context(locked(self._folder / RUNNING, fcntl.LOCK_EX))
        running.truncate(0)
        running.write(json.dumps(order["settings"]))
        running.flush()
        # The server holds this lock too, so a new one waits for the server of a killed process to leave the files.
        files = stack.enter_context(locked(self._folder / ".server.lock", fcntl.LOCK_EX))
        place = (order["server"], self._folder / "redis", socket_path(self._folder))
        self._start_server = partial(Server, *place, _OPTIONS, [files.fileno()])
        self._server = self._start_server()
        stack.callback(lambda: self._server.stop())

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            await tasks.start(self._worker.run)
            tasks.start_soon(self._keep_server)
            tasks.start_soon(self._until_signal, tasks.cancel_scope)
            _answer(None)
            await anyio.to_thread.run_sync(self._until_unused, abandon_on_cancel=True)
            tasks.cancel_scope.cancel()

    async def _keep_server(self) -> None:
        while True:
            await anyio.to_thread.run_sync(self._server.process.wait, abandon_on_cancel=True)
            self._server.stop()
            self._server = self._start_server()

    async def _until_signal(self, scope: anyio.CancelScope) -> None:
        with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
            await anext(signals)
        scope.cancel()

    def _until_unused(self) -> None:
        """Returns once the last client has gone and the backlog is archived. What stalls stays in the AOF."""
        self._alone = locked(self._folder / CLIENTS, fcntl.LOCK_EX)
        head, deadline = None, 0.0
        with suppress(MemfoldError):
            while waiting := [found for relay in self._worker.relays if (found := relay.unfinished())]:
                if waiting != head:
                    head, deadline = waiting, time.monotonic() + _STALLED_AFTER
                elif time.monotonic() > deadline:
                    return
                time.sleep(0.01)


def _answer(error: MemfoldError | None) -> None:
    os.write(_REPLY, json.dumps([type(error).__name__, str(error)] if error else ["", ""]).encode())
    os.dup2(2, _REPLY)  # The client reads until this end is closed.


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


if __name__ == "__main__":
    order = json.load(sys.stdin)
    if os.fork():  # So that the client has no child to wait for.
        os._exit(0)
    _REPLY = os.dup(1)
    os.dup2(2, 1)
    sys.path += [path for path in (*order["path"], os.getcwd()) if path not in sys.path]
    service.own_process()
    with ExitStack() as stack:
        try:
            daemon = Daemon(order, stack)
            anyio.run(daemon.run)
        except* MemfoldError as group:
            stack.close()
            _answer(_innermost(group))  # type: ignore[arg-type]
    os._exit(0)
