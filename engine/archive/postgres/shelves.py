"""The items of a shard's scopes, all shelves in one table."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, get_args

from msgspec.structs import astuple

from memfold.engine.archive.interface import COUNTED, Item, Shelf
from memfold.engine.archive.postgres.catalogue import Catalogue
from memfold.engine.archive.postgres.recent import Recent
from memfold.engine.archive.postgres.tables import Bulk, hashed, stored, text
from memfold.engine.archive.postgres.writer import Writer

_ON_SHELF = "FROM memfold.items WHERE shard = %s AND scope_id = %s AND shelf = %s"
_ITEMS = f"SELECT {', '.join(Item.__struct_fields__)} {_ON_SHELF}"
_WITH_KEYS = "sha256(key) = ANY (%b::bytea[])"
_OF_SESSION = "sha256(session) = %s AND session != ''"
PUT = Bulk.insert("items", ["scope_id", "shelf", *Item.__struct_fields__], replacing="scope_id, shelf, sha256(key)")
_USED = """
SELECT name FROM (SELECT %s, %s) own (number, id), unnest(%b::bytea[]) name, LATERAL (
    SELECT FROM memfold.items WHERE shard = number AND scope_id = id AND shelf = name ORDER BY seq LIMIT 1) found"""
_NAMES = [stored(shelf) for shelf in get_args(Shelf)]
_LARGEST_KEPT = 64 * 1024
"""A larger item, such as a piece of a checkpoint, would push out many that are read more often."""


def _item(row: Sequence[Any]) -> Item:
    key, data, session, position, seq, owner, sources = row
    return Item(text(key), data, text(session), position, seq, text(owner), sources)


class Shelves:
    def __init__(self, writer: Writer, catalogue: Catalogue, memory: int) -> None:
        self._writer, self._catalogue = writer, catalogue
        self._items = Recent[tuple[str, int, str], Item | None](memory)
        self._used = Recent[int, set[str]](memory // 4)
        """The shelves on which a scope may have items. Most are empty, and are asked all the same."""

    def forget(self) -> None:
        self._items.clear()
        self._used.clear()

    def begin(self, scope_id: int) -> None:
        self._used.put(scope_id, set())

    def _read(self, sql: str, shelf: Shelf, scope_id: int, *parameters: Any) -> list[Any]:
        if (used := self._used.get(scope_id)) is None:
            used = self._used.put(scope_id, {text(name) for (name,) in self._writer.read(_USED, scope_id, _NAMES)})
        return self._writer.read(sql, scope_id, stored(shelf), *parameters) if shelf in used else []

    def _remember(self, shelf: Shelf, scope_id: int, key: str, item: Item | None) -> None:
        size = len(key) + (len(item.data) + len(item.sources or b"") if item else 0)
        if size <= _LARGEST_KEPT:
            self._items.put((shelf, scope_id, key), item, size)
        else:
            self._items.drop((shelf, scope_id, key))

    def get(self, shelf: Shelf, scope_id: int, keys: Collection[str]) -> dict[str, Item]:
        found = {key: item for key in keys if (item := self._items.get((shelf, scope_id, key)))}
        if unknown := [key for key in keys if (shelf, scope_id, key) not in self._items]:
            rows = self._read(f"{_ITEMS} AND {_WITH_KEYS}", shelf, scope_id, list(map(hashed, unknown)))
            found |= {item.key: item for item in map(_item, rows)}
            for key in unknown:
                self._remember(shelf, scope_id, key, found.get(key))
        return found

    def put(self, shelf: Shelf, scope_id: int, items: Iterable[Item]) -> None:
        latest = {item.key: item for item in items}
        if shelf in COUNTED and latest:
            before = sum(len(item.data) for item in self.get(shelf, scope_id, latest).values())
            self._catalogue.grow(scope_id, stored=sum(len(item.data) for item in latest.values()) - before)
        for key, item in latest.items():
            self._writer.later(PUT, (shelf, scope_id, key), (scope_id, shelf, *astuple(item)), len(item.data))
            self._remember(shelf, scope_id, key, item)
        if latest and (used := self._used.get(scope_id)) is not None:
            used.add(shelf)

    def items(self, shelf: Shelf, scope_id: int, session: str | None, since: int) -> list[Item]:
        if session:
            found = self._read(f"{_ITEMS} AND {_OF_SESSION} AND seq + 0 >= %s", shelf, scope_id, hashed(session), since)
        else:
            sql = f"{_ITEMS} AND seq >= %s AND (%s OR session = '')"
            found = self._read(sql, shelf, scope_id, since, session is None)
        return sorted(map(_item, found), key=lambda item: (item.seq, item.position, item.key))

    def keys(self, shelf: Shelf, scope_id: int) -> list[str]:
        return [text(key) for (key,) in self._read(f"SELECT key {_ON_SHELF} ORDER BY key", shelf, scope_id)]

    def sessions(self, shelf: Shelf, scope_id: int) -> set[str]:
        sql = f"SELECT DISTINCT session {_ON_SHELF} AND session != ''"
        return {text(session) for (session,) in self._read(sql, shelf, scope_id)}

    def count(self, shelf: Shelf, scope_id: int) -> int:
        return sum(count for (count,) in self._read(f"SELECT count(*) {_ON_SHELF}", shelf, scope_id))

    def delete(self, shelf: Shelf, scope_id: int, keys: Iterable[str]) -> None:
        if hashes := list(map(hashed, keys)):
            self._delete(scope_id, f"shelf = %s AND {_WITH_KEYS}", stored(shelf), hashes)

    def delete_session(self, scope_id: int, session: str) -> None:
        self._delete(scope_id, _OF_SESSION, hashed(session))

    def _delete(self, scope_id: int, condition: str, *parameters: Any) -> None:
        sql = f"DELETE FROM memfold.items WHERE shard = %s AND scope_id = %s AND {condition}"
        gone = self._writer.write(f"{sql} RETURNING shelf, key, length(data)", scope_id, *parameters)
        for shelf, key, _ in gone:
            self._items.drop((text(shelf), scope_id, text(key)))
        if size := sum(size for shelf, _, size in gone if text(shelf) in COUNTED):
            self._catalogue.grow(scope_id, stored=-size)
