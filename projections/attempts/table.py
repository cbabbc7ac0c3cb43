"""The table of tool calls: a row for each, and one for each step of a command line that has several."""

from typing import Any

import msgspec
from msgspec import Struct

from memfold.engine.events import Source
from memfold.engine.fold.projection import Fold
from memfold.engine.times import NEVER
from memfold.projections.reading.calls import Action

SCHEMA = """
    CREATE TABLE attempts (
        scope_id INTEGER, seq INTEGER, rank INTEGER, session TEXT, position INTEGER, event TEXT, call TEXT,
        time INTEGER, logged INTEGER, expires INTEGER, step INTEGER, habit TEXT, action BLOB, arguments TEXT,
        answered INTEGER, result TEXT, failed INTEGER, kind TEXT, error TEXT, key TEXT, family TEXT, origin TEXT,
        PRIMARY KEY (scope_id, seq, rank));
    CREATE INDEX attempts_by_session ON attempts (scope_id, session, position);
    CREATE INDEX attempts_by_key ON attempts (scope_id, key, failed, time);
    CREATE INDEX attempts_by_family ON attempts (scope_id, family, failed, time);
    CREATE INDEX attempts_by_origin ON attempts (scope_id, origin, failed, time);
    CREATE INDEX attempts_by_expiry ON attempts (scope_id, expires);
    CREATE INDEX attempts_waiting ON attempts (scope_id, session, call) WHERE answered IS NULL;
    CREATE INDEX attempts_by_result ON attempts (scope_id, session, result) WHERE failed = 1;
    CREATE INDEX attempts_failed ON attempts (scope_id, time) WHERE failed = 1;
    CREATE INDEX attempts_habitual ON attempts (scope_id, time, habit, session, key, failed)
        WHERE failed = 0 AND habit NOT NULL
"""
NEWEST_FIRST, OLDEST_FIRST = "ORDER BY time DESC, seq DESC, rank DESC", "ORDER BY time, seq, rank"
_ACTION = msgspec.msgpack.Decoder(Action)


class Row(Struct):
    """A call in the `event` at `position`, and its `result` at the position `answered`. Retention keeps these.

    `failed` is None while it waits, or if it was never tried. A `step` is a part of the row before it.
    `habit` is what it is counted under in "how things are done here", if it could belong there.
    """

    seq: int
    rank: int
    session: str
    position: int
    event: str
    call: str
    time: int
    logged: int
    expires: int
    step: int
    habit: str | None
    action: Action
    arguments: str
    answered: int | None = None
    result: str = ""
    failed: int | None = None
    kind: str = ""
    error: str = ""

    @property
    def order(self) -> tuple[int, int, int]:
        return self.time, self.seq, self.rank

    @property
    def sources(self) -> list[Source]:
        return [Source(self.session, self.result), Source(self.session, self.event)]


_COLUMNS = ", ".join(Row.__struct_fields__)
_AT = Row.__struct_fields__.index("action")


def write(fold: Fold, rows: list[Row]) -> None:
    """One that is there already only takes its result."""
    marks = ", ".join("?" * (len(Row.__struct_fields__) + 4))
    sql = f"""INSERT INTO attempts VALUES ({marks}) ON CONFLICT DO UPDATE SET (answered, result, failed, kind, error)
        = (excluded.answered, excluded.result, excluded.failed, excluded.kind, excluded.error)"""
    fold.db.run_many(sql, (_values(fold, row) for row in rows))


def _values(fold: Fold, row: Row) -> list[Any]:
    values, action = list(msgspec.structs.astuple(row)), row.action
    values[_AT] = msgspec.msgpack.encode(action)
    return [fold.scope_id, *values, action.key, action.family, action.origin]


def select(fold: Fold, where: str, *parameters: Any, index: str = "") -> list[Row]:
    """`index` is named where SQLite would else read the whole scope to save a sort."""
    source = f"attempts INDEXED BY attempts_{index}" if index else "attempts"
    rows = []
    for found in fold.db.run(
        f"SELECT {_COLUMNS} FROM {source} WHERE scope_id = ? AND {where}", (fold.scope_id, *parameters)
    ):
        values = list(found)
        values[_AT] = _ACTION.decode(values[_AT])
        rows.append(Row(*values))
    return rows


def latest(fold: Fold, column: str, value: str, *, failed: bool, most: int = 1, before: int = NEVER) -> list[Row]:
    """Of the calls with that key, family or origin that were logged `before` then. The newest leads."""
    where = f"{column} = ? AND failed = ? AND logged < ? {NEWEST_FIRST} LIMIT ?"
    return select(fold, where, value, failed, before, most, index=f"by_{column}")


def at(fold: Fold, seq: int, rank: int) -> Row | None:
    return next(iter(select(fold, "seq = ? AND rank = ?", seq, rank)), None)
