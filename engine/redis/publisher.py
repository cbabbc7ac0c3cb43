"""Keeping Redis in line with a shard: digests out, and trimming once they cover what is trimmed."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from typing import Any, Protocol

import msgspec
from msgspec import Struct

from memfold.engine import codec, parking
from memfold.engine.archive.interface import Item, Removal
from memfold.engine.events import SCOPE_SESSION, Record, Scope
from memfold.engine.fold import one_at_a_time
from memfold.engine.fold.projection import Fold, Section
from memfold.engine.fold.shard import Shard
from memfold.engine.redis import feed, keys, lua
from memfold.engine.redis.connection import Connection, command, script
from memfold.engine.redis.lease import Lease
from memfold.engine.redis.log import Entry, encode, entry_of
from memfold.engine.redis.roster import Roster
from memfold.engine.settings import Settings
from memfold.engine.times import NEVER

_ARGUMENTS_A_CALL = 400
"""Redis serves nobody else while a script runs."""
SCOPES_A_CALL = 20
"""The archiver waits while their digests are made."""


class Hot(Struct, frozen=True):
    """What Redis should hold of a session: its events from `floor` on, and digests that cover those before."""

    floor: int
    size: int = 0
    oldest: int = 0
    base: bytes = b""
    recent: bytes = b""
    front: bytes = b""
    instructed: int = -1
    """Its newest instruction's position. `instructions` go to Redis with the payloads at the `quoted` positions."""
    instructions: bytes = b""
    quoted: tuple[int, ...] = ()


class Digests(Protocol):
    def session(self, fold: Fold, session: str) -> Hot: ...

    def scope(self, fold: Fold, sections: list[Section]) -> tuple[bytes, list[Item]]:
        """The digest, and what is to go on the archive's shelf `published` before it goes to Redis."""


class Settling(Struct):
    """A session that waits for the view to reach `first`, and goes on waiting until it has reached `last`.

    Its instructions are sent if one is not before position `since`. With `restore` its keys are written anew.
    """

    first: int = 0
    last: int = 0
    events: int = 0
    since: int = 0
    restore: bool = False


class _Part(Struct, frozen=True):
    """One scope's or session's keys and arguments in a call for many, made when the view had folded up to `seq`."""

    scope_id: int
    session: str
    seq: int
    names: list[str]
    arguments: list[Any]
    items: list[Item] = []
    removal: int = 0
    """The last that the view had dealt with."""


def _calls(parts: Iterable[_Part]) -> Iterator[list[_Part]]:
    call, size = [], 0
    for part in parts:
        call.append(part)
        if (size := size + len(part.arguments)) >= _ARGUMENTS_A_CALL:
            yield call
            call, size = [], 0
    if call:
        yield call


