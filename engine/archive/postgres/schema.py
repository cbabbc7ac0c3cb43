"""The Postgres archive's tables, as migrations. One that a release has run stays as it is.

Users' text is `bytea`, as `text` can hold no NUL. It is indexed by its hash, as an index entry has a limit of size.
"""

import os

from memfold.engine.archive.postgres.database import Database, Link
from memfold.engine.errors import MemfoldError, StoreError, Unavailable

OLDEST_SERVER = 14

_FORMAT_1 = """
CREATE TABLE memfold.shards (
    number integer PRIMARY KEY, identity text NOT NULL, owner text, epoch bigint NOT NULL DEFAULT 0,
    head bigint NOT NULL DEFAULT 0,
    -- This makes the epoch a key: a write's lock then holds up a takeover.
    UNIQUE (number, epoch));
CREATE TABLE memfold.workers (name text PRIMARY KEY, offered integer[], lease float8, expires timestamptz);
CREATE TABLE memfold.counters (
    shard integer PRIMARY KEY, commits bigint NOT NULL DEFAULT 0, scope bigint NOT NULL DEFAULT 0,
    session bigint NOT NULL DEFAULT 0, segment bigint NOT NULL DEFAULT 0, removal bigint NOT NULL DEFAULT 0,
    incident bigint NOT NULL DEFAULT 0);
CREATE TABLE memfold.notes (shard integer, name bytea, value bytea, PRIMARY KEY (shard, name));
CREATE TABLE memfold.scopes (
    shard integer, id bigint, tenant bytea, name bytea, policy bytea, head bigint, length bigint, sessions bigint,
    events bigint, bytes bigint, stored bigint, erasures bigint, horizon bigint, horizon_time bigint, dropped bigint,
    checked bigint, bookmarks bytea, PRIMARY KEY (shard, id));
CREATE UNIQUE INDEX scopes_by_name ON memfold.scopes (shard, sha256(name), sha256(tenant));
CREATE INDEX scopes_by_head ON memfold.scopes (shard, head);
CREATE TABLE memfold.sessions (
    shard integer, id bigint, scope_id bigint, name bytea, length bigint, events bigint, bytes bigint,
    first_time bigint, last_time bigint, ended bigint, PRIMARY KEY (shard, scope_id, id)) WITH (fillfactor = 80);
CREATE UNIQUE INDEX sessions_by_name ON memfold.sessions (shard, scope_id, sha256(name));
CREATE TABLE memfold.ids (
    shard integer, session_id bigint, position bigint, hash bytea, digest bytea, PRIMARY KEY (shard, session_id, hash));
CREATE TABLE memfold.segments (
    shard integer, scope_id bigint, id bigint, session_id bigint, first bigint, count bigint, first_seq bigint,
    last_seq bigint, size bigint, stored bigint, data bytea, PRIMARY KEY (shard, session_id, id));
CREATE INDEX segments_by_seq ON memfold.segments (shard, scope_id, last_seq, first_seq);
CREATE TABLE memfold.payloads (
    shard integer, scope_id bigint, hash bytea, uses bigint, data bytea, PRIMARY KEY (shard, scope_id, hash));
-- These are compressed already.
ALTER TABLE memfold.segments ALTER data SET STORAGE EXTERNAL;
ALTER TABLE memfold.payloads ALTER data SET STORAGE EXTERNAL;
CREATE TABLE memfold.items (
    shard integer, scope_id bigint, shelf bytea, key bytea, data bytea, session bytea, position bigint, seq bigint,
    owner bytea, sources bytea);
CREATE UNIQUE INDEX items_by_key ON memfold.items (shard, scope_id, shelf, sha256(key));
CREATE INDEX items_by_seq ON memfold.items (shard, scope_id, shelf, seq);
CREATE INDEX items_by_session ON memfold.items (shard, scope_id, sha256(session), shelf) WHERE session != '';
CREATE TABLE memfold.tombstones (shard integer, hash bytea, PRIMARY KEY (shard, hash));
CREATE TABLE memfold.removals (shard integer, id bigint, data bytea, PRIMARY KEY (shard, id));
CREATE TABLE memfold.incidents (
    shard integer, id bigint, time bigint, kind bytea, scope_id bigint, session bytea, detail bytea,
    PRIMARY KEY (shard, id));

-- Every write begins with this. It raises, so that a whole transaction can be sent without waiting for an answer.
CREATE FUNCTION memfold.hold(held integer, own_epoch bigint, known_commits bigint, patience integer) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    found_epoch bigint;
    found_commits bigint;
BEGIN
    PERFORM set_config('idle_in_transaction_session_timeout', patience::text, true);
    IF current_setting('synchronous_commit') = 'off' THEN  -- Redis is trimmed on the strength of this commit.
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    -- By this lock, a worker that takes the shard over finds the transactions that are in its way.
    PERFORM pg_advisory_xact_lock_shared('memfold.shards'::regclass::integer, held);
    SELECT epoch INTO found_epoch FROM memfold.shards WHERE number = held FOR KEY SHARE;
    IF found_epoch > own_epoch THEN
        RAISE 'shard % has another owner', held USING ERRCODE = 'MF001';
    END IF;
    UPDATE memfold.counters SET commits = commits + 1 WHERE shard = held RETURNING commits - 1 INTO found_commits;
    IF coalesce(found_epoch < own_epoch OR found_commits < known_commits, true) THEN
        RAISE 'Postgres went back in time, and has lost writes to shard %', held USING ERRCODE = 'MF002';
    ELSIF found_commits > known_commits THEN
        RAISE 'shard % has a write that this worker does not know of', held USING ERRCODE = 'MF001';
    END IF;
END $$
"""

