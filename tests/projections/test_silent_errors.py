"""Wrong dates, views that are behind and state that has expired must not give a wrong answer in silence."""

import json
import threading
from datetime import UTC, datetime

import pytest
from support import assistant, call, conversation, run, text_of, user
from support.erasure import verify

from memfold import InvalidInput, Memory, Unavailable
from memfold.projections.facts.projection import Facts
from memfold.projections.work_state.projection import progress_of


def plan(id, text):
    return call(id, "todo_write", todos=[{"content": text, "status": "pending"}])


def state_of(memory, session):
    memory.sync()
    shard = memory.worker.shard
    with shard.main.reading(shard.archive.scopes()[0].id) as fold:
        return repr(progress_of(fold, session).state)


@pytest.mark.parametrize("year", [None, 2024], ids=["live", "among past events"])
def test_one_event_dated_2062_freezes_neither_the_latest_request_nor_the_plan(memory, url, year):
    def at(minute):
        return year and datetime(year, 3, 1, 12, minute, tzinfo=UTC)

    session = memory.session("s")
    session.append(user("Please sort out the northern depot for me."), at=at(0))
    session.append(user("Please repaint the loading dock in green."), at="2062-03-01")
    session.append(plan("a", "Buy green paint"), at="2062-03-01")
    session.append(user("Please count the pallets in the yard."), at=at(2))
    session.append(plan("b", "Walk through the yard"), at=at(3))
    for minute in range(4, 40):
        session.append(assistant("Still working on it. " * 20), at=at(minute))
    memory.sync()
    shown = text_of(session.context(900))
    assert "count the pallets" in shown and "Walk through the yard" in shown
    assert "green paint" not in shown
    verify(url)


@pytest.mark.parametrize("year", [1000, 9000])
@pytest.mark.parametrize("timezone", ["Pacific/Kiritimati", "America/Adak"])
def test_the_first_and_last_years_are_folded_and_those_beyond_are_refused(open_memory, url, year, timezone):
    memory = open_memory(timezone=timezone)
    for at in (f"{year}-01-01T00:00Z", f"{year}-12-31T23:59Z"):
        memory.session("s").append(user("Always count the pallets in the yard first."), at=at)
        memory.remember("The port is 5433", key="port", at=at)
    memory.session("s").end()
    memory.sync()
    assert "pallets" in memory.session("s").summary().text
    assert memory.recall("pallets") and memory.facts(history=True)
    assert not any(
        shard.get("dead_letters") for shard in json.loads(run("status", "--json", store=url).stdout)["shards"]
    )
    verify(url)
    with pytest.raises(InvalidInput):
        memory.session("s").append(user("hello"), at=datetime(year + (1 if year > 2000 else -1), 6, 1, tzinfo=UTC))


def test_facts_never_give_a_replaced_value_while_the_view_is_rebuilt(memory, url, monkeypatch):
    memory.remember("The port is 5432", key="port")
    memory.session("s").extend(conversation(2))
    memory.remember("The port is 5433", key="port")
    memory.sync()
    view, reached, gate, apply = memory.worker.shard.main, threading.Event(), threading.Event(), Facts.apply

    def held(self, fold, event):
        if "5433" in str(event.data):
            reached.set()
            gate.wait(20)
        apply(self, fold, event)

    monkeypatch.setattr(Facts, "apply", held)
    with view.locked():
        view.start_again()
        view.step(scope_id := view.archive.scopes()[0].id, limit=3, upto=3)
        assert view.db.value("SELECT text FROM facts WHERE scope_id = ?", scope_id) == "The port is 5432"
    memory.worker.shard.changed()
    try:
        assert reached.wait(20)
        with Memory(url, timeout=0.5) as hasty:
            with pytest.raises(Unavailable):
                hasty.facts()
            assert hasty.session("s").context(query="port").incomplete
    finally:
        gate.set()
    assert [fact.text for fact in memory.facts()] == ["The port is 5433"]


def test_a_context_says_when_it_lacks_its_recall(memory, url):
    memory.remember("The warehouse code is 7741")
    memory.session("s").append(user("Hello there"))
    memory.sync()
    whole = memory.session("s").context(query="warehouse code")
    assert "7741" in text_of(whole) and not whole.incomplete
    memory.worker.stop()
    with Memory(url, timeout=0.5) as hasty:
        assert hasty.session("s").context(query="warehouse code").incomplete
        assert not hasty.session("s").context().incomplete


def test_work_state_lasts_as_long_as_a_session_and_no_longer(memory, clock, url):
    session = memory.session("s")
    session.extend([user("Please sort out the northern depot for me."), plan("a", "Walk through the yard")])
    session.extend([assistant("Still working on it. " * 20)] * 30)
    memory.sync()
    for days, kept in ((20, True), (2, False)):
        clock.skip(days=days)
        memory.worker.tick()
        assert ("Walk through the yard" in state_of(memory, "s")) == kept
        assert ("Walk through the yard" in json.dumps(session.context(900).messages[1:])) <= kept
    assert len(session.events()) == 32
    run("verify", store=url)
