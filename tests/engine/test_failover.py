"""Following a master that changes. test_faults.py does it under load."""

import asyncio
import time
from contextlib import ExitStack, closing

import pytest
from support import RunningWorker, eventually, run, user
from support.processes import LOOPBACK, Node, Proxy, Sentinels, free_port, get, paused

from memfold import AsyncMemory, InvalidInput, Memory, StoreError, Unavailable
from memfold.engine.redis import feed
from memfold.engine.redis.connection import Connection, command
from memfold.engine.redis.keys import ShardKeys
from memfold.worker import endpoint


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def pair(stack):
    """A master, its replica, and the address that leads to the master."""
    master = stack.enter_context(Node())
    return master, stack.enter_context(Node()).follow(master), stack.enter_context(Proxy(master.port))


@pytest.fixture(scope="module")
def sentinels():
    with Sentinels(password="pw-master", sentinel_password="pw-sentinel") as sentinels:
        yield sentinels


def texts(context):
    return [message["content"] for message in context.messages if message["role"] == "user"]


def test_no_call_fails_if_the_address_moves_with_a_planned_failover(stack, pair, tmp_path):
    master, replica, address = pair
    stack.callback(RunningWorker(address.url, tmp_path, shards=1).stop)
    memory = stack.enter_context(Memory(address.url, timeout=20))
    (session := memory.session("s")).append(user("The parcel is at the depot."))
    assert memory.recall("parcel")
    address.target = replica.port
    master.hand_over()
    session.append(user("The pallet is at customs."))
    assert memory.recall("pallet")
    assert len(session.events()) == 2


def test_after_a_failover_no_connection_reads_from_the_former_master(pair):
    master, replica, address = pair
    with closing(Connection(address.url, 5)) as redis:
        pool = redis.client.connection_pool
        for idle in [pool.get_connection() for _ in range(5)]:
            pool.release(idle)
        master.hand_over()
        address.target = replica.port
        redis.run(command("SET", "key", "new"))
        pool = redis.client.connection_pool
        for connection in [pool.get_connection() for _ in range(5)]:
            connection.send_command("ROLE")
            assert connection.read_response()[0] == b"master"


def test_an_event_that_takes_the_number_of_a_lost_one_is_not_taken_for_archived(stack, pair):
    replica = pair[1]
    shard, sessions = ShardKeys(0), [stack.enter_context(Memory(each.url, shards=1)).session("s") for each in pair[:2]]
    former, successor = (stack.enter_context(closing(Connection(each.url, 5))) for each in pair[:2])
    sessions[0].append(user("replicated"))
    eventually(lambda: replica.admin.xlen(shard.feed))
    replica.admin.replicaof("NO", "ONE")
    sessions[0].append(user("lost"))
    delivery = successor.run(feed.fetch(shard, former.run(feed.pointers(shard, count=10))))
    sessions[1].append(user("new"))
    replica.admin.hset(shard.state, "worker", "token")
    successor.run(feed.acknowledge(shard, "token", "archive", delivery, (0, 1)))
    assert int(replica.admin.hget(delivery.spans[0].prefix, "archived")) < 2


def test_an_async_client_is_unavailable_on_a_replica_until_the_address_moves(pair):
    master, replica, address = pair

    async def main():
        async with AsyncMemory(address.url, timeout=1) as memory:
            await (session := memory.session("s")).append(user("one"))
            master.hand_over()
            with pytest.raises(Unavailable, match="it is a replica"):
                await session.append(user("refused"))
            address.target = replica.port
            await session.append(user("two"))
            assert texts(await session.context()) == ["one", "two"]

    asyncio.run(main())


@pytest.mark.slow
def test_a_worker_on_a_replica_is_not_ready(stack, pair, tmp_path):
    (master, replica, address), port = pair, free_port()
    stack.callback(RunningWorker(address.url, tmp_path, shards=1, metrics_port=port).stop)
    assert get(port, "/readyz") == (200, "ok\n")
    master.hand_over()
    status, why = get(port, "/readyz")
    assert (status, "it is a replica" in why) == (503, True)
    assert get(port, "/healthz")[0] == 200  # A restart would not mend it.
    address.target = replica.port
    eventually(lambda: get(port, "/readyz")[0] == 200)


