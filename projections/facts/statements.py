"""Statements: what was said, by whom and when. Facts are made from them, and can be made again."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from msgspec import Struct, structs

from memfold.engine import codec
from memfold.engine.events import Source, fingerprint
from memfold.engine.fold.projection import Fold
from memfold.engine.times import NEVER
from memfold.projections.text import dedup, senses

REMEMBER = "memfold.remember"
WITHDRAW = "memfold.withdraw"
USED = "memfold.used"
EVICT = "memfold.evict"
EXPIRED = "expired"
FORGET_FACT = "memfold.forget_fact"
FOUND = "memfold.found"
"""Emitted with a `Found` whenever a chunk's answer comes or goes."""

ENDING, CHANGE, REJECTION = "ending", "change", "rejection"
"""Kinds of statement. A CHANGE makes a fact only if it ends or doubts one, whose kind it then takes."""

SCHEMA = """
    CREATE TABLE statements (
        scope_id INTEGER, seq INTEGER, rank INTEGER, id TEXT, logged INTEGER, session TEXT, position INTEGER,
        chunk INTEGER, key TEXT, hash TEXT, likeness TEXT, fact TEXT, data BLOB, meta TEXT,
        UNIQUE (scope_id, seq, rank));
    CREATE INDEX statements_by_id ON statements (scope_id, id);
    CREATE INDEX statements_by_fact ON statements (scope_id, fact);
    CREATE INDEX statements_by_place ON statements (scope_id, session, position);
    CREATE INDEX statements_by_key ON statements (scope_id, key) WHERE key IS NOT NULL;
    CREATE INDEX statements_by_hash ON statements (scope_id, hash);
    CREATE INDEX statements_by_likeness ON statements (scope_id, likeness);
    CREATE TABLE labels (
        scope_id INTEGER, label TEXT, seq INTEGER, rank INTEGER, PRIMARY KEY (scope_id, label, seq, rank)
    ) WITHOUT ROWID;
    CREATE TABLE marks (
        scope_id INTEGER, about TEXT, seq INTEGER, logged INTEGER, kind TEXT, PRIMARY KEY (scope_id, about, seq)
    ) WITHOUT ROWID;
    CREATE INDEX marks_by_seq ON marks (scope_id, seq)
"""

Link = tuple[str, object]
"""A column of `statements`, or "label", and a value. Statements that share one may bear on each other."""

ABOUT, CHANGES, ENDS, FROM, ENDS_LINE = "about ", "changes ", "ends ", "from ", "ends line "
"""How labels begin. A statement and those that may end it find each other by them."""


class Statement(Struct, frozen=True, array_like=True):
    """`hearsay` is what the model found in the assistant's or a tool's words. Archives hold it, so it only grows.

    It `ends` the facts of those statements, and the summary `line` with that source and hash. An ENDING
    makes no fact, unless it only casts doubt on one.
    A REJECTION says that the statements it `ends` never held. With `change`, its own words say
    that something has changed, and it ends whatever earlier statement it is about.
    """

    text: str
    kind: str
    key: str | None
    importance: float
    source: Source
    time: int
    origin: Literal["remember", "record", "pattern", "model", "hearsay"]
    uncertain: bool = False
    sensitive: bool = False
    hidden: str = ""
    speaker: str = ""
    pinned: bool = False
    ends: tuple[str, ...] = ()
    line: tuple[Source, str] | None = None
    change: Literal["", "weak", "strong"] = ""

    @property
    def id(self) -> str:
        """A fact has that of its first statement."""
        return fingerprint(self.source.session, self.source.id, self.text).hex()

    @property
    def subject(self) -> str | None:
        key = (self.key or "").strip()
        return (key if self.kind == "artifact" else key.casefold()) or None

    @property
    def words(self) -> str:
        """Its text, less the speaker's name."""
        return self.text.removeprefix(f"{self.speaker}: ") if self.speaker else self.text

    @property
    def topics(self) -> frozenset[str]:
        """None for what no change of mind can end: a record, or a plain fact that a program stored."""
        fixed = self.origin == "record" or (self.origin == "remember" and self.kind not in ("rule", "preference"))
        return frozenset() if fixed or self.kind in ("artifact", REJECTION) else senses.topics(self.words)

    def by_topic(self, as_said: str, as_change: str) -> set[str]:
        """Its topics under two prefixes: one as something said of them, and one if it is a change of mind."""
        starts = [as_said] if self.kind != ENDING or self.change else []
        if self.change:
            starts.append(as_change)
        return {start + topic for start in starts for topic in self.topics}

    @property
    def labels(self) -> set[str]:
        labels = self.by_topic(as_said=ABOUT, as_change=CHANGES) | {ENDS + id for id in self.ends}
        return labels | {FROM + label_of(self.source)} | ({ENDS_LINE + label_of(*self.line)} if self.line else set())


