"""What only the dashboard asks for. Looking logs nothing: no fact counts as used, and no context as shown."""

import json
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Query, Response

from memfold import Event, Fact, Hit, Source, Summary
from memfold.client import operator
from memfold.engine.events import MESSAGE, RETRACTED
from memfold.engine.parking import PARKED
from memfold.engine.tokens import estimate
from memfold.projections import questions, results
from memfold.projections.summaries.fact_lines import held_text
from memfold.server import arguments
from memfold.server.api import Memories, read_events
from memfold.server.readable import excerpt, readable
from memfold.server.replies import reply

router = APIRouter(prefix="/dashboard", include_in_schema=False)

# In characters.
_ROW = 200
_HIT = 400
_PAGE = 20_000

_HITS = 30


def _placed(event: Event, most: int, query: str) -> dict[str, Any]:
    place = {"session": event.session, "id": event.id, "position": event.position, "at": event.at}
    return place | readable(event, most, query)


@router.get("/steps")
async def steps(memory: Memories, given: Annotated[arguments.ListSteps, Query()]) -> Response:
    session = memory(given.scope).session(given.session)
    found = [_placed(each, _ROW, given.mark) async for each in read_events(session, given.start, given.limit)]
    last = await session.events(1)
    return reply({"steps": found, "length": last[0].position + 1 if last else 0})


@router.get("/event")
async def event(memory: Memories, given: Annotated[arguments.GetStep, Query()]) -> Response:
    found = await memory(given.scope).event(Source(given.session, given.id))
    if set_aside := found.kind in (RETRACTED, PARKED):
        found = msgspec.structs.replace(found, kind=found.data["kind"], data=found.data["data"])
    whole = json.dumps(found.data, ensure_ascii=False, indent=2)
    more = {"json": "".join(excerpt(whole, _PAGE).parts), "set_aside": set_aside}
    return reply(_placed(found, _PAGE, given.mark) | more)


@router.get("/context")
async def context(memory: Memories, given: Annotated[arguments.GetReplay, Query()]) -> Response:
    replay = await operator.replay(memory(given.scope), given.session, given.as_of, given.budget)
    found = replay.context
    messages = [readable(Event("", MESSAGE, message), _PAGE) for message in found.messages]
    if found.system and all(message["role"] != "system" for message in messages):
        messages.insert(0, readable(Event("", MESSAGE, {"role": "system", "content": found.system}), _PAGE))
    sizes = {"tokens": found.tokens, "omitted": found.omitted, "parts": found.parts}
    return reply(msgspec.structs.asdict(replay) | {"context": sizes, "messages": messages})


@router.get("/search")
async def search(memory: Memories, given: Annotated[arguments.Search, Query()]) -> Response:
    query = results.Query(given.query, _HITS, given.kind, peek=True)
    hits = await operator.ask(memory(given.scope), query)
    return reply([msgspec.structs.asdict(hit) | {"text": excerpt(_words(hit), _HIT, given.query)} for hit in hits])


def _words(hit: Hit) -> str:
    """Less what tells an agent where they come from, which the page says beside them."""
    label = f"[part of event {hit.sources[0].id}] " if hit.part else ""
    return hit.text.removeprefix(label).removeprefix(f"{hit.speaker}: ")


@router.get("/saying")
async def saying(memory: Memories, given: Annotated[arguments.Saying, Query()]) -> Response:
    found = await operator.ask(memory(given.scope), questions.SessionsSaying(given.words))
    return reply(list(found.items()))


@router.get("/briefing")
async def briefing(memory: Memories, given: Annotated[arguments.GetBriefing, Query()]) -> Response:
    scope = memory(given.scope)
    found, facts = await scope.briefing(given.budget, task=given.task), await scope.facts()
    return reply({"text": found.text, "tokens": estimate(found.text), "rows": _rows(found, facts)})


def _rows(briefing: Summary, facts: list[Fact]) -> list[dict[str, Any]]:
    """Each row of the text, with the events that it came from and the fact that it states. A heading has neither."""
    ids = {(held_text(fact.text), tuple(fact.sources)): fact.id for fact in facts}
    left, rows = sorted(briefing.lines, key=lambda line: -len(line.text)), []
    for row in briefing.text.splitlines():
        line = next((each for each in left if each.text in row), None) if row.startswith(("- ", "  ")) else None
        if line:
            left.remove(line)
        sources = line.sources if line else ()
        rows.append({"text": row, "sources": sources, "fact": ids.get((line.text, sources)) if line else None})
    return rows
