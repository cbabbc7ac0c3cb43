"""The questions about what the agent has tried."""

from typing import Any

from memfold.engine import codec, secrets
from memfold.engine.fold.projection import Fold
from memfold.engine.formats.content import decoded
from memfold.engine.formats.messages import Result
from memfold.engine.reads.read import Read
from memfold.projections import questions
from memfold.projections.attempts import listing, pitfalls
from memfold.projections.reading import calls, outcome
from memfold.projections.results import Attempt, Hit


def _arguments(fold: Fold, packed: bytes) -> Any:
    """Masked, as those in the log are. They may be JSON text, as a model gives them."""
    return decoded(secrets.masker(fold.policy).data(codec.unpack(packed), packed))


def attempts(read: Read, question: questions.Attempts) -> list[Attempt]:
    with read.view() as fold:
        arguments = _arguments(fold, question.arguments)
        return listing.listed(fold, question.tool, arguments, question.failed, question.limit)


def warning(read: Read, question: questions.GetWarning) -> str | None:
    with read.view() as fold:
        return pitfalls.warning(fold, calls.action(question.tool, _arguments(fold, question.arguments)))


def advice(read: Read, question: questions.Advice) -> Hit | None:
    with read.view() as fold:
        call = calls.action(question.tool, _arguments(fold, question.arguments))
        found = outcome.of(Result("", secrets.masker(fold.policy).text(question.error), failed=True), call)
        return pitfalls.advice(fold, call, found.error) if found.failed else None
