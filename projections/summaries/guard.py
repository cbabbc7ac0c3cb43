"""The checks that stand between a model's lines and a summary. What a repair can mend is mended, at no cost."""

import re
from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from memfold.engine.model.request import Rejected
from memfold.projections.line import Line
from memfold.projections.summaries import evidence, lines
from memfold.projections.summaries.evidence import lacking
from memfold.projections.summaries.numbered import Numbered
from memfold.projections.text import dedup
from memfold.projections.text.prose import one_line
from memfold.projections.text.terms import terms

Section = Literal[
    "goal", "constraints", "preferences", "done", "decisions", "facts", "failures", "outputs", "todos", "questions"
]

_WEIGHTS = {"goal": 1, "constraints": 0.9, "preferences": 0.8, "decisions": 0.8, "done": 0.8, "todos": 0.8}
_OTHER_WEIGHT = 0.6
_RESOLVED_DATE = re.compile(r" ?\((\d{4}-\d\d-\d\d)\)")
_DATE_WORDS = 6
"""Enough for "three weeks after last Tuesday"."""
_MOST_SOURCES = 4
_MOST_LINES = 200
_HEIR, _HEIR_CITING = 0.6, 0.25
"""The share of an old line's words that makes a new line its rewording. Citing the same event counts for many."""
_KEEPS = 0.5
"""The share of its words with which a rewording still says it, if no value or negation has changed."""
_SAME_WORDS = 0.75
"""Lines this alike say the same thing, unless a negation or a number sets them apart."""


class Claim(Struct):
    """A line as the model gives it."""

    section: Section
    text: str
    cites: list[int]
    uncertain: bool = False


class Grounded(Struct):
    """A text whose values are all in what it `rests_on`."""

    text: str
    rests_on: list[Numbered]


def grounded(text: str, cited: list[Numbered], shown: Mapping[int, Numbered]) -> Grounded | str:
    """Or what is wrong with it. All that was shown is evidence, whether or not the model thought to cite it."""
    cited = list(cited)

    def missing(*more: Numbered) -> set[str]:
        return evidence.missing(text, [each.evidence for each in (*cited, *more)])

    absent, words = missing(), {word for word in terms(text) if not word.isdigit()}
    if absent:
        for each in sorted(shown.values(), key=lambda each: -len(words & each.evidence.words)):
            gained = absent - missing(each)
            if gained and all(each.evidence.speaks_of(value, text) for value in gained):
                cited.append(each)
                if not (absent := absent - gained):
                    break

    def if_right(found: re.Match[str]) -> str:
        """The model puts a date after the words that it has worked it out from, and those are true without it."""
        phrase = " ".join(found.string[: found.start()].split()[-_DATE_WORDS:])
        right = found[1] not in absent and any(each.evidence.allows(phrase, found[1]) for each in cited)
        return found[0] if right else ""

    text = _RESOLVED_DATE.sub(if_right, text)
    everything = [each.evidence for each in shown.values()]
    if (absent and missing()) or evidence.miscounted(text, [each.evidence for each in cited], everything):
        return "brings in identifiers or numbers that its sources lack"
    if evidence.swapped(text, [each.evidence for each in cited]):
        return "gives its numbers to the wrong things"
    return Grounded(text, cited)


def _line(claim: Claim, shown: Mapping[int, Numbered]) -> Line | str | None:
    """The line with its sources, or what is wrong with it. None if it only repeats what is kept elsewhere."""
    if not (text := one_line(claim.text, 500)):
        return "empty"
    if not claim.cites or not all(number in shown for number in claim.cites):
        return "cites events that are not there"
    cited = [shown[number] for number in dict.fromkeys(claim.cites)]
    if not any(each.own for each in cited):
        return None
    if isinstance(found := grounded(text, cited, shown), str):
        return found
    own = [each for each in found.rests_on if each.own]
    newest = max(own, key=lambda each: each.time)
    sources = list(dict.fromkeys(source for each in reversed(own) for source in each.sources))[:_MOST_SOURCES]
    told = any(each.told or not each.role for each in cited if each.own)
    section = claim.section if told or claim.section not in ("constraints", "preferences") else "facts"
    doubt = "(uncertain) " if claim.uncertain and not text.startswith("(uncertain)") else ""
    line = Line.of(section, doubt + found.text, sources, newest.time, newest.day, _WEIGHTS.get(section, _OTHER_WEIGHT))
    return replace(line, written=True)


def checked(claims: Sequence[Claim], shown: Mapping[int, Numbered], ceiling: int) -> list[Line]:
    """Drops a few bad lines, and trims a little excess. More than that rejects the answer."""
    results = [(_line(claim, shown), claim.text) for claim in claims[:_MOST_LINES]]
    good = [result for result, _ in results if isinstance(result, Line)]
    faults = [(result, text) for result, text in results if isinstance(result, str)]
    if len(faults) > len(good) / 2:
        raise Rejected(faults[0][0], "\n".join(f"This line {fault}: {text[:200]}" for fault, text in faults[:5]))
    if not good:
        raise Rejected("empty")
    if sum(line.tokens for line in good) > ceiling * 1.5:
        raise Rejected("over its ceiling", f"Stay under {ceiling // 2} words.")
    # What is open holds as of the newest thing shown, or selection would take it for overtaken.
    newest = max(each.time for each in shown.values() if each.own)
    return [lines.still_open(line, newest) for line in good]


def with_standing(found: list[Line], standing: Sequence[Line]) -> list[Line]:
    """Puts back each of these goals and constraints that the answer lost, or turned round with no later word."""
    written = [new for new in found if new.section in lines.STANDING]
    for line in standing:
        heirs = [new for new in written if _resembles(line, new)]
        if line.section == "goal" and heirs:
            continue
        turned = [
            new
            for new in heirs
            if new.section != "goal"
            and _turns(line.text, new.text)
            and not any(_keeps(old.text, new.text) for old in standing)
        ]
        found = [new for new in found if new not in turned or new.time > line.time]
        if line not in found and not any(_keeps(line.text, new.text) for new in heirs):
            found.append(line)
    return found


def overlap(text: str, other: str) -> float:
    """The share of the words of `text` that `other` has."""
    words = set(terms(text)) - {"pleas", "user"}
    return len(words & set(terms(other))) / max(len(words), 1)


def _resembles(old: Line, new: Line) -> bool:
    return overlap(old.text, new.text) >= (_HEIR_CITING if set(old.sources) & set(new.sources) else _HEIR)


def _keeps(old: str, new: str) -> bool:
    return overlap(old, new) >= _KEEPS and not lacking(old, new) and dedup.negated(old) == dedup.negated(new)


def _turns(old: str, new: str) -> bool:
    """A line in words of its own, such as "is forbidden" for "never", may well say the same."""
    return overlap(new, old) >= _SAME_WORDS and dedup.negated(old) != dedup.negated(new)
