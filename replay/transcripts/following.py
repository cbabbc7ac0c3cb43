"""Reading a transcript while its client writes it. The events are those that an import of the whole file gives."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from msgspec import Struct

from memfold.engine.errors import InvalidInput
from memfold.engine.events import fingerprint
from memfold.replay.transcripts import reading, reverts, rows
from memfold.replay.transcripts.formats import claude_code
from memfold.replay.transcripts.found import Place, Problem, Read, Rewound, TranscriptEvent

_TAIL_BYTES = 65_536


class News(Struct):
    place: Place
    """Save it once `found` is logged, and pass it next time."""
    found: list[TranscriptEvent] = []
    problems: list[Problem] = []
    rewound: list[TranscriptEvent] = []
    """What earlier calls found, and the user has now taken back."""
    undone: list[str] = []
    """From `read_entries`: the ids of the earlier calls' prompts that were taken back, with all that followed."""
    more: bool = False
    """Whether `most_bytes` left some unread."""


def read_new(path: Path, place: Place | None = None, most_bytes: int | None = None) -> News:
    """The complete lines after `place`, which is left as it was. With no place, from the start.

    A file that does not exist yet has no news, and one that was rewritten is read again. Reading a line twice is
    harmless, since its events have the same sessions and ids. `Importer.add` logs them. The new place holds none of
    the transcript's words.
    """
    size = path.stat().st_size if path.exists() else 0
    if place is None or not _still_there(path, place):
        place = Place(path.stem[-200:], str(path), read_before=_furthest(place) if place else None)
    news = News(deepcopy(place))
    if size == place.offset:
        return news
    end = size if most_bytes is None else min(size, place.offset + most_bytes)
    claude_code.fill_queue(news.place, partial(_rows_on, path))
    taken_back = _gather(_lines(path, news.place, end), news)
    claude_code.blank_queue(news.place)
    news.place.tail = _tail(path, news.place.offset)
    news.more = end < size and news.place.offset >= end
    if place.read_before:
        news.rewound = [each for each in news.found if (each.session, each.count) in taken_back]
        news.place.read_before = place.read_before if news.more else None
    news.found = [each for each in _kept(news.found, taken_back) if not _read_before(each, place)]
    if any(count <= place.count for _, count in taken_back):  # This is rare, so no list of ids is kept for it.
        before = News(Place(place.name, place.path))
        _gather(_lines(path, before.place, place.offset), before)
        news.rewound += [each for each in before.found if (each.session, each.count) in taken_back]
    if news.place.kept.get("revert") and not place.kept.get("revert"):
        news.rewound += _cut_from_earlier_files(path, news.place.session)
    return news


def _cut_from_earlier_files(path: Path, thread: str) -> Iterator[TranscriptEvent]:
    """The events of a Codex thread that its rewinds have taken back."""
    for earlier, lines in reverts.standing_lines(thread, str(path)).items():
        whole = News(Place(earlier.stem[-200:]))  # With no path, the reader looks for no later file.
        _gather(_lines(earlier, whole.place, earlier.stat().st_size), whole)
        yield from (each for each in whole.found if each.line > lines)


def unread(path: Path, place: Place | None) -> int:
    """How many bytes `read_new` has yet to read."""
    size = path.stat().st_size if path.is_file() else 0
    if place and not place.tail and place.offset == size:  # With no hash to go by, it is read again once it changes.
        return 0
    return size - place.offset if place and _still_there(path, place) else size


def _tail(path: Path, offset: int) -> str:
    """An earlier line that grows or shrinks moves these bytes, so the rest need not be hashed."""
    with path.open("rb") as file:
        start = file.seek(max(offset - _TAIL_BYTES, 0))
        return fingerprint(file.read(offset - start)).hex()


def _still_there(path: Path, place: Place) -> bool:
    return not place.offset or (path.is_file() and place.tail == _tail(path, place.offset))


def _furthest(place: Place) -> tuple[int, int | None]:
    return place.read_before or (place.count, place.time)


def _read_before(found: TranscriptEvent, place: Place) -> bool:
    """A row that is named by its number, and has changed since, would be taken for one of another log."""
    if not (found.numbered and place.read_before):
        return False
    count, time = place.read_before
    return found.count <= count and (found.draft.time or 0) <= (time or 0)


def _rows_on(path: Path, lines: set[int]) -> dict[int, Any]:
    with path.open("rb") as file:
        numbered = enumerate(islice(file, max(lines)), 1)
        return {number: rows.parse(_text(line), number) for number, line in numbered if number in lines}


def _text(line: bytes) -> str:
    return line.decode("utf-8-sig", "surrogateescape").strip()


def _kept(found: list[TranscriptEvent], taken_back: set[tuple[str, int]]) -> list[TranscriptEvent]:
    return [each for each in found if (each.session, each.count) not in taken_back]


def read_entries(entries: Iterable[Any], place: Place) -> News:
    """The same for rows that are parsed already, such as a Claude Agent SDK's entries. `rewound` stays empty."""
    news = News(deepcopy(place))
    taken_back = _gather(entries, news)
    news.found = _kept(news.found, taken_back)
    news.undone = [turn.id for turn in place.turns if (place.session, turn.count) in taken_back]
    return news


def _lines(path: Path, place: Place, end: int) -> Iterator[Any]:
    with path.open("rb") as file:
        file.seek(place.offset)
        while place.offset < end and (line := file.readline()).endswith(b"\n"):
            place.offset, place.line = place.offset + len(line), place.line + 1
            if text := _text(line):
                yield rows.parse(text, place.line)


def _gather(entries: Iterable[Any], news: News) -> set[tuple[str, int]]:
    """Returns the rows that were rewound."""
    taken_back: set[tuple[str, int]] = set()
    for entry in entries:
        read: list[Read]
        try:
            read = list(reading.read_row(entry, news.place))
        except InvalidInput as error:
            read = [Problem(news.place.line, str(error))]
        for each in read:
            if isinstance(each, Rewound):
                taken_back.update((each.session, count) for count in each.counts)
            elif isinstance(each, TranscriptEvent):
                news.found.append(each)
            else:
                news.problems.append(each)
    return taken_back
