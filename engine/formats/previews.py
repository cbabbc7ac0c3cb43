"""What stands for a large payload in the stream. It is for reading: `messages.plain` says what of it can be sent."""

import json
from collections.abc import Callable
from typing import Any

from memfold.engine import codec
from memfold.engine.events import MESSAGE
from memfold.engine.formats.excerpts import excerpt, kept_keys, shorten

__all__ = ["excerpt", "preview", "shorten"]

_SHORTEST = 40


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
    if kept_keys(data) <= 3 * inline_bytes:
        short = fit(data, inline_bytes // 3, reference, lambda short: len(codec.pack(short)) <= inline_bytes)
        if short is not None:
            return short
        # Many parallel calls or results are worth more room, since each needs its id to find the other.
        if len(codec.pack(short := shorten(data, _SHORTEST, reference))) <= 3 * inline_bytes:
            return short
    text = excerpt(json.dumps(data, ensure_ascii=False), inline_bytes // 8, reference)
    return {"role": "user", "content": text} if kind == MESSAGE else text
