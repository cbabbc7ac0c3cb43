"""Whether later words end earlier ones, judged from the two texts alone.

To end a true statement costs far more than to keep a stale one beside its correction. So words end a statement only
if they are plainly about the same person or thing, in the same respect. If they may be, they cast doubt on it, and
the two are shown together.
"""

import re
from functools import lru_cache
from typing import Literal

from memfold.projections.reading import attributes
from memfold.projections.reading.attributes import Attribute, attribute_in
from memfold.projections.reading.extraction import is_vital
from memfold.projections.reading.topics import topics, words

Effect = Literal["ends", "doubts"] | None

_LONGEST = 1000
"""In characters. A longer text says too much for one sentence to end it."""


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.I)


_ALTERED = (
    r"(?:mov|chang|switch|migrat|rais|lower|increas|decreas|reduc|extend|bump|renam|reschedul|postpon)(?:ed|ing)"
    r"|cut|(?:went|gone|go|goes) (?:up|down)"
)
_GIVEN_UP = r"sold|quit|left|dropped|ditched|abandoned|(?:gave|given) up|(?:went|gone) off"
_UNREAL = _any(
    r"\b(?:if|unless|wish|might|maybe|perhaps|thinking (?:of|about)|considering|plan(?:ning)? to|hop(?:e|ing) to"
    r"|would(?! (?:like|rather|prefer))|could(?! you)|almost|nearly|next (?:week|month|year)|years ago)\b",
    rf"(?:\bnot|n't|\bdont|\bnever) (?:yet |really |ever )?(?:stop|forget|{_GIVEN_UP}|{_ALTERED})",
)
_LIMITED = _any(
    r"\b(?:still|for now|for the moment|this (?:time|once|week|month|one)|(?<!from )today|tonight|tomorrow|until"
    r"|except|only|temporarily"
    r"|just for|during|while|for (?:a|the|two|three|\d+) (?:few )?(?:day|week|month|summer|winter|while))"
)
_PASSING = _any(r"\b(?:yet|for now|right now|for the moment|this (?:time|once|one)|(?<!from )today|tonight)\b")
_CLAUSE_END = re.compile(r"[,;:!.] | [-–—] |[，；]| (?:but|so|because|since|and(?= (?:i|we|now|bought|got)\b)) ", re.I)
_CONDITION = re.compile(r"(?i)\W*(?:for(?! the record)|in|on(?! second)|at|with|when|whenever|as for|about)\b")
_REASON = re.compile(r"(?i)[.,]? (?:\(reason:|because|(?:the |our |my )?(?:main )?reason (?:is|was))")
_ASIDE = re.compile(
    r"(?i)\A(?:(?:speaking of [^,]{1,80}|talking (?:of|about) [^,]{1,80}|that reminds me|you know|by the way|btw|fyi|oh"
    r"|also|yes|yeah|no|well|actually|honestly|anyway|ok|okay)[,:] )+"
)
_LIST = re.compile(r"(?i)\w, \w|\b(?:and|or|nor|but|instead|than|und|oder|y|et|ou)\b|[和、]")
_NEGATION = _any(
    r"\b(?:no longer|(?<!'m )(?<!am )(?<!get )used to|never|not|no|dont|doesnt|cannot|cant"
    r"|avoid\w*|stop(?:ped)?|without|hate|dislike|detest"
    rf"|{_GIVEN_UP}|nie|niemals|nicht|kein\w*|nunca|jamás|jamais|ne)\b|n't\b|\bn'|不|[别別]|않|지 ?마|ません"
)
_RETRACTION = _any(
    r"\b(?:forget|ignore|disregard|scratch|delete|erase|vergiss|olvida|oublie) (?:about )?"
    r"(?:what i(?:'ve)? (?:said|told you)|where|that(?= i\b)|(?:the|that) (?:thing|bit|rule)|(?=(?:\w+ ){1,4}rule))",
    r"\bforget (?:about )?(?=my\b)|\b(?:take|took) back\b",
    r"\bno longer appl\w+|\bis lifted\b|\bdrop (?=the .{1,30} rule)",
)
_NO_MORE = _any(rf"\b(?:used to|no longer|any ?more|stopped|{_GIVEN_UP})\b")
_DISPOSAL = re.compile(rf"(?i)\b(?:{_GIVEN_UP})\b")
_OWNING = re.compile(r"(?i)\b(?:own|have(?! to)|drive|ride)\b")
_DOING = re.compile(r"(?i)\b(?:use|work|learning|study\w*|take|drink|eat|smoke|play|live|chose|picked|settled)\b")
_LIKING = re.compile(r"(?i)\b(?:like|love|prefer|enjoy)\b")
_VERB = (
    r"is|are|has|have|was|can|can't|cannot|must|should|doesn't|does|(?:work|live|run|take|like|love|need|use|eat|open)s"
)
_THIRD_PERSON = re.compile(rf"(?i)\W*+(?!(?:i|we|you|always|never|please)\b)((?:[\w'-]+ ){{1,5}}?)(?:{_VERB})\b")
_SOMEONE_ELSE = re.compile(r"(?i)\b(?:he|she|they|his|her|their)\b|\b\w+(?<!\bit)(?<!that)(?<!let)'s \w")
_KIN = frozenset(
    words("wife husband partner son daughter mother mom mum father dad brother sister kids child friend boss dog cat")
)
_NEW_VALUE = _any(
    rf"\b(?:{_ALTERED})\b(?P<about>.{{0,200}}?)(?: from (?P<old>.{{1,200}}?))? to (?P<value>.{{1,200}})",
    r"\b(?:replaced|ditched|swapped|dropped|traded) (?P<gone>.{1,200}?) "
    r"(?:with|for|in favou?r of) (?P<instead>.{1,200})",
    r"\A\S+ (?P<using>.{1,200}?) instead of (?P<unused>.{1,200})",
    r"\A(?P<subject>.{1,200}) (?:is|are) (?:now |actually )(?P<now>.{1,200})",
)
_FORMERLY = re.compile(r"(?i) from \S+(?= to )")
_CHOSEN = re.compile(
    r"(?i)\b(?:use|uses|using|is|are|chose|picked|with|on|in|to|prefer|called)(?= (?:an? |the )?([\w.+#-]+))"
)
_QUALIFIER = re.compile(r"(?i) (?:for|in|on|at|when) ")
_NUMBER = re.compile(r"\d+(?:[.,:-]\d+)*")
_NOT_THAT_NUMBER = re.compile(rf", not ({_NUMBER.pattern})")
_AMOUNT = re.compile(r"(?i)(?:\b(?:under|over|below|above|at|is|are|to|of|than|most|least|port) |[$€£])\d")
_LIMIT_WORDS = frozenset(words("under below limit max maximum most less go pm"))
_DECIDING = frozenset(words("chose picked settled agreed went team called"))
_DAY = re.compile(r"(?i)\b(?:mon|tues|wednes|thurs|fri|satur|sun)day")
_CALENDAR = frozenset(words("monday tuesday wednesday thursday friday saturday sunday"))
_WHEN = frozenset(words("last week weekend month year yesterday ago few days")) | _CALENDAR
_EATS = re.compile(
    r"(?i)\bi(?:'m| am|'ve| have)?(?: \w+)? eat(?:ing)? (?:meat|fish|chicken|beef|pork|(eggs|dairy|cheese))"
)
_DIET = re.compile(r"(?i)\W*(?:\w+,? )?(?:i'm|im|i am) (?:an? )?(?:strict )?(vegan|vegetarian)\W*$")
_TOO_COMMON = frozenset({"like"})


