"""Giving records to a view's projections, inside one transaction. An event that makes one raise is parked for it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import structlog
from msgspec import Struct, structs

from memfold.engine import codec, faults, secrets
from memfold.engine.archive.interface import Removal
from memfold.engine.events import MESSAGE, OUTCOME, PATTERNS, POLICY, SCOPE_SESSION, TICK, TIMEZONE, Event, Record
from memfold.engine.fold.projection import TIMER, Fold, Outcome, Projection
from memfold.engine.settings import Policy

logger = structlog.get_logger()

_OF_SETTINGS = frozenset({PATTERNS, POLICY, TIMEZONE})
_LONGEST_REASON = 300


class Rebase(Struct, frozen=True):
    """Replaces every policy that was logged up to `seq`. The policy is flat, as the log has it."""

    seq: int
    policy: dict[str, Any]

    def has(self, policy: Policy) -> bool:
        return Policy.of(self.policy).frozen == Policy.of(policy.flat()).frozen  # A default may be 1 for 1.0.


class _Poison(Exception):
    def __init__(self, projections: list[str], error: Exception, reason: str) -> None:
        self.projections, self.error, self.reason = projections, error, reason


class Delivery:
    """`open_fold` starts a fold, which a rollback makes void. `enough` is asked after each event whether to stop.

    With `starts` it is a session's replay, and each projection gets the events from its own position on. Events up to
    `horizon` only set the policy, since a snapshot stands in for them.
    """

    def __init__(
        self,
        projections: Sequence[Projection],
        open_fold: Callable[[], Fold],
        enough: Callable[[], bool] = bool,
        *,
        rebase: Rebase | None = None,
        horizon: int = 0,
        starts: Mapping[str, int] | None = None,
    ) -> None:
        self._all, self._open_fold, self._enough = projections, open_fold, enough
        self._rebase, self._horizon, self._starts = rebase, horizon, starts
        self._projections = projections
        self.touched: set[str] = set()
        """As `Fold.touched`. Only a message that is folded for the first time can leave the scope's digest as it is."""

    def fold(self, records: Sequence[Record]) -> int:
        """Returns how many were folded."""
        if self._starts is not None or any(record.kind != MESSAGE for record in records):
            self.touched.add(SCOPE_SESSION)
        try:
            return self._attempt(records, {})
        except _Poison:
            pass
        for done, record in enumerate(records, 1):  # Some event raised. Find it, and park it for that projection alone.
            self._fold_or_park(record)
            if self._enough():
                return done
        return len(records)

    def remove(self, removal: Removal) -> dict[str, int]:
        """Returns the position from which each projection wants the session's events again."""
        fold, starts = self._open_fold(), {}
        self.touched.add(SCOPE_SESSION)
        for index, projection in reversed(list(enumerate(self._all))):
            fold.owner = projection.name
            if (start := projection.on_removal(fold, removal)) is not None:
                starts[projection.name] = start
                removal = structs.replace(removal, start=min(start, removal.start))
            self._hand_on(fold, index)
        self._finish(fold)
        return starts

    def _fold_or_park(self, record: Record) -> None:
        parked: dict[str, _Poison] = {}
        while True:
            try:
                self._attempt([record], parked)
                break
            except _Poison as poison:
                if not poison.projections:
                    break
                parked |= dict.fromkeys(poison.projections, poison)
        fold = self._open_fold() if parked else None
        for name, cause in parked.items():
            if fold and (self._starts is None or record.position >= self._starts.get(name, record.position + 1)):
                logger.error("event parked", projection=name, seq=record.seq, error=type(cause.error).__name__)
                reason = codec.well_formed(secrets.Masker().text(cause.reason))[:_LONGEST_REASON]
                row = (fold.scope_id, name, record.seq, record.session, record.id, reason, record.position)
                fold.db.run("INSERT INTO dead_letters VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def _attempt(self, records: Sequence[Record], parked: Mapping[str, _Poison]) -> int:
        self._projections = [projection for projection in self._all if projection.name not in parked]
        fold, done = self._open_fold(), 0
        fold.db.run("SAVEPOINT attempt")
        try:
            for record in records:
                fold.now, fold.seq = record.logged, record.seq
                self._apply(fold, record)
                done += 1
                if self._enough():
                    break
            self._finish(fold)
        except Exception as error:
            if faults.of_surroundings(error):
                raise
            fold.db.run("ROLLBACK TO attempt")
            fold.db.run("RELEASE attempt")
            if isinstance(error, _Poison):
                raise
            # It came from masking the event or saving states, so no one projection is to blame.
            raise _Poison([each.name for each in self._projections], error, faults.describe(error)) from error
        fold.db.run("RELEASE attempt")
        return done

    def _apply(self, fold: Fold, record: Record) -> None:
        if self._starts is not None:
            fold.policy = fold.policy_at(record.seq)
            wanted = [name for name, start in self._starts.items() if start <= record.position]
            self._deliver(fold, secrets.masked(record, fold.policy), only=wanted)
        elif record.kind in _OF_SETTINGS:
            self._change_policy(fold, record.open())
        elif record.seq <= self._horizon:
            return
        elif record.kind == TICK:
            self._fire_timers(fold, record.open())
        elif record.kind == OUTCOME:
            self._end_job(fold, record.open())
        else:
            self._deliver(fold, secrets.masked(record, fold.policy))

    def _deliver(self, fold: Fold, event: Event, first: int = 0, only: Sequence[str] | None = None) -> None:
        projections = self._projections
        for index in range(first, len(projections)):
            projection = projections[index]
            if only is None or projection.name in only:
                fold.owner = projection.name
                try:
                    projection.apply(fold, event)
                except Exception as error:
                    raise _blamed(projection, error) from error
                if fold.emitted:
                    self._hand_on(fold, index)

    def _hand_on(self, fold: Fold, index: int) -> None:
        emitted, fold.emitted = fold.emitted, []
        for event in emitted:
            self._deliver(fold, event, index + 1)

    def _flush(self, fold: Fold) -> None:
        for index, projection in enumerate(self._projections):
            fold.owner = projection.name
            try:
                projection.flush(fold)
            except Exception as error:
                raise _blamed(projection, error) from error
            self._hand_on(fold, index)
        for projection in self._projections:
            fold.owner = projection.name
            try:
                projection.after_flush(fold)
            except Exception as error:
                raise _blamed(projection, error) from error

    def _finish(self, fold: Fold) -> None:
        self._flush(fold)
        fold.save()
        self.touched |= fold.touched

    def _fire_timers(self, fold: Fold, tick: Event) -> None:
        self._flush(fold)  # It may set timers, and which of them fire must not depend on where a batch ends.
        run, scope_id = fold.db.run, fold.scope_id
        fold.clock = max(fold.clock, tick.logged)
        run("UPDATE _scopes SET clock = ? WHERE scope_id = ?", (fold.clock, scope_id))
        due = "SELECT projection, name FROM _timers INDEXED BY _timers_by_scope WHERE scope_id = ? AND due <= ?"
        for owner, name in run(f"{due} ORDER BY due, projection, name", (scope_id, fold.clock)).fetchall():
            sql = "DELETE FROM _timers WHERE scope_id = ? AND projection = ? AND name = ? AND due <= ?"
            if run(sql, (scope_id, owner, name, fold.clock)).rowcount:
                self._deliver(fold, structs.replace(tick, kind=TIMER, data=name), only=[owner])

    def _end_job(self, fold: Fold, event: Event) -> None:
        self._flush(fold)  # It may ask for the job.
        if not (job := fold.job(event.data["key"])):  # It was another generation's, or its events were removed.
            return
        answer, reason = None, event.data["reason"]
        if not reason:
            item = fold.archive.item("answers", fold.scope_id, job.key)
            if not item or item.seq >= event.seq:  # It was erased, and a later outcome may have recorded another.
                return
            answer = codec.thaw(item.data, dict[str, Any])
        fold.withdraw(job.key)
        event.data = Outcome(job, answer, reason, event.seq - 1)
        self._deliver(fold, event, only=[job.projection])

    def _change_policy(self, fold: Fold, event: Event) -> None:
        old = fold.policy
        sql = "SELECT timezone FROM _policies WHERE scope_id = ? ORDER BY seq DESC LIMIT 1"
        timezone = event.data if event.kind == TIMEZONE else fold.db.value(sql, fold.scope_id)
        policy, added = old, event.data if event.kind == PATTERNS else ()
        if event.kind == POLICY:
            policy = Policy.of(self._rebase.policy if self._rebase and event.seq <= self._rebase.seq else event.data)
            added = policy.redact_patterns
        # A pattern is never dropped, or one start without it would unmask the scope's past.
        patterns = tuple(dict.fromkeys((*old.redact_patterns, *added)))
        frozen = structs.replace(policy, redact_patterns=patterns, timezone=timezone or policy.timezone).frozen
        fold.db.run("INSERT INTO _policies VALUES (?, ?, ?, ?)", (fold.scope_id, event.seq, frozen, timezone))
        fold.policies.append((event.seq, frozen))
        fold.policy = Policy.thaw(frozen)


def _blamed(projection: Projection, error: Exception) -> Exception:
    if faults.of_machine(error):
        raise error
    return _Poison([projection.name], error, f"{type(error).__name__}: {error}")
