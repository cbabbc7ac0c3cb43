"""The dashboard in headless Chromium: on the demo's data, on an empty store, and on events full of markup."""

import json
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect
from support import assistant, call, conversation, result, user
from support.browser import MARKUP, browser, click, demo, page, visit  # noqa: F401
from support.serving import TOKENS, serving, settle

from memfold.demo_log import story


@pytest.mark.slow
def test_health_shows_the_stores_own_figures_and_loads_nothing_from_elsewhere(page, demo):
    (memory, http), asked = demo, []
    page.on("request", lambda request: asked.append(request.url))
    visit(page, http, "health")
    stats = memory.stats(history=True)
    expect(page.locator(".tiles")).to_contain_text(f"{stats['events']:,} events")
    expect(page.locator(".quotas .meter")).to_have_count(len(stats["quotas"]))
    for title in ("Lag", "Tokens saved", "Model spend"):
        expect(page.get_by_role("img", name=title)).to_be_visible()
    lines = page.get_by_role("img", name="Redis and history").locator("polyline").all()
    history, redis = ([float(p.split(",")[1]) for p in line.get_attribute("points").split()] for line in lines)
    assert len(history) > 10 and history == sorted(history, reverse=True) and history[-1] < redis[-1]
    assert asked and all(each.startswith(f"{http.url}/") for each in asked)


@pytest.mark.slow
def test_health_shows_what_the_model_cost_and_a_quota_that_is_nearly_used(page, open_memory, url, model, clock):
    memory = open_memory(model="mock", input_price=300, output_price=1500, quota={"facts": 50})
    for run_number in range(4):
        clock.skip(hours=0.01 if run_number < 3 else 0.2)
        memory.session(f"run-{run_number}").extend(conversation(5, run_number))
        memory.session(f"run-{run_number}").end()
        memory.sync()
        stats = memory.stats()
    for number in range(stats["quotas"]["facts"]["used"], 45):
        memory.remember(f"Depot {number} is open", key=str(number))
    memory.sync()
    with serving(url) as http:
        visit(page, http, "health")
    assert stats["cost_today"] > 0.1
    expect(page.locator(".tiles")).to_contain_text(f"${stats['cost_today']:.2f}")
    expect(page.locator(".quotas > div", has=page.locator(".near"))).to_contain_text("45 of 50")
    expect(page.get_by_role("img", name="Model spend").locator(".break").first).to_be_attached()


@pytest.mark.slow
def test_the_tree_leads_from_the_project_to_a_lines_source_event(page, demo):
    memory, http = demo
    visit(page, http, "summaries")
    for depth in (2, 3, 4):
        click(page, ".tree" + " ul" * depth + " a")
    day = memory.summary("week", memory.summary().children[-1]).children[-1]
    line = memory.summary("chunk", memory.summary("day", day).children[0]).lines[0]
    click(page, ".summary .line")
    expect(page.locator("dialog blockquote")).to_have_text(line.text)
    event = memory.event(line.sources[0])
    click(page, "dialog summary")
    assert json.loads(page.locator("dialog pre.code").first.inner_text()) == {"id": event.id, "data": event.data}
    click(page, "dialog a")
    expect(page.locator(".step[aria-current=true] span").first).to_have_text(f"{event.position + 1:,}")
    expect(page.locator(".step[aria-current=true]")).to_be_in_viewport()


@pytest.mark.slow
def test_picking_a_step_shows_its_context_and_what_took_the_budget(page, demo):
    memory, http = demo
    session = memory.session(story.SESSION)

    def shows(position, budget):
        settle(page)
        expect(page.locator(".timeline h2")).to_have_text(f"Context after step {position + 1:,}")
        context = session.context(budget, as_of=session.events(start=position, limit=1)[0].id)
        expect(page.locator(".context .figure")).to_have_text(f"{context.tokens:,}")
        expect(page.locator(".context .message")).to_have_count(len(context.messages))
        parts = {name: page.locator(f".key.part-{name} b").inner_text() for name, n in context.parts.items() if n}
        assert parts == {name: f"{n:,}" for name, n in context.parts.items() if n}

    visit(page, http, "sessions")
    page.get_by_role("link", name=story.SESSION, exact=True).click()
    shows(session.events(1)[0].position, 2000)  # What the demo's agent asked for.
    page.get_by_label("Budget").fill("4000")
    page.keyboard.press("Enter")
    shows(session.events(1)[0].position, 4000)
    page.get_by_label("Step", exact=True).fill("300")
    shows(300, 4000)
    page.locator(".step").first.click()
    shows(250, 4000)
    page.keyboard.press("ArrowUp")
    shows(249, 4000)
    page.get_by_label("Budget").fill("1000")
    page.keyboard.press("Enter")
    shows(249, 1000)
    page.reload()
    shows(249, 1000)
    page.get_by_label("Budget").fill("5")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("budget")


@pytest.mark.slow
def test_facts_show_their_history_and_expiry_and_search_finds_the_current_one(page, demo):
    memory, http = demo
    *_, old, new = memory.facts(key=story.KEY, history=True)
    visit(page, http, "facts")
    page.get_by_label("Filter").fill(story.KEY)
    expect(page.locator("tbody tr").first).to_contain_text(new.text)
    expect(page.locator("tbody tr").first.locator(".expiry")).to_contain_text(str(new.expires_at.year))
    expect(page.locator("tr.replaced").first).to_contain_text(old.text)
    visit(page, http, "search")
    page.get_by_role("searchbox").fill(story.QUESTION)
    page.keyboard.press("Enter")
    expect(page.locator(".hits .words").first).to_have_text(new.text)


