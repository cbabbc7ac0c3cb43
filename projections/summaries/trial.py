"""A small fixed chunk, summarised as any other is, which shows whether a model can do the work."""

from memfold.engine.events import Source
from memfold.engine.model.request import Ask
from memfold.engine.settings import Policy
from memfold.projections.settings import tuning
from memfold.projections.summaries import summariser
from memfold.projections.summaries.jobs import ChunkJob
from memfold.projections.summaries.numbered import Numbered

_SESSION, _DAY = "trial", "2025-01-07"
_SAID = (
    ("user", "Move the invoices to the new ledger. Never delete an invoice."),
    ("assistant", "I moved 12 invoices to ledger_2025. The credit notes are still to do."),
)


def run(policy: Policy, ask: Ask) -> None:
    """Raises the `ModelError` that would leave a chunk degraded or waiting."""
    settings = tuning(policy)
    job = ChunkJob(
        model=policy.model or "",
        prompt=settings.chunk_prompt or "",
        masking=(),
        ceilings=(settings.ceilings.chunk, settings.ceilings.session),
        session=_SESSION,
        start=0,
        day=_DAY,
        check=0,
    )
    events = [Numbered("event", text, (Source(_SESSION, role),), 0, _DAY, role) for role, text in _SAID]
    summariser.summarise_alone(job, events, ask)
