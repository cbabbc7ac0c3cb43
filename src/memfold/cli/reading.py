"""The commands that read sessions and summaries."""

import time
from collections import defaultdict
from datetime import UTC, date, datetime

import click
from msgspec.structs import asdict

from memfold import Event, Memory, NotFound, Session, Summary
from memfold.cli.common import (
    also_option,
    cite,
    count,
    describe,
    event_json,
    json_option,
    local,
    print_json,
    say,
    with_memory,
)
from memfold.client.operator import Operator
from memfold.engine.events import MESSAGE
from memfold.engine.formats.conversion import FORMS
from memfold.engine.formats.messages import flatten
from memfold.engine.tokens import clip
from memfold.projections import questions
from memfold.projections.results import Title
from memfold.projections.summaries.lines import HEADINGS
from memfold.projections.text import periods

_BELOW = {"project": "week", "week": "day", "day": "chunk", "session": "chunk"}


def existing(memory: Memory, name: str) -> Session:
    if all(session.id != name for session in memory.sessions()):
        raise NotFound(f"scope {memory.scope!r} has no session {name!r}; `memfold sessions` lists them")
    return memory.session(name)


@click.command()
@with_memory
@json_option
def sessions(memory: Memory, as_json: bool) -> None:
    """List the scope's sessions, each with its branch or task and its first request."""
    found, titles = memory.sessions(), defaultdict(Title, Operator(memory).ask(questions.Titles(), patient=False))
    if as_json:
        return print_json([asdict(session) | asdict(titles[session.id]) for session in found])
    for session in found:
        say(f"{local(memory, session.first_at):%Y-%m-%d %H:%M}  {count(session.events, 'event'):>14}  {session.id}")
        about = titles[session.id]
        if about.task or about.title:
            say(f"    {f'[{about.task}] ' if about.task else ''}{about.title}".rstrip())
    if not found:
        say(f"Scope {memory.scope!r} has no sessions.", err=True)


@click.command()
@click.argument("session")
@click.option("--budget", type=click.IntRange(1), default=4000, show_default=True, help="In tokens.")
@click.option("--query", help="Add what this recalls.")
@click.option("--as-of", metavar="EVENT", help="The context just after this event.")
@click.option("--format", "form", type=click.Choice(FORMS, case_sensitive=False), help="Default: as it was given.")
@also_option
@with_memory
@json_option
def context(
    memory: Memory,
    session: str,
    budget: int,
    query: str | None,
    as_of: str | None,
    form: str | None,
    also: tuple[str, ...],
    as_json: bool,
) -> None:
    """Print what a model would be given for SESSION."""
    found = memory.session(session).context(budget, query, as_of, peek=True, also=also, format=form)
    if not found.parts.get("recent") and not found.parts["system"]:
        existing(memory, session)
    if as_json:
        return print_json(found)
    apart = [{"role": "system", "content": found.system}] if form == "anthropic" and found.system else []
    for message in (*apart, *found.messages):
        content = message.get("content")
        say(content if str(content).startswith("<memfold-memory>") else describe(Event("", MESSAGE, message)))
        say()
    say(f"{found.tokens:,} of {budget:,} tokens; {count(found.omitted, 'earlier event')} folded away", err=True)


@click.command()
@click.argument("session")
@click.option("-n", "--lines", "last", type=click.IntRange(0), default=20, show_default=True, help="How many events.")
@click.option("-f", "--follow", is_flag=True, help="Go on printing new events.")
@click.option("--event", "id", metavar="ID", help="Print this one event in full.")
@with_memory
@json_option
def tail(memory: Memory, session: str, last: int, follow: bool, id: str | None, as_json: bool) -> None:
    """Print the last events of SESSION. With --follow, JSON comes one event a line."""
    opened = memory.session(session) if follow else existing(memory, session)
    events = [opened.event(id)] if id else opened.events(max(last, 1))
    start = events[-1].position + 1 if events else 0
    events = events if last else []
    if as_json and not follow:
        return print_json([event_json(event) for event in events])
    while True:
        for event in events:
            if as_json:
                print_json(event_json(event), indent=None)
            else:
                text = describe(event) if id else clip(" ".join(describe(event)[:2000].split()), 300)
                say(f"{local(memory, event.at):%Y-%m-%d %H:%M:%S}  {event.id}  {text}")
            start = event.position + 1
        if not follow:
            return
        time.sleep(0.25)
        events = opened.events(start=start)


