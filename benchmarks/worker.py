"""The worker's memory as scopes and events grow and after a burst, its CPU when idle, and how it drains many sessions.

python benchmarks/worker.py [--only PART] [--scopes N] [--shards N] [--times N]. Memory is the PSS of all of the
worker's processes, so it needs Linux.
"""

import argparse
import json
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from rig import cpu_seconds, megabytes
from support import call, conversation, result, user
from support.processes import Node, WorkerProcess

from memfold import Memory

PARTS = ("growth", "burst", "drain")
IDLE_SECONDS = 30
LIMITS = {"quota": json.dumps({"archive_bytes": 10**12, "facts": 10**6}), "retention_days": 30}
"""So that every chore has something to watch."""


def resident(worker):
    return megabytes(worker.process.pid)


def cpu(worker):
    return cpu_seconds(worker.process.pid)


def play(memory, scopes, first, last):
    """Append the messages from `first` to `last` to one session of each scope."""
    for number in scopes:
        memory.scoped(f"scope-{number}").session("s").extend(conversation(last // 4, number)[first:])
        if number % 500 == 499:
            memory.sync(600)
    memory.sync(600)


def growth(url, folder, scopes, shards, times):
    with WorkerProcess(url, folder, shards=shards, **LIMITS) as worker, Memory(url) as memory:

        def show(scopes, events):
            time.sleep(5)  # It tidies up once it is quiet.
            print(f"{scopes:>7,} scopes {events:>8,} events: {resident(worker):.0f} MB", flush=True)
            return resident(worker)

        show(0, 0)
        play(memory, range(scopes // 10), 0, 4)
        few = show(scopes // 10, scopes // 10 * 4)
        play(memory, range(scopes // 10, scopes), 0, 4)
        sizes = [show(scopes, scopes * 4)]
        print(f"each further scope: {(sizes[0] - few) * 1e6 / (scopes - scopes // 10):,.0f} bytes")
        for first, last in pairwise((4, *(4 * (times * tenths // 10) for tenths in (3, 6, 10)))):
            play(memory, range(scopes), first, last)
            sizes.append(show(scopes, scopes * last))
        print(f"memory at {times} times the events: {sizes[-1] / sizes[0]:.2f}x")
        before = cpu(worker)
        time.sleep(IDLE_SECONDS)
        print(f"idle with {shards} shards: {(cpu(worker) - before) / IDLE_SECONDS:.2%} of a core", flush=True)


def burst(url, folder, shards, scopes=6, turns=2, size=4_000_000):
    """Each turn has a tool's output of `size` bytes, and the last of each scope a user's message as large."""
    pick = random.Random(0)
    words = ["".join(pick.choices("etaoinshrdlu", k=pick.randrange(2, 10))) for _ in range(50_000)]
    text = "\n".join(" ".join(pick.choices(words, k=12)) for _ in range(size // 78))

    def send(memory):
        for number in range(scopes):
            session = memory.scoped(f"scope-{number}").session("s")
            for turn in range(turns):
                session.extend([call(f"call-{turn}"), result(f"call-{turn}", f"{number} {turn} {text}")])
            session.append(user(f"{number} {text}"))
        memory.sync(600)
        for number in range(scopes):
            memory.scoped(f"scope-{number}").recall(words[number])

    with WorkerProcess(url, folder, shards=shards) as worker, Memory(url, timeout=600) as memory:
        play(memory, range(scopes * 4), 0, 8)
        memory.scoped("scope-0").recall("parcel")
        time.sleep(5)
        before = peak = resident(worker)
        with ThreadPoolExecutor() as pool:
            sending = pool.submit(send, memory)
            while not sending.done():
                peak = max(peak, resident(worker))
                time.sleep(0.25)
            sending.result()
        time.sleep(10)
        after = resident(worker)
    print(
        f"{scopes * (turns + 1)} events of {len(text) / 1e6:.0f} MB: {before:.0f} MB before, {peak:.0f} at most,",
        end="",
    )
    print(f" and {after:.0f} ({after / before:.2f}x) 10 s after", flush=True)


def drain(url, folder, sessions, events=10_000):
    """The worker's CPU seconds for a backlog of single appends that take turns among `sessions`."""
    with WorkerProcess(url, folder) as worker, Memory(url) as memory:
        worker.stop()
        messages = conversation(events // sessions // 4 + 1)
        for number in range(events):
            memory.session(f"s{number % sessions}").append(messages[number // sessions])
        worker.start()
        before = cpu(worker)
        memory.sync(600)
        return cpu(worker) - before


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scopes", type=int, default=10_000)
    parser.add_argument("--shards", type=int, default=16)
    parser.add_argument("--times", type=int, default=10, help="how many times the events grow; at least 10")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if "growth" in options.only:
            with Node() as node:
                growth(node.url, Path(folder, "growth"), options.scopes, options.shards, options.times)
        if "burst" in options.only:
            with Node() as node:
                burst(node.url, Path(folder, "burst"), options.shards)
        if "drain" in options.only:
            seconds = {}
            for sessions in (1, 1000):
                with Node() as node:
                    seconds[sessions] = drain(node.url, Path(folder, f"drain-{sessions}"), sessions)
            print(f"10,000 appends drain in {seconds[1]:.1f} s of CPU from one session, and in ", end="")
            print(f"{seconds[1000]:.1f} s ({seconds[1000] / seconds[1]:.1f}x) from 1,000 interleaved sessions")


if __name__ == "__main__":
    main()
