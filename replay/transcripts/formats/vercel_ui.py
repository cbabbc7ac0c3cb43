"""The UI messages that applications on Vercel's AI SDK save. One has a whole reply, with its calls' results."""

from collections.abc import Iterator

from memfold.engine.formats.content import dicts, kind_of, role_of
from memfold.replay.transcripts import blocks
from memfold.replay.transcripts.formats import chat
from memfold.replay.transcripts.found import Place, Read, Row, part

_LEFT_OUT = ("step-start", "reasoning", "reasoning-file", "file", "source", "source-url", "source-document")


def _is_ui_message(item: Row) -> bool:
    return "role" in item and (any(map(kind_of, dicts(item.get("parts")))) or bool(item.get("toolInvocations")))


def claims(row: Row, place: Place) -> bool:
    return any(map(_is_ui_message, chat.items_of(row)))


def read(row: Row, place: Place) -> Iterator[Read]:
    def rewrite(item: Row, number: int) -> list[Row] | None:
        if not _is_ui_message(item):
            return None
        place.when(part(item, "metadata"), ("createdAt",))
        if role_of(item) == "assistant":
            return [message for each in _parts(item) for message in _of_reply(each, place)]
        words = blocks.words(place, _parts(item), _LEFT_OUT)
        return blocks.prompt(words) if role_of(item) == "user" else blocks.instructions(words)

    return chat.read(row, place, rewrite)


def _parts(item: Row) -> list[Row]:
    """Less the application's own data, which no model is sent. Before version 4.2 a message had no parts."""
    calls = [{"type": "tool-invocation", "toolInvocation": each} for each in dicts(item.get("toolInvocations"))]
    parts = dicts(item.get("parts")) or [*calls, {"type": "text", "text": item.get("content")}]
    return [each for each in parts if not kind_of(each).startswith("data-")]


def _of_reply(given: Row, place: Place) -> list[Row]:
    kind = kind_of(given)
    if not (kind.startswith("tool-") or kind == "dynamic-tool"):
        return blocks.reply(blocks.words(place, [given], _LEFT_OUT))
    use = part(given, "toolInvocation") or given
    id, state, name = use.get("toolCallId"), use.get("state"), use.get("toolName") or kind.removeprefix("tool-")
    call = blocks.reply("", blocks.call(place, id, name, use.get("input", use.get("args"))))
    if state == "output-denied":
        return [*call, blocks.result(place, id, part(use, "approval").get("reason") or "The call was denied.", True)]
    if state == "output-error":
        return [*call, blocks.result(place, id, use.get("errorText"), True)]
    if state in ("output-available", "result"):
        return [*call, blocks.result(place, id, use.get("output", use.get("result")))]
    return call