def labels(text: str) -> set[str]:
    """The topics and attributes through which later words can have an effect on it."""
    return set(topics(_without_reason(text)) - _TOO_COMMON) | _attribute_labels(text)


def probes(text: str, changed: bool) -> set[tuple[frozenset[str], int]]:
    """What it may have an effect on: sets of labels, each with how many of them an earlier text may lack."""
    found = {(frozenset([label]), 0) for label in _attribute_labels(text)}
    for _, clause in _clauses(_ASIDE.sub("", _plain(text))) if changed else ():
        if value := _NEW_VALUE.search(clause):
            kept = (value[name] or "" for name in ("about", "old", "gone", "unused", "subject"))
            clause = " ".join([clause[: value.start()], *kept])
        about = topics(_DISPOSAL.sub(" ", _RETRACTION.sub(" ", clause))) - _LIMIT_WORDS
        found.add((about - _TOO_COMMON, min(max(len(about) - 2, 0), 2)))
    return {(about, spare) for about, spare in found if about}


def is_passing(text: str) -> bool:
    """Whether it was said for the moment only."""
    return bool(_PASSING.search(text))


def _attribute_labels(text: str) -> set[str]:
    found = {"=diet"} if _EATS.search(text) or _DIET.match(text) else set()
    return found | {_attribute_label(attribute)} if (attribute := attribute_in(_plain(text))) else found


def _attribute_label(attribute: Attribute) -> str:
    return "=" + attribute.name.replace("address", "home")


