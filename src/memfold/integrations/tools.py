"""Tools that let an agent search its memory, add to it, and open what a context has shortened."""

import asyncio
import json
from collections.abc import Iterable
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from memfold import AsyncMemory, Attempt, Event, Hit, InvalidInput, MemfoldError, Memory, Receipt, Source, Summary
from memfold.client.operator import in_project, masked_event, whole_briefing
from memfold.client.validate import scope_names
from memfold.embedded.projects import EVERYWHERE
from memfold.engine.codec import well_formed
from memfold.engine.formats.messages import as_memory, flatten
from memfold.engine.formats.previews import excerpt

__all__ = ["MemoryTools"]

FAILED = "Error: "
WRITING = ("remember", "revise", "withdraw")
_PAGE = 4000
_HIT = 600

_FactId = Annotated[str, Meta(description='The id that recall gives as "(fact <id>)".')]


class _Tool(Struct, forbid_unknown_fields=True):
    """A tool's arguments. Its docstring is what the model is told."""

    def within(self, own: str, also: list[str]) -> "_Tool":
        """The call, held to the scopes that the application gave."""
        return self

    def ask(self, memory: Memory | AsyncMemory, session: str | None) -> Any:
        """One call of the memory. With an `AsyncMemory` the result is still to be awaited."""
        raise NotImplementedError

    def tell(self, answer: Any) -> str:
        raise NotImplementedError


class _Recall(_Tool):
    """Search long-term memory: facts, summaries, and the messages and tool output of this and earlier sessions."""

    query: Annotated[str, Meta(description="The words, names or ids to look for.")]
    limit: Annotated[int, Meta(ge=1, le=50)] = 5
    kind: Literal["any", "event", "summary", "fact", "preference", "rule", "decision", "artifact"] = "any"
    role: Annotated[Literal["any", "user", "assistant", "tool", "record"], Meta(description="Who said it.")] = "any"
    since: Annotated[str, Meta(description="The first date (YYYY-MM-DD) or time.")] = ""
    until: Annotated[str, Meta(description="The last date (YYYY-MM-DD) or time.")] = ""
    where: Annotated[dict[str, Any], Meta(description="Labels that a hit must have.")] = {}
    also: Annotated[list[str], Meta(description="Shared scopes to search. Default: all that you may read.")] = []

    def within(self, own: str, also: list[str]) -> _Tool:
        _check_given(self.also, [own, *also])
        return replace(self, also=[name for name in self.also or also if name != own])

    def ask(self, memory: Memory | AsyncMemory, session: str | None) -> Any:
        kind, role = (None if each == "any" else each for each in (self.kind, self.role))
        since, until = self.since or None, self.until or None
        return memory.recall(
            self.query, self.limit, kind, since=since, until=until, role=role, where=self.where, also=self.also
        )

    def tell(self, answer: list[Hit]) -> str:
        lines = (
            f"- [{hit.who} {hit.at:%Y-%m-%d}] {excerpt(hit.text, _HIT)}{_cite(hit.sources)}" + self._origin(hit)
            for hit in answer
        )
        return "\n".join(lines) or "Nothing found."

    def _origin(self, hit: Hit) -> str:
        if hit.scope not in self.also:
            return f" (fact {hit.fact})" if hit.fact else ""
        return f" (fact {hit.fact}, everywhere)" if hit.fact and hit.scope == EVERYWHERE else f" (scope {hit.scope})"


class _Writing(_Tool, kw_only=True):
    everywhere: Annotated[bool, Meta(description="Only if the user means all of their projects, not this one.")] = False
    """Offered only in a user's own store. Elsewhere the scopes may be different people's."""


class _Remember(_Writing):
    """Save one fact that later sessions will need, as a sentence that stands on its own."""

    text: str
    kind: Literal["fact", "preference", "rule", "decision", "artifact"] = "fact"
    key: Annotated[str, Meta(description="Such as db.port. A later fact with this key replaces this one.")] = ""
    pinned: Annotated[bool, Meta(description="Only for what every session must be told.")] = False
    meta: Annotated[dict[str, Any], Meta(description="Labels that recall's `where` can ask for.")] = {}

    def ask(self, memory: Memory | AsyncMemory, session: str | None) -> Any:
        return memory.remember(self.text, self.kind, self.key or None, pinned=self.pinned, meta=self.meta)

    def tell(self, answer: Receipt) -> str:
        return "Remembered."


