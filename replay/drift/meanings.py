"""What a line says, in parts that rewording leaves alone: its words' stems, its values, and which way it points."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from memfold.engine.identifiers import identifiers
from memfold.projections.text.terms import normalized, stem, terms

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen twenty""".split()  # noqa: SIM905
_NUMBERS = {word: number for number, word in enumerate(_SMALL)} | {"twice": 2, "dozen": 12, "hundred": 100}
_NUMBERS |= {w: 10 * n for n, w in enumerate(("thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"), 3)}
_SPELT = re.compile(rf"(?<![\w/.])(?:{'|'.join(_NUMBERS)})(?![\w/]|\.\w)")
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|(?:nov|dec)(?:ember)?)\b\.?"
)
_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?\b", r",? (?P<year>\d{4})\b"
_DATES = [re.compile(rf"\b{_MONTH} {_DAY}{_YEAR}"), re.compile(rf"\b{_DAY} (?:of )?{_MONTH}{_YEAR}")]
_QUANTITY = re.compile(r"[\d.]+-?(?:[a-z]{1,7})?(?:/[a-z]+)?")
_NUMBER = re.compile(r"\d+(?:\.\d+)*")
# Longer than any line of a summary, so only an event's text is cut, and never inside an identifier.
_PASSAGE = re.compile(r".{1,2000}[\w./#@~-]*", re.A | re.S)
_PHRASES = [
    (re.compile(pattern), plain)
    for pattern, plain in {
        r"(?<=\d),(?=\d{3}\b)": "",
        r"[`*“”\"]|^\(uncertain\) ": "",
        r"\bwon't\b": "will not",
        r"\b(?:can't|cannot)\b": "can not",
        r"n't\b": " not",
        # A bound is the same bound whether or not it is put as a negation.
        r"\b(?:not?|never) (?:\w+ ){0,2}?(?:exceed\w*|(?:more|longer|higher|larger|later) than|above|over(?= \W?\d))"
        r"|\bat most\b|\bup to(?= \W?\d)|\bor (?:less|fewer)\b|\b(?:capped at|limited to)\b"
        r"|(?:넘지|초과하지) ?(?:않|말)\w*|이하": " maximum ",
        r"\b(?:not?|never) (?:\w+ ){0,2}?(?:(?:less|fewer|lower) than|below)|\bat least\b|\bor more\b": " minimum ",
        r"\bnot only\b|\bor not\b|\bno\.(?= ?\d)|\bnot even\b|^no,": " ",
    }.items()
]
_NEGATION = re.compile(
    r"\b(?:not|no|never|none|nothing|nobody|neither|without|avoid\w*|forbid\w*|prohibit\w*|ban(?:ned|s)?|disallow\w*"
    r"|refrain\w*|off limits)\b(?![-_/.]\w)|않|없|지 ?[마말]|금지|(?<!\w)안 ?[되된돼됩]|不|没|ない|禁止"
)
# These can stand in for a negation, but one of them coming or going does not turn a line round.
_HINT = re.compile(
    r"\b(?:unless|until|except|only|instead|rather|fail\w*|lack\w*|missing|absent|off|out|alone|stop\w*|skip\w*|omit\w*"
    r"|exclud\w*|disabl\w*|reject\w*|refus\w*|prevent\w*|block\w*|den(?:y|ie[sd])|broken?|free|still|away|optional"
    r"|un(?!der|i[tqovf])\w{4,}|im(?:poss|mut)\w+|in(?:valid|correct|complete|compatible|active)\w*|\w{3,}less"
    r"|dislike\w*)\b|못|실패|제외|불가"
)
_OPPOSITES = [
    tuple(frozenset(map(stem, side.split())) - {""} for side in pair.split("/"))
    for pair in """enable/disable; before ahead beforehand/after afterwards; maximum max/minimum min exceed
    accept approve/reject refuse deny; include/exclude; add/remove delete; increase raise rose/decrease reduce fell
    pass succeed/fail; required mandatory must/optional; public/private; more/fewer less; above/below; true/false
    always/sometimes; valid/invalid; available/unavailable; faster/slower; longer/shorter; small/large big
    start/stop; open/close; daily/weekly monthly; weekly/monthly; 성공/실패; 오전/오후""".replace("\n", ";").split(";")
]
_CONTRAST = re.compile(r"(?:[,;—] ?|\(| - |\band )(?:not|no longer)\b")
"""As in "$59, not $49": it sets one alternative aside, and does not deny the line."""
_PASSED_OVER = re.compile(
    rf"(?:\binstead of|\brather than|\bfrom|(?:, |\()(?:was|previously)|{_CONTRAST.pattern})"
    r" (?:(?:the|a|an|using|in|on|at) )?\W?([\w.-]*\w)"
)
_NAME = re.compile(r"(?<=[\w,] )[A-Z][A-Za-z]+\b")
_EMPTY = frozenset(
    terms(
        """must not no never always need only also all any every each use user now still just please ensure make sure
        because since note per get go keep don"""
    )
)
_DANGLING = re.compile(r"(?:\b(?:the|an|and|or|but|because|than|whose|if|its|their|must|of|into)|[,(\[])$")


