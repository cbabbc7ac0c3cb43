"""Taking the tables of a SQLite archive from one format to the next. Each step stays as a release has run it."""

from collections import Counter

from memfold.engine import codec
from memfold.engine.archive import segments
from memfold.engine.events import RETRACT
from memfold.engine.sqlite.database import Writer

UPGRADING = "upgrading"
"""The note that names the format which the archive had, until `format_1` has converted its items."""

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
_FORMAT_4 = """
ALTER TABLE sessions ADD packed INTEGER DEFAULT 0;
UPDATE scopes SET checked = 0;
CREATE INDEX scopes_by_check ON scopes (checked);
CREATE TABLE tenants (name TEXT PRIMARY KEY, scopes INTEGER, stored INTEGER) WITHOUT ROWID;
INSERT INTO tenants SELECT tenant, count(*), sum(stored) FROM scopes GROUP BY 1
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


def migrate(db: Writer) -> None:
    """Format 3 has the tables of format 2. Its number keeps earlier releases from the rows that later steps convert."""
    if db.get("format") == 1:
        _to_format_2(db)
    _to_format_4(db)
    db.put("format", 4)


def _run(db: Writer, script: str) -> None:
    for statement in script.split(";"):
        db.execute(statement)


def _count_towards_quota(db: Writer, table: str) -> None:
    for action, sign, row in (("insert", "+", "new"), ("delete", "-", "old")):
        update = f"UPDATE scopes SET stored = stored {sign} length({row}.data) WHERE id = {row}.scope_id"
        db.execute(f"CREATE TRIGGER {table}_{action} AFTER {action} ON {table} BEGIN {update}; END")


def _to_format_2(db: Writer) -> None:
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
    _run(db, f"ALTER TABLE scopes ADD bookmarks BLOB; {_SHELF.format('checkpoints')}")
    db.put(UPGRADING, 1)


def _to_format_4(db: Writer) -> None:
    """`checked` was the time of retention's last look. With 0 it looks at each scope once, and packs what it can."""
    _run(db, f"{_FORMAT_4}; {_SHELF.format('packed_ids')}")
    for trigger in _SUMS_OF_TENANTS:
        db.execute(trigger)


def _go_through_segments(db: Writer) -> None:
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
