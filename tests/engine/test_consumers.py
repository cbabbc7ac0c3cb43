"""Each view has a consumer of its own, so a user's projection delays nobody else, and can do all that ours can."""

import json
import sqlite3
import threading
from contextlib import closing

import pytest
from msgspec import Struct
from support import eventually, run, user

from memfold import InvalidInput, Job, Memory, NotFound, Outcome, Projection, Request, Source, Unavailable, Work
from memfold.engine.archive import erasure
from memfold.engine.events import Scope
from memfold.engine.redis import keys
from memfold.engine.runtime import removals
from memfold.engine.sqlite import database

SCOPE = Scope("default", "default")
SHARD = keys.ShardKeys(keys.shard_of(SCOPE, 2))


class Notes(Projection):
    name = "notes"
    schema = "CREATE TABLE notes (scope_id INTEGER, text TEXT)"

    def apply(self, fold, event):
        if event.kind == "message":
            fold.db.run("INSERT INTO notes VALUES (?, ?)", (fold.scope_id, event.data["content"]))

    def query(self, view, starting="", then=None):
        if then == "write":
            view.db.run("DELETE FROM notes")
        if then == "raise":
            raise KeyError("no such note")
        sql = "SELECT text FROM notes WHERE scope_id = ? AND text LIKE ? ORDER BY rowid"
        found = [text for (text,) in view.db.run(sql, (view.scope_id, f"{starting}%"))]
        return object() if then == "return an object" else found


class Stuck(Notes):
    name = "stuck"
    entered, released = threading.Event(), threading.Event()

    def apply(self, fold, event):
        if event.id == "hang":
            self.entered.set()
            self.released.wait(120)
        super().apply(fold, event)


class Mute(Projection):
    name = "mute"

    def apply(self, fold, event):
        pass


class Question(Struct):
    session: str
    event: str
    text: str


class Moods(Projection):
    name = "moods"
    schema = "CREATE TABLE moods (scope_id INTEGER, event TEXT, mood TEXT)"

    def apply(self, fold, event):
        if event.kind == "message":
            fold.request(Question(event.session, event.id, event.data["content"]))
        elif isinstance(outcome := event.data, Outcome):
            row = (fold.scope_id, outcome.job.open(Question).event, outcome.answer["mood"])
            fold.db.run("INSERT INTO moods VALUES (?, ?, ?)", row)

    def prepare(self, fold, job: Job):
        question = job.open(Question)
        request = Request("", [user(question.text)], {"type": "object"}, 20)
        return Work(lambda ask: json.loads(ask(request)), [Source(question.session, question.event)])

    def query(self, view):
        return dict(view.db.run("SELECT event, mood FROM moods WHERE scope_id = ?", (view.scope_id,)))


def paths(*projections):
    return [f"{__name__}:{each.__name__}" for each in projections]


def groups(client):
    return {each["name"].decode(): each for each in client.xinfo_groups(SHARD.archived)}


def settled(client, *names):
    found = groups(client)
    return all(name in found and (found[name]["pending"], found[name]["lag"]) == (0, 0) for name in names)


def lags(url):
    shards = json.loads(run("status", "--json", store=url).stdout)["shards"]
    return {name: group["lag"] for shard in shards for name, group in shard.get("groups", {}).items()}


@pytest.fixture
def noted(open_memory):
    memory = open_memory(projections=paths(Notes, Mute))
    memory.session("s").extend([user("apples"), user("pears")])
    return memory


@pytest.fixture
def hung(open_memory, client):
    Stuck.entered.clear()
    Stuck.released.clear()
    memory = open_memory(projections=paths(Stuck, Notes))
    memory.session("secret").append(user("the canary sings"))
    memory.sync()
    eventually(lambda: settled(client, "stuck"))
    memory.session("s").append(user("wait here"), id="hang")
    assert Stuck.entered.wait(30)
    yield memory
    Stuck.released.set()


