"""Reading agents' logs as users have them. Each row goes to the format that claims it."""

from collections import Counter
from collections.abc import Iterator
from shutil import copyfileobj
from tempfile import TemporaryFile
from typing import IO, Any, Protocol

from msgspec.structs import replace

from memfold.engine import codec
from memfold.engine.errors import InvalidInput
from memfold.engine.events import MESSAGE, Record
from memfold.engine.formats.accepting import unread
from memfold.projections.reading.statement import FORGET_FACT
from memfold.replay.transcripts.formats import (
    atif,
    autogpt,
    chat,
    chatgpt,
    claude_ai,
    claude_code,
    cline,
    codex,
    copilot,
    cursor,
    droid,
    export,
    gemini,
    langchain,
    letta,
    mem0,
    mini_swe_agent,
    opencode,
    openhands,
    opentelemetry,
    pi,
    qwen,
    sharegpt,
    swe_agent,
    vercel_ui,
)
from memfold.replay.transcripts.found import Earlier, Place, Problem, Read, Rewound, Row, TranscriptEvent
from memfold.replay.transcripts.rows import parse, rows

SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj", ".af")


class Format(Protocol):
    def claims(self, row: Row, place: Place) -> bool: ...

    def read(self, row: Row, place: Place) -> Iterator[Read]: ...


_FORMATS: dict[str, Format] = {
    "export": export,
    "codex": codex,
    "gemini": gemini,
    "sharegpt": sharegpt,
    "atif": atif,
    "claude_ai": claude_ai,
    "letta": letta,
    "opencode": opencode,
    "openhands": openhands,
    "opentelemetry": opentelemetry,
    "langchain": langchain,
    "vercel_ui": vercel_ui,
    "autogpt": autogpt,
    "cline": cline,
    "mini_swe_agent": mini_swe_agent,
    "chat": chat,
    "qwen": qwen,
    "droid": droid,
    "pi": pi,
    "claude_code": claude_code,
    "copilot": copilot,
    "cursor": cursor,
    "chatgpt": chatgpt,
    "swe_agent": swe_agent,
    "mem0": mem0,
}
"""The first to claim a row reads it."""
_CLIENTS = ("claude_code", "codex", "gemini", "qwen", "droid", "pi", "copilot", "cursor")
"""Their logs may be rewound, and have rows of bookkeeping, to which each version adds."""
_TOLD_BY_THE_WHOLE = (autogpt, cline, mini_swe_agent)
"""Their logs are arrays of what look like chat messages, one by one."""
_FOREIGN = "it is not a chat or Responses log, an agent's transcript in a form that memfold reads, or a memfold export"
_MOST_UNREAD = 1000


def read(file: IO[str], name: str, path: str = "") -> Iterator[TranscriptEvent | Problem]:
    """What a whole log holds, less what was rewound. Open `file` with `rows.open_text`.

    `name` is for a session that the log does not name. `path` is where to look for the log that it was forked from.
    """
    if not file.seekable():
        with TemporaryFile("w+", encoding="utf-8", errors="surrogateescape") as copy:
            copyfileobj(file, copy)
            copy.seek(0)
            yield from read(copy, name)
        return
    rewound = _rewound(file, Place(name, path))
    forgotten = _forgotten(file, name)
    for each in _read(file, Place(name, path)):
        if isinstance(each, TranscriptEvent) and not each.session and each.draft.id in forgotten:
            yield replace(each, draft=replace(each.draft, data=forgotten[each.draft.id]), earlier=Earlier(each.draft))
        elif isinstance(each, Problem) or (
            isinstance(each, TranscriptEvent) and (each.session, each.count) not in rewound
        ):
            yield each


