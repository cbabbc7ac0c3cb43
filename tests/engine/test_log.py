"""Appending: repeats, conflicts, back-pressure, and servers that cannot be used."""

import socketserver
import threading
from contextlib import closing

import pytest
from support import eventually, run, user
from support.processes import LOOPBACK, Node, Proxy, free_port, paused

from memfold import BacklogFull, Conflict, InvalidInput, Memory, StoreError, Unavailable
from memfold.engine.model import spending
from memfold.engine.redis import lua
from memfold.engine.redis.connection import Connection, without_password


def ids(session):
    return [event.id for event in session.events()]


def test_a_repeat_adds_nothing(memory):
    session = memory.session("s")
    assert not session.append({"role": "user", "content": "hi"}, id="a").duplicate
    assert session.append({"content": "hi", "role": "user"}, id="a").duplicate
    receipts = session.extend([user("hi"), user("new"), user("new")], ids=["a", "b", "b"])
    assert [receipt.duplicate for receipt in receipts] == [True, False, True]
    assert ids(session) == ["a", "b"]
    assert not memory.session("other").append(user("else"), id="a").duplicate


def test_a_conflict_writes_none_of_its_batch(memory):
    session = memory.session("s")
    session.append(user("hi"), id="a")
    with pytest.raises(Conflict, match="'a'"):
        session.extend([user("fine"), user("changed")], ids=["b", "a"])
    with pytest.raises(Conflict, match="'c'"):
        session.extend([user("one"), user("two")], ids=["c", "c"])
    assert ids(session) == ["a"]


def test_the_archive_decides_on_ids_that_redis_has_forgotten(open_memory, url):
    memory = open_memory(dedup_window=5)
    session, names = memory.session("s"), [f"e{n}" for n in range(20)]
    for name in names:
        session.append(user(name), id=name)
    assert not session.append(user("e0"), id="e0").duplicate
    assert not session.append(user("changed"), id="e1").duplicate
    memory.sync()
    assert ids(session) == names
    assert [message["content"] for message in session.context().messages[-20:]] == names
    assert "in session 's': e1" in run("status", store=url).output
    assert run("status", store=url).output.count("conflict") == 1


def test_a_restored_session_knows_its_whole_window_of_ids(open_memory, client):
    memory = open_memory(stream_events=10)
    session = memory.session("s")
    session.extend([user(f"e{n}") for n in range(100)], ids=[f"e{n}" for n in range(100)])
    memory.sync()
    client.delete(*client.keys("*:s:*"))
    session.context()
    assert session.append(user("e0"), id="e0").duplicate


def test_a_full_backlog_refuses_until_the_worker_catches_up(url, start_worker, client):
    with Memory(url, shards=2, backlog_bytes=2000, timeout=20) as memory:
        session, taken = memory.session("s"), []
        with pytest.raises(BacklogFull, match="memfold worker"):
            for number in range(100):
                taken.append(session.append(user("x" * 100), id=f"e{number}").id)
        assert session.append(user("x" * 100), id="e0").duplicate
        with pytest.raises(InvalidInput, match="backlog_bytes"):
            session.extend([user("y" * 100)] * 100)
        start_worker()
        memory.sync()
        assert not any(client.hexists(state, "backlog") for state in client.keys("*:state"))
        taken.append(session.append(user("x" * 100)).id)
        assert ids(session) == taken


@pytest.fixture(scope="module")
def node():
    with Node() as running:
        yield running


@pytest.mark.parametrize("where", ["request", "reply"])
def test_a_cut_connection_appends_once(node, where):
    with Proxy(node.port) as proxy, Memory(proxy.url, scope=where) as memory:
        session, cuts = memory.session("s"), [where]
        session.append(user("one"))
        proxy.decide = lambda chunk: cuts.pop() if cuts and lua.APPEND.sha in chunk else None
        session.append(user("two"))
        assert not cuts
        assert session.context().messages[-2:] == [user("one"), user("two")]
        assert session.context().lag == 2


