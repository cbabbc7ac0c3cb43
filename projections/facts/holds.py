"""What holds now, as lines: for a context, for the project summary and for the briefing."""

from memfold.engine import times
from memfold.engine.fold.projection import Fold
from memfold.projections.facts import table, todo_lines
from memfold.projections.summaries import lines
from memfold.projections.summaries.lines import Line
from memfold.projections.text.prose import one_line

_SECTIONS = {"rule": "constraints", "preference": "preferences", "decision": "decisions"}
_CHARACTERS = 400
_MOST_ENDED = 50


def _line(fold: Fold, row: table.Row) -> Line:
    section = _SECTIONS.get(row.kind, "facts")
    if row.pinned and section not in lines.BINDING:
        section = "constraints"
    text = one_line(row.text, _CHARACTERS) + (" (uncertain)" if row.uncertain else "")
    day = times.local_day(row.confirmed, fold.policy.timezone).isoformat()
    return lines.line(section, text, row.fact().sources, row.confirmed, day, row.importance + row.pinned)


def current(fold: Fold, known_by: int = times.NEVER) -> list[Line]:
    """The most binding first, and to-dos last."""
    return [_line(fold, row) for row in table.holding(fold, known_by)] + todo_lines.still_open(fold, known_by)


def lately_ended(fold: Fold) -> list[Line]:
    where = "valid_to <= ? AND +expires > ? AND kind != 'artifact' ORDER BY valid_to DESC, id LIMIT ?"
    rows = table.rows(fold, where, table.present(fold), fold.now, _MOST_ENDED)
    return [_line(fold, row) for row in rows] + todo_lines.finished(fold)
