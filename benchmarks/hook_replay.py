"""What hooks tell each session of a month of Claude Code, with no model. It prints every added text, to be read.

python benchmarks/hook_replay.py DATA [--half tuning|held-out]

Here the tuning half is the earlier sessions. The later ones are replayed after them.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from corpus import Data, main

from memfold.embedded import projects
from memfold.embedded.server import find_server
from memfold.engine.formats.content import dicts, text_of
from memfold.engine.tokens import estimate
from memfold.hooks.event import HookEvent
from memfold.hooks.handling import handle
from memfold.replay.transcripts import following
from memfold.replay.transcripts.found import Place


class Session:
    """It writes its transcript again, row by row, and runs the hooks that the client would."""

    def __init__(self, source: Path, home: Path) -> None:
        self.rows = [json.loads(line) for line in source.read_text("utf-8").split("\n") if line.strip()]
        self.id = next(row["sessionId"] for row in self.rows if "sessionId" in row)
        self.start = min(row["timestamp"] for row in self.rows if "timestamp" in row)
        self.transcript, self.project = home / source.name, home / "project"
        self.branch = next(row["gitBranch"] for row in self.rows if "gitBranch" in row)
        self.said: list[str] = []
        self.tokens = Counter[str]()

    def hook(self, name: str, **fields) -> None:
        def reply(text: str, fault: str) -> bool:
            assert not fault, fault
            if text:
                self.said.append(f"--- {name} on {self.branch}\n{text}")
                self.tokens[name] += estimate(text)
            return True

        (self.project / ".git/HEAD").write_text("" if self.branch == "HEAD" else f"ref: refs/heads/{self.branch}\n")
        handle(HookEvent(self.id, str(self.project), name, str(self.transcript), **fields), reply)

    def steps(self):
        """Yields the time of each prompt before it is sent, so that sessions that ran side by side take turns."""
        yield self.start
        self.hook("SessionStart", source="startup")
        place, calls = Place(), {}
        for row in self.rows:
            news = following.read_entries([row], place)
            place = news.place
            if prompt := next((text_of(each.draft.data["content"]) for each in news.found if each.prompt), ""):
                self.hook("Stop")
                yield row["timestamp"]
                self.branch = row["gitBranch"]
                self.said.append("> " + " ".join(prompt.split())[:300])
                self.hook("UserPromptSubmit", prompt=text_of(row["message"]["content"])[:4096])
            with self.transcript.open("a", encoding="utf-8") as file:
                file.write(json.dumps(row) + "\n")
            for block in dicts(row.get("message", {}).get("content")):
                if block["type"] == "tool_use":
                    calls[block["id"]] = {"tool_name": block["name"], "tool_input": json.dumps(block["input"])}
                    if block["name"] in ("Task", "Agent"):
                        self.hook("SubagentStart", agent_id=block["id"])
                elif block.get("is_error") and (call := calls.get(block["tool_use_id"])):
                    self.hook("PostToolUseFailure", error=text_of(block["content"]), **call)
        self.hook("SessionEnd")


def replay(data: Data) -> None:
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"HOME": home, "PATH": f"{Path(find_server()).parent}{os.pathsep}{os.environ['PATH']}"}
        Path(home, "project/.git").mkdir(parents=True)
        projects.user_store().mkdir(parents=True)
        sessions = [Session(path, Path(home)) for path in (data.folder / "claude_code_month").glob("*.jsonl")]
        sessions = sorted(sessions, key=lambda each: each.start)[: data.most]
        middle = (len(sessions) + 1) // 2
        sessions = sessions[: middle if data.half == "tuning" else None]
        running = {(steps := each.steps()): next(steps) for each in sessions}
        try:
            while running:
                steps = min(running, key=running.get)
                running[steps] = next(steps, None)
                if running[steps] is None:
                    del running[steps]
        finally:
            subprocess.run([sys.executable, "-m", "memfold", "stop"], cwd=home, capture_output=True)
    first = middle if data.half == "held-out" else 0
    for number, session in enumerate(sessions[first:], first):
        print(f"\n===== {number} {session.start[:16]}", *session.said, sep="\n")
    totals = [each.tokens.total() for each in sessions[first:]]
    print(f"\nTokens for each of {len(totals)} sessions: median {statistics.median(totals):.0f}, most {max(totals)}")
    print("In all:", dict(sum((each.tokens for each in sessions[first:]), Counter())))


if __name__ == "__main__":
    main(__doc__, replay)
