"""A store with a canary word in it, and looking for what is left of that word."""

import json
from contextlib import ExitStack

from support import conversation, run, user
from support.canary import CANARY, in_files, in_redis
from support.model import faithful, numbered

SECRET = f"Always send the quarterly invoices to the {CANARY} mailbox, and never anywhere else."
MODELS = {"model": "fake", "embedding_model": "fake", "embed_messages": True, "chunk_tokens": 400}


def quoting(request):
    """Also finds a fact in each event with the canary, and repeats a known fact that has it."""
    answer, prompt = faithful(request), request["messages"][-1]["content"]
    if "facts" in answer:
        answer["facts"] = [
            {"kind": "fact", "text": text[:200], "event": n, "quote": text[:40], "key": "mailbox", "importance": 0.9}
            for n, role, text in numbered(request)
            if role == "user" and CANARY in text
        ]
        if CANARY in prompt.partition("# Known facts")[2].partition("# New events")[0]:
            answer["chunk"][0]["text"] += " via zqcanary"
    return answer


def fill(memory, secret=(SECRET,)):
    """Three sessions. The canary is in the second, and the third starts with a briefing that quotes it."""
    for seed, (name, extra) in enumerate((("before", ()), ("secret", secret), ("after", ()))):
        session = memory.session(name)
        for number, text in enumerate(extra):
            session.append(user(text), id=f"canary{number or ''}")
        session.extend([user("Where do the quarterly invoices go?"), *conversation(3, seed=seed)])
        session.end()
        memory.sync()
        session.context()


def traces(memory, client):
    with ExitStack() as stack:
        for each in (shard := memory.worker.shard).views():
            stack.enter_context(each.locked())
        stack.enter_context(shard.archive.writing())
        return in_files(memory.worker.data) | in_redis(client)


def verify(url):
    assert json.loads(run("verify", "--json", store=url).stdout)["ok"]
