import json
import shutil
import sqlite3
import threading
from contextlib import closing

import msgspec
import pytest
from support import ROOT, conversation, run, stored, text_of, user

from memfold import Memory, StoreError
from memfold.engine import codec, times
from memfold.engine.archive import schema
from memfold.projections.summaries.summariser import Summarised
from memfold.replay import rebuild


def test_a_backup_taken_under_load_restores_onto_an_empty_redis(open_memory, model, client, url, tmp_path):
    memory = open_memory(model="fake")
    memory.session("done").extend(conversation(5))
    memory.session("done").end()
    memory.remember("The database is on port 5433.")
    memory.sync()
    rebuild.start(memory.worker.shard, "next", new_settings=False)
    before = (memory.session("done").summary(), memory.facts(), text_of(memory.session("done").context()))
    sent, stop = [], threading.Event()

    def write():
        while not stop.wait(0.001):
            sent.append(memory.session("busy").append(user(f"Turn {len(sent)}")).id)

    sent.append(memory.session("busy").append(user("The first.")).id)
    (writer := threading.Thread(target=write)).start()
    try:
        acknowledged = len(sent)
        run("backup", tmp_path / "a backup?", store=url)
    finally:
        stop.set()
        writer.join()
    memory.worker.stop()
    shutil.rmtree(memory.worker.data)
    client.flushall()
    assert {file.name for file in (tmp_path / "a backup?").glob("*/*")} == {"archive.db"}
    model.requests.clear()

    memory = open_memory(model="fake", data=tmp_path / "a backup?", shards=16)
    memory.sync()
    assert (memory.session("done").summary(), memory.facts(), text_of(memory.session("done").context())) == before
    restored = [event.id for event in memory.session("busy").events()]
    assert restored == sent[: max(len(restored), acknowledged)]
    assert not model.requests
    assert not memory.worker.shard.aside
    run("verify", store=url)


def test_a_backup_is_a_store_and_never_overwrites(memory, tmp_path):
    memory.remember("The database is on port 5433.")
    memory.sync()
    assert json.loads(run("backup", "copy", "--data", memory.worker.data, "--json").stdout)["shards"] == 1
    assert "never overwrites" in run("backup", "copy", "--data", memory.worker.data, code=2).output
    assert "holds no archive" in run("backup", "other", "--data", tmp_path, code=2).output
    with Memory("copy") as restored:
        restored.sync()
        assert restored.facts() == memory.facts()


def test_a_failed_backup_leaves_nothing(tmp_path):
    (tmp_path / "data" / "shard-00").mkdir(parents=True)
    (tmp_path / "data" / "shard-00" / "archive.db").write_bytes(b"not a database" * 100)
    assert "not a database" in run("backup", "copy", "--data", "data", code=1).output
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


@pytest.mark.parametrize("name", sorted(path.name for path in (ROOT / "fixtures").glob("store-*")))
def test_a_store_of_each_released_format_opens_whole(open_memory, model, clock, url, tmp_path, name):
    data = shutil.copytree(ROOT / "fixtures" / name, tmp_path / "data")
    expected = json.loads((data / "expected.json").read_text(encoding="utf-8"))
    clock.skipped = expected["made"] - times.now()
    memory = open_memory(**stored.SETTINGS)
    support, retained = memory.scoped("support", "acme"), memory.scoped("retained", "acme")
    for scope in (support, retained, memory.scoped("support", "globex")):
        scope.sync()

    assert stored.contents(memory) == expected["contents"]
    assert "5433" in support.recall("Which port is the database on?")[0].text
    assert "You route parcels." in text_of(support.session("ticket").context(budget=8000))
    assert support.stats(history=True)["history"]
    assert "PX-4410" in retained.summary().text + text_of(retained.session("old").context())
    support.session("ticket").append(stored.ERASED, id="erased")
    assert "erased" not in [event.id for event in support.session("ticket").events()]
    shards = json.loads(run("status", "--json", store=url).stdout)["shards"]
    assert not any(shard.get("dead_letters") for shard in shards)
    run("verify", store=url)
    memory.worker.stop()
    answers = []
    for path in data.glob("*/archive.db"):
        with closing(sqlite3.connect(path)) as db:
            answers += [codec.thaw(row[0], dict) for row in db.execute("SELECT data FROM answers")]
    assert len(msgspec.convert(answers, list[Summarised])) >= 2


def test_a_newer_format_is_refused(start_worker, tmp_path):
    for path in shutil.copytree(ROOT / "fixtures" / "store-1", tmp_path / "data").glob("*/archive.db"):
        with closing(sqlite3.connect(path)) as db, db:
            db.execute("UPDATE _meta SET value = ? WHERE key = 'format'", (str(schema.FORMAT + 1),))
    with pytest.raises(StoreError, match="upgrade memfold"):
        start_worker()
