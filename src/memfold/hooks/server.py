"""The hook server: memfold, already imported. It keeps nothing, and forks a child for each hook.

Its stdin is the socket to listen on, and its argument is that socket's path.
"""

import json
import os
import select
import signal
import socket
import sys
import time
import traceback
from contextlib import suppress
from pathlib import Path

import msgspec

from memfold.engine.errors import MemfoldError
from memfold.hooks import bookmarks, entry, files
from memfold.hooks.handling import HookEvent, handle

# All in seconds.
_IDLE = 1800
_POLL = 0.5
_LONGEST_HOOK = 900
"""A child that hangs must let go of its transcript. One that was only slow loses nothing: the next goes on."""


def _serve(connection: socket.socket) -> None:
    def reply(text: str, fault: str) -> bool:
        try:
            connection.sendall(json.dumps({"text": text, "fault": fault}).encode() + b"\n")
        except OSError:  # The hook's time is up, or it has had its answer.
            return False
        return True

    name = "hook"
    try:
        request = json.loads(connection.makefile("rb").readline())
        os.environ.clear()
        os.environ.update(request["environment"])
        event = msgspec.convert(request["event"], HookEvent)
        name = event.name
        handle(event, reply)
    except Exception as error:
        reply("", files.fault(name, error))
        if not isinstance(error, MemfoldError | OSError):
            files.log(traceback.format_exc())


def _accept(listener: socket.socket, timeout: float) -> bool:
    if not select.select([listener], [], [], timeout)[0]:
        return False
    with listener.accept()[0] as connection:
        if os.fork() == 0:
            try:
                listener.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                signal.alarm(_LONGEST_HOOK)
                _serve(connection)
            finally:
                os._exit(0)
    return True


def main() -> None:
    address, listener = Path(sys.argv[1]), socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # So that children need not be waited for.
    with suppress(OSError):
        bookmarks.migrate()
    with suppress(FileNotFoundError):
        own, last = address.stat(), time.monotonic()
        while os.path.samestat(address.stat(), own):
            if _accept(listener, _POLL):
                last = time.monotonic()
            elif time.monotonic() - last > _IDLE:
                with entry.door():
                    address.unlink()
    while _accept(listener, 0):
        pass


if __name__ == "__main__":
    main()
