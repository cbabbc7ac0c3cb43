"""The conversations.json of ChatGPT's export. A conversation is a tree, of which one branch is on show."""

from collections.abc import Iterator

from memfold.replay.transcripts.formats import chat
from memfold.replay.transcripts.found import Place, Row, TranscriptEvent, part

_NOT_SHOWN = ("thoughts", "reasoning_recap", "user_editable_context", "model_editable_context", "app_pairing_content")


def claims(row: Row, place: Place) -> bool:
    return isinstance(row.get("mapping"), dict) and bool(row.keys() & {"current_node", "create_time", "title"})


def read(row: Row, place: Place) -> Iterator[TranscriptEvent]:
    chat.start_run(row, place)
    for id, message in _branch(row["mapping"], row.get("current_node")):
        role, content = part(message, "author").get("role"), part(message, "content")
        hidden = part(message, "metadata").get("is_visually_hidden_from_conversation")
        # The rest is what the page does not show: custom instructions, reasoning, and the traffic of its tools.
        if role in ("user", "assistant") and message.get("recipient") in ("all", None) and not hidden:
            if (kind := content.get("content_type")) and "parts" not in content and kind not in _NOT_SHOWN:
                place.not_read("content of the type", kind)
            parts = content["parts"] if isinstance(content.get("parts"), list) else []
            texts = [each.get("text") if isinstance(each, dict) else each for each in parts]  # A dict, if spoken.
            if text := "\n".join(each for each in texts if isinstance(each, str)).strip():
                place.when(message, ("create_time",))
                yield place.found({"role": role, "content": text}, id)


def _branch(nodes: Row, last: object) -> list[tuple[str, Row]]:
    messages: dict[str, Row] = {}
    id = str(last) if str(last) in nodes else next(reversed(nodes), "")
    while id in nodes and id not in messages:
        messages[id] = part(part(nodes, id), "message")
        id = str(part(nodes, id).get("parent"))
    return list(reversed(messages.items()))
