"""Text as search terms: stems of words, and pairs of characters for scripts that mark no words."""

import re
import threading
import unicodedata
from functools import lru_cache
from typing import Literal

import Stemmer

_STOP = frozenset(
    """a about am an and are as at be been being but by can could d did do does doing for from had has have having he
    her hers him his how i if in into is it its ll m me might my of on or our re s she should so t than that the their
    them then there these they this those to us ve was we were what when where which who whom whose why with
    would you your""".split()  # noqa: SIM905
)
# The stemmer only strips endings, so "went" would never find "go".
_IRREGULAR = dict(
    pair.split(":")
    for pair in """ate:eat began:begin bought:buy broke:break broken:break brought:bring built:build came:come
    caught:catch children:child chose:choose chosen:choose drew:draw driven:drive drove:drive eaten:eat felt:feel
    flew:fly forgot:forget found:find gave:give given:give gone:go got:get grew:grow heard:hear held:hold kept:keep
    knew:know known:know lost:lose made:make met:meet paid:pay ran:run said:say sang:sing saw:see seen:see sent:send
    sold:sell spent:spend spoke:speak swam:swim taken:take taught:teach thought:think told:tell took:take went:go
    won:win wore:wear written:write wrote:write""".split()  # noqa: SIM905
)
_HAN = "\u3400-\u9fff\uf900-\ufaff"
_UNSPACED = f"\u0e00-\u0e7f\u3040-\u30ff\uac00-\ud7af{_HAN}"
_PIECE = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[\u0900-\u0dff])+)")
_WRITTEN = re.compile(rf"([{_UNSPACED}]+)|((?:[^\W_{_UNSPACED}]|[\u0300-\u036f\u0900-\u0dff])+(?:\+\+|#)?)")
"""A piece as it stands in a text, before its accents and symbols are taken out."""
_IDEOGRAPH = re.compile(f"[{_HAN}]")
# Accents, and the optional vowel marks of Hebrew and Arabic. The Russian stemmer needs the breve of its short i.
_ACCENT = re.compile("[\u0300-\u036f\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670](?<!\u0438\u0306)")
# Hebrew joins "and", "that", "in", "to", "from", "as" and "the" to the next word. A root has three letters.
_HEBREW_PREFIXES = re.compile("\u05d5?\u05e9?[\u05d1\u05dc\u05de\u05db]?\u05d4?")
_ROOT = 3
# Each pattern starts with its symbol, which keeps the scan quick. One letter before it makes a name: C++, F#.
_SYMBOLS = (
    (re.compile(r"\+\+(?<=\b[A-Za-z]\+\+)(?<!\b[ijkn]\+\+)"), "pp "),
    (re.compile(r"#(?<=\b[A-Za-z]#)(?![A-Za-z])"), "sharp "),
    (re.compile(r"\.(?:NET|(?<![\w)\]]\.)[Nn]et)\b"), " dotnet "),
)
_SPACED = bytes(byte if bytes([byte]).isalnum() else ord(" ") for byte in range(256))
_CASES = bytes(ord("a" if bytes([byte]).islower() else "A" if bytes([byte]).isupper() else " ") for byte in range(256))
_ASCII = bytes(range(128))
_CACHED = 30_000
_LONGEST, _LONGEST_HASH = 40, 128
# Combining marks are among these. Unicode's stream-safe format allows 30 in a row, which no language comes near.
_PILE = re.compile(r"((?:[^\w\s\x00-\x7f]|[\uff9e\uff9f]){32})")
_HUMPS = re.compile(rb"[A-Z][a-z]{2,}")

# By the script's name in Unicode. Latin letters do not tell the language, so they are read as English.
_LANGUAGES = {"CYRILLIC": "russian", "DEVANAGARI": "hindi"} | {
    name.upper(): name for name in ("arabic", "armenian", "greek", "tamil")
}
_stemmers = {script: Stemmer.Stemmer(language, 0) for script, language in _LANGUAGES.items()}
_english, _stemming = Stemmer.Stemmer("english", 0), threading.Lock()


