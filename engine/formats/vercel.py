"""The `ModelMessage`s of Vercel's AI SDK. Calls and results are parts of the content, with fields in camel case."""

import json
from typing import Any

from memfold.engine.formats import media
from memfold.engine.formats.content import NO_RESULT, Call, Item, Result, decoded, dicts, kind_of, text_of, without
from memfold.engine.formats.excerpts import Cut, was_cut

_TOOL_PARTS = ("tool-call", "tool-result", "tool-approval-request", "tool-approval-response")
_FAILURES = ("error-text", "error-json", "execution-denied")
_MEDIA = {"image", "file", "media", "image-data", "image-url", "file-data", "file-url"}
_OPTIONS = "providerOptions"
"""It has what a provider signed or encrypted, and the ids by which a part depends on its reasoning."""


def _parts(item: Item, *kinds: str) -> list[Item]:
    return [part for part in dicts(item.get("content")) if kind_of(part) in kinds]


def is_own(item: Item) -> bool:
    """Whether it has a part that no other form has."""
    parts = dicts(item.get("content"))
    return any(kind_of(part) in _TOOL_PARTS or _OPTIONS in part or source_of(part) or _reasons(part) for part in parts)


def _reasons(part: Item) -> bool:
    return kind_of(part) == "reasoning" and "text" in part


def spoken(content: Any) -> Any:
    """Less the reasoning, which has its words under "text" as speech does."""
    return [part for part in content if kind_of(part) != "reasoning"] if isinstance(content, list) else content


def calls(item: Item) -> list[Call]:
    """Less those that the provider runs itself. Version 4 calls the input `args`."""
    return [
        Call(str(part.get("toolCallId")), str(part.get("toolName")), decoded(part.get("input", part.get("args"))))
        for part in _parts(item, "tool-call")
        if not part.get("providerExecuted")
    ]


def outputs(item: Item) -> list[tuple[str, Any, bool]]:
    """For each result in a tool's message: its call's id, its content, and whether it failed."""
    found = []
    for part in _parts(item, "tool-result"):
        output = part.get("output", part.get("result"))
        failed = kind_of(output) in _FAILURES or bool(part.get("isError"))
        if kind_of(output) == "execution-denied":
            output = output.get("reason") or "The call was denied."  # type: ignore[union-attr]
        elif isinstance(output, dict) and "output" in part and "value" in output:
            output = output["value"] if kind_of(output) == "content" else _as_text(output["value"])
        else:
            output = _as_text(output)
        found.append((str(part.get("toolCallId")), output, failed))
    return found


def _as_text(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list) else text_of(value)


def results(item: Item) -> tuple[Result, ...]:
    return tuple(Result(id, text_of(content), failed) for id, content, failed in outputs(item))


def is_decision(item: Item) -> bool:
    """Whether it approves or denies calls."""
    return bool(_parts(item, "tool-approval-response"))


def decided(items: list[Item]) -> set[str]:
    """The calls that are approved or denied. The SDK gives them their results when it is next sent these messages."""
    answered = [part.get("approvalId") for item in items for part in _parts(item, "tool-approval-response")]
    asked = [part for item in items for part in _parts(item, "tool-approval-request")] if answered else []
    return {str(part.get("toolCallId")) for part in asked if part.get("approvalId") in answered}


def stand_in(call: Item, id: str) -> Item:
    name = next(each.name for each in calls(call) if each.id == id)
    output = {"type": "text", "value": NO_RESULT}
    return {"role": "tool", "content": [{"type": "tool-result", "toolCallId": id, "toolName": name, "output": output}]}


def shorten(item: Item, cut: Cut) -> Item:
    """A message's own text, images and files are left to the forms that name them alike."""
    return cut.parts(item, "content", _shorten_result if item.get("role") == "tool" else _shorten_call)


def _shorten_call(part: Item, cut: Cut) -> Item:
    return cut.arguments(part) if kind_of(part) == "tool-call" and not part.get("providerExecuted") else part


def _shorten_result(part: Item, cut: Cut) -> Item:
    if kind_of(part) != "tool-result" or not isinstance(output := part.get("output"), dict) or "value" not in output:
        return part
    if kind_of(output) == "content":
        return part | {"output": cut.parts(output, "value", _shorten_inner)}
    return part | {"output": output | {"value": cut.data(output["value"])}}


def _shorten_inner(part: Item, cut: Cut) -> Item:
    return cut.medium(part, "text") if kind_of(part) in _MEDIA else cut.fields(part, "text")


def plain(item: Item) -> Item | None:
    """Less reasoning, the provider's own tools, and media that a preview cut. None if Gemini signed a call."""
    if any("thoughtSignature" in str(part.get(_OPTIONS)) for part in _parts(item, "tool-call")):
        return None
    own = ("text", "file", "tool-call", "tool-approval-request") if item.get("role") == "assistant" else None
    parts = [part for part in dicts(item["content"]) if not own or kind_of(part) in own]
    return item | {"content": [_plain_part(part) for part in parts if not (own and part.get("providerExecuted"))]}


def _plain_part(part: Item) -> Item:
    if kind_of(part) in _MEDIA and was_cut(part):
        return {"type": "text", "text": f"[{kind_of(part)} omitted]"}
    if kind_of(output := part.get("output")) == "content" and isinstance(output, dict):
        part = part | {"output": output | {"value": [*map(_plain_part, dicts(output.get("value")))]}}
    return without(part, _OPTIONS)


def source_of(part: Item) -> str:
    """The address or the base64 of an image or a file. Empty for any other part."""
    if kind_of(part) not in _MEDIA or not (part.keys() & {"image", "mediaType"} or "-" in kind_of(part)):
        return ""
    source = part.get("image") or part.get("data") or part.get("url")
    if isinstance(source, dict):  # Version 7 tags it with its type.
        source = source.get("data") or source.get("url")
    return source if isinstance(source, str) else ""


def is_image(part: Item) -> bool:
    return kind_of(part).startswith("image") or str(part.get("mediaType")).startswith("image")


def price(part: Item) -> int | None:
    """Of a part that is an image or a file. The provider is not known, so an image has the higher of two prices."""
    if not (source := source_of(part)):
        return None
    return max(media.tiled(source), media.by_area(source)) if is_image(part) else media.document(source)
