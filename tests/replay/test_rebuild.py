import json

import pytest
import zstandard
from support import conversation, eventually, run, user
from support.model import faithful

from memfold import Projection
from memfold.projections.line import Line
from memfold.projections.summaries import chunks

SETTINGS = {"model": "m", "chunk_tokens": 600}


def rebuild(url, *words, code=0):
    done = run("rebuild", *words, "--json", store=url, code=code)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


@pytest.fixture
def restart(open_memory, model):
    """Starts the worker again with other settings, on a store with a summarised session."""
    memory = open_memory(**SETTINGS)
    memory.session("s").extend(conversation(20))
    memory.session("s").end()
    memory.sync()

    def restart(**settings):
        nonlocal memory
        memory.worker.stop()
        memory = open_memory(**SETTINGS | settings)
        return memory

    return restart


def forgetful(request):
    answer = faithful(request)
    return answer | {"chunk": answer["chunk"][:1], "session": answer["chunk"][:1]}


def test_estimate_compare_promote_and_go_back(restart, model, url, tmp_path):
    memory, calls, model.answer = restart(model="worse"), len(model.requests), forgetful
    before = memory.session("s").summary().text
    assert rebuild(url, "--estimate")["calls"] == calls == len(model.requests)

    compared = rebuild(url, "--compare", "--promote", "--html", "report.html", code=1)
    assert not compared["promoted"]
    assert "lost" in {finding["kind"] for finding in compared["reports"][0]["findings"]}
    assert "<del>" in (tmp_path / "report.html").read_text()
    memory.session("other").append(user("Still here, and still appending."))
    assert memory.session("s").summary().text == before

    assert rebuild(url, "--promote")["promoted"]
    assert memory.session("s").summary().text != before
    assert "Still here" in memory.session("other").summary().text
    run("verify", store=url)

    memory = restart()
    assert rebuild(url, "--promote")["calls"] == 0
    assert memory.session("s").summary().text == before
    assert len(model.requests) == 2 * calls


def test_an_interrupted_rebuild_harms_nothing_and_goes_on(restart, url):
    before = restart(model="same").session("s").summary().text
    rebuild(url, "--estimate")
    assert restart(model="other").session("s").summary().text == before
    assert "settings have changed" in run("rebuild", "--promote", store=url, code=1).output
    memory = restart(model="same")
    assert rebuild(url, "--compare")["ok"]
    rebuild(url, "--discard")
    assert not memory.worker.shard.aside
    run("verify", store=url)


class Spend(Projection):
    name = "spend"
    schema = "CREATE TABLE spend (scope_id INTEGER, event TEXT, cents INTEGER)"

    def apply(self, fold, event):
        if event.kind == "purchase":
            fold.db.run("INSERT INTO spend VALUES (?, ?, ?)", (fold.scope_id, event.id, event.data["cents"]))


def test_a_users_projection_has_its_group_dead_letters_rebuild_and_drift_check(open_memory, url, client, monkeypatch):
    memory = open_memory(projections=[f"{__name__}:Spend"])
    for id, data in (("a", {"cents": 5}), ("bad", {}), ("b", {"cents": 7})):
        memory.session("s").record("purchase", data, id=id)
    memory.remember("The other views go on")
    memory.sync()
    assert len(memory.facts()) == 1
    feed = next(owned for owned in memory.worker.worker.shards if owned.shard).keys.archived
    eventually(lambda: "spend" in str(client.xinfo_groups(feed)))
    shards = json.loads(run("status", "--json", store=url).stdout)["shards"]
    parked = [(each["projection"], each["event"]) for shard in shards for each in shard.get("dead_letters", ())]
    assert parked == [("spend", "bad")]
    run("rebuild", store=url)
    run("verify", store=url)
    with memory.worker.shard.live.views["view-spend"].reading(0) as fold:
        assert fold.db.value("SELECT sum(cents) FROM spend") == 12

    run("export", "--fixture", "case", store=url)
    run("drift", "case")
    monkeypatch.setattr(Spend, "apply", lambda *_: None)
    assert "lost in table spend.spend" in run("drift", "case", code=1).output


def test_a_rebuild_under_other_heuristics_calls_no_model(restart, model, url, monkeypatch):
    memory, calls = restart(), len(model.requests)
    before, line, weight = memory.session("s").summary(), Line.of, chunks.weight
    monkeypatch.setattr(Line, "of", lambda *parts: line(*parts[:-1], parts[-1] * 0.7))
    monkeypatch.setattr(chunks, "weight", lambda event, limit: weight(event, limit) * 2)
    run("rebuild", store=url)
    memory.sync()
    assert rebuild(url, "--promote")["calls"] == 0
    after = memory.session("s").summary()
    assert (after.status, after.text, len(model.requests)) == ("model", before.text, calls)
    assert calls > 2


def differing(url, code):
    return {
        name.rpartition(".")[2]
        for name in json.loads(run("verify", "--json", store=url, code=code).stdout)["differences"]
    }


def test_verify_compares_values_and_not_their_compressed_bytes(memory, url):
    memory.session("s").extend(conversation(40))
    memory.session("s").end()
    memory.sync()
    other = zstandard.ZstdCompressor(level=19, write_checksum=True)
    with (view := memory.worker.shard.main).locked(), view.db.transaction():
        rows = view.db.run("SELECT rowid, data FROM summaries WHERE hex(data) LIKE '28B52FFD%'").fetchall()
        for rowid, data in rows:
            again = other.compress(zstandard.decompress(data))
            assert again != data
            view.db.run("UPDATE summaries SET data = ? WHERE rowid = ?", (again, rowid))
    assert rows
    assert differing(url, 0) == set()


@pytest.mark.parametrize(
    ("damage", "table"),
    [
        ("UPDATE facts SET text = 'The port is 5432'", "facts"),
        ("UPDATE postings SET entries = substr(entries, 3) WHERE term = 'depot'", "documents"),
        ("UPDATE postings SET term = 'deport' WHERE term = 'depot'", "documents"),
    ],
    ids=["fact", "posting", "term"],
)
def test_verify_catches_a_changed_row(memory, url, damage, table):
    memory.remember("The port is 5433")
    memory.session("s").extend(conversation(140, output_words=5))
    memory.sync()
    with (view := memory.worker.shard.main).locked(), view.db.transaction():
        assert view.db.run(damage).rowcount
    assert differing(url, 1) == {table}
