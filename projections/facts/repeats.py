"""Statements that a model has judged to say the same in other words. They get one wording, and so one subject.

A verdict is kept with the later statement, as the ids of those that it repeats, and goes when that statement goes.
"""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from memfold.engine.fold.projection import Fold
from memfold.engine.times import HOUR
from memfold.projections.facts import statements
from memfold.projections.facts.statements import Placed, Stored

COMPARED = "memfold.compared"
"""Emitted with a `Compared` when the model has answered for a batch."""
BATCH = HOUR // 6
"""What `remember` states is in no chunk. It is compared with other facts in batches of this much log time."""

Verdicts = dict[str, list[str]]
"""From a statement's id to the ids of those that it repeats."""

_LINKED = """
    SELECT s.own_wording FROM repeats r CROSS JOIN statements s USING (scope_id, id)
        WHERE scope_id = ?1 AND r.wording = ?2 AND s.own_wording NOT NULL
    UNION SELECT r.wording FROM statements s CROSS JOIN repeats r USING (scope_id, id)
        WHERE scope_id = ?1 AND s.own_wording = ?2
"""


class Compared(Struct):
    batch: int
    verdicts: Verdicts


def batch_of(logged: int) -> int:
    """A batch is named by the time at which it ends."""
    return (logged // BATCH + 1) * BATCH


def waiting(fold: Fold, batch: int) -> list[Stored]:
    return statements.select(fold, "batch = ? ORDER BY +place", batch)


def next_batch(fold: Fold, after: int = 0) -> int | None:
    """The first one that has statements with no verdict."""
    sql = "SELECT min(batch) FROM statements WHERE scope_id = ? AND batch > ?"
    return fold.db.value(sql, fold.scope_id, after)  # type: ignore[no-any-return]


def with_verdict(placed: Placed, verdicts: Verdicts) -> Placed:
    return replace(placed, repeats=tuple(verdicts.get(placed.statement.id, ())), batch=None)


def regroup(fold: Fold, wordings: Iterable[str]) -> list[tuple[Stored, str]]:
    """Give the statements that verdicts link to these wordings the least of their own. They then need new subjects.

    Returns those that changed, as they were, each with its new wording.
    """
    changed, done = [], set[str]()
    for wording in wordings:
        sql = "SELECT DISTINCT own_wording FROM statements WHERE scope_id = ? AND wording = ?"
        for (own,) in fold.db.run(sql, (fold.scope_id, wording)).fetchall():
            if own not in done:
                done |= (group := _linked(fold, own))
                changed += _give_wording(fold, group)
    return changed


def _linked(fold: Fold, wording: str) -> set[str]:
    found, new = set[str](), {wording}
    while new:
        found |= new
        new = {other for each in new for (other,) in fold.db.run(_LINKED, (fold.scope_id, each))} - found
    return found


def _give_wording(fold: Fold, group: set[str]) -> list[tuple[Stored, str]]:
    shared, where = min(group), "own_wording = ?2 AND wording != ?3"
    changed = [(row, shared) for own in group for row in statements.select(fold, where, own, shared)]
    sql = "UPDATE statements SET wording = ?, key = NULL, subject = NULL WHERE scope_id = ? AND place = ?"
    fold.db.run_many(sql, [(shared, fold.scope_id, row.place) for row, _ in changed])
    return changed
