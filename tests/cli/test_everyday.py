"""What was done, what is still open, and why a file changed."""

import json
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest
from support import assistant, run, user

from memfold import InvalidInput
from memfold.cli.everyday import _last_working_day
from memfold.integrations.tools import MemoryTools

YESTERDAY = datetime.now(UTC).replace(hour=12) - timedelta(1)
LONG_AGO = YESTERDAY - timedelta(20)


def work(session, at, asked, tool, arguments, report, output="ok"):
    call = {"id": "1", "type": "function", "function": {"name": tool, "arguments": json.dumps(arguments)}}
    turn = [
        user(asked),
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": output},
        assistant(report),
    ]
    for second, message in enumerate(turn):
        session.append(message, at=at + timedelta(seconds=second))


@pytest.fixture
def ask(memory, url):
    edit = {"file_path": "/old/clone/src/cart.py"}
    patch = {"input": f"*** Update File: README.md\n{'+ words ' * 80}\n*** Update File: src/cart.py\n+ tax"}
    one, two = memory.session("one", task="rounding"), memory.session("two", task="taxes")
    work(one, LONG_AGO, "Fix the rounding of the cart's total.", "Edit", edit, "Rounded the total to whole cents.")
    work(two, YESTERDAY, "Add sales tax to the cart.", "apply_patch", patch, "Added the sales tax for each state.")
    work(memory.session("read"), LONG_AGO, "Explain how the cart works.", "Read", edit, "It sums up the items.")
    failed = "<tool_use_error>String to replace not found in file.</tool_use_error>"
    work(memory.session("vain"), LONG_AGO, "Rename the cart's class.", "Edit", edit, "I could not rename it.", failed)
    two.record("plan", ["Test the tax rates"], at=YESTERDAY + timedelta(minutes=1))
    return lambda *words, code=0: run(*words, "--store", url, code=code).output


def test_standup_has_the_period_by_day_and_task(ask, memory):
    told = ask("standup")
    assert f"{YESTERDAY:%A %Y-%m-%d}, taxes\n- Add sales tax to the cart.\n  → Added the sales tax" in told
    assert "rounding" not in told
    assert "rounding" in ask("standup", "--since", f"{LONG_AGO:%Y-%m-%d}")
    assert "taxes" not in ask("standup", f"{LONG_AGO:%Y-%m-%d}")
    assert "no day or period" in ask("standup", "soon", code=2)
    work(
        memory.scoped("blog").session("s"), YESTERDAY, "Write the launch post.", "Write", {}, "Drafted the launch post."
    )
    assert "launch" not in ask("standup")
    assert all(word in ask("standup", "--all") for word in ("# blog", "launch", "taxes"))


def test_the_last_working_day_is_before_a_weekend_or_days_off(memory):
    for name, day in (("friday", "2026-01-02"), ("sunday", "2026-01-04")):
        memory.session(name).append(user("Go on with the report."), at=day)
    assert _last_working_day([memory], date(2026, 1, 5)) == date(2026, 1, 2)
    assert _last_working_day([memory], date(2026, 1, 21)) == date(2026, 1, 4)


def test_a_file_names_the_requests_that_changed_it(ask, memory, monkeypatch):
    for folder in (".git", "src"):
        Path(folder).mkdir()
    Path("src/cart.py").touch()
    monkeypatch.chdir("src")
    told = ask("why", "cart.py")
    assert told.index("taxes, session two") < told.index("Asked: Fix the rounding") < told.index("whole cents")
    assert "Explain" not in told and "Rename" not in told
    assert "No session" in ask("why", "art.py")
    assert "sales tax" in MemoryTools(memory).call("summary", {"level": "file", "name": "cart.py"})
    memory.forget(session="two")
    assert "tax" not in ask("why", "cart.py") + ask("standup") + ask("open") + ask("sessions")


def test_what_is_open_leaves_once_it_is_done(ask, memory):
    memory.session("three", task="coupons").append(user("Add coupon codes to the checkout."))
    told = ask("open")
    assert "“taxes”\n- Test the tax rates" in told and "No outcome was logged for: Add coupon codes" in told
    assert "rounding" not in told
    memory.session("two").record("plan", [{"text": "Test the tax rates", "status": "completed"}])
    assert "tax rates" not in MemoryTools(memory).call("summary", {"level": "open"})


def test_sessions_have_titles_and_tasks(ask):
    assert "two\n    [taxes] Add sales tax to the cart." in ask("sessions")
    listed = {each["id"]: (each["task"], each["title"]) for each in json.loads(ask("sessions", "--json"))}
    assert listed["read"] == (None, "Explain how the cart works.")


def test_a_day_may_be_named_in_words(ask, memory):
    assert "sales tax" in ask("summary", "Yesterday") and "sales tax" in ask("summary", "day", "yesterday")
    assert "sales tax" in MemoryTools(memory).call("summary", {"level": "day", "name": "yesterday"})
    with pytest.raises(InvalidInput, match="no day"):
        memory.summary("day", "soon")
