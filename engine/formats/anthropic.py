"""Anthropic's messages, whose content is a list of blocks."""

from memfold.engine.formats import media
from memfold.engine.formats.content import NO_RESULT, Call, Item, Result, dicts, kind_of, text_of, without
from memfold.engine.formats.excerpts import Cut, uncut, was_cut

_MEDIA = {"image", "document"}
_THINKING = ("thinking", "redacted_thinking")
_OPAQUE = {*_THINKING, "server_tool_use", "mcp_tool_use", "compaction", "reasoning"}
"""With the results of the tools that the provider runs itself. LangChain has `reasoning` blocks."""
_BEAR_CUTS = {"text", "input_text", "output_text", "refusal", "tool_use", "tool_result", "search_result"}


def _blocks(item: Item, *kinds: str) -> list[Item]:
    return [block for block in dicts(item.get("content")) if block.get("type") in kinds]


def calls(item: Item) -> list[Call]:
    return [Call(str(use.get("id")), str(use.get("name")), use.get("input")) for use in _blocks(item, "tool_use")]


def results(item: Item) -> tuple[Result, ...]:
    return tuple(
        Result(str(block.get("tool_use_id")), text_of(block.get("content")), bool(block.get("is_error")))
        for block in _blocks(item, "tool_result")
    )


def stand_in(id: str) -> Item:
    return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": NO_RESULT}]}


def shorten(item: Item, cut: Cut) -> Item:
    """A message's own text blocks are as chat's, and are left to it."""
    return cut.parts(item, "content", _shorten_block)


def _shorten_block(block: Item, cut: Cut) -> Item:
    kind = kind_of(block)
    if kind == "tool_use":
        return cut.arguments(block)
    if kind in ("tool_result", "search_result"):
        return cut.parts(cut.fields(block, "content"), "content", _shorten_inner)
    if kind == "document" and kind_of(block.get("source")) == "text":
        return block | {"source": cut.fields(block["source"], "data")}
    return cut.medium(block, "text") if kind in _MEDIA else block


def _shorten_inner(block: Item, cut: Cut) -> Item:
    return cut.fields(block, "text") if kind_of(block) == "text" else _shorten_block(block, cut)


def thinks(item: Item) -> bool:
    return any(map(_is_thinking, dicts(item.get("content"))))


def _is_thinking(block: Item) -> bool:
    """Vercel's AI SDK carries it as reasoning, with the signature under the provider's name."""
    options = block.get("providerOptions") if kind_of(block) == "reasoning" else None
    return kind_of(block) in _THINKING or (isinstance(options, dict) and "anthropic" in options)


def without_thinking(item: Item) -> Item:
    return item | {
        "content": [block for block in item["content"] if not (isinstance(block, dict) and _is_thinking(block))]
    }


def plain(item: Item) -> Item | None:
    """Less thinking, server tools with the citations of them, and unknown blocks that a preview cut.

    None if a server tool made one of its calls.
    """
    if not any(map(kind_of, dicts(item.get("content")))):
        return item
    if any(kind_of(use.get("caller")) not in ("", "direct") for use in _blocks(item, "tool_use")):
        return None
    blocks = []
    for block in item["content"]:
        kind = kind_of(block)
        if kind in _BEAR_CUTS:
            block = without(block, "citations") if kind == "text" else block
            blocks.append(uncut(block, ("text", "refusal", "input", "content", "source", "title", "annotations")))
        elif not (kind in _OPAQUE or kind.endswith("_tool_result") or (kind and was_cut(block))):
            blocks.append(block)
    return item | {"content": blocks}


def sendable(item: Item) -> Item:
    """Less the fields of a whole response, and blank text."""
    if "stop_reason" in item:
        item = {"role": item.get("role"), "content": item.get("content")}
    blank = {id(block) for block in _blocks(item, "text") if not str(block.get("text")).strip()}
    if blank and "role" in item:
        return item | {"content": [block for block in item["content"] if id(block) not in blank] or None}
    return item


def price(block: Item) -> int | None:
    """Of a block that is an image, or a document other than text."""
    source = block.get("source")
    if kind_of(block) not in _MEDIA or not isinstance(source, dict) or kind_of(source) in ("text", "content"):
        return None
    return (media.by_area if kind_of(block) == "image" else media.document)(source.get("data"))
