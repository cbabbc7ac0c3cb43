"""Which facts a statement ends: those that it names, and those that its words show a change of mind about."""

from memfold.engine.fold.projection import Fold
from memfold.projections.facts import statements
from memfold.projections.facts.statements import ABOUT, CHANGE, ENDING, Said, Statement
from memfold.projections.facts.table import Row
from memfold.projections.text import senses

_MOST_PER_TOPIC = 50


def ended_by(fold: Fold, said: Said, near: list[Said]) -> list[str]:
    """The ids of those facts. `near` is what `on_its_topics` gave."""
    new = said.statement
    found = [old for id in new.ends for old in statements.select(fold, "id = ?", id)]
    if new.origin == "hearsay":  # An assistant's or a tool's words end nothing that a person said.
        found = [old for old in found if old.statement.origin == "hearsay" or old.statement.kind == "artifact"]
    sense = _sense(new)
    found += [old for old in near if senses.ends(old.statement.words, sense)]
    return _earlier_facts(found, said)


def doubted_by(said: Said, near: list[Said]) -> list[str]:
    """The ids of the facts that its words may show a change of mind about."""
    sense = _sense(said.statement)
    return _earlier_facts([old for old in near if senses.doubts(old.statement.words, sense)], said)


def _sense(new: Statement) -> senses.Sense:
    return senses.Sense(
        new.words, "" if new.kind in (ENDING, CHANGE) else new.kind, None, new.change, new.kind == ENDING
    )


def _earlier_facts(found: list[Said], said: Said) -> list[str]:
    return sorted({old.fact for old in found if old.fact and old.place < said.place})


def on_its_topics(fold: Fold, said: Said) -> list[Said]:
    """If its words say that something changed: the same speaker's earlier facts that share a topic with it."""
    new = said.statement
    labels = [ABOUT + topic for topic in new.topics] if new.change else []
    found = statements.with_any_label(fold, labels, said.seq, _MOST_PER_TOPIC)
    return [old for old in found if old.fact and old.statement.speaker == new.speaker]


def may_end(statement: Statement, fact: Row) -> bool:
    """`revise` and `withdraw` end anything. Talk ends nothing that is pinned, or that was said again later."""
    return statement.origin == "remember" or (not fact.pinned and fact.confirmed <= statement.time)