class _Revise(_Writing):
    """Replace a fact that has changed, or was wrong, with a new version."""

    fact: _FactId
    text: Annotated[str, Meta(description="The whole new version, as a sentence that stands on its own.")]

    def ask(self, memory: Memory | AsyncMemory, session: str | None) -> Any:
        return memory.revise(self.fact, self.text)

    def tell(self, answer: Receipt) -> str:
        return "Revised."


class _Withdraw(_Writing):
    """End a fact, rule or preference that holds no more and has no new version."""

    fact: _FactId
    reason: str = ""

    def ask(self, memory: Memory | AsyncMemory, session: str | None) -> Any:
        return memory.withdraw(self.fact, self.reason.strip() or None)

    def tell(self, answer: Receipt) -> str:
        return "Withdrawn."


class _Briefing(_Tool):
    """Read what a new session should know: the rules, preferences and facts that hold, and where a task stands."""

    budget: Annotated[int, Meta(ge=100, le=20_000, description="In tokens.")] = 2000
    task: Annotated[str, Meta(description="Such as a branch or a ticket. Default: the latest unfinished one.")] = ""

    def ask(self, memory: Memory | AsyncMemory, session: str | None) -> Any:
        return whole_briefing(memory, self.budget, self.task or None)

    def tell(self, answer: Summary) -> str:
        return answer.text or "Nothing is known yet."


class _Attempts(_Tool):
    """See whether a tool call was made before, in any session, how it went, and what worked if it failed."""

    tool: Annotated[str, Meta(description="The tool's name. Default: any.")] = ""
    arguments: Annotated[str, Meta(description="A text in its arguments, such as an address or a command.")] = ""
    failed: Annotated[bool, Meta(description="Only those that still fail.")] = False
    limit: Annotated[int, Meta(ge=1, le=50)] = 10

    def ask(self, memory: Memory | AsyncMemory, session: str | None) -> Any:
        return memory.attempts(self.tool or None, self.arguments or None, failed=self.failed or None, limit=self.limit)

    def tell(self, answer: list[Attempt]) -> str:
        lines = (
            f"- [{each.last_at:%Y-%m-%d}, calls: {each.count}] {each.tool}({excerpt(flatten(each.arguments), _HIT)}) "
            + (f"failed: {each.error}" if each.failed else "worked")
            + (f". What worked instead: {each.worked_instead}" if each.worked_instead else "")
            + _cite(each.sources)
            for each in answer
        )
        return "\n".join(lines) or "No such call is known."


class _OpenEvent(_Tool):
    """Read an event in full, a page at a time: one that is shown as "of event <id> omitted", or that recall cites."""

    id: str
    session: Annotated[str, Meta(description="Leave it out for an event of this session.")] = ""
    offset: Annotated[int, Meta(ge=0, description="The character to start from.")] = 0
    scope: Annotated[str, Meta(description="Only if recall names one with the event.")] = ""

    def within(self, own: str, also: list[str]) -> _Tool:
        _check_given([self.scope or own], [own, *also])
        return self

    def ask(self, memory: Memory | AsyncMemory, session: str | None) -> Any:
        memory = memory.scoped(self.scope) if self.scope else memory
        return masked_event(memory, Source(_named(self.session or session), self.id))

    def tell(self, answer: Event) -> str:
        message = answer.message
        if not message.role:
            return "That event was taken back."
        parts = [message.text, *(f"{call.name}({flatten(call.arguments)})" for call in message.calls)]
        text = "\n".join(filter(None, [*parts, *(result.text for result in message.results)]))
        text, end = text or json.dumps(answer.data, ensure_ascii=False), self.offset + _PAGE
        if self.offset >= len(text):
            return f"The event has only {len(text)} characters."
        more = f"\n[{len(text) - end} characters follow: call again with offset={end}]" if end < len(text) else ""
        return text[self.offset : end] + more


class _Summary(_Tool):
    """Read a summary of the project, a week, day or session; what is still open; or who changed a file, and why."""

    level: Literal["project", "week", "day", "session", "open", "file"] = "project"
    name: Annotated[
        str, Meta(description="YYYY-MM-DD, yesterday, last week, a session's id or a path. Default: the current one.")
    ] = ""

    def ask(self, memory: Memory | AsyncMemory, session: str | None) -> Any:
        if self.level == "session":
            return memory.session(_named(self.name or session)).summary()
        return memory.summary(self.level, self.name or None)

    def tell(self, answer: Summary | None) -> str:
        if not answer:
            return "None is known." if self.level in ("open", "file") else "There is no such summary."
        below = {"project": "Weeks", "week": "Days"}.get(answer.level)
        return answer.text + (f"\n{below} with a summary: {', '.join(answer.children[-12:])}" if below else "")


