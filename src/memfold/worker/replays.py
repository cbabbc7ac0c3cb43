"""The questions behind `export --fixture`, and behind the comparison of a rebuild with the live views."""

from typing import Any

from memfold.engine import codec
from memfold.engine.fold.projection import MAIN
from memfold.engine.settings import Policy
from memfold.projections import questions
from memfold.replay import rebuild, rebuild_questions
from memfold.replay.drift.comparison import Report
from memfold.worker.request import Handler, Request


def fixture_settings(request: Request, _: questions.FixtureSettings) -> tuple[Policy, tuple[str, ...]]:
    with request.reading() as fold:
        return fold.policy, request.worker.settings.projections


def recorded_answer(request: Request, question: questions.RecordedAnswer) -> dict[str, Any] | None:
    item = request.archive.item("answers", request.archive.scope_id(request.scope), question.key)
    return codec.thaw(item.data, dict[str, Any]) if item else None


def rebuild_outdated(request: Request, question: rebuild_questions.RebuildOutdated) -> bool:
    generation = request.owned.shard and request.shard.aside.get(question.name)
    return bool(generation and generation.rebase and not generation.rebase.has(request.shard.policy))


def rebuild_pause(request: Request, question: rebuild_questions.RebuildPause) -> str | None:
    with rebuild.staged(request.shard, question.name).views[MAIN].reading(0) as fold:
        waiting = fold.db.run("SELECT DISTINCT scope_id FROM _jobs WHERE awaited").fetchall()
    tenants = {request.archive.scope(scope_id).tenant for (scope_id,) in waiting}
    return next(filter(None, map(request.worker.calls.pause_of, tenants)), None)


def rebuild_report(request: Request, question: rebuild_questions.RebuildReport) -> list[Report]:
    return rebuild.reports(request.shard, question.name, request.worker.clock())


HANDLERS: list[Handler[Any]] = [
    Handler(questions.FixtureSettings, fixture_settings),
    Handler(questions.RecordedAnswer, recorded_answer),
    Handler(rebuild_questions.RebuildOutdated, rebuild_outdated),
    Handler(rebuild_questions.RebuildPause, rebuild_pause),
    Handler(rebuild_questions.RebuildReport, rebuild_report),
]
