"""How long a coding agent waits for a hook, against `python -c "import redis"`, and ten agents at once.

    python benchmarks/hooks.py DATA

It installs into a temporary home, and plays the transcripts of DATA/claude_code_month there. It needs Linux.
"""

import argparse
import ctypes
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path
from uuid import uuid4

import psutil
from rig import show, timed, without_own_settings

from memfold import Memory
from memfold.embedded.projects import project_scope, user_store
from memfold.hooks import bookmarks, files

PROMPTS = ["How does git hook chaining back up existing hooks?", "Run the tests", "Why is the linter failing?"]
PR_SET_CHILD_SUBREAPER = 36


def memfold(*words: str, input: str = "") -> None:
    subprocess.run(
        [sys.executable, "-P", "-m", "memfold", *words], input=input, text=True, check=True, stdout=subprocess.PIPE
    )


def baseline() -> None:
    subprocess.run([sys.executable, "-c", "import redis"], check=True)


class Agent:
    def __init__(self, rows: list[dict], project: str) -> None:
        self.id, self.project, self._rows, self._last = str(uuid4()), Path.home() / project, cycle(rows), None
        self.project.mkdir(exist_ok=True)
        self.transcript, self.scope = Path.home() / f"{self.id}.jsonl", project_scope(self.project)
        self.transcript.touch()

    def write(self, size: int) -> None:
        with self.transcript.open("a") as file:
            end = file.tell() + size
            while file.tell() < end:
                own = {"sessionId": self.id, "uuid": str(uuid4()), "parentUuid": self._last}
                own["timestamp"] = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
                file.write(json.dumps(next(self._rows) | own) + "\n")
                self._last = own["uuid"]

    def hook(self, name: str, prompt: str = "") -> None:
        event = {"session_id": self.id, "transcript_path": str(self.transcript), "cwd": str(self.project)}
        memfold("hook", input=json.dumps(event | {"hook_event_name": name, "prompt": prompt}))

    def settle(self) -> None:
        while bookmarks.behind(self.scope):
            time.sleep(0.2)
        with Memory(user_store(), scope=self.scope) as memory:
            memory.sync(600)


def children_cpu() -> float:
    """Waits for the children that hooks have left at work, and gives the seconds of CPU of all that have ended."""
    for child in psutil.Process().children():
        if child.status() == psutil.STATUS_ZOMBIE or "memfold.embedded.daemon" not in child.cmdline():
            child.wait()
    return sum(os.times()[2:4])


def latency(label: str, agent: Agent, turns: int, cpu: bool = True) -> None:
    """Each turn adds 20 kB, and the baseline is timed between the hooks. `cpu` lets each finish before the next."""
    waits, cpus = defaultdict(list), defaultdict(list)

    def measure(name: str, action: Callable, *arguments: str) -> None:
        before = children_cpu() if cpu else 0
        waits[name].append(timed(action, *arguments))
        cpus[name].append(children_cpu() - before if cpu else 0)

    for turn in range(turns):
        measure("SessionStart", agent.hook, "SessionStart")
        measure("UserPromptSubmit", agent.hook, "UserPromptSubmit", PROMPTS[turn % len(PROMPTS)])
        agent.write(20_000)
        measure("Stop", agent.hook, "Stop")
        measure("baseline", baseline)
    for kind, times in [("wait", waits), ("CPU", cpus)] if cpu else [("wait", waits)]:
        unit = statistics.median(times.pop("baseline"))
        for name, taken in times.items():
            detail = f"{statistics.median(taken) * 1000:.0f} ms against {unit * 1000:.0f}; most {max(taken):.1f} s"
            show(f"{label}: {name} {kind} p50", statistics.median(taken) / unit, "≤ 3", detail)


def at_once(rows: list[dict]) -> None:
    def work(agent: Agent) -> None:
        for _ in range(10):
            agent.write(20_000)
            agent.hook("Stop")

    agents = [Agent(rows, "shared") for _ in range(10)]
    with ThreadPoolExecutor(len(agents)) as pool:
        list(pool.map(work, agents))
    agents[0].settle()
    memfold("import", *(str(agent.transcript) for agent in agents), "--store", str(user_store()), "--scope", "whole")
    with Memory(user_store(), scope=agents[0].scope) as memory:
        hooked, whole = (
            {(agent.id, event.id) for agent in agents for event in each.session(agent.id).events()}
            for each in (memory, memory.scoped("whole"))
        )
    show("Ten agents: events lost or added", len(hooked ^ whole), "≤ 0", f"of the {len(whole):,} that an import gives")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--new-only", action="store_true", help="time a new session, and no more")
    options = parser.parse_args()
    paths = sorted((options.data / "claude_code_month").rglob("*.jsonl"))
    lines = (json.loads(line) for path in paths for line in path.read_bytes().splitlines() if line.strip())
    rows = [row for row in lines if row.get("type") in ("user", "assistant") and not row.get("isSidechain")]
    without_own_settings()
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1)  # A hook's child becomes ours, so that its CPU is counted.
    with tempfile.TemporaryDirectory(prefix="memfold-hooks-") as home:
        os.environ["HOME"] = os.environ["CLAUDE_CONFIG_DIR"] = home
        memfold("install", "claude-code")
        try:
            agent = Agent(rows, "small")
            agent.hook("SessionStart")
            latency("New session", agent, 21)
            if options.new_only:
                return
            agent, started = Agent(rows, "large"), time.perf_counter()
            agent.write(50_000_000)
            latency("50 MB, none logged yet", agent, 7, cpu=False)
            agent.settle()
            show("50 MB: seconds until it is in every view", time.perf_counter() - started)
            latency("50 MB, logged", agent, 21)
            at_once(rows)
            print("Faults that the hooks logged:", files.log_path().read_text() or "none")
        finally:
            memfold("install", "claude-code", "--remove")
            memfold("stop")


if __name__ == "__main__":
    main()
