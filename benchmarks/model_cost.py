"""What summaries and facts cost in model calls, against a scripted endpoint on loopback that counts them."""

import os
import re
import sys
import time
from pathlib import Path

from corpus import Data, fresh, main

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.model import FakeModel, claim, faithful


def verbose(request: dict) -> dict:
    """Fills the session summary to its ceiling, which makes the next request as long as it can be, and finds facts."""
    answer = faithful(request)
    if "facts" in answer:
        events = re.findall(
            r"(?ms)^\[(\d+)\] (?:user|assistant): (.*?)(?=^\[\d+\] |\Z)", request["messages"][-1]["content"]
        )
        said = [
            (int(number), line.strip()) for number, text in events for line in text.split("\n") if 60 < len(line) < 250
        ]
        answer["session"] = [claim("done", text, number) for number, text in said[:30]] or answer["session"]
        answer["facts"] = [
            {"kind": "fact", "text": text, "quote": text, "event": number, "key": " ".join(text.split()[:5])}
            for number, text in said[:8]
        ]
    return answer


def cost(data: Data) -> None:
    run = [message for each in data.support() for message in each]
    for times in (1, 3):
        with FakeModel() as model:
            os.environ["OPENAI_BASE_URL"], model.answer = model.url, verbose
            with fresh(model="scripted", quota={"daily_model_tokens": 10**9}) as (memory, _):
                start = time.perf_counter()
                for _ in range(times):
                    memory.session("long").extend(run)
                memory.session("long").end()
                memory.sync(1800)
                seconds, statuses = time.perf_counter() - start, memory.stats()["summaries"]
        thousands = len(run) * times / 1000
        tokens = sum(data.yardstick.cost(request["messages"]) for request in model.requests)
        print(
            f"{times}x: {len(model.requests) / thousands:.1f} calls and "
            f"{tokens / thousands:,.0f} input tokens per 1,000 events, in {seconds / thousands:.1f} s; {statuses}"
        )


def repeated(data: Data) -> None:
    with FakeModel() as model:
        os.environ["OPENAI_BASE_URL"], model.answer = model.url, verbose
        with fresh(model="scripted") as (memory, _):
            for name in ("first", "again"):
                for number, row in enumerate(data.lines("autogpt/runs.jsonl")):
                    memory.session(f"{name}-{number}").extend(row["messages"])
                    memory.session(f"{name}-{number}").end()
                    memory.sync(600)
                print(f"autogpt, {name}: {len(memory.facts())} facts, {len(memory.facts(history=True))} with history")


if __name__ == "__main__":
    main(__doc__, cost, repeated)
