"""The questions about a whole shard. One that has no files yet is left without them."""

import heapq
import os
from collections import Counter
from typing import Any

from memfold.engine import times
from memfold.engine.errors import Fenced, InvalidInput, Unavailable
from memfold.engine.redis import keys
from memfold.engine.redis.connection import command
from memfold.projections import questions
from memfold.replay import rebuild, rebuild_questions
from memfold.replay.rebuild import Progress
from memfold.worker import footprint, health, quotas, stats
from memfold.worker.probe import probe
from memfold.worker.request import Handler, Request

_LISTED = 20


def status(request: Request, _: questions.Status) -> dict[str, Any]:
    if not (tenure := request.owned.tenure) or not (sharing := request.worker.sharing):
        return _contents(request)
    found = {
        "archive": tenure.place,
        "owner": f"{os.uname().nodename} (process {os.getpid()})",
        "epoch": tenure.epoch,
        "owned_since": times.moment(tenure.since).isoformat(),
        "taken_over": tenure.taken_over,
        "successors": sharing.successors(request.owned.number),
        "archive_error": sharing.trouble or None,
    }
    try:
        return found if sharing.trouble else found | _contents(request)
    except Unavailable as error:
        if isinstance(error, Fenced) or request.owned.stopping.is_set():
            raise
        return found | {"archive_error": str(error)}


def _contents(request: Request) -> dict[str, Any]:
    request.asked.wait(lambda: request.asked.unarchived() or _unfolded(request), 0.5)
    if not (shard := request.owned.shard):
        return {}
    scopes = {stored.id: stored.scope for stored in shard.archive.scopes()}

    def placed(scope_id: int) -> dict[str, str]:
        return {"tenant": scope.tenant, "scope": scope.name} if (scope := scopes.get(scope_id)) else {}

    tenants, versions, facts = (
        quotas.bytes_by_tenant(shard),
        quotas.facts_by_tenant(shard, request.worker.clock()),
        Counter[str](),
    )
    for scope_id, count in health.current_facts(shard, request.worker.clock()).items():
        if scope_id in scopes:
            facts[scopes[scope_id].tenant] += count
    sessions = [(s.scope_id, s.name, s.events, s.bytes) for s in shard.archive.sessions() if s.scope_id in scopes]
    found = health.figures(request.worker, request.owned) | {
        "paused": {tenant: why for tenant in tenants if (why := stats.pause_of(request, tenant))},
        "staged": sorted(shard.aside),
        "incidents": [
            {
                "at": times.moment(each.time).isoformat(),
                "kind": each.kind,
                **placed(each.scope_id),
                "session": each.session,
                "detail": each.detail,
            }
            for each in shard.archive.incidents()[:_LISTED]
        ],
        "dead_letters": [
            {"projection": name, **placed(scope_id), "session": session, "event": event, "error": error}
            for view in shard.live.views.values()
            for scope_id, name, session, event, error in health.dead_letters(view)[:_LISTED]
        ],
    }
    footprints = footprint.of_sessions(request.owned, [(scopes[row[0]], row[1]) for row in sessions])
    hot = [(each, row) for each, row in zip(footprints, sessions, strict=True) if each.keys and row[1]]
    state = request.worker.redis.run(command("HGETALL", request.owned.keys.state))
    return found | {
        "full": [tenant for tenant in tenants if f"full:{keys.tenant_tag(tenant)}".encode() in state],
        "tenants": {
            name: {"stored_bytes": size, "facts": facts[name], "fact_versions": versions[name]}
            | stats.model_use(request, name)
            for name, size in tenants.most_common(_LISTED)
        },
        "redis_keys": sum(each.keys for each in footprints),
        "redis_bytes": sum(each.bytes for each in footprints),
        "hot_sessions": len(hot),
        "largest_sessions": [
            {
                **placed(scope_id),
                "session": name,
                "keys": each.keys,
                "redis_bytes": each.bytes,
                "hot_events": each.events,
                "events": events,
                "mean_event_bytes": size // max(events, 1),
            }
            for each, (scope_id, name, events, size) in heapq.nlargest(_LISTED, hot, key=lambda pair: pair[0].bytes)
        ],
    }


def _unfolded(request: Request) -> str | None:
    return "the views" if request.owned.shard and request.owned.shard.live.lag else None


def location(request: Request, _: questions.Location) -> tuple[str, bytes] | None:
    if not _has_files(request):
        return None
    return ("", b"") if request.archive.remote else (os.uname().nodename, os.fsencode(request.shard.folder.resolve()))


def database(request: Request, _: questions.Database) -> dict[str, object]:
    from memfold.engine.archive.postgres import checks

    assert request.worker.sharing
    return checks.figures(request.worker.sharing.database)


def scopes(request: Request, _: questions.Scopes) -> list[str]:
    if not _has_files(request):
        return []
    return [stored.name for stored in request.archive.scopes() if stored.tenant == request.scope.tenant]


def _has_files(request: Request) -> bool:
    request.wait(request.asked.unarchived)
    return request.owned.shard is not None


def rebuild_start(request: Request, question: rebuild_questions.RebuildStart) -> bool:
    if found := _has_files(request):
        rebuild.start(request.shard, _folder_name(question.name), new_settings=question.new_settings)
    return found


def _folder_name(name: str) -> str:
    if not name.isalnum():
        raise InvalidInput("a rebuild's name must be letters and digits")
    return name


def rebuild_step(request: Request, question: rebuild_questions.RebuildStep) -> Progress:
    progress = rebuild.step(request.shard, question.name, follow=question.follow)
    request.worker.announce()
    return progress


def rebuild_compare(request: Request, question: rebuild_questions.RebuildCompare) -> dict[str, int]:
    return rebuild.compare(request.shard, question.name, request.worker.clock)


def rebuild_finish(request: Request, question: rebuild_questions.RebuildFinish) -> None:
    name = question.name
    if not (shard := request.owned.shard):
        return
    if question.promote and name in shard.aside:
        shard.promote(name)
        request.owned.publisher.republish()
    shard.discard(name)


HANDLERS: list[Handler[Any]] = [
    Handler(questions.Status, status),
    Handler(questions.Location, location),
    Handler(questions.Database, database),
    Handler(questions.Probe, probe),
    Handler(questions.Scopes, scopes),
    Handler(rebuild_questions.RebuildStart, rebuild_start),
    Handler(rebuild_questions.RebuildStep, rebuild_step),
    Handler(rebuild_questions.RebuildCompare, rebuild_compare),
    Handler(rebuild_questions.RebuildFinish, rebuild_finish),
]
