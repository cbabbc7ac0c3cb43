"""The SQLite archive's tables. A change to them raises `FORMAT`, and adds a step to `memfold.migrations`."""

from typing import get_args

from memfold.engine.archive.interface import COUNTED, Shelf
from memfold.engine.sqlite.database import Writer

FORMAT = 4
SHELVES: tuple[Shelf, ...] = get_args(Shelf)

_TABLES = """
CREATE TABLE scopes (
    id INTEGER PRIMARY KEY AUTOINCREMENT, tenant TEXT, name TEXT, policy BLOB, stored INTEGER DEFAULT 0,
    head INTEGER DEFAULT 0, length INTEGER DEFAULT 0, sessions INTEGER DEFAULT 0, events INTEGER DEFAULT 0,
    bytes INTEGER DEFAULT 0, erasures INTEGER DEFAULT 0, horizon INTEGER DEFAULT 0, dropped INTEGER DEFAULT 0,
    checked INTEGER DEFAULT 0, horizon_time INTEGER, bookmarks BLOB, UNIQUE (tenant, name));
CREATE INDEX scopes_by_head ON scopes (head);
CREATE INDEX scopes_by_check ON scopes (checked);
CREATE TABLE tenants (name TEXT PRIMARY KEY, scopes INTEGER, stored INTEGER) WITHOUT ROWID;
CREATE TABLE sessions (
    id INTEGER PRIMARY KEY AUTOINCREMENT, scope_id INTEGER, name TEXT, length INTEGER DEFAULT 0,
    events INTEGER DEFAULT 0, bytes INTEGER DEFAULT 0, first_time INTEGER, last_time INTEGER, ended INTEGER,
    packed INTEGER DEFAULT 0, UNIQUE (scope_id, name));
CREATE INDEX sessions_by_scope ON sessions (scope_id);
CREATE TABLE ids (
    session_id INTEGER, hash BLOB, position INTEGER, digest BLOB, PRIMARY KEY (session_id, hash)) WITHOUT ROWID;
CREATE TABLE segments (
    id INTEGER PRIMARY KEY AUTOINCREMENT, scope_id INTEGER, session_id INTEGER, first INTEGER, count INTEGER,
    first_seq INTEGER, last_seq INTEGER, size INTEGER, data BLOB);
CREATE INDEX segments_by_session ON segments (session_id, first, size);
CREATE INDEX segments_by_seq ON segments (scope_id, last_seq, first_seq);
CREATE TABLE seen (scope_id INTEGER, hash BLOB, PRIMARY KEY (scope_id, hash)) WITHOUT ROWID;
CREATE TABLE payloads (scope_id INTEGER, hash BLOB, data BLOB, UNIQUE (scope_id, hash));
CREATE TABLE payload_uses (scope_id INTEGER, hash BLOB, count INTEGER, PRIMARY KEY (scope_id, hash)) WITHOUT ROWID;
CREATE TABLE tombstones (hash BLOB PRIMARY KEY) WITHOUT ROWID;
CREATE TABLE removals (id INTEGER PRIMARY KEY AUTOINCREMENT, data BLOB);
CREATE TABLE incidents (id INTEGER PRIMARY KEY, time INTEGER, kind TEXT, scope_id INTEGER, session TEXT, detail TEXT)
"""

_SHELF = """
CREATE TABLE {0} (
    scope_id INTEGER, key TEXT, session TEXT DEFAULT '', position INTEGER DEFAULT 0, seq INTEGER DEFAULT 0,
    owner TEXT DEFAULT '', sources BLOB, data BLOB, UNIQUE (scope_id, key));
CREATE INDEX {0}_by_seq ON {0} (scope_id, seq);
CREATE INDEX {0}_by_session ON {0} (scope_id, session) WHERE session != ''
"""

_SUMS_OF_TENANTS = (
    """CREATE TRIGGER scopes_insert AFTER INSERT ON scopes BEGIN
    INSERT INTO tenants VALUES (new.tenant, 1, new.stored)
    ON CONFLICT (name) DO UPDATE SET scopes = scopes + 1, stored = stored + new.stored; END""",
    """CREATE TRIGGER scopes_update AFTER UPDATE OF stored ON scopes BEGIN
    UPDATE tenants SET stored = stored + new.stored - old.stored WHERE name = new.tenant; END""",
    """CREATE TRIGGER scopes_delete AFTER DELETE ON scopes BEGIN
    UPDATE tenants SET scopes = scopes - 1, stored = stored - old.stored WHERE name = old.tenant;
    DELETE FROM tenants WHERE name = old.tenant AND scopes = 0; END""",
)


def create(db: Writer) -> None:
    for statement in [*";".join([_TABLES, *map(_SHELF.format, SHELVES)]).split(";"), *_SUMS_OF_TENANTS]:
        db.run(statement)
    for table in ("segments", "payloads", *COUNTED):  # These count towards a quota.
        for action, sign, row in (("insert", "+", "new"), ("delete", "-", "old")):
            update = f"UPDATE scopes SET stored = stored {sign} length({row}.data) WHERE id = {row}.scope_id"
            db.run(f"CREATE TRIGGER {table}_{action} AFTER {action} ON {table} BEGIN {update}; END")
    db.put("format", FORMAT)
