"""Building views beside the live ones. The caller drives it a step at a time, so stopping harms nothing."""

import time

import msgspec
from msgspec import Struct

from memfold.engine.errors import NotFound
from memfold.engine.shard import Generation, Shard
from memfold.engine.view import Rebase

_STEP_SECONDS = 0.5
_EVENTS_A_TURN = 500


class Progress(Struct, frozen=True):
    """`calls` estimates the model calls still to make, and `jobs` counts the jobs that are ready to run."""

    done: int = 0
    total: int = 0
    calls: int = 0
    jobs: int = 0


def start(shard: Shard, name: str, *, new_settings: bool) -> None:
    """With `new_settings`, all history is folded under the worker's settings, not those it was logged with."""
    with shard.lock:
        if not new_settings:
            shard.discard(name)
        shard.stage(name, Rebase(shard.archive.head, shard.policy) if new_settings else shard.live.rebase)


def staged(shard: Shard, name: str) -> Generation:
    if name not in shard.aside:
        raise NotFound("there is no rebuild under way; start one with `memfold rebuild`")
    return shard.aside[name]


def step(shard: Shard, name: str, *, follow: bool = False) -> Progress:
    """Fold for a moment. With `follow`, the worker then keeps it up to date and makes its model calls."""
    deadline = time.monotonic() + _STEP_SECONDS
    while True:
        with shard.lock:
            generation = staged(shard, name)
            generation.advance(limit=_EVENTS_A_TURN)
            for view in generation.views.values():
                view.touched.clear()
            if not generation.lag or time.monotonic() > deadline:
                generation.following |= follow and not generation.lag
                return _progress(shard, generation)
        time.sleep(0.0005)  # Let appends and reads take the lock.


def _progress(shard: Shard, generation: Generation) -> Progress:
    jobs = calls = 0
    for view in generation.views.values() if not generation.lag else ():
        waiting = view.db.run("SELECT scope_id, key FROM _jobs WHERE awaited").fetchall()
        jobs += len(waiting)
        if view.db["summaries"].exists():
            calls += view.db.value("SELECT count(*) FROM summaries WHERE level = 'chunk' AND status = 'pending'")
            calls -= sum(shard.archive.answer(*job) is not None for job in waiting)
    return Progress(shard.archive.head - generation.lag, shard.archive.head, max(calls, 0), jobs)


def compare(shard: Shard, name: str) -> dict[str, int]:
    """The tables in which the live views differ from the rebuilt ones, with the number of rows."""
    with shard.lock:
        generation = staged(shard, name)
        shard.catch_up()
        while generation.lag:
            generation.advance()
        return {
            f"{key}.{table}": count
            for key, view in shard.live.views.items()
            for table, count in view.differences(generation.views[key]).items()
        }


def total(parts: list[Progress]) -> Progress:
    return Progress(*map(sum, zip(*map(msgspec.structs.astuple, parts), strict=True)))
