"""The command that serves the HTTP API and the dashboard."""

import asyncio
from pathlib import Path

import click

from memfold import AsyncMemory
from memfold.cli.common import chosen_scope, say, store_option
from memfold.client.operator import store_name
from memfold.engine.settings import MIB
from memfold.extras import require
from memfold.hooks import files
from memfold.projections import settings


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Any address but loopback needs --tokens.")
@click.option("--port", type=click.IntRange(0, 65535), default=7437, show_default=True, help="0 takes a free one.")
@click.option(
    "--tokens",
    "tokens_file",
    envvar="MEMFOLD_TOKENS",
    show_envvar=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help='A file of lines tenant = "token". Default: one token is made, and kept where only you can read it.',
)
@click.option("--no-auth", is_flag=True, help="Ask for no token. Every user of this machine can then read and erase.")
@click.option("--body-bytes", type=click.IntRange(1024), default=16 * MIB, help="The largest body. Default: 16 MiB.")
@store_option
@click.option("--tenant", help="Who is served without --tokens. Default: default.")
@click.option("--scope", help="The scope of a request that names none. Default: such a request is refused.")
def serve(
    host: str,
    port: int,
    tokens_file: Path | None,
    no_auth: bool,
    body_bytes: int,
    store: str | None,
    tenant: str | None,
    scope: str | None,
) -> None:
    """Serve the HTTP API and the dashboard, until Ctrl-C or SIGTERM."""
    if tokens_file and tenant:
        raise click.UsageError("with --tokens, each request's token names its tenant; leave out --tenant")
    if tokens_file and no_auth:
        raise click.UsageError("give --tokens (or MEMFOLD_TOKENS) or --no-auth, not both")
    require("server", "fastapi", "uvicorn")
    from memfold.server import app, tokens

    listed = tokens.Tokens(tokens_file) if tokens_file else None

    async def until_signal() -> None:
        with app.listen(host, port, listed) as listener:
            async with AsyncMemory(store, tenant, chosen_scope(store, scope), buffer=0) as memory:
                own = (
                    None
                    if listed or no_auth
                    else tokens.OwnToken(files.folder() / "tokens", store_name(memory), memory.tenant)
                )
                # The working folder's project does not count: nobody chose it as the scope of all requests.
                for_one_scope = memory.scope == (scope or settings.named().get("scope"))
                server = app.make_server(app.make_app(memory, listed or own, body_bytes, for_one_scope))
                app.stop_on_signals(server)
                url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
                say(f"Dashboard  {url}/{f'#token={own.token}' if own else ''}\nOpenAPI    {url}/openapi.json")
                if own:
                    say(f"Token      {own.path}")
                await server.serve([listener])

    asyncio.run(until_signal())
