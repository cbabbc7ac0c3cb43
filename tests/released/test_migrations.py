"""The steps that the pinned stores alone do not show. The likenesses are those that release 9c5d73e computes."""

import json
import sqlite3
from contextlib import closing
from functools import partial

import pytest
from support import run, text_of, user
from support.released_stores import Copy

from memfold.engine import times
from memfold.engine.archive import intake
from memfold.engine.archive.sqlite import SqliteArchive
from memfold.engine.events import POLICY, SCOPE_SESSION, Scope
from memfold.migrations import migrate_archive, migrate_tables
from memfold.projections import settings
from released import FIRST, LATEST

DEPOT = Scope("acme", "depot")
FORGET = "memfold.forget_fact"
BROKER, PEANUTS = "fd3d83eee15c7dae", "e08ca1f6849d0154"


@pytest.fixture
def copy(tmp_path, client, clock, open_memory, model):
    return lambda source, **more: Copy(source, tmp_path / "data", client, clock, partial(open_memory, **more))


def archive_of(store):
    return closing(SqliteArchive(store.data / "shard-01" / "archive.db", migrate=migrate_tables))


def logged_lifetimes(archive):
    records = archive.read(archive.scope_id(DEPOT), SCOPE_SESSION)
    found = [record.open().data["lifetimes"] for record in records if record.kind == POLICY]
    return {(each["rule"], each["message"], each["fact"]) for each in found}


@pytest.mark.parametrize("source", [FIRST / "model", LATEST / "retention"], ids=["answered", "kept"])
def test_a_fact_that_was_forgotten_by_its_likeness_stays_forgotten(copy, source, url, model):
    store = copy(source)
    with archive_of(store) as archive:
        intake.ingest(
            archive, [intake.own_event(DEPOT, FORGET, BROKER, store.expected["made"])], settings.parse({}).policy
        )
    memory = store.open()

    facts = " ".join(fact.text for fact in memory.facts(history=True))
    assert "Halvorsen" not in facts and "Lithium" in facts
    assert "Halvorsen" not in memory.briefing(8000).text
    run("verify", store=url)
    assert model.requests == []


def test_an_export_forgets_what_was_said_before_with_that_likeness(memory, url, tmp_path):
    events = [
        ("before", "message", user("I am allergic to peanuts. I live in Tartu.")),
        ("before", "message", {"role": "assistant", "content": "Noted, you are allergic to peanuts."}),
        ("", FORGET, PEANUTS),
        ("after", "message", user("I'm allergic to peanuts.")),
    ]
    rows = [
        {"memfold": 1, "session": session, "id": f"e{n}", "at": f"2026-01-0{n + 1}T09:00Z", "kind": kind, "data": data}
        for n, (session, kind, data) in enumerate(events)
    ]
    (path := tmp_path / "export.jsonl").write_text("\n".join(map(json.dumps, rows)))
    run("import", path, store=url)

    said = {fact.text: [source.session for source in fact.sources] for fact in memory.facts(history=True)}
    assert said == {"I live in Tartu.": ["before"], "I'm allergic to peanuts.": ["after"]}
    assert [hit.text for hit in memory.recall("peanuts") if "peanuts" in hit.text and "I'm" not in hit.text] == []
    assert json.loads(run("import", path, "--json", store=url).stdout)["added"] == 0


@pytest.mark.parametrize("kept_in", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def test_old_rules_and_messages_outlast_the_old_default_lifetimes(copy, kept_in, request, clock):
    if kept_in == "postgres":
        archive_url = request.getfixturevalue("archive_url")
        with pytest.importorskip("psycopg").connect(archive_url) as connection:
            connection.execute((LATEST / "postgres" / "dump.sql").read_text(encoding="utf-8"))
        store = copy(LATEST / "postgres", archive=archive_url)
    else:
        store = copy(LATEST / "model")
    store.expected["settings"].pop("retention_days", None)
    clock.skipped += 800 * times.DAY
    memory = store.open(with_model=False)

    assert any("lithium" in fact.text.lower() for fact in memory.facts())
    assert "lithium" in text_of(memory.session("new").context(8000, peek=True)).lower()
    if kept_in == "sqlite":  # In the other, retention has dropped the messages.
        assert any("Please check" in hit.text for hit in memory.recall("check the driver of ORD-100003"))


@pytest.mark.parametrize(("chosen", "rule"), [({}, None), ({"rule": 365}, 365)])
def test_only_lifetimes_that_were_defaults_are_lifted_in_the_log_and_in_a_rebase(copy, chosen, rule):
    with archive_of(copy(LATEST / "model")) as archive:
        assert logged_lifetimes(archive) == {(365, 90, 90)}
        archive.set_note("rebase", {"seq": 1, "policy": {"lifetimes": {"rule": 365, "message": 30}}})
        migrate_archive(archive, settings.parse({"lifetimes": chosen}).policy)
        assert logged_lifetimes(archive) == {(rule, None, 90)}
        assert archive.note("rebase")["policy"] == {"lifetimes": {"rule": rule, "message": 30}}


@pytest.mark.parametrize("release", [FIRST, LATEST], ids=lambda folder: folder.name)
def test_a_migrated_archive_has_the_tables_of_a_new_one(copy, release, tmp_path):
    def definitions(file):
        with closing(sqlite3.connect(file)) as db:
            found = db.execute("SELECT sql FROM sqlite_schema WHERE tbl_name != '_sqlite_migrations' AND sql NOT NULL")
            return {" ".join(sql.lower().split()) for (sql,) in found}

    store = copy(release / "model")
    with archive_of(store), closing(SqliteArchive(tmp_path / "new.db")):
        assert definitions(store.data / "shard-01" / "archive.db") == definitions(tmp_path / "new.db")


def test_a_step_runs_once(copy):
    with archive_of(copy(LATEST / "model")) as archive:
        migrate_archive(archive, settings.parse({"lifetimes": {"rule": 365}}).policy)
        migrate_archive(archive, settings.parse({}).policy)
        assert logged_lifetimes(archive) == {(365, None, 90)}
