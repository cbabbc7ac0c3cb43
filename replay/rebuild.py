"""Building views beside the live ones. The caller drives it a step at a time, so stopping harms nothing."""

import time
from collections import Counter
from collections.abc import Callable
from functools import cache

import msgspec
from msgspec import Struct

from memfold.engine.errors import NotFound, Unavailable
from memfold.engine.events import TICK, Scope, Source
from memfold.engine.fold.comparison import differences
from memfold.engine.fold.delivery import Rebase
from memfold.engine.fold.projection import MAIN, Fold
from memfold.engine.fold.shard import Generation, Shard
from memfold.engine.fold.view import View
from memfold.engine.secrets import masked
from memfold.projections.summaries import outline
from memfold.replay.drift import baseline, comparison
from memfold.replay.drift.comparison import Report

_STEP_SECONDS = 0.5
_EVENTS_A_TURN = 2000
_PATIENCE = 60


class Progress(Struct, frozen=True):
    """`calls` estimates the calls still to make for chunks, and `jobs` counts those that are ready to run.

    `rollups` counts the days, weeks and projects that the model condenses later, once they have settled.
    """

    done: int = 0
    total: int = 0
    calls: int = 0
    jobs: int = 0
    rollups: int = 0


def start(shard: Shard, name: str, *, new_settings: bool) -> None:
    """With `new_settings`, all history is folded under the worker's settings, not those it was logged with."""
    if not new_settings:
        shard.discard(name)
    shard.stage(name, Rebase(shard.archive.head, shard.policy.flat()) if new_settings else shard.live.rebase)


def staged(shard: Shard, name: str) -> Generation:
    if name not in shard.aside:
        raise NotFound("there is no rebuild under way; start one with `memfold rebuild`")
    return shard.aside[name]


def step(shard: Shard, name: str, *, follow: bool = False) -> Progress:
    """Fold for a moment. With `follow`, the worker then keeps it up to date and makes its model calls."""
    deadline, generation = time.monotonic() + _STEP_SECONDS, staged(shard, name)
    for view in generation.views.values():
        while view.advance(_EVENTS_A_TURN) and time.monotonic() < deadline:
            pass
        view.touched.clear()
    head = shard.archive.head
    # What was appended during the last step does not count, or a busy store would never be done.
    if any(not view.backlog.keeps_up(id) for view in generation.views.values() for id in view.backlog.scopes()):
        return Progress(min(head - generation.lag, head - 1), head)
    if follow and not generation.following:
        generation.following = True
        shard.changed()
    jobs = 0
    for view in generation.views.values():
        with view.reading(0) as fold:
            jobs += fold.db.value("SELECT count(*) FROM _jobs WHERE awaited") + bool(view.lag)
    with generation.views[MAIN].reading(0) as fold:
        calls, rollups = outline.unanswered(fold), len(outline.unsettled(fold))
    return Progress(head, head, calls, jobs, rollups)


def reports(shard: Shard, name: str, now: int) -> list[Report]:
    """For each scope, the drift from the live views to the rebuilt ones."""
    return [_report(shard, name, stored.id, stored.scope, now) for stored in shard.archive.scopes()]


def _report(shard: Shard, name: str, scope_id: int, scope: Scope, now: int) -> Report:
    generation = staged(shard, name)
    for view in (*shard.live.views.values(), *generation.views.values()):
        view.catch_up(scope_id)
    before, after = (baseline.take(each, scope_id, now) for each in (shard.live, generation))
    with generation.views[MAIN].reading(scope_id) as fold:
        policy = fold.policy
        waiting = {baseline.name_of(level, key) for id, level, key in outline.unsettled(fold) if id == scope_id}

    @cache
    def event(source: Source) -> str:
        record = shard.archive.find(scope_id, source)
        return comparison.evidence(masked(record, policy)) if record else ""

    report = Report(f"{scope.tenant}/{scope.name}", "rebuild", findings=comparison.compare(before, after, event))
    report.summaries = [pair for pair in comparison.pairs(before, after) if pair.before.lines != pair.after.lines]
    early = {pair.place for pair in report.summaries if pair.place in waiting and pair.before.status == "model"}
    for finding in report.findings:
        finding.weight = "minor" if finding.place in early else finding.weight
    if early:
        report.notes.append(f"Not condensed yet, so differences count as minor: {', '.join(baseline.in_order(early))}")
    return report.conclude()


def compare(shard: Shard, name: str, clock: Callable[[], int]) -> dict[str, int]:
    """The tables in which the live views differ from the rebuilt ones, with the number of rows."""
    found: Counter[str] = Counter()
    for key, live in shard.live.views.items():
        rebuilt = staged(shard, name).views[key]
        for stored in shard.archive.scopes():
            differing = _compare_scope(shard, live, rebuilt, stored.id, clock)
            found.update({f"{key}.{table}": count for table, count in differing.items()})
    return dict(found)


def _compare_scope(shard: Shard, live: View, rebuilt: View, scope_id: int, clock: Callable[[], int]) -> dict[str, int]:
    """At one position of the log, with the same answers in the archive, and with no timer that is overdue in either."""
    archive, deadline = shard.archive, time.monotonic() + _PATIENCE
    while time.monotonic() < deadline:
        rebuilt.catch_up(scope_id)
        with live.locked():
            live.catch_up(scope_id)
        with live.reading(scope_id) as one:
            rebuilt.catch_up(scope_id, upto=one.folded)
            with rebuilt.reading(scope_id) as other:
                if not archive.scope(scope_id).name:
                    return {}
                # A session that was folded again may have set a timer whose time had passed.
                if live.by_session and (_overdue(one) or _overdue(other)):
                    shard.log(one.scope, TICK, None, clock())
                    continue
                later = any(archive.items(shelf, scope_id, since=one.folded) for shelf in ("answers", "failures"))
                if one.folded == other.folded and one.steady() and other.steady() and not later:
                    return differences(one, other, live.projections)
    raise Unavailable(f"the scope {archive.scope(scope_id).name!r} did not hold still long enough to be compared")


def _overdue(fold: Fold) -> bool:
    return bool(fold.db.value("SELECT 1 FROM _timers WHERE scope_id = ? AND due <= ?", fold.scope_id, fold.clock))


def total(parts: list[Progress]) -> Progress:
    return Progress(*map(sum, zip(*map(msgspec.structs.astuple, parts), strict=True)))
