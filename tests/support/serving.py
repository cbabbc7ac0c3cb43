"""The HTTP server in this process, on a free loopback port, and a browser to point at it."""

import asyncio
import json
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx2
from anyio.from_thread import start_blocking_portal

from memfold import AsyncMemory
from memfold.engine.settings import MIB
from memfold.server import app
from memfold.server.tokens import Tokens

TOKENS = {"acme": "acme-" + "a" * 20, "globex": "globex-" + "g" * 20}
READ_ONLY = "reader-" + "r" * 20
"""Give it to a tenant as {"token": READ_ONLY, "read_only": True}."""
CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


def bearer(tenant):
    return {"Authorization": f"Bearer {TOKENS[tenant]}"}


def write_tokens(path, tokens):
    def toml(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{name} = {toml(each)}" for name, each in value.items()) + "}"
        return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)

    path.write_text("".join(f"{toml(tenant)} = {toml(given)}\n" for tenant, given in tokens.items()))
    return path


def _known(tokens):
    if isinstance(tokens, Path):
        return Tokens(tokens)
    with tempfile.TemporaryDirectory() as folder:
        return Tokens(write_tokens(Path(folder) / "tokens.toml", tokens))


@contextmanager
def serving(store, tokens=None, body_bytes=16 * MIB, for_one_scope=True, **settings):
    """Yields a client of the server. Its `url` is the server's address. `tokens` is a file, or what it would hold."""
    known = tokens and _known(tokens)
    memory = AsyncMemory(store, timeout=20, **settings)
    server = app.make_server(app.make_app(memory, known, body_bytes, for_one_scope))

    async def run():
        async with memory:
            await asyncio.create_task(server.serve([listener]))

    with app.listen("127.0.0.1", 0, known) as listener, start_blocking_portal() as portal:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        running = portal.start_task_soon(run)
        try:
            with httpx2.Client(base_url=url, trust_env=False, timeout=60) as client:
                client.url = url
                yield client
        finally:
            server.should_exit = True
            running.result()


@contextmanager
def chromium():
    """Headless, and unable to resolve any name, so it reaches nothing but servers on 127.0.0.1."""
    from playwright.sync_api import sync_playwright

    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    flags = [*quiet, "--disable-gpu", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        # Chromium's sandbox does not start as root.
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags, chromium_sandbox=os.geteuid() != 0)


def settle(page):
    """Wait until the dashboard has drawn all that it asked for."""
    page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
    page.locator("[aria-busy=true]").first.wait_for(state="detached")
