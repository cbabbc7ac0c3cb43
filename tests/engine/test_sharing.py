"""Workers that share an archive in Postgres. test_faults.py does worse to them."""

import json
import threading
import time
from collections import Counter
from contextlib import ExitStack, suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import RunningWorker, assistant, eventually, run, text_of, user
from support.canary import in_files
from support.postgres import Postgres
from support.processes import LOOPBACK, Node, Proxy, WorkerProcess, free_port, get, paused

from memfold import Memory, Unavailable
from memfold.engine.archive.ownership import Census, Holding, Member, even_shares
from memfold.engine.events import Scope
from memfold.engine.redis import lua
from memfold.engine.redis.keys import ShardKeys, shard_of
from memfold.engine.runtime import cache, sharing
from memfold.projections.facts.projection import Facts
from memfold.worker import endpoint

SHARDS = 4
SCOPES = [f"scope-{number}" for number in range(10)]


@pytest.fixture
def stack(url, archive_url):
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def agent(url):
    with Memory(url, shards=SHARDS, timeout=20) as memory:
        yield memory


@pytest.fixture
def join(stack, url, archive_url, tmp_path):
    """Starts a worker in this process."""

    def start(name, **values):
        running = RunningWorker(url, tmp_path / name, **{"archive": archive_url, "shards": SHARDS, **values})
        stack.callback(running.stop)
        return running

    return start


@pytest.fixture
def spawn(stack, url, archive_url, tmp_path):
    def start(name, **values):
        words = ("--archive", archive_url)
        return stack.enter_context(WorkerProcess(url, tmp_path / name, *words, shards=SHARDS, **values))

    return start


def numbers(running):
    return [owned.number for owned in running.worker.shards]


def shares(client):
    owners = [client.hget(ShardKeys(number).state, "worker") for number in range(SHARDS)]
    return sorted(Counter(token.partition(b":")[0] for token in owners if token).values())


def fill(agent, word="parcel"):
    for scope in SCOPES:
        agent.scoped(scope).session("s").append(user(f"The {word} of {scope} is at the depot."))
        agent.scoped(scope).sync()


def recalls_all(agent):
    return all(scope in agent.scoped(scope).recall("depot")[0].text for scope in SCOPES)


def patiently(call):
    with suppress(Unavailable):
        return [call()]


def warnings_of_doctor(url):
    """It fails, since the tests' Postgres never syncs."""
    findings = json.loads(run("doctor", "--json", store=url, code=1).stdout)["findings"]
    return {each["check"]: each["found"] for each in findings if each["level"] == "warning"}


@given(st.integers(1, 9), st.lists(st.integers(0, 12), min_size=1, max_size=40))
def test_shares_are_even_with_the_fewest_moves_and_then_stay(workers, before):
    offers = {f"w{n}": range(len(before)) for n in range(workers)}
    owners = {number: f"w{n}" for number, n in enumerate(before)}
    plan = even_shares(offers, owners)
    sizes = sorted(list(plan.values()).count(name) for name in offers)
    assert (sum(sizes), sizes[-1] - sizes[0] <= 1) == (len(before), True)
    assert even_shares(offers, plan) == plan
    had = sorted(list(owners.values()).count(name) for name in offers)
    assert sum(plan[number] == owners[number] for number in plan) == sum(map(min, had, sizes))


def test_a_worker_that_may_be_dead_keeps_its_shards_and_is_given_none():
    def plan(left, **options):
        members = {"a": Member(frozenset(range(4)), 1), "b": Member(frozenset(range(4)), left)}
        return Census(members, [Holding(owner, 1, 0) for owner in ("a", "a", None, "b")]).plan(**options)

    assert plan(0.9) == {0: "a", 1: "a", 2: "b", 3: "b"}
    assert plan(0.3) == plan(-1, patient=True) == {0: "a", 1: "a", 2: "a", 3: "b"}
    assert plan(-1) == dict.fromkeys(range(4), "a")


def test_workers_share_evenly_and_keep_only_the_views_of_their_own_shards(join, agent, url):
    first = join("first")
    assert numbers(first) == [0, 1, 2, 3]
    fill(agent)
    second = join("second")
    eventually(lambda: len(numbers(first)) == len(numbers(second)) == len(list(first.data.glob("cache-*"))) == 2)
    assert recalls_all(agent)
    first.stop()
    assert not list(first.data.glob("cache-*"))
    assert recalls_all(agent)
    assert numbers(second) == [0, 1, 2, 3]
    found = json.loads(run("status", "--json", store=url).stdout)
    assert [(shard["taken_over"], shard["incidents"]) for shard in found["shards"]] == [(False, [])] * SHARDS
    second.stop()
    with pytest.raises(Unavailable, match="none is running"):
        agent.recall("depot")


