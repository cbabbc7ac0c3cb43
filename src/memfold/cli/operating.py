"""The commands that run and watch a store."""

import re
import sys
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace
from rich.filesize import decimal

from memfold import InvalidInput, MemfoldError, Memory
from memfold.cli.common import count, json_option, print_json, say, store_option, with_memory, with_whole_store
from memfold.client.operator import Operator
from memfold.embedded import own_settings
from memfold.engine.redis.connection import SCHEMES
from memfold.engine.settings import Settings


def _numbers(_: click.Context, __: click.Parameter, text: str | None) -> list[int] | None:
    if text is None:
        return None
    spans = [re.fullmatch(r"\s*(\d{1,3})\s*(?:-\s*(\d{1,3})\s*)?", part) for part in text.split(",")]
    ranges = [range(int(span[1]), int(span[2] or span[1]) + 1) if span else range(0) for span in spans]
    if not all(ranges):
        raise click.BadParameter("give numbers and ranges, such as 0-7 or 0,2,8-11")
    return sorted({number for each in ranges for number in each})


@click.command()
@click.option(
    "--data",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder of its archives and views. With --archive it is a cache, by default a temporary one.",
)
@click.option("--archive", metavar="URL", help="Keep the archive in this Postgres, and share the shards by leases.")
@click.option("--shards", callback=_numbers, metavar="0-7", help="The shards that it may own. Default: all.")
@click.option("--processes", type=click.IntRange(1, 256), default=1, help="How many share those shards. Default: 1.")
@store_option
def worker(data: Path | None, archive: str | None, shards: list[int] | None, processes: int, store: str | None) -> None:
    """Archive and fold what agents append to a Redis, until SIGTERM."""
    from memfold.worker import own_process
    from memfold.worker.processes import run_several

    chosen = own_settings.load({name: value for name, value in {"store": store, "archive": archive}.items() if value})
    if not data and not chosen.archive:
        raise click.UsageError("Missing option '--data', or '--archive' for an archive in Postgres.")
    if not chosen.store.lower().startswith(SCHEMES):
        raise InvalidInput("a worker needs a Redis URL in --store or MEMFOLD_STORE; a folder runs its own worker")
    own_process()
    if processes == 1:
        return _work(chosen, data, shards, slice(None))

    def work(number: int) -> None:
        port = chosen.metrics_port and chosen.metrics_port + number
        folder = data / f"process-{number}" if data and chosen.archive else data  # A cache is one process's alone.
        _work(replace(chosen, metrics_port=port), folder, shards, slice(number, None, processes))

    sys.exit(0 if run_several(processes, work) else 1)


def _work(settings: Settings, data: Path | None, shards: list[int] | None, part: slice) -> None:
    from memfold.engine.runtime import cache
    from memfold.worker import make_worker
    from memfold.worker.processes import run_until_signal

    try:
        with nullcontext(data) if data else cache.temporary() as folder:
            run_until_signal(make_worker(settings, folder, shards, part=part))
    except* (MemfoldError, OSError) as group:
        raise SystemExit(f"Error: {group.exceptions[0]}") from None


