"""The contract of `Archive`, for each database that may stand behind it."""

import itertools
import random
import re
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial

import pytest
from support import ROOT

from memfold.engine import batches, codec
from memfold.engine.archive import erasure
from memfold.engine.archive.interface import Incident, Item, KnownEvent, Removal, StoredScope
from memfold.engine.archive.schema import SHELVES
from memfold.engine.archive.sqlite import FILE, SqliteArchive
from memfold.engine.events import END, ERASED, SCOPE_SESSION, TICK, Record, Scope, Source, fingerprint

SCOPE, OTHER = Scope("t", "a"), Scope("u", "b")


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer"])
def open_archive(request, tmp_path):
    """Opens the same archive each time. Behind PgBouncer it may remember next to nothing, so the tables answer."""
    if request.param == "sqlite":
        opening = partial(SqliteArchive, tmp_path / FILE)
    else:
        url = request.getfixturevalue("shared_archive_url")
        if pooled := request.param == "pgbouncer":
            url = request.getfixturevalue("pgbouncer").before(url)
        opening = request.getfixturevalue("open_shard")(url, **{"memory": 0} if pooled else {})
    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(opening()))


_SHARDS = 256
_numbers = itertools.count()


@pytest.fixture(scope="module")
def shared_archive_url(postgres):
    """Each test has a shard of it, so a statement that forgets to name its shard meets the rows of others."""
    url = postgres.new_database()
    yield url
    postgres.drop_database(url)


@pytest.fixture
def open_shard():
    from memfold.engine.archive.postgres import schema
    from memfold.engine.archive.postgres.archive import PostgresArchive
    from memfold.engine.archive.postgres.database import Database

    def opening(url, **options):
        schema.prepare(database := stack.enter_context(closing(Database(url))), _SHARDS)
        return partial(PostgresArchive, database, next(_numbers), 0, **options)

    with ExitStack() as stack:
        yield opening


@pytest.fixture
def archive(open_archive):
    return open_archive()


@pytest.fixture
def scope(archive):
    return archive.scope_id(SCOPE, create=True)


@pytest.fixture
def other(archive, scope):
    return archive.scope_id(OTHER, create=True)


def add(archive, scope, session, ids, data="text", kind="note", time=10):
    records = [Record(id, kind, codec.pack(data), time, 20) for id in ids]
    with archive.writing():
        for record in records:
            record.seq = archive.head = archive.head + 1
        archive.add(scope, session, records, [id.encode() for id in ids])
    return records


def ids(records):
    return [record.id for record in records]


def noise(size, seed=0):
    return random.Random(seed).randbytes(size // 2).hex()


def erased():
    return Record("", ERASED, codec.pack(None), 0, 0)


def test_all_of_it_is_there_after_reopening(archive, scope, open_archive):
    records = add(archive, scope, "s", "ab")
    archive.set_note("note", {"a": [1]})
    archive.close()
    again = open_archive()
    assert (again.identity, again.head, again.note("note")) == (archive.identity, 2, {"a": [1]})
    assert again.note("absent", 7) == 7
    assert list(again.read(scope, "s")) == records
    assert again.size() > 0


def test_a_failed_write_leaves_nothing(archive, scope):
    kept = add(archive, scope, "s", "a")
    before = archive.scope(scope)

    def fail():
        with archive.writing():
            add(archive, scope, "s", "b", noise(100_000))
            assert ids(archive.read(scope, "s")) == ["a", "b"]
            archive.scope_id(OTHER, create=True)
            archive.set_note("note", 1)
            archive.put("answers", scope, [Item("key", b"data")])
            archive.add_removal(Removal(scope, SCOPE, "erased", "s"))
            archive.add_tombstones([b"gone"])
            raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        fail()
    assert (archive.head, archive.scopes(), archive.note("note"), archive.last_removal()) == (1, [before], None, 0)
    assert (archive.count("answers", scope), archive.has_tombstones()) == (0, False)
    assert len(archive.known_events(scope, "s")) == 1
    kept += add(archive, scope, "s", "c")
    assert list(archive.read(scope, "s")) == kept


def test_threads_write_in_turn(archive, scope):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: add(archive, scope, "s", [f"e{number}"]), range(60)))
    assert [(record.position, record.seq) for record in archive.read(scope, "s")] == [(n, n + 1) for n in range(60)]


