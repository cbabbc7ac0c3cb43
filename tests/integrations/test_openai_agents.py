import asyncio
import json
import random
import re
from itertools import count

import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    RunConfig,
    Runner,
    SQLiteSession,
    UserError,
    function_tool,
    output_guardrail,
)
from agents.memory import Session
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from support import assistant, text_of, user
from support.prompts import assert_sendable, report

from memfold import AsyncMemory, BudgetTooSmall, InvalidInput
from memfold.integrations.openai_agents import MemfoldSession, memory_tools

INSTRUCTIONS = "You track parcels for a depot. " * 10
NUMBERS = count()


@pytest.fixture
def in_session(url, memory):
    def run(scenario, **options):
        async def opened():
            async with AsyncMemory(url, timeout=20) as shared:
                return await scenario(MemfoldSession("s", shared, **options))

        return asyncio.run(opened())

    return run


@function_tool
async def track(number: int) -> str:
    return report(number)


def says(text):
    return [assistant_message(text, item_id=f"msg_{next(NUMBERS)}")]


def calls(name, **arguments):
    return [function_call(name, arguments, call_id=f"call_{next(NUMBERS)}")]


def bounded(session, budget=1500):
    return {"session": session, "run_config": RunConfig(call_model_input_filter=session.input_filter(budget))}


async def run_agent(agent, request, streamed, **options):
    if not streamed:
        return await Runner.run(agent, request, **options)
    result = Runner.run_streamed(agent, request, **options)
    async for _ in result.stream_events():
        pass
    return result


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_it_agrees_with_sqlite_session_under_random_operations(in_session, memory, seed):
    rng = random.Random(seed)
    items = [
        user("yes"),
        user("키 sk-abcdefghijklmnopqrstuvwxyz123456 \0 \ud83d"),
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "c", "output": "long " * 5000},
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": None},
        {"role": "assistant", "content": [{"type": "output_text", "text": "ok", "logprobs": [0.1, 1.0]}]},
    ]

    async def scenario(session):
        assert isinstance(session, Session)
        reference = SQLiteSession("s")
        for _ in range(70):
            name = rng.choices(["add_items", "get_items", "pop_item", "clear_session"], [8, 6, 5, 1])[0]
            arguments = {
                "add_items": [rng.choices(items, k=rng.randrange(4))],
                "get_items": [rng.choice([None, 0, 1, 3, 100])],
            }.get(name, [])
            assert await getattr(session, name)(*arguments) == await getattr(reference, name)(*arguments)
            if rng.random() < 0.15:
                memory.session("s").record("observation", "not one of the runner's items")
        assert await session.get_items() == await reference.get_items()
        reference.close()

    in_session(scenario)


def test_what_is_popped_or_cleared_leaves_the_context_and_the_views(in_session, memory):
    async def scenario(session):
        await session.add_items([user("Ship it to Lisbon"), user("Remember that the code is zebra-77")])
        memory.session("s").record("artifact", {"path": "label.pdf"})
        assert memory.facts(kind="fact") and memory.recall("zebra")
        await session.pop_item()
        shown = text_of(memory.session("s").context())
        assert "zebra" not in shown and "Lisbon" in shown and "label.pdf" in shown
        assert not memory.facts(kind="fact") and not memory.recall("zebra")
        await session.clear_session()
        assert not memory.session("s").context().messages and not memory.recall("Lisbon")

    in_session(scenario)


def test_a_rewind_of_20_steps_is_one_operation_and_keeps_records(in_session, memory):
    async def scenario(session):
        await session.add_items([user(f"step {number}") for number in range(11)])
        memory.session("s").record("artifact", {"path": "label.pdf"}, meta={"ticket": 1})
        await session.add_items([assistant(f"step {number}") for number in range(10)])
        await session.rewind(20)

    in_session(scenario)
    kept, record = memory.session("s").events()
    assert (kept.data, record.data, record.meta) == (user("step 0"), {"path": "label.pdf"}, {"ticket": 1})
    assert memory.worker.shard.archive.last_removal() == 1


def test_the_sessions_settings_limit_what_is_read(in_session):
    async def scenario(session):
        await session.add_items([user("a"), assistant("b"), user("c")])
        assert await session.get_items() == [assistant("b"), user("c")]
        assert len(await session.get_items(3)) == 3

    in_session(scenario, session_settings={"limit": 2})


