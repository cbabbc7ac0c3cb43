"""What a task's next session is told, with no model.

python benchmarks/briefings.py DATA
"""

import random
import sys
from pathlib import Path

from corpus import Data, fresh, main

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import assistant, call, result, text_of, user

VENDORS = "Alder Birch Cedar Dogwood Elm Fir Ginkgo Hazel Ironwood Juniper Koa Larch Maple Nutmeg Oak".split()  # noqa: SIM905
WORDINGS = (
    "{v}'s team plan costs ${p} a month.",
    "The {v} pricing page lists the team plan at ${p} per month.",
    "Found it. {v} charges ${p}/month for its team plan, with a 14-day trial.",
    "Price for {v} (team plan): ${p} per month.",
    "According to the page, {v} sells the team plan for ${p} monthly.",
    "I checked {v}: the team plan is ${p} a month. Next I will look at its limits.",
)
"""Model-written."""


def crawl(data: Data) -> None:
    """Thirty days of a scripted agent. It prices a vendor every other day, and meets a dead end on the others."""
    rng, prices, dead, steps = random.Random(0), {}, [], [f"Compare the limits of {name}" for name in VENDORS]
    with fresh() as (memory, _):
        for day in range(30):
            session, vendor = memory.session(f"day-{day}", task="prices"), VENDORS[day // 2]
            session.append(user("Carry on." if day else "Write a report on team plans. Never sign up for a trial."))
            if not day:
                session.record("plan", steps)
            if day % 2:
                dead.append(url := f"https://{vendor.lower()}.example/enterprise")
                session.extend(
                    [call("c", "fetch", url=url), result("c", rng.choice(('{"status": 404}', "403 Forbidden")))]
                )
                session.record("todo", {"text": steps.pop(0), "done": True}) if day % 4 == 1 else None
            else:
                prices[vendor] = price = rng.randrange(10, 99)
                page = (
                    f"{vendor} pricing. "
                    + "Trusted by teams everywhere. " * 80
                    + f"Team: ${price}/month. 14-day trial."
                )
                session.extend([call("c", "fetch", url=f"https://{vendor.lower()}.example/pricing"), result("c", page)])
                session.append(assistant(WORDINGS[day // 2 % len(WORDINGS)].format(v=vendor, p=price)))
            session.end()
        rows = text_of(memory.session("next", task="prices").context(4000)).split("\\n")
    found = {
        "findings": [any(name in row and f"${price}" in row for row in rows) for name, price in prices.items()],
        "dead ends": [any(url in row for row in rows) for url in dead],
        "open steps": [any(step in row for row in rows) for step in steps],
    }
    print({name: f"{sum(each)} of {len(each)}" for name, each in found.items()})


if __name__ == "__main__":
    main(__doc__, crawl)