def test_a_worker_owns_only_the_shards_that_it_is_given(join, url):
    some = join("some", numbers=[1, 3])
    assert numbers(some) == [1, 3]
    rest = join("rest")
    assert (numbers(some), numbers(rest)) == ([1, 3], [0, 2])
    eventually(lambda: warnings_of_doctor(url)["owners"].endswith("take over shards 0,2"))
    join("spare", numbers=[0, 2])
    eventually(lambda: not warnings_of_doctor(url).keys() & {"owners", "takeovers", "losses"})


@pytest.mark.slow
def test_a_dead_workers_shards_are_taken_over_and_its_cache_goes_at_its_next_start(spawn, join, agent, url):
    dead = spawn("dead", lease=2)
    fill(agent, "zqcanary")
    heir = join("heir", numbers=[0, 1, 2, 3], lease=2, metrics_port=(port := free_port()))
    eventually(lambda: len(numbers(heir)) == 2)
    dead.kill()
    with Memory(url, timeout=20) as patient:  # Its questions wait through the takeover.
        assert recalls_all(patient)
    assert "memfold_shards_taken_over_total 2.0" in get(port, "/metrics")[1]
    said = run("status", store=url).stdout
    assert "has 4 shards: 0, 1, 2, 3" in said
    assert "It took over" in said
    assert "a worker that stopped answering" in warnings_of_doctor(url)["takeovers"]
    for scope in SCOPES:
        agent.scoped(scope).forget(session="s")
    assert in_files(dead.data, "zqcanary")
    dead.start()
    assert not in_files(dead.data, "zqcanary")


@pytest.mark.slow
def test_a_worker_that_stood_still_lets_go_and_goes_on(spawn, join, agent, client):
    slow = spawn("slow", lease=2)
    fill(agent, "zqcanary")
    with paused(slow.process):
        heir = join("heir", lease=2)
        eventually(lambda: len(numbers(heir)) == SHARDS)
        for scope in SCOPES:
            agent.scoped(scope).forget(session="s")
    eventually(lambda: shares(client) == [2, 2])
    assert slow.log.read_text().count("shard lost") == SHARDS
    eventually(lambda: not in_files(slow.data, "zqcanary"))
    fill(agent)
    assert recalls_all(agent)


@pytest.mark.slow
def test_a_worker_that_is_cut_off_from_redis_is_not_ready_and_lets_go(archive_url, tmp_path, monkeypatch):
    monkeypatch.setattr(sharing, "BLOCK", 3)
    with Node() as node, Proxy(node.port) as proxy, Proxy(node.port) as other, ExitStack() as stack:
        values, port = {"archive": archive_url, "shards": SHARDS, "lease": 2}, free_port()
        stack.callback((cut := RunningWorker(proxy.url, tmp_path / "cut", metrics_port=port, **values)).stop)
        fill(agent := stack.enter_context(Memory(other.url, timeout=20)))
        stack.callback((heir := RunningWorker(other.url, tmp_path / "heir", **values)).stop)
        eventually(lambda: shares(node.admin) == [2, 2])

        proxy.point_at(None)
        assert (get(port, "/readyz")[0], get(port, "/healthz")[0]) == (503, 200)
        eventually(lambda: len(numbers(heir)) == SHARDS and not list(cut.data.glob("cache-*")))
        assert recalls_all(agent)

        proxy.point_at(node.port)
        eventually(lambda: len(numbers(cut)) == 2)
        assert get(port, "/readyz")[0] == 200


