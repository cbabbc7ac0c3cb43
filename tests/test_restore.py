"""Moving a store into Postgres and out of it."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from released import RELEASE
from support import ROOT, run
from support.postgres import PASSWORD

from memfold.engine.archive.schema import SHELVES
from memfold.engine.archive.sqlite import FILE, SqliteArchive

pytest.importorskip("psycopg", reason="the extra `postgres` is not installed")

from memfold.engine.archive.postgres.archive import PostgresArchive
from memfold.engine.archive.postgres.database import Database

BACKUP = RELEASE / "backup" / "data"


def everything(archive):
    found = [archive.identity, archive.head, archive.scopes(), archive.sessions(), archive.incidents()]
    found += [archive.removals(), archive.last_removal(), archive.any_buried(), archive.note("upgrading")]
    for session in archive.sessions():
        found += [list(archive.read(session.scope_id, session.name)), archive.marks(session.scope_id, session.name)]
    return found + [archive.items(shelf, scope.id) for scope in archive.scopes() for shelf in SHELVES]


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "source", [BACKUP, RELEASE / "removals/data", RELEASE / "retention/data", ROOT / "fixtures/store-1"]
)
def test_every_row_goes_in_and_comes_out(source, archive_url, pgbouncer, tmp_path):
    url, before = pgbouncer.before(archive_url), files(shutil.copytree(source, tmp_path / "in"))
    loaded = json.loads(run("restore", "in", "--archive", url, "--json").stdout)
    assert before.items() <= files(tmp_path / "in").items()
    assert json.loads(run("backup", "out", "--archive", url, "--json").stdout)["events"] == loaded["events"] > 0
    assert {file.name for file in tmp_path.glob("out/*/*")} == {FILE}
    for file in tmp_path.glob(f"in/*/{FILE}"):
        with (
            closing(SqliteArchive(file)) as original,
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
