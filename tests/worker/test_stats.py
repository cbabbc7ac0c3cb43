import threading

from support import conversation, user

from memfold.engine.fold.shard import Shard
from memfold.worker import stats


def test_each_change_leaves_a_sample_in_its_own_scope(memory):
    session = memory.session("s")
    for turn in range(3):
        session.extend(conversation(2, seed=turn))
        memory.sync()
        memory.stats()
    memory.scoped("other", "stranger").session("s").append(user("hello"))
    found = memory.stats(history=True)
    assert [sample["events"] for sample in found["history"]] == [8, 16, 24]
    assert 0 < found["history"][0]["redis_bytes"] < found["redis_bytes"]
    assert (found["lag"], found["cost_today"]) == (0, 0)
    assert found["quotas"]["archive_bytes"] == {"used": found["archive_bytes"], "limit": None}
    assert memory.scoped("unused").stats(history=True)["history"] == []


def test_sizes_come_from_the_content_where_redis_has_no_memory_usage(memory, client):
    memory.session("s").extend([*conversation(20), user(" ".join(map(str, range(5000))))])
    memory.sync()
    measured = memory.stats()["redis_bytes"]
    client.execute_command("ACL", "SETUSER", "default", "-memory")
    try:
        from_content = memory.stats()["redis_bytes"]
    finally:
        client.execute_command("ACL", "SETUSER", "default", "+@all")
    assert measured / 2 < from_content < measured


def test_the_history_is_bounded_and_outlives_the_worker(memory, start_worker, monkeypatch):
    monkeypatch.setattr(stats, "MOST_SAMPLES", 4)
    for turn in range(8):
        memory.session("s").append(user(f"turn {turn}"))
        memory.sync()
        memory.stats()
    memory.worker.stop()
    start_worker()
    events = [sample["events"] for sample in memory.stats(history=True)["history"]]
    assert (len(events), events[0], events[-1]) == (4, 1, 8)


def test_a_batch_that_is_archived_and_still_waits_in_redis_counts_once_as_lag(memory, monkeypatch):
    memory.session("s").append(user("Hello"))
    memory.sync()
    archived, gate, ingest = threading.Event(), threading.Event(), Shard.ingest

    def held(shard, arrivals):
        refused = ingest(shard, arrivals)
        archived.set()
        gate.wait(20)
        return refused

    monkeypatch.setattr(Shard, "ingest", held)
    with memory.worker.shard.main.locked():
        try:
            memory.session("s").extend(conversation(5))
            assert archived.wait(20)
            assert memory.stats()["lag"] == 20
        finally:
            gate.set()
