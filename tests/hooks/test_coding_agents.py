"""The real Claude Code and Codex after `memfold install`, in a terminal and in a script."""

import json

import pytest
from support import eventually
from support.agents import PROGRAMS, Agents
from support.canary import CANARY, in_files
from support.coding_agents import Home

RULE = "Never touch the audit tables."
pytestmark = pytest.mark.slow
only_claude_code = pytest.mark.parametrize("client", ["claude-code"])


@pytest.fixture(params=PROGRAMS)
def client(request):
    return request.param


@pytest.fixture
def home(tmp_path):
    yield (home := Home(tmp_path / "my home"))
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


def call_once(agents, client, tool, **arguments):
    name = {"name": tool, "namespace": "mcp__memfold"} if client == "codex" else {"name": f"mcp__memfold__{tool}"}
    calls = [name | {"arguments": arguments}]
    agents.answer = lambda request: calls.pop() if calls and request.get("tools") else "Noted."


def test_a_rule_reaches_the_next_session_of_its_project_until_it_is_withdrawn(home, agents, client):
    shop, blog = home.project("shop"), home.project("blog")
    home.memfold("install", client, "--allow-tools")

    assert "<memfold-memory>" not in agents.chat(client, f"Move the billing database. {RULE}", cwd=shop)

    call_once(agents, client, "briefing")
    agents.say(client, "Add an index to the invoices.", *agents.wait_for_tools(client), cwd=shop)
    texts = [json.dumps(message) for message in agents.requests[-1]["input" if client == "codex" else "messages"]]
    called = next(index for index, text in enumerate(texts) if '"tool_use"' in text or '"function_call"' in text)
    assert RULE in "".join(texts[:called]), "the hook gave it unasked"
    assert RULE in texts[called + 1], "the MCP server gave it"

    elsewhere = agents.say(client, "Add an index to the tables.", cwd=blog)
    assert RULE not in elsewhere and "<memfold-memory>" not in elsewhere

    (fact,) = [each for each in json.loads(home.memfold("facts", "--json", cwd=shop).stdout) if each["text"] == RULE]
    assert len(fact["sources"]) == 1, "what memfold gave was not learnt again"
    home.memfold("withdraw", fact["id"], cwd=shop)
    last = agents.say(client, "Touch up the audit tables.", cwd=shop)
    assert "Add an index to the invoices" in last and RULE not in last
    assert f"{client}: installed, last ran" in home.memfold("doctor", cwd=shop).stdout


def test_a_typed_rule_stands_and_a_scripts_does_not(home, agents, client):
    home.memfold("install", client)
    shop = home.project("shop")
    agents.environment["CLAUDE_CODE_ENTRYPOINT"] = "cli"  # As in a script that an interactive session runs.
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


@pytest.mark.parametrize(("client", "allowed"), [("claude-code", True), ("claude-code", False), ("codex", False)])
def test_only_claude_code_needs_the_memory_tools_allowed(home, agents, client, allowed):
    home.memfold("install", client, *["--allow-tools"] * allowed)
    call_once(agents, client, "remember", text="The port is 5432.")
    agents.say(client, "Go on.", *agents.wait_for_tools(client), cwd=home.project("shop"))
    assert facts(home) == ["The port is 5432."] * (allowed or client == "codex")


@only_claude_code
def test_claude_code_has_its_work_state_after_a_compaction(home, agents, client):
    home.memfold("install", client, "--allow-tools")
    shop = home.project("shop")
    call_once(agents, client, "briefing")
    agents.say(client, "Move the billing database to the new cluster.", *agents.wait_for_tools(client), cwd=shop)
    agents.say(client, "/compact", "--continue", cwd=shop)
    assert "Goal: Move the billing database" in agents.say(client, "go on", "--continue", cwd=shop)


@only_claude_code
@pytest.mark.parametrize("how", ["erased", "off the record"])
def test_claude_codes_fork_of_a_session_that_is_out_has_only_its_own_turns(home, agents, client, how):
    home.memfold("install", client)
    shop = home.project("shop")
    agents.environment["MEMFOLD_OFF"] = "0" if how == "erased" else "1"
    agents.say(client, "My locker code is zq4471.", cwd=shop)
    del agents.environment["MEMFOLD_OFF"]
    (transcript,) = (home.path / ".claude/projects").glob("*/*.jsonl")
    if how == "erased":
        eventually(lambda: home.memfold("scan", "zq4471", cwd=shop).stdout, 60)
        home.memfold("forget", "--session", transcript.stem, cwd=shop)
    agents.say(client, "Add an index.", "--resume", transcript.stem, "--fork-session", cwd=shop)
    eventually(lambda: home.memfold("scan", "Add an index", cwd=shop).stdout, 60)
    assert not home.memfold("scan", "zq4471", cwd=shop).stdout
