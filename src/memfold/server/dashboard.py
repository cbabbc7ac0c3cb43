"""What only the dashboard asks for. Looking logs nothing: no fact counts as used, and no context as shown."""

import json
import sys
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


def _placed(event: Event, most: int, query: str, exact: str = "") -> dict[str, Any]:
    place = {"session": event.session, "id": event.id, "position": event.position, "at": event.at}
    return place | readable(event, most, query, exact)


@router.get("/steps")
async def steps(memory: Memories, given: Annotated[arguments.ListSteps, Query()]) -> Response:
    session = memory(given.scope).session(given.session)
    found = [_placed(each, _ROW, given.mark) async for each in read_events(session, given.start, given.limit)]
    last = await session.events(1)
    return reply({"steps": found, "length": last[0].position + 1 if last else 0})


@router.post("/event")
async def event(memory: Memories, given: arguments.GetStep) -> Response:
    found = await memory(given.scope).event(Source(given.session, given.id))
    if set_aside := found.kind in (RETRACTED, PARKED):
        found = msgspec.structs.replace(found, kind=found.data["kind"], data=found.data["data"])
    logged = {"id": found.id, "data": found.data} | ({"meta": found.meta} if found.meta else {})
    as_json, most = json.dumps(logged, ensure_ascii=False, indent=2), sys.maxsize if given.whole else _PAGE
    spelled = given.exact if given.exact in as_json else json.dumps(given.exact, ensure_ascii=False)[1:-1]
    more = {"json": excerpt(as_json, most, exact=spelled), "set_aside": set_aside}
    return reply(_placed(found, most, given.mark, given.exact) | more)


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


@router.post("/strike")
async def strike(memory: Memories, given: arguments.Strike) -> Response:
    await operator.strike(memory(given.scope), given.line, given.task)
    return reply(None)


@router.get("/titles")
async def titles(memory: Memories, given: Annotated[arguments.InScope, Query()]) -> Response:
    return reply(list((await operator.ask(memory(given.scope), questions.Titles())).items()))


def _rows(briefing: Summary, facts: list[Fact]) -> list[dict[str, Any]]:
    """Each row of the text, with the events that it came from and the fact that it states. A heading has neither."""
    ids = {(held_text(fact.text), tuple(fact.sources)): fact.id for fact in facts}
    left, rows = sorted(briefing.lines, key=lambda line: -len(line.text)), []
    for row in briefing.text.splitlines():
        line = next((each for each in left if each.text in row), None) if row.startswith(("- ", "  ")) else None
        if line:
            left.remove(line)
        text, sources = (line.text, line.sources) if line else ("", ())
        rows.append({"text": row, "sources": sources, "line": text, "fact": ids.get((text, sources))})
    return rows
