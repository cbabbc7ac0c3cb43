"""Checks of the arguments that callers give. Each returns the value to use, or raises `InvalidInput`."""

from collections.abc import Iterable
from datetime import UTC, tzinfo
from typing import Any

from memfold.engine import codec, times
from memfold.engine.errors import InvalidInput
from memfold.engine.events import (
    check_name,
)
from memfold.engine.times import When
from memfold.projections.context.window import LONGEST_QUERY
from memfold.projections.results import Fact

_LONGEST_FACT = 4000
_MOST_OTHERS = 16
"""Each scope in `also` costs a round trip."""

Meta = dict[str, Any] | None


def time(at: When | None, local: tzinfo = UTC) -> int | None:
    return None if at is None else times.micros(at, local=local)


def whole(what: str, number: object, least: int, most: int = 10**9) -> int:
    if not isinstance(number, int) or isinstance(number, bool) or not least <= number <= most:
        raise InvalidInput(f"{what} must be a whole number from {least} to {most:,}, not {number!r:.40}")
    return number


def buffer(seconds: object) -> float | None:
    if seconds is not None and (isinstance(seconds, bool) or not (isinstance(seconds, int | float) and seconds >= 0)):
        raise InvalidInput(f"buffer must be a number of seconds, 0 or more, not {seconds!r:.40}")
    return seconds


def choice(what: str, given: object, choices: tuple[str, ...]) -> str:
    if (name := str(given).strip().lower()) not in choices:
        raise InvalidInput(f"{what} must be one of {', '.join(choices)}, not {given!r:.40}")
    return name


def query(query: object) -> str:
    if not isinstance(query, str):
        raise InvalidInput(f"a query must be text, not {type(query).__name__}")
    return codec.well_formed(query[:LONGEST_QUERY])


def statement(what: str, text: object) -> str:
    if not isinstance(text, str) or not text.strip() or len(text) > _LONGEST_FACT:
        raise InvalidInput(f"{what} must be text of 1 to {_LONGEST_FACT:,} characters")
    return text.strip()


def pin(pinned: object) -> dict[str, bool]:
    if not isinstance(pinned, bool):
        raise InvalidInput(f"pinned must be True or False, not {pinned!r:.40}")
    return {"pinned": True} if pinned else {}


def scope_names(also: Iterable[str]) -> list[str]:
    if isinstance(also, str | bytes) or not isinstance(also, Iterable):
        raise InvalidInput(f'also takes a list of scopes, such as ["company"], not {also!r:.40}')
    if len(names := list(dict.fromkeys(check_name("a scope", name) for name in also))) > _MOST_OTHERS:
        raise InvalidInput(f"also names {len(names):,} scopes, and the limit is {_MOST_OTHERS}")
    return names


def fact_id(fact: Fact | str) -> str:
    return check_name("a fact's id", fact.id if isinstance(fact, Fact) else fact)
