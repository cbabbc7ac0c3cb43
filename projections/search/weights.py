"""What a document is worth before its text is read: by its match, who spoke, when, and what stands around it."""

import math
from collections import defaultdict

from msgspec import Struct

from memfold.projections.search import index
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
    """By document: its scores for words, meaning and period, and whether the question names its speaker."""

    words: dict[int, float]
    meaning: dict[int, float]
    period: dict[int, float]
    named: set[int]


class Standing(Struct):
    """`around` is what all of a document's passages gain. `weight` multiplies their scores."""

    document: Document
    match: float
    around: float
    weight: float


def weigh(documents: list[Document], signs: Signs, question: Question) -> list[Standing]:
    """The most promising first."""
    own = {each.id: signs.words.get(each.id, 0) + signs.meaning.get(each.id, 0) for each in documents}
    voices = ASKED_OF_ASSISTANT if question.of_assistant else VOICES
    turns = {(each.name, each.position): each for each in documents if index.lane_of(each.id) == index.EVENTS}
    best: dict[str, float] = defaultdict(float)
    for each in turns.values():
        best[each.name] = max(best[each.name], own[each.id])
    found = []
    for each in documents:
        weight, around = voices[each.voice], SESSION * own[each.id]  # A fact or a summary is its own session.
        if index.lane_of(each.id) == index.EVENTS:
            beside = ((turns.get((each.name, each.position - step)), share) for step, share in NEIGHBOURS.items())
            lenders = [(turn, share) for turn, share in beside if turn and own[turn.id]]
            if not own[each.id] and each.id not in signs.period:
                # It must not outrank the turn that it was found by.
                weight = min(weight, max((voices[turn.voice] for turn, _ in lenders), default=0))
            lent = sum(share * own[turn.id] for turn, share in lenders)
            around = lent * math.sqrt(min(SHORT_TURN / each.length, 1)) + SESSION * best[each.name]
        if weight:
            weight *= NAMED_SPEAKER if each.id in signs.named else 1
            weight *= OTHER_TIME if signs.period and each.id not in signs.period else 1
            found.append(Standing(each, signs.words.get(each.id, 0), around + signs.period.get(each.id, 0), weight))
    return sorted(found, key=lambda s: (-(own[s.document.id] + s.around) * s.weight, -s.document.time, -s.document.id))
