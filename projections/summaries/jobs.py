"""What an answer is recorded under, and what is recorded. Archives hold both, so their fields only ever grow.

A job names the events' content, the model and a user's own prompt. It has nothing that a heuristic or a built-in
prompt decides, so a release that improves those pays for no call again.
"""

from msgspec import Struct

from memfold.engine.settings import Policy
from memfold.projections.line import Line
from memfold.projections.reading.statement import Statement
from memfold.projections.settings import tuning
from memfold.projections.summaries import tree
from memfold.projections.summaries.tree import Span, Story


class ChunkJob(Struct, frozen=True, tag=True):
    model: str
    prompt: str
    masking: tuple[str, ...]
    ceilings: tuple[int, int]
    session: str
    start: int
    day: str
    check: int


class RollupJob(Struct, frozen=True, tag=True):
    model: str
    prompt: str
    ceiling: int
    level: str
    key: str
    mark: int


class BatchJob(Struct, frozen=True, tag=True):
    """For what `remember` stated in the batch that ends at this time. Its verdicts outlast a change of model."""

    batch: int


class Summarised(Struct):
    """An answer that has passed the guard."""

    lines: list[Line]
    session: list[Line] = []
    facts: list[Statement] = []
    repeats: dict[str, list[str]] = {}
    """From a new statement's id to the ids of those that it says again in other words."""


class KeptChunk(Struct):
    """What retention keeps of a chunk. Only the last that it drops of a session has the `story`."""

    span: Span
    lines: list[Line]
    status: str
    story: Story | None = None
    version: int = 1


def of_chunk(policy: Policy, span: Span) -> ChunkJob:
    settings = tuning(policy)
    return ChunkJob(
        model=policy.model or "",
        prompt=settings.chunk_prompt or "",
        masking=(policy.redact, *policy.redact_patterns),
        ceilings=(settings.ceilings.chunk, settings.ceilings.session),
        session=span.session,
        start=span.start,
        day=span.day,
        check=span.check,
    )


def of_period(policy: Policy, level: str, key: str, mark: int) -> RollupJob:
    prompt = tuning(policy).rollup_prompt or ""
    return RollupJob(policy.model or "", prompt, tree.ceiling(policy, level), level, key, mark)
