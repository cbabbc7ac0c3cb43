"""Finding and erasing from the dashboard, in headless Chromium."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pydantic_ai
import pytest
from playwright.sync_api import expect
from pydantic_ai.models.test import TestModel
from support import assistant, call, result, user
from support.browser import browser, click, confirm, erase, form, http, page, press, visit  # noqa: F401
from support.canary import in_files
from support.model import faithful, numbered
from support.serving import serving

from memfold.integrations.claude_agent_sdk import MemfoldSessionStore
from memfold.integrations.pydantic_ai import MemfoldCapability, load_messages

pytestmark = pytest.mark.slow

SECRET = "sk-live-4471abcdEFGH4471abcdEFGH4471"


def texts(memory, **filters):
    return [fact.text for fact in memory.facts(**filters)]


def wait_for(coroutine):
    """Playwright has an event loop running in this thread."""
    with ThreadPoolExecutor() as pool:
        return pool.submit(asyncio.run, coroutine).result()


def scan(page, http, text):
    visit(page, http, "scan")
    page.get_by_label("Text").fill(text)
    page.keyboard.press("Enter")


def erase_all(page, events):
    expect(page.locator("tbody tr")).to_have_count(events)
    press(page, "Erase all")
    expect(form(page)).to_contain_text(f"{events} events and")
    erase(page, f"Erased {events} events")
    expect(page.locator("main")).to_contain_text("No event holds that text")


def test_erasing_a_fact_first_says_what_goes_and_what_holds_again(page, memory, http):
    for port in (5432, 5433):
        memory.remember(f"The database is on port {port}", key="db")
    visit(page, http, "facts")
    press(page, "Erase")
    expect(form(page)).to_contain_text("1 event and 1 fact will go")
    expect(form(page).locator("li")).to_contain_text(["5433", "5432"])
    confirm(page, "Cancel")
    assert len(memory.facts(history=True)) == 2
    press(page, "Erase")
    erase(page, "Erased 1 event and 1 fact")
    assert texts(memory, history=True) == texts(memory) == ["The database is on port 5432"]
    expect(page.locator("tr.current .words")).to_have_text(["The database is on port 5432"])


def test_an_event_and_a_session_are_erased_after_seeing_what_will_go(page, memory, http):
    session = memory.session("s")
    session.extend([user("Never deploy on a Friday."), assistant("Understood."), user("My PIN is 4471")])
    visit(page, http, "sessions", session="s")
    click(page, "text=Show event")
    press(page.locator("dialog"), "Erase")
    expect(form(page)).to_contain_text("My PIN is 4471")
    assert len(session.events()) == 3
    erase(page, "Erased 1 event")
    assert memory.scan("4471") == [] and len(session.events()) == 2
    expect(page.locator(".step")).to_have_count(2)
    expect(page.locator("main")).not_to_contain_text("4471")

    press(page, "Erase session")
    expect(form(page)).to_contain_text("2 events and 1 fact will go")
    expect(form(page).locator("li")).to_have_text(["Never deploy on a Friday."])
    erase(page, "Erased 2 events and 1 fact")
    assert session.events() == [] and memory.facts() == []
    expect(page.locator("main")).to_contain_text("No events")


def test_a_scan_finds_a_leaked_secret_and_erases_it_everywhere(page, memory, http):
    memory.session("a").extend([user(f"Use the key {SECRET}"), assistant("Will do")])
    memory.session("b").extend([user("Hello"), assistant(f"The key was {SECRET}")])
    memory.session("b").pop()
    memory.remember(f"The billing key is {SECRET}")
    addresses = []
    page.on("request", lambda request: addresses.append(request.url))
    visit(page, http, "scan")
    page.get_by_label("Text").fill(f" {SECRET} ")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(3)
    expect(page.locator("tbody mark")).to_have_text([SECRET] * 3)
    expect(page.locator("tbody")).to_contain_text(f"Use the key {SECRET}")
    press(page.locator("tr", has_text="In the archive only"), "Show")
    expect(page.locator("dialog .card > pre")).to_have_text(f"The key was {SECRET}")
    press(page.locator("dialog"), "Close")
    press(page, "Erase all")
    expect(form(page)).to_contain_text("3 events and 1 fact will go")
    erase(page, "Erased 3 events")
    expect(page.locator("main")).to_contain_text("No event holds that text")
    assert memory.scan(SECRET) == [] and len(memory.session("a").events()) == 1
    assert not any(SECRET in address for address in [*addresses, page.url])


def test_a_secret_that_was_remembered_twice_pinned_said_and_withdrawn_goes_at_once(page, memory, http):
    for _ in range(2):
        memory.remember(said := f"The billing key is {SECRET}")
    memory.revise(fact := memory.facts()[0], said, pinned=True)
    memory.session("chat").extend([user(f"Use the key {SECRET}"), assistant(f"I will use {SECRET}")])
    memory.withdraw(memory.remember("The depot is shut").id, reason=f"See {SECRET}")
    assert fact.id in [each.id for each in memory.facts(history=True)]
    scan(page, http, SECRET)
    erase_all(page, 6)
    assert memory.scan(SECRET) == [] and texts(memory) == [] and texts(memory, history=True) == ["The depot is shut"]


def test_a_match_late_in_an_output_or_in_meta_is_shown_and_the_rest_can_be_read(page, memory, http):
    output = f"{'line of a log ' * 2500}export KEY={SECRET} and then {'more ' * 200}the very end"
    memory.session("a").extend([call("1"), result("1", output)])
    memory.session("b").append(user("Hello"), meta={"auth": SECRET})
    scan(page, http, SECRET)
    expect(page.locator("tbody mark")).to_have_text([SECRET] * 2)
    expect(page.locator("tbody tr")).to_contain_text([f"export KEY={SECRET} and then", f'"auth": "{SECRET}"'])
    for row, words in zip(page.locator("tbody tr").all(), ("export KEY", '"auth"'), strict=True):
        press(row, "Show")
        expect(page.locator("dialog pre", has_text=words).first.locator("mark")).to_be_in_viewport()
        page.keyboard.press("Escape")
    press(page, "Show")
    click(page, "dialog .card > .more")
    expect(page.locator("dialog .card > pre")).to_have_text(output)


def test_a_summary_stays_open_when_its_first_event_is_erased(page, memory, http):
    memory.session("s").extend(map(user, ["Export the March invoices.", "Send the ledger to the auditor."]))
    memory.session("s").end()
    memory.sync()
    week = memory.summary().children[0]
    day = memory.summary("week", week).children[0]
    visit(page, http, "summaries", week=week, day=day, chunk="s#0")
    click(page, ".summary .line:has-text('March')")
    press(page.locator("dialog"), "Erase")
    erase(page, "Erased 1 event")
    expect(page.locator(".summary .words")).to_have_text(["Send the ledger to the auditor."])


def test_what_a_model_made_of_a_text_goes_with_it(page, open_memory, url, model, tmp_path):
    def answer(request):
        cited = [number for number, role, text in numbered(request) if role == "user" and "zq4471" in text]
        fact = {"text": "The user's locker is zq4471", "kind": "fact", "key": "locker", "quote": "locker zq4471"}
        return faithful(request) | ({"facts": [fact | {"event": cited[0]}]} if cited else {})

    memory, model.answer = open_memory(model="m"), answer
    memory.session("s").extend([user("I keep the spare keys in locker zq4471."), assistant("Locker zq4471, noted.")])
    memory.session("s").append(user("Please book the van for Monday."))
    memory.session("s").end()
    memory.sync()
    assert "The user's locker is zq4471" in texts(memory)
    with serving(url) as http:
        scan(page, http, "zq4471")
        erase_all(page, 2)
    memory.sync()
    assert "zq4471" not in str([memory.facts(history=True), memory.summary(), memory.recall("locker")])
    assert not in_files(tmp_path / "data", "zq4471")


def test_the_adapters_own_copies_of_a_message_are_found_and_erased(page, memory, http, tmp_path):
    agent = pydantic_ai.Agent(TestModel(custom_output_text="Done."), capabilities=[MemfoldCapability(memory)])
    wait_for(agent.run(f"Use the key {SECRET}", conversation_id="pydantic"))
    store, key = MemfoldSessionStore(memory), {"project_key": "project", "session_id": str(uuid4())}
    entry = {"type": "user", "uuid": str(uuid4()), "parentUuid": None, "message": user(f"Use the key {SECRET}")}
    wait_for(store.append(key, [entry, {"type": "last-prompt", "lastPrompt": f"Use the key {SECRET}"}]))
    found = memory.scan(SECRET)
    assert {each.session for each in found if each.kind == "original"} == {"pydantic", key["session_id"]}
    scan(page, http, SECRET)
    erase_all(page, len(found))
    kept = [str(load_messages(memory, "pydantic")), json.dumps(wait_for(MemfoldSessionStore(memory).load(key)))]
    assert "Done." in kept[0] and SECRET not in str(kept) and not in_files(tmp_path / "data", SECRET)
