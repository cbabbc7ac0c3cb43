"""What only the Postgres archive has. `test_archive.py` has what it shares with SQLite."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from support import eventually
from support.postgres import PASSWORD

from memfold import InvalidInput, StoreError, Unavailable

pytest.importorskip("psycopg", reason="the extra `postgres` is not installed")

from memfold.engine.archive.postgres import schema
from memfold.engine.archive.postgres.database import Database


@pytest.mark.parametrize("pooled", [False, True])
def test_workers_that_start_at_once_make_one_schema(request, archive_url, pooled):
    url = request.getfixturevalue("pgbouncer").before(archive_url) if pooled else archive_url

    def start(_):
        with closing(Database(url)) as database:
            schema.prepare(database, 3)
            return tuple(database.rows("SELECT number, identity FROM memfold.shards ORDER BY 1"))

    with ThreadPoolExecutor(8) as pool:
        (shards,) = set(pool.map(start, range(8)))
    assert [number for number, _ in shards] == [0, 1, 2]


def test_another_count_of_shards_or_a_newer_format_is_refused(archive_url):
    with closing(Database(archive_url)) as database:
        schema.prepare(database, 3)
        with pytest.raises(StoreError, match="set MEMFOLD_SHARDS=3"):
            schema.prepare(database, 4)
        database.rows("INSERT INTO memfold.store VALUES (99)")
        with pytest.raises(StoreError, match="format 99; upgrade memfold"):
            schema.prepare(database, 3)


def test_a_paused_server_is_noticed_and_used_again(postgres, archive_url):
    with closing(Database(archive_url, timeout=0.5)) as database:
        database.rows("SELECT 1")
        with postgres.paused(), pytest.raises(Unavailable, match="no answer"):
            database.rows("SELECT 1")
        time.sleep(0.5)
        assert eventually(lambda: database.rows("SELECT 1")) == [(1,)]


@pytest.mark.parametrize("password", ["x{}", "a@{}", "{}/b", "1/{}", "{}%zz", "{} b", "a@b/{}", "{}?a=b", "{}#b"])
def test_no_error_holds_the_password(archive_url, password):
    with pytest.raises((InvalidInput, Unavailable)) as raised:
        Database(archive_url.replace(PASSWORD, password.format(PASSWORD))).rows("SELECT 1")
    assert PASSWORD not in str(raised.value)
    assert raised.value.__suppress_context__ or not raised.value.__context__
