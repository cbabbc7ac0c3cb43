import json

import pytest
from support import conversation, eventually, run, text_of, user
from support.canary import CANARY, in_files
from support.erasure import MODELS, SECRET, fill, quoting, traces, verify

from memfold import NotFound, Projection
from memfold.engine import times
from memfold.engine.model import answers
from memfold.worker import retention


class Tally(Projection):
    name = "tally"
    schema = "CREATE TABLE said (scope_id INTEGER, seq INTEGER, text TEXT)"

    def apply(self, fold, event):
        if event.message.role == "user":
            fold.db.run("INSERT INTO said VALUES (?, ?, ?)", (fold.scope_id, event.seq, event.message.text))


def age(memory, clock):
    clock.skip(days=40)
    memory.worker.tick()
    memory.sync()
    eventually(lambda: not answers.waiting(memory.worker.shard))
    drop(memory, clock() - 30 * times.DAY, clock())


def drop(memory, cutoff, now):
    (owned,) = [owned for owned in memory.worker.worker.shards if owned.shard]
    scope_id = owned.shard.archive.scope_id(memory._operations.scope)
    retention.drop(memory.worker.worker, owned, scope_id, now, now - cutoff)


def test_old_events_go_and_what_was_learnt_stays(open_memory, clock, url, client):
    memory = open_memory(retention_days=30, lifetimes={"session": 60}, projections=[f"{__name__}:Tally"])
    session = memory.session("s")
    session.append({"role": "system", "content": "You route parcels."})
    session.append(user("Find out why parcel PX-4410 is stuck in customs. Always answer in French."), id="goal")
    session.extend(conversation(30))
    session.end()
    memory.sync()
    before, facts, size = memory.summary().text, memory.facts(), memory.stats()["event_bytes"]
    assert memory.stats()["horizon"] is None
    clock.skip(days=40)
    eventually(lambda: memory.stats()["horizon"])

    assert [event.data["role"] for event in session.events()] == ["system"]
    assert memory.stats()["event_bytes"] < size / 100
    assert (memory.summary().text, memory.facts()) == (before, facts)
    assert {hit.kind for hit in memory.recall("PX-4410 customs")} == {"summary"}
    with pytest.raises(NotFound):
        session.event("goal")
    assert "121 events dropped" in run("status", store=url).stdout
    verify(url)
    run("rebuild", store=url)
    assert memory.summary().text == before
    with memory.worker.shard.live.views["view-tally"].reading(0) as fold:
        assert fold.db.value("SELECT count(*) FROM said") == 31
    client.delete(*client.keys("*:s:*"))  # As when the session has expired.
    session.append(user("Find out why parcel PX-4410 is stuck in customs. Always answer in French."), id="goal")
    memory.sync()
    assert len(session.events()) == 1
    assert all(words in text_of(session.context()) for words in ("You route parcels.", "PX-4410"))
    assert memory.sessions()[0].ended


def test_young_events_and_those_the_model_has_not_done_stay(open_memory, model, clock, url):
    model.script = [{"wrong": "form"}] * 2
    memory = open_memory(model="fake", stream_max_age=0.001)
    for name in ("degraded", "done"):
        memory.session(name).extend(conversation(2))
        memory.session(name).end()
        memory.sync()
    memory.session("open").extend(conversation(2))
    memory.sync()
    cutoff = times.now()
    memory.session("young").extend(conversation(2))
    memory.session("young").end()
    memory.sync()
    drop(memory, cutoff, times.now())
    assert {s.id: s.events for s in memory.sessions()} == {"degraded": 8, "done": 0, "open": 8, "young": 8}
    verify(url)
    assert memory.retry() == 1
    memory.sync()
    age(memory, clock)
    assert {s.events for s in memory.sessions()} == {0}
    verify(url)


@pytest.mark.parametrize("settings", [{}, MODELS], ids=["extractive", "model"])
@pytest.mark.parametrize(
    "target", [{"session": "secret", "event": "canary"}, {"session": "secret"}, {"scope": True}], ids=lambda t: [*t][-1]
)
def test_erasure_reaches_into_the_snapshot(open_memory, model, clock, client, url, settings, target):
    model.answer = quoting
    memory = open_memory(**settings, projections=[f"{__name__}:Tally"])
    fill(memory)
    memory.remember("The depot opens at six.")
    age(memory, clock)
    memory.session("later").append(user("What is left to do?"))
    memory.sync()
    assert {"archive.db:snapshots", "views.db:summaries"} <= traces(memory, client)
    assert "archive.db:segments" not in traces(memory, client)

    memory.forget(**target)

    memory.sync()
    assert not traces(memory, client)
    verify(url)
    if "session" in target:
        assert {source.session for source in memory.summary().sources} >= {"before", "after"}
        assert [fact.text for fact in memory.facts()] == ["The depot opens at six."]
        memory.session("secret").extend(conversation(1))
        memory.sync()
        assert "ORD-" in text_of(memory.session("secret").context())
        verify(url)


def test_a_fact_is_erased_from_the_snapshot_and_its_earlier_value_holds_again(memory, clock, client, url):
    fill(memory, [])
    memory.remember("Invoices go to the front desk.", key="mailbox")
    memory.remember(SECRET, key="mailbox")
    age(memory, clock)
    memory.forget(fact=memory.facts(key="mailbox")[0])
    assert not traces(memory, client)
    assert [fact.text for fact in memory.facts(key="mailbox")] == ["Invoices go to the front desk."]
    verify(url)


def test_erasing_a_young_event_leaves_the_snapshot_whole(memory, clock, url):
    fill(memory, [])
    age(memory, clock)
    before = memory.summary("day", on=times.moment(times.now())).text
    memory.session("secret").append(user(SECRET), id="canary")
    memory.forget(session="secret", event="canary")
    assert not in_files(memory.worker.data)
    assert memory.summary("day", on=times.moment(times.now())).text == before
    verify(url)


def test_clearing_a_session_clears_what_the_snapshot_has_of_it(open_memory, clock, url):
    memory = open_memory(lifetimes={"session": 60})
    fill(memory)
    age(memory, clock)
    assert CANARY in text_of(memory.session("secret").context())
    memory.session("secret").clear()
    assert CANARY not in text_of(memory.session("secret").context()) + json.dumps(memory.summary().text)
    verify(url)
