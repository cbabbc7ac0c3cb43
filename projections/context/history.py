"""What a scope's digest has said, and from when to when. The archive keeps it.

A reader takes from it the briefing as it was when its session began. So every process gets the same front, no session's
keys quote another session, and a removal has one key to change.
"""

from collections.abc import Callable, Sequence

import msgspec

from memfold.engine import codec, times
from memfold.engine.archive.interface import Archive, Item
from memfold.engine.events import Source, fingerprint
from memfold.engine.fold.projection import Fold
from memfold.engine.times import NEVER
from memfold.projections.line import Line
from memfold.projections.results import Block, History, Published

_MOST_ENDED = 200
"""With more, the older half leaves Redis, and a session that began before it gets a later briefing."""
_STATE = "state"


class _State(msgspec.Struct):
    """`newest` is the latest log time of a line so far, and Redis gets what was published at or after `start`."""

    newest: int = -NEVER
    start: int = -NEVER


def bare(line: Line) -> Line:
    """A context shows no sources, so it gets only their sessions, which choosing among lines needs."""
    sources = (Source(line.sources[0].session, ""),)
    return msgspec.structs.replace(line, sources=sources, origin="", logged=0, quotes=line.named)


def _name(place: str, line: Line) -> str:
    return fingerprint(place, line.section, line.text, line.day, line.sources[0].session).hex()


def _item(entry: Published) -> Item:
    key, session = f"{_name(entry.place, entry.line)} {entry.since}", entry.line.sources[0].session
    return Item(key, codec.freeze(entry), session, seq=entry.until)


def _entries(archive: Archive, scope_id: int, since: int) -> list[Published]:
    found = archive.items("published", scope_id, since=since)
    return [codec.thaw(item.data, Published) for item in found if item.key != _STATE]


def for_readers(published: History) -> History:
    ordered = sorted(published.entries, key=lambda entry: (entry.line.time, entry.line.weight, entry.line.text))
    return History(tuple(msgspec.structs.replace(entry, line=bare(entry.line)) for entry in ordered), published.start)


def update(fold: Fold, current: Sequence[Block]) -> tuple[History, list[Item]]:
    """With what has come and gone, and the items that record that. Times are those of Redis's log, not the worker's."""
    archive, now = fold.archive, times.now()
    stored = archive.item("published", fold.scope_id, _STATE)
    state = codec.thaw(stored.data, _State) if stored else _State()
    wanted = {_name(block.heading, line): (block.heading, line) for block in current for line in block.lines}
    entries, changed = _entries(archive, fold.scope_id, state.start), []
    for index, entry in enumerate(entries):
        if entry.until == NEVER and not wanted.pop(_name(entry.place, entry.line), None):
            entries[index] = msgspec.structs.replace(entry, until=now)
            changed.append(entries[index])
    # A new line counts from its own event, since a session may have begun between that and now.
    new = [
        Published(place, line, line.logged if line.logged > state.newest else now) for place, line in wanted.values()
    ]
    if not changed and not new:
        return History(tuple(entries), state.start), []
    state.newest = max([state.newest, *(entry.line.logged for entry in new)])
    if len(ends := sorted(entry.until for entry in entries if entry.until < NEVER)) > _MOST_ENDED:
        state.start = ends[len(ends) // 2] + 1
    items = [*map(_item, changed + new), Item(_STATE, codec.freeze(state))]
    return History(tuple(entry for entry in entries + new if entry.until >= state.start), state.start), items


def since(archive: Archive, scope_id: int, time: int) -> History:
    return History(tuple(_entries(archive, scope_id, time)))


def forget(archive: Archive, scope_id: int, since: int, tainted: Callable[[Line], bool]) -> None:
    """Delete such lines, of those that were still published at that log time."""
    gone = [_item(entry).key for entry in _entries(archive, scope_id, since) if tainted(entry.line)]
    archive.delete("published", scope_id, gone)


def drop_before(archive: Archive, scope_id: int, time: int) -> None:
    old = [item.key for item in archive.items("published", scope_id) if item.seq < time and item.key != _STATE]
    archive.delete("published", scope_id, old)
