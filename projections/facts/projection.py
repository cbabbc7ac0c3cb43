"""The fact table: what is stated, restated, replaced, used and expired."""

import heapq
import json
import re
from typing import Any, Literal

import msgspec
from msgspec import Struct

from memfold.engine.events import EVICT, FORGET_FACT, REMEMBER, SCOPE_SESSION, USED, Event, Source, fingerprint
from memfold.engine.fold.projection import TIMER, Fold, Projection
from memfold.engine.secrets import MASK
from memfold.engine.times import DAY, HOUR, NEVER, moment
from memfold.projections.facts import patterns
from memfold.projections.results import Fact
from memfold.projections.search import index
from memfold.projections.text import dedup
from memfold.projections.text.prose import one_line
from memfold.projections.text.terms import terms
from memfold.projections.work_state.notes import places, title

STANDING = ("rule", "preference")
FOUND = "memfold.found"
"""Emitted with the statements in a model's answer."""

_MOST_SOURCES = 16
_MOST_STANDING = 40
_MOST_RELATED = 15
_PERSONAL = re.compile(r"\w@[\w-]+\.\w|\+\d[\d ()-]{7,20}\d|\b\d{3}[ .)-]{1,2}\d{3,4}[ .-]\d{4}\b")


class Statement(Struct, frozen=True, array_like=True):
    """A fact on its way in. `hearsay` is what the model found in the assistant's or a tool's words."""

    text: str
    kind: str
    key: str | None
    importance: float
    source: Source
    time: int
    origin: Literal["remember", "record", "pattern", "model", "hearsay"]
    uncertain: bool = False
    sensitive: bool = False


class Row(Struct):
    """`confirmed` is the event time of its latest statement, and `stated` the log time."""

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
    version: int
    sources: str
    created: int
    valid_from: int
    valid_to: int | None
    confirmed: int
    stated: int
    last_used: int | None
    expires: int
    replaced_by: str | None
    document: int

    def fact(self) -> Fact:
        optional = (self.valid_to, self.last_used, self.expires if self.expires < NEVER else None)
        ended, used, expires = (None if time is None else moment(time) for time in optional)
        sources = [Source(*pair) for pair in json.loads(self.sources)]
        return Fact(
            self.id, self.text, self.kind, self.key, self.importance, bool(self.uncertain), self.version, sources,
            moment(self.created), moment(self.valid_from), ended, used, expires, self.replaced_by,
        )  # fmt: skip


def rows(fold: Fold, where: str, *parameters: Any) -> list[Row]:
    return [
        Row(*row)
        for row in fold.db.run(f"SELECT * FROM facts WHERE scope_id = ? AND {where}", (fold.scope_id, *parameters))
    ]


def present(fold: Fold) -> int:
    """Now, allowing for clocks that are a little ahead. A fact dated later does not hold yet."""
    return fold.now + HOUR // 12


def standing(fold: Fold, known_by: int = NEVER) -> tuple[str, ...]:
    """The rules and preferences that a context starts with, the most important first."""
    where = """kind IN ('rule', 'preference') AND NOT uncertain AND expires > ?2 AND created <= ?3 AND (valid_to IS NULL
        OR (SELECT created > ?3 FROM facts newer WHERE newer.scope_id = ?1 AND newer.id = facts.replaced_by))"""
    found = rows(
        fold, f"{where} ORDER BY importance DESC, created DESC, id LIMIT ?4", fold.now, known_by, _MOST_STANDING
    )
    return tuple(one_line(row.text, 400) for row in found)


def related(fold: Fold, text: str) -> list[Fact]:
    """The current keyed facts that share most words with `text`."""
    newest = rows(fold, "key IS NOT NULL AND valid_to IS NULL ORDER BY stated DESC, id LIMIT 2000")
    words = set(terms(text))

    def overlap(row: Row) -> float:
        own = set(terms(f"{row.key} {row.text}"))
        return len(own & words) / (len(own) + 2)

    return [row.fact() for row in heapq.nlargest(_MOST_RELATED, filter(overlap, newest), key=overlap)]


