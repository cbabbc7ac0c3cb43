"""Which facts a statement ends: those that it names, and those that its words show a change of mind about."""

from memfold.engine.fold.projection import Fold
from memfold.projections.facts import statements
from memfold.projections.facts.statements import ABOUT, CHANGE, ENDING, Said, Statement
from memfold.projections.facts.table import Row
from memfold.projections.text import senses

_MOST_PER_TOPIC = 50


def ended_by(fold: Fold, said: Said) -> list[str]:
    """The ids of those facts."""
    new = said.statement
    found = [old for id in new.ends for old in statements.select(fold, "id = ?", id)]
    if new.origin == "hearsay":  # An assistant's or a tool's words end nothing that a person said.
        found = [old for old in found if old.statement.origin == "hearsay" or old.statement.kind == "artifact"]
    if new.change:
        found += [old for old in _on_its_topics(fold, said) if senses.ends(old.statement.words, _sense(new))]
    return _earlier_facts(found, said)


def doubted_by(fold: Fold, said: Said) -> list[str]:
    """The ids of the facts that its words may show a change of mind about."""
    near = _on_its_topics(fold, said) if said.statement.change else []
    return _earlier_facts([old for old in near if senses.doubts(old.statement.words, _sense(said.statement))], said)


def _sense(new: Statement) -> senses.Sense:
    return senses.Sense(
        new.words, "" if new.kind in (ENDING, CHANGE) else new.kind, None, new.change, new.kind == ENDING
    )


def _earlier_facts(found: list[Said], said: Said) -> list[str]:
    return sorted({old.fact for old in found if old.fact and (old.seq, old.rank) < (said.seq, said.rank)})


def _on_its_topics(fold: Fold, said: Said) -> list[Said]:
    """The same speaker's earlier statements that share a topic with it."""
    found = {
        (old.seq, old.rank): old
        for topic in said.statement.topics
        for old in statements.labelled(fold, ABOUT + topic, said.seq, _MOST_PER_TOPIC)
    }
    return [old for old in found.values() if old.statement.speaker == said.statement.speaker]


def may_end(statement: Statement, fact: Row) -> bool:
    """`revise` and `withdraw` end anything. Talk ends nothing that is pinned, or that was said again later."""
    return statement.origin == "remember" or (not fact.pinned and fact.confirmed <= statement.time)
