"""Messages in chat, Responses or Anthropic form: one a row, or a whole run in a row."""

from collections.abc import Callable, Iterator
from typing import Any

from memfold.engine.events import MESSAGE
from memfold.engine.formats.content import dicts
from memfold.engine.redis.log import Draft
from memfold.replay.transcripts.found import Earlier, Place, Problem, Read, Row, is_message

Rewrite = Callable[[Row, int], list[Row] | None]
"""The messages that an item with that number stands for. None leaves it to be read as it is."""

_NAMES = ("id", "session_id", "conversation_id")
_STARTS = ("timestamp", "created_at", "time", "at", "session_start", "start_time", "started_at", "startTime")
_OTHER_STARTS = ("create_time", "createdAt", "created", "date")


def claims(row: Row, place: Place) -> bool:
    return run_of(row) is not None or is_message(row)


def run_of(row: Row) -> list[Any] | None:
    run = row.get("messages", row.get("input", row.get("items")))
    return run if isinstance(run, list) and row.get("type") is None else None


def items_of(row: Row) -> list[Row]:
    """Those of its run, or else the row itself."""
    run = run_of(row)
    return [row] if run is None else dicts(run)


def read(row: Row, place: Place, rewrite: Rewrite = lambda item, number: None) -> Iterator[Read]:
    if (run := run_of(row)) is None:
        yield from _read_item(row, place.count, place, rewrite, place.name)
        return
    start_run(row, place)
    if isinstance(row.get("system"), str | list):  # An Anthropic request keeps it beside the messages.
        yield place.found({"role": "system", "content": row["system"]}, 0, numbered=True)
    for number, item in enumerate(run, 1):
        yield from _read_item(item, number, place, rewrite)


def start_run(row: Row, place: Place) -> None:
    """Begin a session that is all in this row."""
    named = next((str(row[key]) for key in _NAMES if row.get(key) not in (None, "")), None)
    place.enter(named or (place.name if place.count == 1 else f"{place.name}-{place.count}"))
    place.time = None
    if place.when(row, _STARTS) is None:  # These may mean something else, so one that is no time is no fault.
        faults = len(place.faults)
        place.when(row, _OTHER_STARTS)
        del place.faults[faults:]


def _read_item(item: Any, number: int, place: Place, rewrite: Rewrite, session: str = "") -> Iterator[Read]:
    messages = rewrite(item, number) if isinstance(item, dict) else None
    if messages is None and not is_message(item):
        if cause := _fault(item):
            yield Problem(place.line, f"message {number}: {cause}")
        return
    place.when(item)
    # A store may have the item as it stands, from a release that did not know its format.
    earlier = Earlier(Draft(MESSAGE, item, str(number), place.time)) if messages and is_message(item) else None
    for index, message in enumerate([item] if messages is None else messages):
        id = f"{number}-{index}" if index else number
        yield place.found(message, id, numbered=True, session=session, earlier=earlier)


def _fault(item: Any) -> str:
    """Why it is no message. One that has only a role is a marker, with nothing to lose."""
    if not isinstance(item, dict):
        return "it is not a JSON object"
    if isinstance(item.get("role"), str):
        return f'it has no "content", only {", ".join(item):.80}' if len(item) > 1 else ""
    if "type" in item:
        return f'it has no "role", and its type {item["type"]!r:.40} is not that of a Responses item'
    return 'it has no "role" or "type"'
