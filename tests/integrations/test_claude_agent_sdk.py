"""The Claude Agent SDK's session store, with the SDK's own checks and the real Claude Code."""

import asyncio
import json
import os
import subprocess
import sys
import time
from itertools import count
from uuid import uuid4

import pytest
from claude_agent_sdk import (
    ClaudeAgentOptions,
    ClaudeSDKClient,
    fork_session_via_store,
    project_key_for_directory,
    query,
)
from claude_agent_sdk.testing import run_session_store_conformance
from support import run
from support.agents import Agents

from memfold import Memory
from memfold.embedded.server import find_server
from memfold.integrations.claude_agent_sdk import MemfoldSessionStore


def new_key():
    return {"project_key": project_key_for_directory(), "session_id": str(uuid4())}


def chat(key, *texts, parent=None):
    """Entries as Claude Code writes them: the user and the assistant in turn, and notes that repeat each prompt."""
    entries, common = [], {"sessionId": key["session_id"], "timestamp": "2026-03-02T09:00:00.000Z"}
    for index, text in enumerate(texts):
        role = "assistant" if index % 2 else "user"
        entry = {"type": role, "uuid": str(uuid4()), "parentUuid": parent, "message": {"role": role, "content": text}}
        entries += [entry | common] + ([] if index % 2 else [{"type": "last-prompt", "lastPrompt": text} | common])
        parent = entry["uuid"]
    return entries


def append(memory, key, entries):
    """Each call has a new store, as a new process would."""
    asyncio.run(MemfoldSessionStore(memory).append(key, entries))


def load(memory, key):
    return asyncio.run(MemfoldSessionStore(memory).load(key))


def said(memory, key):
    return [event.data["content"] for event in memory.session(key["session_id"]).events()]


def test_it_passes_the_sdks_conformance_suite(memory):
    numbers = count()
    asyncio.run(run_session_store_conformance(lambda: MemfoldSessionStore(memory.scoped(f"s{next(numbers)}"))))


def test_entries_are_learnt_once_though_they_are_sent_again_imported_and_forked(memory, url, tmp_path):
    entries = chat(key := new_key(), "Never deploy on Fridays.", "Understood.")
    append(memory, key, entries)
    append(memory, key, [entry for entry in entries if "uuid" in entry])
    assert load(memory, key) == entries
    (tmp_path / "same.jsonl").write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    run("import", str(tmp_path / "same.jsonl"), "--store", url)
    fork = asyncio.run(fork_session_via_store(MemfoldSessionStore(memory), key["session_id"]))
    assert "Fridays" in json.dumps(load(memory, key | {"session_id": fork.session_id}))
    assert said(memory, key) == ["Never deploy on Fridays.", "Understood."]
    assert [(fact.kind, len(fact.sources)) for fact in memory.facts()] == [("rule", 1)]


def test_what_is_erased_leaves_the_entries_and_their_forks_for_good(memory):
    entries = chat(key := new_key(), "Hello.", "Hi.", "My locker code is zq4471.", "Noted.")
    append(memory, key, entries)
    fork = asyncio.run(fork_session_via_store(MemfoldSessionStore(memory), key["session_id"]))
    memory.forget(session=key["session_id"], event=entries[3]["uuid"])
    assert memory.scan("zq4471") == []
    append(memory, key, entries)
    for each in (key, key | {"session_id": fork.session_id}):
        left = [entry for entry in load(memory, each) if "message" in entry]
        assert "zq4471" not in json.dumps(load(memory, each))
        assert [entry["message"]["content"] for entry in left] == ["Hello.", "Hi.", "Noted."]
        assert left[2]["parentUuid"] == left[1]["uuid"]
    memory.forget(session=key["session_id"])
    assert load(memory, key) is None


def test_a_rewind_of_twenty_steps_leaves_the_views_and_keeps_the_entries(memory):
    entries = chat(key := new_key(), "Hello.", "Hi.", *["Never use tabs.", "Understood."] * 20)
    append(memory, key, entries)
    append(memory, key, instead := chat(key, "Goodbye.", parent=entries[2]["uuid"]))
    assert said(memory, key) == ["Hello.", "Hi.", "Goodbye."]
    assert memory.facts() == []
    assert load(memory, key) == entries + instead


