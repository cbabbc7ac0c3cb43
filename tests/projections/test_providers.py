"""Long tool loops make no context that a provider's types or documented rules refuse."""

import asyncio
import json
from pathlib import Path

import pytest
from agents import Agent, RunConfig, Runner, function_tool
from agents.testing import ModelStep, ScriptedModel
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from openai.types.responses import ResponseOutputItem
from pydantic import TypeAdapter
from support import user
from support.providers import PROVIDERS, QUESTIONS, Anthropic, Refused, Responses, output, play
from support.sweeps import quick_first

from memfold import AsyncMemory, Memory
from memfold.engine.formats.messages import cost
from memfold.integrations.langchain import MemfoldMiddleware
from memfold.integrations.openai_agents import MemfoldSession

REFUSED = json.loads((Path(__file__).parent / "refused_contexts.json").read_text())
LEAST_KEPT = 0.7


def share(kept):
    return sum(kept) / len(kept)


@pytest.fixture
def memory(memory):
    memory.session("past").extend([user("The parcel for Halvorsen holds boiler parts."), user("The van leaves at 9.")])
    memory.sync()
    return memory


@pytest.mark.parametrize("queries", quick_first([True, False]))
@pytest.mark.parametrize("form", quick_first(PROVIDERS, 2))
def test_no_context_of_a_tool_loop_is_refused_and_most_keep_the_latest_thinking(memory, form, queries):
    kept = []
    for budget in (300, 1000, 2000, 4000, 8000, 16_000):
        provider = PROVIDERS[form](budget + queries)
        for step, (request, latest) in enumerate(play(provider, memory.session(str(budget)), 40, budget, queries)):
            provider.check(request)
            assert sum(map(cost, request)) <= budget
            if latest and budget >= 4000:
                kept.append(latest in json.dumps(request))
            if queries and step % 15 == 14:
                memory.remember(f"Never load van {budget + step} on Sundays", kind="rule")
    assert share(kept) >= LEAST_KEPT


@pytest.mark.parametrize("form", PROVIDERS)
def test_a_trimmed_stream_and_a_new_process_give_valid_contexts(open_memory, url, form):
    memory, provider = open_memory(stream_events=40), PROVIDERS[form](1)
    for request, _ in play(provider, memory.session("s"), 50, 8000):
        provider.check(request)
        with Memory(url) as other:
            provider.check(other.session("s").context(8000).messages)


@pytest.mark.parametrize("case", REFUSED, ids=lambda case: f"{case['form']}: {case['reason']}")
def test_the_checkers_refuse_contexts_of_the_first_release(case):
    with pytest.raises(Refused, match=case["reason"]):
        PROVIDERS[case["form"]]().check(case["messages"])


@pytest.mark.parametrize("kind", sorted(set(Responses.kinds)))
def test_an_unanswered_call_gets_a_result_of_its_own_type(memory, kind):
    call, _ = Responses().call(kind, "id")
    memory.session("s").extend([user("Go"), call, user("Stop")])
    request = memory.session("s").context(4000).messages
    Responses().check(request)
    assert call in request


