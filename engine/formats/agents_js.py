"""The items of OpenAI's Agents SDK for JavaScript. They are like Responses items, with other names for some fields."""

from typing import Any

from memfold.engine.formats import media, responses
from memfold.engine.formats.content import NO_RESULT, Item, dicts, kind_of, without
from memfold.engine.formats.excerpts import Cut, was_cut

_RESULTS = {"function_call_result": "function_call_output", "computer_call_result": "computer_call_output"}
_SOURCES = {
    "input_image": "image",
    "image": "image",
    "input_file": "file",
    "file": "file",
    "computer_screenshot": "data",
}
"""The field in which each type of part has its image or file."""
_DATA = "providerData"


def is_own(item: Item) -> bool:
    """Whether it is no Responses item. The API's own replies have annotations."""
    if "callId" in item or _DATA in item or kind_of(item) == "hosted_tool_call":
        return True
    parts = dicts(item.get("content"))
    is_reply = "status" in item and any(kind_of(part) == "output_text" and "annotations" not in part for part in parts)
    return is_reply or any(kind_of(part).startswith("input_") and source_of(part) for part in parts)


def as_responses(item: Item) -> Item:
    """A call or a result as the Responses item that says the same, for reading. Any other item stays as it is."""
    if "callId" not in item:
        return item
    kind, output = kind_of(item), item.get("output")
    same = without(item, "callId") | {
        "type": _RESULTS.get(kind, kind),
        "call_id": item["callId"] or item.get("call_id"),
    }
    if kind == "shell_call_output":
        return same | {"output": [run | {"outcome": {"exit_code": _exit_code(run)}} for run in dicts(output)]}
    if kind == "function_call_result" and item.get("status") == "incomplete":
        same["status"] = "failed"
    return same | {"output": [output]} if isinstance(output, dict) else same


def _exit_code(run: Item) -> Any:
    return run["outcome"].get("exitCode", 1) if isinstance(run.get("outcome"), dict) else 1


def stand_in(call: Item, id: str) -> Item | None:
    if kind_of(call) == "function_call":
        result = {"type": "function_call_result", "name": call.get("name"), "callId": id, "status": "completed"}
        return result | {"output": {"type": "text", "text": NO_RESULT}}
    if (same := responses.stand_in(call, id)) and kind_of(call) == "computer_call":
        screen = {"type": "computer_screenshot", "data": same["output"]["image_url"]}
        return {"type": "computer_call_result", "callId": id, "output": screen}
    return same and without(same, "call_id") | {"callId": id}


def shorten(item: Item, cut: Cut) -> Item:
    """What has the same name in a Responses item is left to that form."""
    if kind_of(item) != "function_call_result":
        return item
    if isinstance(output := item.get("output"), dict):
        return item | {"output": _shorten_part(output, cut)}
    return cut.parts(cut.fields(item, "output"), "output", _shorten_part)


def _shorten_part(part: Item, cut: Cut) -> Item:
    if kind_of(part) in _SOURCES:
        return cut.medium(part, "input_text" if kind_of(part).startswith("input_") else "text")
    return cut.fields(part, "text")


def plain(item: Item) -> list[Item] | None:
    """What can be sent of an item without the reasoning before it. None for a call or result that cannot."""
    if "role" not in item:
        if not (kept := responses.plain(as_responses(item))):
            return kept
        if "signature" in str(item.get(_DATA)).lower():
            return None
    bare = without(item, "id", _DATA)
    if isinstance(item.get("content"), list):
        bare["content"] = [
            without(part, _DATA) for part in dicts(item["content"]) if "text" in part or not was_cut(part)
        ]
    return [bare]


def source_of(part: Item) -> str:
    """The address or the base64 of an image or a file. Empty for any other part."""
    source = part.get(_SOURCES.get(kind_of(part), ""))
    if isinstance(source, dict):
        source = source.get("data") or source.get("url")
    return source if isinstance(source, str) else ""


def is_image(part: Item) -> bool:
    return not kind_of(part).endswith("file")


def price(part: Item) -> int | None:
    """Of a part that is an image or a file."""
    if not (source := source_of(part)):
        return None
    if not is_image(part):
        return media.document(source)
    return media.LOW_DETAIL if part.get("detail") == "low" else media.tiled(source)