@click.command()
@click.argument("level", default="project")
@click.argument("name", required=False)
@click.option("--on", metavar="DATE", help="A date in the day or week. Default: the latest that has a summary.")
@click.option("--tree", is_flag=True, help="Also print the summaries below it.")
@click.option("--sources", is_flag=True, help="Number the lines, and name each one's events.")
@click.option("--line", type=click.IntRange(1), help="Print the raw events behind the line of this number.")
@with_memory
@json_option
def summary(
    memory: Memory,
    level: str,
    name: str | None,
    on: str | None,
    tree: bool,
    sources: bool,
    line: int | None,
    as_json: bool,
) -> None:
    """Print a summary. LEVEL is project, week, day, session or chunk, and NAME says which.

    A day or week may also stand alone: yesterday, monday, "last week" or 2026-01-05.
    """
    if (level := level.lower()) not in _BELOW and level != "chunk":
        words = f"{level} {name or ''}".strip()
        first, last = periods.named(words, local(memory, datetime.now(UTC)).date()) or (date.min, date.max)
        if first.isocalendar()[:2] != last.isocalendar()[:2]:
            raise click.UsageError(f"{words!r:.40} is not project, week, day, session or chunk, nor one day or week")
        level, name = "day" if first == last else "week", first.isoformat()
    key = name or on
    if on and (name or level not in ("day", "week")):
        raise click.UsageError("--on picks a day or a week, in place of its NAME")
    if level in ("session", "chunk") and not key:
        raise click.UsageError(f"name the {level}")
    found = (
        memory.session(str(key)).summary()
        if level == "session"
        else memory.summary(level, key or _latest(memory, level))
    )
    if not found:
        raise NotFound(f"scope {memory.scope!r} has no {level} summary" + (f" for {key}" if key else ""))
    if line:
        if line > len(found.lines):
            raise NotFound(f"that summary has {count(len(found.lines), 'line')}")
        events = [memory.event(source) for source in found.lines[line - 1].sources]
        if as_json:
            return print_json([event_json(event) for event in events])
        for event in events:
            say(f"{local(memory, event.at):%Y-%m-%d %H:%M:%S}  {cite([event.source])}\n{describe(event)}\n")
    elif as_json:
        print_json(list(_walk(memory, found)) if tree else found)
    else:
        for each in _walk(memory, found) if tree else [found]:
            _print(each, sources)


def _latest(memory: Memory, level: str) -> str | None:
    above = (
        None
        if level == "project"
        else memory.summary(
            "project" if level == "week" else "week", _latest(memory, "project" if level == "week" else "week")
        )
    )
    return above.children[-1] if above and above.children else None


def _walk(memory: Memory, top: Summary) -> list[Summary]:
    below = (memory.summary(_BELOW[top.level], key) for key in top.children if top.level != "day")
    return [top, *(each for child in below if child for each in _walk(memory, child))]


def _print(found: Summary, sources: bool) -> None:
    title = "Project" if found.level == "project" else f"{found.level.capitalize()} {found.key}"
    say(f"# {title} ({found.status}{f': {found.reason}' if found.reason else ''})")
    section = ""
    for number, line in enumerate(found.lines if sources else (), 1):
        if line.section != section:
            say(f"{HEADINGS[section := line.section]}:")
        say(f"{number:>3}. {line.text}  [{cite(line.sources)}]")
    say("" if sources else f"{found.text}\n")


@click.command()
@click.argument("tool", required=False)
@click.argument("arguments", required=False)
@click.option("--failed/--worked", default=None, help="Only those that still fail, or only the others.")
@click.option("--limit", type=click.IntRange(1, 1000), default=20, show_default=True)
@with_memory
@json_option
def attempts(
    memory: Memory, tool: str | None, arguments: str | None, failed: bool | None, limit: int, as_json: bool
) -> None:
    """List tool calls and how they went. ARGUMENTS is a JSON object, or a text that is in them."""
    found = memory.attempts(tool, arguments, failed=failed, limit=limit)
    if as_json:
        return print_json(found)
    for each in found:
        call = f"{each.tool}({clip(' '.join(flatten(each.arguments).split()), 160)})"
        say(f"{each.last_at:%Y-%m-%d}  {'failed' if each.failed else 'worked'}  {count(each.count, 'call'):>9}  {call}")
        if each.error:
            say(f"    {each.error}")
        if each.worked_instead:
            say(f"    What worked instead: {each.worked_instead}")
    if not found:
        say("Nothing found.", err=True)
