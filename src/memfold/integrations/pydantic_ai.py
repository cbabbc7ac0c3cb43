"""A capability for Pydantic AI's `Agent`."""

import asyncio
import copy
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from os import urandom
from threading import Lock
from typing import Any, Self

from memfold import BudgetTooSmall, Event, InvalidInput, MemfoldError, Memory, NotFound, Unavailable
from memfold.client.operator import Operator, buffered, token_counter, write_missing, written_here
from memfold.client.validate import scope_names
from memfold.engine import originals
from memfold.engine.events import MESSAGE, ORIGINAL, RETRACTED
from memfold.engine.originals import Original
from memfold.engine.redis.log import Draft
from memfold.extras import require
from memfold.integrations import budgets, retries, scopes
from memfold.integrations.tools import MemoryTools

require("pydantic-ai", "pydantic_ai")

from pydantic_ai import FunctionToolset, RunContext, Tool, UserPromptNode  # noqa: E402
from pydantic_ai.capabilities import AbstractCapability  # noqa: E402
from pydantic_ai.messages import ModelMessage, ModelMessagesTypeAdapter, ModelRequest, ModelResponse  # noqa: E402
from pydantic_ai.models import ModelRequestContext  # noqa: E402

from memfold.integrations import pydantic_ai_steps as steps  # noqa: E402
from memfold.integrations.pydantic_ai_edits import Edits  # noqa: E402

__all__ = ["MemfoldCapability", "load_messages"]

_LEAST_TOKENS = 5
"""Of one message, by which a budget bounds how many a prompt can show."""


def load_messages(memory: Memory, conversation_id: str) -> list[ModelMessage]:
    """A conversation as `all_messages()` gave it, less what was rewound or erased."""
    return _messages(Operator(memory).read(conversation_id))


def _messages(events: list[Event]) -> list[ModelMessage]:
    rewound = {event.id for event in events if event.kind == RETRACTED}
    kept = [originals.read(event.data) for event in events if event.kind == ORIGINAL and event.data["data"]]
    return ModelMessagesTypeAdapter.validate_python([each.data for each in kept if rewound.isdisjoint(each.of or ())])


