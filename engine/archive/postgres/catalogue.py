"""A shard's scopes and sessions: their rows, and those of them that its owner remembers."""

from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import Any

from msgspec.structs import astuple, replace

from memfold.engine.archive.interface import StoredScope, StoredSession
from memfold.engine.archive.postgres.recent import ENTRY_BYTES, Recent
from memfold.engine.archive.postgres.tables import Bulk, arrays, given, hashed, text
from memfold.engine.archive.postgres.writer import Writer
from memfold.engine.events import SCOPE_SESSION, Scope

Names = tuple[int, str]
"""A scope's id and a session's name."""

_NEWEST_KEPT = 500
"""Of a listing. All of a large shard's scopes would push out those that are in use."""
_SCOPES = f"SELECT {', '.join(StoredScope.__struct_fields__)} FROM memfold.scopes WHERE shard = %s"
_SESSIONS = f"SELECT {', '.join(StoredSession.__struct_fields__)} FROM memfold.sessions WHERE shard = %s"
_NAMED_SESSIONS = f"""
SELECT found.* FROM (SELECT %s) own (number), {given(["scope_id", "name"])}, LATERAL (
    {_SESSIONS.replace("%s", "number")}
    AND scope_id = given.scope_id AND sha256(name) = sha256(given.name) LIMIT 1) found"""
_SPREAD_SESSIONS = f"""
WITH own AS NOT MATERIALIZED (SELECT id FROM memfold.sessions WHERE shard = %s AND scope_id = %s),
    ends AS (SELECT min(id) low, max(id) high FROM own)
{_SESSIONS} AND scope_id = %s AND id = ANY (ARRAY(
    SELECT (SELECT min(id) FROM own WHERE id >= high - (high - low) * step / %s)
    FROM ends, generate_series(0, %s - 1) step)) ORDER BY id"""
_SAVE_SCOPE = Bulk.insert("scopes", StoredScope.__struct_fields__, replacing="id")
_SAVE_SESSION = Bulk.insert("sessions", StoredSession.__struct_fields__, replacing="scope_id, id")


def _scope(row: Sequence[Any]) -> StoredScope:
    return StoredScope(row[0], text(row[1]), text(row[2]), *row[3:])


def _session(row: Sequence[Any]) -> StoredSession:
    return StoredSession(row[0], row[1], text(row[2]), *row[3:])