def _forgotten(file: IO[str], name: str) -> dict[str, list[str]]:
    """Today's data for the events by which an export forgets facts, where it has them in an earlier form."""
    from memfold.migrations import forgetting  # It loads much, and hooks load this module.

    has_any = any(FORGET_FACT in start for start in iter(lambda: file.readline(2**20), ""))
    found = forgetting.ids_by_event(lambda: _exported(file, Place(name))) if has_any else {}
    file.seek(0)
    return found


def _exported(file: IO[str], place: Place) -> Iterator[Record]:
    """The file's events from its start, if it is memfold's own export."""
    file.seek(0)
    for each in _read(file, place):
        if isinstance(each, TranscriptEvent):
            if not each.exported:
                return
            yield Record(each.draft.id or "", each.draft.kind, codec.pack(each.draft.data), 0, 0, each.session)


def _rewound(file: IO[str], place: Place) -> set[tuple[str, int]]:
    """Only a later row shows that one was taken back, so a client's log is read twice, and never held whole."""
    rewound: set[tuple[str, int]] = set()
    for each in _read(file, place):
        if isinstance(each, Rewound):
            rewound.update((each.session, count) for count in each.counts)
        elif isinstance(each, TranscriptEvent) and not place.format:
            break
    file.seek(0)
    return rewound


def _read(file: IO[str], place: Place) -> Iterator[Read]:
    unknown: list[Problem] = []
    known = False
    for place.line, row in rows(file):
        try:
            for each in read_row(row, place):
                known = True
                yield each
        except InvalidInput as error:
            unknown.append(Problem(place.line, str(error)))
        if known:
            yield from unknown
            unknown.clear()
        elif len(unknown) == _MOST_UNREAD:
            break
    if unknown:  # Nothing in it was a log's line, so one message says more than one for each line.
        yield unknown[0] if len(unknown) == 1 else Problem(0, _whole_file(unknown))


def _whole_file(problems: list[Problem]) -> str:
    cause = Counter(problem.cause for problem in problems).most_common(1)[0][0]
    return cause if cause == _FOREIGN else f"no line of it can be read (line {problems[0].line}: {problems[0].cause})"


def read_row(row: Any, place: Place) -> Iterator[Read]:
    """What one JSON value holds, moving `place` past it. Raises InvalidInput if it is of no known format."""
    if isinstance(row, str) and row.startswith("{"):  # Letta's server gives its file as JSON inside a JSON string.
        row = parse(row, place.line)
    if isinstance(row, list):
        one_of_many = place.count and all(isinstance(item, dict) and "role" in item for item in row[:1])
        if not (one_of_many or any(format.claims({"messages": row}, place) for format in _TOLD_BY_THE_WHOLE)):
            yield from _items(row, place)
            return
        row = {"messages": row}  # One array a line: each is a run.
    place.count += 1
    if not isinstance(row, dict):
        raise InvalidInput(row.cause if isinstance(row, Problem) else _FOREIGN)
    for name, format in _FORMATS.items():
        if format.claims(row, place):
            if name in _CLIENTS and place.format in ("", "claude_code"):  # Others' bookkeeping looks like its own.
                place.format = name
            for each in format.read(row, place):
                if isinstance(each, TranscriptEvent) and each.draft.kind == MESSAGE and not each.exported:
                    for what, kind in unread(each.draft.data):
                        place.not_read(what, kind)
                yield each
            causes, place.faults = place.faults, []
            yield from (Problem(place.line, cause) for cause in causes)
            return
    if not (place.format and isinstance(row.get("type"), str)):
        raise InvalidInput(_FOREIGN)


def _items(items: list[Any], place: Place) -> Iterator[Read]:
    """An array whose first 20 items are all foreign is no log, and is refused as a whole."""
    found, problems = False, []
    for number, item in enumerate(items, 1):
        try:
            yield from read_row({"messages": item} if isinstance(item, list) else item, place)
            found = True
        except InvalidInput as error:
            if not found and number == min(len(items), 20):
                raise
            problems.append(Problem(place.line, f"item {number}: {error}"))
        if found:
            yield from problems
            problems.clear()
