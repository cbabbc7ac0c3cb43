"""What the classifier sees of a sentence: its words, their classes, and short runs of both, each hashed to a number."""

import re
import tomllib
import unicodedata
from functools import cache, lru_cache
from importlib import resources
from itertools import combinations, compress, dropwhile, pairwise
from zlib import crc32

HALF = 65521
"""A prime. Features of words lie below it, and those of word classes above, where training trusts them more."""
COUNT = 2 * HALF

VITAL = re.compile(
    r"(?i)allerg|al[eé]rgi|anaphyla|epi-?pen|intol[eé]r|co?eliac|cel[ií]ac|cœliaque|zöliakie|diab[eéè]t|insulin|asthma"
    r"|epilep|seizure|pregnan|schwanger|embarazada|enceinte|breastfeeding|pacemaker|warfarin|inhaler|chemo|transplant"
    r"|blood (?:thinner|type|pressure)|heart (?:condition|disease|failure)|kidney(?! bean)|dialysis|medication"
    r"|immunocompromised|ha?emophilia|wheelchair|\bdeaf\b|\bblind\b|unverträglich"
    r"|过敏|過敏|糖尿病|怀孕|懷孕|妊娠|アレルギー|알레르기|당뇨|임신"
)
"""Words of health and safety."""

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
"""Kana, Chinese characters and Hangul. Each is a word, unless it is part of a word that has a class."""
_ENDINGS = ("ing", "ed", "ly", "ss", "s")
_SHORTEST_STEM, _STEM = 4, 5
_OPENERS = frozenset(crc32(name) % HALF for name in b"aside and but so also ok please thanks yes , :".split())
"""The classes of words that may stand before a sentence's real start."""
_MOST_CLASSES = 14
"""Of those whose pairs are features, so that time grows no faster than the sentence."""


@cache
def _classes() -> dict[str, str]:
    data = tomllib.loads((resources.files(__package__) / "word_classes.toml").read_text("utf-8"))
    listed = {word: name for name, words in data["classes"].items() for word in words.split()}
    return {word: word for word in data["themselves"].split()} | listed


@cache
def _word_pattern() -> re.Pattern[str]:
    unspaced = sorted((word for word in _classes() if word[0] >= "\u3040"), key=lambda word: (-len(word), word))
    letters = rf"[^\W{_UNSPACED}]++"
    return re.compile(rf"{letters}(?:[./@]{letters})*+|[?!,:;(`\"]|{'|'.join(unspaced)}|[{_UNSPACED}]")


def words(text: str) -> list[str]:
    """However they were typed: in any letter case or width, with any kind of space, and with or without apostrophes."""
    plain = unicodedata.normalize("NFKC", text).lower().replace("’", "'").replace("j'", "j ").replace("'", "")
    return _word_pattern().findall(plain)


def class_of(word: str) -> str:
    """A word that is in no class has one by its shape, which starts with an underscore."""
    classes = _classes()
    if word in classes:
        return classes[word]
    if VITAL.match(word) or (not word.isascii() and VITAL.search(word)):
        return "vital"
    for end in range(_SHORTEST_STEM, min(len(word), 12) + 1):
        if found := classes.get(word[:end] + "*"):
            return found
    if not word.isalpha():
        return "_number" if word[0].isdigit() else "_code"
    return "_" + next((ending for ending in _ENDINGS if word.endswith(ending)), "")


@lru_cache(maxsize=8192)
def _hashes(word: str) -> tuple[int, int, int, bool]:
    """Of the word, its stem and its class, and whether it is in a class."""
    name = class_of(word)
    whole, stem = crc32(word.encode()), crc32(word[:_STEM].encode(), 1)
    return whole % HALF, stem % HALF, crc32(name.encode()) % HALF, name[0] != "_"


def of_sentence(sentence: str) -> set[int]:
    said, stems, classes, listed = zip(*map(_hashes, ["^", *words(sentence), "$"]), strict=True)
    edged = (1, *classes[1:-1], 2)
    present = list(dict.fromkeys(compress(classes, listed)))[:_MOST_CLASSES]
    first, second, *_ = (*dropwhile(_OPENERS.__contains__, edged[1:]), 2)
    of_words = [
        *[3 * a + b for a, b in pairwise(said)],
        *[5 * a + b for a, b in zip(edged, said[1:], strict=False)],
    ]
    of_classes = [
        *edged,
        *[3 * a + b for a, b in pairwise(edged)],
        *[5 * a + 7 * b + c for a, b, c in zip(edged, edged[1:], edged[2:], strict=False)],
        *[11 * a + b for a, b in combinations(present, 2)],
        *[13 * first + name for name in present],
        *[17 * edged[-2] + name for name in present[:4]],
        # How a sentence starts tells most, and must not be drowned in a long one. So it is there several times.
        *[31 * start + copy for start in (first, 37 * first + second) for copy in range(3)],
        19 + min(len(said) // 3, 8),
    ]
    return {*said, *stems, *[each % HALF for each in of_words], *[HALF + each % HALF for each in of_classes]}


def of_answer(question: str, answer: str) -> set[int]:
    """The features of an answer, with the question's stems, and its topics paired with the answer's first words."""
    asked = [_hashes(word) for word in words(question)]
    start = [_hashes(word)[2] for word in words(answer)[:2]]
    topics = {name for _, _, name, known in asked if known}
    crossed = {HALF + (23 * topic + name) % HALF for topic in topics for name in (0, *start)}
    return of_sentence(answer) | crossed | {29 * stem % HALF for _, stem, _, _ in asked}
