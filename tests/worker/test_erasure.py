import itertools
import json
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import redis
from support import assistant, call, conversation, eventually, result, run, text_of, user
from support.canary import CANARY, in_files, in_redis
from support.erasure import MODELS, SECRET, fill, quoting, traces, verify
from support.model import faithful

from memfold import InvalidInput, Memory, NotFound, Projection, Unavailable
from memfold.client.operator import Operator
from memfold.engine.fold import view
from memfold.engine.fold.delivery import Delivery
from memfold.engine.runtime.owned import BLOCK
from memfold.engine.runtime.removals import Removals
from memfold.engine.sqlite.database import Writer
from memfold.projections import questions
from memfold.projections.facts import removal
from memfold.replay import rebuild


class Words(Projection):
    name = "words"
    schema = "CREATE VIRTUAL TABLE words USING fts5(scope_id UNINDEXED, text)"

    def apply(self, fold, event):
        if event.message.text:
            fold.db.run("INSERT INTO words VALUES (?, ?)", (fold.scope_id, event.message.text))


def in_archive(memory, sql):
    with closing(sqlite3.connect(memory.worker.shard.folder / "archive.db")) as db:
        return db.execute(sql).fetchone()[0]


@pytest.mark.parametrize(
    "target",
    [{"session": "secret", "event": "canary"}, {"session": "secret"}, {"scope": True}, {"tenant": True}],
    ids=lambda target: [*target][-1],
)
def test_no_trace_is_left_and_nothing_brings_it_back(open_memory, model, client, url, clock, target):
    model.answer = quoting
    memory = open_memory(**MODELS, shards=1, projections=[f"{__name__}:Words"])
    bystander = memory.scoped("default", "another tenant")
    bystander.session("secret").append(user("The bystander keeps this."), id="canary")
    fill(memory, [SECRET + " Padding." * 10_000])
    shard = memory.worker.shard
    rebuild.start(shard, "next", new_settings=False)
    rebuild.step(shard, "next")
    before = traces(memory, client)
    for place in (
        "archive.db:answers",
        "archive.db:payloads",
        "views.db:facts",
        "archive.db:published",
        "shard-00/next/",
    ):
        assert any(str(each).startswith(place) for each in before), place
    assert any(isinstance(each, bytes) for each in before)

    receipt = memory.forget(**target)

    assert receipt.checked == ["archive", "views", "files", "redis"]
    assert all(receipt.removed[name] for name in ("events", "answers", "embeddings", "facts"))
    assert not traces(memory, client)
    model.requests.clear()
    memory.sync()
    verify(url)
    assert memory.session("secret").append(user(SECRET + " Padding." * 10_000), id="canary")
    run("rebuild", store=url)
    memory.sync()
    assert not traces(memory, client)
    assert not in_files(memory.worker.data, "zqcanary")
    assert "zqcanary" not in json.dumps(model.requests) + text_of(memory.session("after").context(query="invoices"))
    assert len(bystander.session("secret").events()) == 1
    if "session" in target:
        assert len(memory.session("after").events()) == 13
        assert len(memory.session("secret").events()) == 13 * ("event" in target)
        assert memory.session("after").summary().status == "model"


def test_a_summary_is_extractive_until_the_model_has_redone_it(open_memory, model):
    memory = open_memory(model="fake")
    fill(memory)
    gate = threading.Event()
    model.answer = lambda request: gate.wait(20) and faithful(request)
    memory.forget(session="secret", event="canary")
    summary = memory.session("secret").summary()
    assert (summary.status, "Noted:" in summary.text, bool(summary.text)) == ("pending", False, True)
    assert memory.session("before").summary().status == "model"
    gate.set()
    memory.sync()
    assert "Noted:" in memory.session("secret").summary().text


