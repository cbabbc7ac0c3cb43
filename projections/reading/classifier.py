"""A linear classifier of sentences. `training/train.py` learns its weights.

It adds and divides integers, so every machine gives the same answer and a rebuild finds the same statements.
"""

import zlib
from collections.abc import Collection
from functools import cache
from importlib import resources
from math import isqrt
from operator import itemgetter

KINDS = ("rule", "preference", "decision", "fact")
LABELS = ("lasts", "answers", *KINDS, "for_task", "changes", "withdraws", "sets_task", "done")
"""
- lasts: it is worth knowing in a later session.
- answers: it is so together with the question that it answers.
- The kinds: of a sentence that lasts or is for the task, which kind it is.
- for_task: it is a rule or a decision for the task in hand.
- changes: it says that something is no longer as it was.
- withdraws: of a change, that it gives nothing in the old thing's place.
- sets_task: it asks for a piece of work or a role play, to which the sentences after it belong.
- done: it reports something as finished.
"""
WEIGHTS = "weights.bin"
"""Compressed with zlib. A row for each feature and a last one of biases, with a signed byte for each label."""
STEPS = 8
"""Of a stored weight, in one unit of log odds."""
_RAISED = 128
"""Each weight is raised by this, since unsigned bytes are the fastest to look up."""


@cache
def _weights() -> dict[str, bytes]:
    """By label: one for each feature, and last the bias."""
    rows = zlib.decompress((resources.files(__package__) / WEIGHTS).read_bytes())
    rows = rows.translate(bytes((byte + _RAISED) % 256 for byte in range(256)))
    return {label: rows[column :: len(LABELS)] for column, label in enumerate(LABELS)}


class Scores(dict[str, int]):
    """For each label, the log odds in hundredths that it fits a sentence with these features. 0 is an even chance."""

    def __init__(self, found: Collection[int]) -> None:
        self._pick, self._count = itemgetter(*found), len(found)

    def __missing__(self, label: str) -> int:
        weights = _weights()[label]
        total, bias = sum(self._pick(weights)) - _RAISED * self._count, weights[-1] - _RAISED
        score = self[label] = (10_000 * total // isqrt(10_000 * self._count) + 100 * bias) // STEPS
        return score
