"""What a product with many end users needs of each adapter."""

import asyncio
import json
import multiprocessing
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest
from support import assistant, eventually, user
from support.adapters import LangChain, OpenAIAgents, serving
from support.prompts import assert_sendable

from memfold import Memory
from memfold.engine.formats.messages import parse

each_adapter = pytest.mark.parametrize("adapter", [LangChain, OpenAIAgents])


def prompts_of(adapter, url, turns, replies=(), **options):
    """`turns` has a scope, a session and a text each. After its `replies`, the model says "Noted."."""
    prompts, left = [], iter(replies)

    def respond(prompt):
        prompts.append(prompt)
        return next(left, "Noted.")

    async def scenario():
        async with serving(adapter, url, respond, **options) as agent:
            for turn in turns:
                await agent.ask(*turn)

    asyncio.run(scenario())
    return prompts


@pytest.mark.slow
@each_adapter
def test_200_users_at_once_through_one_agent_see_only_their_own(adapter, tmp_path):
    """The worker has its own process. As a thread of this one, it would get little of the interpreter."""
    prompts, store = [], tmp_path / "store"

    def respond(prompt):
        prompts.append(json.dumps(prompt))
        said = parse(prompt[-1]).text
        if code := re.search(r"canary\d+", said):
            return "remember", {"text": f"The voucher is saved{code[0]}"}
        return ("recall", {"query": "voucher"}) if "voucher" in said else "Noted."

    async def visit(agent, number):  # The sessions have the same names for all.
        await agent.ask(f"user{number}", "first", f"I am user{number}. My door code is canary{number}.")
        await agent.ask(f"user{number}", "second", f"I am user{number}. What are my door code and my voucher?")

    async def scenario():
        async with serving(adapter, store, respond) as agent:
            await asyncio.gather(*(visit(agent, number) for number in range(200)))

    with Memory(store) as memory:
        asyncio.run(scenario())
        assert not memory.sessions() and not memory.facts()
    assert len(prompts) == 800
    for prompt in prompts:
        (number,) = set(re.findall(r"(?:user|canary)(\d+)", prompt))
        assert f"canary{number}" in prompt
    assert sum("savedcanary" in json.dumps(json.loads(prompt)[-1]) for prompt in prompts) == 200


@pytest.mark.parametrize("recall", [True, False])
@each_adapter
def test_a_rule_and_a_fact_of_an_earlier_session_are_in_the_first_prompt(adapter, url, memory, recall):
    earlier = [("ada", "old", "Never phone me after six. I live in Lisbon."), ("ada", "old", "Any news?")]
    replies = ["Noted.", "Hello. " * 200 + "The blue kettle went to locker 4471.", "Noted."]
    prompts_of(adapter, url, [*earlier, *[("ada", "old", f"Is crate {n} here?") for n in range(5)]], replies)
    memory.scoped("ada").sync()
    turn = ("ada", "new", "Which locker has my kettle?")
    first, second = prompts_of(adapter, url, [turn], [("track", {"number": 1})], recall=recall)
    assert "after six" in str(first) and "Lisbon" in str(first) and first[-1] == user(turn[2])
    assert second[: len(first)] == first and len(second) == len(first) + 2
    assert ("4471" in str(first)) is recall
    eventually(lambda: memory.stats()["spent_today"].get("recalls") == 7 + recall)  # Counted after the answer.


