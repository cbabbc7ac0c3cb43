"""Which hits bear so clearly on a prompt that they are worth showing to an agent that has not asked."""

from collections.abc import Iterable, Iterator

from memfold.projections.results import Hit
from memfold.projections.search import bm25, index
from memfold.projections.search.candidates import Matches
from memfold.projections.text.terms import terms

COVERAGE = 0.6
"""The share of the prompt's words, by their rarity, that a hit must have. Less lets in what only sounds alike."""
SPECIFIC = 1.5
"""What the shared words must be worth, in words that only one document has. "Fix the tests" fits any week."""
UNKNOWN = 0.5
"""How much a word counts that no document has. It may be a new subject, or only another way to put it."""
_LEAST_WORTH = 1.0
"""Of a word. In a young scope every word is in most documents, and that says nothing against it."""


def clear(hits: Iterable[Hit], found: Matches, documents: int) -> Iterator[Hit]:
    """Statements that have most of the prompt's words, more of them than chance would give, and something new."""
    unique = max(bm25.rarity(1, documents), _LEAST_WORTH)
    worth = {word: min(max(rarity, _LEAST_WORTH), unique) for word, rarity in found.rarity.items()}
    whole = sum(each * (UNKNOWN if found.rarity[word] > unique else 1) for word, each in worth.items())
    needed = max(COVERAGE * whole, SPECIFIC * unique)
    # A tool's output is soon out of date, and the agent can get it again. A summary repeats what was said.
    unspoken = {each.hit.seq for each in found.candidates if each.standing.document.voice in index.UNSPOKEN}
    for hit in hits:
        words = set(terms(hit.text))
        shared = words & worth.keys()
        stated = hit.fact or (hit.kind == "event" and hit.seq not in unspoken and not hit.ended)
        asks = hit.text.rstrip().endswith(("?", "？"))
        if stated and not asks and words > shared and sum(worth[word] for word in shared) >= needed:
            yield hit
