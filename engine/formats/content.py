"""What the forms of message have in common: words, calls and results."""

import json
import re
from typing import Any

import msgspec
from msgspec import Struct

Item = dict[str, Any]
"""A message in a provider's own form."""

STRUCTURE = frozenset({"role", "type", "id", "tool_call_id", "tool_use_id", "call_id", "signature"})
OPEN, CLOSE = "<memfold-memory>", "</memfold-memory>"

NO_RESULT = "[no result was recorded for this call]"

_ROLES = {
    **dict.fromkeys(("user", "human", "customer", "client", "person", "caller", "guest", "prompter"), "user"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function", "ipython", "observation", "environment", "toolresult", "tool_result"), "tool"),
}
"""Any other role (ai, model, gpt, bot, an agent's name) is read as the assistant: only a person's words make rules."""
_MEMORY = re.compile(rf"{OPEN}.*?(?:{CLOSE}|\Z)", re.S)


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


def is_thinking(part: Item) -> bool:
    return "thinking" in kind_of(part) or kind_of(part).startswith("reasoning")


def role_of(item: Item) -> str:
    """System, user, assistant or tool. Empty for an item that names none."""
    role = str(item.get("role") or "").strip().lower()
    return role and _ROLES.get(role, "assistant")


def kind_of(part: Any) -> str:
    return str(part.get("type") or "") if isinstance(part, dict) else ""


def without(item: Item, *keys: str) -> Item:
    return {key: value for key, value in item.items() if key not in keys}


def dicts(value: Any) -> list[Item]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def decoded(given: Any) -> Any:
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
