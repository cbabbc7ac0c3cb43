"""A scope's rows at its retention horizon. They are kept in the archive, since no fold can make them again."""

from typing import Any

from memfold.engine import codec
from memfold.engine.archive.sqlite import Archive
from memfold.engine.sqlite.database import Database

BUILT_IN = ""
_POLICIES = "_scopes"


def _columns(db: Database, table: str) -> list[str]:
    """Without an id that SQLite assigns: it is shared by all scopes, so it may be taken when the rows come back."""
    columns = db.table(table).columns
    key = [column for column in columns if column.is_pk]
    assigned = len(key) == 1 and key[0].type.upper() == "INTEGER" and key[0].name != "scope_id"
    return [column.name for column in columns if not (assigned and column.is_pk)]


def _listed(columns: list[str]) -> str:
    return ", ".join(f'"{name}"' for name in columns)


def save(archive: Archive, scope_id: int, view: str, db: Database, tables: list[str]) -> None:
    archive.db.run("DELETE FROM snapshots WHERE scope_id = ? AND view = ?", (scope_id, view))
    for table in tables:
        columns = _columns(db, table)
        if rows := db.run(f'SELECT {_listed(columns)} FROM "{table}" WHERE scope_id = ?', (scope_id,)).fetchall():
            row = (scope_id, view, table, codec.freeze((columns, rows)))
            archive.db.run("INSERT INTO snapshots VALUES (?, ?, ?, ?)", row)


def load(archive: Archive, scope_id: int, view: str, db: Database, tables: list[str]) -> None:
    """A view with no snapshot of its own starts empty at the horizon, under the policy that held there."""
    sql = "SELECT name, data FROM snapshots WHERE scope_id = ? AND view = iif(name = ?, ?, ?)"
    for table, data in archive.db.run(sql, (scope_id, _POLICIES, BUILT_IN, view)):
        stored, rows = codec.thaw(data, tuple[list[str], list[list[Any]]])
        if table in tables and (columns := [name for name in _columns(db, table) if name in stored]):
            places = [stored.index(name) for name in columns]
            insert = f'INSERT INTO "{table}" ({_listed(columns)}) VALUES ({", ".join("?" * len(columns))})'
            db.run_many(insert, ([row[place] for place in places] for row in rows))
