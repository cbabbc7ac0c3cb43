"""What sessions take in Redis."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from memfold.engine.events import Scope
from memfold.engine.redis import keys, lua
from memfold.engine.redis.connection import script
from memfold.engine.runtime.owned import OwnedShard


class Footprint(NamedTuple):
    keys: int
    bytes: int
    events: int
    unarchived: int


def of_sessions(owned: OwnedShard, sessions: Iterable[tuple[Scope, str]]) -> list[Footprint]:
    found: list[Footprint] = []
    rest = iter(sessions)
    while names := [key for each in islice(rest, 200) for key in keys.session_keys(owned.keys.session(*each))]:
        found += map(Footprint._make, owned.redis.run(script(lua.MEASURE, names)))
    return found
