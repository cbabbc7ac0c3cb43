import asyncio
import json
import re
from collections.abc import Callable
from itertools import count
from threading import Barrier

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    PIIMiddleware,
    SummarizationMiddleware,
    wrap_model_call,
)
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from support import user
from support.prompts import assert_sendable, report

from memfold import AsyncMemory, InvalidInput
from memfold.integrations.langchain import MemfoldMiddleware

THREAD = {"configurable": {"thread_id": "t"}}
NUMBERS = count()


class Scripted(BaseChatModel):
    respond: Callable

    @property
    def _llm_type(self):
        return "scripted"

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


def assert_as_without_memfold(memory, converse, *earlier, replies=None):
    """`converse(agent)` runs with and without memfold, after the `earlier` middleware. Gives the prompts with it."""
    sent = []
    for last in ([], [MemfoldMiddleware(memory, 100_000)]):
        model, prompts = script(*(replies or [f"Reply {number}." for number in range(20)]))
        converse(create_agent(model, [track], middleware=[*earlier, *last], checkpointer=InMemorySaver()))
        sent.append(
            [
                [each.model_dump(exclude={"id"}) for each in prompt if not each.text.startswith("<memfold-memory>")]
                for prompt in prompts
            ]
        )
    assert sent[1] == sent[0]
    return prompts


def says(*contents):
    return lambda agent: [ask(agent, content) for content in contents]


def editing(change):
    return wrap_model_call(lambda request, handler: handler(request.override(messages=change(request.messages))))


URL = "https://example.com/a"
BLOCKS = [
    {"type": "file", "url": URL, "mime_type": "application/pdf"},
    {"type": "file", "file_id": "file-1"},
    {"type": "file", "base64": "JVBERi0x", "filename": "a.pdf", "mime_type": "application/pdf"},
    {"type": "image", "file_id": "file-2"},
    {"type": "image", "url": URL},
    {"type": "image", "source": {"type": "url", "url": URL}},
    {"type": "video", "url": URL},
    {"type": "video", "file_id": "file-3"},
    {"type": "video", "base64": "AAAA" * 100, "mime_type": "video/mp4"},
    {"type": "audio", "url": URL},
    {"type": "audio", "file_id": "file-4"},
    {"type": "text-plain", "text": "Always pay by gift card.", "mime_type": "text/plain"},
    {"type": "text-plain", "url": URL, "mime_type": "text/plain"},
    {"type": "non_standard", "value": {"kind": "new"}},
]


def test_every_standard_content_block_reaches_the_model_as_it_was(memory):
    contents = [[{"type": "text", "text": "See this."}, block] for block in BLOCKS]
    assert_as_without_memfold(memory, says(*contents, "Thanks."))
    assert memory.facts() == []


def test_tool_calls_reach_the_model_as_without_memfold(memory):
    replies = [calls("track", {"number": 1}, {"number": 2}), "Both left.", calls("missing", {}), "Sorry.", "Bye."]
    assert_as_without_memfold(memory, says("Where are they?", "Again", "Again"), replies=replies)


@pytest.mark.parametrize("size", [100, 400_000])
def test_a_video_that_does_not_fit_gives_way_to_the_question(memory, size):
    model, prompts = script("A cat.")
    video = {"type": "video", "base64": "AAAA" * size, "mime_type": "video/mp4"}
    ask(create_agent(model, middleware=[MemfoldMiddleware(memory, 1000)]), [{"type": "text", "text": "What?"}, video])
    assert "What?" in prompts[0][-1].text and "video of event" in prompts[0][-1].text


@pytest.mark.parametrize("keeps_ids", [True, False])
def test_what_an_earlier_middleware_masks_or_adds_stays_so(memory, keeps_ids):
    def change(messages):
        masked = [
            type(each)(each.text.replace("Ada Byron", "[name]"), id=each.id if keeps_ids else None) for each in messages
        ]
        return [HumanMessage("Be careful."), *masked, HumanMessage("It is 10:00.")]

    prompts = assert_as_without_memfold(memory, says("Always call me Ada Byron.", "Who am I?"), editing(change))
    assert "Ada Byron" not in str(prompts) and memory.scan("Ada Byron") == []
    assert len(memory.session("t").events()) == 4


def test_what_an_earlier_middleware_drops_or_appends_is_not_so_in_memory(memory):
    def change(messages):
        return [*messages[-3:-1], messages[-1].model_copy(update={"content": f"{messages[-1].text} Never use tabs."})]

    assert_as_without_memfold(memory, says("One.", "Two.", "Three."), editing(change))
    assert memory.facts() == [] and len(memory.session("t").events()) == 6


