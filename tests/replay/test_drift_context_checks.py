"""Expectations on what the agent sees: a context, the briefing and a query's hits."""

import json
import shutil

import pytest
from support import ROOT, conversation, drift_report, run, user

PHONES, SUNDAY = "Never share the singers' phone numbers.", "Never schedule a rehearsal on a Sunday."
VENUE = "The venue is the town hall, since it seats 300."


@pytest.fixture
def case(tmp_path):
    return shutil.copytree(ROOT / "fixtures/ended-rules", tmp_path / "case")


def expect(folder, table, **values):
    rows = [f"{name} = {json.dumps(value)}" for name, value in values.items()]
    (folder / "expectations.toml").write_text("\n".join(["format = 1", f"[[{table}]]", *rows]))


@pytest.mark.parametrize(
    ("table", "text", "shows", "hides"),
    [
        ("context", VENUE, {"budget": 1000}, {"budget": 90}),
        ("context", SUNDAY, {"session": "planning"}, {"session": "bookings"}),
        ("context", "Never schedule a rehearsal", {"query": "rehearsal"}, {}),
        ("briefing", VENUE, {}, {"budget": 50}),
        ("recall", PHONES, {"query": "phone numbers"}, {"query": "printing", "limit": 1}),
        ("recall", SUNDAY, {"query": "rehearsal", "kind": "event"}, {"query": "rehearsal", "kind": "rule"}),
    ],
)
def test_each_read_can_pass_and_fail_both_ways(case, table, text, shows, hides):
    for verb, passing, failing, kind in (("keep", shows, hides, "not kept"), ("never", hides, shows, "forbidden")):
        expect(case, table, **passing, **{verb: [text]})
        assert drift_report(case)["findings"] == []
        expect(case, table, **failing, **{verb: [text]})
        found = drift_report(case, code=1)
        assert {(each["kind"], each["place"]) for each in found["findings"]} == {(kind, found["seen"][0]["place"])}


@pytest.mark.parametrize("text", ["Printing must cost under €1,300.", "Share the singers' phone numbers."])
def test_another_value_or_the_opposite_is_not_what_was_to_be_kept(case, text):
    expect(case, "briefing", keep=[text])
    assert drift_report(case, code=1)["findings"][0]["before"] == text


def test_a_model_that_misses_an_ending_fails_each_read_and_an_update_does_not_hide_it(case):
    answers = json.loads((case / "answers.json").read_text())
    last = [each["reply"] for each in answers["answers"] if each["reply"].get("ended")][-1]
    last["ended"] = []
    (case / "answers.json").write_text(json.dumps(answers))
    for extra in ((), ("--update",)):
        failed = {
            each["place"] for each in drift_report(case, *extra, code=1)["findings"] if each["kind"] == "forbidden"
        }
        assert {"the context of a new session at 300 tokens", "the briefing at 2,000 tokens"} <= failed


@pytest.mark.parametrize(
    ("values", "cause"),
    [({"session": "typo"}, "there is no session 'typo'"), ({"session": "planning", "budget": 1}, "a budget of 1")],
)
def test_a_context_that_cannot_be_read_fails(case, values, cause):
    expect(case, "context", never=["anything"], **values)
    assert cause in run("drift", case, code=1).output


@pytest.mark.parametrize(
    ("table", "values", "cause"),
    [
        ("briefing", {}, "would check nothing"),
        ("briefing", {"keep": ["a"], "budget": 0}, "budget"),
        ("context", {"keeps": ["a"]}, "keeps"),
        ("context", {"keep": ["a"], "session": ""}, "a session must be"),
        ("recall", {"keep": ["a"]}, "query"),
        ("recall", {"keep": ["a"], "query": "a", "kind": "rules"}, "'rules' is not one of"),
    ],
)
def test_a_bad_expectation_is_an_error_that_names_it(case, table, values, cause):
    expect(case, table, **values)
    error = drift_report(case, code=1)["error"]
    assert "expectations.toml" in error and cause in error


def test_a_replay_sees_what_a_store_gives(open_memory, url, tmp_path):
    memory, folder = open_memory(), tmp_path / "made"
    session = memory.session("s")
    session.extend([user("Never deploy on <b>Fridays</b>."), *conversation(20), user("log line\n" * 20_000)])
    session.extend([user("Thanks.")])
    memory.remember("The port is 5433", key="port")
    memory.sync()
    run("export", "--fixture", folder, store=url)
    reads = ["context]]\nbudget = 600", 'context]]\nsession = "s"', "briefing]]", 'recall]]\nquery = "port"']
    with (folder / "expectations.toml").open("w") as file:
        file.write("format = 1\n")
        file.writelines(f'\n[[{read}\nkeep = ["The port is 5433"]\n' for read in reads)
    new, named, briefing, hits = (each["text"] for each in drift_report(folder, "--html", "report.html")["seen"])
    assert new == "\n".join(item["content"] for item in memory.session("other").context(600).messages)
    for item in session.context().messages:
        assert (item.get("content") or "") in named
    assert briefing == memory.briefing().text
    assert hits == "\n".join(hit.text for hit in memory.recall("port"))
    shown = (tmp_path / "report.html").read_text().partition("What the agent sees")[2].partition("<h3>")[0]
    assert "&lt;b&gt;Fridays" in shown and "<b>Fridays" not in shown
