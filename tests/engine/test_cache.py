"""With a remote archive a worker's folder is a cache: a scope is loaded when it is needed, from its checkpoint."""

import json
import threading

import pytest
from support import conversation, eventually, run, user
from support.model import Raw, faithful

from memfold import Projection
from memfold.engine import batches, codec
from memfold.engine.archive import erasure
from memfold.engine.archive.interface import Item
from memfold.engine.archive.segmented import SegmentedArchive
from memfold.engine.archive.sqlite import SqliteArchive
from memfold.engine.events import Scope
from memfold.engine.fold import checkpoint
from memfold.engine.fold.file import tables
from memfold.engine.fold.view import View
from memfold.engine.model import answers
from memfold.engine.redis.keys import ShardKeys
from memfold.engine.redis.publisher import Publisher
from memfold.engine.runtime import leaving

SECRET = "zanzibarquartz"


class Spend(Projection):
    name = "spend"
    schema = "CREATE TABLE spend (scope_id INTEGER, event TEXT, cents INT); CREATE INDEX i ON spend (scope_id, cents)"
    applied, rate = 0, 1

    def apply(self, fold, event):
        if event.kind == "purchase":
            Spend.applied += 1
            row = (fold.scope_id, event.id, event.data["cents"] * self.rate)
            fold.db.run("INSERT INTO spend VALUES (?, ?, ?)", row)

    def query(self, view):
        sql = "SELECT cents FROM spend WHERE scope_id = ? ORDER BY rowid"
        return [cents for (cents,) in view.db.run(sql, (view.scope_id,))]


class Audited(Spend):
    schema = f"""{Spend.schema}; CREATE TABLE audit (scope_id INTEGER, event TEXT);
        CREATE TRIGGER t AFTER INSERT ON spend BEGIN INSERT INTO audit VALUES (new.scope_id, new.event); END"""


class Store:
    """A store of one shard whose worker is replaced by one that has only the archive."""

    def __init__(self, open_memory, start_worker, **settings):
        self._start, self._settings = start_worker, {"shards": 1, **settings}
        self.memory = open_memory(**self._settings)
        self.worker = self.memory.worker

    @property
    def shard(self):
        return self.worker.shard

    def id(self, name):
        return self.shard.archive.scope_id(Scope(self.memory.tenant, name))

    def fill(self, name, turns=8, seed=0):
        memory = self.memory.scoped(name)
        memory.session("s").extend(conversation(turns, seed))
        memory.remember(f"The depot of {name} is in Leeds")
        memory.sync()
        return memory

    def rest(self):
        eventually(lambda: not any(view.backlog.unmarked() for view in self.shard.live.views.values()))

    def take_over(self, meanwhile=lambda: None, **settings):
        self.worker.stop()
        meanwhile()
        self.worker = self._start(**self._settings | settings)

    def loaded(self):
        with self.shard.main.reading(0) as fold:
            return {self.shard.archive.scope(id).name for (id,) in fold.db.run("SELECT scope_id FROM _scopes")}

    def count(self, table):
        with self.shard.main.reading(0) as fold:
            return fold.db.value(f"SELECT count(*) FROM {table}")

    def checkpointed(self, name):
        items = self.shard.archive.items("checkpoints", self.id(name))
        return b"".join(codec.zstd.expand(item.data) for item in items)


on_both = pytest.mark.parametrize("open_store", ["sqlite", "postgres"], indirect=True)


@pytest.fixture
def open_store(request, open_memory, start_worker, monkeypatch):
    """Unless a test asks for Postgres, a SQLite archive stands in for a remote one."""
    monkeypatch.setattr(SqliteArchive, "remote", True)
    monkeypatch.setattr(leaving, "QUIET_FOR", 0)
    monkeypatch.setattr(leaving, "SHORTEST_TAIL", 10)
    monkeypatch.setattr(checkpoint, "PIECE_BYTES", 2000)
    place = {"archive": request.getfixturevalue("archive_url")} if getattr(request, "param", "") == "postgres" else {}
    return lambda **settings: Store(open_memory, start_worker, **place, **settings)


