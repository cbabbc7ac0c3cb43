"""Looking for a literal text without sending it: a question passes through Redis, whose files would keep it."""

import json
import os
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from memfold.engine.events import fingerprint

_WINDOW = 1 << 20
"""Bytes that are summed at once. Each takes a dozen more in memory meanwhile."""


class Needle(Struct, frozen=True, array_like=True):
    """One spelling of a text. The rolling `checksum` rules out nearly every place, and the salted `hash` the rest."""

    length: int
    salt: bytes
    checksum: int
    hash: bytes

    @property
    def base(self) -> int:
        return int.from_bytes(self.salt[:4]) | 1


def _in_json(text: str, ascii_only: bool) -> str:
    return json.dumps(text, ensure_ascii=ascii_only)[1:-1]


def needles(text: str) -> list[Needle]:
    """The text as an event holds it: in a string, or in JSON inside a string, as a call's arguments are."""
    spellings = {text, _in_json(text, ascii_only=True), _in_json(text, ascii_only=False)}
    salt, found = os.urandom(16), []
    base = Needle(0, salt, 0, b"").base
    for spelling in spellings:
        raw, checksum = _bytes(spelling)[1:-1], 0
        for byte in reversed(raw):
            checksum = (checksum * base + byte) % 2**32
        found.append(Needle(len(raw), salt, checksum, fingerprint(salt, raw)))
    return found


def _bytes(data: Any) -> bytes:
    return json.dumps(data, ensure_ascii=False).encode(errors="surrogatepass")


def holds(data: Any, wanted: Sequence[Needle]) -> bool:
    """Whether JSON data has the text in any key or value."""
    whole = _bytes(data)
    return any(
        _has(whole[start : start + _WINDOW + needle.length], needle)
        for needle in wanted
        for start in range(0, len(whole), _WINDOW)
    )


def _has(haystack: bytes, needle: Needle) -> bool:
    import numpy  # Only the worker searches, and an agent's process need not load it.

    if (places := len(haystack) - needle.length + 1) < 1:
        return False
    powers = numpy.full(len(haystack), needle.base, "uint32")
    powers[0] = 1
    powers = powers.cumprod(dtype="uint32")
    sums = numpy.zeros(len(haystack) + 1, "uint32")
    sums[1:] = (numpy.frombuffer(haystack, "uint8") * powers).cumsum(dtype="uint32")
    likely = sums[needle.length :] - sums[:places] == powers[:places] * numpy.uint32(needle.checksum)
    return any(fingerprint(needle.salt, haystack[at : at + needle.length]) == needle.hash for at in likely.nonzero()[0])
