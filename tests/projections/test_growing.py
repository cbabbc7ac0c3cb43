"""Between two cut points a context only grows at its end, whatever is recalled or changes meanwhile."""

import pytest
from support import assistant, call, conversation, result, run, text_of, user

from memfold import Memory


@pytest.fixture
def memory(memory):
    memory.session("past").append(user("The boiler was serviced by Halvorsen in March."))
    memory.session("other").append(user("The garage code is 4417."))
    memory.remember("Never suggest peanuts", kind="rule")
    memory.sync()
    return memory


def starts(later, earlier):
    return later.messages[: len(earlier.messages)] == earlier.messages


def asked(memory, question="Who serviced the boiler?"):
    session = memory.session("s")
    id = session.append(user(question)).id
    return session, id, session.context(4000, query=question)


def test_what_was_recalled_stays_where_it_was_put_in_every_process(memory, url):
    session, _, first = asked(memory)
    assert "Halvorsen" in first.messages[-2]["content"]
    session.extend([call("1"), result("1", "nothing")])
    step = session.context(4000, query="Who serviced the boiler?")
    assert step.messages == [*first.messages, call("1"), result("1", "nothing")]
    session.extend([assistant("Him."), user("And the garage code?")])
    second = session.context(4000, query="And the garage code?")
    assert starts(second, step) and "4417" in second.messages[-2]["content"]
    with Memory(url) as other:
        assert other.session("s").context(4000).messages == second.messages


def test_another_query_gives_its_own_hits(memory):
    session, _, _ = asked(memory, "Hello")
    for _ in range(12):
        assert "serviced by Halvorsen" in session.context(4000, query="boiler").messages[-2]["content"]
        note = session.context(4000, query="garage").messages[-2]["content"]
        assert "4417" in note


def test_as_of_shows_what_was_really_sent(memory):
    session, id, sent = asked(memory)
    session.extend([assistant("Him."), user("Thanks")])
    memory.remember("Always answer in French", kind="rule")
    assert session.context(4000, as_of=id).messages == sent.messages


def test_erasure_reaches_what_was_recalled(memory):
    session, id, _ = asked(memory)
    session.extend([assistant("Him."), user("Thanks")])
    assert "Halvorsen" in text_of(session.context(4000))
    memory.forget(session="past")
    assert "Halvorsen" not in text_of(session.context(4000)) + text_of(session.context(4000, as_of=id))


def test_a_change_is_added_at_the_end_until_the_next_cut(memory):
    session = memory.session("s")
    session.append(user("Plan a dinner."))
    first = session.context(1500)
    memory.withdraw(memory.facts()[0])
    memory.remember("Always add a dessert", kind="rule")
    memory.sync()
    session.extend([assistant("Soup."), user("And then?")])
    second = session.context(1500)
    assert starts(second, first)
    assert "No longer holds: Never suggest peanuts" in second.messages[-2]["content"]
    assert "Now holds: Always add a dessert" in second.messages[-2]["content"]
    session.extend([assistant("Cake."), user("Good.")])
    assert starts(session.context(1500), second)
    session.extend(conversation(20))
    after_cut = session.context(1500)
    assert "dessert" in after_cut.messages[0]["content"] and "peanuts" not in text_of(after_cut)


def test_looking_logs_nothing(memory, url):
    session = memory.session("s")
    session.append(user("Hello"))
    run("context", "s", "--query", "boiler", store=url)
    assert "recalled" not in session.context(4000).parts


def test_what_is_remembered_with_the_worker_down_reaches_the_context(memory):
    memory.remember("The office is in Leeds", key="office")
    memory.sync()
    memory.worker.stop()
    memory.remember("The office is in York", key="Office")
    memory.remember("Never say that the password is hunter2xyz9", kind="rule")
    session = memory.session("s")
    session.append(user("Hello"))
    text = text_of(session.context(4000))
    assert "peanuts" in text and "York" in text and "Never say" in text
    assert "Leeds" not in text and "hunter2xyz9" not in text
    assert session.context(4000).lag == 1
