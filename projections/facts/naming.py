"""Finding what a fact's id, or the id of a `remember()`, stands for."""

from itertools import islice

from memfold.engine.events import INTERNAL, RETRACTED, SCOPE_SESSION, Source
from memfold.engine.fold.projection import Fold
from memfold.engine.times import NEVER
from memfold.projections.facts import statements, table
from memfold.projections.facts.projection import statements_in
from memfold.projections.facts.statements import REMEMBER, Said, Statement
from memfold.projections.text import dedup

_MOST_NAMED = 32


def fact_named(fold: Fold, id: str) -> str | None:
    """`remember` returns its event's id, so that names the fact too."""
    position = fold.archive.positions(fold.scope_id, [Source(SCOPE_SESSION, id)]).get(Source(SCOPE_SESSION, id))
    found = statements.select(fold, "session = '' AND position = ?", position) or statements.select(fold, "id = ?", id)
    return next((said.fact for said in found if said.fact), None)


def statement_ids(fold: Fold, fact_id: str) -> tuple[str, ...]:
    """An ending names statements, since a fact's id changes when its first statement is erased."""
    found = statements.select(fold, "fact = ? ORDER BY seq DESC, rank LIMIT ?", fact_id, _MOST_NAMED)
    return tuple(dict.fromkeys([fact_id, *(said.statement.id for said in found)]))


def statements_of(fold: Fold, id: str) -> list[Statement]:
    """All that made one fact, and nothing that only resembles it. Of one that has expired, its `remember()` events."""
    if fact := fact_named(fold, id):
        return [said.statement for said in statements.select(fold, "fact = ?", fact)]
    events = (event for event in fold.read(SCOPE_SESSION, 0, NEVER) if event.kind == REMEMBER)
    expired = [
        each for event in events for each in statements_in(event) if not statements.select(fold, "id = ?", each.id)
    ]
    named = [each for each in expired if id in (each.id, each.source.id)]
    return [each for each in expired if named and _same(each, named[0])]


def _same(one: Statement, other: Statement) -> bool:
    if (one.subject, one.hidden) != (other.subject, other.hidden):
        return False
    return dedup.exact(one.text) == dedup.exact(other.text) or dedup.same(one.text, other.text)


def made_in(fold: Fold, sources: list[Source]) -> list[Said]:
    """The statements of these events. Those that retention kept stand at the end of their chunk."""
    found = []
    for source, position in fold.archive.positions(fold.scope_id, sources).items():
        later = "position >= ?" if source.session else "position = ?"
        said = statements.select(fold, f"session = ? AND {later}", source.session, position)
        found += [each for each in said if each.statement.source == source]
    return found


def resting_on(fold: Fold, going: list[Said]) -> list[str]:
    """The facts that have no other statements than these."""
    places, facts = {(said.seq, said.rank) for said in going}, dict.fromkeys(said.fact for said in going if said.fact)
    return [
        id
        for id in facts
        if table.rows(fold, "id = ?", id)
        and all((said.seq, said.rank) in places for said in statements.select(fold, "fact = ?", id))
    ]


def first_events(fold: Fold, session: str, most: int) -> list[Source]:
    """Those that were popped count too."""
    records = fold.archive.read(fold.scope_id, session)
    own = (record for record in records if record.kind == RETRACTED or not record.kind.startswith(INTERNAL))
    return [Source(session, record.id) for record in islice(own, most)]
