"""Telling when two statements are one. A wrong merge loses a fact, so in doubt they stay two."""

import calendar
import re

from memfold.engine.events import fingerprint
from memfold.projections.text.terms import normalized, stem

_TOKEN = re.compile(
    r"((?:(?<!\w)[-+./~@^*]+(?<!\*\*))?\w+(?:[.:/@'+-]+\w+|,\d{3}\b)*[+#%]*|[<>=!]=?(?=\s?[\w$-])|[$?]"
    r"|(?<!\S)[*|^;:,~=+/\\%#]+(?!\S)"  # A mark that stands alone is a value.
    r"|[^\w\s\x00-\x7f\u2010-\u2027\u3000-\u303f«»¿¡])"  # Symbols and emoji, but not punctuation.
    r"|(?<!\w)[-+./~@^*]+"  # Marks that lead to no word are passed over at once, not tried again from each of them.
)
_UNIT = re.compile(r"(?<=\d) ?([kKmMgGtT][bBwW](?:ps)?)\b")
_LETTER_A = re.compile(r"(?<=[a-z] )A\b")
_CONTRACTIONS = [
    (re.compile(pattern), long)
    for pattern, long in {
        r"\b(do|does|did|is|are|should|ca)nt\b": r"\1n't",
        r"\bi(m|ve)\b": r"i'\1",
        r"\bwon't\b": "will not",
        r"\b(?:can't|cannot)\b": "can not",
        r"\blet's\b": "let us",
        r"n't\b": " not",
        r"'re\b": " are",
        r"'m\b": " am",
        r"'ve\b": " have",
        r"'ll\b": " will",
        r"'d\b": " would",
        r"'s (?=been|got)": " has ",
        r"\b(it|he|she|that|there|what|who|here)'s\b": r"\1 is",
    }.items()
]
_CONTRACTED = re.compile(r"'|cannot|nt\b|\bi(?:m|ve)\b")
_OPENER = re.compile(
    r"(?:(?:please |just )?(?:note|remember|keep in mind)(?: that|(?=[:,]))|as (?:a reminder|i said|mentioned)"
    r"|for (?:the record|your information)|just so you know|to be clear|fyi|btw|reminder(?=:)|also|and|again(?=,)|so"
    r"|just|in fact|by the way|well(?=,)|ok(?:ay)?(?=,)|oh|um|anyway|yes(?=,)|hey)\b[\s,:;-]*"
)
_CLOSER = re.compile(r", (?:you know|by the way|for the record|though|too|of course|as i said|ok(?:ay)?)[.!]*$")
_FILLER = {"a", "an", "the", "please", "actually", "basically", "really", "currently", "honestly", "indeed", "thanks"}
_FILLER |= {"do", "does", "that", "definitely", "simply", "kindly", "fyi", "btw", "!"}
_NEGATION = re.compile(
    r"(?i)\b(?:not|no|never|none|nothing|without|cannot|avoid|neither|nor)\b|n['’]t\b"
    r"|않|없|지 ?[마말]|금지|不|没|ない|禁止"
)
_ENDING = re.compile(r"(?<=..)(?:ing|es|(?<!s)s|e)$")
_FORMS = {"is": "be", "are": "be", "am": "be", "were": "was", "has": "have"}
_FORMS |= dict(zip("one two three four five six seven eight nine ten".split(), map(str, range(1, 11)), strict=True))  # noqa: SIM905
_DAYS = {day.lower() + plural for day in calendar.day_name for plural in ("", "s")}


def _plain(text: str) -> str:
    return normalized("NFKC", text).replace("’", "'").replace(" & ", " and ")


def _tokens(text: str) -> list[str]:
    return list(filter(None, _TOKEN.findall(text)))


def _cased(text: str) -> list[str]:
    """In a path, a name in code or a unit, case is part of the value."""
    return [word for word in _tokens(_plain(text)) if "/" in word or "_" in word] + _UNIT.findall(text)


def exact(text: str) -> str:
    """The same for texts that differ only in case, spacing and punctuation that carries no meaning."""
    words = [word for word in _tokens(_plain(text)) if word != "!"]
    return fingerprint(*[word.casefold() for word in words] or [text], *_cased(text), size=12).hex()


def _words(text: str) -> list[str]:
    text = _CLOSER.sub("", _LETTER_A.sub("letter_a", _plain(text)).casefold().strip())
    if _CONTRACTED.search(text):
        for pattern, long in _CONTRACTIONS:
            text = pattern.sub(long, text)
    start = 0
    while (opener := _OPENER.match(text, start)) and opener.end() < len(text):
        start = opener.end()
    words = [
        part
        for word in _tokens(text[start:])
        for part in (word.split("-") if word.replace("-", "").isalpha() else [word])
    ]
    # "a few" is not "few", and "plan a" is not "plan".
    kept = [
        w
        for w, after in zip(words, [*words[1:], ""], strict=False)
        if w not in _FILLER or (w == "a" and after in ("few", "little", "", "is"))
    ]
    # "is running" says what "runs" says. "is replaced" does not say what "replaces" says.
    return [w for w, after in zip(kept, [*kept[1:], ""], strict=False) if _form(w) != "be" or not after.endswith("ing")]


def _form(word: str) -> str:
    """A word less its plural or progressive ending. The past tense stays, since it says something else."""
    if word in _FORMS or not word.isalpha() or len(word) < 3:
        return _FORMS.get(word, word.replace(",", ""))
    if word in ("https", "news", "its", "was", "less", "plus", "ops", "aws", "ios", "dns", "tls"):
        return word
    base = re.sub(r"(?<=..)ies$", "y", word) if word.endswith("ies") else _ENDING.sub("", word)
    base = re.sub(r"([bdgmnprt])\1$", r"\1", base) if word.endswith("ing") else base
    return f"{base}e" if stem(word) == f"{base}e" else base  # A plan is no plane.


def wording(text: str) -> str:
    """The same for texts with the same words in the same order, but for filler, contractions and word endings."""
    names = _names(text) - _DAYS  # William is not Williams.
    forms = [word if word in names and word.endswith("s") else _form(word) for word in _words(text)]
    return fingerprint(*forms or [text], *_cased(text), size=12).hex()


def negated(text: str) -> bool:
    return bool(_NEGATION.search(text))


def _names(text: str) -> set[str]:
    words = _tokens(_plain(text))
    return {w.casefold() for w in words[1:] if w[0].isupper() and w.isalpha() and w.casefold() not in _FILLER | {"i"}}
