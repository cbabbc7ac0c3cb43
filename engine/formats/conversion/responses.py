"""To and from Responses items."""

from memfold.engine.formats import responses
from memfold.engine.formats.content import Item, kind_of
from memfold.engine.formats.conversion import neutral
from memfold.engine.formats.conversion.neutral import (
    Answer,
    CallIds,
    Medium,
    NeutralMessage,
    Part,
    PartReader,
    has_media,
    words,
)

_INPUT = {"input_text", "input_image", "input_file"}
_PARTS = {"assistant": {"output_text", "refusal"}, **dict.fromkeys(("user", "system", "developer"), _INPUT)}
_FIELDS = {"role", "content", "type", "id", "status", "phase"}
_ID = r"(?s).{1,64}"


def read(item: Item, parts_of: PartReader) -> NeutralMessage:
    """An item that has no role."""
    message = responses.read(item)
    answers = tuple(Answer(result.id, parts_of(item.get("output"))) for result in message.results)
    return NeutralMessage(message.role, parts_of(message.text), message.calls, answers)


def read_part(part: Item) -> Part | None:
    match kind_of(part):
        case "input_image" | "computer_screenshot":
            return Medium("image", str(part.get("image_url") or ""))
        case "input_file":
            url = part.get("file_data") or part.get("file_url")
            return Medium("file", str(url or ""), str(part.get("filename") or ""))
    return None


def is_own(item: Item) -> bool:
    role, content = item.get("role"), item.get("content")
    if not role:
        return kind_of(item) != "message"
    if not isinstance(role, str) or role not in _PARTS or not item.keys() <= _FIELDS:
        return False
    if isinstance(content, list):
        return bool(content) and all(kind_of(part) in _PARTS[role] for part in content)
    return isinstance(content, str)


def write(said: NeutralMessage) -> list[Item]:
    items: list[Item] = []
    for answer in said.answers:
        parts = ["Error:", *answer.parts] if answer.failed else answer.parts
        items.append({"type": "function_call_output", "call_id": answer.id, "output": _content(parts)})
    if said.parts:
        role = "user" if said.role == "tool" else said.role
        items.append({"role": role, "content": _content(said.parts) if role == "user" else words(said.parts)})
    for call in said.calls:
        name, arguments = neutral.tool_name(call), neutral.arguments_text(call)
        items.append({"type": "function_call", "call_id": call.id, "name": name, "arguments": arguments})
    return items


def _content(parts: list[Part]) -> str | list[Item]:
    return list(map(_part, parts)) if has_media(parts) else words(parts)


def _part(part: Part) -> Item:
    if isinstance(part, Medium) and part.url:
        if part.kind == "image":
            return {"type": "input_image", "image_url": part.url, "detail": "auto"}
        if part.inline:
            return {"type": "input_file", "filename": part.name or "file.pdf", "file_data": part.url}
        if part.url.startswith("http"):
            return {"type": "input_file", "file_url": part.url}
    return {"type": "input_text", "text": words([part])}


def arrange(items: list[Item]) -> list[Item]:
    """One turn: what the user said beside some results follows them all."""
    return sorted(items, key=lambda item: item.get("role") == "user")


def finish(items: list[Item]) -> list[Item]:
    ids = CallIds(_ID)
    renaming = {"function_call": ids.call, "function_call_output": ids.result}
    return [
        item | {"call_id": rename(item.get("call_id"))} if (rename := renaming.get(kind_of(item))) else item
        for item in items
    ]
