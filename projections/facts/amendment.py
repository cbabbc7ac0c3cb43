"""Making facts again after statements came late or went.

Either all that followed them is taken back and done again, or all that is linked to them is, whichever is less.
"""

from itertools import islice

from memfold.engine.fold.projection import Fold
from memfold.engine.times import NEVER
from memfold.projections.facts import statements
from memfold.projections.facts.ledger import Ledger
from memfold.projections.facts.statements import ENDS, REJECTION, Link, Mark, Said


class Amendment:
    """It gathers such statements until it is carried out."""

    def __init__(self, fold: Fold, ledger: Ledger) -> None:
        self._fold, self._ledger = fold, ledger
        self._ids, self._links, self._since = set[str](), set[Link](), NEVER

    def add(self, said: Said) -> None:
        self._ids.add(said.statement.id)
        self._links |= said.links
        self._since = min(self._since, said.seq)  # A rejection has the seq of what it rejects.

    def carry_out(self) -> None:
        if not self._ids:
            return
        found = statements.linked(self._fold, self._links)
        most = statements.count_from(self._fold, self._since) if self._ledger.journal.covers(self._since) else None
        linked = list(islice(found, None if most is None else most + 1))
        if most is not None and len(linked) > most:
            self._redo_later()
        else:
            self._redo_linked(linked)
        self._ids, self._links, self._since = set(), set(), NEVER

    def _redo_later(self) -> None:
        self._ledger.take_back(self._since)
        later = statements.select(self._fold, "seq >= ?", self._since)
        self._redo(later, statements.marks_from(self._fold, self._since))

    def _redo_linked(self, linked: list[Said]) -> None:
        ids = {said.statement.id for said in linked}
        self._ledger.forget(ids | self._ids)
        self._redo(linked, statements.marks_about(self._fold, ids | {said.likeness for said in linked}))

    def _redo(self, found: list[Said], marks: list[Mark]) -> None:
        statements.assign(self._fold, None, [said.place for said in found])
        steps: list[Said | Mark] = [*sorted(found, key=lambda said: said.place), *marks]
        for step in sorted(steps, key=lambda step: step.seq):
            if isinstance(step, Mark):
                self._ledger.mark(step)
            elif not self._rejected(step):
                self._ledger.state(step)

    def _rejected(self, said: Said) -> bool:
        enders = statements.labelled(self._fold, ENDS + said.statement.id) if said.statement.origin == "pattern" else []
        return any(each.statement.kind == REJECTION for each in enders)
