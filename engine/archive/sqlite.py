"""A shard's archive: the source of truth, and the final order of its events."""

import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlite_utils
from msgspec import Struct

from memfold.engine import codec
from memfold.engine.archive.segments import Segments
from memfold.engine.errors import StoreError
from memfold.engine.events import END, ERASED, INTERNAL, Record, Scope, Source, Verdict, fingerprint
from memfold.engine.sqlite.database import Database, damaged
from memfold.engine.times import NEVER

FORMAT = 1
_KEPT_INCIDENTS = 1000

migrations = sqlite_utils.Migrations("archive")


_FORMAT_1 = """
CREATE TABLE scopes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, tenant TEXT, name TEXT, policy BLOB, stored INTEGER DEFAULT 0,
    UNIQUE (tenant, name));
CREATE TABLE sessions (
    id INTEGER PRIMARY KEY AUTOINCREMENT, scope_id INTEGER, name TEXT, length INTEGER DEFAULT 0,
    events INTEGER DEFAULT 0, bytes INTEGER DEFAULT 0, first_time INTEGER, last_time INTEGER, ended INTEGER,
    UNIQUE (scope_id, name));
CREATE TABLE ids (
    session_id INTEGER, hash BLOB, position INTEGER, digest BLOB, PRIMARY KEY (session_id, hash)) WITHOUT ROWID;
CREATE TABLE segments (
    id INTEGER PRIMARY KEY AUTOINCREMENT, scope_id INTEGER, session_id INTEGER, first INTEGER, count INTEGER,
    first_seq INTEGER, last_seq INTEGER, size INTEGER, data BLOB);
CREATE INDEX segments_by_session ON segments (session_id, first, size);
CREATE INDEX segments_by_seq ON segments (last_seq, first_seq, scope_id);
CREATE TABLE seen (scope_id INTEGER, hash BLOB, PRIMARY KEY (scope_id, hash)) WITHOUT ROWID;
CREATE TABLE payloads (scope_id INTEGER, hash BLOB, data BLOB, UNIQUE (scope_id, hash));
CREATE TABLE answers (scope_id INTEGER, key TEXT, seq INTEGER, sources BLOB, data BLOB, UNIQUE (scope_id, key));
CREATE TABLE embeddings (scope_id INTEGER, model TEXT, hash BLOB, vector BLOB, UNIQUE (scope_id, model, hash));
CREATE TABLE horizons (
    scope_id INTEGER PRIMARY KEY, seq INTEGER DEFAULT 0, time INTEGER, dropped INTEGER DEFAULT 0, checked INTEGER);
CREATE TABLE snapshots (scope_id INTEGER, view TEXT, name TEXT, data BLOB, UNIQUE (scope_id, view, name));
CREATE TABLE samples (scope_id INTEGER, time INTEGER, data BLOB, PRIMARY KEY (scope_id, time)) WITHOUT ROWID;
CREATE TABLE tombstones (hash BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE incidents (id INTEGER PRIMARY KEY, time INTEGER, kind TEXT, scope_id INTEGER, session TEXT, detail TEXT)
"""
_COUNTED = {"segments": "data", "payloads": "data", "answers": "data", "embeddings": "vector", "snapshots": "data"}
"""What a scope's `stored` adds up, for the archive quota."""


@migrations()
def format_1(db: sqlite_utils.Database) -> None:
    for statement in _FORMAT_1.split(";"):
        db.execute(statement)
    for table, column in _COUNTED.items():
        for action, change in (
            ("INSERT", "+ length(new.{0}) WHERE id = new"),
            ("DELETE", "- length(old.{0}) WHERE id = old"),
        ):
            update = f"UPDATE scopes SET stored = stored {change.format(column)}.scope_id"
            db.execute(f"CREATE TRIGGER {table}_{action.lower()} AFTER {action} ON {table} BEGIN {update}; END")


class Stored(Struct, frozen=True):
    """A session in the archive. `length` counts every position, the engine's own events and erased ones too."""

    id: int
    length: int


