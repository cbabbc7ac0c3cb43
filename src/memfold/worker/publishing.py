"""The questions after which Redis has a scope's latest digests."""

from typing import Any

from memfold.engine.reads.read import Read
from memfold.projections import questions
from memfold.projections.context import digests
from memfold.projections.results import Block
from memfold.worker.request import Handler, Request


def sync(request: Request, question: questions.Sync) -> None:
    model_work = question.model_work
    request.wait(request.asked.unarchived)
    shard, tenant, vectors = request.shard, request.scope.tenant, request.vectors
    head, scope_id = shard.archive.head, shard.archive.scope_id(request.scope)

    def blocker() -> str | None:
        own = shard.archive.scope(scope_id).head if model_work else 0
        for view in shard.live.views.values():
            if own:
                view.backlog.wake(scope_id)
            if view.backlog.reached() < head or view.backlog.position(scope_id) < own:
                return f"the view {view.name!r}"
            with view.reading(scope_id) as fold:
                if model_work and fold.db.value("SELECT 1 FROM _jobs WHERE scope_id = ? AND awaited", scope_id):
                    pause = request.worker.calls.pause_of(tenant)
                    return "the model's summaries" + (f", which are paused: {pause}" if pause else "")
                embeds = model_work and view is shard.main
                if embeds and vectors and not vectors.pause_of(tenant) and vectors.missing(fold):
                    return "the embeddings"
        return None

    request.wait(blocker)
    request.owned.publisher.catch_up()


def restore(request: Request, question: questions.Restore) -> None:
    with request.reading() as fold:
        scope_id = fold.scope_id
    request.owned.publisher.restore(request.scope, scope_id, question.session)


def task_state(request: Request, question: questions.TaskState) -> tuple[Block, ...] | None:
    """It also publishes, so that a sub-agent is told a rule which its parent was given a moment ago."""
    scope_id, blocks = request.read(_task_state, question)
    request.owned.publisher.freshen(scope_id)
    return blocks


def _task_state(read: Read, question: questions.TaskState) -> tuple[int, tuple[Block, ...] | None]:
    with read.view() as fold:
        return read.scope_id, digests.task_at(fold, question.task, question.parent, question.visit)


HANDLERS: list[Handler[Any]] = [
    Handler(questions.Sync, sync),
    Handler(questions.Restore, restore),
    Handler(questions.TaskState, task_state),
]
