"""BM25, for all of a scope's documents at once."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from memfold.engine.fold.projection import Fold
from memfold.projections.search import index
from memfold.projections.search.index import Numbers

Reals = NDArray[np.float64]
Real = TypeVar("Real", float, Reals)

_K1, _B = 1.2, 0.45


def rarity(count: int, total: int) -> float:
    return math.log(1 + (total - min(count, total) + 0.5) / (min(count, total) + 0.5))


def saturated(occurrences: Real, relative_length: Real) -> Real:
    return occurrences * (_K1 + 1) / (occurrences + _K1 * (1 - _B + _B * relative_length))


class Scores:
    """A number for each id that the lanes have given out. They stand in one array, lane after lane."""

    def __init__(self, fold: Fold) -> None:
        sizes = [index.lane_state(fold, lane).added for lane in index.LANES]
        self._starts = np.cumsum([0, *sizes])
        self._shifts: Numbers = np.array([index.bounds(lane)[0] - self._starts[lane] for lane in index.LANES])
        self.values: Reals = np.zeros(sum(sizes))

    def _places(self, ids: Numbers) -> Numbers:
        return ids - self._shifts.take(index.lane_of(ids))

    def of(self, ids: Numbers) -> Reals:
        return self.values[self._places(ids)]

    def add(self, ids: Numbers, amounts: Reals | float) -> None:
        np.add.at(self.values, self._places(ids), amounts)

    def best(self, lane: int, count: int) -> Iterator[list[int]]:
        """The ids that have a score, `count` at a time and the highest first. Of equals, the newer comes first."""
        left = self.values[self._starts[lane] : self._starts[lane + 1]].copy()
        while (places := np.flatnonzero(left > 0)).size:
            if places.size > count:
                places = places[left[places] >= np.partition(left[places], -count)[-count]]
            places = places[np.argsort(left[places], kind="stable")[::-1][:count]]
            yield (places + index.bounds(lane)[0]).tolist()
            left[places] = 0


def score(
    fold: Fold, postings: index.Postings, words: Mapping[str, float], lanes: list[int], among: Collection[int] | None
) -> tuple[Scores, dict[str, float]]:
    """The scores for the weighted words, and what each word was worth. Some documents may have been removed."""
    states = [index.lane_state(fold, lane) for lane in index.LANES]
    total, (occurrences, lengths) = sum(states[lane].live for lane in lanes), index.SHAPES.T
    by_shape = np.array([saturated(occurrences, lengths * each.live / (each.length or 1)) for each in states])
    scores, worths = Scores(fold), {}
    for word, weight in words.items():
        ids, shapes = postings.of(word)
        worths[word] = weight * rarity(len(ids), total)
        scores.add(ids, worths[word] * by_shape[index.lane_of(ids), shapes])
    if among is not None:
        passing = Scores(fold)
        passing.add(np.fromiter(among, np.int64), 1)
        scores.values *= passing.values
    return scores, worths