class Publisher:
    """`park` reports an error that an event causes, and raises any other."""

    def __init__(
        self,
        shard: Callable[[], Shard],
        shard_keys: keys.ShardKeys,
        settings: Settings,
        redis: Connection,
        lease: Lease,
        digests: Digests,
        clock: Callable[[], int],
        park: Callable[[Exception, str, Scope, str], None],
    ) -> None:
        self._shard, self._keys, self._settings, self._redis = shard, shard_keys, settings, redis
        self._lease, self._digests, self._clock, self._park = lease, digests, clock, park
        self.roster = Roster(shard_keys, lease)
        self.lock = threading.RLock()
        """Held from a batch's commit until Redis knows of it, so that the two agree for whoever has it next."""
        self.in_step = False
        """False while the archive may have events that Redis counts as waiting, as after a crash."""
        self.stale_scopes: set[int] = set()
        self._waiting: dict[int, dict[str, Settling]] = {}

    @property
    def unsettled(self) -> int:
        """About how many archived events cannot be trimmed yet."""
        with self.lock:
            return sum(each.events or 1 for sessions in self._waiting.values() for each in sessions.values())

    def expect(self, scope_id: int, session: str, new: Settling) -> None:
        with self.lock:
            if (old := self._waiting.setdefault(scope_id, {}).setdefault(session, new)) is not new:
                old.last, old.events = max(old.last, new.last), old.events + new.events
                old.since, old.restore = min(old.since, new.since), old.restore or new.restore

    def settle(self, only: int | None = None) -> None:
        """Settle the sessions that the view has got to, of one scope or of all."""
        view = self._shard().main
        with self.lock:
            if not self.roster.written:
                self.roster.write(view.archive)
            for other in self._shard().live.views.values():
                while other is not view and other.touched:
                    self.stale_scopes.add(other.touched.pop()[0])
            while view.touched:
                scope_id, session = view.touched.pop()
                if session == SCOPE_SESSION:
                    self.stale_scopes.add(scope_id)
                else:
                    self.expect(scope_id, session, Settling(since=NEVER))
            parted = True
            while parted:
                parted = False
                for call in _calls(self._parts(self._reached(only), self._session_parts)):
                    for part, outcome in zip(call, self._send(lua.SETTLE, call), strict=True):
                        if outcome == b"stale":
                            self._waiting[part.scope_id][part.session].restore = parted = True
                        else:
                            self._settled(part.scope_id, part.session, part.seq)

    def _send(self, code: lua.Script, call: list[_Part]) -> Any:
        names = [self._keys.state, self._keys.roster, *(name for part in call for name in part.names)]
        arguments = (argument for part in call for argument in part.arguments)
        return self._lease.fenced(script(code, names, self._lease.token, *arguments))

    def _parts(self, scope_ids: Iterable[int], make: Callable[[Fold], Iterable[_Part]]) -> Iterator[_Part]:
        """Of each of these scopes that can be published now. One that is being folded again must wait."""
        view = self._shard().main
        for scope_id in scope_ids:
            with view.reading(scope_id) as fold:
                fold.now = self._clock()
                if not fold.scope.name:
                    self._waiting.pop(scope_id, None)
                    self.stale_scopes.discard(scope_id)
                elif fold.steady() and view.backlog.keeps_up(scope_id):
                    yield from make(fold)
                else:
                    view.backlog.wake(scope_id)

    def _reached(self, only: int | None) -> list[int]:
        """The scopes in which the view has got to some session that waits."""
        backlog = self._shard().main.backlog
        behind = set(backlog.scopes())
        return [
            id
            for id, sessions in self._waiting.items()
            if only in (None, id)
            and (id not in behind or any(each.first <= backlog.position(id) for each in sessions.values()))
        ]

    def _session_parts(self, fold: Fold) -> Iterator[_Part]:
        due = {session: each for session, each in self._waiting[fold.scope_id].items() if each.first <= fold.seq}
        if SCOPE_SESSION in due:  # Its entries stand in for the digest until that has them.
            self._publish(self._scope_parts(fold))
        for session, each in due.items():
            if plan := self._plan(fold, session, each):
                names = keys.session_keys(self._keys.session(fold.scope, session))
                yield _Part(fold.scope_id, session, fold.seq, names, plan)
            else:
                self.drop_session(fold.scope, session)
                self._settled(fold.scope_id, session, fold.seq)

    def _settled(self, scope_id: int, session: str, seq: int) -> None:
        each = (waiting := self._waiting[scope_id])[session]
        if each.restore:
            self.stale_scopes.add(scope_id)
        each.first, each.events, each.restore = each.last, each.events // 2, False
        if each.last <= seq:
            del waiting[session]
        if not waiting:
            del self._waiting[scope_id]

    def _plan(self, fold: Fold, session: str, each: Settling) -> list[bytes] | None:
        """One session's arguments to settle.lua. None if the archive does not have it."""
        archive, settings, scope_id = fold.archive, self._settings, fold.scope_id
        if not (stored := archive.session(scope_id, session)):
            return None
        plan: dict[str, Any] = {
            "ttl": int(settings.stream_ttl * 1000),
            "body_ttl": int(settings.body_ttl * 1000),
            "max_age": int(fold.policy.stream_max_age * 1000),
            "oldest": int(time.time() * 1000),
            "body_room": 0,
            "restore": each.restore,
            "in_step": self.in_step,
        }
        hot, system, marks, entries = Hot(0), b"", b"", list[bytes]()
        if session != SCOPE_SESSION:
            try:
                hot = self._digests.session(fold, session)
            except Exception as error:
                self._park(error, "the session's contexts have only its recent events", fold.scope, session)
                hot = Hot(max(stored.length - fold.policy.stream_events, 0))
                plan["restore"] = True  # The digests in Redis go: they are of another floor, and may quote erased text.
            plan |= {"floor": hot.floor, "count": stored.length, "body_room": fold.policy.stream_bytes - hot.size}
            plan["roster"] = keys.roster_place(self._keys.session(fold.scope, session))
            if hot.oldest > 0:  # It is not known while all of the session's events are parked.
                plan["oldest"] = hot.oldest // 1000
            if hot.instructed >= 0 and (each.restore or hot.instructed >= each.since):
                quoted = filter(None, (archive.at(scope_id, session, position) for position in hot.quoted))
                payloads = [(record.position, codec.squeeze(record.payload)) for record in quoted]
                system = encode((hot.instructions, payloads))
            if plan["restore"]:
                known = archive.known_events(scope_id, session, start=stored.length - settings.dedup_window)
                marks = b"".join(mark.hash + mark.digest for mark in known)
                for record in archive.read(scope_id, session, hot.floor, stored.length):
                    entries += (b"%d" % record.logged, encode(self._entry(fold, record)))
        packed = msgspec.json.encode(plan | {"entries": len(entries) // 2})
        return [packed, encode((fold.scope, session)), hot.base, hot.recent, system, hot.front, marks, *entries]

    def _entry(self, fold: Fold, record: Record) -> Entry:
        try:
            return entry_of(record, fold.policy)
        except Exception as error:
            self._park(error, f"event {record.position} is left out of contexts", fold.scope, record.session)
            return parking.notice(record.id)

    def publish(self, scope_ids: Iterable[int]) -> None:
        """Publish the digests of these scopes. One that is being folded again stays stale."""
        scope_ids = list(scope_ids)
        for first in range(0, len(scope_ids), SCOPES_A_CALL):
            with self.lock:
                self._publish(self._parts(scope_ids[first : first + SCOPES_A_CALL], self._scope_parts))

    def catch_up(self) -> None:
        """Settle and publish all that the view has folded, for someone who waits."""
        with one_at_a_time.turn():
            self.settle()
        stale = list(self.stale_scopes)
        for first in range(0, len(stale), SCOPES_A_CALL):
            with one_at_a_time.turn():
                self.publish(self.stale_scopes.intersection(stale[first : first + SCOPES_A_CALL]))

    def published(self, scope_ids: set[int]) -> set[int]:
        """Those of which Redis has all that the view had folded before this call."""
        with self.lock:
            touched = {scope_id for scope_id, _ in list(self._shard().main.touched)}
            return {id for id in scope_ids - touched - self.stale_scopes if id not in self._waiting}

    def freshen(self, scope_id: int) -> None:
        """Publish a scope's digest if it is stale, or if the view has changed it since the last settling."""
        if self._is_stale(scope_id):
            with one_at_a_time.turn(), self.lock:
                self.publish([scope_id] if self._is_stale(scope_id) else [])

    def _is_stale(self, scope_id: int) -> bool:
        view = self._shard().main
        folding = view.backlog.queued(scope_id)  # Asked first: a step commits, then marks, then leaves the queue.
        with self.lock:
            unsettled = SCOPE_SESSION in self._waiting.get(scope_id, ())
            return folding or unsettled or scope_id in self.stale_scopes or (scope_id, SCOPE_SESSION) in view.touched

    def _publish(self, parts: Iterable[_Part]) -> None:
        if call := list(parts):
            self._shelve([part for part in call if part.items])
            self._send(lua.PUBLISH, call)
            self.stale_scopes -= {part.scope_id for part in call}

    def _shelve(self, parts: list[_Part]) -> None:
        """In one commit. After a later removal a scope's items may quote what went, and it is published again."""
        archive = self._shard().archive
        with archive.writing() if parts else nullcontext():
            for part in parts:
                if all(each.scope_id != part.scope_id for each in archive.removals(part.removal).values()):
                    archive.put("published", part.scope_id, part.items)

    def _scope_parts(self, fold: Fold) -> Iterator[_Part]:
        try:
            digest, items = self._digests.scope(fold, self._shard().sections(fold))
        except Exception as error:
            self._park(error, "the scope's briefing and rules are left out of contexts", fold.scope, SCOPE_SESSION)
            digest, items = b"", []
        prefix, ttl = self._keys.scope(fold.scope), int(self._settings.stream_ttl * 1000)
        arguments = [digest, ttl, *keys.roster_place(prefix)]
        yield _Part(fold.scope_id, SCOPE_SESSION, fold.seq, [prefix], arguments, items, fold.db.get("removal"))

    def restore(self, scope: Scope, scope_id: int, session: str | None) -> None:
        """Write a scope's digest anew, and the keys of one of its sessions."""
        with self.lock:
            if session is not None and self._shard().archive.session(scope_id, session):
                self.expect(scope_id, session, Settling(restore=True))
            elif session is not None:  # The caller knew it before it was erased.
                self.drop_session(scope, session)
            self.settle(scope_id)
            self.publish([scope_id])

    def remove(self, removal: Removal) -> None:
        """Take out of Redis what the archive and the view no longer have."""
        archive, scope = self._shard().archive, removal.scope
        with self.lock:
            if removal.session is None:
                return self._drop([self._keys.scope(scope)])
            names = keys.session_keys(self._keys.session(scope, removal.session))
            scope_id = archive.scope_id(scope)  # One that was erased may have begun again.
            if removal.session == SCOPE_SESSION or not archive.session(scope_id, removal.session):
                self._drop(names)
            if self._redis.run(command("EXISTS", *names)):
                if archive.session(scope_id, removal.session):
                    self.expect(scope_id, removal.session, Settling(restore=True))
                else:
                    self._strip(names)

    def drop_session(self, scope: Scope, session: str) -> None:
        self._drop(keys.session_keys(self._keys.session(scope, session)))

    def _strip(self, names: list[str]) -> None:
        self._lease.fenced(script(lua.STRIP, [self._keys.state, *names], self._lease.token))

    def _hot_pages(self) -> Iterator[list[tuple[bytes, bytes | None]]]:
        """The state key of each session in Redis with its packed names, and that of each scope with none."""
        cursor = None
        while cursor != b"0":
            cursor, hot = self._redis.run(script(lua.SCAN, [self._keys.state], cursor or 0, self._keys.hot_pattern))
            yield self._redis.run(script(lua.NAMES, hot)) if hot else []

    def _drop(self, names: list[str]) -> None:
        arguments = (self._lease.token, *keys.roster_place(names[0]))
        self._lease.fenced(script(lua.DROP, [self._keys.state, self._keys.roster, *names], *arguments))

    def republish(self, *, restore: bool = False, cold: bool = True, stopping: Callable[[], bool] = bool) -> None:
        """Bring all that Redis holds of the shard in line with the archive, as the view gets to each scope.

        Scopes that are `cold` were published by an earlier owner, so only a Redis that has lost something needs them.
        """
        view, scope_ids = self._shard().main, dict[bytes, int]()
        archive = view.archive
        for found in self._hot_pages():
            with self.lock:
                if stopping():
                    raise InterruptedError
                if any(not packed and key not in scope_ids for key, packed in found):
                    scope_ids = {self._keys.scope(stored.scope).encode(): stored.id for stored in archive.scopes()}
                doubted = set()
                for key, packed in found:
                    if not packed and key in scope_ids:
                        if cold or not view.backlog.cold(scope_ids[key]):
                            self.stale_scopes.add(scope_ids[key])
                            doubted.add(scope_ids[key])
                    elif not packed:
                        self._drop([key.decode()])
                    elif names := feed.session_of(packed):
                        if not cold and view.backlog.cold(archive.scope_id(names[0])):
                            continue
                        if stored := archive.session(archive.scope_id(names[0]), names[1]):
                            self.expect(stored.scope_id, stored.name, Settling(restore=restore))
                            doubted.add(stored.scope_id)
                        else:
                            self.drop_session(*names)
                if cold:
                    view.unmark(doubted)
                self.settle()
        self.publish(list(self.stale_scopes))
