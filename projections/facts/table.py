"""The fact table, and reading it."""

import heapq
import json
from collections.abc import Iterable
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from memfold.engine.events import Source
from memfold.engine.fold.projection import Fold
from memfold.engine.times import NEVER, SKEW, moment
from memfold.projections.facts import statements
from memfold.projections.facts.statements import Stored
from memfold.projections.reading.statement import VITAL, WITHDRAWN
from memfold.projections.results import Fact
from memfold.projections.text.terms import terms

STANDING = ("rule", "preference")

SCHEMA = f"""
    CREATE TABLE facts (
        scope_id INTEGER, id TEXT, tenant TEXT, scope TEXT, session TEXT, kind TEXT, text TEXT, key TEXT,
        importance REAL, uncertain INTEGER, sensitive INTEGER, pinned INTEGER, sources TEXT, meta TEXT, subject TEXT,
        ended_by BLOB, series TEXT, place BLOB, seq INTEGER, created INTEGER, valid_from INTEGER, valid_to INTEGER,
        confirmed INTEGER, stated INTEGER, doubts TEXT, last_used INTEGER, expires INTEGER,
        begins INTEGER AS (iif(valid_from > created + {SKEW}, valid_from, NULL)), UNIQUE (scope_id, subject, ended_by));
    CREATE INDEX facts_by_id ON facts (scope_id, id);
    CREATE INDEX facts_by_key ON facts (scope_id, key, valid_from) WHERE key NOT NULL;
    CREATE INDEX facts_by_expiry ON facts (scope_id, expires, valid_to);
    CREATE INDEX facts_by_end ON facts (scope_id, valid_to, kind);
    CREATE INDEX facts_ahead ON facts (scope_id, begins) WHERE begins NOT NULL;
    CREATE INDEX facts_that_doubt ON facts (scope_id, confirmed) WHERE doubts != ''
"""

_MOST_HOLDING = 200
_MOST_RELATED = 15
_BINDING = f"(pinned OR NOT uncertain AND (importance >= {VITAL} OR kind IN ('rule', 'preference')))"
_ENDER = "FROM statements s WHERE s.scope_id = facts.scope_id AND s.place = facts.ended_by"
_SUCCESSOR = f"""(SELECT (SELECT {{}} FROM facts n WHERE (n.scope_id, n.subject, n.ended_by)
    = (s.scope_id, s.subject, s.ended_by)) {_ENDER})"""
_REASON = f"(SELECT s.text {_ENDER} AND s.session = '' AND s.wording IS NULL AND s.text != '{WITHDRAWN}')"
_HOLDS = f"""kind != 'artifact' AND +expires > ?2 AND +valid_from <= ?3 AND created <= ?4
    AND (coalesce(valid_to > ?3, 1) OR (?4 < {NEVER} AND {_SUCCESSOR.format("n.created > ?4")}))"""
_CURRENT = "+expires > ?1 AND +valid_from <= ?2 AND coalesce(valid_to > ?2, 1)"
_LEAST_WANTED = "valid_to IS NULL, pinned, last_used IS NOT NULL, importance, coalesce(last_used, stated), id"


class Row(Struct, kw_only=True):
    """`id`, `seq` and `created` are those of the statement that was logged first, and `place` that of the earliest."""

    scope_id: int
    id: str
    tenant: str
    scope: str
    session: str
    kind: str
    text: str
    key: str | None
    importance: float
    uncertain: int
    sensitive: int
    pinned: int
    sources: str
    meta: str
    subject: str
    ended_by: bytes
    series: str | None
    """The key under which its versions are numbered."""
    place: bytes
    seq: int
    created: int
    valid_from: int
    valid_to: int | None
    confirmed: int
    """The event time of its latest statement. `stated` is the log time."""
    stated: int
    doubts: str
    """The subjects of earlier facts that it may have replaced. They are shown with it."""
    last_used: int | None = None
    expires: int = NEVER
    """When it lapses."""

    @property
    def cited(self) -> list[Source]:
        return [Source(*pair) for pair in json.loads(self.sources)]

    def fact(self, version: int = 1, replaced_by: str | None = None, reason: str | None = None) -> Fact:
        return Fact(
            id=self.id,
            text=self.text,
            kind=self.kind,
            key=self.key,
            importance=self.importance,
            uncertain=bool(self.uncertain),
            version=version,
            sources=self.cited,
            created_at=moment(self.created),
            valid_from=moment(self.valid_from),
            valid_to=None if self.valid_to is None else moment(self.valid_to),
            last_used_at=None if self.last_used is None else moment(self.last_used),
            expires_at=moment(self.expires) if self.expires < NEVER else None,
            replaced_by=replaced_by,
            pinned=bool(self.pinned),
            meta=json.loads(self.meta),
            reason=reason,
        )


_COLUMNS = ", ".join(Row.__struct_fields__)


def _row(values: Iterable[Any]) -> Row:
    return Row(**dict(zip(Row.__struct_fields__, values, strict=True)))


def rows(fold: Fold, where: str, *parameters: Any) -> list[Row]:
    sql = f"SELECT {_COLUMNS} FROM facts WHERE scope_id = ? AND {where}"
    return list(map(_row, fold.db.run(sql, (fold.scope_id, *parameters))))


def get(fold: Fold, id: str) -> Row | None:
    return next(iter(rows(fold, "id = ? ORDER BY +ended_by DESC, +subject", id)), None)


def of_statement(fold: Fold, row: Stored) -> Row | None:
    return next(iter(rows(fold, "subject = ? AND ended_by = ?", row.subject, row.ended_by)), None)


