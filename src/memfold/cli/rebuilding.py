"""The commands that fold the archive again, beside the live views."""

import sys
import time
from pathlib import Path

import click

from memfold import MemfoldError, Memory, Unavailable
from memfold.cli.common import count, json_option, print_json, progress_bar, say, with_whole_store
from memfold.cli.drift import html_option, show, verbose_option, write_page
from memfold.client.operator import Operator
from memfold.engine.question import Question, Reply
from memfold.replay import rebuild_questions
from memfold.replay.drift.comparison import Report
from memfold.replay.rebuild import Progress, total

_PATIENCE = 30


class Rebuild:
    """One generation of views on every shard that has events."""

    def __init__(self, memory: Memory, name: str) -> None:
        self._operator, self._name = Operator(memory), name
        self._shards: list[int] | None = None

    def _ask(self, question: Question[Reply]) -> dict[int, Reply]:
        return self._operator.ask_shards(question, self._shards)

    def build(self, *, new_settings: bool = False) -> Progress:
        started = self._ask(rebuild_questions.RebuildStart(self._name, new_settings))
        self._shards = [number for number, found in started.items() if found]
        with progress_bar("Rebuilding") as update:
            while True:
                progress = total(list(self._ask(rebuild_questions.RebuildStep(self._name, follow=False)).values()))
                update(completed=progress.done, total=progress.total)
                if progress.done == progress.total:
                    return progress

    def summarise(self) -> None:
        """Have the workers make the model calls, and wait for them."""
        most, working = 0, time.monotonic()
        with progress_bar("Summarising") as update:
            while True:
                progress = total(list(self._ask(rebuild_questions.RebuildStep(self._name, follow=True)).values()))
                if progress.done == progress.total and not progress.jobs:
                    return
                most = max(most, progress.calls)
                update(completed=most - progress.calls, total=most)
                pauses = self._ask(rebuild_questions.RebuildPause(self._name))
                if not (pause := next(filter(None, pauses.values()), None)):
                    working = time.monotonic()
                elif time.monotonic() - working > _PATIENCE:
                    raise Unavailable(f"model work is paused ({pause}); run this again, and it goes on from here")
                time.sleep(0.1)

    def outdated(self) -> bool:
        return any(self._ask(rebuild_questions.RebuildOutdated(self._name)).values())

    def reports(self) -> list[Report]:
        by_shard = self._ask(rebuild_questions.RebuildReport(self._name))
        found = (report for reports in by_shard.values() for report in reports)
        return sorted(found, key=lambda report: report.name)

    def differences(self) -> dict[str, int]:
        found = self._ask(rebuild_questions.RebuildCompare(self._name))
        return {
            f"shard-{number:02}/{table}": rows for number, tables in found.items() for table, rows in tables.items()
        }

    def finish(self, *, promote: bool) -> None:
        self._ask(rebuild_questions.RebuildFinish(self._name, promote))


def verified(memory: Memory) -> tuple[int, dict[str, int]]:
    """How many events were folded again, and the tables that then differ."""
    aside = Rebuild(memory, "verify")
    try:
        return aside.build().total, aside.differences()
    finally:
        aside.finish(promote=False)


@click.command()
@with_whole_store
@json_option
def verify(memory: Memory, as_json: bool) -> None:
    """Rebuild every view aside, and compare it with the live one. It calls no model."""
    events, differences = verified(memory)
    if as_json:
        print_json({"ok": not differences, "events": events, "differences": differences})
    else:
        for table, rows in differences.items():
            say(f"{table} differs in {count(rows, 'row')}")
        say(
            "`memfold rebuild` mends that."
            if differences
            else f"A rebuild from {count(events, 'record')} gives the same rows."
        )
    if differences:
        raise SystemExit(1)


@click.command()
@click.option("--estimate", is_flag=True, help="Build under the worker's current settings, and count the calls needed.")
@click.option("--compare", is_flag=True, help="Also make the calls, and report the drift from the live views.")
@click.option("--promote", is_flag=True, help="Finish that build, and switch to it.")
@click.option("--discard", is_flag=True, help="Delete that build. Its answers stay recorded.")
@html_option
@verbose_option
@with_whole_store
@json_option
def rebuild(memory: Memory, html: Path | None, verbose: bool, as_json: bool, **steps: bool) -> None:
    """Build every view of the store again from the archive. Agents go on working meanwhile.

    With no option it uses the settings that were logged, calls no model, and switches at once. To apply a new prompt,
    model or other setting to all history, give it to the worker, then use --estimate, --compare and --promote.
    """
    chosen = {name for name, given in steps.items() if given}
    if len(chosen) > 1 and chosen != {"compare", "promote"}:
        raise click.UsageError("only --compare and --promote go together: that switches unless there is drift")
    if html and "compare" not in chosen:
        raise click.UsageError("--html needs --compare")
    aside = Rebuild(memory, "next" if chosen else "again")
    if "discard" in chosen:
        aside.finish(promote=False)
        return print_json({"discarded": True}) if as_json else say("There is no rebuild under way now.")
    if "promote" in chosen and aside.outdated():
        raise MemfoldError("the worker's settings have changed since this rebuild began; --compare starts it anew")
    built = aside.build(new_settings=bool(chosen))
    events, reports = count(built.total, "record"), []
    if chosen:
        later = f", and {built.rollups:,} or more later for days, weeks and projects" if built.rollups else ""
        say(f"Folded {events} aside. It needs about {count(built.calls, 'model call')}{later}.", err=as_json)
    if chosen - {"estimate"}:
        aside.summarise()
    if "compare" in chosen:
        reports = aside.reports()
        if not as_json:
            for report in reports:
                show(report, verbose)
        if html:
            write_page(html, reports)
    drifted = any(report.failed for report in reports)
    if promoted := not chosen or ("promote" in chosen and not drifted):
        aside.finish(promote=True)
    if as_json:
        figures = {"events": built.total, "calls": built.calls, "rollups": built.rollups}
        print_json({"ok": not drifted, **figures, "promoted": promoted, "reports": reports})
    else:
        say(f"Rebuilt from {events}." if promoted else "The live views are unchanged. --promote switches to the new.")
    sys.exit(1 if drifted else 0)
