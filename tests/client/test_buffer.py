"""Appends that wait in the process while Redis is away, and the contexts that are made meanwhile."""

import asyncio
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest
from support import assistant, call, conversation, eventually, result, text_of, user
from support.processes import Cluster, Proxy, paused

from memfold import AsyncMemory, Conflict, InvalidInput, Memory, Unavailable
from memfold.client import outbox
from memfold.engine.events import Scope
from memfold.engine.redis import keys, lua

ONE, TWO, THREE = user("one"), assistant("two"), user("three")


@pytest.fixture
def link(site):
    """Cutting it is an outage for the client alone, so the worker answers as soon as it is mended."""
    with Proxy(site.port) as proxy:
        proxy.cut, proxy.mend = lambda: proxy.point_at(None), lambda: proxy.point_at(site.port)
        yield proxy


@pytest.fixture
def linked(link):
    with Memory(link.url, buffer=60, timeout=20) as memory:
        yield memory
        link.mend()


def test_appends_wait_and_are_logged_in_order_with_no_further_call(site):
    memory = Memory(site.url, buffer=60)
    session = memory.session("s")
    assert not session.append(ONE).pending
    site.kill()
    receipts = [session.append(TWO), *session.extend([THREE]), session.record("goal", "Count")]
    assert [each.pending for each in receipts] == [True] * 3
    time.sleep(0.05)
    back = datetime.now(UTC)
    site.start()
    eventually(lambda: len(site.events("s")) == 4)
    assert site.said("s") == [ONE, TWO, THREE, "Count"]
    assert [event.id for event in site.events("s")[1:]] == [each.id for each in receipts]
    assert all(event.at < back for event in site.events("s"))
    assert not session.append(ONE).pending
    memory.close()


def test_asyncio_rides_it_out_too_and_its_loop_may_end_meanwhile(site, link):
    memory = AsyncMemory(link.url, buffer=60)

    async def turn():
        await (session := memory.session("s")).append(ONE)
        link.cut()
        return await session.append(TWO), await session.context()

    receipt, context = asyncio.run(turn())
    assert (receipt.pending, context.messages, context.incomplete) == (True, [ONE, TWO], ["history"])
    link.mend()
    eventually(lambda: site.said("s") == [ONE, TWO])
    asyncio.run(memory.close())


def test_a_bare_append_raises(link):
    with Memory(link.url) as memory:
        link.cut()
        for refused in (lambda: memory.session("s").append(ONE), memory.session("s").context):
            with pytest.raises(Unavailable):
                refused()


@pytest.mark.parametrize("seconds", [-1, "5", True, float("nan")])
def test_a_buffer_is_a_number_of_seconds(seconds, url):
    with pytest.raises(InvalidInput, match="buffer"):
        Memory(url, buffer=seconds)


def test_a_process_can_start_in_an_outage(site, link):
    link.cut()
    with Memory(link.url, scope="ann", buffer=60, redact_patterns=[r"EMP-\d+"]) as memory:
        session = memory.session("s", task="T-1")
        session.extend(said := [{"role": "system", "content": "Be kind. " * 2000}, user("My badge is EMP-4471.")])
        assert session.context(20_000).messages == said
        link.mend()
        assert [event.data for event in session.events()] == said
        assert session.context(20_000).incomplete == []
        assert (hits := memory.recall("badge")) and "EMP-4471" not in str(hits)


def test_a_context_has_what_was_read_then_what_was_sent_then_what_waits(link, linked, site):
    with Memory(site.url) as other:
        other.scoped("company").remember("Refunds take five days", pinned=True)
        other.remember("Never touch the audit tables", kind="rule")
        other.session("s").extend(conversation(40))
        other.sync()
    session = linked.session("s")
    session.append(ONE)
    before = session.context(3000, also=["company"])
    session.append(asked := call("c"))
    link.cut()
    session.append(answer := result("c", "at the depot"))
    during = session.context(3000, also=["company"])
    assert during.messages == [*before.messages, asked, answer]
    assert (during.incomplete, during.lag) == (["history"], 1)
    assert "five days" in text_of(during) and "audit" in text_of(during)
    assert "five days" not in text_of(session.context(3000))
    linked.remember("Always answer in Dutch", kind="rule")
    assert "Dutch" in text_of(session.context(3000))
    assert session.context(3000, "depot", also=["other"]).incomplete == ["history", "recall", "also"]
    link.mend()
    linked.sync()
    after = session.context(3000)
    assert after.incomplete == [] and text_of(after).count('at the depot"') == 1


