"""Reading other scopes of the tenant with `also`."""

import pytest
from support import run, text_of, user

from memfold import InvalidInput
from memfold.integrations.tools import MemoryTools

ALSO = ["company"]


@pytest.fixture
def company(memory):
    company = memory.scoped("company")
    company.remember("Never promise a delivery date.", "rule")
    company.remember("Refunds take 14 days.", meta={"team": "billing"})
    company.session("wiki").append(user("The warehouse gate code was 7731 on Monday."), id="gate")
    memory.scoped("company", "rival").remember("Refunds take 99 days.")
    memory.session("chat").append(user("Hello there"))
    company.sync()
    return company


@pytest.mark.parametrize("query", [None, "refunds"])
def test_a_context_has_what_holds_there_once_and_within_its_budget(memory, company, query):
    chat = memory.session("chat")
    text = text_of(chat.context(1000, query, also=ALSO))
    assert "Never promise" in text and text.count("14 days") == 1 and "'company'" in text and "99" not in text
    assert "14 days" not in text_of(chat.context(1000))
    chat.extend([user(f"Turn {number} " * 20) for number in range(40)])
    assert all(chat.context(budget, query, also=ALSO).tokens <= budget for budget in (200, 500, 1000))


def test_recall_names_the_scope_and_uses_nothing_up_there(memory, company):
    memory.remember("My refunds go to the blue card.")
    hits = memory.recall("refunds", kind="fact", also=["company", "company", "default", "nowhere"])
    assert sorted((hit.scope, hit.text[:10]) for hit in hits) == [("company", "Refunds ta"), ("default", "My refunds")]
    memory.session("chat").context(query="refunds", also=ALSO)
    assert [fact.last_used_at for fact in company.facts()] == [None, None]
    assert memory.scopes() == ["company", "default"] and [each.id for each in company.sessions()] == ["wiki"]


def test_what_is_erased_there_stops_showing(memory, company):
    chat = memory.session("chat")
    assert "7731" in text_of(chat.context(query="gate code", also=ALSO))
    chat.append(user("Thanks"))
    assert "7731" not in text_of(chat.context())
    assert "7731" in text_of(chat.context(also=ALSO))
    company.forget(session="wiki", event="gate")
    assert "7731" not in text_of(chat.context(also=ALSO))
    company.forget(scope=True)
    assert "14 days" not in text_of(chat.context(also=ALSO))


def test_what_holds_there_needs_no_worker(memory, company):
    memory.worker.stop()
    context = memory.session("chat").context(query="gate code", also=ALSO)
    assert "Never promise" in text_of(context) and context.incomplete == ["recall"]


def test_scopes_on_other_shards(open_memory):
    memory, names = open_memory(shards=4), [f"team-{number}" for number in range(6)]
    for name in names:
        memory.scoped(name).remember(f"The mascot of {name} is a crab.")
    assert {hit.scope for hit in memory.recall("mascot", kind="fact", also=names)} == set(names)
    assert text_of(memory.session("new").context(also=names)).count("is a crab") == 6


@pytest.mark.parametrize("also", ["company", [""], [1], 3, [str(number) for number in range(17)]])
def test_bad_scopes_are_refused(memory, also):
    with pytest.raises(InvalidInput):
        memory.recall("x", also=also)


def test_a_model_reads_only_the_scopes_that_it_was_given(memory, company):
    tools, event = MemoryTools(memory, also=ALSO), {"id": "gate", "session": "wiki", "scope": "company"}
    assert "scope company" in tools.call("recall", {"query": "gate code", "kind": "event"})
    assert "7731" not in tools.call("recall", {"query": "gate code", "until": "2001-01-01"})
    assert "7731" in tools.call("open_event", event)
    assert MemoryTools(memory).call("open_event", event).startswith("Error: ")
    assert MemoryTools(memory).call("recall", {"query": "gate", "also": ALSO}).startswith("Error: ")


def test_the_command_line(memory, company, url):
    assert "scope company" in run("recall", "refunds", "--also", "company", "--store", url).output
    assert "14 days" in run("context", "chat", "--also", "company", "--store", url).output
    run("remember", "The port is 5432", "--meta", "ticket=42", "--meta", "by=ann", "--store", url)
    assert memory.facts()[0].meta == {"ticket": 42, "by": "ann"}
