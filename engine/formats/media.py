"""What providers charge for an image, a document or a recording. It has little to do with the length of its base64."""

import base64
import math
import struct
from hashlib import sha256
from io import BytesIO
from typing import Any

Size = tuple[int, int]

_HEADER_CHARACTERS = 256 * 1024
"""A JPEG's size comes after its metadata and thumbnail."""
_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}

LOW_DETAIL = 85
_TILE, _TILE_SIDE, _LONG_SIDE, _SHORT_SIDE = 170, 512, 2048, 768
_UNSEEN = (1600, 1200)
"""An image that is given by address or id is taken for a photo."""
_PATCH_SIDE, _MOST_SIDE, _MOST_PATCHES = 28, 2576, 4784
_PAGE_TOKENS = 2000
"""A page is sent as its text and as an image. Anthropic gives 1,500 to 3,000 for one."""
_PAGE_BYTES = 100_000
"""For a PDF that is damaged, or needs a password."""
_MOST_COUNTED = 1024
_counted: dict[bytes, int] = {}
"""Pages by a PDF's hash, since each context prices its files again."""
_TEXT_BYTES = 3
_AUDIO_BYTES = {"wav": 1000, "mp3": 500}
"""For one token, at Gemini's 32 a second: 16 kHz mono, and 128 kbit/s."""


def tiled(source: Any) -> int:
    """OpenAI's price for an image, given as a URL or as base64."""
    width, height = _size(source) or _UNSEEN
    scale = min(1, _LONG_SIDE / max(width, height), _SHORT_SIDE / min(width, height))
    across, down = (math.ceil(max(round(side * scale), 1) / _TILE_SIDE) for side in (width, height))
    return LOW_DETAIL + _TILE * across * down


def by_area(source: Any) -> int:
    """The price of an image in Anthropic's newer models. Older ones scale it down further, and charge less."""
    width, height = _size(source) or _UNSEEN
    scale = min(1, _MOST_SIDE / max(width, height))
    across, down = (math.ceil(max(round(side * scale), 1) / _PATCH_SIDE) for side in (width, height))
    return min(across * down, _MOST_PATCHES)


def document(source: Any) -> int:
    """One that is given by address or id counts as one page."""
    if not (data := _decoded(source)):
        return _PAGE_TOKENS
    if b"%PDF-" not in data[:1024]:
        return math.ceil(len(data) / _TEXT_BYTES)
    if (pages := _counted.get(key := sha256(data).digest())) is None:
        if len(_counted) >= _MOST_COUNTED:
            _counted.clear()
        pages = _counted[key] = _pages(data) or math.ceil(len(data) / _PAGE_BYTES)
    return _PAGE_TOKENS * pages


def _pages(pdf: bytes) -> int:
    """0 if it cannot be read."""
    from pypdf import PdfReader  # It is slow to import, and few processes meet a PDF.

    try:
        return len(PdfReader(BytesIO(pdf)).pages)
    except Exception:  # A damaged file raises errors of many kinds, and is the provider's to refuse.
        return 0


def recording(source: Any, format: Any) -> int:
    return math.ceil(len(_decoded(source)) / _AUDIO_BYTES.get(str(format), _AUDIO_BYTES["mp3"]))


def _decoded(source: Any, most: int | None = None) -> bytes:
    """Empty for an address, or for base64 that was cut."""
    if not isinstance(source, str):
        return b""
    text = "".join((source.partition(",")[2] if source.startswith("data:") else source)[:most].split())
    try:
        return base64.b64decode(text[: len(text) // 4 * 4], validate=True)
    except ValueError:
        return b""


def _size(source: Any) -> Size | None:
    try:
        width, height = _read_size(_decoded(source, _HEADER_CHARACTERS))
    except (struct.error, IndexError):
        return None
    return (width, height) if width and height else None


def _read_size(data: bytes) -> tuple[int, ...]:
    if data.startswith(b"\x89PNG"):
        return struct.unpack_from(">II", data, 16)
    if data.startswith(b"GIF8"):
        return struct.unpack_from("<HH", data, 6)
    if data.startswith(b"\xff\xd8"):
        at = 2
        while data[at + 1] not in _JPEG_FRAMES:
            at += 2 + struct.unpack_from(">H", data, at + 2)[0]
        return struct.unpack_from(">HH", data, at + 5)[::-1]
    match data[8:16]:
        case b"WEBPVP8 ":
            return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
        case b"WEBPVP8L":
            (bits,) = struct.unpack_from("<I", data, 21)
            return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
        case b"WEBPVP8X":
            return tuple(int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27))
    return 0, 0
