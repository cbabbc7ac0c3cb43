"""The command that plays a week of an agent's work into a store of its own, and shows what memfold makes of it."""

import itertools
import os
import re
import shlex
import tempfile
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from unittest.mock import patch

import click
import msgspec
from msgspec import Struct
from rich.console import Console
from rich.filesize import decimal
from rich.text import Text

from memfold import Context, Event, Fact, Hit, InvalidInput, Memory, Summary
from memfold.cli.common import count, describe, json_option, print_json
from memfold.cli.rebuilding import verified
from memfold.demo_log import playing, story
from memfold.engine import codec
from memfold.engine.events import MESSAGE, Record
from memfold.engine.formats.messages import CLOSE, OPEN, cost
from memfold.engine.settings import Settings
from memfold.projections import settings
from memfold.projections.settings import Ceilings
from memfold.replay.drift import fixture, terminal
from memfold.replay.drift.check import Options, check
from memfold.replay.drift.playback import Recording

_BUDGET = 2000
_SAMPLES_A_DAY = 4
_BAR = 22
_TIGHT = Ceilings(session=100, day=100)


class Sample(Struct, frozen=True):
    at: datetime
    events: int
    history_bytes: int
    redis_bytes: int
    history_tokens: int
    context_tokens: int


class Tour(Struct, frozen=True):
    store: str
    samples: list[Sample]
    context: Context
    week: Summary | None
    facts: list[Fact]
    recalled: list[Hit]
    rebuilt_events: int
    differences: dict[str, int]
    drift: list[str]
    rules: list[Fact]
    next_context: Context
    warning: str | None


@click.command()
@click.option(
    "--store",
    metavar="FOLDER",
    help="Where to keep its store; if that is in use, FOLDER-2 and so on. Default: a new temporary folder.",
)
@json_option
def demo(store: str | None, as_json: bool) -> None:
    """Play a week of an agent's work, and show what is remembered. It needs no model and no set-up."""
    folder, console = _unused(store), Console(highlight=False, markup=False, quiet=as_json)
    today = datetime.now(UTC).date()
    monday = today - timedelta(days=today.weekday() + 7)
    # The user's own settings could name a model, or change the caps that the demo is about.
    plain = {name: value for name, value in os.environ.items() if not name.startswith("MEMFOLD_")}
    with patch.dict(os.environ, plain | {"MEMFOLD_CONFIG": os.devnull}, clear=True), Memory(folder) as memory:
        console.print("An agent spends a week moving a billing database from MySQL to Postgres.", style="bold")
        console.print("The log is model-written. Every figure is measured now, and no model is called.", style="dim")
        samples = _show_growth(console, _play(memory, monday))
        context = memory.session(story.SESSION).context(_BUDGET)
        _show_context(console, context, samples[-1])
        week = memory.summary("week", monday)
        _heading(console, "The week, summarised", "memory.summary('week'), abridged")
        _abridged(console, week.text if week else "There is none.", 2)
        facts, recalled = memory.facts(key=story.KEY, history=True), memory.recall(story.QUESTION, limit=1)
        _show_facts(console, facts, recalled)
        rules = memory.facts("rule", history=True)
        _show_rules(console, memory, rules)
        next_context = memory.session(story.NEXT_SESSION).context(_BUDGET, peek=True)
        _show_next_session(console, next_context)
        warning = memory.warning("shell", {"command": story.NEXT_COMMAND})
        _show_warning(console, warning)
        _heading(console, "Every view can be rebuilt from the log", "memfold verify")
        events, differences = verified(memory)
        monday_log = memory.session(story.SESSION).events(limit=samples[_SAMPLES_A_DAY - 1].events)
    outcome = f"differs in {', '.join(differences)}" if differences else "gives the same rows as the live views"
    _indented(console, f"A rebuild from {count(events, 'event')} {outcome}.", "red" if differences else "green")
    with tempfile.TemporaryDirectory() as scratch:
        statuses = _show_drift(console, Path(scratch), monday_log)
    _heading(console, "See it in the dashboard", "needs the 'server' extra; open the address that it prints")
    console.print(f"  memfold serve --store {shlex.quote(str(folder))}", soft_wrap=True)
    if as_json:
        shown = Tour(
            store=str(folder),
            samples=samples,
            context=context,
            week=week,
            facts=facts,
            recalled=recalled,
            rebuilt_events=events,
            differences=differences,
            drift=statuses,
            rules=rules,
            next_context=next_context,
            warning=warning,
        )
        print_json(shown)
    if differences:
        raise SystemExit(1)


def _unused(store: str | None) -> Path:
    """The demo never adds to a store, and never deletes one."""
    if store is None:
        return Path(tempfile.mkdtemp(prefix="memfold-demo-"))
    if "://" in store or not store.strip():
        raise InvalidInput("the demo runs a store of its own, so --store must be a folder")
    first = Path(store).expanduser().resolve()
    names = itertools.chain([first], (Path(f"{first}-{number}") for number in itertools.count(2)))
    return next(name for name in names if not name.exists() or (name.is_dir() and not any(name.iterdir())))


def _play(memory: Memory, monday: date) -> Iterator[Sample]:
    session, tokens, numbers = memory.session(story.SESSION), 0, itertools.count(1)
    for day, steps in enumerate(playing.days()):
        morning = datetime.combine(monday + timedelta(days=day), time(9), UTC)
        for index, (kind, data) in enumerate(steps, 1):
            at = morning + timedelta(hours=8) * index / len(steps)
            if kind == "remember":
                memory.remember(**data, at=at)
            elif kind == MESSAGE:
                session.append(data, f"e{next(numbers)}", at)
                tokens += cost(data)
            else:
                session.record(kind, data, f"e{next(numbers)}", at)
            if index * _SAMPLES_A_DAY % len(steps) < _SAMPLES_A_DAY:
                context = session.context(_BUDGET)
                memory.sync()
                stats = memory.stats()
                yield Sample(at, stats["events"], stats["event_bytes"], stats["redis_bytes"], tokens, context.tokens)


