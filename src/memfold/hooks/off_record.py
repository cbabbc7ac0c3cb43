"""Runs that the user keeps out of memory with a variable. Hooks load this, so it needs only the standard library.

Such a run's transcript is marked, since it may be resumed, forked or imported when the variable is no longer set.
"""

import os
import re
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path

from memfold.embedded.projects import user_settings

VARIABLE = "MEMFOLD_OFF"
_ROW_ID = re.compile(rb'"uuid": ?"([\w-]+)"')


def asked() -> bool:
    return os.environ.get(VARIABLE, "").strip().lower() not in ("", "0", "false", "no")


def _marks(folder: Path) -> Path:
    """An empty file for each such transcript of the folder. Beside the settings, they outlast the hooks' state."""
    name = blake2b(os.fsencode(os.path.realpath(folder)), digest_size=8).hexdigest()
    return user_settings().with_name("off-record") / name


def mark(transcript: Path) -> None:
    (marks := _marks(transcript.parent)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    marks.mkdir(mode=0o700, exist_ok=True)
    (marks / transcript.name).touch(0o600)


def is_marked(transcript: Path) -> bool:
    """A sub-agent's transcript in Claude Code's SESSION/subagents counts as its session's."""
    if transcript.parent.name == "subagents":
        transcript = transcript.parent.parent.with_suffix(".jsonl")
    return (_marks(transcript.parent) / transcript.name).exists()


def copied_rows(transcript: Path, since: float) -> set[str]:
    """The ids that a Claude Code fork may have copied from marked transcripts, for rows no older than `since`."""
    found: set[str] = set()
    for each in _marks(transcript.parent).glob("*"):
        with suppress(FileNotFoundError):
            if (source := transcript.with_name(each.name)).stat().st_mtime >= since - 1:
                with source.open("rb") as file:
                    found.update(id.decode() for line in file for id in _ROW_ID.findall(line))
    return found
