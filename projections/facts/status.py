"""Whether a summary's line still holds. Summaries keep what was written, and this is asked when they are read."""

from memfold.engine.events import Source
from memfold.engine.fold.projection import Fold
from memfold.projections.facts import statements, table
from memfold.projections.facts.statements import ENDS_LINE, FROM, label_of
from memfold.projections.summaries.lines import Line
from memfold.projections.text import dedup, senses
from memfold.projections.work_state import todos

_HAPPENED = ("done", "failures", "outputs")
"""What happened stays true."""
_ANOTHER_THING = 2
"""The fewest topics that can say one."""


class Status:
    def __init__(self, fold: Fold) -> None:
        self._fold = fold

    def ended(self, line: Line) -> bool:
        """An ending names it, or it cites and repeats a statement that has ended."""
        return self._named(line) or bool(self._ended_topics(line))

    def partly_ended(self, line: Line) -> bool:
        """The model wrote it, and it says more than the statements in it that have ended."""
        gone = self._ended_topics(line) if line.written and not self._named(line) else set()
        return bool(gone) and len(senses.topics(line.text) - gone) >= _ANOTHER_THING

    def ended_in(self, source: Source, until: int) -> list[table.Row]:
        """What an event stated that had ended by then."""
        fold = self._fold
        facts = dict.fromkeys(said.fact for said in statements.labelled(fold, FROM + label_of(source)) if said.fact)
        by = min(until, table.present(fold))
        return [row for id in facts for row in table.rows(fold, "id = ? AND +valid_to <= ?", id, by)]

    def _named(self, line: Line) -> bool:
        if line.section == "todos" and todos.finished(self._fold, line.text, line.sources[0], line.time):
            return True
        label = ENDS_LINE + label_of(line.sources[0], dedup.exact(line.text))
        return bool(statements.labelled(self._fold, label, most=1))

    def _ended_topics(self, line: Line) -> set[str]:
        fold, gone = self._fold, set[str]()
        if line.section in _HAPPENED:
            return gone
        cited = [said for source in line.sources for said in statements.labelled(fold, FROM + label_of(source))]
        facts = {said.fact for said in cited}
        for id in filter(None, facts):
            for row in table.rows(fold, "id = ? AND +valid_to <= ?", id, table.present(fold)):
                old = senses.topics(row.text)
                tells_of_the_change = row.replaced_by is not None and row.replaced_by in facts
                if not tells_of_the_change and 2 * len(old & senses.topics(line.text)) >= len(old) > 0:
                    gone |= old
        return gone
