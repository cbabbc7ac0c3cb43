"""Fixtures and steps for the dashboard's tests. A test file imports the fixtures that it uses."""

import json
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from memfold import Memory
from support import run
from support.serving import CHROMIUM, chromium, serving, settle

expect.set_options(timeout=30_000)

MARKUP = "<img src=x onerror=window.ran=1><script>window.ran=1</script>\"'><svg onload=window.ran=1>&amp;"


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM:
        pytest.skip("no chromium on PATH; on Debian, apt install chromium")
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser):
    """It fails the test on an error in a script, or on anything that the content security policy blocked."""
    with browser.new_context(viewport={"width": 1440, "height": 900}) as context:
        page, faults = context.new_page(), []
        page.on("pageerror", lambda error: faults.append(error.message))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield page
    assert faults == []


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = json.loads(run("demo", "--json", store=tmp_path_factory.mktemp("demo")).stdout)["store"]
    with Memory(folder) as memory, serving(folder) as http:
        yield memory, http


def visit(page, http, name, **values):
    page.goto(f"{http.url}/#{name}?{urlencode(values)}")
    settle(page)


def click(page, selector):
    page.locator(selector).first.click()
    settle(page)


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
