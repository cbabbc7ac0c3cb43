"""The small store in fixtures/ that every later version must open. To make it again, in the checkout:

    PYTHONPATH=tests python -m support.stored

Once a format is released its store stays as it is, and the next format gets a folder of its own.
"""

import json
import os
import shutil
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import msgspec

from memfold import Memory
from memfold.embedded.server import Server, find_server
from memfold.engine import times
from memfold.engine.archive import backup, schema
from support import ROOT, Clock, RunningWorker, assistant, conversation, eventually, user
from support.model import FakeModel

SETTINGS = {"shards": 2, "model": "scripted", "embedding_model": "scripted"}
TENANTS = ("acme", "globex")
ERASED = user("My locker code is 4471.")


def contents(memory):
    """What the archive holds, by way of the public API."""
    found = {}
    for tenant in TENANTS:
        for name in memory.scoped("any", tenant).scopes():
            scope = memory.scoped(name, tenant)
            found[f"{tenant}/{name}"] = {
                "events": {
                    s.id: [[e.id, e.at, e.kind, e.data] for e in scope.session(s.id).events()] for s in scope.sessions()
                },
                "keyed facts": [[fact.key, fact.text, fact.valid_to] for fact in scope.facts(history=True) if fact.key],
                "horizon": scope.stats()["horizon"],
            }
    return msgspec.json.decode(msgspec.json.encode(found))


def _fill_old(memory):
    memory.session("old").extend([user("Find out why parcel PX-4410 is stuck in customs."), *conversation(2)])
    memory.session("old").end()
    memory.remember("The night shift at the northern depot starts at ten.", key="night shift")
    memory.sync()


def _fill(memory):
    session = memory.session("ticket")
    session.extend([{"role": "system", "content": "You route parcels. " * 80}] * 2 + conversation(3), at="2026-01-05")
    session.append(ERASED, id="erased")
    session.record("artifact", {"path": "report.csv", "rows": 2**70})
    session.append(assistant("배송 완료 " * 700))
    session.append(user("Take this back."))
    session.pop()
    session.end()
    memory.remember("The database of the northern depot is on port 5432.", key="port", at="2026-01-01")
    memory.remember("The database of the northern depot is on port 5433.", key="port", at="2026-01-04")
    memory.forget(session="ticket", event="erased")
    memory.sync()


def make(target):
    with ExitStack() as stack:
        folder, clock = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))), Clock()
        os.chdir(folder)
        stack.callback(Server(find_server(), folder, folder / "redis.sock").stop)
        os.environ["OPENAI_BASE_URL"] = stack.enter_context(FakeModel()).url
        url = f"unix://{folder}/redis.sock"
        first = RunningWorker(url, folder / "data", clock, **SETTINGS, retention_days=1e-5)
        memory = stack.enter_context(closing(Memory(url, "acme", "retained", timeout=20)))
        try:
            _fill_old(memory)
            eventually(lambda: memory.sessions()[0].events == 0)
        finally:
            first.stop()
        stack.callback(RunningWorker(url, folder / "data", clock, **SETTINGS).stop)
        _fill(memory.scoped("support"))
        memory.scoped("support", "globex").session("ticket").extend(conversation(1, seed=1))
        expected = {"made": times.now(), "contents": contents(memory)}
        shutil.rmtree(target, ignore_errors=True)
        backup.copy(sorted((folder / "data").glob("shard-*")), target)
    (target / "expected.json").write_text(json.dumps(expected, ensure_ascii=False, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    make(ROOT.resolve() / "fixtures" / f"store-{schema.FORMAT}")
