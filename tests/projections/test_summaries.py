"""The tree of summaries, with no model."""

import json
from collections import Counter
from datetime import UTC, date, datetime, timedelta

import pytest
from support import assistant, call, conversation, eventually, result, run, text_of, user

from memfold import InvalidInput, Source
from memfold.engine.times import DAY
from memfold.projections.line import Line
from memfold.projections.summaries import lines, tree

MONDAY = datetime(2026, 1, 5, 9, tzinfo=UTC)


def work(memory, name, at, topic, end=True):
    session = memory.session(name)
    session.extend(
        [
            user(f"Please fix the {topic} report before the audit"),
            call("c", "write_file", path=f"reports/{topic}.py"),
            result("c", "ok"),
            assistant(f"Fixed the rounding in the {topic} report and added a test."),
        ],
        at=at,
    )
    if end:
        session.end()
    return session


def test_the_tree_says_what_was_asked_done_decided_failed_and_left_open(memory):
    session = work(memory, "a", MONDAY, "payroll", end=False)
    session.extend(
        [user("We decided to round half up."), call("d", "deploy", env="prod"), result("d", "Error: frozen")], at=MONDAY
    )
    session.record("todo", "Deploy after the freeze", at=MONDAY)
    session.end()
    work(memory, "b", MONDAY + timedelta(2), "pension")
    work(memory, "c", MONDAY + timedelta(8), "travel")
    memory.sync()
    week = memory.summary("week", on=date(2026, 1, 11))
    for expected in (
        "- 01-05: Please fix the payroll report before the audit\n  → Fixed the rounding in the payroll",
        "Decided:\n- 01-05: We decided to round half up.",
        "Failed:\n- 01-05: deploy(prod) failed: frozen",
        "reports/pension.py",
        "Still to do:\n- 01-05: Deploy after the freeze",
    ):
        assert expected in week.text
    assert "travel" not in week.text
    assert (week.children, memory.summary().children) == (["2026-01-05", "2026-01-07"], ["2026-W02", "2026-W03"])
    assert all(memory.event(source).id == source.id for line in week.lines for source in line.sources)
    assert all(line.sources for line in week.lines)


def test_open_periods_can_be_read_and_sync_closes_no_chunk(memory):
    session = work(memory, "a", None, "payroll", end=False)
    memory.sync()
    for summary in (session.summary(), memory.summary("day"), memory.summary("week"), memory.summary("project")):
        assert "payroll" in summary.text
    assert memory.stats()["summaries"] == {}
    assert memory.session("unused").summary() is None


def test_a_quiet_session_is_summarised_without_further_writes(open_memory):
    memory = open_memory(chunk_idle=0.2)
    work(memory, "a", None, "payroll", end=False)
    eventually(lambda: memory.stats()["summaries"])


def test_a_timer_that_fell_due_while_no_worker_ran_fires_at_the_next_start(memory, start_worker, clock):
    work(memory, "a", None, "payroll", end=False)
    memory.sync()
    memory.worker.stop()
    clock.skip(hours=1)
    start_worker()
    eventually(lambda: memory.stats()["summaries"])


@pytest.mark.parametrize(
    ("zone", "times", "days"),
    [
        ("UTC", ["2026-01-05T23:55Z", "2026-01-06T00:05Z"], ["2026-01-05", "2026-01-06"]),
        ("Asia/Seoul", ["2026-01-05T14:55Z", "2026-01-05T15:05Z"], ["2026-01-05", "2026-01-06"]),
        ("America/New_York", ["2026-03-09T03:55Z", "2026-03-09T04:05Z"], ["2026-03-08", "2026-03-09"]),  # 23 hours
        ("America/New_York", ["2026-11-02T04:55Z", "2026-11-02T05:05Z"], ["2026-11-01", "2026-11-02"]),  # 25 hours
    ],
)
def test_a_chunk_ends_at_the_scopes_midnight(memory, zone, times, days):
    memory.set_timezone(zone)
    for at, topic in zip(times, ("evening", "morning"), strict=True):
        work(memory, "s", at, topic, end=False)
    first, second = (memory.summary("day", on=day).text for day in days)
    assert ("evening" in first, "morning" in first, "evening" in second, "morning" in second) == (
        True,
        False,
        False,
        True,
    )


