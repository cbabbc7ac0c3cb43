"""A session for the OpenAI Agents SDK, and the input filter that holds its prompt under a budget."""

from collections.abc import Awaitable, Callable
from itertools import takewhile
from typing import Any

from memfold import AsyncMemory, Event, InvalidInput
from memfold.engine.events import MESSAGE
from memfold.engine.formats.instructions import in_place, unmarked
from memfold.extras import require
from memfold.integrations import budgets
from memfold.integrations.tools import MemoryTools

require("openai-agents", "agents")

from agents import FunctionTool, SessionSettings, Tool, TResponseInputItem  # noqa: E402
from agents.memory.session_settings import coerce_session_settings, resolve_session_limit  # noqa: E402
from agents.run_config import CallModelData, ModelInputData  # noqa: E402

__all__ = ["MemfoldSession"]

_ANCHORS = 20


class MemfoldSession:
    """Use it wherever the SDK takes a `SQLiteSession` or a `RedisSession`. The caller closes `memory`."""

    def __init__(
        self, session_id: str, memory: AsyncMemory, session_settings: SessionSettings | dict[str, Any] | None = None
    ) -> None:
        if not isinstance(memory, AsyncMemory):
            raise InvalidInput(f"MemfoldSession takes an AsyncMemory, not {type(memory).__name__}")
        self.session_id = session_id
        self.session_settings: SessionSettings | None = coerce_session_settings(session_settings or {})
        self._memory, self._session = memory, memory.session(session_id)
        self._read: list[Any] | None = None
        """The end of the history that the runner has read, until it next writes."""
        self._ahead: list[Any] = []
        """What the filter has logged before the runner did."""

    async def get_items(self, limit: int | None = None) -> list[TResponseInputItem]:
        """The items exactly as they were added: all of them, or the last `limit`."""
        limit = resolve_session_limit(limit, self.session_settings)
        last = limit = None if limit is None else max(limit, 0)
        while True:
            events = await self._session.events(last)
            items: list[Any] = [unmarked(event.data) for event in events if event.kind == MESSAGE]
            if last is None or limit is None or len(items) == limit or len(events) < last:
                self._read = items[-_ANCHORS:]
                return items
            last += limit - len(items)  # Some were recorded goals, artifacts and the like.

    async def add_items(self, items: list[TResponseInputItem]) -> None:
        ahead, self._read, self._ahead = self._ahead, None, []
        if items[: len(ahead)] != ahead:  # The log is to hold what the runner saves, and nothing else.
            while ahead:
                ahead.pop()
                await self.pop_item()
        await self._session.extend(_marked(items[len(ahead) :]))

    async def pop_item(self) -> TResponseInputItem | None:
        """The item leaves the context and the views. The archive keeps it."""
        self._read, self._ahead = None, []
        records: list[Event] = []
        while (event := await self._session.pop()) and event.kind != MESSAGE:
            records.append(event)
        for record in reversed(records):
            await self._session.record(record.kind, record.data, at=record.at)
        item: Any = unmarked(event.data) if event else None
        return item  # type: ignore[no-any-return]

    async def clear_session(self) -> None:
        """The items leave the context and the views. The archive keeps them; `memory.forget` erases."""
        self._read, self._ahead = None, []
        await self._session.clear()

    def input_filter(self, budget: int = 4000) -> Callable[[CallModelData[Any]], Awaitable[ModelInputData]]:
        """For `RunConfig.call_model_input_filter`: the instructions and this session's context, in `budget` tokens."""
        budgets.checked(budget)

        async def bounded(call: CallModelData[Any]) -> ModelInputData:
            given = call.model_data
            room = budgets.left_after(given.instructions, budget, self._memory)
            # A streamed run saves its new input only after its first prompt is made, which must already show it.
            if self._read is not None and (unsaved := _after(self._read, given.input)):
                await self._session.extend(_marked(unsaved))
                self._read, self._ahead = None, unsaved
            messages: list[Any] = budgets.messages_of(await self._session.context(room))
            if given.input and not messages:
                raise InvalidInput("the filter's session is empty; pass it to the runner too, as session=")
            return ModelInputData(input=messages, instructions=given.instructions)

        return bounded

    def tools(self) -> list[Tool]:
        """For `Agent.tools`: recall, remember, revise, withdraw, briefing, open_event and summary."""
        tools = MemoryTools(self._memory, self.session_id)

        def wrapped(name: str, description: str, parameters: dict[str, Any]) -> Tool:
            async def invoke(_: object, arguments: str) -> str:
                return await tools.acall(name, arguments)

            return FunctionTool(name, description, parameters, invoke, strict_json_schema=False)

        return [wrapped(**definition["function"]) for definition in tools.definitions]


def _marked(items: list[Any]) -> list[Any]:
    return [in_place(item) if isinstance(item, dict) else item for item in items]


def _after(history: list[Any], items: list[Any]) -> list[Any]:
    """The `items` that follow `history`, from which the runner may have dropped ids, and calls that have no result."""
    if not history:
        return items
    backwards = [item | {"id": None} for item in reversed(items)]
    for anchor in (item | {"id": None} for item in reversed(history)):
        if anchor in backwards:
            return items[len(items) - backwards.index(anchor) :]
    return list(takewhile(lambda item: item.get("role") == "user", reversed(items)))[::-1]
