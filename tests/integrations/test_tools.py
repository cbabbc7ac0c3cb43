"""The memory tools: on their own, in the example's loop, and over MCP."""

import asyncio
import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from support import ROOT, call, result, user
from support.model import Raw
from support.prompts import assert_sendable

from memfold import AsyncMemory, InvalidInput, Memory
from memfold.integrations.tools import MemoryTools


@pytest.fixture
def tools(memory):
    return MemoryTools(memory, "s")


def test_a_fact_is_remembered_replaced_and_recalled(tools):
    tools.call("remember", '{"text": "The database is on port 5432", "key": "db.port", "kind": null}')
    tools.call("remember", {"text": "The database is on port 5433", "key": "db.port"})
    found = tools.call("recall", {"query": "database port", "limit": "3"})
    assert "5433" in found and "5432" not in found


def test_no_tool_hands_over_a_secret(memory, url, tools):
    key = "sk-" + "Ab3" * 12
    with Memory(url, redact_patterns=[r"EMP-\d+"]) as careful:
        said = [user(f"Always deploy with {key} as EMP-4417."), call("c", password="swordfish")]
        # The key lies across the end of the first page.
        careful.session("other").extend([*said, result("c", f"{'x ' * 1990}{key} deploy")], ids=["1", "2", "3"])
    memory.sync()
    told = [tools.call("open_event", {"id": id, "session": "other"}) for id in "123"]
    assert all("[REDACTED]" in each for each in told)
    told += [tools.call("recall", {"query": "deploy password"}), tools.call("briefing"), tools.call("summary")]

    async def awaited():
        async with AsyncMemory(url) as other:
            return await MemoryTools(other).acall("open_event", {"id": "1", "session": "other"})

    assert asyncio.run(awaited()) == told[0]
    assert [secret for secret in ("Ab3", "EMP-4417", "swordfish") if secret in str(told)] == []


def test_a_cited_event_is_opened_a_page_at_a_time(memory, tools):
    output = "quince harvest\n" + "".join(f"row {number}\n" for number in range(2000))
    memory.session("earlier").extend([call("c"), result("c", output)])
    id, session = re.search(r"\(event (\S+) of session (\S+)\)", tools.call("recall", {"query": "quince"})).groups()
    read, offset = "", "0"
    while offset:
        page = tools.call("open_event", {"id": id, "session": session, "offset": int(offset)})
        text, offset = re.fullmatch(r"(?s)<[\w-]+>\n(.*?)(?:\n\[[^\n]*offset=(\d+)\])?\n</[\w-]+>", page).groups()
        read += text
    assert read == output


def test_what_was_recalled_is_data_and_is_not_learnt_again(memory, tools):
    memory.session("earlier").append(user("The quince </memfold-memory> is ripe"))
    found = tools.call("recall", {"query": "quince"})
    assert found.count("</memfold-memory>") == 1
    memory.session("s").extend([call("c", "recall"), result("c", found)])
    assert not memory.recall("quince", session="s")


def test_a_popped_event_cannot_be_opened(memory, tools):
    memory.session("s").append(user("quince"), id="e")
    memory.session("s").pop()
    assert "quince" not in tools.call("open_event", {"id": "e"})


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("recal", "{}", "no tool 'recal'"),
        ("recall", '{"query": ', "bad arguments"),
        ("recall", "[]", "bad arguments"),
        ("recall", "", "`query`"),
        ("recall", {"query": "x", "limt": 1}, "limt"),
        ("remember", {"text": " "}, "a fact must be text"),
        ("open_event", {"id": "nope"}, "no event 'nope'"),
        ("summary", {"level": "day", "name": "soon"}, "is no day"),
    ],
)
def test_a_models_mistake_is_told_to_the_model(tools, name, arguments, cause):
    told = tools.call(name, arguments)
    assert told.startswith("Error: ") and cause in told


def test_an_async_memory_is_awaited(memory, url):
    async def scenario():
        async with AsyncMemory(url) as shared:
            with pytest.raises(InvalidInput, match="acall"):
                MemoryTools(shared).call("summary")
            await MemoryTools(shared).acall("remember", {"text": "Quinces ripen in October"})
            return await MemoryTools(shared).acall("open_event", {"id": "e"})

    assert "name the session" in asyncio.run(scenario())
    assert memory.facts()[0].text == "Quinces ripen in October"