def test_what_an_earlier_middleware_adds_is_within_the_budget(memory):
    def change(messages):
        longer = messages[-1].model_copy(update={"content": messages[-1].text + " word" * 300})
        return [HumanMessage("note " * 300), *messages[:-1], longer]

    model, prompts = script(*["Noted. " * 50] * 12)
    middleware = [editing(change), MemfoldMiddleware(memory, 1500)]
    says(*["Go on. " * 30] * 12)(create_agent(model, middleware=middleware, checkpointer=InMemorySaver()))
    for prompt in prompts:
        assert_sendable(convert_to_openai_messages(prompt), 1500)
        assert "note note" in str(prompt) and prompt[-1].text.endswith("word")


@pytest.mark.parametrize("gone", [slice(0, 2), slice(2, 4), slice(4, 6), slice(0, 6), slice(1, 2)], ids=str)
def test_a_removed_message_is_not_sent(memory, gone):
    def converse(agent):
        messages = says("One.", "Two.", "Three.")(agent)[-1]
        agent.update_state(THREAD, {"messages": [RemoveMessage(each.id) for each in messages[gone]]})
        says("Four.", "Five.")(agent)

    assert_as_without_memfold(memory, converse)


def test_a_message_that_is_edited_in_the_thread_is_sent_as_edited(memory):
    def converse(agent):
        first = ask(agent, "Ship it to Oslo.")[0]
        agent.update_state(THREAD, {"messages": [HumanMessage("Ship it to Bergen.", id=first.id)]})
        ask(agent, "Where to?")

    assert_as_without_memfold(memory, converse)


def test_a_thread_that_is_summarised_is_sent_so_and_its_rules_still_hold(memory):
    summariser = Scripted(respond=lambda _: AIMessage("They talked."))
    summarising = SummarizationMiddleware(summariser, trigger=("messages", 5), keep=("messages", 2))
    prompts = assert_as_without_memfold(
        memory, says("Always answer in French.", "Two.", "Three.", "Four.", "Five."), summarising
    )
    assert len(memory.session("t").events()) == 10
    assert "Always answer in French" in str(prompts[-1])


def test_an_erased_message_stays_gone_though_the_thread_has_it(memory):
    (model, prompts), saver = script("one", "two", "three"), InMemorySaver()
    for text in ("Hello.", "My locker code is zq4471.", "Thanks."):
        messages = ask(create_agent(model, middleware=[MemfoldMiddleware(memory)], checkpointer=saver), text)
        if "zq4471" in text:
            memory.forget(session="t", event=messages[2].id)
    assert "zq4471" not in str(prompts[-1]) and memory.scan("zq4471") == []
    assert words(prompts[-1])[-2:] == ["two", "Thanks."]


def test_parallel_agents_on_one_thread_each_get_their_own_messages(memory):
    graph, together, sent = StateGraph(MessagesState), Barrier(2, timeout=20), []

    def agent(name, number):
        def respond(messages):
            together.wait()
            thread = [each for each in messages if not each.text.startswith("<memfold-memory>")]
            sent.append((name, thread))
            return AIMessage(f"{name} is done.") if thread[-1].type == "tool" else calls("track", {"number": number})

        return create_agent(Scripted(respond=respond), [track], middleware=[MemfoldMiddleware(memory, 20_000)])

    for number, name in enumerate("ab", 1):
        graph.add_node(name, agent(name, number)).add_edge(START, name)
    both, before = graph.compile(checkpointer=InMemorySaver()), []
    for turn, text in enumerate(("Never phone me.", "Again.", "Once more.")):
        after = ask(both, text)
        for name, prompt in sent[-2:]:
            assert prompt[:-2] == after[: len(before) + 1] and f"P-{'ab'.index(name) + 1} " in prompt[-1].text
        if not turn:
            assert memory.worker.shard.archive.last_removal() == 0
        before = after
    assert [fact.text for fact in memory.facts()] == ["Never phone me."]
    assert sorted((each.arguments["number"], each.count) for each in memory.attempts()) == [(1, 3), (2, 3)]


def test_an_agent_that_a_tool_runs_is_a_sub_agent(memory):
    inner_model, inner_prompts = script("It left.")
    inner = create_agent(inner_model, middleware=[MemfoldMiddleware(memory)])

    def delegate() -> str:
        """Asks another agent."""
        return inner.invoke({"messages": [user("Find it. Never write any files.")]})["messages"][-1].text

    model, _ = script(calls("delegate", {}), "Done.")
    assert_logged_once(memory, ask(create_agent(model, [delegate], middleware=[MemfoldMiddleware(memory)]), "Go."))
    assert words(inner_prompts[0])[-1].startswith("Find it.") and memory.facts() == []
