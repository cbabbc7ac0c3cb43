"""A chunk that is still growing: where it ends, and its summary with no model."""

import zlib
from datetime import timedelta

from msgspec import Struct, structs

from memfold.engine import times
from memfold.engine.events import Event, Source
from memfold.engine.fold.projection import Fold
from memfold.engine.settings import Policy
from memfold.engine.times import SECOND
from memfold.projections.line import DELETED, Line
from memfold.projections.settings import tuning
from memfold.projections.summaries import lines, tree
from memfold.projections.summaries.tree import Span
from memfold.projections.work_state.notes import ACHIEVEMENT, Note
from memfold.projections.work_state.projection import Noted

EXCERPT_TOKENS = 220
"""Of a tool's call or result, as the model is shown it."""

_NOTES_A_SECTION = 12
_WORTH_A_LINE = 0.2
_TODOS = 8
_OVERSHOOT = 1.25
"""How far past `chunk_tokens` one more event may take a chunk."""


class Open(Struct, array_like=True):
    """A chunk that still takes events. Its day runs from `dawn` to `dusk`.

    `logged` and `seq` are its last event's. `todos` and `unresolved` are the session's as of that event.
    """

    span: Span
    dawn: int
    dusk: int
    rule: str
    tokens: int = 0
    notes: dict[str, dict[str, Note]] = {}
    logged: int = 0
    seq: int = 0
    todos: list[tuple[str, str]] = []
    unresolved: list[str] = []

    def idle_at(self, policy: Policy) -> int:
        return self.logged + int(tuning(policy).chunk_idle * SECOND)

    def ends_before(self, event: Event, policy: Policy) -> bool:
        settings = tuning(policy)
        paused = not event.postdated and event.time - self.span.last_time >= settings.chunk_idle * SECOND
        too_long = self.tokens + weight(event, settings.chunk_tokens) > settings.chunk_tokens * _OVERSHOOT
        return paused or too_long or not self.dawn <= event.time < self.dusk or event.logged >= self.idle_at(policy)

    def add(self, noted: Noted, policy: Policy) -> None:
        event, state, span = noted.event, noted.state, self.span
        span.stop, span.last_time = event.position + 1, max(span.last_time, state.time_of(event))
        span.check = checked(span.check, event)
        self.tokens += weight(event, tuning(policy).chunk_tokens)
        self.logged, self.seq = event.logged, event.seq
        if event.message.role != "record":  # It was answered, or the assistant went on without an answer.
            self.notes.pop("questions", None)
        for note in noted.notes:
            if note.section in ("outputs", DELETED):
                self.notes.get(DELETED if note.section == "outputs" else "outputs", {}).pop(note.key, None)
                note = structs.replace(note, text=note.text.removeprefix(f"{event.meta.get('cwd')}/"))
            elif note.final and note.weight >= ACHIEVEMENT:
                self._overcome()
            kept = self.notes.setdefault(note.section, {})
            kept.pop(note.key or note.text, None)  # So that notes of the same time stay in order.
            kept[note.key or note.text] = note
            if len(kept) > _NOTES_A_SECTION:
                del kept[min(kept, key=lambda key: kept[key].weight)]
        current = state.todos_time <= span.last_time  # Otherwise they belong to a later chunk.
        self.todos = [(todo.text, todo.event) for todo in state.todos[:_TODOS]] if current else []
        self.unresolved = [note.key for note in state.notes.get("failures", ())]

    def _overcome(self) -> None:
        """The work was done after all, so the calls that failed on the way are no news."""
        failures = self.notes.get("failures", {})
        for key, note in failures.items():
            if note.key:
                failures[key] = structs.replace(note, weight=min(note.weight, lines.OVERCOME))

    def extract(self, policy: Policy) -> list[Line]:
        """Its notes, and what its session still has to do."""
        span, found = self.span, []
        for note in (note for kept in self.notes.values() for note in kept.values()):
            mended = note.section == "failures" and note.key and note.key not in self.unresolved
            if mended or note.weight < _WORTH_A_LINE:  # The work state needs these, and a report does not.
                continue
            at = span.last_time if note.section == "questions" else note.time
            sources = [Source(span.session, id) for id in (note.event, note.request, *note.also) if id]
            line = Line.of(note.section, note.text, sources, at, span.day, note.weight)
            found.append(structs.replace(line, final=note.final, quotes=note.quotes, for_task=note.for_task))
        for rank, (text, id) in enumerate(self.todos):
            sources = [Source(span.session, id)]
            found.append(Line.of("todos", text, sources, span.last_time, span.day, 0.8 - rank / 100))
        return lines.logged_at(lines.select(found, tree.ceiling(policy, "chunk"), standing=True), self.logged)


def belongs(event: Event) -> bool:
    return event.message.role not in ("", "system")


def checked(check: int, event: Event) -> int:
    return zlib.crc32(f"{event.id} {event.checksum}".encode(), check)


def rule_of(policy: Policy) -> str:
    """The settings that decide where chunks end. A boundary that was recorded under them holds for good."""
    return f"{tuning(policy).chunk_tokens} {tuning(policy).chunk_idle:g} {policy.timezone}"


def start(fold: Fold, event: Event) -> Open:
    zone = fold.policy.timezone
    day = times.local_day(event.time, zone)
    span = Span(event.session, event.position, event.position, day.isoformat(), -times.NEVER)
    return Open(span, times.dawn(day, zone), times.dawn(day + timedelta(1), zone), rule_of(fold.policy))


def weight(event: Event, chunk_tokens: int) -> int:
    """About how many tokens of summariser input an event makes."""
    message = event.message
    size = event.tokens if event.size < 8192 else event.size // 3
    if not (message.calls or message.results):
        return min(size, chunk_tokens) + 2 if message.text else 0
    return min(size, len(message.text) // 3 + (EXCERPT_TOKENS + 20) * len(message.calls + message.results)) + 2
