"""Each adapter in its real framework, behind one interface: an agent object that serves many people.

`respond(prompt)` takes chat or Responses messages, and returns a text, or a tool's name and arguments.
"""

import hashlib
import json
from contextlib import asynccontextmanager

from agents import Agent, RunConfig, Runner, RunState, function_tool
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from pydantic_ai import Agent as PydanticAgent
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from memfold import AsyncMemory, Memory
from memfold.integrations.langchain import MemfoldMiddleware
from memfold.integrations.openai_agents import MemfoldSession, memory_tools
from memfold.integrations.pydantic_ai import MemfoldCapability
from support.prompts import report

INSTRUCTIONS = "You track parcels."
_MOST_STEPS = 2000


def track(number: int) -> str:
    """Where a parcel is."""
    return report(number)


def _id(prompt):
    """The same in every process."""
    return hashlib.sha256(json.dumps(prompt[-1]).encode()).hexdigest()[:8]


class LangChain:
    """With `pausing`, a run stops before each tool. `ask` with no text goes on, and `saved` is what that needs."""

    connect = Memory

    def __init__(self, memory, respond, budget=4000, pausing=False, saved=None, **options):
        class Model(BaseChatModel):
            _llm_type = "scripted"

            def bind_tools(self, tools, **_):
                return self

            def _generate(self, messages, *_, **__):
                reply = respond(prompt := convert_to_openai_messages(messages))
                if isinstance(reply, str):
                    message = AIMessage(reply)
                else:
                    message = AIMessage("", tool_calls=[{"name": reply[0], "args": reply[1], "id": _id(prompt)}])
                return ChatResult(generations=[ChatGeneration(message=message)])

        self._saver = saver = InMemorySaver()
        storage, writes, blobs = saved or ({}, {}, {})
        for thread, spaces in storage.items():
            saver.storage[thread].update(spaces)
        saver.writes.update(writes)
        saver.blobs.update(blobs)
        self._agent = create_agent(
            Model(),
            [track],
            system_prompt=INSTRUCTIONS,
            middleware=[MemfoldMiddleware(memory, budget, scope=lambda run: run.context, tools=True, **options)],
            checkpointer=saver if pausing else None,
            interrupt_before=["tools"] if pausing else None,
        )

    @property
    def saved(self):
        saver = self._saver
        return {thread: dict(spaces) for thread, spaces in saver.storage.items()}, dict(saver.writes), dict(saver.blobs)

    async def ask(self, scope, session, text):
        given = text and {"messages": [{"role": "user", "content": text}]}
        await self._agent.ainvoke(given, {"configurable": {"thread_id": session}}, context=scope)


class OpenAIAgents:
    connect = AsyncMemory

    def __init__(self, memory, respond, budget=4000, pausing=False, saved=None, **options):
        def step(call):
            reply = respond(prompt := [{"role": "system", "content": call.system_instructions}, *call.input])
            if isinstance(reply, str):
                return [assistant_message(reply, item_id=_id(prompt))]
            return [function_call(*reply, call_id=_id(prompt))]

        model = ScriptedModel([ModelStep.respond(step)] * _MOST_STEPS)
        tools = [function_tool(track, needs_approval=pausing), *memory_tools()]
        self._agent = Agent("a", instructions=INSTRUCTIONS, model=model, tools=tools)
        self._memory, self._budget, self._options, self.saved = memory, budget, options, saved

    async def ask(self, scope, session, text):
        session = MemfoldSession(session, self._memory.scoped(scope), **self._options)
        config = RunConfig(call_model_input_filter=session.input_filter(self._budget), tracing_disabled=True)
        if not (given := text):
            given = await RunState.from_string(self._agent, self.saved)
            given.approve(given.get_interruptions()[0])
        result = await Runner.run(self._agent, given, session=session, run_config=config)
        self.saved = result.to_state().to_string() if result.interruptions else None


class PydanticAI:
    connect = Memory

    def __init__(self, memory, respond):
        def answer(messages, _):
            parts = [part for message in messages for part in message.parts]
            reply = respond([{"content": str(getattr(part, "content", "") or part.args)} for part in parts])
            return ModelResponse([TextPart(reply) if isinstance(reply, str) else ToolCallPart(*reply)])

        capability = MemfoldCapability(memory, scope=lambda run: run.deps)
        self._agent = PydanticAgent(
            FunctionModel(answer), instructions=INSTRUCTIONS, tools=[track], capabilities=[capability]
        )
        self._history = None

    async def ask(self, scope, session, text):
        ran = await self._agent.run(text, conversation_id=session, deps=scope, message_history=self._history)
        self._history = ran.all_messages() if self.resends else None

    resends = False


class PydanticAIWithHistory(PydanticAI):
    resends = True


@asynccontextmanager
async def serving(adapter, url, respond, **options):
    memory = adapter.connect(url, timeout=180)
    try:
        yield adapter(memory, respond, **options)
    finally:
        if closing := memory.close():
            await closing
