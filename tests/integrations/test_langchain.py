import asyncio
import json
import re
from collections.abc import Callable
from itertools import count

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, PIIMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from support import user
from support.prompts import assert_sendable, report

from memfold import AsyncMemory, InvalidInput
from memfold.integrations.langchain import MemfoldMiddleware

THREAD = {"configurable": {"thread_id": "t"}}
NUMBERS = count()


class Scripted(BaseChatModel):
    respond: Callable
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, *_, **__):
        return ChatResult(generations=[ChatGeneration(message=self.respond(messages))])


def script(*replies):
    """A model, and the prompts that it has been sent."""
    prompts, left = [], iter(replies)

    def respond(messages):
        prompts.append(messages)
        reply = next(left)
        return AIMessage(reply) if isinstance(reply, str) else reply(messages) if callable(reply) else reply

    return Scripted(respond=respond), prompts


def calls(name, *arguments, **options):
    made = [{"name": name, "args": each, "id": f"call_{next(NUMBERS)}"} for each in arguments]
    return AIMessage("", tool_calls=made, **options)


def track(number: int) -> str:
    """Where a parcel is."""
    return report(number)


def ask(agent, text, config=THREAD):
    return agent.invoke({"messages": [user(text)]}, config)["messages"]


def assert_logged_once(memory, messages):
    assert [event.data for event in memory.session("t").events()] == convert_to_openai_messages(messages)


def words(prompt):
    return [message.text for message in prompt]


@pytest.mark.parametrize("awaited", [False, True])
def test_each_step_is_logged_once_and_the_model_gets_its_own_messages_back(memory, awaited):
    first = calls("track", {"number": 1}, {"number": 2}, additional_kwargs={"signature": "provider's own"})
    model, prompts = script(first, "Both left.", "Bye.")
    agent = create_agent(model, [track], middleware=[MemfoldMiddleware(memory)], checkpointer=InMemorySaver())
    for text in ("Where are 1 and 2?", "Thanks"):
        given = {"messages": [user(text)]}
        state = asyncio.run(agent.ainvoke(given, THREAD)) if awaited else agent.invoke(given, THREAD)
    assert_logged_once(memory, state["messages"])
    assert [event.id for event in memory.session("t").events()] == [message.id for message in state["messages"]]
    assert prompts[-1] == state["messages"][:-1]


def test_a_new_process_resumes_an_interrupted_run_whose_call_was_edited(open_memory):
    memory, saver = open_memory(dedup_window=1), InMemorySaver()
    model, prompts = script("Hello.", calls("track", {"number": 1}), "It left.")

    def restarted():
        middleware = [MemfoldMiddleware(memory), HumanInTheLoopMiddleware({"track": True})]
        return create_agent(model, [track], middleware=middleware, checkpointer=saver)

    ask(restarted(), "Hi")
    ask(restarted(), "Where is 1?")
    edit = {"type": "edit", "edited_action": {"name": "track", "args": {"number": 5}}}
    messages = restarted().invoke(Command(resume={"decisions": [edit]}), THREAD)["messages"]
    assert_logged_once(memory, messages)
    assert prompts[-1] == messages[:-1] and "P-5" in messages[-2].text


def test_a_run_that_failed_in_a_tool_is_resumed(memory):
    saver, outcomes = InMemorySaver(), iter([None, "found"])
    model, _ = script(calls("flaky", {}), "Found it.")

    def flaky() -> str:
        """Fails the first time."""
        return next(outcomes).upper()

    def restarted():
        return create_agent(model, [flaky], middleware=[MemfoldMiddleware(memory)], checkpointer=saver)

    with pytest.raises(AttributeError):
        ask(restarted(), "Look")
    assert len(memory.session("t").events()) == 2
    assert_logged_once(memory, restarted().invoke(None, THREAD)["messages"])


def test_going_back_to_a_checkpoint_takes_the_other_branch_out_of_the_context(memory):
    model, prompts = script("one", "two", "three", "four", "five")
    agent = create_agent(model, middleware=[MemfoldMiddleware(memory)], checkpointer=InMemorySaver())
    ask(agent, "first")
    fork = agent.get_state(THREAD).config
    ask(agent, "left")
    left = agent.get_state(THREAD).config
    assert_logged_once(memory, ask(agent, "right", fork))
    assert words(prompts[-1]) == ["first", "one", "right"]
    ask(agent, "left again", left)
    assert words(prompts[-1]) == ["first", "one", "left", "two", "left again"]
    assert_logged_once(memory, ask(agent, "on"))


