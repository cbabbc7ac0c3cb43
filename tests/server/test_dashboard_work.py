"""The dashboard's pages on what the agent has worked on and tried, in headless Chromium."""

import pytest
from playwright.sync_api import expect
from support import call, result, user
from support.browser import MARKUP, browser, click, http, page, visit  # noqa: F401

pytestmark = pytest.mark.slow


def test_a_task_lists_its_sessions_and_their_sub_agents_and_leads_to_its_briefing(page, memory, http):
    memory.session("monday", task="pricing").append(user("Compare the vendors' prices."))
    memory.session("monday/alder", parent="monday").append(user("Find the price list of Alder."))
    memory.session("tuesday", task="pricing").append(user("Write up the comparison of prices."))
    memory.session("chat").append(user("What is the weather in Leeds like?"))
    memory.session("later", task=MARKUP).append(user("Rename the invoice module."))
    visit(page, http, "tasks")
    expect(page.locator(".task h2")).to_have_text([MARKUP, "pricing"])
    pricing = page.locator(".task").last
    expect(pricing.locator("> ul > li > .session")).to_have_text(["tuesday", "monday"])
    expect(pricing.locator("li li")).to_contain_text(["Find the price list of Alder."])
    pricing.get_by_role("link", name="Where it stands").click()
    expect(page.locator(".knows pre")).to_have_text(memory.briefing(task="pricing").text)
    assert page.evaluate("window.ran") is None


def test_attempts_show_their_errors_and_what_worked_instead(page, memory, http):
    session = memory.session("s")
    session.extend([call("1", "bash", command="python setup.py"), result("1", "bash: python: command not found")])
    session.extend([call("2", "bash", command="python3 setup.py"), result("2", MARKUP)])
    visit(page, http, "attempts")
    expect(page.locator("tbody .tag")).to_have_text(["works", "failing"])
    page.get_by_label("Outcome").select_option("failed")
    expect(page.locator("tbody .error")).to_have_text(["bash: python: command not found"])
    expect(page.locator("tbody .instead")).to_have_text(["Worked instead: python3 setup.py"])
    click(page, "tbody .line")
    expect(page.locator("dialog")).to_contain_text("command not found")