@pytest.fixture
def read_from(monkeypatch):
    """The seqs after which the fold has read a scope's log."""
    seqs, read = [], SegmentedArchive.read_scope
    monkeypatch.setattr(SegmentedArchive, "read_scope", lambda *given: seqs.append(given[2]) or read(*given))
    return seqs


@on_both
def test_only_the_scope_that_is_asked_for_is_loaded_and_from_its_checkpoint(open_store, url, client, read_from):
    store = open_store()
    a, b = store.fill("a"), store.fill("b", seed=1)
    hits, stats = a.recall("ORD-000003"), b.stats()
    store.rest()
    assert store.shard.archive.count("checkpoints", store.id("a")) > 1
    store.take_over(lambda: client.hset(ShardKeys(0).state, "republish", 1))  # As a worker that is killed leaves it.
    read_from.clear()
    eventually(lambda: not client.hexists(ShardKeys(0).state, "republish"))
    (status,) = json.loads(run("status", "--json", store=url).stdout)["shards"]
    assert (status["facts"], status["unloaded_scopes"], status["groups"]["search"]["lag"]) == (2, 2, 0)
    assert [hit.text for hit in a.recall("ORD-000003")] == [hit.text for hit in hits] != []
    assert store.loaded() == {"a"}
    assert 0 not in read_from
    assert [b.stats()[name] for name in ("facts", "summaries", "lag")] == [1, stats["summaries"], 0]
    run("verify", store=url)


def test_an_event_loads_its_scope_and_the_tail_is_folded(open_store, url, monkeypatch):
    store = open_store()
    a, _ = store.fill("a"), store.fill("b")
    store.rest()
    monkeypatch.setattr(leaving, "leave", lambda *_: None)
    a.session("s").append(user("The pallet went to Oslo"))
    a.sync()
    store.take_over()
    eventually(lambda: store.loaded() == {"a"})
    store.memory.scoped("b").session("s").append(user("And this one to Bergen"))
    eventually(lambda: store.loaded() == {"a", "b"})
    assert "Oslo" in a.recall("Oslo")[0].text
    run("verify", store=url)


@on_both
def test_a_timer_of_a_scope_that_nobody_asks_for_fires(open_store, clock):
    store = open_store()
    a = store.memory.scoped("a")
    a.remember("The gate code is valid this week")
    a.sync()
    store.rest()
    store.take_over()
    assert store.shard.main.backlog.cold(store.id("a"))
    clock.skip(days=4000)
    store.shard.changed()
    eventually(lambda: store.loaded() == {"a"} and not store.count("_timers"))


@on_both
def test_waiting_model_work_is_done_unasked_and_no_call_is_made_again(open_store, model, url):
    store = open_store(model="fake", embedding_model="fake", embed_messages=True, model_backoff=0.01)
    done, waiting = store.fill("done"), store.memory.scoped("waiting")
    done.session("s").end()
    done.sync()
    eventually(lambda: max(store.shard.archive.note("embedded", {"": 0}).values()) == store.shard.archive.head)
    model.answer = lambda _: Raw(401, {"error": {"message": "no"}})
    waiting.session("s").extend(conversation(8, seed=1))
    waiting.session("s").end()
    eventually(lambda: store.worker.worker.calls.pause_of("default"))
    store.rest()

    def mend():
        model.answer, model.requests = faithful, []

    store.take_over(mend)
    eventually(lambda: store.shard.archive.count("answers", store.id("waiting")))
    assert store.loaded() == {"waiting"}
    waiting.sync()
    embedded = len(model.embedded)
    done.sync()
    run("verify", store=url)
    assert "Noted" in done.session("s").summary().text
    assert "ORD-0" not in json.dumps(model.requests)
    assert len(model.embedded) == embedded


def test_model_work_waits_while_its_scope_is_more_than_a_batch_behind(open_store, model, monkeypatch):
    model.answer = lambda _: Raw(401, {"error": {"message": "no"}})
    store = open_store(model="fake")
    (memory := store.fill("busy")).session("s").end()
    eventually(lambda: answers.waiting(store.shard))
    monkeypatch.setattr(batches, "BATCH", 10)
    with store.shard.main.lock:
        head = store.shard.archive.head
        memory.session("later").extend([user(f"Note {number}") for number in range(11)])
        eventually(lambda: store.shard.archive.head >= head + 11)
        assert not answers.waiting(store.shard)
    eventually(lambda: answers.waiting(store.shard))


