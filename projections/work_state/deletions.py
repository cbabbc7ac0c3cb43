"""Which files a call deletes, so that one that was made and deleted again is not told as an output."""

import re
import shlex
from contextlib import suppress
from fnmatch import fnmatchcase
from posixpath import normpath

from memfold.engine.formats.messages import Call
from memfold.projections.reading.records import places

_DELETING_TOOL = re.compile(r"(?i)delete|remove|unlink|trash")
_PATCH = re.compile(r"(?m)^\*\*\* Delete File: (.+)")
_COMMAND = re.compile(r"(?m)(?:^|[;&|] *)(?:sudo |git )?(?:rm|unlink) ([^;&|>\n]+)")
_MOST, _LONGEST, _SCANNED = 20, 300, 4000


def deleted_by(call: Call) -> list[str]:
    """Paths as the call gives them: perhaps relative, of a folder, or with wildcards."""
    arguments = call.arguments if isinstance(call.arguments, dict) else {"input": call.arguments}
    if _DELETING_TOOL.search(call.name):
        return places(arguments)[:_MOST]
    found = _PATCH.findall(str(arguments.get("input", ""))[:_SCANNED])
    command = arguments.get("command", arguments.get("cmd", ""))
    if isinstance(command, list) and command:  # A program with its arguments, or a shell with its script.
        command = f"{' '.join(map(str, command))}\n{command[-1]}"
    for rest in _COMMAND.findall(str(command)[:_SCANNED].partition("<<")[0]):
        with suppress(ValueError):
            words = shlex.split(rest)
            found += [] if "--cached" in words else [word for word in words if not word.startswith("-")]
    return [path for path in found if len(path) <= _LONGEST][:_MOST]


def covers(deleted: str, path: str) -> bool:
    """Whether deleting one takes the other. A relative name may be of any folder, unless it starts with a wildcard."""
    wanted, parts = normpath(deleted).split("/"), normpath(path).split("/")
    if deleted.startswith("/") and not path.startswith("/"):
        return wanted[-len(parts) :] == parts
    anywhere = path.startswith("/") and wanted[0][:1] not in ("", "*")
    starts = range(len(parts) - len(wanted) + 1)
    return any(all(map(fnmatchcase, parts[start:], wanted)) for start in (starts if anywhere else starts[:1]))