@pytest.mark.parametrize("where", ["request", "reply"])
def test_a_cut_connection_counts_spending_once(node, where):
    with Proxy(node.port) as proxy, closing(Connection(proxy.url, 20)) as redis:
        cuts = []
        proxy.decide = lambda chunk: cuts.pop() if cuts and b"memfold:spent" in chunk else None
        redis.run(spending.count(where, 0, calls=1))
        for amount, granted in ((60, True), (41, False), (40, True)):
            cuts.append(where)
            assert redis.run(spending.reserve(where, 0, "model_tokens", amount, 100)) == granted
        cuts.append(where)
        redis.run(spending.count(where, 0, calls=1, model_tokens=-30))
        assert not cuts
        assert redis.run(spending.spent(where, 0)) == {"calls": 2, "model_tokens": 70}
    assert all(node.admin.ttl(key) > 0 for key in node.admin.keys("*memfold:spent*"))


def test_a_server_that_hangs_is_an_error_and_the_retry_is_safe(node):
    with Memory(node.url, timeout=0.5) as memory:
        session = memory.session("s")
        session.append(user("one"))
        with paused(node.process), pytest.raises(Unavailable, match="Timeout"):
            session.append(user("two"), id="b")
        eventually(lambda: session.context().lag == 2)
        assert session.append(user("two"), id="b").duplicate


def test_at_maxmemory_appends_are_refused_and_contexts_are_read(node):
    with Memory(node.url, scope="full") as memory:
        session = memory.session("s")
        session.append(user("one"))
        node.admin.config_set("maxmemory", 1)
        try:
            with pytest.raises(BacklogFull, match="maxmemory"):
                session.append(user("two"))
            assert session.context().messages[-1] == user("one")
        finally:
            node.admin.config_set("maxmemory", 0)


def test_an_unreachable_server_is_named(tmp_path):
    for url in (f"redis://{LOOPBACK}:{free_port()}", f"unix://{tmp_path}/none.sock"):
        with pytest.raises(Unavailable, match=f"Redis at {url} failed"):
            Memory(url, buffer=0)
        with Memory(url) as memory, pytest.raises(Unavailable, match=f"Redis at {url} failed"):
            memory.session("s").append(user("hi"))


@pytest.mark.parametrize(
    ("hello", "named"),
    [
        (b"%3\r\n+version\r\n+6.2.14\r\n+proto\r\n:3\r\n+mode\r\n+standalone\r\n", "Redis 6.2.14"),
        (b"-ERR unknown command `HELLO`, with args beginning with: `3`, \r\n", "older than 6"),
    ],
)
def test_an_old_server_is_named(hello, named):
    class Old(socketserver.StreamRequestHandler):
        def handle(self):
            for header in self.rfile:
                words = [self.rfile.readline() for _ in range(2 * int(header[1:]))]
                self.wfile.write(hello if words[1] == b"HELLO\r\n" else b"+OK\r\n")

    with socketserver.ThreadingTCPServer((LOOPBACK, 0), Old) as old:
        old.daemon_threads = True
        threading.Thread(target=old.serve_forever, args=(0.01,), daemon=True).start()
        with pytest.raises(StoreError, match=f"{named}.*needs Redis 7.0"):
            Memory(f"redis://{LOOPBACK}:{old.server_address[1]}")
        old.shutdown()


@pytest.mark.parametrize(
    "url",
    [
        "redis://:hunter2@host",
        "redis://hunter2@host",
        "rediss://me:hunter2@host:1/0?ssl_password=hunter2&db=1",
        "redis://me:a@hunter2/x#y@host",
        "redis://host:1?password=a@hunter2",
        "unix:///run/redis.sock?PASSWORD=hunter2",
    ],
)
def test_a_password_is_hidden_wherever_it_stands(url):
    assert "hunter2" not in without_password(url)


@pytest.mark.parametrize("rest", [":hunter2/x@{}", ":4711/hunter2@{}", ":hunter2@{}?colour=red", ":hunter2@{}?db=x"])
def test_a_bad_url_is_refused_without_its_password(node, rest):
    with pytest.raises(InvalidInput, match="not a Redis URL") as caught:
        Memory("redis://" + rest.format(f"{LOOPBACK}:{node.port}"))
    assert "hunter2" not in str(caught.value)