class Archive:
    def __init__(self, path: Path) -> None:
        try:
            self.db = Database(path, durable=True)
            if (found := self.db.get("format", FORMAT)) > FORMAT:
                self.db.close()
                raise StoreError(f"{path} has format {found}; upgrade memfold to open it")
            migrations.apply(self.db)
        except sqlite3.DatabaseError as error:
            advice = "; restore it from a backup" if damaged(error) else ""
            raise StoreError(f"cannot open the archive {path}: {error}{advice}") from None
        with self.db.transaction():
            self.identity: str = self.db.get("identity") or os.urandom(12).hex()
            self.db.put("identity", self.identity)
            self.db.put("format", FORMAT)
        self.head: int = self.db.get("head", 0)
        self.segments = Segments(self.db)
        self._loose: dict[tuple[int, int], int] = {}

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            with self.db.transaction():
                self.head = self.db.get("head", 0)  # Another process may have written since.
                yield
                self.db.put("head", self.head)
        except BaseException:
            self.segments.forget_cache()  # The ids of segments that were rolled back will be used again.
            self.head = self.db.get("head", 0)
            raise

    def scope_id(self, scope: Scope, *, create: bool = False) -> int:
        """0 if there is no such scope."""
        found = self.db.value("SELECT id FROM scopes WHERE tenant = ? AND name = ?", scope.tenant, scope.name)
        if found is None and create:
            found = self.db.run("INSERT INTO scopes (tenant, name) VALUES (?, ?)", (scope.tenant, scope.name)).lastrowid
        return found or 0

    def scope(self, scope_id: int) -> Scope:
        return Scope(*self.db.run("SELECT tenant, name FROM scopes WHERE id = ?", (scope_id,)).fetchone() or ("", ""))

    def scopes(self) -> dict[int, Scope]:
        return {id: Scope(tenant, name) for id, tenant, name in self.db.run("SELECT id, tenant, name FROM scopes")}

    def session(self, scope_id: int, name: str) -> Stored | None:
        sql = "SELECT id, length FROM sessions WHERE scope_id = ? AND name = ?"
        row = self.db.run(sql, (scope_id, name)).fetchone()
        return Stored(*row) if row else None

    def position(self, scope_id: int, source: Source) -> int | None:
        sql = "SELECT position FROM ids JOIN sessions s ON s.id = session_id WHERE scope_id=? AND name=? AND hash=?"
        return self.db.value(sql, scope_id, source.session, fingerprint(source.id))  # type: ignore[no-any-return]

    def judge(self, scope: Scope, session: str, marks: list[tuple[str, bytes]]) -> list[Verdict]:
        """For each id and digest, whether the archive would take it."""
        stored, run = self.session(self.scope_id(scope), session), self.db.run
        any_erased = run("SELECT 1 FROM tombstones LIMIT 1").fetchone()
        earlier: dict[str, bytes] = {}
        verdicts: list[Verdict] = []
        for id, digest in marks:
            known = earlier.get(id)
            if known is None and stored:
                row = run(
                    "SELECT digest FROM ids WHERE session_id=? AND hash=?", (stored.id, fingerprint(id))
                ).fetchone()
                known = row[0] if row else None
            if known is not None:
                verdicts.append("duplicate" if known == digest else "conflict")
            elif any_erased and self.buried(tombstone(scope, session, fingerprint(id), digest)):
                verdicts.append("erased")
            elif any_erased and self.buried(tombstone(scope, session, fingerprint(id))):
                verdicts.append("reused")
            else:
                verdicts.append("new")
            earlier.setdefault(id, known or digest)
        return verdicts

    def bury(self, tombstones: Iterable[bytes]) -> None:
        self.db.run_many("INSERT OR IGNORE INTO tombstones VALUES (?)", ((each,) for each in tombstones))

    def buried(self, tombstone: bytes) -> bool:
        return bool(self.db.value("SELECT 1 FROM tombstones WHERE hash = ?", tombstone))

    def add(self, scope_id: int, name: str, records: list[Record], digests: list[bytes]) -> None:
        """Append to a session records that have their `seq`. Events with no digest cannot be found by id."""
        if not (stored := self.session(scope_id, name)):
            row = self.db.run("INSERT INTO sessions (scope_id, name) VALUES (?, ?)", (scope_id, name))
            stored = Stored(row.lastrowid or 0, 0)
        for position, record in enumerate(records, stored.length):
            record.session, record.position = name, position
        ids = [(stored.id, fingerprint(r.id), r.position, d) for r, d in zip(records, digests, strict=True) if d]
        self.db.run_many("INSERT INTO ids VALUES (?, ?, ?, ?)", ids)
        self._loose[scope_id, stored.id] = self.segments.append(scope_id, stored.id, records)
        own = [record for record in records if not record.kind.startswith(INTERNAL)]
        times = [record.time for record in own or records]
        self.db.run(
            "UPDATE sessions SET length = length + ?1, events = events + ?2, bytes = bytes + ?3,"
            " ended = ?4 OR (NOT ?2 AND ended IS 1),"
            " first_time = min(coalesce(first_time, ?5), ?5),"
            " last_time = iif(?2 OR last_time IS NULL, max(coalesce(last_time, ?6), ?6), last_time) WHERE id = ?7",
            (len(records), len(own), sum(len(r.payload) for r in own), records[-1].kind == END, min(times), max(times),
             stored.id),
        )  # fmt: skip
        if len(self._loose) > 1000:
            del self._loose[next(iter(self._loose))]

    def read(self, scope_id: int, name: str, start: int = 0, stop: int = NEVER) -> Iterator[Record]:
        stored = self.session(scope_id, name)
        return self.segments.of_session(scope_id, stored.id, name, start, stop) if stored else iter(())

    def find(self, scope_id: int, source: Source) -> Record | None:
        """None also if retention has dropped it, though its id is still known."""
        position = self.position(scope_id, source)
        found = () if position is None else self.read(scope_id, source.session, position, position + 1)
        return next((record for record in found if record.kind != ERASED), None)

    def horizon(self, scope_id: int) -> int:
        """The seq up to which the scope's snapshot stands in for its events. 0 if it has none."""
        return self.db.value("SELECT seq FROM horizons WHERE scope_id = ?", scope_id) or 0

    def answer(self, scope_id: int, key: str, before: int = NEVER) -> Any:
        """An erased answer may be recorded again under its key, and must not count for the outcomes `before` that."""
        stored = self.db.value("SELECT data FROM answers WHERE scope_id=? AND key=? AND seq<?", scope_id, key, before)
        return None if stored is None else codec.thaw(stored, dict[str, Any])

    def keep_answer(self, scope_id: int, key: str, answer: Any, sources: list[Source]) -> None:
        """The first valid answer wins."""
        row = (scope_id, key, self.head, codec.freeze(sources), codec.freeze(answer))
        self.db.run("INSERT OR IGNORE INTO answers VALUES (?, ?, ?, ?, ?)", row)

    def report(self, time: int, kind: str, scope_id: int = 0, session: str = "", detail: str = "") -> None:
        """Note something that an operator should know of, such as a conflict or a gap."""
        with self.db.transaction():
            sql = "INSERT INTO incidents (time, kind, scope_id, session, detail) VALUES (?, ?, ?, ?, ?)"
            id = self.db.run(sql, (time, kind, scope_id, session, detail)).lastrowid or 0
            self.db.run("DELETE FROM incidents WHERE id <= ?", (id - _KEPT_INCIDENTS,))

    def tidy(self, least: int) -> None:
        """Merge the loose segments of each recently written session that has at least `least`."""
        with self.writing():
            for scope_id, session_id in [key for key, loose in self._loose.items() if loose >= least]:
                self.segments.merge(scope_id, session_id)
                del self._loose[scope_id, session_id]


def tombstone(scope: Scope, session: str, id_hash: bytes, digest: bytes = b"") -> bytes:
    """Stands for an erased event, or with no digest for its id, without holding its names or its words."""
    return fingerprint(scope.tenant, scope.name, session, id_hash + digest)