def test_another_embedder_gets_the_scopes_that_nobody_asks_for(open_store, model):
    store = open_store(embedding_model="one", embed_messages=True)
    store.fill("a")
    eventually(lambda: max(store.shard.archive.note("embedded", {"": 0}).values()) == store.shard.archive.head)
    store.rest()
    store.take_over(embedding_model="two")
    eventually(lambda: any(key.endswith(" two") for key in store.shard.archive.keys("embeddings", store.id("a"))))


@pytest.mark.parametrize("cold", [False, True])
@on_both
def test_no_checkpoint_outlives_an_erasure(open_store, url, cold):
    store = open_store()
    a = store.memory.scoped("a")
    a.session("private").append(user(f"My passphrase hint is {SECRET}"))
    store.fill("a")
    store.rest()
    assert SECRET.encode() in store.checkpointed("a")
    if cold:
        store.take_over()
    assert "archive" in a.forget(session="private").checked
    assert SECRET.encode() not in store.checkpointed("a")
    store.rest()
    assert b"Leeds" in store.checkpointed("a")
    assert SECRET.encode() not in store.checkpointed("a")
    store.take_over()
    assert not a.recall(SECRET)
    run("verify", store=url)


@pytest.mark.parametrize("after_pieces", [0, 1, None])
@on_both
def test_a_checkpoint_taken_before_a_removal_is_not_stored_after_it(open_store, monkeypatch, after_pieces):
    monkeypatch.setattr(leaving, "leave", lambda *_: None)
    store = open_store()
    a, pieces = store.fill("a"), checkpoint._pieces
    a.session("private").append(user(SECRET))
    a.sync()

    def with_a_pop(*given):
        found = list(pieces(*given))
        yield from found[:after_pieces]
        a.session("private").pop()
        assert not store.shard.archive.removals()  # Every view has dealt with it, so it is no longer listed.
        yield from found[after_pieces:] if after_pieces is not None else ()

    monkeypatch.setattr(checkpoint, "_pieces", with_a_pop)
    view = store.shard.main
    with view.reading(store.id("a")) as fold:
        assert not checkpoint.store(fold, "views", view.bookmarks, 1)
    assert not store.checkpointed("a")


def test_a_removal_takes_away_what_is_half_loaded(open_store, tmp_path):
    store = open_store()
    store.fill("a")
    store.rest()
    store.worker.stop()
    archive = SqliteArchive(store.shard.folder / "archive.db")
    view, (stored,) = View(tmp_path / "views.db", store.shard.main.projections, archive, None, True), archive.scopes()

    def rows():
        return sum(view.db.value(f"SELECT count(*) FROM {table}") for table in tables(view.db))

    view.step(stored.id)
    assert rows() > 0 == view.backlog.position(stored.id)
    erasure.erase_scope(archive, stored)
    view.take_removals()
    assert rows() == 0
    view.close()
    archive.close()


def test_a_long_checkpoint_does_not_hold_up_a_hand_over(open_store, monkeypatch):
    begun = threading.Event()

    def endless(*_):
        while True:
            yield b""
            begun.set()

    monkeypatch.setattr(checkpoint, "_pieces", endless)
    store = open_store()
    a = store.fill("a")
    assert begun.wait(30)
    store.take_over()
    assert len(a.facts()) == 1


def test_a_damaged_checkpoint_is_folded_around(open_store, url):
    store = open_store()
    a = store.fill("a")
    store.rest()
    archive, id = store.shard.archive, store.id("a")
    archive.put("checkpoints", id, [Item(archive.keys("checkpoints", id)[1], b"not zstd")])
    store.take_over()
    assert len(a.facts()) == 1
    run("verify", store=url)


