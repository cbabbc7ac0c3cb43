"""Writing many rows of a table with one statement, and how text is stored."""

from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import Any

from memfold.engine.archive.postgres.database import Statement

_BYTES = {"tenant", "name", "policy", "bookmarks", "value", "hash", "digest", "data", "shelf", "key", "session"}
_BYTES |= {"owner", "sources", "kind", "detail"}
"""The columns that are not whole numbers."""


def stored(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def text(value: bytes) -> str:
    return value.decode(errors="surrogatepass")


def hashed(text: str) -> bytes:
    """What an index has of it."""
    return sha256(stored(text)).digest()


def given(columns: Sequence[str]) -> str:
    """A relation of that name, made of one array for each column."""
    arrays = ", ".join(f"%b::{'bytea' if column in _BYTES else 'bigint'}[]" for column in columns)
    return f"unnest({arrays}) given ({', '.join(columns)})"


def arrays(rows: Iterable[Sequence[Any]]) -> list[list[Any]]:
    """The parameters of `given`."""
    return [list(map(stored, column) if isinstance(column[0], str) else column) for column in zip(*rows, strict=True)]


class Bulk:
    """A statement whose parameters are a shard's number and those of `given`."""

    def __init__(self, sql: str) -> None:
        self._sql = sql

    @staticmethod
    def insert(table: str, columns: Sequence[str], *, replacing: str = "", then: str = "") -> "Bulk":
        """`replacing` is the key, after the shard, by which a row takes the place of another."""
        sql = f"INSERT INTO memfold.{table} (shard, {', '.join(columns)}) SELECT %s, * FROM {given(columns)} {then}"
        if replacing:
            assignments = ", ".join(f"{column} = excluded.{column}" for column in columns)
            sql += f"ON CONFLICT (shard, {replacing}) DO UPDATE SET {assignments}"
        return Bulk(sql)

    def of(self, shard: int, rows: Iterable[Sequence[Any]]) -> Statement:
        return self._sql, (shard, *arrays(rows))
