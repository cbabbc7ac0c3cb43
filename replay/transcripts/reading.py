"""Reading agents' logs as users have them: chat and Responses items, Claude Code, Codex, and memfold's own export."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any

from msgspec import Struct

from memfold.engine import metadata, times
from memfold.engine.errors import InvalidInput
from memfold.engine.events import END, INTERNAL, MESSAGE, TIMEZONE, Event
from memfold.engine.redis.log import Draft
from memfold.engine.settings import MIB
from memfold.projections.facts.statements import FORGET_FACT, REMEMBER, WITHDRAW
from memfold.projections.results import FACT_KINDS

SUFFIXES = (".json", ".jsonl", ".ndjson")
EXPORT_FORMAT = 1
EXPORTED = (END, REMEMBER, WITHDRAW, TIMEZONE, FORGET_FACT)
"""The engine's events that a user caused. The others are made anew by whichever worker reads the export."""
LARGEST_DOCUMENT = 256 * MIB

_TIME_FIELDS = ("timestamp", "created_at", "time", "at")
_UNIX_TIME = re.compile(r"\s*[1-9]\d{8,12}(?:\.\d+)?\s*")
_FOREIGN = "it is not a chat or Responses log, a Claude Code or Codex transcript, or a memfold export"


class Found(Struct, frozen=True):
    """With `numbered`, the log gave no id, so the event is named by its place. `exported` ones say when they end."""

    session: str
    draft: Draft
    line: int
    numbered: bool = False
    exported: bool = False


class Problem(Struct, frozen=True):
    line: int
    cause: str


