"""OpenAI's chat messages, with the fields that compatible endpoints add to them."""

from memfold.engine.formats.content import NO_RESULT, Call, Item, Result, decoded, dicts, kind_of, role_of, text_of
from memfold.engine.formats.excerpts import Cut

_MEDIA = {"image_url", "input_audio", "file"}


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
    if kind_of(part) in _MEDIA:
        return cut.medium(part, "text")
    return cut.fields(part, "text", "refusal") if kind_of(part) in ("text", "refusal") else part


def _shorten_call(call: Item, cut: Cut) -> Item:
    keys = ("function", "custom", "function_call")
    return call | {key: cut.arguments(call[key]) for key in keys if isinstance(call.get(key), dict)}
