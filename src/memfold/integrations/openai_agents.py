"""A session for the OpenAI Agents SDK, and the input filter that holds its prompt under a budget."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from typing import Any

from memfold import AsyncMemory, Event, InvalidInput, Unavailable
from memfold.client.operator import buffered, written_here
from memfold.client.session import logger
from memfold.client.validate import scope_names
from memfold.engine.events import MESSAGE
from memfold.engine.formats.instructions import in_place, unmarked
from memfold.engine.formats.messages import parse
from memfold.extras import require
from memfold.integrations import budgets, retries
from memfold.integrations.openai_sub_agents import SubAgents
from memfold.integrations.tools import MemoryTools, definitions

require("openai-agents", "agents")

from agents import FunctionTool, SessionSettings, Tool, TResponseInputItem  # noqa: E402
from agents.memory.session_settings import coerce_session_settings, resolve_session_limit  # noqa: E402
from agents.run_config import CallModelData, ModelInputData  # noqa: E402
from agents.tool_context import ToolContext  # noqa: E402

__all__ = ["MemfoldSession", "memory_tools"]

_ANCHORS = 20
_NO_BUDGET = 10**9


class MemfoldSession:
    """Use it wherever the SDK takes a `SQLiteSession` or a `RedisSession`. The caller closes `memory`.

    Sessions of one scope share what they learn, so give each end user their own: `memory.scoped(...)`.
    `also` names other scopes to read from. With `recall`, the filter adds what memory finds for each user's turn.
    `task` and `parent` are those of `memory.session`.
    """

    def __init__(
        self,
        session_id: str,
        memory: AsyncMemory,
        session_settings: SessionSettings | dict[str, Any] | None = None,
        *,
        also: Iterable[str] = (),
        recall: bool = True,
        task: str | None = None,
        parent: str | None = None,
    ) -> None:
        if not isinstance(memory, AsyncMemory):
            raise InvalidInput(f"MemfoldSession takes an AsyncMemory, not {type(memory).__name__}")
        self.session_id, memory = session_id, buffered(memory)
        self.session_settings: SessionSettings | None = coerce_session_settings(session_settings or {})
        self._memory, self._session = memory, memory.session(session_id, task=task, parent=parent)
        self._also, self._recall = scope_names(also), recall
        self._filtered = False
        """A filter replaces the history that the runner reads, so a run can do without that."""
        self._read: list[Any] | None = None
        """The end of the history that the runner has read, until it next writes."""
        self._ahead: list[Any] = []
        """What the filter has logged before the runner did."""
        self._failed: list[Event] = []
        """The input of the turn that had failed when the runner read the history."""
        self._due = False
        """The runner has read or saved items, and so the filter's next call is for the session's own agent."""
        self._last: CallModelData[Any] | None = None
        self._sub_agents = SubAgents(memory, session_id)

    async def get_items(self, limit: int | None = None, *, wrapper: object = None) -> list[TResponseInputItem]:
        """The items exactly as they were added: all, or the last `limit`. In an outage, those that can be had.

        The runner passes its context as `wrapper`, provided that all four methods of a session take one.
        """
        limit = resolve_session_limit(limit, self.session_settings)
        try:
            latest = await self._newest(limit)
            items: list[Any] = [unmarked(event.data) for event in latest if event.kind == MESSAGE]
            if wrapper and len(items) == limit and (not items or retries.awaits_model(parse(items[-1]))):
                latest = await self._session.events(retries.LONGEST_TURN)
        except Unavailable as error:
            latest = written_here(self._memory, self.session_id)
            items = [] if self._filtered else (await self._session.context(_NO_BUDGET, peek=True)).messages
            items = items if limit is None else items[max(len(items) - limit, 0) :]
            logger.warning("session %r gives the runner a context in place of its history: %s", self.session_id, error)
        self._read, self._due = items[-_ANCHORS:], True
        if wrapper:
            self._failed = retries.failed_input(latest)
        return items

    async def _newest(self, limit: int | None) -> list[Event]:
        """The last `limit` items, with the goals, artifacts and the like that were recorded among them."""
        if limit is None:
            return await self._session.events()
        last = limit = max(limit, 0)
        while True:
            events = await self._session.events(last)
            if not (missing := limit - sum(event.kind == MESSAGE for event in events)) or len(events) < last:
                return events
            last += missing

    async def add_items(self, items: list[TResponseInputItem], *, wrapper: object = None) -> None:
        ahead, failed, self._read, self._ahead, self._failed = self._ahead, self._failed, None, [], []
        items = self._unrepeated(failed if wrapper else [], items)
        if items[: len(ahead)] != ahead:  # The log is to hold what the runner saves, and nothing else.
            await self.rewind(len(ahead))
            ahead = []
        meta = retries.MAY_END_RUN if wrapper and _may_end_run(items, self._last) else None
        await self._session.extend(_marked(new := items[len(ahead) :]), meta=meta)
        if new and not _calls(new[-1:]):
            self._due = True
            await self._sub_agents.finish(new)

    def _unrepeated(self, failed: list[Event], items: list[Any]) -> list[Any]:
        return items[len(retries.repeated(failed, _marked(items), self._memory)) :]

    async def pop_item(self, *, wrapper: object = None) -> TResponseInputItem | None:
        """The item leaves the context and the views. The archive keeps it."""
        self._read, self._ahead = None, []
        records: list[Event] = []
        while (event := await self._session.pop()) and event.kind != MESSAGE:
            records.append(event)
        await self._record_again(reversed(records))
        item: Any = unmarked(event.data) if event else None
        return item  # type: ignore[no-any-return]

    async def rewind(self, count: int) -> None:
        """Take back the last `count` items in one operation, where `pop_item` would take one each."""
        self._read, self._ahead = None, []
        events = await self._newest(count)
        await self._session.rewind(len(events))
        await self._record_again(event for event in events if event.kind != MESSAGE)

    async def _record_again(self, records: Iterable[Event]) -> None:
        for record in records:
            await self._session.record(record.kind, record.data, at=record.at, meta=record.meta)

    async def clear_session(self, *, wrapper: object = None) -> None:
        """The items leave the context and the views. The archive keeps them; `memory.forget` erases."""
        self._read, self._ahead = None, []
        await self._session.clear()

    def input_filter(self, budget: int = 4000) -> Callable[[CallModelData[Any]], Awaitable[ModelInputData]]:
        """For `RunConfig.call_model_input_filter`: the instructions and this session's context, in `budget` tokens."""
        self._filtered = True
        return _Filter(partial(self._bounded, budgets.checked(budget)), self._tools_for)

    async def _is_sub_agents(self, call: CallModelData[Any]) -> bool:
        """The runner saves each step of the session's own run. Any step in between is of an agent run as a tool."""
        if self._due:
            return False
        if last := self._last:  # Unless the model is tried again.
            return call.agent is not last.agent or call.model_data.input != last.model_data.input
        try:  # A run that was resumed starts with its tools.
            return bool(await self._session.events(last=1))
        except Unavailable:
            return True

    async def _bounded(self, budget: int, call: CallModelData[Any]) -> ModelInputData:
        given = call.model_data
        room = budgets.left_after(given.instructions, budget, self._memory)
        if await self._is_sub_agents(call):
            own = self._memory.session(await self._sub_agents.log(call.agent.name, given.input))
            shown: list[Any] = budgets.messages_of(await own.context(room, also=self._also, recall=self._recall))
            return ModelInputData(input=shown, instructions=given.instructions)
        self._due, self._last = False, call
        # A streamed run saves its new input only after its first prompt is made, which must already show it.
        if self._read is not None and (unsaved := self._unrepeated(self._failed, _after(self._read, given.input))):
            await self._session.extend(_marked(unsaved))
            self._read, self._ahead = None, unsaved
        context = await self._session.context(room, also=self._also, recall=self._recall)
        # In an outage, only the runner knows the start of a run that another process paused.
        unknown = "history" in context.incomplete and _calls(given.input) - _calls(context.messages)
        if unknown and not context.omitted and budgets.fit(given.input, room, self._memory):
            return given
        if given.input and not context.parts["recent"] and not context.parts["system"]:
            raise InvalidInput("the filter's session is empty; pass it to the runner too, as session=")
        messages: list[Any] = budgets.messages_of(context)
        return ModelInputData(input=messages, instructions=given.instructions)

    def tools(self) -> list[Tool]:
        """The memory tools, bound to this session. An agent that serves several people needs `memory_tools()`."""
        return _wrapped(lambda _, arguments: self._tools_for(arguments))

    def _tools_for(self, arguments: str) -> MemoryTools:
        session = self._sub_agents.session_named_in(arguments) or self.session_id
        return MemoryTools(self._memory, session, also=self._also)


