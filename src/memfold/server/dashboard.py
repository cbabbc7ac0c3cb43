"""What only the dashboard asks for: events as readable text, whichever provider's form they are in."""

import json
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response

from memfold import Event, Source
from memfold.engine.events import MESSAGE
from memfold.engine.formats.messages import OPEN, flatten
from memfold.projections.facts.statements import REMEMBER, WITHDRAW
from memfold.server import arguments
from memfold.server.api import Memories, read_events
from memfold.server.replies import reply

router = APIRouter(prefix="/dashboard", include_in_schema=False)

_ROW = 200
_PAGE = 20_000


def _readable(event: Event, most: int) -> dict[str, Any]:
    message = event.message
    role, text = message.role if event.kind == MESSAGE else event.kind, message.text
    if event.kind == REMEMBER:
        role, text = "remembered", event.data["text"]
    elif event.kind == WITHDRAW:
        role, text = "withdrawn", event.data["text"]
    elif event.kind == MESSAGE and str(content := event.data.get("content")).startswith(OPEN):
        role, text = "memory", content
    parts = [text, *(f"→ {call.name}({flatten(call.arguments)})" for call in message.calls)]
    text = "\n".join(filter(None, map(str.strip, [*parts, *(result.text for result in message.results)])))
    failed = any(result.failed for result in message.results)
    return {
        "role": role,
        "text": text[:most],
        "cut": max(len(text) - most, 0),
        "failed": failed,
        "tokens": event.tokens,
    }


def _placed(event: Event, most: int) -> dict[str, Any]:
    place = {"session": event.session, "id": event.id, "position": event.position, "at": event.at}
    return place | _readable(event, most)


@router.get("/steps")
async def steps(memory: Memories, given: Annotated[arguments.ListEvents, Query()]) -> Response:
    session = memory(given.scope).session(given.session)
    found = [_placed(each, _ROW) async for each in read_events(session, given.start, given.limit)]
    last = await session.events(1)
    return reply({"steps": found, "length": last[0].position + 1 if last else 0})


@router.get("/event")
async def event(memory: Memories, given: Annotated[arguments.GetEvent, Query()]) -> Response:
    found = await memory(given.scope).event(Source(given.session, given.id))
    whole = json.dumps(found.data, ensure_ascii=False, indent=2)
    return reply(_placed(found, _PAGE) | {"json": whole[:_PAGE] + "…" * (len(whole) > _PAGE)})


@router.get("/context")
async def context(memory: Memories, given: Annotated[arguments.GetContext, Query()]) -> Response:
    found = await memory(given.scope).session(given.session).context(given.budget, given.query, given.as_of, peek=True)
    messages = [_readable(Event("", MESSAGE, message), _PAGE) for message in found.messages]
    return reply({"messages": messages, "tokens": found.tokens, "omitted": found.omitted, "parts": found.parts})
