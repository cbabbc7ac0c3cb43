"""The questions behind `export --fixture`, and behind the comparison of a rebuild with the live views."""

from typing import Any

from memfold.engine.settings import Policy
from memfold.service.desk import Desk, Handler


def fixture_settings(desk: Desk) -> tuple[Policy, tuple[str, ...]]:
    """The scope's policy, and the users' projections that the worker runs."""
    with desk.caught_up() as fold:
        return fold.policy, desk.worker.settings.projections


def recorded_answer(desk: Desk, key: str) -> dict[str, Any] | None:
    with desk.caught_up(exactly=False) as fold:
        return desk.shard.archive.answer(fold.scope_id, key)  # type: ignore[no-any-return]


HANDLERS: list[Handler] = [fixture_settings, recorded_answer]
