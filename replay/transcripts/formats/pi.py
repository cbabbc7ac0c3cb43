"""The sessions of pi, and of OpenClaw, which is built on it."""

from collections.abc import Iterator

from memfold.engine.formats.content import dicts, kind_of, text_of
from memfold.replay.transcripts import blocks, branches, harness
from memfold.replay.transcripts.found import Place, Read, Row, part

_PARTS = ("text", "thinking", "toolCall", "image")


def claims(row: Row, place: Place) -> bool:
    if place.format == "pi":
        return "type" in row
    if row.get("type") == "session":
        return "id" in row
    return row.get("type") == "message" and "role" in part(row, "message") and "uuid" not in row


def read(row: Row, place: Place) -> Iterator[Read]:
    if row["type"] == "session":
        place.enter(row.get("id"))
        place.move(row.get("cwd"))
    place.when(row)
    given = part(row, "message")
    message = _message(given, place)
    if "parentId" in row:
        step: branches.RowKind = "aside" if not message else "prompt" if given["role"] == "user" else "reply"
        yield from branches.follow(place, row.get("id"), row["parentId"], step)
    if message:
        yield place.found(message, row.get("id") or place.count, numbered=not row.get("id"))


def _message(given: Row, place: Place) -> Row | None:
    role, content = given.get("role"), given.get("content")
    for kind in map(kind_of, dicts(content)):
        if kind not in _PARTS:
            place.not_read("a part of the type", kind)
    if role == "toolResult":
        return blocks.result(place, given.get("toolCallId"), text_of(content), given.get("isError"))
    if role == "user" and (typed := harness.typed(text_of(content))):
        return {"role": "user", "content": typed}
    if role != "assistant":
        return None
    said = blocks.text(content)
    for block in dicts(content):
        if block.get("type") == "toolCall":
            said.append(blocks.call(place, block.get("id"), block.get("name"), block.get("arguments")))
        said += blocks.text(block.get("text"))
    return {"role": "assistant", "content": said} if said else None