def test_an_unknown_field_is_whole_or_absent(memory):
    for size in (2000, 20_000):
        session, seal = memory.session(str(size)), "x7" * (size // 2)
        session.extend([user("Hi"), {"role": "assistant", "content": "Well. " * 300, "vendor_seal": seal}])
        for _ in range(8):
            for budget in (500, 3000, 40_000):
                assert {each.get("vendor_seal", seal) for each in session.context(budget).messages} == {seal}
            session.append(user("And then? " * 100))


def test_thinking_is_dropped_once_the_system_prompt_or_the_budget_changes_what_precedes_it(memory):
    provider, session = Anthropic(3), memory.session("s")
    *_, (request, _) = play(provider, session, 6, 30_000)
    assert "signature" in json.dumps(request)
    provider.check(session.context(700).messages)
    session.append({"role": "system", "content": "You track letters."})
    changed = session.context(30_000).messages
    provider.check(changed)
    assert "signature" not in json.dumps(changed)


def test_thinking_after_more_queries_than_are_logged_is_not_sent_back_after_another_note(memory):
    provider, session = Anthropic(), memory.session("s")
    session.append(user("Hello"))
    for query in [*(f"van {number}" for number in range(10)), "Halvorsen"]:
        request = session.context(4000, query=query).messages
    session.extend(provider.reply(request, 1)[0])
    provider.check(session.context(4000).messages)


@pytest.mark.parametrize("budget", [1000, 4000])
def test_through_the_agents_sdk(memory, url, budget):
    provider, kept, items = Responses(budget), [], TypeAdapter(list[ResponseOutputItem])
    provider.kinds, provider.latest = ["function"], None

    @function_tool
    async def track(number: int, note: str) -> str:
        return output(provider.rng)

    def respond(call):
        provider.check(call.input)
        if call.input[-1].get("type") == "function_call_output":
            kept.append(provider.latest in json.dumps(call.input))
        return items.validate_python(provider.reply(call.input, provider.rng.choices([0, 1, 3], [1, 8, 1])[0])[0])

    async def scenario():
        agent = Agent(name="a", tools=[track], model=ScriptedModel([ModelStep.respond(respond)] * 500))
        async with AsyncMemory(url, timeout=20) as shared:
            session = MemfoldSession("s", shared)
            config = RunConfig(call_model_input_filter=session.input_filter(budget))
            while len(kept) < 50:
                question = [provider.question(QUESTIONS[0], image=provider.rng.random() < 0.5)]
                await Runner.run(agent, question, session=session, run_config=config, max_turns=200)

    asyncio.run(scenario())
    assert share(kept) >= (LEAST_KEPT if budget >= 4000 else 0.1)


def as_anthropic(message):
    """A LangChain message as its Anthropic client sends it: calls that its blocks lack are added to them."""
    if message.type == "tool":
        result = {"type": "tool_result", "tool_use_id": message.tool_call_id, "content": message.content}
        return [{"role": "user", "content": [result]}]
    if message.type != "ai":
        return [{"role": "user", "content": message.content}]
    blocks = message.content if isinstance(message.content, list) else [{"type": "text", "text": message.content}]
    blocks = [block for block in blocks if block["type"] != "tool_use" and block.get("text") != ""]
    uses = [{"type": "tool_use", "id": c["id"], "name": c["name"], "input": c["args"]} for c in message.tool_calls]
    return [{"role": "assistant", "content": blocks + uses}]


def from_anthropic(said):
    blocks = said[0]["content"]
    uses = [block for block in blocks if block["type"] == "tool_use"]
    return AIMessage(blocks, tool_calls=[{"id": use["id"], "name": use["name"], "args": use["input"]} for use in uses])


def as_responses(message):
    """As LangChain's OpenAI client sends it: each block is an item, and calls that they lack follow with no id."""
    if message.type == "tool":
        return [{"type": "function_call_output", "call_id": message.tool_call_id, "output": message.content}]
    if message.type != "ai":
        return [{"role": "user", "content": message.content}]
    items = []
    for block in message.content if isinstance(message.content, list) else [{"type": "text", "text": message.content}]:
        if block["type"] != "text":
            items.append(block)
        elif "id" in block:
            text = [{"type": "output_text", "text": block["text"], "annotations": []}]
            said = {"type": "message", "role": "assistant", "status": "completed", "content": text}
            items.append(said | {"id": block["id"]})
        elif block["text"]:
            items.append({"role": "assistant", "content": block["text"]})
    return items + [
        {"type": "function_call", "call_id": call["id"], "name": call["name"], "arguments": json.dumps(call["args"])}
        for call in message.tool_calls
        if all(item.get("call_id") != call["id"] for item in items)
    ]


def from_responses(said):
    blocks = [
        {"type": "text", "text": item["content"][0]["text"], "id": item["id"]} if item["type"] == "message" else item
        for item in said
    ]
    made = [item for item in said if item["type"] == "function_call"]
    calls = [{"id": call["call_id"], "name": call["name"], "args": json.loads(call["arguments"])} for call in made]
    return AIMessage(blocks, tool_calls=calls)


CLIENTS = {"anthropic": (as_anthropic, from_anthropic), "responses": (as_responses, from_responses)}


@pytest.mark.parametrize("budget", [1000, 4000])
@pytest.mark.parametrize("form", CLIENTS)
def test_through_langchain(memory, form, budget):
    provider, kept, (sent, received) = PROVIDERS[form](budget), [], CLIENTS[form]
    provider.kinds = ["function"]

    def track(number: int, note: str) -> str:
        """Where a parcel is."""
        return output(provider.rng)

    class Model(BaseChatModel):
        _llm_type = "stand-in"

        def bind_tools(self, tools, **_):
            return self

        def _generate(self, messages, *_, **__):
            request = [item for message in messages for item in sent(message)]
            provider.check(request)
            if messages[-1].type == "tool":
                kept.append(provider.latest in json.dumps(request))
            said, _ = provider.reply(request, provider.rng.choices([0, 1, 3], [1, 8, 1])[0])
            return ChatResult(generations=[ChatGeneration(message=received(said))])

    agent = create_agent(Model(), [track], middleware=[MemfoldMiddleware(memory, budget)], checkpointer=InMemorySaver())
    while len(kept) < 50:
        agent.invoke({"messages": [user(QUESTIONS[0])]}, {"configurable": {"thread_id": "t"}, "recursion_limit": 500})
    assert share(kept) >= (LEAST_KEPT if budget >= 4000 else 0.1)
