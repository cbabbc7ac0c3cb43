"""Cutting a scope's sessions into chunks as format 1 did. These rules stay as they are when today's change."""

from bisect import bisect_right
from collections.abc import Iterator
from datetime import timedelta

import msgspec
from msgspec import Struct, structs

from memfold.engine import batches, codec, faults, secrets, times
from memfold.engine.archive.interface import Archive
from memfold.engine.events import (
    END,
    INTERNAL,
    OUTCOME,
    PATTERNS,
    POLICY,
    RETAINED,
    RETRACT,
    RETRACTED,
    SCOPE_SESSION,
    TICK,
    TIMEZONE,
    Event,
    Record,
)
from memfold.engine.fold.delivery import Rebase
from memfold.engine.fold.projection import kept_key
from memfold.engine.settings import Policy
from memfold.migrations.format_1 import tokens
from memfold.projections.line import Line
from memfold.projections.settings import tuning
from memfold.projections.summaries import chunks
from memfold.projections.summaries.jobs import KeptChunk
from memfold.projections.summaries.tree import Span

OWNER = "summaries"

_OVERSHOOT = 1.25
_COUNTED_BYTES = 8192
_TOKENS_A_TOOL = 240


class Chunk(Struct):
    """`seq` and `logged` are its last event's. `closed` is the seq and log time of the event that closed it.

    It has `lines` if the model wrote them or retention `kept` them, and `outcome` is the old key of its job.
    """

    span: Span
    rule: str = ""
    dawn: int = 0
    dusk: int = 0
    tokens: int = 0
    seq: int = 0
    logged: int = 0
    closed: tuple[int, int] = (0, 0)
    kept: bool = False
    lines: list[Line] | None = None
    by_model: bool = False
    outcome: str = ""


class History(Struct):
    """A scope's closed chunks, and its ticks and outcomes as `steps`. `popped` has each session's last retraction."""

    rebased: int = 0
    policies: list[tuple[int, Policy]] = []
    chunks: list[Chunk] = []
    steps: list[Event] = []
    popped: dict[str, int] = {}
    retracted: set[tuple[str, int]] = set()

    def policy_at(self, seq: int) -> Policy:
        index = bisect_right(self.policies, seq, key=lambda pair: pair[0])
        return self.policies[index - 1][1] if index else Policy()


def used_a_model(archive: Archive, scope_id: int) -> bool:
    return any(record.kind == OUTCOME for record in archive.read(scope_id, SCOPE_SESSION))


def walk(archive: Archive, scope_id: int) -> History:
    cutter = _Cutter(archive, scope_id)
    for record in _records(archive, scope_id):
        cutter.apply(record)
    return cutter.history


def _records(archive: Archive, scope_id: int) -> Iterator[Record]:
    after, head = 0, archive.scope(scope_id).head
    while after < head:
        records, reached = archive.read_scope(scope_id, after, batches.BATCH)
        yield from records
        after = reached if reached > after else head


class _Cutter:
    def __init__(self, archive: Archive, scope_id: int) -> None:
        self._archive, self._scope_id = archive, scope_id
        self._rebase: Rebase | None = msgspec.convert(archive.note("rebase"), Rebase | None)
        self._policy, self._timezone = Policy(), ""
        self._open: dict[str, Chunk] = {}
        self.history = History(rebased=self._rebase.seq if self._rebase else 0)

    def apply(self, record: Record) -> None:
        if record.kind in (PATTERNS, POLICY, TIMEZONE):
            self._change_policy(record.open())
        elif record.kind == TICK:
            since = record.logged - int(tuning(self._policy).chunk_idle * times.SECOND)
            for session in [session for session, chunk in self._open.items() if chunk.logged <= since]:
                self._close(session, record)
            self.history.steps.append(record.open())
        elif record.kind == OUTCOME:
            self.history.steps.append(record.open())
        elif record.kind == RETRACT:
            self.history.popped[record.session] = record.seq
        elif record.kind == RETRACTED:
            self.history.retracted.add((record.session, record.position))
        elif record.kind == END:
            self._close(record.session, record)
        elif record.kind == RETAINED:
            self._close(record.session, record)
            self._restore(record)
        elif record.session != SCOPE_SESSION and not record.kind.startswith(INTERNAL):
            self._add(record)

    def _change_policy(self, event: Event) -> None:
        policy, added = self._policy, event.data if event.kind == PATTERNS else ()
        if event.kind == TIMEZONE:
            self._timezone = event.data
        elif event.kind == POLICY:
            policy = Policy.of(self._rebase.policy if self._rebase and event.seq <= self._rebase.seq else event.data)
            added = policy.redact_patterns
        patterns = tuple(dict.fromkeys((*self._policy.redact_patterns, *added)))
        changed = structs.replace(policy, redact_patterns=patterns, timezone=self._timezone or policy.timezone)
        self._policy = Policy.thaw(changed.frozen)
        self.history.policies.append((event.seq, self._policy))

    def _add(self, record: Record) -> None:
        settings = tuning(self._policy)
        try:
            event = secrets.masked(record, self._policy)
            if not chunks.belongs(event):
                return
            weight = _weight(event, settings.chunk_tokens)
            chunk = self._open.get(event.session)
            if not chunk or self._ends_before(chunk, event, weight):
                self._close(event.session, record)
                chunk = self._open[event.session] = self._start(event)
        except Exception as error:  # The fold parks such an event, and it must not keep the store from opening.
            if faults.of_surroundings(error):
                raise
            return
        span = chunk.span
        span.stop, span.last_time = event.position + 1, max(span.last_time, event.time)
        span.check = chunks.checked(span.check, event)
        chunk.seq, chunk.logged, chunk.tokens = event.seq, event.logged, chunk.tokens + weight
        if chunk.tokens >= settings.chunk_tokens:
            self._close(event.session, record)

    def _ends_before(self, chunk: Chunk, event: Event, weight: int) -> bool:
        settings = tuning(self._policy)
        paused = event.time - chunk.span.last_time >= settings.chunk_idle * times.SECOND
        too_long = chunk.tokens + weight > settings.chunk_tokens * _OVERSHOOT
        return paused or too_long or not chunk.dawn <= event.time < chunk.dusk

    def _start(self, event: Event) -> Chunk:
        zone = self._policy.timezone
        day = times.local_day(event.time, zone)
        span = Span(event.session, event.position, event.position, day.isoformat(), event.time)
        return Chunk(span, chunks.rule_of(self._policy), times.dawn(day, zone), times.dawn(day + timedelta(1), zone))

    def _close(self, session: str, cause: Record) -> None:
        if chunk := self._open.pop(session, None):
            chunk.closed = cause.seq, cause.logged
            self.history.chunks.append(chunk)

    def _restore(self, marker: Record) -> None:
        if item := self._archive.item("kept", self._scope_id, kept_key(OWNER, marker.session, marker.position)):
            kept = codec.thaw(item.data, KeptChunk)
            chunk = Chunk(kept.span, seq=marker.seq, closed=(marker.seq, marker.logged), kept=True, lines=kept.lines)
            chunk.by_model = kept.status == "model"
            self.history.chunks.append(chunk)


def _weight(event: Event, chunk_tokens: int) -> int:
    message = event.message
    size = tokens.of_event(event) if event.size < _COUNTED_BYTES else event.size // 3
    if not (message.calls or message.results):
        return min(size, chunk_tokens) + 2 if message.text else 0
    return min(size, len(message.text) // 3 + _TOKENS_A_TOOL * len(message.calls + message.results)) + 2
