"""Branches, sub-agents, failures and rewinds in the real Claude Code and Codex, judged by what their model is sent."""

import json
import subprocess
from itertools import count

import pytest
from support import eventually
from support.agents import PROGRAMS, Agents
from support.coding_agents import Home

from memfold import Memory
from memfold.embedded.projects import project_scope

pytestmark = pytest.mark.slow

RULE = "Never touch the audit tables."


class Developer:
    """Has memfold installed in one client, and a repository."""

    def __init__(self, client, home, agents):
        self.client, self.home, self.agents, self.shop = client, home, agents, home.path / "shop"
        agents.require(client)
        agents.environment["PATH"] += f":{home.environment['PATH']}"
        home.run("git", "init", "-q", "-b", "main", self.shop)
        self.git("-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--allow-empty", "-m", "Start")
        home.memfold("install", client)
        home.memfold("remember", RULE, "--kind", "rule", cwd=self.shop)

    def git(self, *words):
        self.home.run("git", *words, cwd=self.shop)

    def say(self, text, *words, answers=()):
        """The model gives those answers to the requests that have the text, and then "Noted."."""
        left = list(answers)
        self.agents.answer = lambda request: left.pop(0) if left and text in json.dumps(request) else "Noted."
        own = ["-m", "scripted"] if self.client == "codex" else ["--allowedTools", "Bash,Agent,Task"]
        return self.agents.say(self.client, text, *own, *words, cwd=self.shop)

    def logged(self):
        """Each session's prompts."""
        with Memory(self.home.store, scope=project_scope(self.shop)) as memory:
            events = {each.id: memory.session(each.id).events() for each in memory.sessions()}
        return {id: [e.message.text for e in found if e.message.role == "user"] for id, found in events.items()}


@pytest.fixture(params=PROGRAMS)
def developer(request, tmp_path, monkeypatch):
    home = Home(tmp_path / "home")
    monkeypatch.setenv("HOME", str(home.path))
    monkeypatch.setenv("PATH", home.environment["PATH"], prepend=":")
    request.addfinalizer(home.close)
    with Agents(home.path) as agents:
        yield Developer(request.param, home, agents)


def test_a_session_is_handed_its_own_branchs_work_and_a_resume_repeats_none_of_it(developer):
    review = "Two things need work.\n\n## Issues\n- The coupon total can go negative\n- Expiry ignores time zones"
    developer.git("checkout", "-b", "coupons")
    developer.say("Review the coupon code on this branch.", answers=[review])
    developer.git("checkout", "-b", "search", "main")
    assert "coupon" not in developer.say("Rank the product search by sales.").lower()
    developer.git("checkout", "coupons")
    sent = developer.say("Go on.")
    assert "Review the coupon code" in sent and "Expiry ignores time zones" in sent and "product search" not in sent
    if developer.client == "codex":
        developer.say("resume", "--last", "And then?")
    else:
        developer.say("And then?", "--continue")
    last = json.dumps(developer.agents.requests[-1])
    assert "And then?" in last and (last.count(RULE), last.count("Expiry ignores time zones")) == (1, 1)


def test_a_subagent_is_told_the_rules(developer):
    brief = "Drop the unused tables."
    if developer.client == "codex":
        spawn = {"namespace": "multi_agent_v1", "name": "spawn_agent", "arguments": {"message": brief}}
        calls = [spawn, {"name": "exec_command", "arguments": {"cmd": "sleep 8"}}]
    else:
        arguments = {"description": "Drop", "prompt": brief, "subagent_type": "general-purpose"}
        calls = [{"name": "Agent", "arguments": arguments}]
    developer.say("Have the database tidied.", answers=calls)
    sent = [json.dumps(each.get("messages") or each["input"]) for each in developer.agents.requests]
    of_subagent = [text for text in sent if brief in text and "Have the database tidied." not in text]
    assert of_subagent and of_subagent[0].count(RULE) == 1


@pytest.mark.parametrize("developer", ["claude-code"], indirect=True)
def test_after_a_failure_that_is_known_the_agent_is_told_what_worked(developer):
    script = developer.shop / "migrate"
    script.write_text('#!/bin/sh\n[ "$2" = --local ] || { echo "Error: no database is set" >&2; exit 1; }\n')
    script.chmod(0o700)
    fails, works = ({"name": "Bash", "arguments": {"command": f"./migrate up{end}"}} for end in ("", " --local"))
    assert "What worked instead" not in developer.say("Run the migrations.", answers=[fails, works])
    developer.say("Migrate once more.", answers=[fails])
    before, after = (json.dumps(each["messages"]) for each in developer.agents.requests[-2:])
    assert "--local" not in before and "What worked instead: `./migrate up --local`" in after


def rewind_codex(developer, first, rewound, instead):
    """As its terminal program does, through the app server."""
    words, numbers = [developer.agents.require("codex"), "app-server"], count(1)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(words, env=developer.agents.environment, cwd=developer.shop, **pipes) as server:

        def ask(method, **params):
            print(json.dumps({"id": (id := next(numbers)), "method": method, "params": params}), file=server.stdin)
            server.stdin.flush()
            return next(reply for reply in map(json.loads, server.stdout) if reply.get("id") == id)["result"]

        def turn(text):
            started = ask("turn/start", threadId=thread, input=[{"type": "text", "text": text}])
            next(line for line in server.stdout if json.loads(line).get("method") == "turn/completed")
            return started["turn"]["id"]

        ask("initialize", clientInfo={"name": "test", "version": "1"}, capabilities={"experimentalApi": True})
        thread = ask("thread/start", historyMode="paginated", config={"bypass_hook_trust": True})["thread"]["id"]
        turn(first)
        ask("thread/revert", threadId=thread, beforeTurnId=turn(rewound))
        turn(instead)


def rewind_claude_code(developer, first, rewound, instead):
    developer.say(first)
    (transcript,) = (developer.home.path / ".claude/projects").glob("*/*.jsonl")
    reply = [row for row in map(json.loads, transcript.read_text().splitlines()) if row["type"] == "assistant"][-1]
    developer.say(rewound, "--continue")
    eventually(lambda: [*developer.logged().values()] == [[first, rewound]], 60)
    developer.say(instead, "--resume", transcript.stem, "--resume-session-at", reply["uuid"])


def test_what_is_rewound_reaches_no_later_session(developer):
    first, instead = "Move the billing database.", "Start with the invoices."
    rewind = rewind_codex if developer.client == "codex" else rewind_claude_code
    rewind(developer, first, "Always use MongoDB for new tables.", instead)
    eventually(lambda: [*developer.logged().values()] == [[first, instead]], 60)
    sent = developer.say("Go on.")
    assert instead in sent and "MongoDB" not in sent