@pytest.mark.parametrize("form", [None, "anthropic"])
def test_contexts_keep_their_budget_through_a_long_outage(link, linked, form):
    (session := linked.session("s")).extend(conversation(100))
    linked.sync()
    session.context(500)
    link.cut()
    messages = conversation(150, seed=1)
    for start in range(0, len(messages), 200):
        session.extend(messages[start : start + 200])
        for budget in (500, 30_000):
            context = session.context(budget, format=form)
            assert context.tokens <= budget and messages[start + 199]["content"] in text_of(context)


def test_an_append_whose_answer_was_lost_is_logged_once(site, link, linked):
    (session := linked.session("s")).append(ONE)
    link.decide = lambda chunk: "reply" if lua.APPEND.sha in chunk else None
    assert session.append(TWO).pending
    with Memory(site.url) as other:  # They push its id out of the few that Redis looks at for a generated one.
        other.session("s").extend([THREE] * 100)
    link.decide = lambda chunk: None
    linked.sync()
    assert site.said("s") == [ONE, TWO, *[THREE] * 100]
    assert session.context(50_000).messages.count(TWO) == 1


def test_a_turn_that_is_sent_again_is_shown_and_logged_once(site, link, linked):
    (session := linked.session("s")).extend([ONE], ["1"])
    session.context()
    link.cut()
    session.extend([ONE, TWO], ["1", "2"])
    assert [each.duplicate for each in session.extend([TWO, THREE], ["2", "3"])] == [True, False]
    with pytest.raises(Conflict):
        session.extend([user("four"), ONE], ["4", "3"])
    assert session.context().messages == [ONE, TWO, THREE]
    link.mend()
    linked.sync()
    assert site.said("s") == [ONE, TWO, THREE]


def test_an_event_that_is_refused_later_is_reported_and_takes_no_other_with_it(site, link, linked):
    (session := linked.session("s")).append(ONE, "1")
    link.cut()
    session.extend([user("not one"), TWO], ["1", "2"])
    session.append(THREE)
    link.mend()
    with pytest.raises(Conflict, match="refused 1 of the events"):
        linked.sync()
    assert site.said("s") == [ONE, TWO, THREE]


def test_the_sessions_of_a_scope_keep_their_order(link, linked):
    link.cut()
    for number in range(20):
        linked.session(f"s{number * 7 % 20}").append(ONE, at="2026-01-05")
        linked.remember(f"The port is {number}", key="port", at="2026-01-05")
    link.mend()
    linked.session("last").append(ONE, at="2026-01-05")
    assert [each.id for each in linked.sessions()] == [*(f"s{number * 7 % 20}" for number in range(20)), "last"]
    assert [fact.text for fact in linked.facts(key="port")] == ["The port is 19"]


@pytest.mark.slow
def test_threads_that_write_through_many_outages_lose_and_repeat_nothing(site, link, linked):
    def write(name):
        session, pending = linked.scoped(f"scope-{name % 2}").session(str(name)), 0
        for number in range(150):
            pending += session.append(user(str(number))).pending
            if number % 10 == 0:
                assert session.context(200).messages[-1] == user(str(number))
            if name == 0 and number % 25 == 10:
                link.mend() if link.target is None else link.cut()
                time.sleep(0.1)
        return pending

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(write, range(4)))
    linked.sync()
    for name in range(4):
        assert site.said(str(name), f"scope-{name % 2}") == [user(str(number)) for number in range(150)]


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Memory, AsyncMemory])
def test_in_a_cluster_a_dead_master_holds_up_only_its_scopes_though_the_url_names_it(kind):
    async def done(value):
        return await value if kind is AsyncMemory else value

    async def run(cluster):
        first, replica = cluster.nodes[0], cluster.add()
        cluster.agree()
        replica.admin.execute_command("CLUSTER", "REPLICATE", first.id)
        memory = kind(cluster.url, buffer=60)
        on_first = {cluster.node_of(keys.shard_of(Scope("default", n), 16)) is first: n for n in "abcdefghijkl"}
        stricken, spared = (memory.scoped(on_first[each]).session("s") for each in (True, False))
        await done(stricken.append(ONE))
        eventually(lambda: replica.admin.dbsize() == first.admin.dbsize())
        first.kill()
        assert (await done(stricken.append(TWO))).pending
        assert not (await done(spared.append(ONE))).pending
        replica.admin.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")
        with Memory(replica.url, scope=on_first[True]) as other:
            eventually(lambda: other.session("s").context().messages == [ONE, TWO])
        await done(memory.close())

    with Cluster() as cluster:
        asyncio.run(run(cluster))