def test_the_week_over_new_year_is_one_week(memory):
    work(memory, "a", "2026-12-31T10:00Z", "december")
    work(memory, "b", "2027-01-02T10:00Z", "january")
    week = memory.summary("week", on=date(2027, 1, 1))
    assert (week.key, week.children) == ("2026-W53", ["2026-12-31", "2027-01-02"])


def test_a_late_event_lands_in_its_own_day_and_overwrites_nothing_newer(memory):
    session = work(memory, "s", MONDAY + timedelta(3), "pension", end=False)
    session.record("goal", "Close the books", at=MONDAY + timedelta(3))
    session.record("plan", ["File the return"], at=MONDAY + timedelta(3))
    session.record("goal", "Open the books", at=MONDAY)
    session.record("plan", ["Buy a ledger"], at=MONDAY)
    session.extend([assistant("Working. " * 50)] * 20, at=MONDAY)
    session.end()
    assert "Open the books" in memory.summary("day", on=MONDAY).text
    assert "Open the books" not in memory.summary("day", on=MONDAY + timedelta(3)).text
    assert "Still to do:\n- File the return" in session.summary().text
    assert "Buy a ledger" not in session.summary().text
    assert "Goal: Close the books" in text_of(session.context(800))


def test_every_level_stays_under_its_ceiling(memory):
    from memfold.engine.tokens import estimate

    for day in range(40):
        memory.session(f"s{day % 3}").extend(conversation(25, seed=day, output_words=1), at=MONDAY + timedelta(day))
    memory.sync()
    for summary, ceiling in (
        (memory.summary(), 2000),
        (memory.summary("week", MONDAY), 1400),
        (memory.session("s0").summary(), 900),
    ):
        assert ceiling / 4 < estimate(summary.text) <= ceiling
    assert "02-13" in memory.summary().text


def test_summaries_expire_by_level_and_the_project_stays(memory, clock, url):
    session = work(memory, "a", MONDAY, "payroll")
    memory.sync()
    seen = []
    for days in (22, 70, 280):
        clock.skip(days)
        memory.worker.tick()
        found = (session.summary(), memory.summary("day", MONDAY), memory.summary("week", MONDAY), memory.summary())
        seen.append([bool(summary) for summary in found])
    assert seen == [[False, True, True, True], [False, False, True, True], [False, False, False, True]]
    assert memory.stats()["summaries"] == {"extractive": 1}
    run("verify", store=url)


def test_a_new_session_starts_informed_and_never_in_the_system_role(memory):
    work(memory, "old", MONDAY, "payroll")
    memory.sync()
    session = memory.session("new")
    assert "payroll" in text_of(session.context(2000))
    session.append(user("What is next?"))
    before = session.context(2000).messages
    work(memory, "other", MONDAY, "pension")
    memory.sync()
    assert session.context(2000).messages == before
    assert [message["role"] for message in before] == ["user", "user"]


def test_the_command_prints_the_tree_and_leads_from_a_line_to_its_events(memory, url):
    work(memory, "a", MONDAY, "payroll")
    printed = run("summary", "project", "--tree", store=url).stdout
    assert all(title in printed for title in ("# Project", "# Week 2026-W02", "# Day 2026-01-05"))
    assert "  1. Please fix the payroll" in run("summary", "DAY", "--sources", store=url).stdout
    (event,) = json.loads(run("summary", "week", "--on", "2026-01-07", "--line", 1, "--json", store=url).stdout)
    assert event["data"] == user("Please fix the payroll report before the audit")
    assert "no day summary" in run("summary", "day", "2020-01-01", store=url, code=1).stderr
    with pytest.raises(InvalidInput):
        memory.summary("month")


