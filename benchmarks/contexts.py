"""What contexts keep, how stable their front is, and what a session costs in Redis and on disk."""

import json
import time
from collections import Counter

import redis
from corpus import Data, fresh, main

from memfold.embedded.server import socket_path
from memfold.engine.formats import anthropic
from memfold.projections.reading.voice import spoken


def faults(y, context: list[dict], history: list[dict], budget: int) -> Counter:
    shown = " ".join("\n".join(map(y.text, context)).split())

    def has(text: str, characters: int) -> bool:
        return " ".join(text.split())[:characters] in shown

    asked = (spoken(y.text(message)) for message in history if message["role"] == "user" and not y.results(message))
    goal = next((text for text in asked if len(text.split()) > 3), "")
    # Thinking that followed another prompt cannot be sent back.
    sendable = (anthropic.without_thinking(each) if anthropic.thinks(each) else each for each in reversed(history))
    newest = next(filter(None, map(y.text, sendable)), "")
    return Counter(
        contexts=1,
        over_budget=int(y.cost(context) > budget),
        orphaned=int(y.orphans(context) > 0),
        no_goal=int(not has(goal, 60)),
        no_newest=int(not has(newest.partition("\n")[0], 15)),
    )


def working_set(data: Data) -> None:
    y = data.yardstick
    for name, runs, budget in (("tau_airline", data.support(), 1000), ("claude_code_month", data.coding(), 4000)):
        ours, window, seen = [], [], Counter()
        with fresh() as (memory, _):
            for number, run in enumerate(runs):
                session, sent = memory.scoped(str(number)).session("run"), 0

                def before(step: int, run=run, session=session, budget=budget, seen=seen) -> list[dict]:
                    nonlocal sent
                    session.extend(run[sent:step])
                    sent, context = step, session.context(budget).messages
                    seen.update(faults(y, context, run[:step], budget))
                    return context

                ours.append(y.working_set_recall(run, before))
                window.append(y.working_set_recall(run, lambda i, r=run, b=budget: y.newest_that_fit(r[:i], b)))
        (found, total), (baseline, _) = (map(sum, zip(*pairs, strict=True)) for pairs in (ours, window))
        print(f"{name}, {budget} tokens: {found / total:.1%} of {total} (window {baseline / total:.1%}); {dict(seen)}")


def prefix(data: Data, recall: bool = False) -> None:
    y, budget = data.yardstick, 16_000
    run = [message for each in data.coding() for message in each]
    steps = [i for i, m in enumerate(run) if i and m["role"] == "assistant" and run[i - 1]["role"] == "user"]
    contexts, seen = [], Counter()
    with fresh() as (memory, _):
        session = memory.session("month")
        for sent, step in zip([0, *steps], steps, strict=False):
            session.extend(run[sent:step])
            turns = (spoken(y.text(m)) for m in reversed(run[:step]) if m["role"] == "user" and not y.results(m))
            query = next(filter(None, turns), None) if recall else None
            contexts.append(session.context(budget, query=query).messages)
            seen.update(faults(y, contexts[-1], run[:step], budget))
    window = y.prefix_share([y.newest_that_fit(run[:step], budget) for step in steps])
    full = sum(map(y.cost, contexts)) / len(contexts) / budget
    print(f"prefix share {y.prefix_share(contexts):.1%} (window {window:.1%}), {full:.0%} full; {dict(seen)}")


def redis_bytes(data: Data) -> None:
    for name, runs in (("tau_airline", data.support()), ("claude_code_month", data.coding())):
        run, sizes = [message for each in runs for message in each], []
        with fresh() as (memory, folder), redis.Redis(unix_socket_path=str(socket_path(folder.resolve()))) as client:
            for _ in range(10):
                memory.session("long").extend(run)
                memory.sync(300)
                sizes.append(sum(client.memory_usage(key, samples=0) for key in client.scan_iter("*:s:*")))
        print(f"{name} as one session: {sizes[0]:,} bytes in Redis; {sizes[-1] / sizes[0]:.2f} times that at 10x")


def archive(data: Data) -> None:
    for name, runs in (("tau_airline", data.support(system=True)), ("claude_code_month", data.coding())):
        raw = sum(len(json.dumps(m, separators=(",", ":"), ensure_ascii=False).encode()) for run in runs for m in run)
        with fresh() as (memory, folder):
            for number, run in enumerate(runs):
                memory.session(f"run-{number}").extend(run)
            memory.sync(300)
            while any(path.stat().st_size for path in folder.glob("shard-*/*.db-wal")):
                time.sleep(0.5)  # An idle worker empties the write-ahead logs.
            size = sum(path.stat().st_size for path in folder.glob("shard-*/archive.db*"))
            views = sum(path.stat().st_size for path in folder.glob("shard-*/*.db*")) - size
        print(f"{name}: archive {size / raw:.2f}, with views {(size + views) / raw:.2f} of the messages' JSON")


if __name__ == "__main__":
    main(__doc__, working_set, prefix, redis_bytes, archive)
