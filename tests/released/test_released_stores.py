"""What a release has stored opens whole. When one of these fails, write a migration: the stores stay as they are."""

import json
import shutil
import subprocess
import sys

import pytest
from support import eventually, run, text_of, user
from support.model import bag_of_words
from support.released_stores import Copy

from memfold import Conflict, Memory
from memfold.engine import codec
from released import RELEASE, contents, load

STORES = ("model", "retention", "projection", "removals", "unarchived", "backup")


@pytest.fixture
def copy_of(tmp_path, client, clock, open_memory, model):
    return lambda name: Copy(name, tmp_path / "data", client, clock, open_memory)


@pytest.mark.parametrize("opening", ["as it was", "with no model", "with no views"])
@pytest.mark.parametrize("name", STORES)
def test_a_store_opens_whole_and_stays_whole_through_a_rebuild(copy_of, model, url, name, opening):
    store = copy_of(name)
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
    assert set(model.embedded) & set(store.expected["embedded"]) == set()
    assert opening != "with no model" or model.embedded == []


@pytest.mark.parametrize("name", STORES)
def test_a_store_takes_new_events_and_knows_its_old_ids(copy_of, url, name):
    store = copy_of(name)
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


@pytest.mark.parametrize("name", ["model", "retention", "backup"])
def test_stored_embeddings_still_answer(copy_of, model, name):
    store = copy_of(name)
    fact = "Halvorsen Freight acts as the customs broker for the team"
    assert fact in store.expected["embedded"]
    model.embed = lambda text: bag_of_words(fact if text == "zzyzx" else text)
    memory = store.open()
    eventually(lambda: fact in [hit.text for hit in memory.recall("zzyzx")], 10)
    assert fact not in model.embedded


@pytest.mark.parametrize("name", ["model", "retention"])
def test_a_fact_is_forgotten_by_the_id_that_the_release_gave_it(copy_of, url, name):
    store = copy_of(name)
    memory, remembered = store.open(with_model=False), store.expected["scopes"][0]["remembered"]
    (id,) = [id for id, fact in remembered.items() if "canteen" in fact["text"]]
    memory.forget(fact=id)
    memory.sync()
    assert contents.remembered(memory) == {other: fact for other, fact in remembered.items() if other != id}
    run("verify", store=url)


@pytest.mark.parametrize("name", ["model", "retention"])
def test_a_session_is_forgotten_with_what_the_model_wrote_of_it(copy_of, url, name):
    memory = copy_of(name).open(with_model=False)

    def shown():
        return " ".join(each.text for each in (*memory.facts(history=True), *contents.summaries(memory).values()))

    assert "Halvorsen" in shown()
    memory.forget(session="onboarding")
    memory.sync()
    assert "Halvorsen" not in shown()
    run("verify", store=url)


def test_a_degraded_chunk_can_still_be_retried(copy_of):
    memory = copy_of("model").open()
    assert memory.retry() == 1
    memory.sync()
    assert memory.session("scanner").summary().status == "model"


def test_an_erased_event_is_still_refused(copy_of, url):
    store = copy_of("removals")
    memory, removed = store.open(with_model=False), store.expected["removed"]
    for event in removed["erased events"]:
        memory.session(event["session"]).append(event["data"], id=event["id"])
    memory.sync()
    assert contents.events(memory) == store.expected["scopes"][0]["events"]
    exported = run("export", "--tenant", memory.tenant, "--scope", memory.scope, store=url).stdout
    assert [word for word in removed["erased words"] if word in exported] == []


def test_contexts_are_read_from_released_keys_before_a_worker_starts_and_after(copy_of, url):
    store = copy_of("unarchived")
    expected = store.expected
    with Memory(url, "acme", "depot") as memory:
        for name, released in expected["contexts"].items():
            context = memory.session(name).context(8000, peek=True)  # Its record would be one more event to trim by.
            assert [message for message in context.messages if message in released["messages"]] == released["messages"]
            assert context.lag == released["lag"]
            assert [words for words in expected["work state"].get(name, ()) if words not in text_of(context)] == []
        assert "Is anybody there?" in text_of(memory.scoped("support", "globex").session("first").context())

        store.open()
        for name, released in expected["contexts"].items():
            eventually(lambda name=name: memory.session(name).context(8000).lag == 0, 10)
            assert released["messages"][-1] in memory.session(name).context(8000).messages


def test_no_session_key_keeps_a_released_briefing(copy_of, client):
    """It quotes other sessions, and an erasure of those would not look there."""

    def briefings():
        fronts = [client.hget(key, "front") for key in client.scan_iter("memfold:*:s:*", _type="hash")]
        return [line for front in fronts if front for part in codec.thaw(front, list)[:2] for line in part]

    store = copy_of("unarchived")
    assert briefings()
    store.open()
    eventually(lambda: not briefings(), 10)


def test_appends_join_released_keys_before_a_worker_starts(copy_of, url):
    """An append has Redis's real time, by which the released events are too old to stay in a context."""
    store = copy_of("unarchived")
    with Memory(url, "acme", "depot") as memory:
        fresh = memory.session("fresh")
        assert fresh.append(user("Read the manifest."), id="ask").duplicate
        with pytest.raises(Conflict):
            fresh.append(user("Read something else."), id="ask")
        fresh.append(user("Thank you."), id="thanks")
        assert fresh.context().messages[-1] == user("Thank you.")

        store.open()
        assert [event.id for event in fresh.events()] == ["ask", "call", "manifest", "reply", "thanks"]


def test_a_backup_opens_as_a_folder(tmp_path):
    """The embedded worker has the real clock, so this looks only at what never expires."""
    with Memory(shutil.copytree(RELEASE / "backup" / "data", tmp_path / "copy"), timeout=20) as memory:
        for each in load(RELEASE / "backup" / "expected.json")["scopes"]:
            assert contents.events(memory.scoped(each["scope"], each["tenant"])) == each["events"]


def test_an_export_is_imported_whole(memory, url):
    (expected,) = load(RELEASE / "export" / "expected.json")["scopes"]
    run("import", RELEASE / "export" / "export.jsonl", store=url)
    memory.sync()

    def without_log_times(facts):
        return {id: fact | {"created_at": None} for id, fact in facts.items()}

    def without_positions(sessions):
        return {name: [event | {"position": None} for event in events] for name, events in sessions.items()}

    assert without_positions(contents.events(memory)) == without_positions(expected["events"])
    assert without_log_times(contents.remembered(memory)) == without_log_times(expected["remembered"])
    assert json.loads(run("import", RELEASE / "export" / "export.jsonl", "--json", store=url).stdout)["added"] == 0


def test_a_drift_fixture_opens_and_its_answers_are_replayed(model, tmp_path):
    """Better heuristics are drift, and a new prompt is a request with no answer. Neither is an error."""
    folder = shutil.copytree(RELEASE / "_drift", tmp_path / "case")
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