def test_a_worker_that_renews_no_lease_is_neither_ready_nor_healthy(stack, url, tmp_path, monkeypatch):
    running = RunningWorker(url, tmp_path, shards=1, lease=1, metrics_port=(port := free_port()))
    stack.callback(running.stop)
    with running.worker.shards[0]._claiming:
        eventually(lambda: get(port, "/readyz") == (503, "the worker's lease on shard 0 has run out in Redis\n"))
        assert get(port, "/healthz")[0] == 200
        monkeypatch.setattr(endpoint, "_STUCK", 0)
        eventually(lambda: get(port, "/healthz")[0] == 503)
    eventually(lambda: get(port, "/readyz")[0] == 200)


@pytest.mark.slow
def test_clients_leave_a_master_that_sentinel_has_replaced_before_it_is_demoted(sentinels):
    async def main(blocking):
        async with AsyncMemory(sentinels.url) as memory:
            await (session := memory.session("async")).append(user("one"))
            blocking.append(user("one"))
            former = sentinels.fail_over()
            await asyncio.sleep(0.6)  # They ask Sentinel twice a second.
            await session.append(user("two"))
            blocking.append(user("two"))
            await asyncio.to_thread(eventually, former.is_following, 60)
            assert texts(await session.context()) == texts(blocking.context()) == ["one", "two"]

    with Memory(sentinels.url) as memory:
        asyncio.run(main(memory.session("blocking")))


@pytest.mark.slow
def test_a_store_works_through_sentinel_and_shows_no_password(stack, sentinels, tmp_path):
    url = sentinels.url.replace("/main", "/main/3").replace(
        "@", f"@{LOOPBACK}:{stack.enter_context(Proxy(None)).port},"
    )
    stack.callback(RunningWorker(url, tmp_path, shards=1).stop)
    with Memory(url, timeout=20) as memory:
        memory.session("s").append(user("The parcel is at the depot."))
        assert memory.recall("parcel")
    assert "db3" in sentinels.master.admin.info("keyspace")
    said = run("status", store=url).stdout + run("doctor", store=url).stdout
    assert "redis+sentinel://" in said
    assert "pw-" not in said


@pytest.mark.slow
def test_an_open_client_goes_on_while_every_sentinel_is_silent(stack, sentinels):
    session = stack.enter_context(Memory(sentinels.url)).session("unwatched")
    session.append(user("one"))
    with ExitStack() as silence:
        for process in sentinels.processes:
            silence.enter_context(paused(process))
        time.sleep(0.6)
        session.append(user("two"))
    assert texts(session.context()) == ["one", "two"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("right", "wrong", "kind", "said"),
    [
        ("/main", "/other", Unavailable, "no Sentinel names a master"),
        ("pw-sentinel", "pw-wrong", Unavailable, "sentinel_password"),
        ("pw-master", "pw-wrong", StoreError, "refused the user or password"),
    ],
)
def test_a_wrong_name_or_password_is_named(sentinels, right, wrong, kind, said):
    with pytest.raises(kind, match=said) as raised, Memory(sentinels.url.replace(right, wrong), timeout=1) as memory:
        memory.session("s").append(user("one"))
    assert "pw-" not in str(raised.value)


@pytest.mark.slow
def test_a_sentinel_is_not_taken_for_a_server(sentinels):
    url = f"redis://:pw-sentinel@{LOOPBACK}:{sentinels.ports[0]}"
    with pytest.raises(StoreError, match="is a Sentinel"), Memory(url) as memory:
        memory.session("s").append(user("one"))


@pytest.mark.parametrize(
    "rest", ["", "{0}", "{0}/", "{0},/main", "{0}x/main", "{0}/main?colour=red", ":1/pw-@{0}/main"]
)
def test_a_bad_sentinel_url_is_refused(rest):
    with Proxy(None) as nobody, pytest.raises(InvalidInput, match="is not like redis") as raised:
        Memory("redis+sentinel://" + rest.format(f"{LOOPBACK}:{nobody.port}"))
    assert "pw-" not in str(raised.value)
