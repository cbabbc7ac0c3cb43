"""Leaving bookmarks and checkpoints in a remote archive, from which a shard's next owner goes on."""

import threading
import time
from collections.abc import Callable
from typing import Any

from memfold.engine.fold import checkpoint
from memfold.engine.fold.projection import Fold
from memfold.engine.fold.shard import Shard
from memfold.engine.fold.view import View
from memfold.engine.redis.publisher import Publisher
from memfold.engine.times import NEVER

Figures = Callable[[Fold], dict[str, int]]

QUIET_FOR = 3.0
"""In seconds. A scope that has had no event for so long is looked at."""
_BUSY_FOR = 30
"""In seconds. So is one that has not been quiet for so long."""
SHORTEST_TAIL = 100
"""Fewer events than this are folded about as fast as a checkpoint is loaded."""
_QUIET_TAIL, _BUSY_TAIL = 0.05, 0.25
"""By what share a log grows between checkpoints. A share keeps their total cost linear in the log's length."""
_SCOPES_AT_ONCE = 50
_NOT_IDLE = "SELECT 1 FROM _jobs WHERE scope_id = ?1 UNION ALL SELECT 1 FROM dead_letters WHERE scope_id = ?1"


def leave(
    shard: Shard, publisher: Publisher, figures: Figures, seconds: float, quiet: float, stopping: threading.Event
) -> None:
    """For the scopes that have changed, for about so many `seconds`.

    A checkpoint that is begun is finished, unless the owner is `stopping`: a large one would hold up the hand-over.
    """
    deadline = time.monotonic() + seconds

    def give_up() -> bool:
        return stopping.is_set() and time.monotonic() > deadline

    for view in shard.live.views.values():
        until = time.monotonic() + seconds / len(shard.live.views)
        due = [
            (scope_id, change)
            for scope_id, change in view.backlog.unmarked().items()
            if time.monotonic() > min(change.last + quiet, change.first + _BUSY_FOR) and view.backlog.keeps_up(scope_id)
        ]
        for first in range(0, len(due), _SCOPES_AT_ONCE):
            if time.monotonic() > until:
                break
            batch = dict(due[first : first + _SCOPES_AT_ONCE])
            marked = _bookmark(view, list(batch), publisher, figures if view is shard.main else None)
            for scope_id, change in batch.items():
                share = _QUIET_TAIL if time.monotonic() > change.last + quiet else _BUSY_TAIL
                done = _checkpoint(view, scope_id, share, give_up) and scope_id in marked
                view.backlog.marked(scope_id, change, wholly=done)
                if time.monotonic() > until:
                    break


def _bookmark(view: View, scope_ids: list[int], publisher: Publisher, figures: Figures | None) -> set[int]:
    """Returns the scopes that now have one. One whose digests are not all in Redis must wait."""
    archive, found = view.archive, dict[int, dict[str, Any]]()
    removal = view.removal
    for scope_id in scope_ids:
        with view.reading(scope_id) as fold:
            if fold.folded and fold.steady():
                due = fold.db.value("SELECT min(due) FROM _timers WHERE scope_id = ?", scope_id)
                found[scope_id] = {
                    "position": fold.folded,
                    "due": NEVER if due is None else due,
                    "idle": not fold.db.value(_NOT_IDLE, scope_id),
                    "figures": figures(fold) if figures else {},
                }
    marked = publisher.published(set(found)) if figures else set(found)
    if marked and view.bookmarks:
        with archive.writing():
            if archive.last_removal() != removal:
                return set()
            for scope_id in marked:
                view.bookmarks.update(scope_id, **found[scope_id])
    return marked


def _checkpoint(view: View, scope_id: int, share: float, give_up: Callable[[], bool]) -> bool:
    """Store one if the scope's log has grown by this share since the last. False if that must be tried again."""
    if not view.bookmarks or not view.copyable:
        return True
    stored = view.archive.scope(scope_id)
    covered = view.bookmarks.of(stored).checkpoint.length
    if stored.length - covered < max(SHORTEST_TAIL, covered * share):
        return True
    with view.reading(scope_id) as fold:
        whole = fold.folded >= stored.head and fold.steady()
        return whole and checkpoint.store(fold, view.path.stem, view.bookmarks, stored.length, give_up)
