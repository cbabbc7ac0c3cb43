"""A middleware for LangChain's `create_agent`, which is also a LangGraph graph."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import lru_cache
from threading import Lock
from typing import Any

from memfold import InvalidInput, Memory, NotFound, Unavailable
from memfold.client.operator import buffered
from memfold.client.validate import scope_names
from memfold.engine.events import MESSAGE
from memfold.engine.formats.instructions import in_place
from memfold.engine.formats.messages import Item
from memfold.extras import require
from memfold.integrations import budgets, scopes
from memfold.integrations.tools import MemoryTools, definitions

require("langchain", "langchain", "langgraph")

from langchain.agents.middleware import AgentMiddleware, ModelRequest  # noqa: E402
from langchain_core.messages import BaseMessage, convert_to_messages, convert_to_openai_messages  # noqa: E402
from langchain_core.tools import BaseTool, StructuredTool  # noqa: E402
from langgraph.config import get_config  # noqa: E402
from langgraph.prebuilt.tool_node import ToolCallRequest  # noqa: E402
from langgraph.runtime import get_runtime  # noqa: E402

__all__ = ["MemfoldMiddleware"]

_THREADS = 1024
_TRUSTED_GAP = 100
"""If more messages than this follow the last one logged here, another process may have logged them."""


class _Mirror:
    """Keeps a session in step with a thread's messages. A message's id is its event's id, so each is logged once."""

    def __init__(self, memory: Memory, session: str, task: str | None, parent: str | None) -> None:
        self.memory, self.session = memory, memory.session(session, task=task, parent=parent)
        self._newest: str | None = None
        self._lock = Lock()  # Parallel tool calls come here at once.

    def follow(self, messages: Sequence[BaseMessage]) -> None:
        with self._lock:
            recent = [message.id for message in messages[-_TRUSTED_GAP:]]
            if self._newest and self._newest in recent:
                start, spent = len(messages) - len(recent) + recent.index(self._newest) + 1, set[str]()
            else:
                start, spent = self._rejoin(messages)
            items, ids = [], list[str | None]()
            for message in messages[start:]:
                for index, item in enumerate(convert_to_openai_messages([message])):
                    items.append(in_place(item))
                    ids.append(None if message.id in spent else message.id and _event_id(message.id, index))
            self.session.extend(items, ids)
            self._newest = recent[-1] if recent else None

    def _rejoin(self, messages: Sequence[BaseMessage]) -> tuple[int, set[str]]:
        """How many of `messages` the log has, and the ids that it has taken back and so cannot hold again."""
        spent = set[str]()
        for index in reversed(range(len(messages))):
            if not (id := messages[index].id):
                continue
            try:
                event = self.session.event(_event_id(id, len(convert_to_openai_messages([messages[index]])) - 1))
            except NotFound:
                continue
            except Unavailable:  # With no worker to ask, the ids keep repeats out.
                break
            if event.kind != MESSAGE:
                spent.add(id)
                continue
            later = self.session.events(start=event.position + 1)
            if any(each.kind == MESSAGE for each in later):  # The thread has gone back to an earlier checkpoint.
                self.session.rewind(len(later))
            return index + 1, spent
        return 0, spent


def _event_id(message_id: str, part: int) -> str:
    return f"{message_id}#{part}" if part else message_id


def _restored(items: list[Item], originals: Sequence[BaseMessage]) -> list[Any]:
    """A message that the context shows unchanged is sent as it was, with what only its provider understands."""
    unchanged: dict[str, list[BaseMessage]] = {}
    for message in originals[-2 * len(items) :]:
        unchanged.setdefault(json.dumps(convert_to_openai_messages([message]), sort_keys=True), []).append(message)
    found = [
        same.pop() if (same := unchanged.get(json.dumps([item], sort_keys=True))) else {"content": "", **item}
        for item in reversed(items)
    ]
    return convert_to_messages(found[::-1])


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
        self._mirrors = lru_cache(_THREADS)(lambda scope, *names: _Mirror(memory.scoped(scope), *names))
        self.tools = [self._tool(**each["function"]) for each in definitions()] if tools else []

    def _tool(self, name: str, description: str, parameters: dict[str, Any]) -> BaseTool:
        def run(**arguments: Any) -> str:
            mirror = self._mirror()
            return MemoryTools(mirror.memory, mirror.session.id, also=self._also).call(name, arguments)

        return StructuredTool(name=name, description=description, args_schema=parameters, func=run)

    def _mirror(self) -> _Mirror:
        id = get_config().get("configurable", {}).get("thread_id") if self._session is None else self._session
        if id is None:
            raise InvalidInput(
                'name the session: give the run {"configurable": {"thread_id": ...}}, or the middleware session='
            )
        runtime = get_runtime()
        scope = scopes.of_request(self._memory, self._scope, runtime).scope
        return self._mirrors(scope, str(id), scopes.chosen(self._task, runtime), scopes.chosen(self._parent, runtime))

    def _log(self, state: Any) -> None:
        self._mirror().follow(state["messages"])

    def _bounded(self, request: ModelRequest[Any]) -> ModelRequest[Any]:
        system = request.system_message.content if request.system_message else None
        room = budgets.left_after(system, self._budget, self._memory)
        (mirror := self._mirror()).follow(request.state["messages"])
        context = mirror.session.context(room, also=self._also, recall=self._recall)
        return request.override(messages=_restored(budgets.messages_of(context), request.messages))

    # A reply is logged when its tools start or the run ends, and so after any middleware has edited or redacted it.

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Any]) -> Any:
        return handler(self._bounded(request))

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        self._log(request.state)
        return handler(request)

    def after_agent(self, state: Any, runtime: Any) -> None:
        self._log(state)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[Any]]
    ) -> Any:
        return await handler(await asyncio.to_thread(self._bounded, request))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        await asyncio.to_thread(self._log, request.state)
        return await handler(request)

    async def aafter_agent(self, state: Any, runtime: Any) -> None:
        await asyncio.to_thread(self._log, state)
