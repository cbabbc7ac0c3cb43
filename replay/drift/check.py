"""The drift check of one fixture: replay it, and compare the result with its baseline and its expectations."""

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

import msgspec
from msgspec import Struct

from memfold.engine.errors import InvalidInput, MemfoldError
from memfold.engine.events import Source
from memfold.engine.secrets import masked
from memfold.engine.settings import Policy, Settings
from memfold.projections import settings
from memfold.replay.drift import comparison, expectations, fixture, upgrade
from memfold.replay.drift.answers import Answers, Budget, Exchange, Live, Recorded, Unrecorded
from memfold.replay.drift.baseline import Snapshot
from memfold.replay.drift.comparison import Report
from memfold.replay.drift.detector import Finding
from memfold.replay.drift.fixture import Baseline, Expectations, Fixture
from memfold.replay.drift.playback import Recording, Run, play

RUNS = 3
MOST_CALLS = 300

_NOT_REPLAYED = ("retention_days", "quota", "tenant_quotas")
"""Settings that can lose memory, but that the worker's chores apply and the fold does not."""


class Options(Struct, frozen=True):
    """With a `budget` the check is live. Those of `settings` that are `named` replace the fixture's."""

    settings: Settings
    budget: Budget | None = None
    runs: int = RUNS
    update: bool = False
    named: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        if self.budget and not self.settings.model:
            raise InvalidInput("a live check needs a model: set MEMFOLD_MODEL")


def configured_options(*, live: bool, update: bool, runs: int = RUNS, most_calls: int = MOST_CALLS) -> Options:
    """With the user's own configuration. A setting counts once it is named there, even with its default value."""
    configured = settings.load()
    named = frozenset(settings.named())
    return Options(configured, Budget(configured, most_calls) if live else None, runs, update, named)


def check(folder: Path, options: Options) -> Report:
    """Whatever goes wrong is in the report, so that one broken fixture hides nothing about the others."""
    budget = options.budget
    report, spent = Report(str(folder), "live" if budget else "recorded"), budget.calls if budget else 0
    try:
        case = fixture.load(folder, complete=not options.update)
        log = _configured(case.log, options, report)
        try:
            _check(case, log, options, report)
        except Unrecorded as error:
            report.findings.append(_unrecorded(error))
            report.notes.append("Run with --live to see what the new request does, and add --update to record it.")
        if report.findings and case.baseline and case.baseline.made_by != upgrade.maker():
            upgrade.explain(report, case.baseline.made_by, _of_upgrade(case, case.baseline))
    except MemfoldError as error:
        report.status, report.error = "error", str(error)
    report.calls = budget.calls - spent if budget else 0
    return report if report.error else report.conclude()


def _unrecorded(error: Unrecorded) -> Finding:
    return Finding("unrecorded", error.about, detail=error.diff)


def _of_upgrade(case: Fixture, baseline: Baseline) -> list[Finding]:
    """What a replay of the fixture as it stands finds, but for what may be the user's own doing.

    That is all of it if events came or went, the rows of their projections, and what the baseline did not meet either.
    """
    if baseline.events != len(case.log.records):
        return []
    try:
        run = play(case.log, Recorded(case.exchanges))
    except Unrecorded as error:
        return [_unrecorded(error)]
    expected = case.expectations or Expectations()
    before = {(each.kind, each.place, each.before) for each in expectations.unmet_by(baseline, expected)}
    unmet = [f for f in expectations.check(expected, baseline, run)[0] if (f.kind, f.place, f.before) not in before]
    return unmet + comparison.compare(
        Snapshot(baseline.places), Snapshot(run.final.places), events_of(case.log), exact=True
    )


