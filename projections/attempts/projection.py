"""The attempts projection. It pairs each tool call with its result, and keeps the pair for as long as a decision."""

import json
from itertools import count, takewhile
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from memfold.engine.archive.interface import Removal
from memfold.engine.events import RETAINED, SCOPE_SESSION, Event
from memfold.engine.fold.projection import TIMER, Fold, Projection, Section, Stretch
from memfold.engine.formats.messages import Result, flatten
from memfold.engine.metadata import COPY_OF
from memfold.engine.times import DAY
from memfold.projections.attempts import habits, pitfalls, table
from memfold.projections.attempts.table import Row
from memfold.projections.reading import calls, outcome
from memfold.projections.settings import tuning

_MOST_CALLS = 200
"""Of one message."""
_MOST_KEPT = 200
"""Of one chunk, under retention."""
_LONGEST_VALUE, _MOST_VALUES, _LONGEST_ID = 300, 12, 100


class KeptAttempts(Struct):
    """What retention keeps of a chunk: the last success and the last failure of each call."""

    rows: list[Row]
    version: int = 1


class Attempts(Projection):
    name = "attempts"
    schema = table.SCHEMA

    def apply(self, fold: Fold, event: Event) -> None:
        if event.session == SCOPE_SESSION:
            if event.kind == TIMER:
                fold.db.run("DELETE FROM attempts WHERE scope_id = ? AND expires <= ?", (fold.scope_id, fold.clock))
                fold.cache["changed"] = True
        elif event.kind == RETAINED:
            kept, here = fold.kept(event, KeptAttempts), event.position
            for rank, row in enumerate(kept.rows if kept else ()):
                _add(fold, replace(row, seq=event.seq, rank=rank, position=here, answered=here))
        else:
            if event.message.calls and COPY_OF not in event.meta:
                _note_calls(fold, event)
            for result in event.message.results:
                _note_result(fold, event, result)

    def flush(self, fold: Fold) -> None:
        _write(fold)
        if fold.cache.pop("changed", False):
            due = fold.db.value("SELECT min(expires) FROM attempts WHERE scope_id = ?", fold.scope_id)
            fold.cancel_timer("expire") if due is None else fold.set_timer("expire", due)

    def briefing(self, fold: Fold) -> list[Section]:
        return habits.sections(fold)

    def on_removal(self, fold: Fold, removal: Removal) -> int | None:
        if not removal.session:
            return None
        start = 0 if removal.positions is None else removal.start
        rows, place = "attempts INDEXED BY attempts_by_session", (fold.scope_id, removal.session, start)
        fold.db.run(f"DELETE FROM {rows} WHERE scope_id = ? AND session = ? AND position >= ?", place)
        waiting = "answered = NULL, result = '', failed = NULL, kind = '', error = ''"
        fold.db.run(f"UPDATE {rows} SET {waiting} WHERE scope_id = ? AND session = ? AND answered >= ?", place)
        fold.cache["changed"] = True
        return start

    def to_keep(self, fold: Fold, stretch: Stretch) -> KeptAttempts | None:
        where = "session = ? AND position >= ? AND answered < ? AND failed NOT NULL AND expires > ? ORDER BY seq, rank"
        found = table.select(fold, where, stretch.session, stretch.start, stretch.stop, fold.now, index="by_session")
        last = {(row.action.key, row.failed): row for row in found}
        chosen = sorted(last.values(), key=lambda row: (row.failed, row.order))[-_MOST_KEPT:]
        rows = [
            replace(row, seq=0, rank=0, position=0, answered=0) for row in sorted(chosen, key=lambda row: row.order)
        ]
        return KeptAttempts(rows) if rows else None


def _add(fold: Fold, row: Row) -> None:
    """It is written at the next flush, by when it mostly has its result."""
    if row.expires > fold.clock:  # Else its session is being folded again, and the timer has taken it once already.
        fold.cache.setdefault("rows", []).append(row)
        if row.answered is None:
            fold.cache.setdefault("waiting", {}).setdefault((row.session, row.call), []).append(row)
        fold.cache["changed"] = True


def _write(fold: Fold) -> None:
    fold.cache.pop("waiting", None)
    if rows := fold.cache.pop("rows", None):
        table.write(fold, rows)
        answered = [row for row in rows if row.answered is not None]
        if any(row.failed or row.habit for row in answered) or (answered and pitfalls.any_possible(fold)):
            fold.touched.add(SCOPE_SESSION)


def _note_calls(fold: Fold, event: Event) -> None:
    ranks = count()
    for call in event.message.calls[:_MOST_CALLS]:
        if calls.PLANNING_TOOL.search(call.name):
            continue
        whole, arguments = calls.action(call.name, call.arguments), json.dumps(abridged(call.arguments))
        expires = (int(event.logged + tuning(fold.policy).lifetimes.decision * DAY) // DAY + 1) * DAY
        place = (event.session, event.position, event.id, call.id[:_LONGEST_ID])
        times = (min(event.time, event.logged), event.logged, expires)
        for step, action in enumerate([whole, *whole.parts()]):
            given = "null" if step else arguments
            _add(fold, Row(event.seq, next(ranks), *place, *times, step, habits.name(action), action, given))


def _note_result(fold: Fold, event: Event, result: Result) -> None:
    if not (rows := _take_waiting(fold, event.session, result.id[:_LONGEST_ID])):
        return
    found = outcome.of(result, rows[0].action)
    for row in rows:
        row.answered, row.result, row.kind, row.error = event.position, event.id, found.kind, found.error
        # Nothing says which step of a failed command line it was that failed.
        row.failed = None if found.kind == "untried" or (row.step and found.failed) else found.failed


def _take_waiting(fold: Fold, session: str, id: str) -> list[Row]:
    """A call and its steps. An id may be used again, so it is of the latest message that waits with it."""
    if unwritten := fold.cache.get("waiting", {}).get((session, id)):
        rows = _first_call(sorted(unwritten, key=lambda row: (-row.seq, row.rank)))
        unwritten[:] = [row for row in unwritten if row not in rows]
        return rows
    _write(fold)
    where = "session = ? AND call = ? AND answered IS NULL ORDER BY seq DESC, rank LIMIT ?"
    rows = _first_call(table.select(fold, where, session, id, 1 + calls.MOST_STEPS, index="waiting"))
    fold.cache["rows"] = list(rows)
    return rows


def _first_call(rows: list[Row]) -> list[Row]:
    return [*rows[:1], *takewhile(lambda row: row.step, rows[1:])]


def abridged(arguments: Any) -> Any:
    """With long values cut, so that a row has a fixed size."""
    if isinstance(arguments, dict):
        return {name[:_LONGEST_ID]: _cut(value) for name, value in list(arguments.items())[:_MOST_VALUES]}
    return _cut(arguments)


def _cut(value: Any) -> Any:
    text = value if isinstance(value, str) else json.dumps(value, default=str)
    return value if len(text) <= _LONGEST_VALUE else f"{flatten(value)[:_LONGEST_VALUE]}…"
