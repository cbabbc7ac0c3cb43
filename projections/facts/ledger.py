"""How one statement or mark changes the fact table. It reads only facts of statements that are linked to it.

What has expired by the statement's own log time counts for nothing, whether or not a timer has deleted it yet.
"""

import json
import re

import msgspec

from memfold.engine.fold.projection import Fold
from memfold.engine.secrets import MASK
from memfold.engine.times import DAY, NEVER
from memfold.projections.facts import endings, statements, table
from memfold.projections.facts.journal import Journal
from memfold.projections.facts.statements import CHANGE, ENDING, EVICT, EXPIRED, REJECTION, USED, Mark, Said, Statement
from memfold.projections.facts.table import STANDING, Row
from memfold.projections.settings import tuning
from memfold.projections.text import dedup
from memfold.projections.text.terms import terms

_MOST_SOURCES = 16
_MOST_TWINS = 8
"""The newest are enough, however often a key has gone back and forth between values."""
_SAME_FIND = 0.6
"""The share of a model's words that a sentence must have for the two to be one statement."""
_PERSONAL = re.compile(r"\w@[\w-]+\.\w|\+\d[\d ()-]{7,20}\d|\b\d{3}[ .)-]{1,2}\d{3,4}[ .-]\d{4}\b")


class Ledger:
    def __init__(self, fold: Fold) -> None:
        self._fold, self._now, self._seq = fold, 0, 0
        self.journal = Journal(fold)
        self.changed: set[str] = set()
        """The ids of the facts that were saved or deleted."""

    def _rows(self, where: str, *parameters: object) -> list[Row]:
        return table.rows(self._fold, f"+expires > ? AND {where}", self._now, *parameters)

    def _row(self, where: str, *parameters: object) -> Row | None:
        return next(iter(self._rows(f"{where} LIMIT 1", *parameters)), None)

    def mark(self, mark: Mark) -> None:
        self._now, self._seq = mark.logged, mark.seq
        if mark.kind == USED:
            if row := self._row("id = ?", mark.about):
                row.last_used = mark.logged
                row.expires = max(row.expires, min(self._expiry(row, mark.logged), self._expiry(row, row.stated, 2)))
                self._save(row)
        elif mark.kind == EVICT:
            self._write(mark.about, None)
        elif mark.kind == EXPIRED:
            if table.rows(self._fold, "id = ? AND +expires <= ?", mark.about, mark.logged):
                self._write(mark.about, None)
        else:  # Format 1 forgot a fact by its likeness.
            for row in self._rows("likeness = ?", mark.about):
                self._write(row.id, None)

    def forget(self, ids: set[str]) -> None:
        """Delete those facts, and all that they ever were."""
        for id in ids:
            self._store(id, None)
        self.journal.forget(ids)

    def take_back(self, seq: int) -> None:
        """Undo the steps from that event on, which the journal must cover."""
        for id, before in self.journal.take_from(seq):
            if isinstance(before, tuple):
                statements.assign(self._fold, id, [before])
            else:
                self._store(id, before)

    def state(self, said: Said) -> None:
        self._now, self._seq = said.logged, said.seq
        statement = said.statement
        if statement.kind == REJECTION:  # What it rejects is never stated.
            return
        near = endings.on_its_topics(self._fold, said)
        ids = endings.ended_by(self._fold, said, near)
        if statement.kind in (CHANGE, ENDING):
            doubted = [] if ids else endings.doubted_by(said, near)
            about = [row for row in self._endable(ids or doubted, statement) if row.valid_to is None]
            if about and (doubted or statement.kind == CHANGE):
                taken = msgspec.structs.replace(statement, kind=about[0].kind, uncertain=bool(doubted))
                said = msgspec.structs.replace(said, statement=taken)
            elif statement.kind == CHANGE:
                return
        made = None if said.statement.kind == ENDING else self._make(said)
        if made and made.hidden and not made.key and statement.origin != "hearsay":
            self._rotate(made)
        for row in self._endable(ids, statement):
            if not made or row.id != made.id:
                self._close(row, max(statement.time, row.valid_from), made)

    def _rotate(self, new: Row) -> None:
        """The same words about another secret are a new version, as under a key."""
        where = "likeness = ? AND +hash != ? AND hidden NOT IN ('', ?) AND +key IS NULL AND +valid_to IS NULL"
        for other in self._rows(where, new.likeness, new.hash, new.hidden):
            if dedup.exact(other.text) == dedup.exact(new.text):
                new.version = max(new.version, other.version + 1)
                self._save(new)
                old, successor = (other, new) if other.confirmed <= new.confirmed else (new, other)
                self._close(old, successor.confirmed, successor)

    def _endable(self, ids: list[str], statement: Statement) -> list[Row]:
        return [row for id in ids if (row := self._row("id = ?", id)) and endings.may_end(statement, row)]

    def _close(self, row: Row, time: int, successor: Row | None) -> None:
        if row.valid_to is None or row.valid_to > time:
            row.valid_to, row.replaced_by = time, successor.id if successor else None
            if row.pinned:
                row.pinned, row.expires = False, self._lifetime_from(row, max(self._now, time))
            self._save(row)

    def _make(self, said: Said) -> Row | None:
        """The fact that it makes or confirms."""
        statement, key = said.statement, said.statement.subject
        explicit, by_model = statement.origin in ("remember", "record"), statement.origin in ("model", "hearsay")
        twins = [row for row in self._alike(said) if not (explicit and key and row.key not in (None, key))]
        # What has ended and is said again is a new fact. Under a key, `_place` sees to that.
        over = [row for row in twins if row.valid_to is not None and row.valid_to <= statement.time]
        if twins and statement.origin == "hearsay":  # Most likely the agent repeating what it was reminded of.
            return None
        key = next((row.key for row in twins if row.key), key)
        if key and by_model and not twins and not self._may_replace(key, said):
            key = None
        loose = next((row for row in twins if row.key is None and row not in over), None)
        if not loose and key and statement.origin == "model":
            loose = self._same_find(said)
        if loose and not key:
            self._renew(loose, said)
            return loose
        if loose:
            self._write(loose.id, None)  # It joins the key's history, with its sources.
        row = self._place(said, key, {said.hash, *(row.hash for row in twins)}, loose)
        if loose:
            self._reassign("fact = ?", loose.id, to=row.id)
        return row

    def _alike(self, said: Said) -> list[Row]:
        newest, text = f"ORDER BY expires DESC, id DESC LIMIT {_MOST_TWINS}", said.statement.text
        similar = self._rows(f"likeness = ? AND hidden = ? {newest}", said.likeness, said.statement.hidden)
        reworded = [row for row in similar if row.hash != said.hash and dedup.same(row.text, text)]
        return self._rows(f"hash = ? {newest}", said.hash) + reworded

    def _same_find(self, said: Said) -> Row | None:
        """What a pattern found in the same words. The model's key takes it over, so that it can be replaced."""
        statement, words = said.statement, set(terms(said.statement.text))
        source = json.dumps([[statement.source.session, statement.source.id]], ensure_ascii=False)
        found = self._rows(
            "key IS NULL AND +valid_to IS NULL AND valid_from=? AND sources=? AND kind=?",
            statement.time,
            source,
            statement.kind,
        )
        found.sort(key=lambda row: row.rank)
        return next((row for row in found if len(words & set(terms(row.text))) >= _SAME_FIND * len(words)), None)

    def _may_replace(self, key: str, said: Said) -> bool:
        """A key that a model chose may be an accident, and what tools say must not undo what the user asked for."""
        for row in self._rows("key = ? AND +valid_to IS NULL", key):
            if not set(terms(row.text)) & set(terms(said.statement.text)) - {"user"}:
                return False
            if (row.kind in STANDING or row.pinned) and said.statement.origin == "hearsay":
                return False
        return True

    def _place(self, said: Said, key: str | None, twins: set[str], loose: Row | None) -> Row:
        """Put a statement into its key's history, at its own time. `twins` are hashes of texts that say the same."""
        time = said.statement.time
        before = key and self._row("key = ? AND valid_from <= ? ORDER BY valid_from DESC, version DESC", key, time)
        after = key and self._row("key = ? AND valid_from > ? ORDER BY valid_from, version", key, time)
        if before and before.hash in twins and (before.valid_to is None or time < before.valid_to):
            self._renew(before, said)
            return before
        if before and before.confirmed > time:  # The old value was stated again after this one, so it comes back.
            after = self._split(before)
        if after and after.hash in twins:
            row, after.valid_from = after, time
        else:
            row = self._new(said, key)
            if after:
                row.valid_to, row.replaced_by = after.valid_from, after.id
            if loose:
                row.sources, row.meta = loose.sources, loose.meta
                row.valid_from = row.valid_from if before else min(row.valid_from, loose.valid_from)
        if before:
            self._close(before, time, row)
        self._renew(row, said)
        return row

    def _split(self, row: Row) -> Row:
        """Its latest statement becomes a version of its own."""
        later = msgspec.structs.replace(row, id=row.confirmed_by, valid_from=row.confirmed)
        if later.id == row.id:  # The latest came first, so it is the earlier version that needs another id.
            own = [said.statement for said in statements.select(self._fold, "fact = ? ORDER BY seq, rank", row.id)]
            row.id = min(own, key=lambda statement: statement.time).id
            self._reassign("fact = ?", later.id, to=row.id)
            for previous in self._rows("key = ? AND replaced_by = ?", row.key, later.id):
                previous.replaced_by = row.id
                self._save(previous)
        later.version, row.confirmed, row.confirmed_by = self._next_version(row.key), row.valid_from, row.id
        self._reassign("id = ?", later.id, to=later.id)
        self._save(later)
        return later

    def _new(self, said: Said, key: str | None) -> Row:
        statement, scope = said.statement, self._fold.scope
        return Row(
            scope_id=self._fold.scope_id,
            id=statement.id,
            tenant=scope.tenant,
            scope=scope.name,
            session=statement.source.session,
            kind=statement.kind,
            text=statement.text,
            key=key,
            importance=statement.importance,
            uncertain=statement.uncertain,
            sensitive=statement.sensitive or MASK in statement.text or bool(_PERSONAL.search(statement.text)),
            hash=said.hash,
            likeness=said.likeness,
            hidden=statement.hidden,
            seq=said.seq,
            rank=said.rank,
            created=said.logged,
            valid_from=statement.time,
            confirmed=statement.time,
            confirmed_by=statement.id,
            stated=said.logged,
            version=self._next_version(key),
        )

    def _next_version(self, key: str | None) -> int:
        newest = key and self._row("key = ? ORDER BY version DESC", key)
        return newest.version + 1 if newest else 1

    def _renew(self, row: Row, said: Said) -> None:
        statement, sources = said.statement, json.loads(row.sources)
        if (source := [statement.source.session, statement.source.id]) not in sources:
            sources = [*sources[:1], *sources[1:][2 - _MOST_SOURCES :], source]
        row.sources, row.stated = json.dumps(sources, ensure_ascii=False), said.logged
        row.importance, row.uncertain = max(row.importance, statement.importance), row.uncertain and statement.uncertain
        if said.meta and (statement.time >= row.confirmed or row.meta == "{}"):
            row.meta = json.dumps(said.meta, ensure_ascii=False)
        if statement.time > row.confirmed:
            row.confirmed, row.confirmed_by = statement.time, statement.id
        if statement.origin == "remember":
            row.kind = statement.kind
            if statement.pinned or statement.ends:  # Only a revision takes a pin off.
                row.pinned, row.expires = statement.pinned, 0 if row.pinned else row.expires
        row.valid_from = min(row.valid_from, statement.time)
        # One that is dated in the future lives from its date.
        row.expires = max(row.expires, self._expiry(row, max(said.logged, statement.time)))
        self._save(row)
        statements.assign(self._fold, row.id, [said.place])

    def _expiry(self, row: Row, since: int, factor: float | None = None) -> int:
        return NEVER if row.pinned else self._lifetime_from(row, since, factor)

    def _lifetime_from(self, row: Row, since: int, factor: float | None = None) -> int:
        if row.kind == "artifact":
            return NEVER
        days = getattr(tuning(self._fold.policy_at(self._seq)).lifetimes, row.kind)
        return min(since + int(days * DAY * (factor or table.longevity(row.importance))), NEVER)

    def _reassign(self, where: str, value: str, to: str) -> None:
        moved = statements.select(self._fold, where, value)
        for said in moved:
            if said.fact:
                self.journal.add(self._seq, said.fact, said.place)
        statements.assign(self._fold, to, [said.place for said in moved if said.fact])

    def _save(self, row: Row) -> None:
        self._write(row.id, row)

    def _write(self, id: str, row: Row | None) -> None:
        if self.journal.covers(self._seq):
            self.journal.add(self._seq, id, table.get(self._fold, id))
        self._store(id, row)

    def _store(self, id: str, row: Row | None) -> None:
        run = self._fold.db.run
        if row:
            values = msgspec.structs.astuple(row)
            run(f"REPLACE INTO facts VALUES ({', '.join('?' * len(values))})", values)
        if row or run("DELETE FROM facts WHERE scope_id = ? AND id = ?", (self._fold.scope_id, id)).rowcount:
            self.changed.add(id)