@pytest.mark.slow
def test_a_worker_that_cannot_open_a_shard_leaves_it_to_the_others(join, agent, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    new_folder, broken, tried = cache.new_folder, [tmp_path / "broken"], []

    def under_a_file(data, number):
        if data in broken:
            tried.append(number)
        return new_folder(tmp_path / "file" if data in broken else data, number)

    monkeypatch.setattr(cache, "new_folder", under_a_file)
    sound, failing = join("sound"), join("broken")
    eventually(lambda: tried and len(numbers(sound)) == SHARDS)
    broken.clear()
    eventually(lambda: len(numbers(failing)) == 2, 90)
    fill(agent)
    assert recalls_all(agent)


def test_recalls_are_still_counted_after_a_hand_over(join, agent):
    first = join("first", metrics_port=(port := free_port()))
    fill(agent)
    assert recalls_all(agent)  # The worker now watches each scope for a reply.
    second = join("second")
    eventually(lambda: len(numbers(first)) == len(numbers(second)) == 2)
    kept = next(name for name in reversed(SCOPES) if shard_of(Scope("default", name), SHARDS) in numbers(first))
    agent.scoped(kept).session("s").append(assistant("The parcel is there."))
    eventually(lambda: "memfold_recall_replies_total 1.0" in get(port, "/metrics")[1], 10)


def test_a_worker_whose_rounds_have_stopped_is_not_healthy(join, monkeypatch):
    running = join("only", lease=1, metrics_port=(port := free_port()))
    monkeypatch.setattr(endpoint, "_STUCK", 0)
    with running.worker.sharing._in_round:
        eventually(lambda: get(port, "/healthz") == (503, "the worker has stopped renewing its leases\n"))
        assert get(port, "/readyz")[0] == 503
    eventually(lambda: get(port, "/healthz")[0] == 200)


def test_redis_refuses_a_former_owner(join, agent, client):
    first = join("first")
    fill(agent)
    former = first.worker.shards[0]
    first.stop()
    join("second")
    shard, token = ShardKeys(0), former.lease.token
    (session, *_), (scope, *_) = client.keys(f"{shard.prefix}s:{'?' * 24}"), client.keys(f"{shard.prefix}c:*")
    for script, names, arguments in [
        (lua.PUBLISH, (shard.state, shard.roster, scope), (token, "stale", 1000, 0, "mark")),
        (lua.DROP, (shard.state, shard.roster, session), (token, 0, "mark")),
        (lua.STRIP, (shard.state, session, *(session + end for end in (b":log", b":ids", b":bodies"))), (token,)),
        (lua.SETTLE, (shard.state, shard.roster), (token,)),
        (lua.ACKNOWLEDGE, (shard.feed, shard.state), (token, 0, 0, "archive", "[]")),
        (lua.INTRODUCE, (shard.state,), (token, "head", 0)),
        (lua.REPLY, (shard.reply("t"), shard.state), ("stale", token)),
    ]:
        assert client.eval(script.source, len(names), *names, *arguments) is None
    names = (shard.owner, shard.state, shard.feed, shard.archived)
    client.delete(shard.owner)
    assert client.eval(lua.CLAIM.source, 4, *names, token, 1000, "", "", former.tenure.epoch, "archive") == [b"owned"]


def test_while_postgres_is_away_agents_go_on_and_nothing_is_trimmed(
    stack, join, agent, url, client, postgres, archive_url
):
    proxy, port = stack.enter_context(Proxy(postgres.port)), free_port()
    values = {"archive": postgres.url(archive_url.rpartition("/")[2], proxy.port), "lease": 1, "stream_events": 10}
    workers = [join("first", metrics_port=port, **values), join("second", **values)]
    eventually(lambda: shares(client) == [2, 2])
    fill(agent)
    before = [list(each.worker.shards) for each in workers]
    assert get(port, "/readyz") == get(port, "/healthz") == (200, "ok\n")

    proxy.point_at(None)
    session, away = agent.session("meanwhile"), time.monotonic()
    for number in range(30):
        session.append(user(f"Note {number}"))
    assert "Note 29" in text_of(session.context())
    eventually(lambda: get(port, "/readyz")[0] == 503 and time.monotonic() > away + 1.5)
    assert get(port, "/healthz")[0] == 200
    assert "memfold_database_up 0.0" in get(port, "/metrics")[1]
    said = run("status", store=url).stdout
    assert "is unavailable" in said
    assert "Backlog   0 appends" not in said
    assert "pw-" not in said + get(port, "/readyz")[1]
    assert max(map(client.xlen, client.keys("*:log"))) >= 30

    proxy.point_at(postgres.port)
    eventually(lambda: all(not client.xlen(ShardKeys(number).feed) for number in range(SHARDS)))
    assert len(session.events()) == 30
    eventually(lambda: get(port, "/readyz")[0] == 200)
    assert [each.worker.shards for each in workers] == before


@pytest.mark.slow
@pytest.mark.parametrize("by", ["address", "list of hosts"])
def test_a_worker_follows_postgres_to_its_new_primary(stack, join, agent, by):
    former = stack.enter_context(Postgres())
    archive = former.new_database()
    standby, address = stack.enter_context(Postgres(standby_of=former)), stack.enter_context(Proxy(former.port))
    places = f"{address.port}" if by == "address" else f"{former.port},{LOOPBACK}:{address.port}"
    running = join("only", archive=archive.replace(f":{former.port}", f":{places}"), metrics_port=(port := free_port()))
    fill(agent)
    assert recalls_all(agent)
    before = list(running.worker.shards)

    former.hand_over(standby)
    agent.session("meanwhile").append(user("The pallet is at customs."))
    eventually(lambda: "read-only" in get(port, "/readyz")[1])
    address.target = standby.port
    eventually(lambda: get(port, "/readyz")[0] == 200)
    assert agent.recall("pallet")
    assert running.worker.shards == before


def test_an_event_is_not_parked_because_postgres_went_away_while_it_was_folded(
    stack, join, agent, postgres, archive_url, monkeypatch
):
    proxy, apply, cuts = stack.enter_context(Proxy(postgres.port)), Facts.apply, ["in the batch", "alone"]

    def reading_the_archive(self, fold, event):
        try:
            if cuts and event.id == "rule" and cuts.pop():
                proxy.point_at(None)
                fold.archive.incidents()
        finally:
            proxy.target = postgres.port
        apply(self, fold, event)

    monkeypatch.setattr(Facts, "apply", reading_the_archive)
    join("only", archive=postgres.url(archive_url.rpartition("/")[2], proxy.port))
    agent.session("s").append(user("Always answer in French."), id="rule")
    eventually(lambda: not cuts)
    assert eventually(lambda: patiently(agent.facts))[0]
    assert agent.stats()["dead_letters"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("lost", ["events", "an erasure"])
def test_a_postgres_that_went_back_in_time_is_reported(stack, url, agent, tmp_path, lost):
    postgres = stack.enter_context(Postgres())
    stack.callback(RunningWorker(url, tmp_path, archive=postgres.new_database(), shards=SHARDS).stop)
    session = agent.session("s")
    session.extend([user("The first parcel."), user("The second parcel.")], ["first", "second"])
    agent.sync()
    postgres.remember()

    if lost == "events":
        session.append(user("The third parcel."))
        agent.sync()
    else:
        eventually(lambda: patiently(lambda: agent.forget(session="s", event="second")))
    postgres.go_back()
    eventually(lambda: "archive_behind" in run("status", store=url).stdout)
    assert "archive_behind" in eventually(lambda: warnings_of_doctor(url).get("losses"))
    session.append(user("The last parcel."), id="last")
    agent.sync()
    assert [event.id for event in session.events()] == ["first", "second", "last"]


@pytest.mark.slow
def test_a_folder_that_holds_an_archive_or_another_workers_cache_is_refused(join, url, archive_url, tmp_path):
    (archive := tmp_path / "old" / "shard-00" / "archive.db").parent.mkdir(parents=True)
    archive.write_text("kept")
    join("busy")
    for name, why in [("old", "holds an archive"), ("busy", "another worker keeps its cache")]:
        with WorkerProcess(url, tmp_path / name, archive=archive_url) as refused:
            assert refused.process.wait(30) == 1
            assert why in refused.log.read_text()
    assert archive.read_text() == "kept"


@pytest.mark.slow
def test_no_call_fails_in_a_rolling_restart(spawn, client, url):
    workers, done, failures, calls = [spawn(f"old-{n}") for n in range(3)], threading.Event(), [], Counter()

    def work(name):
        with Memory(url) as whole:
            while not done.wait(0.01):
                number = calls[name] = calls[name] + 1
                memory, order = whole.scoped(SCOPES[number % len(SCOPES)]), f"{name}{number}x"
                try:
                    memory.session(name).append(user(f"Order {order} is at the depot."))
                    assert order in memory.recall(order)[0].text
                    assert order in text_of(memory.session(name).context(2000, query=order))
                    memory.remember(f"The last order of {name} is {order}", key=name)
                except Exception as error:
                    failures.append(error)

    agents = [threading.Thread(target=work, args=(name,)) for name in ("ann", "bob", "cy")]
    try:
        for each in agents:
            each.start()
        for number, old in enumerate(workers):
            spawn(f"new-{number}")
            assert old.stop() == 0
            goal = calls.total() + 3 * len(SCOPES)
            eventually(lambda goal=goal: calls.total() > goal and shares(client) == [1, 1, 2], 60)
    finally:
        done.set()
        for each in agents:
            each.join()
    assert failures == []
    assert not any("shard lost" in old.log.read_text() for old in workers)
    with Memory(url) as whole:
        assert sum(len(whole.scoped(s).session(name).events()) for s in SCOPES for name in calls) == calls.total()
