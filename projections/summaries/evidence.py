"""Whether the names, numbers and dates of a line are those of the texts that it rests on."""

import re
from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from itertools import pairwise

from memfold.engine.cached import cached_property
from memfold.engine.identifiers import identifiers
from memfold.projections.summaries import dates, numbers
from memfold.projections.summaries.dates import Named
from memfold.projections.text.terms import terms

_COINED = re.compile(r"\b(?:[A-Z]{5,}|[A-Za-z][a-z]+(?:[A-Z][a-z]+)+|[a-z]+(?:-[a-z]+){2,})\b", re.A)
_PART = re.compile(r"[A-Z]{2,}|[A-Z]?[a-z]+")
_ESCAPE = re.compile(r"\\[nrt]")
_QUANTITY = re.compile(
    r"~?\d[\d.]*+(?:[-/]\d[\d.]*+)?(?:[kmgt]i?b|[kmc]?[mg]|m?[sl]|min|hr?|[ap]m|st|nd|rd|th|px|bn|[kdx])?"
    r"(?:[-/][a-z]+)*+|[a-z.]{1,4}",
    re.I,
)
"""Not names: "2.5k", "3-year" and "40/month", which are checked by their numbers, and "a.m."."""
_TIMES = re.compile(r"(?<=\d:\d\d)[~-](?=\d\d?:\d\d)")
"""Between two times of day, which are two numbers and no name."""
_UNIT_BEFORE = re.compile(r'(?:[$€£¥₩]|\b(?:from|to)(?= )|(?<=")[a-z_]{1,30}(?=":))(?=(?:":)? ?$)')
_UNIT_AFTER = re.compile(r" ?([가-힣]|[a-z]{1,30}\b)")
_UNCOUNTING = re.compile(r"one|once|single|both|couple|pair|first|second|third|\w+th|[^a-z].*", re.I)
"""Words that prose uses without counting anything, and scripts in which a numeral is also a syllable of other words."""
_CLAUSE_END = re.compile(r"[,;\n(){}]|\. | and | but ")
_DIRECTION = re.compile(r"\b(from|to)\W{1,2}$")
_SMALL_DIGITS = 3
_LABEL_WORDS = 3
"""How far from a number a word may stand and still say what it counts."""
_LABEL_CHARACTERS = 60

Labels = dict[str, set[str]]
"""For each value, the words that stand by it."""


class Evidence:
    """A text that the model was shown, and the day on which it was said."""

    def __init__(self, text: str, day: str = "") -> None:
        self.text = f"{text}\n{_ESCAPE.sub(' ', text)}" if "\\" in text else text
        self.lower = self.text.lower()
        self._today = date.fromisoformat(day) if day else None

    @cached_property
    def words(self) -> set[str]:
        return set(terms(self.text))

    @cached_property
    def values(self) -> set[str]:
        years = {day.year for day in self.days} | {step.after(day).year for step in self.steps for day in self.days}
        return numbers.supported_by(self.text) | set(map(str, years))

    @cached_property
    def days(self) -> set[date]:
        return dates.given(self.text, self._today) | dates.meant(self.text, self._today) if self._today else set()

    @cached_property
    def steps(self) -> set[dates.Shift]:
        return dates.steps(self.text)

    @cached_property
    def labels(self) -> Labels:
        return _labels(self.text)

    @cached_property
    def units(self) -> Labels:
        return _units(self.text)

    def speaks_of(self, value: str, text: str) -> bool:
        """Whether this has that value of `text` by more than chance. A small number must count the same thing."""
        if self._today and any(
            named.fits(day) for named in dates.named(value) for day in dates.given(self.text, self._today)
        ):
            return True
        if not value.isdecimal() or len(value) > _SMALL_DIGITS:
            return self.has(value) or any(word.isalpha() and word in self.words for word in terms(text))
        value = str(int(value))
        return not self.labels.get(value, set()).isdisjoint(_labels(text).get(value, ()))

    def allows(self, words: str, day: str) -> bool:
        """Whether `words` such as "last Tuesday", if said here, can mean that day. Words that name no day allow any."""
        if not self._today or self.has(day) or dates.steps(words):
            return True
        meant = dates.meant(words, self._today) - {self._today}
        return not meant or day in map(date.isoformat, meant)

    def has(self, name: str) -> bool:
        name = name.lower()
        return name in self.lower and bool(re.search(rf"(?<![a-z\d]){re.escape(name)}(?![a-z\d])", self.lower))


def lacking(text: str, evidence: str) -> set[str]:
    """`missing`, for one text of evidence whose day is not known."""
    return missing(text, [Evidence(evidence, "")])


def missing(text: str, evidence: Sequence[Evidence]) -> set[str]:
    """The dates, identifiers and numbers of `text` that none of the evidence has, in any form."""
    found, text = set(), _TIMES.sub(" ", text)
    for each in dates.named(text):
        written = text[each.start : each.end]
        if not any(source.has(written) for source in evidence) and not _dated(each, evidence):
            found.add(written)
        text = text[: each.start] + " " * len(written) + text[each.end :]
    found |= {name for name in identifiers(text) if not _known(name, evidence)}
    for word in _COINED.findall(text):
        parts = [part.lower() for part in _PART.findall(word) if terms(part)]
        if not all(any(part in source.lower for source in evidence) for part in parts):
            found.add(word)
    for number in numbers.written(text):
        if all(number.values.isdisjoint(source.values) for source in evidence):
            found.add(text[number.start : number.end])
    return found


