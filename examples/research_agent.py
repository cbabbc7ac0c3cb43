"""A research agent that compares three vendors' prices over five days, in a new session each day.

    python examples/research_agent.py [STORE]

It needs no model and no network: the pages are made up, and a script stands in for the model. The script decides from
the prompt alone, as a model would, so what it gets right is what memfold told it.
"""

import json
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from uuid import uuid4

from memfold import Memory, Session

TASK = "vendor-prices"
REQUEST = "Write a report on the team plans of Alder, Birch and Cedar. Never sign up for a trial."
PLAN = ["Check Alder", "Check Birch", "Check Cedar", "Look at Alder again", "Write the report"]
PAGES = {
    "https://alder.example/pricing": "Alder. Team: $49 a month.",
    "https://birch.example/plans": "Birch. Team: $35 a month.",
    "https://cedar.example/pricing": "Cedar. Team: $72 a month.",
}


def fetch(memory: Memory, session: Session, url: str, at: datetime) -> str | None:
    """The page, or None if there is none. A call that is known to fail is not made."""
    if warning := memory.warning("fetch", {"url": url}):
        print(f"  Skipped: {warning}")
        return None
    id, function = uuid4().hex, {"name": "fetch", "arguments": json.dumps({"url": url})}
    session.append({"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]}, at=at)
    session.append({"role": "tool", "tool_call_id": id, "content": PAGES.get(url, '{"status": 404}')}, at=at)
    print(f"  Fetched {url}: {PAGES.get(url, 404)}")
    return PAGES.get(url)


def check(memory: Memory, session: Session, vendor: str, at: datetime) -> None:
    """A sentence that a result bears out is kept as a finding, with the page as its source."""
    for path in ("pricing", "plans"):
        if page := fetch(memory, session, f"https://{vendor.lower()}.example/{path}", at):
            price = page.partition("Team: ")[2]
            session.append({"role": "assistant", "content": f"{vendor}'s team plan costs {price}"}, at=at)
            return


def work(memory: Memory, day: int, at: datetime) -> None:
    session = memory.session(f"day-{day}", task=TASK)
    session.append({"role": "user", "content": REQUEST if day == 1 else "Carry on."}, at=at)
    if day == 1:
        session.record("plan", PLAN, at=at)
    prompt = "\n".join(str(message["content"]) for message in session.context(4000).messages)
    left = PLAN if day == 1 else [step for step in PLAN if step in prompt]
    print(f"Day {day}: {left[0]}")
    if left[0] == "Check Cedar":
        reader = memory.session(f"day-{day}-reader", parent=session.id)
        reader.append({"role": "user", "content": "Find Cedar's team price. Never write any files."}, at=at)
        check(memory, reader, "Cedar", at)
        reader.end()
    elif left[0] == "Write the report":
        fetch(memory, session, "https://birch.example/pricing", at)
        print(f"\nThe report is written from this prompt:\n{prompt}")
    else:
        check(memory, session, "Birch" if "Birch" in left[0] else "Alder", at)
    session.record("plan", [{"step": step, "done": step == left[0]} for step in left], at=at)
    session.end()
    memory.sync()  # A real agent's next session is hours away.


def main(store: str) -> None:
    first = datetime.now(UTC) - timedelta(days=len(PLAN))
    with Memory(store) as memory:
        for day in range(1, len(PLAN) + 1):
            if day == 3:
                PAGES["https://alder.example/pricing"] = "Alder. Team: $59 a month."
            work(memory, day, first + timedelta(days=day))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(sys.argv[1] if len(sys.argv) > 1 else scratch)