def label_of(source: Source, text: str = "") -> str:
    return fingerprint(source.session, source.id, text).hex()


class Found(Struct):
    """All that the model has found in the chunk of a session that starts at this position."""

    session: str
    chunk: int
    statements: list[Statement]


class Said(Struct):
    """A statement in its place: that of its event, where it has a `rank`. `chunk` is set if the model found it."""

    seq: int
    rank: int
    logged: int
    position: int
    chunk: int | None
    statement: Statement
    hash: str = ""
    likeness: str = ""
    fact: str | None = None
    meta: dict[str, Any] = {}
    """Its event's."""

    def __post_init__(self) -> None:
        self.hash = self.hash or dedup.exact(self.statement.text) + self.statement.hidden
        self.likeness = self.likeness or dedup.likeness(self.statement.text)

    @property
    def place(self) -> tuple[int, int]:
        return self.seq, self.rank

    @property
    def links(self) -> set[Link]:
        links: set[Link] = {("seq", self.seq), ("hash", self.hash), ("likeness", self.likeness)}
        statement = self.statement
        # The reverse of its own labels: what is said links to changes of mind, and they to what was said.
        links |= {("label", label) for label in statement.by_topic(as_said=CHANGES, as_change=ABOUT)}
        links |= {("label", ENDS + statement.id), *(("id", id) for id in statement.ends)}
        return links | {("key", subject)} if (subject := statement.subject) else links


class Mark(Struct):
    """What befell the fact with the id `about`. `kind` is that of the event, or EXPIRED by the time `logged`."""

    about: str
    seq: int
    logged: int
    kind: str


def select(fold: Fold, where: str, *parameters: object) -> list[Said]:
    sql = "SELECT seq, rank, logged, position, chunk, data, hash, likeness, fact, meta FROM statements"
    found = fold.db.run(f"{sql} WHERE scope_id = ? AND {where}", (fold.scope_id, *parameters))
    return [
        Said(seq, rank, logged, position, chunk, codec.thaw(data, Statement), hash, likeness, fact, json.loads(meta))
        for seq, rank, logged, position, chunk, data, hash, likeness, fact, meta in found
    ]


def at(fold: Fold, place: tuple[int, int]) -> Said | None:
    return next(iter(select(fold, "seq = ? AND rank = ?", *place)), None)


def labelled(fold: Fold, label: object, before: int = NEVER, most: int = -1) -> list[Said]:
    """The newest that bear it, of those whose seq is below `before`."""
    return with_any_label(fold, [label], before, most)


def with_any_label(fold: Fold, labels: Iterable[object], before: int, most: int) -> list[Said]:
    """What `labelled` gives for each. A statement that bears several is read once."""
    sql = "SELECT seq, rank FROM labels WHERE scope_id = ? AND label = ? AND seq < ? ORDER BY 1 DESC, 2 DESC LIMIT ?"
    places = dict.fromkeys(
        place for label in labels for place in fold.db.run(sql, (fold.scope_id, label, before, most))
    )
    return [said for place in places if (said := at(fold, place))]


