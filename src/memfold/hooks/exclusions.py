"""Until when each folder was excluded, so that hooks never log what was said there in that time."""

import os
from contextlib import suppress
from pathlib import Path

from memfold.embedded import projects
from memfold.engine import times
from memfold.engine.events import fingerprint
from memfold.hooks import files


def _record(folder: Path) -> Path:
    """It lies beside the list of exclusions, and so outlasts the hooks' state."""
    return projects.exclusion_list().with_name("excluded-until") / fingerprint(os.fsencode(folder)).hex()


def note(folder: Path) -> None:
    """This folder of the list has been excluded until now. Hooks note it too, since the list can be edited."""
    (record := _record(folder)).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    files.replace(record, b"%d" % times.now())


def until(folder: str) -> int:
    """When the folder's project was last excluded: 0 if it never was, and `NEVER` if it still is."""
    if projects.excluded_by(folder):
        return times.NEVER
    last = 0
    for each in projects.enclosing(folder):
        with suppress(FileNotFoundError):
            last = max(last, int(_record(each).read_bytes()))
    return last


def covers(until: int, said_at: int | None) -> bool:
    """A row with no time, or dated only to the second in which it ended, is left to its transcript's bookmark."""
    if said_at is None:
        return until == times.NEVER
    return said_at + (0 if said_at % times.SECOND else times.SECOND) < until
