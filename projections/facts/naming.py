"""Finding the statements that an id, a fact or an event stands for."""

from memfold.engine.events import SCOPE_SESSION, Source
from memfold.engine.fold.projection import Fold
from memfold.projections.facts import statements, table
from memfold.projections.facts.statements import Stored

_MOST_NAMED = 32


def statement_named(fold: Fold, id: str) -> Stored | None:
    """`remember` returns its event's id, so that names a statement too."""
    found = made_in(fold, [Source(SCOPE_SESSION, id)]) or statements.select(fold, "id = ? ORDER BY +place DESC", id)
    return next((row for row in found if row.subject), None)


def statement_ids(fold: Fold, fact: table.Row) -> tuple[str, ...]:
    """What an ending of this fact names. Any one would do, but each may be erased."""
    found = statements.of_fact(fold, fact.subject, fact.ended_by, "place DESC", _MOST_NAMED)
    return tuple(dict.fromkeys([fact.id, *(row.statement.id for row in found)]))


def made_in(fold: Fold, sources: list[Source]) -> list[Stored]:
    """The statements of these events. Those that retention kept stand at the end of their chunk."""
    found = []
    for source, position in fold.archive.positions(fold.scope_id, sources).items():
        later = "position >= ?" if source.session else "position = ?"
        found += statements.select(fold, f"session = ? AND {later} AND event = ?", source.session, position, source.id)
    return found
