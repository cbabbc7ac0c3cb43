"""The process that a coding agent starts for a hook, and waits for.

It loads only the standard library, and forks a child that loads the rest and does the work. When its time is up it
leaves, and the child goes on.
"""

import gc
import json
import os
import signal
import site
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from memfold.engine.errors import MemfoldError
from memfold.hooks import files, off_record
from memfold.hooks.sdk_runs import started_by_sdk

WAITS = {
    "SessionStart": 8,
    "UserPromptSubmit": 4,
    "SubagentStart": 8,
    "PostToolUseFailure": 4,
    "PreCompact": 2,
    "Stop": 2,
    "SessionEnd": 1,
}
"""The events to install, and the seconds that each may hold up the agent. The first may have to start the store."""
_OTHER_WAIT = 2
_LONGEST_WORK = 900
"""In seconds. A child that hangs must let go of its transcript. If it was only slow, the next one goes on."""
_ONLY_LOGGING = ("PreCompact", "Stop", "SessionEnd")
"""The agent is told nothing at these, so it is no fault if the work takes longer than the wait."""
_FIELDS = ("hook_event_name", "session_id", "transcript_path", "cwd", "source", "prompt", "agent_id", "tool_name")
_LONGEST_FIELD = 4096
"""In characters. The start of a prompt is enough to search by."""
_LONGEST_CALL = 40_000
"""The same for a failed call's input and output, where the line that says what went wrong may come late."""


def run() -> None:
    """It never raises, and prints either a whole answer or nothing."""
    name, client, fault = "hook", "", ""
    signal.signal(signal.SIGALRM, _give_up)
    try:
        drop_python_path()
        signal.alarm(_OTHER_WAIT)
        event = _read(sys.stdin.buffer.read())
        if not event or _stays_out(event.get("transcript_path", "")):
            signal.alarm(0)
            return
        name, client = event["hook_event_name"], _client_of(event)
        signal.alarm(WAITS.get(name, _OTHER_WAIT))
        answer = _ask(event | {"client": client})
        signal.alarm(0)
        fault = answer["fault"]
        if answer["text"]:
            output = {"hookEventName": name, "additionalContext": answer["text"]}
            print(json.dumps({"hookSpecificOutput": output}), flush=True)
    except Exception as error:
        signal.alarm(0)
        if not (isinstance(error, TimeoutError) and name in _ONLY_LOGGING):
            fault = files.fault(name, error)
    _note_run(client, fault)


def _stays_out(transcript: str) -> bool:
    if off_record.asked():
        if transcript:
            off_record.mark(Path(transcript))
        return True
    return started_by_sdk(transcript) or (bool(transcript) and off_record.is_marked(Path(transcript)))


def _note_run(client: str, fault: str) -> None:
    if client:
        with suppress(OSError):
            files.made()
            files.replace(files.last_run(client), fault.encode(errors="replace"))


def drop_python_path() -> None:
    """The agent's folder and variables are its project's, whose modules must not stand in for ours or the daemon's."""
    named = os.environ.pop("PYTHONPATH", "").split(os.pathsep)
    os.environ.pop("PYTHONHOME", None)
    if not (sys.flags.ignore_environment and sys.flags.safe_path):
        theirs = set(map(os.path.abspath, [".", *named]))
        theirs -= {*site.getsitepackages(), site.getusersitepackages(), os.path.dirname(os.__file__)}
        sys.path[:] = [each for each in sys.path if each not in theirs]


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
    texts = {name: text[:_LONGEST_FIELD] for name, text in texts.items()}
    if isinstance(error := given.get("error"), str):
        texts |= {"error": error[:_LONGEST_CALL], "tool_input": json.dumps(given.get("tool_input"))[:_LONGEST_CALL]}
    return {name: text.encode(errors="replace").decode() for name, text in texts.items()}


def _client_of(event: dict[str, str]) -> str:
    """Only Codex has sessions with no transcript. Cursor's runs say nothing of either client."""
    if "workspace" in event:
        return ""
    return "codex" if Path(event.get("transcript_path", "rollout-")).name.startswith("rollout-") else "claude-code"


def _ask(event: dict[str, str]) -> Any:
    answers, answer = os.pipe()
    if os.fork() == 0:
        os.close(answers)
        _work(event, answer)
    os.close(answer)
    with open(answers, "rb") as pipe:
        if not (line := pipe.readline()):
            raise ChildProcessError(f"the hook's work ended with no answer; see {files.log_path()}")
        return json.loads(line)


def _work(event: dict[str, str], answer: int) -> NoReturn:
    """The child's whole life. `answer` is the pipe to the hook."""

    def reply(text: str, fault: str) -> bool:
        try:
            os.write(answer, json.dumps({"text": text, "fault": fault}).encode() + b"\n")
        except OSError:  # The hook's time is up, or it has had its answer.
            if fault:
                _note_run(_client_of(event), fault)
            return False
        return True

    try:
        _leave_the_agent()
        gc.disable()  # Imports make many objects and no garbage.
        import msgspec

        from memfold.hooks import bookmarks, handling
        from memfold.hooks.event import HookEvent

        gc.freeze()
        gc.enable()
        handling.handle(msgspec.convert(event, HookEvent), reply)
        if event["hook_event_name"] == "SessionStart":
            bookmarks.migrate()
    except Exception as error:
        reply("", files.fault(event["hook_event_name"], error))
        if not isinstance(error, MemfoldError | OSError):
            sys.excepthook(type(error), error, error.__traceback__)
    finally:
        os._exit(0)


def _leave_the_agent() -> None:
    """An agent waits until its hook's output is closed, and may kill the hook's process group."""
    os.setsid()
    os.chdir("/")
    nothing = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nothing, stream)
    with suppress(OSError):  # The disk may be full.
        files.made()
        os.dup2(os.open(files.log_path(), os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), 2)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_LONGEST_WORK)