@pytest.mark.parametrize("streamed", [False, True])
def test_the_runner_sends_and_stores_what_it_would_with_sqlite_session(in_session, streamed):
    script = [calls("track", number=1) + calls("track", number=2), says("Both left."), says("Yes?"), says("Fine.")]

    async def converse(**options):
        model = ScriptedModel(script)
        for request in ("Where are 1 and 2?", "yes", [user("yes"), user("and thanks")]):
            await run_agent(Agent("a", model=model, tools=[track]), request, streamed, **options)
        return [call.input for call in model.calls], await options["session"].get_items()

    async def scenario(session):
        reference = SQLiteSession("s")
        assert await converse(**bounded(session)) == await converse(session=reference)
        reference.close()

    in_session(scenario)


def test_a_streamed_run_that_reorders_its_history_stores_only_its_own_items(in_session):
    async def scenario(session):
        await session.add_items(history := [user("a"), assistant("b")])
        options, model = bounded(session), ScriptedModel([says("d")])
        options["run_config"].session_input_callback = lambda old, new: old[::-1] + new
        await run_agent(Agent("a", model=model), "c", True, **options)
        assert model.last_call.input[-1] == user("c")
        assert (await session.get_items())[:-1] == [*history, user("c")]

    in_session(scenario)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("guarded", [False, True])
def test_an_approved_call_reaches_the_model_with_its_result(in_session, streamed, guarded):
    @function_tool(needs_approval=True)
    def refund() -> str:
        return "refund R-9 is paid"

    @output_guardrail
    def passes(*_):
        return GuardrailFunctionOutput(None, False)

    async def scenario(session):
        model = ScriptedModel([calls("refund"), says("Paid.")])
        agent = Agent("a", model=model, tools=[refund], output_guardrails=[passes] * guarded)
        state = (await run_agent(agent, "Refund me", streamed, **bounded(session))).to_state()
        state.approve(state.get_interruptions()[0])
        await run_agent(agent, state, streamed, **bounded(MemfoldSession("s", session._memory)))
        items = await session.get_items()
        assert [item.get("type") for item in items] == [None, "function_call", "function_call_output", "message"]
        assert model.last_call.input == items[:3]

    in_session(scenario)


@pytest.mark.slow
def test_2000_steps_never_go_over_budget_or_orphan_a_result(in_session):
    steps, newest = count(1), "Never reroute parcels through Oslo."

    def respond(call):
        nonlocal newest
        assert_sendable([{"role": "system", "content": call.system_instructions}, *call.input], 1500)
        assert "through Oslo" in json.dumps(call.input) and newest in json.dumps(call.input[-1])
        if (step := next(steps)) % 20 == 0:
            newest = f"Go on from {step}."
            return says("All are on their way.")
        newest = f"P-{step} "
        return calls("track", number=step + 1) * (step % 7 == 0) + calls("track", number=step)

    async def scenario(session):
        for turn in range(100):
            agent = Agent("a", instructions=INSTRUCTIONS, tools=[track])
            agent.model = ScriptedModel([ModelStep.respond(respond)] * 20)
            await run_agent(agent, newest, turn % 10 == 5, max_turns=20, **bounded(session))
        return await session.get_items(10**6)

    items = in_session(scenario, session_settings={"limit": 4})
    assert next(steps) == 2001
    assert sum(item.get("role") == "user" for item in items) == 100


@pytest.mark.parametrize("streamed", [False, True])
def test_the_agent_opens_an_input_that_was_too_long_for_its_prompt(in_session, streamed):
    request = "Find the word. " + "filler " * 500 + "The word is quince. " + "filler " * 5000

    def opens(call):
        assert_sendable(call.input, 1500)
        assert "quince" not in json.dumps(call.input)
        return calls("open_event", id=re.search(r"of event (\S+) omitted", json.dumps(call.input))[1])

    async def scenario(session):
        model = ScriptedModel([ModelStep.respond(opens), says("Quince.")])
        await run_agent(Agent("a", model=model, tools=session.tools()), request, streamed, **bounded(session))
        items = await session.get_items()
        assert items[0] == user(request) and len(items) == 4
        assert "The word is quince" in items[2]["output"]

    in_session(scenario)


def test_wrong_use_is_named(in_session, memory):
    with pytest.raises(InvalidInput, match="takes an AsyncMemory"):
        MemfoldSession("s", memory)

    async def scenario(session):
        agent = Agent("a", instructions=INSTRUCTIONS, model=ScriptedModel([says("hi")]))
        with pytest.raises(InvalidInput, match="budget"):
            session.input_filter(0)
        with pytest.raises(InvalidInput, match="pass it to the runner"):
            await Runner.run(agent, "hi", run_config=bounded(session)["run_config"])
        recalling = Agent("a", model=ScriptedModel([calls("recall", query="hi")]), tools=memory_tools())
        with pytest.raises(UserError, match="needs RunConfig"):
            await Runner.run(recalling, "hi")
        with pytest.raises(BudgetTooSmall, match="system prompt"):
            await Runner.run(agent, "hi", **bounded(session, 20))

    in_session(scenario)


