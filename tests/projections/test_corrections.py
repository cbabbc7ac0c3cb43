"""Pinning, revising and withdrawing facts, and the briefing, through each door."""

import asyncio
import json
import re

import pytest
from support import run, user
from support.serving import serving

from memfold import AsyncMemory, InvalidInput, Memory, NotFound
from memfold.integrations.tools import MemoryTools

OLD, NEW, RULE = "The depot is in Porto", "The depot is in Braga", "Never suggest peanuts"


def texts(memory, **options):
    return [fact.text for fact in memory.facts(**options)]


@pytest.mark.parametrize("key", [None, "depot"])
def test_a_revision_keeps_all_but_the_text(memory, key):
    memory.revise(memory.remember(OLD, "decision", key, 0.9, pinned=True).id, NEW)
    (fact,) = memory.facts()
    assert (fact.text, fact.kind, fact.key, fact.importance) == (NEW, "decision", key, 0.9)
    assert fact.pinned and fact.expires_at is None
    assert texts(memory, history=True) == [OLD, NEW]


def test_a_revision_can_change_only_the_pin(memory):
    memory.remember(OLD)
    for pinned in (True, False):
        memory.revise(memory.facts()[0], OLD, pinned=pinned)
        assert [fact.pinned for fact in memory.facts()] == [pinned]


def test_a_withdrawal_does_not_bring_back_what_was_replaced(memory):
    memory.remember(OLD, key="depot")
    memory.withdraw(memory.remember(NEW, key="depot").id, "It was sold")
    assert texts(memory) == []
    assert texts(memory, history=True) == [OLD, NEW]
    assert "depot" not in memory.briefing().text
    assert [match.kind for match in memory.scan("It was sold")] == ["withdraw"]


def test_a_rule_from_a_conversation_can_be_withdrawn(memory):
    memory.session("s").append(user("From now on, never suggest peanuts."))
    memory.withdraw(*memory.facts())
    assert texts(memory) == []


def test_a_correction_that_cannot_be_made_says_why(memory):
    first = memory.remember(OLD).id
    with pytest.raises(NotFound, match="no fact 'nope'"):
        memory.withdraw("nope")
    with pytest.raises(InvalidInput, match="a fact must be text"):
        memory.revise(first, " ")
    with pytest.raises(InvalidInput, match="pinned must be"):
        memory.remember(OLD, pinned="no")
    memory.revise(first, NEW)
    with pytest.raises(InvalidInput, match="already ended"):
        memory.revise(first, "The depot is in Faro")


def test_a_briefing_fits_by_the_callers_counter(memory, url):
    for number in range(30):
        memory.remember(f"Never ship on route {number}", "rule")
    with Memory(url, count_tokens=len, timeout=20) as strict:
        assert 0 < len(strict.briefing(400).text) <= 400


def test_asyncio(memory, url):
    async def correct():
        async with AsyncMemory(url, timeout=20) as shared:
            await shared.revise((await shared.remember(OLD)).id, NEW)
            await shared.withdraw((await shared.remember(RULE, "rule")).id)
            return (await shared.briefing()).text

    told = asyncio.run(correct())
    assert NEW in told and OLD not in told and RULE not in told


def test_the_command_line(memory, url):
    run("remember", OLD, "--pinned", store=url)
    run("revise", memory.facts()[0].id, NEW, store=url)
    assert f"{NEW}  (pinned)" in run("facts", store=url).stdout
    assert NEW in run("briefing", store=url).stdout
    run("withdraw", memory.facts()[0].id, "--reason", "Sold", store=url)
    assert json.loads(run("facts", "--json", store=url).stdout) == []
    assert "no fact 'nope'" in run("withdraw", "nope", store=url, code=1).stderr


def test_http(memory, url):
    with serving(url) as http:
        first = http.post("/v1/remember", json={"text": OLD, "pinned": True}).json()
        second = http.post("/v1/revise", json={"fact": first["id"], "text": NEW}).json()
        assert [(fact["text"], fact["pinned"]) for fact in http.get("/v1/facts").json()] == [(NEW, True)]
        assert NEW in http.get("/v1/briefing", params={"budget": 500}).json()["text"]
        assert http.post("/v1/withdraw", json={"fact": second["id"]}).status_code == 200
        assert http.post("/v1/withdraw", json={"fact": "nope"}).status_code == 404
    assert texts(memory) == []


def test_an_agent_corrects_what_it_recalls(memory):
    tools = MemoryTools(memory)

    def recalled(word):
        return re.search(r"\(fact (\w+)\)", tools.call("recall", {"query": word}))[1]

    tools.call("remember", {"text": OLD, "pinned": True})
    assert "Revised." in tools.call("revise", {"fact": recalled("Porto"), "text": NEW})
    assert NEW in tools.call("briefing") and memory.facts()[0].pinned
    assert "Withdrawn." in tools.call("withdraw", {"fact": recalled("Braga")})
    assert texts(memory) == []
    assert tools.call("withdraw", {"fact": "nope"}).startswith("Error: there is no fact")


def test_corrections_survive_export_and_import(memory, url):
    memory.revise(memory.remember(OLD, pinned=True).id, NEW)
    memory.withdraw(memory.remember(RULE, "rule").id)
    run("export", "--output", "log.jsonl", store=url)
    run("import", "log.jsonl", "--scope", "copy", store=url)
    copy = memory.scoped("copy")
    assert [(fact.text, fact.pinned) for fact in copy.facts()] == [(NEW, True)]
    assert texts(copy, history=True) == [OLD, NEW, RULE]
