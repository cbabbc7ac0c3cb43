"""The questions behind `export --fixture`, and behind the comparison of a rebuild with the live views."""

from typing import Any

from memfold.engine.settings import Policy
from memfold.engine.shard import MAIN
from memfold.replay import rebuild
from memfold.replay.comparison import Report
from memfold.service.desk import Desk, Handler


def fixture_settings(desk: Desk) -> tuple[Policy, tuple[str, ...]]:
    """The scope's policy, and the users' projections that the worker runs."""
    with desk.caught_up() as fold:
        return fold.policy, desk.worker.settings.projections


def recorded_answer(desk: Desk, key: str) -> dict[str, Any] | None:
    with desk.caught_up(exactly=False) as fold:
        return desk.shard.archive.answer(fold.scope_id, key)  # type: ignore[no-any-return]


def rebuild_outdated(desk: Desk, name: str) -> bool:
    """Whether the rebuild was started under other settings than the worker now has."""
    if not (shard := desk.relay.shard):
        return False
    with shard.lock:
        generation = shard.aside.get(name)
        return bool(generation and generation.rebase and generation.rebase.policy != shard.policy)


def rebuild_pause(desk: Desk, name: str) -> str | None:
    """Why the rebuild's model work is waiting, if it is."""
    with (shard := desk.shard).lock:
        waiting = rebuild.staged(shard, name).views[MAIN].db.run("SELECT DISTINCT scope_id FROM _jobs WHERE awaited")
        tenants = {shard.archive.scope(scope_id).tenant for (scope_id,) in waiting.fetchall()}
    return next(filter(None, map(desk.worker.calls.pause_of, tenants)), None)


def rebuild_report(desk: Desk, name: str) -> list[Report]:
    return rebuild.reports(desk.shard, name, desk.worker.clock())


HANDLERS: list[Handler] = [fixture_settings, recorded_answer, rebuild_outdated, rebuild_pause, rebuild_report]
