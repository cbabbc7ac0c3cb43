"""How a model's answer about a chunk enters the table of statements."""

from collections import defaultdict

from msgspec import Struct
from msgspec.structs import replace

from memfold.engine.events import Event, Source
from memfold.engine.fold.projection import Fold
from memfold.engine.secrets import MASK
from memfold.projections.facts.repeats import Verdicts, with_verdict
from memfold.projections.facts.statements import Placed
from memfold.projections.reading.event import Reading
from memfold.projections.reading.extraction import is_vital
from memfold.projections.reading.quotes import Sentence
from memfold.projections.reading.statement import ENDING, REJECTION, VITAL, Statement
from memfold.projections.reading.topics import topics

ANSWERED = "memfold.answered"
"""Emitted with an `Answered` whenever a chunk's answer comes or goes."""

_MODEL_RANK = 1000
"""What the model finds in an event comes after what was found with no model."""
_RESTS_ON = 0.5
"""The share of a model's topics that a sentence must have for the statement to rest on it."""


class Answered(Struct):
    """What the model has found between two positions of a session. None if it has not answered."""

    session: str
    start: int
    stop: int
    statements: list[Statement] | None
    repeats: Verdicts = {}


def judged(fold: Fold, answer: Answered, read: list[Placed]) -> list[Placed]:
    """All statements of the chunk: those that were `read` in it, with the model's verdict, and the model's own."""
    answered = answer.statements is not None
    found = [replace(each, judged=answered, rejected=False) for each in read]
    by_source: dict[Source, list[tuple[int, Statement]]] = defaultdict(list)
    for rank, statement in enumerate(answer.statements or (), _MODEL_RANK):
        by_source[statement.source].append((rank, statement))
    for source, position in fold.archive.positions(fold.scope_id, list(by_source)).items():
        for event in fold.read(answer.session, position, position + 1):
            ranks, own = zip(*by_source[source], strict=True)
            for rank, statement in zip(ranks, _grounded(event, own, read), strict=True):
                found.append(Placed(event.seq, rank, event.logged, position, answer.start, statement, event.meta))
    return _without_rejections([with_verdict(each, answer.repeats) for each in found])


def _without_rejections(found: list[Placed]) -> list[Placed]:
    """A rejection becomes a mark on the statements that it names."""
    rejected = {id for each in found if each.statement.kind == REJECTION for id in each.statement.ends}
    return [
        replace(each, rejected=True) if each.statement.origin == "pattern" and each.statement.id in rejected else each
        for each in found
        if each.statement.kind != REJECTION
    ]


def sentence_of(statement: Statement, sentences: list[Sentence]) -> str:
    """The id of the sentence on which a model's statement rests, if one does."""
    own = topics(statement.text)
    best = max(sentences, key=lambda each: len(own & topics(each.text)), default=None)
    states = statement.kind not in (ENDING, REJECTION)
    return best.id if states and best and len(own & topics(best.text)) >= _RESTS_ON * len(own) > 0 else ""


def _grounded(event: Event, found: tuple[Statement, ...], read: list[Placed]) -> list[Statement]:
    """Each with the sentence that it rests on. If that is a statement, and only one rests on it, the two are one."""
    sentences, said = Reading(event).sentences, {each.statement.id: each.statement.text for each in read}
    ids = [sentence_of(statement, sentences) for statement in found]
    return [
        replace(
            statement,
            sentence=id,
            restates=said.get(id, "") if ids.count(id) == 1 else "",
            hidden=event.hidden if MASK in statement.text else "",
            importance=max(statement.importance, VITAL * (statement.origin == "model" and is_vital(statement.text))),
        )
        for statement, id in zip(found, ids, strict=True)
    ]
