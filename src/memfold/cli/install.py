"""The command that gives a coding agent a memory."""

import os
import shlex
import subprocess
import sys

import click

from memfold import InvalidInput, Memory, StoreError
from memfold.cli.common import say
from memfold.embedded.client import stop
from memfold.embedded.projects import shared_redis, user_store
from memfold.extras import require
from memfold.hooks import configuration, options
from memfold.hooks.configuration import Client, Edit

_TRUST = "Codex runs no hook until you have trusted it. Start Codex, and review memfold's under /hooks."
_MODEL = """
With no model, memfold keeps the rules and facts that you state. With one, it also finds those that come up during
work, and writes the summaries. It can ask {client} for that, in the background and with your sign-in.
That uses up your plan: about 3,300 tokens a session in a trial, and by default at most {most:,} a day.
It sends what is logged in every project to that client's provider."""


@click.command()
@click.argument("name", metavar="claude-code|codex", type=click.Choice(configuration.CLIENTS, case_sensitive=False))
@click.option("--remove", is_flag=True, help="Take it all out again, and stop the store, which is kept.")
@click.option("--allow-tools/--no-allow-tools", default=None, help="Let the agent use the memory tools. Default: ask.")
@click.option("--model/--no-model", default=None, help="Have this client read sessions, on your plan. Default: ask.")
@click.option("--import/--no-import", "past", default=None, help="Import past transcripts. Default: ask.")
def install(name: str, remove: bool, allow_tools: bool | None, model: bool | None, past: bool | None) -> None:
    """Add memfold's hooks and MCP server to your own configuration of Claude Code or Codex."""
    client = configuration.client_named(name)
    if remove:
        return _remove(client)
    require("mcp", "mcp")
    _require_own_environment()
    configuration.edits(client, remove=False)  # A file that cannot be edited is refused before a store is made.
    Memory(user_store()).close()  # The first start may fetch a server, for which no hook has the time.
    for edit in configuration.edits(client, remove=False):
        _write(edit)
    say(f"New sessions of {client.title} have a memory of their project, which is kept in {user_store()}.")
    if name == "codex":
        say(_TRUST)
    if switch := configuration.switched_off(client):
        say(f"{client.title} runs no hook until you take out {switch}.")
    if allow_tools is not False:
        _offer_tools(name, client, agreed=bool(allow_tools))
    if model or (model is None and not options.named_model() and not shared_redis()):
        _offer_model(name, client, agreed=bool(model))
    if past is not False and any(client.transcripts.rglob("*.jsonl")):
        _offer_import(client, agreed=bool(past))


def _write(edit: Edit) -> None:
    edit.write()
    say(f"{edit.path}:" + ("".join(f"\n  {line}" for line in edit.report) or " nothing to change"))


def _remove(client: Client) -> None:
    configuration.edits(client, remove=True)  # A file that cannot be edited is refused before the other is changed.
    if (permission := options.tools_allowed(client, False)).report:
        _write(permission)
    for edit in configuration.edits(client, remove=True):
        _write(edit)
    if user_store().exists():
        try:
            if stop(user_store().resolve()):
                say("Stopped the store's daemon.")
        except StoreError as error:
            say(f"The store's daemon still runs: {error}, and run `memfold stop`.")
        say(f"What was remembered is still in {user_store()}.")


def _confirmed(question: str, default: bool = False) -> bool:
    """With no terminal, the answer is no."""
    return sys.stdin.isatty() and click.confirm(question, default)


def _offer_tools(name: str, client: Client, agreed: bool) -> None:
    if not options.tools_allowed(client, True).report:
        return
    if agreed or _confirmed(f"Let {client.title} read and change its memory without asking each time?", True):
        _write(options.tools_allowed(client, True))  # Read again: the client may have written it meanwhile.
    else:
        say(f"To let it use the memory tools without asking: memfold install {name} --allow-tools")


def _offer_model(name: str, client: Client, agreed: bool) -> None:
    say(_MODEL.format(client=client.title, most=options.DAILY_TOKENS))
    if agreed or _confirmed(f"Use {client.title} as the model?"):
        _write(options.name_model(name))
    else:
        say(f"To turn that on: memfold install {name} --model")


def _require_own_environment() -> None:
    trial = [sys.executable, *configuration.MEMFOLD, "--version"]
    if os.environ.get("PYTHONPATH") and subprocess.run(trial, capture_output=True, check=False).returncode:
        raise InvalidInput("hooks ignore PYTHONPATH, and memfold needs it here; install it into a virtual environment")


def _offer_import(client: Client, agreed: bool) -> None:
    words = ["import", str(client.transcripts), "--by-project", "--store", str(user_store())]
    if agreed or _confirmed(f"Import your past sessions from {client.transcripts}?"):
        sys.exit(subprocess.run([sys.executable, "-P", "-m", "memfold", *words], check=False).returncode)
    say(f"To import your past sessions: memfold {shlex.join(words)}")
