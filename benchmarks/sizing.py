"""What a store takes, and what erasure, backup and retention cost, on the month of coding sessions.

`million` runs a million events for real, which takes a while. `per_event` and `per_scope` measure a store in Postgres,
and work out a million scopes and a billion events.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from corpus import Data, endless, fresh, lapped, main
from deployment import QUERY, Deployment
from rig import PATIENCE, Rig, cpu_seconds, megabytes, running, without_own_settings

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

        try:
            with Memory(url) as memory:
                for number, run in enumerate(data.support()):
                    memory.scoped("s", f"tenant-{number}").session("s").extend(run)
                memory.sync(300)
            time.sleep(10)
            before = cpu_seconds(worker.pid)
            time.sleep(30)
            share = (cpu_seconds(worker.pid) - before) / 30
            print(f"idle, with 200 tenants, quotas and retention: {share:.2%} of a core")
        finally:
            worker.terminate()
            worker.wait()
            server.stop()


_TURN, _SESSION, _UNSYNCED = 10, 50, 20_000
"""In events: one append, a session, and what may wait, which is well short of a full backlog."""


def million(data: Data) -> None:
    """A million events over 10,000 scopes, or a hundred for each of `--most` scopes.

    Scopes take turns, each with ten events of a real support conversation, so all of them exist at a tenth.
    """
    scopes, real = data.most or 10_000, [event for run in Data(data.folder).support() for event in run]
    each = _SESSION * 2
    without_own_settings()
    with running([]) as rig:
        pid, sent, seconds = rig.worker_processes()[0].pid, 0, 0.0
        print(f"empty: {megabytes(pid):.0f} MB of memory", flush=True)
        for first in range(0, each, _TURN):
            started, peak = time.perf_counter(), 0.0
            for number in range(scopes):
                session = rig.memory.scoped(f"scope-{number}").session(f"s{first // _SESSION}")
                session.extend(_stretch(real, number * each + first))
                if (sent := sent + _TURN) % _UNSYNCED == 0 or number == scopes - 1:
                    peak = max(peak, megabytes(pid))
                    rig.memory.sync(PATIENCE)
            seconds += (took := time.perf_counter() - started)
            print(f"{sent:,} events: this tenth at {scopes * _TURN / took:,.0f} a second, {peak:.0f} MB", flush=True)
            if first in (0, each - _TURN):
                _at_rest(rig, sent, seconds)
        started = time.perf_counter()
        rig.command("verify")
        print(f"verify passed in {time.perf_counter() - started:,.0f} s")
        _at_rest(rig, sent, seconds)


def _stretch(real: list[dict], start: int) -> list[dict]:
    """As `endless` gives them."""
    found = [divmod(index, len(real)) for index in range(start, start + _TURN)]
    return [lapped(real[index], lap) for lap, index in found]


def _at_rest(rig: Rig, events: int, seconds: float) -> None:
    time.sleep(10)
    pid, files = rig.worker_processes()[0].pid, (rig.folder / "data").rglob("*")
    disk = sum(path.stat().st_size for path in files if path.is_file())  # Samples keep the write-ahead logs in use.
    archives = sum(path.stat().st_size for path in rig.folder.glob("data/*/archive.db"))
    before = cpu_seconds(pid)
    time.sleep(10)
    print(
        f"  at rest: {events / seconds:,.0f} events a second so far, {megabytes(pid):.0f} MB of memory,"
        f" {disk / 1e6:,.0f} MB of disk ({archives / 1e6:,.0f} of it archives; {disk / events:,.0f} bytes an event),"
        f" {rig.redis_bytes() / 1e6:,.0f} MB in Redis, {(cpu_seconds(pid) - before) / 10:.1%} of a core",
        flush=True,
    )


_SCOPES, _EVENTS = 1_000_000, 1_000_000_000
_MEASURED_SCOPES = 20


def per_event(data: Data) -> None:
    """Scopes of the mean size, a thousand events."""
    for name, runs in (("support", data.support()), ("coding", data.coding())):
        events, each = endless([event for run in runs for event in run]), _EVENTS // _SCOPES
        with Deployment() as store:
            empty = _taken(store)
            for number in range(_MEASURED_SCOPES):
                store.fill(f"scope-{number}", events, each)
            store.rest()
            taken = {what: amount - empty[what] for what, amount in _taken(store).items()}
        print(f"{name}: for one event, and for a billion")
        for what, amount in taken.items():
            one = amount / (_MEASURED_SCOPES * each)
            if what.endswith("processor"):
                print(f"  {what}: {one * 1e6:,.0f} µs, {one * _EVENTS / 3600:,.0f} hours")
            else:
                print(f"  {what}: {one:,.0f} bytes, {one * _EVENTS / 1e9:,.0f} GB")


def _taken(store: Deployment) -> dict[str, float]:
    def value(sql: str) -> int:
        return int(store.sql(sql)[0][0] or 0)

    return {
        "worker's processor": store.worker_seconds(),
        "Postgres's processor": store.postgres_seconds(),
        "events as sent": value("SELECT sum(bytes) FROM memfold.scopes"),
        "Postgres, with indexes": value("SELECT pg_database_size(current_database())"),
        "of that, checkpoints": value("SELECT sum(length(data)) FROM memfold.items WHERE shelf = 'checkpoints'"),
        "WAL written": value("SELECT pg_current_wal_lsn() - '0/0'"),
        "cache": sum(path.stat().st_size for path in store.owner.data.rglob("*.db")),
        "Redis, while hot": store.redis.admin.info("memory")["used_memory"],
    }


def per_scope(data: Data) -> None:
    """What a shard's idle scopes cost. They are copies of one real scope's row and bookmark, with no events."""
    with Deployment() as store:
        store.fill("asked", endless([event for run in data.support() for event in run]), _EVENTS // _SCOPES)
        store.rest()
        asked, made = store.memory.scoped("asked"), 1
        for scopes in (1, _SCOPES // 256, _SCOPES // 16):
            store.hand_over(partial(_copy_scope, store, made + 1, made := scopes))
            whole, after = store.kill_and_recall("asked")
            time.sleep(5)
            resident, before = store.worker_bytes(), store.worker_seconds()
            time.sleep(10)
            resting = (store.worker_seconds() - before) / 10
            recall = statistics.median(timed(partial(asked.recall, QUERY)) for _ in range(9))
            print(
                f"{scopes:,} scopes in a shard: kill to recall {whole:.1f} s ({after:.2f} s after the lease was taken),"
                f" {resident / 1e6:.0f} MB, idle {resting:.1%} of a core, recall {recall * 1000:.0f} ms,"
                f" stats {statistics.median(timed(asked.stats) for _ in range(3)) * 1000:.0f} ms,"
                f" status {timed(Operator(asked).status):.2f} s"
            )


def _copy_scope(store: Deployment, first: int, last: int) -> None:
    copied = "policy, head, length, sessions, events, bytes, stored, erasures, horizon, dropped, checked, bookmarks"
    store.sql(
        f"INSERT INTO memfold.scopes (shard, id, tenant, name, {copied})"
        f" SELECT shard, number, tenant, number::text::bytea, {copied}"
        f" FROM memfold.scopes, generate_series({first}, {last}) number WHERE id = 1"
    )
    store.sql(f"UPDATE memfold.counters SET scope = {last}")


if __name__ == "__main__":
    main(__doc__, costs, retention, idle, million, per_event, per_scope)