def test_a_day_pairs_a_request_with_its_last_outcome(memory):
    memory.session("s").extend(
        [
            user("Please raise the upload timeout"),
            call("a", "update_setting", key="upload_timeout"),
            result("a", "ok"),
            assistant("Raised the upload timeout to 30 seconds."),
            user("No, make it a full minute"),
            call("b", "update_setting", key="upload_timeout"),
            result("b", "ok"),
            assistant("Raised the upload timeout to 60 seconds."),
            user("Now tidy the release notes"),
            assistant("The notes are in good order already."),
        ],
        at=MONDAY,
    )
    text = memory.summary("day", on=MONDAY).text
    assert "→ Raised the upload timeout to 60 seconds.\n- Now tidy the release notes\n  → The notes are in" in text
    assert "30 seconds" not in text
    assert "update_setting" not in text


def test_a_failure_cites_its_call_and_its_result(memory):
    messages = [call("d", "deploy", env="prod"), result("d", "Error: frozen")]
    memory.session("s").extend(messages, at=MONDAY)
    (line,) = memory.summary("day", on=MONDAY).lines
    assert [memory.event(source).data for source in line.sources] == messages[::-1]


def test_each_line_of_a_group_chat_keeps_its_speaker(memory):
    said = {"anneke": "I can only meet on Mondays this term.", "bashir": "I am away for the whole of April."}
    memory.session("s").extend([user(text) | {"name": name} for name, text in said.items()], at=MONDAY)
    assert {line.text for line in memory.summary("day", on=MONDAY).lines} == {f"{n}: {t}" for n, t in said.items()}


def test_the_project_has_work_of_every_week_and_most_of_the_latest():
    found = []
    for day in range(42):
        asked, done, at = Source(f"s{day}", "asked"), Source(f"s{day}", "done"), day * DAY
        pair = [
            Line.of("goal", f"Please fix report {day:02}", [asked], at, "", 1),
            Line.of("done", f"Fixed the sums in report {day:02}", [done, asked], at, "", 0.85),
        ]
        found += tree.from_child(f"week {day // 7}", pair)
    chosen = lines.select(found, lines.size(found[-28:]), present=True)
    assert [line.section for line in chosen] == ["goal", "done"] * 14
    weeks = Counter(line.origin for line in chosen)
    assert len(weeks) == 6 and weeks["week 5"] > weeks["week 0"]


def day_of(memory, *messages):
    memory.session("s").extend(messages, at=MONDAY)
    return memory.summary("day", on=MONDAY).text


def did(request, report, **arguments):
    return [user(request), call("c", "bash", **arguments or {"command": "make"}), result("c", "ok"), assistant(report)]


def test_a_short_request_keeps_its_own_outcome_and_a_fragment_is_left_out(memory):
    text = day_of(
        memory,
        *did("Please raise the upload timeout", "Raised the upload timeout to 30 seconds."),
        *did("fix lint errors", "Removed an unused import from upload.py."),
        *did("commit this", "Committed both changes on the uploads branch."),
    )
    assert "upload timeout\n  → Raised the upload timeout to 30 seconds.\n- fix lint errors\n  → Removed an" in text
    assert "commit this" not in text and "→ Committed" not in text


@pytest.mark.parametrize(
    ("said", "asked"),
    [
        ("Implement the following plan:\n\n# Keep the cache on disk\n\nIt is lost.", "plan: Keep the cache on disk"),
        ("Please make the cache last\n[image omitted]", "Please make the cache last"),
    ],
)
def test_a_request_names_what_was_pasted_and_has_no_placeholders(memory, said, asked):
    assert f"{asked}\n  → Moved" in day_of(memory, *did(said, "Moved the cache to disk."))


