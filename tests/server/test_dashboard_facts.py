"""What the agent knows, and changing and erasing it from the dashboard, in headless Chromium."""

from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect
from support import assistant, user
from support.browser import MARKUP, browser, click, page, visit  # noqa: F401
from support.serving import READ_ONLY, serving, settle

pytestmark = pytest.mark.slow

SECRET = "sk-live-4471abcdEFGH4471abcdEFGH4471"


@pytest.fixture
def http(memory, url):
    with serving(url) as client:
        yield client


def press(where, name):
    where.get_by_role("button", name=name, exact=True).first.click()


def form(page):
    return page.locator("dialog.form").last


def confirm(page, verb):
    press(form(page), verb)
    expect(page.locator("dialog.form")).to_have_count(0)


def erase(page, receipt):
    press(form(page), "Erase")
    expect(form(page).get_by_role("status")).to_contain_text(receipt, timeout=90_000)
    press(form(page), "Close")


def texts(memory, **filters):
    return [fact.text for fact in memory.facts(**filters)]


def test_a_scope_opens_on_its_briefing_with_sources_and_history(page, memory, http):
    memory.session("ticket-42").extend([user("Never deploy on a Friday. Please export the invoices."), assistant("OK")])
    for port in (5432, 5433):
        memory.remember(f"The database is on port {port}", key="db")
    memory.remember(f"Mind {MARKUP}")
    memory.remember("reports/out.csv", kind="artifact")
    visit(page, http, "")
    expect(page.locator("h1")).to_have_text("What the agent knows")
    briefing = memory.briefing()
    assert page.locator(".knows pre").text_content() == briefing.text
    lines = page.locator(".briefing .line:not(.history *) .words").all_inner_texts()
    assert len(lines) == len(briefing.lines) and all(any(x.text in line for line in lines) for x in briefing.lines)
    expect(page.locator(".statement", has_text="5433").locator(".history .replaced")).to_contain_text("5432")
    expect(page.locator(".card", has_text="not in the briefing")).to_contain_text("reports/out.csv")
    expect(page.locator(".words", has_text="5432")).to_have_count(1)
    rule = page.locator(".statement", has_text="Friday")
    expect(rule).to_contain_text("from ticket-42")
    rule.locator(".line").click()
    expect(page.locator("dialog .card > pre")).to_have_text("Never deploy on a Friday. Please export the invoices.")
    assert page.evaluate("window.ran") is None


def test_a_fact_for_a_future_date_leaves_the_present_one_current(page, memory, http):
    memory.remember("The rent is 900", key="rent")
    memory.remember("The rent is 950", key="rent", at=datetime.now(UTC) + timedelta(days=30))
    visit(page, http, "facts")
    present, future = page.locator("tbody tr").all()
    expect(present).to_contain_text("The rent is 900")
    expect(present).to_have_class("current")
    expect(present.locator(".words")).to_have_css("text-decoration-line", "none")
    expect(future.locator(".tag")).to_have_text("upcoming")
    visit(page, http, "briefing")
    expect(page.locator(".statement .words")).to_have_text(["The rent is 900", "The rent is 950"])
    expect(page.locator(".history .upcoming")).to_contain_text("holds from")


def test_a_fact_that_is_erased_elsewhere_goes_and_the_reader_keeps_their_place(page, memory, http):
    for number in range(70):
        memory.remember(f"Depot {number} is open", key=f"depot-{number}")
    visit(page, http, "facts")
    click(page, ".more")
    row = page.locator("tbody tr", has_text="Depot 9 is")
    row.evaluate("row => row.scrollIntoView({block: 'center'})")
    before = row.bounding_box()["y"]
    memory.forget(fact=memory.facts(key="depot-60")[0])
    expect(page.locator("tbody tr")).to_have_count(69)
    assert row.bounding_box()["y"] == pytest.approx(before, abs=2)


@pytest.mark.parametrize("name", ["briefing", "facts"])
def test_a_fact_is_added_revised_pinned_and_withdrawn(page, memory, http, name):
    visit(page, http, name)
    press(page, "Add a fact")
    form(page).get_by_role("textbox", name="Text").fill("x" * 5000)
    form(page).get_by_label("Kind").select_option("decision")
    form(page).get_by_role("textbox", name="Key").fill("db")
    press(form(page), "Add")
    expect(form(page).get_by_role("alert")).to_contain_text("4,000 characters")
    form(page).get_by_role("textbox", name="Text").fill("We use MySQL")
    confirm(page, "Add")
    assert texts(memory, kind="decision", key="db") == ["We use MySQL"]

    press(page, "Revise")
    expect(form(page).get_by_role("textbox", name="Text")).to_have_value("We use MySQL")
    form(page).get_by_role("textbox", name="Text").fill("We use Postgres")
    confirm(page, "Save")
    assert texts(memory, key="db") == ["We use Postgres"]
    expect(page.locator(".replaced").first).to_contain_text("We use MySQL")

    for verb in ("Pin", "Unpin"):
        press(page, verb)
        confirm(page, verb)
        assert [fact.pinned for fact in memory.facts()] == [verb == "Pin"]
        expect(page.locator("[data-role=pinned]")).to_have_count(int(verb == "Pin"))

    press(page, "Withdraw")
    form(page).get_by_label("Reason").fill("Undecided again")
    confirm(page, "Withdraw")
    assert texts(memory) == [] and "We use Postgres" in texts(memory, history=True)
    expect(page.locator(".ended").first).to_contain_text("We use Postgres")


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


def test_a_read_only_token_is_offered_no_change(page, memory, url):
    memory.remember("The database is on port 5433")
    memory.session("s").append(user("The port is open"))
    with serving(url, {memory.tenant: {"token": READ_ONLY, "read_only": True}}) as http:
        visit(page, http, "briefing")
        page.get_by_label("Token").fill(READ_ONLY)
        page.keyboard.press("Enter")
        expect(page.locator(".statement")).to_be_visible()
        changes = page.locator("button:text-matches('^(Add|Revise|Pin|Withdraw|Erase)')")
        for name, values in [("briefing", {}), ("facts", {}), ("sessions", {"session": "s"})]:
            visit(page, http, name, **values)
            click(page, ".line, button:text('Show event')")
            expect(page.locator("dialog .card > pre")).to_be_visible()
            expect(changes).to_have_count(0)
        visit(page, http, "scan")
        page.get_by_label("Text").fill("port")
        page.keyboard.press("Enter")
        settle(page)
        expect(page.locator("tbody tr")).to_have_count(2)
        expect(changes).to_have_count(0)