def test_each_view_has_a_group_whose_consumer_reads_and_acknowledges(noted, client):
    noted.sync()
    assert set(groups(client)) == {"built-in", "notes", "mute"}
    eventually(lambda: settled(client, *groups(client)))
    assert all(group["consumers"] == 1 and group["entries-read"] for group in groups(client).values())


def test_a_hung_projection_delays_only_itself(hung, client, url):
    session = hung.session("s")
    session.extend([user("the zebra grazes"), user("take this back")])
    assert session.pop().data == user("take this back")
    assert session.context().messages[-1] == user("the zebra grazes")
    assert hung.recall("zebra")
    assert hung.stats()
    assert hung.query("notes", starting="the z") == ["the zebra grazes"]
    eventually(lambda: {name for name, lag in lags(url).items() if lag} == {"stuck"})
    eventually(lambda: settled(client, "built-in", "notes") and client.ttl(SHARD.session(SCOPE, "s")) > 0)
    assert groups(client)["stuck"]["pending"]
    with pytest.raises(Unavailable, match="'stuck'"):
        hung.sync(1)
    with Memory(url, timeout=1) as hasty, pytest.raises(Unavailable, match="'stuck'"):
        hasty.query("stuck")
    Stuck.released.set()
    assert hung.query("stuck") == ["the canary sings", "wait here", "the zebra grazes"]
    eventually(lambda: settled(client, "stuck"))


def test_an_erasure_names_a_hung_projection_and_completes_once_it_is_released(hung, monkeypatch):
    monkeypatch.setattr(removals, "_VIEW_PATIENCE", 0.2)
    monkeypatch.setattr(removals, "_GRACE", 0.2)
    with pytest.raises(Unavailable, match="'stuck'"):
        hung.forget(session="secret")
    assert not hung.recall("canary")
    pending = hung.worker.worker.removals[hung.worker.owned].pending
    assert pending()
    Stuck.released.set()
    eventually(lambda: not pending())
    assert hung.query("stuck") == hung.query("notes") == ["wait here"]
    hung.worker.stop()
    assert not [path for path in hung.worker.data.glob("*/*") if b"canary" in path.read_bytes()]


def test_an_erasure_that_ends_during_anothers_wipe_gets_one_of_its_own(noted, monkeypatch):
    noted.session("secret").append(user("the canary sings"))
    noted.sync()
    archive, following = noted.worker.shard.archive, noted.worker.worker.removals[noted.worker.owned]
    stored, wipe = archive.scope(archive.scope_id(SCOPE)), archive.wipe

    def follow():
        following.follow()
        following.drop_done()

    monkeypatch.setattr(removals, "_GRACE", 600)
    follow()
    erasure.erase_session(archive, stored, "s")
    follow()
    erasure.erase_session(archive, stored, "secret")
    with monkeypatch.context() as patch:
        patch.setattr(archive, "wipe", lambda: follow() or wipe())  # The views have been wiped by then.
        eventually(following.wipe)
    assert following.pending()
    eventually(following.wipe)
    assert not following.pending()


def test_a_worker_stops_though_a_projection_hangs(hung, client, start_worker):
    hung.worker.stop()
    assert not client.exists(SHARD.owner)
    Stuck.released.set()
    start_worker(projections=paths(Stuck, Notes))
    assert hung.query("stuck") == ["the canary sings", "wait here"]


@pytest.mark.parametrize("loss", ["group", "stream", "everything"])
def test_consumers_survive_what_redis_loses(noted, client, loss):
    noted.sync()
    if loss == "group":
        client.xgroup_destroy(SHARD.archived, "notes")
    elif loss == "stream":
        client.delete(SHARD.archived)
    else:
        client.flushall()
        eventually(lambda: client.hexists(SHARD.state, "head"))
    noted.session("s").append(user("plums"))
    assert noted.query("notes") == ["apples", "pears", "plums"]
    eventually(lambda: settled(client, "built-in", "notes", "mute"))


