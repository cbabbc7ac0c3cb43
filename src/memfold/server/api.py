"""The HTTP API. Each route is one call of `AsyncMemory`."""

from collections.abc import AsyncIterator
from datetime import datetime
from typing import Annotated, Any, Self

import msgspec
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import StreamingResponse
from msgspec import Struct

import memfold
from memfold import (
    AsyncMemory,
    AsyncSession,
    Attempt,
    Context,
    Erasure,
    Fact,
    Hit,
    Match,
    Receipt,
    SessionInfo,
    Source,
    Summary,
)
from memfold.client.operator import ask, masked_event
from memfold.engine.settings import MIB
from memfold.projections.questions import Export, ExportPlace
from memfold.server import arguments
from memfold.server.replies import Failure, reply

_PAGE_BYTES = 4 * MIB
_READ_AT_ONCE = 25
_JSON_LINES = "application/x-ndjson"

router = APIRouter(prefix="/v1", generate_unique_id_function=lambda route: route.name)
SCHEMAS: dict[str, Any] = {}
"""Of the results, for the OpenAPI document. They come from the structs that the library returns."""


class Event(Struct):
    """`data` is the message or record as it was given. `position` is its place in the session."""

    session: str
    id: str
    position: int
    at: datetime
    kind: str
    data: Any
    meta: dict[str, Any]

    @classmethod
    def of(cls, event: memfold.Event) -> Self:
        return cls(event.session, event.id, event.position, event.at, event.kind, event.data, event.meta)


class _Memories:
    """The only way from a route to the store. The tenant comes from the guard, never from an argument."""

    def __init__(self, request: Request) -> None:
        self._served: AsyncMemory = request.app.state.memory
        self._for_one_scope: bool = request.app.state.for_one_scope
        self._tenant: str = request.state.tenant

    def __call__(self, scope: str | None) -> AsyncMemory:
        """`scope` is None if the request names none."""
        if not scope and not self._for_one_scope:
            raise memfold.InvalidInput(
                "scope: name whose memory this is. If all requests are one person's, start the server with --scope"
            )
        return self._served.scoped(scope or self._served.scope, self._tenant)

    def of_tenant(self) -> AsyncMemory:
        """For a request that is about no one scope."""
        return self(self._served.scope)


async def _memories(request: Request) -> _Memories:
    return _Memories(request)


Memories = Annotated[_Memories, Depends(_memories)]


async def read_events(session: AsyncSession, start: int, limit: int) -> AsyncIterator[memfold.Event]:
    """A few at a time, since each one may have many megabytes."""
    while limit and (found := await session.events(start=start, limit=min(limit, _READ_AT_ONCE))):
        for event in found:
            yield event
        start, limit = found[-1].position + 1, limit - len(found)


def _gives(kind: Any) -> dict[int | str, dict[str, Any]]:
    schemas, components = msgspec.json.schema_components([kind, Failure], ref_template="#/components/schemas/{name}")
    SCHEMAS.update(components)
    result, failure = ({"content": {"application/json": {"schema": schema}}} for schema in schemas)
    return {
        200: {"description": "Done.", **result},
        "4XX": {"description": "Refused. Nothing was written.", **failure},
        503: {"description": "Redis or the worker did not answer. Try again.", **failure},
    }


@router.post("/append", responses=_gives(list[Receipt]))
async def append(memory: Memories, given: arguments.Append) -> Response:
    """Log messages: all of them, or none."""
    return reply(
        await memory(given.scope)
        .session(given.session, task=given.task, parent=given.parent)
        .extend(given.messages, given.ids, given.at, meta=given.meta)
    )


@router.post("/record", responses=_gives(Receipt))
async def record(memory: Memories, given: arguments.Record) -> Response:
    """Log any other activity, such as a goal, plan, todo, constraint, decision, artifact or error."""
    return reply(
        await memory(given.scope)
        .session(given.session, task=given.task, parent=given.parent)
        .record(given.kind, given.data, given.id, given.at, meta=given.meta)
    )


@router.post("/context", responses=_gives(Context))
async def context(memory: Memories, given: arguments.GetContext, request: Request) -> Response:
    """Messages to send to a model, in at most `budget` tokens."""
    return reply(
        await memory(given.scope)
        .session(given.session, task=given.task, parent=given.parent)
        .context(
            given.budget,
            given.query,
            given.as_of,
            also=given.also,
            format=given.format,
            recall=given.recall,
            peek=request.state.read_only,
        )
    )


@router.post("/end", responses=_gives(None))
async def end(memory: Memories, given: arguments.InSession) -> Response:
    """Have a session summarised now. It can still be appended to."""
    await memory(given.scope).session(given.session).end()
    return reply(None)


@router.post("/rewind", responses=_gives(None))
async def rewind(memory: Memories, given: arguments.Rewind) -> Response:
    """Take the newest events out of the context and the views, all at once. The archive keeps them."""
    await memory(given.scope).session(given.session).rewind(given.count)
    return reply(None)


@router.post("/remember", responses=_gives(Receipt))
async def remember(memory: Memories, given: arguments.Remember) -> Response:
    """State a fact. Saying it again only renews it."""
    return reply(await memory(given.scope).remember(**given.model_dump(exclude={"scope"})))


@router.post("/revise", responses=_gives(Receipt))
async def revise(memory: Memories, given: arguments.Revise) -> Response:
    """State a new version of a fact. The old one becomes history."""
    return reply(await memory(given.scope).revise(given.fact, given.text, pinned=given.pinned, meta=given.meta))


@router.post("/withdraw", responses=_gives(Receipt))
async def withdraw(memory: Memories, given: arguments.Withdraw) -> Response:
    """End a fact. It stays in the history, and what it replaced does not come back."""
    return reply(await memory(given.scope).withdraw(given.fact, given.reason))


