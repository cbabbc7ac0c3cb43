"""What has changed in a session's keys since a reader last looked: the one way to call read.lua."""

import json

from msgspec import Struct

from memfold.engine.events import SCOPE_SESSION, Scope
from memfold.engine.redis import keys, lua
from memfold.engine.redis.connection import Op, script


class Cursor(Struct):
    """What a reader has. With no `last_id`, the stream is read anew."""

    version: bytes = b""
    last_id: bytes = b""
    last_logged: bytes = b""
    stamps: bytes = b""


class PackedDigests(Struct):
    """`remembered` has the log time and entry of each of the scope's own events that its digest may lack."""

    floor: bytes | None
    base: bytes | None
    system: bytes | None
    front: bytes | None
    scope: bytes | None
    scope_expired: int | None
    """Whether the scope's digest has left Redis. A worker can bring it back."""
    remembered: list[tuple[bytes, bytes]]


class Changes(Struct):
    """`lag` counts the unarchived events. If `whole`, the `entries` replace the reader's, from position `start` on."""

    lag: int
    cursor: Cursor
    whole: bool = False
    digests: PackedDigests | None = None
    entries: list[tuple[bytes, bytes, bytes]] = []
    """Each with its stream id and log time first."""
    recent: bytes | None = None
    start: int = 0


class HotSession:
    def __init__(self, shard: keys.ShardKeys, scope: Scope, session: str) -> None:
        prefix = shard.session(scope, session)
        names = (*keys.session_keys(prefix), shard.scope(scope), shard.state, shard.roster)
        names += (keys.session_keys(shard.session(scope, SCOPE_SESSION))[1],)
        self._keys = [name.encode() for name in names]
        self._places = json.dumps([keys.roster_place(each) for each in (prefix, shard.scope(scope))]).encode()
        self.bodies_key = self._keys[3]

    def changes(self, since: Cursor, reach: int) -> Op[Changes | None]:
        """None if the session must be restored. A new reader starts `reach` tokens before the newest base."""
        known = (since.version, since.last_id, since.last_logged, since.stamps)
        reply = yield from script(lua.READ, self._keys, *known, self._places, reach)
        if reply is None:
            return None
        if isinstance(reply, int):
            return Changes(reply, since)
        lag, version, stamps, whole, digests, entries, recent, start = reply
        last_id, last_logged = entries[-1][:2] if entries else (b"", b"") if whole else known[1:3]
        cursor = Cursor(version, last_id, last_logged, stamps)
        return Changes(lag, cursor, bool(whole), PackedDigests(*digests) if digests else None, entries, recent, start)