@pytest.mark.parametrize(
    ("error", "again", "wanted"),
    [(True, "yes", ["yes"]), (True, "no", ["yes", "no"]), (False, "yes", ["yes", "Sure?", "yes"])],
)
def test_a_prompt_that_is_sent_again_after_the_models_error_is_learnt_once(memory, error, again, wanted):
    entries = chat(key := new_key(), "yes", "Sure?", again, "Done.", "yes")
    entries[2]["isApiErrorMessage"] = error
    append(memory, key, entries[:3])
    append(memory, key, entries[3:])
    assert said(memory, key) == [*wanted, "Done.", "yes"]
    assert load(memory, key) == entries


def test_a_failed_prompt_that_is_rewound_and_sent_again_is_kept(memory):
    entries = chat(key := new_key(), "Hello.", "Hi.", "yes", "API Error")
    entries[-1]["isApiErrorMessage"] = True
    append(memory, key, entries + chat(key, "yes", parent=entries[2]["uuid"]))
    assert said(memory, key) == ["Hello.", "Hi.", "yes"]


def test_two_hundred_users_at_once_are_told_only_their_own(memory):
    async def visit(number):
        store, key = MemfoldSessionStore(memory.scoped(f"user-{number}")), new_key()
        await store.append(key, chat(key, f"Always call me canary{number}x.", "I will."))
        (hook,) = store.hooks()["UserPromptSubmit"][0].hooks
        return json.dumps(await hook({"session_id": "next", "prompt": "What do you call me?"}, None, None))

    async def everyone():
        return await asyncio.gather(*map(visit, range(200)))

    for number, told in enumerate(asyncio.run(everyone())):
        assert told.count("canary") == told.count(f"canary{number}x") > 0


def test_a_shared_scope_is_told_once(memory):
    memory.scoped("company").remember("Refunds take five days", pinned=True)
    (hook,) = MemfoldSessionStore(memory).hooks(also=["company"], recall=False)["UserPromptSubmit"][0].hooks
    first, second = (asyncio.run(hook({"session_id": "s", "prompt": "How long do refunds take?"})) for _ in range(2))
    assert "five days" in first["hookSpecificOutput"]["additionalContext"]
    assert second == {}


def test_a_session_is_told_where_the_stores_task_stands(memory):
    for task, asked in (("prices", "Compare the prices of five vendors."), ("taxes", "File the quarterly taxes.")):
        asyncio.run(MemfoldSessionStore(memory, task=task).append(key := new_key(), chat(key, asked, "On it.")))
    (hook,) = MemfoldSessionStore(memory, task="prices").hooks(recall=False)["UserPromptSubmit"][0].hooks
    told = json.dumps(asyncio.run(hook({"session_id": "next", "prompt": "Carry on."})))
    assert "five vendors" in told and "quarterly" not in told


def test_an_export_carries_the_entries(memory, url, tmp_path):
    append(memory, key := new_key(), entries := chat(key, "Hello.", "Hi."))
    (tmp_path / "export.jsonl").write_text(run("export", "--store", url).stdout)
    run("import", str(tmp_path / "export.jsonl"), "--store", url, "--scope", "moved")
    assert load(memory.scoped("moved"), key) == entries


@pytest.fixture
def agents(tmp_path, monkeypatch):
    """The SDK hands this process's environment to the client, so that is emptied."""
    with Agents(tmp_path / "home") as agents:
        agents.program = agents.require("claude-code")
        agents.environment["PATH"] += f":{os.path.dirname(find_server())}"
        for name in list(os.environ):
            monkeypatch.delenv(name)
        for name, value in agents.environment.items():
            monkeypatch.setenv(name, value)
        yield agents