REMOVALS = {
    "pop": (lambda memory: memory.session("s").pop(), [ONE]),
    "rewind": (lambda memory: memory.session("s").rewind(2), []),
    "clear": (lambda memory: memory.session("s").clear(), []),
    "forget": (lambda memory: memory.forget(session="s"), []),
    "forget the tenant": (lambda memory: memory.scoped("another").forget(tenant=True), []),
}


@pytest.mark.parametrize(("remove", "left"), REMOVALS.values(), ids=REMOVALS)
def test_a_removal_comes_after_what_waits_and_no_later_outage_undoes_it(site, link, linked, remove, left):
    (session := linked.session("s")).append(ONE)
    link.cut()
    session.append(TWO)
    with pytest.raises(Unavailable):
        remove(linked)
    assert session.context().messages == [ONE, TWO]
    link.mend()
    remove(linked)
    link.cut()
    assert TWO not in session.context().messages
    assert site.said("s") == left


def test_what_is_erased_in_a_shared_scope_does_not_come_back_in_an_outage(link, linked):
    (company := linked.scoped("company")).remember("The vault code is zq4471", pinned=True)
    (session := linked.session("s")).append(ONE)
    assert "zq4471" in text_of(session.context(also=["company"]))
    company.forget(scope=True)
    link.cut()
    assert "zq4471" not in text_of(session.context(also=["company"]))


def test_past_its_time_it_raises_and_keeps_what_it_took(site, link):
    with Memory(link.url, buffer=0.2) as memory:
        link.cut()
        (session := memory.session("s")).append(ONE)
        time.sleep(0.25)
        for refused in (lambda: session.append(TWO), session.context):
            with pytest.raises(Unavailable, match=r"buffer=0\.2"):
                refused()
        link.mend()
    assert site.said("s") == [ONE]


def test_past_its_size_it_raises_and_keeps_what_it_took(site, link, linked, monkeypatch):
    monkeypatch.setattr(outbox, "WAITING_BYTES", 2**20)
    link.cut()
    session, large = linked.session("s"), user(os.urandom(600_000).hex())
    session.append(large)
    with pytest.raises(Unavailable, match="1 MiB"):
        session.extend([ONE, large])
    link.mend()
    linked.sync()
    assert site.said("s") == [large]


def test_close_raises_for_what_is_unsent(link):
    memory = Memory(link.url, buffer=60)
    link.cut()
    memory.scoped("ann").session("s").extend([ONE, TWO])
    with pytest.raises(Unavailable, match="2 pending events"):
        memory.close()
    memory.close()
    with pytest.raises(Unavailable, match="closed"):
        memory.session("s").append(ONE)


def test_a_server_that_hangs_costs_one_timeout(site):
    with Memory(site.url, buffer=60, timeout=1) as memory:
        (session := memory.session("s")).append(ONE)
        with paused(site.process):
            assert session.append(TWO).pending
            memory._connection.guard = lambda words: pytest.fail("it waited for Redis again")
            assert session.append(THREE).pending
            assert session.context().messages == [ONE, TWO, THREE]
            memory._connection.guard = lambda words: None
    assert site.said("s") == [ONE, TWO, THREE]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_its_own_buffer(site, link, linked):
    link.cut()
    linked.session("s").append(ONE)
    heard, tell = os.pipe()
    if not (child := os.fork()):
        try:
            assert linked.session("child").append(TWO).pending and not linked.session("s").context().messages
            os.write(tell, b".")
            eventually(lambda: linked.session("child").context().incomplete == [])
            os._exit(0)
        finally:
            os._exit(1)
    os.close(tell)
    os.read(heard, 1)
    os.close(heard)
    link.mend()
    assert os.waitpid(child, 0)[1] == 0
    linked.sync()
    assert (site.said("s"), site.said("child")) == ([ONE], [TWO])


def test_a_process_that_ends_without_close_says_what_is_lost(link):
    link.cut()
    code = f"import memfold; memfold.Memory({link.url!r}, buffer=60, timeout=0.2).session('s').append({ONE})"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "1 pending events unsent" in ended.stderr
