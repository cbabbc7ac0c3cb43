"""The command that gives a coding agent a memory."""

import os
import shlex
import subprocess
import sys

import click

from memfold import InvalidInput, Memory
from memfold.cli.common import say
from memfold.embedded.projects import user_store
from memfold.extras import require
from memfold.hooks import configuration
from memfold.hooks.configuration import Client

_TRUST = "Codex runs no hook until you have trusted it. Start Codex, and review memfold's under /hooks."


@click.command()
@click.argument("name", metavar="claude-code|codex", type=click.Choice(configuration.CLIENTS, case_sensitive=False))
@click.option("--remove", is_flag=True, help="Take the hooks and the MCP server out again. The store is kept.")
@click.option("--import/--no-import", "past", default=None, help="Import past transcripts. Default: ask.")
def install(name: str, remove: bool, past: bool | None) -> None:
    """Add memfold's hooks and MCP server to your own configuration of Claude Code or Codex."""
    client = configuration.client_named(name)
    if not remove:
        require("mcp", "mcp")
        _require_own_environment()
        configuration.edits(client, remove=False)  # A file that cannot be edited is refused before a store is made.
        Memory(user_store()).close()  # The first start may fetch a server, for which no hook has the time.
    for edit in configuration.edits(client, remove=remove):
        edit.write()
        say(f"{edit.path}:" + ("".join(f"\n  {line}" for line in edit.report) or " nothing to change"))
    if remove:
        if user_store().exists():
            say(f"What was remembered is still in {user_store()}.")
        return
    say(f"New sessions of {client.title} have a memory of their project, which is kept in {user_store()}.")
    if name == "codex":
        say(_TRUST)
    if past is not False and any(client.transcripts.rglob("*.jsonl")):
        _offer_import(client, agreed=bool(past))


def _require_own_environment() -> None:
    trial = [sys.executable, *configuration.MEMFOLD, "--version"]
    if os.environ.get("PYTHONPATH") and subprocess.run(trial, capture_output=True, check=False).returncode:
        raise InvalidInput("hooks ignore PYTHONPATH, and memfold needs it here; install it into a virtual environment")


def _offer_import(client: Client, agreed: bool) -> None:
    words = ["import", str(client.transcripts), "--by-project", "--store", str(user_store())]
    if agreed or (sys.stdin.isatty() and click.confirm(f"Import your past sessions from {client.transcripts}?")):
        sys.exit(subprocess.run([sys.executable, "-P", "-m", "memfold", *words], check=False).returncode)
    say(f"To import your past sessions: memfold {shlex.join(words)}")
