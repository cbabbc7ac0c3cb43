"""A framework's own form of what was said, kept beside the events so that it can be given back exactly.

No view reads an original, and no context shows it. It is scanned, exported, erased and dropped like an event.
"""

from typing import Any

import msgspec
from msgspec import Struct

from memfold.engine.events import ORIGINAL
from memfold.engine.redis.log import Draft


class Original(Struct, frozen=True):
    data: Any
    of: list[str] | None
    """The ids of the events that it repeats, and is erased with. None if it may repeat any event of its session."""
    copied_to: str = ""
    """A session that has copies of this session's originals."""

    def draft(self, id: str | None = None) -> Draft:
        return Draft(ORIGINAL, msgspec.structs.asdict(self), id)


def read(data: Any) -> Original:
    return msgspec.convert(data, Original)


def is_sound(data: Any) -> bool:
    try:
        read(data)
    except msgspec.ValidationError:
        return False
    return True
