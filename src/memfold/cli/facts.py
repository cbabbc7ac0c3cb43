"""The commands that state and find what is remembered."""

import os
from typing import Any

import click

from memfold import Memory
from memfold.cli.common import (
    also_option,
    cite,
    json_option,
    local,
    or_everywhere,
    pairs_option,
    print_json,
    say,
    with_memory,
)
from memfold.cli.reading import existing
from memfold.client.operator import Operator, in_project, whole_briefing
from memfold.embedded.projects import EVERYWHERE, project_scope
from memfold.engine.tokens import clip
from memfold.hooks.branch import checked_out
from memfold.projections.results import FACT_KINDS, ROLES
from memfold.replay.transcripts import markdown
from memfold.replay.transcripts.tasks import of_branch

_KIND = click.Choice(FACT_KINDS, case_sensitive=False)


@click.command()
@click.option("--kind", type=_KIND)
@click.option("--key", help="Only the facts with this key.")
@click.option("--as-of", metavar="TIME", help="The facts that held at this date or time.")
@click.option("--history", is_flag=True, help="Replaced facts too, and what replaced them.")
@click.option("--markdown", "as_markdown", is_flag=True, help="As a file to commit, which `memfold import` reads back.")
@or_everywhere
@with_memory
@json_option
def facts(
    memory: Memory,
    kind: str | None,
    key: str | None,
    as_of: str | None,
    history: bool,
    as_markdown: bool,
    as_json: bool,
) -> None:
    """List the scope's facts."""
    if as_markdown and (history or as_json):
        raise click.UsageError("--markdown prints what holds, and goes with neither --history nor --json")
    found = memory.facts(kind, as_of, key=key, history=history)
    if as_json:
        return print_json(found)
    if as_markdown:
        return say(markdown.written(found))
    for fact in found:
        say(
            f"{fact.id}  {local(memory, fact.valid_from):%Y-%m-%d}  {fact.kind:<10}  {fact.text}"
            + (f"  [{fact.key}]" if fact.key else "")
            + ("  (pinned)" if fact.pinned else "")
        )
        if history:
            how, by = ("replaced", f" by {fact.replaced_by}") if fact.replaced_by else ("ended", "")
            ended = f"; {how} on {local(memory, fact.valid_to):%Y-%m-%d}{by}" if fact.valid_to else ""
            say(f"{'':18}from {cite(fact.sources)}{ended}")
    if not found:
        say("No facts.", err=True)
    if in_project(memory) and (shared := memory.scoped(EVERYWHERE).facts(kind, as_of, key=key)):
        say(f"`memfold facts --everywhere` lists {len(shared):,} more, for every project.", err=True)


@click.command()
@click.argument("text")
@click.option("--kind", type=_KIND, help="Default: fact, or with --everywhere rule.")
@click.option("--key", help="A later fact with this key replaces this one.")
@click.option("--importance", type=click.FloatRange(0, 1))
@click.option("--at", metavar="TIME", help="When it became true. Default: now.")
@click.option("--pinned", is_flag=True, help="It never expires, and is in every context.")
@pairs_option("--meta", "A label of your own.")
@or_everywhere
@with_memory
@json_option
def remember(
    memory: Memory,
    text: str,
    kind: str | None,
    key: str | None,
    importance: float | None,
    at: str | None,
    pinned: bool,
    meta: dict[str, Any] | None,
    as_json: bool,
) -> None:
    """State a fact."""
    kind = kind or ("rule" if Operator(memory).own and memory.scope == EVERYWHERE else "fact")
    receipt = memory.remember(text, kind, key, importance, at, pinned=pinned, meta=meta)
    print_json(receipt) if as_json else say("Remembered.")


@click.command()
@click.argument("fact")
@click.argument("text")
@click.option("--pinned/--unpinned", default=None, help="Default: as the old version was.")
@or_everywhere
@with_memory
@json_option
def revise(memory: Memory, fact: str, text: str, pinned: bool | None, as_json: bool) -> None:
    """State a new version of a fact. FACT is an id that `memfold facts` lists."""
    receipt = memory.revise(fact, text, pinned=pinned)
    print_json(receipt) if as_json else say("Revised.")


@click.command()
@click.argument("fact")
@click.option("--reason", help="Why it holds no more.")
@or_everywhere
@with_memory
@json_option
def withdraw(memory: Memory, fact: str, reason: str | None, as_json: bool) -> None:
    """End a fact, and keep its history. FACT is an id that `memfold facts` lists."""
    receipt = memory.withdraw(fact, reason)
    print_json(receipt) if as_json else say("Withdrawn.")


@click.command()
@click.option("--budget", type=click.IntRange(1), default=2000, show_default=True, help="In tokens.")
@click.option("--task", help="Hand over this task, and not the branch's or the latest.")
@with_memory
@json_option
def briefing(memory: Memory, budget: int, task: str | None, as_json: bool) -> None:
    """Print what a new session should know."""
    if not task and in_project(memory) and memory.scope == project_scope("."):
        task = of_branch(checked_out(os.getcwd()))
    found = whole_briefing(memory, budget, task)
    if as_json:
        return print_json(found)
    say(found.text) if found.text else say("Nothing to tell within this budget.", err=True)


@click.command()
@click.argument("query")
@click.option("--limit", type=click.IntRange(1), default=10, show_default=True)
@click.option("--kind", type=click.Choice(["event", "summary", *FACT_KINDS], case_sensitive=False))
@click.option("--session")
@click.option("--since", metavar="TIME")
@click.option("--until", metavar="TIME")
@click.option("--role", type=click.Choice(ROLES, case_sensitive=False))
@pairs_option("--where", "Only hits with this label.")
@also_option
@with_memory
@json_option
def recall(
    memory: Memory,
    query: str,
    limit: int,
    kind: str | None,
    session: str | None,
    since: str | None,
    until: str | None,
    role: str | None,
    where: dict[str, Any] | None,
    also: tuple[str, ...],
    as_json: bool,
) -> None:
    """Search facts, summaries and events."""
    if session and not also:
        existing(memory, session)
    shared = (*also, EVERYWHERE) if in_project(memory) else also
    hits = memory.recall(
        query, limit, kind, session=session, since=since, until=until, role=role, where=where, also=shared
    )
    if as_json:
        return print_json(hits)
    for hit in hits:
        named = also or hit.scope != memory.scope
        say(f"{hit.at:%Y-%m-%d}  {hit.who}  {cite(hit.sources[:2])}" + (f"  scope {hit.scope}" if named else ""))
        say(f"    {clip(' '.join(hit.text.split()), 400)}")
    if not hits:
        say("Nothing found.", err=True)