@pytest.mark.slow
def test_the_accounts_installed_hooks_pass_nothing_from_one_customer_to_another(memory, agents, tmp_path, request):
    def memfold(*words):
        subprocess.run([sys.executable, "-m", "memfold", *words], check=True, capture_output=True)

    async def turn(customer, prompt):
        store = MemfoldSessionStore(memory.scoped(customer))
        given = ClaudeAgentOptions(cli_path=agents.program, session_store=store, hooks=store.hooks())
        return [message async for message in query(prompt=prompt, options=given)]

    memfold("install", "claude-code")
    request.addfinalizer(lambda: memfold("stop"))
    memfold("remember", "Never touch the audit tables.", "--kind", "rule")
    asyncio.run(turn("customer-7", "Always send my parcels to 7 Elm Road."))
    asyncio.run(turn("customer-8", "Where do my parcels go?"))
    assert "Elm Road" not in json.dumps(agents.requests[-1])
    assert "audit tables" not in (sent := json.dumps(agents.requests)) and "mcp__memfold" not in sent


@pytest.mark.slow
def test_the_real_client_is_briefed_and_resumes_from_the_store_less_what_was_erased(memory, agents):
    def ask(prompt, **options):
        async def turn():
            store = MemfoldSessionStore(memory)
            given = ClaudeAgentOptions(cli_path=agents.program, session_store=store, hooks=store.hooks(), **options)
            return [message async for message in query(prompt=prompt, options=given)][-1].session_id

        return asyncio.run(turn()), json.dumps(agents.requests[-1]["messages"])

    first, _ = ask("Never deploy on Fridays. The staging database is called heron.")
    second, prompt = ask("What is the staging database called?")
    assert "Fridays" in prompt and "heron" in prompt
    ask("My locker code is zq4471.", resume=second)
    fork, prompt = ask("Go on.", resume=second, fork_session=True)
    assert "zq4471" in prompt
    assert len(memory.session(fork).events()) == 2

    (code,) = [match for match in memory.scan("zq4471") if match.kind == "message"]
    memory.forget(session=second, event=code.id)
    memory.forget(session=first)
    assert memory.scan("zq4471") == memory.scan("heron") == []
    _, prompt = ask("And now?", resume=second)
    assert "What is the staging database called?" in prompt
    assert "zq4471" not in prompt and "heron" not in prompt


@pytest.mark.slow
def test_the_real_clients_retry_is_learnt_once(memory, agents):
    async def converse():
        options = ClaudeAgentOptions(cli_path=agents.program, session_store=MemfoldSessionStore(memory))
        async with ClaudeSDKClient(options) as client:
            for reply in ((400, {"type": "invalid_request_error", "message": "No."}), "Sure?", "Done."):
                agents.answer = lambda _, reply=reply: reply
                await client.query("yes")
                messages = [message async for message in client.receive_response()]
        return messages[-1].session_id

    events = memory.session(asyncio.run(converse())).events()
    assert [event.message.text for event in events] == ["yes", "Sure?", "yes", "Done."]


@pytest.mark.slow
@pytest.mark.parametrize("starts_in_it", [False, True])
def test_the_real_clients_tool_loop_rides_out_an_outage(site, agents, starts_in_it):
    steps = [{"name": "Bash", "arguments": {"command": f"echo step-{number}"}} for number in range(3)]
    before = {} if starts_in_it else {1: site.kill, 2: lambda: time.sleep(30)}

    def answer(request):
        if not request.get("tools"):
            return "A title"
        done = json.dumps(request["messages"]).count('"tool_result"')
        before.pop(done, lambda: None)()
        return [*steps, "All done."][done]

    async def turn(store):
        given = ClaudeAgentOptions(cli_path=agents.program, session_store=store, hooks=store.hooks())
        given.allowed_tools, given.session_store_flush = ["Bash"], "eager"
        return [message async for message in query(prompt="Run the steps.", options=given)]

    agents.answer = answer
    if starts_in_it:
        site.kill()
    with Memory(site.url) as memory:
        messages = asyncio.run(turn(MemfoldSessionStore(memory)))
        site.start()
    assert messages[-1].result == "All done." and "mirror_error" not in str(messages)
    logged = [event.message for event in site.events(messages[-1].session_id) if event.kind == "message"]
    shown = [each.results[0].text if each.results else "call" if each.calls else each.text for each in logged]
    assert shown == ["Run the steps.", "call", "step-0", "call", "step-1", "call", "step-2", "All done."]
