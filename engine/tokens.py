"""A token estimate that needs no vocabulary and errs on the high side."""

import math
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
CLASSES = bytes(
    ord(next((name for name, members in _MEMBERS.items() if chr(byte) in members), "u" if byte > 127 else "c"))
    for byte in range(256)
)
_BASE64 = re.compile(r"(?:(?<=base64,)|^)[A-Za-z0-9+/]{1000,}+={0,2}$", re.M)
_SHORT = 240
_FULL_TOKENS = (b"a" * 8, b"AAA", b"000", b"..", b"n" * 16)
_ONLY_COUNTED = bytes(byte if byte == ord("#") else ord(" ") for byte in range(256))

# Tokens for a character beyond ASCII, by the first byte of its UTF-16 code. benchmarks/tokens.py checks them.
_SCRIPT_PRICES = {
    (0x00, 0x01): 0.65,  # Latin with accents, which also cut their word in two
    (0x03, 0x03): 0.5,  # Greek
    (0x04, 0x04): 0.35,  # Cyrillic
    (0x05, 0x06): 0.55,  # Armenian, Hebrew, Arabic
    (0x09, 0x09): 0.5,  # Devanagari, Bengali
    (0x0E, 0x0E): 0.6,  # Thai
    (0x10, 0x10): 0.6,  # Burmese, Georgian
    (0x12, 0x13): 2.5,  # Ethiopic
    (0x1E, 0x1E): 0.05,  # Vietnamese, whose syllables are mostly whole tokens
    (0x30, 0x30): 0.85,  # Kana
    (0xAC, 0xD7): 0.9,  # Hangul
    (0xD8, 0xDF): 1.25,  # Each half of an emoji
}
_OTHER_SCRIPT_PRICE = 1
_PARTS = 20  # Prices are kept in twentieths of a token, so that each fits in a byte.
_PRICES = bytes(
    round(_PARTS * next((p for (low, high), p in _SCRIPT_PRICES.items() if low <= byte <= high), _OTHER_SCRIPT_PRICE))
    for byte in range(256)
)

# A vocabulary has few whole words of languages such as Polish, Finnish and Italian. Their letters give them away.
_LETTER_GROUPS = bytes.maketrans(b"jkzaiucfh", b"kkkaaahhh")
_GROUP_PRICES = {b"k": 1.0, b"a": 0.8, b"h": -0.5}
_ENGLISH_LETTERS = 0.07  # What those prices seldom pass in English and code, for each byte. Only the rest is charged.
_FOREIGN_LETTERS = 0.11  # The most that a language is charged for each byte.
_ENGLISH_SIGNS = (b"th", b"you", b"ing ")  # Small talk is rich in a, i and u too. These clear it,
_SIGN_REFUND = 3  # each by this many tokens.

# Base64 goes from a small letter to a capital far more often than camelCase does.
_CASE_CHANGE_SHARE = 0.06
_CASE_CHANGE_PRICE = 1.6


def estimate(text: str) -> int:
    """About the tokens of `text` in OpenAI's o200k vocabulary, and more often too many than too few."""
    return _estimate_short(text) if len(text) <= _SHORT else _estimate(text)


def _estimate(text: str) -> int:
    if not text:
        return 0
    data = text.encode(errors="replace")
    shape = data.translate(CLASSES)
    return count_runs(shape) + _scripts(text) + _unknown_words(data, shape)


def count_runs(shape: bytes) -> int:
    """One token for up to 8 letters, 3 capitals, 3 digits, 2 marks, a gap, or a control character.

    It counts runs in a string of character classes, which is faster than a regular expression.
    Format 1's chunks were cut by it, so it stays as it is.
    """
    shape = shape.replace(b"  ", b"nn").replace(b"n ", b"nn").replace(b" n", b"nn")
    # A lone space joins the word or mark after it, and a lone capital joins its word.
    joined = shape.count(b" ") - shape.count(b" 0") - shape.endswith(b" ")
    joined += shape.count(b"Aa") - shape.count(b"AAa")
    extra = 0
    if b"c" in shape:
        joined -= shape.count(b" c")
        extra = shape.count(b"c")
    shape = shape.replace(b"u", b"#").replace(b"c", b"#")
    for run in _FULL_TOKENS:
        extra += shape.count(run)
        shape = shape.replace(run, b"#")
    # What is left of each run is one more token. A run starts wherever a byte differs from the one before it.
    number = int.from_bytes(shape)
    runs = len(shape) - (number ^ (number >> 8)).to_bytes(len(shape)).count(0)
    counted = shape.translate(_ONLY_COUNTED)
    return runs - counted.count(b" #") - counted.startswith(b"#") + extra - joined


def _scripts(text: str) -> int:
    """The tokens of all characters beyond ASCII."""
    if text.isascii():
        return 0
    blocks = text.encode("utf-16-be", errors="surrogatepass")[::2]
    accented = blocks.count(0) - len(text.encode("ascii", errors="ignore"))
    return math.ceil((accented * _PRICES[0] + sum(blocks.translate(_PRICES, delete=b"\0"))) / _PARTS)


def _unknown_words(data: bytes, shape: bytes) -> int:
    """What to add for letters that are not English words. It is little or nothing for English and code."""
    size, grouped = len(data), data.translate(_LETTER_GROUPS)
    letters = sum(price * grouped.count(group) for group, price in _GROUP_PRICES.items())
    foreign = letters - size * _ENGLISH_LETTERS
    if foreign > 0:
        foreign = min(foreign - _SIGN_REFUND * sum(map(data.count, _ENGLISH_SIGNS)), size * _FOREIGN_LETTERS)
    encoded = (shape.count(b"aA") - size * _CASE_CHANGE_SHARE) * _CASE_CHANGE_PRICE
    return int(max(0, foreign, encoded))


# A work state prices the same lines and identifiers at every compaction.
_estimate_short = lru_cache(maxsize=2048)(_estimate)


def with_flat_media(count: Counter, price: int | None) -> Counter:
    """A counter for which each image or file, and each long run of base64 in a text, costs `price`."""

    def counter(text: str) -> int:
        text, found = _BASE64.subn("", text)
        return count(text) + found * (price or 0)

    counter.media_price = price  # type: ignore[attr-defined]
    return counter if price else count


def clip(text: str, limit: int) -> str:
    """The start of `text` in at most `limit` characters, ending on a word where the script has words."""
    if len(text) <= limit:
        return text
    cut = text.rfind(" ", limit // 2, limit)
    return text[: cut if cut > 0 else limit - 1].rstrip(" ,;:") + "…"
