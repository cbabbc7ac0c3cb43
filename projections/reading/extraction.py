"""Which of a user's sentences are statements, as the classifier and their place in the message tell."""

import re
from functools import lru_cache
from typing import Literal

from msgspec import Struct, structs

from memfold.projections.reading import features, voice
from memfold.projections.reading.classifier import KINDS, Scores
from memfold.projections.reading.statement import CHANGE, ENDING, VITAL, Change

_LONGEST_SENTENCE, _SHORTEST_SENTENCE = 400, 3
_LONGEST_ANSWER = 160
_HEARD_IMPORTANCE = 0.6
"""Less than that of what a program states, and enough to be embedded by default."""

# Scores, as the classifier gives them.
_SURE = 70
_DOUBTFUL = {"rule": 30, "decision": 30, "fact": 10, "preference": -70}
"""The least that makes an uncertain statement. One-off requests look most like rules, and least like preferences."""
_DOUBTFUL_IF_VITAL, _DOUBTFUL_ANSWER = -120, -70
_MAY_CHANGE = -100
"""It is low, as a change that bears on no earlier statement comes to nothing."""
_WITHIN_TASK = 150
"""What a sentence loses if it follows one that sets a task."""
_FOR_EACH_PASSING, _MOST_PASSING = 20, 8
"""What it loses for each other sentence of its message that does not last: a long request is mostly about itself."""

_REASON = re.compile(
    r"(?i)(?:(?:that's|that is|this is|it's|mainly|mostly) )?because |(?:the |our |my )?(?:main )?reason(?: is| was|:)"
)
_BEYOND_TASK = re.compile(
    r"(?i)\b(?:also|by the way|btw|in general|whenever|every time|my|me|our|we|from (?:now|here|today) on|forward"
    r"|henceforth|by default|as a rule|future)\b"
)


class Extracted(Struct, frozen=True):
    """A statement in the `sentences` with these indexes."""

    sentences: tuple[int, ...]
    text: str
    kind: str
    reach: Literal["scope", "task"] = "scope"
    importance: float = _HEARD_IMPORTANCE
    change: Change = ""
    uncertain: bool = False


def extract(sentences: list[str], question: str) -> list[Extracted]:
    """`question` is what the assistant had just asked, if anything."""
    found, in_task = list[Extracted](), False
    passing = sum(_scores(sentence[:_LONGEST_SENTENCE])["lasts"] < 0 for sentence in sentences)
    for index, sentence in enumerate(sentences):
        if _SHORTEST_SENTENCE <= len(sentence) <= _LONGEST_SENTENCE and sentence[-1] not in ":：":
            if found and (found[-1].kind, found[-1].reach) == ("decision", "scope") and _REASON.match(sentence):
                last = found[-1]
                found[-1] = structs.replace(last, text=f"{last.text} {sentence}", sentences=(*last.sentences, index))
                continue
            stated = _statement(index, sentence, in_task and not _BEYOND_TASK.search(sentence), passing)
            if question and index == 0 and (not stated or stated.kind == CHANGE):
                stated = _answer(question, sentence) or stated
            found += [stated] if stated else []
        in_task = in_task or _scores(sentence[:_LONGEST_SENTENCE])["sets_task"] > 0
    return found


def is_vital(text: str) -> bool:
    """Whether it bears on someone's health or safety."""
    return bool(features.VITAL.search(text))


def reports_done(sentence: str) -> bool:
    return len(sentence) <= _LONGEST_SENTENCE and _scores(sentence)["done"] > 0


@lru_cache(maxsize=128)
def _scores(sentence: str) -> Scores:
    return Scores(features.of_sentence(sentence))


def _importance(text: str) -> float:
    return VITAL if is_vital(text) else _HEARD_IMPORTANCE


def _statement(index: int, sentence: str, in_task: bool, passing: int) -> Extracted | None:
    remembered = voice.to_remember(sentence)
    scores = _scores(remembered or sentence)
    lasts, changes = scores["lasts"], scores["changes"]
    change: Change = "strong" if changes > 0 else "weak" if changes > _MAY_CHANGE else ""
    if change == "strong" and scores["withdraws"] > 0 and not remembered:
        return Extracted((index,), sentence, ENDING, change=change)
    kind = max(KINDS, key=scores.__getitem__)
    if in_task and (remembered or (kind == "rule" and lasts > 0)):
        return Extracted((index,), sentence, "rule", "task", change=change)
    if remembered:
        return Extracted((index,), remembered, kind if lasts > 0 else "fact", "scope", _importance(sentence), change)
    lasts -= _WITHIN_TASK * in_task + _FOR_EACH_PASSING * min(max(0, passing - (lasts < 0)), _MOST_PASSING)
    if lasts < _SURE and scores["for_task"] > max(0, lasts):
        return Extracted((index,), sentence, "decision" if kind == "decision" else "rule", "task", change=change)
    importance = _importance(sentence)
    if lasts >= (_DOUBTFUL_IF_VITAL if importance == VITAL else _DOUBTFUL[kind]):
        return Extracted((index,), sentence, kind, "scope", importance, change, lasts < _SURE and change != "strong")
    return Extracted((index,), sentence, CHANGE, "scope", importance, change) if change else None


def _answer(question: str, sentence: str) -> Extracted | None:
    """ "Yes, peanuts" says nothing without its question. That is not in the user's words, so it makes no rule."""
    if len(sentence) > _LONGEST_ANSWER:
        return None
    score = Scores(features.of_answer(question, sentence))["answers"]
    if score < _DOUBTFUL_ANSWER:
        return None
    text = f"{question} {sentence}"
    return Extracted((0,), text, "fact", "scope", _importance(text), uncertain=score < _SURE)
