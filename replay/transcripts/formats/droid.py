"""Factory Droid's sessions: a header, and then one of Anthropic's messages a row."""

from collections.abc import Iterator

from memfold.engine.formats.content import dicts, kind_of
from memfold.replay.transcripts import blocks
from memfold.replay.transcripts.found import Place, Read, Row, part

_KNOWN = ("thinking", "redacted_thinking", "image", "document", "tool_use", "tool_result")


def claims(row: Row, place: Place) -> bool:
    return "type" in row if place.format == "droid" else row.get("type") == "session_start" and "id" in row


def read(row: Row, place: Place) -> Iterator[Read]:
    if row["type"] == "session_start":
        place.enter(row.get("id"))
        place.move(row.get("cwd"))
    place.when(row)
    id = row.get("id") or place.count
    for index, message in enumerate(_messages(part(row, "message"), place)):
        yield place.found(message, f"{id}-{index}" if index else id, numbered=not row.get("id"))


def _messages(given: Row, place: Place) -> list[Row]:
    content = given.get("content")
    words = blocks.words(place, content, _KNOWN)
    if given.get("role") == "assistant":
        uses = [use for use in dicts(content) if kind_of(use) == "tool_use"]
        return blocks.reply(words, *(blocks.call(place, u.get("id"), u.get("name"), u.get("input")) for u in uses))
    results = [
        blocks.result(
            place, each.get("tool_use_id"), blocks.words(place, each.get("content"), _KNOWN), each.get("is_error")
        )
        for each in dicts(content)
        if kind_of(each) == "tool_result"
    ]
    return results + (blocks.prompt(words) if given.get("role") == "user" else [])
