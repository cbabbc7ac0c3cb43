"""What a store takes, and what erasure, backup and retention cost, on the month of coding sessions."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from corpus import Data, fresh, main

from memfold import Memory
from memfold.cli.rebuilding import verified
from memfold.client.operator import Operator
from memfold.embedded.server import Server, find_server
from memfold.engine.archive import backup


def fill(memory: Memory, data: Data) -> int:
    """Returns the size of the messages as JSON."""
    runs = data.coding()
    for number, run in enumerate(runs):
        memory.session(f"run-{number}").extend(run)
        memory.session(f"run-{number}").end()
    memory.sync(300)
    return sum(len(json.dumps(m, separators=(",", ":"), ensure_ascii=False).encode()) for run in runs for m in run)


def shard_of(memory: Memory) -> dict:
    return next(shard for shard in Operator(memory).status()["shards"] if shard.get("sessions"))


def timed(work) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def costs(data: Data) -> None:
    with fresh() as (memory, folder), tempfile.TemporaryDirectory() as copy:
        raw, shard = fill(memory, data), shard_of(memory)
        largest, mean = shard["largest_sessions"][0]["redis_bytes"], shard["redis_bytes"] // shard["hot_sessions"]
        print(f"{shard['events']:,} events in {shard['sessions']} sessions, {raw:,} bytes of JSON")
        print(f"Redis: {mean:,} bytes a hot session, and {largest:,} for the largest")
        print(f"views: {shard['view_bytes'] / raw:.2f} of the JSON")
        rebuild = timed(lambda: verified(memory))
        print(f"verify: {rebuild:.2f} s")
        for name, work in (
            ("backup", lambda: backup.copy(folder.glob("shard-*"), Path(copy))),
            ("forget one session", lambda: memory.forget(session="run-0")),
        ):
            print(f"{name}: {timed(work) / rebuild:.2f} of that")


def retention(data: Data) -> None:
    with tempfile.TemporaryDirectory() as folder:
        with Memory(folder, timeout=120) as memory:
            fill(memory, data)
            before, summary = memory.stats()["archive_bytes"], memory.summary().text
        with Memory(folder, timeout=120, retention_days=1e-5) as memory:
            while (stats := memory.stats())["events"]:
                time.sleep(0.5)
            kept = memory.summary().text == summary and not verified(memory)[1]
    print(f"with every event dropped, {stats['archive_bytes'] / before:.2f} is left; same summary and verified: {kept}")


def idle(data: Data) -> None:
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        server, url = Server(find_server(), folder, folder / "redis.sock"), f"unix://{folder}/redis.sock"
        limits = {"MEMFOLD_QUOTA": '{"archive_bytes": 1000000000, "facts": 10000}', "MEMFOLD_RETENTION_DAYS": "30"}
        words = [sys.executable, "-m", "memfold", "worker", "--data", folder / "data", "--store", url]
        worker = subprocess.Popen(words, env=os.environ | limits, stderr=subprocess.DEVNULL)

        def seconds() -> float:
            fields = Path(f"/proc/{worker.pid}/stat").read_text().rpartition(")")[2].split()
            return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

        try:
            with Memory(url) as memory:
                for number, run in enumerate(data.support()):
                    memory.scoped("s", f"tenant-{number}").session("s").extend(run)
                memory.sync(300)
            time.sleep(10)
            before = seconds()
            time.sleep(30)
            print(f"idle, with 200 tenants, quotas and retention: {(seconds() - before) / 30:.2%} of a core")
        finally:
            worker.terminate()
            worker.wait()
            server.stop()


if __name__ == "__main__":
    main(__doc__, costs, retention, idle)
