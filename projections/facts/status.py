"""Whether a summary's line still holds. Summaries keep what was written, and this is asked when they are read."""

from memfold.engine.fold.projection import Fold
from memfold.projections.facts import statements, table
from memfold.projections.facts.statements import ENDS_LINE, FROM, label_of
from memfold.projections.summaries.lines import Line
from memfold.projections.text import dedup, senses
from memfold.projections.work_state import todos

_HAPPENED = ("done", "failures", "outputs")
"""What happened stays true."""


class Status:
    def __init__(self, fold: Fold) -> None:
        self._fold = fold

    def ended(self, line: Line) -> bool:
        """An ending names it, or it cites and repeats a statement that has ended."""
        fold = self._fold
        if statements.labelled(fold, ENDS_LINE + label_of(line.sources[0], dedup.exact(line.text)), most=1):
            return True
        if line.section == "todos" and todos.finished(fold, line.text, line.sources[0], line.time):
            return True
        if line.section in _HAPPENED:
            return False
        cited = [said for source in line.sources for said in statements.labelled(fold, FROM + label_of(source))]
        facts = {said.fact for said in cited}
        for id in filter(None, facts):
            for row in table.rows(fold, "id = ? AND +valid_to <= ?", id, table.present(fold)):
                old = senses.topics(row.text)
                tells_of_the_change = row.replaced_by is not None and row.replaced_by in facts
                if not tells_of_the_change and 2 * len(old & senses.topics(line.text)) >= len(old) > 0:
                    return True
        return False
