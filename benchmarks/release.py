"""This checkout beside another, such as the last release, in turns within one run.

    git worktree add /tmp/release COMMIT && python -m venv /tmp/release/.venv
    /tmp/release/.venv/bin/pip install '/tmp/release[embedded,langchain]' psutil
    python benchmarks/release.py DATA /tmp/release/.venv/bin/python

Each measure runs under each interpreter in turn, with a new server and a `memfold worker` with default settings and no
model. CPU is that of all the worker's processes. The events are those of DATA/tau_airline, less its system prompts.
"""

import argparse
import json
import logging
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from logging.handlers import BufferingHandler
from pathlib import Path

from corpus import Data, endless
from rig import PATIENCE, running, take_turn, timed, without_own_settings

from memfold import Memory

TARGETS = {
    "bulk, events a second": "≥ 2",
    "turns over 200 scopes, events a second": "≥ 2.5",
    "appending every 40 ms, worker's CPU in ms an event": "≤ 0.333",
    "recall p50 at 5,000 events, ms": "≤ 0.5",
    "recall p50 at 100,000 events, ms": "≤ 0.5",
    "append p50, ms": "≤ 1",
    "warm context p50, ms": "≤ 1",
    "first context p50, ms": "≤ 1",
}


def in_batches(real, total, per_session=1000):
    source = endless(real)
    return [(f"s{start // per_session}", list(islice(source, 100))) for start in range(0, total, 100)]


def questions(real):
    return [event["content"] for event in real if event["role"] == "user"][::5][:200]


def p50(seconds):
    return statistics.median(seconds) * 1000


def p95(seconds):
    return statistics.quantiles(seconds, n=20)[-1] * 1000


def bulk(real):
    batches = in_batches(real, 20_000, per_session=20_000)
    with running(real) as rig:
        before = rig.worker_cpu_seconds()
        yield "bulk, events a second", 20_000 / rig.load(batches)
        yield "  worker's CPU in ms an event", (rig.worker_cpu_seconds() - before) / 20


def turns(real):
    """Each scope goes through the real events from a place of its own."""
    with running(real) as rig:
        scopes = [rig.memory.scoped(f"user-{number}") for number in range(200)]
        sources = [islice(endless(real), number * 24, None) for number in range(200)]
        ready = [(scopes[n].session("s"), list(islice(sources[n], 4))) for _ in range(15) for n in range(200)]
        before, start = rig.worker_cpu_seconds(), time.perf_counter()
        for session, turn in ready:
            session.extend(turn)
        rig.memory.sync(PATIENCE)
        yield "turns over 200 scopes, events a second", 12_000 / (time.perf_counter() - start)
        yield "  worker's CPU in ms an event, in turns", (rig.worker_cpu_seconds() - before) / 12


def trickle(real):
    with running(real) as rig:
        rig.load(in_batches(real, 1000))
        session, before = rig.memory.session("s0"), rig.worker_cpu_seconds()
        for event in islice(endless(real), 1000, 1250):
            session.append(event)
            time.sleep(0.04)
        rig.memory.sync(PATIENCE)
        yield "appending every 40 ms, worker's CPU in ms an event", (rig.worker_cpu_seconds() - before) * 1000 / 250


def recall(real, events=5000):
    with running(real) as rig:
        rig.load(in_batches(real, events))
        time.sleep(2)  # The worker tidies up.
        yield f"recall p50 at {events:,} events, ms", p50([timed(rig.memory.recall, each) for each in questions(real)])


def large_recall(real):
    return recall(real, 100_000)


def recall_during_import(real):
    """The import is appended by another process, into 20 other scopes, so some of it shares the shard."""
    with running(real) as rig:
        rig.load(in_batches(real, 5000))
        asked = questions(real)
        idle = p95([timed(rig.memory.recall, each) for each in asked * 2])
        words = [sys.executable, __file__, sys.argv[1], "--import-into", rig.url]
        with subprocess.Popen(words, stdout=subprocess.PIPE) as importer:
            importer.stdout.readline()
            busy, source = [], cycle(asked)
            while importer.poll() is None:
                busy.append(timed(rig.memory.recall, next(source)))
                time.sleep(0.02)
        yield "recall p95 during an import ÷ when idle", p95(busy) / idle


