"""Recall in its steps: candidates, which need the view, and then ranking, which does not. A context packs the hits."""

from memfold.engine.fold.projection import Fold
from memfold.projections.results import Hit, Query
from memfold.projections.search import question, ranking
from memfold.projections.search.candidates import Finder, Similar


class Recall:
    """Make it while the view is being read, and ask for `hits` afterwards."""

    def __init__(self, fold: Fold, query: Query, similar: Similar) -> None:
        self._query, self._question = query, question.read(query, fold.now, fold.policy.timezone)
        self.found = Finder(fold, query, self._question, similar).find()

    def hits(self) -> list[Hit]:
        return ranking.rank(self.found, self._query, self._question)
