"""A shard's archive in Postgres, for the one worker that owns it during an epoch.

No other process writes to it meanwhile, so what the owner remembers is true until one of its own writes fails.
"""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

import msgspec
from msgspec.structs import astuple

from memfold.engine.archive.interface import (
    KEPT_INCIDENTS,
    Incident,
    Item,
    KnownEvent,
    Removal,
    Shelf,
    StoredScope,
    StoredSession,
)
from memfold.engine.archive.postgres import schema
from memfold.engine.archive.postgres.catalogue import Catalogue, Names
from memfold.engine.archive.postgres.database import Database
from memfold.engine.archive.postgres.segments import PostgresSegments
from memfold.engine.archive.postgres.shelves import Shelves
from memfold.engine.archive.postgres.tables import Bulk, arrays, given, stored, text
from memfold.engine.archive.postgres.writer import Writer
from memfold.engine.archive.segmented import SegmentedArchive
from memfold.engine.errors import ArchiveUnavailable
from memfold.engine.events import Scope
from memfold.engine.settings import MIB
from memfold.engine.times import NEVER

MEMORY = 16 * MIB
"""About the most that a shard keeps of what it has written or read."""
_SESSIONS_A_DELETE = 100
"""A scope goes in pieces, since the server is given only so long for each answer."""

_NOTE = Bulk.insert("notes", ["name", "value"], replacing="name")
_INSERT_KNOWN = Bulk.insert("ids", ["session_id", "hash", "position", "digest"])
_BURY = Bulk.insert("tombstones", ["hash"], then="ON CONFLICT DO NOTHING")
_REMOVAL = Bulk.insert("removals", ["id", "data"])
_INCIDENT = Bulk.insert("incidents", ["id", *Incident.__struct_fields__])
_GIVEN_KNOWN = f"""
SELECT session_id, hash, digest, position FROM (SELECT %s) own (number), {given(["session_id", "hash"])}, LATERAL (
    SELECT digest, position FROM memfold.ids
    WHERE shard = number AND session_id = given.session_id AND hash = given.hash LIMIT 1) found ORDER BY position"""


