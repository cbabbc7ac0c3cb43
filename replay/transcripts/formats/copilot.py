"""GitHub Copilot CLI's event logs."""

from collections.abc import Iterator

from memfold.engine.formats.content import dicts
from memfold.replay.transcripts import blocks, harness
from memfold.replay.transcripts.found import Place, Row, TranscriptEvent, part

_KINDS = ("session.start", "session.resume", "user.message", "assistant.message", "tool.execution_complete")


def claims(row: Row, place: Place) -> bool:
    return row.get("type") in _KINDS and isinstance(row.get("data"), dict)


def read(row: Row, place: Place) -> Iterator[TranscriptEvent]:
    data = row["data"]
    if row["type"] == "session.start":
        place.enter(data.get("sessionId"))
    place.move(part(data, "context").get("cwd"), part(data, "context").get("branch"))
    place.when(row)
    if message := _message(row["type"], data, place):
        yield place.found(message, row.get("id") or place.count, numbered=not row.get("id"))


def _message(kind: str, data: Row, place: Place) -> Row | None:
    if kind == "user.message" and not str(data.get("source")).startswith(("skill", "system", "agent")):
        typed = harness.rewritten(data.get("content"), harness.typed)
        return {"role": "user", "content": typed} if typed else None
    if kind == "assistant.message":
        calls = dicts(data.get("toolRequests"))
        uses = [blocks.call(place, call.get("toolCallId"), call.get("name"), call.get("arguments")) for call in calls]
        content = [*blocks.text(data.get("content")), *uses]
        return {"role": "assistant", "content": content} if content else None
    if kind == "tool.execution_complete":
        output = part(data, "result").get("content") or part(data, "error").get("message")
        return blocks.result(place, data.get("toolCallId"), output, data.get("success") is False)
    return None
