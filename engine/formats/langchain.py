"""LangChain's messages, which are logged as chat messages."""

import json
from typing import Any

from memfold.engine.formats import media
from memfold.engine.formats.content import Item, dicts, kind_of

_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool", "function": "function"}
_CALL_BLOCKS = ("tool_call", "tool_call_chunk", "function_call")
"""They repeat the message's `tool_calls`."""


def as_chat(item: Item) -> Item | None:
    """From `model_dump()`, `message_to_dict()` or `dumpd()`. None for anything else."""
    if "role" in item and "additional_kwargs" not in item:
        return None
    inner = item.get("kwargs") if "lc" in item else item.get("data")
    fields = inner if isinstance(inner, dict) else item
    role = _role(kind_of(inner) or kind_of(item), fields)
    if not role or "content" not in fields:
        return None
    content, calls = fields["content"], dicts(fields.get("tool_calls"))
    if isinstance(content, list):
        content = [_part(block) for block in content if not (calls and kind_of(block) in _CALL_BLOCKS)] or ""
    message = {"role": role, "content": content}
    message |= {key: fields[key] for key in ("name", "tool_call_id") if fields.get(key)}
    if calls and not any(kind_of(block) == "tool_use" for block in dicts(content)):
        message["tool_calls"] = [_call(call) for call in calls]
    return message


def _role(kind: str, fields: Item) -> str | None:
    kind, extra = kind.lower().removesuffix("messagechunk"), fields.get("additional_kwargs")
    if kind == "chat":
        return str(fields.get("role") or "")
    if kind == "system" and isinstance(extra, dict) and extra.get("__openai_role__") == "developer":
        return "developer"
    return _ROLES.get(kind)


def _part(block: Any) -> Any:
    """No provider takes LangChain's own blocks for an image or a file."""
    if kind_of(block) not in ("image", "file"):
        return block
    data = block.get("base64") or block.get("data")
    url = f"data:{block.get('mime_type')};base64,{data}" if data else block.get("url")
    if kind_of(block) == "image" and url:
        return {"type": "image_url", "image_url": {"url": url}}
    if data:
        return {"type": "file", "file": {"filename": block.get("filename") or "file.pdf", "file_data": url}}
    return {"type": "input_file", "file_url": url} if url else block


def price(block: Item) -> int | None:
    """Of one of LangChain's own blocks for an image, a file, a recording or a video."""
    if not block.keys() & {"url", "base64", "file_id", "source_type"}:
        return None
    match kind_of(block):
        case "image":
            return media.tiled(block.get("base64"))
        case "file" | "text-plain" if "text" not in block:
            return media.document(block.get("base64"))
        case "audio" | "video":  # Their length cannot be told, so each counts as a page.
            return media.document(None)
    return None


def _call(call: Item) -> Item:
    function = {"name": call.get("name"), "arguments": json.dumps(call.get("args", {}), default=str)}
    return {"id": call.get("id"), "type": "function", "function": function}