def _check(case: Fixture, log: Recording, options: Options, report: Report) -> None:
    budget, checks = options.budget, case.expectations.checks if case.expectations else []
    count = options.runs if budget and not options.update else 1
    if budget and (needed := count * len(case.exchanges)) > budget.most - budget.calls:
        left = budget.most - budget.calls
        raise MemfoldError(f"this needs about {needed:,} model calls, and {left:,} are left; raise --max-calls")
    sources: list[Answers] = [Live(budget.ask) if budget else Recorded(case.exchanges) for _ in range(count)]
    runs = [play(log, answers, checks) for answers in sources]
    baseline = case.baseline or baseline_of(log, runs[0])
    expected = case.expectations or expectations.propose(runs[0], log.policy)
    event, found = events_of(log), []
    for run in runs:
        changes = comparison.compare(baseline, run.final, event, exact=not budget)
        if baseline.events != len(log.records):
            detail = f"the baseline was made from {baseline.events:,} events, and there are {len(log.records):,}"
            changes.append(Finding("changed", fixture.EVENTS, detail=detail))
        _date_losses(changes, baseline, run)
        if options.update:
            for change in changes:
                change.weight = "accepted"
        unmet, retention = expectations.check(expected, baseline, run)
        for context_check, seen in zip(checks, run.seen, strict=True):
            unmet += expectations.check_seen(context_check, seen)
        found.append(unmet + changes)
        report.retention.append(retention)
    report.findings = _vote(found)
    worst = max(range(count), key=lambda index: sum(each.weight == "drift" for each in found[index]))
    report.summaries = comparison.pairs(baseline, runs[worst].final)
    report.seen = runs[worst].seen
    report.retention.insert(0, report.retention.pop(worst))
    if options.update:
        _accept(case, log, sources[0].used, runs[0], expected, report)


def _configured(log: Recording, options: Options, report: Report) -> Recording:
    """The log with the user's settings in place of the fixture's."""
    own, theirs = options.settings, log.policy.flat()
    changed = {
        name: value for name, value in own.policy.flat().items() if name in options.named and value != theirs[name]
    }
    projections = own.projections if "projections" in options.named else log.projections
    replaced = list(changed)
    if projections != log.projections:
        replaced.append("projections")
    if replaced:
        report.notes.append(f"Your configuration replaces the fixture's {' and '.join(replaced)}.")
    if left_out := [name for name in _NOT_REPLAYED if name in options.named]:
        report.notes.append(f"A replay does not apply your {' or '.join(left_out)}.")
    return msgspec.structs.replace(log, policy=Policy.of(theirs | changed), projections=projections)


def events_of(log: Recording) -> Callable[[Source], str]:
    records = {Source(record.session, record.id): record for record in log.records}
    return cache(lambda source: comparison.evidence(masked(records[source], log.policy)) if source in records else "")


def baseline_of(log: Recording, run: Run) -> Baseline:
    return Baseline(run.final.places, run.final.tables, events=len(log.records), made_by=upgrade.maker())


def _date_losses(findings: list[Finding], baseline: Baseline, run: Run) -> None:
    for finding in findings:
        for line in baseline.places.get(finding.place, comparison.NOWHERE).lines:
            if line.text == finding.before and not finding.place.startswith("chunk "):
                finding.step = expectations.vanished(expectations.trace(line, finding.place, run), run)


def _vote(runs: list[list[Finding]]) -> list[Finding]:
    """What most runs show is drift, and the rest is noise. Runs may get one line wrong in different ways."""
    if len(runs) == 1:
        return runs[0]
    seen: dict[tuple[str, str, bool], dict[int, list[Finding]]] = {}
    for index, findings in enumerate(runs):
        for each in findings:
            key = (each.place, each.before or each.kind, each.kind == "not kept")
            seen.setdefault(key, {}).setdefault(index, []).append(each)
    voted = []
    for by_run in seen.values():
        for each in next(iter(by_run.values())):
            each.runs = len(by_run)
            each.weight = "noise" if each.weight == "drift" and each.runs <= len(runs) / 2 else each.weight
            voted.append(each)
    return voted


def _accept(
    case: Fixture, log: Recording, used: Iterable[Exchange], run: Run, expected: Expectations, report: Report
) -> None:
    if log != case.log or not (case.folder / fixture.SETTINGS).exists():
        fixture.write_settings(case.folder, log)
    if case.expectations is None:
        fixture.write_expectations(case.folder, expected)
    fixture.write_results(case.folder, used, baseline_of(log, run))
    report.status = "updated"
    if any(each.weight == "drift" for each in report.findings):
        report.notes.append(f"The new baseline is written, but {fixture.EXPECTATIONS} is only ever changed by you.")
