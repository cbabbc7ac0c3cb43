"""What a release has stored opens whole. When one of these fails, write a migration: the stores stay as they are."""

import json
import shutil
import subprocess
import sys
from functools import partial

import pytest
from support import eventually, run, text_of, user
from support.model import bag_of_words
from support.released_stores import Copy

from memfold import Conflict, Memory, Unavailable
from memfold.engine import codec
from released import FIRST, LATEST, RELEASES, contents, load, outcomes


def of_each_release(*names):
    """Those of the first release are left to the slow run."""
    found = [folder / name for folder in (LATEST, FIRST) for name in names if (folder / name).exists()]
    marks = {LATEST: (), FIRST: pytest.mark.slow}
    cases = [pytest.param(each, id=str(each.relative_to(RELEASES)), marks=marks[each.parent]) for each in found]
    return pytest.mark.parametrize("source", cases)


every_store = of_each_release("model", "corrections", "retention", "projection", "removals", "unarchived", "backup")


@pytest.fixture
def store(source, tmp_path, client, clock, open_memory, model):
    return Copy(source, tmp_path / "data", client, clock, open_memory)


@pytest.mark.parametrize("source", [FIRST / "retention", FIRST / "model"], ids=["retention", "model"])
def test_a_store_of_the_first_release_opens_whole(store, model):
    store.open()
    store.assert_whole()
    assert model.requests == []


@pytest.mark.parametrize(
    "opening", ["as it was", *(pytest.param(how, marks=pytest.mark.slow) for how in ("with no model", "with no views"))]
)
@every_store
def test_a_store_opens_whole_and_stays_whole_through_a_rebuild(store, model, url, opening):
    if opening == "with no views":
        for view in store.data.glob("shard-*/view*.db"):
            view.unlink()
    store.open(with_model=opening != "with no model")

    store.assert_whole()
    run("verify", store=url)
    run("rebuild", store=url)
    store.assert_whole()
    run("verify", store=url)

    assert model.requests == []
    assert store.embedded_again(model) == set()
    assert opening != "with no model" or model.embedded == []


