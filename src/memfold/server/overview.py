"""What the dashboard's frame and its health page ask for. All of it is answered while a shard has no worker."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from memfold.client import operator
from memfold.server import arguments
from memfold.server.api import Memories
from memfold.server.replies import reply

router = APIRouter(prefix="/dashboard", include_in_schema=False)


@router.get("/viewer")
async def viewer(memory: Memories, request: Request) -> Response:
    own = memory.of_tenant()
    place = {"store": operator.store_name(own), "tenant": own.tenant, "scope": own.scope}
    return reply(place | {"readOnly": request.state.read_only})


@router.get("/scopes")
async def scopes(memory: Memories) -> Response:
    names, silent = await operator.reachable_scopes(memory.of_tenant())
    return reply({"scopes": names, "silent": silent})


@router.get("/health")
async def health(memory: Memories, given: Annotated[arguments.InScope, Query()]) -> Response:
    return reply(await operator.health(memory(given.scope)))
