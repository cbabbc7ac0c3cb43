"""Which of a user's sentences are statements, told with no model from their shape and each language's cue words."""

import re
from typing import Literal

from msgspec import Struct, structs

from memfold.projections.reading import cues
from memfold.projections.reading.statement import CHANGE, ENDING, VITAL, Change

_LONGEST_SENTENCE, _SHORTEST_SENTENCE = 300, 4
"""The upper bound also bounds the patterns' work."""
_HEARD_IMPORTANCE = 0.6
"""Less than that of what a program states, and enough to be embedded by default."""
_LASTING = ("rule", "preference", "decision", "fact")
_OF_TASK = {"constraint": "rule", "choice": "decision"}
_VITAL = re.compile(
    r"(?i)allerg|al[eé]rgi|anaphyla|epi-?pen|intol[eé]r|co?eliac|diabet|insulin|asthma|epilep|seizure|pregnan|pacemaker"
    r"|warfarin|blood (?:thinner|type|pressure)|heart (?:condition|disease|failure)|kidney|dialysis|medication"
    r"|wheelchair|\bdeaf\b|\bblind\b|unverträglich|过敏|過敏|糖尿病|アレルギー|알레르기|당뇨"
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
    for index, sentence in enumerate(sentences):
        spoken_in = cues.triggered(sentence[:_LONGEST_SENTENCE])
        if _SHORTEST_SENTENCE <= len(sentence) <= _LONGEST_SENTENCE and sentence[-1] not in ":：":
            decided = found and (found[-1].kind, found[-1].reach) == ("decision", "scope")
            if decided and any(each.reason.match(sentence) for each in spoken_in):
                last = found[-1]
                found[-1] = structs.replace(last, text=f"{last.text} {sentence}", sentences=(*last.sentences, index))
                continue
            readings = [each for language in spoken_in if (each := _extract(index, sentence, language, in_task))]
            found += sorted(readings, key=lambda each: each.kind not in _LASTING)[:1]
        in_task = in_task or any(each.task.match(sentence, _past(each.opener, sentence, 0)) for each in spoken_in)
    return found


def is_vital(text: str) -> bool:
    """Whether it bears on someone's health or safety."""
    return bool(_VITAL.search(text))


def reports_done(sentence: str) -> bool:
    if len(sentence) > _LONGEST_SENTENCE or sentence[-1] in "?？":
        return False
    plain = sentence.replace("’", "'")
    return any(
        language.finished.match(plain, _past(language.opener, plain, 0))
        and not (language.unsure.search(plain) or language.negation.search(plain))
        for language in cues.triggered(sentence)
    )


def _extract(index: int, sentence: str, language: cues.Language, in_task: bool) -> Extracted | None:
    plain = sentence.replace("’", "'")
    start = _past(language.opener, plain, 0)
    asked = _past(language.polite, plain, start)
    if plain[-1] in "?？" and asked == start:
        return None
    start = _past(language.remember, plain, asked)
    remembered, core = start > asked, plain[start:]
    if not core or (not remembered and language.unsure.search(core)):
        return None
    kind, attribute = _shape(core, language)
    if language.decree.match(core):
        kind = "rule"
    elif not kind and (aside := language.aside.match(core)):
        kind, attribute = _shape(core[aside.end() :], language)
        if kind == "decision" and not language.strong.search(core):  # "It rained, so we decided to…" tells a story.
            kind = ""
    change: Change = "strong" if language.strong.search(plain) else "weak" if language.weak.search(plain) else ""
    importance = VITAL if is_vital(core) else _HEARD_IMPORTANCE
    for_the_task = in_task and not language.beyond.search(plain)
    if remembered and not for_the_task:
        return Extracted((index,), sentence[start:], kind if kind in _LASTING else "fact", "scope", importance, change)
    if for_the_task and (remembered or kind == "rule"):
        kind, attribute, change = "constraint", False, change and "weak"
    if kind in _LASTING and language.passing.search(core) and not attribute:
        kind, change = {"rule": "constraint", "fact": ""}.get(kind, "choice"), change and "weak"
    withdraws = change == "strong" and bool(language.withdraws.search(core)) and not language.replaces.search(core)
    if (withdraws and not attribute and kind != "rule") or (kind in _OF_TASK and change == "strong"):
        return Extracted((index,), sentence, ENDING, change=change)
    if kind in _OF_TASK:
        return Extracted((index,), sentence, _OF_TASK[kind], "task", change=change)
    return Extracted((index,), sentence, kind or CHANGE, "scope", importance, change) if kind or change else None


def _past(pattern: re.Pattern[str], text: str, start: int) -> int:
    return found.end() if (found := pattern.match(text, start)) else start


def _shape(core: str, language: cues.Language) -> tuple[str, bool]:
    """Its kind, and whether it gives a value to one of the speaker's attributes."""
    for kind, pattern in language.shapes:
        if found := pattern.match(core):
            return kind, "key" in found.groupdict()
    return "", False
