"""The words of what a program records, or passes to a planning tool: goals, decisions, artifacts and to-dos."""

import re
from typing import Any

from memfold.engine.formats.messages import flatten

_PLACE = re.compile(r"(?i)path|^file(?:_?name)?$|^url$|^uri$|^location$")
_TITLES = ("text", "content", "step", "subject", "title", "task", "description", "goal", "name")
_REASONS = ("reason", "why", "because", "rationale")
_CLOSED = {"done", "completed", "complete", "closed", "cancelled", "canceled", "deleted"}


def places(data: dict[str, Any]) -> list[str]:
    return [value[:300] for key, value in data.items() if isinstance(value, str) and value and _PLACE.search(key)]


def title(data: Any) -> str:
    """The words of a recorded goal, to-do or decision."""
    if isinstance(data, dict):
        data = next((data[key] for key in _TITLES if isinstance(data.get(key), str)), data)
    return flatten(data).strip()


def with_reason(decision: Any) -> str:
    """The words of a recorded decision, and why it was made."""
    text = title(decision)
    reasons = [flatten(decision[key]) for key in _REASONS if key in decision] if isinstance(decision, dict) else []
    return f"{text} (reason: {reasons[0]})" if reasons and reasons[0] not in text else text


def closed(todo: Any) -> bool:
    return isinstance(todo, dict) and (todo.get("done") is True or str(todo.get("status")).lower() in _CLOSED)


def todo_list(data: Any) -> list[Any] | None:
    """The whole list, if `data` holds one."""
    if isinstance(data, dict):
        return next(
            (data[key] for key in ("todos", "plan", "steps", "tasks", "items") if type(data.get(key)) is list), None
        )
    return data if isinstance(data, list) else None
