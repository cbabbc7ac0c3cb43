"""The fold: one SQLite file, the projections that write it, and its position in the archive.

Live work, rebuilds and fixtures all go through `View.advance`.
"""

import sqlite3
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import msgspec
import structlog
from msgspec import Struct

from memfold.engine import batches, codec, faults, secrets
from memfold.engine.archive.sqlite import Archive
from memfold.engine.errors import InvalidInput
from memfold.engine.events import (
    INTERNAL,
    OUTCOME,
    PATTERNS,
    POLICY,
    REMEMBER,
    RETRACTED,
    TICK,
    TIMEZONE,
    Event,
    Record,
)
from memfold.engine.fold import snapshot
from memfold.engine.fold.projection import TIMER, Fold, Job, Outcome, Projection
from memfold.engine.parking import PARKED
from memfold.engine.settings import Policy
from memfold.engine.sqlite import database

logger = structlog.get_logger()

BATCH = 2000
Batch = Sequence[tuple[int, Record]]

_SCHEMA = """
CREATE TABLE _scopes (scope_id INTEGER PRIMARY KEY, policy BLOB, timezone TEXT);
CREATE TABLE _states (scope_id INTEGER, name TEXT, key TEXT, data BLOB, UNIQUE (scope_id, name, key));
CREATE TABLE _timers (
    scope_id INTEGER, projection TEXT, name TEXT, due INTEGER, PRIMARY KEY (scope_id, projection, name)) WITHOUT ROWID;
CREATE INDEX _timers_by_due ON _timers (due);
CREATE TABLE _jobs (
    scope_id INTEGER, key TEXT, projection TEXT, payload BLOB, awaited INTEGER, seq INTEGER, UNIQUE (scope_id, key));
CREATE TABLE dead_letters (scope_id INTEGER, projection TEXT, seq INTEGER, session TEXT, event TEXT, error TEXT);
"""
_WITH_USERS_WORDS = (REMEMBER, RETRACTED, PARKED)
"""The engine's own kinds that are masked. The others hold settings and hashes, which must stay as they are."""


class Rebase(Struct, frozen=True):
    """Replaces every policy that was logged up to `seq`."""

    seq: int
    policy: Policy


class _Poison(Exception):
    def __init__(self, projections: list[str], error: Exception, reason: str) -> None:
        self.projections, self.error, self.reason = projections, error, reason


@lru_cache(maxsize=64)
def _policy(stored: bytes | None, timezone: str | None) -> Policy:
    policy = codec.thaw(stored, Policy) if stored else Policy()
    return msgspec.structs.replace(policy, timezone=timezone) if timezone else policy


def masked(record: Record, policy: Policy) -> Event:
    """An event as projections see it."""
    event = record.open()
    if event.kind in _WITH_USERS_WORDS or not event.kind.startswith(INTERNAL):
        event.data = secrets.masker(policy).data(secrets.well_formed(event.data, record.payload), record.payload)
    return event


