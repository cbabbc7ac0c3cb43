"""Tasks, sub-agents and findings, as the next session is told of them. The wordings are model-written."""

from datetime import UTC, datetime

import pytest
from support import assistant, call, conversation, eventually, result, run, text_of, user
from support.erasure import verify
from support.serving import serving

from memfold import InvalidInput, Memory, Projection, Section
from memfold.engine.events import Source
from memfold.projections.reading.findings import replaces


def read(session, vendor, page, said):
    session.extend(
        [call(vendor, "fetch", url=f"https://{vendor}.example/pricing"), result(vendor, page), assistant(said)]
    )


def told(memory, id="next", budget=4000, **more):
    session = memory.session(id, **more)
    session.append(user("Carry on."))
    return text_of(session.context(budget))


@pytest.fixture
def crawl(memory):
    session = memory.session("day-1", task="prices")
    session.append(user("Write a report on the team plans of five vendors. Never sign up for a trial."))
    session.record("plan", ["Check Alder", "Check Birch"])
    session.record("constraint", "Stay under 100 requests a day")
    read(session, "alder", "Alder. Team: $49 per month.", "Alder's team plan costs $49 a month. Birch has 900 users.")
    session.end()
    memory.session("other", task="taxes").extend(
        [user("File the quarterly taxes for us."), assistant("They are filed.")]
    )
    return memory


def test_the_next_session_of_a_task_is_told_where_it_stands(crawl, url):
    text = told(crawl, task="prices")
    for said in ("five vendors", "Never sign up", "100 requests", "Check Birch"):
        assert said in text
    assert "Alder's team plan costs $49 a month. [https://alder.example/pricing]" in text
    assert "taxes" not in text and "900 users. [" not in text
    assert "$49" in crawl.briefing(task="prices").text and "$49" not in crawl.briefing(task="taxes").text
    with Memory(url, timeout=20) as other:  # The task was logged.
        assert text_of(other.session("next").context(4000)) == text
    verify(url)


def test_a_later_finding_replaces_the_earlier_and_erasing_it_brings_that_back(crawl, url):
    read(
        crawl.session("day-2", task="prices"),
        "alder",
        "Team: $59 per month",
        "Alder's team plan now costs $59, not $49.",
    )
    found = crawl.briefing(task="prices").text.partition("## Found")[2]
    assert "$59" in found and "costs $49" not in found
    assert "$59" in told(crawl, task="prices")
    crawl.forget(session="day-2")
    assert "costs $49" in crawl.briefing(task="prices").text
    assert "$59" not in text_of(crawl.session("next").context(4000))
    verify(url)


@pytest.mark.parametrize(
    ("old", "new", "replaced"),
    [
        ("Alder's team plan costs $49 per month.", "Alder raised its team plan to $59 per month.", True),
        ("Alder supports SSO.", "Alder does not support SSO.", True),
        ("Alder's team plan costs $49.", "Alder's business plan costs $99.", False),
        ("Alder's team plan costs $49.", "Birch's team plan costs $59.", False),
        ("Alder's team plan costs $49 a month.", "Alder's team plan costs $490 a year.", False),
        ("Alder's team plan costs $49.", "Alder's team plan includes 5 seats.", False),
        ("The team plan costs $49.", "The team plan costs $59.", False),
        ("Model 3 costs $40,000.", "Model 4 costs $50,000.", False),
    ],
)
def test_only_a_finding_on_the_same_subject_replaces_one(old, new, replaced):
    assert replaces(new, old, same_place=False) == replaced


def test_a_sub_agent_makes_no_rule_is_told_the_rules_and_finds_for_its_task(crawl, url):
    crawl.remember("Never quote prices in yen", kind="rule")
    child = crawl.session("helper", parent="day-1")
    child.append(user("Never write any files. Look up what Cedar charges."))
    assert all(said in text_of(child.context(4000)) for said in ("in yen", "Never sign up"))
    read(child, "cedar", "Cedar Team is 35 EUR", "Cedar's team plan costs 35 EUR.")
    text = told(crawl, task="prices")
    assert "Cedar's team plan costs 35 EUR" in text and "Never write" not in text and "Look up" not in text
    verify(url)
    with pytest.raises(InvalidInput, match="its own parent"):
        crawl.session("a", parent="a")