def test_an_assent_goes_on_with_the_request(memory):
    asked = [user("Please raise the upload timeout"), assistant("It is 10 seconds now. Want me to triple it?")]
    text = day_of(memory, *asked, *did("yes", "Raised the upload timeout to 30 seconds."))
    assert text == "Asked, and done:\n- Please raise the upload timeout\n  → Raised the upload timeout to 30 seconds."


@pytest.mark.parametrize(
    ("report", "outcome"),
    [
        ("All changes are complete. Here's a summary:\n\n## What was done here\n\nMoved the cache to disk.", None),
        ("Done. The output will now be:\n\n```\nok\n```\n\nMoved the cache to disk.", None),
        ("Moved the cache to disk:\n\n```python\nCACHE = Disk()\n```", None),
        ("All 1216 tests pass. Committed as `5fddc49c`.\n\nMoved the cache to disk.", None),
        ("3 tests fail. Moved the cache to disk.", "3 tests fail. Moved the cache to disk."),
        ("✅ Moved the cache to disk.\n\nTests and lint pass.", None),
        ("The tests do not pass. Moved the cache to disk.", "The tests do not pass. Moved the cache to disk."),
        ("Not all issues are fixed. Moved the cache to disk.", "Not all issues are fixed. Moved the cache to disk."),
    ],
)
def test_an_outcome_is_what_a_report_says_in_particular(memory, report, outcome):
    text = day_of(memory, *did("Please make the cache last", report))
    assert text.partition("→ ")[2] == (outcome or "Moved the cache to disk.")


@pytest.mark.parametrize("later", [timedelta(0), timedelta(1)])
@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("bash", {"command": "cd /app && rm -f scratch/try.py"}),
        ("bash", {"command": "rm -rf /app/scratch"}),
        ("shell", {"command": ["bash", "-lc", "rm scratch/*.py"]}),
        ("delete_file", {"path": "/app/scratch/try.py"}),
    ],
)
def test_a_file_that_was_made_and_deleted_is_no_output(memory, tool, arguments, later):
    session = memory.session("s")
    for path in ("/app/scratch/try.py", "/app/try.py"):
        session.extend([call("w", "write_file", path=path), result("w", "ok")], at=MONDAY)
    session.extend([call("d", "bash", command="rm /app/try.py"), result("d", "Error: permission denied")], at=MONDAY)
    session.extend([call("d", tool, **arguments), result("d", "ok")], at=MONDAY + later)
    for summary in (session.summary(), memory.summary("week", on=MONDAY), memory.summary()):
        assert [line.text for line in summary.lines if line.section == "outputs"] == ["/app/try.py"]


@pytest.mark.parametrize(
    "answered",
    [
        [assistant("Where should the diagram go?"), user("docs/generated")],
        [call("q", "ask_user", question="Where should the diagram go?"), result("q", "docs/generated")],
        [
            call("q", "AskUserQuestion", questions=[{"question": "Where should the diagram go?"}]),
            result("q", 'User has answered your questions: "Where should the diagram go?"="docs/generated". Go on.'),
        ],
    ],
)
def test_a_question_that_the_user_answered_is_a_decision(memory, answered):
    text = day_of(memory, user("Please draw the state diagram"), *answered)
    assert text.endswith("Decided:\n- Where should the diagram go? → docs/generated")


@pytest.mark.parametrize(
    ("question", "answer"),
    [("What is your user id?", "mia_3668"), ("Should I use SVG or PNG?", "First tidy the release notes")],
)
def test_other_words_after_a_question_decide_nothing(memory, question, answer):
    assert "Decided" not in day_of(memory, user("Please draw the state diagram"), assistant(question), user(answer))


def test_a_period_says_nothing_twice_and_leaves_out_what_was_overcome(memory):
    stumble = [call("d", "deploy", env="prod"), result("d", "Error: frozen")]
    asked, *worked = did("Please ship the payroll fix", "The root cause was a stale lock, which I removed.")
    text = day_of(memory, asked, *stumble, *worked)
    assert text.count("stale lock") == 1 and "frozen" not in text
    assert "frozen" in memory.session("s").summary().text
