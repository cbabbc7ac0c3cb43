"""Moving a store into Postgres and out of it."""

import json
import shutil
import sqlite3
from contextlib import closing
from functools import partial

import pytest
from released import FIRST
from support import ROOT, conversation, run, user
from support.postgres import PASSWORD
from support.released_stores import Copy

from memfold.engine.archive.schema import SHELVES
from memfold.engine.archive.sqlite import FILE, SqliteArchive
from memfold.migrations import migrate_tables

pytest.importorskip("psycopg", reason="the extra `postgres` is not installed")

from memfold.engine.archive.postgres.archive import PostgresArchive
from memfold.engine.archive.postgres.database import Database

BACKUP = FIRST / "backup" / "data"


def everything(archive):
    found = [archive.identity, archive.head, archive.scopes(), archive.sessions(), archive.incidents()]
    found += [archive.removals(), archive.last_removal(), archive.has_tombstones(), archive.note("upgrading")]
    for session in archive.sessions():
        found += [
            list(archive.read(session.scope_id, session.name)),
            archive.known_events(session.scope_id, session.name),
        ]
    return found + [archive.items(shelf, scope.id) for scope in archive.scopes() for shelf in SHELVES]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "source", [BACKUP, FIRST / "removals/data", FIRST / "retention/data", ROOT / "fixtures/store-1"]
)
def test_every_row_goes_in_and_comes_out(source, archive_url, pgbouncer, tmp_path):
    url, before = pgbouncer.before(archive_url), files(shutil.copytree(source, tmp_path / "in"))
    loaded = json.loads(run("restore", "in", "--archive", url, "--json").stdout)
    assert before.items() <= files(tmp_path / "in").items()
    assert json.loads(run("backup", "out", "--archive", url, "--json").stdout)["events"] == loaded["events"] > 0
    assert {file.name for file in tmp_path.glob("out/*/*")} == {FILE}
    for file in tmp_path.glob(f"in/*/{FILE}"):
        with (
            closing(SqliteArchive(file, migrate=migrate_tables)) as original,
            closing(Database(url)) as database,
            closing(SqliteArchive(tmp_path / "out" / file.parent.name / FILE)) as returned,
        ):
            moved = PostgresArchive(database, int(file.parent.name[-2:]), 0)
            assert everything(original) == everything(moved) == everything(returned)
            for sql in ("SELECT * FROM tombstones", "SELECT * FROM payload_uses"):
                assert original._rows(sql) == returned._rows(sql)
            sql = "SELECT name, seq FROM sqlite_sequence WHERE seq ORDER BY 1"
            assert original._rows(sql) == returned._rows(sql)


def test_a_restore_that_fails_leaves_nothing_and_none_overwrites(archive_url, tmp_path):
    shutil.copytree(BACKUP, "newer")
    with closing(sqlite3.connect(max(tmp_path.glob(f"newer/*/{FILE}")))) as db, db:
        db.execute("REPLACE INTO _meta VALUES ('format', '99')")
    assert "upgrade memfold" in run("restore", "newer", "--archive", archive_url, code=1).output
    assert "holds no archive" in run("backup", "out", "--archive", archive_url, code=2).output
    assert "holds no archive" in run("restore", tmp_path, "--archive", archive_url, code=2).output
    assert "are both shard" in run("restore", BACKUP, "newer", "--archive", archive_url, code=2).output
    assert "--archive" in run("restore", BACKUP, code=2).output
    assert PASSWORD not in run("restore", BACKUP, "--archive", archive_url).output
    assert "never overwrites" in run("restore", BACKUP, "--archive", archive_url, code=2).output


def test_a_store_moves_both_ways_and_keeps_its_redis(archive_url, open_memory, model, url, tmp_path):
    def seen(memory):
        memory.sync()
        return memory.session("done").summary(), memory.facts(), [hit.text for hit in memory.recall("ORD-000003")]

    memory = open_memory(model="fake")
    memory.session("done").extend(conversation(5))
    memory.session("done").end()
    memory.remember("The database is on port 5433.")
    odd = [user("a NUL \0 and half of a pair \ud83d"), user("sent with no worker"), user("sent on the way back")]
    memory.session("odd").append(odd[0])
    before = seen(memory)
    memory.worker.stop()
    model.requests.clear()
    memory.session("odd").append(odd[1])

    run("restore", memory.worker.data, "--archive", archive_url)
    memory = open_memory(model="fake", archive=archive_url, data=tmp_path / "cache")
    assert seen(memory) == before
    run("verify", store=url)
    assert "give its URL in --archive" in run("backup", "out", store=url, code=2).output
    run("backup", "while running", "--archive", archive_url, store=url)
    memory.worker.stop()
    memory.session("odd").append(odd[2])

    run("backup", "out", "--archive", archive_url)
    memory = open_memory(model="fake", data=tmp_path / "out")
    assert seen(memory) == before
    assert [event.data for event in memory.session("odd").events()] == odd
    run("verify", store=url)
    assert not model.requests
    assert [
        shard.get("incidents") or [] for shard in json.loads(run("status", "--json", store=url).stdout)["shards"]
    ] == [[], []]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["backup", "model", "retention", "removals", "unarchived"])
def test_a_released_store_is_whole_in_postgres(name, archive_url, tmp_path, client, clock, open_memory, model, url):
    opening = partial(open_memory, archive=archive_url, data=tmp_path / "cache")
    store = Copy(FIRST / name, tmp_path / "data", client, clock, opening)
    run("restore", store.data, "--archive", archive_url)
    store.data = tmp_path / "cache"
    store.open()
    store.assert_whole()
    run("verify", store=url)
    assert model.requests == []
