"""Which of a user's sentences are statements, as the classifier and their place in the message tell."""

import re
from functools import lru_cache
from typing import Literal

from msgspec import Struct, structs

from memfold.projections.reading import features, voice
from memfold.projections.reading.classifier import KINDS, Scores
from memfold.projections.reading.statement import CHANGE, ENDING, VITAL, Change

_LONGEST_SENTENCE, _SHORTEST_SENTENCE = 400, 3
_LONGEST_ANSWER, _LONGEST_YES = 200, 12
"""An answer is a message's first sentence, and its second too if the first is as short as "Yes, I do."."""
_HEARD_IMPORTANCE = 0.6
"""Less than that of what a program states, and enough to be embedded by default."""

# Scores, as the classifier gives them.
_SURE = {"rule": 80, "decision": 80, "fact": 60, "preference": 30}
_PLAIN_LENGTH = 80
"""In characters. A fact or preference needs a point more to be sure for each beyond these, as it may be a story."""
_DOUBTFUL = {"rule": 30, "decision": 30, "fact": 10, "preference": -90}
"""The least that makes an uncertain statement. One-off requests look most like rules, and least like preferences."""
_DOUBTFUL_IF_VITAL, _DOUBTFUL_ANSWER = -120, -90
_MAY_CHANGE = -130
"""It is low, as a change that bears on no earlier statement comes to nothing."""
_WITHIN_TASK = 150
"""What a sentence loses if it follows one that sets a task."""
_FOR_EACH_PASSING, _MOST_PASSING = 20, 8
"""What it loses for each other sentence of its message that does not last: a long request is mostly about itself."""

_REASON = re.compile(
    r"(?i)(?:(?:that's|that is|this is|it's|mainly|mostly) )?because |(?:the |our |my )?(?:main )?reason(?: is| was|:)"
)
_POINTS_BACK = re.compile(r"(?i)(?:please )?\w{1,20} (?:it|them)\b")
"""As in "Mark them as ignored", which says nothing outside its conversation."""
_FORBIDS = re.compile(
    r"(?i)(?:please )?(?:do not|don['’]?t) (?!(?:worry|know|mind|think|see|care|have|get|bother|understand|you|we|i)\b)"
)
"""Whatever its score, such an order binds the task in hand."""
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
    scored = [_scores(sentence[:_LONGEST_SENTENCE]) for sentence in sentences]
    passing = sum(scores["lasts"] < 0 for scores in scored)
    for index, sentence in enumerate(sentences):
        if _SHORTEST_SENTENCE <= len(sentence) <= _LONGEST_SENTENCE and sentence[-1] not in ":：":
            if found and (found[-1].kind, found[-1].reach) == ("decision", "scope") and _REASON.match(sentence):
                last = found[-1]
                found[-1] = structs.replace(last, text=f"{last.text} {sentence}", sentences=(*last.sentences, index))
                continue
            if stated := _statement(index, sentence, in_task and not _BEYOND_TASK.search(sentence), passing):
                found.append(stated)
        in_task = in_task or (index + 1 < len(sentences) and scored[index]["sets_task"] > 0)
    if question and sentences and (answer := _answer(question, sentences)):
        others = [each for each in found if each.sentences[0] not in answer.sentences]
        if all(each in others or each.kind == CHANGE for each in found):
            return [answer, *others]
    return found


def kind_of(text: str) -> str:
    """Of words that are known to last: rule, preference, decision or fact."""
    return max(KINDS, key=_scores(text[:_LONGEST_SENTENCE]).__getitem__)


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
    if _FORBIDS.match(sentence) and lasts < _DOUBTFUL["rule"] and not (remembered or is_vital(sentence)):
        return Extracted((index,), sentence, "rule", "task", change=change)
    if lasts < _DOUBTFUL_IF_VITAL and not (remembered or change) and scores["for_task"] <= 0:
        return None  # As most sentences do.
    kind = max(KINDS, key=scores.__getitem__)
    if in_task and (remembered or (kind == "rule" and lasts > 0)):
        return Extracted((index,), sentence, "rule", "task", change=change)
    if remembered:
        return Extracted((index,), remembered, kind if lasts > 0 else "fact", "scope", _importance(sentence), change)
    lasts -= _WITHIN_TASK * in_task + _FOR_EACH_PASSING * min(max(0, passing - (lasts < 0)), _MOST_PASSING)
    if lasts < _SURE[kind] and scores["for_task"] > max(0, lasts):
        return Extracted((index,), sentence, "decision" if kind == "decision" else "rule", "task", change=change)
    importance = _importance(sentence)
    if lasts >= (_DOUBTFUL_IF_VITAL if importance == VITAL else _DOUBTFUL[kind]):
        rambles = kind in ("fact", "preference") and importance != VITAL
        sure = change == "strong" or lasts >= _SURE[kind] + rambles * max(0, len(sentence) - _PLAIN_LENGTH)
        if kind not in ("rule", "decision") or not _POINTS_BACK.match(sentence) or _BEYOND_TASK.search(sentence):
            return Extracted((index,), sentence, kind, "scope", importance, change, not sure)
    return Extracted((index,), sentence, CHANGE, "scope", importance, change) if change else None


def _answer(question: str, sentences: list[str]) -> Extracted | None:
    """ "Yes, peanuts" says nothing without its question. That is not in the user's words, so it makes no rule."""
    parts = sentences[: 2 if len(sentences[0]) <= _LONGEST_YES else 1]
    if len(reply := " ".join(parts)) > _LONGEST_ANSWER:
        return None
    score = Scores(features.of_answer(question, reply))["answers"]
    if score < _DOUBTFUL_ANSWER:
        return None
    text = f"{question} {reply}"
    return Extracted(
        tuple(range(len(parts))), text, "fact", "scope", _importance(text), uncertain=score < _SURE["fact"]
    )