def _heading(console: Console, title: str, how: str) -> None:
    console.print(Text.assemble("\n", (title, "bold cyan"), ("  " + how, "dim")))


def _indented(console: Console, text: str, style: str = "") -> None:
    for line in text.splitlines():
        console.print(f"  {line}", style=style, no_wrap=True, overflow="ellipsis")


def _abridged(console: Console, text: str, most: int) -> None:
    """Each section's heading and its last few items, each with the last of the lines under it."""
    items = re.split(r"\n(?! )", re.sub(r"(?m)^ .*\n(?= )", "", text))
    for listed, group in itertools.groupby(items, lambda item: item.startswith("- ")):
        _indented(console, "\n".join(list(group)[-most if listed else 0 :]))


def _unmarked(from_memory: str) -> str:
    return from_memory.removeprefix(OPEN).removesuffix(CLOSE).strip()


def _show_growth(console: Console, played: Iterator[Sample]) -> list[Sample]:
    _heading(console, "The history grows, and Redis levels off", "session.append(message)")
    console.print(f"  {'':9} {'events':>6}  {'history':>8} {'':{_BAR}} {'in Redis':>8}", style="dim")
    full = sum(len(str(data)) for steps in playing.days() for _, data in steps)
    samples = []
    for sample in played:
        samples.append(sample)
        if len(samples) % 2 == 0:
            row = Text(f"  {sample.at:%a %H:00} {sample.events:>6,} ")
            for size, colour in ((sample.history_bytes, "yellow"), (sample.redis_bytes, "green")):
                row.append(f" {decimal(size, precision=0):>8} ").append(f"{'█' * (size * _BAR // full):{_BAR}}", colour)
            row.rstrip()
            console.print(row)
    return samples


def _show_context(console: Console, context: Context, last: Sample) -> None:
    _heading(console, "What the model is sent on Friday", f"session.context(budget={_BUDGET}), abridged")
    for index, message in enumerate(context.messages):
        if index < 2 and str(message["content"]).startswith(OPEN):
            _abridged(console, _unmarked(message["content"]), 4)
        elif index == 2:
            _indented(console, f"… {count(len(context.messages) - 4, 'more recent message')} …", "dim")
        elif index == 0 or index == len(context.messages) - 1:
            _indented(console, describe(Event("", MESSAGE, message)), "dim")
    saved = 1 - context.tokens / last.history_tokens
    _indented(console, f"{context.tokens:,} tokens in place of {last.history_tokens:,}: {saved:.1%} saved.", "green")


def _show_drift(console: Console, folder: Path, events: list[Event]) -> list[str]:
    """Makes a fixture of `events`, and checks it under its own settings and under worse ones."""
    _heading(console, "A replay catches a change that loses memory", "memfold drift")
    records = [Record(e.id, e.kind, codec.pack(e.data), e.time, e.time, e.session) for e in events]
    fixture.write_events(folder, records)
    check(folder, Options(Settings(), update=True))
    statuses = []
    tight = settings.parse({"ceilings": msgspec.to_builtins(_TIGHT)}).policy
    for label, policy in (("as it was", settings.parse({}).policy), (f"with {_TIGHT.day}-token summaries", tight)):
        fixture.write_settings(folder, Recording(records, policy))
        report = check(folder, Options(Settings()))
        statuses.append(report.status)
        _indented(console, f"Monday, replayed {label}: {report.status}", "red" if report.failed else "green")
        for text, _ in itertools.islice(terminal.lines(report), 1, 3 if report.failed else 1):
            _indented(console, text, "dim")
    return statuses


def _show_facts(console: Console, facts: list[Fact], recalled: list[Hit]) -> None:
    _heading(console, "A new fact replaces the old one", "memory.remember(), memory.recall()")
    for fact in facts:
        ended = f"  (replaced on {fact.valid_to:%A})" if fact.valid_to else ""
        _indented(console, f"{fact.valid_from:%a}  {fact.text}{ended}", "dim" if ended else "")
    _indented(console, story.QUESTION)
    _indented(console, f"→ {recalled[0].text if recalled else 'Nothing found.'}", "green")


def _show_rules(console: Console, memory: Memory, rules: list[Fact]) -> None:
    _heading(console, "The user ends a rule, in plain words", "memory.facts('rule', history=True)")
    for rule in rules:
        if (ended := rule.valid_to) is None:
            continue
        _indented(console, f"{rule.valid_from:%a}  {rule.text}  (ended on {ended:%A})", "dim")
        for said in memory.recall(rule.text, limit=1, kind="event", since=ended, until=ended):
            _indented(console, f"{said.at:%a}  {said.text}")


def _show_next_session(console: Console, context: Context) -> None:
    """It is shown whole, so that a reader can see what is not in it."""
    _heading(console, "What a new session is told, unasked", f"memory.session({story.NEXT_SESSION!r}).context()")
    _indented(console, _unmarked(context.messages[0]["content"]))


def _show_warning(console: Console, warning: str | None) -> None:
    _heading(console, "Monday's mistake is not made again", "memory.warning('shell', {'command': ...})")
    _indented(console, f"About to run: {story.NEXT_COMMAND}")
    for sentence in re.split(r"(?<=\.) (?=[A-Z`])", warning or "Nothing is known against it."):
        _indented(console, sentence, "green")
