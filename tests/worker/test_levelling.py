"""What stays for ever, and what an idle scope costs."""

import gc
import sqlite3
import tracemalloc
from collections import Counter
from contextlib import closing

import pytest
from support import assistant, call, conversation, eventually, result, text_of, user
from support.erasure import verify

from memfold.engine.events import Scope
from memfold.engine.redis import keys
from memfold.engine.times import DAY
from memfold.projections.facts import table
from memfold.worker import quotas, retention

PERIOD = 30 * DAY


def rows(memory):
    memory.worker.shard.tidy(thoroughly=True)
    found = Counter()
    for path in memory.worker.shard.folder.glob("*.db"):
        with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as db:
            for (name,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall():
                found[name] = db.execute(f"SELECT count(*) FROM {name}").fetchone()[0]
    return found


def send(session, turns=3):
    for number, message in enumerate(conversation(turns)):
        session.append(message, id=f"m{number}")


def look(memory, clock, days):
    """After so many days, as the worker's chore does. Returns how many scopes it looked at."""
    clock.skip(days=days)
    memory.worker.tick()
    memory.sync()
    return retention.Retention()._pass(memory.worker.worker, memory.worker.owned, PERIOD)


def test_once_every_lifetime_is_over_a_session_leaves_six_rows_however_long_it_was(memory, clock, url):
    def live(names):
        for turns, name in enumerate(names, 2):
            send(memory.session(name), turns)
            memory.session(name).end()
        memory.sync()
        for days in (40, 400, 400):
            look(memory, clock, days)
        memory.sync()
        return rows(memory)

    before, after = live("abcde"), live("fghij")
    grown = after - before
    del grown["published"]  # These go by the machine's clock.
    cited = {source.session for source in memory.summary().sources}
    assert after["kept"] <= len(cited) < 5 and after["summaries"] <= 2 * len(cited) + 3  # With a day, week and project.
    del grown["kept"], grown["summaries"]
    assert grown == {"sessions": 5, "segments": 5, "packed_ids": 5, "_states": 10, "work_snapshots": 5}
    verify(url)


@pytest.mark.parametrize("kept_in", ["sqlite", "postgres"])
def test_a_packed_session_takes_no_event_twice_and_can_be_erased_from_and_go_on(
    open_memory, clock, client, url, request, kept_in
):
    memory = open_memory(**{"archive": request.getfixturevalue("archive_url")} if kept_in == "postgres" else {})
    session = memory.session("s")
    send(session)
    memory.sync()
    (owned,) = [each for each in memory.worker.worker.shards if each.shard and each.shard.archive.head]
    archive = owned.shard.archive

    def age():
        clock.skip(days=40)
        owned.shard.tick(clock())
        memory.sync()
        retention.Retention()._pass(memory.worker.worker, owned, PERIOD)
        assert archive.session(archive.scope_id(memory._operations.scope), "s").packed

    def send_again():
        client.delete(*client.keys("*:s:*"))  # As when the session has expired.
        send(session)
        memory.sync()
        assert session.events() == []

    age()
    send_again()
    assert memory.forget(session="s", event="m0").removed["events"] == 1
    age()
    send_again()
    session.append(user("Where is parcel PX-4410?"))
    assert "PX-4410" in text_of(session.context())
    memory.sync()
    age()
    memory.forget(session="s")
    send(session)
    memory.sync()
    assert (session.events(), archive.count("packed_ids", archive.scope_id(memory._operations.scope))) == ([], 0)
    verify(url)


def test_retention_looks_at_an_idle_scope_once_a_period_and_a_new_event_still_goes_in_time(memory, clock):
    send(memory.session("s"))
    memory.sync()
    looks = [look(memory, clock, 10) for _ in range(40)]
    assert looks[:3] == [0, 0, 1] and 6 <= sum(looks[10:]) <= 10

    shard, scope = memory.worker.shard, memory._operations.scope
    shard.log(scope, "memfold.tick", None, clock())
    assert shard.archive.unchecked(clock() + 1, 9) == [shard.archive.scope_id(scope)]


def test_facts_are_counted_again_only_where_there_were_events(open_memory, monkeypatch):
    memory = open_memory(shards=1, quota={"facts": 100})

    def counted():
        return quotas.totals(memory.worker.worker)[1][keys.tenant_tag(memory.tenant)]

    for name in "abc":
        memory.scoped(name).remember("The depot opens at six.")
    eventually(lambda: counted() == 3)
    monkeypatch.setattr(quotas, "HOUR", 10**18)
    memory.scoped("a").remember("Invoices go to the front desk.")
    eventually(lambda: counted() == 4)

    visited, count = set(), table.count_for_quota
    with monkeypatch.context() as patch:
        patch.setattr(table, "counts_by_scope", lambda fold: visited.add("all") or {})
        patch.setattr(table, "count_for_quota", lambda fold: visited.add(fold.scope) or count(fold))
        memory.scoped("b").remember("Parcels are weighed twice.")
        eventually(lambda: counted() == 5)
    assert visited == {Scope(memory.tenant, "b")}
    memory.scoped("a").forget(scope=True)
    memory.scoped("c").remember("Parcels are weighed twice.")
    eventually(lambda: counted() == 4)


def test_no_cache_keeps_a_large_event_alive(memory):
    def turn(text):
        reply = assistant("The Acme plan costs $49 a month.")
        memory.session("s").extend([user(f"Price it. {text}"), call("c"), result("c", f"Acme: $49. {text}"), reply])
        memory.sync()
        memory.worker.shard.tidy()

    turn("")
    tracemalloc.start()
    try:
        turn("depot route " * 25_000)
        turn("")
        gc.collect()
        assert [trace for trace in tracemalloc.take_snapshot().traces if trace.size >= 300_000] == []
    finally:
        tracemalloc.stop()
