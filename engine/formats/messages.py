"""One reading of OpenAI chat messages, Responses items and Anthropic messages."""

import json
import re
from typing import Any

import msgspec
from msgspec import Struct

from memfold.engine.errors import InvalidInput
from memfold.engine.tokens import Counter, estimate

Item = dict[str, Any]
"""A message in a provider's own form."""

STRUCTURE = frozenset({"role", "type", "id", "tool_call_id", "tool_use_id", "call_id", "signature"})
OPEN, CLOSE = "<memfold-memory>", "</memfold-memory>"

_ROLES = {
    **dict.fromkeys(("user", "human", "customer", "client", "person", "caller", "guest", "prompter"), "user"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function", "ipython", "observation", "environment", "toolresult", "tool_result"), "tool"),
}
"""Any other role (ai, model, gpt, bot, an agent's name) is read as the assistant: only a person's words make rules."""
_MEMORY = re.compile(rf"{OPEN}.*?(?:{CLOSE}|\Z)", re.S)
_TAG = re.compile(r"<(?=/?memfold-memory)", re.I)


class Call(Struct, frozen=True):
    id: str
    name: str
    arguments: Any


class Result(Struct, frozen=True):
    id: str
    text: str
    failed: bool = False


class Message(Struct, frozen=True):
    """`role` is system, user, assistant, tool or record, and empty for the engine's own events."""

    role: str
    text: str = ""
    calls: tuple[Call, ...] = ()
    results: tuple[Result, ...] = ()
    name: str = ""


def check(item: object) -> Item:
    if hasattr(item, "model_dump"):  # What the openai and anthropic packages return.
        item = item.model_dump(mode="json", exclude_none=True)
    if not isinstance(item, dict) or not (isinstance(item.get("role"), str) or isinstance(item.get("type"), str)):
        raise InvalidInput('a message must be a dict with a "role" or a "type"; use record() for other activity')
    return item


def parse(item: Item) -> Message:
    role, kind, content = str(item.get("role") or "").strip().lower(), str(item.get("type") or ""), item.get("content")
    name = str(item.get("name") or "")
    if _ROLES.get(role) == "tool":
        return Message("tool", results=(Result(str(item.get("tool_call_id") or name), text_of(content)),), name=name)
    if not role:
        call_id = str(item.get("call_id") or "")
        if call_id and kind.endswith("_output"):
            return Message("tool", results=(Result(call_id, text_of(item.get("output"))),))
        if call_id:
            given = item.get("arguments", item.get("input", item.get("action")))
            return Message("assistant", calls=(Call(call_id, name or kind, _arguments(given)),))
        return Message("assistant")  # Reasoning, or a tool that the provider ran itself.
    calls, results = [], []
    for call in dicts(item.get("tool_calls")):
        inner = call.get("function") or call.get("custom")
        inner = inner if isinstance(inner, dict) else {}
        given = inner.get("arguments", inner.get("input"))
        calls.append(Call(str(call.get("id") or ""), str(inner.get("name") or ""), _arguments(given)))
    if isinstance(old := item.get("function_call"), dict):
        calls.append(Call(str(old.get("name")), str(old.get("name")), _arguments(old.get("arguments"))))
    for block in dicts(content):
        if block.get("type") == "tool_use":
            calls.append(Call(str(block.get("id")), str(block.get("name")), block.get("input")))
        elif block.get("type") == "tool_result":
            failed = bool(block.get("is_error"))
            results.append(Result(str(block.get("tool_use_id")), text_of(block.get("content")), failed))
    role = "tool" if results else _ROLES.get(role, "assistant")
    return Message(role, text_of(content), tuple(calls), tuple(results), name)


def dicts(value: Any) -> list[Item]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _arguments(given: Any) -> Any:
    try:
        return msgspec.json.decode(given) if isinstance(given, str) else given
    except (ValueError, RecursionError):
        return given


def text_of(content: Any) -> str:
    """The words of a message, less whatever memfold itself put into a context: that is never learnt again."""
    if isinstance(content, list):
        parts = (part.get("text", part.get("refusal")) if isinstance(part, dict) else part for part in content)
        text = "\n".join(part for part in parts if isinstance(part, str))
    else:
        text = (
            content if isinstance(content, str) else "" if content is None else json.dumps(content, ensure_ascii=False)
        )
    if OPEN in text and CLOSE in text:
        end = text.rindex(CLOSE) + len(CLOSE)
        return _MEMORY.sub("", text[:end]) + text[end:]
    return text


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