def test_scopes(archive, scope, other):
    assert (archive.scope_id(SCOPE), archive.scope_id(Scope("t", "absent"))) == (scope, 0)
    assert archive.scope(99) == StoredScope(99, "", "")
    add(archive, other, "s", "a")
    add(archive, scope, "s", "ab")
    add(archive, scope, SCOPE_SESSION, "c", kind=TICK)
    archive.update_scope(scope, policy=b"policy", erasures=2, horizon=1, horizon_time=5, dropped=1, checked=6)
    stored = archive.scope(scope)
    counts = (4, 3, 1, 2, 2 * len(codec.pack("text")), stored.stored)
    assert stored == StoredScope(scope, "t", "a", b"policy", *counts, 2, 1, 5, 1, 6)
    assert [{each.id for each in archive.scopes(after)} for after in (0, 1, 4)] == [{scope, other}, {scope}, set()]
    assert archive.stored_by_tenant() == {"t": stored.stored, "u": archive.scope(other).stored}


def test_sessions(archive, scope, other):
    add(archive, scope, "z", "ab", time=10)
    add(archive, other, "m", "a")
    add(archive, scope, "a", "a")
    add(archive, scope, "z", "c", time=5)
    add(archive, scope, "z", "d", kind=END, time=99)
    found = archive.session(scope, "z")
    assert (found.length, found.events, found.first_time, found.last_time, found.ended) == (4, 3, 5, 10, True)
    add(archive, scope, "z", "e")
    assert not archive.session(scope, "z").ended
    assert archive.session(scope, "m") is None
    assert [each.name for each in archive.sessions(scope)] == ["z", "a"]
    assert [each.name for each in archive.sessions()] == ["z", "m", "a"]


