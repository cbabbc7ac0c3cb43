"""What the ledger's latest steps overwrote, so that they can be taken back.

It is whole from its oldest entry on. A scope with few statements has none, since weighing them all again is quick.
"""

from collections.abc import Iterable

from memfold.engine import codec
from memfold.engine.fold.projection import Fold
from memfold.engine.times import NEVER
from memfold.projections.facts.table import Row

SCHEMA = """
    CREATE TABLE fact_journal (scope_id INTEGER, seq INTEGER, fact TEXT, before BLOB);
    CREATE INDEX fact_journal_by_seq ON fact_journal (scope_id, seq);
    CREATE INDEX fact_journal_by_fact ON fact_journal (scope_id, fact)
"""
FEW_STATEMENTS = 100
MOST_ENTRIES = 1000

Before = Row | tuple[int, int] | None
"""The fact's row, or None if it had none, or the seq and rank of a statement that was moved from it."""


class Journal:
    def __init__(self, fold: Fold) -> None:
        self._fold, self._scope_id = fold, fold.scope_id
        oldest = fold.db.value("SELECT min(seq) FROM fact_journal WHERE scope_id = ?", fold.scope_id)
        many = "SELECT 1 FROM statements WHERE scope_id = ? LIMIT 1 OFFSET ?"
        if not oldest and fold.db.value(many, fold.scope_id, FEW_STATEMENTS):
            oldest = max(fold.seq, fold.folded + 1)
        self._start: int = oldest or NEVER

    def covers(self, seq: int) -> bool:
        return seq >= self._start

    def add(self, seq: int, fact: str, before: Before) -> None:
        if self.covers(seq):
            row = (self._scope_id, seq, fact, codec.freeze(before))
            self._fold.db.run("INSERT INTO fact_journal VALUES (?, ?, ?, ?)", row)

    def take_from(self, seq: int) -> list[tuple[str, Before]]:
        """Remove those entries, and return them newest first."""
        run, later = self._fold.db.run, "FROM fact_journal WHERE scope_id = ? AND seq >= ?"
        found = run(f"SELECT fact, before {later} ORDER BY seq DESC, rowid DESC", (self._scope_id, seq)).fetchall()
        run(f"DELETE {later}", (self._scope_id, seq))
        return [(fact, codec.thaw(before, Before)) for fact, before in found]  # type: ignore[arg-type]

    def forget(self, facts: Iterable[str]) -> None:
        sql = "DELETE FROM fact_journal WHERE scope_id = ? AND fact = ?"
        self._fold.db.run_many(sql, [(self._scope_id, fact) for fact in facts])

    def trim(self) -> None:
        """Call it last. The entries of one event go together."""
        last = "SELECT seq FROM fact_journal WHERE scope_id = ?1 ORDER BY seq DESC LIMIT 1 OFFSET ?2"
        sql = f"DELETE FROM fact_journal WHERE scope_id = ?1 AND seq <= ({last})"
        self._fold.db.run(sql, (self._scope_id, MOST_ENTRIES))