@pytest.mark.parametrize("name", ["views", "view-notes"])
@pytest.mark.parametrize("table", [None, "_meta", "_scopes", "sqlite_autoindex__replays_1", "_timers_by_due"])
def test_a_damaged_view_is_built_again(noted, start_worker, url, name, table):
    """Its header is overwritten, or the first page of one table."""
    noted.sync()
    path = noted.worker.shard.folder / f"{name}.db"
    noted.worker.stop()
    with closing(database.Database(path)) as db, path.open("r+b") as file:
        size = db.value("PRAGMA page_size")
        file.seek(size * (db.value("SELECT rootpage - 1 FROM sqlite_schema WHERE name = ?", table) or 0))
        file.write(b"\xa5" * size)
    worker = start_worker(projections=paths(Notes, Mute))

    def sound():
        try:
            with worker.shard.live.views[name].reading(0) as fold:
                return fold.db.value("PRAGMA quick_check") == "ok"
        except (sqlite3.DatabaseError, Unavailable):
            return False

    eventually(sound)
    noted.session("s").append(user("plums"))
    assert noted.query("notes") == ["apples", "pears", "plums"]
    assert noted.recall("apples")
    run("verify", store=url)


def test_a_query_reads_its_own_scope_with_all_that_was_appended(noted):
    assert noted.query("notes", starting="p") == ["pears"]
    assert noted.scoped("other").query("notes") == []
    for number in range(20):
        noted.session("s").append(user(f"note {number}"))
        assert noted.query("notes")[-1] == f"note {number}"


@pytest.mark.parametrize(
    ("name", "arguments", "error", "cause"),
    [
        ("absent", {}, NotFound, "is not among"),
        ("mute", {}, NotFound, "no `query` method"),
        ("notes", {"unknown": 1}, InvalidInput, "TypeError"),
        ("notes", {"starting": object()}, InvalidInput, "object"),
        ("notes", {"then": "raise"}, InvalidInput, "KeyError.*no such note"),
        ("notes", {"then": "return an object"}, InvalidInput, "the query of 'notes'"),
        ("notes", {"then": "write"}, InvalidInput, "readonly"),
    ],
)
def test_a_query_that_fails_says_why_and_changes_nothing(noted, name, arguments, error, cause):
    with pytest.raises(error, match=cause):
        noted.query(name, **arguments)
    assert noted.query("notes") == ["apples", "pears"]


def test_a_projection_asks_the_model_once_and_rebuilds_with_no_call(open_memory, start_worker, model, url):
    model.answer = lambda request: {"mood": "glad" if "!" in request["messages"][-1]["content"] else "flat"}
    settings = {"projections": paths(Moods), "model": "any"}
    memory = open_memory(**settings)
    memory.session("s").extend([user("It came!"), user("It is late.")], ids=["a", "b"])
    memory.sync()
    assert memory.query("moods") == {"a": "glad", "b": "flat"}
    run("verify", store=url)
    path = memory.worker.shard.folder / "view-moods.db"
    memory.worker.stop()
    database.remove(path)
    start_worker(**settings)
    memory.sync()
    assert memory.query("moods") == {"a": "glad", "b": "flat"}
    memory.forget(session="s", event="a")
    memory.sync()
    assert memory.query("moods") == {"b": "flat"}
    assert len(model.requests) == 2


def test_a_tenants_erasure_rewrites_the_aof_once(open_memory, client, monkeypatch):
    follow = removals.Removals.follow

    def after_the_chore(self, scope_id=None):
        self.resume()  # It may come round at any moment.
        follow(self, scope_id)

    monkeypatch.setattr(removals.Removals, "follow", after_the_chore)
    monkeypatch.setattr(removals, "_GRACE", 600)
    memory = open_memory(rewrite_aof=True)
    for name in "abcdefgh":
        memory.scoped(name).session("s").append(user("the canary sings"))
    memory.sync()
    assert all(each.shard for each in memory.worker.worker.shards)
    before = client.info("persistence")["aof_rewrites"]
    assert "aof" in memory.forget(tenant=True).checked
    assert client.info("persistence")["aof_rewrites"] == before + 1
