"""A scope's digest is made again only when the fold says so, and the fold misses no change."""

import threading
from contextlib import closing
from pathlib import Path

import pytest
from support import assistant, call, result, text_of, user

from memfold.engine import codec, events
from memfold.engine.archive.intake import Arrival
from memfold.engine.archive.sqlite import SqliteArchive
from memfold.engine.events import SCOPE_SESSION, Record, Scope
from memfold.engine.fold.shard import Shard
from memfold.engine.settings import Policy
from memfold.engine.times import SECOND, now
from memfold.projections import built_in
from memfold.projections.context.digests import Digests
from memfold.replay.drift import fixture

FIXTURES = Path(__file__).parents[2] / "fixtures"


def remade(folder, records):
    """For each event, whether the digest was to be made again. It fails if another event has changed it."""
    found, digest = [], None
    with closing(Shard(folder, SqliteArchive(folder / "a.db", durable=False), built_in.layout(), Policy())) as shard:
        for record in records:
            shard.ingest([Arrival(Scope("t", "s"), record, events.digest(record.kind, record.open().data))])
            shard.catch_up()
            with shard.main.reading(1) as fold:
                fold.now = record.logged
                before, (digest, items) = digest, Digests().scope(fold, shard.sections(fold))
            shard.archive.put("published", 1, items)
            found.append((1, SCOPE_SESSION) in shard.main.touched)
            assert found[-1] or digest == before, record.open().data
            shard.main.touched.clear()
    return found


def logged(*sessions):
    said = [(f"s{number}", message) for number, messages in enumerate(sessions) for message in messages]
    return [
        Record(str(index), events.MESSAGE, codec.pack(message), at := now() + index * SECOND, at, session)
        for index, (session, message) in enumerate(said)
    ]


@pytest.mark.parametrize("name", ["coding-weeks", "customer-support", "research-huge-output"])
def test_no_change_in_a_recorded_log_is_missed(tmp_path, name):
    assert not all(remade(tmp_path, fixture.load(FIXTURES / name).log.records))


def test_habits_dead_ends_and_to_dos_are_published(tmp_path):
    def ran(command, output):
        return [call("c", "bash", command=command), result("c", output)]

    def listed(status):
        return [call("t", "todo_write", todos=[{"content": "Port the parser", "status": status}]), result("t", "ok")]

    failing, working = ran("make docs", "make: command not found"), ran("pytest -q", "3 passed")
    first = [user("Fix the parser."), *listed("pending"), *failing, *working]
    second = [*failing, *working, *ran("make docs", "built"), *listed("completed"), assistant("I ported the parser.")]
    assert sum(remade(tmp_path, logged(first, second))) >= 8


def test_reading_files_leaves_the_digest_alone(tmp_path):
    steps = [each for n in range(9) for each in (call("c", "read_file", path=f"src/{n}.py"), result("c", f"x = {n}"))]
    assert remade(tmp_path, logged([user("Find where the parser is."), *steps])) == [True] + [False] * 18


@pytest.fixture
def key(memory):
    """Of the digest of a scope that has a rule."""
    memory.session("s").append(user("Never touch the audit tables. Find the parser."))
    memory.sync()
    return memory.worker.owned.keys.scope(Scope(memory.tenant, memory.scope))


def test_a_digest_that_does_not_change_lasts_while_it_is_read(memory, client, key):
    client.pexpire(key, 60_000)
    memory.session("s").context()
    assert client.ttl(key) > 3600


def test_a_context_says_when_the_digest_has_expired_and_no_worker_brings_it_back(memory, client, key, start_worker):
    memory.worker.stop()
    client.delete(key)
    assert memory.session("new").context().incomplete == ["briefing"]
    start_worker()
    context = memory.session("new").context()
    assert "audit tables" in text_of(context) and context.incomplete == []


def test_a_recalling_context_has_a_rule_that_is_committed_and_not_yet_marked(memory, key):
    class Held(set):
        def update(self, marks):
            if marks:
                committed.set()
                go_on.wait(30)
            super().update(marks)

    committed, go_on = threading.Event(), threading.Event()
    memory.worker.shard.main.touched = Held()
    memory.session("s").append(user("Never deploy on Fridays."))
    assert committed.wait(30)
    context = memory.session("new").context(query="weather")
    go_on.set()
    assert "Never deploy on Fridays." in text_of(context)
