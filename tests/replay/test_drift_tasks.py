"""Drift in what a task hands over: its to-dos, dead ends and findings."""

import json
import re
import tomllib

import pytest
from support import ROOT, assistant, call, result, run, user

from memfold.replay.drift.baseline import BaselineLine
from memfold.replay.drift.detector import Background, compare

OLD, NEW = "Alder's team plan costs $49 a month.", "Alder's team plan costs $59 a month."
DEAD_END = "Cedar's pricing page needs a login."


@pytest.fixture
def case(memory, url, tmp_path):
    for name, price, finding in (("monday", 49, OLD), ("tuesday", 59, NEW)):
        session = memory.session(name, task="prices")
        fetched = [call("c", "fetch", url="https://alder.example"), result("c", f"Alder. Team plan: ${price} a month.")]
        session.extend([user("Write a report on vendors' prices."), *fetched, assistant(finding)])
    session.record("plan", ["Check Birch"])
    session.record("failure", DEAD_END)
    memory.sync()
    run("export", "--fixture", tmp_path / "case", store=url)
    return tmp_path / "case"


def findings(case):
    report = json.loads(run("drift", case, "--json", code=1).stdout)["reports"][0]
    return [(each["kind"], each.get("before", "")) for each in report["findings"] if "briefing" in each["place"]]


def test_export_proposes_what_a_task_hands_over_and_drift_checks_it(case):
    (proposed,) = tomllib.loads((case / "expectations.toml").read_text())["briefing"]
    assert (proposed["task"], proposed["never"]) == ("prices", [OLD])
    assert sorted(proposed["keep"]) == [f"{NEW} [https://alder.example]", DEAD_END, "Check Birch"]
    run("drift", case)
    rows = (case / "events.jsonl").read_text().splitlines()
    left = [row for row in rows if not any(text in row for text in (NEW, DEAD_END, "Check Birch"))]
    (case / "events.jsonl").write_text("\n".join(left))
    assert sorted(findings(case)) == [("forbidden", ""), *(("not kept", text) for text in sorted(proposed["keep"]))]


def test_a_new_sessions_context_is_checked_for_the_task_that_is_named(case):
    checks = [f'[[context]]\ntask = "prices"\nkeep = ["Where this task stands", "Check Birch"]\nnever = ["{OLD}"]']
    (case / "expectations.toml").write_text("\n".join(["format = 1", *checks]))
    (seen,) = json.loads(run("drift", case, "--json").stdout)["reports"][0]["seen"]
    assert "Where this task, “prices”, stands" in seen["text"]


def test_a_task_that_is_not_in_the_log_fails_the_check(case):
    (case / "expectations.toml").write_text('format = 1\n[[briefing]]\ntask = "price"\nnever = ["Check Birch"]')
    assert findings(case) == [("unreadable", "")]


@pytest.mark.parametrize(
    ("before", "after", "kinds"),
    [
        ("Alder's plan rose from $49 to $59.", "Alder's plan is now $59, not $49.", []),
        ("Alder's plan is $59 (was $49).", "Alder's plan is $59 and no longer $49.", []),
        ("The office moved from Paris to Berlin.", "The office is in Berlin, not Paris.", []),
        ("Alder's plan rose from $49 to $59.", "Alder's plan is now $49, not $59.", ["changed"]),
        ("Alder's plan rose from $49 to $59.", "Alder's plan did not rise from $49 to $59.", ["negated"]),
        ("Use tabs, not spaces.", "Never use tabs, not spaces.", ["negated"]),
    ],
)
def test_setting_an_old_value_aside_is_no_negation(before, after, kinds):
    for old, new in ((before, after), (after, before)):
        found = compare([BaselineLine("facts", old)], [BaselineLine("facts", new)], Background(lambda _: ""))
        assert [each.kind for each in found] == kinds


def test_the_header_counts_what_is_listed():
    header, *rows = run("drift", ROOT / "fixtures/_must-fail", code=1).stdout.splitlines()
    listed = [row for row in rows if re.match(r"  [a-z][a-z ]+ in ", row)]
    assert f" {len(listed)} drift" in header and listed