@dataclass(frozen=True)
class _Filter:
    """It is all that a tool can see of its run's session."""

    bounded: Callable[[CallModelData[Any]], Awaitable[ModelInputData]]
    tools_for: Callable[[str], MemoryTools]

    async def __call__(self, call: CallModelData[Any]) -> ModelInputData:
        return await self.bounded(call)


def memory_tools() -> list[Tool]:
    """For `Agent.tools`. In each run they use the session, and so the scope, of that run's input filter."""
    return _wrapped(_tools_of)


def _tools_of(run: ToolContext[Any], arguments: str) -> MemoryTools:
    if not isinstance(found := run.run_config and run.run_config.call_model_input_filter, _Filter):
        raise InvalidInput("memory_tools() needs RunConfig(call_model_input_filter=session.input_filter()) in each run")
    return found.tools_for(arguments)


def _wrapped(tools_of: Callable[[ToolContext[Any], str], MemoryTools]) -> list[Tool]:
    def wrapped(name: str, description: str, parameters: dict[str, Any]) -> Tool:
        async def invoke(run: ToolContext[Any], arguments: str) -> str:
            return await tools_of(run, arguments).acall(name, arguments)

        return FunctionTool(name, description, parameters, invoke, strict_json_schema=False)

    return [wrapped(**definition["function"]) for definition in definitions()]


def _marked(items: list[Any]) -> list[Any]:
    return [in_place(item) if isinstance(item, dict) else item for item in items]


def _calls(items: list[Any]) -> set[str]:
    return {call.id for item in items for call in parse(item).calls}


def _may_end_run(items: list[Any], step: CallModelData[Any] | None) -> bool:
    """Whether they end in a result that may be the run's output. With no filtered `step`, the agent is not known."""
    if not (items and parse(items[-1]).results):
        return False
    if isinstance(behavior := step and step.agent.tool_use_behavior, dict):
        return any(call.name in behavior["stop_at_tool_names"] for item in items for call in parse(item).calls)
    return behavior != "run_llm_again"


def _after(history: list[Any], items: list[Any]) -> list[Any]:
    """The `items` that follow `history`, from which the runner may have dropped ids, and calls that have no result."""
    if not history:
        return items
    backwards = [item | {"id": None} for item in reversed(items)]
    for anchor in (item | {"id": None} for item in reversed(history)):
        if anchor in backwards:
            return items[len(items) - backwards.index(anchor) :]
    return list(takewhile(lambda item: item.get("role") == "user", reversed(items)))[::-1]
