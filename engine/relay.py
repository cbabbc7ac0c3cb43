"""A shard's traffic with Redis: feed in, digests out, and trimming once the archive has committed."""

import json
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import msgspec
import structlog
import zstandard
from msgspec import Struct

from memfold.engine import codec, keys, lua
from memfold.engine.connection import Connection, command, script
from memfold.engine.errors import StoreError
from memfold.engine.events import SCOPE_SESSION, Record, Scope, fingerprint
from memfold.engine.log import decode_entry, encode, make_entry
from memfold.engine.projection import Fold
from memfold.engine.settings import MIB, Settings
from memfold.engine.shard import Arrival, Layout, Shard
from memfold.engine.view import BATCH

logger = structlog.get_logger()

ARCHIVE_GROUP = "archive"
LEASE = 10
_BATCH_BYTES = 8 * MIB
_UNREADABLE = (msgspec.DecodeError, zstandard.ZstdError, ValueError)


class Hot(Struct, frozen=True):
    """What Redis should hold of a session: its events from `floor` on, and digests that cover those before."""

    floor: int
    size: int
    oldest: int
    base: bytes
    front: bytes
    system: int | None


class Digests(Protocol):
    def session(self, fold: Fold, session: str) -> Hot: ...

    def scope(self, fold: Fold) -> bytes: ...


class _Span(Struct):
    """The entries of one session that a batch of feed pointers names."""

    first: int
    last: int
    names: tuple[Scope, str] | None = None
    seen: tuple[str, str] | None = None


