"""What `memfold doctor` says of the hooks."""

import shlex
import shutil
from collections.abc import Iterator
from datetime import datetime

from memfold.client.doctor import Finding
from memfold.engine.errors import MemfoldError
from memfold.hooks import configuration, files


def examine() -> Iterator[Finding]:
    """Hooks are no part of a store, so what is wrong with them is a warning."""
    found = [finding for name in configuration.CLIENTS if (finding := _of_client(name))]
    yield from found or [Finding("hooks", "ok", "none installed; `memfold install` gives a coding agent a memory")]


def _of_client(name: str) -> Finding | None:
    client, again = configuration.client_named(name), f"run `memfold install {name}`"
    try:
        commands = configuration.installed_hooks(client)
        switch = configuration.switched_off(client) if commands else ""
    except MemfoldError as error:
        return Finding("hooks", "warning", f"{name}: {error}", f"then {again}")
    if not commands:
        return None
    if switch:
        return Finding("hooks", "warning", f"{name}: installed, but turned off by {switch}", "take that setting out")
    if missing := [event for event in client.events if event not in commands]:
        return Finding("hooks", "warning", f"{name}: installed, but not for {', '.join(missing)}", again)
    for program in {shlex.split(command)[0] for command in commands.values()}:
        if not shutil.which(program):
            return Finding("hooks", "warning", f"{name}: installed, but {program} has gone", again)
    if any("-P" in (words := shlex.split(command)) and "-E" not in words for command in commands.values()):
        return Finding("hooks", "warning", f"{name}: installed, but a project's PYTHONPATH can reach the hooks", again)
    if not (last := files.last_run(name)).exists():
        mend = f"start a session of {client.title}" + (", and trust the hooks in its /hooks" if name == "codex" else "")
        return Finding("hooks", "warning", f"{name}: installed, and never ran", mend)
    ran = f"{name}: installed, last ran {datetime.fromtimestamp(last.stat().st_mtime).astimezone():%Y-%m-%d %H:%M:%S}"
    if fault := last.read_text("utf-8"):
        return Finding("hooks", "warning", f"{ran}, with {fault}", f"see {files.log_path()}")
    return Finding("hooks", "ok", ran)
