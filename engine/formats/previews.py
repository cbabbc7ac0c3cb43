"""Shortening a payload so that it is still valid to send, and says where the rest is."""

import json
from collections.abc import Callable
from typing import Any

from memfold.engine import codec, secrets
from memfold.engine.events import MESSAGE
from memfold.engine.formats.messages import STRUCTURE
from memfold.engine.identifiers import identifiers

_MEDIA = {"image", "image_url", "input_image", "input_audio", "input_file", "document", "file"}
_SEALED = {"thinking", "redacted_thinking"}
_SHORTEST = 40
_SCANNED = 200_000


def excerpt(text: str, limit: int, reference: str = "") -> str:
    """The start and end of `text`, about `limit` characters in all, with identifiers from what is left out."""
    if len(text) <= limit + 60:
        return text
    head, tail = text[: limit // 2], text[len(text) - limit // 5 :]
    # Half an identifier would read as a whole one.
    head = head.rpartition(" ")[0] if " " in head[-40:] else head
    tail = tail.partition(" ")[2] if " " in tail[:40] else tail
    left_out = text[len(head) : len(text) - len(tail)]
    names, room = [], limit * 3 // 10
    for name in identifiers(left_out[: min(_SCANNED, 40 * limit)]):
        if len(name) < room and name not in head and name not in tail:
            names.append(name)
            room -= len(name) + 1
    where = f" of event {reference}" if reference else ""
    mentions = f", with {' '.join(names)}" if names else ""
    return f"{head} […{len(left_out)} characters{where} omitted{mentions}…] {tail}"


def shorten(data: Any, limit: int, reference: str) -> Any:
    """`data` with each long text cut to about `limit` characters. Call ids stay, and JSON arguments stay JSON."""
    if isinstance(data, str):
        return excerpt(data, limit, reference)
    if isinstance(data, list):
        blocks = [block for block in data if not (isinstance(block, dict) and str(block.get("type")) in _SEALED)]
        if not any(isinstance(block, dict) and "type" in block for block in blocks):
            blocks = blocks[: max(3, limit // 40)]
        empty = [{"type": "text", "text": "[thinking omitted]"}] if data else []
        return [shorten(block, limit, reference) for block in blocks] or empty
    if not isinstance(data, dict):
        return data
    kind = str(data.get("type"))
    if kind in _MEDIA and len(codec.pack(data)) > limit + 200:
        plain = "input_text" if kind.startswith("input_") else "text"
        return {"type": plain, "text": f"[{kind} of event {reference} omitted]"}
    short = {}
    for key, value in data.items():
        if key in STRUCTURE or key == "name" or kind in _MEDIA:
            short[key] = value
        elif key == "arguments" and isinstance(value, str):
            short[key] = _shorten_arguments(value, limit, reference)
        elif key != "encrypted_content":
            short[key] = shorten(value, limit, reference)
    return short


def _kept_keys(data: Any) -> int:
    """The keys that `shorten` keeps at any limit. Counting them is much faster than finding that they cannot fit."""
    if isinstance(data, list):
        typed = any(isinstance(block, dict) and "type" in block for block in data)
        return sum(map(_kept_keys, data if typed else data[:3]))
    if not isinstance(data, dict) or str(data.get("type")) in _MEDIA | _SEALED:
        return 0
    return len(data) + sum(_kept_keys(value) for value in data.values() if type(value) in (dict, list))


def _shorten_arguments(text: str, limit: int, reference: str) -> str:
    if len(text) <= limit + 60:
        return text
    short, room = text, 4 * limit + 400
    try:
        if _kept_keys(arguments := json.loads(text)) <= room:
            # An escape such as \ud83d is harmless in the text, and a lone surrogate once it is decoded.
            short = json.dumps(shorten(secrets.well_formed(arguments), limit, reference), ensure_ascii=False)
    except (ValueError, RecursionError):
        short = text
    return short if len(short) <= room else json.dumps({"omitted": excerpt(text, limit, reference)})


def fit(data: Any, limit: int, reference: str, fits: Callable[[Any], bool]) -> Any | None:
    """A shortened `data` that fits, trying texts of `limit` characters first. None if there is none."""
    while True:
        if fits(short := shorten(data, max(limit, _SHORTEST), reference)):
            return short
        if limit <= _SHORTEST:
            return None
        limit = limit * 3 // 4


def preview(kind: str, data: Any, inline_bytes: int, reference: str) -> Any:
    """What stands for a large payload in the stream."""
    if _kept_keys(data) <= 3 * inline_bytes:
        short = fit(data, inline_bytes // 3, reference, lambda short: len(codec.pack(short)) <= inline_bytes)
        if short is not None:
            return short
        # Many parallel calls or results are worth more room, since each needs its id to find the other.
        if len(codec.pack(short := shorten(data, _SHORTEST, reference))) <= 3 * inline_bytes:
            return short
    text = excerpt(json.dumps(data, ensure_ascii=False), inline_bytes // 8, reference)
    return {"role": "user", "content": text} if kind == MESSAGE else text
