"""Counting tokens as format 1 did. Its chunks ended where this count said, and its answers are placed by them."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from memfold.engine.events import INTERNAL, Event
from memfold.engine.tokens import CLASSES, count_runs

_STRUCTURE = frozenset({"role", "type", "id", "tool_call_id", "tool_use_id", "call_id", "signature"})
_FRAME = 4


def of_event(event: Event) -> int:
    return 0 if event.kind.startswith(INTERNAL) else estimate("\n".join(_texts([event.data]))) + _FRAME


def estimate(text: str) -> int:
    """Beyond ASCII, three bytes were a token, and so was a lone space before them."""
    shape = text.encode(errors="replace").translate(CLASSES)
    lone_spaces = shape.count(b" u") - shape.count(b"  u") - shape.count(b"n u")
    return count_runs(shape) + (shape.count(b"u") + 2) // 3 + lone_spaces


def _texts(values: Iterable[Any]) -> Iterator[str]:
    for value in values:
        if isinstance(value, str):
            yield value
        elif isinstance(value, dict):
            if value.get("type") == "tool_use":
                yield json.dumps(_skeleton(value.get("input")), ensure_ascii=False)
            yield from _texts(item for key, item in value.items() if key not in _STRUCTURE)
        elif isinstance(value, list):
            yield from _texts(value)


def _skeleton(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: item if key in _STRUCTURE else _skeleton(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_skeleton(item) for item in value]
    return "" if isinstance(value, str) else value
