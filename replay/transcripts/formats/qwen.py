"""Qwen Code's transcripts: rows like Claude Code's, with Gemini's parts in them."""

from collections.abc import Iterator

from memfold.engine.formats.content import dicts
from memfold.replay.transcripts import blocks, branches, harness
from memfold.replay.transcripts.formats import gemini
from memfold.replay.transcripts.found import Place, Read, Row, part


def claims(row: Row, place: Place) -> bool:
    return "uuid" in row and (place.format == "qwen" or "parts" in part(row, "message"))


def read(row: Row, place: Place) -> Iterator[Read]:
    place.enter(row.get("sessionId"))
    place.move(row.get("cwd"), row.get("gitBranch"))
    place.when(row)
    kind, parts = row.get("type"), part(row, "message").get("parts")
    gemini.check_parts(parts, place)
    words, subtype = gemini.text_of(parts), str(row.get("subtype") or "")
    # A user's row with a subtype is the client's own, such as a notification, unless it was typed in mid-turn.
    typed = harness.typed(words) if kind == "user" and (not subtype or subtype.endswith("user_message")) else ""
    step: branches.RowKind = "reply" if kind in ("assistant", "tool_result") else "prompt" if typed else "aside"
    yield from branches.follow(place, row["uuid"], row.get("parentUuid"), step)
    messages = [gemini.result(place, answer.get("id"), answer) for answer in gemini.responses(parts)]
    if typed:
        messages.append({"role": "user", "content": harness.set_apart(typed) if row.get("isSidechain") else typed})
    if kind == "assistant":
        calls = [call for each in dicts(parts) if (call := part(each, "functionCall"))]
        uses = [blocks.call(place, call.get("id"), call.get("name"), call.get("args")) for call in calls]
        if content := [*blocks.text(words), *uses]:
            messages.append({"role": "assistant", "content": content})
    for number, message in enumerate(messages, 1):  # The first release logged an empty message under the bare uuid.
        yield place.found(message, f"{row['uuid']}-{number}")
