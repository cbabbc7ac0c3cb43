"""What holds now, as lines: for a context, for the project summary and for the briefing."""

from msgspec.structs import replace

from memfold.engine import times
from memfold.engine.fold.projection import Fold
from memfold.projections.facts import table, todo_lines
from memfold.projections.facts.unfolded import handles, held_line, held_text
from memfold.projections.results import Published
from memfold.projections.summaries.lines import Line

_MOST_ENDED = 50


def _line(fold: Fold, row: table.Row) -> Line:
    """It is `logged` when it began to hold."""
    line = held_line(row.text, row.kind, bool(row.pinned), row.importance, row.confirmed, fold.policy.timezone)
    return replace(
        line,
        text=held_text(row.text, bool(row.uncertain)),
        sources=tuple(row.fact().sources),
        origin=handles(row.id, row.key),
        logged=max(row.created, row.valid_from - times.SKEW),
    )


def current(fold: Fold, known_by: int = times.NEVER) -> list[Line]:
    """The most binding first, and to-dos last."""
    return [_line(fold, row) for row in table.holding(fold, known_by)] + todo_lines.still_open(fold, known_by)


def lately_ended(fold: Fold) -> list[Published]:
    where = "valid_to <= ? AND +expires > ? AND kind != 'artifact' ORDER BY valid_to DESC, id LIMIT ?"
    rows = table.rows(fold, where, table.present(fold), fold.now, _MOST_ENDED)
    found = [Published("holds", line := _line(fold, row), line.logged, row.valid_to or 0) for row in rows]
    return found + [long_ended(line) for line in todo_lines.finished(fold)]


def long_ended(line: Line) -> Published:
    """For a line of which it is not known when it ended. No front may show it."""
    return Published("holds", line, 0, 0)
