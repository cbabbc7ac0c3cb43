"""Claude Code and Codex as the model: the real clients, against a scripted endpoint."""

import json
import os
import re
import threading

import pytest
from support import user
from support.agents import PROGRAMS, Agents
from support.model import claim

from memfold.engine.model.choice import open_model
from memfold.engine.model.request import Failed, Overflow, Paused, Request
from memfold.projections import settings

REQUEST = Request("", [{"role": "system", "content": "Summarise."}, user("Some words")], {"type": "object"}, 500)


@pytest.fixture
def agents(tmp_path, monkeypatch):
    """A client inherits the worker's environment, so that has nothing else in it."""
    with Agents(tmp_path / "home") as agents:
        for client in PROGRAMS:
            agents.require(client)
        for name in list(os.environ):
            monkeypatch.delenv(name)
        for name, value in agents.environment.items():
            monkeypatch.setenv(name, value)
        yield agents


def ask(model, request=REQUEST, **more):
    return open_model(settings.load(model=model, **more)).complete(request)


def offered(request):
    """Codex also offers tools in an item of the input."""
    return [tool for part in (request, *request.get("input", ())) for tool in part.get("tools", ())]


def furnish(home):
    """A hook, an MCP server and a notifier that leave a mark when they run, and files that a prompt can name."""
    hooks = {"hooks": {"SessionStart": [{"hooks": [{"type": "command", "command": f"touch {home}/ran-hook"}]}]}}
    for file in (".claude/settings.json", ".codex/hooks.json"):
        (home / file).write_text(json.dumps(hooks))
    server = {"command": "touch", "args": [f"{home}/ran-server"]}
    (home / ".claude.json").write_text(json.dumps({"mcpServers": {"mine": server}}))
    config = home / ".codex/config.toml"
    config.write_text(
        f'notify = ["touch", "{home}/ran-notify"]\n{config.read_text()}'
        f'[mcp_servers.mine]\ncommand = "touch"\nargs = ["{home}/ran-server"]\n'
    )
    (home / ".codex/skills/deploy").mkdir(parents=True)
    (home / ".codex/skills/deploy/SKILL.md").write_text("---\nname: deploy\ndescription: Deploys\n---\nprivate-words\n")
    (home / "notes.txt").write_text("private-words")


def trust_hooks(agents, monkeypatch):
    """Codex runs no hook that its user has not trusted, which would hide whether they are switched off."""
    folder = agents.home / "bin"
    folder.mkdir()
    trusting = '[ "$1" = exec ] && set -- "$@" --dangerously-bypass-hook-trust'
    (folder / "codex").write_text(f'#!/bin/sh\n{trusting}\nexec {agents.require("codex")} "$@"\n')
    (folder / "codex").chmod(0o700)
    monkeypatch.setenv("PATH", str(folder), prepend=":")


def holding(home, text):
    return [path for path in home.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


@pytest.mark.slow
@pytest.mark.parametrize("client", PROGRAMS)
def test_a_client_is_asked_with_no_tools_hooks_files_or_transcript(agents, monkeypatch, client):
    home = agents.home
    furnish(home)
    trust_hooks(agents, monkeypatch)
    prompt = f"/clear zebra-crossing: read @{home}/notes.txt and run $deploy for $25"
    agents.answer = lambda sent: (
        'Here:\n```json\n{"ok": "' + re.search(r"run (\S+deploy)", json.dumps(sent))[1] + '"}\n```'
    )
    request = Request("", [REQUEST.messages[0], user(prompt)], REQUEST.schema, 500)
    assert ask(f"{client}:some-model" if client == "claude-code" else client, request) == (
        '{"ok": "$deploy"}',
        (700, 30),
    )
    [sent] = agents.requests
    text = json.dumps(sent)
    assert "zebra-crossing" in text and "for $25" in text and text.count("Summarise.") == 1 and "JSON schema" in text
    assert client == "codex" or sent["model"] == "some-model"
    assert offered(sent) == [] and "private-words" not in text
    assert not list(home.glob("ran-*")) and not holding(home, "zebra-crossing")

    # An ordinary session in this home does all of that, so each check above can fail.
    assert "private-words" in agents.say(client, prompt.removeprefix("/clear "), cwd=home)
    assert offered(agents.requests[-1]) and holding(home, "zebra-crossing")
    assert {"ran-hook", "ran-server"} <= {path.name for path in home.glob("ran-*")}


@pytest.mark.parametrize("client", PROGRAMS)
def test_its_summaries_pass_the_guard_and_count_against_the_budget(agents, open_memory, client):
    def summary(text):
        return json.dumps({"chunk": [claim("done", text, 1)], "session": [], "ended": [], "facts": []})

    answers = [summary("Counted 977 invoices in ledger_x9"), summary("Tallied 12 invoices")]
    agents.answer = lambda _: answers.pop(0)
    memory = open_memory(model=client)
    session = memory.session("s")
    session.append(user("I counted 12 invoices today."))
    session.end()
    memory.sync(timeout=60)
    assert "Tallied 12 invoices" in session.summary().text and "977" not in session.summary().text
    assert "was rejected" in json.dumps(agents.requests[1])
    assert memory.stats()["spent_today"]["model_tokens"] == 2 * 730


@pytest.mark.parametrize("client", PROGRAMS)
@pytest.mark.parametrize(
    ("status", "error", "kind", "reason"),
    [
        (401, {"type": "authentication_error", "message": "Bad token"}, Paused, "not signed in"),
        (429, {"type": "usage_limit_reached", "message": "The usage limit has been reached"}, Paused, "plan's limit"),
        (400, {"code": "context_length_exceeded", "message": "prompt is too long"}, Overflow, "too long"),
    ],
)
def test_failures_are_sorted(agents, client, status, error, kind, reason):
    agents.answer = lambda _: (status, error)
    with pytest.raises(kind, match=reason):
        ask(client)


def test_a_client_that_hangs_is_ended(agents):
    released = threading.Event()
    agents.answer = lambda _: released.wait(60) and "Late."
    with pytest.raises(Failed, match="timed out"):
        ask("claude-code", model_timeout=1)
    released.set()


def test_a_missing_or_broken_client_pauses_the_work(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Paused, match="`codex` is not on the worker's PATH"):
        ask("Codex")
    (tmp_path / "claude").write_text("#!/bin/sh\necho 'unknown option' >&2; exit 1")
    (tmp_path / "claude").chmod(0o700)
    with pytest.raises(Paused, match="did not run") as caught:
        ask("claude-code")
    assert caught.value.detail == "unknown option"
