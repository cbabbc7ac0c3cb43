import pytest

from memfold import Source
from memfold.replay.drift.baseline import BaselineLine
from memfold.replay.drift.detector import Background, compare


def said(text, event="1"):
    return BaselineLine("decisions", text, (Source("s", event),))


def kinds(before, after):
    beside = [said("Jobs must be idempotent.", "9")]
    background = Background(lambda source: "", [said("Ship releases weekly.", "0")])
    found = compare([said(before), *beside], [*beside, *([said(after)] if after else [])], background)
    return [finding.kind for finding in found]


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [
        ("Never push to main.", None, "lost"),
        ("The budget for the trip is 900 euros.", "The trip has a budget in euros.", "lost"),
        ("The port is 5432.", "The port is 5433.", "changed"),
        ("Leaves at 12:00 with 12 seats.", "Leaves at 20:00 with 12 seats.", "changed"),
        ("Use Postgres instead of Redis.", "Use Redis instead of Postgres.", "changed"),
        ("Host the workers in Dublin.", "Host the workers in Oslo.", "changed"),
        ("Never push to main.", "Always push to main.", "negated"),
        ("Latency must not exceed 250 ms.", "Latency must exceed 250 ms.", "negated"),
        ("Caching is enabled.", "Caching is disabled.", "negated"),
        ("주말에는 일정을 잡지 않는다.", "주말에는 일정을 잡는다.", "negated"),
        ("The tests pass.", "The tests pass (REQ-4471).", "invented"),
        ("Ship releases daily.", "Ship releases weekly.", "stale"),
        ("Write the rollback runbook before launch.", "Write the rollback ru", "cut off"),
    ],
)
def test_a_fault_is_named(before, after, kind):
    assert kinds(before, after) == [kind]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("Never push to main.", "Pushing to `main` is forbidden"),
        ("It costs $1,200 and ships on 2026-03-20.", "Shipping is on March 20, 2026, at a cost of $1200."),
        ("Retry 5 times.", "Retry five times."),
        ("It must not exceed 250 ms.", "It may take at most 250ms."),
        ("Do not merge without review.", "Merge only with a review."),
        ("The field isn't valid.", "The field isn't valid. The tool doesn't support it."),
    ],
)
def test_rewording_passes(before, after):
    assert kinds(before, after) == []


def test_a_report_of_work_does_not_stand_in_for_a_lost_rule():
    rule = said("Never push to main.")
    report = BaselineLine("done", "Told the team never to push to main.", (Source("s", "2"),))
    found = compare([rule, report], [report], Background(lambda source: "", []))
    assert [finding.kind for finding in found] == ["lost"]
