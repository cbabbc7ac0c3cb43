"""The table of statements. Each has a place in the scope's order, and a subject that its repeats share."""

import struct
from typing import Any

from msgspec import Struct

from memfold.engine import codec
from memfold.engine.events import fingerprint
from memfold.engine.fold.projection import Fold
from memfold.projections.reading.statement import ENDING, Statement
from memfold.projections.text import dedup

SCHEMA = """
    CREATE TABLE statements (
        scope_id INTEGER, place BLOB, id TEXT, sentence TEXT, session TEXT, event TEXT, position INTEGER,
        chunk INTEGER, wording TEXT, own_key TEXT, hearsay INTEGER, weight REAL, text TEXT, data BLOB,
        key TEXT, subject TEXT, ended_by BLOB, own_wording TEXT, by_model INTEGER, batch INTEGER,
        UNIQUE (scope_id, place));
    CREATE INDEX statements_by_id ON statements (scope_id, id);
    CREATE INDEX statements_by_sentence ON statements (scope_id, sentence) WHERE sentence != '';
    CREATE INDEX statements_by_event ON statements (scope_id, session, position);
    CREATE INDEX statements_that_ended ON statements (scope_id, event) WHERE ended_by != x'ff';
    CREATE INDEX statements_by_wording ON statements (scope_id, wording, place);
    CREATE INDEX statements_by_fact ON statements (scope_id, subject, ended_by, place, weight);
    CREATE INDEX statements_by_own_wording ON statements (scope_id, own_wording, wording);
    CREATE INDEX statements_by_batch ON statements (scope_id, batch) WHERE batch NOT NULL;
    CREATE TABLE repeats (
        scope_id INTEGER, place BLOB, id TEXT, wording TEXT, PRIMARY KEY (scope_id, place, id)) WITHOUT ROWID;
    CREATE INDEX repeats_by_id ON repeats (scope_id, id, wording);
    CREATE INDEX repeats_by_wording ON repeats (scope_id, wording, id);
    CREATE TABLE marks (
        scope_id INTEGER, id TEXT, kind TEXT, value, seq INTEGER, PRIMARY KEY (scope_id, id, kind, value)
    ) WITHOUT ROWID;
    CREATE INDEX marks_by_kind ON marks (scope_id, kind, seq)
"""
"""A mark is what an event did to the statement `id`, which may come or go apart from it: see `marks`."""

OPEN = b"\xff"
"""Sorts after every place. It is the `ended_by` of a statement that has not ended."""
SECRET = "\n"
"""How the key starts under which the same words about different secrets replace each other. No user's key does."""
_PLACE = struct.Struct(">QQH")
_EPOCH = 1 << 63


def place_of(time: int, seq: int, rank: int) -> bytes:
    """Statements are in order of their events' own times, then of the log, then of their `rank` in one event."""
    return _PLACE.pack(time + _EPOCH, seq, rank)


def time_of(place: bytes) -> int:
    return int(_PLACE.unpack(place)[0]) - _EPOCH


class Placed(Struct):
    """A statement with what the log knows of its event. Retention keeps these, so the fields only grow."""

    seq: int
    rank: int
    logged: int
    position: int
    chunk: int | None
    """If a model found it, the position at which its chunk starts."""
    statement: Statement
    meta: dict[str, Any] = {}
    judged: bool = False
    """A model has read its chunk, so what it ends is for the model to say."""
    rejected: bool = False
    repeats: tuple[str, ...] = ()
    """The ids of the statements that, by a model's verdict, it says again in other words."""
    batch: int | None = None
    """If `remember` stated it, the batch in which it waits for that verdict."""

    @property
    def place(self) -> bytes:
        return place_of(self.statement.time, self.seq, self.rank)

    @property
    def own_key(self) -> str | None:
        statement = self.statement
        key = "" if statement.origin == "pattern" else (statement.key or "").strip()
        if not key and statement.hidden:
            return SECRET + dedup.exact(statement.text)
        return (key if statement.kind == "artifact" else key.casefold()) or None

    @property
    def wording(self) -> str | None:
        """What its repeats share. None for one that can make no fact."""
        statement = self.statement
        if self.rejected or (statement.kind == ENDING and not statement.change):
            return None
        return dedup.wording(statement.restates or statement.text) + statement.hidden


class Stored(Struct):
    """A row. Statements with the same `subject` and `ended_by` make one fact, and one with no subject makes none."""

    placed: Placed
    place: bytes
    wording: str | None
    """Its own, or the one that it shares with those that a model has judged to say the same."""
    key: str | None
    """Its own, or that under which its words were stated."""
    subject: str | None
    ended_by: bytes

    @property
    def statement(self) -> Statement:
        return self.placed.statement


