"""The command that serves the HTTP API and the dashboard."""

import asyncio
from pathlib import Path

import click

from memfold import AsyncMemory
from memfold.cli.common import chosen_scope, say, store_option
from memfold.engine.settings import MIB
from memfold.extras import require


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Any address but loopback needs --tokens.")
@click.option("--port", type=click.IntRange(0, 65535), default=7437, show_default=True, help="0 takes a free one.")
@click.option(
    "--tokens",
    "tokens_file",
    envvar="MEMFOLD_TOKENS",
    show_envvar=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help='A file of lines tenant = "token". With it, every request needs a token.',
)
@click.option("--body-bytes", type=click.IntRange(1024), default=16 * MIB, help="The largest body. Default: 16 MiB.")
@store_option
@click.option("--tenant", help="Who is served when there are no tokens. Default: default.")
@click.option("--scope", help="The scope of a request that names none. Default: default.")
def serve(
    host: str,
    port: int,
    tokens_file: Path | None,
    body_bytes: int,
    store: str | None,
    tenant: str | None,
    scope: str | None,
) -> None:
    """Serve the HTTP API and the dashboard, until Ctrl-C or SIGTERM."""
    if tokens_file and tenant:
        raise click.UsageError("with --tokens, each request's token names its tenant; leave out --tenant")
    require("server", "fastapi", "uvicorn")
    from memfold.server import app, tokens

    known = tokens.Tokens(tokens_file) if tokens_file else None

    async def until_signal() -> None:
        with app.listen(host, port, known) as listener:
            async with AsyncMemory(store, tenant, chosen_scope(store, scope)) as memory:
                server = app.make_server(app.make_app(memory, known, body_bytes))
                app.stop_on_signals(server)
                url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
                say(f"Dashboard  {url}/\nOpenAPI    {url}/openapi.json")
                await server.serve([listener])

    asyncio.run(until_signal())