def successor(fold: Fold, row: Row) -> Row | None:
    """The fact of the statement that ended it."""
    ender = statements.at(fold, row.ended_by)
    return of_statement(fold, ender) if ender else None


def put(fold: Fold, subject: str, ended_by: bytes, row: Row | None) -> set[str]:
    """Replace or delete a fact. Returns its old and new ids, if anything changed."""
    old = rows(fold, "subject = ? AND ended_by = ?", subject, ended_by)
    if old == (new := [row] if row else []):
        return set()
    if row:
        values = astuple(row)
        fold.db.run(f"REPLACE INTO facts ({_COLUMNS}) VALUES ({', '.join('?' * len(values))})", values)
    else:
        sql = "DELETE FROM facts WHERE scope_id = ? AND subject = ? AND ended_by = ?"
        fold.db.run(sql, (fold.scope_id, subject, ended_by))
    return {each.id for each in old + new}


def present(fold: Fold) -> int:
    """Now, allowing for clocks that are a little ahead. A fact dated later does not hold yet."""
    return fold.now + SKEW


def listed(fold: Fold, kind: str | None, key: str | None, as_of: int | None, history: bool) -> list[Fact]:
    """The `history` has those that have ended or lapsed too."""
    version = "iif(series IS NULL, 1, row_number() OVER (PARTITION BY series ORDER BY place))"
    numbered = f"SELECT *, {version} version FROM facts WHERE scope_id = ?1 AND (?4 IS NULL OR key IN (?4, ?5))"
    sql = f"""SELECT version, {_SUCCESSOR.format("n.id")}, {_REASON}, {_COLUMNS} FROM ({numbered}) facts
        WHERE (?3 IS NULL OR kind = ?3) AND (?7 OR expires > ?2 AND valid_from <= ?6 AND coalesce(valid_to > ?6, 1))
        ORDER BY place"""
    at = present(fold) if as_of is None else as_of
    values = (fold.scope_id, min(fold.now, at), kind, key, key and key.casefold(), at, history)
    return [_row(rest).fact(number, successor, reason) for number, successor, reason, *rest in fold.db.run(sql, values)]


def doubting(fold: Fold) -> list[Row]:
    """The facts that may have replaced another, and have not ended themselves. The latest first."""
    return rows(fold, "doubts != '' AND +valid_to IS NULL ORDER BY confirmed DESC LIMIT ?", _MOST_HOLDING)


def holding(fold: Fold, known_by: int = NEVER) -> list[Row]:
    """What holds, as far as the log had it by then. What binds the agent leads, and what is doubtful is last."""
    order = f"pinned DESC, {_BINDING} DESC, uncertain, importance DESC, confirmed DESC, seq DESC, place"
    return rows(fold, f"{_HOLDS} ORDER BY {order} LIMIT ?5", fold.now, present(fold), known_by, _MOST_HOLDING)


def count_binding(fold: Fold, known_by: int = NEVER) -> int:
    """How many pinned or vital facts, rules and preferences hold."""
    sql = f"SELECT count(*) FROM facts WHERE scope_id = ?1 AND {_BINDING} AND {_HOLDS}"
    return int(fold.db.value(sql, fold.scope_id, fold.now, present(fold), known_by))


def related(fold: Fold, text: str) -> list[Row]:
    """The current keyed facts that share most words with `text`."""
    newest = rows(fold, "key IS NOT NULL AND valid_to IS NULL ORDER BY stated DESC, id LIMIT 2000")
    words = set(terms(text))
    overlap = partial(bearing, words=words)
    return heapq.nlargest(_MOST_RELATED, filter(overlap, newest), key=overlap)


def bearing(row: Row, words: set[str]) -> float:
    """How much of the fact those terms cover."""
    own = set(terms(f"{row.key or ''} {row.text}"))
    return len(own & words) / (len(own) + 2)


def count(fold: Fold) -> int:
    """With those that have ended or lapsed."""
    return int(fold.db.value("SELECT count(*) FROM facts WHERE scope_id = ?", fold.scope_id))


def count_for_quota(fold: Fold) -> int:
    return int(fold.db.value("SELECT count(*) FROM facts WHERE scope_id = ? AND expires > ?", fold.scope_id, fold.now))


def count_current(fold: Fold) -> int:
    """As many as `listed` gives."""
    sql = f"SELECT count(*) FROM facts WHERE {_CURRENT} AND scope_id = ?3"
    return int(fold.db.value(sql, fold.now, present(fold), fold.scope_id))


def current_by_scope(fold: Fold) -> dict[int, int]:
    """In the whole view."""
    sql = f"SELECT scope_id, count(*) FROM facts WHERE {_CURRENT} GROUP BY 1"
    return dict(fold.db.run(sql, (fold.now, present(fold))))


def counts_by_scope(fold: Fold) -> dict[int, tuple[str, int]]:
    """In the whole view, each with its tenant. Facts that were replaced count until they lapse."""
    tenant = "SELECT tenant FROM facts WHERE scope_id = counted.scope_id LIMIT 1"
    counted = "SELECT scope_id, count(*) count FROM facts WHERE expires > ? GROUP BY 1"
    sql = f"SELECT scope_id, ({tenant}), count FROM ({counted}) counted"
    return {scope_id: (name, count) for scope_id, name, count in fold.db.run(sql, (fold.now,))}


def least_wanted(fold: Fold, tenant: str, most: int) -> list[Any]:
    """In the whole view: rows that sort in the order of eviction, and end with the fact's id and its scope's."""
    sql = f"SELECT {_LEAST_WANTED}, scope_id FROM facts WHERE tenant = ? AND expires > ?"
    return fold.db.run(f"{sql} ORDER BY {_LEAST_WANTED} LIMIT ?", (tenant, fold.now, most)).fetchall()