@click.command()
@with_whole_store
@json_option
def status(memory: Memory, as_json: bool) -> None:
    """Show sizes, lag, and whatever needs attention."""
    found = Operator(memory).status()
    if as_json:
        return print_json(found)
    shards: list[dict[str, Any]] = found["shards"]

    def total(name: str) -> int:
        return sum(shard.get(name, 0) for shard in shards)

    say(f"Store     {found['store']}, {count(len(shards), 'shard')}")
    if found["unowned"]:
        say(f"No worker for shards {', '.join(map(str, found['unowned']))}: start `memfold worker`")
        say("Only the backlog below includes those shards.")
    _say_owners([shard for shard in shards if "owner" in shard])
    say("Holds     " + ", ".join(count(total(f"{noun}s"), noun) for noun in ("event", "session", "scope")))
    archive, views, events, backlog = (decimal(total(f"{n}_bytes")) for n in ("archive", "view", "event", "backlog"))
    say(f"Disk      {archive} of archive and {views} of views, for {events} of events")
    if total("event_bytes") and not total("dropped_events"):
        ratio = total("stored_bytes") / total("event_bytes")
        say(f"Stored    {decimal(total('stored_bytes'))} compressed, {ratio:.2f} of the events' size")
    hot = count(total("hot_sessions"), "hot session")
    say(f"Redis     {decimal(total('redis_bytes'))} in {count(total('redis_keys'), 'key')}, {hot}")
    say(f"Facts     {total('facts'):,} current, of {count(total('fact_versions'), 'version')}")
    if horizon := max((shard.get("horizon") or "" for shard in shards), default=""):
        say(f"Horizon   {horizon[:19]}Z: {count(total('dropped_events'), 'event')} dropped from before it")
    say(f"Backlog   {count(total('unarchived_appends'), 'append')} ({backlog}) not yet archived")
    say(f"Model     {count(total('model_jobs'), 'job')} waiting, {total('degraded'):,} degraded")
    _say_tokens(shards)
    for tenant in sorted({tenant for shard in shards for tenant in shard.get("full", ())}):
        say(f"Tenant {tenant!r} is at its archive_bytes quota, and its appends are refused")
    for shard in shards:
        for name, group in shard.get("groups", {}).items():
            if group["lag"]:
                say(f"Shard {shard['shard']}: {name} is {count(group['lag'], 'event')} behind")
        for tenant, why in shard.get("paused", {}).items():
            say(f"Shard {shard['shard']}: model work of {tenant!r} is paused: {why}")
        if shard.get("erasure_pending"):
            say(f"Shard {shard['shard']}: an erasure is not finished")
        for each in shard.get("incidents", ()):
            place = f" in session {each['session']!r}" if each["session"] else ""
            say(f"Shard {shard['shard']}: {each['kind']} at {each['at'][:19]}{place}: {each['detail']}")
        for each in shard.get("dead_letters", ()):
            say(
                f"Shard {shard['shard']}: dead letter: {each['projection']} parked "
                f"{each['session']}/{each['event']}: {each['error']}"
            )
    _say_sessions([each for shard in shards for each in shard.get("largest_sessions", ())])


def _say_tokens(shards: list[dict[str, Any]]) -> None:
    today = Counter[str]()
    for shard in shards:
        today.update(shard["contexts_today"])
    sent, whole = today["context_tokens"], today["history_tokens"]
    say(f"Tokens    {whole - sent:,} saved today: {count(today['contexts'], 'context')} took {sent:,} of {whole:,}")
    for name, each in sorted({name: each for s in shards for name, each in s.get("tenants", {}).items()}.items()):
        if each.get("model_tokens_today"):
            cost = f", ${each['cost_today']:.4f}" if each["cost_today"] else ""
            say(f"          {each['model_tokens_today']:,} spent today on the model by tenant {name!r}{cost}")


def _say_owners(shards: list[dict[str, Any]]) -> None:
    """Of an archive in Postgres."""
    if shards:
        say(f"Archive   {shards[0]['archive']}")
    for owner in sorted({shard["owner"] for shard in shards}):
        own = [shard for shard in shards if shard["owner"] == owner]
        say(f"Worker    {owner} has {count(len(own), 'shard')}: {', '.join(str(shard['shard']) for shard in own)}")
        if taken := [shard for shard in own if shard["taken_over"]]:
            numbers, last = ", ".join(str(shard["shard"]) for shard in taken), max(s["owned_since"] for s in taken)
            say(f"          It took over {numbers} from a worker that stopped answering, last at {last[:19]}Z")
        if errors := [shard["archive_error"] for shard in own if shard["archive_error"]]:
            say(f"          {errors[0]}")
            say("          Appends wait in Redis meanwhile. Only the backlog below includes its shards.")


def _say_sessions(sessions: list[dict[str, Any]]) -> None:
    if sessions:
        say(f"\n{'In Redis':>10} {'Keys':>5} {'Hot':>6} {'Events':>9} {'Mean size':>10}  Largest sessions")
    for s in sorted(sessions, key=lambda each: -each["redis_bytes"])[:10]:
        figures = f"{decimal(s['redis_bytes']):>10} {s['keys']:5} {s['hot_events']:6,} {s['events']:9,}"
        say(f"{figures} {decimal(s['mean_event_bytes']):>10}  {s['tenant']}/{s['scope']}/{s['session']}")


@click.command()
@with_memory
@json_option
def retry(memory: Memory, as_json: bool) -> None:
    """Ask the model again for the scope's degraded summaries."""
    tried = memory.retry()
    memory.sync(timeout=60 + 120 * tried)
    left = memory.stats()["summaries"].get("degraded", 0)
    print_json({"retried": tried, "degraded": left}) if as_json else say(
        f"{tried:,} tried again, {left:,} still degraded"
    )
    if left:
        raise SystemExit(1)