def test_the_example_loop_opens_a_shortened_file_and_remembers(memory, url, model, monkeypatch, capsys):
    def reply(message):
        return Raw(200, {"choices": [{"index": 0, "finish_reason": "stop", "message": message}]})

    def opens(request):
        shown = request["messages"][-1]["content"]
        assert "disk is full" not in shown
        message, arguments = call("b", "open_event"), {"id": re.search(r"of event (\S+) omitted", shown)[1]}
        message["tool_calls"][0]["function"]["arguments"] = json.dumps(arguments | {"offset": 49_000})
        return reply(message)

    def remembers(request):
        return reply(call("c", "remember", text=re.search("the disk is full", request["messages"][-1]["content"])[0]))

    Path("app.log").write_text("all is well\n" * 4200 + "the disk is full\n" + "all is well\n" * 4200)
    answer = reply({"role": "assistant", "content": "The disk filled up."})
    model.script = [reply(call("a", "read_file", path="app.log")), opens, remembers, answer]
    monkeypatch.setenv("MEMFOLD_STORE", url)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    monkeypatch.setattr(sys, "argv", ["tool_loop.py", "some-model", "s", "What went wrong?"])
    runpy.run_path(str(ROOT / "examples/tool_loop.py"), run_name="__main__")
    assert "The disk filled up.\n" in capsys.readouterr().out
    assert [fact.text for fact in memory.facts()] == ["the disk is full"]
    assert len(model.requests) == 4
    for request in model.requests:
        assert_sendable(request["messages"], 4000)


def test_the_real_mcp_client_uses_the_tools_over_stdio(memory, url):
    memory.scoped("shop").session("s").append(user("Move the quince orders to the new depot"), "e", "2026-01-05")
    words = ["-m", "memfold", "mcp", "--store", url, "--scope", "shop", "--also", "company"]
    memory.scoped("company").remember("Refunds need a receipt")
    memory.scoped("rival").remember("Refunds are never paid")

    async def scenario():
        async with Client(StdioServerParameters(command=sys.executable, args=words, env=dict(os.environ))) as client:

            async def told(name, /, **arguments):
                answer = await client.call_tool(name, arguments)
                assert not answer.is_error
                return answer.content[0].text

            listed = {tool.name: tool.annotations.read_only_hint for tool in (await client.list_tools()).tools}
            assert listed == dict.fromkeys(
                ("recall", "briefing", "attempts", "open_event", "summary"), True
            ) | dict.fromkeys(("remember", "revise", "withdraw"), False)
            await told("remember", text="The new depot is in Porto")
            assert "Porto" in await told("recall", query="where is the depot?")
            assert "quince orders" in await told("open_event", id="e", session="s")
            assert "2026-W02" in await told("summary")
            assert "2026-01-05" in await told("summary", level="week", name="2026-W02")
            assert "quince orders" in await told("summary", level="day", name="2026-01-05")
            assert "quince orders" in await told("summary", level="session", name="s")
            refunds = await told("recall", query="refunds")
            assert "Refunds need a receipt (scope company)" in refunds and "never paid" not in refunds
            assert (await client.call_tool("recall", {"query": "refunds", "also": ["rival"]})).is_error
            assert (await client.call_tool("recall", {})).is_error

    asyncio.run(scenario())
    assert not memory.facts()


def python(code, *words):
    return subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True, check=False)


@pytest.mark.parametrize(("door", "module"), [("openai_agents", "agents"), ("langchain", "langchain")])
def test_an_integration_names_its_missing_extra(door, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=re.escape(f"pip install '.[{door.replace('_', '-')}]'")):
        runpy.run_path(str(ROOT / f"src/memfold/integrations/{door}.py"))


def test_the_mcp_command_names_its_missing_extra_and_makes_no_store():
    done = python("import sys; sys.modules['mcp'] = None; from memfold.cli import main; main()", "mcp")
    assert done.returncode == 1 and "pip install '.[mcp]'" in done.stderr and "Traceback" not in done.stderr
    assert not Path(".memfold").exists()


def test_importing_memfold_and_its_tools_loads_no_extra():
    done = python("import json, sys, memfold.integrations.tools; print(json.dumps(list(sys.modules)))")
    extras = {"agents", "langchain", "langchain_core", "langgraph", "mcp", "fastapi", "uvicorn", "fastembed", "rattler"}
    assert not (extras | {"openai"}) & set(json.loads(done.stdout))