class Meaning(Struct, frozen=True):
    """`plain` is the text with its numbers, dates, bounds and contractions each written one way."""

    plain: str
    words: frozenset[str]
    stems: frozenset[str]
    values: frozenset[str]
    names: frozenset[str]
    negations: int
    contrasts: int
    hints: int
    passed_over: frozenset[str]

    @property
    def unfinished(self) -> bool:
        return bool(_DANGLING.search(self.plain))


def _iso(found: re.Match[str]) -> str:
    return f"{found['year']}-{_MONTHS.index(found['month'][:3]) + 1:02}-{int(found['day']):02}"


def _without_identifiers(plain: str) -> tuple[str, set[str]]:
    """The rest of the text, and the identifiers. Each is looked for in its own passage, as a listing has thousands."""
    rest, names = [], set()
    for passage in _PASSAGE.findall(plain):
        for name in sorted(identifiers(passage), key=len, reverse=True):
            if not _QUANTITY.fullmatch(name) and not re.fullmatch(r"[a-z]{1,3}[./][a-z]{1,3}", name):
                passage = passage.replace(name, " ")
                names.add(name)
        rest.append(passage)
    return "".join(rest), names


@lru_cache(maxsize=20_000)
def of(text: str) -> Meaning:
    text = " ".join(normalized("NFKC", text).replace("’", "'").split())
    plain = text.casefold()
    for pattern in _DATES:
        plain = pattern.sub(_iso, plain)
    # "one" is a pronoun as often as a number, so it is neither a word nor a value.
    plain = _SPELT.sub(lambda found: "a" if found[0] == "one" else str(_NUMBERS[found[0]]), plain)
    for pattern, replacement in _PHRASES:
        plain = pattern.sub(replacement, plain)
    plain = " ".join(plain.split())
    rest, values = _without_identifiers(plain)
    values |= {re.sub(r"^0+(?=\d)|(?<=^\d)\.0+$|\.00$", "", number) for number in _NUMBER.findall(rest)}
    stems = frozenset(terms(_NUMBER.sub(" ", rest)))
    return Meaning(
        plain,
        stems - _EMPTY | values,
        stems,
        frozenset(values),
        frozenset(terms(" ".join(_NAME.findall(text)))) & stems - _EMPTY,
        len(_NEGATION.findall(rest)),
        len(_CONTRAST.findall(rest)),
        len(_HINT.findall(rest)),
        frozenset(term for found in _PASSED_OVER.findall(plain) for term in of(found).words),
    )


def clauses(text: str) -> list[Meaning]:
    return [of(part) for part in re.split(r"[;:.,] | (?:and|but|because|since|so) ", text)]


def joined(texts: Iterable[str]) -> Meaning:
    """Several lines as one."""
    parts = [of(text) for text in texts]

    def union(name: str) -> frozenset[str]:
        return frozenset().union(*(getattr(part, name) for part in parts))

    return Meaning(
        " ".join(part.plain for part in parts),
        union("words"),
        union("stems"),
        union("values"),
        union("names"),
        sum(part.negations for part in parts),
        sum(part.contrasts for part in parts),
        sum(part.hints for part in parts),
        union("passed_over"),
    )


def absent(values: Iterable[str], meaning: Meaning) -> set[str]:
    """Those of `values` that `meaning` does not have, alone or as part of a longer name."""
    return {
        value
        for value in set(values) - meaning.values
        if not re.search(rf"(?<![a-z\d])(?<!\d\.){re.escape(value)}(?![a-z\d]|\.\d)", meaning.plain)
    }


def renumbered(old: Meaning, new: Meaning) -> bool:
    """Whether one number has given way to another, even if each also stands elsewhere in the line."""
    was, now = (Counter(run.lstrip("0") for run in re.findall(r"\d+", c.plain) if run.strip("0")) for c in (old, new))
    return bool(now - was) and (bool(was - now) or re.sub(r"\d+", "0", old.plain) == re.sub(r"\d+", "0", new.plain))


def turned(old: Meaning, new: Meaning) -> bool:
    """Whether one denies what the other says."""
    if old.passed_over & new.passed_over or swapped(old, new):  # Both choose among the same alternatives.
        old, new = (replace(each, negations=each.negations - each.contrasts) for each in (old, new))
    if (old.negations - new.negations) % 2:
        fewer, more = sorted((old, new), key=lambda meaning: meaning.negations)
        return fewer.hints <= more.hints and not _opposed(old, new)
    return _opposed(old, new)


def _opposed(old: Meaning, new: Meaning) -> bool:
    return any(
        old.stems & one and new.stems & other and not (old.stems & other or new.stems & one)
        for pair in _OPPOSITES
        for one, other in (pair, pair[::-1])
    )


def swapped(old: Meaning, new: Meaning) -> bool:
    """Whether "A instead of B" has become "B instead of A", or "from 5 to 9" has become "from 9 to 5"."""
    was, now = old.passed_over - new.passed_over, new.passed_over - old.passed_over
    return bool(was & new.words and now & old.words)
