"""The worker as it ships: the engine, the built-in projections, and the questions that it answers."""

import gc
import logging
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import anyio
import anyio.abc
import structlog
from prometheus_client import CollectorRegistry

from memfold import extras, migrations
from memfold.engine import allocator, times
from memfold.engine.runtime.host import ShardChoice
from memfold.engine.runtime.owned import Projections
from memfold.engine.runtime.process import Blueprint, Worker
from memfold.engine.settings import Settings
from memfold.projections import built_in, questions
from memfold.projections.context.digests import Digests
from memfold.projections.results import Query
from memfold.worker import (
    bookmarking,
    changes,
    endpoint,
    erasing,
    exporting,
    privacy,
    publishing,
    reads,
    replays,
    shards,
    stats,
)
from memfold.worker.quotas import Quotas
from memfold.worker.recall_metrics import RecallMetrics
from memfold.worker.request import Handler, answer, reader
from memfold.worker.retention import Retention
from memfold.worker.schedule import in_turn
from memfold.worker.vectors import Vectors, drop_unused


class ShippedWorker(Worker):
    registry: CollectorRegistry
    vectors: Vectors | None

    def fork_reads(self, closing: Sequence[int] = ()) -> None:
        """In a process that is only this worker, before it opens or starts anything else."""
        gc.freeze()  # What was imported lasts, so no collection need visit it, and copy the pages that the two share.
        self.reads.fork(closing)
        allocator.keep_small()
        os.nice(5)  # On a shared machine, agents, Redis and reads come before the fold.

    async def run(self, task_status: anyio.abc.TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        with endpoint.served(self, self.registry):
            await super().run(task_status)


def make_worker(
    settings: Settings,
    data: Path,
    numbers: Sequence[int] | None = None,
    clock: Callable[[], int] = times.now,
    part: slice = slice(None),
) -> ShippedWorker:
    """It may own this `part` of the shards with these `numbers`, or of all."""
    if settings.archive:
        extras.require("postgres", "psycopg", "psycopg_pool")
    vectors = Vectors(settings.embedding_model, settings.model_timeout) if settings.embedding_model else None
    registry = CollectorRegistry()
    measured = RecallMetrics(registry)
    handlers = [
        *reads.HANDLERS,
        *publishing.HANDLERS,
        *changes.HANDLERS,
        *erasing.HANDLERS,
        *privacy.HANDLERS,
        *shards.HANDLERS,
        *stats.HANDLERS,
        *replays.HANDLERS,
        reader(questions.Export, exporting.export),
        Handler(Query, measured.recall),
    ]
    answers = partial(answer, {handler.kind.topic: handler for handler in handlers}, vectors)
    slow = in_turn(Retention().keep, stats.Sampler().keep, bookmarking.Bookmarking().keep)
    chores = [in_turn(Quotas().keep, measured.keep), slow]
    chores += [vectors.catch_up] if vectors else []
    layout = built_in.layout(settings.projections)
    projections = Projections(layout, Digests(), drop_unused, migrations, bookmarking.figures)
    blueprint = Blueprint(projections, answers, chores)
    worker = ShippedWorker(settings, data, blueprint, ShardChoice(numbers, part), clock)
    worker.registry, worker.vectors = registry, vectors
    return worker


def own_process() -> None:
    """Set up a process that is only a worker. It logs for a person at a terminal, and as JSON lines otherwise."""
    sys.setswitchinterval(0.001)  # Else a question that arrives during a fold waits 5 ms at each step of its way.
    gc.set_threshold(20_000)  # A batch makes many objects and few cycles, so the default collects far too often.
    logging.getLogger("psycopg").setLevel(logging.ERROR)  # It warns of errors that it also raises.
    renderer = structlog.dev.ConsoleRenderer() if sys.stderr.isatty() else structlog.processors.JSONRenderer()
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper("iso"), renderer],
        wrapper_class=structlog.make_filtering_bound_logger(logging.INFO),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
