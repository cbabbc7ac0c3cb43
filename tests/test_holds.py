"""What holds reaches every context unasked, and leaves it when the user ends it."""

import re
from datetime import UTC, datetime, timedelta

import pytest
from support import conversation, text_of, user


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
