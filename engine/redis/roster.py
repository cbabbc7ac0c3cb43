"""The roster: Redis's list of the sessions and scopes in a shard's archive. It tells an expired one from a new one.

A name joins it in the script that first gives its keys a TTL. Readers trust it while the shard's `roster_head` equals
its `head`. A worker of a release with no roster moves only `head`, and readers then go by the Bloom filter.
"""

from memfold.engine.archive.sqlite import Archive
from memfold.engine.redis import keys, lua
from memfold.engine.redis.connection import script
from memfold.engine.redis.lease import Lease

_BUCKETS_A_CALL = 128
"""Redis serves nobody else while a script runs. This is about a megabyte of a roster of a million sessions."""

# Ids are never used again, so those given out less those that remain were erased.
_ERASED = """
SELECT (SELECT total(seq) FROM sqlite_sequence WHERE name IN ('sessions', 'scopes'))
    - (SELECT count(*) FROM sessions) - (SELECT count(*) FROM scopes)
"""


class Roster:
    """Hold the shard's lock around every use."""

    def __init__(self, shard: keys.ShardKeys, lease: Lease) -> None:
        self._keys, self._lease = shard, lease
        self._erasures: int | None = None
        self._erased: float | None = None

    def keep(self, archive: Archive) -> None:
        """Write it anew at the first call, and after a session or scope was erased."""
        erasures = archive.db.get("erasures", 0)
        if erasures != self._erasures and archive.db.value(_ERASED) != self._erased:
            self.write(archive)
        self._erasures = erasures

    def write(self, archive: Archive) -> None:
        self._erasures = self._erased = None  # If this is cut short, `keep` does it again.
        buckets = self._buckets(archive)
        for first in range(0, len(buckets), _BUCKETS_A_CALL):
            stop = first + _BUCKETS_A_CALL
            arguments: list[object] = [self._lease.token, int(stop >= len(buckets))]
            for number, marks in enumerate(buckets[first:stop], first):
                arguments += (number, bytes(marks))
            self._lease.fenced(script(lua.ROSTER, (self._keys.state, self._keys.roster), *arguments))
        self._erased = archive.db.value(_ERASED)

    def _buckets(self, archive: Archive) -> list[bytearray]:
        buckets, scopes = [bytearray() for _ in range(keys.ROSTER_BUCKETS)], archive.scopes()

        def add(prefix: str) -> None:
            number, mark = keys.roster_place(prefix)
            buckets[number] += mark.encode()

        for scope in scopes.values():
            add(self._keys.scope(scope))
        for scope_id, session in archive.db.run("SELECT scope_id, name FROM sessions"):
            add(self._keys.session(scopes[scope_id], session))
        return buckets
