"""What a document is worth before its text is read: by its match, who spoke, when, and what stands around it."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from memfold.projections.search import index
from memfold.projections.search.bm25 import Reals
from memfold.projections.search.index import Document, Voice
from memfold.projections.search.question import Question

VOICES = {
    Voice.FACT: 2.2,
    Voice.USER: 2.0,
    Voice.MODEL_SUMMARY: 1.5,
    Voice.RECORD: 1.0,
    Voice.ASSISTANT: 1.0,
    Voice.SUMMARY: 0.9,
    Voice.TOOL: 0.9,
    Voice.CALL: 0.7,
    Voice.SYSTEM: 0.7,
}
"""An assistant repeats and pads, and a payload is long, so both match more often than they answer."""
ASKED_OF_ASSISTANT = VOICES | {Voice.ASSISTANT: 2.0, Voice.USER: 1.5, Voice.FACT: 1.5}
NEIGHBOURS = {-2: 0.2, -1: 0.4, 1: 0.5, 2: 0.25}
"""The share of its score that a turn lends to the one so many places after it."""
SHORT_TURN = 30
"""In terms. A longer turn borrows less, as it says for itself what it is about."""
SESSION = 0.5
"""The share of its session's best score that a turn gets."""
NAMED_SPEAKER = 2.0
PERIOD = 1.5
"""Having happened in the period counts as so many words that are as rare as its events."""
OTHER_TIME = 0.5
"""Not less, since people also speak of a day long before or after it."""
DATE_WORD = 0.3
"""What "12" is still worth as a word, if something happened on the 12th."""
MEANING = 0.6
"""The nearest passage in meaning gains this share of the best score by words."""


class Signs(Struct):
    """For each of some documents: its scores for words, meaning and period, and whether its speaker is named.

    `period` is None if the question names none in which anything happened.
    """

    words: Reals
    meaning: Reals
    period: Reals | None
    named: NDArray[np.bool_]


class Standing(Struct):
    """`around` is what all of a document's passages gain. `weight` multiplies their scores."""

    document: Document
    match: float
    around: float
    weight: float


def weigh(documents: list[Document], signs: Signs, question: Question) -> Iterator[Standing]:
    """The most promising first."""
    voices = ASKED_OF_ASSISTANT if question.of_assistant else VOICES
    ids, times = np.array([each.id for each in documents]), np.array([each.time for each in documents])
    own, weight = signs.words + signs.meaning, np.array([voices[each.voice] for each in documents])
    period = np.zeros_like(own) if signs.period is None else signs.period
    around = SESSION * own  # A fact or a summary is its own session.

    turns = np.flatnonzero(index.lane_of(ids) == index.EVENTS)
    around[turns], lender = _borrowed([documents[at] for at in turns.tolist()], own[turns], weight[turns])
    # One with no score of its own must not outrank the turn that it was found by.
    weight[turns] = np.where(own[turns] + period[turns] > 0, weight[turns], np.minimum(weight[turns], lender))

    weight[signs.named] *= NAMED_SPEAKER
    if signs.period is not None:
        weight[period == 0] *= OTHER_TIME
    around += period
    for at in np.lexsort((ids, times, (own + around) * weight))[::-1].tolist():
        if weight[at]:
            yield Standing(documents[at], float(signs.words[at]), float(around[at]), float(weight[at]))


def _borrowed(turns: list[Document], own: Reals, weight: Reals) -> tuple[Reals, Reals]:
    """What each turn gains from its neighbours and its session, and the weight of the weightiest that lends to it."""
    numbers: dict[str, int] = {}
    sessions = np.array([numbers.setdefault(each.name, len(numbers)) for each in turns], np.int64)
    places = (sessions << 32) + np.array([each.position for each in turns], np.int64)
    order = np.argsort(places)
    lent, lender, best = np.zeros_like(own), np.zeros_like(own), np.zeros(len(numbers))
    for step, share in NEIGHBOURS.items():
        nearest = order.take(np.searchsorted(places[order], places - step), mode="clip")
        lends = (places[nearest] == places - step) & (own[nearest] > 0)
        lent += share * own[nearest] * lends
        lender = np.maximum(lender, weight[nearest] * lends)
    np.maximum.at(best, sessions, own)
    shortness = np.minimum(SHORT_TURN / np.array([each.length for each in turns]), 1)
    return lent * np.sqrt(shortness) + SESSION * best[sessions], lender