_TOOLS: dict[str, type[_Tool]] = {
    "recall": _Recall,
    "remember": _Remember,
    "revise": _Revise,
    "withdraw": _Withdraw,
    "briefing": _Briefing,
    "attempts": _Attempts,
    "open_event": _OpenEvent,
    "summary": _Summary,
}


def _named(session: str | None) -> str:
    if not session:
        raise InvalidInput("name the session; recall gives it with each event")
    return session


def _check_given(names: list[str], given: list[str]) -> None:
    for name in names:
        if name not in given:
            raise InvalidInput(f"you may not read the scope {name!r:.60}; you may read {', '.join(given)}")


def _cite(sources: Iterable[Source]) -> str:
    return next((f" (event {source.id} of session {source.session})" for source in sources if source.session), "")


def _definition(name: str, tool: type[_Tool], offer_everywhere: bool) -> dict[str, Any]:
    (schema,) = msgspec.json.schema_components([tool])[1].values()
    del schema["title"]
    if not offer_everywhere:
        schema["properties"].pop("everywhere", None)
    for each in schema["properties"].values():
        each.setdefault("type", "string")  # Some providers refuse an enum that has no type.
    function = {"name": name, "description": schema.pop("description"), "parameters": schema}
    return {"type": "function", "function": function}


def definitions(offer_everywhere: bool = False) -> list[dict[str, Any]]:
    return [_definition(name, tool, offer_everywhere) for name, tool in _TOOLS.items()]


def _parse(name: str, arguments: str | dict[str, Any] | None) -> _Tool:
    if name not in _TOOLS:
        raise InvalidInput(f"there is no tool {name!r:.60}; there are {', '.join(_TOOLS)}")
    try:
        given = json.loads(arguments) if isinstance(arguments, str) and arguments.strip() else arguments or {}
        if isinstance(given, dict):  # Models write null for what they leave out.
            given = {key: value for key, value in given.items() if value is not None}
        return msgspec.convert(given, _TOOLS[name], strict=False)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"bad arguments for {name}: {error}") from None


def _marked(text: str) -> str:
    """As data, which also keeps what was recalled from being learnt a second time."""
    return as_memory(well_formed(text))["content"]  # type: ignore[no-any-return]


class MemoryTools:
    """The tools of one scope. `session` is the one that the agent is running in, if there is one.

    `also` names the other scopes that the model may read. It can write to none of them.
    """

    def __init__(self, memory: Memory | AsyncMemory, session: str | None = None, *, also: Iterable[str] = ()) -> None:
        self._memory, self._session, self._also = memory, session, scope_names(also)
        if in_project(memory):
            self._also.append(EVERYWHERE)

    @property
    def definitions(self) -> list[dict[str, Any]]:
        """For the `tools` of OpenAI's Chat Completions."""
        return definitions(in_project(self._memory))

    def _memory_for(self, tool: _Tool) -> Memory | AsyncMemory:
        if not (isinstance(tool, _Writing) and tool.everywhere):
            return self._memory
        if not in_project(self._memory):
            raise InvalidInput("this memory has no `everywhere`; leave it out")
        return self._memory.scoped(EVERYWHERE)

    def call(self, name: str, arguments: str | dict[str, Any] | None = None) -> str:
        """Run a call as the model made it. A failure comes back as text that starts with "Error: ", for the model."""
        if isinstance(self._memory, AsyncMemory):
            raise InvalidInput("with an AsyncMemory, use `await tools.acall(...)`")
        try:
            tool = _parse(name, arguments).within(self._memory.scope, self._also)
            return _marked(tool.tell(tool.ask(self._memory_for(tool), self._session)))
        except MemfoldError as error:
            return f"{FAILED}{error}"

    async def acall(self, name: str, arguments: str | dict[str, Any] | None = None) -> str:
        """`call` for asyncio, with either kind of memory."""
        if isinstance(self._memory, Memory):
            return await asyncio.to_thread(self.call, name, arguments)
        try:
            tool = _parse(name, arguments).within(self._memory.scope, self._also)
            return _marked(tool.tell(await tool.ask(self._memory_for(tool), self._session)))
        except MemfoldError as error:
            return f"{FAILED}{error}"
