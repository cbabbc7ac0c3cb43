"""The hash by which 9c5d73e named a forgotten fact. It stays as it is when today's reading of words changes."""

import re
import unicodedata

from memfold.engine.events import fingerprint

_TOKEN = re.compile(
    r"((?:(?<!\w)[-+./~@^*]+(?<!\*\*))?\w+(?:[.:/@'+-]+\w+|,\d{3}\b)*[+#%]*|[<>=!]=?(?=\s?[\w$-])|[$?]"
    r"|(?<!\S)[*|^;:,~=+/\\%#]+(?!\S)"  # A mark that stands alone is a value.
    r"|[^\w\s\x00-\x7f\u2010-\u2027\u3000-\u303f«»¿¡])"  # Symbols and emoji, but not punctuation.
    r"|(?<!\w)[-+./~@^*]+"  # Marks that lead to no word are passed over at once.
)
_LETTER_A = re.compile(r"(?<=[a-z] )A\b")
_CONTRACTIONS = [
    (re.compile(pattern), long)
    for pattern, long in {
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
_OPENER = re.compile(
    r"(?:(?:please |just )?(?:note|remember|keep in mind)(?: that|(?=[:,]))|as (?:a reminder|i said|mentioned)"
    r"|for (?:the record|your information)|just so you know|to be clear|fyi|btw|reminder(?=:)|also|and|again(?=,)|so"
    r"|just|in fact|by the way|well(?=,)|ok(?:ay)?(?=,)|oh|um|anyway|yes(?=,)|hey)\b[\s,:;-]*"
)
_CLOSER = re.compile(r", (?:you know|by the way|for the record|though|too|of course|as i said|ok(?:ay)?)[.!]*$")
_FILLER = {"a", "an", "the", "please", "actually", "basically", "really", "currently", "honestly", "indeed", "thanks"}
_FILLER |= {"do", "does", "that", "definitely", "simply", "kindly", "fyi", "btw", "!"}
_ENDING = re.compile(r"(?<=..)(?:ing|es|(?<!s)s|e)$")
_FORMS = {"is": "be", "are": "be", "am": "be", "were": "was", "has": "have"}
_FORMS |= dict(zip("one two three four five six seven eight nine ten".split(), map(str, range(1, 11)), strict=True))  # noqa: SIM905


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("’", "'").replace(" & ", " and ")


def _words(text: str) -> list[str]:
    text = _CLOSER.sub("", _LETTER_A.sub("letter_a", _plain(text)).casefold().strip())
    for pattern, long in _CONTRACTIONS if "'" in text or "cannot" in text else ():
        text = pattern.sub(long, text)
    while (opener := _OPENER.match(text)) and opener.end() < len(text):
        text = text[opener.end() :]
    words = [
        part
        for word in filter(None, _TOKEN.findall(text))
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
    if word in ("note", "notes", "noting"):  # Its stem would read as a negation.
        return "note"
    if word in ("https", "news", "its", "was", "less", "plus", "ops", "aws", "ios", "dns", "tls"):
        return word
    base = re.sub(r"(?<=..)ies$", "y", word) if word.endswith("ies") else _ENDING.sub("", word)
    return re.sub(r"([bdgmnprt])\1$", r"\1", base) if word.endswith("ing") else base


def likeness(text: str) -> str:
    """The same for texts with the same words in any order."""
    return fingerprint(*sorted(set(map(_form, _words(text))))).hex()