class Catalogue:
    def __init__(self, writer: Writer, memory: int) -> None:
        self._writer = writer
        self._ids = Recent[Scope, int](memory // 4)
        self._scopes = Recent[int, StoredScope](memory // 2)
        self._sessions = Recent[Names, StoredSession | None](memory // 4)
        self._most_changed = memory // ENTRY_BYTES
        self._changed: dict[int, int] = {}
        """The head of every scope whose head is past `_changed_after`, lowest first."""
        self._changed_after: int | None = None
        self._tenants: dict[str, int] | None = None

    def forget(self) -> None:
        for remembered in (self._ids, self._scopes, self._sessions, self._changed):
            remembered.clear()
        self._changed_after = self._tenants = None

    def _remember(self, scope: StoredScope) -> StoredScope:
        return self._scopes.put(scope.id, scope, len(scope.policy or b"") + len(scope.bookmarks or b""))

    def scope_id(self, scope: Scope) -> int:
        if (id := self._ids.get(scope)) is None:
            sql = f"{_SCOPES} AND sha256(name) = %s AND sha256(tenant) = %s"
            found = self._writer.read(sql, hashed(scope.name), hashed(scope.tenant))
            id = self._ids.put(scope, self._remember(_scope(found[0])).id if found else 0)
        return id

    def create(self, scope: Scope) -> int:
        self._writer.counters.scope = id = self._writer.counters.scope + 1
        self._save(StoredScope(id, scope.tenant, scope.name))
        return self._ids.put(scope, id)

    def scope(self, id: int) -> StoredScope:
        if remembered := self._scopes.get(id):
            return remembered
        found = self._writer.read(f"{_SCOPES} AND id = %s", id) if id else []
        return self._remember(_scope(found[0]) if found else StoredScope(id, "", ""))

    def _start_watching(self) -> int:
        if self._changed_after is None:
            self._changed_after = self._writer.head
        return self._changed_after

    def scopes(self, after: int) -> list[StoredScope]:
        if after >= self._start_watching():
            ids = list(takewhile(lambda id: self._changed[id] > after, reversed(self._changed)))
            if all(id in self._scopes for id in ids):
                return [self.scope(id) for id in reversed(ids)]
        found = self._writer.read(f"{_SCOPES} AND head > %s ORDER BY head, id", after)
        scopes = list(map(_scope, found))
        for scope in scopes[-_NEWEST_KEPT:]:
            self._remember(scope)
        return scopes

    def stored_by_tenant(self) -> dict[str, int]:
        if self._tenants is None:
            sql = "SELECT tenant, sum(stored)::bigint FROM memfold.scopes WHERE shard = %s GROUP BY 1"
            self._tenants = {text(tenant): size for tenant, size in self._writer.read(sql)}
        return dict(self._tenants)

    def _save(self, scope: StoredScope, growth: int = 0) -> None:
        self._writer.later(_SAVE_SCOPE, scope.id, astuple(self._remember(scope)))
        if self._tenants is not None:
            self._tenants[scope.tenant] = self._tenants.get(scope.tenant, 0) + growth

    def update(self, id: int, **fields: Any) -> None:
        if (scope := self.scope(id)).name:
            self._save(replace(scope, **fields))

    def grow(self, id: int, head: int = 0, **counts: int) -> None:
        if not (scope := self.scope(id)).name:
            return
        sums = {name: getattr(scope, name) + count for name, count in counts.items()}
        self._save(replace(scope, head=max(scope.head, head), **sums), counts.get("stored", 0))
        if head > scope.head:
            self._note_head(id, head)

    def _note_head(self, id: int, head: int) -> None:
        self._start_watching()
        self._changed.pop(id, None)
        # A batch numbers its events first and then adds them a session at a time, so heads come out of order.
        later = list(takewhile(lambda other: self._changed[other] > head, reversed(self._changed)))
        self._changed[id] = head
        for other in reversed(later):
            self._changed[other] = self._changed.pop(other)
        if len(self._changed) > self._most_changed:
            self._changed_after = max(self._start_watching(), self._changed.pop(next(iter(self._changed))))

    def session(self, scope_id: int, name: str) -> StoredSession | None:
        return self._sessions.get((scope_id, name)) or self.named([(scope_id, name)]).get((scope_id, name))

    def named(self, wanted: Collection[Names]) -> dict[Names, StoredSession]:
        """Those of the sessions that exist."""
        found = {names: session for names in wanted if (session := self._sessions.get(names))}
        unknown = [names for names in wanted if names not in self._sessions and self._may_exist(*names)]
        if unknown:
            sessions = map(_session, self._writer.read(_NAMED_SESSIONS, *arrays(unknown)))
            found |= {(session.scope_id, session.name): session for session in sessions}
        for names in wanted:
            self._sessions.put(names, found.get(names))
        return found

    def _may_exist(self, scope_id: int, name: str) -> bool:
        if not self._writer.is_new(scope_id):
            return bool(scope_id)
        scope = self.scope(scope_id)
        return bool(scope.length if name == SCOPE_SESSION else scope.sessions)

    def sessions(self, scope_id: int | None) -> list[StoredSession]:
        if scope_id is None:
            return [_session(row) for row in self._writer.read(f"{_SESSIONS} ORDER BY id")]
        return [_session(row) for row in self._writer.read(f"{_SESSIONS} AND scope_id = %s ORDER BY id", scope_id)]

    def spread_sessions(self, scope_id: int, count: int) -> list[StoredSession]:
        found = self._writer.read(_SPREAD_SESSIONS, scope_id, self._writer.shard, scope_id, count, count)
        return [_session(row) for row in found]

    def save_session(self, session: StoredSession) -> None:
        self._sessions.put((session.scope_id, session.name), session)
        self._writer.later(_SAVE_SESSION, session.id, astuple(session))

    def delete_session(self, session: StoredSession) -> None:
        sql = "DELETE FROM memfold.sessions WHERE shard = %s AND scope_id = %s AND id = %s"
        self._writer.write(sql, session.scope_id, session.id)
        self._sessions.drop((session.scope_id, session.name))

    def delete_scope(self, id: int) -> None:
        self._writer.write("DELETE FROM memfold.sessions WHERE shard = %s AND scope_id = %s", id)
        self._writer.write("DELETE FROM memfold.scopes WHERE shard = %s AND id = %s", id)
        for remembered in (self._ids, self._scopes, self._sessions):
            remembered.clear()
        self._changed.pop(id, None)
        self._tenants = None