class Relay:
    """The shard's files are made with its first event, so an unused shard costs nothing."""

    def __init__(
        self,
        number: int,
        data: Path,
        settings: Settings,
        redis: Connection,
        layout: Layout,
        digests: Digests,
        token: str,
        clock: Callable[[], int],
    ) -> None:
        self.number, self.settings, self.redis, self.clock = number, settings, redis, clock
        self.keys, self.folder = keys.ShardKeys(number), data / f"shard-{number:02}"
        self._layout, self._digests, self._token = layout, digests, token
        self._groups = [projection.name for projections in layout.values() for projection in projections]
        self._claiming = threading.RLock()
        self.stale_scopes: set[int] = set()
        self.shard = Shard(self.folder, layout, settings.policy) if (self.folder / "archive.db").exists() else None

    def check_identity(self) -> None:
        registered = self.redis.run(command("HGET", self.keys.state, "archive"))
        if registered and registered.decode() != (self.shard and self.shard.archive.identity):
            raise self._foreign()

    def _foreign(self) -> StoreError:
        return StoreError(
            f"{self.folder} {'holds another archive than' if self.shard else 'does not hold the archive that'} "
            f"{self.redis.name} has for shard {self.number}. Give the worker that folder, or a backup of it"
        )

    def claim(self) -> bool:
        """Take or renew the shard. True if Redis has lost it, and `reintroduce` is due."""
        with self._claiming:
            identity = self.shard.archive.identity if self.shard else ""
            arguments = (self._token, LEASE * 1000, identity, ARCHIVE_GROUP, *self._groups)
            reply = self.redis.run(script(lua.CLAIM, (self.keys.owner, self.keys.state, self.keys.feed), *arguments))
        if reply[0] == b"foreign":
            raise self._foreign()
        if reply[0] == b"owned":
            raise StoreError(f"another worker owns shard {self.number}; stop it, or give each its own --shards")
        return bool(reply[1])

    def release(self) -> None:
        if self.redis.run(command("GET", self.keys.owner)) == self._token.encode():
            self.redis.run(command("DEL", self.keys.owner))

    def reintroduce(self) -> None:
        """Tell an empty Redis which sessions and scopes exist. Each is restored when it is next used."""
        if self.shard:
            with self.shard.lock:
                archive = self.shard.archive
                scopes = archive.scopes()
                sessions = archive.db.run("SELECT scope_id, name FROM sessions").fetchall()
                if scopes:
                    archive.report(self.clock(), "redis_lost", detail="events that were not yet archived are gone")
                    logger.warning("Redis had lost this shard; restoring it from the archive", shard=self.number)
            prefixes = [*map(self.keys.scope, scopes.values()), *(self.keys.session(scopes[i], s) for i, s in sessions)]
            for start in range(0, len(prefixes), 1000):
                bits = [bit for prefix in prefixes[start : start + 1000] for bit in keys.seen_bits(prefix)]
                self.redis.run(command("BITFIELD", self.keys.seen, *(w for b in bits for w in ("SET", "u1", b, 1))))
        self.redis.run(command("HSET", self.keys.state, "ready", 1))

    def wait(self, seconds: float) -> None:
        """Block until the archive's group has something new."""
        words = ("GROUP", ARCHIVE_GROUP, "worker", "COUNT", 100, "BLOCK", max(1, int(seconds * 1000)))
        self.redis.run(command("XREADGROUP", *words, "STREAMS", self.keys.feed, ">"))

    def unfinished(self, upto: str = "+", count: int = 1) -> list[Any]:
        """A pointer leaves the feed only when all is done for it, so the feed's head is always the next work."""
        return self.redis.run(command("XRANGE", self.keys.feed, "-", upto, "COUNT", count))  # type: ignore[no-any-return]

    def open(self) -> Shard:
        with self._claiming:
            if not self.shard:
                self.check_identity()
                shard = Shard(self.folder, self._layout, self.settings.policy)
                shard.archive.db.put("shards", self.settings.shards)
                self.shard = shard
                self.claim()
            return self.shard

    def drain(self, pointers: list[Any]) -> None:
        """Archive, fold, publish, trim and acknowledge the first of `pointers`. After a crash it is all done again."""
        shard = self.open()
        taken, spans, order = self._select(pointers)
        arrivals, whole = self._fetch(spans, order)
        refused = shard.ingest(arrivals)
        while shard.main.lag:
            shard.advance()
        firsts = {(a.scope, a.record.session): a.record.position for a in reversed(arrivals)}
        for (prefix, _), span in spans.items():
            if span.names:
                restore = span.names in refused or prefix not in whole
                self.settle(*span.names, seen=span.seen, restore=restore, since=firsts.get(span.names, 0))
                self.stale_scopes.add(shard.archive.scope_id(span.names[0]))
        done = [p.name for view in shard.live.views.values() if not view.lag for p in view.projections]
        self.redis.run(
            script(lua.ACKNOWLEDGE, (self.keys.feed, self.keys.state), ARCHIVE_GROUP, json.dumps(done), *taken)
        )

    def _select(self, pointers: list[Any]) -> tuple[list[bytes], dict[tuple[str, str], _Span], list[Any]]:
        taken: list[bytes] = []
        spans: dict[tuple[str, str], _Span] = {}
        order, events, size = [], 0, 0
        for id, fields in pointers:
            taken += (id, next(iter(fields.values())))
            try:
                prefix, epoch, first, last, _, weight = taken[-1].decode().split()
                numbers = range(int(first), int(last) + 1)
                events, size = events + len(numbers), size + int(weight)
            except ValueError:
                self.open().archive.report(self.clock(), "gap", detail="a feed pointer is unreadable")
                continue
            spans.setdefault((prefix, epoch), _Span(numbers[0], 0)).last = numbers[-1]
            order.append((prefix, epoch, numbers))
            if events >= BATCH or size >= _BATCH_BYTES:
                break
        return taken, spans, order

    def _fetch(self, spans: dict[tuple[str, str], _Span], order: list[Any]) -> tuple[list[Arrival], set[str]]:
        """The events in feed order, and the sessions of which none was missing or unreadable."""
        names = [key for prefix, _ in spans for key in (prefix, prefix + ":log", prefix + ":bodies")]
        bounds = [f"{epoch}-{number}" for (_, epoch), span in spans.items() for number in (span.first, span.last)]
        replies = self.redis.run(script(lua.FETCH, names, *bounds)) if spans else []
        found: dict[tuple[str, str], dict[int, Arrival]] = defaultdict(dict)
        whole = set()
        for (key, span), (packed_names, *flat) in zip(spans.items(), replies, strict=True):
            if packed_names:
                scope, session = span.names = msgspec.msgpack.decode(packed_names, type=tuple[Scope, str])
                span.seen = (f"{key[1]}-{span.last}", "")
                for id, logged, packed, body in zip(flat[::4], flat[1::4], flat[2::4], flat[3::4], strict=True):
                    if (number := int(id.partition(b"-")[2])) == span.last:
                        span.seen = (id.decode(), logged.decode(errors="replace"))
                    if arrival := _arrival(scope, session, logged, packed, body):
                        found[key][number] = arrival
            if missing := span.last - span.first + 1 - len(found[key]):
                self._report_gap(key[0], span, missing)
            else:
                whole.add(key[0])
        arrivals = [a for prefix, epoch, numbers in order for n in numbers if (a := found[prefix, epoch].get(n))]
        return arrivals, whole

    def _report_gap(self, prefix: str, span: _Span, missing: int) -> None:
        # A crash between trimming and acknowledging leaves pointers to entries that were archived, then trimmed.
        if int(self.redis.run(command("HGET", prefix, "archived")) or 0) < span.last:
            archive = self.open().archive
            scope_id, session = (archive.scope_id(span.names[0]), span.names[1]) if span.names else (0, "")
            archive.report(self.clock(), "gap", scope_id, session, f"{missing} events were missing or unreadable")
            logger.error("events were missing or unreadable in Redis", shard=self.number, events=missing)

    def settle(
        self, scope: Scope, session: str, seen: tuple[str, str] | None = None, restore: bool = False, since: int = 0
    ) -> None:
        """Bring a session's keys in line with the archive. Its system prompt is sent if it is not before `since`."""
        shard, settings = self.open(), self.settings
        scope_id, prefix = shard.archive.scope_id(scope), self.keys.session(scope, session)
        fold, stored = shard.main.fold(scope_id), shard.archive.session(scope_id, session)
        plan: dict[str, Any] = {
            "ttl": int(settings.stream_ttl * 1000),
            "body_ttl": int(settings.body_ttl * 1000),
            "max_age": int(fold.policy.stream_max_age * 1000),
            "oldest": int(time.time() * 1000),
            "body_room": 0,
            "restore": restore,
        }
        if seen:
            plan["seen"], plan["seen_at"] = seen
        parts = [b""] * 4
        if session != SCOPE_SESSION:
            hot = self._digests.session(fold, session)
            plan |= {"floor": hot.floor, "count": stored.length if stored else 0}
            plan |= {"oldest": max(hot.oldest // 1000, 0), "body_room": fold.policy.stream_bytes - hot.size}
            parts[0], parts[2] = hot.base, hot.front
            if hot.system is not None and (restore or hot.system >= since):
                for record in shard.archive.read(scope_id, session, hot.system, hot.system + 1):
                    parts[1] = encode((hot.system, codec.squeeze(record.payload)))
            for record in shard.archive.read(scope_id, session, hot.floor) if restore else ():
                entry = make_entry(record.id, record.kind, record.time, record.open().data, record.payload, fold.policy)
                parts[3] += fingerprint(entry.id) + entry.digest
                parts += (b"%d" % record.logged, encode(entry))
        arguments = (json.dumps(plan), encode((scope, session)), *parts)
        if self.redis.run(script(lua.SETTLE, keys.session_keys(prefix), *arguments)) == b"stale":
            self.settle(scope, session, seen, restore=True)

    def publish(self, *scope_ids: int) -> None:
        """Publish the digests of these scopes, and of the sessions that the fold has touched."""
        shard = self.open()
        for scope_id, session in list(shard.main.touched):
            if session != SCOPE_SESSION:
                self.settle(shard.archive.scope(scope_id), session, since=2**62)
            self.stale_scopes.add(scope_id)
            shard.main.touched.discard((scope_id, session))
        for scope_id in scope_ids:
            fold = shard.main.fold(scope_id)
            fold.now = self.clock()
            if fold.scope.name:
                prefix, ttl = self.keys.scope(fold.scope), int(self.settings.stream_ttl * 1000)
                arguments = (self._digests.scope(fold), ttl, *keys.seen_bits(prefix))
                self.redis.run(script(lua.PUBLISH, (prefix, self.keys.seen), *arguments))
            self.stale_scopes.discard(scope_id)

    def publish_hot(self) -> None:
        """Publish again every digest that Redis holds, since the views have been replaced."""
        archive = self.open().archive
        for scope_id, scope in archive.scopes().items():
            for (session,) in archive.db.run("SELECT name FROM sessions WHERE scope_id = ?", (scope_id,)).fetchall():
                if session != SCOPE_SESSION and self.redis.run(command("EXISTS", self.keys.session(scope, session))):
                    self.settle(scope, session)
            if self.redis.run(command("EXISTS", self.keys.scope(scope))):
                self.publish(scope_id)


def _arrival(scope: Scope, session: str, logged: bytes, packed: bytes, body: bytes) -> Arrival | None:
    try:
        entry = decode_entry(packed)
        payload = codec.expand(body if entry.large else entry.payload)
        codec.unpack(payload)
        time = int(logged) if entry.time is None else entry.time
        return Arrival(scope, Record(entry.id, entry.kind, payload, time, int(logged), session), entry.digest)
    except _UNREADABLE:
        return None


def new_token(data: Path) -> str:
    """Names a worker by its folder, then by its run."""
    return f"{fingerprint(os.uname().nodename, os.fsencode(data.resolve())).hex()}:{os.urandom(4).hex()}"