class View:
    def __init__(self, path: Path, projections: Sequence[Projection], archive: Archive, rebase: Rebase | None) -> None:
        self.path, self.projections, self.archive, self.rebase = path, projections, archive, rebase
        self.touched: set[tuple[int, str]] = set()
        """Scopes and sessions whose digests changed without an event of their own. Whoever publishes empties it."""
        self._answers_used: set[str] | None = None
        try:
            self._open()
        except sqlite3.DatabaseError as error:
            if not database.damaged(error):
                raise
            logger.warning("view is damaged; rebuilding it", view=path.name)
            database.remove(path)
            self._open()

    def _open(self) -> None:
        shape = [[p.name, p.version, p.schema] for p in self.projections]
        signature = [self.archive.identity, shape, self.rebase.seq if self.rebase else None]
        self.db = database.Database(self.path, durable=False)
        self.position: int = self.db.get("position", 0)
        if self.db.get("signature") == signature and self.position <= self.archive.head:
            return
        self.db.close()
        database.remove(self.path)
        self.db, self.position = database.Database(self.path, durable=False), 0
        try:
            self.db.conn.executescript(";".join(["BEGIN", _SCHEMA, *(p.schema for p in self.projections), "COMMIT"]))
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
                raise
            raise InvalidInput(f"the schema of the projection {self.projections[0].name!r} is wrong: {error}") from None
        for table in self.tables():
            if "scope_id" not in self.db.table(table).columns_dict:
                raise InvalidInput(f"the table {table!r} needs a scope_id column, so that a scope can be erased")
        with self.db.transaction():
            for scope_id in self._starts_with():
                self._load_snapshot(scope_id)
            self.db.put("position", 0)
            self.db.put("signature", signature)

    def _starts_with(self) -> list[int]:
        """The scopes whose snapshots a new view holds before it folds anything."""
        return [scope_id for (scope_id,) in self.archive.db.run("SELECT scope_id FROM horizons WHERE seq")]

    def _load_snapshot(self, scope_id: int) -> None:
        snapshot.load(self.archive, scope_id, self.name, self.db, self.tables())
        if self.rebase and self.archive.horizon(scope_id) <= self.rebase.seq:
            sql = "UPDATE _scopes SET policy = ? WHERE scope_id = ?"
            self.db.run(sql, (codec.freeze(self.rebase.policy), scope_id))

    @property
    def name(self) -> str:
        """Names its snapshots. The rows of a user's projection are of no use to its next version."""
        first, *others = self.projections
        return snapshot.BUILT_IN if others else f"{first.name} {first.version}"

    def start_again(self) -> None:
        self.db.close()
        database.remove(self.path)
        self._open()

    def tables(self) -> list[str]:
        """Those that hold rows of scopes. A virtual table's own storage is reached through the table."""
        sql = "SELECT name FROM pragma_table_list WHERE schema = 'main' AND type IN ('table', 'virtual') ORDER BY 1"
        return [name for (name,) in self.db.run(sql) if name != "_meta" and not name.startswith("sqlite_")]

    def fold(self, scope_id: int) -> Fold:
        row = self.db.run("SELECT policy, timezone FROM _scopes WHERE scope_id = ?", (scope_id,)).fetchone()
        return Fold(self.db, scope_id, self.archive.scope(scope_id), _policy(*row or (None, None)))

    @property
    def lag(self) -> int:
        return self.archive.head - self.position

    def advance(self, fresh: Batch = (), limit: int = BATCH) -> None:
        """Fold the next events. `fresh` saves reading them back if they are the ones that were just archived."""
        start = self.position
        if fresh and fresh[0][1].seq == start + 1:
            end, batch = fresh[-1][1].seq, fresh
        else:
            end, batch = self._read(start, min(self.archive.head, start + limit))
        if end == start:
            return
        with self.db.transaction():
            # Compare-and-set: a stale worker finds another position here, and writes nothing.
            moved = "UPDATE _meta SET value = ? WHERE key = 'position' AND value = ?"
            if self.db.run(moved, (str(end), str(start))).rowcount:
                self._fold(batch)
        self.position = self.db.get("position")
        self.archive.head = max(self.archive.head, self.position)  # Another worker may have archived and folded more.

    def _read(self, start: int, end: int) -> tuple[int, Batch]:
        """Where the batch after `start` ends, which is before `end` if its events are large, and those to fold."""
        if end == start:
            return end, ()
        batch = next(batches.split(self.archive.segments.in_order(start, end, None), _size), [])
        if sum(map(_size, batch)) >= batches.BATCH_BYTES:
            end = batch[-1][1].seq
        horizons = dict(self.archive.db.run("SELECT scope_id, seq FROM horizons WHERE seq > ?", (start,)))
        return end, [(scope_id, record) for scope_id, record in batch if record.seq > horizons.get(scope_id, 0)]

    def derive_again(self, scope_id: int) -> set[str]:
        """Replace one scope's rows from the archive as it now is. Returns the keys of the answers that they need."""
        self._answers_used = used = set[str]()
        with self.db.transaction():
            for table in self.tables():
                self.db.run(f'DELETE FROM "{table}" WHERE scope_id = ?', (scope_id,))
            self._load_snapshot(scope_id)
            for read in self.archive.segments.of_scope(scope_id, self.archive.horizon(scope_id), self.position, BATCH):
                for batch in batches.split(read(), _size):
                    self._fold(batch)
        self._answers_used = None
        return used | {key for (key,) in self.db.run("SELECT key FROM _jobs WHERE scope_id = ?", (scope_id,))}

    def _fold(self, batch: Batch) -> None:
        if not self._attempt(batch, {}):
            return
        for scope_id, record in batch:  # Some event raised. Find it, and park it for that projection alone.
            parked: dict[str, _Poison] = {}
            while (poison := self._attempt([(scope_id, record)], parked)) and poison.projections:
                parked |= dict.fromkeys(poison.projections, poison)
            for name, poison in parked.items():
                logger.error("event parked", projection=name, seq=record.seq, error=type(poison.error).__name__)
                reason = secrets.well_formed(secrets.Masker().text(poison.reason))[:300]
                row = (scope_id, name, record.seq, record.session, record.id, reason)
                self.db.run("INSERT INTO dead_letters VALUES (?, ?, ?, ?, ?, ?)", row)

    def _attempt(self, batch: Batch, parked: dict[str, _Poison]) -> _Poison | None:
        projections = [projection for projection in self.projections if projection.name not in parked]
        folds: dict[int, Fold] = {}
        self.db.run("SAVEPOINT attempt")
        try:
            for scope_id, record in batch:
                fold = folds.get(scope_id) or folds.setdefault(scope_id, self.fold(scope_id))
                fold.now, fold.seq = record.logged, record.seq
                event = masked(record, fold.policy)
                if event.kind.startswith(INTERNAL):
                    self._apply_internal(fold, event, projections)
                else:
                    _deliver(fold, event, projections)
            for fold in folds.values():
                for projection in projections:
                    _guard(projection, fold, projection.flush)
                fold.save()
        except Exception as error:
            if faults.of_surroundings(error):
                raise
            self.db.run("ROLLBACK TO attempt")
            self.db.run("RELEASE attempt")
            if isinstance(error, _Poison):
                return error
            # It came from masking the event or saving states, so no one projection is to blame.
            return _Poison([projection.name for projection in projections], error, faults.describe(error))
        self.db.run("RELEASE attempt")
        self.touched |= {(fold.scope_id, session) for fold in folds.values() for session in fold.touched}
        return None

    def _apply_internal(self, fold: Fold, event: Event, projections: list[Projection]) -> None:
        run, scope_id = self.db.run, fold.scope_id
        if event.kind == TICK:
            due = "SELECT projection, name FROM _timers WHERE scope_id = ? AND due <= ? ORDER BY due, projection, name"
            for owner, name in run(due, (scope_id, event.logged)).fetchall():
                sql = "DELETE FROM _timers WHERE scope_id = ? AND projection = ? AND name = ? AND due <= ?"
                if run(sql, (scope_id, owner, name, event.logged)).rowcount:
                    _deliver(fold, msgspec.structs.replace(event, kind=TIMER, data=name), projections, owner)
        elif event.kind == OUTCOME:
            job = self.job(scope_id, event.data["key"])
            answer = self.archive.answer(scope_id, job.key, event.seq) if job and not event.data["reason"] else None
            # No job: it was another generation's, or its sources were erased. No answer: the answer was erased.
            if job and (answer is not None or event.data["reason"]):
                fold.withdraw(job.key)
                if self._answers_used is not None:
                    self._answers_used.add(job.key)
                event.data = Outcome(job, answer, event.data["reason"])
                _deliver(fold, event, projections, job.projection)
        elif event.kind in (PATTERNS, POLICY, TIMEZONE):
            run("INSERT OR IGNORE INTO _scopes (scope_id) VALUES (?)", (scope_id,))
            if event.kind == TIMEZONE:
                run("UPDATE _scopes SET timezone = ? WHERE scope_id = ?", (event.data, scope_id))
            else:
                policy, added = fold.policy, event.data
                if event.kind == POLICY:
                    rebased = self.rebase.policy if self.rebase and event.seq <= self.rebase.seq else None
                    policy = rebased or msgspec.convert(event.data, Policy)
                    added = policy.redact_patterns
                # A pattern is never dropped, or one start without it would unmask the scope's past.
                patterns = tuple(dict.fromkeys((*fold.policy.redact_patterns, *added)))
                policy = msgspec.structs.replace(policy, redact_patterns=patterns)
                run("UPDATE _scopes SET policy = ? WHERE scope_id = ?", (codec.freeze(policy), scope_id))
            fold.policy = self.fold(scope_id).policy
        else:
            _deliver(fold, event, projections)

    def job(self, scope_id: int, key: str) -> Job | None:
        sql = "SELECT scope_id, key, projection, payload, awaited FROM _jobs WHERE scope_id = ? AND key = ?"
        row = self.db.run(sql, (scope_id, key)).fetchone()
        return Job(*row) if row else None

    def differences(self, other: "View") -> dict[str, int]:
        """For each table that differs from the other view's, in how many rows."""
        self.db.attach("other", other.path)
        try:
            counts = {}
            for table in self.tables():
                mine, theirs = f'SELECT * FROM main."{table}"', f'SELECT * FROM other."{table}"'
                count: Callable[[str], Any] = lambda sql: self.db.value(f"SELECT count(*) FROM ({sql})")  # noqa: E731
                unmatched = max(count(f"{mine} EXCEPT {theirs}"), count(f"{theirs} EXCEPT {mine}"))
                counts[table] = unmatched or abs(count(mine) - count(theirs))
            return {table: count for table, count in counts.items() if count}
        finally:
            self.db.run("DETACH other")


