"""What holds reaches every context unasked, and leaves it when the user ends it."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from support import conversation, text_of, user

from memfold.projections.reading import extraction
from memfold.projections.reading.extraction import Extracted


def say(memory, id, *texts, **more):
    session = memory.session(id)
    for text in texts:
        session.append(user(text) | more)
    session.end()
    memory.sync()
    return session


def told(memory, budget=4000, **more):
    session = memory.session("new")
    session.append(user("Hello there."))
    memory.sync()
    return text_of(session.context(budget, **more))


def facts(memory):
    return [fact.text for fact in memory.facts()]


@pytest.mark.parametrize("query", [None, "lunch"])
def test_rules_lead_and_facts_follow(memory, query):
    memory.remember("The office is in Leeds")
    memory.remember("Never suggest peanuts", kind="rule")
    memory.sync()
    text = told(memory, query=query)
    assert (
        text.index("## Standing rules") < text.index("peanuts") < text.index("## Current facts") < text.index("Leeds")
    )
    assert text.count("peanuts") == 1


def test_a_rule_stays_in_view_however_long_the_session_grows(memory):
    memory.remember("Never suggest peanuts", kind="rule")
    memory.sync()
    session = memory.session("long")
    for message in conversation(25):
        session.append(message)
        assert "Never suggest peanuts" in text_of(session.context(1500))


def test_a_context_counts_the_rules_that_it_leaves_out(memory):
    for number in range(230):
        memory.remember(f"Never deploy service{number}x to region{number}y", kind="rule")
    memory.sync()
    text = told(memory, 1000)
    left_out = int(re.search(r"\((\d+) more left out", text)[1])
    assert 0 < text.count("- Never deploy") == 230 - left_out


def test_an_ending_reaches_every_reader(memory):
    first = say(memory, "first", "Always attach the timesheet to invoices.")
    first.extend(conversation(30))
    assert "timesheet" in told(memory)
    say(memory, "second", "You no longer need to attach the timesheet to invoices.")
    assert facts(memory) == []
    assert [fact.valid_to is not None for fact in memory.facts(history=True)] == [True]
    for text in (memory.briefing().text, memory.summary().text, text_of(memory.session("new").context(4000))):
        assert "Always attach" not in text
    assert "- Always attach" not in text_of(first.context(1500))
    assert all(hit.kind != "rule" for hit in memory.recall("timesheet"))


def test_erasing_an_ending_brings_back_what_it_ended(memory):
    say(memory, "first", "Always attach the timesheet to invoices.")
    say(memory, "second", "You no longer need to attach the timesheet to invoices.")
    memory.forget(session="second")
    assert facts(memory) == ["Always attach the timesheet to invoices."]


def test_what_is_said_again_after_its_end_holds_again(memory):
    rule = "Always attach the timesheet to invoices."
    say(memory, "s", rule, "You no longer need to attach the timesheet to invoices.", rule)
    assert facts(memory) == [rule]


def test_one_speaker_ends_nothing_of_another(memory):
    say(memory, "s", "Always attach the timesheet to invoices.", name="ana")
    say(memory, "s", "You no longer need to attach the timesheet to invoices.", name="ben")
    assert facts(memory) == ["ana: Always attach the timesheet to invoices."]


def test_talk_does_not_end_what_is_pinned(memory):
    memory.remember("Always attach the timesheet to invoices.", kind="rule", pinned=True)
    say(memory, "s", "You no longer need to attach the timesheet to invoices.")
    assert [(fact.pinned, fact.expires_at) for fact in memory.facts()] == [(True, None)]


def test_a_fact_dated_ahead_is_not_told_yet(memory):
    memory.remember("The office is in Leeds", at=datetime.now(UTC) + timedelta(days=30))
    memory.remember("The printer is on floor two")
    memory.sync()
    text = told(memory)
    assert "printer" in text
    assert "Leeds" not in text


def planned(memory, id, *items):
    session = memory.session(id)
    session.record("plan", list(items))
    memory.sync()
    return session


def test_an_open_todo_holds_after_other_work(memory):
    planned(memory, "first", "Renew the passport", "Book the ferry")
    for number in range(4):
        memory.session(f"other{number}").extend(conversation(10))
    assert "- Renew the passport" in told(memory)
    assert "- Book the ferry" in memory.briefing().text


@pytest.mark.parametrize(
    "finish",
    [
        lambda memory: planned(memory, "first", "Book the ferry"),
        lambda memory: planned(memory, "second", {"text": "Renew the passport", "status": "completed"}),
        lambda memory: say(memory, "second", "I've renewed my passport."),
    ],
    ids=["unlisted", "closed elsewhere", "reported elsewhere"],
)
def test_a_finished_todo_leaves(memory, finish):
    planned(memory, "first", "Renew the passport", "Book the ferry")
    finish(memory)
    for text in (told(memory), memory.briefing().text, memory.summary().text):
        assert "Book the ferry" in text
        assert "Renew the passport" not in text


@pytest.mark.parametrize(
    "text", ["I haven't renewed my passport.", "Have I renewed my passport?", "I've lost my passport."]
)
def test_other_talk_finishes_no_todo(memory, text):
    planned(memory, "first", "Renew the passport")
    say(memory, "second", text)
    assert "- Renew the passport" in told(memory)


def test_erasure_reaches_todos_and_their_finishes(memory):
    planned(memory, "first", "Renew the passport")
    say(memory, "second", "I've renewed my passport.")
    memory.forget(session="second")
    assert "- Renew the passport" in memory.briefing().text
    memory.forget(session="first")
    assert "passport" not in memory.briefing().text


def test_a_replaced_decision_keeps_its_reason(memory):
    say(memory, "first", "We decided to use Heroku for hosting. The reason is that it needs no upkeep.")
    memory.session("first").record("decision", {"text": "Bill yearly", "reason": "fewer invoices"})
    say(memory, "second", "We're moving hosting from Heroku to Render.")
    memory.revise(next(fact for fact in memory.facts() if "yearly" in fact.text), "Bill monthly")
    memory.sync()
    assert facts(memory) == ["We're moving hosting from Heroku to Render.", "Bill monthly"]
    assert [fact.text for fact in memory.facts(history=True) if fact.replaced_by] == [
        "We decided to use Heroku for hosting. The reason is that it needs no upkeep.",
        "Bill yearly (reason: fewer invoices)",
    ]


def test_a_doubtful_change_leads_what_it_may_replace(memory):
    old, new = "Always attach the signed timesheet and travel receipts to client invoices.", "Stop attaching receipts."
    say(memory, "first", old)
    say(memory, "second", new)
    assert [(fact.text, fact.uncertain) for fact in memory.facts()] == [(old, False), (new, True)]
    assert (text := told(memory)).index(new) < text.index(old)


def test_a_doubtful_change_leads_in_the_work_state_too(memory):
    old, new = "Don't touch the billing tables or the audit triggers yet.", "You can touch the triggers now."
    session = say(memory, "s", "Please migrate the orders schema.", old, "Keep the diff small.", new)
    session.extend(conversation(40))
    assert f"- {new} (earlier: {old})" in text_of(session.context(1500))


def test_a_rotated_secret_is_a_new_version_without_a_key(memory):
    for letter in "aba":
        memory.remember(f"The deploy token is ghp_{letter * 4}{'Xk29Lm4Q' * 4}")
    memory.sync()
    assert [(fact.version, fact.valid_to is None) for fact in memory.facts(history=True)] == [
        (1, False),
        (2, False),
        (3, True),
    ]


def test_a_session_has_its_own_todos_once_and_loses_one_finished_elsewhere(memory):
    first = planned(memory, "first", "Renew the passport", "Book the ferry")
    first.extend(conversation(40))
    say(memory, "second", "I've renewed my passport.")
    text = text_of(first.context(1500))
    assert text.index("Open to-dos") < text.index("- Book the ferry")
    assert (text.count("Book the ferry"), text.count("Renew the passport")) == (1, 0)


def test_what_is_vital_comes_first_among_many_rules_and_facts(memory):
    memory.remember("Ana is allergic to penicillin")
    for number in range(120):
        memory.remember(f"Never deploy service{number}x to region{number}y", kind="rule", importance=0.8)
        memory.remember(f"Depot{number}x has {number} docks")
    text = told(memory, 1000)
    assert text.index("penicillin") < text.index("Never deploy")
    assert "Depot77x has 77 docks" in told(memory, 1000, query="How many docks has Depot77x?")


def test_doubtful_words_are_quoted_until_they_are_said_in_another_session(memory, monkeypatch):
    def doubtful(sentences, question):
        return [Extracted((0,), sentences[0], "rule", uncertain=True)] if "mock" in sentences[0] else []

    monkeypatch.setattr(extraction, "extract", doubtful)
    say(memory, "first", "dont mock the db", "dont mock the db")
    assert [(fact.kind, fact.uncertain) for fact in memory.facts()] == [("fact", True)]
    text = memory.briefing().text
    assert re.search(r"Said on [\d-]+: “dont mock the db”", text) and "rules" not in text
    say(memory, "second", "Don't mock the DB.")
    assert [(fact.kind, fact.uncertain) for fact in memory.facts()] == [("rule", False)]
