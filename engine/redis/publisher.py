"""A shard's traffic with Redis: feed in, digests out, and trimming once the archive has committed."""

import json
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Protocol

import msgspec
import structlog
from msgspec import Struct

from memfold.engine import codec, faults, parking
from memfold.engine.events import SCOPE_SESSION, Record, Scope
from memfold.engine.fold.projection import Fold
from memfold.engine.fold.shard import Arrival, Layout, Shard
from memfold.engine.redis import feed, keys, lua
from memfold.engine.redis.connection import Connection, command, script
from memfold.engine.redis.lease import Lease, Remembered
from memfold.engine.redis.log import Entry, encode, make_entry
from memfold.engine.redis.roster import Roster
from memfold.engine.settings import Settings
from memfold.engine.times import NEVER

logger = structlog.get_logger()

ARCHIVE_GROUP = "archive"
_ARGUMENTS_A_CALL = 400
"""Redis serves nobody else while a script runs."""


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


class _Settling(Struct):
    """`seen` is the session's last archived entry. Its system prompt is sent if it is not before position `since`."""

    scope: Scope
    session: str
    restore: bool = False
    since: int = 0
    seen: tuple[str, bytes] = ("", b"")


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
        self._layout, self._digests = layout, digests
        groups = [ARCHIVE_GROUP, *(projection.name for projections in layout.values() for projection in projections)]
        self.lease = Lease(number, self.folder, redis, token, groups)
        self.roster = Roster(self.keys, self.lease)
        self._claiming = threading.RLock()
        self._reported: set[tuple[str, Scope, str]] = set()
        self.stale_scopes: set[int] = set()
        self.wanted = threading.Event()
        """Set when a question is waiting for the feed."""
        self.shard = Shard(self.folder, layout, settings.policy) if (self.folder / "archive.db").exists() else None
        self.acknowledged: int = self.shard.archive.db.get("acknowledged", 0) if self.shard else 0
        """The archive's head as Redis was last told it."""

    def claim(self) -> Remembered:
        with self._claiming:
            return self.lease.claim(self.shard.archive if self.shard else None)

    def unfinished(self, upto: str = "+", count: int = 1) -> list[Any]:
        """A pointer leaves the feed only when all is done for it, so the feed's head is always the next work."""
        return self.redis.run(command("XRANGE", self.keys.feed, "-", upto, "COUNT", count))  # type: ignore[no-any-return]

    def open(self) -> Shard:
        if self.shard:
            return self.shard
        with self._claiming:
            if not self.shard:
                self.lease.check(None)
                shard = Shard(self.folder, self._layout, self.settings.policy)
                shard.archive.db.put("shards", self.settings.shards)
                self.shard = shard
                self.claim()
            return self.shard

    def report(self, kind: str, detail: str, names: tuple[Scope, str] | None = None) -> None:
        """Tell the operator, in `status` and in the log."""
        with (shard := self.open()).lock:
            scope_id, session = (shard.archive.scope_id(names[0]), names[1]) if names else (0, "")
            shard.archive.report(self.clock(), kind, scope_id, session, detail)
        logger.error(detail, incident=kind, shard=self.number)

    def _park(self, error: Exception, what: str, scope: Scope, session: str) -> None:
        """Report, once, that `what` is left undone so that the shard can go on. An error that will pass is raised."""
        if faults.of_surroundings(error):
            raise error
        if (what, scope, session) not in self._reported:
            self.report("parked", f"{what}: {faults.describe(error)}", (scope, session))
            self._reported.add((what, scope, session))

    def drain(self, pointers: list[Any]) -> None:
        """Archive, fold, publish, trim and acknowledge the first of `pointers`. After a crash it is all done again."""
        shard = self.open()
        delivery = self.redis.run(feed.fetch(self.keys, pointers))
        refused: set[tuple[Scope, str]] = set()
        for batch in delivery.batches():
            refused |= self._ingest(shard, batch)
        if delivery.unreadable:
            self.report("gap", f"{delivery.unreadable} appends are lost: their pointers in Redis were unreadable")
        settlings = []
        for span in delivery.spans:
            if not span.whole and span.lost:
                self.report("gap", f"{span.lost} events are lost: they were missing or unreadable in Redis", span.names)
            if span.names:
                restore = span.names in refused or not span.whole
                since = span.opening.position if span.opening and not restore else 0
                settlings.append(_Settling(*span.names, restore, since, span.seen))
        self._settle(settlings)
        self.stale_scopes.update(map(shard.archive.scope_id, {each.scope for each in settlings}))
        done = [p.name for view in shard.live.views.values() if not view.lag for p in view.projections]
        arguments = (self.lease.token, self.acknowledged, shard.archive.head, ARCHIVE_GROUP, json.dumps(done))
        names = (self.keys.feed, self.keys.state)
        self.lease.fenced(script(lua.ACKNOWLEDGE, names, *arguments, *delivery.ids_and_texts))
        self.acknowledged = shard.archive.head

    def _ingest(self, shard: Shard, batch: list[Arrival]) -> set[tuple[Scope, str]]:
        """Returns the sessions of which some events were not archived as Redis has them."""
        try:
            return shard.ingest(batch)
        except Exception as error:
            if faults.of_surroundings(error):
                raise
            if len(batch) > 1:  # Halve it until the event is found.
                half = len(batch) // 2
                return self._ingest(shard, batch[:half]) | self._ingest(shard, batch[half:])
            (arrival,) = batch
            # If this fails too, the fault is not the event's, and it stays in Redis.
            shard.ingest([Arrival(arrival.scope, record := parking.wrapped(arrival.record), arrival.digest)])
            self._park(error, f"event {record.position} is archived as {parking.PARKED}", arrival.scope, record.session)
            return {(arrival.scope, record.session)}

    def settle(self, scope: Scope, session: str, restore: bool = False) -> None:
        """Bring a session's keys in line with the archive. With `restore` they are written anew."""
        self._settle([_Settling(scope, session, restore)])

    def _settle(self, settlings: Iterable[_Settling]) -> None:
        shard, waiting = self.open(), list(settlings)
        while waiting and shard.main.lag:  # The digests must cover all that the archive has.
            shard.advance()
        while waiting:
            sent, names, arguments = [], [self.keys.state, self.keys.roster], list[bytes]()
            while waiting and len(arguments) < _ARGUMENTS_A_CALL:
                sent.append(each := waiting.pop())
                names += keys.session_keys(self.keys.session(each.scope, each.session))
                arguments += self._plan(shard, each)
            outcomes = self.lease.fenced(script(lua.SETTLE, names, self.lease.token, *arguments))
            stale = (each for each, outcome in zip(sent, outcomes, strict=True) if outcome == b"stale")
            waiting += [msgspec.structs.replace(each, restore=True) for each in stale]

    def _plan(self, shard: Shard, each: _Settling) -> list[bytes]:
        """One session's arguments to settle.lua."""
        archive, settings, session = shard.archive, self.settings, each.session
        fold = shard.main.fold(scope_id := archive.scope_id(each.scope))
        plan: dict[str, Any] = {
            "ttl": int(settings.stream_ttl * 1000),
            "body_ttl": int(settings.body_ttl * 1000),
            "max_age": int(fold.policy.stream_max_age * 1000),
            "oldest": int(time.time() * 1000),
            "body_room": 0,
            "restore": each.restore,
            **({"seen": each.seen[0]} if each.seen[0] else {}),
        }
        base = system = front = marks = b""
        entries: list[bytes] = []
        if session != SCOPE_SESSION:
            stored = archive.session(scope_id, session)
            length = stored.length if stored else 0
            try:
                hot = self._digests.session(fold, session)
            except Exception as error:
                self._park(error, "the session's contexts have only its recent events", each.scope, session)
                floor = max(length - fold.policy.stream_events, 0)
                hot = Hot(floor, size=0, oldest=0, base=b"", front=b"", system=None)
                plan["restore"] = True  # The digests in Redis go: they are of another floor, and may quote erased text.
            plan |= {"floor": hot.floor, "count": length, "body_room": fold.policy.stream_bytes - hot.size}
            if hot.oldest > 0:  # It is not known while all of the session's events are parked.
                plan["oldest"] = hot.oldest // 1000
            base, front = hot.base, hot.front
            if stored:
                plan["roster"] = keys.roster_place(self.keys.session(each.scope, session))
            if hot.system is not None and (each.restore or hot.system >= each.since):
                for record in archive.read(scope_id, session, hot.system, hot.system + 1):
                    system = encode((hot.system, codec.squeeze(record.payload)))
            if plan["restore"] and stored:
                sql = "SELECT hash, digest FROM ids WHERE session_id = ? AND position >= ? ORDER BY position"
                marks = b"".join(map(b"".join, archive.db.run(sql, (stored.id, stored.length - settings.dedup_window))))
                for record in archive.read(scope_id, session, hot.floor):
                    entries += (b"%d" % record.logged, encode(self._entry(fold, record)))
        packed = msgspec.json.encode(plan | {"entries": len(entries) // 2})
        return [packed, each.seen[1], encode((each.scope, session)), base, system, front, marks, *entries]

    def _entry(self, fold: Fold, record: Record) -> Entry:
        try:
            return make_entry(record.id, record.kind, record.time, record.open().data, record.payload, fold.policy)
        except Exception as error:
            self._park(error, f"event {record.position} is left out of contexts", fold.scope, record.session)
            return parking.notice(record.id)

    def _scope_digest(self, fold: Fold) -> bytes:
        try:
            return self._digests.scope(fold)
        except Exception as error:
            self._park(error, "the scope's briefing and rules are left out of contexts", fold.scope, SCOPE_SESSION)
            return b""

    def publish(self, *scope_ids: int) -> None:
        """Publish the digests of these scopes, and of the sessions that the fold has touched."""
        shard = self.open()
        self.roster.keep(shard.archive)
        if touched := list(shard.main.touched):
            sessions = [(id, session) for id, session in touched if session != SCOPE_SESSION]
            self._settle(_Settling(shard.archive.scope(id), session, since=NEVER) for id, session in sessions)
            self.stale_scopes.update(id for id, _ in touched)
            shard.main.touched.difference_update(touched)
        for scope_id in scope_ids:
            fold = shard.main.fold(scope_id)
            fold.now = self.clock()
            if fold.scope.name:
                prefix, ttl = self.keys.scope(fold.scope), int(self.settings.stream_ttl * 1000)
                arguments = (self._scope_digest(fold), ttl, *keys.roster_place(prefix), *keys.seen_bits(prefix))
                self.redis.run(script(lua.PUBLISH, (prefix, self.keys.seen, self.keys.roster), *arguments))
            self.stale_scopes.discard(scope_id)

    def publish_hot(self, *, restore: bool = False, stopping: Callable[[], bool] = bool) -> None:
        """Bring all that Redis holds of the shard in line with the archive. The lock is taken a step at a time."""
        shard, cursor = self.open(), None
        with shard.lock:
            scope_ids = {self.keys.scope(scope).encode(): id for id, scope in shard.archive.scopes().items()}
        while cursor != b"0":
            cursor, found = self.redis.run(script(lua.SCAN, [self.keys.state], cursor or 0, self.keys.hot_pattern))
            with shard.lock:
                if stopping():
                    raise InterruptedError
                sessions = {key.decode(): names for key, packed in found if (names := feed.session_of(packed))}
                self._settle(_Settling(*names, restore) for names in sessions.values())
                for prefix, (scope, session) in sessions.items():
                    if not shard.archive.session(shard.archive.scope_id(scope), session):
                        self.redis.run(script(lua.DROP, keys.session_keys(prefix)))
                self.publish(*(scope_ids[key] for key, _ in found if key in scope_ids))
                for key in [key for key, packed in found if not packed and key not in scope_ids]:
                    self.redis.run(command("DEL", key))
