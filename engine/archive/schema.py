"""The SQLite archive's tables, as migrations. Each is a format that some release has written, and stays as it is."""

from collections import Counter
from typing import get_args

import sqlite_utils

from memfold.engine import codec
from memfold.engine.archive import segments
from memfold.engine.archive.interface import Shelf
from memfold.engine.events import RETRACT

FORMAT = 3
SHELVES: tuple[Shelf, ...] = get_args(Shelf)
UPGRADING = "upgrading"
"""The note that names the format which the archive had, until `memfold.migrations` has converted its items."""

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

_SHELF = """
CREATE TABLE {0} (
    scope_id INTEGER, key TEXT, session TEXT DEFAULT '', position INTEGER DEFAULT 0, seq INTEGER DEFAULT 0,
    owner TEXT DEFAULT '', sources BLOB, data BLOB, UNIQUE (scope_id, key));
CREATE INDEX {0}_by_seq ON {0} (scope_id, seq);
CREATE INDEX {0}_by_session ON {0} (scope_id, session) WHERE session != ''
"""
_ONTO_SHELVES = {
    "answers": "(scope_id, key, seq, sources, data) SELECT scope_id, key, seq, sources, data",
    "embeddings": "(scope_id, key, data) SELECT scope_id, lower(hex(hash)) || ' ' || model, vector",
    "snapshots": "(scope_id, key, owner, data) SELECT scope_id, view || '/' || name, view, data",
    "samples": "(scope_id, key, seq, data) SELECT scope_id, time, time, data",
}
_SCOPE_COUNTS = ("head", "length", "sessions", "events", "bytes", "erasures", "horizon", "dropped", "checked")
_FORMAT_2 = """
ALTER TABLE scopes ADD horizon_time INTEGER;
UPDATE scopes SET (horizon, horizon_time, dropped, checked) = (h.seq, h.time, h.dropped, coalesce(h.checked, 0))
    FROM horizons h WHERE h.scope_id = id;
DROP TABLE horizons;
DROP INDEX segments_by_seq;
CREATE INDEX segments_by_seq ON segments (scope_id, last_seq, first_seq);
CREATE INDEX sessions_by_scope ON sessions (scope_id);
UPDATE scopes SET head = coalesce((SELECT max(last_seq) FROM segments WHERE scope_id = scopes.id), 0),
    (length, sessions, events, bytes) = (
        SELECT total(length), total(name != ''), total(events), total(bytes) FROM sessions WHERE scope_id = scopes.id);
CREATE INDEX scopes_by_head ON scopes (head);
CREATE TABLE payload_uses (scope_id INTEGER, hash BLOB, count INTEGER, PRIMARY KEY (scope_id, hash)) WITHOUT ROWID;
CREATE TABLE removals (id INTEGER PRIMARY KEY AUTOINCREMENT, data BLOB)
"""


def _run(db: sqlite_utils.Database, script: str) -> None:
    for statement in script.split(";"):
        db.execute(statement)


def _count_towards_quota(db: sqlite_utils.Database, table: str, column: str = "data") -> None:
    for action, sign, row in (("insert", "+", "new"), ("delete", "-", "old")):
        update = f"UPDATE scopes SET stored = stored {sign} length({row}.{column}) WHERE id = {row}.scope_id"
        db.execute(f"CREATE TRIGGER {table}_{action} AFTER {action} ON {table} BEGIN {update}; END")


@migrations()
def format_1(db: sqlite_utils.Database) -> None:
    _run(db, _FORMAT_1)
    for table in ("segments", "payloads", "answers", "snapshots"):
        _count_towards_quota(db, table)
    _count_towards_quota(db, "embeddings", "vector")


@migrations()
def format_2(db: sqlite_utils.Database) -> None:
    for name in _SCOPE_COUNTS:
        db.execute(f"ALTER TABLE scopes ADD {name} INTEGER DEFAULT 0")
    _run(db, _FORMAT_2)
    for shelf in ("answers", "failures", "boundaries", "kept", "published", "embeddings", "snapshots", "samples"):
        if shelf in _ONTO_SHELVES:
            db.execute(f"ALTER TABLE {shelf} RENAME TO earlier")
        _run(db, _SHELF.format(shelf))
        if shelf in _ONTO_SHELVES:
            _run(db, f"INSERT INTO {shelf} {_ONTO_SHELVES[shelf]} FROM earlier; DROP TABLE earlier")
    for shelf in ("answers", "kept", "embeddings", "snapshots"):
        _count_towards_quota(db, shelf)
    _go_through_segments(db)
    if db.execute("SELECT 1 FROM _meta WHERE key = 'format'").fetchone():
        db.execute("REPLACE INTO _meta VALUES (?, '1')", (UPGRADING,))
    db.execute("REPLACE INTO _meta VALUES ('format', '2')")


@migrations()
def checkpoints(db: sqlite_utils.Database) -> None:
    _run(db, f"ALTER TABLE scopes ADD bookmarks BLOB; {_SHELF.format('checkpoints')}")


@migrations()
def format_3(db: sqlite_utils.Database) -> None:
    """The tables stay. Earlier releases must refuse what `memfold.migrations` makes of the rows."""
    db.execute("REPLACE INTO _meta VALUES ('format', '3')")


def _go_through_segments(db: sqlite_utils.Database) -> None:
    """Count the uses of shared payloads, and take out of each pop's marker the id that it named."""
    uses: Counter[tuple[int, bytes]] = Counter()
    for id, scope_id in db.execute("SELECT id, scope_id FROM segments").fetchall():
        (stored,) = db.execute("SELECT data FROM segments WHERE id = ?", (id,)).fetchone()
        rows = segments.decode(stored)
        uses.update((scope_id, hash) for hash in segments.references(rows))
        if any(row[1] == RETRACT for row in rows):
            data = segments.encode([(*r[:2], codec.pack({}), *r[3:]) if r[1] == RETRACT else r for r in rows])
            db.execute("UPDATE segments SET data = ? WHERE id = ?", (data, id))
            db.execute("UPDATE scopes SET stored = stored + ? WHERE id = ?", (len(data) - len(stored), scope_id))
    db.conn.executemany("INSERT INTO payload_uses VALUES (?, ?, ?)", [(*key, count) for key, count in uses.items()])
