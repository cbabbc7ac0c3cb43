"""Which statements retention keeps when it drops their events."""

from msgspec.structs import replace

from memfold.engine.fold.projection import Fold
from memfold.engine.times import DAY
from memfold.projections.facts import endings, removal, statements, table
from memfold.projections.facts.statements import OPEN, Placed, Stored
from memfold.projections.reading.statement import ENDING, Statement
from memfold.projections.settings import tuning

_BARE = "Ended."
_SPARE_DAYS = 7
"""A chunk's lifetime counts from its last event, which is later than the statement's."""


def to_keep(fold: Fold, row: Stored) -> Placed | None:
    """What retention keeps of a statement whose event it drops, if anything.

    The whole statement stays while its fact holds, or while a summary may show it as ended. After that a bare ending
    takes its place, so that the statements which it ended do not hold again.
    """
    placed, said = row.placed, row.statement
    if placed.rejected:
        return None
    fact = table.of_statement(fold, row)
    in_summaries = placed.logged + (tuning(fold.policy_at(placed.seq)).lifetimes.week + _SPARE_DAYS) * DAY > fold.now
    if fact.expires > fold.now if fact and row.ended_by == OPEN else in_summaries:
        return placed
    tied = removal.ended_through(fold, row) if row.ended_by != OPEN else []
    if any(each.place > row.place for each in tied):  # They say the same, and would hold again without it.
        return placed
    earlier = (statements.at(fold, place) for place in endings.paired_with(fold, row.place))
    ended = [*tied, *(old for old in earlier if old and old.ended_by == row.place)]
    ends = tuple(sorted({old.statement.id for old in ended}))
    bare = Statement(_BARE, ENDING, None, 0, said.source, said.time, "remember", ends=ends)
    return replace(placed, statement=bare, meta={}, repeats=()) if ends else None
