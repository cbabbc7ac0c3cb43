"""The facts projection. It keeps the statements that readings and a model find, and the facts that they make."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from memfold.engine.archive.interface import Removal
from memfold.engine.events import RETAINED, SCOPE_SESSION, Event
from memfold.engine.fold.projection import TIMER, Fold, Projection, Stretch
from memfold.engine.times import HOUR, NEVER
from memfold.projections.facts import answers, endings, pruning, repeats, statements, table
from memfold.projections.facts.answers import ANSWERED, Answered
from memfold.projections.facts.repeats import COMPARED
from memfold.projections.facts.statements import Placed, Stored
from memfold.projections.facts.update import Update
from memfold.projections.reading.event import READ, Reading
from memfold.projections.reading.statement import EVICT, FORGET_FACT, INHERIT, REMEMBER, USED

FACTS_CHANGED = "memfold.facts_changed"
"""Emitted with a dict from ids to rows, or to None for a fact that is gone."""


class KeptStatements(Struct):
    """What retention keeps of a chunk."""

    statements: list[Placed]
    version: int = 1


class Facts(Projection):
    name = "facts"
    version = 12
    schema = f"{table.SCHEMA};{statements.SCHEMA};{endings.SCHEMA}"

    def apply(self, fold: Fold, event: Event) -> None:
        if event.kind == READ:
            self._read(fold, event.data)
        elif event.kind == ANSWERED:
            self._answered(fold, event.data)
        elif event.kind == COMPARED:
            old = repeats.waiting(fold, event.data.batch)
            _replace(fold, old, [repeats.with_verdict(row.placed, event.data.verdicts) for row in old])
        elif event.session != SCOPE_SESSION or not event.id:
            return
        elif event.kind == TIMER:  # A fact has lapsed, or one that was dated ahead has begun.
            _update(fold)
        elif event.kind in (USED, EVICT, FORGET_FACT, INHERIT):
            self._mark(fold, event)
        else:
            self._read(fold, Reading(event))

    def _read(self, fold: Fold, reading: Reading) -> None:
        event = reading.event
        if event.kind == RETAINED:
            kept = (fold.kept(event, KeptStatements) or KeptStatements([])).statements
            found = [replace(each, position=event.position) for each in kept]
        else:
            waits = event.kind == REMEMBER and fold.policy_at(event.seq).model
            batch = repeats.batch_of(event.logged) if waits else None
            found = [
                Placed(event.seq, rank, event.logged, event.position, None, each, event.meta, batch=batch)
                for rank, each in enumerate(reading.statements)
                if each.reach == "scope"
            ]
        old = []
        if event.seq <= fold.folded:  # Its session is being folded again.
            old = statements.select(
                fold, "session = ? AND position = ? AND chunk IS NULL", event.session, event.position
            )
            if event.kind != RETAINED:
                verdicts = {row.statement: row.placed for row in old}
                found = [verdicts.get(each.statement, each) for each in found]
        if old or found:
            _replace(fold, old, found)

    def _answered(self, fold: Fold, answer: Answered) -> None:
        where = "session = ?2 AND position >= ?3 AND (position < ?4 OR chunk = ?3)"
        old = statements.select(fold, where, answer.session, answer.start, answer.stop)
        _replace(fold, old, answers.judged(fold, answer, [row.placed for row in old if row.placed.chunk is None]))

    def _mark(self, fold: Fold, event: Event) -> None:
        for id in event.data:
            if event.kind == INHERIT:
                for ended in event.data[id]:
                    statements.mark(fold, id, INHERIT, ended, only=False)
            else:
                statements.mark(fold, id, event.kind, event.logged)
            for row in statements.select(fold, "id = ?", id):
                if event.kind == FORGET_FACT:
                    _update(fold).remove(row)
                else:
                    _update(fold).marked(row, ends_more=event.kind == INHERIT)

    def flush(self, fold: Fold) -> None:
        if not (update := fold.cache.pop(Update, None)):
            return
        fold.touched.add(SCOPE_SESSION)
        if changed := update.finish():
            fold.emit(FACTS_CHANGED, {id: table.get(fold, id) for id in sorted(changed)})
        # Both timers are by whole hours, so that they do not depend on when they were set.
        sql = "SELECT min({0}) FROM facts WHERE scope_id = ? AND {0} > ?"
        lapses = fold.db.value(sql.format("expires"), fold.scope_id, fold.clock // HOUR * HOUR) or NEVER
        fold.set_timer("lapse", -(-lapses // HOUR) * HOUR) if lapses < NEVER else fold.cancel_timer("lapse")
        ahead = fold.db.value(sql.format("begins"), fold.scope_id, fold.clock)
        fold.set_timer("begin", ahead) if ahead else fold.cancel_timer("begin")

    def on_removal(self, fold: Fold, removal: Removal) -> None:
        """The work state has the session read again from before the removal, which mends what followed it."""
        if removal.positions is None:
            return _replace(fold, statements.select(fold, "session = ?", removal.session), [])
        for position in removal.positions:
            _replace(fold, statements.select(fold, "session = ? AND position = ?", removal.session, position), [])

    def to_keep(self, fold: Fold, stretch: Stretch) -> KeptStatements | None:
        where = "session = ? AND position >= ? AND position < ? ORDER BY place"
        found = statements.select(fold, where, stretch.session, stretch.start, stretch.stop)
        kept = [
            replace(each, position=0, chunk=None, batch=None) for row in found if (each := pruning.to_keep(fold, row))
        ]
        return KeptStatements(kept) if kept else None


def _replace(fold: Fold, old: list[Stored], new: Iterable[Placed]) -> None:
    """Replace the `old` statements with the `new`. One in both is left alone, and a forgotten one is not added."""
    wanted = {
        each.place: each
        for each in new
        if each.statement.text.strip() and not statements.marks(fold, each.statement.id, FORGET_FACT)
    }
    for row in old:
        if wanted.get(row.place) == row.placed:
            del wanted[row.place]
        else:
            _update(fold).remove(row)
    for placed in wanted.values():
        _update(fold).add(placed)


def _update(fold: Fold) -> Update:
    update: Update | None = fold.cache.get(Update)
    return update or fold.cache.setdefault(Update, Update(fold))
