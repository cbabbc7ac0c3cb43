"""The items of OpenAI's Responses API. All but its messages have a type and no role."""

from memfold.engine.formats import media
from memfold.engine.formats.content import (
    NO_RESULT,
    Call,
    Item,
    Message,
    Result,
    decoded,
    dicts,
    kind_of,
    text_of,
    without,
)
from memfold.engine.formats.excerpts import Cut, uncut

_MEDIA = {"input_image", "input_file"}
_STAND_ALONE = {"function_call", "custom_tool_call", "shell_call", "apply_patch_call"}
"""Calls that need no id, and so no reasoning."""
_TEXT_RESULTS = {f"{kind}_output" for kind in (*_STAND_ALONE, "local_shell_call")}
_BLANK_SCREEN = {
    "type": "computer_screenshot",
    "image_url": "data:image/png;base64,"
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg==",
}
"""One white pixel. A computer call can only be answered with an image."""


def read(item: Item) -> Message:
    kind, call_id = kind_of(item), str(item.get("call_id") or "")
    if kind == "local_shell_call_output":  # The SDK's type has the call's id in `id`.
        call_id = call_id or str(item.get("id") or "")
    if call_id and kind.endswith("_output"):
        return Message("tool", results=(_result(call_id, item),))
    if call_id:
        given = item.get("arguments", item.get("input", item.get("action")))
        return Message("assistant", calls=(Call(call_id, str(item.get("name") or kind), decoded(given)),))
    if kind == "message":
        return Message("assistant", text_of(item.get("content")))
    return Message("assistant")  # Reasoning, or a tool that the provider ran itself.


def _result(call_id: str, item: Item) -> Result:
    """A shell's output is a list with the streams and the outcome of each command."""
    if runs := [part for part in dicts(item.get("output")) if isinstance(part.get("outcome"), dict)]:
        text = "\n".join(str(run[stream]) for run in runs for stream in ("stdout", "stderr") if run.get(stream))
        return Result(call_id, text_of(text), any(run["outcome"].get("exit_code", 1) for run in runs))
    return Result(call_id, text_of(item.get("output")), item.get("status") == "failed")


def stand_in(call: Item, id: str) -> Item | None:
    kind = kind_of(call)
    result: Item = {"type": f"{kind}_output", "call_id": id}
    match kind:
        case "computer_call":
            return result | {"output": _BLANK_SCREEN}
        case "shell_call":
            return result | {"output": [{"stdout": "", "stderr": NO_RESULT, "outcome": {"type": "timeout"}}]}
        case "local_shell_call":
            return result | {"id": id, "output": NO_RESULT}
        case "apply_patch_call":
            return result | {"status": "failed", "output": NO_RESULT}
        case "tool_search_call":
            return result | {"type": "tool_search_output", "execution": call.get("execution", "client"), "tools": []}
        case "program":  # The provider runs it, and goes on when the calls that it made are answered.
            return None
    return result | {"output": NO_RESULT}


def shorten(item: Item, cut: Cut) -> Item:
    match kind_of(item):
        case "function_call" | "custom_tool_call":
            return cut.arguments(item)
        case "mcp_call":
            return cut.fields(cut.arguments(item), "output")
        case "function_call_output" | "custom_tool_call_output" | "local_shell_call_output" | "apply_patch_call_output":
            if isinstance(item.get("output"), dict):
                return item | {"output": cut.data(item["output"])}
            return cut.parts(cut.fields(item, "output"), "output", _shorten_part)
        case "shell_call_output":
            return cut.parts(item, "output", lambda chunk, cut: cut.fields(chunk, "stdout", "stderr"))
        case "apply_patch_call" if isinstance(item.get("operation"), dict):
            return item | {"operation": cut.fields(item["operation"], "diff")}
    return cut.parts(item, "content", _shorten_part)


def _shorten_part(part: Item, cut: Cut) -> Item:
    if kind_of(part) in _MEDIA:
        return cut.medium(part, "input_text")
    if kind_of(part) not in ("input_text", "output_text"):
        return part
    short = cut.fields(part, "text")
    # Annotations point into the text by offset.
    return short | {"annotations": []} if part.get("annotations") and short != part else short


def plain(item: Item) -> list[Item] | None:
    """What can be sent of an item without the reasoning before it. None for a call or result that cannot.

    An item with its id is refused without its reasoning. Tools that the provider ran go with the reasoning.
    """
    kind = kind_of(item)
    if "role" in item:
        if "id" in item and any(kind_of(part) in ("output_text", "refusal") for part in dicts(item.get("content"))):
            return [without(item, "id", "status") | {"content": text_of(item["content"])}]
        return _plain_blocks(item)
    if kind in _STAND_ALONE:
        return [uncut(without(item, "id"), ("arguments", "input", "action", "operation"))]
    if kind in _TEXT_RESULTS:
        return [uncut(item, ("output",))]
    return [] if read(item) == Message("assistant") else None


def _plain_blocks(message: Item) -> list[Item] | None:
    """LangChain keeps a reply's items as the blocks of one message, and its function calls in `tool_calls` too."""
    if not any(kind_of(block).endswith("_call") for block in dicts(message.get("content"))):
        return [message]
    blocks: list[Item] = []
    for block in message["content"]:
        if kind_of(block) == "function_call" and message.get("tool_calls"):
            continue
        if (kept := plain(block) if kind_of(block).endswith("_call") else [block]) is None:
            return None
        blocks += kept
    return [message | {"content": blocks}]


def ends_well(items: list[Item]) -> list[Item]:
    """Reasoning is refused without the item that it led to."""
    end = len(items)
    while end and kind_of(items[end - 1]) == "reasoning":
        end -= 1
    return items[:end]


def is_picture(item: Item) -> bool:
    return kind_of(item) in ("computer_call_output", "computer_call_result", "image_generation_call")


def price(part: Item) -> int | None:
    """Of a part or an item that is an image or a file."""
    match kind_of(part):
        case "input_image" | "computer_screenshot":
            return media.LOW_DETAIL if part.get("detail") == "low" else media.tiled(part.get("image_url"))
        case "image_generation_call":
            return media.tiled(part.get("result"))
        case "input_file":
            return media.document(part.get("file_data"))
    return None
