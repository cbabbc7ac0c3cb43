"""System and developer messages: which count, and where they stand."""

import pytest
from support import assistant, conversation, user

from memfold import BudgetTooSmall, Memory


def system(text, **more):
    return {"role": "system", "content": text, **more}


def developer(text):
    return {"role": "developer", "content": text}


def instructions(context):
    return [each["content"] for each in context.messages if each.get("role") in ("system", "developer")]


RULE, HELLO = system("Never issue refunds."), [user("Hello."), assistant("Hello to you.")]


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ([RULE, system("Be brief."), developer("Use metres.")], ["Never issue refunds.", "Be brief.", "Use metres."]),
        ([RULE, RULE], ["Never issue refunds."]),
        ([RULE, *HELLO, developer("It is 10:00.")], ["Never issue refunds.", "It is 10:00."]),
        ([developer("Use metres."), *HELLO, developer("It is 10:00.")], ["Use metres.", "It is 10:00."]),
        ([RULE, developer("Use metres."), *HELLO, system("A"), system("B")], ["Use metres.", "A", "B"]),
        ([RULE, *HELLO, system("Be brief.", placement="prompt")], ["Never issue refunds.", "Be brief."]),
        ([RULE, *HELLO, system("Be brief.", placement="prompt"), *HELLO, system("New.")], ["New."]),
        ([RULE, system("Long. " * 1000), *HELLO, developer("D")], ["Never issue refunds.", "Long. " * 1000, "D"]),
    ],
)
def test_the_same_instructions_count_at_once_after_a_trim_and_in_the_past(open_memory, url, log, expected):
    memory = open_memory(stream_events=20)
    session = memory.session("s")
    last = session.extend([*log, user("Where is my parcel?")])[-1]
    assert instructions(session.context()) == expected
    later = session.extend(conversation(30))[-1]
    memory.sync()
    with Memory(url, timeout=20) as other:
        fresh = [other.session("s").context(as_of=id) for id in (None, last.id, later.id)]
    for context in (session.context(), *fresh):
        assert instructions(context) == expected and not context.incomplete
        assert not any("placement" in each for each in context.messages)


def test_a_later_developer_message_stays_where_it_stood(memory):
    session, log = memory.session("s"), [RULE, *HELLO, developer("It is 10:00."), user("And now?"), developer("Hurry.")]
    session.extend(log)
    assert session.context().messages == log
    session.pop()
    assert session.context().messages == log[:-1]


@pytest.mark.parametrize("say", [developer, lambda text: system(text, placement="here")])
def test_an_opening_instruction_that_is_said_again_undoes_one_that_came_between(memory, say):
    session = memory.session("s")
    for text in ("Be formal.", "Be formal.", "Be casual.", "Be formal."):
        session.extend([say(text), *HELLO])
    assert instructions(session.context()) == ["Be formal.", "Be casual.", "Be formal."]


def test_a_record_between_opening_instructions_loses_neither(memory):
    session = memory.session("s")
    session.append(RULE)
    session.record("goal", "Find the parcel.")
    session.extend([system("Be brief."), *HELLO])
    assert session.context().system == "Never issue refunds.\n\nBe brief."


def test_taking_back_a_system_message_restores_the_one_that_it_replaced(memory):
    session = memory.session("s")
    session.extend([RULE, *HELLO, system("New.")])
    assert session.context().system == "New."
    session.pop()
    assert session.context().system == "Never issue refunds."


def test_a_context_says_when_older_instructions_had_no_room(memory):
    session = memory.session("s")
    session.extend([RULE, *HELLO, system("Be brief.", placement="prompt")])
    for minute in range(100):
        session.extend([developer(f"It is minute {minute}."), *HELLO])
    context = session.context(500)
    assert context.tokens <= 500 and context.incomplete == ["instructions"]
    found = instructions(context)
    assert found[:2] == ["Never issue refunds.", "Be brief."] and found[-1] == "It is minute 99."
    session.append(developer("Mind this. " * 400))
    with pytest.raises(BudgetTooSmall):
        session.context(500)


def test_a_repeated_reminder_pushes_out_no_other_instruction(memory):
    session = memory.session("s")
    session.extend([*HELLO, developer("Use metres.")])
    session.extend([*HELLO, developer("Be brief.")] * 100)
    context = session.context(500)
    assert "Use metres." in instructions(context) and not context.incomplete
