"""Codex rewinds a thread by starting another rollout file, whose header says where it cuts an earlier one.

The first file's name ends with the thread's id. A later one's ends with that id, "_" and an id of its own, and those
sort by time.
"""

import glob
import json
from contextlib import suppress
from pathlib import Path

from memfold.replay.transcripts.found import Row, part

_ARCHIVES = ("sessions", "archived_sessions")
_LONGEST_HEADER = 1_000_000


def is_revert(header: Row, path: str) -> bool:
    """A fork has a `history_base` too, but it is a thread of its own."""
    base = part(header, "history_base")
    return bool(base) and (base.get("thread_id") == header.get("id") or f"{header.get('id')}_" in Path(path).name)


def files_of(thread: str, beside: str) -> list[Path]:
    """A thread's rollouts in that file's folder or its Codex home, the oldest first."""
    folder, name = Path(beside).absolute().parent, f"*{glob.escape(thread)}*.jsonl"
    home = next((each.parent for each in (folder, *folder.parents) if each.name in _ARCHIVES), None)
    places = [folder, *(home.glob("sessions/*/*/*/") if home else ()), *([home / _ARCHIVES[1]] if home else ())]
    found = {path for place in dict.fromkeys(places) for path in place.glob(name)} if "/" not in thread else set()
    own = [path for path in found if _header(path).get("id") == thread]
    return sorted(own, key=lambda path: (path.stem.rpartition(thread)[2], path.name))


def standing_lines(thread: str, beside: str) -> dict[Path, int]:
    """For each of the thread's rollouts that a later one has cut, how many of its lines are still in the thread."""
    files, cut = files_of(thread, beside), dict[Path, int]()
    for index, path in enumerate(files):
        if not is_revert(header := _header(path), str(path)):
            continue
        base, earlier = part(header, "history_base"), files[:index]
        named = [n for n, each in enumerate(earlier) if each.stem.endswith(str(base.get("thread_id")))]
        if named and isinstance(offset := base.get("end_byte_offset"), int):
            cut |= dict.fromkeys(earlier[named[0] + 1 :], 0)
            cut[earlier[named[0]]] = _lines_before(earlier[named[0]], offset)
    return cut


def _lines_before(path: Path, offset: int) -> int:
    lines = 0
    with path.open("rb") as file:
        while file.tell() < offset and file.readline():
            lines += 1
    return lines


def _header(path: Path) -> Row:
    with suppress(OSError, ValueError, RecursionError), path.open("rb") as file:
        if isinstance(row := json.loads(file.readline(_LONGEST_HEADER)), dict):
            return part(row, "payload")
    return {}