@lru_cache(maxsize=16384)
def effect(old: str, new: str, changed: bool) -> Effect:
    """What the words `new` do to the earlier words `old`. `changed` says that they speak of a change."""
    if max(len(old), len(new)) > _LONGEST:
        return None
    old, new = _without_reason(old), _ASIDE.sub("", _plain(new))
    if _UNREAL.search(new) or old.casefold() == new.casefold():
        return None
    found = _on_attribute(old, new, changed)
    if changed and found != "ends":
        plain = _corrects(old, new) or any(_ends(old, clause, before) for before, clause in _clauses(new))
        found = "ends" if plain else found or ("doubts" if _may_end(old, new) else None)
    return "doubts" if found and _LIMITED.search(new) else found


def _plain(text: str) -> str:
    return " ".join(text.replace("’", "'").split())


@lru_cache(maxsize=4096)
def _without_reason(text: str) -> str:
    """A change of mind names the choice, and seldom how it came up, why it was made or what it had replaced."""
    text = _ASIDE.sub("", _REASON.split(_plain(text), maxsplit=1)[0])
    return _FORMERLY.sub("", text) if _NEW_VALUE.search(text) else text


def _on_attribute(old: str, new: str, changed: bool) -> Effect:
    was, now = attribute_in(old), attribute_in(new)
    if not was or not now or _attribute_label(was) != _attribute_label(now) or was.value == now.value:
        return None
    if was.name != now.name or not attributes.excludes(was, now, new):
        return "doubts" if changed else None
    # "I live in Leeds with my two sons" says more than where, and "…in Paris on weekdays" less.
    qualified = topics(was.rest) or set(words(_CLAUSE_END.split(now.rest)[0])) - (_WHEN if changed else set())
    return "ends" if (changed or now.only_one) and not qualified and not _negative(new) else "doubts"


@lru_cache(maxsize=1024)
def _clauses(text: str) -> list[tuple[str, str]]:
    """Each after all that comes before it. A condition, such as "In the frontend,", stays with its clause."""
    found, start = [], 0
    for end in _CLAUSE_END.finditer(text):
        if not _CONDITION.match(text, start) and not _CONDITION.match(text, end.end()):
            found.append((text[:start], text[start : end.start()]))
            start = end.end()
    return [*found, (text[:start], text[start:])]


def _negative(text: str) -> bool:
    return len(_NEGATION.findall(text)) % 2 == 1


def _subject(text: str) -> frozenset[str]:
    """The topics of whom or what a statement is about, if that is not its speaker or the assistant."""
    found = _THIRD_PERSON.match(text)
    return (topics(found[1]) if found else frozenset()) | (topics(text) & _KIN)


def _ends(old: str, clause: str, before: str) -> bool:
    lead = before + clause
    if topics(lead) & _KIN != topics(old) & _KIN or (_SOMEONE_ELSE.search(lead) and not _SOMEONE_ELSE.search(old)):
        return False
    if retraction := _RETRACTION.search(clause):
        named = topics(clause[: retraction.start()] + " " + clause[retraction.end() :])
        return bool(named) and named <= topics(old) and (named == topics(old) or not _LIST.search(old))
    if _subject(before) - topics(old):  # "Tom grew out of it, no longer allergic."
        return False
    if (diet := _DIET.match(old)) and (eats := _EATS.search(clause)):
        return not _negative(clause) and (diet[1].lower() == "vegan" or not eats[1])
    if _LIST.search(old) and not topics(old) <= topics(clause):
        return False
    return _reverses(old, clause) or (not _negative(old) and _replaces(old, clause))


def _corrects(old: str, new: str) -> bool:
    """ "Make the limit 50 a minute, not 100" after "Keep it under 100 a minute"."""
    wrong = _NOT_THAT_NUMBER.search(new)
    return (
        bool(wrong and _NUMBER.findall(old) == [wrong[1]]) and topics(new) - _LIMIT_WORDS == topics(old) - _LIMIT_WORDS
    )


def _reverses(old: str, clause: str) -> bool:
    """It says the opposite of `old`, and names nothing else."""
    if _negative(old) == _negative(clause) or set(_NUMBER.findall(clause)) - set(_NUMBER.findall(old)):
        return False
    about, was = topics(_DISPOSAL.sub(" ", clause)), topics(old)
    if disposal := _DISPOSAL.search(clause):  # Who sells a car may still like it, and who quits sugar stay allergic.
        verb = disposal[0].lower()
        fitting = _OWNING if verb == "sold" else _LIKING if verb.endswith("off") else _DOING
        return bool(about and about <= was and fitting.search(old)) and _subject(old) <= about
    if _LIKING.search(old) and clause.lower().lstrip().startswith(("stop ", "please stop ")):
        return frozenset(words(clause)[1:]) == was - {"like"}  # "Stop sending PDFs" after "I prefer PDFs".
    if not about or not about <= was or not _subject(old) <= about:
        return False
    first = set(words(old)[:1])
    if _negative(old):  # "You can deploy now" does not lift "Never deploy on Fridays".
        return about == was or (was - about == first and not _THIRD_PERSON.match(old) and not old.startswith("I"))
    if is_vital(old):
        return about == was
    return (first <= about or not old.startswith("I")) and 2 * len(about) >= len(was)