@each_adapter
def test_also_reaches_the_prompt_and_the_tools_and_is_not_written_to(adapter, url, memory):
    company = memory.scoped("company")
    company.remember("Refunds need a receipt", kind="rule")
    company.session("manual").append(assistant("Descale a kettle with citric acid."), id="page")
    memory.scoped("bob").remember("Bob's kettle is green")
    company.sync()
    replies = [
        ("recall", {"query": "kettle"}),
        ("open_event", {"id": "page", "session": "manual", "scope": "company"}),
        ("recall", {"query": "kettle", "also": ["bob"]}),
        ("remember", {"text": "Ada has hard water"}),
    ]
    prompts = prompts_of(adapter, url, [("ada", "s", "How do I descale my kettle?")], replies, also=["company"])
    assert "need a receipt" in str(prompts[0]) and "citric acid" in str(prompts[0])
    assert "(scope company)" in str(prompts[1][-1]) and "citric acid" in str(prompts[2][-1])
    assert "may not read" in str(prompts[3][-1]) and "green" not in str(prompts)
    assert len(company.facts()) == 1 and "hard water" in str(memory.scoped("ada").facts())


@each_adapter
def test_with_no_worker_the_turn_goes_on_with_what_holds(adapter, url, memory, start_worker, caplog):
    memory.scoped("ada").remember("Never phone after six", kind="rule")
    memory.sync()
    memory.worker.stop()
    prompts = prompts_of(adapter, url, [("ada", "s", "Where is 1?")], [("track", {"number": 1})])
    assert ["after six" in str(prompt) for prompt in prompts] == [True, True]
    assert sum("without recall" in record.message for record in caplog.records) == 1
    start_worker()
    assert memory.stats()["spent_today"]["incomplete_contexts"] == 1


def one_step(adapter, url, text, reply, saved):
    prompts = []

    async def scenario():
        options = {"budget": 400, "pausing": True, "saved": saved}
        async with serving(adapter, url, lambda prompt: prompts.append(prompt) or reply, **options) as agent:
            await agent.ask("many", "s", text)
            return agent.saved

    saved = asyncio.run(scenario())
    return prompts, saved


@pytest.mark.slow
@each_adapter
def test_each_step_in_a_new_process_gives_the_prompts_of_one_long_process(adapter, url, memory, monkeypatch):
    for scope in ("one", "many"):
        memory.scoped(scope).remember("Never phone after six", kind="rule")
        memory.scoped(scope).session("old").append(assistant("The blue kettle went to locker 4471."), "e", "2026-01-05")
    memory.sync()
    texts = ["Where is the kettle?", "And the pan?", "Which locker was it?"]
    # Nothing is long enough to be shortened. That would show its id, which is random and so varies in tokens.
    done = "It left the depot this morning, and the driver expects to be at your door well before the evening."
    turns = [[("track", {"number": 46 * n + 1}), ("track", {"number": 46 * n + 24}), f"{n}: {done}"] for n in range(3)]
    replies = [reply for turn in turns for reply in turn]
    expected = prompts_of(adapter, url, [("one", "s", text) for text in texts], replies, budget=400)

    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))  # Else each process imports the frameworks anew.
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload([__name__])
    found, saved = [], None
    with ProcessPoolExecutor(1, processes, max_tasks_per_child=1) as pool:
        for text, reply in zip([each for first in texts for each in (first, None, None)], replies, strict=True):
            prompts, saved = pool.submit(one_step, adapter, url, text, reply, saved).result()
            assert_sendable(prompts[0], 400)
            found += prompts
    assert found == expected
    assert "4471" in str(found[0]) and user(texts[0]) not in found[-1]  # It recalled, and passed a cut point.


@each_adapter
def test_a_task_is_handed_over_and_a_sub_agents_brief_is_no_rule(adapter, url, memory):
    asked = "Write a report on the prices of five vendors. Never sign up for a trial."
    prompts_of(adapter, url, [("ada", "monday", asked)], task="prices")
    prompts_of(adapter, url, [("ada", "reader", "Read Alder's page. Never write any files.")], parent="monday")
    prompts_of(adapter, url, [("ada", "other", "File the quarterly taxes for us.")], task="taxes")
    memory.scoped("ada").sync()
    (first,) = prompts_of(adapter, url, [("ada", "tuesday", "Carry on.")], task="prices", recall=False)
    assert "five vendors" in str(first) and "Never sign up" in str(first)
    assert "write any files" not in str(first) and "taxes" not in str(first)
