"""What the worker has left to do. This is all that the daemon knows of the worker's insides."""

from msgspec import Struct

from memfold.engine.errors import MemfoldError
from memfold.engine.fold.shard import Shard
from memfold.engine.model import answers
from memfold.worker import ShippedWorker


class Backlog(Struct, frozen=True):
    """`unarchived` stays the same for as long as the worker makes no headway. Model work that is paused is left out."""

    unarchived: tuple[object, ...] = ()
    model_work: bool = False


def backlog_of(worker: ShippedWorker) -> Backlog:
    shards = [owned.shard for owned in worker.shards if owned.shard]
    try:
        heads: list[object] = [head for owned in worker.shards if (head := owned.unarchived())]
        heads += [(view.path, view.lag) for shard in shards for view in shard.live.views.values() if view.lag]
        return Backlog(tuple(heads), not heads and any(_has_model_work(worker, shard) for shard in shards))
    except MemfoldError as error:
        return Backlog(unarchived=(str(error),))


def _has_model_work(worker: ShippedWorker, shard: Shard) -> bool:
    if any(not worker.calls.pause_of(shard.archive.scope(scope_id).tenant) for scope_id in answers.waiting(shard)):
        return True
    return bool(worker.vectors and worker.vectors.waiting(shard))
