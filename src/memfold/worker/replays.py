"""The questions behind `export --fixture`, and behind the comparison of a rebuild with the live views."""

from typing import Any

from memfold.engine.fold.shard import MAIN
from memfold.engine.settings import Policy
from memfold.replay import rebuild
from memfold.replay.drift.comparison import Report
from memfold.worker.request import Handler, Request


def fixture_settings(request: Request) -> tuple[Policy, tuple[str, ...]]:
    """The scope's policy, and the users' projections that the worker runs."""
    with request.caught_up() as fold:
        return fold.policy, request.worker.settings.projections


def recorded_answer(request: Request, key: str) -> dict[str, Any] | None:
    with request.caught_up(exactly=False) as fold:
        return request.shard.archive.answer(fold.scope_id, key)  # type: ignore[no-any-return]


def rebuild_outdated(request: Request, name: str) -> bool:
    """Whether the rebuild was started under other settings than the worker now has."""
    if not (shard := request.relay.shard):
        return False
    with shard.lock:
        generation = shard.aside.get(name)
        return bool(generation and generation.rebase and generation.rebase.policy != shard.policy)


def rebuild_pause(request: Request, name: str) -> str | None:
    """Why the rebuild's model work is waiting, if it is."""
    with (shard := request.shard).lock:
        waiting = rebuild.staged(shard, name).views[MAIN].db.run("SELECT DISTINCT scope_id FROM _jobs WHERE awaited")
        tenants = {shard.archive.scope(scope_id).tenant for (scope_id,) in waiting.fetchall()}
    return next(filter(None, map(request.worker.calls.pause_of, tenants)), None)


def rebuild_report(request: Request, name: str) -> list[Report]:
    return rebuild.reports(request.shard, name, request.worker.clock())


HANDLERS: list[Handler] = [fixture_settings, recorded_answer, rebuild_outdated, rebuild_pause, rebuild_report]