def _script(word: str) -> str:
    return unicodedata.name(word[0], "").partition(" ")[0]


def _unprefixed(word: str) -> list[str]:
    """A Hebrew prefix looks like a word's own first letter, so every reading is kept."""
    prefixes = _HEBREW_PREFIXES.match(word)
    return [word[i:] for i in range(1, min(prefixes.end(), len(word) - _ROOT) + 1)] if prefixes else []


class _Stems(dict[bytes, str]):
    """A cache. The stem is empty for a word that is not worth indexing."""

    def __missing__(self, raw: bytes) -> str:
        word = raw.decode()
        if len(word) > _LONGEST:
            return word[:_LONGEST] if len(word) <= _LONGEST_HASH else ""
        if len(self) > _CACHED:
            self.clear()
        stemmer = _english if word.isascii() else _stemmers.get(_script(word), _english)
        with _stemming:
            stem: str = "" if word in _STOP else stemmer.stemWord(_IRREGULAR.get(word, word))
        self[raw] = stem
        return stem


_stems = _Stems()


def stem(word: str) -> str:
    return _stems[word.encode()]


def normalized(form: Literal["NFC", "NFKC", "NFKD"], text: str) -> str:
    """`unicodedata.normalize` sorts a run of combining marks in quadratic time, so it gets a long one in pieces."""
    if text.isascii():
        return text
    return "".join([unicodedata.normalize(form, piece) for piece in _PILE.split(text)])


@lru_cache(maxsize=1024)
def _only_separates(character: str) -> bool:
    """As an arrow, a dash or an emoji does. English with these is read as ASCII, which is many times faster."""
    plain = _ACCENT.sub("", unicodedata.normalize("NFKD", character.casefold()))
    return bool(plain) and not _PIECE.search(plain)


def terms(text: str) -> list[str]:
    for symbol, spelled in _SYMBOLS:
        text = symbol.sub(spelled, text)
    raw = text.encode(errors="replace")
    if b"aA" in raw.translate(_CASES):  # getUserProfile is also found by "user profile".
        humped = [word for word in raw.translate(_SPACED).split() if b"aA" in word.translate(_CASES)]
        text += " " + b" ".join([part for w in humped if len(w) < _LONGEST for part in _HUMPS.findall(w)]).decode()
    if text.isascii() or all(map(_only_separates, set(raw.translate(None, _ASCII).decode()))):
        words = text.encode(errors="replace").lower().translate(_SPACED).split()
        return list(filter(None, map(_stems.__getitem__, words)))
    plain = normalized("NFC", _ACCENT.sub("", normalized("NFKD", text.casefold())))
    found = []
    for run, word in _PIECE.findall(plain):
        if word:
            found.append(stem(word))
            if "\u05d0" <= word[0] <= "\u05ea":
                found += map(stem, _unprefixed(word))
        else:
            # An ideograph is often a word by itself, and so is the first syllable before a Korean particle.
            found += [run[i : i + 2] for i in range(len(run) - 1)] + (_IDEOGRAPH.findall(run) or [run[0]])
    return list(filter(None, found))


def places(text: str, query: str) -> list[tuple[int, int]]:
    """The spans of `text` that have a term of `query`, in order. Spans that touch are joined."""
    wanted, found = set(terms(query)), list[tuple[int, int]]()
    # One character of a longer run says little, so it counts only where no pair is found.
    alone = {run for run, _ in _WRITTEN.findall(query) if len(run) == 1}
    characters: list[tuple[int, int]] = []
    for piece in _WRITTEN.finditer(text):
        if piece[2] and not wanted.isdisjoint(terms(piece[2])):
            found.append(piece.span())
        for at in range(*piece.span(1)):
            if at + 2 <= piece.end() and text[at : at + 2] in wanted:
                found.append((at, at + 2))
            elif text[at] in wanted:
                (found if text[at] in alone else characters).append((at, at + 1))
    joined: list[tuple[int, int]] = []
    for start, stop in found or characters:
        if joined and start <= joined[-1][1]:
            start = joined.pop()[0]
        joined.append((start, stop))
    return joined
