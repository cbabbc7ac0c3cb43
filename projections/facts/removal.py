"""What becomes of the facts when some statements are erased or popped."""

from collections import defaultdict

from msgspec import Struct

from memfold.engine.fold.projection import Fold
from memfold.projections.facts import endings, statements, table
from memfold.projections.facts.statements import OPEN, Stored


class Consequences(Struct):
    gone: list[str]
    """The facts that have no other statements."""
    holding_again: list[str]
    """The facts that only a version which goes, and which still held, had ended."""
    inherited: dict[str, list[str]]
    """For the data of an INHERIT event. What an erased version had ended stays ended, by what ended that version."""


def of_removing(fold: Fold, going: list[Stored]) -> Consequences:
    by_place, inherited, revived = {row.place: row for row in going}, defaultdict[str, list[str]](list), []
    for row in going:
        heir = row.ended_by
        while heir in by_place:
            heir = by_place[heir].ended_by
        successor = statements.at(fold, heir)
        if successor and (others := [each for each in ended_through(fold, row) if each.place not in by_place]):
            inherited[successor.statement.id] += [each.statement.id for each in others]
        for place in endings.paired_with(fold, row.place):
            if place in by_place or not (old := statements.at(fold, place)) or old.ended_by != row.place:
                continue
            if successor:
                inherited[successor.statement.id].append(old.statement.id)
            elif not endings.ender(endings.endings_of(fold, old, but=by_place)):
                revived.append(table.of_statement(fold, old))
    gone = [
        fact.id
        for row in {(row.subject, row.ended_by): row for row in going}.values()
        if (fact := table.of_statement(fold, row))
        for found in [statements.of_fact(fold, fact.subject, fact.ended_by, most=len(going) + 1)]
        if all(each.place in by_place for each in found)
    ]
    holding = [fact.id for fact in revived if fact and fact.expires > fold.now and fact.ended_by != OPEN]
    return Consequences(gone, list(dict.fromkeys(holding)), dict(inherited))


def ended_through(fold: Fold, row: Stored) -> list[Stored]:
    """The statements of the same fact that may have ended only through `row`: by its key, or by a model's verdict."""
    where = "subject = ? AND ended_by = ? AND (own_wording != ? OR ? AND own_key IS NOT key)"
    return statements.select(fold, where, row.subject, row.ended_by, row.placed.wording, bool(row.placed.own_key))
