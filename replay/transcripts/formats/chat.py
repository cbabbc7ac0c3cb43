"""Messages in chat, Responses or Anthropic form: one a row, or a whole run in a row."""

from collections.abc import Iterator
from typing import Any

from memfold.replay.transcripts.found import Place, Problem, Read, Row, is_message

_NAMES = ("id", "session_id", "conversation_id")
_STARTS = ("timestamp", "created_at", "time", "at", "session_start", "start_time", "started_at", "startTime")
_OTHER_STARTS = ("create_time", "createdAt", "created", "date")


def claims(row: Row, place: Place) -> bool:
    return _run_of(row) is not None or is_message(row)


def _run_of(row: Row) -> list[Any] | None:
    run = row.get("messages", row.get("input", row.get("items")))
    return run if isinstance(run, list) and row.get("type") is None else None


def read(row: Row, place: Place) -> Iterator[Read]:
    if (run := _run_of(row)) is not None:
        yield from _read_run(row, run, place)
    else:
        place.when(row)
        yield place.found(row, place.count, numbered=True, session=place.name)


def start_run(row: Row, place: Place) -> None:
    """Begin a session that is all in this row."""
    named = next((str(row[key]) for key in _NAMES if row.get(key) not in (None, "")), None)
    place.enter(named or (place.name if place.count == 1 else f"{place.name}-{place.count}"))
    place.time = None
    if place.when(row, _STARTS) is None:  # These may mean something else, so one that is no time is no fault.
        faults = len(place.bad_times)
        place.when(row, _OTHER_STARTS)
        del place.bad_times[faults:]


def _read_run(row: Row, run: list[Any], place: Place) -> Iterator[Read]:
    start_run(row, place)
    if isinstance(row.get("system"), str | list):  # An Anthropic request keeps it beside the messages.
        yield place.found({"role": "system", "content": row["system"]}, 0, numbered=True)
    for number, item in enumerate(run, 1):
        if is_message(item):
            place.when(item)
            yield place.found(item, number, numbered=True)
        elif cause := _fault(item):
            yield Problem(place.line, f"message {number}: {cause}")


def _fault(item: Any) -> str:
    """Why it is no message. One that has only a role is a marker, with nothing to lose."""
    if not isinstance(item, dict):
        return "it is not a JSON object"
    if isinstance(item.get("role"), str):
        return f'it has no "content", only {", ".join(item):.80}' if len(item) > 1 else ""
    if "type" in item:
        return f'it has no "role", and its type {item["type"]!r:.40} is not that of a Responses item'
    return 'it has no "role" or "type"'
