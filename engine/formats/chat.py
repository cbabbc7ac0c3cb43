"""OpenAI's chat messages, with the fields that compatible endpoints add to them."""

from memfold.engine.formats import media
from memfold.engine.formats.content import (
    NO_RESULT,
    Call,
    Item,
    Result,
    decoded,
    dicts,
    kind_of,
    role_of,
    text_of,
    without,
)
from memfold.engine.formats.excerpts import Cut, uncut

_MEDIA = {"image_url", "input_audio", "file"}
_LANGCHAIN_MEDIA = {"audio", "video", "text-plain"}
_REASONING = (
    "extra_content",
    "provider_specific_fields",
    "reasoning",
    "reasoning_content",
    "reasoning_details",
    "thinking_blocks",
)
"""Gemini, LiteLLM, OpenRouter and DeepSeek want these back unchanged with the calls that they led to."""
_CALL_BODIES = ("function", "custom", "function_call")


def calls(item: Item) -> list[Call]:
    found = []
    for call in dicts(item.get("tool_calls")):
        inner = call.get("function") or call.get("custom")
        inner = inner if isinstance(inner, dict) else {}
        given = inner.get("arguments", inner.get("input"))
        found.append(Call(str(call.get("id") or ""), str(inner.get("name") or ""), decoded(given)))
    if isinstance(old := item.get("function_call"), dict):
        found.append(Call(str(old.get("name")), str(old.get("name")), decoded(old.get("arguments"))))
    return found


def result(item: Item) -> Result:
    return Result(str(item.get("tool_call_id") or item.get("name") or ""), text_of(item.get("content")))


def stand_in(call: Item, id: str) -> Item:
    if call.get("tool_calls"):
        return {"role": "tool", "tool_call_id": id, "content": NO_RESULT}
    return {"role": "function", "name": id, "content": NO_RESULT}


def shorten(item: Item, cut: Cut) -> Item:
    if not role_of(item):
        return item
    content = item.get("content")
    if isinstance(content, dict | list) and not any(map(kind_of, dicts(content))):  # A tool's own data.
        item = item | {"content": cut.data(content)}
    item = cut.parts(cut.fields(item, "content", "refusal"), "content", _shorten_part)
    return cut.parts(_shorten_call(item, cut), "tool_calls", _shorten_call)


def _shorten_part(part: Item, cut: Cut) -> Item:
    if kind_of(part) in _MEDIA | _LANGCHAIN_MEDIA:
        return cut.medium(part, "text")
    return cut.fields(part, "text", "refusal") if kind_of(part) in ("text", "refusal") else part


def _shorten_call(call: Item, cut: Cut) -> Item:
    return call | {key: cut.arguments(call[key]) for key in _CALL_BODIES if isinstance(call.get(key), dict)}


def plain(item: Item) -> Item | None:
    """Less its reasoning, and unknown fields that a preview cut. None if its calls cannot do without them."""
    if not role_of(item):
        return item
    known = ("content", "refusal", "name", "tool_calls", *_CALL_BODIES)
    if not calls(item):
        return uncut(without(item, *_REASONING), known)
    parts = [item, *dicts(item.get("tool_calls"))]
    return None if any(any(map(part.get, _REASONING)) or uncut(part, known) != part for part in parts) else item


def sendable(item: Item) -> Item | None:
    """Less an empty list of calls. None for a message that says nothing."""
    if item.get("tool_calls") == []:
        item = without(item, "tool_calls")
    if "role" not in item or item.get("content") not in (None, []):
        return item
    return item if any(map(item.get, ("tool_calls", "function_call", "refusal", "audio"))) else None


def price(part: Item) -> int | None:
    """Of a part that is an image, a file or a recording."""
    kind = kind_of(part)
    if kind not in _MEDIA or kind not in part:
        return None
    given = part[kind] if isinstance(part[kind], dict) else {"url": part[kind]}
    if kind == "image_url":
        return media.LOW_DETAIL if given.get("detail") == "low" else media.tiled(given.get("url"))
    if kind == "file":
        return media.document(given.get("file_data")) if "file_data" in given or "file_id" in given else None
    return media.recording(given.get("data"), given.get("format"))
