"""The real Claude Code and Codex after `memfold install`, judged by what their model is sent."""

import json

import pytest
from support import eventually
from support.coding_agents import PROGRAMS, Home, program, say

RULE = "Never touch the audit tables."


@pytest.fixture
def with_claude_code(tmp_path, request):
    if not program("claude-code"):
        pytest.skip("claude-code is not installed; the `test` extra has it")
    home = Home(tmp_path / "home")
    request.addfinalizer(home.close)
    shop = home.project("shop")
    home.memfold("install", "claude-code")
    return home, shop


@pytest.mark.slow
@pytest.mark.parametrize("client", PROGRAMS)
def test_a_rule_reaches_the_next_session_of_its_project_until_it_is_withdrawn(client, tmp_path, request):
    if not program(client):
        pytest.skip(f"{client} is not installed; the `test` extra has it")
    home = Home(tmp_path / "my home")
    request.addfinalizer(home.close)
    shop, blog = home.project("shop"), home.project("blog")
    home.memfold("install", client)

    assert "<memfold-memory>" not in json.dumps(say(client, home, shop, f"Move the billing database. {RULE}"))

    sent = say(client, home, shop, "Add an index to the invoices.", call="mcp__memfold__briefing")
    texts = [json.dumps(message) for message in sent]
    called = next(index for index, text in enumerate(texts) if '"tool_use"' in text or '"function_call"' in text)
    assert RULE in "".join(texts[:called]), "the hook gave it unasked"
    assert RULE in texts[called + 1], "the MCP server gave it"

    elsewhere = json.dumps(say(client, home, blog, "Add an index to the tables."))
    assert RULE not in elsewhere and "<memfold-memory>" not in elsewhere

    (fact,) = [each for each in json.loads(home.memfold("facts", "--json", cwd=shop).stdout) if each["text"] == RULE]
    assert len(fact["sources"]) == 1, "what memfold gave was not learnt again"
    home.memfold("withdraw", fact["id"], cwd=shop)
    last = json.dumps(say(client, home, shop, "Touch up the audit tables."))
    assert "Move the billing database" in last and RULE not in last
    assert f"{client}: installed, last ran" in home.memfold("doctor", cwd=shop).stdout


@pytest.mark.slow
def test_claude_code_has_its_work_state_after_a_compaction(with_claude_code):
    home, shop = with_claude_code
    say("claude-code", home, shop, "Move the billing database to the new cluster.", call="mcp__memfold__briefing")
    say("claude-code", home, shop, "/compact", "--continue")
    assert "Goal: Move the billing database" in json.dumps(say("claude-code", home, shop, "go on", "--continue"))


@pytest.mark.slow
def test_claude_codes_fork_of_an_erased_session_has_only_its_own_turns(with_claude_code):
    home, shop = with_claude_code
    say("claude-code", home, shop, "My locker code is zq4471.")
    (session,) = eventually(lambda: json.loads(home.memfold("sessions", "--json", cwd=shop).stdout), 60)
    home.memfold("forget", "--session", session["id"], cwd=shop)
    say("claude-code", home, shop, "Add an index.", "--resume", session["id"], "--fork-session")
    eventually(lambda: home.memfold("scan", "Add an index", cwd=shop).stdout, 60)
    assert not home.memfold("scan", "zq4471", cwd=shop).stdout
