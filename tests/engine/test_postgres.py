"""What only the Postgres archive has. `test_archive.py` has what it shares with SQLite."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest
from msgspec.structs import replace
from support import conversation, eventually, run, user
from support.canary import CANARY, holds, in_files
from support.postgres import PASSWORD, Postgres
from support.processes import Proxy

from memfold import InvalidInput, Memory, StoreError, Unavailable
from memfold.client import doctor
from memfold.engine import codec
from memfold.engine.archive import erasure
from memfold.engine.archive.intake import Arrival, ingest
from memfold.engine.archive.interface import Item
from memfold.engine.archive.ownership import Leases
from memfold.engine.archive.segmented import SegmentedArchive
from memfold.engine.archive.sqlite import SqliteArchive
from memfold.engine.errors import Fenced, WentBack
from memfold.engine.events import Record, Scope
from memfold.engine.settings import Policy

pytest.importorskip("psycopg", reason="the extra `postgres` is not installed")

import psycopg

from memfold.engine.archive.postgres import checks, schema, writer
from memfold.engine.archive.postgres.archive import PostgresArchive
from memfold.engine.archive.postgres.database import CONNECTIONS, Database

SCOPE = Scope("t", "a")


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


def test_a_connection_that_cannot_be_made_fails_with_its_reason(archive_url):
    with closing(Database(archive_url.replace(PASSWORD, "wrong"), timeout=600)) as database:
        for _ in range(2 * CONNECTIONS):
            with pytest.raises(Unavailable, match="password authentication failed"):
                database.rows("SELECT 1")


@pytest.mark.parametrize("password", ["x{}", "a@{}", "{}/b", "1/{}", "{}%zz", "{} b", "a@b/{}", "{}?a=b", "{}#b"])
def test_no_error_holds_the_password(archive_url, password):
    url = archive_url.replace(PASSWORD, password.format(PASSWORD))
    with pytest.raises((InvalidInput, Unavailable)) as raised, closing(Database(url)) as database:
        database.rows("SELECT 1")
    assert PASSWORD not in str(raised.value)
    assert raised.value.__suppress_context__ or not raised.value.__context__


@pytest.fixture
def database(archive_url):
    with closing(Database(archive_url, timeout=2)) as database:
        schema.prepare(database, 1)
        yield database


def log(archive, id):
    ingest(archive, [Arrival(SCOPE, Record(id, "note", codec.pack(id), 1, 1, "s"), b"mark")], Policy())


def logged(archive):
    return [record.id for record in archive.read(archive.scope_id(SCOPE), "s")]


def test_a_former_owner_writes_nothing(database):
    log(former := PostgresArchive(database, 0, 0), "a")
    database.rows("UPDATE memfold.shards SET epoch = 1")
    for write in (lambda: log(former, "b"), lambda: former.drop_scope(1), lambda: former.set_note("note", 1)):
        with pytest.raises(Fenced, match="another owner"):
            write()
    log(owner := PostgresArchive(database, 0, 1), "c")
    assert (logged(owner), owner.note("note")) == (["a", "c"], None)


def test_a_commit_is_synchronous_though_the_server_says_otherwise(archive_url, database):
    database.rows("ALTER TABLE memfold.scopes ADD mode text DEFAULT current_setting('synchronous_commit')")
    with closing(Database(f"{archive_url}?options=-csynchronous_commit%3Doff")) as hasty:
        assert hasty.rows("SHOW synchronous_commit") == [("off",)]
        log(PostgresArchive(hasty, 0, 0), "a")
    assert database.rows("SELECT mode FROM memfold.scopes") == [("on",)]


def test_a_write_holds_up_a_takeover_only_until_its_worker_stands_still(archive_url, database):
    with closing(Database(archive_url, timeout=0.5)) as impatient:
        log(former := PostgresArchive(impatient, 0, 0), "a")
        with pytest.raises(Unavailable), former.writing():
            former.drop_scope(1)
            assert not database.rows("SELECT 1 FROM memfold.shards FOR UPDATE SKIP LOCKED")
            database.rows("UPDATE memfold.shards SET epoch = 1")
    assert logged(PostgresArchive(database, 0, 1)) == ["a"]


def test_a_write_that_stops_half_sent_is_ended_once_its_lease_has_run_out(archive_url, database):
    former, successor = Leases(database, "former", 60), Leases(database, "successor", 60)
    former.renew([0])
    assert former.take(0, 0, 0) == 1
    with closing(psycopg.connect(archive_url, autocommit=True)) as frozen:
        frozen.pgconn.enter_pipeline_mode()  # Until the batch ends, none of the server's timeouts runs.
        frozen.pgconn.send_query_params(b"SELECT memfold.hold(0, 1, 0, 50)", None)
        frozen.pgconn.send_flush_request()
        frozen.pgconn.flush()

        def locked():
            return not database.rows("SELECT 1 FROM memfold.shards FOR UPDATE SKIP LOCKED")

        eventually(locked)
        assert successor.take(0, 1, 0) is None
        time.sleep(0.3)
        assert locked()
        former.leave()
        assert eventually(lambda: successor.take(0, 1, 0), 10) == 2


@pytest.mark.parametrize("cut", ["request", "reply"])
def test_a_commit_that_is_cut_off_happens_once(postgres, archive_url, database, cut):
    with (
        Proxy(postgres.port) as proxy,
        closing(Database(postgres.url(database.name.split("/")[-1], proxy.port))) as far,
    ):
        log(archive := PostgresArchive(far, 0, 0), "a")
        proxy.decide = lambda chunk: cut if b"COMMIT\0" in chunk else None
        with pytest.raises(Unavailable):
            log(archive, "b")
        proxy.decide = lambda chunk: None
        log(archive, "b")
        log(archive, "c")
        assert logged(archive) == logged(fresh := PostgresArchive(database, 0, 0)) == ["a", "b", "c"]
        assert (archive.head, archive.scopes()) == (fresh.head, fresh.scopes())


def test_a_restart_goes_unnoticed_and_going_back_in_time_does_not():
    with Postgres() as server, closing(Database(server.new_database())) as database:
        schema.prepare(database, 1)
        log(archive := PostgresArchive(database, 0, 0), "a")
        server.remember()
        archive.drop_session(1, "s")
        server.go_back()
        with pytest.raises(WentBack):
            log(archive, "b")
        assert logged(PostgresArchive(database, 0, 0)) == ["a"]


def test_an_erasure_leaves_no_row_and_claims_no_file(archive_url, open_memory, database_rows, url, monkeypatch):
    monkeypatch.setattr("memfold.engine.runtime.leaving.SHORTEST_TAIL", 1)
    monkeypatch.setattr("memfold.engine.runtime.owned._LEAVING", 30)  # On a busy machine it would leave no checkpoint.
    memory = open_memory(archive=archive_url)
    memory.session("s").extend([user(f"The code is {CANARY}."), user(f"{CANARY} " * 10_000), *conversation(2)])
    memory.session("kept").extend(conversation(2))
    memory.sync()
    memory.worker.stop()  # It leaves checkpoints.
    memory = open_memory(archive=archive_url)
    assert database_rows() >= {"segments", "payloads", "items"}
    assert memory.forget(session="s").checked == ["archive", "views", "cache", "redis"]
    assert (database_rows(), in_files(memory.worker.data)) == (set(), set())
    assert "dead rows" in run("forget", "--session", "kept", store=url).output


@pytest.fixture
def database_rows(archive_url):
    """Returns the tables in which a row has the canary."""

    def having():
        with closing(Database(archive_url)) as database:
            return {
                table
                for (table,) in database.rows("SELECT tablename::text FROM pg_tables WHERE schemaname = 'memfold'")
                for row in database.rows(f"SELECT * FROM memfold.{table}")
                if any(isinstance(value, bytes) and holds(value) for value in row)
            }

    return having


def test_doctor_accepts_that_neon_runs_with_fsync_off(archive_url):
    def failures(url):
        with closing(Database(url)) as database:
            schema.prepare(database, 1)
            return [each.found for each in doctor.of_database(checks.figures(database)) if each.level == "failure"]

    assert "fsync is off" in failures(archive_url)[0]
    assert failures(f"{archive_url}?options=-cneon.safekeepers%3Dsafekeeper") == []


def test_doctor_examines_the_database(postgres, archive_url, open_memory, url):
    def findings():
        output = run("doctor", "--json", store=url, code=1).stdout
        assert PASSWORD not in output + run("status", "--json", store=url).stdout
        return [(f["level"], f["found"]) for f in json.loads(output)["findings"] if f["check"] == "database"]

    open_memory(archive=archive_url).sync()
    postgres.admin("SELECT pg_create_physical_replication_slot('forgotten', true)")
    try:
        found = [each for each in findings() if "round trips" not in each[1]]
    finally:
        postgres.admin("SELECT pg_drop_replication_slot('forgotten')")
    assert [level for level, _ in found] == ["ok", "failure", "warning"]
    assert all(word in text for word, (_, text) in zip(("Postgres", "fsync", "'forgotten'"), found, strict=True))
    postgres.stop()
    try:
        ((level, text), *_) = findings()
    finally:
        postgres.start()
    assert (level, "is unavailable" in text) == ("failure", True)


def test_a_store_in_a_folder_takes_no_shards_of_a_database(archive_url, monkeypatch):
    monkeypatch.setenv("MEMFOLD_ARCHIVE", archive_url)
    with pytest.raises(InvalidInput, match="keeps its own archive"):
        Memory("folder")


def act(archive, rng):
    """One write of any kind. It draws the same numbers whatever the archive holds."""
    scope, session = Scope("t", rng.choice("abc")), rng.choice(["", "x", "y"])
    id, choice, key, size = archive.scope_id(scope), rng.random(), rng.choice("klm"), rng.choice([5, 1500, 70_000])
    places = [(Scope("t", rng.choice("abc")), rng.choice("xy")) for _ in range(3)]
    payloads = [codec.pack(random.Random(rng.randrange(4)).randbytes(size // 2).hex()) for _ in places]
    ids = [str(rng.randrange(40)) for _ in places]
    if choice < 0.6 or not id:
        drafts = zip(places, ids, payloads, strict=True)
        ingest(archive, [Arrival(to, Record(n, "note", p, 1, 1, name), b"d") for (to, name), n, p in drafts], Policy())
    elif choice < 0.7:
        archive.put("published" if size == 5 else "answers", id, [Item(key, payloads[0], session, seq=size)])
    elif choice < 0.75:
        archive.delete("answers", id, [key])
    elif choice < 0.87 and (marks := archive.known_events(id, session)):
        erasure.erase_events(archive, archive.scope(id), session, marks[::2])
    elif choice < 0.93:
        SegmentedArchive.tidy(archive, thoroughly=True)  # SQLite's own would commit.
    elif choice < 0.98:
        erasure.erase_session(archive, archive.scope(id), session)
    else:
        erasure.erase_scope(archive, archive.scope(id))


def visible(archive, after):
    # Which payloads are shared depends on what is remembered, and so does `stored`.
    found = [archive.head, archive.removals(), [replace(scope, stored=0) for scope in archive.scopes(after)]]
    for name in "abc":
        id = archive.scope_id(Scope("t", name))
        found += [archive.read_scope(id, after, 1000), archive.sessions(id), list(archive.read(id, "x"))]
        found += [archive.get("answers", id, "klm"), archive.items("published", id), archive.session(id, "y")]
    return found


@pytest.mark.parametrize("memory", [30_000, 2**24])
def test_what_the_owner_remembers_is_what_sqlite_would_answer(database, tmp_path, monkeypatch, memory):
    monkeypatch.setattr(writer, "BATCH_BYTES", memory // 10)
    with closing(SqliteArchive(tmp_path / "archive.db", durable=False)) as plain:
        remote = PostgresArchive(database, 0, 0, memory=memory)
        for seed in range(60):
            for archive in (plain, remote):
                with suppress(ZeroDivisionError), archive.writing():
                    rng = random.Random(seed)
                    for _ in range(rng.randint(1, 4)):
                        act(archive, rng)
                    if seed % 7 == 0:
                        raise ZeroDivisionError
            after = max(plain.head - seed % 5 * 4, 0)
            assert visible(remote, after) == visible(plain, after), seed
        assert visible(PostgresArchive(database, 0, 0), 0) == visible(plain, 0)
    tables = ("segments", "payloads", "items WHERE shelf = 'answers'")
    held = sum(database.rows(f"SELECT coalesce(sum(length(data)), 0) FROM memfold.{each}")[0][0] for each in tables)
    assert sum(scope.stored for scope in remote.scopes()) == remote.stored_by_tenant()["t"] == held
