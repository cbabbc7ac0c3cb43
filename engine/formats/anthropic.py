"""Anthropic's messages, whose content is a list of blocks."""

from memfold.engine.formats.content import NO_RESULT, Call, Item, Result, dicts, kind_of, text_of
from memfold.engine.formats.excerpts import Cut

_MEDIA = {"image", "document"}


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
