"""What the agent knows, and changing it from the dashboard, in headless Chromium."""

from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect
from support import assistant, call, eventually, result, text_of, user
from support.browser import MARKUP, browser, click, confirm, form, http, page, press, visit  # noqa: F401
from support.serving import READ_ONLY, serving, settle

pytestmark = pytest.mark.slow


DOUBTFUL = ["I had a job in Hull once.", "I had a job at a bakery once."]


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
    expect(page.locator(".ended").first).to_contain_text("withdrawn: Undecided again")


def test_a_read_only_token_is_offered_no_change(page, memory, url):
    memory.remember("The database is on port 5433")
    memory.session("s").append(user("The port is open"))
    with serving(url, {memory.tenant: {"token": READ_ONLY, "read_only": True}}) as http:
        visit(page, http, "briefing")
        page.get_by_label("Token").fill(READ_ONLY)
        page.keyboard.press("Enter")
        expect(page.locator(".statement")).to_be_visible()
        changes = page.locator("button:text-matches('^(Add|Revise|Pin|Withdraw|Erase|Strike)')")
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


def test_escape_closes_a_form_and_changes_nothing(page, memory, http):
    memory.remember("The depot opens at six")
    visit(page, http, "facts")
    press(page, "Withdraw")
    expect(form(page)).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.locator("dialog.form")).to_have_count(0)
    assert texts(memory) == ["The depot opens at six"]


def test_a_typo_in_an_upcoming_fact_is_revised_and_its_date_stays(page, memory, http):
    begins = datetime.now(UTC) + timedelta(days=30)
    memory.remember("The rent is 900", key="rent")
    memory.remember("The rnet is 950", key="rent", at=begins)
    visit(page, http, "facts")
    press(page.locator("tr.upcoming"), "Revise")
    form(page).get_by_role("textbox", name="Text").fill("The rent is 950")
    confirm(page, "Save")
    expect(page.locator("tr.upcoming .words")).to_have_text(["The rent is 950"])
    assert (texts(memory), texts(memory, as_of=begins + timedelta(days=1))) == (
        ["The rent is 900"],
        ["The rent is 950"],
    )


def test_on_a_phone_a_fact_and_its_buttons_are_in_sight(page, memory, http):
    memory.remember("The depot in Leeds opens at six on weekdays, and at eight on Saturdays", key="hours")
    page.set_viewport_size({"width": 360, "height": 740})
    visit(page, http, "facts")
    edges = page.locator("tbody :is(.words, button)").evaluate_all(
        "(all) => all.map((x) => x.getBoundingClientRect().right)"
    )
    assert len(edges) == 6 and max(edges) <= 360 == page.evaluate("document.documentElement.scrollWidth")


def test_doubtful_statements_are_confirmed_and_dismissed_with_one_key_each(page, memory, http):
    memory.session("s").extend(map(user, DOUBTFUL))
    assert [(fact.text, fact.uncertain) for fact in memory.facts()] == [(text, True) for text in DOUBTFUL]
    visit(page, http, "briefing")
    listed = page.locator(".doubt")
    listed.first.focus()
    page.keyboard.press("y")
    expect(listed).to_have_count(1)
    expect(listed).to_be_focused()
    page.keyboard.press("n")
    expect(listed).to_have_count(0)
    assert [(fact.text, fact.uncertain) for fact in memory.facts()] == [(DOUBTFUL[1], False)]


def test_a_lapsed_fact_is_confirmed(page, open_memory, url, clock):
    memory = open_memory(lifetimes={"fact": 2 / 86_400})
    memory.remember("The depot opens at six")
    eventually(lambda: not memory.facts())
    memory.worker.stop()
    memory = open_memory()
    with serving(url) as http:
        visit(page, http, "facts")
        press(page.locator("tr.lapsed"), "Confirm")
        confirm(page, "Confirm")
        expect(page.locator("tr.current .words")).to_have_text(["The depot opens at six"])
    assert texts(memory, history=True) == ["The depot opens at six"]


def test_every_line_of_the_briefing_can_be_struck_and_a_rule_in_one_stays(page, memory, http):
    for name in "ab":
        session = memory.session(name, task="pricing")
        session.append(user("Compare the vendors' prices. Never contact a vendor."))
        session.record("todo", {"text": "Check Birch's price"})
        session.extend([call("1", "bash", command="pytest -q"), result("1", "3 passed")])
        session.extend([call("2", "fetch", url="https://alder.example/old"), result("2", "Error: 404 Not Found")])
        session.extend([call("3", "fetch", url="https://cedar.example"), result("3", "Cedar Team: $49 a month")])
        session.append(assistant("Cedar's Team plan costs $49 a month."))
    struck = ["Compare the vendors", "Birch", "pytest -q", "alder.example", "$49"]
    assert all(words in memory.briefing().text for words in struck)
    visit(page, http, "briefing")
    for _ in range(20):
        if not page.locator(".told").count():
            break
        press(page.locator(".told"), "Strike")
        confirm(page, "Strike")
    memory.sync()
    for told in (memory.briefing().text, text_of(memory.session("c", task="pricing").context())):
        assert "Never contact a vendor." in told and [words for words in struck if words in told] == []