def test_some_sessions_are_spread_over_the_scope(archive, scope):
    with archive.writing():
        for number in range(100):
            add(archive, scope, str(number), "a")
    assert archive.some_sessions(scope, 100) == archive.sessions(scope)
    assert {int(each.name) // 25 for each in archive.some_sessions(scope, 10)} == {0, 1, 2, 3}
    assert 8 <= len(archive.some_sessions(scope, 10)) <= 12


def test_marks_and_finding_by_id(archive, scope):
    records = add(archive, scope, "s", [f"e{number}" for number in range(1200)])
    known = [KnownEvent(fingerprint(record.id), record.id.encode(), record.position) for record in records]
    add(archive, scope, "s", [""], kind=TICK)
    assert archive.known_events(scope, "s") == known
    assert archive.known_events(scope, "s", [each.hash for each in reversed(known)]) == known
    assert archive.known_events(scope, "s", start=1198) == known[1198:]
    assert archive.known_events(scope, "s", []) == archive.known_events(scope, "absent") == []
    sources = [Source("s", "e3"), Source("s", "absent"), Source("absent", "e3")]
    assert archive.positions(scope, sources) == {sources[0]: 3}
    assert [archive.find(scope, source) for source in sources] == [records[3], None, None]
    assert (archive.at(scope, "s", 7), archive.at(scope, "s", 5000)) == (records[7], None)
    archive.drop_known(scope, "s", [known[3].hash])
    assert archive.known_events(scope, "s") == known[:3] + known[4:]


@pytest.mark.parametrize("most", [1, 7, 1000])
@pytest.mark.parametrize("size", [10, 5000, 70_000])
def test_reads_come_in_order_and_in_batches(archive, scope, other, monkeypatch, most, size):
    monkeypatch.setattr(batches, "BATCH_BYTES", 100_000)
    written = []
    for turn in range(30):
        written += add(archive, scope, "st"[turn % 2], [f"{turn}a", f"{turn}b"], noise(size, turn % 20))
        add(archive, other, "s", [f"{turn}.{number}" for number in range(turn)] or "a")
    archive.tidy()
    own = [record for record in written if record.session == "s"]
    assert list(archive.read(scope, "s")) == own
    assert list(archive.read(scope, "s", 3, 17)) == own[3:17]
    assert list(archive.read(scope, "absent")) == []
    found, after = [], 0
    while after < written[-1].seq:
        batch, reached = archive.read_scope(scope, after, most)
        assert batch == [record for record in written if after < record.seq <= reached]
        assert len(batch) <= most
        assert sum(len(record.payload) for record in batch[:-1]) < 100_000
        assert reached > after
        found, after = found + batch, reached
    assert found == written
    assert archive.read_scope(scope, after, most) == ([], after)


def test_a_replaced_event_keeps_its_place_and_times(archive, scope):
    records = add(archive, scope, "s", "abc")
    archive.replace(scope, "s", {1: erased()})
    records[1] = Record("", ERASED, codec.pack(None), 10, 20, "s", 1, 2)
    assert list(archive.read(scope, "s")) == archive.read_scope(scope, 0, 10)[0] == records
    assert archive.find(scope, Source("s", "b")) is None
    for stored in (archive.session(scope, "s"), archive.scope(scope)):
        assert (stored.length, stored.events, stored.bytes) == (3, 2, 2 * len(records[0].payload))


def test_a_repeated_payload_is_stored_once_and_goes_with_its_last_use(archive, scope, other):
    data = noise(100_000)
    for scope_id, session in ((scope, "s"), (scope, "t"), (other, "s")):
        add(archive, scope_id, session, "abc", data)
    assert 40_000 < archive.scope(scope).stored < len(data)
    archive.drop_session(scope, "t")
    archive.replace(scope, "s", {0: erased(), 2: erased()})
    assert archive.at(scope, "s", 1).open().data == data
    archive.replace(scope, "s", {1: erased()})
    assert archive.scope(scope).stored < 1000
    assert [record.open().data for record in archive.read(other, "s")] == [data] * 3
    assert add(archive, scope, "s", "d", data) == list(archive.read(scope, "s", 3))


def test_checkpoints_cost_no_quota_and_go_with_any_removal_in_their_scope(archive, scope, other):
    for each in (scope, other):
        archive.put("checkpoints", each, [Item("piece", b"rows")])
        archive.update_scope(each, bookmarks=b"\x00\xff")
    assert [(each.bookmarks, each.stored) for each in archive.scopes()] == [(b"\x00\xff", 0)] * 2
    erasure.announce(archive, Removal(scope, SCOPE, "retracted", "s"))
    left = [(archive.scope(each).bookmarks, archive.keys("checkpoints", each)) for each in (scope, other)]
    assert left == [(None, []), (b"\x00\xff", ["piece"])]


@pytest.mark.parametrize("shelf", SHELVES)
def test_shelves(archive, scope, other, shelf):
    late, early, loose = Item("a", b"1", "s", 4, 9, "owner", b"x"), Item("b", b"2", "t", 0, 3), Item("c", b"3", seq=5)
    archive.put(shelf, scope, [Item("a", b"replaced")])
    archive.put(shelf, scope, [Item("b", b"replaced"), late, early, loose])
    archive.put(shelf, other, [Item("a", b"theirs")])
    assert archive.get(shelf, scope, ["a", "absent"]) == {"a": late}
    assert (archive.item(shelf, scope, "b"), archive.item(shelf, scope, "absent")) == (early, None)
    assert archive.items(shelf, scope) == [early, loose, late]
    assert archive.items(shelf, scope, since=5) == [loose, late]
    assert [archive.items(shelf, scope, session=name) for name in ("s", "")] == [[late], [loose]]
    assert (archive.keys(shelf, scope), archive.count(shelf, scope)) == (["a", "b", "c"], 3)
    assert sum(archive.count(each, scope) for each in SHELVES) == 3
    archive.delete(shelf, scope, ["a", "b", "c", "absent"])
    assert (archive.count(shelf, scope), archive.scope(scope).stored, archive.count(shelf, other)) == (0, 0, 1)


@pytest.mark.parametrize("whole_scope", [False, True])
def test_what_is_dropped_takes_all_of_its_own_and_nothing_else(archive, scope, other, whole_scope):
    places = [(scope, "s"), (other, "kept"), (other, "s")]
    for scope_id, session in places:
        add(archive, scope_id, session, "ab")
        archive.report(Incident(1, "gap", scope_id, session))
        for shelf in SHELVES:
            archive.put(shelf, scope_id, [Item(session, b"data", session)])
    if whole_scope:
        archive.drop_scope(other)
        assert (archive.scope_id(OTHER), archive.scope(other).name) == (0, "")
        assert archive.scope_id(OTHER, create=True) > other
    else:
        archive.drop_session(other, "s")
        assert (archive.scope(other).sessions, archive.scope(other).events) == (1, 2)
        assert {record.session for record in archive.read_scope(other, 0, 10)[0]} == {"kept"}
    for (scope_id, session), kept in zip(places, (True, not whole_scope, False), strict=True):
        found = [
            archive.session(scope_id, session),
            archive.known_events(scope_id, session),
            archive.at(scope_id, session, 0),
        ]
        found += [archive.item(shelf, scope_id, session) for shelf in SHELVES]
        found.append(Incident(1, "gap", scope_id, session) in archive.incidents())
        assert set(map(bool, found)) == {kept}
    assert archive.wipe()


def test_any_text_survives(archive, open_archive):
    odd = "a\0b 'c' %s \\x00 \N{SNOWMAN}" + noise(8000)
    scope = archive.scope_id(Scope(odd, odd), create=True)
    records = add(archive, scope, odd, [odd], {odd: "half of a pair: \ud83d"})
    archive.put("answers", scope, [item := Item(odd, b"\0", odd, owner=odd)])
    archive.report(incident := Incident(1, "gap", scope, odd, odd))
    archive.set_note("note", odd)
    archive.close()
    again = open_archive()
    assert (again.scope_id(Scope(odd, odd)), again.note("note"), again.incidents()) == (scope, odd, [incident])
    assert list(again.read(scope, odd)) == again.read_scope(scope, 0, 10)[0] == records
    assert again.items("answers", scope, session=odd) == [again.item("answers", scope, odd)] == [item]


def test_tombstones(archive):
    assert not archive.has_tombstones()
    tombstones = [b"%d" % number for number in range(1200)]
    archive.add_tombstones([*tombstones, tombstones[0]])
    assert archive.has_tombstones()
    assert archive.tombstones_among([b"alive", *tombstones]) == set(tombstones)


def test_removals_are_numbered_with_no_gap(archive, scope):
    first, second = Removal(scope, SCOPE, "retracted", "s", 2, [2, 3]), Removal(scope, SCOPE, "erased", None)
    archive.add_removal(first)
    archive.add_removal(second)
    assert (archive.removals(), archive.removals(1)) == ({1: first, 2: second}, {2: second})
    archive.drop_removals(2)
    assert (archive.removals(), archive.last_removal()) == ({}, 2)
    archive.add_removal(first)
    assert archive.removals() == {3: first}


def test_the_newest_incidents_are_kept(archive, scope):
    with archive.writing():
        for time in range(1005):
            archive.report(Incident(time, "gap", scope, "st"[time % 2], "detail"))
    assert [each.time for each in archive.incidents()] == list(range(1004, 4, -1))
    archive.drop_incidents(scope, "s")
    assert {each.session for each in archive.incidents()} == {"t"}


def test_tidying_changes_no_event(archive, scope):
    records = [record for id in "abcdefgh" for record in add(archive, scope, "s", id)]
    before = archive.scope(scope).stored
    archive.tidy(thoroughly=True)
    assert list(archive.read(scope, "s")) == records
    assert archive.scope(scope).stored <= before


def test_only_the_archive_has_sql_for_its_tables(tmp_path):
    SqliteArchive(tmp_path / FILE).close()
    with closing(sqlite3.connect(tmp_path / FILE)) as db:
        tables = [name for (name,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'")]
    own = "|".join(name for name in tables if not name.startswith(("_", "sqlite_")))
    sql = re.compile(rf"\b(FROM|JOIN|INTO|UPDATE|TABLE)\s+\"?({own})\b")
    found = {
        path.parent
        for folder in ("engine", "projections", "replay", "src")
        for path in (ROOT / folder).rglob("*.py")
        if sql.search(path.read_text())
    }
    assert found - {ROOT / "engine/archive/postgres", ROOT / "src/memfold/migrations"} == {ROOT / "engine/archive"}


@pytest.mark.parametrize("change", ["add", "replace", "drop_known", "drop_session"])
def test_a_packed_session_has_the_same_marks_and_is_packed_until_it_changes(archive, scope, open_archive, change):
    add(archive, scope, "s", ["a", "long", "c"])
    add(archive, scope, "t", "a")
    archive.drop_known(scope, "s", [fingerprint("long")])
    add(archive, scope, "s", ["later"])
    before, wanted = archive.known_events(scope, "s"), [fingerprint(id) for id in ("later", "a", "absent")]
    archive.pack(scope, "s")
    archive.close()
    archive = open_archive()
    assert archive.session(scope, "s").packed and archive.count("packed_ids", scope) == 1
    assert (archive.known_events(scope, "s"), archive.known_events(scope, "s", start=2)) == (before, before[1:])
    among = archive.known_among({(scope, "s"): wanted, (scope, "t"): wanted})
    assert among == {(scope, "s"): [before[0], before[2]], (scope, "t"): before[:1]}

    if change == "add":
        add(archive, scope, "s", "z")
        after = [*before, KnownEvent(fingerprint("z"), b"z", 4)]
    elif change == "replace":
        archive.replace(scope, "s", {0: erased()})
        after = before
    elif change == "drop_known":
        archive.drop_known(scope, "s", [fingerprint("a")])
        after = before[1:]
    else:
        archive.drop_session(scope, "s")
        after = []
    assert (archive.known_events(scope, "s"), archive.count("packed_ids", scope)) == (after, 0)
    assert not any(session.packed for session in archive.sessions(scope))


def test_scopes_are_listed_by_when_retention_is_to_look(archive, scope, other):
    archive.update_scope(scope, checked=9)
    archive.update_scope(other, checked=5)
    assert [archive.unchecked(*asked) for asked in ((5, 9), (10, 1), (10, 9))] == [[], [other], [other, scope]]


def test_a_tenants_bytes_are_those_of_its_scopes_and_its_name_goes_with_the_last(archive, scope, other):
    second = archive.scope_id(Scope(SCOPE.tenant, "second"), create=True)
    for scope_id, size in ((scope, 1), (second, 10), (other, 100)):
        archive.put("kept", scope_id, [Item("key", bytes(size), "s")])
    assert (archive.stored_by_tenant(), archive.sessions_on("kept", scope)) == ({"t": 11, "u": 100}, {"s"})
    archive.drop_scope(scope)
    archive.drop_scope(other)
    assert archive.stored_by_tenant() == {"t": 10}