@pytest.mark.parametrize("target", [{"session": "s", "event": "canary"}, {"session": "s"}, {"scope": True}])
def test_calls_in_flight_record_nothing(open_memory, model, client, target):
    asked, embedding, gate = threading.Event(), threading.Event(), threading.Event()

    def hold(signal):
        signal.set()
        gate.wait(20)

    model.script = [lambda request: hold(asked) or quoting(request)]
    model.embeddings_reply = lambda request: hold(embedding)
    memory = open_memory(**MODELS)
    memory.session("s").append(user(SECRET), id="canary")
    memory.session("s").end()
    assert asked.wait(20)
    assert embedding.wait(20)
    memory.forget(**target)
    gate.set()
    eventually(lambda: memory.stats()["spent_today"].keys() >= {"embedding_tokens"})
    eventually(lambda: not memory.worker.worker.calls._running)
    memory.sync()
    assert not traces(memory, client)
    assert in_archive(memory, "SELECT count(*) FROM embeddings") == 0


def test_a_fact_goes_and_the_receipt_names_the_events_that_still_say_it(open_memory, model, client, url):
    memory = open_memory(embedding_model="fake")
    memory.remember(SECRET, kind="rule")
    memory.remember(SECRET.lower(), kind="rule")
    memory.remember("The depot opens at six.")
    memory.sync()
    (fact,) = memory.facts("rule")
    receipt = memory.forget(fact=fact)
    assert ([receipt.removed[name] for name in ("facts", "events", "embeddings")], receipt.still_in) == ([1, 2, 1], [])
    assert not traces(memory, client)
    assert not any(memory.forget(fact=fact).removed.values())  # As when a restarted worker is asked again.
    with pytest.raises(NotFound):
        memory.forget(fact="no-such-fact")

    memory.session("s").append(user(SECRET), id="said")
    memory.sync()
    (source,) = memory.forget(fact=next(f for f in memory.facts() if CANARY in f.text)).still_in
    run("rebuild", store=url)
    assert [fact.text for fact in memory.facts()] == ["The depot opens at six."]
    memory.forget(session=source.session, event=source.id)
    assert not traces(memory, client)
    verify(url)


@pytest.mark.parametrize(
    "step", [(view.View, "_remove"), (Removals, "follow"), (Writer, "wipe"), (Writer, "_checkpoint")]
)
@pytest.mark.parametrize("what", ["session", "fact"])
def test_an_interrupted_erasure_is_finished_by_the_next_worker(memory, start_worker, client, url, step, what):
    fill(memory, [SECRET] * (what == "session"))
    if what == "fact":
        memory.remember(SECRET, kind="rule")
        memory.sync()
    target = "secret" if what == "session" else next(f for f in memory.facts() if CANARY in f.text)

    def crash(*_):
        raise sqlite3.OperationalError("disk I/O error")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(*step, crash)
        with pytest.raises(Unavailable):
            memory.forget(**{what: target})
        assert traces(memory, client)
        memory.worker.stop()
    memory.worker = start_worker()
    eventually(lambda: not traces(memory, client))
    verify(url)


@pytest.mark.parametrize("step", ["working out what goes", "folding the session again"])
def test_another_tenant_appends_and_recalls_while_an_erasure_goes_on(open_memory, monkeypatch, step):
    memory = open_memory(shards=1)
    bystander = memory.scoped("default", "another tenant")
    memory.session("long").append(user("I prefer green tea."), id="first")
    memory.session("long").extend([user(f"Line {number}.") for number in range(300)])
    memory.sync()
    begun, served = threading.Event(), threading.Event()
    if step == "working out what goes":
        place, name, seconds = removal, "of_removing", 60
    else:
        place, name, seconds = Delivery, "_apply", 0.1
    work, calls = getattr(place, name), itertools.count()

    def slowly(*arguments):
        # The first look at the facts is for the receipt.
        if next(calls) and (place is removal or arguments[2].session == "long"):
            begun.set()
            served.wait(seconds)
        return work(*arguments)

    monkeypatch.setattr(place, name, slowly)
    with ThreadPoolExecutor() as pool:
        erasure = pool.submit(memory.forget, session="long", event="first")
        try:
            assert begun.wait(30)
            bystander.session("s").append(user("The heron nests by the weir."))
            assert any("heron" in hit.text for hit in bystander.recall("heron"))
            assert not erasure.done()
        finally:
            served.set()
        assert erasure.result().removed["events"] == 1


