"""ShareGPT's form, in which many data sets of conversations come."""

from collections.abc import Iterator

from memfold.engine.formats.content import dicts
from memfold.replay.transcripts import blocks
from memfold.replay.transcripts.formats import chat
from memfold.replay.transcripts.found import Place, Problem, Read, Row, is_message

_ROLES = (
    dict.fromkeys(("human", "user"), "user")
    | dict.fromkeys(("gpt", "assistant", "chatgpt", "bing", "bard", "model", "bot"), "assistant")
    | dict.fromkeys(("observation", "tool", "function", "function_response"), "result")
    | {"system": "system", "function_call": "call"}
)


def _turns(row: Row) -> list[object]:
    turns = next((row[key] for key in ("conversations", "conversation", "items", "messages") if key in row), None)
    return turns if isinstance(turns, list) else []


def claims(row: Row, place: Place) -> bool:
    return row.get("conversations") == [] or any(
        {"from", "value"} <= turn.keys() or ("conversations" in row and is_message(turn))
        for turn in dicts(_turns(row)[:1])
    )


def read(row: Row, place: Place) -> Iterator[Read]:
    chat.start_run(row, place)
    if isinstance(row.get("system"), str) and row["system"]:
        yield place.found({"role": "system", "content": row["system"]}, 0, numbered=True)
    for number, turn in enumerate(_turns(row), 1):
        if isinstance(turn, dict) and (message := turn if is_message(turn) else _message(turn, number, place)):
            yield place.found(message, number, numbered=True)
        else:
            yield Problem(place.line, f'message {number} of {place.session!r} needs a "value" and a known "from"')


def _message(turn: Row, number: int, place: Place) -> Row | None:
    role, value = _ROLES.get(str(turn.get("from")).lower()), turn.get("value")
    if role == "result":
        return blocks.result(place, f"call-{number - 1}", value)
    if role == "call":
        use = blocks.call(place, f"call-{number}", "function", value)
        if {"name", "arguments"} <= use["input"].keys():
            use = blocks.call(place, use["id"], use["input"]["name"], use["input"]["arguments"])
        return {"role": "assistant", "content": [use]}
    return {"role": role, "content": value} if role and isinstance(value, str) else None
