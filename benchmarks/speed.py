"""memfold beside raw XADD, the Agents SDK's RedisSession, LangChain's summarisation and mem0, in one run on Linux.

The peers need an environment of their own. Without --peers, memfold is measured alone and no chart is drawn.

    python -m venv /tmp/peers
    /tmp/peers/bin/pip install openai-agents 'redis[hiredis]' langchain langgraph-checkpoint-sqlite mem0ai
    python benchmarks/speed.py DATA --peers /tmp/peers/bin/python

Each row gets a new server on a unix socket, with no AOF, and a `memfold worker` with default settings and no model.
The events are the messages of DATA/tau_airline, less their system prompts, as one session.

LangChain and mem0 take a turn at a time, and LangChain's time includes its agent loop. Beside a context stand
RedisSession's last 30 items, LangChain's thread state and a mem0 search. RedisSession's bytes are in Redis's memory.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import cached_property
from io import StringIO
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from chart import draw, figure
from corpus import Data, endless
from rig import PATIENCE, compact, running, show, take_turn, timed, without_own_settings

from memfold import Memory, cli
from memfold.embedded.server import find_server

HERE = Path(__file__).resolve().parent
LOGS = ("tau_airline", "claude_code_month", "responses_items", "codex", "autogpt", "korean_tool_chat")
PEERS = {
    "RedisSession": ("redis_session", "agents.extensions.memory.redis_session"),
    "LangChain": ("langchain", "langchain.agents.middleware"),
    "mem0": ("mem0", "mem0"),
}
CHARTED = {
    "append": ("Append an event", "p50 ÷ raw XADD; lower is better"),
    "context": (
        "Read the next prompt, after an append",
        "p50 ÷ raw XADD; lower is better. Only memfold's has a token ceiling",
    ),
    "turn": ("A whole turn: log, read, log", "p50 ÷ raw XADD; lower is better. Only memfold and mem0 search"),
    "views": ("Store, summarise or index", "events a second ÷ single XADDs; higher is better"),
    "disk": ("Bytes stored", "÷ the messages' JSON; lower is better"),
}


class Bench:
    """Each name in ROWS is a method that prints one row of the table."""

    ROWS = (
        *("append", "extend", "views", "context", "first_context", "turn"),
        *("recall", "rebuild", "disk", "imports", "idle"),
    )

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.real = [message for run in Data(options.data).support() for message in run]
        self.events = list(islice(endless(self.real), options.events))
        self.compared: dict[str, dict[str, float]] = {}

    def batches(self, total: int, size: int = 100, per_session: int = 0) -> Iterator[tuple[str, list[dict]]]:
        source = endless(self.real)
        for start in range(0, total, size):
            yield f"s{start // (per_session or total)}", list(islice(source, min(size, total - start)))

    def peer_environment(self, folder: Path) -> dict[str, str]:
        """None of the caller's keys or endpoints, and reporting off."""
        quiet = {"MEM0_TELEMETRY": "False", "OPENAI_AGENTS_DISABLE_TRACING": "1", "LANGSMITH_TRACING": "false"}
        return {"PATH": os.environ["PATH"], "HOME": str(folder), "MEM0_DIR": str(folder), **quiet}

    @cached_property
    def peers(self) -> dict[str, dict[str, float]]:
        """Each peer's ratios, by row."""
        found = {}
        for name, (peer, _) in PEERS.items() if self.options.peers else ():
            with running(self.events) as rig:
                (rig.folder / "events.json").write_text(json.dumps(self.events))
                words = [self.options.peers, HERE / "peers.py", peer, rig.folder, rig.url]
                with rig.baseline():
                    done = subprocess.run(words, env=self.peer_environment(rig.folder), capture_output=True, text=True)
                if done.returncode:
                    sys.exit(f"{name} failed; see --help for the peers' environment\n{done.stderr[-2000:]}")
                result = json.loads((rig.folder / "result.json").read_text())
            units = dict.fromkeys(("append", "context", "turn"), rig.xadd)
            units |= dict.fromkeys(("extend", "views"), rig.xadd_rate)
            found[name] = {row: result[row] / unit for row, unit in units.items() if row in result}
            found[name]["disk"] = result["bytes"] / sum(len(compact(event)) for event in self.events)
        return found

    def show(self, label: str, value: float, target: str = "", detail: str = "", beside: str = "") -> None:
        """`beside` names the peers' row that the value is compared with."""
        others = {name: rows[beside] for name, rows in self.peers.items() if beside in rows} if beside else {}
        if others:
            self.compared[beside] = {"memfold": value, **others}
        show(label, value, target, detail)
        for name, theirs in others.items():
            print(f"{'    ' + name:<54}{figure(theirs):>8}", flush=True)

    def append(self) -> None:
        with running(self.events) as rig, rig.baseline():
            session = rig.memory.session("s")
            p50 = statistics.median(timed(session.append, event) for event in self.events)
        self.show("append p50 ÷ XADD", p50 / rig.xadd, "≤ 2.5", _times(p50, rig.xadd), "append")

    def extend(self) -> None:
        with running(self.events) as rig, rig.baseline():
            session = rig.memory.session("s")
            rate = len(self.events) / sum(timed(session.extend, batch) for _, batch in self.batches(len(self.events)))
        self.show("extend of 100, rate ÷ XADDs", rate / rig.xadd_rate, "≥ 1.5", _rates(rate, rig.xadd_rate), "extend")

    def views(self) -> None:
        total = len(self.events)
        each = max(4 * total // 1000, 1)
        for label, batches, target, beside in (
            ("in every view, 1 session, rate ÷ XADDs", self.batches(total), "≥ 0.3", "views"),
            ("  appended one at a time", self.batches(total, 1), "", ""),
            (f"  1,000 sessions of {each} events", self.batches(1000 * each, each, each), "", ""),
        ):
            ready = list(batches)
            with running(self.events) as rig, rig.baseline():
                rate = sum(len(batch) for _, batch in ready) / rig.load(ready)
            self.show(label, rate / rig.xadd_rate, target, _rates(rate, rig.xadd_rate), beside)

    def context(self) -> None:
        """Every history ends with the same events, so only its length differs."""
        unit = max(len(self.events) // 10, 1)
        for times in (1, 10, 100):
            with running(self.events) as rig:
                session = rig.memory.session("s0")
                rig.load([*self.batches((times - 1) * unit), ("s0", self.events[:unit])])
                with rig.baseline():
                    warm = statistics.median(timed(session.context, 4000) for _ in range(300))
                    fresh = []
                    for event in self.events[unit : unit + 300]:
                        session.append(event)
                        fresh.append(timed(session.context, 4000))
            label, after = f"context(4000) p50 ÷ XADD, {times * unit:,} events", statistics.median(fresh)
            self.show(label, warm / rig.xadd, "≤ 10", _times(warm, rig.xadd))
            # This is the read that an agent makes, so it is the one that stands beside the peers'.
            self.show(
                "  just after an append", after / rig.xadd, "", _times(after, rig.xadd), "context" * (times == 10)
            )

    def first_context(self) -> None:
        """The stream is full. The session grows between reads, since the cost depends on where it ends."""
        source, seconds = endless(self.real), []
        with running(self.events) as rig:
            rig.load([("s0", list(islice(source, 1000)))])
            with rig.baseline():
                for _ in range(60):
                    rig.load([("s0", list(islice(source, 17)))])
                    seconds.append(_first_context(rig.url))
        p50, p95 = statistics.median(seconds), statistics.quantiles(seconds, n=20)[-1]
        self.show("first context(4000) of a new client, p50 ÷ XADD", p50 / rig.xadd, "≤ 100", _times(p50, rig.xadd))
        self.show("  p95", p95 / rig.xadd, "", _times(p95, rig.xadd))

    def turn(self) -> None:
        """The user's message, a context that recalls for it, and the reply."""
        asked = [event["content"] for event in self.events if event["role"] == "user"][-100:]
        with running(self.events) as rig:
            rig.load(self.batches(len(self.events)))
            session, seconds = rig.memory.session("s0"), []
            with rig.baseline():
                for said in asked:
                    time.sleep(0.05)
                    seconds.append(timed(take_turn, session, said))
        p50 = statistics.median(seconds)
        self.show("a whole turn, p50 ÷ XADD", p50 / rig.xadd, "", _times(p50, rig.xadd), "turn")

    def recall(self) -> None:
        def until_found(word: str) -> None:
            id = session.append({"role": "user", "content": f"My booking reference is {word}."}).id
            deadline = time.monotonic() + 30
            while all(source.id != id for hit in rig.memory.recall(word) for source in hit.sources):
                if time.monotonic() > deadline:
                    sys.exit(f"recall never found {word}")

        with running(self.events) as rig:
            rig.load(self.batches(len(self.events)))
            session, waits = rig.memory.session("s0"), []
            with rig.baseline():
                for number in range(100):
                    time.sleep(0.05)
                    waits.append(timed(until_found, f"zq{number:04}x"))
        p95 = statistics.quantiles(waits, n=20)[-1]
        self.show("append to visible in recall, p95 ÷ XADD", p95 / rig.xadd, "≤ 500", _times(p95, rig.xadd))

    def rebuild(self) -> None:
        """At a tenth of the size and in full, in sessions of 1,000 events. A new worker shows the rebuild's memory."""
        measured = []
        for total in (self.options.rebuild_events // 10, self.options.rebuild_events):
            with running(self.events) as rig:
                _rebuild(rig.url)  # Of nothing, so that loading the command is not timed.
                live = total / rig.load(self.batches(total, per_session=1000))
                rig.restart_worker()
                rate = total / timed(_rebuild, rig.url)
                measured.append((rate, rig.worker_peak_megabytes()))
            detail = f"{rate:,.0f} and {live:,.0f} a second"
            self.show(f"rebuild rate ÷ live rate, {total:,} events", rate / live, "≥ 1.5", detail)
        (small_rate, small_peak), (rate, peak) = measured
        self.show("  its rate ÷ that at a tenth of the size", rate / small_rate)
        self.show("  its peak memory ÷ that at a tenth", peak / small_peak, "", f"{peak:.0f} and {small_peak:.0f} MB")

    def disk(self) -> None:
        with running(self.events) as rig:
            rig.command("import", *(path for name in LOGS for path in (self.options.data / name).glob("*.jsonl")))
            rig.memory.sync(PATIENCE)
            stored, sessions = rig.disk_bytes(), [rig.memory.session(each.id) for each in rig.memory.sessions()]
            raw = sum(len(compact(event.data)) for session in sessions for event in session.events())
        self.show("archive and views ÷ JSON, all logs", stored / raw, "≤ 1.0", f"{stored / 1e6:.1f} MB")
        with running(self.events) as rig:
            rig.load(self.batches(len(self.events)))
            stored, raw = rig.disk_bytes(), sum(len(compact(event)) for event in self.events)
        self.show("  the one session", stored / raw, "", f"{stored / 1e6:.1f} MB", "disk")

    def imports(self) -> None:
        ours, plain = _import_seconds(sys.executable, "memfold")
        self.show("import memfold ÷ import redis", ours / plain, "≤ 2", f"{ours * 1e3:.0f} and {plain * 1e3:.0f} ms")
        for name, (_, module) in PEERS.items() if self.options.peers else ():
            with TemporaryDirectory() as folder:
                theirs, plain = _import_seconds(self.options.peers, module, self.peer_environment(Path(folder)))
            self.show(f"    {name}", theirs / plain)

    def idle(self) -> None:
        with running(self.events) as rig:
            rig.load(self.batches(len(self.events)))
            time.sleep(3)
            before = rig.worker_cpu_seconds()
            seconds = timed(time.sleep, self.options.idle_seconds)
            share = (rig.worker_cpu_seconds() - before) / seconds
        self.show("an idle worker's CPU, % of a core", 100 * share, "< 1", f"over {seconds:.0f} s")


def _times(ours: float, xadd: float) -> str:
    return f"{ours * 1e6:,.0f} and {xadd * 1e6:,.0f} µs"


def _rates(ours: float, xadd: float) -> str:
    return f"{ours:,.0f} and {xadd:,.0f} a second"


def _rebuild(url: str) -> None:
    with redirect_stdout(StringIO()):
        try:
            cli.main(["rebuild", "--store", url])
        except SystemExit as done:
            if done.code:
                raise


def _first_context(url: str) -> float:
    with Memory(url) as memory:
        return timed(memory.session("s0").context, 4000)


def _import_seconds(python: str, module: str, environment: dict[str, str] | None = None) -> list[float]:
    """The medians for `module` and for redis, in turns, each in a new interpreter."""
    code = "import time; start = time.perf_counter(); import {}; print(time.perf_counter() - start)"
    rounds = [
        [
            float(subprocess.check_output([python, "-c", code.format(name)], env=environment))
            for name in (module, "redis")
        ]
        for _ in range(3)
    ]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peers", metavar="PYTHON", help="the interpreter of the peers' environment")
    parser.add_argument("--only", nargs="+", choices=Bench.ROWS, default=Bench.ROWS)
    parser.add_argument("--events", type=int, default=5000, help="in the one session (default: 5000)")
    parser.add_argument("--rebuild-events", type=int, default=50_000, help="default: 50000; in full: 1000000")
    parser.add_argument("--idle-seconds", type=int, default=20)
    parser.add_argument("--chart", type=Path, default=HERE.parent / "docs" / "speed.svg")
    options = parser.parse_args()
    if not (options.data / LOGS[0]).is_dir():
        parser.error(f"{options.data} has no {LOGS[0]} folder")
    if options.peers and not shutil.which(options.peers):
        parser.error(f"{options.peers} is not a program")
    if min(options.events, options.rebuild_events) < 100 or options.idle_seconds < 1:
        parser.error("give at least 100 events, and at least 1 second")
    without_own_settings()

    bench = Bench(options)
    server = Path(find_server()).name
    caption = f"{options.events:,} tau_airline events as one session; {server}, mock models, {os.cpu_count()} cores"
    print(f"{caption}\n{'':<54}{'ratio':>8}  {'target':<14}measured", flush=True)
    for row in options.only:
        getattr(bench, row)()
    if bench.compared.keys() >= CHARTED.keys():
        panels = [(*words, bench.compared[row]) for row, words in CHARTED.items()]
        options.chart.write_text(draw(panels, caption), encoding="utf-8")
        print(f"Drew {options.chart}")


if __name__ == "__main__":
    main()