def select(fold: Fold, where: str, *parameters: object) -> list[Stored]:
    sql = f"SELECT data, place, wording, key, subject, ended_by FROM statements WHERE scope_id = ? AND {where}"
    return [Stored(codec.thaw(data, Placed), *rest) for data, *rest in fold.db.run(sql, (fold.scope_id, *parameters))]


def at(fold: Fold, place: bytes) -> Stored | None:
    return next(iter(select(fold, "place = ?", place)), None)


def of_fact(fold: Fold, subject: str, ended_by: bytes, order: str = "place", most: int = -1) -> list[Stored]:
    return select(fold, f"subject = ? AND ended_by = ? ORDER BY {order} LIMIT ?", subject, ended_by, most)


def insert(fold: Fold, placed: Placed) -> Stored:
    """With no subject yet: `give_subjects` does that."""
    said, row = placed.statement, Stored(placed, placed.place, placed.wording, None, None, OPEN)
    where = (said.source.session, said.source.id, placed.position, placed.chunk)
    what = (row.wording, placed.own_key, said.origin == "hearsay", said.importance + 2 * said.pinned, said.text)
    rest = (codec.freeze(placed), None, None, OPEN, row.wording, said.origin in ("model", "hearsay"), placed.batch)
    values = (fold.scope_id, row.place, said.id, said.sentence, *where, *what, *rest)
    fold.db.run(f"INSERT INTO statements VALUES ({', '.join('?' * len(values))})", values)
    for id in placed.repeats if row.wording else ():
        fold.db.run("REPLACE INTO repeats VALUES (?, ?, ?, ?)", (fold.scope_id, row.place, id, row.wording))
    return row


def delete(fold: Fold, place: bytes) -> None:
    fold.db.run("DELETE FROM statements WHERE scope_id = ? AND place = ?", (fold.scope_id, place))
    fold.db.run("DELETE FROM repeats WHERE scope_id = ? AND place = ?", (fold.scope_id, place))


def give_subjects(fold: Fold, wording: str) -> list[tuple[Stored, Stored]]:
    """Bring the statements with one wording up to date. Returns those that changed, as they were and as they are.

    One with no key takes that of the first that has one, so that it is replaced with it. Hearsay that repeats
    something is most likely the agent saying what it was reminded of, and gets no subject. Among statements that
    were judged to be one, the keys that a model chose give way: to a program's, or else to the first.
    """
    alike, scope = "FROM statements WHERE scope_id = ?1 AND wording = ?2", fold.scope_id
    first = fold.db.value(f"SELECT min(place) {alike}", scope, wording)
    counts = "(NOT hearsay OR place = ?3)"
    merged = bool(fold.db.value(f"SELECT 1 {alike} AND own_wording != ?2", scope, wording))
    keyed = f"SELECT own_key {alike} AND own_key NOT NULL AND {counts} ORDER BY by_model AND ?4, place"
    shared = fold.db.value(keyed, scope, wording, first, merged)
    key = "iif(own_key IS NULL OR by_model AND ?5, ?4, own_key)"
    stale = f"wording = ?2 AND (subject NOT NULL != {counts} OR key IS NOT iif({counts}, {key}, NULL))"
    changed = []
    for old in select(fold, stale, wording, first, shared, merged):
        new = Stored(old.placed, old.place, wording, None, None, old.ended_by)
        if old.statement.origin != "hearsay" or old.place == first:
            gives_way = merged and old.statement.origin in ("model", "hearsay")
            new.key = shared if gives_way else old.placed.own_key or shared
            new.subject = fingerprint(new.key or "", wording).hex()
        sql = "UPDATE statements SET key = ?, subject = ? WHERE scope_id = ? AND place = ?"
        fold.db.run(sql, (new.key, new.subject, scope, new.place))
        changed.append((old, new))
    return changed


def marks(fold: Fold, id: str, kind: str) -> list[tuple[Any, int]]:
    """The value and seq of each. A use or an eviction has its log time, and an inheritance the id that is ended."""
    sql = "SELECT value, seq FROM marks WHERE scope_id = ? AND id = ? AND kind = ?"
    return fold.db.run(sql, (fold.scope_id, id, kind)).fetchall()


def mark(fold: Fold, id: str, kind: str, value: object, *, only: bool = True) -> None:
    """With `only`, it replaces the earlier marks of its kind."""
    if only:
        fold.db.run("DELETE FROM marks WHERE scope_id = ? AND id = ? AND kind = ?", (fold.scope_id, id, kind))
    fold.db.run("REPLACE INTO marks VALUES (?, ?, ?, ?, ?)", (fold.scope_id, id, kind, value, fold.seq))
