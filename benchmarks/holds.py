"""What a new session is told with no model and no query.

python benchmarks/holds.py DATA
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import yardstick

from memfold import Memory

BUDGET = 4000


def first_context(memory):
    memory.sync()
    session = memory.session("new")
    session.append({"role": "user", "content": "Hello"})
    return session.context(BUDGET).messages


def standing(store, statements, data):
    items = [json.loads(line) for line in statements.read_text(encoding="utf-8").splitlines()]
    with Memory(store, scope=statements.stem, timeout=120) as memory:
        for name, at, messages in yardstick.standing_sessions(items):
            memory.session(name).extend(messages, at=at)
            memory.session(name).end()
        words = ["import", str(data / "claude_code_month"), "--store", store, "--scope", statements.stem]
        subprocess.run([sys.executable, "-m", "memfold", *words], check=True, capture_output=True)
        return yardstick.standing(items, first_context(memory), [fact.text for fact in memory.facts()])


def instructions(store, data):
    shares = []
    for number, history in enumerate(yardstick.haystacks(data / "haystacks" / "beam_100k.jsonl.xz")):
        with Memory(store, scope=f"beam-{number}", timeout=120) as memory:
            for session in history["sessions"]:
                memory.session(str(session["id"])).extend(session["messages"], at=session["at"])
            context = first_context(memory)
        asked = [question for question in history["questions"] if "instruction" in question["type"]]
        shares += [yardstick.evidence_share(question, context) for question in asked]
    return f"{sum(shares) / len(shares):.1%} of the evidence of {len(shares)} questions"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    data = parser.parse_args().data
    with tempfile.TemporaryDirectory() as folder, Memory(store := f"{folder}/store"):
        for statements in (data / "standing" / "statements.jsonl", Path(__file__).with_name("other_wordings.jsonl")):
            print(statements.name, standing(store, statements, data))
        print("BEAM's instructions:", instructions(store, data))


if __name__ == "__main__":
    main()
