"""Which worker has a shard. The lease tells clients; the token in the shard's state keeps a stale worker out."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct

from memfold.engine.archive.interface import Archive
from memfold.engine.errors import StoreError, Unavailable
from memfold.engine.events import fingerprint
from memfold.engine.redis import lua
from memfold.engine.redis.connection import Connection, Op, script
from memfold.engine.redis.keys import ShardKeys

LEASE = 10
"""In seconds."""


class Remembered(Struct, frozen=True):
    """What Redis says of a shard. `head` is the archive's when pointers were last acknowledged."""

    server: bytes
    last_server: bytes | None
    head: bytes | None
    rival: bytes | None
    republish: bytes | None


class Lease:
    def __init__(self, number: int, folder: Path, redis: Connection, token: str, groups: Sequence[str]) -> None:
        self._number, self._folder, self._redis, self._groups = number, folder, redis, groups
        self._keys, self._held = ShardKeys(number), False
        self.token = token

    def check(self, archive: Archive | None) -> None:
        """Raise what `claim` would, but take nothing."""
        self._ask(archive, 0)

    def claim(self, archive: Archive | None) -> Remembered:
        """Take or renew the shard."""
        found, self._held = Remembered(*self._ask(archive, LEASE)), True
        return found

    def _ask(self, archive: Archive | None, seconds: int) -> list[Any]:
        identity, head = (archive.identity, archive.head) if archive else ("", 0)
        arguments = (self.token, seconds * 1000, identity, head if self._held else "", *self._groups)
        names = (self._keys.owner, self._keys.state, self._keys.feed, self._keys.archived)
        verdict, *found = self._redis.run(script(lua.CLAIM, names, *arguments))
        if verdict == b"foreign":
            raise StoreError(
                f"{self._folder} {'holds another archive than' if archive else 'does not hold the archive that'} "
                f"{self._redis.name} has for shard {self._number}. Give the worker that folder, or a backup of it"
            )
        if verdict == b"owned" and self._held:
            raise StoreError(f"another worker has taken over shard {self._number}; run only one of the two")
        if verdict == b"owned":
            raise StoreError(
                f"another worker owns shard {self._number}; stop it, or give each its own --shards. "
                f"One that was killed lets go after {LEASE} seconds"
            )
        return list(found)

    def fenced(self, op: Op[Any]) -> Any:
        """Run a script that does nothing for a worker which no longer has the shard."""
        if (reply := self._redis.run(op)) is None:
            raise Unavailable(f"Redis no longer knows this worker as the owner of shard {self._number}")
        return reply

    def release(self, *, server_stops: bool) -> None:
        fields = ("worker", "server") if server_stops else ("worker",)
        self._redis.run(script(lua.RELEASE, (self._keys.owner, self._keys.state), self.token, *fields))


def new_token(data: Path) -> str:
    """Names a worker by its folder, then by its start. Two containers may well agree on a host name and a path."""
    found = data.stat()
    return f"{fingerprint(os.uname().nodename, f'{found.st_dev}:{found.st_ino}').hex()}:{time.time_ns():016x}"