@pytest.mark.parametrize("role", ["system", "developer"])
def test_a_later_instruction_stays_where_it_stood_and_replaces_none(in_session, role):
    async def scenario(session):
        model = ScriptedModel([says("Hello."), says("No.")])
        for text in ("Never issue refunds.", "It is 10:00."):
            await Runner.run(
                Agent("a", model=model), [{"role": role, "content": text}, user("Hi.")], **bounded(session)
            )
        items = await session.get_items()
        assert model.last_call.input == items[:-1] and items[3] == {"role": role, "content": "It is 10:00."}

    in_session(scenario)


def own(items):
    return [item for item in items if not str(item.get("content")).startswith("<memfold-memory>")]


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("approval", [None, "of the agent", "of its tool"])
def test_an_agent_that_runs_as_a_tool_is_sent_what_it_would_be_without_memfold(in_session, streamed, approval):
    request = "Where is 1?"
    outer_script = [calls("ask", input=request), calls("ask", input="And 2?"), says("Both left."), says("Bye.")]
    inner_script = [calls("track", number=1), says("1 left."), calls("track", number=2), says("2 left.")]

    @function_tool(name_override="track", needs_approval=approval == "of its tool")
    def tracks(number: int) -> str:
        return report(number)

    async def converse(options):
        outer, inner = ScriptedModel(outer_script), ScriptedModel(inner_script)
        ask = Agent("finder", model=inner, tools=[tracks]).as_tool("ask", "", needs_approval=approval == "of the agent")
        agent = Agent("a", model=outer, tools=[ask])
        for text in (request, "Thanks."):
            result = await run_agent(agent, text, streamed, **options())
            while result.interruptions:
                (state := result.to_state()).approve(result.interruptions[0])
                result = await run_agent(agent, state, streamed, **options())
        return [own(call.input) for call in (*outer.calls, *inner.calls)], await options()["session"].get_items()

    async def scenario(session):
        reference = SQLiteSession("s")
        expected = await converse(lambda: {"session": reference})
        assert await converse(lambda: bounded(MemfoldSession("s", session._memory), 20_000)) == expected
        reference.close()

    in_session(scenario)


def test_parallel_sub_agents_have_the_rules_and_their_own_bounded_sessions(in_session, memory):
    memory.remember("Never reroute parcels through Oslo.", kind="rule")
    memory.sync()

    def respond(call):
        assert_sendable(call.input, 1500)
        brief, *steps = own(call.input)
        assert "through Oslo" in str(call.input) and "Find both" not in str(own(call.input))
        if not steps:
            return calls("track", number=int(brief["content"].split()[1][:-1]))
        if cut := len(steps) == 2 and re.search(r"of event (\S+) omitted", str(steps)):
            return calls("open_event", id=cut[1])
        assert "Error" not in steps[-1]["output"]
        return says(f"{brief['content'][5:8]} It left.")

    async def scenario(session):
        finder = Agent("finder", model=ScriptedModel([ModelStep.respond(respond)] * 5), tools=[track, *memory_tools()])
        briefs = [calls("ask", input=f"Find {number}. Never write any files.")[0] for number in (11, 97)]
        agent = Agent("a", model=ScriptedModel([briefs, says("Done.")]), tools=[finder.as_tool("ask", "")])
        await Runner.run(agent, "Find both.", **bounded(session))

    in_session(scenario)
    logs = [memory.session(each.id).events() for each in memory.sessions() if each.id.startswith("s/finder-")]
    assert sorted((log[-1].data["content"], len(log)) for log in logs) == [("11. It left.", 4), ("97. It left.", 6)]
    assert "write any files" not in str(memory.facts())


@pytest.mark.parametrize("streamed", [False, True])
def test_a_handoff_and_media_are_sent_as_without_memfold(in_session, memory, streamed):
    first, second = [calls("transfer_to_b")], [calls("track", number=1), says("It left.")]
    media = [{"type": "input_file", "file_url": "https://example.com/a.pdf"}, {"type": "input_image", "file_id": "f"}]

    async def converse(**options):
        model = ScriptedModel([*first, *second])
        agent = Agent("a", model=model, handoffs=[Agent("b", model=model, tools=[track])])
        await run_agent(agent, [user(media)], streamed, **options)
        return [own(call.input) for call in model.calls]

    async def scenario(session):
        assert await converse(**bounded(session, 20_000)) == await converse()

    in_session(scenario)
    assert len(memory.sessions()) == 1
