"""A token estimate that needs no vocabulary and errs on the high side."""

import re
import string
from collections.abc import Callable
from functools import lru_cache

Counter = Callable[[str], int]

_MEMBERS = {
    "a": string.ascii_lowercase,
    "A": string.ascii_uppercase,
    "0": string.digits,
    ".": string.punctuation,
    " ": " ",
    "n": "\t\n\r\f\v",
}
_CLASSES = bytes(
    ord(next((name for name, members in _MEMBERS.items() if chr(byte) in members), "u" if byte > 127 else "c"))
    for byte in range(256)
)
_BASE64 = re.compile(r"(?:(?<=base64,)|^)[A-Za-z0-9+/]{1000,}+={0,2}$", re.M)
_SHORT = 240
_FULL_TOKENS = (b"a" * 8, b"AAA", b"000", b"..", b"n" * 16)
_ONLY_COUNTED = bytes(byte if byte == ord("#") else ord(" ") for byte in range(256))


def estimate(text: str) -> int:
    """One token for up to 8 letters, 3 capitals, 3 digits, 2 marks, a gap, or 3 bytes that are not ASCII.

    It counts runs in a string of character classes, which is faster than a regular expression.
    """
    return _estimate_short(text) if len(text) <= _SHORT else _estimate(text)


def _estimate(text: str) -> int:
    if not text:
        return 0
    shape = text.encode(errors="replace").translate(_CLASSES)
    shape = shape.replace(b"  ", b"nn").replace(b"n ", b"nn").replace(b" n", b"nn")
    # A lone space joins the word or mark after it, and a lone capital joins its word.
    joined = shape.count(b" ") - shape.count(b" 0") - shape.endswith(b" ")
    joined += shape.count(b"Aa") - shape.count(b"AAa")
    extra = 0
    if b"u" in shape or b"c" in shape:
        joined -= shape.count(b" u") + shape.count(b" c")
        extra = (shape.count(b"u") + 2) // 3 + shape.count(b"c")
        shape = shape.replace(b"u", b"#").replace(b"c", b"#")
    for run in _FULL_TOKENS:
        extra += shape.count(run)
        shape = shape.replace(run, b"#")
    # What is left of each run is one more token. A run starts wherever a byte differs from the one before it.
    number = int.from_bytes(shape)
    runs = len(shape) - (number ^ (number >> 8)).to_bytes(len(shape)).count(0)
    counted = shape.translate(_ONLY_COUNTED)
    return runs - counted.count(b" #") - counted.startswith(b"#") + extra - joined


# A work state prices the same lines and identifiers at every compaction.
_estimate_short = lru_cache(maxsize=2048)(_estimate)


def with_flat_media(count: Counter, price: int | None) -> Counter:
    """A counter for which each long run of base64 costs `price`, as providers charge for images."""

    def counter(text: str) -> int:
        text, found = _BASE64.subn("", text)
        return count(text) + found * (price or 0)

    return counter if price else count


def clip(text: str, limit: int) -> str:
    """The start of `text` in at most `limit` characters, ending on a word where the script has words."""
    if len(text) <= limit:
        return text
    cut = text.rfind(" ", limit // 2, limit)
    return text[: cut if cut > 0 else limit - 1].rstrip(" ,;:") + "…"
