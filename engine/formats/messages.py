"""One reading of OpenAI chat messages, Responses items and Anthropic messages. Each form's module knows its fields.

Frameworks mix the forms in one message, such as chat's calls beside Anthropic's blocks. So most work here passes a
message through each module, which leaves alone what is not its own.
"""

import json
import re
from typing import Any

from memfold.engine.formats import anthropic, chat, responses
from memfold.engine.formats.content import (
    CLOSE,
    OPEN,
    STRUCTURE,
    Call,
    Item,
    Message,
    Result,
    dicts,
    role_of,
    text_of,
)
from memfold.engine.formats.excerpts import Cut
from memfold.engine.tokens import Counter, estimate

__all__ = ["CLOSE", "OPEN", "Call", "Item", "Message", "Result", "dicts", "text_of"]

_TAG = re.compile(r"<(?=/?memfold-memory)", re.I)


def parse(item: Item) -> Message:
    role, name = role_of(item), str(item.get("name") or "")
    if not role:
        return responses.read(item)
    if role == "tool":
        return Message("tool", results=(chat.result(item),), name=name)
    calls, results = (*chat.calls(item), *anthropic.calls(item)), anthropic.results(item)
    return Message("tool" if results else role, text_of(item.get("content")), calls, results, name)


def shorten(item: Item, cut: Cut) -> Item:
    """With the texts cut that a form knows to be plain. What is signed, encrypted or unknown stays whole."""
    for form in (chat, responses, anthropic):
        item = form.shorten(item, cut)
    return item


def stand_in(call: Item, id: str) -> Item | None:
    """A result for the call `id` of the message `call`, which has none. None if it needs none."""
    if not role_of(call):
        return responses.stand_in(call, id)
    return chat.stand_in(call, id) if chat.calls(call) else anthropic.stand_in(id)


def flatten(data: Any) -> str:
    """Recorded data, or a call's arguments, as a line of text."""
    if isinstance(data, dict):
        if len(data) == 1 and isinstance(data.get("text"), str):
            return text_of(data["text"])
        return ", ".join([f"{key}={value if type(value) is str else flatten(value)}" for key, value in data.items()])
    if isinstance(data, list):
        return "[" + "; ".join(map(flatten, data)) + "]"
    if type(data) in (int, float):  # As JSON has it, but ten times sooner, which counts in a long listing.
        return repr(data)
    return text_of(data)


def as_memory(text: str) -> Item:
    """A message that every provider accepts, marked as data. Its text cannot close the mark."""
    return {"role": "user", "content": f"{OPEN}\n{_TAG.sub('‹', text)}\n{CLOSE}"}


def cost(item: Any, count: Counter = estimate) -> int:
    """The tokens of all text in a message, and four for its frame."""
    found: list[str] = []
    _collect((item,), found)
    return count("\n".join(found)) + 4


def _collect(values: Any, found: list[str]) -> None:
    for value in values:
        if isinstance(value, str):
            found.append(value)
        elif isinstance(value, dict):
            if value.get("type") == "tool_use":  # Its input reaches the model as JSON, with keys and numbers.
                found.append(json.dumps(_skeleton(value.get("input")), ensure_ascii=False))
            _collect([item for key, item in value.items() if key not in STRUCTURE], found)
        elif isinstance(value, list):
            _collect(value, found)


def _skeleton(value: Any) -> Any:
    """JSON data less the texts that are counted anyway."""
    if isinstance(value, dict):
        return {key: item if key in STRUCTURE else _skeleton(item) for key, item in value.items()}
    return [*map(_skeleton, value)] if isinstance(value, list) else "" if isinstance(value, str) else value