class Scratch(View):
    """One scope of a view as it was at `seq`, in memory. This is how a snapshot is made and changed."""

    def __init__(self, like: View, scope_id: int, seq: int) -> None:
        super().__init__(Path(":memory:"), like.projections, like.archive, like.rebase)
        self.scope_id, self.position = scope_id, seq
        self.derive_again(scope_id)

    def _starts_with(self) -> list[int]:
        return []

    def save(self) -> None:
        snapshot.save(self.archive, self.scope_id, self.name, self.db, self.tables())


def _size(pair: tuple[int, Record]) -> int:
    return len(pair[1].payload)


def _guard(projection: Projection, fold: Fold, call: Callable[..., None], *arguments: Event) -> None:
    fold.owner = projection.name
    try:
        call(fold, *arguments)
    except Exception as error:
        if faults.of_machine(error):
            raise
        raise _Poison([projection.name], error, f"{type(error).__name__}: {error}") from error


def _deliver(fold: Fold, event: Event, projections: Sequence[Projection], only: str | None = None) -> None:
    for index, projection in enumerate(projections):
        if only is None or only == projection.name:
            _guard(projection, fold, projection.apply, event)
            if fold.emitted:
                emitted, fold.emitted = fold.emitted, []
                for derived in emitted:
                    _deliver(fold, derived, projections[index + 1 :])
