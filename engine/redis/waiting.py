"""Which scopes have events in a shard's backlog. Redis alone knows this, so it can be told without a worker."""

from msgspec import Struct

from memfold.engine.events import Scope
from memfold.engine.redis import feed, lua
from memfold.engine.redis.connection import Op, script
from memfold.engine.redis.keys import ShardKeys

_AT_EACH_END = 2000
"""How many of the feed's pointers are read. A session that any of them names is counted in full."""
_SESSIONS_A_CALL = 500


class Waiting(Struct, frozen=True):
    """`since` is the log time of the oldest of the events."""

    events: int
    since: int


def by_scope(shard: ShardKeys) -> Op[tuple[dict[Scope, Waiting], bool]]:
    """Also returns whether the feed was read whole. If not, a session may be missing."""
    pointers = yield from feed.pointers(shard, count=_AT_EACH_END)
    whole = len(pointers) < _AT_EACH_END
    if not whole:
        newest = yield ("XREVRANGE", shard.feed, "+", b"(" + pointers[-1][0], "COUNT", _AT_EACH_END)
        pointers, whole = [*pointers, *reversed(newest)], len(newest) < _AT_EACH_END
    oldest: dict[bytes, int] = {}
    for pointer in pointers:
        prefix = next(iter(pointer[1].values())).partition(b" ")[0]
        if prefix.startswith(shard.prefix.encode()):
            oldest.setdefault(prefix, feed.log_time(pointer))
    found: dict[Scope, Waiting] = {}
    prefixes = list(oldest)
    for first in range(0, len(prefixes), _SESSIONS_A_CALL):
        some = prefixes[first : first + _SESSIONS_A_CALL]
        for prefix, (packed, events) in zip(some, (yield from script(lua.WAITING, some)), strict=True):
            if events > 0 and (names := feed.session_of(packed)):
                earlier = found.get(names[0], Waiting(0, oldest[prefix]))
                found[names[0]] = Waiting(earlier.events + events, earlier.since)
    return found, whole
