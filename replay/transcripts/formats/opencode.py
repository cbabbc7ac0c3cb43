"""What `opencode export` writes: a session's `info`, and its messages, each with an `info` and parts."""

from collections.abc import Iterator

from memfold.engine.formats.content import dicts, kind_of
from memfold.replay.transcripts import blocks, harness
from memfold.replay.transcripts.found import Place, Read, Row, part

_LEFT_OUT = (
    "reasoning",
    "file",
    "step-start",
    "step-finish",
    "snapshot",
    "patch",
    "agent",
    "retry",
    "compaction",
    "subtask",
)


def claims(row: Row, place: Place) -> bool:
    messages = row.get("messages")
    return "id" in part(row, "info") and isinstance(messages, list) and all("info" in each for each in dicts(messages))


def read(row: Row, place: Place) -> Iterator[Read]:
    session = row["info"]
    place.enter(session["id"])
    place.move(session.get("directory"))
    place.when(part(session, "time"), ("created",))
    for number, given in enumerate(dicts(row["messages"]), 1):
        info = part(given, "info")
        id, role = info.get("id") or number, str(info.get("role")).strip().lower()
        if id == part(session, "revert").get("messageID"):  # The user has undone the rest.
            return
        place.when(part(info, "time"), ("created",))
        # OpenCode adds synthetic text, such as the content of a file that was named.
        parts = [each for each in dicts(given.get("parts")) if not (each.get("synthetic") or each.get("ignored"))]
        if role == "user":
            words = blocks.words(place, parts, _LEFT_OUT)
            for message in blocks.prompt(harness.set_apart(words) if words and session.get("parentID") else words):
                yield place.found(message, id)
        elif role != "assistant":
            place.not_read("a message with the role", role)
        elif info.get("summary") is not True:  # A compaction's recap.
            for index, each in enumerate(parts, 1):
                for suffix, message in zip(("", "-result"), _of_reply(each, place), strict=False):
                    yield place.found(message, f"{each.get('id') or f'{id}-{index}'}{suffix}")


def _of_reply(given: Row, place: Place) -> list[Row]:
    if kind_of(given) != "tool":
        return blocks.reply(blocks.words(place, [given], _LEFT_OUT))
    state, id = part(given, "state"), given.get("callID")
    if state.get("status") == "pending":  # Its arguments are still to come.
        return []
    call = blocks.reply("", blocks.call(place, id, given.get("tool"), state.get("input")))
    if state.get("status") == "running":
        return call
    failed = state.get("status") == "error" or part(state, "metadata").get("exit")
    return [*call, blocks.result(place, id, state.get("output", state.get("error")), failed)]