@pytest.mark.parametrize(("projection", "folded_again"), [("Spend", 0), ("Audited", 20)])
@on_both
def test_a_users_projection_is_loaded_or_where_a_copy_is_unsafe_folded(open_store, url, projection, folded_again):
    store = open_store(projections=[f"{__name__}:{projection}"])
    cents = list(range(20, 0, -1))
    for each in cents:
        store.memory.session("s").record("purchase", {"cents": each})
    store.memory.sync()
    store.rest()
    store.take_over()
    Spend.applied = 0
    assert (store.memory.query("spend"), Spend.applied) == (cents, folded_again)
    run("verify", store=url)


@pytest.mark.parametrize("how", ["version", "rebuild"])
def test_checkpoints_of_other_code_are_not_used(open_store, url, monkeypatch, how):
    store = open_store(projections=[f"{__name__}:Spend"])
    for _ in range(20):
        store.memory.session("s").record("purchase", {"cents": 1})
    store.memory.sync()
    store.rest()
    monkeypatch.setattr(leaving, "leave", lambda *_: None)
    monkeypatch.setattr(Spend, "rate", 2)
    if how == "rebuild":
        run("rebuild", store=url)
    store.take_over(lambda: monkeypatch.setattr(Spend, "version", 2 if how == "version" else 1))
    assert store.memory.query("spend") == [2] * 20


def test_the_fact_quota_counts_and_evicts_in_scopes_that_are_not_loaded(open_store):
    store = open_store()
    old, new = store.memory.scoped("old"), store.memory.scoped("new")
    old.remember("The kettle is blue", importance=0.1)
    old.sync()
    store.rest()
    store.take_over(quota={"facts": 1})
    new.remember("The launch is in March", importance=0.9)
    eventually(lambda: store.loaded() == {"old", "new"} and not old.facts())
    assert (len(old.facts()), len(new.facts())) == (0, 1)


def test_retention_reaches_a_scope_that_nobody_asks_for(open_store, clock, url):
    store = open_store(retention_days=1, lifetimes={"session": 60})
    store.fill("a").session("s").end()
    store.memory.sync()
    store.rest()
    store.take_over(lambda: clock.skip(days=2))
    eventually(lambda: store.shard.archive.scope(store.id("a")).dropped)
    store.rest()
    store.take_over()
    run("verify", store=url)


@on_both
def test_a_redis_that_went_back_is_given_the_digests_of_cold_scopes(open_store, client):
    store = open_store()
    store.fill("a")
    store.rest()
    shard, scope = ShardKeys(0), Scope("default", "a")

    def go_back():
        client.hset(shard.scope(scope), "digest", b"outdated")
        client.hset(shard.state, "head", 1)

    store.take_over(go_back)
    eventually(lambda: client.hget(shard.scope(scope), "digest") != b"outdated")


def test_a_scope_whose_digests_are_not_published_is_not_left_cold(open_store, monkeypatch, client):
    store = open_store()
    a = store.fill("a")
    store.rest()
    digest = client.hget(key := ShardKeys(0).scope(Scope("default", "a")), "digest")
    with monkeypatch.context() as patch:
        patch.setattr(Publisher, "_publish", lambda self, parts: self.stale_scopes.update(p.scope_id for p in parts))
        a.remember("Always answer in French", pinned=True)
        a.sync()
        store.worker.stop()
    store.take_over()
    eventually(lambda: client.hget(key, "digest") != digest)


def test_what_checkpoints_cost_in_all_grows_no_faster_than_the_log(open_store, monkeypatch):
    lengths = []
    monkeypatch.setattr(leaving, "_QUIET_TAIL", 0.5)
    monkeypatch.setattr(leaving, "_BUSY_TAIL", 0.5)
    monkeypatch.setattr(
        checkpoint, "store", lambda *given, real=checkpoint.store: lengths.append(given[3]) or real(*given)
    )
    store = open_store()
    for seed in range(20):
        store.memory.session("s").extend(conversation(3, seed))
        store.memory.sync()
        store.worker.owned.leave_bookmarks(10)
    assert len(lengths) > 3
    assert sum(set(lengths)) <= 3 * max(lengths)
    assert len({key.split()[1] for key in store.shard.archive.keys("checkpoints", 1)}) == 1
