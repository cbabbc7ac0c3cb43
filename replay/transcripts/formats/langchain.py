"""LangChain's messages, from `messages_to_dict`, `dumpd` or `model_dump`: one a row, or a thread's state in a row."""

from collections.abc import Iterator

from memfold.engine.formats.content import text_of
from memfold.engine.formats.langchain import as_chat
from memfold.replay.transcripts import blocks, harness
from memfold.replay.transcripts.formats import chat
from memfold.replay.transcripts.found import Place, Read, Row, part


def _thread(row: Row) -> Row:
    """LangGraph keeps the messages in the values of a state or of a checkpoint."""
    values = part(row, "values") or part(row, "channel_values")
    return (
        row | {"id": row.get("thread_id") or row.get("id"), "messages": values["messages"]}
        if "messages" in values
        else row
    )


def _is_dump(item: Row) -> bool:
    return "role" not in item and as_chat(item) is not None


def claims(row: Row, place: Place) -> bool:
    return not place.format and "sessionId" not in row and any(map(_is_dump, chat.items_of(_thread(row))[:3]))


def read(row: Row, place: Place) -> Iterator[Read]:
    def rewrite(item: Row, number: int) -> list[Row] | None:
        if not (message := as_chat(item)):
            return None
        fields = part(item, "kwargs") or part(item, "data") or item
        if message["role"] == "tool" and fields.get("status") == "error":
            return [blocks.result(place, message.get("tool_call_id"), blocks.words(place, message["content"]), True)]
        if part(fields, "additional_kwargs").get("lc_source") == "summarization":  # A model's, in the user's role.
            return [{"role": "user", "content": harness.set_apart(text_of(message["content"]), "earlier-summary")}]
        return [message]

    return chat.read(_thread(row), place, rewrite)
