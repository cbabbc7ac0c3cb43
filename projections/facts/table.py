"""The fact table, and reading it."""

import heapq
import json
from functools import partial
from typing import Any

from msgspec import Struct

from memfold.engine.events import Source
from memfold.engine.fold.projection import Fold
from memfold.engine.times import NEVER, SKEW, moment
from memfold.projections.results import Fact
from memfold.projections.text.terms import terms

STANDING = ("rule", "preference")

SCHEMA = """
    CREATE TABLE facts (
        scope_id INTEGER, id TEXT, tenant TEXT, scope TEXT, session TEXT, kind TEXT, text TEXT, key TEXT,
        importance REAL, uncertain INTEGER, sensitive INTEGER, hash TEXT, likeness TEXT, hidden TEXT, seq INTEGER,
        rank INTEGER, created INTEGER, valid_from INTEGER, confirmed INTEGER, confirmed_by TEXT, stated INTEGER,
        version INTEGER, sources TEXT, valid_to INTEGER, replaced_by TEXT, last_used INTEGER, expires INTEGER,
        pinned INTEGER, meta TEXT, UNIQUE (scope_id, id));
    CREATE INDEX facts_by_likeness ON facts (scope_id, likeness, expires, id);
    CREATE INDEX facts_by_hash ON facts (scope_id, hash, expires, id);
    CREATE INDEX facts_by_key ON facts (scope_id, key, valid_from);
    CREATE INDEX facts_by_version ON facts (scope_id, key, version);
    CREATE INDEX facts_by_expiry ON facts (scope_id, expires, valid_to);
    CREATE INDEX facts_by_start ON facts (scope_id, valid_from);
    CREATE INDEX facts_by_end ON facts (scope_id, valid_to, kind)
"""

_MOST_HOLDING = 200
_MOST_RELATED = 15
_BINDING = "(pinned OR kind IN ('rule', 'preference'))"
_HOLDS = """kind != 'artifact' AND +expires > ?2 AND +valid_from <= ?3 AND created <= ?4 AND (coalesce(valid_to > ?3, 1)
    OR (SELECT created > ?4 FROM facts newer WHERE newer.scope_id = ?1 AND newer.id = facts.replaced_by))"""
_CURRENT = "+expires > ?1 AND +valid_from <= ?2 AND coalesce(valid_to > ?2, 1)"
_LEAST_WANTED = "valid_to IS NULL, pinned, last_used IS NOT NULL, importance, coalesce(last_used, stated), id"


def longevity(importance: float) -> float:
    """How many times its kind's days a fact lives. Importance adds at most half, and recall can add more."""
    return 1 + min(0.5, importance)


class Row(Struct, kw_only=True):
    """`seq` and `rank` place its first statement. `confirmed` is its latest's event time, `stated` the log time."""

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
    hash: str
    likeness: str
    hidden: str
    seq: int
    rank: int
    created: int
    valid_from: int
    confirmed: int
    confirmed_by: str
    stated: int
    version: int = 1
    sources: str = "[]"
    valid_to: int | None = None
    replaced_by: str | None = None
    last_used: int | None = None
    expires: int = 0
    pinned: int = 0
    meta: str = "{}"

    def fact(self) -> Fact:
        return Fact(
            id=self.id,
            text=self.text,
            kind=self.kind,
            key=self.key,
            importance=self.importance,
            uncertain=bool(self.uncertain),
            version=self.version,
            sources=[Source(*pair) for pair in json.loads(self.sources)],
            created_at=moment(self.created),
            valid_from=moment(self.valid_from),
            valid_to=None if self.valid_to is None else moment(self.valid_to),
            last_used_at=None if self.last_used is None else moment(self.last_used),
            expires_at=moment(self.expires) if self.expires < NEVER else None,
            replaced_by=self.replaced_by,
            pinned=bool(self.pinned),
            meta=json.loads(self.meta),
        )


def rows(fold: Fold, where: str, *parameters: Any) -> list[Row]:
    found = fold.db.run(f"SELECT * FROM facts WHERE scope_id = ? AND {where}", (fold.scope_id, *parameters))
    return [Row(**dict(zip(Row.__struct_fields__, row, strict=True))) for row in found]


