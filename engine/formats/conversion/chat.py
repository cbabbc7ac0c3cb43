"""To and from chat messages."""

from itertools import groupby

from memfold.engine.formats import chat
from memfold.engine.formats.content import Item, dicts, kind_of
from memfold.engine.formats.conversion import neutral
from memfold.engine.formats.conversion.neutral import CallIds, Medium, NeutralMessage, Part, has_media, words

_TEXT = {"text"}
_PARTS = {
    "user": {"text", "image_url", "input_audio", "file"},
    "assistant": {"text", "refusal"},
    **dict.fromkeys(("system", "developer", "tool"), _TEXT),
}
_FOREIGN = {"type", "id", "status", "phase", "function_call", "stop_reason"}
_ID = r"(?s).{1,40}|.*__thought__.*"
"""OpenAI's limit. LiteLLM carries Gemini's signature in a longer id."""


def read_part(part: Item) -> Part | None:
    inner = part.get(kind := kind_of(part))
    inner = inner if isinstance(inner, dict) else {"url": inner}
    match kind:
        case "image_url":
            return Medium("image", str(inner.get("url") or ""))
        case "file":
            return Medium("file", str(inner.get("file_data") or ""), str(inner.get("filename") or ""))
        case "input_audio":
            return Medium("audio")
    return None


def is_own(item: Item) -> bool:
    role, content = item.get("role"), item.get("content")
    if not isinstance(role, str) or role not in _PARTS or any(item.get(key) for key in _FOREIGN):
        return False
    if role == "tool" and "tool_call_id" not in item:
        return False
    if "tool_calls" in item and not all(map(_is_call, item["tool_calls"] or ())):
        return False
    if isinstance(content, list):
        return bool(content) and all(kind_of(part) in _PARTS[role] and len(part) == 2 for part in content)
    return isinstance(content, str) or (content is None and role == "assistant")


def _is_call(call: Item) -> bool:
    inner = call.get(kind_of(call)) if kind_of(call) else None
    return isinstance(inner, dict) and isinstance(inner.get("arguments", inner.get("input")), str)


def write(said: NeutralMessage) -> list[Item]:
    items: list[Item] = []
    shown: list[Part] = []
    for answer in said.answers:  # A tool message holds only text, so its images follow as the user's.
        media = [part for part in answer.parts if isinstance(part, Medium)]
        text = words([part if isinstance(part, str) else f"[{part.kind} below]" for part in answer.parts])
        items.append(
            {"role": "tool", "tool_call_id": answer.id, "content": f"Error: {text}" if answer.failed else text}
        )
        shown += media
    if said.role == "assistant" and said.calls:
        calls = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": neutral.tool_name(call), "arguments": neutral.arguments_text(call)},
            }
            for call in said.calls
        ]
        items.append({"role": "assistant", "content": words(said.parts) or None, "tool_calls": calls})
    elif parts := shown + said.parts:
        role = "user" if said.role == "tool" else said.role
        content = list(map(_part, parts)) if role == "user" and has_media(parts) else words(parts)
        items.append({"role": role, "content": content})
    return items


def _part(part: Part) -> Item:
    if isinstance(part, Medium) and part.kind == "image" and part.url:
        return {"type": "image_url", "image_url": {"url": part.url}}
    if isinstance(part, Medium) and part.kind == "file" and part.inline:
        return {"type": "file", "file": {"filename": part.name or "file.pdf", "file_data": part.url}}
    return {"type": "text", "text": words([part])}


def arrange(items: list[Item]) -> list[Item]:
    """One turn: the calls of a reply are one message, and their results follow it at once."""
    arranged: list[Item] = []
    for replying, group in groupby(items, key=lambda item: item["role"] == "assistant"):
        run = list(group)
        if not replying:
            arranged += sorted(run, key=lambda item: item["role"] != "tool")
        elif len(run) > 1 and any(map(chat.calls, run)):
            text = "\n".join(filter(None, (_text(item.get("content")) for item in run)))
            calls = [call for item in run for call in dicts(item.get("tool_calls"))]
            arranged.append(run[-1] | {"content": text or None, "tool_calls": calls})
        else:
            arranged += run
    return arranged


def _text(content: object) -> str:
    return content if isinstance(content, str) else "\n".join(str(part[kind_of(part)]) for part in dicts(content))


def finish(items: list[Item]) -> list[Item]:
    ids = CallIds(_ID)

    def renamed(item: Item) -> Item:
        if item.get("tool_calls"):
            return item | {"tool_calls": [call | {"id": ids.call(call.get("id"))} for call in item["tool_calls"]]}
        return item | {"tool_call_id": ids.result(item["tool_call_id"])} if item["role"] == "tool" else item

    return list(map(renamed, items))