def import_into(real, url):
    with Memory(url, timeout=PATIENCE) as memory:
        for number, (session, batch) in enumerate(in_batches(real, 40_000)):
            memory.scoped(f"imported-{number // 20}").session(session).extend(batch)
            if not number:
                print("begun", flush=True)
        memory.sync(PATIENCE)


def client(real):
    def first_context():
        with Memory(rig.url) as memory:
            return timed(memory.session("s0").context, 4000)

    with running(real) as rig:
        session, source = rig.memory.session("s0"), endless(real)
        yield "append p50, ms", p50([timed(session.append, event) for event in islice(source, 3000)])
        warm, first = [], []
        for _ in range(40):
            rig.load([("s0", list(islice(source, 17)))])
            first.append(first_context())
            warm += [timed(session.context, 4000) for _ in range(10)]
        yield "warm context p50, ms", p50(warm)
        yield "first context p50, ms", p50(first)


def whole_turn(real):
    with running(real) as rig:
        rig.load(in_batches(real, 5000))
        session, seconds = rig.memory.session("live"), []
        for said in questions(real)[:100]:
            time.sleep(0.05)
            seconds.append(timed(take_turn, session, said))
        yield "a turn (append, context with recall, append) p50, ms", p50(seconds)


def crowd(real):
    """Through LangChain's agent, with a model that answers at once. The worker has yet to make its files."""
    from langchain.agents import create_agent
    from langchain_core.language_models import FakeListChatModel

    from memfold.integrations.langchain import MemfoldMiddleware

    def begin(number, said):
        agent.invoke({"messages": said}, {"configurable": {"thread_id": "s"}}, context={"user": f"user-{number}"})

    logging.getLogger("memfold").addHandler(warnings := BufferingHandler(10_000))
    with running(real) as rig, Memory(rig.url) as memory, ThreadPoolExecutor(200) as pool:
        middleware = MemfoldMiddleware(memory, scope=lambda runtime: runtime.context["user"])
        agent, start = (
            create_agent(FakeListChatModel(responses=["Noted."]), middleware=[middleware]),
            time.perf_counter(),
        )
        list(pool.map(begin, range(200), questions(real)))
        yield "200 users' first turns at once, seconds", time.perf_counter() - start
        yield "  incomplete contexts", len(warnings.buffer)


MEASURES = {
    each.__name__: each
    for each in (bulk, turns, trickle, recall, large_recall, client, whole_turn, recall_during_import, crowd)
}


def compare(options, name):
    found = {sys.executable: [], options.other: []}
    for _ in range(1 if name == "large_recall" else options.rounds):
        for python, rounds in found.items():
            rounds.append(json.loads(subprocess.check_output([python, __file__, options.data, "--measure", name])))
    for label in found[sys.executable][0]:
        ours, theirs = ([each[label] for each in rounds] for rounds in found.values())
        ratios = sorted(one / other for one, other in zip(ours, theirs, strict=True) if other)
        spread = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})" if ratios else ""
        medians = "".join(f"{statistics.median(each):>10,.{0 if each[0] >= 100 else 2}f}" for each in (ours, theirs))
        print(f"{label:<56}{medians}  {spread:<22}{TARGETS.get(label, '')}".rstrip(), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("other", nargs="?", metavar="PYTHON", help="the interpreter that has the other memfold")
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    parser.add_argument("--rounds", type=int, default=3, help="default: 3; the large recall has one")
    parser.add_argument("--measure", choices=MEASURES, help="one measure under this interpreter alone, as JSON")
    parser.add_argument("--import-into", metavar="URL", help=argparse.SUPPRESS)
    options = parser.parse_args()
    without_own_settings()
    real = [message for run in Data(options.data).support() for message in run]
    if options.import_into:
        return import_into(real, options.import_into)
    if options.measure:
        return print(json.dumps(dict(MEASURES[options.measure](real))))
    if not options.other:
        parser.error("name the other interpreter, or one --measure")
    print(f"{'':<56}{'this':>10}{'other':>10}  {'ratio (spread)':<22}target", flush=True)
    for name in options.only:
        compare(options, name)


if __name__ == "__main__":
    main()
