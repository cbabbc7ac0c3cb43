"""What a user's sentences state or end, told with no model from their shape and each language's cue words."""

import re
from functools import cache, lru_cache

from msgspec import Struct, structs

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
    return list(_read(text)) if len(text) <= _LONGEST_MESSAGE else []


@lru_cache(maxsize=4)  # Several projections read each message.
def _read(text: str) -> list[Sense]:
    if not cues.triggered(text):
        return []
    found, in_task = list[Sense](), False
    for sentence in own_sentences(text):
        spoken_in = cues.triggered(sentence[:_LONGEST_SENTENCE])
        if _SHORTEST_SENTENCE <= len(sentence) <= _LONGEST_SENTENCE and sentence[-1] not in ":：":
            if found and found[-1].kind == "decision" and any(each.reason.match(sentence) for each in spoken_in):
                found[-1] = structs.replace(found[-1], text=f"{found[-1].text} {sentence}")
                continue
            readings = [sense for language in spoken_in if (sense := _sense(sentence, language, in_task))]
            found += sorted(readings, key=lambda sense: not sense.kind)[:1]
        in_task = in_task or any(each.task.match(sentence, _past(each.opener, sentence, 0)) for each in spoken_in)
    return found


def finished(text: str) -> list[str]:
    """The user's sentences that report something as done."""
    if len(text := spoken(text)) > _LONGEST_MESSAGE or not (spoken_in := cues.triggered(text)):
        return []

    def reports(plain: str, language: cues.Language) -> bool:
        done = language.finished.match(plain, _past(language.opener, plain, 0))
        return bool(done) and not (language.unsure.search(plain) or language.negation.search(plain))

    told = [each for each in own_sentences(text) if len(each) <= _LONGEST_SENTENCE and each[-1] not in "?？"]
    return [each for each in told if any(reports(each.replace("’", "'"), language) for language in spoken_in)]


def _sense(sentence: str, language: cues.Language, in_task: bool) -> Sense | None:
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
    if language.decree.match(core):
        kind = "rule"
    elif not kind and (aside := language.aside.match(core)):
        kind, key = _shape(core[aside.end() :], language)
        if kind == "decision" and not language.strong.search(core):  # "It rained, so we decided to…" tells a story.
            kind = ""
    change = "strong" if language.strong.search(plain) else "weak" if language.weak.search(plain) else ""
    for_the_task = in_task and not language.beyond.search(plain)
    if remembered and not for_the_task:
        return Sense(sentence[start:], kind if kind in _FOR_THIS_TASK else "fact", key, change)
    if for_the_task and (remembered or kind == "rule"):
        kind, key, change = "constraint", None, change and "weak"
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
    old_text = _without_reason(old_text)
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
        if new <= old and any(language.of_a_rule.search(sense.text) for language in cues.languages()):
            return True
    elif old <= new and not (renumbered or reversed_) and (old == new or not _turns(sense)):
        return False
    named = not shared.isdisjoint(_names(old_text))
    if sense.change == "weak" and sense.kind not in _FOR_THIS_TASK:
        differs = renumbered or reversed_ or (named and _turns(sense))
        return len(shared) >= 2 and 2 * len(shared) >= len(old) and differs
    if not (sense.withdraws or reversed_ or renumbered) and len(old) > 1 and all(map(_is_verb, shared)):
        # "Answer in French" replaces "Answer in German", but "Answer briefly" does not.
        return bool(_NAME.search(old_text) and _NAME.search(sense.text)) and 2 * len(shared) >= len(old)
    if len(shared) == 1 and not named and len(new) > 2 and sense.kind not in _FOR_THIS_TASK and len(old) > 1:
        return False
    return (3 if sense.change == "strong" and (named or renumbered) else 2) * len(shared) >= len(old)


def doubts(old_text: str, sense: Sense) -> bool:
    """Whether `sense` may be a change of mind about what `old_text` says. If it `ends` nothing, both are shown."""
    old, new = topics(old_text), topics(sense.text)
    shared = [topic for topic in old & new if not _is_verb(topic)]
    if not sense.change or not shared or (_negative(old_text) and _forbids(sense.text)):
        return False
    renumbered = bool(_NUMBER.search(old_text) and set(_NUMBER.findall(sense.text)) - set(_NUMBER.findall(old_text)))
    if sense.change == "strong":
        return len(shared) >= 2 or 2 * len(shared) >= len(new)
    differs = renumbered or _negative(old_text) != _negative(sense.text) or bool(sense.kind and _turns(sense))
    return differs and len(old & new) >= 2 and 3 * len(shared) >= len(new)


@lru_cache(maxsize=4096)
def _without_reason(text: str) -> str:
    """A change of mind names the choice, and seldom why it was made."""
    starts = [found.start() for language in cues.languages() if (found := language.reason.search(text, 1))]
    return text[: min(starts, default=len(text))]


@lru_cache(maxsize=4096)
def _names(text: str) -> frozenset[str]:
    return frozenset(terms(" ".join(_NAME.findall(text))))


@lru_cache(maxsize=4096)
def _is_verb(topic: str) -> bool:
    return any(language.verbs.fullmatch(topic) for language in cues.languages())


@lru_cache(maxsize=4096)
def _negative(text: str) -> bool:
    return any(language.negation.search(text.replace("’", "'")) for language in cues.languages())


def _forbids(text: str) -> bool:
    return any(language.forbids.search(text.replace("’", "'")) for language in cues.languages())


def _turns(sense: Sense) -> bool:
    """Whether a sentence that has all of an older one's topics leaves them, and does not just add to them."""
    return sense.change == "strong" or any(language.replaces.search(sense.text) for language in cues.languages())
