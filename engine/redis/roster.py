"""The roster: Redis's list of the sessions and scopes in a shard's archive. It tells an expired one from a new one.

A name joins it in the script that first gives its keys a TTL. Readers trust it once the shard's state says that it
is whole.
"""

from memfold.engine.archive.interface import Archive
from memfold.engine.redis import keys, lua
from memfold.engine.redis.connection import script
from memfold.engine.redis.lease import Lease

_BUCKETS_A_CALL = 128
"""Redis serves nobody else while a script runs. This is about a megabyte of a roster of a million sessions."""


class Roster:
    def __init__(self, shard: keys.ShardKeys, lease: Lease) -> None:
        self._keys, self._lease = shard, lease
        self.written = False

    def write(self, archive: Archive) -> None:
        self.written = False
        buckets = self._buckets(archive)
        for first in range(0, len(buckets), _BUCKETS_A_CALL):
            stop = first + _BUCKETS_A_CALL
            arguments: list[object] = [self._lease.token, int(stop >= len(buckets))]
            for number, marks in enumerate(buckets[first:stop], first):
                arguments += (number, bytes(marks))
            self._lease.fenced(script(lua.ROSTER, (self._keys.state, self._keys.roster), *arguments))
        self.written = True

    def _buckets(self, archive: Archive) -> list[bytearray]:
        buckets = [bytearray() for _ in range(keys.ROSTER_BUCKETS)]

        def add(prefix: str) -> None:
            number, mark = keys.roster_place(prefix)
            buckets[number] += mark.encode()

        for prefix in _prefixes(self._keys, archive):
            add(prefix)
        return buckets


def _prefixes(shard: keys.ShardKeys, archive: Archive) -> list[str]:
    """The key of each scope and session in the archive."""
    sessions, scopes = archive.sessions(), {stored.id: stored.scope for stored in archive.scopes()}
    named = [shard.session(scopes[each.scope_id], each.name) for each in sessions if each.scope_id in scopes]
    return [*map(shard.scope, scopes.values()), *named]
