"""To and from Anthropic's messages."""

from itertools import groupby

from memfold.engine.formats.content import Item, dicts, kind_of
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

OPENING = {"role": "user", "content": "…"}
"""Put before a history that starts with the assistant."""

_FOREIGN = {"", "image_url", "input_audio", "file", "refusal", "input_text", "output_text", "input_image", "input_file"}
_IMAGES = {"image/jpeg", "image/png", "image/gif", "image/webp"}
_TEXT_FIELDS = {"type", "text", "citations", "cache_control"}
_ID = r"[A-Za-z0-9_-]+"


def answers(item: Item, parts_of: PartReader) -> tuple[Answer, ...]:
    return tuple(
        Answer(str(block.get("tool_use_id")), parts_of(block.get("content")), bool(block.get("is_error")))
        for block in dicts(item.get("content"))
        if kind_of(block) == "tool_result"
    )


def read_part(block: Item, parts_of: PartReader) -> Part | None:
    if kind_of(block) == "search_result":
        return words([f"{block.get('title')} ({block.get('source')})", *parts_of(block.get("content"))])
    if kind_of(block) not in ("image", "document"):
        return None
    kind, source = "image" if kind_of(block) == "image" else "file", block.get("source")
    source, name = source if isinstance(source, dict) else {}, str(block.get("title") or "")
    match kind_of(source):
        case "base64":
            return Medium(kind, f"data:{source.get('media_type')};base64,{source.get('data')}", name)
        case "text" | "content":
            return words(parts_of(source.get("data", source.get("content"))))
    return Medium(kind, str(source.get("url") or ""), name)


def is_own(item: Item) -> bool:
    if item.keys() != {"role", "content"} or item["role"] not in ("user", "assistant"):
        return False
    if isinstance(content := item["content"], list):
        return bool(content) and all(map(_is_block, content))
    return isinstance(content, str) and bool(content.strip())


def _is_block(block: Item) -> bool:
    if kind_of(block) == "text":
        return block.keys() <= _TEXT_FIELDS and bool(str(block.get("text") or "").strip())
    return kind_of(block) not in _FOREIGN


def write(said: NeutralMessage) -> list[Item]:
    if said.role in ("system", "developer"):  # The context takes it apart, once it has placed it.
        return [{"role": said.role, "content": words(said.parts)}]
    replying = said.role == "assistant"
    blocks = [_result(answer) for answer in said.answers]
    blocks += [_block(words([part]) if replying else part) for part in said.parts]
    blocks += [
        {"type": "tool_use", "id": call.id, "name": neutral.tool_name(call), "input": neutral.arguments(call)}
        for call in said.calls
    ]
    content = words(said.parts) if not (said.answers or said.calls or has_media(said.parts)) else blocks
    return [{"role": "assistant" if replying else "user", "content": content}] if blocks else []


def _result(answer: Answer) -> Item:
    content = list(map(_block, answer.parts)) if has_media(answer.parts) else words(answer.parts)
    block = {"type": "tool_result", "tool_use_id": answer.id, "content": content}
    return block | {"content": content or "Error", "is_error": True} if answer.failed else block


def _block(part: Part) -> Item:
    if isinstance(part, Medium):
        kind, types = ("image", _IMAGES) if part.kind == "image" else ("document", {"application/pdf"})
        if (inline := part.inline) and inline[0] in types:
            return {"type": kind, "source": {"type": "base64", "media_type": inline[0], "data": inline[1]}}
        if part.url.startswith("http"):
            return {"type": kind, "source": {"type": "url", "url": part.url}}
    return {"type": "text", "text": words([part])}


def arrange(items: list[Item]) -> list[Item]:
    """One turn: a reply is one message, and all its results lead the next."""
    arranged: list[Item] = []
    for role, group in groupby(items, key=lambda item: item["role"]):
        if len(run := list(group)) == 1 and isinstance(run[0]["content"], str):
            arranged += run
            continue
        contents = (item["content"] for item in run)
        blocks = [block for each in contents for block in ([_block(each)] if isinstance(each, str) else each)]
        arranged.append({"role": role, "content": sorted(blocks, key=lambda block: kind_of(block) != "tool_result")})
    return arranged


def finish(items: list[Item]) -> list[Item]:
    """All instructions come first, which is how the model gets them."""
    ids = CallIds(_ID)

    def renamed(block: Item) -> Item:
        if kind_of(block) == "tool_use":
            return block | {"id": ids.call(block.get("id"))}
        if kind_of(block) == "tool_result":
            return block | {"tool_use_id": ids.result(block.get("tool_use_id"))}
        return block

    turns = [
        item | {"content": list(map(renamed, item["content"]))} if isinstance(item["content"], list) else item
        for item in items
        if item["role"] in ("user", "assistant")
    ]
    opening = [OPENING] if turns and turns[0]["role"] == "assistant" else []
    return [*(item for item in items if item["role"] not in ("user", "assistant")), *opening, *turns]
