"""Whether two statements can be one. A model's verdict that they are counts only if their values agree."""

import calendar
import re

from memfold.engine.identifiers import identifiers
from memfold.engine.secrets import MASK
from memfold.projections.facts.table import STANDING
from memfold.projections.reading.topics import topics
from memfold.projections.summaries import evidence, numbers
from memfold.projections.summaries.evidence import Evidence
from memfold.projections.text import dedup
from memfold.projections.text.terms import terms

_QUALIFIERS = {
    name: re.compile(pattern, re.I)
    for name, pattern in {
        "dollars": r"\$|\b(?:usd|dollars?|bucks)\b",
        "euros": r"€|\b(?:eur|euros?)\b",
        "pounds": r"£|\b(?:gbp|pounds?)\b",
        "yen": r"¥|円|\b(?:jpy|yen)\b",
        "won": r"₩|(?<=\d)원|\bkrw\b",
        "percent": r"%|\bper ?cent\b",
        "minus": r"(?<![\w-])[-−](?=\d)|\bminus\b",
        "hour": r"\b(?:hours?|hourly|hrs?)\b",
        "day": r"\b(?:days?|daily)\b",
        "week": r"\b(?:weeks?|weekly|wk)\b",
        "month": r"\b(?:months?|monthly|mo)\b",
        "year": r"\b(?:years?|yearly|annual(?:ly)?|annum|yr)\b",
        "least": r"[>≥]|\b(?:at least|min(?:imum)?|more than|above|over|after)\b",
        "most": r"[<≤]|\b(?:at most|max(?:imum)?|less than|fewer than|below|under|up to|before|until)\b",
        "on": r"\b(?:is|are|turned|switched) on\W*$",
        "off": r"\boff\b",
        "only": r"\bonly\b",
        "past": r"\b(?:was|were|had|used to)\b",
        "future": r"\bwill\b",
        "dislike": r"\b(?:hate|dislike|detest)s?\b",
        **{day: rf"\b{day}s?\b" for day in calendar.day_name},
    }.items()
}
"""What changes a value's meaning, in its usual spellings. Two statements that are one have the same of these."""
_WORD = re.compile(r"\w+")
_NAME = re.compile(r"(?<=[\w,] )[A-Z]\w*|^\S{1,60}(?: [A-Z]\S{0,60}){0,3}(?=: )")
"""A capital within a sentence, or a speaker's name before it."""
_COUNTED = re.compile(r"[ -]?([^\W\d]+)")
_DIRECTION = re.compile(r"(?i)\b(?:over|than|to|from|before|after|instead of|not|by|into)\b")
_NOBODY = set(terms("user"))


def can_be_one(text: str, kind: str, other: str, other_kind: str) -> bool:
    """In doubt they are two: a wrong merge loses a fact, and a missed one only repeats it."""
    if "artifact" in (kind, other_kind) or (kind in STANDING) != (other_kind in STANDING) or MASK in text + other:
        return False
    if dedup.negated(text) != dedup.negated(other) or _qualifiers(text) != _qualifiers(other):
        return False
    values, others = _numbers(text), _numbers(other)
    if len(values) != len(others) or any(a.values.isdisjoint(b.values) for a, b in zip(values, others, strict=True)):
        return False
    text_words, other_words = _unqualified(text), _unqualified(other)
    if _names_more(text_words, other) or _names_more(other_words, text) or _turned(text, other):
        return False
    if not values:  # Any word may be the value.
        return topics(text_words) == topics(other_words) and not _one_word_apart(text_words, other_words)
    counts_else = _counted(text_words) - topics(other) and _counted(other_words) - topics(text)
    return not (counts_else or _one_word_apart(text_words, other_words) or evidence.swapped(text, [Evidence(other)]))


def _qualifiers(text: str) -> set[str]:
    return {name for name, pattern in _QUALIFIERS.items() if pattern.search(text)}


def _unqualified(text: str) -> str:
    for pattern in _QUALIFIERS.values():
        text = pattern.sub("", text)
    return text


def _numbers(text: str) -> list[numbers.Number]:
    return sorted((*numbers.written(text), *numbers.spelt(text)), key=lambda number: number.start)


def _counted(text: str) -> set[str]:
    """The words that stand right after its numbers, such as units."""
    after = (_COUNTED.match(text, number.end) for number in _numbers(text))
    return {word for found in after if found for word in topics(found[1])}


def _names_more(text: str, other: str) -> bool:
    """It has a name or an identifier that the other lacks."""
    names = {term for name in _NAME.findall(text) for term in terms(name)} - _NOBODY
    coined = [name for name in identifiers(text) if not name[0].isdigit()]
    return not names.issubset(terms(other)) or any(name not in other for name in coined)


def _one_word_apart(text: str, other: str) -> bool:
    """The same sentence with one word exchanged is about something else: "staging" for "production"."""
    first, second = _WORD.findall(text.casefold()), _WORD.findall(other.casefold())
    apart = [(topics(a), topics(b)) for a, b in zip(first, second, strict=False) if a != b]
    apart = [(a, b) for a, b in apart if a != b]
    return len(first) == len(second) and len(apart) == 1 and all(apart[0])


def _turned(text: str, other: str) -> bool:
    """Two words have changed sides, as in "tabs over spaces" and "spaces over tabs"."""
    first, second = _DIRECTION.split(text), _DIRECTION.split(other)
    if len(first) == 1 or len(second) == 1:
        return [*reversed(terms(text))] == terms(other) != terms(text) and len(terms(text)) > 2
    ahead, behind = topics(first[-1]) - topics(second[-1]), topics(second[-1]) - topics(first[-1])
    return bool(ahead & topics(other) and behind & topics(text))
