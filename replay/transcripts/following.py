"""Reading a transcript while its client writes it. The events are those that an import of the whole file gives."""

from collections.abc import Iterable, Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

from msgspec import Struct

from memfold.engine.errors import InvalidInput
from memfold.replay.transcripts import reading, rows
from memfold.replay.transcripts.found import Found, Place, Problem, Read, Rewound


class News(Struct):
    place: Place
    """Save it once `found` is logged, and pass it next time."""
    found: list[Found] = []
    problems: list[Problem] = []
    rewound: list[Found] = []
    """What earlier calls found, and the user has now taken back."""
    undone: list[str] = []
    """From `read_entries`: the ids of the earlier calls' prompts that were taken back, with all that followed."""
    more: bool = False
    """Whether `most_bytes` left some unread."""


def read_new(path: Path, place: Place | None = None, most_bytes: int | None = None) -> News:
    """The complete lines after `place`, which is left as it was. With no place, from the start.

    A file that does not exist yet has no news, and one that has shrunk is read again. Reading a line twice is
    harmless, since its events have the same sessions, ids and content. `Importer.add` logs them.
    """
    size = path.stat().st_size if path.exists() else 0
    if place is None or place.offset > size:
        place = Place(path.stem[-200:], str(path))
    news = News(deepcopy(place))
    if size == place.offset:
        return news
    end = size if most_bytes is None else min(size, place.offset + most_bytes)
    taken_back = _gather(_lines(path, news.place, end), news)
    news.more = end < size and news.place.offset >= end
    if any(count <= place.count for _, count in taken_back):  # This is rare, so no list of ids is kept for it.
        before = News(Place(place.name, place.path))
        _gather(_lines(path, before.place, place.offset), before)
        news.rewound = [each for each in before.found if (each.session, each.count) in taken_back]
    return news


def read_entries(entries: Iterable[Any], place: Place) -> News:
    """The same for rows that are parsed already, such as a Claude Agent SDK's entries. `rewound` stays empty."""
    news = News(deepcopy(place))
    taken_back = _gather(entries, news)
    news.undone = [turn.id for turn in place.turns if (place.session, turn.count) in taken_back]
    return news


def _lines(path: Path, place: Place, end: int) -> Iterator[Any]:
    with path.open("rb") as file:
        file.seek(place.offset)
        while place.offset < end and (line := file.readline()).endswith(b"\n"):
            place.offset, place.line = place.offset + len(line), place.line + 1
            if text := line.decode("utf-8-sig", "surrogateescape").strip():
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
            elif isinstance(each, Found):
                news.found.append(each)
            else:
                news.problems.append(each)
    news.found = [each for each in news.found if (each.session, each.count) not in taken_back]
    return taken_back