def _label_rows(fold: Fold, found: list[Said]) -> list[tuple[int, str, int, int]]:
    return [(fold.scope_id, label, *said.place) for said in found for label in said.statement.labels]


def insert(fold: Fold, said: Said) -> None:
    statement = said.statement
    fold.db.run_many("INSERT INTO labels VALUES (?, ?, ?, ?)", _label_rows(fold, [said]))
    place = (fold.scope_id, *said.place, statement.id, said.logged, statement.source.session, said.position)
    row = (*place, said.chunk, statement.subject, said.hash, said.likeness, None, codec.freeze(statement))
    meta = json.dumps(said.meta, ensure_ascii=False)
    fold.db.run("INSERT INTO statements VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", (*row, meta))


def delete(fold: Fold, found: list[Said]) -> None:
    sql = "DELETE FROM statements WHERE scope_id = ? AND seq = ? AND rank = ?"
    fold.db.run_many(sql, [(fold.scope_id, *said.place) for said in found])
    sql = "DELETE FROM labels WHERE scope_id = ? AND label = ? AND seq = ? AND rank = ?"
    fold.db.run_many(sql, _label_rows(fold, found))


def assign(fold: Fold, fact: str | None, places: Iterable[tuple[int, int]]) -> None:
    sql = "UPDATE statements SET fact = ? WHERE scope_id = ? AND seq = ? AND rank = ?"
    fold.db.run_many(sql, [(fact, fold.scope_id, *place) for place in places])


def relocate(fold: Fold, said: Said) -> bool:
    """Give the statement in its place its position and chunk. False if that is not the same statement."""
    old = at(fold, said.place)
    if not old or (old.statement, old.logged, old.meta) != (said.statement, said.logged, said.meta):
        return False
    sql = "UPDATE statements SET position = ?, chunk = ? WHERE scope_id = ? AND seq = ? AND rank = ?"
    fold.db.run(sql, (said.position, said.chunk, fold.scope_id, *said.place))
    return True


def insert_mark(fold: Fold, mark: Mark) -> None:
    fold.db.run("REPLACE INTO marks VALUES (?, ?, ?, ?, ?)", (fold.scope_id, *structs.astuple(mark)))


def count_from(fold: Fold, seq: int) -> int:
    """How many statements and marks there are from that event on."""
    count = "(SELECT count(*) FROM {} WHERE scope_id = ?1 AND seq >= ?2)"
    return int(fold.db.value(f"SELECT {count.format('statements')} + {count.format('marks')}", fold.scope_id, seq))


def marks_from(fold: Fold, seq: int) -> list[Mark]:
    sql = "SELECT about, seq, logged, kind FROM marks WHERE scope_id = ? AND seq >= ?"
    return [Mark(*row) for row in fold.db.run(sql, (fold.scope_id, seq))]


def marks_about(fold: Fold, names: set[str]) -> list[Mark]:
    sql = "SELECT about, seq, logged, kind FROM marks WHERE scope_id = ? AND about = ?"
    return [Mark(*row) for name in names for row in fold.db.run(sql, (fold.scope_id, name))]


def linked(fold: Fold, links: set[Link]) -> Iterator[Said]:
    """Every statement that those links lead to, however indirectly. No other bears on them."""
    waiting, followed, seen = set(links), set[Link](), set[tuple[int, int]]()
    while waiting:
        followed.add(link := waiting.pop())
        column, value = link
        sql = f"SELECT seq, rank FROM {'labels' if column == 'label' else 'statements'} WHERE scope_id = ?"
        for place in fold.db.run(f"{sql} AND {column} = ?", (fold.scope_id, value)).fetchall():
            if place not in seen and (said := at(fold, place)):
                seen.add(place)
                waiting |= said.links - followed
                yield said
