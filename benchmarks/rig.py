"""A server and a `memfold worker` process with default settings, and the raw XADD that they are measured against."""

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

import redis

from memfold import Memory
from memfold.embedded.server import Server, find_server

PATIENCE = 3600


def timed(action: Callable, *arguments) -> float:
    start = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - start


def compact(message: dict) -> bytes:
    return json.dumps(message, ensure_ascii=False, separators=(",", ":")).encode(errors="replace")


class Rig:
    """`xadd` is the p50 of a raw XADD, and `xadd_rate` how many run in a second. Both are set by `baseline`."""

    def __init__(self, events: list[dict], stack: ExitStack) -> None:
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="memfold-speed-", dir="/tmp")))
        self.url = f"unix://{self.folder / 'redis.sock'}"
        stack.callback(Server(find_server(), self.folder, self.folder / "redis.sock").stop)
        self._client = stack.enter_context(redis.Redis.from_url(self.url))
        self._payloads = [compact(event) for event in events]
        self._start_worker()
        stack.callback(self._stop_worker)
        self.memory = stack.enter_context(Memory(self.url, timeout=PATIENCE))
        self.memory.sync(60)

    def _start_worker(self) -> None:
        words = [sys.executable, "-m", "memfold", "worker", "--store", self.url, "--data", self.folder / "data"]
        self._worker = subprocess.Popen(words, stderr=subprocess.DEVNULL)

    def _stop_worker(self) -> None:
        self._worker.terminate()
        self._worker.wait()

    def restart_worker(self) -> None:
        self._stop_worker()
        self._start_worker()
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
        return sum(path.stat().st_size for path in (self.folder / "data").rglob("*") if path.is_file())

    def worker_cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self._worker.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def worker_peak_megabytes(self) -> float:
        return int(Path(f"/proc/{self._worker.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


@contextmanager
def running(events: list[dict]) -> Iterator[Rig]:
    with ExitStack() as stack:
        yield Rig(events, stack)
