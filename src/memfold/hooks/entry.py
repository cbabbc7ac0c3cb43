"""The process that a coding agent starts for a hook, and waits for.

It loads only the standard library and hands the event to the hook server, which has the rest loaded. When its time is
up it leaves, and the server goes on with the work.
"""

import fcntl
import json
import os
import signal
import socket
import sys
import zlib
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import Any

from memfold.hooks import files
from memfold.hooks.sdk_runs import started_by_sdk

WAITS = {"SessionStart": 8, "UserPromptSubmit": 4, "PreCompact": 2, "Stop": 2, "SessionEnd": 1}
"""The events to install, and the seconds that each may hold up the agent. The first may have to start the store."""
_OTHER_WAIT = 2
_FIELDS = ("hook_event_name", "session_id", "transcript_path", "cwd", "source", "prompt")
_LONGEST_FIELD = 4096
"""In characters. A request then fits in the socket's buffer, where it can wait for a server that is still loading."""


def run() -> None:
    """It never raises, and prints either a whole answer or nothing."""
    name, client, fault = "hook", "", ""
    drop_python_path()
    signal.signal(signal.SIGALRM, _give_up)
    try:
        signal.alarm(_OTHER_WAIT)
        event = _read(sys.stdin.buffer.read())
        if not event or started_by_sdk(event.get("transcript_path", "")):
            signal.alarm(0)
            return
        name, client = event["hook_event_name"], _client_of(event)
        signal.alarm(WAITS.get(name, _OTHER_WAIT))
        answer = _ask(event)
        signal.alarm(0)
        fault = answer["fault"]
        if answer["text"]:
            output = {"hookEventName": name, "additionalContext": answer["text"]}
            print(json.dumps({"hookSpecificOutput": output}), flush=True)
    except Exception as error:
        signal.alarm(0)
        fault = files.fault(name, error)
    if client:
        with suppress(OSError):
            files.replace(files.last_run(client), fault.encode(errors="replace"))


def drop_python_path() -> None:
    """The agent's variables are its project's, whose modules must not stand in for those of the processes we start."""
    for name in ("PYTHONPATH", "PYTHONHOME"):
        os.environ.pop(name, None)


def _give_up(*_: object) -> None:
    raise TimeoutError("the agent goes on without an answer, and the transcript is logged later")


def _read(data: bytes) -> dict[str, str] | None:
    """None if the event is of no one project."""
    given = json.loads(data)
    if not isinstance(given, dict):
        raise ValueError("stdin must hold the hook's event, as a JSON object")
    texts = {name: value for name in _FIELDS if isinstance(value := given.get(name), str) and value}
    if isinstance(roots := given.get("workspace_roots"), list):  # Cursor runs Claude Code's hooks, in another folder.
        if len(roots) != 1 or not isinstance(roots[0], str) or not os.path.isabs(roots[0]):
            return None
        texts["cwd"] = texts["workspace"] = os.path.abspath(roots[0])
    if missing := [name for name in ("hook_event_name", "session_id", "cwd") if name not in texts]:
        raise ValueError(f"the event on stdin has no {missing[0]}")
    texts["cwd"] = os.path.abspath(texts["cwd"])
    if "transcript_path" in texts:
        texts["transcript_path"] = os.path.abspath(os.path.expanduser(texts["transcript_path"]))
    return {name: text[:_LONGEST_FIELD].encode(errors="replace").decode() for name, text in texts.items()}


def _client_of(event: dict[str, str]) -> str:
    """Only Codex has sessions with no transcript. Cursor's runs say nothing of either client."""
    if "workspace" in event:
        return ""
    return "codex" if Path(event.get("transcript_path", "rollout-")).name.startswith("rollout-") else "claude-code"


def _ask(event: dict[str, str]) -> Any:
    with _connect() as connection, connection.makefile("rb") as replies:
        connection.sendall(json.dumps({"event": event, "environment": dict(os.environ)}).encode() + b"\n")
        if not (reply := replies.readline()):
            raise ConnectionError(f"the hook server gave no answer; see {files.log_path()}")
        return json.loads(reply)


@contextmanager
def door() -> Iterator[None]:
    """Held to connect to a server, to start one and to end one, so that no request goes to one that is leaving."""
    with (files.made() / "server.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _connect() -> socket.socket:
    """Each installation has a server of its own, so after an upgrade the old one is left to go idle."""
    installation = f"{sys.executable} {__file__} {os.stat(__file__).st_ctime_ns}"
    address = f"{zlib.crc32(os.fsencode(installation)):08x}.sock"
    connection = socket.socket(socket.AF_UNIX)
    with door(), chdir(files.folder()):  # A socket's whole path may be too long.
        try:
            connection.connect(address)
        except (FileNotFoundError, ConnectionRefusedError):
            _start_server(address)
            connection.connect(address)
    return connection


def _start_server(address: str) -> None:
    """It inherits a socket that already listens, so nobody has to wait for it to be ready."""
    import subprocess

    Path(address).unlink(missing_ok=True)
    with socket.socket(socket.AF_UNIX) as listener, files.log_path().open("a") as log:
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        command = [sys.executable, "-P", "-m", "memfold.hooks.server", os.path.abspath(address)]
        subprocess.Popen(command, stdin=listener.fileno(), stdout=log, stderr=log, start_new_session=True)


def dismiss_servers() -> None:
    """A server leaves when its socket has gone."""
    for address in files.folder().glob("*.sock"):
        address.unlink(missing_ok=True)
