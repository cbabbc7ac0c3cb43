"""Which sessions say some words. Unlike recall it ranks nothing, so no session is crowded out by another."""

from collections import Counter, defaultdict

from memfold.engine.fold.projection import Fold
from memfold.projections.search import index
from memfold.projections.text.terms import terms

_MOST_TERMS = 32


def by_session(fold: Fold, words: str) -> dict[str, int]:
    """Each session that has all of the words, with the position of its first event that has the most of them."""
    wanted = list(dict.fromkeys(terms(words)))[:_MOST_TERMS]
    counts, having_all = defaultdict[str, Counter[int]](Counter), list[set[str]]()
    for term in wanted:
        events = index.documents(fold, sorted(index.having(fold, term, index.EVENTS)), fold.now)
        having_all.append({event.name for event in events})
        for event in events:
            counts[event.name][event.position] += 1
    sessions = set.intersection(*having_all) if wanted else set()
    return {name: max(sorted(counts[name]), key=counts[name].__getitem__) for name in sessions}
