"""Moving archives between Postgres and the SQLite files of a backup. Rows go as they are: no event is decoded."""

import os
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from memfold.engine import batches
from memfold.engine.archive import backup
from memfold.engine.archive.interface import Incident, Item, StoredScope, StoredSession
from memfold.engine.archive.postgres import schema
from memfold.engine.archive.postgres.database import Database, Link
from memfold.engine.archive.postgres.shelves import PUT
from memfold.engine.archive.postgres.tables import Bulk, stored, text
from memfold.engine.archive.schema import SHELVES
from memfold.engine.archive.sqlite import MigrateTables, SqliteArchive
from memfold.engine.errors import InvalidInput, StoreError

PATIENCE = 600
"""In seconds, for a `Database` that is used here. Checking a large file leaves its transaction idle for minutes."""

_ROWS = 5000
_FETCHED = {"segments": 100, "payloads": 4, "items": 100}
"""Fewer at once, of the rows that may be large."""
_SHELVES = [shelf for shelf in SHELVES if shelf != "checkpoints"]
_ALIKE: dict[str, Sequence[str]] = {
    "sessions": StoredSession.__struct_fields__,
    "ids": ("session_id", "hash", "position", "digest"),
    "tombstones": ("hash",),
    "removals": ("id", "data"),
    "incidents": ("id", *Incident.__struct_fields__),
    # Last, or SQLite's triggers would count each scope's bytes a second time.
    "scopes": [name for name in StoredScope.__struct_fields__ if name != "bookmarks"],
}
"""The tables that have the same columns in both."""
_SEGMENT = ("id", "scope_id", "session_id", "first", "count", "first_seq", "last_seq", "size", "data")
_ITEM = ("scope_id", *Item.__struct_fields__)
_TEXTS = {"tenant", "name", "key", "session", "owner", "kind", "detail"}
_COUNTERS = ("scope", "session", "segment", "removal")
_OF_THE_FILE = ("format", "identity", "head", "remnants", "aside")
"""The notes that do not move as notes."""


def back_up(database: Database, target: Path) -> dict[str, int]:
    """Each shard is read in one transaction, while its worker runs."""
    if not (count := schema.shard_count(database)):
        raise InvalidInput(f"{database.name} holds no archive, so there is nothing to back up")
    if (format := schema.format_of(database)) != len(schema.MIGRATIONS):
        raise StoreError(f"the archive at {database.name} has format {format}; back it up with its workers' version")
    return backup.write({f"shard-{n:02}": partial(_to_file, database, n, count) for n in range(count)}, target)


def _to_file(database: Database, shard: int, shards: int, file: Path) -> None:
    SqliteArchive(file, durable=False).close()
    snapshot = database.transaction("ISOLATION LEVEL REPEATABLE READ READ ONLY")
    with closing(sqlite3.connect(file)) as db, snapshot as link:
        db.execute("PRAGMA journal_mode = DELETE")

        def copy(table: str, columns: Sequence[str], into: str, condition: str = "true") -> None:
            sql = f"SELECT {', '.join(columns)} FROM memfold.{table} WHERE shard = {shard} AND {condition}"
            rows = _as_text(columns, _fetched(link, sql, _FETCHED.get(table, _ROWS)))
            db.executemany(f"INSERT INTO {into} VALUES ({', '.join('?' * len(columns))})", rows)

        copy("segments", _SEGMENT, f"segments ({', '.join(_SEGMENT)})")
        copy("payloads", ("scope_id", "hash", "data"), "payloads")
        copy("payloads", ("scope_id", "hash", "uses"), "payload_uses")
        for shelf in _SHELVES:
            copy("items", _ITEM, f"{shelf} ({', '.join(_ITEM)})", f"shelf = '{shelf}'")
        for table, columns in _ALIKE.items():
            copy(table, columns, f"{table} ({', '.join(columns)})")
        sql = f"SELECT identity, head, {', '.join(_COUNTERS)} FROM memfold.shards, memfold.counters"
        ((identity, head, *counters),) = link.rows(f"{sql} WHERE number = shard AND shard = %s", shard)
        db.execute("DELETE FROM sqlite_sequence")
        db.executemany("INSERT INTO sqlite_sequence VALUES (? || 's', ?)", zip(_COUNTERS, counters, strict=True))
        notes = link.rows("SELECT name, value FROM memfold.notes WHERE shard = %s", shard)
        own = {"identity": identity, "head": head, "shards": shards}
        notes += [(stored(name), msgspec.json.encode(value)) for name, value in own.items()]
        db.executemany("REPLACE INTO _meta VALUES (?, ?)", [(text(name), text(value)) for name, value in notes])
        db.commit()


def _fetched(link: Link, sql: str, count: int) -> Iterator[Any]:
    link.rows(f"DECLARE copied NO SCROLL CURSOR FOR {sql}")
    while rows := link.rows(f"FETCH {count} FROM copied"):
        yield from rows
    link.rows("CLOSE copied")


