"""What reading a log gives, and what a reader remembers from one row to the next."""

import re
from typing import Any

from msgspec import Struct

from memfold.engine import times
from memfold.engine.errors import InvalidInput
from memfold.engine.events import MESSAGE
from memfold.engine.formats.accepting import is_tool_item
from memfold.engine.formats.content import dicts
from memfold.engine.metadata import SCRIPTED
from memfold.engine.redis.log import Draft

Row = dict[str, Any]

_TIME_FIELDS = ("timestamp", "created_at", "createdAt", "time", "at")
_UNIX_TIME = re.compile(r"\s*[1-9]\d{8,12}(?:\.\d+)?\s*")
_MOST_TURNS = 200
"""How far back a rewind is noticed. It keeps a `Place` small enough to save at each hook."""
_LONGEST_LABEL = 500
_MOST_UNREAD = 50


class Earlier(Struct, frozen=True):
    """A row as the first release logged it, which a store may still hold. `session` is set if that was another."""

    draft: Draft
    session: str = ""


class TranscriptEvent(Struct, frozen=True):
    """With `numbered`, the log gave no id, so the event is named by its place. `exported` ones say when they end.

    `count` is its row's number. If the log says, `folder` is where its session was started, and `owner` whose it is.
    `client` is the format's name, if the log is a coding agent's own transcript. There, a `prompt` begins a turn, and a
    sub-agent's event has a `parent` session, which is "" if the log does not name it.
    """

    session: str
    draft: Draft
    line: int
    count: int
    numbered: bool = False
    exported: bool = False
    folder: str = ""
    owner: str = ""
    earlier: Earlier | None = None
    client: str = ""
    prompt: bool = False
    parent: str | None = None


class Problem(Struct, frozen=True):
    line: int
    cause: str


class Rewound(Struct, frozen=True):
    """The user took back what the rows with these counts gave to the session."""

    session: str
    counts: range


Read = TranscriptEvent | Problem | Rewound


class Prompt(Struct, array_like=True):
    """A prompt that can be rewound. `after` has the ids of the rows that a prompt in its stead would follow."""

    count: int
    id: str = ""
    after: list[str] = []


class Place(Struct, omit_defaults=True):
    """How far a log has been read. It is plain data, which msgspec can save as JSON and load."""

    name: str = "session"
    """For a session that the log does not name."""
    path: str = ""
    offset: int = 0
    tail: str = ""
    """A hash of the bytes just before `offset`, by which a file that was rewritten is known."""
    read_before: tuple[int, int | None] | None = None
    """While a file that was rewritten is read again: the `count` and `time` that the last reading had reached."""
    line: int = 0
    count: int = 0
    format: str = ""
    session: str = ""
    time: int | None = None
    faults: list[str] = []
    """What is wrong with the row that is being read."""
    unread: list[str] = []
    """What has been reported as not read, which is said once for a log."""
    folder: str = ""
    cwd: str = ""
    branch: str = ""
    scripted: bool = False
    """Whether the prompts are a script's, as with `claude -p`."""
    turns: list[Prompt] = []
    own_calls: list[str] = []
    """Calls to memfold that await their results."""
    kept: dict[str, Any] = {}
    """Whatever else the format must remember."""

    def enter(self, session: object) -> None:
        """The rows from here on are of that session."""
        if (name := str(session or self.name)) != self.session:
            self.session, self.folder, self.cwd, self.branch, self.turns = name, "", "", "", []

    def move(self, cwd: object, branch: object = None) -> None:
        if isinstance(cwd, str) and 0 < len(cwd) <= _LONGEST_LABEL:
            self.cwd, self.folder = cwd, self.folder or cwd
        if isinstance(branch, str) and len(branch) <= _LONGEST_LABEL:
            self.branch = branch

    def begin(self, id: str = "", after: str | None = None) -> None:
        """This row is a prompt."""
        self.turns = [*self.turns[1 - _MOST_TURNS :], Prompt(self.count, id, [] if after is None else [after])]

    def rewind(self, index: int) -> Rewound:
        """Take back that turn, and all since."""
        first, self.turns = self.turns[index].count, self.turns[:index]
        return Rewound(self.session, range(first, self.count))

    def not_read(self, what: str, kind: object) -> None:
        """Report a part, a row or a field that the reader does not know. The rest of the row is still read."""
        cause = f"{what} {kind!r:.40} is not read, here or further on"
        if cause not in self.unread and len(self.unread) < _MOST_UNREAD:
            self.unread.append(cause)
            self.faults.append(cause)

    def when(self, row: Row, fields: tuple[str, ...] = _TIME_FIELDS) -> int | None:
        """A row with no time has that of the row before it."""
        given = next((row[field] for field in fields if row.get(field) not in (None, "")), None)
        match float(given) if isinstance(given, str) and _UNIX_TIME.fullmatch(given) else given:
            case str() as text:
                try:
                    self.time = times.micros(text)
                except InvalidInput as error:
                    self.faults.append(f"{error}; the message is imported without it")
            case int() | float() as number if 1e8 < number < 1e14:
                self.time = int(number * (1000 if number > 1e11 else times.SECOND))
        return self.time

    def found(
        self,
        message: Row,
        id: object,
        *,
        numbered: bool = False,
        session: str = "",
        earlier: Earlier | None = None,
        parent: str | None = None,
    ) -> TranscriptEvent:
        """A message of this row, at the time last seen."""
        labels = {"cwd": self.cwd, "branch": self.branch, SCRIPTED: self.scripted and _is_prompt(message)}
        meta = {key: value for key, value in labels.items() if value}
        return TranscriptEvent(
            session or self.session or self.name,
            Draft(MESSAGE, message, str(id), self.time, meta or None),
            self.line,
            self.count,
            numbered=numbered,
            folder=self.folder,
            earlier=earlier,
            client=self.format,
            prompt=bool(self.turns) and self.turns[-1].count == self.count,
            parent=parent,
        )


def _is_prompt(message: Row) -> bool:
    results = any(block.get("type") == "tool_result" for block in dicts(message.get("content")))
    return message.get("role") == "user" and not results


def part(row: Row, key: str) -> Row:
    """The object under that key, or an empty one."""
    value = row.get(key)
    return value if isinstance(value, dict) else {}


def is_message(item: Any) -> bool:
    """In chat, Responses or Anthropic form."""
    if not isinstance(item, dict):
        return False
    kind = item.get("type")
    if isinstance(item.get("role"), str):
        return bool(item.keys() & {"content", "tool_calls", "function_call"})
    return isinstance(kind, str) and (kind == "reasoning" or is_tool_item(item))