def test_a_reader_of_the_files_delays_the_wipe_and_the_receipt_says_so(memory, client):
    fill(memory)
    with closing(sqlite3.connect(memory.worker.shard.folder / "archive.db", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM segments").fetchall()
        assert "files" not in memory.forget(session="secret").checked
    assert "files" in memory.forget(session="secret").checked
    assert not traces(memory, client)


def test_names_system_prompts_tool_output_and_popped_events_go_too(memory, client):
    named = memory.scoped(CANARY, CANARY)
    session = named.session(CANARY)
    session.extend([{"role": "system", "content": SECRET * 30}] * 2 + [call("c", to=CANARY), result("c", SECRET)])
    session.append(assistant(SECRET), id=CANARY)
    session.pop()
    named.stats()
    named.forget(tenant=True)
    assert not in_files(memory.worker.data) | in_redis(client)


def test_the_embedded_store_rewrites_its_aof_and_a_second_import_adds_nothing(tmp_path):
    store, log = tmp_path / "store", tmp_path / "runs.jsonl"
    runs = [
        {"id": "secret", "messages": [user(SECRET), assistant("Done.")]},
        {"id": "kept", "messages": conversation(1)},
    ]
    log.write_text("\n".join(map(json.dumps, runs)))
    with Memory(store, timeout=20) as memory, redis.Redis.from_url(memory._store.url) as client:
        run("import", log, store=store)
        assert any("aof" in name for name in in_files(store))
        assert "aof" in memory.forget(session="secret").checked
        assert not in_files(store) | in_redis(client)
        run("import", log, store=store)
        assert [session.id for session in memory.sessions()] == ["kept"]
    assert not in_files(store)


def test_a_new_session_never_inherits_the_segments_of_an_erased_one(open_memory):
    memory = open_memory(shards=1)
    other = memory.scoped("other")
    other.session("first").append(user("So that the scope exists."))
    for owner, turns in ((memory, 3), (other, 1)):
        for turn in range(turns):
            owner.session("s").append(user(f"{owner.scope} {turn}"))
            owner.sessions()
        if owner is memory:
            memory.forget(session="s")
    memory.worker.shard.tidy(thoroughly=True)
    sql = "SELECT count(*) FROM segments g JOIN sessions s ON s.id = session_id WHERE s.scope_id != g.scope_id"
    assert in_archive(memory, sql) == 0


def test_a_name_in_place_of_true_erases_nothing_and_a_mistyped_session_is_an_error(memory, url):
    memory.session("kept").append(user("hello"))
    for arguments in ({"scope": "other"}, {"tenant": "other"}):
        with pytest.raises(InvalidInput, match="not a name"):
            memory.forget(**arguments)
    assert "nothing was erased" in run("forget", "--session", "kep", store=url, code=1).stderr
    assert len(memory.session("kept").events()) == 1


def test_the_receipt_of_remember_names_the_fact_to_forget(memory):
    memory.forget(fact=memory.remember("The port is 5433").id)
    assert memory.facts() == []


def test_a_view_that_the_worker_does_not_run_stays_until_an_erasure(memory, start_worker):
    memory.session("s").append(user("hello"))
    memory.sync()
    (unrun := memory.worker.shard.folder / "view-spend.db").touch()
    memory.worker.stop()
    start_worker()
    assert unrun.exists()
    memory.forget(session="s")
    assert not unrun.exists()


def test_erasing_a_tenant_does_not_wait_for_the_views_to_wake_by_themselves(open_memory):
    memory = open_memory(shards=1, timeout=BLOCK)
    for name in "abcd":
        memory.scoped(name).session("s").append(user("the canary sings"))
    memory.sync()
    assert Operator(memory).ask(questions.EraseTenant(False), patient=False).removed["events"] == 4
