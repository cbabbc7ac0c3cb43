"""An event as text for a person, whichever provider's form it is in."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import Any

from msgspec import Struct

from memfold import Event
from memfold.engine.events import MESSAGE
from memfold.engine.formats.content import CLOSE, OPEN, Item, dicts, is_thinking, kind_of, role_of
from memfold.engine.formats.messages import flatten
from memfold.projections.reading.statement import REMEMBER, WITHDRAW
from memfold.projections.text.terms import places

_LEAD = 40
"""In characters: so little stands before a match that it is on the first lines of a phone too."""
_SEARCHED, _MOST_MARKED = 200_000, 1000
_THINKING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks")
_THINKING_TEXTS = ("thinking", "reasoning", "summary", "content", "text")
_ALREADY_READ = ("", "message", "tool_use", "tool_result")


class Excerpt(Struct):
    """`parts` are by turns plain and matched. `cut` counts the characters of the whole text that are not in them."""

    parts: list[str]
    cut: int


def excerpt(text: str, most: int, query: str = "", exact: str = "") -> Excerpt:
    """At most `most` characters: the start, or else those around the most words of the `query`, or an `exact` text."""
    if exact:
        spans = [match.span() for match in islice(re.finditer(re.escape(exact), text), _MOST_MARKED)]
        most += len(exact)
    else:
        spans = places(text[:_SEARCHED], query) if query else []
    starts = [start for start, _ in spans]

    def words_from(index: int) -> int:
        near = spans[index : bisect_left(starts, starts[index] + most - _LEAD)][:_LEAD]
        return len({text[start:stop].casefold() for start, stop in near})

    begin = max(starts[max(range(len(spans)), key=words_from)] - _LEAD, 0) if spans and len(text) > most else 0
    end = min(begin + most, len(text))
    edges = [begin, *(edge for span in spans if begin <= span[0] and span[1] <= end for edge in span), end]
    parts = [text[start:stop] for start, stop in pairwise(edges)]
    if begin > 0:
        parts[0] = "…" + parts[0]
    if end < len(text):
        parts[-1] += "…"
    return Excerpt(parts, len(text) - (end - begin))


def readable(event: Event, most: int, query: str = "", exact: str = "") -> dict[str, Any]:
    role, text = _said(event)
    thinking = "\n".join(_thinking(event.data)).strip() if event.kind == MESSAGE else ""
    return {
        "role": role,
        "speaker": event.message.name if event.kind == MESSAGE else "",
        "text": excerpt(text, most, query, exact),
        "thinking": excerpt(thinking, most) if thinking else None,
        "failed": any(result.failed for result in event.message.results),
        "tokens": event.tokens,
    }


def _said(event: Event) -> tuple[str, str]:
    if event.kind in (REMEMBER, WITHDRAW):
        return "remembered" if event.kind == REMEMBER else "withdrawn", event.data["text"]
    if event.kind != MESSAGE:
        return event.kind, flatten(event.data)
    message, content = event.message, event.data.get("content")
    # A message's own `text` lacks what memfold put into a context, and that is what a reader has come to see.
    parts = content if isinstance(content, list) else [content if isinstance(content, str) else message.text]
    words = [] if role_of(event.data) == "tool" else [_part(part) for part in parts]
    words += [f"→ {call.name}({flatten(call.arguments)})" for call in message.calls]
    words += [result.text for result in message.results]
    text = "\n".join(filter(None, map(str.strip, words))) or _part(event.data)
    return "memory" if text.startswith(OPEN) and text.endswith(CLOSE) else message.role, text


def _part(part: Any) -> str:
    """Its words, or the name of what it is instead, such as an image."""
    if not isinstance(part, dict):
        return str(part)
    if is_thinking(part):
        return ""
    if isinstance(words := part.get("text", part.get("refusal")), str):
        return words
    return "" if kind_of(part) in _ALREADY_READ else f"[{kind_of(part)}]"


def _thinking(item: Item) -> list[str]:
    blocks = [part for part in [item, *dicts(item.get("content"))] if is_thinking(part)]
    fields = [] if is_thinking(item) else [item[name] for name in _THINKING_FIELDS if item.get(name)]
    texts = ("\n".join(_strings(each)) or "[encrypted by the provider]" for each in [*blocks, *fields])
    return list(dict.fromkeys(texts))  # Gateways repeat it in several fields.


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str) and value:
        yield value
    elif isinstance(value, dict | list):
        for each in [value.get(name) for name in _THINKING_TEXTS] if isinstance(value, dict) else value:
            yield from _strings(each)
