"""What removal and stats() cost as a scope grows, and what another tenant on the shard notices. It needs Linux.

Each part gets a new server, and a `memfold worker` process with one shard. The events are the messages of
DATA/tau_airline, less their system prompts, in sessions of 100.
"""

import argparse
import re
import shutil
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path
from tempfile import TemporaryDirectory

from corpus import Data, endless
from hung import HANG
from rig import PATIENCE, Rig, running, show, timed, without_own_settings

import memfold
from memfold import MemfoldError, Memory

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "tests"))
from support.model import FakeModel, faithful, numbered  # noqa: E402

PER_SESSION = 100
REMOVED_SESSION = 20
"""The events of a session that something is removed from."""
IDLE_SECONDS = 3
BETWEEN_RECALLS = 0.02
QUERIES = ("cancel my reservation", "baggage allowance", "gift card balance", "change the flight date")
CHANGES = ("The standup has moved to room {}.", "My phone number is now 555-{:04}.", "Actually I prefer seat{} now.")
HEURISTIC, WEIGHT = "projections/work_state/notes.py", "0.8"

Recalls = list[tuple[float, str]]
"""The seconds that each took, and its error if it failed."""


class Bench:
    PARTS = ("removals", "late_answers", "stats", "neighbour", "hang", "model_calls")

    def __init__(self, options: argparse.Namespace) -> None:
        self.events, self.repeats = options.events, options.repeats
        self.real = [message for run in Data(options.data).support() for message in run]
        self.source = endless(self.real)
        self.made = 0

    def take(self, count: int) -> list[dict]:
        return [next(self.source) for _ in range(count)]

    def grow(self, rig: Rig, events: int, per_session: int = PER_SESSION) -> None:
        first, self.made = self.made, self.made + events // per_session
        rig.load((f"other-{number}", self.take(per_session)) for number in range(first, self.made))

    def each_removal(self, memory: Memory) -> Iterator[tuple[str, Callable[[], object]]]:
        """Each has a new session with the same events, which is in every view before the removal is yielded."""
        for name in ("pop", "clear", "forget an event", "forget a fact", "forget a session"):
            self.made += 1
            session = memory.session(f"removed-{self.made}")
            middle = session.extend(self.real[:REMOVED_SESSION])[REMOVED_SESSION // 2].id
            memory.remember(f"The code of locker {self.made} is QX-{self.made}", key=session.id)
            memory.sync(PATIENCE)
            (fact,) = memory.facts(key=session.id)
            yield (
                name,
                {
                    "pop": session.pop,
                    "clear": session.clear,
                    "forget an event": lambda s=session, id=middle: memory.forget(session=s.id, event=id),
                    "forget a fact": lambda fact=fact: memory.forget(fact=fact),
                    "forget a session": lambda s=session: memory.forget(session=s.id),
                }[name],
            )

    def removal_seconds(self, memory: Memory) -> dict[str, float]:
        """Until the views have followed, so that work which is put off counts too."""
        found: dict[str, list[float]] = {}
        for _ in range(self.repeats):
            for name, remove in self.each_removal(memory):
                found.setdefault(name, []).append(timed(remove) + timed(memory.sync, PATIENCE))
        return {name: statistics.median(seconds) for name, seconds in found.items()}

    def oldest_seconds(self, memory: Memory) -> dict[str, float]:
        oldest = iter(sorted((each.id for each in memory.sessions() if each.id.startswith("other-")), key=_number))
        ways = {
            "forget": lambda id: memory.forget(session=id),
            "clear": lambda id: memory.session(id).clear(),
            "pop": lambda id: memory.session(id).pop(),
        }
        return {
            f"{name} the oldest session": statistics.median(
                timed(remove, next(oldest)) + timed(memory.sync, PATIENCE) for _ in range(self.repeats)
            )
            for name, remove in ways.items()
        }

    def removals(self) -> None:
        with running([], shards=1) as rig:
            found = []
            for more in (self.events // 10, self.events - self.events // 10):
                self.grow(rig, more)
                recent = self.removal_seconds(rig.memory)
                found.append(recent | self.oldest_seconds(rig.memory))
        small, large = found
        for name, seconds in large.items():
            show(f"{name}, {self.events:,} events ÷ a tenth", seconds / small[name], "≤ 2", _both(seconds, small[name]))

    def late_answers(self) -> None:
        """Each change of mind is a session of its own, which the model answers after all are folded."""
        seconds = []
        for count in (200, 800):
            with FakeModel() as model, running([], shards=1) as rig:
                gate = threading.Event()
                model.answer = lambda request, gate=gate: gate.wait() and _stating(request)
                rig.restart_worker(model="scripted", environment={"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "x"})
                rig.memory.sync(PATIENCE)
                before = rig.worker_cpu_seconds()
                for number in range(count):
                    session = rig.memory.session(f"change-{number}")
                    session.append({"role": "user", "content": CHANGES[number % len(CHANGES)].format(number)})
                    session.end()
                rig.memory.facts()
                gate.set()
                rig.memory.sync(PATIENCE)
                seconds.append(rig.worker_cpu_seconds() - before)
        show("worker CPU, 800 changes with late answers ÷ 200", seconds[1] / seconds[0], "≤ 5", _both(*seconds[::-1]))

    def stats(self) -> None:
        """In sessions of ten events, so that there are many."""
        seconds, sessions = [], self.events // 10
        with running([], shards=1) as rig:
            for more in (sessions // 10, sessions - sessions // 10):
                self.grow(rig, 10 * more, 10)
                seconds.append(statistics.median(timed(rig.memory.stats) for _ in range(10 * self.repeats)))
        small, large = seconds
        show(f"stats(), {sessions:,} sessions ÷ a tenth", large / small, "≤ 2", _both(large, small))

    def neighbour(self) -> None:
        """Retention is last, since it leaves the busy scope no events."""
        with running([], shards=1) as rig:
            self.grow(rig, self.events)
            other = rig.memory.scoped("neighbour", "neighbour")
            other.session("s").extend(self.real[:1000])
            other.sync(PATIENCE)
            with _recalling(rig.url) as idle:
                time.sleep(IDLE_SECONDS)

            @contextmanager
            def during(label: str) -> Iterator[None]:
                with _recalling(rig.url) as found:
                    yield
                _compare(label, found, idle)

            with during("removals"):
                self.removal_seconds(rig.memory)
            with during("a rebuild"):
                rig.command("rebuild")
            for session in rig.memory.sessions():  # An open chunk is not dropped.
                rig.memory.session(session.id).end()
            rig.memory.sync(PATIENCE)
            rig.restart_worker(retention_days=1e-5)
            with during("retention"):
                deadline = time.monotonic() + PATIENCE
                while rig.memory.stats()["events"] > self.events // 10 and time.monotonic() < deadline:
                    time.sleep(0.5)

    def hang(self) -> None:
        with running([], shards=1, projections='["hung:Hung"]', environment={"PYTHONPATH": str(HERE)}) as rig:
            other = rig.memory.scoped("neighbour", "neighbour")
            other.session("s").extend(self.real[:1000])
            other.sync(PATIENCE)
            with _recalling(rig.url) as idle:
                time.sleep(IDLE_SECONDS)
            rig.memory.session("s").record(HANG, "now")
            with _recalling(rig.url) as found:
                for _ in range(10 * IDLE_SECONDS):
                    other.session("s").extend(self.take(1))
                    time.sleep(0.1)
            rig.kill_worker()
        _compare("a hung projection", found, idle)

    def model_calls(self) -> None:
        """The second worker runs a copy of the package in which the weights of some notes are a little higher."""
        with FakeModel() as model, TemporaryDirectory() as folder:
            endpoint = {"OPENAI_BASE_URL": model.url, "OPENAI_API_KEY": "unused"}
            with running([], shards=1, model="scripted", environment=endpoint) as rig:
                for number in range(5):
                    rig.memory.session(f"s{number}").extend(self.take(PER_SESSION))
                    rig.memory.session(f"s{number}").end()
                rig.memory.sync(PATIENCE)
                before = len(model.requests)
                rig.restart_worker(environment={"PYTHONPATH": _changed_copy(Path(folder))})
                rig.command("rebuild")
                rig.memory.sync(PATIENCE)
            again = len(model.requests) - before
        show("model calls in a rebuild after a heuristic changes", again, "≤ 0", f"of {before} made before it")


def _stating(request: dict) -> dict:
    """It states each of the user's messages under a key."""
    said = [(number, text) for number, role, text in numbered(request) if role == "user"]
    found = [{"kind": "fact", "text": text, "event": number, "quote": text, "key": text[:9]} for number, text in said]
    return answer | {"facts": found} if "facts" in (answer := faithful(request)) else answer


def _number(session: str) -> int:
    return int(session.rpartition("-")[2])


def _changed_copy(folder: Path) -> str:
    shutil.copytree(Path(memfold.__file__).parent, folder / "memfold", ignore=shutil.ignore_patterns("__pycache__"))
    path = folder / "memfold" / HEURISTIC
    changed, count = re.subn(rf"\b{re.escape(WEIGHT)}\b", f"{WEIGHT}1", path.read_text(encoding="utf-8"))
    if not count:
        sys.exit(f"{HEURISTIC} has no weight of {WEIGHT} to change")
    path.write_text(changed, encoding="utf-8")
    return str(folder)


def _recall_until(url: str, pipe: Connection) -> None:
    found = []
    with Memory(url, tenant="neighbour", scope="neighbour") as memory:
        memory.recall(QUERIES[0])
        pipe.send("ready")
        while len(found) < 2 or not pipe.poll(BETWEEN_RECALLS):
            start, failed = time.perf_counter(), ""
            try:
                memory.recall(QUERIES[len(found) % len(QUERIES)])
            except MemfoldError as error:
                failed = str(error)
            found.append((time.perf_counter() - start, failed))
    pipe.send(found)


@contextmanager
def _recalling(url: str) -> Iterator[Recalls]:
    """From a process of its own, with the default timeout. The list is filled when the block ends."""
    context, found = get_context("spawn"), Recalls()
    ours, theirs = context.Pipe()
    process = context.Process(target=_recall_until, args=(url, theirs), daemon=True)
    process.start()
    theirs.close()
    ours.recv()
    yield found
    ours.send("stop")
    found += ours.recv()
    process.join()


def _compare(label: str, busy: Recalls, idle: Recalls) -> None:
    p95, idle_p95 = (
        statistics.quantiles([seconds for seconds, _ in each], n=20, method="inclusive")[-1] for each in (busy, idle)
    )
    show(f"neighbour's recall p95 ÷ idle, {label}", p95 / idle_p95, "≤ 10", _both(p95, idle_p95))
    errors = [error for _, error in busy if error]
    show("  recalls that failed", len(errors), "≤ 0", "; ".join([f"of {len(busy):,}", *sorted(set(errors))]))


def _both(one: float, other: float) -> str:
    return f"{one * 1e3:,.1f} and {other * 1e3:,.1f} ms"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=Bench.PARTS, default=Bench.PARTS)
    parser.add_argument("--events", type=int, default=100_000, help="in the larger scope (default: 100000)")
    parser.add_argument("--repeats", type=int, default=7, help="of each removal (default: 7)")
    options = parser.parse_args()
    if options.events < 10 * PER_SESSION or options.repeats < 1:
        parser.error(f"give at least {10 * PER_SESSION} events, and at least 1 repeat")
    without_own_settings()
    bench = Bench(options)
    for part in options.only:
        getattr(bench, part)()


if __name__ == "__main__":
    main()