_FORMAT_2 = "SELECT"
"""The tables stay. Earlier releases must refuse what `memfold.migrations` makes of the rows."""

_FORMAT_3 = """
ALTER TABLE memfold.sessions ADD packed bigint NOT NULL DEFAULT 0;
-- It was the time of retention's last look. With 0 it looks at each scope once, and packs what it can.
UPDATE memfold.scopes SET checked = 0 WHERE checked != 0;
CREATE INDEX scopes_by_check ON memfold.scopes (shard, checked)
"""

MIGRATIONS = [_FORMAT_1, _FORMAT_2, _FORMAT_3]
SIZE = """
SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
WHERE relnamespace = 'memfold'::regnamespace AND relkind = 'r'"""
"""In bytes, with indexes and dead rows."""


def format_of(link: Link | Database) -> int:
    """0 if the database has no archive."""
    if not link.rows("SELECT 1 FROM pg_tables WHERE schemaname = 'memfold' AND tablename = 'store'"):
        return 0
    return int(link.rows("SELECT coalesce(max(format), 0) FROM memfold.store")[0][0])


def shard_count(link: Link | Database) -> int:
    """0 if no worker has used the database."""
    return int(link.rows("SELECT count(*) FROM memfold.shards")[0][0]) if format_of(link) else 0


def prepare(database: Database, shards: int) -> None:
    """Bring the tables up to date, with a row for each shard. Any number of workers may do so at once."""
    migrate(database)
    with database.transaction() as link:
        if not (found := shard_count(link)):
            link.rows("LOCK memfold.store IN EXCLUSIVE MODE")
            if not (found := shard_count(link)):
                add_shards(link, [os.urandom(12).hex() for _ in range(shards)])
    if found not in (0, shards):
        raise StoreError(f"the archive at {database.name} has {found} shards, not {shards}; set MEMFOLD_SHARDS={found}")


def add_shards(link: Link, identities: list[str]) -> None:
    numbered = "SELECT place - 1, identity FROM unnest(%s::text[]) WITH ORDINALITY given (identity, place)"
    link.rows(f"INSERT INTO memfold.shards (number, identity) {numbered}", identities)
    link.rows("INSERT INTO memfold.counters (shard) SELECT number FROM memfold.shards")


def migrate(database: Database) -> None:
    ((version,),) = database.rows("SELECT current_setting('server_version_num')::integer / 10000")
    if version < OLDEST_SERVER:
        raise StoreError(f"{database.name} is Postgres {version}; memfold needs {OLDEST_SERVER} or later")
    if format_of(database) == len(MIGRATIONS):
        return
    try:
        _make_first_table(database)
    except Unavailable:
        raise
    except MemfoldError:  # Of two that make it at once, one fails when the other commits.
        _make_first_table(database)
    with database.transaction() as link:
        link.rows("LOCK memfold.store IN EXCLUSIVE MODE")
        if (found := format_of(link)) > len(MIGRATIONS):
            raise StoreError(f"the archive at {database.name} has format {found}; upgrade memfold to open it")
        for format, script in enumerate(MIGRATIONS[found:], found + 1):
            link.script(script)
            link.rows("INSERT INTO memfold.store VALUES (%s)", format)


def _make_first_table(database: Database) -> None:
    with database.transaction() as link:
        # IF NOT EXISTS would need the right to make schemas even where an administrator has made this one.
        if not link.rows("SELECT 1 FROM pg_namespace WHERE nspname = 'memfold'"):
            link.rows("CREATE SCHEMA memfold")
        link.rows("CREATE TABLE IF NOT EXISTS memfold.store (format integer PRIMARY KEY)")
