"""What the model is shown with a chunk. All of it is numbered, so that an answer can cite, end or reject it."""

from datetime import date
from typing import Literal

from msgspec import Struct, structs

from memfold.engine import times
from memfold.engine.cached import cached_property
from memfold.engine.events import Event, Source
from memfold.engine.fold.projection import Fold
from memfold.engine.formats import previews
from memfold.engine.formats.content import Call
from memfold.engine.formats.messages import Result, flatten
from memfold.engine.tokens import estimate
from memfold.projections.facts import naming, statements, status, table
from memfold.projections.line import Line
from memfold.projections.reading.event import Reading
from memfold.projections.reading.statement import CHANGE, ENDING, Statement
from memfold.projections.summaries import chunks, dates, decisions, sameness
from memfold.projections.summaries.evidence import Evidence
from memfold.projections.summaries.tree import Span
from memfold.projections.text.prose import one_line
from memfold.projections.text.terms import terms

_DUMP_LINES = 12
_DUMP_TOKENS = 80
"""The start and end of a file or a log say what it was. What mattered in it is in the assistant's next words."""
_DECISION_TOKENS = 2000
_CALLS_BACK = 8
_REMINDER = "system-reminder"
"""A harness adds this to the end of a result. Any other tag there may be the tool's own data."""
_MOST_HOLDING, _MOST_ENDED, _MOST_TODOS, _MOST_CANDIDATES = 30, 10, 15, 20
_MOST_PLAIN = 12
"""Of what holds and binds nobody. Those that share most words with the chunk are the ones that it may end."""
_STATEMENT_CHARACTERS = 200

Part = Literal["session", "known", "todo", "event", "candidate"]
_HEADINGS: dict[Part, str] = {
    "session": "Session so far",
    "known": "Known facts and rules",
    "todo": "Open to-dos",
    "event": "New events",
    "candidate": "Candidates",
}


class Numbered(Struct, frozen=True, dict=True):
    """An event, a summary `line` or a statement, as the model saw it. Only an event has a `role`.

    `kind` is a line's section or a statement's kind, and `statements` has the ids of those that it stands for.
    """

    part: Part
    text: str
    sources: tuple[Source, ...]
    time: int
    day: str
    role: str = ""
    speaker: str = ""
    kind: str = ""
    key: str = ""
    statements: tuple[str, ...] = ()
    line: Line | None = None

    @property
    def own(self) -> bool:
        """It is part of what is being summarised, and no background to that."""
        return self.part not in ("known", "todo")

    @property
    def told(self) -> bool:
        """By the user, or by the program that records for them."""
        return self.role in ("user", "record")

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence(self.text, self.day)


def of_line(line: Line, part: Part = "session") -> Numbered:
    return Numbered(part, line.text, line.sources, line.time, line.day, kind=line.section, line=line)


def of_events(fold: Fold, events: list[Event], span: Span, chunk_tokens: int) -> list[Numbered]:
    """A chunk's events as the model is shown them, less those with no text.

    Earlier calls are read too, since a user may answer one so late that the chunk has only its result.
    """
    earlier = fold.read(span.session, max(span.start - _CALLS_BACK, 0), span.start)
    calls, found = {call.id: call for event in earlier for call in event.message.calls}, []
    for event in events:
        calls |= {call.id: call for call in event.message.calls}
        found.append(_of_event(fold, event, calls, span.day, chunk_tokens))
    return [each for each in found if each.text]


def _of_event(fold: Fold, event: Event, calls: dict[str, Call], day: str, chunk_tokens: int) -> Numbered:
    message = event.message
    said, _ = status.in_event(fold, event, Reading(event).words)
    parts = [_excerpt(said.strip(), chunk_tokens)]
    parts += [f"calls {call.name}({_traffic(flatten(call.arguments))})" for call in message.calls]
    parts += [_result(result, calls.get(result.id)) for result in message.results]
    # Continuation lines are indented, so that no text can pass for the next numbered event or for a heading.
    text = "\n".join(filter(None, parts)).replace("\n[", "\n [").replace("\n#", "\n #")
    speaker = one_line(message.name, _STATEMENT_CHARACTERS) if message.role != "tool" else ""
    text = f"({speaker}) {text}" if speaker and text else text
    return Numbered("event", text, (event.source,), event.time, day, message.role, speaker)


def _result(result: Result, call: Call | None) -> str:
    if call and (decision := decisions.decided(call, result)):
        return _excerpt(decision, _DECISION_TOKENS)
    return f"failed: {_excerpt(result.text, chunks.EXCERPT_TOKENS)}" if result.failed else _traffic(result.text)


def _traffic(text: str) -> str:
    if text.rstrip().endswith(f"</{_REMINDER}>"):
        text = text.rpartition(f"<{_REMINDER}>")[0].rstrip() or text
    dump = text.count("\n") >= _DUMP_LINES and not text.lstrip().startswith(("{", "["))
    return _excerpt(text, _DUMP_TOKENS if dump else chunks.EXCERPT_TOKENS)


