"""The application, and the socket that it listens on."""

import asyncio
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from memfold import AsyncMemory, InvalidInput, MemfoldError
from memfold.client import operator
from memfold.server import api, dashboard, overview
from memfold.server.guard import Guard, is_loopback
from memfold.server.replies import failure
from memfold.server.tokens import Tokens

_STATIC = Path(__file__).with_name("static")
_REPORT_SECONDS = 1


async def _report_usage(memory: AsyncMemory) -> None:
    """A memory sends its counts with a later context, and a server may wait hours for one."""
    while True:
        await asyncio.sleep(_REPORT_SECONDS)
        with suppress(MemfoldError):
            await operator.report_usage(memory)


def make_app(memory: AsyncMemory, tokens: Tokens | None, body_bytes: int, for_one_scope: bool = False) -> FastAPI:
    """With `for_one_scope`, a request that names no scope is about the memory's own. Otherwise it is refused."""

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        reporting = asyncio.create_task(_report_usage(memory))
        yield
        reporting.cancel()

    app = FastAPI(
        title="memfold",
        summary="Bounded, lossless, replayable memory for long-running LLM agents.",
        version=version("memfold"),
        docs_url=None,  # FastAPI's own pages load from a CDN. The dashboard has one that does not.
        redoc_url=None,
        lifespan=lifespan,
        redirect_slashes=False,
        exception_handlers=dict.fromkeys((MemfoldError, HTTPException, RequestValidationError), failure),
    )

    app.state.memory, app.state.for_one_scope = memory, for_one_scope
    app.add_middleware(Guard, tenant=memory.tenant, tokens=tokens, body_bytes=body_bytes)
    app.include_router(api.router)
    app.include_router(dashboard.router)
    app.include_router(overview.router)
    app.add_route("/", lambda _: FileResponse(_STATIC / "index.html"), include_in_schema=False)
    app.mount("/static", StaticFiles(directory=_STATIC))

    document = app.openapi()
    document["components"]["schemas"] |= api.SCHEMAS
    document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    document["security"] = [{"token": []}] if tokens else [{}, {"token": []}]
    return app


def listen(host: str, port: int, tokens: Tokens | None) -> socket.socket:
    if not tokens and not is_loopback(host):
        raise InvalidInput(f"{host!r} is not a loopback address, so other machines could reach it; add --tokens FILE")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        raise MemfoldError(f"cannot listen there: {error}; choose another --host or --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Or each reply's body waits 40 ms for an ACK.
    return listener


def make_server(app: FastAPI) -> uvicorn.Server:
    return uvicorn.Server(uvicorn.Config(app, log_level="warning", ws="none", timeout_graceful_shutdown=10))


def stop_on_signals(server: uvicorn.Server) -> None:
    """uvicorn raises a signal again once it has stopped, which would end the process before the store is closed."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
