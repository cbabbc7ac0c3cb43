"""The questions by which a client keeps words from a model that should not have them."""

from typing import Any

from memfold.projections.results import Hit
from memfold.worker import reads
from memfold.worker.request import Handler, Request


def redact_patterns(request: Request) -> tuple[str, ...]:
    """What is masked in the scope, whichever client or worker asked for it."""
    with request.reading() as fold:
        return (*fold.policy.redact_patterns, *request.worker.settings.redact_patterns)


def recall_by_text(request: Request, **arguments: Any) -> list[Hit]:
    """`recall`, with its query sent to no embedding model."""
    request.vectors = None
    return reads.recall(request, **arguments)


HANDLERS: list[Handler] = [redact_patterns, recall_by_text]
