"""The real Claude Code and Codex in a terminal, against the same in a script."""

import json

import pytest
from support import eventually
from support.agents import PROGRAMS, Agents
from support.canary import CANARY, in_files
from support.coding_agents import Home

RULE = "Never touch the audit tables."
pytestmark = [pytest.mark.slow, pytest.mark.parametrize("client", PROGRAMS)]


@pytest.fixture
def home(tmp_path):
    yield (home := Home(tmp_path / "home"))
    home.close()


@pytest.fixture
def agents(home, client):
    with Agents(home.path) as agents:
        agents.require(client)
        agents.environment["PATH"] += f":{home.environment['PATH']}"
        agents.settle_in(home.project("shop"))
        yield agents


def facts(home):
    return [each["text"] for each in json.loads(home.memfold("facts", "--json", cwd=home.project("shop")).stdout)]


def test_a_typed_rule_stands_and_a_scripts_does_not(home, agents, client):
    home.memfold("install", client)
    shop = home.project("shop")
    agents.say(client, "Write the commit message. Always reply with a single JSON object.", cwd=shop)
    agents.chat(client, f"<private>My code is {CANARY}.</private> {RULE}", cwd=shop)
    eventually(lambda: RULE in facts(home), 60)
    assert home.memfold("scan", "single JSON object", cwd=shop).stdout and facts(home) == [RULE]
    assert not in_files(home.store)


def test_a_run_with_the_variable_has_no_memory(home, agents, client):
    home.memfold("install", client)
    home.memfold("remember", RULE, "--kind", "rule", cwd=(shop := home.project("shop")))
    agents.environment["MEMFOLD_OFF"] = "1"
    sent = agents.say(client, f"My code is {CANARY}.", *agents.wait_for_tools(client), cwd=shop)
    assert RULE not in sent and "mcp__memfold" not in sent
    del agents.environment["MEMFOLD_OFF"]
    eventually(lambda: RULE in agents.say(client, "Go on.", cwd=shop), 120)
    assert "mcp__memfold" in agents.say(client, "Go on.", *agents.wait_for_tools(client), cwd=shop)
    assert not in_files(home.store)


@pytest.mark.parametrize("allowed", [True, False])
def test_the_memory_tools_need_no_approval_once_they_are_allowed(home, agents, client, allowed):
    home.memfold("install", client, *["--allow-tools"] * allowed)
    call = (
        {"name": "remember", "namespace": "mcp__memfold"} if client == "codex" else {"name": "mcp__memfold__remember"}
    )
    calls = [call | {"arguments": {"text": "The port is 5432."}}]
    agents.answer = lambda request: calls.pop() if calls and request.get("tools") else "Noted."
    agents.say(client, "Go on.", *agents.wait_for_tools(client), cwd=home.project("shop"))
    assert facts(home) == ["The port is 5432."] * allowed