def _replaces(old: str, clause: str) -> bool:
    """It gives another value to all that `old` is about."""
    found = _NEW_VALUE.search(clause)
    parts = found.groupdict() if found else {}
    if found and (gone := parts["gone"] or parts["unused"]):
        beside = _QUALIFIER.split(parts["instead"])[1:] if parts["instead"] else parts["using"].split()[:-1]
        about = topics(" ".join([clause[: found.start()], gone, *beside]))
        chosen = _DOING.search(old) or _OWNING.search(old) or _NEW_VALUE.search(old)
        return bool(chosen and topics(gone)) and _subject(old) <= about <= topics(old)
    if _negative(clause):
        return False
    if not found:
        return _same_but_for_the_value(old, clause)
    value, *qualifiers = _QUALIFIER.split(parts.get("value") or parts["now"])
    if parts.get("now") and re.match("(?i)(?:at|on|in) ", value) and value[:3].lower() not in old.lower():
        return False
    named = " ".join([parts.get("subject") or clause[: found.start()], parts.get("about") or "", *qualifiers])
    about, earlier = topics(named) - _LIMIT_WORDS, topics(parts.get("old") or "")
    if not (about or earlier) or not about | earlier <= topics(old) or not _subject(old) <= about:
        return False
    if not set(_NUMBER.findall(named)) <= set(_NUMBER.findall(old)):  # Server 2 is not server 1.
        return False
    left = _choice(old) - about
    if numbers := set(_NUMBER.findall(value)):
        other = set(_NUMBER.findall(old)) - set(_NUMBER.findall(named))
        return len(other) == 1 and other != numbers and left - _LIMIT_WORDS == topics(value) - about - _LIMIT_WORDS
    if left & topics(value) or _NUMBER.search(old) or bool(_DAY.search(old)) != bool(_DAY.search(value)):
        return False
    if earlier:
        return left == earlier
    values = [word for word in _CHOSEN.findall(old) if topics(word) and topics(word) == left]
    # "The build is now slow" is no other value of "The build is reproducible".
    return bool(values) and (not parts.get("now") or (values[0][0].isupper() and value.split()[-1][0].isupper()))


def _choice(old: str) -> frozenset[str]:
    """Its topics, less the verbs of choosing and having."""
    return topics(_OWNING.sub(" ", old)) - _DECIDING - _TOO_COMMON


def _same_but_for_the_value(old: str, clause: str) -> bool:
    was, now = words(old), words(clause)
    if topics(old) - _LIMIT_WORDS == topics(clause) - _LIMIT_WORDS != frozenset():
        numbers = [_NUMBER.findall(text) for text in (old, clause)]
        return len(numbers[0]) == len(numbers[1]) == 1 and numbers[0] != numbers[1] and bool(_AMOUNT.search(clause))
    # "I prefer window seats", and then "I prefer aisle seats".
    both_prefer = all("prefer" in text.lower() for text in (old, clause))
    return both_prefer and len(was) == len(now) > 2 and was[0] == now[0] and was[1] != now[1] and was[2:] == now[2:]


def _may_end(old: str, new: str) -> bool:
    was, now = topics(old) - _TOO_COMMON, topics(new) - _TOO_COMMON
    shared = was & now
    if now & _KIN != was & _KIN and not was & _KIN & now:
        return False
    given_up = (topics(clause) - _TOO_COMMON for _, clause in _clauses(new) if _NO_MORE.search(clause))
    if any(about and 2 * len(about & was) > len(about) for about in given_up):
        return True
    if _negative(old) == _negative(new) and (was <= now or now <= was) and not _RETRACTION.search(new):
        differs = set(_NUMBER.findall(new)) - set(_NUMBER.findall(old))
        return bool(shared and (differs or _NEW_VALUE.search(new)))  # Else the two agree.
    if len(shared) == 1:
        return shared in (was, now) or (not shared <= {*words(old)[:1]} and min(len(was), len(now)) <= 2)
    return len(shared) > 1 and 3 * len(shared) >= min(len(was), len(now))
