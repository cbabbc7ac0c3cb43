"""The scope's to-dos as lines: those on the sessions' lists, and those that the model wrote."""

from memfold.engine import times
from memfold.engine.fold.projection import Fold
from memfold.projections.facts.status import Status
from memfold.projections.settings import tuning
from memfold.projections.summaries import lines, tree
from memfold.projections.summaries.lines import Line
from memfold.projections.work_state import todos

_MOST_OPEN = 10
_WEIGHT = 0.4
"""Below that of a fact, so that a long plan does not crowd the facts out."""


def _newest(fold: Fold, known_by: int) -> list[Line]:
    """A to-do lasts as long as a decision."""
    found = []
    for todo in todos.listed(fold, fold.now - int(tuning(fold.policy).lifetimes.decision * times.DAY), known_by):
        day = times.local_day(todo.time, fold.policy.timezone).isoformat()
        found += lines.logged_at([lines.line("todos", todo.text, [todo.source], todo.time, day, _WEIGHT)], todo.logged)
    cited = {line.sources[0] for line in found}
    if project := tree.load(fold, "project", "project"):
        written = [line for line in project.lines if line.section == "todos" and line.written]
        found += [line for line in written if line.logged <= known_by and cited.isdisjoint(line.sources)]
    return sorted(found, key=lambda line: -line.time)


def still_open(fold: Fold, known_by: int = times.NEVER) -> list[Line]:
    status, found = Status(fold), dict[str, Line]()
    for line in _newest(fold, known_by):
        if len(found) < _MOST_OPEN and line.text not in found and not status.ended(line):
            found[line.text] = line
    return list(found.values())


def finished(fold: Fold) -> list[Line]:
    """Those that their own session still lists."""
    return list(filter(Status(fold).ended, _newest(fold, times.NEVER)))