class _CatchingUpLock:
    """A lock, whose holder first catches up after a write that failed."""

    def __init__(self, catch_up: Callable[[], None]) -> None:
        self._lock, self._catch_up = threading.RLock(), catch_up

    def __enter__(self) -> None:
        self._lock.acquire()
        try:
            self._catch_up()
        except BaseException:
            self._lock.release()
            raise

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class PostgresArchive(SegmentedArchive):
    """A write raises `Fenced` once the shard's epoch has moved on, and `WentBack` if earlier ones are lost."""

    remote: ClassVar[bool] = True

    def __init__(self, database: Database, number: int, epoch: int, *, memory: int = MEMORY) -> None:
        self._database = database
        self._writer = writer = Writer(database, number, epoch, self._forget)
        self._catalogue = Catalogue(writer, memory // 4)
        self._tables = PostgresSegments(writer, self._catalogue, memory // 2)
        self._shelves = Shelves(writer, self._catalogue, memory // 4)
        self.identity, self.head = writer.identity, writer.head
        self._writing = self._loaded = self._closed = False
        super().__init__(_CatchingUpLock(self._load), self._tables)
        self._load()

    @property
    def commits(self) -> int:
        """How many writes Postgres has confirmed to the shard's owners. It has gone back in time if it counts fewer."""
        return self._writer.commits

    def _load(self) -> None:
        if self._loaded:
            return
        if self._closed:
            raise ArchiveUnavailable(f"this worker has let go of shard {self._writer.shard}")
        if self._writer.doubtful:
            self._writer.settle()
        read, self.head = self._writer.read, self._writer.head
        self._notes = {
            text(name): value for name, value in read("SELECT name, value FROM memfold.notes WHERE shard = %s")
        }
        removals = read("SELECT id, data FROM memfold.removals WHERE shard = %s ORDER BY id")
        self._removals = {id: msgspec.msgpack.decode(data, type=Removal) for id, data in removals}
        self._has_tombstones = bool(read("SELECT 1 FROM memfold.tombstones WHERE shard = %s ORDER BY hash LIMIT 1"))
        self._loaded = True

    def _forget(self) -> None:
        self._loaded = False
        self._catalogue.forget()
        self._forget_contents()

    def _forget_contents(self) -> None:
        self._tables.forget()
        self._shelves.forget()
        self._segments.forget_cache()

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._lock:
            if self._writing:
                yield
                return
            self._writing = True
            try:
                yield
                self._writer.commit(self.head)
            except BaseException:
                self._writer.roll_back()
                self.head = self._writer.head
                raise
            finally:
                self._writing = False

    def note(self, name: str, default: Any = None) -> Any:
        with self._lock:
            return msgspec.json.decode(self._notes[name]) if name in self._notes else default

    def set_note(self, name: str, value: Any) -> None:
        with self.writing():
            if (encoded := msgspec.json.encode(value)) != self._notes.get(name):
                self._writer.later(_NOTE, name, (name, encoded))
                self._notes[name] = encoded

    def scope_id(self, scope: Scope, *, create: bool = False) -> int:
        with self._lock:
            if (id := self._catalogue.scope_id(scope)) or not create:
                return id
            with self.writing():
                self._shelves.begin(id := self._catalogue.create(scope))
            return id

    def scope(self, scope_id: int) -> StoredScope:
        with self._lock:
            return self._catalogue.scope(scope_id)

    def scopes(self, changed_after: int = -1) -> list[StoredScope]:
        with self._lock:
            return self._catalogue.scopes(changed_after)

    def unchecked(self, before: int, most: int) -> list[int]:
        sql = "SELECT id FROM memfold.scopes WHERE shard = %s AND checked < %s ORDER BY checked LIMIT %s"
        with self._lock:
            return [id for (id,) in self._writer.read(sql, before, most)]

    def stored_by_tenant(self) -> dict[str, int]:
        with self._lock:
            return self._catalogue.stored_by_tenant()

    def update_scope(self, scope_id: int, **fields: Any) -> None:
        with self.writing():
            self._catalogue.update(scope_id, **fields)

    def _grow(self, scope_id: int, head: int = 0, **counts: int) -> None:
        self._catalogue.grow(scope_id, head, **counts)

    def drop_scope(self, scope_id: int) -> None:
        with self.writing():
            write, ids = self._writer.write, [session.id for session in self.sessions(scope_id)]
            for start in range(0, len(ids), _SESSIONS_A_DELETE):
                for table in ("ids", "segments"):
                    sql = f"DELETE FROM memfold.{table} WHERE shard = %s AND session_id = ANY (%b::bigint[])"
                    write(sql, ids[start : start + _SESSIONS_A_DELETE])
            for table in ("payloads", "items", "incidents"):
                write(f"DELETE FROM memfold.{table} WHERE shard = %s AND scope_id = %s", scope_id)
            self._catalogue.delete_scope(scope_id)
            self._forget_contents()

    def session(self, scope_id: int, name: str) -> StoredSession | None:
        with self._lock:
            return self._catalogue.session(scope_id, name)

    def sessions(self, scope_id: int | None = None) -> list[StoredSession]:
        with self._lock:
            return self._catalogue.sessions(scope_id)

    def some_sessions(self, scope_id: int, count: int) -> list[StoredSession]:
        with self._lock:
            if self.scope(scope_id).sessions <= count:
                return self.sessions(scope_id)
            return self._catalogue.spread_sessions(scope_id, count)

    def _begin_session(self, scope_id: int, name: str) -> int:
        self._writer.counters.session += 1
        return self._writer.counters.session

    def _save_session(self, session: StoredSession) -> None:
        self._catalogue.save_session(session)

    def _delete_session(self, session: StoredSession) -> None:
        self._writer.write("DELETE FROM memfold.ids WHERE shard = %s AND session_id = %s", session.id)
        self._catalogue.delete_session(session)
        self._shelves.delete_session(session.scope_id, session.name)

    def _add_known(self, session_id: int, known: list[tuple[bytes, int, bytes]]) -> None:
        for each in known:
            self._writer.later(_INSERT_KNOWN, (session_id, each[1]), (session_id, *each))

    def _known_events(self, session: StoredSession, hashes: Collection[bytes] | None, start: int) -> list[KnownEvent]:
        if hashes is not None:
            (found,) = self.known_among({(session.scope_id, session.name): hashes}).values()
            return [each for each in found if each.position >= start]
        sql = "SELECT hash, digest, position FROM memfold.ids WHERE shard = %s AND session_id = %s AND position >= %s"
        return [KnownEvent(*row) for row in self._writer.read(f"{sql} ORDER BY position", session.id, start)]

    def known_among(self, wanted: Mapping[Names, Collection[bytes]]) -> dict[Names, list[KnownEvent]]:
        found: dict[Names, list[KnownEvent]] = {names: [] for names in wanted}
        with self._lock:
            sessions = self._catalogue.named(wanted)
            self._tables.list_all(sessions.values())  # Whoever asks is about to read them, or to add to them.
            found |= {
                names: self.known_events(*names, wanted[names]) for names, each in sessions.items() if each.packed
            }
            names = {session.id: names for names, session in sessions.items() if not session.packed}
            if keys := [(id, hash) for id in names for hash in set(wanted[names[id]])]:
                for id, *each in self._writer.read(_GIVEN_KNOWN, *arrays(keys)):
                    found[names[id]].append(KnownEvent(*each))
        return found

    def _delete_known(self, session_id: int, hashes: list[bytes]) -> None:
        sql = "DELETE FROM memfold.ids WHERE shard = %s AND session_id = %s AND hash = ANY (%b::bytea[])"
        self._writer.write(sql, session_id, hashes)

    def add_tombstones(self, tombstones: Iterable[bytes]) -> None:
        with self.writing():
            for hash in tombstones:
                self._writer.later(_BURY, hash, (hash,))
                self._has_tombstones = True

    def tombstones_among(self, tombstones: Collection[bytes]) -> set[bytes]:
        sql = "SELECT hash FROM memfold.tombstones WHERE shard = %s AND hash = ANY (%b::bytea[])"
        with self._lock:
            return {hash for (hash,) in self._writer.read(sql, list(tombstones))} if tombstones else set()

    def has_tombstones(self) -> bool:
        with self._lock:
            return self._has_tombstones

    def put(self, shelf: Shelf, scope_id: int, items: Iterable[Item]) -> None:
        listed = list(items)
        with self.writing():
            self._shelves.put(shelf, scope_id, listed)

    def get(self, shelf: Shelf, scope_id: int, keys: Collection[str]) -> dict[str, Item]:
        with self._lock:
            return self._shelves.get(shelf, scope_id, keys)

    def items(self, shelf: Shelf, scope_id: int, *, session: str | None = None, since: int = -NEVER) -> list[Item]:
        with self._lock:
            return self._shelves.items(shelf, scope_id, session, since)

    def keys(self, shelf: Shelf, scope_id: int) -> list[str]:
        with self._lock:
            return self._shelves.keys(shelf, scope_id)

    def sessions_on(self, shelf: Shelf, scope_id: int) -> set[str]:
        with self._lock:
            return self._shelves.sessions(shelf, scope_id)

    def count(self, shelf: Shelf, scope_id: int) -> int:
        with self._lock:
            return self._shelves.count(shelf, scope_id)

    def delete(self, shelf: Shelf, scope_id: int, keys: Iterable[str]) -> None:
        listed = list(keys)
        with self.writing():
            self._shelves.delete(shelf, scope_id, listed)

    def add_removal(self, removal: Removal) -> None:
        with self.writing():
            self._writer.counters.removal = id = self._writer.counters.removal + 1
            self._writer.later(_REMOVAL, id, (id, msgspec.msgpack.encode(removal)))
            self._removals[id] = removal

    def removals(self, after: int = 0) -> dict[int, Removal]:
        with self._lock:
            return {id: removal for id, removal in self._removals.items() if id > after}

    def last_removal(self) -> int:
        with self._lock:
            return self._writer.counters.removal

    def drop_removals(self, upto: int) -> None:
        with self.writing():
            self._writer.write("DELETE FROM memfold.removals WHERE shard = %s AND id <= %s", upto)
            self._removals = self.removals(upto)

    def report(self, incident: Incident) -> None:
        with self.writing():
            self._writer.counters.incident = id = self._writer.counters.incident + 1
            self._writer.later(_INCIDENT, id, (id, *astuple(incident)))
            if id > KEPT_INCIDENTS:
                self._writer.write("DELETE FROM memfold.incidents WHERE shard = %s AND id <= %s", id - KEPT_INCIDENTS)

    def incidents(self) -> list[Incident]:
        sql = "SELECT time, kind, scope_id, session, detail FROM memfold.incidents WHERE shard = %s ORDER BY id DESC"
        with self._lock:
            found = self._writer.read(sql)
        return [
            Incident(time, text(kind), id, text(session), text(detail)) for time, kind, id, session, detail in found
        ]

    def drop_incidents(self, scope_id: int, session: str) -> None:
        with self.writing():
            sql = "DELETE FROM memfold.incidents WHERE shard = %s AND scope_id = %s AND session = %s"
            self._writer.write(sql, scope_id, stored(session))

    def wipe(self) -> bool:
        """Postgres has no way to overwrite dead rows or its WAL. An erasure's receipt says so."""
        return True

    def size(self) -> int:
        """An even share of the tables, which all shards use."""
        return int(self._database.rows(f"SELECT ({schema.SIZE}) / count(*) FROM memfold.shards")[0][0])

    def close(self) -> None:
        self._closed, self._loaded = True, False
