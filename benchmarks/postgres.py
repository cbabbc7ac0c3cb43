"""The rate into every view, and recall, with the archive in Postgres against the same with SQLite.

Both workers run throughout and take turns, since a machine's speed wanders. Both databases sync each commit.
"""

import statistics
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

import psutil
from corpus import Data, endless, main
from rig import PATIENCE, Rig, running, show, timed, without_own_settings
from support.postgres import Postgres

ROUNDS = 5
EVENTS = 2000


@contextmanager
def pair() -> Iterator[dict[str, Rig]]:
    without_own_settings()
    with (
        Postgres(durable=True) as server,
        running([]) as sqlite,
        running([], archive=server.new_database()) as postgres,
    ):
        postgres.server = psutil.Process(server.process.pid)
        yield {"Postgres": postgres, "SQLite": sqlite}


def cpu_seconds(rigs: dict[str, Rig]) -> tuple[float, float]:
    """Of the worker with its Postgres, and of the worker with SQLite. Other work on the machine moves these less."""
    server = rigs["Postgres"].server
    database = sum(sum(process.cpu_times()[:4]) for process in (server, *server.children()))
    return rigs["Postgres"].worker_cpu_seconds() + database, rigs["SQLite"].worker_cpu_seconds()


def _one_session(memory, events, lap):
    for start in range(0, len(events), 100):
        memory.session(f"long-{lap}").extend(events[start : start + 100])


def _one_at_a_time(memory, events, lap):
    for event in events:
        memory.session(f"single-{lap}").append(event)


def _many_sessions(memory, events, lap):
    for start in range(0, len(events), 20):
        memory.session(f"short-{lap}-{start}").extend(events[start : start + 20])


def _many_scopes(memory, events, lap):
    for start in range(0, len(events), 4):
        memory.scoped(f"user-{start // 4 % 200}").session(f"chat-{lap}").extend(events[start : start + 4])


SHAPES = {
    "Rate into every view ÷ SQLite's": _one_session,
    "… appended one at a time": _one_at_a_time,
    "… in sessions of 20 events": _many_sessions,
    "… in turns of 4 events over 200 scopes": _many_scopes,
}


def rate(data: Data) -> None:
    stream = endless([event for run in data.support() for event in run])
    for label, append in SHAPES.items():
        with pair() as rigs:
            seconds, before = {name: [] for name in rigs}, cpu_seconds(rigs)
            for lap in range(ROUNDS):
                events = list(islice(stream, EVENTS))
                for name, rig in sorted(rigs.items(), reverse=lap % 2 == 1):
                    start = time.perf_counter()
                    append(rig.memory, events, lap)
                    rig.memory.sync(PATIENCE)
                    seconds[name].append(time.perf_counter() - start)
            ratios = sorted(s / p for p, s in zip(seconds["Postgres"], seconds["SQLite"], strict=True))
            rates = " and ".join(f"{EVENTS / statistics.median(each):,.0f}" for each in seconds.values())
            postgres, sqlite = (now - then for now, then in zip(cpu_seconds(rigs), before, strict=True))
            detail = f"{rates} a second; rounds from {ratios[0]:.2f} to {ratios[-1]:.2f}; CPU {postgres / sqlite:.2f}x"
            show(label, statistics.median(ratios), "≥ 0.7", detail)


def recall(data: Data) -> None:
    runs = data.support()
    asked = [event["content"] for run in runs for event in run if event["role"] == "user"]
    with pair() as rigs:
        for rig in rigs.values():
            rig.load((f"run-{number}", run) for number, run in enumerate(runs))
        for label, queries in (("Recall p95 ÷ SQLite's", asked[0::5]), ("… by a new owner", asked[1::5])):
            times = {name: [] for name in rigs}
            for query in queries:
                for name, rig in rigs.items():
                    times[name].append(timed(rig.memory.recall, query) * 1000)
            postgres, sqlite = (statistics.quantiles(each, n=20)[-1] for each in times.values())
            medians = " and ".join(f"{statistics.median(each):.1f}" for each in times.values())
            show(label, postgres / sqlite, "≤ 2", f"{postgres:.1f} and {sqlite:.1f} ms; p50 {medians} ms")
            for rig in rigs.values():
                rig.restart_worker()


if __name__ == "__main__":
    main(__doc__, rate, recall)
