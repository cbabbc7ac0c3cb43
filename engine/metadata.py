"""An event's `meta`: a program's own labels, which a search can be narrowed by. No model is shown them."""

from collections.abc import Mapping
from typing import Any

import msgspec

from memfold.engine import codec
from memfold.engine.errors import InvalidInput

MOST_BYTES = 4096
"""As JSON. It is repeated in every fact and hit of its event."""
_DEEPEST = 8
SCRIPTED = "scripted"
"""Where it is true, a script wrote the user's message, which so binds nobody."""
COPY_OF = "copy_of"
"""The session in which the message's calls were made, and count as attempts. The views read no other label."""


def check(given: object, what: str = "meta") -> dict[str, Any]:
    """A copy as it will be read back. None is as good as empty."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise InvalidInput(f'{what} must be a dict, such as {{"ticket": 42}}, not {type(given).__name__}')
    try:
        codec.check(values := dict(given), _DEEPEST, MOST_BYTES)
        packed, size = msgspec.msgpack.encode(values), len(msgspec.json.encode(values))
    except (TypeError, ValueError, OverflowError, InvalidInput):
        raise InvalidInput(
            f"{what} must be JSON data of at most {MOST_BYTES:,} bytes and {_DEEPEST} levels, with text for keys "
            "and no number over 64 bits; give a date or an object as text"
        ) from None
    if size > MOST_BYTES:
        raise InvalidInput(f"{what} has {size:,} bytes as JSON, and the limit is {MOST_BYTES:,}")
    return msgspec.msgpack.decode(packed)  # type: ignore[no-any-return]


def matches(meta: Mapping[str, Any], where: Mapping[str, Any]) -> bool:
    """Whether it has each of those values. True is not 1."""
    return all(
        key in meta and meta[key] == value and isinstance(meta[key], bool) == isinstance(value, bool)
        for key, value in where.items()
    )
