"""How long the dashboard's pages take with 100,000 events, against the same pages with 1,000, in one run.

    python benchmarks/dashboard.py

Half of a scope's events are in one session, and the rest in sessions of 100. They are generated, and span 100 days.
"""

import statistics
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from urllib.parse import urlencode

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support import conversation
from support.serving import chromium, serving, settle

from memfold import Memory

SIZES = (1000, 100_000)
RUNS = 5


def fill(memory, events):
    batches = events // 200
    for batch in range(batches):
        at = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(days=100) * batch / batches
        memory.session("long").extend(conversation(25, batch), at=at)
        memory.session(f"short-{batch}").extend(conversation(25, batches + batch), at=at)
        memory.remember(f"Depot {batch % 100} closes at {batch % 24}:00", key=f"depot-{batch % 100}", at=at)
    memory.sync(timeout=1800)


def pages(memory, events):
    week = memory.summary().children[-1]
    return {
        "briefing": {},
        "health": {},
        "summaries": {"week": week, "day": memory.summary("week", week).children[-1]},
        "sessions": {},
        "timeline": {"session": "long", "step": events // 3},
        "facts": {},
        "search": {"query": "which parcel is waiting at the customs desk?"},
    }


def seconds(page, url):
    page.goto("about:blank")
    started = time.perf_counter()
    page.goto(url)
    settle(page)
    elapsed = time.perf_counter() - started
    assert not page.locator("main :is(.problem, .empty)").count(), page.locator("main").inner_text()
    return elapsed


def main():
    with tempfile.TemporaryDirectory() as folder, Memory(folder) as memory:
        for size in SIZES:
            fill(memory.scoped(str(size)), size)
        visits = {size: pages(memory.scoped(str(size)), size) for size in SIZES}
        with serving(folder) as http, chromium() as browser:
            page = browser.new_page()
            print(f"Median of {RUNS} full page loads\n{'':10} {SIZES[0]:>9,} {SIZES[1]:>9,}  ratio")
            for name in visits[SIZES[0]]:
                address = f"{http.url}/#{name.replace('timeline', 'sessions')}"
                urls = [f"{address}?{urlencode({'scope': size, **visits[size][name]})}" for size in SIZES]
                runs = [[seconds(page, url) for url in urls] for _ in range(RUNS)]
                small, large = map(statistics.median, zip(*runs, strict=True))
                print(f"{name:10} {small:>7.2f} s {large:>7.2f} s  {large / small:5.1f}")


if __name__ == "__main__":
    main()
