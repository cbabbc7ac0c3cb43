"""A job's way through a shard: finding it, preparing it, and recording how it ended. There is no Redis here."""

from typing import Any

from msgspec import Struct

from memfold.engine import batches, codec, faults
from memfold.engine.archive.interface import Item
from memfold.engine.events import OUTCOME
from memfold.engine.fold.projection import Fold, Job, Projection, Work
from memfold.engine.fold.shard import Shard
from memfold.engine.fold.view import View
from memfold.engine.model.request import Ask

_JOB = "scope_id, key, projection, payload, awaited"


class Prepared(Struct, frozen=True):
    """`erasures` is the scope's count before anything was read for the work."""

    view: View
    job: Job
    work: Work
    erasures: int


def waiting(shard: Shard) -> dict[int, Job]:
    """The oldest job of each scope."""
    found: dict[int, Job] = {}
    for view in reversed(list(shard.views(following=True))):
        with view.reading(0) as fold:
            rows = fold.db.run(f"SELECT {_JOB}, min(seq) FROM _jobs GROUP BY scope_id ORDER BY 6").fetchall()
        found |= {row[0]: Job(*row[:5]) for row in rows if _nearly_folded(view, row[0])}
    return found


def _nearly_folded(view: View, scope_id: int) -> bool:
    """Finishing a job folds the rest of its scope, and the view does nothing else meanwhile."""
    behind = view.archive.scope(scope_id).head - view.backlog.position(scope_id)
    return behind <= batches.BATCH and view.backlog.keeps_up(scope_id)


def prepare(shard: Shard, job: Job) -> Prepared | None:
    """None if the job is no longer wanted. A recorded answer is used again, with no call."""
    erasures = shard.archive.scope(job.scope_id).erasures
    for view in shard.views(following=True):
        with view.reading(job.scope_id) as fold:
            if not fold.job(job.key) or not fold.steady():
                continue
            if item := shard.archive.item("answers", job.scope_id, job.key):
                recorded = codec.thaw(item.data, dict[str, Any])
                return Prepared(view, job, Work(lambda ask: recorded), erasures)  # noqa: B023
            fold.owner = job.projection
            projection = next(each for each in view.projections if each.name == job.projection)
            return Prepared(view, job, _work(projection, fold, job), erasures)
    return None


def _work(projection: Projection, fold: Fold, job: Job) -> Work:
    """An error that the job's own events cause is raised when the work runs, which degrades the job."""
    try:
        return projection.prepare(fold, job)
    except Exception as error:
        if faults.of_surroundings(error):
            raise
        cause = error

    def fail(_: Ask) -> dict[str, Any]:
        raise cause

    return Work(fail)


def finish(shard: Shard, prepared: Prepared, answer: dict[str, Any] | None, reason: str, now: int) -> None:
    """Record and log a job's outcome, unless anything of its scope was erased in the meantime."""
    archive, view, job, work = shard.archive, prepared.view, prepared.job, prepared.work
    with view.locked():
        view.catch_up(job.scope_id)
        with view.reading(job.scope_id) as fold, archive.writing():
            stored = archive.scope(job.scope_id)
            if not fold.job(job.key) or not fold.steady() or stored.erasures != prepared.erasures:
                return
            session, start = (work.boundary.session, work.boundary.start) if work.boundary else ("", 0)
            data = reason.encode() if answer is None else codec.freeze(answer)
            item = Item(job.key, data, session, start, archive.head, job.projection, codec.freeze(work.sources))
            if not archive.item("answers", job.scope_id, job.key):  # The first valid answer wins.
                archive.put("failures" if answer is None else "answers", job.scope_id, [item])
            if work.boundary:
                stop = str(work.boundary.stop).encode()
                archive.put("boundaries", job.scope_id, [Item(work.boundary.key, stop, session, start)])
            shard.log(stored.scope, OUTCOME, {"key": job.key, "reason": reason}, now)
        view.catch_up(job.scope_id)  # Or the job would be found again.