@pytest.mark.parametrize("with_model", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_postgres_dump_opens_whole(archive_url, tmp_path, client, clock, open_memory, model, url, with_model):
    with pytest.importorskip("psycopg").connect(archive_url) as connection:
        connection.execute((LATEST / "postgres" / "dump.sql").read_text(encoding="utf-8"))
    store = Copy(LATEST / "postgres", tmp_path / "data", client, clock, partial(open_memory, archive=archive_url))
    store.open(with_model=with_model)

    store.assert_whole()
    run("verify", store=url)
    run("rebuild", store=url)
    store.assert_whole()

    assert model.requests == []
    assert store.embedded_again(model) == set()


@pytest.mark.parametrize("source", [LATEST / "corrections", LATEST / "retention"], ids=["corrections", "retention"])
def test_a_fact_behind_the_horizon_can_still_be_corrected(store, url):
    memory = store.open(with_model=False)
    withdrawn, revised = [fact for fact in memory.facts() if "beeswax" in fact.text or "mezzanine" in fact.text]
    memory.withdraw(withdrawn)
    memory.revise(revised, "The gangway is painted ochre.")
    holding = [fact.text for fact in memory.facts()]
    assert "The gangway is painted ochre." in holding
    assert withdrawn.text not in holding and revised.text not in holding
    run("verify", store=url)


@every_store
def test_a_store_takes_new_events_and_knows_its_old_ids(store, url):
    memory = store.open(with_model=False)
    session, logged = next(iter(store.expected["scopes"][0]["events"].items()))
    old = logged[0]
    if old["kind"] == "message":
        memory.session(session).append(old["data"], id=old["id"])
    else:
        memory.session(session).record(old["kind"], old["data"], id=old["id"])
    memory.session(session).append(user("Where is the forklift?"), id="new")
    memory.sync()

    assert [event.id for event in memory.session(session).events()] == [*(each["id"] for each in logged), "new"]
    assert "forklift" in text_of(memory.session(session).context())
    run("verify", store=url)


@of_each_release("model", "retention", "backup")
def test_stored_embeddings_still_answer(store, model):
    fact = "Halvorsen Freight acts as the customs broker for the team"
    assert fact in store.expected["embedded"]
    model.embed = lambda text: bag_of_words(fact if text == "zzyzx" else text)
    memory = store.open()
    eventually(lambda: fact in [hit.text for hit in memory.recall("zzyzx")], 10)
    assert fact not in model.embedded


@of_each_release("model", "retention")
def test_a_fact_is_forgotten_by_the_id_that_the_release_gave_it(store, url):
    memory, remembered = store.open(with_model=False), store.expected["scopes"][0]["remembered"]
    (id,) = [id for id, fact in remembered.items() if "canteen" in fact["text"]]
    memory.forget(fact=id)
    memory.sync()
    left = contents.remembered(memory, but=outcomes.words(store.expected.get("outcomes", {})))
    assert left == {other: fact for other, fact in remembered.items() if other != id}
    run("verify", store=url)


@of_each_release("model", "retention")
def test_a_session_is_forgotten_with_what_the_model_wrote_of_it(store, url):
    memory = store.open(with_model=False)

    def shown():
        return " ".join(each.text for each in (*memory.facts(history=True), *contents.summaries(memory).values()))

    assert "Halvorsen" in shown()
    memory.forget(session="onboarding")
    memory.sync()
    assert "Halvorsen" not in shown()
    run("verify", store=url)


@of_each_release("model")
def test_a_degraded_chunk_can_still_be_retried(store):
    memory = store.open()
    assert memory.retry() == 1
    memory.sync()
    assert memory.session("scanner").summary().status == "model"


@of_each_release("removals")
def test_an_erased_event_is_still_refused(store, url):
    memory, removed = store.open(with_model=False), store.expected["removed"]
    for event in removed["erased events"]:
        memory.session(event["session"]).append(event["data"], id=event["id"])
    memory.sync()
    assert contents.events(memory) == store.expected["scopes"][0]["events"]
    exported = run("export", "--tenant", memory.tenant, "--scope", memory.scope, store=url).stdout
    assert [word for word in removed["erased words"] if word in exported] == []


@of_each_release("unarchived")
def test_released_digests_are_not_read_and_a_worker_writes_them_anew(store, url):
    expected = store.expected
    with Memory(url, "acme", "depot") as memory:
        for name in expected["work state"]:
            with pytest.raises(Unavailable, match="memfold worker"):
                memory.session(name).context(8000, peek=True)
        assert "Is anybody there?" in text_of(memory.scoped("support", "globex").session("first").context())

        store.open()
        for name, released in expected["contexts"].items():
            context = memory.session(name).context(8000, peek=True)  # Its record would be one more event to trim by.
            assert released["messages"][-1] in context.messages
            system = [each for each in released["messages"] if each.get("role") == "system"]
            assert [each for each in context.messages if each in system] == system
            assert [words for words in expected["work state"].get(name, ()) if words not in text_of(context)] == []


@of_each_release("unarchived")
def test_a_worker_raises_the_format_so_that_released_clients_ask_for_an_upgrade(store, client):
    assert json.loads(client.get("memfold:store"))["format"] == 1
    store.open()
    assert json.loads(client.get("memfold:store"))["format"] == 2
    assert client.keys("*:seen") == []


@pytest.mark.parametrize("source", [FIRST / "unarchived"], ids=["unarchived"])
def test_no_session_key_keeps_a_released_briefing(store, client):
    """It quotes other sessions, and an erasure of those would not look there."""

    def briefings():
        fronts = [client.hget(key, "front") for key in client.scan_iter("memfold:*:s:*", _type="hash")]
        return [line for front in fronts if front for part in codec.thaw(front, list)[:2] for line in part or ()]

    assert briefings()
    store.open()
    eventually(lambda: not briefings(), 10)


@of_each_release("unarchived")
def test_appends_join_released_keys_before_a_worker_starts(store, url):
    """An append has Redis's real time, by which the released events are too old to stay in a context."""
    with Memory(url, "acme", "depot") as memory:
        fresh = memory.session("fresh")
        assert fresh.append(user("Read the manifest."), id="ask").duplicate
        with pytest.raises(Conflict):
            fresh.append(user("Read something else."), id="ask")
        fresh.append(user("Thank you."), id="thanks")

        store.open()
        assert fresh.context().messages[-1] == user("Thank you.")
        assert [event.id for event in fresh.events()] == ["ask", "call", "manifest", "reply", "thanks"]


@of_each_release("backup")
def test_a_backup_opens_as_a_folder(source, tmp_path):
    """The embedded worker has the real clock, so this looks only at what never expires."""
    with Memory(shutil.copytree(source / "data", tmp_path / "copy"), timeout=20) as memory:
        for each in load(source / "expected.json")["scopes"]:
            assert contents.events(memory.scoped(each["scope"], each["tenant"])) == each["events"]


@of_each_release("export")
def test_an_export_is_imported_whole(source, memory, url):
    (expected,) = load(source / "expected.json")["scopes"]
    run("import", source / "export.jsonl", store=url)
    memory.sync()

    def without_log_times(facts):
        return {id: fact | {"created_at": None} for id, fact in facts.items()}

    def without_positions(sessions):
        return {name: [event | {"position": None} for event in events] for name, events in sessions.items()}

    assert without_positions(contents.events(memory)) == without_positions(expected["events"])
    assert without_log_times(contents.remembered(memory)) == without_log_times(expected["remembered"])
    assert json.loads(run("import", source / "export.jsonl", "--json", store=url).stdout)["added"] == 0


@of_each_release("_drift")
def test_a_drift_fixture_opens_and_its_answers_are_replayed(source, model, tmp_path):
    """Better heuristics are drift, and a new prompt is a request with no answer. Neither is an error."""
    folder = shutil.copytree(source, tmp_path / "case")
    command = [sys.executable, "-m", "memfold", "drift", folder, "--json"]
    printed = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert printed.stdout, printed.stderr
    (report,) = json.loads(printed.stdout)["reports"]
    assert (report["error"], model.requests) == ("", [])
    if any(finding["kind"] == "unrecorded" for finding in report["findings"]):
        return
    replayed = {pair["place"]: [line["text"] for line in pair["after"]["lines"]] for pair in report["summaries"]}
    for each in load(folder / "expected.json")["summaries"]:
        for line in each["lines"]:
            assert line["text"] in replayed[f"{each['level']} {each['key']}"]
