"""Moving in from the Agents SDK's own sessions, and from mem0."""

import asyncio
import json

import pytest
from agents import Agent, RunConfig, Runner, SQLiteSession, function_tool
from agents.extensions.memory import RedisSession
from agents.testing import ScriptedModel, assistant_message, function_call
from support import assistant, run, user

from memfold import AsyncMemory, Conflict, InvalidInput
from memfold.integrations.moving import move_session
from memfold.integrations.openai_agents import MemfoldSession


@function_tool
async def track(number: int) -> str:
    return f"Parcel {number} is in Tromsø"


@pytest.fixture(params=["sqlite", "redis"])
def moving(request, url, open_memory, tmp_path):
    """Runs a scenario with a source of the SDK's. Redis forgets ids early, so the archive must know them."""
    open_memory(dedup_window=10)

    def play(scenario, **options):
        async def opened():
            if request.param == "sqlite":
                source = SQLiteSession("s", tmp_path / "old.db", **options)
            else:
                source = RedisSession.from_url("s", url=url, **options)
            async with AsyncMemory(url, timeout=20, dedup_window=10) as memory:
                await scenario(source, memory)
            if closing := source.close():
                await closing

        asyncio.run(opened())

    return play


def test_a_moved_session_carries_on_with_the_same_items(moving):
    async def scenario(source, memory):
        steps = [[function_call("track", {"number": 7}, call_id="c1")]]
        steps += [[assistant_message(text, item_id=f"m{n}")] for n, text in enumerate(["Up north.", "Friday."])]
        agent, prompts = Agent("depot", model=ScriptedModel(steps), tools=[track]), []
        await source.add_items([{"role": "system", "content": "Be brief."}])
        await Runner.run(agent, "Where is parcel 7?", session=source)
        before = await source.get_items()
        assert [await move_session(source, memory) for _ in range(2)] == [5, 0]
        session = MemfoldSession("s", memory)
        assert await session.get_items() == before == await source.get_items()

        def seen(call):
            prompts.append(call.model_data.input)
            return call.model_data

        await Runner.run(agent, "When?", session=session, run_config=RunConfig(call_model_input_filter=seen))
        assert prompts == [[*before, user("When?")]]
        assert await move_session(source, memory) == 0
        assert len(await session.get_items()) == 7

    moving(scenario)


def test_a_source_that_has_grown_adds_the_rest_whatever_its_limit(moving):
    async def scenario(source, memory):
        items = [user("yes"), assistant("ok")] * 270
        await source.add_items(items[:510])
        assert await move_session(source, memory) == 510
        await source.add_items(items[510:])
        assert [await move_session(source, memory) for _ in range(2)] == [30, 0]
        assert await MemfoldSession("s", memory).get_items() == items

    moving(scenario, session_settings={"limit": 3})


def test_what_was_popped_or_erased_stays_out(moving):
    async def scenario(source, memory):
        await source.add_items([user("one"), user("two"), user("three")])
        await move_session(source, memory)
        session = MemfoldSession("s", memory)
        await session.pop_item()
        await memory.forget(session="s", event="moved-1")
        assert await move_session(source, memory) == 0
        assert await session.get_items() == [user("two")]
        await memory.forget(session="s")
        assert await move_session(source, memory) == 0

    moving(scenario)


def test_a_rewritten_source_or_a_bad_item_is_named_and_adds_nothing(moving):
    async def scenario(source, memory):
        await source.add_items([user("one"), user("two")])
        await move_session(source, memory)
        await source.pop_item()
        await source.add_items([user("other"), user("more")])
        with pytest.raises(Conflict, match="item 2 of 's'"):
            await move_session(source, memory)
        assert await MemfoldSession("s", memory).get_items() == [user("one"), user("two")]
        assert await move_session(source, memory, name="again") == 3
        await source.add_items([{"colour": "red"}])
        with pytest.raises(InvalidInput, match="item 4 of 's'"):
            await move_session(source, memory, name="third")
        assert await MemfoldSession("third", memory).get_items() == []

    moving(scenario)


def test_each_users_memories_go_into_their_own_scope(memory, url, tmp_path):
    def moved(rows, code=0):
        listed = [{"id": f"m{n}", "memory": text, "user_id": owner} for n, (owner, text) in enumerate(rows)]
        (tmp_path / "m.json").write_text(json.dumps({"results": listed}))
        return run("import", "m.json", "--by-user", "--prefix", "user:", store=url, code=code)

    def facts(scope):
        return sorted(fact.text for fact in memory.scoped(scope).facts())

    rows = [("al", "Lives in Oslo"), ("bo", "Has a cat"), ("al", "Is vegan"), (0, "Plays chess")]
    first = moved(rows)
    assert "4 events added" in first.stdout and "share" not in first.stderr
    assert "0 events added" in moved(rows).stdout
    grown = moved([*rows, (None, "Owes 40 euros"), ("a\nb", "Rows"), ("bo", "Speaks Polish")], code=1)
    assert "1 event added" in grown.stdout and "no user_id" in grown.stderr and "2 problems" in grown.stdout
    assert facts("user:al") == ["Is vegan", "Lives in Oslo"] and facts("user:bo") == ["Has a cat", "Speaks Polish"]
    assert facts("user:0") == ["Plays chess"] and facts(memory.scope) == []