class Facts(Projection):
    name = "facts"
    schema = """
        CREATE TABLE facts (
            scope_id INTEGER, id TEXT, tenant TEXT, scope TEXT, session TEXT, kind TEXT, text TEXT, key TEXT,
            importance REAL, uncertain INTEGER, sensitive INTEGER, hash TEXT, likeness TEXT, version INTEGER,
            sources TEXT, created INTEGER, valid_from INTEGER, valid_to INTEGER, confirmed INTEGER, stated INTEGER,
            last_used INTEGER, expires INTEGER, replaced_by TEXT, document INTEGER, UNIQUE (scope_id, id));
        CREATE INDEX facts_by_likeness ON facts (scope_id, likeness, expires, id);
        CREATE INDEX facts_by_hash ON facts (scope_id, hash, expires, id);
        CREATE INDEX facts_by_key ON facts (scope_id, key, valid_from);
        CREATE INDEX facts_by_version ON facts (scope_id, key, version);
        CREATE INDEX facts_by_expiry ON facts (scope_id, expires);
        CREATE TABLE forgotten (scope_id INTEGER, hash TEXT, logged INTEGER, PRIMARY KEY (scope_id, hash)) WITHOUT ROWID
    """

    def apply(self, fold: Fold, event: Event) -> None:
        if event.message.role == "user":
            for kind, text, key in patterns.find(event.message.text, event.message.name):
                self._state(fold, Statement(text, kind, key, 0.6, event.source, event.time, "pattern"))
        elif event.kind in ("artifact", "decision"):
            place = places(event.data) if event.kind == "artifact" and isinstance(event.data, dict) else []
            text = one_line(title(event.data) if event.kind == "decision" else event.message.text, 400)
            self._state(
                fold, Statement(text, event.kind, place[0] if place else None, 0.7, event.source, event.time, "record")
            )
        elif event.kind == REMEMBER:
            said = event.data
            self._state(
                fold,
                Statement(
                    said["text"], said["kind"], said["key"], said["importance"], event.source, event.time, "remember"
                ),
            )
        elif event.kind == FOUND:
            for statement in event.data:
                self._state(fold, statement)
        elif event.kind == USED:
            for row in rows(
                fold, "id IN (SELECT value FROM json_each(?)) AND expires > ?", json.dumps(event.data), fold.now
            ):
                row.last_used = fold.now
                row.expires = max(row.expires, min(_expiry(fold, row, fold.now), _expiry(fold, row, row.stated, 2)))
                self._save(fold, row)
        elif event.kind == FORGET_FACT:
            fold.db.run("REPLACE INTO forgotten VALUES (?, ?, ?)", (fold.scope_id, event.data, fold.now))
            self._delete(fold, rows(fold, "likeness = ?", event.data))
            index.sweep(fold)
        elif event.kind == EVICT:
            self._delete(fold, rows(fold, "id IN (SELECT value FROM json_each(?))", json.dumps(event.data)))
        elif event.kind == TIMER:
            self._delete(fold, rows(fold, "expires <= ?", fold.now))
            index.sweep(fold)
            self._arm(fold)

    def flush(self, fold: Fold) -> None:
        index.flush(fold)

    def _state(self, fold: Fold, said: Statement) -> None:
        if not said.text.strip():
            return
        hash, likeness, key = dedup.exact(said.text), dedup.likeness(said.text), said.key and said.key.strip()
        explicit = said.origin in ("remember", "record")
        if said.origin in ("model", "hearsay"):
            sql = "SELECT logged FROM forgotten WHERE scope_id = ? AND hash = ?"
            if said.time <= (fold.db.value(sql, fold.scope_id, likeness) or -NEVER):
                return
        if key and said.kind != "artifact":
            key = key.casefold()
        # The newest are enough, however often a key has gone back and forth between values.
        newest = "AND expires > ? ORDER BY expires DESC, id DESC LIMIT 8"
        alike, similar = (
            rows(fold, f"{by} = ? {newest}", value, fold.now) for by, value in (("hash", hash), ("likeness", likeness))
        )
        alike += [row for row in similar if row.hash != hash and dedup.same(row.text, said.text)]
        twins = [row for row in alike if not (explicit and key and row.key not in (None, key))]
        if twins and said.origin == "hearsay":  # Most likely the agent repeating what it was reminded of.
            return
        key = next((row.key for row in twins if row.key), key)
        if key and said.origin in ("model", "hearsay") and not twins and not self._may_replace(fold, key, said):
            key = None
        loose = next((row for row in twins if row.key is None), None)
        if loose := loose or (self._same_find(fold, said) if key and said.origin == "model" else None):
            if not key:
                self._renew(fold, loose, said)
                return
            self._delete(fold, [loose])  # It joins the key's history, with its sources.
        self._place(fold, said, key or None, {hash, *(row.hash for row in twins)}, loose)

    def _same_find(self, fold: Fold, said: Statement) -> Row | None:
        """What a pattern found in the same words. The model's key takes it over, so that it can be replaced."""
        source, words = json.dumps([[said.source.session, said.source.id]], ensure_ascii=False), set(terms(said.text))
        found = rows(fold, "key IS NULL AND valid_from = ? AND sources = ? AND kind = ?", said.time, source, said.kind)
        return next((row for row in found if len(words & set(terms(row.text))) >= 0.6 * len(words)), None)

    def _may_replace(self, fold: Fold, key: str, said: Statement) -> bool:
        """A key that a model chose may be an accident, and what tools say must not undo what the user asked for."""
        for row in rows(fold, "key = ? AND valid_to IS NULL", key):
            if not set(terms(row.text)) & set(terms(said.text)) - {"user"}:
                return False
            if row.kind in STANDING and said.origin == "hearsay":
                return False
        return True

    def _place(self, fold: Fold, said: Statement, key: str | None, twins: set[str], loose: Row | None) -> None:
        """Put a statement into its key's history, at its own time. `twins` are hashes of texts that say the same."""
        before = next(
            iter(
                rows(fold, "key = ? AND valid_from <= ? ORDER BY valid_from DESC, version DESC LIMIT 1", key, said.time)
            ),
            None,
        )
        after = next(
            iter(rows(fold, "key = ? AND valid_from > ? ORDER BY valid_from, version LIMIT 1", key, said.time)), None
        )
        if before and before.hash in twins and (before.valid_to is None or said.time < before.valid_to):
            self._renew(fold, before, said)
            return
        if before and before.confirmed > said.time:  # The old value was stated again after this one, so it comes back.
            after = msgspec.structs.replace(
                before, id=_id(before.id, str(before.confirmed)), valid_from=before.confirmed
            )
            after.version, before.confirmed = self._next_version(fold, key), before.valid_from
            self._index(fold, after)
        if after and after.hash in twins:
            row, after.valid_from = after, said.time
        else:
            row = Row(
                fold.scope_id, _id(said.source.session, said.source.id, said.text), fold.scope.tenant, fold.scope.name,
                said.source.session, said.kind, said.text, key, said.importance, said.uncertain,
                said.sensitive or MASK in said.text or bool(_PERSONAL.search(said.text)), dedup.exact(said.text),
                dedup.likeness(said.text), self._next_version(fold, key), loose.sources if loose else "[]", fold.now,
                said.time, after.valid_from if after else None, said.time, fold.now, None, 0,
                after.id if after else None, 0,
            )  # fmt: skip
            if loose and not before:
                row.valid_from = min(row.valid_from, loose.valid_from)
            self._index(fold, row)
        if before and (before.valid_to is None or before.valid_to > said.time):
            before.valid_to, before.replaced_by = said.time, row.id
            self._save(fold, before)
        self._renew(fold, row, said)

    def _next_version(self, fold: Fold, key: str | None) -> int:
        return 1 + (fold.db.value("SELECT max(version) FROM facts WHERE scope_id=? AND key=?", fold.scope_id, key) or 0)

    def _index(self, fold: Fold, row: Row) -> None:
        words = terms(f"{row.key or ''} {row.text}")
        row.document = index.add(fold, index.FACTS, words, row.id, 0, row.valid_from, NEVER)
        self._save(fold, row)

    def _renew(self, fold: Fold, row: Row, said: Statement) -> None:
        sources = json.loads(row.sources)
        if (source := [said.source.session, said.source.id]) not in sources:
            sources = [*sources[:1], *sources[1:][2 - _MOST_SOURCES :], source]
        row.sources, row.stated = json.dumps(sources, ensure_ascii=False), fold.now
        row.importance, row.uncertain = max(row.importance, said.importance), row.uncertain and said.uncertain
        row.confirmed, row.kind = max(row.confirmed, said.time), said.kind if said.origin == "remember" else row.kind
        row.valid_from = min(row.valid_from, said.time)
        row.expires = max(row.expires, _expiry(fold, row, fold.now))
        self._save(fold, row)
        # About 40 characters of English: other scripts say as much in fewer characters, and as many bytes.
        worth = row.importance >= fold.policy.vector_importance and len(row.text.encode()) >= 40
        if worth and not row.uncertain and not row.sensitive:
            fold.db.run("REPLACE INTO embedded VALUES (?, ?, ?)", (fold.scope_id, row.document, fingerprint(row.text)))
        self._arm(fold)

    def _save(self, fold: Fold, row: Row) -> None:
        values = msgspec.structs.astuple(row)
        fold.db.run(f"REPLACE INTO facts VALUES ({', '.join('?' * len(values))})", values)
        if row.kind in STANDING:
            fold.touched.add(SCOPE_SESSION)

    def _delete(self, fold: Fold, found: list[Row]) -> None:
        index.remove(fold, [row.document for row in found])
        fold.db.run_many("DELETE FROM facts WHERE scope_id = ? AND id = ?", [(fold.scope_id, row.id) for row in found])
        fold.touched.add(SCOPE_SESSION)

    def _arm(self, fold: Fold) -> None:
        soonest = fold.db.value("SELECT min(expires) FROM facts WHERE scope_id = ?", fold.scope_id)
        if soonest and soonest < NEVER:
            # Expiries close together are collected in one pass.
            fold.set_timer("expire", soonest + min(HOUR, (soonest - fold.now) // 10))


def _id(*parts: str) -> str:
    return fingerprint(*parts).hex()


def _expiry(fold: Fold, row: Row, since: int, factor: float | None = None) -> int:
    if row.kind == "artifact":
        return NEVER
    return since + int(getattr(fold.policy.lifetimes, row.kind) * DAY * (factor or 1 + min(0.5, row.importance)))
