"""The command that replays fixtures, and how its reports and those of a rebuild are shown."""

import sys
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path

import click

from memfold import MemfoldError
from memfold.cli.common import count, json_option, print_json, say
from memfold.engine import private
from memfold.replay.drift import fixture, page, terminal
from memfold.replay.drift.check import MOST_CALLS, RUNS, check, configured_options
from memfold.replay.drift.comparison import Report

html_option = click.option(
    "--html", type=click.Path(dir_okay=False, path_type=Path), help="Also write the report as one HTML file."
)
verbose_option = click.option("-v", "--verbose", is_flag=True, help="List every finding, minor ones and noise too.")


def show(report: Report, verbose: bool) -> None:
    for text, colour in terminal.lines(report, everything=verbose):
        click.echo(click.style("", fg=colour, reset=False), nl=False)
        say(text)
        click.echo(click.style(""), nl=False)


def write_page(path: Path, reports: list[Report]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        text = page.render(reports)
        with private.open_file(path, "w", encoding="utf-8", errors="replace") as file:
            file.write(text)
    except OSError as error:
        raise MemfoldError(f"cannot write {path}: {error.strerror}") from None


@click.command()
@click.argument("folders", metavar="DIR...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--live", is_flag=True, help="Ask the configured model, and compare by meaning.")
@click.option("--runs", type=click.IntRange(1, 25), help=f"Live replays of each fixture. Default: {RUNS}.")
@click.option("--max-calls", type=click.IntRange(0), help=f"Model calls allowed in all. Default: {MOST_CALLS}.")
@click.option("--update", is_flag=True, help="Accept the result as the new baseline.")
@html_option
@verbose_option
@json_option
def drift(
    folders: tuple[Path, ...],
    live: bool,
    runs: int | None,
    max_calls: int | None,
    update: bool,
    html: Path | None,
    verbose: bool,
    as_json: bool,
) -> None:
    """Replay the fixtures in or below each folder, and exit with 1 if the memory has drifted.

    It needs no store. Without --live it uses the recorded answers, and calls no model. What memfold.toml or MEMFOLD_*
    sets replaces the fixture's settings.
    """
    if not live and (runs, max_calls) != (None, None):
        raise click.UsageError("--runs and --max-calls need --live")
    most_calls = MOST_CALLS if max_calls is None else max_calls
    options = configured_options(live=live, update=update, runs=runs or RUNS, most_calls=most_calls)
    reports = []
    for folder in fixture.find(folders):
        with redirect_stdout(sys.stderr):  # What the fold logs, or a user's projection prints, is not the report.
            reports.append(check(folder, options))
        if not as_json:
            show(reports[-1], verbose)
    if html:
        write_page(html, reports)
    failed = any(report.failed for report in reports)
    if as_json:
        print_json({"ok": not failed, "reports": reports})
    else:
        statuses = ", ".join(f"{number} {status}" for status, number in Counter(r.status for r in reports).items())
        say(f"{count(len(reports), 'fixture')}: {statuses}")
    sys.exit(1 if failed else 0)