class _Conversation:
    """Keeps a session in step with the messages of one run."""

    def __init__(self, memory: Memory, id: str, budget: int, task: str | None, parent: str | None) -> None:
        self.memory, self.session = memory, memory.session(id, task=task, parent=parent)
        self._operator = Operator(memory)
        self.recent: deque[steps.HistoryItem] = deque(maxlen=budget // _LEAST_TOKENS + 1)
        self._events: dict[str, str] = {}
        """The id of each logged step's event. It is the step's own, unless that was rewound."""
        self._whole: set[str] = set()
        """The steps whose originals are logged too."""
        self._spent: set[str] = set()
        """Those that were rewound, so that the session cannot hold their ids again."""
        self._erased: set[str] = set()
        self._prompts: list[Any] = []
        self._replies: dict[tuple[Any, ...], str] = {}
        """The id of each reply with calls, by its time and theirs, which stay when a history processor edits it."""
        self._failed: list[Event] = []
        """The input of the turn that had failed when the run began."""
        self._repeats: dict[str, str] = {}
        """By the id of a step that repeats some of that, the id under which it is logged."""
        self._lock = Lock()  # Parallel tool calls log at once.

    def join(self, history: list[ModelMessage], prompt: Any) -> None:
        """Without a history, the run goes on from the session's end. With one, the session must end as it does."""
        self._prompts = list(steps.prompts_in(history))
        given = [step for message in history for step in steps.of(message, self._prompts)]
        try:
            if given:
                self._align(given)
            latest = self._operator.read(self.session.id, self.recent.maxlen)
            self.recent.extend(step for message in _messages(latest) for step in self.steps_of(message))
        except Unavailable:  # With no worker to ask, the ids keep repeats out.
            latest = written_here(self.memory, self.session.id)
        self.log(history)
        self._failed = retries.failed_input(steps.last_turns(latest)) if prompt else []
        self._prompts.append(prompt)

    def steps_of(self, message: ModelMessage) -> list[steps.HistoryItem]:
        found = steps.of(message, self._prompts)
        if isinstance(message, ModelResponse) and message.tool_calls:
            key = (message.timestamp, *(call.tool_call_id for call in message.tool_calls))
            found[0].id = self._replies.setdefault(key, found[0].id)
        for step in found:
            step.id = self._repeats.get(step.id, step.id)
        return found

    def resume(self) -> list[ModelMessage]:
        """The logged conversation, as the history of a run that answers its deferred calls."""
        history = load_messages(self.memory, self.session.id)
        self._whole.update(step.id for message in history for step in steps.of(message))
        return history

    def skip_repeat(self, messages: list[ModelMessage], masked: Mapping[str, steps.HistoryItem] = {}) -> bool:
        """If the run's prompt is that of a turn that has failed, have it count as logged."""
        failed, self._failed = self._failed, []
        if not (failed and messages and (found := self.steps_of(messages[-1])[-1:])):
            return False
        (step,) = found
        if (
            not (first := retries.repeated(failed, [masked.get(step.id, step).item], self.memory))
            or step.id == first[0].id
        ):
            return False
        write_missing(self.session, [retries.stand_in(step.id, first[0])])
        self._repeats[step.id] = first[0].id
        self._whole.add(first[0].id)
        return True

    def _align(self, given: list[steps.HistoryItem]) -> None:
        known = self._shared(given)
        rest = given[known:]
        drafts = [Draft(MESSAGE, step.item, step.id) for step in rest]
        verdicts = self._operator.judge(self.session.id, drafts) if rest else []
        self._erased = {step.id for step, verdict in zip(rest, verdicts, strict=True) if verdict == "erased"}
        self._whole.update(step.id for step in given[:known])

    def _shared(self, given: list[steps.HistoryItem]) -> int:
        """How many of the steps the session has, once it is rewound to them."""
        for index in reversed(range(len(given))):
            with suppress(NotFound):
                if (event := self.session.event(given[index].id)).kind == MESSAGE:
                    self.session.rewind(len(self.session.events(start=event.position + 1)))
                    return index + 1
                self._spent.add(given[index].id)
        # A history that a front end has made anew has other times, and so other ids.
        last = [event.data for event in self.session.events(last=2)]
        return len(given) if last == [step.item for step in given[-2:]] else 0

    def log(
        self, messages: list[ModelMessage], *, pending: bool = False, masked: Mapping[str, steps.HistoryItem] = {}
    ) -> None:
        """A `pending` request is still being filled in, so its original waits for the next call.

        `masked` has the versions to log of some steps, by id.
        """
        with self._lock:
            self._log(messages, pending, masked)

    def _log(self, messages: list[ModelMessage], pending: bool, masked: Mapping[str, steps.HistoryItem]) -> None:
        drafts, events, whole, new = [], dict[str, str](), set[str](), []
        for message, found in reversed(list(self._unlogged(messages))):
            for step in found:
                if not (id := self._events.get(step.id)):
                    id = urandom(8).hex() if step.id in self._spent else step.id
                    new.append(masked.get(step.id, step))
                    drafts.append(Draft(MESSAGE, new[-1].item, id))
                events[step.id] = id
            if not (pending and message is messages[-1]):
                (data,) = ModelMessagesTypeAdapter.dump_python([message], mode="json")
                ids = [events[step.id] for step in found]
                drafts.append(Original(data, ids).draft(f"original-{ids[0]}"))
                whole.update(step.id for step in found)
        if drafts:
            write_missing(self.session, drafts)
        self._events |= events
        self._whole |= whole
        self.recent.extend(new)

    def _unlogged(self, messages: list[ModelMessage]) -> Iterator[tuple[ModelMessage, list[steps.HistoryItem]]]:
        """Newest first. Of two requests that were joined, only the later."""
        for message in reversed(messages):
            found = self.steps_of(message)
            if fresh := [step for step in found if step.id not in self._whole and step.id not in self._erased]:
                if len(fresh) < len(found) and isinstance(message, ModelRequest):
                    parts: list[Any] = [part for step in fresh for part in step.message.parts]
                    message = replace(message, parts=parts)
                yield message, fresh
            if any(step.id in self._whole for step in found):
                return


class MemfoldCapability(AbstractCapability[Any]):
    """Logs every message, and gives the model its instructions and a context in `budget` tokens.

    The session is the run's `conversation_id`. `scope`, `task` and `parent` are each a name, or a function of the
    `RunContext`. `also` names other scopes to read from. One `Memory` serves `run`, `run_sync` and `run_stream`.
    """

    _conversation: _Conversation
    """Only the copy that serves one run has it."""
    _messages: Sequence[ModelMessage] = ()
    """The run's own list. The context that `on_run_error` is given has the one from before the run."""

    def __init__(
        self,
        memory: Memory,
        budget: int = 4000,
        *,
        scope: scopes.Choice = None,
        also: Iterable[str] = (),
        recall: bool = True,
        tools: bool = True,
        task: scopes.Choice = None,
        parent: scopes.Choice = None,
    ) -> None:
        if not isinstance(memory, Memory):
            raise InvalidInput(f"MemfoldCapability takes a Memory, for async runs too, not {type(memory).__name__}")
        self._memory, self._budget, self._scope = buffered(memory), budgets.checked(budget), scopes.checked(scope)
        self._also, self._recall = scope_names(also), recall
        self._task, self._parent = scopes.checked(task, "a task"), scopes.checked(parent, "a parent")
        self._definitions = [each["function"] for each in MemoryTools(memory).definitions] if tools else []

    @classmethod
    def get_serialization_name(cls) -> None:
        """An open `Memory` cannot be written in an agent's spec."""

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        own, memory = copy.copy(self), scopes.of_request(self._memory, self._scope, ctx)
        task, parent = scopes.chosen(self._task, ctx), scopes.chosen(self._parent, ctx)
        own._conversation = _Conversation(memory, str(ctx.conversation_id), self._budget, task, parent)  # noqa: SLF001
        return own

    def get_toolset(self) -> FunctionToolset[Any] | None:
        return FunctionToolset([self._tool(**each) for each in self._definitions]) if self._definitions else None

    def _tool(self, name: str, description: str, parameters: dict[str, Any]) -> Tool[Any]:
        async def call(**arguments: Any) -> str:
            tools = MemoryTools(self._conversation.memory, self._conversation.session.id, also=self._also)
            return await tools.acall(name, arguments)

        return Tool.from_schema(call, name, description, parameters)

    async def before_run(self, ctx: RunContext[Any]) -> None:
        await asyncio.to_thread(self._conversation.join, list(ctx.messages), ctx.prompt)

    async def before_node_run(self, ctx: RunContext[Any], *, node: Any) -> Any:
        if isinstance(node, UserPromptNode) and node.deferred_tool_results is not None and not ctx.messages:
            ctx.messages[:] = await asyncio.to_thread(self._conversation.resume)
        self._messages = ctx.messages
        return node

    async def before_tool_execute(self, ctx: RunContext[Any], *, call: Any, tool_def: Any, args: Any) -> Any:
        """A call is logged before it runs, so that a tool that raises, or a process that dies, leaves a trace of it."""
        await asyncio.to_thread(self._conversation.log, list(ctx.messages))
        return args

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        request_context.messages = await asyncio.to_thread(self._bounded, list(ctx.messages), request_context)
        return request_context

    def _bounded(self, messages: list[ModelMessage], request: ModelRequestContext) -> list[ModelMessage]:
        conversation, system = self._conversation, steps.system_prompt(request.messages)
        instructions = [part.content for part in request.model_request_parameters.instruction_parts or ()]
        room = budgets.left_after([*(part.content for part in system), *instructions], self._budget, self._memory)
        edits = Edits(messages, request.messages, conversation.steps_of, token_counter(self._memory))
        if conversation.skip_repeat(messages, edits.masked):  # The edits are now to the step that was logged.
            edits = Edits(messages, request.messages, conversation.steps_of, token_counter(self._memory))
        conversation.log(messages, pending=True, masked=edits.masked)
        if edits.tokens >= room:
            raise BudgetTooSmall(f"what other capabilities add takes all {room:,} tokens that the instructions leave")
        context = conversation.session.context(room - edits.tokens, also=self._also, format="chat", recall=self._recall)
        shown = steps.restored(budgets.messages_of(context), edits.applied(conversation.recent, len(context.messages)))
        prompt = list(steps.joined([*edits.first, *shown, *edits.last]))
        if isinstance(first := prompt[0], ModelRequest):
            first.parts = [*system, *first.parts]
        elif system:
            prompt.insert(0, ModelRequest(system))
        if isinstance(last := prompt[-1], ModelRequest) and isinstance(given := messages[-1], ModelRequest):
            prompt[-1] = replace(given, parts=last.parts)
        return prompt

    async def after_run(self, ctx: RunContext[Any], *, result: Any) -> Any:
        await asyncio.to_thread(self._conversation.log, result.all_messages())
        return result

    async def on_run_error(self, ctx: RunContext[Any], *, error: BaseException) -> Any:
        with suppress(MemfoldError):  # The run's own error says more.
            await asyncio.to_thread(self._conversation.skip_repeat, list(self._messages))
            await asyncio.to_thread(self._conversation.log, list(self._messages))
        raise error
