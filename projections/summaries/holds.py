"""What holds now, as lines: for a context, for the project summary and for the briefing."""

from msgspec.structs import replace

from memfold.engine import times
from memfold.engine.fold.projection import Fold
from memfold.projections.facts import table
from memfold.projections.line import Line
from memfold.projections.results import Published
from memfold.projections.settings import tuning
from memfold.projections.summaries import lines, tree
from memfold.projections.summaries.fact_lines import handles, held_line
from memfold.projections.work_state import todos

_MOST_ENDED = 50


def _line(fold: Fold, row: table.Row) -> Line:
    """It is `logged` when it began to hold."""
    zone, flags = fold.policy.timezone, {"pinned": bool(row.pinned), "sure": not row.uncertain}
    line = held_line(row.text, row.kind, row.importance, row.confirmed, zone, **flags)
    return replace(
        line,
        sources=tuple(row.cited),
        origin=f"{handles(row.id, row.key)} {row.subject}",
        logged=max(row.created, row.valid_from - times.SKEW),
        doubts=row.doubts,
    )


def current(fold: Fold, known_by: int = times.NEVER) -> list[Line]:
    """The most binding first."""
    rows = table.holding(fold, known_by)
    ids, subjects = {row.id for row in rows}, {row.subject for row in rows}
    later = [row for row in table.doubting(fold) if not subjects.isdisjoint(row.doubts.split())]
    rows += [row for row in later if row.id not in ids and row.created <= known_by]
    return [_line(fold, row) for row in rows]


def lately_ended(fold: Fold) -> list[Published]:
    where = "valid_to <= ? AND +expires > valid_to AND kind != 'artifact' ORDER BY valid_to DESC, id LIMIT ?"
    rows = table.rows(fold, where, table.present(fold), _MOST_ENDED)
    return [Published("holds", line := _line(fold, row), line.logged, row.valid_to or 0) for row in rows]


def listed_todos(fold: Fold, known_by: int = times.NEVER) -> list[Line]:
    """Those on the sessions' lists, and those that the model wrote. A to-do lasts as long as a decision."""
    found = []
    for todo in todos.listed(fold, fold.now - int(tuning(fold.policy).lifetimes.decision * times.DAY), known_by):
        day = times.local_day(todo.time, fold.policy.timezone).isoformat()
        found += lines.logged_at([Line.of("todos", todo.text, [todo.source], todo.time, day, 0)], todo.logged)
    cited = {line.sources[0] for line in found}
    if project := tree.load(fold, "project", "project"):
        written = [line for line in project.lines if line.section == "todos" and line.written]
        found += [line for line in written if line.logged <= known_by and cited.isdisjoint(line.sources)]
    return sorted(found, key=lambda line: -line.time)
