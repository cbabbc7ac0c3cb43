"""Which worker has a shard. The lease tells clients; the token in the shard's state keeps a stale worker out."""

import math
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from memfold.engine.archive.interface import Archive
from memfold.engine.errors import Fenced, StoreError, Unavailable
from memfold.engine.events import fingerprint
from memfold.engine.redis import lua
from memfold.engine.redis.connection import Connection, Op, script
from memfold.engine.redis.keys import ShardKeys

_NEXT_OWNER = 5
"""In seconds: for how long a shard that has no owner is expected to get one."""


class Remembered(Struct, frozen=True):
    """What Redis says of a shard. `head` is the archive's when pointers were last acknowledged."""

    server: bytes
    last_server: bytes | None
    head: bytes | None
    rival: bytes | None
    republish: bytes | None
    roster: bytes | None
    went_back: bytes | None


class Lease:
    """`place` names the archive in errors. With an `epoch`, Postgres has already given this worker the shard."""

    def __init__(
        self, number: int, place: str, redis: Connection, token: str, groups: Sequence[str], seconds: float, epoch: int
    ) -> None:
        self._number, self._place, self._redis, self._groups = number, place, redis, groups
        self._keys, self._held, self._seconds, self._epoch = ShardKeys(number), False, seconds, epoch
        self.token = token
        self.renewed = -math.inf
        """When Redis last confirmed it, by the monotonic clock."""

    def check(self, archive: Archive | None) -> None:
        """Raise what `claim` would, but take nothing."""
        self._ask(archive, 0)

    def claim(self, archive: Archive | None) -> Remembered:
        """Take or renew the shard."""
        # After a death, questions go on waiting until another worker has seen the lease in Postgres run out.
        found = Remembered(*self._ask(archive, self._seconds + (_NEXT_OWNER if self._epoch else 0)))
        self._held, self.renewed = True, time.monotonic()
        return found

    def _ask(self, archive: Archive | None, seconds: float) -> list[Any]:
        identity, head = (archive.identity, archive.head) if archive else ("", 0)
        arguments = (self.token, int(seconds * 1000), identity, head if self._held else "", self._epoch, *self._groups)
        names = (self._keys.owner, self._keys.state, self._keys.feed, self._keys.archived)
        verdict, *found = self._redis.run(script(lua.CLAIM, names, *arguments))
        if verdict == b"foreign":
            raise StoreError(
                f"{self._place} {'holds another archive than' if archive else 'does not hold the archive that'} "
                f"{self._redis.name} has for shard {self._number}. "
                + (
                    "Name that archive, or load a backup of it with `memfold restore`"
                    if self._epoch
                    else "Give the worker that folder, or a backup of it"
                )
            )
        if verdict == b"owned" and self._epoch:
            raise Fenced(f"Redis knows another worker as the owner of shard {self._number}")
        if verdict == b"owned" and self._held:
            raise StoreError(f"another worker has taken over shard {self._number}; run only one of the two")
        if verdict == b"owned":
            raise StoreError(
                f"another worker owns shard {self._number}; stop it, or give each its own --shards. "
                f"One that was killed lets go after {self._seconds:g} seconds"
            )
        return list(found)

    def fenced(self, op: Op[Any]) -> Any:
        """Run a script that does nothing for a worker which no longer has the shard."""
        if (reply := self._redis.run(op)) is None:
            raise Unavailable(f"Redis no longer knows this worker as the owner of shard {self._number}")
        return reply

    def release(self, *fields: str, succeeded: bool) -> None:
        """Forget `fields` of the shard's state. If the worker is to be `succeeded`, questions wait for the next."""
        wait = _NEXT_OWNER * 1000 if succeeded else 0
        self._redis.run(script(lua.RELEASE, (self._keys.owner, self._keys.state), self.token, wait, *fields))


def new_token(data: Path) -> str:
    """Names a worker by its folder, then by its start. Two containers may well agree on a host name and a path."""
    found = data.stat()
    return f"{fingerprint(os.uname().nodename, f'{found.st_dev}:{found.st_ino}').hex()}:{time.time_ns():016x}"
