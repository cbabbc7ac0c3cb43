"""An archive in one SQLite file."""

import json
import os
import sqlite3
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import astuple

from memfold.engine.archive import schema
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
from memfold.engine.archive.segmented import SegmentedArchive
from memfold.engine.archive.sqlite_segments import SqliteSegments
from memfold.engine.errors import StoreError
from memfold.engine.events import Scope
from memfold.engine.sqlite.database import Writer, damaged
from memfold.engine.times import NEVER

FILE = "archive.db"
MigrateTables = Callable[[Writer], None]

_VALUES_A_QUERY = 500

_SCOPE = f"SELECT {', '.join(StoredScope.__struct_fields__)} FROM scopes"
_SESSION = f"SELECT {', '.join(StoredSession.__struct_fields__)} FROM sessions"
_ITEM = ", ".join(Item.__struct_fields__)
_OF_A_SCOPE = ("segments", "sessions", "payloads", "payload_uses", "seen", "incidents", *schema.SHELVES)


class SqliteArchive(SegmentedArchive):
    """`migrate` brings the tables of an earlier format up to date."""

    def __init__(self, path: Path, *, durable: bool = True, migrate: MigrateTables | None = None) -> None:
        try:
            self._db = Writer(path, durable=durable)
            found = self._db.get("format", 0)
            if found > schema.FORMAT or (0 < found < schema.FORMAT and not migrate):
                self._db.close()
                advice = "upgrade memfold to open it" if found > schema.FORMAT else "a worker must migrate it first"
                raise StoreError(f"{path} has format {found}; {advice}")
            with self._db.transaction():
                if not self._db.get("format"):
                    schema.create(self._db)
                elif migrate and found < schema.FORMAT:
                    migrate(self._db)
                self.identity = self._db.get("identity") or os.urandom(12).hex()
                self._db.put("identity", self.identity)
        except sqlite3.DatabaseError as error:
            advice = "; restore it from a backup" if damaged(error) else ""
            raise StoreError(f"cannot open the archive {path}: {error}{advice}") from None
        self.head = self._db.get("head", 0)
        super().__init__(threading.RLock(), SqliteSegments(self._db))

    @contextmanager
    def writing(self) -> Iterator[None]:
        with self._lock:
            if self._db.conn.in_transaction:
                yield
                return
            try:
                with self._db.transaction():
                    self.head = before = self._db.get("head", 0)  # Another process may have written since.
                    yield
                    if self.head != before:
                        self._db.put("head", self.head)
            except BaseException:
                self._segments.forget_cache()  # The ids of segments that were rolled back will be used again.
                self.head = self._db.get("head", 0)
                raise

    def _rows(self, sql: str, *parameters: Any) -> list[Any]:
        with self._lock:
            return self._db.run(sql, parameters).fetchall()

    def _among(self, sql: str, values: Collection[Any], *parameters: Any) -> list[Any]:
        """`sql` ends in IN."""
        listed = list(values)
        parts = [listed[start : start + _VALUES_A_QUERY] for start in range(0, len(listed), _VALUES_A_QUERY)]
        return [row for part in parts for row in self._rows(f"{sql} ({','.join('?' * len(part))})", *parameters, *part)]

    def _write(self, sql: str, rows: Iterable[tuple[Any, ...]]) -> None:
        if rows := list(rows):
            with self.writing():
                self._db.run_many(sql, rows)

    def note(self, name: str, default: Any = None) -> Any:
        with self._lock:
            return self._db.get(name, default)

    def set_note(self, name: str, value: Any) -> None:
        with self.writing():
            self._db.put(name, value)

    def scope_id(self, scope: Scope, *, create: bool = False) -> int:
        for (id,) in self._rows("SELECT id FROM scopes WHERE tenant = ? AND name = ?", scope.tenant, scope.name):
            return int(id)
        if not create:
            return 0
        self._write("INSERT OR IGNORE INTO scopes (tenant, name) VALUES (?, ?)", [(scope.tenant, scope.name)])
        return self.scope_id(scope)

    def scope(self, scope_id: int) -> StoredScope:
        found = self._rows(f"{_SCOPE} WHERE id = ?", scope_id)
        return StoredScope(*found[0]) if found else StoredScope(scope_id, "", "")

    def scopes(self, changed_after: int = -1) -> list[StoredScope]:
        return [StoredScope(*row) for row in self._rows(f"{_SCOPE} WHERE head > ? ORDER BY head", changed_after)]

    def unchecked(self, before: int, most: int) -> list[int]:
        return [
            id for (id,) in self._rows("SELECT id FROM scopes WHERE checked < ? ORDER BY checked LIMIT ?", before, most)
        ]

    def stored_by_tenant(self) -> dict[str, int]:
        return dict(self._rows("SELECT name, stored FROM tenants"))

    def update_scope(self, scope_id: int, **fields: Any) -> None:
        assignments = ", ".join(f"{name} = ?" for name in fields)
        self._write(f"UPDATE scopes SET {assignments} WHERE id = ?", [(*fields.values(), scope_id)])

    def session(self, scope_id: int, name: str) -> StoredSession | None:
        found = self._rows(f"{_SESSION} WHERE scope_id = ? AND name = ?", scope_id, name)
        return StoredSession(*found[0]) if found else None

    def sessions(self, scope_id: int | None = None) -> list[StoredSession]:
        if scope_id is None:
            return [StoredSession(*row) for row in self._rows(f"{_SESSION} ORDER BY id")]
        return [StoredSession(*row) for row in self._rows(f"{_SESSION} WHERE scope_id = ? ORDER BY id", scope_id)]

    def some_sessions(self, scope_id: int, count: int) -> list[StoredSession]:
        if self.scope(scope_id).sessions <= count:
            return self.sessions(scope_id)
        end = "(SELECT {}(id) FROM sessions WHERE scope_id = ?1)"
        ((low, high),) = self._rows(f"SELECT {end.format('min')}, {end.format('max')}", scope_id)
        spots = json.dumps([high - (high - low) * step // count for step in range(count)])
        nearest = "SELECT (SELECT min(id) FROM sessions WHERE scope_id = ? AND id >= value) FROM json_each(?)"
        return [StoredSession(*row) for row in self._rows(f"{_SESSION} WHERE id IN ({nearest})", scope_id, spots)]

    def _begin_session(self, scope_id: int, name: str) -> int:
        return self._db.run("INSERT INTO sessions (scope_id, name) VALUES (?, ?)", (scope_id, name)).lastrowid or 0

    def _save_session(self, session: StoredSession) -> None:
        columns = "length, events, bytes, first_time, last_time, ended, packed"
        sql = f"UPDATE sessions SET ({columns}) = (?, ?, ?, ?, ?, ?, ?) WHERE id = ?"
        self._db.run(sql, (*astuple(session)[3:], session.id))

    def _delete_session(self, session: StoredSession) -> None:
        run, names = self._db.run, (session.scope_id, session.name)
        run("DELETE FROM ids WHERE session_id = ?", (session.id,))
        run("DELETE FROM sessions WHERE id = ?", (session.id,))
        for shelf in schema.SHELVES:
            run(f"DELETE FROM {shelf} WHERE scope_id = ? AND session = ? AND session != ''", names)

    def _grow(self, scope_id: int, head: int = 0, **counts: int) -> None:
        sums = ", ".join(f"{name} = {name} + ?" for name in counts)
        self._db.run(f"UPDATE scopes SET head = max(head, ?), {sums} WHERE id = ?", (head, *counts.values(), scope_id))

    def _add_known(self, session_id: int, known: list[tuple[bytes, int, bytes]]) -> None:
        self._db.run_many("INSERT INTO ids VALUES (?, ?, ?, ?)", [(session_id, *each) for each in known])

    def _known_events(self, session: StoredSession, hashes: Collection[bytes] | None, start: int) -> list[KnownEvent]:
        sql = "SELECT hash, digest, position FROM ids WHERE session_id = ? AND position >= ?"
        if hashes is None:
            return [KnownEvent(*row) for row in self._rows(f"{sql} ORDER BY position", session.id, start)]
        found = [KnownEvent(*row) for row in self._among(f"{sql} AND hash IN", hashes, session.id, start)]
        return sorted(found, key=lambda each: each.position)

    def _delete_known(self, session_id: int, hashes: list[bytes]) -> None:
        self._db.run_many("DELETE FROM ids WHERE session_id = ? AND hash = ?", [(session_id, hash) for hash in hashes])

    def drop_scope(self, scope_id: int) -> None:
        with self.writing():
            self._db.run("DELETE FROM ids WHERE session_id IN (SELECT id FROM sessions WHERE scope_id=?)", (scope_id,))
            for table in _OF_A_SCOPE:
                self._db.run(f"DELETE FROM {table} WHERE scope_id = ?", (scope_id,))
            self._db.run("DELETE FROM scopes WHERE id = ?", (scope_id,))
            self._segments.forget_cache()

    def add_tombstones(self, tombstones: Iterable[bytes]) -> None:
        self._write("INSERT OR IGNORE INTO tombstones VALUES (?)", ((each,) for each in tombstones))

    def tombstones_among(self, tombstones: Collection[bytes]) -> set[bytes]:
        return {hash for (hash,) in self._among("SELECT hash FROM tombstones WHERE hash IN", tombstones)}

    def has_tombstones(self) -> bool:
        return bool(self._rows("SELECT 1 FROM tombstones LIMIT 1"))

    def put(self, shelf: Shelf, scope_id: int, items: Iterable[Item]) -> None:
        if not (latest := {item.key: item for item in items}):
            return
        with self.writing():
            self.delete(shelf, scope_id, latest)  # REPLACE would not fire the trigger that counts stored bytes.
            sql = f"INSERT INTO {shelf} (scope_id, {_ITEM}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
            self._write(sql, [(scope_id, *astuple(item)) for item in latest.values()])

    def get(self, shelf: Shelf, scope_id: int, keys: Collection[str]) -> dict[str, Item]:
        found = self._among(f"SELECT {_ITEM} FROM {shelf} WHERE scope_id = ? AND key IN", keys, scope_id)
        return {row[0]: Item(*row) for row in found}

    def items(self, shelf: Shelf, scope_id: int, *, session: str | None = None, since: int = -NEVER) -> list[Item]:
        sql = f"SELECT {_ITEM} FROM {shelf} WHERE scope_id = ?"
        if session:
            found = self._rows(f"{sql} AND session = ? AND session != '' AND +seq >= ?", scope_id, session, since)
        else:
            found = self._rows(f"{sql} AND seq >= ? AND (? OR session = '')", scope_id, since, session is None)
        return sorted((Item(*row) for row in found), key=lambda item: (item.seq, item.position, item.key))

    def keys(self, shelf: Shelf, scope_id: int) -> list[str]:
        return [key for (key,) in self._rows(f"SELECT key FROM {shelf} WHERE scope_id = ? ORDER BY key", scope_id)]

    def sessions_on(self, shelf: Shelf, scope_id: int) -> set[str]:
        sql = f"SELECT DISTINCT session FROM {shelf} WHERE scope_id = ? AND session != ''"
        return {session for (session,) in self._rows(sql, scope_id)}

    def count(self, shelf: Shelf, scope_id: int) -> int:
        return int(self._rows(f"SELECT count(*) FROM {shelf} WHERE scope_id = ?", scope_id)[0][0])

    def delete(self, shelf: Shelf, scope_id: int, keys: Iterable[str]) -> None:
        self._write(f"DELETE FROM {shelf} WHERE scope_id = ? AND key = ?", [(scope_id, key) for key in keys])

    def add_removal(self, removal: Removal) -> None:
        self._write("INSERT INTO removals (data) VALUES (?)", [(msgspec.msgpack.encode(removal),)])

    def removals(self, after: int = 0) -> dict[int, Removal]:
        found = self._rows("SELECT id, data FROM removals WHERE id > ? ORDER BY id", after)
        return {id: msgspec.msgpack.decode(data, type=Removal) for id, data in found}

    def last_removal(self) -> int:
        return int(self._rows("SELECT total(seq) FROM sqlite_sequence WHERE name = 'removals'")[0][0])

    def drop_removals(self, upto: int) -> None:
        self._write("DELETE FROM removals WHERE id <= ?", [(upto,)])

    def report(self, incident: Incident) -> None:
        with self.writing():
            sql = "INSERT INTO incidents (time, kind, scope_id, session, detail) VALUES (?, ?, ?, ?, ?)"
            id = self._db.run(sql, astuple(incident)).lastrowid or 0
            self._db.run("DELETE FROM incidents WHERE id <= ?", (id - KEPT_INCIDENTS,))

    def incidents(self) -> list[Incident]:
        found = self._rows("SELECT time, kind, scope_id, session, detail FROM incidents ORDER BY id DESC")
        return [Incident(*row) for row in found]

    def drop_incidents(self, scope_id: int, session: str) -> None:
        self._write("DELETE FROM incidents WHERE scope_id = ? AND session = ?", [(scope_id, session)])

    def tidy(self, *, thoroughly: bool = False) -> None:
        with self._lock:
            super().tidy(thoroughly=thoroughly)
            self._db.shrink()

    def wipe(self) -> bool:
        with self._lock:
            return self._db.wipe()

    def size(self) -> int:
        return self._db.bytes

    def close(self) -> None:
        with self._lock:
            self._db.close()
