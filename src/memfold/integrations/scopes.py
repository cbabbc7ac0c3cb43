"""One agent object serves many people, so an adapter finds the scope and the task anew for each request."""

from collections.abc import Callable
from typing import Any, TypeVar

from memfold import AsyncMemory, InvalidInput, Memory
from memfold.engine.events import check_name

M = TypeVar("M", Memory, AsyncMemory)

Choice = str | Callable[[Any], str | None] | None
"""A name, a function that finds it in the framework's request, or None for the default."""


def checked(choice: Choice, what: str = "a scope") -> Choice:
    return choice if choice is None or callable(choice) else check_name(what, choice)


def chosen(choice: Choice, request: Any) -> str | None:
    return choice(request) if callable(choice) else choice


def of_request(memory: M, scope: Choice, request: Any) -> M:
    """It never falls back to the memory's own scope, where one person's words would reach the next."""
    if scope is None:
        return memory
    name = chosen(scope, request)
    if not isinstance(name, str) or not name.strip():
        raise InvalidInput(f"the scope function must return this request's scope as text, and gave {name!r:.60}")
    return memory.scoped(name)