def _excerpt(text: str, tokens: int) -> str:
    """A marked excerpt of at least `tokens`."""
    limit = tokens * 2
    while len(short := previews.excerpt(text, limit)) < len(text) and (size := estimate(short)) < tokens:
        limit = limit * tokens // size + 10
    return short


def known(fold: Fold, events: list[Event], about: str) -> list[Numbered]:
    """The statements that hold and were made before these events ended, and the keyed facts that they are `about`."""
    own, last = {event.source for event in events}, max((event.seq for event in events), default=0)

    def earlier(rows: list[table.Row]) -> list[table.Row]:
        return [row for row in rows if row.seq <= last and not own.issuperset(row.cited)]

    related = table.related(fold, about)
    # What a candidate has ended holds again if the model rejects that, so the model must be able to end it itself.
    since = min((event.time for event in events), default=times.NEVER)
    ended = table.rows(fold, "valid_to >= ? AND seq <= ? ORDER BY valid_to, id LIMIT ?", since, last, _MOST_ENDED)
    holding, words = earlier(table.holding(fold)), set(terms(about))
    plain = [row for row in holding if not row.pinned and row.kind not in table.STANDING]
    plain.sort(key=lambda row: -table.bearing(row, words))
    left_out = {row.id for row in plain[_MOST_PLAIN:]}
    holding = [row for row in holding if row.id not in left_out][:_MOST_HOLDING]
    rows = {row.id: row for row in holding + earlier(related + ended)}
    return [of_fact(fold, row) for row in rows.values()]


def of_fact(fold: Fold, row: table.Row) -> Numbered:
    return Numbered(
        "known",
        one_line(row.text, _STATEMENT_CHARACTERS),
        tuple(row.cited),
        row.valid_from,
        times.local_day(row.valid_from, fold.policy.timezone).isoformat(),
        kind=row.kind,
        key=row.key or "",
        statements=naming.statement_ids(fold, row),
    )


def of_statement(said: Statement, day: str) -> Numbered:
    return Numbered("candidate", said.text, (said.source,), said.time, day, kind=said.kind, statements=(said.id,))


def can_repeat(text: str, kind: str, old: Numbered) -> bool:
    """Whether a new statement can be one with what was shown. Of a text that was cut short, a value may be missing."""
    return bool(old.statements) and not old.text.endswith("…") and sameness.can_be_one(text, kind, old.text, old.kind)


def repeated_ids(named: list[Numbered]) -> list[str]:
    """The ids of the statements that a new one repeats. An item that disagrees with an earlier one is left out."""
    agreed: list[Numbered] = []
    for each in named:
        if all(can_repeat(each.text, each.kind, other) for other in agreed):
            agreed.append(each)
    return list(dict.fromkeys(id for each in agreed for id in each.statements))


def ended(fold: Fold, found: list[table.Row]) -> list[str]:
    """Rows for the project's prompt. They have no numbers, so no line can rest on them."""
    listed = [
        f"- (until {times.local_day(row.valid_to, fold.policy.timezone)}) {one_line(row.text, _STATEMENT_CHARACTERS)}"
        for row in found
        if row.valid_to is not None
    ]
    return ["# No longer true: leave these out, and keep the rest of a line that has one", *listed] if listed else []


def todos(found: list[Line]) -> list[Numbered]:
    return [of_line(line, "todo") for line in found[-_MOST_TODOS:]]


def candidates(fold: Fold, span: Span, standing: list[Line]) -> list[Numbered]:
    """What was found in a chunk with no model: statements, and the `standing` lines of its summary."""
    where = "session = ? AND position >= ? AND position < ? ORDER BY position, place"
    read = [row.statement for row in statements.select(fold, where, span.session, span.start, span.stop)]
    found = [
        of_statement(each, span.day) for each in read if each.origin == "pattern" and each.kind not in (ENDING, CHANGE)
    ]
    found = found[:_MOST_CANDIDATES]
    for line in standing:
        same = [n for n, each in enumerate(found) if (each.sources[0], each.text) == (line.sources[0], line.text)]
        if same:
            found[same[0]] = structs.replace(found[same[0]], line=line)
        else:
            found.append(of_line(line, "candidate"))
    return found


def rows(shown: dict[int, Numbered], day: str) -> list[str]:
    found = []
    for part, heading in _HEADINGS.items():
        if items := [_row(number, each) for number, each in shown.items() if each.part == part]:
            today = f", {dates.WEEKDAYS[date.fromisoformat(day).weekday()]} {day}" if part == "event" else ""
            found += [f"# {heading}{today}", *items]
    return found


def _row(number: int, each: Numbered) -> str:
    if each.part == "event":
        return f"[{number}] {each.role}: {each.text}"
    if each.part == "session":
        return f"[{number}] {each.day} {each.kind}: {each.text}"
    about = [each.kind] if each.part == "candidate" else [each.day, each.kind, each.key and f"key {each.key}"]
    return f"[{number}] ({', '.join(filter(None, about))}) {one_line(each.text, 2 * _STATEMENT_CHARACTERS)}"
