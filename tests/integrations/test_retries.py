"""A model fails, and the caller sends the turn again. Each run has a new adapter, as another process would."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from uuid import uuid4

import agents
import pydantic_ai
import pytest
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, RemoveMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel
from support import user

from memfold import AsyncMemory, Memory
from memfold.engine.formats.messages import OPEN, parse
from memfold.integrations import pydantic_ai_steps
from memfold.integrations.langchain import MemfoldMiddleware
from memfold.integrations.openai_agents import MemfoldSession
from memfold.integrations.pydantic_ai import MemfoldCapability, load_messages

FAIL, REFUND, FINISH = "fail", "refund", "finish"
"""What the model does, other than say something. The result of `finish` is the run's output."""
THREAD = {"configurable": {"thread_id": "s"}}


class Overloaded(Exception):
    pass


def refund() -> str:
    """Pays."""
    return "paid"


def finish() -> str:
    """Ends the run."""
    return "finished"


def gist(message):
    return message.calls[0].name if message.calls else "result" if message.results else message.text


class Framework:
    def __init__(self, memory, url, *replies, **options):
        self.memory, self.url, self.replies, self.options = memory, url, list(replies), options
        self.saver, self.history = InMemorySaver(), None

    def respond(self, prompt):
        self.prompt = [each for each in (gist(parse(item)) for item in prompt) if not each.startswith(OPEN)]
        if (reply := self.replies.pop(0)) == FAIL:
            raise Overloaded
        return reply

    def say(self, *texts):
        """With a retry after each failure."""
        for text in texts:
            while True:
                with suppress(Overloaded):
                    self.run(text)
                    break
        assert not self.replies
        return self

    @property
    def logged(self):
        return [gist(event.message) for event in self.memory.session("s").events()]


class LangChain(Framework):
    checkpoints, lives_on, agent = False, False, None

    def run(self, text):
        respond = self.respond

        class Model(BaseChatModel):
            _llm_type = "scripted"

            def bind_tools(self, tools, **_):
                return self

            def _generate(self, messages, *_, **__):
                reply = respond(convert_to_openai_messages(messages))
                calls = [{"name": reply, "args": {}, "id": uuid4().hex}] * (reply in (REFUND, FINISH))
                return ChatResult(generations=[ChatGeneration(message=AIMessage(reply, tool_calls=calls))])

        if not (self.lives_on and self.agent):
            tools = [refund, tool(finish, return_direct=True)]
            middleware = [*self.options.get("earlier", ()), MemfoldMiddleware(self.memory)]
            self.agent = create_agent(
                Model(), tools, middleware=middleware, checkpointer=(self.checkpoints and self.saver) or None
            )
        self.history = self.agent.invoke({"messages": text}, THREAD)["messages"]


class LangGraph(LangChain):
    checkpoints = True


class LangGraphInOneProcess(LangGraph):
    lives_on = True


class AgentsSDK(Framework):
    streamed, filtered, limit = False, True, None

    def run(self, text):
        def step(call):
            reply, id = self.respond(call.input), uuid4().hex
            return [
                function_call(reply, {}, call_id=id)
                if reply in (REFUND, FINISH)
                else assistant_message(reply, item_id=id)
            ]

        async def turn():
            async with AsyncMemory(self.url, timeout=20) as memory:
                session = MemfoldSession("s", memory, {"limit": self.limit})
                bound = session.input_filter() if self.filtered else None
                options = {
                    "session": session,
                    "run_config": agents.RunConfig(call_model_input_filter=bound, tracing_disabled=True),
                }
                if not self.streamed:
                    return await agents.Runner.run(agent, text, **options)
                async for _ in agents.Runner.run_streamed(agent, text, **options).stream_events():
                    pass

        model, tools = ScriptedModel([ModelStep.respond(step)] * 5), list(map(agents.function_tool, (refund, finish)))
        agent = agents.Agent("a", model=model, tools=tools, tool_use_behavior={"stop_at_tool_names": [FINISH]})
        asyncio.run(turn())


class AgentsSDKStreamed(AgentsSDK):
    streamed = True


class AgentsSDKWithALimit(AgentsSDK):
    limit = 2


class AgentsSDKWithNoFilter(AgentsSDK):
    filtered = False


class PydanticAI(Framework):
    resends = False

    def run(self, text):
        def answer(messages, _):
            reply = self.respond([step.item for each in messages for step in pydantic_ai_steps.of(each, [text])])
            return ModelResponse([ToolCallPart(reply, {}) if reply in (REFUND, FINISH) else TextPart(reply)])

        output = [str, pydantic_ai.ToolOutput(finish, name=FINISH)]
        capabilities = [*self.options.get("earlier", ()), MemfoldCapability(self.memory)]
        agent = pydantic_ai.Agent(FunctionModel(answer), tools=[refund], output_type=output, capabilities=capabilities)
        history = self.history if self.resends else None
        self.history = asyncio.run(agent.run(text, conversation_id="s", message_history=history)).all_messages()


class PydanticAIWithHistory(PydanticAI):
    resends = True


