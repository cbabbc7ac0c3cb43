"""The rows that a user's projection had at a scope's retention horizon. No fold can make them again."""

from typing import Any

from memfold.engine import codec
from memfold.engine.archive.interface import Archive, Item
from memfold.engine.fold.file import BOOKKEEPING, tables
from memfold.engine.fold.projection import Projection
from memfold.engine.sqlite.database import Database


def _owner(projection: Projection) -> str:
    """The name that a projection's rows are kept under. It has the version, since the next one cannot use them."""
    return f"{projection.name} {projection.version}"


def _tables(db: Database) -> list[str]:
    return [table for table in tables(db) if table not in BOOKKEEPING]


def _columns(db: Database, table: str) -> list[str]:
    """Without an id that SQLite assigns: it is shared by all scopes, so it may be taken when the rows come back."""
    columns = db.table(table).columns
    key = [column for column in columns if column.is_pk]
    assigned = len(key) == 1 and key[0].type.upper() == "INTEGER" and key[0].name != "scope_id"
    return [column.name for column in columns if not (assigned and column.is_pk)]


def _listed(columns: list[str]) -> str:
    return ", ".join(f'"{name}"' for name in columns)


def take(scope_id: int, projection: Projection, db: Database) -> list[Item]:
    items, owner = [], _owner(projection)
    for table in _tables(db):
        columns = _columns(db, table)
        if rows := db.run(f'SELECT {_listed(columns)} FROM "{table}" WHERE scope_id = ?', (scope_id,)).fetchall():
            items.append(Item(f"{owner}/{table}", codec.freeze((columns, rows)), owner=owner))
    return items


def load(archive: Archive, scope_id: int, projection: Projection, db: Database) -> None:
    """A view with no snapshot of its own starts empty at the horizon."""
    keys = {f"{_owner(projection)}/{table}": table for table in _tables(db)}
    for key, item in archive.get("snapshots", scope_id, keys).items():
        stored, rows = codec.thaw(item.data, tuple[list[str], list[list[Any]]])
        if columns := [name for name in _columns(db, keys[key]) if name in stored]:
            places = [stored.index(name) for name in columns]
            insert = f'INSERT INTO "{keys[key]}" ({_listed(columns)}) VALUES ({", ".join("?" * len(columns))})'
            db.run_many(insert, ([row[place] for place in places] for row in rows))
