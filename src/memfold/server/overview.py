"""What the dashboard's frame and its health page ask for. All of it is answered while a shard has no worker."""

from fastapi import APIRouter, Request, Response

from memfold.client import operator
from memfold.server.api import Memories
from memfold.server.replies import reply

router = APIRouter(prefix="/dashboard", include_in_schema=False)


@router.get("/viewer")
async def viewer(memory: Memories, request: Request) -> Response:
    own = memory(None)
    place = {"store": operator.store_name(own), "tenant": own.tenant, "scope": own.scope}
    return reply(place | {"readOnly": request.state.read_only})