def _as_text(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[list[Any]]:
    decoders: list[Callable[[Any], Any] | None] = [text if column in _TEXTS else None for column in columns]
    return ([decode(value) if decode else value for decode, value in zip(decoders, row, strict=True)] for row in rows)


def restore(folders: Sequence[Path], database: Database, default_shards: int, migrate: MigrateTables) -> dict[str, int]:
    """Load backups into a database that has no archive, in one transaction. They are left as they are."""
    found = _shards_in(folders)
    counts = {backup.shard_count(folder) for folder in found.values()} - {None}
    if len(counts) > 1:
        raise InvalidInput("these backups are of stores with different numbers of shards")
    if max(found) >= (count := next(iter(counts), None) or default_shards):
        raise InvalidInput(f"{found[max(found)]} cannot be of a store with {count} shards")
    schema.migrate(database)
    events = 0
    with database.transaction() as link:
        link.rows("LOCK memfold.store IN EXCLUSIVE MODE")  # A worker that starts now waits for the shards.
        if schema.shard_count(link):
            raise InvalidInput(f"{database.name} already holds an archive; a restore never overwrites")
        schema.add_shards(link, [os.urandom(12).hex() for _ in range(count)])
        for number, folder in found.items():
            events += _from_folder(folder, link, number, migrate)
        for table in ("segments", "payloads", "items", *_ALIKE):
            link.rows(f"ANALYZE memfold.{table}")
    return {"shards": len(found), "events": events, "bytes": database.rows(schema.SIZE)[0][0]}


def _shards_in(folders: Sequence[Path]) -> Mapping[int, Path]:
    found: dict[int, Path] = {}
    for folder in folders:
        named = {
            file.parent.name.removeprefix("shard-"): file.parent for file in folder.glob(f"shard-*/{backup.ARCHIVE}")
        }
        if not (shards := {int(name): path for name, path in named.items() if name.isdecimal()}):
            raise InvalidInput(f"{folder} holds no archive; name the folder that `memfold backup` made")
        for number in sorted(shards.keys() & found.keys()):
            raise InvalidInput(f"{found[number]} and {shards[number]} are both shard {number}")
        found |= shards
    return found


def _from_folder(folder: Path, link: Link, shard: int, migrate: MigrateTables) -> int:
    """Through a copy, in which an older format is migrated. Returns the number of events."""
    try:
        with tempfile.TemporaryDirectory(prefix="memfold-restore-") as scratch:
            backup.copy_file(folder / backup.ARCHIVE, file := Path(scratch, backup.ARCHIVE))
            events = backup.finish(file, folder)
            with closing(SqliteArchive(file, durable=False, migrate=migrate)) as archive:
                sql = "UPDATE memfold.shards SET identity = %s, head = %s WHERE number = %s"
                link.rows(sql, archive.identity, archive.head, shard)
            with closing(sqlite3.connect(file)) as db:
                _from_file(db, link, shard)
            return events
    except (OSError, sqlite3.Error, StoreError) as error:
        raise StoreError(f"cannot restore {folder}: {error}") from None


def _from_file(db: sqlite3.Connection, link: Link, shard: int) -> None:
    def copy(bulk: Bulk, sql: str) -> None:
        for rows in batches.split(db.execute(sql), _weight):
            link.send([bulk.of(shard, rows)])

    copy(Bulk.insert("segments", (*_SEGMENT, "stored")), f"SELECT {', '.join(_SEGMENT)}, length(data) FROM segments")
    shared = "SELECT scope_id, hash, count, data FROM payloads JOIN payload_uses USING (scope_id, hash)"
    copy(Bulk.insert("payloads", ("scope_id", "hash", "uses", "data")), shared)
    for shelf in _SHELVES:
        copy(PUT, f"SELECT scope_id, '{shelf}', {', '.join(Item.__struct_fields__)} FROM {shelf}")
    for table, columns in _ALIKE.items():
        copy(Bulk.insert(table, columns), f"SELECT {', '.join(columns)} FROM {table}")
    copy(Bulk.insert("notes", ("name", "value")), f"SELECT key, value FROM _meta WHERE key NOT IN {_OF_THE_FILE}")
    last = dict(db.execute("SELECT name, seq FROM sqlite_sequence"))
    ((incident,),) = db.execute("SELECT coalesce(max(id), 0) FROM incidents")
    sql = f"UPDATE memfold.counters SET ({', '.join(_COUNTERS)}, incident) = (%s, %s, %s, %s, %s) WHERE shard = %s"
    link.rows(sql, *(last.get(f"{name}s", 0) for name in _COUNTERS), incident, shard)


def _weight(row: Sequence[Any]) -> int:
    return batches.BATCH_BYTES // _ROWS + sum(len(value) for value in row if isinstance(value, bytes))