@router.post("/recall", responses=_gives(list[Hit]))
async def recall(request: Request, memory: Memories, given: arguments.Recall) -> Response:
    """The facts, summaries and events that best match `query`."""
    return reply(await memory(given.scope).recall(**given.model_dump(exclude={"scope"}), peek=request.state.read_only))


@router.post("/forget", responses=_gives(Erasure))
async def forget(memory: Memories, given: arguments.Forget) -> Response:
    """Erase one thing for good: a `session`, an `event` of it, a `fact`, or the `whole` scope or tenant."""
    if sum(each is not None for each in (given.session, given.fact, given.whole)) != 1:
        raise memfold.InvalidInput("name one thing to forget: session, session with event, fact, or whole")
    whole = {"scope": given.whole == "scope", "tenant": given.whole == "tenant"}
    within = memory.of_tenant() if whole["tenant"] else memory(given.scope)
    return reply(await within.forget(given.session, given.event, given.fact, **whole, dry_run=given.dry_run))


@router.post("/scan", responses=_gives(list[Match]))
async def scan(memory: Memories, given: arguments.Scan) -> Response:
    """The raw events that hold a text, such as a leaked key, which `recall` cannot find since it is masked."""
    return reply(await memory(given.scope).scan(given.text))


@router.post("/query", responses=_gives(Any))
async def query(memory: Memories, given: arguments.QueryProjection) -> Response:
    """Whatever the `query` method of one of your own projections returns."""
    return reply(await memory(given.scope).query(given.projection, **given.arguments))


@router.post("/sync", responses=_gives(None))
async def sync(memory: Memories, given: arguments.Sync) -> Response:
    """Wait until what was appended so far is in every view."""
    await memory(given.scope).sync(given.timeout)
    return reply(None)


@router.get("/scopes", responses=_gives(list[str]))
async def scopes(memory: Memories) -> Response:
    """The names of the tenant's scopes."""
    return reply(await memory.of_tenant().scopes())


@router.get("/sessions", responses=_gives(list[SessionInfo]))
async def sessions(memory: Memories, given: Annotated[arguments.InScope, Query()]) -> Response:
    """The scope's sessions, oldest first."""
    return reply(await memory(given.scope).sessions())


@router.get("/events", responses=_gives(list[Event]))
async def events(memory: Memories, given: Annotated[arguments.ListEvents, Query()]) -> Response:
    """A page of a session's events. The next starts after the last one's `position`, until one is empty."""
    page, size = [], 0
    async for each in read_events(memory(given.scope).session(given.session), given.start, given.limit):
        page.append(Event.of(each))
        if (size := size + each.size) > _PAGE_BYTES:
            break
    return reply(page)


@router.get("/event", responses=_gives(Event))
async def event(memory: Memories, given: Annotated[arguments.OpenEvent, Query()]) -> Response:
    """One event in full: one of the `sources` of a summary, fact or hit, or one that a context shortened."""
    scope, source = memory(given.scope), Source(given.session, given.id)
    return reply(Event.of(await (masked_event(scope, source) if given.masked else scope.event(source))))


@router.get(
    "/export",
    response_class=StreamingResponse,
    responses=_gives(None) | {200: {"description": "One JSON object a line.", "content": {_JSON_LINES: {}}}},
)
async def export(memory: Memories, given: Annotated[arguments.GetExport, Query()]) -> Response:
    """All of a scope's data, as `memfold export` writes it. If the store fails halfway, the connection is broken."""
    scope = memory(given.scope)

    async def pages(page: str, place: ExportPlace | None) -> AsyncIterator[str]:
        yield page
        while place:
            page, place = await ask(scope, Export(None, given.derived, place))
            yield page

    first = await ask(scope, Export(None, given.derived, ExportPlace()))  # While an error can still be the status.
    return StreamingResponse(pages(*first), media_type=_JSON_LINES)


@router.post("/attempts", responses=_gives(list[Attempt]))
async def attempts(memory: Memories, given: arguments.ListAttempts) -> Response:
    """The tool calls that were made and how they went, the latest first."""
    return reply(await memory(given.scope).attempts(**given.model_dump(exclude={"scope"})))


@router.post("/warning", responses=_gives(str | None))
async def warning(memory: Memories, given: arguments.GetWarning) -> Response:
    """If this call is known to fail, a text that says so, with what worked in its place."""
    return reply(await memory(given.scope).warning(given.tool, given.arguments))


@router.get("/briefing", responses=_gives(Summary))
async def briefing(memory: Memories, given: Annotated[arguments.GetBriefing, Query()]) -> Response:
    """What a new session should know, in at most `budget` tokens."""
    return reply(await memory(given.scope).briefing(given.budget, task=given.task))


@router.get("/summary", responses=_gives(Summary | None))
async def summary(memory: Memories, given: Annotated[arguments.GetSummary, Query()]) -> Response:
    """A summary, or null if there is none. A week or day with no `key` is the current one."""
    if given.level == "session":
        return reply(await memory(given.scope).session(given.key or "").summary())
    return reply(await memory(given.scope).summary(given.level, given.key))


@router.get("/facts", responses=_gives(list[Fact]))
async def facts(memory: Memories, given: Annotated[arguments.ListFacts, Query()]) -> Response:
    """The facts that hold now, or held at `as_of`, oldest first."""
    return reply(await memory(given.scope).facts(**given.model_dump(exclude={"scope"})))


@router.get("/stats", responses=_gives(dict[str, Any]))
async def stats(memory: Memories, given: Annotated[arguments.GetStats, Query()]) -> Response:
    """The scope's sizes and counts, and the tenant's quotas and spending."""
    return reply(await memory(given.scope).stats(given.history))
