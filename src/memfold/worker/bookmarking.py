"""The chore that keeps a remote archive's bookmarks and checkpoints up to date."""

from memfold.engine import times
from memfold.engine.fold.projection import Fold
from memfold.engine.runtime import leaving
from memfold.engine.runtime.process import Worker
from memfold.projections.facts import table
from memfold.projections.summaries import outline
from memfold.worker.schedule import Pace

_SHARE = 0.15
"""Of the worker's time, at most."""
_ROUND = 0.2
"""In seconds: how long one shard's turn lasts."""


def figures(fold: Fold) -> dict[str, int]:
    """What quotas and `status` add up over scopes, loaded or not."""
    fold.now = times.now()
    counts = {
        "facts": table.count_for_quota(fold),
        "current_facts": table.count_current(fold),
        "degraded": outline.degraded(fold, only_this_scope=True),
    }
    return {name: count for name, count in counts.items() if count}


class Bookmarking:
    def __init__(self) -> None:
        self._pace = Pace()

    def keep(self, worker: Worker) -> None:
        if self._pace.due(0.5, _SHARE):
            with self._pace.running():
                for owned in worker.shards:
                    owned.leave_bookmarks(_ROUND, leaving.QUIET_FOR)