LANGCHAINS = [LangChain, LangGraph, LangGraphInOneProcess]
KEEP_STEPS = [*LANGCHAINS, AgentsSDK, AgentsSDKStreamed, AgentsSDKWithALimit, PydanticAI]
FRAMEWORKS = [*KEEP_STEPS, AgentsSDKWithNoFilter, PydanticAIWithHistory]


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_retry_is_logged_once_and_a_second_yes_twice(framework, memory, url):
    ran = framework(memory, url, FAIL, FAIL, "Sure?", FAIL, "Done.", "Bye.").say("yes", "yes", "Thanks.")
    assert ran.logged == ["yes", "Sure?", "yes", "Done.", "Thanks.", "Bye."]
    assert ran.prompt == ran.logged[:-1]


@pytest.mark.parametrize("framework", KEEP_STEPS)
def test_a_retry_goes_on_after_the_calls_that_were_made(framework, memory, url):
    ran = framework(memory, url, REFUND, REFUND, FAIL, "Paid.").say("Refund both.")
    steps = ["Refund both.", REFUND, "result", REFUND, "result"]
    assert ran.prompt == steps
    ran.replies = ["Bye."]
    assert ran.say("Thanks.").logged == [*steps, "Paid.", "Thanks.", "Bye."]
    assert ran.prompt == ran.logged[:-1]
    assert memory.worker.shard.archive.last_removal() == 0


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_second_yes_is_logged_after_a_run_that_a_tool_ended(framework, memory, url):
    assert framework(memory, url, FINISH, FINISH).say("yes", "yes").logged == ["yes", FINISH, "result"] * 2


@pytest.mark.parametrize("framework", KEEP_STEPS)
def test_other_words_after_a_failure_are_logged_too(framework, memory, url):
    ran = framework(memory, url, FAIL, FAIL, "Here.")
    with pytest.raises(Overloaded):
        ran.run("Hello?")
    assert ran.say("Anyone?").logged == ["Hello?", "Anyone?", "Here."]
    assert ran.prompt == ran.logged[:-1]


@pytest.mark.parametrize("framework", [*LANGCHAINS, AgentsSDK, AgentsSDKStreamed])
def test_one_run_may_bring_yes_twice(framework, memory, url):
    assert framework(memory, url, FAIL, "Done.").say([user("yes"), user("yes")]).logged == ["yes", "yes", "Done."]


@pytest.mark.parametrize("framework", [LangChain, PydanticAI])
def test_a_retry_is_known_though_the_log_has_it_masked(framework, open_memory, url):
    ran = framework(open_memory(redact="all"), url, FAIL, "Noted.").say("Use password=hunter22 today.")
    assert ran.logged == ["Use password=[REDACTED] today.", "Noted."]


@pytest.mark.parametrize("framework", [*LANGCHAINS, PydanticAI])
def test_what_earlier_middleware_appends_reaches_the_model_in_a_retry(framework, memory, url):
    @wrap_model_call
    def middleware(request, handler):
        *before, last = request.messages
        return handler(
            request.override(messages=[*before, last.model_copy(update={"content": f"{last.text} Be brief."})])
        )

    def processor(messages):
        *before, last = messages
        longer = replace(last.parts[-1], content=f"{last.parts[-1].content} Be brief.")
        return [*before, replace(last, parts=[longer])]

    earlier = [ProcessHistory(processor) if framework is PydanticAI else middleware]
    ran = framework(memory, url, FAIL, "Hi.", earlier=earlier).say("Hello.")
    assert ran.prompt == ["Hello. Be brief."] and len(ran.logged) == 2


@pytest.mark.parametrize("framework", [LangChain, PydanticAI])
def test_the_retrys_own_history_can_be_passed_on(framework, memory, url):
    ran = framework(memory, url, FAIL, "Hi.").say("Hello.")
    ran.replies, ran.resends = ["Bye."], True
    ran.say([*ran.history, user("Thanks.")] if framework is LangChain else "Thanks.")
    assert ran.logged == ["Hello.", "Hi.", "Thanks.", "Bye."] and ran.prompt == ran.logged[:-1]
    assert framework is LangChain or len(load_messages(memory, "s")) == 4


def test_a_repeat_stands_for_the_first_once_that_has_left_the_thread(memory, url):
    ran = LangGraph(memory, url, FAIL, "Hi.").say("Hello.")
    ran.agent.update_state(THREAD, {"messages": [RemoveMessage(ran.history[0].id)]})
    ran.replies = ["Bye."]
    assert ran.say("Thanks.").prompt == ["Hello.", "Hi.", "Thanks."] == ran.logged[:-1]


@pytest.mark.parametrize("replies", [(FAIL, "Noted."), (FINISH,)])
def test_what_is_erased_does_not_come_back_from_the_thread(memory, url, replies):
    ran = LangGraph(memory, url, *replies).say("My locker code is zq4471.")
    for event in memory.session("s").events():
        memory.forget(session="s", event=event.id)
    ran.replies = ["Bye."]
    assert ran.say("Thanks.").logged == ["Thanks.", "Bye."]


@pytest.mark.parametrize("framework", [*LANGCHAINS, PydanticAI, PydanticAIWithHistory])
def test_a_retry_in_an_outage_is_logged_once_and_so_is_one_before_it(framework, site):
    with Memory(site.url) as memory:
        ran = framework(memory, site.url, FAIL, "Hi.").say("Hello.")
        site.kill()
        ran.replies = [FAIL, "Bye."]
        assert ran.say("Thanks.").prompt == ["Hello.", "Hi.", "Thanks."]
        site.start()
    assert [event.message.text for event in site.events("s")] == ["Hello.", "Hi.", "Thanks.", "Bye."]
