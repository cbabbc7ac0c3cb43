"""The options that commands share, and how they print."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import Any

import click
import msgspec
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from memfold import Event, InvalidInput, Memory, Source
from memfold.client.operator import Operator
from memfold.embedded import own_settings, projects
from memfold.engine.formats.messages import flatten
from memfold.engine.settings import Settings
from memfold.projections import settings

Command = Callable[..., None]


class Excluded(InvalidInput):
    """The working folder's project is kept out of the user's store."""


def chosen_store(named: str | None) -> str | None:
    """The user's store, once it is installed, unless one is named or lies here. None leaves it to the settings."""
    if named is None and projects.user_store().is_dir():
        configured = settings.named().get("store")
        if configured is None and not Path(Settings().store).exists():
            return str(projects.user_store())
    return named


def chosen_scope(store: str | None, named: str | None) -> str | None:
    """In the user's store, that of the working folder's project, unless one is named."""
    if named is not None or os.environ.get("MEMFOLD_SCOPE") or not own_settings.is_own(store):
        return named
    scope = projects.scope_of(projects.project_root("."))
    if folder := projects.excluded_by("."):
        raise Excluded(
            f"{folder} is excluded from your store. `memfold exclude --undo` ends that, "
            f"and `--scope {scope}` reaches what was logged before"
        )
    return scope


store_option = click.option(
    "--store",
    metavar="FOLDER|URL",
    callback=lambda _, __, named: chosen_store(named),
    help="Default: MEMFOLD_STORE, or ./.memfold. With neither, the store that `memfold install` made.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
also_option = click.option("--also", metavar="SCOPE", multiple=True, help="Read this scope too. May be repeated.")

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def _pairs(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> dict[str, Any] | None:
    found = {}
    for pair in given:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise click.BadParameter(f"write KEY=VALUE, not {pair!r:.40}")
        try:
            found[key] = msgspec.json.decode(value)
        except (ValueError, RecursionError):
            found[key] = value
    return found or None


def pairs_option(name: str, help: str) -> Callable[[Command], Command]:
    help += " VALUE is JSON, or else text. May be repeated."
    return click.option(name, metavar="KEY=VALUE", multiple=True, callback=_pairs, help=help)


def with_memory(command: Command, whole_store: bool = False) -> Command:
    """Adds --store, --tenant and --scope, and passes the memory that they name."""

    @store_option
    @click.option("--tenant", help="Default: default.")
    @click.option("--scope", help="Default: default, or in your own store this folder's project.")
    @wraps(command)
    def opened(store: str | None, tenant: str | None, scope: str | None, **options: Any) -> None:
        with Memory(store, tenant, scope if whole_store else chosen_scope(store, scope), buffer=0) as memory:
            if folder := Operator(memory).new_folder:
                say(f"Made a new store in {folder}", err=True)
            command(memory, **options)

    return opened


def or_everywhere(command: Command) -> Command:
    """Goes above `with_memory`, and adds --everywhere, which names the scope that all of the user's projects share."""

    @click.option("--everywhere", is_flag=True, help="For every project in your own store, and not this one alone.")
    @wraps(command)
    def chosen(everywhere: bool, store: str | None, scope: str | None, **options: Any) -> None:
        if everywhere and scope:
            raise click.UsageError("give either --everywhere or --scope")
        if everywhere and (store or os.environ.get("MEMFOLD_STORE")) and not own_settings.is_own(store):
            raise InvalidInput("--everywhere is for your own store; in another, name a --scope and read it with --also")
        if everywhere:
            store, scope = str(projects.user_store()), projects.EVERYWHERE
        command(store=store, scope=scope, **options)

    return chosen


def local(memory: Memory, at: datetime) -> datetime:
    """In the user's own store times are shown as the machine's, and elsewhere as UTC."""
    return at.astimezone(Operator(memory).zone)


def with_whole_store(command: Command) -> Command:
    """For a command that is about no one scope, and so works in an excluded project too."""
    return with_memory(command, whole_store=True)


def say(text: object = "", *, err: bool = False) -> None:
    """Logged text may hold escape codes, which must not reach the terminal."""
    click.echo(_CONTROL.sub("\ufffd", str(text).replace("\r\n", "\n")), err=err)


def print_json(value: Any, indent: int | None = 2) -> None:
    text = json.dumps(msgspec.to_builtins(value, enc_hook=int), ensure_ascii=False, indent=indent)
    click.echo(text.encode(errors="backslashreplace").decode())


def event_json(event: Event) -> dict[str, Any]:
    row = {"session": event.session, "id": event.id, "at": event.at, "kind": event.kind, "data": event.data}
    return row | ({"meta": event.meta} if event.meta else {})


def describe(event: Event) -> str:
    message = event.message
    parts = [message.text.strip() if message.role else flatten(event.data)]
    parts += [f"→ {call.name}({flatten(call.arguments)})" for call in message.calls]
    parts += [f"← {result.text.strip()}" for result in message.results]
    who = message.role if event.kind == "message" else event.kind
    return f"{who}: " + ("\n".join(filter(None, parts)) or "(no text)")


def cite(sources: list[Source] | tuple[Source, ...]) -> str:
    return ", ".join(f"{source.session or 'remembered'}/{source.id}" for source in sources)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[..., None]]:
    """Yields a function that takes `completed`, `advance` or `total`. It draws on stderr, if that is a terminal."""
    console = Console(stderr=True)
    columns = (TextColumn(title), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(title, total=None)
        yield lambda **change: progress.update(task, **change)
