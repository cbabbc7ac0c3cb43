"""The worker and Redis: what is trimmed and when, who may own a shard, and what is done when the two part ways."""

import json
import random
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import conversation, eventually, result, run, text_of, user
from support.model import faithful
from support.processes import WorkerProcess

from memfold import Memory, StoreError, Unavailable
from memfold.engine.events import Scope
from memfold.engine.redis import keys
from memfold.engine.runtime import archiver, listener

SCOPE = Scope("default", "default")
SHARD = keys.ShardKeys(keys.shard_of(SCOPE, 2))
STATE, STREAM, IDS, BODIES = keys.session_keys(SHARD.session(SCOPE, "s"))


def write(memory, first, last):
    names = [f"e{number}" for number in range(first, last)]
    memory.session("s").extend([user(f"note {name}") for name in names], ids=names)
    return names


def archived(memory):
    return [event.id for event in memory.session("s").events()]


def incidents(url):
    with Memory(url) as memory:
        shards = memory._run(memory._store.status())["shards"]
    return {each["kind"]: each["detail"] for shard in shards for each in shard.get("incidents", ())}


def noise(size, seed=0):
    return random.Random(seed).randbytes(size // 2).hex()


def snapshot(client):
    return [(key, max(client.pttl(key), 0), client.dump(key)) for key in client.keys("*")]


def roll_back(client, saved):
    with client.pipeline() as atomic:
        atomic.flushall()
        for each in saved:
            atomic.restore(*each)
        atomic.execute()


def refusal(start, *arguments, **settings):
    with pytest.raises(StoreError) as caught:
        start(*arguments, **settings)
    return str(caught.value)


def test_nothing_is_trimmed_or_expires_before_it_is_archived(agent, start_worker, client):
    names = write(agent, 0, 100)
    assert (client.xlen(STREAM), client.ttl(STATE), client.ttl(STREAM), client.ttl(IDS)) == (100, -1, -1, -1)
    worker = start_worker(stream_events=20)
    agent.sync()
    assert (held := client.xlen(STREAM)) <= 20
    assert all(0 < client.ttl(key) <= 6 * 3600 for key in (STATE, STREAM, IDS))
    worker.stop()
    names += write(agent, 100, 150)
    agent.session("s").append(result("c", noise(20_000)), id="large")
    agent.session("s").context(peek=True)
    assert client.xlen(STREAM) == held + 51
    assert [client.ttl(key) for key in (STATE, STREAM, IDS, BODIES)] == [-1] * 4
    start_worker(stream_events=20)
    assert archived(agent) == [*names, "large"]


def test_an_idle_session_leaves_no_key_and_the_worker_brings_it_back(agent, start_worker, client):
    worker = start_worker(stream_ttl=0.3)
    agent.session("s").extend([{"role": "system", "content": "Be brief."}, *conversation(5)])
    before = agent.session("s").context().messages
    agent.sync()
    worker.stop()
    eventually(lambda: not client.keys("*:[sc]:*"))
    lasting = {key.decode().rpartition(":")[2] for key in client.keys("*") if client.ttl(key) == -1}
    assert lasting <= {"store", "feed", "archived", "state", "roster", "usage"}
    with pytest.raises(Unavailable, match=r"has left Redis.*memfold worker"):
        agent.session("s").context()
    assert agent.session("new").context().messages == []
    start_worker()
    assert agent.session("s").context().messages == before


def expire_all(client):
    client.delete(*client.keys("*:[sc]:*"))


def taken_for_expired(url, name):
    """By a client that has never read the session. No worker may be running."""
    with Memory(url) as fresh:
        try:
            fresh.session(name).context()
        except Unavailable:
            return True
    return False


def test_new_sessions_have_contexts_with_no_worker_however_many_came_before(memory, client, url):
    old = [f"old{number}" for number in range(300)]
    for name in old:
        memory.session(name).append(user("hello"))
    memory.sync()
    memory.worker.stop()
    expire_all(client)
    for session in map(memory.session, (f"new{number}" for number in range(300))):
        assert session.context().messages == []
        session.append(user("hello"))
        assert session.context().messages == [user("hello")]
    memory.session(old[0]).append(user("back again"))
    for name in old:
        with pytest.raises(Unavailable, match="has left Redis"):
            memory.session(name).context()


@pytest.mark.parametrize("expired", [True, False])
@pytest.mark.parametrize("what", [{"session": "s"}, {"scope": True}])
def test_an_erased_session_is_new_again(memory, client, url, what, expired):
    write(memory, 0, 3)
    memory.session("kept").append(user("hello"))
    memory.sync()
    if expired:
        expire_all(client)
    memory.forget(**what)
    memory.worker.stop()
    client.delete(SHARD.session(SCOPE, "kept"))
    assert not taken_for_expired(url, "s")
    assert taken_for_expired(url, "kept") == ("session" in what)


def test_until_the_roster_is_whole_no_session_is_taken_for_new(memory, start_worker, client, url):
    write(memory, 0, 3)
    memory.sync()
    memory.worker.stop()
    expire_all(client)
    client.delete(SHARD.roster)
    client.hdel(SHARD.state, "roster")
    memory.session("s").append(user("back again"))
    assert [taken_for_expired(url, name) for name in ("s", "new")] == [True, True]

    worker = start_worker()
    memory.sync()
    worker.stop()
    expire_all(client)
    assert [taken_for_expired(url, name) for name in ("s", "new")] == [True, False]


def test_appending_to_an_expired_session_goes_on_from_its_past(memory, client):
    names = write(memory, 0, 5)
    memory.sync()
    client.delete(STATE, STREAM, IDS)
    names += write(memory, 5, 7)
    assert memory.session("s").context().messages[-7:] == [user(f"note {name}") for name in names]


def test_use_renews_the_ttl_but_not_beyond_three_days(open_memory, client):
    memory = open_memory(stream_ttl=30 * 86400)
    write(memory, 0, 3)
    memory.sync()
    assert 3 * 86400 - 600 < client.ttl(STREAM) <= 3 * 86400
    client.expire(STATE, 100)
    client.expire(STREAM, 100)
    memory.session("s").context(peek=True)  # One that is logged lifts the TTL until it is archived.
    assert 3 * 86400 - 600 < client.ttl(STREAM) <= 3 * 86400


def test_an_old_event_leaves_a_session_that_is_still_in_use(open_memory, client):
    memory = open_memory(stream_max_age=0.5)
    session = memory.session("s")
    session.append(user("the oldest"), id="oldest")

    def gone():
        session.append(user("still here"))
        memory.sync()
        return (held := client.xrange(STREAM)) and b"the oldest" not in held[0][1][b"e"]

    eventually(gone)
    assert archived(memory)[0] == "oldest"


def test_large_bodies_keep_to_the_byte_cap_and_their_own_ttl(open_memory, client):
    memory = open_memory(stream_bytes=128 * 1024)
    session = memory.session("s")
    for number in range(8):
        session.append(user(noise(40_000, number)), id=f"e{number}")
    memory.sync()
    assert 0 < sum(map(len, client.hvals(BODIES))) <= 128 * 1024
    assert 0 < client.ttl(BODIES) <= 3600 < client.ttl(STREAM)
    assert [event.data for event in session.events()] == [user(noise(40_000, number)) for number in range(8)]


def test_appending_during_compaction_loses_nothing(open_memory, client, url):
    memory = open_memory(stream_events=10, chunk_tokens=200)
    done, names = threading.Event(), [f"e{number}" for number in range(400)]

    def compact():
        while not done.is_set():
            memory.sync()

    (compacting := threading.Thread(target=compact)).start()
    try:
        for name in names:
            memory.session("s").append(user(f"note {name}"), id=name)
            assert memory.session("s").context().messages[-1] == user(f"note {name}")
    finally:
        done.set()
        compacting.join()
    memory.sync()
    assert archived(memory) == names
    assert client.xlen(STREAM) <= 10
    run("verify", store=url)


def test_many_interleaved_sessions_are_each_settled(agent, start_worker, client):
    for turn in range(2):
        for number in range(150):
            agent.session(f"s{number}").append(user(f"turn {turn}"))
    start_worker()
    agent.sync()
    assert [info.events for info in agent.sessions()] == [2] * 150
    assert all(client.ttl(key) > 0 for key in client.keys("*:s:*"))


def questions_in_hand(memory):
    return sum(len(each.answering) for each in memory.worker.worker.listeners.values())


def test_many_long_waits_hold_up_no_other_question(open_memory, model):
    released, callers = threading.Event(), 50
    model.answer = lambda request: released.wait(60) and faithful(request)
    memory = open_memory(model="slow")
    memory.session("s").extend(conversation(3))
    memory.session("s").end()
    eventually(lambda: model.requests)
    with ThreadPoolExecutor(callers) as pool:
        try:
            syncs = [pool.submit(memory.sync, 60) for _ in range(callers)]
            eventually(lambda: questions_in_hand(memory) == callers)
            assert [info.id for info in memory.sessions()] == ["s"]
            with pytest.raises(Unavailable, match="waiting for the model's summaries"):
                memory.sync(2)
            assert not any(each.done() for each in syncs)
        finally:
            released.set()
        assert [each.result() for each in syncs] == [None] * callers


def test_a_read_sees_its_own_writes_without_waiting_for_a_timer(memory, monkeypatch):
    monkeypatch.setattr(listener, "_LOOK_AGAIN", 3600)
    monkeypatch.setattr(archiver, "_GATHER", 3600)
    for number in range(5):
        (name,) = write(memory, number, number + 1)
        assert memory.recall(name)[0].text == f"note {name}"
        write(memory, 100 + number, 101 + number)
        memory.sync()


def test_appends_that_nobody_waits_for_are_archived_together(memory, monkeypatch):
    monkeypatch.setattr(archiver, "_GATHER", 3600)
    write(memory, 0, 1)
    memory.sync()
    shard, batches = memory.worker.shard, []
    ingest = shard.ingest
    monkeypatch.setattr(shard, "ingest", lambda arrivals: batches.append(len(arrivals)) or ingest(arrivals))
    for number in range(40):
        write(memory, number + 1, number + 2)
    memory.sync()
    assert sum(batches) == 40 and len(batches) <= 2  # The first may meet an archiver that the `sync` left awake.


def test_a_shard_with_too_many_questions_refuses_the_next_and_holds_up_no_other_shard(memory, monkeypatch):
    write(memory, 0, 3)
    memory.sync()
    other = next(name for name in "abcdefgh" if keys.shard_of(Scope("default", name), 2) != keys.shard_of(SCOPE, 2))
    monkeypatch.setattr(listener, "MOST_QUESTIONS", callers := 20)
    with ThreadPoolExecutor(callers) as pool:
        with memory.worker.shard.archive.writing():
            write(memory, 3, 4)
            asked = [pool.submit(memory.sessions) for _ in range(callers)]
            eventually(lambda: questions_in_hand(memory) == callers)
            with pytest.raises(Unavailable, match="20 questions are waiting"):
                memory.sessions()
            assert memory.scoped(other).sessions() == []
        assert [len(each.result()) for each in asked] == [1] * callers


def test_a_foreign_or_empty_folder_is_refused(agent, start_worker, client, tmp_path):
    for folder in ("foreign", "data"):
        client.flushall()
        worker = start_worker(tmp_path / folder)
        names = write(agent, 0, 3)
        agent.sync()
        worker.stop()
    names += write(agent, 3, 5)
    assert "does not hold the archive" in refusal(start_worker, tmp_path / "empty")
    assert "holds another archive" in refusal(start_worker, tmp_path / "foreign")
    start_worker()
    assert archived(agent) == names


def test_a_second_worker_is_refused_and_reported(memory, start_worker, tmp_path, url):
    write(memory, 0, 3)
    assert "another worker owns shard 0" in refusal(start_worker)
    assert "another worker owns shard 0" in refusal(start_worker, tmp_path / "second")
    eventually(lambda: "second_worker" in incidents(url))


def test_a_worker_that_was_overtaken_trims_nothing(agent, start_worker, client, tmp_path):
    old = start_worker()
    names = write(agent, 0, 3)
    agent.sync()
    with old.owned.publisher.lock, old.shard.main.lock, old.shard.archive.writing():  # As good as paused.
        shutil.copytree(tmp_path / "data", tmp_path / "copy")
        client.hset(SHARD.state, "worker", "another:1")
        client.set(SHARD.owner, "another:1")
        names += write(agent, 3, 6)
    eventually(old.worker.stopping.is_set)
    assert (client.xlen(SHARD.feed), client.ttl(STREAM)) == (1, -1)
    client.delete(SHARD.owner)
    old.stop()
    start_worker(tmp_path / "copy")
    assert archived(agent) == names


def test_an_emptied_redis_is_restored_and_reported(memory, client, url):
    names = write(memory, 0, 30)
    memory.remember("Always answer in French", kind="rule")
    memory.sync()
    before = memory.session("s").context(query="note").messages
    memory.sync()
    client.flushall()
    eventually(lambda: client.hexists(SHARD.state, "head") and client.exists(keys.STORE))
    with Memory(url) as fresh:
        assert fresh.session("s").context(query="note").messages == before
        assert fresh.session("s").append(user("note e29"), id="e29").duplicate
        assert archived(fresh) == names
    assert list(incidents(url)) == ["redis_lost"]


def test_a_reader_does_not_take_an_emptied_redis_for_an_empty_session(memory, client):
    write(memory, 0, 3)
    memory.session("s").context()
    memory.worker.stop()
    client.flushall()
    with pytest.raises(Unavailable, match="has left Redis"):
        memory.session("s").context()


@pytest.mark.parametrize("running", [True, False])
def test_a_redis_that_went_back_is_set_right_and_reported(agent, start_worker, client, url, running):
    worker = start_worker()
    write(agent, 0, 5)
    agent.session("secret").append(user("the canary sings"))
    agent.sync()
    saved = snapshot(client)
    write(agent, 5, 9)
    agent.forget(session="secret")
    if not running:
        worker.stop()
    roll_back(client, saved)
    if not running:
        start_worker()
    eventually(lambda: "note e8" in text_of(agent.session("s").context()))
    eventually(lambda: not client.exists(SHARD.session(SCOPE, "secret")))
    assert list(incidents(url)) == ["redis_rolled_back"]


def test_an_older_archive_is_reported_and_takes_the_lost_events_again(agent, start_worker, client, tmp_path, url):
    for first, last, folder in ((0, 5, "older"), (5, 9, "newer")):
        worker = start_worker()
        write(agent, first, last)
        agent.sync()
        worker.stop()
        shutil.copytree(tmp_path / "data", tmp_path / folder)
    start_worker(tmp_path / "older")
    assert list(incidents(url)) == ["archive_behind"]
    eventually(lambda: client.xlen(STREAM) == 5)
    assert write(agent, 0, 9) == archived(agent)


def test_a_clean_restart_reports_nothing(memory, start_worker, url):
    write(memory, 0, 3)
    memory.sync()
    memory.worker.stop()
    start_worker()
    assert incidents(url) == {}


@pytest.mark.parametrize(("stream", "group"), [(SHARD.feed, "archive"), (SHARD.archived, "built-in")])
def test_a_lost_consumer_group_loses_nothing(memory, client, stream, group):
    names = write(memory, 0, 3)
    groups = {each["name"] for each in client.xinfo_groups(stream)}
    assert client.xgroup_destroy(stream, group)
    names += write(memory, 3, 6)
    assert archived(memory) == names
    eventually(lambda: {each["name"] for each in client.xinfo_groups(stream)} == groups)
    assert memory.recall("e5")
    eventually(lambda: client.xpending(stream, group)["pending"] == 0)


@pytest.mark.parametrize("damage", [{"t": "1", "e": "junk"}, {"t": b"\xff", "e": ""}, {"other": "1"}, None])
@pytest.mark.parametrize("place", [1, 2])
def test_a_damaged_entry_is_reported_and_costs_only_itself(agent, start_worker, client, url, damage, place):
    names = write(agent, 0, 3)
    entries = client.xrange(STREAM)
    client.delete(STREAM)
    for index, (id, fields) in enumerate(entries):
        if fields := damage if index == place else fields:
            client.xadd(STREAM, fields, id)
    del names[place]
    start_worker()
    agent.sync()
    assert archived(agent) == names
    assert agent.session("s").context().messages[-2:] == [user(f"note {name}") for name in names]
    assert incidents(url)["gap"].startswith("1 events")
    eventually(lambda: client.ttl(STREAM) > 0)


def test_a_damaged_pointer_or_stream_does_not_stop_the_shard(agent, start_worker, client, url):
    write(agent, 0, 3)
    client.delete(STREAM)
    client.set(STREAM, "no stream")
    client.xadd(SHARD.feed, {"p": b"\xff junk"})
    start_worker()
    agent.sync()
    assert "gap" in incidents(url)
    assert write(agent, 3, 5) == archived(agent)


@pytest.mark.parametrize("evicted", [STATE, STREAM, IDS])
def test_any_one_key_may_be_evicted(memory, client, evicted):
    names = write(memory, 0, 5)
    memory.sync()
    client.delete(evicted)
    names = names[:4] + write(memory, 4, 7)
    memory.sync()
    assert archived(memory) == names
    assert memory.session("s").context().messages[-7:] == [user(f"note {name}") for name in names]


def test_sigterm_is_a_clean_stop_and_the_log_holds_no_payload(agent, start_worker, client, tmp_path, url):
    agent.session("s").append(user("the canary sings"), id="e")
    ((id, fields),) = client.xrange(STREAM)
    client.delete(STREAM)
    client.xadd(STREAM, fields | {b"e": fields[b"e"][:-3]}, id)
    with WorkerProcess(url, tmp_path / "data", shards=2) as worker:
        agent.session("other").append(user("the canary sings"))
        assert agent.recall("canary")
        names = [name for first in range(0, 2000, 100) for name in write(agent, first, first + 100)]
        assert worker.stop() == 0
    assert not client.keys("*:owner")
    assert not list((tmp_path / "data").glob("*/*-wal"))
    lines = [json.loads(line) for line in worker.log.read_text().splitlines()]
    assert [line["incident"] for line in lines if line["level"] != "info"] == ["gap"]
    assert "canary" not in worker.log.read_text()
    start_worker()
    assert archived(agent) == names


def test_a_read_waits_for_no_other_scopes_appends(memory):
    names = write(memory, 0, 3)
    memory.sync()
    other = next(name for name in "abcdefgh" if keys.shard_of(Scope("default", name), 2) == SHARD.number)
    with memory.worker.shard.archive.writing(), memory.worker.shard.main.lock:  # As if busy with a large import.
        write(memory.scoped(other), 0, 3)
        assert memory.recall("e1", peek=True)[0].text == "note e1" and archived(memory) == names
