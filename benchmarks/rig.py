"""A server and a `memfold worker` process with default settings, and the raw XADD that they are measured against.

The variable WORKER_OPTIONS adds words to its command, such as "--processes 2".
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import redis
from chart import figure

from memfold import Memory
from memfold.embedded.server import Server, find_server
from memfold.engine.settings import Settings

PATIENCE = 3600


def timed(action: Callable, *arguments) -> float:
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def take_turn(session, said):
    session.append({"role": "user", "content": said})
    context = session.context(4000, query=said)
    session.append({"role": "assistant", "content": f"I have noted that: {said}"})
    return context


def compact(message: dict) -> bytes:
    return json.dumps(message, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


def without_own_settings() -> None:
    for name in [name for name in os.environ if name.startswith("MEMFOLD_")]:
        del os.environ[name]
    os.environ["MEMFOLD_CONFIG"] = os.devnull


def family(pid: int) -> list[psutil.Process]:
    return [first := psutil.Process(pid), *first.children(recursive=True)]


def megabytes(pid: int) -> float:
    """The PSS of a process and its children, in which a page that they share counts once."""
    return sum(each.memory_full_info().pss for each in family(pid)) / 1e6


def cpu_seconds(pid: int) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in family(pid))


def show(label: str, value: float, target: str = "", detail: str = "") -> None:
    if target:
        limit = float(target[2:])
        met = {"≤": value <= limit, "≥": value >= limit, "<": value < limit}[target[0]]
        target = f"{target} {'met' if met else 'MISSED'}"
    print(
        f"{label:<54}{value if isinstance(value, int) else figure(value):>8}  {target:<14}{detail}".rstrip(), flush=True
    )


class Rig:
    """`xadd` is the p50 of a raw XADD, and `xadd_rate` how many run in a second. Both are set by `baseline`."""

    def __init__(self, events: list[dict], stack: ExitStack, **settings) -> None:
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="memfold-speed-", dir="/tmp")))
        self.url = f"unix://{self.folder / 'redis.sock'}"
        stack.callback(Server(find_server(), self.folder, self.folder / "redis.sock").stop)
        self._client = stack.enter_context(redis.Redis.from_url(self.url))
        self._payloads = [compact(event) for event in events]
        self._environment = dict(os.environ)
        self._start_worker(**settings)
        stack.callback(self._stop_worker)
        self.memory = stack.enter_context(
            Memory(self.url, timeout=PATIENCE, shards=settings.get("shards", Settings().shards))
        )
        self.memory.sync(60)

    def _start_worker(self, environment: dict[str, str] | None = None, **settings) -> None:
        self._environment |= {f"MEMFOLD_{name.upper()}": str(value) for name, value in settings.items()}
        self._environment |= environment or {}
        words = [sys.executable, "-m", "memfold", "worker", "--store", self.url, "--data", self.folder / "data"]
        words += os.environ.get("WORKER_OPTIONS", "").split()
        self._worker = subprocess.Popen(words, env=self._environment, stderr=subprocess.DEVNULL)

    def _stop_worker(self) -> None:
        self._worker.terminate()
        self._worker.wait()

    def kill_worker(self) -> None:
        self._worker.kill()

    def restart_worker(self, **settings) -> None:
        self._stop_worker()
        self._start_worker(**settings)
        self.memory.sync(60)

    def _xadds(self) -> list[float]:
        """Of the same events, already encoded, one at a time, with the worker caught up."""
        self.memory.sync(PATIENCE)
        times = [timed(self._client.xadd, "raw", {"e": payload}) for payload in self._payloads]
        self._client.delete("raw")
        return times

    @contextmanager
    def baseline(self) -> Iterator[None]:
        """Taken just before and just after the block, since a machine's speed wanders."""
        before = self._xadds()
        yield
        times = before + self._xadds()
        self.xadd, self.xadd_rate = statistics.median(times), 1 / statistics.fmean(times)

    def load(self, batches: Iterable[tuple[str, list[dict]]]) -> float:
        """The seconds until each session's batch is appended, archived and in every view."""
        start, unsynced = time.perf_counter(), 0
        for session, batch in batches:
            self.memory.session(session).extend(batch)
            if (unsynced := unsynced + len(batch)) >= 50_000:  # Well short of a full backlog.
                self.memory.sync(PATIENCE)
                unsynced = 0
        self.memory.sync(PATIENCE)
        return time.perf_counter() - start

    def command(self, *words: object) -> None:
        subprocess.run(
            [sys.executable, "-m", "memfold", *map(str, words), "--store", self.url], check=True, stdout=subprocess.PIPE
        )

    def disk_bytes(self) -> int:
        """Once the idle worker has emptied the write-ahead logs."""
        while any(path.stat().st_size for path in self.folder.glob("data/*/*.db-wal")):
            time.sleep(0.5)
        return sum(path.stat().st_size for path in (self.folder / "data").rglob("*") if path.is_file())

    def redis_bytes(self) -> int:
        return self._client.info("memory")["used_memory"]

    def worker_processes(self) -> list[psutil.Process]:
        return family(self._worker.pid)

    def worker_cpu_seconds(self) -> float:
        return cpu_seconds(self._worker.pid)

    def worker_peak_megabytes(self) -> float:
        return int(Path(f"/proc/{self._worker.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


@contextmanager
def running(events: list[dict], **settings) -> Iterator[Rig]:
    with ExitStack() as stack:
        yield Rig(events, stack, **settings)
