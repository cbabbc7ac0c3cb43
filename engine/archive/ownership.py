"""Who owns which shard of an archive in Postgres. No worker leads: all read the same rows and make the same plan.

A shard's row names its owner and its epoch, and its lease lasts while the owner renews its own row. Nothing here keeps
a former owner from writing: the epoch does, which each takeover raises and each write checks.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from msgspec import Struct

if TYPE_CHECKING:
    from memfold.engine.archive.postgres.database import Database

_CENSUS = """
SELECT (SELECT json_agg(json_build_array(name, offered, extract(epoch FROM expires - now()) / lease))
        FROM memfold.workers),
       (SELECT json_agg(json_build_array(owner, epoch, commits) ORDER BY number)
        FROM memfold.shards JOIN memfold.counters ON shard = number)
"""
_RENEW = """
INSERT INTO memfold.workers VALUES (%s, %s::integer[], %s, now() + make_interval(secs => %s))
ON CONFLICT (name) DO UPDATE SET offered = excluded.offered, expires = excluded.expires
"""
_FREE = """
SELECT number FROM memfold.shards WHERE number = %s AND epoch = %s
AND NOT EXISTS (SELECT FROM memfold.workers WHERE name = owner AND name != %s AND expires > now())"""
# A row that is locked has a write under way, and the next round tries again.
_TAKE = f"""
UPDATE memfold.shards SET owner = %s, epoch = greatest(epoch, %s) + 1 WHERE number = ({_FREE} FOR UPDATE SKIP LOCKED)
RETURNING epoch
"""
# Postgres has no timeout for a client that stands still with half of a pipeline sent.
_END_WRITES = f"""
SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
WHERE locktype = 'advisory' AND classid = 'memfold.shards'::regclass AND objid = ({_FREE})::oid
AND datname = current_database() AND usename = session_user
"""
_PUNCTUAL = 2 / 3
"""A worker with less than this part of its lease left may be dead. It keeps its shards, and is given no more."""


class Member(Struct, frozen=True):
    """A worker, the shards that it would own, and the part of its lease that is `left`."""

    offered: frozenset[int]
    left: float


class Holding(Struct, frozen=True):
    owner: str | None
    epoch: int
    commits: int


class Census(Struct, frozen=True):
    """The workers by name, and the shards by number."""

    members: dict[str, Member]
    shards: list[Holding]

    @property
    def live(self) -> dict[str, Member]:
        return {name: member for name, member in self.members.items() if member.left > 0}

    @property
    def unowned(self) -> list[int]:
        return [number for number, shard in enumerate(self.shards) if shard.owner not in self.live]

    def plan(self, *, patient: bool = False) -> dict[int, str]:
        """Who is to own each shard. If `patient`, a worker whose lease has run out keeps its own."""
        owners = {number: shard.owner for number, shard in enumerate(self.shards) if shard.owner}
        offers = {name: set(member.offered) for name, member in self.members.items() if member.left >= _PUNCTUAL}
        late = (self.members if patient else self.live).keys() - offers.keys()
        kept = {number: owner for number, owner in owners.items() if owner in late}
        return kept | even_shares({name: offered - kept.keys() for name, offered in offers.items()}, owners)


def even_shares(offers: Mapping[str, Collection[int]], owners: Mapping[int, str]) -> dict[int, str]:
    """An owner for each shard that some worker offers to own, with few moves from the present `owners`."""
    takers: dict[int, list[str]] = {}
    for name in sorted(offers):
        for number in offers[name]:
            takers.setdefault(number, []).append(name)
    plan = {number: owners[number] for number, names in takers.items() if owners.get(number) in names}
    load = Counter(plan.values())
    # The shards that few can take go first, and free ones before those that would have to move.
    order = sorted(takers, key=lambda number: (number in plan, len(takers[number]), number))
    moved = True
    while moved:
        moved = False
        for number in order:
            idlest, owner = min(takers[number], key=load.__getitem__), plan.get(number)
            if owner is None or load[owner] > load[idlest] + 1:
                load.subtract([owner] if owner else [])
                load[idlest] += 1
                plan[number], moved = idlest, True
    return plan


class Leases:
    """One worker's part in the tables. Its `name` is its folder's, a colon, and when it started."""

    def __init__(self, database: "Database", name: str, seconds: float) -> None:
        self._database, self.name, self._seconds = database, name, seconds

    def join(self) -> None:
        """A worker locks its folder, so an earlier run in the same one is dead and need not be waited for."""
        self._database.rows(
            "DELETE FROM memfold.workers WHERE starts_with(name, %s) OR expires < now() - interval '1 hour'",
            self.name.rpartition(":")[0] + ":",
        )

    def renew(self, offered: Collection[int]) -> None:
        self._database.rows(_RENEW, self.name, sorted(offered), self._seconds, self._seconds)

    def census(self) -> Census:
        ((workers, shards),) = self._database.rows(_CENSUS)
        members = {name: Member(frozenset(offered), left) for name, offered, left in workers or ()}
        return Census(members, [Holding(*row) for row in shards or ()])

    def take(self, number: int, seen: int, floor: int) -> int | None:
        """The new epoch, which is above `floor`. None if the shard is not free, or its epoch is not the one `seen`."""
        for (epoch,) in self._database.rows(_TAKE, self.name, floor, number, seen, self.name):
            return int(epoch)
        self._database.rows(_END_WRITES, number, seen, self.name)
        return None

    def release(self, number: int, epoch: int) -> None:
        sql = "UPDATE memfold.shards SET owner = NULL WHERE number = %s AND epoch = %s AND owner = %s"
        self._database.rows(sql, number, epoch, self.name)

    def leave(self) -> None:
        self._database.rows("DELETE FROM memfold.workers WHERE name = %s", self.name)
