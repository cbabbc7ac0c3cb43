"""Building views beside the live ones. The caller drives it a step at a time, so stopping harms nothing."""

import time
from functools import cache

import msgspec
from msgspec import Struct

from memfold.engine.errors import NotFound
from memfold.engine.events import Scope, Source
from memfold.engine.fold.shard import MAIN, Generation, Shard
from memfold.engine.fold.view import Rebase, View, masked
from memfold.replay.drift import baseline as snapshot
from memfold.replay.drift import comparison
from memfold.replay.drift.comparison import Report

_STEP_SECONDS = 0.5
_EVENTS_A_TURN = 500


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
    jobs = calls = rollups = 0
    for view in generation.views.values() if not generation.lag else ():
        waiting = view.db.run("SELECT scope_id, key FROM _jobs WHERE awaited").fetchall()
        jobs += len(waiting)
        if view.db["summaries"].exists():
            calls += view.db.value("SELECT count(*) FROM summaries WHERE level = 'chunk' AND status = 'pending'")
            calls -= sum(shard.archive.answer(*job) is not None for job in waiting)
            rollups += len(_unsettled(view)) if shard.policy.model else 0
    return Progress(shard.archive.head - generation.lag, shard.archive.head, max(calls, 0), jobs, rollups)


def _unsettled(view: View) -> set[tuple[int, str]]:
    """The summaries above a chunk that wait to be condensed, by scope and name."""
    sql = """SELECT scope_id, level, key FROM summaries s WHERE level IN ('day', 'week', 'project')
        AND (status = 'pending' OR EXISTS (SELECT 1 FROM _timers t WHERE t.scope_id = s.scope_id
            AND projection = 'summaries' AND name = s.level || ':' || s.key))"""
    return {(scope_id, snapshot.name_of(level, key)) for scope_id, level, key in view.db.run(sql)}


def reports(shard: Shard, name: str, now: int) -> list[Report]:
    """For each scope, the drift from the live views to the rebuilt ones. The lock is free while they are compared."""
    with shard.lock:
        scopes = shard.archive.scopes()
    return [_report(shard, name, scope_id, scope, now) for scope_id, scope in scopes.items()]


def _report(shard: Shard, name: str, scope_id: int, scope: Scope, now: int) -> Report:
    with shard.lock:
        generation = staged(shard, name)
        shard.catch_up()
        while generation.lag:
            generation.advance()
        before, after = (snapshot.take(each, scope_id, now) for each in (shard.live, generation))
        policy = generation.views[MAIN].fold(scope_id).policy
        waiting = {place for id, place in _unsettled(generation.views[MAIN]) if id == scope_id and policy.model}

    @cache
    def event(source: Source) -> str:
        with shard.lock:
            record = shard.archive.find(scope_id, source)
        return comparison.evidence(masked(record, policy)) if record else ""

    report = Report(f"{scope.tenant}/{scope.name}", "rebuild", findings=comparison.compare(before, after, event))
    report.summaries = [pair for pair in comparison.pairs(before, after) if pair.before.lines != pair.after.lines]
    early = {pair.place for pair in report.summaries if pair.place in waiting and pair.before.status == "model"}
    for finding in report.findings:
        finding.weight = "minor" if finding.place in early else finding.weight
    if early:
        report.notes.append(f"Not condensed yet, so differences count as minor: {', '.join(snapshot.in_order(early))}")
    return report.conclude()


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
