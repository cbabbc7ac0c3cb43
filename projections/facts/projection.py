"""The facts projection. It keeps statements, and the facts that they make when taken in the log's order.

A statement that comes in order changes the facts at once. One that comes late or goes calls for an `Amendment`.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from memfold.engine.archive.interface import Removal
from memfold.engine.events import RETAINED, SCOPE_SESSION, Event
from memfold.engine.fold.projection import TIMER, Fold, Projection, Stretch
from memfold.engine.secrets import MASK
from memfold.engine.times import HOUR, NEVER, SKEW
from memfold.projections.facts import burial, journal, statements, table
from memfold.projections.facts.amendment import Amendment
from memfold.projections.facts.ledger import Ledger
from memfold.projections.facts.statements import (
    CHANGE,
    ENDING,
    EVICT,
    EXPIRED,
    FORGET_FACT,
    FOUND,
    REJECTION,
    REMEMBER,
    USED,
    WITHDRAW,
    Found,
    Mark,
    Said,
    Statement,
)
from memfold.projections.results import STATED_IMPORTANCE
from memfold.projections.text import senses
from memfold.projections.text.prose import one_line
from memfold.projections.work_state.notes import places, with_reason

FACTS_CHANGED = "memfold.facts_changed"
"""Emitted with a dict from ids to rows, or to None for a fact that is gone."""

_MODEL_RANK = 1000
"""What the model finds in an event comes after what was found with no model."""
_HEARD_IMPORTANCE = 0.6
"""Of what is found by its wording: less than what a program states, and enough to be embedded by default."""
_FORGOTTEN = "forgotten"
_LONGEST_SPEAKER = 256
"""As for any other name. The speaker is repeated in every fact of a message, so its length counts many times."""
_LASTING = ("rule", "preference", "decision", "fact")


class KeptStatements(Struct):
    """What retention keeps of a chunk: its statements, each in its place."""

    statements: list[Said]
    version: int = 1


class _Work(Struct):
    ledger: Ledger
    amendment: Amendment
    endings: list[str] = []


def statements_in(event: Event) -> Iterator[Statement]:
    """What an event states with no model."""

    def stated(text: str, kind: str, key: str | None, importance: float, origin: Any, **more: Any) -> Statement:
        hidden = event.hidden if MASK in text else ""
        return Statement(text, kind, key, importance, event.source, event.time, origin, hidden=hidden, **more)

    if event.message.role == "user":
        speaker = event.message.name[:_LONGEST_SPEAKER]
        for sense in senses.read(event.message.text):
            text = f"{speaker}: {sense.text}" if speaker else sense.text
            if sense.kind in _LASTING and not sense.withdraws:
                key = sense.key and f"{speaker or 'user'}.{sense.key}"
                yield stated(text, sense.kind, key, _HEARD_IMPORTANCE, "pattern", speaker=speaker, change=sense.change)
            elif sense.change == "strong" or (sense.change and not sense.kind):  # "For now" changes no rule.
                kind = ENDING if sense.withdraws or sense.kind else CHANGE
                yield stated(text, kind, None, _HEARD_IMPORTANCE, "pattern", speaker=speaker, change=sense.change)
    elif event.kind in ("artifact", "decision"):
        place = places(event.data) if event.kind == "artifact" and isinstance(event.data, dict) else []
        text = one_line(with_reason(event.data) if event.kind == "decision" else event.message.text, 400)
        yield stated(text, event.kind, place[0] if place else None, STATED_IMPORTANCE, "record")
    elif event.kind == REMEMBER:
        said = event.data
        more = {"pinned": bool(said.get("pinned")), "ends": tuple(said.get("ends", ()))}
        yield stated(said["text"], said["kind"], said["key"], said["importance"], "remember", **more)
    elif event.kind == WITHDRAW:
        yield stated(event.data["text"], ENDING, None, 0, "remember", ends=tuple(event.data["ends"]))


class Facts(Projection):
    name = "facts"
    version = 7
    schema = f"{table.SCHEMA};{statements.SCHEMA};{journal.SCHEMA}"

    def apply(self, fold: Fold, event: Event) -> None:
        if not event.id and event.kind != RETAINED:
            if event.kind == FOUND:
                self._found(fold, event.data)
        elif event.kind in (USED, EVICT, FORGET_FACT):
            self._mark(fold, event)
        elif event.kind == TIMER and event.data.startswith(burial.BURY):
            _work(fold).amendment.carry_out()
            burial.at_timer(fold, _work(fold).ledger, event.data)
        elif event.kind == TIMER:
            self._expire(fold)
        elif event.kind == RETAINED:
            for said in _kept_at(fold, event):
                self._add(fold, said)
        else:
            for rank, statement in enumerate(statements_in(event)):
                self._add(fold, Said(event.seq, rank, event.logged, event.position, None, statement, meta=event.meta))

    def _add(self, fold: Fold, said: Said) -> None:
        id, work = said.statement.id, _work(fold)
        marks = statements.marks_about(fold, {id, said.likeness})
        if not said.statement.text.strip() or any(mark.kind == _FORGOTTEN for mark in marks):
            return
        if said.statement.kind in (ENDING, CHANGE, REJECTION):
            work.endings.append(id)
        if statements.relocate(fold, said):
            return
        self._remove(fold, statements.select(fold, "seq = ? AND rank = ?", *said.place))
        statements.insert(fold, said)
        # Only a statement of the event in hand is sure to come after everything else.
        in_order = (said.seq, said.chunk) == (fold.seq, None) and said.seq > fold.folded
        work.ledger.state(said) if in_order and said.statement.kind != REJECTION else work.amendment.add(said)

    def _found(self, fold: Fold, found: Found) -> None:
        where = "session = ? AND position >= ? AND chunk = ?"
        self._remove(fold, statements.select(fold, where, found.session, found.chunk, found.chunk))
        positions = fold.archive.positions(fold.scope_id, [statement.source for statement in found.statements])
        for rank, statement in enumerate(found.statements, _MODEL_RANK):
            position = positions.get(statement.source, -1)
            for event in fold.read(found.session, position, position + 1):
                hidden = msgspec.structs.replace(statement, hidden=event.hidden if MASK in statement.text else "")
                self._add(fold, Said(event.seq, rank, event.logged, position, found.chunk, hidden, meta=event.meta))

    def _remove(self, fold: Fold, found: list[Said]) -> None:
        for said in found:
            _work(fold).amendment.add(said)
            burial.after_removal(fold, said)
        statements.delete(fold, found)

    def _mark(self, fold: Fold, event: Event) -> None:
        """FORGET_FACT names statements, which then count as never made. In format 1 it named a likeness."""
        by_likeness = isinstance(event.data, str)
        kind = _FORGOTTEN if event.kind == FORGET_FACT and not by_likeness else event.kind
        _work(fold).amendment.carry_out()
        for about in [event.data] if by_likeness else event.data:
            statements.insert_mark(fold, mark := Mark(about, event.seq, event.logged, kind))
            if kind == _FORGOTTEN:
                self._remove(fold, statements.select(fold, "id = ?", about))
            else:
                _work(fold).ledger.mark(mark)
        if kind == EVICT:
            burial.bury(fold, _work(fold).ledger, event.data)

    def _expire(self, fold: Fold) -> None:
        """By whole hours, so that which facts are gone does not depend on when the timer was set."""
        fold.touched.add(SCOPE_SESSION)  # A fact that was dated ahead may have begun to hold.
        _work(fold).amendment.carry_out()
        ledger, hour = _work(fold).ledger, fold.clock // HOUR * HOUR
        expired = [row.id for row in table.rows(fold, "expires <= ?", hour)]
        for id in expired:
            statements.insert_mark(fold, mark := Mark(id, fold.seq, hour, EXPIRED))
            ledger.mark(mark)
        burial.bury(fold, ledger, expired)

    def flush(self, fold: Fold) -> None:
        if _Work not in fold.cache:
            return
        _work(fold).amendment.carry_out()
        _work(fold).ledger.journal.trim()
        endings = _work(fold).endings
        for said in (said for id in endings for said in statements.select(fold, "id = ?", id)):
            burial.in_time(fold, said)
        changed = {id: table.get(fold, id) for id in sorted(_work(fold).ledger.changed)}
        fold.cache.clear()
        soonest = fold.db.value("SELECT min(expires) FROM facts WHERE scope_id = ?", fold.scope_id) or NEVER
        fold.set_timer("expire", -(-soonest // HOUR) * HOUR) if soonest < NEVER else fold.cancel_timer("expire")
        sql = "SELECT min(valid_from) FROM facts WHERE scope_id = ? AND valid_from > ?"
        if begins := fold.db.value(sql, fold.scope_id, fold.clock + SKEW):
            fold.set_timer("begin", begins)
        elif not table.rows(fold, "valid_from = ? LIMIT 1", fold.timer("begin")):
            fold.cancel_timer("begin")
        if changed:
            fold.emit(FACTS_CHANGED, changed)
        if changed or endings:
            fold.touched.add(SCOPE_SESSION)

    def on_removal(self, fold: Fold, removal: Removal) -> int | None:
        if removal.session == SCOPE_SESSION and removal.positions is not None:  # No remember() depends on another.
            for position in removal.positions:
                self._remove(fold, statements.select(fold, "session = '' AND position = ?", position))
            return None
        where = "session = ? AND position >= ? AND chunk IS NULL"
        staying = _relocate_kept(fold, removal)
        found = statements.select(fold, where, removal.session, removal.start)
        self._remove(fold, [said for said in found if said.place not in staying])
        return removal.start

    def to_keep(self, fold: Fold, stretch: Stretch) -> KeptStatements | None:
        where = "session = ? AND position >= ? AND position < ? ORDER BY seq, rank"
        found = statements.select(fold, where, stretch.session, stretch.start, stretch.stop)
        kept = [Said(said.seq, said.rank, said.logged, 0, None, said.statement, meta=said.meta) for said in found]
        return KeptStatements(kept) if kept else None

    def to_compare(self, fold: Fold) -> Mapping[str, Iterable[Any]]:
        """Those of facts that have expired are deleted sooner or later, and bear on nothing."""
        of_facts = "JOIN facts f ON f.scope_id = s.scope_id AND f.id = s.{} WHERE s.scope_id = ?"
        stated, marked = of_facts.format("fact"), of_facts.format("about")
        queries = {
            "statements": f"SELECT s.seq, s.rank, s.id, fact FROM statements s {stated}",
            "labels": f"SELECT label, s.seq, s.rank FROM labels JOIN statements s USING (scope_id, seq, rank) {stated}",
            "marks": f"SELECT about, s.seq, s.kind FROM marks s {marked} AND s.kind != '{EXPIRED}'",
        }
        return {name: fold.db.run(sql, [fold.scope_id]) for name, sql in queries.items()} | {"fact_journal": ()}


def _kept_at(fold: Fold, marker: Event) -> list[Said]:
    kept = fold.kept(marker, KeptStatements) or KeptStatements([])
    return [msgspec.structs.replace(said, position=marker.position) for said in kept.statements]


def _relocate_kept(fold: Fold, removal: Removal) -> set[tuple[int, int]]:
    """Statements that retention has kept change no fact, and only move to their markers. Returns their places."""
    if removal.cause != "dropped" or not (removal.session and removal.positions):
        return set()
    dropped = fold.read(removal.session, removal.start, max(removal.positions) + 1)
    kept = [said for event in dropped if event.kind == RETAINED for said in _kept_at(fold, event)]
    return {said.place for said in kept if statements.relocate(fold, said)}


def _work(fold: Fold) -> _Work:
    if _Work not in fold.cache:
        ledger = Ledger(fold)
        fold.cache[_Work] = _Work(ledger, Amendment(fold, ledger))
    return fold.cache[_Work]  # type: ignore[no-any-return]
