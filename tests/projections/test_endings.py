"""What has ended or was forgotten is shown nowhere as if it held, whatever comes or goes afterwards."""

import pytest
from support import assistant, conversation, eventually, run, text_of, user
from support.erasure import verify
from support.model import faithful, numbered


def say(memory, id, text, reply="Fine."):
    session = memory.session(id)
    session.extend([user(text), assistant(reply)])
    session.end()
    memory.sync()
    return session


def facts(memory):
    return [fact.text for fact in memory.facts()]


def all_that_is_told(memory, query=None):
    memory.sync()
    return memory.briefing().text + memory.summary().text + text_of(memory.session("new").context(4000, query))


def test_a_withdrawn_rule_leaves_the_goal(memory):
    session = memory.session("s")
    session.append(user("Move the billing database. Never touch the audit tables."))
    session.append(assistant("Understood, I never touch the audit tables in that case."))
    session.extend(conversation(60))
    memory.withdraw(*memory.facts())
    memory.sync()
    text = text_of(session.context(2000))
    assert "Goal: Move the billing database." in text and "audit" not in text


@pytest.mark.parametrize("how", ["lapsed", "evicted"])
def test_what_has_ended_does_not_return_when_its_fact_is_old(open_memory, clock, url, how):
    memory = open_memory(**({"quota": {"facts": 1}} if how == "evicted" else {}))
    say(memory, "a", "We decided to use Heroku for hosting.")
    memory.withdraw(*memory.facts())
    say(memory, "b", "I live in Leeds.")
    say(memory, "c", "I have moved to York.")
    if how == "lapsed":
        clock.skip(140)
        memory.worker.tick()
    else:
        eventually(lambda: memory.stats()["quotas"]["facts"]["used"] == 1)
    told = all_that_is_told(memory)
    assert "York" in told and "Leeds" not in told and "Heroku" not in told
    verify(url)


def finds_the_allergy(request):
    answer = faithful(request)
    for number, role, text in numbered(request):
        if role == "user" and "peanuts" in text and "facts" in answer:
            answer["facts"] = [{"kind": "fact", "text": "User is allergic to peanuts", "event": number, "quote": text}]
    return answer


@pytest.mark.parametrize("name", [None, "m"])
def test_a_forgotten_fact_is_in_no_summary_briefing_or_passage(open_memory, model, url, name):
    model.answer, memory = finds_the_allergy, open_memory(model=name)
    said = "Please plan the spring menu for me. I'm allergic to peanuts."
    session = say(memory, "s", said, "Noted that you are allergic to peanuts. The spring menu has three courses.")
    (fact,) = memory.facts()
    assert len(memory.forget(fact=fact).still_in) == 1
    session.extend(conversation(60))
    told = all_that_is_told(memory, "spring menu peanuts") + session.summary().text + text_of(session.context(1500))
    told += str([hit.text for hit in memory.recall("allergic peanuts spring menu")])
    assert "spring menu" in told and "peanuts" not in told
    verify(url)
    run("export", "--output", "log.jsonl", store=url)
    run("import", "log.jsonl", "--scope", "copy", store=url)
    assert facts(memory.scoped("copy")) == []


@pytest.mark.parametrize("key", [None, "depot"])
def test_erasing_a_version_brings_back_the_one_before_only_if_it_held(memory, url, key):
    first = memory.remember("The depot is in Porto", key=key).id
    second = memory.revise(first, "The depot is in Braga").id
    third = memory.revise(second, "The depot is in Faro").id
    assert memory.forget(fact=second).holding_again == []
    assert facts(memory) == ["The depot is in Faro"]
    oldest = memory.facts(history=True)[0]
    assert memory.forget(fact=third, dry_run=True).holding_again == [oldest.id]
    assert "would hold again" in run("forget", "--fact", third, "--dry-run", store=url).stdout
    memory.forget(fact=third)
    assert facts(memory) == ["The depot is in Porto"]
    verify(url)


@pytest.mark.parametrize("reason", [None, "It was sold"])
@pytest.mark.parametrize("key", [None, "depot"])
def test_erasing_a_withdrawn_version_brings_back_nothing(memory, url, key, reason):
    second = memory.revise(memory.remember("The depot is in Porto", key=key).id, "The depot is in Braga").id
    memory.withdraw(second, reason)
    assert memory.forget(fact=second).holding_again == facts(memory) == []
    verify(url)
    run("export", "--output", "log.jsonl", store=url)
    run("import", "log.jsonl", "--scope", "copy", store=url)
    assert facts(memory.scoped("copy")) == []


@pytest.mark.parametrize("how", ["forget", "clear"])
def test_removing_the_middle_of_three_choices_in_talk_brings_back_nothing(memory, url, how):
    say(memory, "a", "We decided to use Heroku for hosting.")
    middle = say(memory, "b", "We're moving hosting from Heroku to Render.")
    say(memory, "c", "We ditched Render in favour of Fly.")
    memory.forget(session="b") if how == "forget" else middle.clear()
    assert facts(memory) == ["We ditched Render in favour of Fly."]
    verify(url)


def test_a_pop_long_after_a_pinned_fact_was_replaced(memory, clock, url):
    memory.remember("I live in Leeds.", key="home")
    memory.remember("I live in York.", key="home", pinned=True)
    session = memory.session("s")
    session.append(user("I live in Leeds."))
    assert facts(memory) == ["I live in Leeds."]
    clock.skip(300)
    memory.worker.tick()
    session.pop()
    assert [(fact.text, fact.pinned) for fact in memory.facts()] == [("I live in York.", True)]
    verify(url)


def test_retention_lets_an_old_address_go(open_memory, clock, url):
    memory = open_memory(retention_days=30)
    say(memory, "a", "I live in Leeds.")
    say(memory, "b", "I have moved to York.")
    memory.revise(*memory.facts(), "I have moved to York.", pinned=True)

    def stated():
        with memory.worker.shard.main.reading(0) as fold:
            return str(fold.db.run("SELECT text FROM statements").fetchall())

    for days in (40, 760):
        clock.skip(days)
        memory.worker.tick()
        eventually(lambda: not memory.session("a").events())
    eventually(lambda: "Leeds" not in stated())
    assert "Leeds" not in all_that_is_told(memory) and facts(memory) == ["I have moved to York."]
    verify(url)


def test_a_models_verdict_overrules_the_wording(open_memory, model):
    model.answer, memory = faithful, open_memory(model="m")
    say(memory, "a", "I live in Leeds.")
    session = memory.session("b")
    session.append(user("I have moved to York."))
    assert facts(memory) == ["I have moved to York."]
    session.end()
    memory.sync()
    assert facts(memory) == ["I live in Leeds.", "I have moved to York."]


def test_what_may_have_replaced_a_fact_is_recalled_with_it(memory):
    say(memory, "a", "I live in Leeds.")
    say(memory, "b", "I have moved to Upper Poppleton.")
    assert [hit.text for hit in memory.recall("Leeds", limit=2)] == [
        "I have moved to Upper Poppleton.",
        "I live in Leeds.",
    ]
