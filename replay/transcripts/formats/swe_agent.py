"""SWE-agent's trajectories. Their history is chat messages, with fields of its own."""

from collections.abc import Iterator

from memfold.engine.formats.content import dicts, text_of
from memfold.replay.transcripts import blocks
from memfold.replay.transcripts.formats import chat
from memfold.replay.transcripts.found import Place, Row, TranscriptEvent, is_message


def claims(row: Row, place: Place) -> bool:
    return any(map(is_message, dicts(row.get("history"))))


def read(row: Row, place: Place) -> Iterator[TranscriptEvent]:
    chat.start_run(row, place)
    action = ""
    for number, step in enumerate(dicts(row["history"]), 1):
        if step.get("is_demo") or not is_message(step):  # A demonstration is another task's run.
            continue
        message = {key: step[key] for key in ("role", "content", "tool_calls", "tool_call_id") if step.get(key)}
        if isinstance(ids := step.get("tool_call_ids"), list) and ids:
            message["tool_call_id"] = ids[0]
        if action and step.get("role") == "user":  # With no function calls, the shell answers in the user's role.
            message = blocks.result(place, action, text_of(step.get("content")))
        action = f"action-{number}" if step.get("action") and not step.get("tool_calls") else ""
        if action:
            use = blocks.call(place, action, "bash", {"command": step["action"]})
            message["content"] = [*blocks.text(step.get("thought") or step.get("content")), use]
        yield place.found({"content": ""} | message, number, numbered=True)