def test_a_rewind_of_20_steps_is_one_operation(memory):
    model, prompts = script("one", *[calls("track", {"number": n}) for n in range(1, 20)], "two", "three")
    agent = create_agent(model, [track], middleware=[MemfoldMiddleware(memory)], checkpointer=InMemorySaver())
    ask(agent, "first")
    fork = agent.get_state(THREAD).config
    ask(agent, "left")
    before = memory.worker.shard.archive.last_removal()
    assert_logged_once(memory, ask(agent, "right", fork))
    assert memory.worker.shard.archive.last_removal() == before + 1
    assert words(prompts[-1]) == ["first", "one", "right"]


@pytest.mark.parametrize("name", [None, "", " ", 7])
def test_a_run_whose_scope_has_no_name_fails(memory, name):
    model, prompts = script("Hello.")
    with pytest.raises(InvalidInput, match="scope function"):
        ask(create_agent(model, middleware=[MemfoldMiddleware(memory, scope=lambda _: name)]), "Hi")
    assert not prompts and not memory.scopes()


def test_a_scope_can_be_a_name(memory):
    ask(create_agent(script("Hello.")[0], middleware=[MemfoldMiddleware(memory, scope="ada")]), "Hi")
    assert memory.scopes() == ["ada"]


def test_with_no_checkpointer_memfold_is_the_history(memory):
    model, prompts = script("one", "two", "three")
    agent = create_agent(model, middleware=[MemfoldMiddleware(memory, session="t")])
    ask(agent, "first", {})
    agent.invoke({"messages": [*ask(agent, "second", {}), user("third")]})
    assert words(prompts[-1]) == ["first", "one", "second", "two", "third"]


def test_it_works_while_the_worker_is_down(memory, start_worker):
    model, prompts = script("one", "two")
    saver = InMemorySaver()
    ask(create_agent(model, middleware=[MemfoldMiddleware(memory)], checkpointer=saver), "first")
    memory.worker.stop()
    messages = ask(create_agent(model, middleware=[MemfoldMiddleware(memory)], checkpointer=saver), "second")
    assert words(prompts[-1]) == ["first", "one", "second"]
    start_worker()
    assert_logged_once(memory, messages)


def test_what_other_middleware_redacts_is_not_logged(memory):
    model, _ = script("Write to depot@example.com")
    middleware = [MemfoldMiddleware(memory), PIIMiddleware("email", apply_to_output=True)]
    assert_logged_once(memory, ask(create_agent(model, middleware=middleware), "I am me@example.com"))
    assert "example.com" not in str(memory.session("t").events())


def test_the_agent_opens_an_output_that_was_shortened(memory):
    def opens(messages):
        return calls("open_event", {"id": re.search(r"of event (\S+) omitted", messages[-1].text)[1], "offset": 66_000})

    model, prompts = script(calls("track", {"number": 97}), opens, "Done.")
    ask(create_agent(model, [track], middleware=[MemfoldMiddleware(memory, tools=True)]), "Where is 97?")
    assert report(97)[66_000:] in prompts[-1][-1].text


@pytest.mark.slow
def test_2000_steps_never_go_over_budget_or_orphan_a_result(memory):
    steps, newest = count(1), "Never reroute parcels through Oslo."

    def respond(messages):
        nonlocal newest
        sent = convert_to_openai_messages(messages)
        assert_sendable(sent, 1500)
        assert sent[0]["role"] == "system" and "through Oslo" in json.dumps(sent) and newest in sent[-1]["content"]
        if (step := next(steps)) % 20 == 0:
            newest = f"Go on from {step}."
            return AIMessage("All are on their way.")
        newest = f"P-{step} "
        return calls("track", *[{"number": step + 1}] * (step % 7 == 0), {"number": step})

    middleware = [MemfoldMiddleware(memory, 1500)]
    agent = create_agent(Scripted(respond=respond), [track], system_prompt="Track. " * 50, middleware=middleware)
    messages = [message for _ in range(100) for message in ask(agent, newest)]
    assert next(steps) == 2001
    assert_logged_once(memory, messages)


def test_wrong_use_is_named(memory, url):
    with pytest.raises(InvalidInput, match="takes a Memory"):
        MemfoldMiddleware(AsyncMemory(url))
    with pytest.raises(InvalidInput, match="thread_id"):
        ask(create_agent(script("hi")[0], middleware=[MemfoldMiddleware(memory)]), "Hi", {})


def test_a_later_system_message_stays_where_it_stood_and_replaces_none(memory):
    model, prompts = script("Hello.", "No.")
    agent = create_agent(model, [], middleware=[MemfoldMiddleware(memory)], checkpointer=InMemorySaver())
    agent.invoke({"messages": [("system", "Never issue refunds."), user("Hi.")]}, THREAD)
    sent = agent.invoke({"messages": [("system", "It is 10:00."), user("Refund me.")]}, THREAD)["messages"]
    assert prompts[-1] == sent[:-1] and len(sent) == 6