@pytest.mark.slow
def test_an_empty_store_says_so_on_every_page(page, memory, url):
    with serving(url) as http:
        for name, words in {
            "health": "Nothing is stored here yet",
            "briefing": "The agent knows nothing yet",
            "summaries": "No summaries yet",
            "sessions": "No sessions yet",
            "tasks": "No tasks yet",
            "attempts": "No tool calls yet",
            "facts": "No facts yet",
            "search": "Nothing found",
            "api": "/v1/append",
        }.items():
            visit(page, http, name, query="anything")
            expect(page.locator("main")).to_contain_text(words)
        memory.worker.stop()
        visit(page, http, "facts")
        expect(page.get_by_role("alert")).to_contain_text("memfold worker")


def test_markup_stays_text_everywhere(page, memory, url):
    scope = memory.scoped(MARKUP, MARKUP)
    session = scope.session(MARKUP)
    said = [user(f"Please fix {MARKUP}"), call(MARKUP, MARKUP, x=MARKUP), result(MARKUP, MARKUP), assistant(MARKUP)]
    session.extend(said, [f"{MARKUP}{number}" for number in range(4)], at="2026-01-05")
    session.record(MARKUP, {MARKUP: MARKUP}, at="2026-01-05")
    for version in ("Old", "New"):
        scope.remember(f"{version} {MARKUP}", key=MARKUP)
    scope.sync()

    def shown_as_text(selector):
        expect(page.locator(selector).first).to_contain_text(MARKUP)
        assert page.locator("body :is(script, [onerror], [onload], img:not(.brand img))").count() == 0
        assert page.evaluate("window.ran") is None

    with serving(url, tenant=MARKUP) as http:
        visit(page, http, "health")
        shown_as_text("#who")
        for name, values, selector in [
            ("summaries", {"week": "2026-W02", "day": "2026-01-05", "chunk": f"{MARKUP}#0"}, ".summary .line"),
            ("facts", {"filter": MARKUP}, ".line"),
            ("search", {"query": f"fix {MARKUP}"}, ".hits .line"),
        ]:
            visit(page, http, name, **values)
            shown_as_text(selector)
            click(page, selector)
            shown_as_text("dialog pre")
        visit(page, http, "sessions")
        shown_as_text("td .opening")
        click(page, "a.session")
        for selector in ("h1", ".steps", ".context"):
            shown_as_text(selector)
        visit(page, http, "sessions", session=f"No {MARKUP}")
        shown_as_text(".empty")
        assert page.evaluate("try { document.body.innerHTML = '<b>' } catch (error) { error.name }") == "TypeError"


@pytest.mark.slow
def test_long_lists_are_drawn_a_page_at_a_time(page, memory, url):
    memory.session("long").extend(conversation(250, output_words=3))
    for number in range(45):
        memory.session(f"short-{number}").append(user("hello"))
    with serving(url) as http:
        visit(page, http, "sessions")
        expect(page.locator("tbody tr")).to_have_count(20)
        click(page, ".more")
        expect(page.locator("tbody tr")).to_have_count(40)
        visit(page, http, "sessions", session="long")
        expect(page.locator(".step")).to_have_count(100)
        click(page, "text=Earlier steps")
        expect(page.locator(".timeline h2")).to_have_text("Context after step 900")


def test_a_token_signs_in_to_its_own_tenant(page, memory, url):
    for tenant in TOKENS:
        memory.scoped(f"{tenant}-app", tenant).remember(f"This belongs to {tenant}")

    def sign_in(token):
        page.get_by_label("Token").fill(token)
        click(page, "text='Sign in' >> nth=1")

    with serving(url, TOKENS) as http:
        visit(page, http, "facts")
        sign_in("x" * 30)
        expect(page.get_by_role("alert")).to_contain_text("does not know")
        for tenant, token in TOKENS.items():
            sign_in(token)
            expect(page.locator(".line .words")).to_have_text([f"This belongs to {tenant}"])
            click(page, "text=Sign out")


@pytest.mark.slow
def test_the_printed_address_signs_in_and_then_holds_no_token(page, memory, url):
    memory.scoped("default", "acme").remember("This belongs to acme")
    with serving(url, TOKENS, for_one_scope=False) as http:
        page.goto(f"{http.url}/#token={TOKENS['acme']}")
        expect(page.locator("main")).to_contain_text("This belongs to acme")
        assert TOKENS["acme"] not in page.url


@pytest.mark.slow
def test_a_real_page_on_another_origin_neither_reads_nor_writes(page, memory, url, tmp_path):
    memory.session("s").append(user("hello"))
    (tmp_path / "index.html").write_text("<!doctype html><title>Another site</title>")
    attempts = """async (url) => {
        const body = JSON.stringify({whole: "scope"}), headers = {"Content-Type": "application/json"};
        const tries = [
            fetch(`${url}/v1/sessions`),
            fetch(`${url}/v1/forget`, {method: "POST", body, headers}),
            fetch(`${url}/v1/forget`, {method: "POST", body: new Blob([body]), mode: "no-cors"}),
        ];
        return (await Promise.allSettled(tries)).map((each) => each.status);
    }"""
    with serving(url) as http, ThreadingHTTPServer(("127.0.0.1", 0), SimpleHTTPRequestHandler) as other:
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        outcomes = page.evaluate(attempts, http.url)
        other.shutdown()
    assert outcomes == ["rejected"] * 3
    assert len(memory.session("s").events()) == 1
