"""The questions by which a client keeps words from a model that should not have them."""

from typing import Any

from memfold.engine.reads.read import Read
from memfold.projections import questions
from memfold.projections.results import Hit, Query
from memfold.worker import recalling
from memfold.worker.request import Handler, Request, reader


def redact_patterns(read: Read, _: questions.RedactPatterns) -> tuple[str, ...]:
    with read.view() as fold:
        return (*fold.policy.redact_patterns, *read.settings.redact_patterns)


def recall_by_text(request: Request, query: Query) -> list[Hit]:
    request.vectors = None
    return recalling.recall(request, query).hits


HANDLERS: list[Handler[Any]] = [
    reader(questions.RedactPatterns, redact_patterns),
    Handler(questions.RecallByText, recall_by_text),
]
