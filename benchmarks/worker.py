"""The worker's memory as scopes and events grow, its CPU when idle, and how it drains many sessions at once.

python benchmarks/worker.py [--scopes N] [--shards N] [--times N]. It reads /proc, so it needs Linux.
"""

import argparse
import os
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import conversation
from support.processes import Node, WorkerProcess

from memfold import Memory

IDLE_SECONDS = 30


def resident(worker):
    """In MiB."""
    pages = int(Path(f"/proc/{worker.process.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def cpu(worker):
    """In seconds."""
    fields = Path(f"/proc/{worker.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def play(memory, scopes, first, last):
    """Append the messages from `first` to `last` to one session of each scope."""
    for number in scopes:
        memory.scoped(f"scope-{number}").session("s").extend(conversation(last // 4, number)[first:])
        if number % 500 == 499:
            memory.sync(600)
    memory.sync(600)


def growth(url, folder, scopes, shards, times):
    with WorkerProcess(url, folder, shards=shards) as worker, Memory(url) as memory:

        def show(scopes, events):
            print(f"{scopes:>7,} scopes {events:>8,} events: {resident(worker):.0f} MiB", flush=True)
            return resident(worker)

        show(0, 0)
        play(memory, range(scopes // 10), 0, 4)
        show(scopes // 10, scopes // 10 * 4)
        play(memory, range(scopes // 10, scopes), 0, 4)
        sizes = [show(scopes, scopes * 4)]
        for first, last in pairwise((4, *(4 * (times * tenths // 10) for tenths in (3, 6, 10)))):
            play(memory, range(scopes), first, last)
            sizes.append(show(scopes, scopes * last))
        print(f"memory at {times} times the events: {sizes[-1] / sizes[0]:.2f}x")
        time.sleep(5)  # It tidies its files once it is quiet.
        before = cpu(worker)
        time.sleep(IDLE_SECONDS)
        print(f"idle with {shards} shards: {(cpu(worker) - before) / IDLE_SECONDS:.2%} of a core", flush=True)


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
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        with Node() as node:
            growth(node.url, Path(folder, "growth"), **vars(options))
        seconds = {}
        for sessions in (1, 1000):
            with Node() as node:
                seconds[sessions] = drain(node.url, Path(folder, f"drain-{sessions}"), sessions)
        print(f"10,000 appends drain in {seconds[1]:.1f} s of CPU from one session, and in ", end="")
        print(f"{seconds[1000]:.1f} s ({seconds[1000] / seconds[1]:.1f}x) from 1,000 interleaved sessions")


if __name__ == "__main__":
    main()
