"""Each adapter in its real framework, with Redis killed in the middle of a tool loop. No memory is given a buffer."""

import asyncio
import json
import time
from uuid import uuid4

import pytest
from agents import Agent as OpenAIAgent
from agents import Runner
from agents.testing import ModelStep, ScriptedModel, assistant_message
from support import eventually
from support.adapters import LangChain, OpenAIAgents, PydanticAI, PydanticAIWithHistory, serving, track

from memfold import AsyncMemory, Memory, Unavailable
from memfold.integrations.claude_agent_sdk import MemfoldSessionStore
from memfold.integrations.openai_agents import MemfoldSession

CALLS = 3


ADAPTERS = [LangChain, OpenAIAgents, PydanticAI, PydanticAIWithHistory]


class Model:
    """Each turn makes `CALLS` calls and then answers. `before` has what happens before a step, by its number."""

    def __init__(self, before):
        self.before, self.steps = before, 0

    def __call__(self, prompt):
        turn, step = divmod(self.steps, CALLS + 1)
        assert f"Request {turn}." in json.dumps(prompt)
        shown = [json.dumps(prompt).count(json.dumps(track(number))[1:-1]) for number in numbers(turn)[:step]]
        assert shown == [1] * step
        self.before.get(self.steps, lambda: None)()
        self.steps += 1
        return ("track", {"number": numbers(turn)[step]}) if step < CALLS else f"Answer {turn}."


def numbers(turn):
    return [100 * turn + step + 1 for step in range(CALLS)]


def assert_whole(site, turns):
    def said(message):
        if message.calls:
            arguments = message.calls[0].arguments
            return (json.loads(arguments) if isinstance(arguments, str) else arguments)["number"]
        return message.results[0].text if message.results else message.text

    wanted = []
    for turn in range(turns):
        steps = [each for number in numbers(turn) for each in (number, track(number))]
        wanted += [f"Request {turn}.", *steps, f"Answer {turn}."]
    assert [said(event.message) for event in site.events("s", "ann")] == wanted


def converse(adapter, site, model, turns):
    async def run():
        async with serving(adapter, site.url, model) as agent:
            for turn in range(turns):
                await agent.ask("ann", "s", f"Request {turn}.")

    asyncio.run(run())
    assert model.steps == turns * (CALLS + 1)


@pytest.mark.parametrize("seconds", [0, pytest.param(30, marks=pytest.mark.slow)])
@pytest.mark.parametrize("adapter", ADAPTERS)
def test_no_turn_fails_and_the_log_ends_whole(adapter, seconds, site):
    """It goes down in the first turn, stays down for the second, and is back in the third."""
    before = {1: site.kill, 2: lambda: time.sleep(seconds), 9: site.start}
    converse(adapter, site, Model(before), 4)
    assert_whole(site, 4)


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_a_process_that_starts_in_an_outage_loses_no_turn(adapter, site):
    site.kill()
    converse(adapter, site, Model({5: site.start}), 2)
    assert_whole(site, 2)


@pytest.mark.parametrize("adapter", [LangChain, OpenAIAgents])
def test_a_run_that_another_process_paused_goes_on_in_an_outage(adapter, site):
    model = Model({CALLS: site.start})

    async def run():
        async with serving(adapter, site.url, model, pausing=True) as first:
            await first.ask("ann", "s", "Request 0.")
        site.kill()
        async with serving(adapter, site.url, model, pausing=True, saved=first.saved) as second:
            for _ in range(CALLS):
                await second.ask("ann", "s", None)

    asyncio.run(run())
    assert_whole(site, 1)


def test_the_agents_sdk_has_its_history_with_no_filter(site):
    prompts = []

    def step(call):
        prompts.append(json.dumps(call.input))
        return [assistant_message("Noted.", item_id=f"m{len(prompts)}")]

    async def run():
        agent = OpenAIAgent("a", model=ScriptedModel([ModelStep.respond(step)] * 2))
        async with AsyncMemory(site.url) as memory:
            await Runner.run(agent, "My gate is green.", session=MemfoldSession("s", memory))
            site.kill()
            await Runner.run(agent, "And my gate?", session=MemfoldSession("s", memory))
            site.start()

    asyncio.run(run())
    assert "green" in prompts[1]
    assert [event.message.text for event in site.events("s")] == [
        "My gate is green.",
        "Noted.",
        "And my gate?",
        "Noted.",
    ]


@pytest.mark.parametrize("adapter", ADAPTERS)
def test_a_turn_that_failed_at_the_buffers_limit_is_logged_once_when_it_is_sent_again(adapter, site):
    memory, model = adapter.connect(site.url, buffer=0.3, timeout=30), Model({0: lambda: time.sleep(0.4)})

    async def run():
        agent = adapter(memory, model)
        site.kill()
        with pytest.raises(Unavailable, match="outlasted"):
            await agent.ask("ann", "s", "Request 0.")
        site.start()
        eventually(lambda: site.events("s", "ann"))
        model.before, model.steps = {}, 0
        await agent.ask("ann", "s", "Request 0.")
        if closing := memory.close():
            await closing

    asyncio.run(run())
    assert_whole(site, 1)


def test_a_memory_with_no_buffer_keeps_an_adapter_from_waiting(site):
    with Memory(site.url, buffer=0) as memory:
        site.kill()
        with pytest.raises(Unavailable):
            asyncio.run(LangChain(memory, Model({})).ask("ann", "s", "Request 0."))


@pytest.mark.parametrize("restarted", [False, True])
def test_claudes_entries_are_kept_once_though_they_are_sent_again(site, restarted):
    key, entries, parent = {"project_key": "p", "session_id": str(uuid4())}, [], None
    for number, role in enumerate(["user", "assistant"] * 3):
        message = {"role": role, "content": f"Words {number}."}
        entries.append({"type": role, "uuid": str(uuid4()), "parentUuid": parent, "message": message})
        parent = entries[-1]["uuid"]

    def load():
        try:
            return asyncio.run(MemfoldSessionStore(memory).load(key))
        except Unavailable:
            return None

    with Memory(site.url) as memory:
        asyncio.run((store := MemfoldSessionStore(memory)).append(key, entries[:2]))
        site.kill()
        store = MemfoldSessionStore(memory) if restarted else store
        for batch in (entries[2:4], entries[2:]):
            asyncio.run(store.append(key, batch))
        site.start()
        assert eventually(load) == entries
    assert [event.message.text for event in site.events(key["session_id"])] == [f"Words {n}." for n in range(6)]