def export_line(event: Event) -> str:
    row = {"memfold": EXPORT_FORMAT, "session": event.session, "id": event.id, "at": event.at.isoformat()}
    row |= {"kind": event.kind, "data": event.data} | ({"meta": event.meta} if event.meta else {})
    text = json.dumps(row, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()  # A lone surrogate becomes its JSON escape.


def exportable(kind: str) -> bool:
    return kind in EXPORTED or not kind.startswith(INTERNAL)


def read(file: IO[str], name: str) -> Iterator[Found | Problem]:
    """`name` is for a session that the log does not name. Open `file` with `open_text`."""
    reader, unknown, known = _Reader(name), [], False
    for line, row in _rows(file):
        try:
            if isinstance(row, Problem):
                reader.count += 1
                raise InvalidInput(row.cause)
            found = [*reader.row(row, line), *(Problem(line, cause) for cause in reader.bad_times)]
            reader.bad_times.clear()
        except InvalidInput as error:
            unknown.append(Problem(line, str(error)))
        else:
            known = known or bool(found)
            yield from found
        if known:
            yield from unknown
            unknown.clear()
        elif len(unknown) == 1000:
            break
    if unknown:  # Nothing in it was a log's line, so one message says more than one for each line.
        yield Problem(unknown[0].line, unknown[0].cause) if len(unknown) == 1 else Problem(0, _whole_file(unknown))


def _whole_file(problems: list[Problem]) -> str:
    cause = Counter(problem.cause for problem in problems).most_common(1)[0][0]
    return cause if cause == _FOREIGN else f"no line of it can be read (line {problems[0].line}: {problems[0].cause})"


def open_text(path: Path) -> IO[str]:
    return path.open(encoding="utf-8-sig", errors="surrogateescape")


def _parse(text: str, line: int) -> Any:
    if len(text) > LARGEST_DOCUMENT:
        return Problem(line, f"it is over {LARGEST_DOCUMENT // MIB} MiB; write one message or run a line")
    try:
        if "\0" in text[:8]:
            raise UnicodeError
        text.encode()
        return json.loads(text, strict=False)
    except UnicodeError:
        return Problem(line, "it is not UTF-8 text; unpack it if it is compressed, or save it as UTF-8")
    except json.JSONDecodeError as error:
        return Problem(
            line + error.lineno - 1, f"it is not valid JSON: {error.msg.removesuffix(' at')} at column {error.colno}"
        )
    except (ValueError, RecursionError):
        return Problem(line, "it is nested too deeply, or holds too long a number")


def _rows(file: IO[str]) -> Iterator[tuple[int, Any]]:
    """One JSON value a line, or one for the whole file."""
    first = True
    for line, text in enumerate(iter(partial(file.readline, LARGEST_DOCUMENT + 1), ""), 1):
        if not (text := text.strip()):
            continue
        row = _parse(text, line)
        if first and isinstance(row, Problem) and text[0] in "[{":
            resume = file.tell()
            whole = _parse(f"{text}\n{file.read(LARGEST_DOCUMENT)}", line)
            if not isinstance(whole, Problem) or text in ("[", "{") or text[0] == "[":
                yield whole.line if isinstance(whole, Problem) else line, whole
                return
            file.seek(resume)
        first = False
        yield line, row


class _Reader:
    def __init__(self, name: str) -> None:
        self._name, self._codex = name, name
        self._time: int | None = None
        self._harness = False
        self.count = 0
        self.bad_times: list[str] = []

    def row(self, row: Any, line: int) -> Iterator[Found | Problem]:
        if isinstance(row, list):
            if all(isinstance(item, dict) and "role" in item for item in row[:1]) and self.count:
                row = {"messages": row}  # One array a line: each is a run.
            else:
                yield from self._items(row, line)
                return
        self.count += 1
        if not isinstance(row, dict):
            raise InvalidInput(_FOREIGN)
        kind = row.get("type")
        if "memfold" in row:
            yield self._exported(row, line)
        elif isinstance(run := row.get("messages", row.get("input", row.get("items"))), list) and kind is None:
            yield from self._run(row, run, line)
        elif isinstance(row.get("payload"), dict) and isinstance(kind, str):
            yield from self._codex_row(row, line)
        elif "uuid" in row and isinstance(row.get("message"), dict):
            yield from self._claude_row(row, line)
        elif _is_message(row):
            yield Found(self._name, Draft(MESSAGE, row, str(self.count), self._when(row)), line, numbered=True)
        elif not (isinstance(kind, str) and (self._harness or row.keys() & {"sessionId", "leafUuid", "messageId"})):
            raise InvalidInput(_FOREIGN)

    def _items(self, items: list[Any], line: int) -> Iterator[Found | Problem]:
        found = False
        for number, item in enumerate(items, 1):
            try:
                yield from self.row({"messages": item} if isinstance(item, list) else item, line)
                found = True
            except InvalidInput as error:
                if not found and number == min(len(items), 20):
                    raise
                if found or any(_is_message(later) for later in items[number : number + 20]):
                    yield Problem(line, f"item {number}: {error}")

    def _run(self, row: dict[str, Any], run: list[Any], line: int) -> Iterator[Found | Problem]:
        named = next(
            (row[key] for key in ("id", "session_id", "conversation_id") if row.get(key) not in (None, "")), None
        )
        session = str(named) if named is not None else self._name if self.count == 1 else f"{self._name}-{self.count}"
        self._time = None
        self._when(row)
        if isinstance(row.get("system"), str | list):  # An Anthropic request keeps it beside the messages.
            yield Found(
                session, Draft(MESSAGE, {"role": "system", "content": row["system"]}, "0", self._time), line, True
            )
        for number, item in enumerate(run, 1):
            try:
                if not _is_message(item):
                    raise InvalidInput('it has no "role" or "type"')
                yield Found(session, Draft(MESSAGE, item, str(number), self._when(item)), line, numbered=True)
            except InvalidInput as error:
                yield Problem(line, f"message {number}: {error}")

    def _claude_row(self, row: dict[str, Any], line: int) -> Iterator[Found]:
        self._harness = True
        if row.get("type") in ("user", "assistant"):
            session = str(row.get("sessionId") or self._name)
            if row.get("isSidechain"):  # A subagent's conversation is not part of the main one.
                session += f"/{row.get('agentId') or 'sidechain'}"
            message = {"role": row["type"], "content": row["message"].get("content")}
            yield Found(session, Draft(MESSAGE, message, str(row["uuid"]), self._when(row)), line)

    def _codex_row(self, row: dict[str, Any], line: int) -> Iterator[Found]:
        """Its event_msg lines repeat the text of its response_item lines."""
        payload = row["payload"]
        if row["type"] == "session_meta":
            self._codex, self._harness = str(payload.get("id") or self._name), True
        elif row["type"] == "response_item" and _is_message(payload):
            yield Found(self._codex, Draft(MESSAGE, payload, str(self.count), self._when(row)), line, numbered=True)
        elif not self._harness and row["type"] not in ("response_item", "event_msg", "turn_context"):
            raise InvalidInput(_FOREIGN)

    def _exported(self, row: dict[str, Any], line: int) -> Found:
        if row["memfold"] != EXPORT_FORMAT:
            raise InvalidInput(f"it has export format {row['memfold']!r}; upgrade memfold to read it")
        kind, data = row.get("kind"), row.get("data")
        if not all(isinstance(row.get(key), str) for key in ("session", "id", "kind")) or "data" not in row:
            raise InvalidInput("an exported event needs a session, an id, a kind and data")
        if not exportable(str(kind)) or not _sound(str(kind), data, row["session"]):
            raise InvalidInput(f"its data does not suit the kind {kind!r}")
        draft = Draft(str(kind), data, row["id"], self._when(row), metadata.check(row.get("meta")))
        return Found(row["session"], draft, line, exported=True)

    def _when(self, row: dict[str, Any]) -> int | None:
        """A row with no time has that of the row before it."""
        given = next((row[field] for field in _TIME_FIELDS if row.get(field) not in (None, "")), None)
        match float(given) if isinstance(given, str) and _UNIX_TIME.fullmatch(given) else given:
            case str() as text:
                try:
                    self._time = times.micros(text)
                except InvalidInput as error:
                    self.bad_times.append(f"{error}; the message is imported without it")
            case int() | float() as number if 1e8 < number < 1e14:
                self._time = int(number * (1000 if number > 1e11 else times.SECOND))
        return self._time


def _is_message(item: Any) -> bool:
    if not isinstance(item, dict):
        return False
    kind = item.get("type")
    if isinstance(item.get("role"), str):
        return bool(item.keys() & {"content", "tool_calls", "function_call"})
    return isinstance(kind, str) and (kind == "reasoning" or "call_id" in item or kind.endswith(("_call", "_output")))


def _sound_correction(data: dict[str, Any]) -> bool:
    ends, pinned = data.get("ends", []), data.get("pinned", False)
    return isinstance(pinned, bool) and isinstance(ends, list) and all(isinstance(id, str) for id in ends)


def _sound(kind: str, data: Any, session: str) -> bool:
    if kind == TIMEZONE:
        times.zone(data)
    if kind == REMEMBER:
        shape = {"text": str, "kind": str, "key": str | None, "importance": int | float}
        typed = isinstance(data, dict) and all(isinstance(data.get(key, ...), t) for key, t in shape.items())
        return typed and data["kind"] in FACT_KINDS and _sound_correction(data) and not session
    if kind == WITHDRAW:
        typed = isinstance(data, dict) and isinstance(data.get("text"), str) and bool(data.get("ends"))
        return typed and _sound_correction(data) and not session
    if kind in (TIMEZONE, FORGET_FACT):
        return isinstance(data, str) and not session
    return bool(session) and (kind != MESSAGE or (isinstance(data, dict) and bool(data.keys() & {"role", "type"})))
