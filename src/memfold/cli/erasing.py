"""The commands that find what must go, and erase it."""

import sys

import click

from memfold import Erasure, Memory, NotFound
from memfold.cli.common import cite, json_option, print_json, say, with_memory
from memfold.hooks import bookmarks

_LISTED = 20


@click.command()
@click.argument("text", required=False)
@with_memory
@json_option
def scan(memory: Memory, text: str | None, as_json: bool) -> None:
    """List the raw events that hold exactly TEXT, such as a leaked key.

    With no TEXT it is read from stdin, which keeps it out of the shell's history.
    """
    if text is None:
        text = click.prompt("Text", hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.read().strip()
    found = memory.scan(text)
    if as_json:
        return print_json(found)
    for match in found:
        place = f"session {match.session!r}, event {match.id!r}" if match.session else f"event {match.id!r}"
        say(f"{match.at:%Y-%m-%d %H:%M}  {match.kind:<10}  {place}{' (popped)' if match.popped else ''}")
    if not found:
        say(f"No event of scope {memory.scope!r} holds that text.", err=True)


@click.command()
@click.option("--session", help="Erase this session, or with --event one event of it.")
@click.option("--event", metavar="ID", help="With no --session, a `remember` or a withdrawal's reason.")
@click.option("--fact", metavar="ID", help="Erase this fact.")
@click.option("--whole-scope", is_flag=True, help="Erase everything in the scope.")
@click.option("--whole-tenant", is_flag=True, help="Erase every scope of the tenant.")
@click.option("--dry-run", is_flag=True, help="Show what would go, and erase nothing.")
@with_memory
@json_option
def forget(
    memory: Memory,
    session: str | None,
    event: str | None,
    fact: str | None,
    whole_scope: bool,
    whole_tenant: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Erase something for good, with all that was derived from it."""
    if sum(map(bool, (session or event, fact, whole_scope, whole_tenant))) != 1:
        raise click.UsageError("give one of --session, --event, --fact, --whole-scope and --whole-tenant")
    session = session or ("" if event else None)
    receipt = memory.forget(session, event, fact, scope=whole_scope, tenant=whole_tenant, dry_run=dry_run)
    if not dry_run:
        bookmarks.migrate()  # No hook may have run since the upgrade.
    if session is not None and not receipt.removed["events"]:
        what = f"event {event!r} in session {session!r}" if event else f"session {session!r}"
        what = what if session else f"event {event!r} outside its sessions; name its --session"
        raise NotFound(f"nothing was erased: scope {memory.scope!r} has no {what}")
    if as_json:
        return print_json(receipt)
    removed = ", ".join(f"{name.replace('_', ' ')} {number:,}" for name, number in receipt.removed.items() if number)
    say(f"{'Would remove' if dry_run else 'Removed'}: {removed or 'nothing'}")
    _say_what_goes(memory, receipt, dry_run)
    say("Nothing was erased." if dry_run else f"Checked: {', '.join(receipt.checked)}")
    if "cache" in receipt.checked:
        say("Postgres may keep it for a while in dead rows, its WAL, replicas and backups: see docs/erasure.md")
    if receipt.still_in:
        say(f"Its words {'stay' if dry_run else 'are still'} in these events: {cite(receipt.still_in)}")


def _say_what_goes(memory: Memory, receipt: Erasure, still_there: bool) -> None:
    texts = {fact.id: fact.text for fact in memory.facts(history=True)} if still_there else {}
    for id in receipt.facts[:_LISTED]:
        say(f"  fact {id}  {texts.get(id, '')}".rstrip())
    for id in receipt.holding_again[:_LISTED]:
        say(f"  {'would hold' if still_there else 'holds'} again: fact {id}  {texts.get(id, '')}".rstrip())
    for source in receipt.events[:_LISTED]:
        say(f"  event {cite([source])}")
    if max(len(receipt.facts), len(receipt.events)) > _LISTED:
        say("  ... --json lists more")
