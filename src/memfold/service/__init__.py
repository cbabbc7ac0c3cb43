"""The worker as it ships: the engine, the built-in projections, and the questions that it answers."""

import logging
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import structlog

from memfold.engine import times
from memfold.engine.settings import Settings
from memfold.engine.worker import Blueprint, Worker
from memfold.projections import built_in
from memfold.projections.digests import Digests
from memfold.projections.vectors import Vectors
from memfold.service import changes, quotas, reads, retention, shards, stats
from memfold.service.desk import answer


def make_worker(
    settings: Settings, data: Path, numbers: Sequence[int] | None = None, clock: Callable[[], int] = times.now
) -> Worker:
    vectors = Vectors(settings.embedding_model, settings.model_timeout) if settings.embedding_model else None
    handlers = [*reads.HANDLERS, *changes.HANDLERS, *shards.HANDLERS, *stats.HANDLERS]
    answers = {handler.__name__: partial(answer, handler, vectors) for handler in handlers}
    chores = [
        quotas.Quotas().keep,
        retention.Retention().keep,
        stats.Sampler().keep,
        *([vectors.catch_up] if vectors else []),
    ]
    return Worker(
        settings, data, Blueprint(built_in.layout(settings.projections), Digests(), answers, chores), numbers, clock
    )


def log_to_stderr() -> None:
    """For a person at a terminal, and as JSON lines otherwise."""
    renderer = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), renderer],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