def _dated(named: Named, evidence: Sequence[Evidence]) -> bool:
    """It is a day of the evidence, or lies a length of time from one, as a sale that is put off "by a week" does."""
    days = {day for source in evidence for day in source.days}
    steps = {step for source in evidence for step in source.steps}
    return any(map(named.fits, days)) or any(named.fits(step.after(day)) for step in steps for day in days)


def _known(name: str, evidence: Sequence[Evidence]) -> bool:
    def has(part: str) -> bool:
        return any(source.has(part) for source in evidence)

    if re.fullmatch(r"[\d.]+", name) or _QUANTITY.fullmatch(name) or has(name.lstrip("#@~")):
        return True
    if re.fullmatch(r"v[\d.]+", name):
        return has(name[1:])
    # Prose joins words and names with a slash or a hyphen: "read/write", "a.go/b.go", "utf8-encoded".
    parts = name.split("/")
    if len(parts) > 1 and (all(map(str.isalpha, parts)) or all(map(identifiers, parts))):
        return all(has(part) or any(source.words.issuperset(terms(part)) for source in evidence) for part in parts)
    stem, _, suffix = name.rpartition("-")
    return suffix.endswith(("ed", "only", "style")) and bool(stem) and has(stem)


def swapped(text: str, evidence: Sequence[Evidence]) -> bool:
    """Two of its numbers each stand by the words that the evidence has by another of them, and not by their own."""
    claimed = _labels(text)
    if len(claimed) < 2:
        return False
    true = {value: {word for source in evidence for word in source.labels.get(value, ())} for value in claimed}

    def misplaced(value: str, other: str) -> bool:
        own = claimed[value] - claimed[other]
        return bool(true[value]) and own.isdisjoint(true[value]) and not own.isdisjoint(true[other])

    takes = {value: {other for other in claimed if misplaced(value, other)} for value in claimed}
    return any(takes[other] for others in takes.values() for other in others) or _takes_a_unit(text, claimed, evidence)


def _takes_a_unit(text: str, claimed: Labels, evidence: Sequence[Evidence]) -> bool:
    """One number has the unit of another, which has lost it. This holds where the two share their other words."""
    units = _units(text)
    true = {value: {unit for source in evidence for unit in source.units.get(value, ())} for value in units}
    # A word may stand further off and still belong to it, as in "18 blue vases". A sign may not.
    near = {value: {word for word in claimed.get(value, ()) if len(word) > 1} for value in units}
    return any(
        true[value] and (units[value] - true[value]) & (true[other] - units[other] - near[other])
        for value in units
        for other in units
        if units[other] - true[other]
    )


def miscounted(text: str, cited: Sequence[Evidence], shown: Sequence[Evidence]) -> bool:
    """It spells out a number of something that the `cited` texts count, and nothing `shown` counts it so."""
    for number in numbers.spelt(text):
        if _UNCOUNTING.fullmatch(text[number.start : number.end]):
            continue
        value, counted = _value(number), _unit_after(text, number)
        if (
            any(counted & units for source in cited for units in source.units.values())
            and not any(value in source.values for source in cited)
            and not any(counted & source.labels.get(value, set()) for source in shown)
        ):
            return True
    return False


def _units(text: str) -> Labels:
    """What stands right by each value: a currency, "from" or "to", a JSON key, or the word after it."""
    units: Labels = defaultdict(set)
    for number in (*numbers.written(text), *numbers.spelt(text)):
        before = _UNIT_BEFORE.findall(text[max(number.start - _LABEL_CHARACTERS, 0) : number.start])
        for value in number.values:
            units[value] |= {(terms(each) or [each])[-1] for each in before} | _unit_after(text, number)
    return units


def _unit_after(text: str, number: numbers.Number) -> set[str]:
    if text[number.end - 1] == "%":
        return {"%"}
    found = _UNIT_AFTER.match(text, number.end)
    return set(terms(found[1])) if found else set()


def _value(number: numbers.Number) -> str:
    return max(number.values, key=lambda value: (len(value), value))


def _labels(text: str) -> Labels:
    found = sorted((*numbers.written(text), *numbers.spelt(text)), key=lambda number: number.start)
    edges = [numbers.Number(0, 0, frozenset()), *found, numbers.Number(len(text), len(text), frozenset())]
    gaps = [text[left.end : right.start] for left, right in pairwise(edges)]
    labels: Labels = defaultdict(set)
    for number, (before, after) in zip(found, pairwise(gaps), strict=True):
        before = _CLAUSE_END.split(before[-_LABEL_CHARACTERS:])[-1]
        after = _CLAUSE_END.split(after[:_LABEL_CHARACTERS])[0]
        words = {*terms(before)[-_LABEL_WORDS:], *terms(after)[:_LABEL_WORDS], *_DIRECTION.findall(before)}
        labels[_value(number)] |= words
    return labels
