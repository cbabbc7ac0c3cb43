"""A finding is what the agent says that a tool's result shows, such as "Alder's team plan costs $49"."""

import re
from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct

from memfold.projections.reading.quotes import Sentence
from memfold.projections.reading.topics import topics
from memfold.projections.text.dedup import negated
from memfold.projections.text.terms import terms

_SHORTEST, _LONGEST, _MOST = 12, 300, 12
_SCANNED = 50_000
"""Characters of a result."""
_GROUNDED = 0.6
"""The share of its topics that a result must have, if a sentence has no number by which to tell."""
_NUMBER = re.compile(r"(?<![\w.])\d+(?:[.,]\d+)*")
_AMOUNT = re.compile(
    r"(?P<sign>[$€£¥₩]) ?\d|(?<![\w.])\d[\d.,]{0,20} ?(?P<unit>%|[$€£]|[^\W\d_]{1,20}\b)?",
)
_STATES = re.compile(
    r"(?i)\b(?:is|are|has|have|costs?|charges?|offers?|supports?|requires?|includes?|allows?|lists?|starts?|takes?"
    r"|needs?|returns?|limits?|caps?|employs?|ships?|sells?|opens?|closes?|expires?|ends?|does not|doesn't|only"
    r"|rose|fell|raised|lowered|dropped|went (?:up|down)|reported|reports|founded|released"
    r"|priced|comes? to)\b"
)
_QUANTITY = re.compile(r"[$€£¥₩] ?\d|(?<![\w.:-])\d[\d.,]{0,20} ?(?:%|[$€£]|[^\W\d_]{2,20}\b)")
_OF_OWN_WORK = re.compile(
    r"(?i)\b(?:let|let's|i'll|you|your|should|would|will|tests?|lint\w{0,3}|build|commit\w{0,3}|files?|lines?|changes?"
    r"|errors?|issues?|fix\w{0,3}|pass\w{0,3})\b|`|\A(?:now|all|both|this|that|these|here|how|what)\b"
)
"""How its own work stands is in the outcome of a request, and is soon out of date."""
_OF_ITSELF = re.compile(r"(?i)\b(?:i|we|me)\b|\A(?:there|it)\b")
_LEAD_IN = re.compile(
    r"(?i)\A(?:(?:i|we) (?:found|confirmed|verified|see|learn\w{1,2})(?: that)? |(?:finding|found|confirmed|correction"
    r"|update|note|result)[:,] |i (?:checked|looked at|read) "
    r"|according to [^,]{1,60}, |the (?:\w+ )?(?:page|site|docs?) (?:says|shows)(?: that)? )"
)
_NAME = re.compile(r"\b(?!(?:The|An?|Its|Their|No|Each|Most|Some)\b)[^\W\da-z]\w")
_MEASURING = topics(
    "cost price priced pricing charge list start per seat user month monthly year yearly annual rose fell raise lower"
    " drop went down increase decrease earlier previously old offer support include come mo yr usd eur page sell"
)
_PERIOD = re.compile(r"(?i)\b(?:(mo)(?:nth(?:ly)?)?|(y)(?:r|ear(?:ly)?)|(annual)(?:ly)?)\b")


class Result(Struct, frozen=True):
    """A tool's output in the `event` with that id, and where it came from, such as a page's address."""

    event: str
    place: str
    text: str
    local: bool = False
    """It is of the agent's own files, which it can read again, and which change."""


def candidates(sentences: Sequence[Sentence]) -> list[Sentence]:
    """Those that give a quantity, or state something of a named thing."""
    found = []
    for sentence in sentences:
        text = _LEAD_IN.sub("", sentence.text)
        fits = _SHORTEST <= len(text) <= _LONGEST and text[-1] not in "?:？"
        if fits and not _OF_OWN_WORK.search(text) and (_QUANTITY.search(text) or _states(text)):
            found.append(Sentence(text, sentence.id))
    return found[:_MOST]


def _states(text: str) -> bool:
    return bool(_STATES.search(text) and _NAME.search(text) and not _OF_ITSELF.search(text))


def shown_by(text: str, results: Sequence[Result]) -> Result | None:
    """The result that has its first number and most of its words. Of two that do, the later."""
    about, numbers = topics(text), [number.replace(",", "") for number in _NUMBER.findall(text)]

    def share(result: Result) -> float:
        words, shown = _contents(f"{result.place} {result.text[:_SCANNED]}")
        has_number = not numbers or not shown.isdisjoint(numbers)
        counts = has_number and (not result.local or _QUANTITY.search(text))
        return bool(counts) * len(about & words) / (len(about) or 1)

    best = max(reversed(results), key=share, default=None)
    return best if best and (share(best) > 0 if numbers else share(best) >= _GROUNDED and len(about) > 2) else None


@lru_cache(maxsize=16)
def _contents(text: str) -> tuple[set[str], set[str]]:
    numbers = {number.replace(",", "") for number in _NUMBER.findall(text)}
    return set(terms(text)), numbers | {number.removesuffix(".00").removesuffix(".0") for number in numbers}


def subject(text: str) -> frozenset[str]:
    """Only a finding with the same one can replace it."""
    return _subject(text)[0]


def replaces(new: str, old: str, same_place: bool) -> bool:
    """Whether the two are about the same thing in the same respect, so that only the later is worth telling."""
    if not same_place and not _NAME.search(new):  # "The team plan costs $49" may be of any vendor.
        return False
    (about, unit, period), (was_about, old_unit, old_period) = _subject(new), _subject(old)
    if not about or about != was_about or unit != old_unit or (period and old_period and period != old_period):
        return False
    return unit is not None or negated(new) != negated(old) or topics(new) == topics(old)


@lru_cache(maxsize=1024)
def _subject(text: str) -> tuple[frozenset[str], str | None, str]:
    """Its topics, the unit of its amount if it has one, and the period that the amount is for."""
    verb = _STATES.search(text)
    amount = _AMOUNT.search(text, verb.start() if verb else 0)
    claim = re.split(r"[,;(] ?(?:not|up|down|was)\b", text)[0]
    named = frozenset(_NUMBER.findall(text[: verb.start()] if verb else ""))  # Model 3 is not Model 4.
    unit = amount and (amount["sign"] or " ".join(topics(amount["unit"] or "") - _MEASURING) or amount["unit"] or "")
    period = next(((found[1] and "month") or "year" for found in _PERIOD.finditer(claim)), "")
    return (topics(claim) - _MEASURING) | named, unit, period
