"""What the worker has left to do. This is all that the daemon knows of the worker's insides."""

from msgspec import Struct

from memfold.engine.errors import MemfoldError
from memfold.engine.fold.shard import Shard
from memfold.engine.worker.process import Worker
from memfold.worker.vectors import Vectors

_LOCK_WAIT = 0.2
"""In seconds. A projection that hangs holds its shard for ever, and must not take the daemon with it."""


class Backlog(Struct, frozen=True):
    """`unarchived` stays the same for as long as the worker makes no headway. Model work that is paused is left out."""

    unarchived: tuple[object, ...] = ()
    model_work: bool = False


def backlog_of(worker: Worker) -> Backlog:
    try:
        heads = tuple(head for relay in worker.relays if (head := relay.unfinished()))
    except MemfoldError as error:
        return Backlog(unarchived=(str(error),))
    if heads:
        return Backlog(unarchived=heads)
    for shard in [relay.shard for relay in worker.relays if relay.shard]:
        if not shard.lock.acquire(timeout=_LOCK_WAIT):
            return Backlog(unarchived=(shard.folder,))
        try:
            if _has_model_work(worker, shard):
                return Backlog(model_work=True)
        finally:
            shard.lock.release()
    return Backlog()


def _has_model_work(worker: Worker, shard: Shard) -> bool:
    if any(not worker.calls.pause_of(shard.archive.scope(scope_id).tenant) for scope_id in shard.jobs()):
        return True
    for chore in worker.blueprint.chores:
        if isinstance(vectors := getattr(chore, "__self__", None), Vectors):
            for (scope_id,) in shard.main.db.run("SELECT DISTINCT scope_id FROM embedded").fetchall():
                if not vectors.pause_of(shard.archive.scope(scope_id).tenant) and vectors.missing(shard, scope_id):
                    return True
    return False
