"""A middleware for LangChain's `create_agent`, which is also a LangGraph graph."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from functools import lru_cache
from threading import Lock
from typing import Any

from memfold import BudgetTooSmall, InvalidInput, Memory
from memfold.client.operator import buffered, token_counter
from memfold.client.validate import scope_names
from memfold.engine.formats.messages import cost
from memfold.extras import require
from memfold.integrations import budgets, scopes
from memfold.integrations.tools import MemoryTools, definitions

require("langchain", "langchain", "langgraph")

from langchain.agents.middleware import AgentMiddleware, ModelRequest  # noqa: E402
from langchain_core.tools import BaseTool, StructuredTool  # noqa: E402
from langgraph.config import get_config  # noqa: E402
from langgraph.constants import CONFIG_KEY_CHECKPOINTER  # noqa: E402
from langgraph.prebuilt.tool_node import ToolCallRequest  # noqa: E402
from langgraph.runtime import get_runtime  # noqa: E402

from memfold.integrations.langchain_prompt import Request  # noqa: E402
from memfold.integrations.langchain_thread import Mirror, as_chat  # noqa: E402

__all__ = ["MemfoldMiddleware"]

_THREADS = 1024
_claiming = Lock()


@lru_cache(_THREADS)
def _started_from(checkpoint: str, scope: str, session: str) -> list[str]:
    """The graph's tasks that have come to a session in one step, and so run at once, in the order of their coming."""
    return []


def _branch(config: dict[str, Any], scope: str, session: str, named: bool) -> str | None:
    """A name for the session of an agent that a tool runs, or that runs beside the one that has `session`."""
    *path, _ = str(config.get("checkpoint_ns", "")).split("|")
    for depth, task in enumerate(path):
        node, _, id = task.partition(":")
        if node == "tools" and not named:
            return f"tool-{id}"
        if checkpoint := config.get("checkpoint_map", {}).get("|".join(path[:depth])):
            with _claiming:
                if task not in (tasks := _started_from(checkpoint, scope, session)):
                    tasks.append(task)
            if earlier := tasks[: tasks.index(task)]:
                namesakes = sum(each.partition(":")[0] == node for each in earlier)
                return f"{node}-{namesakes}" if namesakes else node
    return None


class MemfoldMiddleware(AgentMiddleware[Any, Any, Any]):
    """Logs every step, and gives the model the system prompt and a context in `budget` tokens.

    The session is the run's `thread_id`, unless `session` names one. `scope` is a name, or a function of the run's
    `Runtime` that gives one: sessions of one scope share what they learn, so give each end user their own.
    `task` and `parent` are those of `memory.session`, each a name or such a function.
    `also` names other scopes to read from. With `recall`, each user's turn comes with what memory finds for it.
    With `tools`, the agent also gets recall, remember, revise, withdraw, briefing, attempts, open_event and summary.

    One `Memory` serves both `invoke` and `ainvoke`.
    """

    def __init__(
        self,
        memory: Memory,
        budget: int = 4000,
        *,
        session: str | None = None,
        tools: bool = False,
        scope: scopes.Choice = None,
        also: Iterable[str] = (),
        recall: bool = True,
        task: scopes.Choice = None,
        parent: scopes.Choice = None,
    ) -> None:
        if not isinstance(memory, Memory):
            raise InvalidInput(f"MemfoldMiddleware takes a Memory, for ainvoke too, not {type(memory).__name__}")
        memory = buffered(memory)
        self._memory, self._budget, self._session = memory, budgets.checked(budget), session
        self._scope, self._also, self._recall = scopes.checked(scope), scope_names(also), recall
        self._task, self._parent = scopes.checked(task, "a task"), scopes.checked(parent, "a parent")
        self._mirrors = lru_cache(_THREADS)(lambda scope, *names: Mirror(memory.scoped(scope), *names))
        self.tools = [self._tool(**each["function"]) for each in definitions()] if tools else []

    def _tool(self, name: str, description: str, parameters: dict[str, Any]) -> BaseTool:
        def run(**arguments: Any) -> str:
            mirror = self._mirror()
            return MemoryTools(mirror.memory, mirror.session.id, also=self._also).call(name, arguments)

        return StructuredTool(name=name, description=description, args_schema=parameters, func=run)

    def _mirror(self) -> Mirror:
        config = get_config().get("configurable", {})
        id = config.get("thread_id") if self._session is None else self._session
        if id is None:
            raise InvalidInput(
                'name the session: give the run {"configurable": {"thread_id": ...}}, or the middleware session='
            )
        runtime = get_runtime()
        scope = scopes.of_request(self._memory, self._scope, runtime).scope
        task, parent = scopes.chosen(self._task, runtime), scopes.chosen(self._parent, runtime)
        if branch := _branch(config, scope, str(id), self._session is not None):
            return self._mirrors(scope, f"{id}/{branch}", task, str(id), str(id))
        return self._mirrors(scope, str(id), task, parent, str(id))

    def _is_whole(self) -> bool:
        """Whether the run's messages are the whole conversation. If not, the session is what holds it."""
        # `ExecutionInfo.thread_id` is documented as None with no checkpointer, but is set whenever the run names one.
        return self._session is None and get_config().get("configurable", {}).get(CONFIG_KEY_CHECKPOINTER) is not None

    def _log(self, state: Any, ended: bool = False) -> None:
        self._mirror().follow(state["messages"], self._is_whole(), ended=ended)

    def _bounded(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        mirror, whole, count = self._mirror(), self._is_whole(), token_counter(self._memory)
        wanted = Request(request.state["messages"], request.messages)
        mirror.follow(request.state["messages"], whole, wanted.masked)
        system = request.system_message.content if request.system_message else None
        room = budgets.left_after(system, self._budget, self._memory)
        taken = wanted.added_tokens(mirror, count)
        while taken < room:  # An edit may have made a message longer than the context reckons.
            context = mirror.session.context(room - taken, also=self._also, recall=self._recall)
            prompt = wanted.prompt(budgets.messages_of(context), mirror, whole, room)
            if (over := sum(cost(item, count) for message in prompt for item in as_chat(message)) - room) <= 0:
                return request.override(messages=prompt)
            taken = room - context.tokens + over
        raise BudgetTooSmall(f"what other middleware adds takes all {room:,} tokens that the system prompt leaves")

    def _signed(self, response: Any) -> Any:
        self._mirror().sign(response.result)
        return response

    # A reply is logged when its tools start or the run ends, and so after any middleware has edited or redacted it.

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Any:
        return self._signed(handler(self._bounded(request)))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        self._log(request.state)
        return handler(request)

    def after_agent(self, state: Any, runtime: Any) -> None:
        self._log(state, ended=True)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[Any]]
    ) -> Any:
        return self._signed(await handler(await asyncio.to_thread(self._bounded, request)))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        await asyncio.to_thread(self._log, request.state)
        return await handler(request)

    async def aafter_agent(self, state: Any, runtime: Any) -> None:
        await asyncio.to_thread(self._log, state, ended=True)
