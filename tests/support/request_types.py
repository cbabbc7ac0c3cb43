"""Checks data against an SDK's request types. Unlike pydantic it reads every Iterable, and refuses unknown fields."""

from collections.abc import Iterable, Mapping
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from typing_extensions import NotRequired, Required, get_type_hints, is_typeddict  # noqa: UP035


@cache
def _fields(kind):
    hints = get_type_hints(kind, include_extras=True)
    return hints, {name for name, hint in hints.items() if get_origin(hint) is Required}


def conforms(value, kind):
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in (Any, object):
        return True
    if origin in (Required, NotRequired, Annotated):
        return conforms(value, arguments[0])
    if origin in (Union, UnionType):
        return any(conforms(value, each) for each in arguments)
    if origin is Literal:
        return value in arguments
    if is_typeddict(kind):
        hints, required = _fields(kind)
        if not (isinstance(value, dict) and required <= value.keys() <= hints.keys()):
            return False
        return all(conforms(each, hints[name]) for name, each in value.items())
    if origin and issubclass(origin, Mapping):
        return isinstance(value, dict) and all(conforms(each, arguments[1]) for each in value.values())
    if origin and issubclass(origin, Iterable):
        return isinstance(value, list) and all(conforms(each, arguments[0]) for each in value)
    return isinstance(value, (int, float) if kind is float else origin or kind)
