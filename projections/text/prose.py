"""Finding the sentences in what people and models write."""

import re
from functools import lru_cache

from memfold.engine.tokens import clip

_FENCE = re.compile(r"```.*?(?:```|\Z)", re.S)
_MARKUP = re.compile(r"\n[ \t]*+(?:(?:#+|[-*•+]|\d+[.)])[ \t]+(?:\[[ x]\] )?|[|>].*|[-=_─]{3,})")
_BREAKS = [(mark + " ", mark + "\n") for mark in ".!?"] + [(mark, mark + "\n") for mark in "。！？"]
_BREAKS += [(short + "\n", short + " ") for short in ("e.g.", "i.e.", "vs.", "Mr.", "Ms.", "Dr.")]
_LETTERS = bytes(byte if bytes([byte]).isalpha() else ord(" ") for byte in range(256))
_SCANNED = 4000


def sentences(text: str) -> list[str]:
    """Those of the start of `text`, without code blocks, tables, quotations and Markdown."""
    return _sentences(text[:_SCANNED])  # Cut first, or the cache would keep megabytes alive.


@lru_cache(maxsize=4)
def _sentences(text: str) -> list[str]:
    if "```" in text:
        text = _FENCE.sub("\n", text)
    text = _MARKUP.sub("\n", "\n" + text.replace("**", ""))
    for old, new in _BREAKS:
        text = text.replace(old, new)
    return list(filter(None, map(str.strip, text.split("\n"))))


@lru_cache(maxsize=8)
def _words(lower: str) -> frozenset[bytes]:
    return frozenset(lower.encode().translate(_LETTERS).split())


class Cues:
    """Phrases to look for in lower-case text. A look at its words rules most text out faster than a pattern can."""

    def __init__(self, phrases: str) -> None:
        self._phrases = phrases.split("|")
        self._pattern = re.compile("|".join(rf"\b{re.escape(p)}\b" if p.isascii() else p for p in self._phrases))
        self._words = frozenset(
            max(re.findall("[a-z]+", phrase), key=len).encode() for phrase in self._phrases if phrase.isascii()
        )

    def __call__(self, lower: str) -> bool:
        if lower.isascii() and self._words.isdisjoint(_words(lower)):
            return False
        return any(map(lower.__contains__, self._phrases)) and bool(self._pattern.search(lower))


def lowered(text: str) -> str:
    return text.lower().replace("’", "'")


def substantial(text: str) -> bool:
    """More than a greeting or a "yes, go on"."""
    return text.count(" ") >= 3 or len(text.encode()) - len(text) >= 12


def one_line(text: str, limit: int) -> str:
    return clip(" ".join(text[: 4 * limit].split()), limit)
