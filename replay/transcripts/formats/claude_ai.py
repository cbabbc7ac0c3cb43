"""The conversations.json of Claude.ai's export. One message has a whole reply, with its calls and their results."""

from collections.abc import Iterator

from memfold.engine.formats.content import dicts, kind_of, text_of
from memfold.replay.transcripts import blocks, harness
from memfold.replay.transcripts.formats import chat
from memfold.replay.transcripts.found import Place, Read, Row

_LEFT_OUT = ("thinking", "token_budget", "flag", "image")


def claims(row: Row, place: Place) -> bool:
    return isinstance(row.get("chat_messages"), list)


def read(row: Row, place: Place) -> Iterator[Read]:
    chat.start_run(row | {"id": row.get("uuid")}, place)
    for number, given in enumerate(_branch(dicts(row["chat_messages"])), 1):
        place.when(given)
        id, sender = given.get("uuid") or number, str(given.get("sender")).strip().lower()
        if sender not in ("human", "assistant"):
            place.not_read("a message from the sender", sender)
            continue
        for index, message in enumerate(_prompt(given, place) if sender == "human" else _reply(given, id, place), 1):
            yield place.found(message, f"{id}-{index}", numbered=not given.get("uuid"))


def _branch(messages: list[Row]) -> list[Row]:
    """The last message and those that led to it. An export that names no parents has only one order."""
    if not all(each.get("parent_message_uuid") for each in messages[1:]):
        return messages
    by_id, branch = {str(each.get("uuid")): each for each in messages[:-1]}, messages[-1:]
    while branch and (parent := by_id.pop(str(branch[-1].get("parent_message_uuid")), None)):
        branch.append(parent)
    return branch[::-1]


def _parts(given: Row) -> list[Row]:
    """Older exports have only `text`. In newer ones it repeats the parts, with a notice for each that is not text."""
    parts = dicts(given.get("content")) or [{"type": "text", "text": given.get("text")}]
    return [each | {"type": "text"} if kind_of(each) == "voice_note" else each for each in parts]


def _prompt(given: Row, place: Place) -> list[Row]:
    files = [
        harness.set_apart(f"{each.get('file_name') or ''}\n{each['extracted_content']}".strip(), "attached-file")
        for each in dicts(given.get("attachments"))
        if each.get("extracted_content")
    ]
    return blocks.prompt("\n\n".join([blocks.words(place, _parts(given), _LEFT_OUT), *files]).strip())


def _reply(given: Row, id: object, place: Place) -> Iterator[Row]:
    call = ""
    for number, each in enumerate(_parts(given), 1):
        if kind_of(each) == "tool_use":
            call = str(each.get("id") or f"{id}-{number}")
            yield from blocks.reply("", blocks.call(place, call, each.get("name"), each.get("input")))
        elif kind_of(each) == "tool_result":
            yield blocks.result(place, each.get("tool_use_id") or call, _output(each), each.get("is_error"))
        else:
            yield from blocks.reply(blocks.words(place, [each], _LEFT_OUT))


def _output(result: Row) -> str:
    """A page that a search found may have only a title and an address."""
    lines = [
        " ".join(str(each[key]) for key in ("title", "url", "file_path", "text") if each.get(key))
        for each in dicts(result.get("content"))
    ]
    return "\n".join(lines) or text_of(result.get("content"))