def get(fold: Fold, id: str) -> Row | None:
    return next(iter(rows(fold, "id = ?", id)), None)


def present(fold: Fold) -> int:
    """Now, allowing for clocks that are a little ahead. A fact dated later does not hold yet."""
    return fold.now + SKEW


def listed(fold: Fold, kind: str | None, key: str | None, as_of: int | None, history: bool) -> list[Fact]:
    where = """expires > ?2 AND (?3 IS NULL OR kind = ?3) AND (?4 IS NULL OR key IN (?4, ?5))
        AND (?7 OR valid_from <= ?6 AND coalesce(valid_to > ?6, 1)) ORDER BY valid_from, version, seq, rank"""
    at = present(fold) if as_of is None else as_of
    return [row.fact() for row in rows(fold, where, fold.now, kind, key, key and key.casefold(), at, history)]


def holding(fold: Fold, known_by: int = NEVER) -> list[Row]:
    """What holds, as far as the log had it by then. What is pinned leads, then rules and preferences, then the rest."""
    order = f"pinned DESC, {_BINDING} DESC, importance DESC, confirmed DESC, seq DESC, rank"
    return rows(fold, f"{_HOLDS} ORDER BY {order} LIMIT ?5", fold.now, present(fold), known_by, _MOST_HOLDING)


def count_binding(fold: Fold, known_by: int = NEVER) -> int:
    """How many pinned facts, rules and preferences hold."""
    sql = f"SELECT count(*) FROM facts WHERE scope_id = ?1 AND {_BINDING} AND {_HOLDS}"
    return int(fold.db.value(sql, fold.scope_id, fold.now, present(fold), known_by))


def related(fold: Fold, text: str) -> list[Fact]:
    """The current keyed facts that share most words with `text`."""
    newest = rows(fold, "key IS NOT NULL AND valid_to IS NULL ORDER BY stated DESC, id LIMIT 2000")
    words = set(terms(text))
    overlap = partial(bearing, words=words)
    return [row.fact() for row in heapq.nlargest(_MOST_RELATED, filter(overlap, newest), key=overlap)]


def bearing(row: Row, words: set[str]) -> float:
    """How much of the fact those terms cover."""
    own = set(terms(f"{row.key or ''} {row.text}"))
    return len(own & words) / (len(own) + 2)


def count(fold: Fold) -> int:
    """With those that were replaced."""
    return int(fold.db.value("SELECT count(*) FROM facts WHERE scope_id = ?", fold.scope_id))


def count_current(fold: Fold) -> int:
    """As many as `listed` gives."""
    sql = f"SELECT count(*) FROM facts WHERE {_CURRENT} AND scope_id = ?3"
    return int(fold.db.value(sql, fold.now, present(fold), fold.scope_id))


def current_by_scope(fold: Fold) -> dict[int, int]:
    """In the whole view."""
    sql = f"SELECT scope_id, count(*) FROM facts WHERE {_CURRENT} GROUP BY 1"
    return dict(fold.db.run(sql, (fold.now, present(fold))))


def counts_by_scope(fold: Fold) -> dict[int, tuple[str, int]]:
    """In the whole view, each with its tenant. Facts that were replaced count until they expire."""
    tenant = "SELECT tenant FROM facts WHERE scope_id = counted.scope_id LIMIT 1"
    sql = f"SELECT scope_id, ({tenant}), count FROM (SELECT scope_id, count(*) count FROM facts GROUP BY 1) counted"
    return {scope_id: (name, count) for scope_id, name, count in fold.db.run(sql)}


def least_wanted(fold: Fold, tenant: str, most: int) -> list[Any]:
    """In the whole view: rows that sort in the order of eviction, and end with the fact's id and its scope's."""
    sql = f"SELECT {_LEAST_WANTED}, scope_id FROM facts WHERE tenant = ? ORDER BY {_LEAST_WANTED} LIMIT ?"
    return fold.db.run(sql, (tenant, most)).fetchall()
