"""The checks that stand between a model's answer and a summary. What a repair can mend is mended, at no cost."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from memfold.engine.events import Source
from memfold.engine.identifiers import identifiers
from memfold.engine.model.request import Rejected
from memfold.projections.summaries import lines
from memfold.projections.summaries.lines import Line
from memfold.projections.text import dedup
from memfold.projections.text.prose import one_line
from memfold.projections.text.terms import terms

Section = Literal[
    "goal", "constraints", "preferences", "done", "decisions", "facts", "failures", "outputs", "todos", "questions"
]

_WEIGHTS = {"goal": 1, "constraints": 0.9, "preferences": 0.8, "decisions": 0.8, "done": 0.8, "todos": 0.8}
_NUMBER = re.compile(r"\d+(?:\.\d+)*")
_COINED = re.compile(r"\b(?:[A-Z]{5,}|[A-Za-z][a-z]+(?:[A-Z][a-z]+)+|[a-z]+(?:-[a-z]+){2,})\b", re.A)
_PART = re.compile(r"[A-Z]{2,}|[A-Z]?[a-z]+")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_MOST_SOURCES = 4


class Claim(Struct):
    """A line as the model gives it."""

    section: Section
    text: str
    cites: list[int]
    uncertain: bool = False


class Ending(Struct):
    line: int
    event: int
    quote: str


class Shown(Struct, frozen=True):
    """An event or an earlier line, as the model saw it. An earlier line has no role."""

    text: str
    sources: tuple[Source, ...]
    time: int
    day: str
    role: str = ""


def _numbers(text: str) -> set[str]:
    found = _NUMBER.findall(text) + _NUMBER.findall(_THOUSANDS.sub("", text))
    return {re.sub(r"\.0+$", "", number).lstrip("0") for number in found}


def lacking(text: str, evidence: str, days: Iterable[str] = ()) -> set[str]:
    """The identifiers and numbers of `text` that are not in `evidence`. It may also name the `days` of that."""
    for day in days:
        text = text.replace(day, " ")
    lower = evidence.lower()
    coined = {word for word in _COINED.findall(text) if not all(part.lower() in lower for part in _PART.findall(word))}
    names = {
        name
        for name in identifiers(text)
        if not re.fullmatch(r"[\d.]+", name)
        and not re.search(rf"(?<![a-z\d]){re.escape(name.lower())}(?![a-z\d])", lower)
    }
    return names | coined | (_numbers(_THOUSANDS.sub("", text)) - _numbers(evidence))


def quoted(quote: str, text: str) -> bool:
    squeezed = " ".join(quote.casefold().split())
    return len(squeezed.encode()) >= 4 and squeezed in " ".join(text.casefold().split())


def _ground(claim: Claim, shown: Mapping[int, Shown]) -> Line | str:
    """The line with its sources, or what is wrong with it."""
    text = one_line(claim.text, 500)
    if not text:
        return "empty"
    if not claim.cites or not all(number in shown for number in claim.cites):
        return "cites events that are not there"
    cited = [shown[number] for number in dict.fromkeys(claim.cites)]
    missing = lacking(text, " ".join(each.text for each in cited), [each.day for each in cited])
    # A distinctive identifier from an event that it forgot to cite is mended by citing that event.
    for name in sorted(missing & set(identifiers(text)), key=len, reverse=True):
        cited += [each for each in shown.values() if name in each.text and not lacking(name, each.text)][:1]
    if missing and lacking(text, " ".join(each.text for each in cited), [each.day for each in cited]):
        return "brings in identifiers or numbers that its sources lack"
    newest = max(cited, key=lambda each: each.time)
    sources = list(dict.fromkeys(source for each in reversed(cited) for source in each.sources))[:_MOST_SOURCES]
    told = any(each.role in ("", "user", "record") for each in cited)
    section = claim.section if told or claim.section not in ("constraints", "preferences") else "facts"
    doubt = "(uncertain) " if claim.uncertain and not text.startswith("(uncertain)") else ""
    return lines.line(section, doubt + text, sources, newest.time, newest.day, _WEIGHTS.get(section, 0.6))


def checked(claims: Sequence[Claim], shown: Mapping[int, Shown], ceiling: int) -> list[Line]:
    """Drops a few bad lines, and trims a little excess. More than that rejects the answer."""
    if not claims:
        raise Rejected("empty")
    results = [_ground(claim, shown) for claim in claims[:200]]
    good = [result for result in results if isinstance(result, Line)]
    if len(good) < len(results) * 2 / 3:
        faults = [
            (result, claim.text) for result, claim in zip(results, claims, strict=False) if isinstance(result, str)
        ]
        raise Rejected(faults[0][0], "\n".join(f"This line {fault}: {text[:200]}" for fault, text in faults[:5]))
    if sum(line.tokens for line in good) > ceiling * 1.5:
        raise Rejected("over its ceiling", f"Stay under {ceiling // 2} words.")
    # What is open holds as of the newest thing shown, or selection would take it for overtaken.
    newest = max(each.time for each in shown.values())
    return [lines.still_open(line, newest) for line in good]


def with_standing(
    found: list[Line], standing: Sequence[Line], endings: Sequence[Ending], shown: Mapping[int, Shown]
) -> list[Line]:
    """Puts back each goal or constraint that the answer dropped or turned round, unless the user ended it later."""
    ended = {
        shown[end.line].text
        for end in endings
        if end.line in shown
        and (event := shown.get(end.event))
        and event.role in ("user", "record")
        and event.time >= shown[end.line].time
        and quoted(end.quote, event.text)
        and overlap(shown[end.line].text, end.quote)
    }
    for line in standing:
        if line.text in ended:
            continue
        heirs = [new for new in found if new.section in lines.STANDING and _resembles(line, new)]
        if line.section == "goal" and heirs:
            continue
        turned = [new for new in heirs if new.section != "goal" and not any(_keeps(s.text, new.text) for s in standing)]
        found = [new for new in found if new not in turned or new.time > line.time]
        if not any(_keeps(line.text, new.text) for new in heirs):
            found.append(line)
    return found


def overlap(text: str, other: str) -> float:
    """The share of the words of `text` that `other` has."""
    words = set(terms(text)) - {"pleas", "user"}
    return len(words & set(terms(other))) / max(len(words), 1)


def _resembles(old: Line, new: Line) -> bool:
    return overlap(old.text, new.text) >= (0.25 if set(old.sources) & set(new.sources) else 0.6)


def _keeps(old: str, new: str) -> bool:
    return overlap(old, new) >= 0.5 and not lacking(old, new) and dedup.negated(old) == dedup.negated(new)