@pytest.mark.parametrize("named", [False, True])
def test_finishing_a_step_in_one_ticket_leaves_it_open_in_another(memory, named):
    one, two = (memory.session(id, task=id.upper() if named else None) for id in ("a", "b"))
    for session in (one, two):
        session.record("plan", ["Issue the refund", f"Write to customer {session.id}"])
    two.record("todo", {"text": "Issue the refund", "done": True})
    assert "- Issue the refund" in memory.briefing(task="A" if named else "a").text
    assert "- Issue the refund" not in memory.briefing(task="B" if named else "b").text


def test_no_cap_cuts_a_list_while_there_is_room_and_a_cut_list_says_so(memory):
    memory.session("s").record("plan", [f"Visit the depot of district number {n}" for n in range(40)])
    memory.sync()
    assert told(memory, budget=16_000).count("Visit the depot") == 40
    text = memory.briefing(200).text
    assert f"({40 - text.count('Visit the depot')} more left out" in text and "number 0" in text


def test_other_open_tasks_get_a_line_each(crawl):
    text = crawl.briefing(task="taxes").text
    assert "“prices”, 2 to do" in text and "Check Birch" not in text


def test_a_session_can_go_back_to_an_earlier_task(crawl):
    for task in ("prices", "taxes", "prices"):
        assert ("Check Birch" in told(crawl, task=task)) == (task == "prices")
    assert "Check Birch" in text_of(crawl.session("next").context(4000))


def test_a_long_session_keeps_its_task_in_view_and_its_front_still(crawl):
    session, fronts = crawl.session("day-2", task="prices"), set()
    for message in conversation(30):
        session.append(message)
        fronts.add((context := session.context(4000)).messages[0]["content"])
        assert "$49" in text_of(context)
    assert len(fronts) < 6


def test_findings_outlast_retention(open_memory, clock, url):
    memory = open_memory(retention_days=2)
    session = memory.session("day-1", task="prices")
    read(session, "alder", "Alder. Team: $49 per month.", "Alder's team plan costs $49 a month.")
    session.end()
    memory.sync()
    clock.skip(30)
    eventually(lambda: not session.events())
    assert "$49 a month. [https://alder" in memory.briefing(task="prices").text
    verify(url)


def test_tasks_over_http_on_the_command_line_and_in_an_export(crawl, url):
    with serving(url) as http:
        said = {"session": "web", "task": "prices", "messages": [user("Carry on.")]}
        assert len(http.post("/v1/append", json=said).json()) == 1
        assert "$49" in http.post("/v1/context", json={"session": "web"}).text
        assert "$49" not in http.get("/v1/briefing", params={"task": "taxes"}).text
    run("export", "--output", "log.jsonl", store=url)
    run("import", "log.jsonl", "--scope", "copy", store=url)
    assert "$49" in run("briefing", "--task", "prices", "--scope", "copy", store=url).stdout


class Deadlines(Projection):
    name = "deadlines"
    schema = "CREATE TABLE deadlines (scope_id INTEGER, text TEXT, session TEXT, event TEXT)"

    def apply(self, fold, event):
        if event.kind == "deadline":
            fold.db.run(
                "INSERT INTO deadlines VALUES (?, ?, ?, ?)", (fold.scope_id, event.data, event.session, event.id)
            )

    def briefing(self, fold):
        rows = fold.db.run("SELECT text, session, event FROM deadlines WHERE scope_id = ?", (fold.scope_id,))
        return [Section("Deadlines", [(text, [Source(session, event)]) for text, session, event in rows])]


def test_a_users_projection_adds_a_section_that_erasure_reaches(open_memory):
    memory = open_memory(projections=[f"{__name__}:Deadlines"])
    memory.session("s").record("deadline", "The audit is due in March")
    memory.sync()
    assert "## Deadlines\n- The audit is due in March" in memory.briefing().text
    assert "## Deadlines" in told(memory)
    memory.forget(session="s")
    assert "audit" not in text_of(memory.session("next").context(4000))


def test_a_request_with_no_reply_is_not_given_the_outcome_of_the_one_before(memory):
    said = [user("Make the installer detect the shell."), assistant("The installer now detects the shell from $SHELL.")]
    memory.session("a", task="t").extend([*said, user("Now rename the profile function.")], at=datetime.now(UTC))
    text = memory.briefing(task="t").text
    assert "Last request: Now rename" in text and "now detects" not in text
