"""What a new session is told with no model and no query.

python benchmarks/holds.py DATA
"""

import json
import subprocess
import sys
from itertools import islice
from pathlib import Path

from corpus import Data, fresh, main

BUDGET = 4000
HISTORIES = 10


def first_context(memory):
    memory.sync()
    session = memory.session("new")
    session.append({"role": "user", "content": "Hello"})
    return session.context(BUDGET).messages


def import_month(data: Data, store: Path) -> None:
    words = ["import", str(data.folder / "claude_code_month"), "--store", str(store)]
    subprocess.run([sys.executable, "-m", "memfold", *words], check=True, capture_output=True)


def load(memory, history) -> None:
    for session in history["sessions"]:
        memory.session(str(session["id"])).extend(session["messages"], at=session["at"])


def standing(data: Data) -> None:
    for path in (data.folder / "standing" / "statements.jsonl", Path(__file__).with_name("other_wordings.jsonl")):
        items = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()][: data.most]
        with fresh() as (memory, store):
            for name, at, messages in data.yardstick.standing_sessions(items):
                memory.session(name).extend(messages, at=at)
                memory.session(name).end()
            import_month(data, store)
            context = first_context(memory)
            print(path.name, data.yardstick.standing(items, context, [fact.text for fact in memory.facts()]))


def instructions(data: Data) -> None:
    shares = []
    for history in islice(data.yardstick.haystacks(data.folder / "haystacks" / "beam_100k.jsonl.xz"), data.most):
        with fresh() as (memory, _):
            load(memory, history)
            context = first_context(memory)
        asked = [question for question in history["questions"] if "instruction" in question["type"]]
        shares += [data.yardstick.evidence_share(question, context) for question in asked]
    print(f"BEAM's instructions: {sum(shares) / len(shares):.1%} of the evidence of {len(shares)} questions")


def lines(data: Data) -> None:
    """Print the standing lines of real conversations, to be read for junk."""

    def show(name, memory):
        memory.sync()
        for fact in memory.facts():
            print(name, fact.kind, "uncertain" if fact.uncertain else "sure", fact.text, sep="\t")

    with fresh() as (memory, store):
        import_month(data, store)
        show("claude_code_month", memory)
    with fresh() as (memory, _):
        sample = json.loads((data.folder / "locomo" / "locomo5.json").read_text(encoding="utf-8"))[0]
        for turn in data.yardstick.locomo(sample)[0]:
            memory.session(turn["session"]).append(turn["message"], at=turn["at"])
        show("locomo", memory)
    histories = data.yardstick.haystacks(data.folder / "haystacks" / "longmemeval_s.jsonl.xz")
    for history in islice(histories, data.most or HISTORIES):
        with fresh() as (memory, _):
            load(memory, history)
            show("longmemeval", memory)


if __name__ == "__main__":
    main(__doc__, standing, instructions, lines)
