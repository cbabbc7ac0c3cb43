"""Deleting the statements of facts that are gone, once no fact is left that they bear on."""

from collections.abc import Iterable

from memfold.engine.fold.projection import Fold
from memfold.engine.times import DAY, NEVER
from memfold.projections.facts import statements, table
from memfold.projections.facts.ledger import Ledger
from memfold.projections.facts.statements import EXPIRED, USED, Said
from memfold.projections.settings import tuning

BURY = "bury:"
"""With a fact's id, it names the timer at which its statements go. Alone, the one at which all are looked at."""


def bury(fold: Fold, ledger: Ledger, ids: Iterable[str]) -> None:
    settled = set[str]()
    for id in ids:
        first = id not in settled and statements.select(fold, "id = ? LIMIT 1", id)
        if not first or table.rows(fold, "key = ? LIMIT 1", first[0].statement.subject):
            continue
        if (linked := _linked_if_factless(fold, first[0])) is None:
            continue
        settled |= (own := {said.statement.id for said in linked})
        if (due := max(_alive_until(fold, said) for said in linked)) > fold.clock:
            fold.set_timer(BURY + id, due)  # A replay or a late answer would make a fact of one that came alone.
        else:
            statements.delete(fold, linked)
            ledger.forget(own)
            sql = "DELETE FROM marks WHERE scope_id = ? AND about = ? AND kind IN (?, ?)"
            fold.db.run_many(sql, [(fold.scope_id, each, USED, EXPIRED) for each in own])


def _linked_if_factless(fold: Fold, first: Said) -> list[Said] | None:
    """All that are linked to a statement, or None as soon as one of them has a fact."""
    linked = []
    for said in statements.linked(fold, first.links):
        if table.get(fold, said.statement.id):
            return None
        linked.append(said)
    return linked


def at_timer(fold: Fold, ledger: Ledger, name: str) -> None:
    factless = """SELECT id FROM statements s WHERE scope_id = ?1
        AND NOT EXISTS (SELECT 1 FROM facts WHERE scope_id = ?1 AND id = s.fact) ORDER BY seq, rank"""
    ids = [id for (id,) in fold.db.run(factless, (fold.scope_id,))] if name == BURY else [name.removeprefix(BURY)]
    bury(fold, ledger, ids)


def in_time(fold: Fold, said: Said) -> None:
    """For a statement that may make no fact, so that no expiry would take it."""
    fold.set_timer(BURY + said.statement.id, _alive_until(fold, said))


def after_removal(fold: Fold, removed: Said) -> None:
    """Its fact may have been the last for which older statements stayed. One look a day serves every removal."""
    if not fold.has_timer(BURY):
        fold.set_timer(BURY, max(fold.clock, removed.logged) + DAY)


def _alive_until(fold: Fold, said: Said) -> int:
    """How long the statement would hold by itself. An artifact, which only eviction takes, counts as a rule."""
    statement, lifetimes = said.statement, tuning(fold.policy_at(said.seq)).lifetimes
    days = getattr(lifetimes, statement.kind, lifetimes.rule) * table.longevity(statement.importance)
    return min(max(said.logged, statement.time) + int(days * DAY), NEVER)
