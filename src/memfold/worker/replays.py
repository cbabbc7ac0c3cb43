"""The questions behind `export --fixture`, and behind the comparison of a rebuild with the live views."""

from typing import Any

from memfold.engine import codec
from memfold.engine.fold.shard import MAIN
from memfold.engine.settings import Policy
from memfold.replay import rebuild
from memfold.replay.drift.comparison import Report
from memfold.worker.request import Handler, Request


def fixture_settings(request: Request) -> tuple[Policy, tuple[str, ...]]:
    """The scope's policy, and the users' projections that the worker runs."""
    with request.reading() as fold:
        return fold.policy, request.worker.settings.projections


def recorded_answer(request: Request, key: str) -> dict[str, Any] | None:
    item = request.archive.item("answers", request.archive.scope_id(request.scope), key)
    return codec.thaw(item.data, dict[str, Any]) if item else None


def rebuild_outdated(request: Request, name: str) -> bool:
    """Whether the rebuild was started under other settings than the worker now has."""
    generation = request.owned.shard and request.shard.aside.get(name)
    return bool(generation and generation.rebase and not generation.rebase.has(request.shard.policy))


def rebuild_pause(request: Request, name: str) -> str | None:
    """Why the rebuild's model work is waiting, if it is."""
    with rebuild.staged(request.shard, name).views[MAIN].reading(0) as fold:
        waiting = fold.db.run("SELECT DISTINCT scope_id FROM _jobs WHERE awaited").fetchall()
    tenants = {request.archive.scope(scope_id).tenant for (scope_id,) in waiting}
    return next(filter(None, map(request.worker.calls.pause_of, tenants)), None)


def rebuild_report(request: Request, name: str) -> list[Report]:
    return rebuild.reports(request.shard, name, request.worker.clock())


HANDLERS: list[Handler] = [fixture_settings, recorded_answer, rebuild_outdated, rebuild_pause, rebuild_report]
