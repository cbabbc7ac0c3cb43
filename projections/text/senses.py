"""What a user's sentences state or end, told with no model from their shape and each language's cue words."""

import re
from functools import cache, lru_cache

from msgspec import Struct

from memfold.projections.text import cues
from memfold.projections.text.terms import terms
from memfold.projections.text.voice import own_sentences, spoken

# Longer than this, a message is likely to be a pasted document. The bound on a sentence also bounds the patterns' work.
_LONGEST_MESSAGE, _LONGEST_SENTENCE, _SHORTEST_SENTENCE = 1500, 300, 4
_FOR_THIS_TASK = {"rule": "constraint", "preference": "choice", "decision": "choice", "fact": ""}
_NAME = re.compile(r"(?<=\w )[A-Z]\w+")
_NUMBER = re.compile(r"\d+(?:[.,:]\d+)*")


class Sense(Struct, frozen=True):
    text: str
    kind: str
    """Across sessions "rule", "preference", "decision" or "fact"; for this task "constraint" or "choice"; empty for a
    sentence that only changes something."""
    key: str | None = None
    """The attribute that it gives a value, such as "timezone"."""
    change: str = ""
    """How plainly its words say that something changed: "", "weak" or "strong"."""
    withdraws: bool = False
    """It ends something and states nothing new."""


def read(text: str) -> list[Sense]:
    text = spoken(text)
    if len(text) > _LONGEST_MESSAGE or not cues.triggered(text):
        return []
    found = []
    for sentence in own_sentences(text):
        if _SHORTEST_SENTENCE <= len(sentence) <= _LONGEST_SENTENCE and sentence[-1] not in ":：":
            readings = [sense for language in cues.triggered(sentence) if (sense := _sense(sentence, language))]
            found += sorted(readings, key=lambda sense: not sense.kind)[:1]
    return found


def _sense(sentence: str, language: cues.Language) -> Sense | None:
    plain = sentence.replace("’", "'")
    start = _past(language.opener, plain, 0)
    asked = _past(language.polite, plain, start)
    if plain[-1] in "?？" and asked == start:
        return None
    start = _past(language.remember, plain, asked)
    remembered, core = start > asked, plain[start:]
    if not core or (not remembered and language.unsure.search(core)):
        return None
    kind, key = _shape(core, language)
    change = "strong" if language.strong.search(plain) else "weak" if language.weak.search(plain) else ""
    if remembered:
        return Sense(sentence[start:], kind if kind in _FOR_THIS_TASK else "fact", key, change)
    if kind in _FOR_THIS_TASK and language.passing.search(core) and not key:
        kind, change = _FOR_THIS_TASK[kind], change and "weak"
    withdraws = change == "strong" and bool(language.withdraws.search(core)) and not language.replaces.search(core)
    if withdraws and not key and kind != "rule":
        return Sense(sentence, "", None, change, True)
    return Sense(sentence, kind, key, change) if kind or change else None


def _past(pattern: re.Pattern[str], text: str, start: int) -> int:
    return found.end() if (found := pattern.match(text, start)) else start


def _shape(core: str, language: cues.Language) -> tuple[str, str | None]:
    for kind, pattern in language.shapes:
        if found := pattern.match(core):
            key = re.sub("[ -]", "", (found.groupdict().get("key") or "").lower().replace("favour", "favor"))
            return kind, language.keys.get(key, key) or None
    return "", None


@cache
def _filler() -> frozenset[str]:
    return frozenset(terms(" ".join(language.filler for language in cues.languages())))


@lru_cache(maxsize=4096)
def topics(text: str) -> frozenset[str]:
    """The stems of the words that say what `text` is about."""
    return frozenset(term for term in terms(text) if not term.isdigit()) - _filler()


def ends(old_text: str, sense: Sense) -> bool:
    """Whether `sense` is a plain change of mind about what `old_text` says."""
    if not sense.change:
        return False
    old, new = topics(old_text), topics(sense.text)
    shared = old & new
    if not shared:
        return False
    old_numbers, new_numbers = set(_NUMBER.findall(old_text)), set(_NUMBER.findall(sense.text))
    renumbered = bool(old_numbers and new_numbers - old_numbers)
    reversed_ = _negative(old_text) != _negative(sense.text)
    if sense.withdraws:
        # "Stop using tabs" agrees with "Never use tabs".
        if _negative(old_text) and _forbids(sense.text):
            return False
    elif old <= new and not (renumbered or reversed_) and (old == new or not _turns(sense)):
        return False
    named = not shared.isdisjoint(terms(" ".join(_NAME.findall(old_text))))
    if sense.change == "weak" and sense.kind not in _FOR_THIS_TASK:
        differs = renumbered or reversed_ or (named and _turns(sense))
        return len(shared) >= 2 and 2 * len(shared) >= len(old) and differs
    if not (sense.withdraws or reversed_ or renumbered) and len(old) > 1 and all(map(_is_verb, shared)):
        # "Answer in French" replaces "Answer in German", but "Answer briefly" does not.
        return bool(_NAME.search(old_text) and _NAME.search(sense.text)) and 2 * len(shared) >= len(old)
    if len(shared) == 1 and not named and len(new) > 2 and sense.kind not in _FOR_THIS_TASK and len(old) > 1:
        return False
    return (3 if sense.change == "strong" and (named or renumbered) else 2) * len(shared) >= len(old)


def _is_verb(topic: str) -> bool:
    return any(language.verbs.fullmatch(topic) for language in cues.languages())


def _negative(text: str) -> bool:
    return any(language.negation.search(text.replace("’", "'")) for language in cues.languages())


def _forbids(text: str) -> bool:
    return any(language.forbids.search(text.replace("’", "'")) for language in cues.languages())


def _turns(sense: Sense) -> bool:
    """Whether a sentence that has all of an older one's topics leaves them, and does not just add to them."""
    return sense.change == "strong" or any(language.replaces.search(sense.text) for language in cues.languages())
