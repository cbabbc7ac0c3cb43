"""The commands for everyday questions: what was done, what is still open, and why a file changed."""

import os
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import click

from memfold import InvalidInput, Memory, Summary
from memfold.cli.common import chosen_scope, json_option, local, print_json, say, store_option, with_memory
from memfold.client.operator import Operator
from memfold.projections import questions
from memfold.projections.text import periods

_FRIDAY = 4


@click.command()
@click.argument("period", nargs=-1)
@click.option("--since", metavar="DAY", help="Default: the last working day.")
@click.option("--until", metavar="DAY", help="Default: today.")
@click.option("--all", "all_projects", is_flag=True, help="In every project, or every scope of the tenant.")
@store_option
@click.option("--tenant", help="Default: default.")
@click.option("--scope", help="Default: default, or in your own store this folder's project.")
@json_option
def standup(
    period: tuple[str, ...],
    since: str | None,
    until: str | None,
    all_projects: bool,
    store: str | None,
    tenant: str | None,
    scope: str | None,
    as_json: bool,
) -> None:
    """Say what was done since the last working day, or in a PERIOD such as "last week" or 2026-01."""
    if (period and (since or until)) or (all_projects and scope):
        raise click.UsageError("give either a PERIOD or --since and --until, and either --all or --scope")
    with Memory(store, tenant, None if all_projects else chosen_scope(store, scope)) as memory:
        scopes = [memory.scoped(name) for name in memory.scopes()] if all_projects else [memory]
        today = local(memory, datetime.now(UTC)).date()
        if period:
            first, last = _period(" ".join(period), today)
        else:
            last = _period(until, today)[1] if until else today
            first = _period(since, today)[0] if since else _last_working_day(scopes, last)
        if first > last:
            raise InvalidInput(f"the period ends on {last}, before it begins on {first}")
        found = {each.scope: done for each in scopes if (done := Operator(each).ask(questions.Done(first, last)))}
    if as_json:
        return print_json({"since": first, "until": last, "scopes": found})
    if found:
        say("\n\n".join(f"# {name}\n{done.text}" if all_projects else done.text for name, done in found.items()))
    else:
        say(f"Nothing is known to have been done from {first} to {last}.", err=True)


def _period(words: str, today: date) -> periods.Period:
    if not (found := periods.named(words, today)):
        raise InvalidInput(f'{words!r:.40} is no day or period; write one like 2026-01-05, monday or "last week"')
    return found


def _last_working_day(scopes: list[Memory], today: date) -> date:
    """The weekday before today. After days off, the last one with any work."""
    weekday = today - timedelta(1)
    weekday -= timedelta(max(weekday.weekday() - _FRIDAY, 0))
    sessions = [session for memory in scopes for session in memory.sessions()]
    days = {local(scopes[0], at).date() for each in sessions for at in (each.first_at, each.last_at)}
    return min(weekday, max((day for day in days if day < today), default=weekday))


@click.command("open")
@with_memory
@json_option
def open_(memory: Memory, as_json: bool) -> None:
    """List what is still open, by branch or task."""
    _print(memory.summary("open"), as_json, "Nothing is known to be open.")


@click.command()
@click.argument("file")
@with_memory
@json_option
def why(memory: Memory, file: str, as_json: bool) -> None:
    """List the sessions that changed FILE, each with what was asked and what came of it."""
    _print(memory.summary("file", _in_checkout(file)), as_json, f"No session is known to have changed {file}.")


def _in_checkout(file: str) -> str:
    """From the top of its checkout, so that it is found in the sessions of other clones and worktrees too."""
    path = Path(os.path.abspath(file))
    top = next((folder for folder in path.parents if os.path.exists(folder / ".git")), None)
    return str(path.relative_to(top)) if top and (os.path.exists(path) or os.path.isabs(file)) else file


def _print(found: Summary | None, as_json: bool, nothing: str) -> None:
    if as_json:
        return print_json(found)
    say(found.text) if found else say(nothing, err=True)
