"""A copy of one scope's rows in a view, kept in the archive. Loading it takes less time than folding its events."""

import os
from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from memfold.engine import codec
from memfold.engine.archive.interface import Archive, Item
from memfold.engine.fold.bookmarks import Bookmarks, Checkpoint
from memfold.engine.fold.file import tables
from memfold.engine.fold.projection import Fold
from memfold.engine.sqlite.database import Database

PIECE_BYTES = 512 * 1024
"""Before compression. A piece is stored, and loaded, in one transaction, for which other scopes wait."""
_ROWS_AT_ONCE = 64


def possible(db: Database) -> bool:
    """Whether this view's rows can be copied out and back with the same meaning.

    They cannot if SQLite assigns their ids, which may be taken by then, or if triggers would fire again.
    """
    if db.triggers or db.value("SELECT 1 FROM pragma_table_list WHERE type = 'virtual'"):
        return False
    keys = ([column for column in db.table(table).columns if column.is_pk] for table in tables(db))
    return not any(len(key) == 1 and key[0].type.upper() == "INTEGER" and key[0].name != "scope_id" for key in keys)


def _columns(db: Database, table: str) -> list[str]:
    return [f'"{name}"' for (name,) in db.run("SELECT name FROM pragma_table_info(?)", (table,))]


def _select(db: Database, table: str) -> str:
    """In the order in which the rows were written, which a query with no ORDER BY may go by."""
    select = f'SELECT {", ".join(_columns(db, table))} FROM "{table}"'
    if db.value("SELECT wr FROM pragma_table_list(?)", table):
        return f"{select} WHERE scope_id = ?"
    return f'{select} WHERE rowid IN (SELECT rowid FROM "{table}" WHERE scope_id = ?) ORDER BY rowid'


def _pieces(db: Database, scope_id: int) -> Iterator[bytes]:
    """The scope's position comes last, so that one which is half loaded counts as not folded at all."""
    parts, size = list[msgspec.Raw](), 0
    for table in sorted(tables(db), key=lambda name: name == "_scopes"):
        found = db.run(_select(db, table), (scope_id,))
        while rows := found.fetchmany(_ROWS_AT_ONCE):
            if size >= PIECE_BYTES:
                yield codec.freeze(parts)
                parts, size = [], 0
            parts.append(msgspec.Raw(msgspec.msgpack.encode((table, rows))))
            size += len(parts[-1])
    yield codec.freeze(parts)


def _unremoved(fold: Fold) -> bool:
    """Whether it is certain that nothing of the scope was removed since `fold` began. Ask it inside `writing`."""
    archive, dealt_with = fold.archive, fold.db.get("removal")
    since = archive.removals(dealt_with).values()
    complete = len(since) == archive.last_removal() - dealt_with
    return complete and all(removal.scope_id != fold.scope_id for removal in since)


def store(fold: Fold, view: str, bookmarks: Bookmarks, length: int, give_up: Callable[[], bool] = bool) -> bool:
    """It replaces the last one once it is whole. False if a removal came between, or it had to `give_up`."""
    archive, scope_id = fold.archive, fold.scope_id
    made = Checkpoint(f"{view} {os.urandom(8).hex()}", length=length)

    def still_valid() -> bool:
        """A removal deletes all pieces, so the first vouches for those that follow."""
        return made.key(0) in archive.keys("checkpoints", scope_id) if made.pieces else _unremoved(fold)

    for data in _pieces(fold.db, scope_id):
        with archive.writing():
            if give_up() or not still_valid():
                return False
            archive.put("checkpoints", scope_id, [Item(made.key(made.pieces), data)])
        made = msgspec.structs.replace(made, pieces=made.pieces + 1)
    with archive.writing():
        if not still_valid():
            return False
        own = [key for key in archive.keys("checkpoints", scope_id) if key.startswith(f"{view} ")]
        archive.delete("checkpoints", scope_id, [key for key in own if not key.startswith(made.name)])
        bookmarks.update(scope_id, checkpoint=made)
    return True


def load(archive: Archive, scope_id: int, key: str, db: Database) -> None:
    """Insert one piece. Raises `LookupError` if a removal has deleted it."""
    if not (item := archive.item("checkpoints", scope_id, key)):
        raise LookupError(key)
    inserts: dict[str, str] = {}
    for table, rows in codec.thaw(item.data, list[tuple[str, list[list[Any]]]]):
        if table not in inserts:
            columns = _columns(db, table)
            inserts[table] = f'INSERT INTO "{table}" ({", ".join(columns)}) VALUES ({", ".join("?" * len(columns))})'
        db.run_many(inserts[table], rows)
