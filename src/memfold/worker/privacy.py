"""The questions by which a client keeps words from a model that should not have them."""

from typing import Any

from memfold.projections import questions
from memfold.projections.results import Hit, Query
from memfold.worker import reads
from memfold.worker.request import Handler, Request


def redact_patterns(request: Request, _: questions.RedactPatterns) -> tuple[str, ...]:
    with request.reading() as fold:
        return (*fold.policy.redact_patterns, *request.worker.settings.redact_patterns)


def recall_by_text(request: Request, query: Query) -> list[Hit]:
    request.vectors = None
    return reads.recall(request, query)


HANDLERS: list[Handler[Any]] = [
    Handler(questions.RedactPatterns, redact_patterns),
    Handler(questions.RecallByText, recall_by_text),
]
