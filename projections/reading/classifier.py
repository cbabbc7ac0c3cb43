"""A linear classifier of sentences. `training/train.py` learns its weights.

It adds and divides integers, so every machine gives the same answer and a rebuild finds the same statements.
"""

import zlib
from array import array
from collections.abc import Collection
from functools import cache
from importlib import resources
from math import isqrt
from operator import itemgetter

from memfold.projections.reading import features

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
"""Compressed with zlib. For each label in turn, a signed byte for each feature and then one for the bias."""
STEPS = 8
"""Of a stored weight, in one unit of log odds."""


@cache
def _weights() -> dict[str, "array[int]"]:
    stored, size = zlib.decompress((resources.files(__package__) / WEIGHTS).read_bytes()), features.COUNT + 1
    return {label: array("b", stored[place * size : (place + 1) * size]) for place, label in enumerate(LABELS)}


class Scores:
    """For each label, the log odds in hundredths that it fits a sentence with these features. 0 is an even chance."""

    def __init__(self, found: Collection[int]) -> None:
        self._pick, self._length = itemgetter(*found), isqrt(10_000 * len(found))

    def __getitem__(self, label: str) -> int:
        weights = _weights()[label]
        return int(10_000 * sum(self._pick(weights)) // self._length + 100 * weights[-1]) // STEPS
