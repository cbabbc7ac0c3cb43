"""Gemini CLI's chats: one object with all the messages, or a header and then one message a line."""

from collections.abc import Iterator
from typing import Any

from memfold.engine.formats.content import dicts
from memfold.replay.transcripts import blocks, harness
from memfold.replay.transcripts.found import Place, Problem, Read, Rewound, Row, part

_NOTICES = ("info", "warning", "error")
_PARTS = {"text", "thought", "thoughtSignature", "functionCall", "functionResponse", "inlineData", "fileData"}
_FILES = "--- Content from referenced files ---"


def claims(row: Row, place: Place) -> bool:
    if place.format == "gemini":
        return "type" in row or any(key.startswith("$") for key in row) or "sessionId" in row
    untyped = "sessionId" in row and "type" not in row
    messages = dicts(row.get("messages"))
    return untyped and ("projectHash" in row or bool(messages)) and not any("role" in each for each in messages)


def read(row: Row, place: Place) -> Iterator[Read]:
    counts: dict[str, int] = place.kept.setdefault("counts", {})
    if "type" in row:
        id = str(row.get("id") or place.count)
        if id in counts:  # A message is written again whenever a call or a result is added to it.
            yield Rewound(place.session, range(counts[id], counts[id] + 1))
        counts[id] = place.count
        yield from _message(row, id, place)
    elif first := counts.get(str(row.get("$rewindTo"))):
        yield Rewound(place.session, range(first, place.count))
    elif "sessionId" in row:
        place.enter(row["sessionId"])
        place.when(row, ("startTime",))
        for number, message in enumerate(dicts(row.get("messages")), 1):
            yield from _message(message, str(message.get("id") or number), place)


def _message(row: Row, id: str, place: Place) -> Iterator[Read]:
    kind, words = str(row.get("type")).strip().lower(), text_of(row.get("content") or row.get("parts"))
    check_parts(row.get("content") or row.get("parts"), place)
    if kind == "user":
        place.when(row)
        if typed := harness.typed(words.partition(_FILES)[0].rstrip()):
            yield place.found({"role": "user", "content": typed}, id)
    elif kind in ("gemini", "model"):
        place.when(row)
        if words:
            yield place.found({"role": "assistant", "content": words}, id)
        for number, call in enumerate(dicts(row.get("toolCalls")), 1):
            name = call.get("id") or f"{id}-{number}"
            use = blocks.call(place, name, call.get("name"), call.get("args"))
            yield place.found({"role": "assistant", "content": [use]}, f"{id}-call-{number}")
            for answer in responses(call.get("result"))[:1]:
                yield place.found(result(place, name, answer, call.get("status") == "error"), f"{id}-result-{number}")
    elif words and kind not in _NOTICES:
        yield Problem(place.line, f"message {id!r:.60} has the type {kind!r:.40}, which is not user or gemini")


def check_parts(parts: Any, place: Place) -> None:
    """A part's kind is the name of its field."""
    for each in dicts(parts):
        if each and _PARTS.isdisjoint(each):
            place.not_read("a part with the field", min(each))


def text_of(parts: Any) -> str:
    """Less the model's thoughts."""
    texts = (
        each.get("text") if isinstance(each, dict) and not each.get("thought") else each
        for each in (parts if isinstance(parts, list) else [parts])
    )
    return "\n".join(text for text in texts if isinstance(text, str))


def responses(parts: Any) -> list[Row]:
    return [answer for each in dicts(parts) if (answer := part(each, "functionResponse"))]


def result(place: Place, id: object, answer: Row, failed: bool = False) -> Row:
    response = part(answer, "response")
    output = response.get("output") or response.get("error") or response
    return blocks.result(place, id, output, failed or response.get("error"))
