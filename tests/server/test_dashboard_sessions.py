"""The dashboard's sessions, timeline, summary tree and search, in headless Chromium."""

from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect
from support import assistant, call, conversation, result, user
from support.browser import browser, click, http, page, visit  # noqa: F401
from support.serving import settle

pytestmark = pytest.mark.slow

CHOSEN = ".step[aria-current=true]"


def test_a_step_says_which_steps_were_kept_shortened_and_folded(page, memory, http):
    session = memory.session("s")
    output = " ".join(f"row{number} is fine" for number in range(3000))
    session.extend([user("Check the rows"), call("c", "check"), result("c", output)])
    visit(page, http, "sessions", session="s", budget=1000)
    expect(page.locator(".fates")).to_have_text("2 steps kept, 1 shortened, 0 folded")
    size = session.events()[2].tokens
    assert size > 10_000
    expect(page.locator(".fate")).to_have_text(["kept", "kept", f"shortened from {size:,} tokens"])

    other = memory.session("long")
    other.extend([{"role": "system", "content": "Be brief."}, *conversation(20)])
    visit(page, http, "sessions", session="long", budget=1200, step=70)
    sent = other.context(1200, as_of=other.events()[70].id)
    fates = page.locator(".step").evaluate_all("rows => rows.map(row => row.dataset.fate)")
    assert fates[0] == "kept" and set(fates[1 : sent.omitted]) == {"folded"} and set(fates[71:]) == {""}
    for event in other.events()[sent.omitted : 71]:
        assert fates[event.position] == ("kept" if event.data in sent.messages else "shortened")
    counts = f"{fates.count('kept')} steps kept, {fates.count('shortened')} shortened, {fates.count('folded')} folded"
    expect(page.locator(".fates")).to_have_text(counts)


def test_a_step_of_thinking_is_called_kept_only_if_it_was_sent(page, memory, http):
    thought = {"role": "assistant", "content": [{"type": "thinking", "thinking": "Weigh it", "signature": "c2ln"}]}
    session = memory.session("s")
    session.extend([user("How heavy is the crate?"), thought, assistant("Ten stone")])
    visit(page, http, "sessions", session="s")
    expect(page.locator(".context")).to_contain_text("Weigh it")
    expect(page.locator(".fate")).to_have_text(["kept"] * 3)

    # A briefing changes what stands before the thinking, so the provider would refuse it.
    memory.remember("Never deploy on a Friday", kind="rule")
    memory.sync()
    memory.session("briefed").extend([event.data for event in session.events()])
    visit(page, http, "sessions", session="briefed")
    expect(page.locator(".fate")).to_have_text(["kept", "dropped", "kept"])
    expect(page.locator(".fates")).to_have_text("2 steps kept, 0 shortened, 0 folded, 1 dropped")
    expect(page.locator(".context")).not_to_contain_text("Weigh it")


@pytest.mark.parametrize("form", [None, "anthropic"])
def test_a_step_shows_what_an_agent_that_passed_a_query_was_sent(page, memory, http, form):
    memory.remember("Never deploy on a Friday", kind="rule")
    memory.session("earlier").extend([*conversation(8), user("The spare key of the van is in locker 41.")])
    memory.sync()
    session = memory.session("s")
    session.extend([{"role": "system", "content": "Be brief."}, user("Where is it?")])
    sent = session.context(2500, query="spare key of the van", format=form)
    session.extend([assistant("In the locker."), user("Thanks")])
    memory.remember("Always answer in French", kind="rule")

    visit(page, http, "sessions", session="s", step=1)
    context = page.locator(".context")
    for words in ("Be brief.", "Never deploy on a Friday", "Recalled for this question", "locker 41", "Exactly what"):
        expect(context).to_contain_text(words)
    expect(context).to_contain_text(f"{sent.tokens:,} of 2,500 tokens")
    expect(context).not_to_contain_text("French")
    page.get_by_label("Budget").fill("900")
    page.keyboard.press("Enter")
    expect(page.locator(".fidelity")).to_contain_text("The agent asked for 2,500")

    memory.forget(session="earlier")
    visit(page, http, "sessions", session="s", step=1, budget=2500)
    expect(page.locator(".fidelity")).to_contain_text("Not quite")
    expect(context).not_to_contain_text("locker 41")


def test_a_session_that_is_being_written_grows_and_the_reader_keeps_their_place(page, memory, http):
    session = memory.session("s")
    session.extend(conversation(15, output_words=3))
    visit(page, http, "sessions", session="s", step=30)
    click(page, ".message:not([open]) summary")
    opened = page.locator(".message[open]").count()
    page.locator(CHOSEN).focus()
    page.locator(".steps").evaluate("list => list.scrollTop = 500")

    session.append(user("Something new"))
    expect(page.locator(".step").last).to_contain_text("Something new")
    expect(page.locator(".timeline h2")).to_have_text("Context after step 31")
    expect(page.locator(CHOSEN)).to_be_focused()
    expect(page.locator(".message[open]")).to_have_count(opened)
    assert page.locator(".steps").evaluate("list => list.scrollTop") == 500

    session.rewind(41)
    expect(page.locator(".step")).to_have_count(20)
    expect(page.locator(".timeline h2")).to_have_text("Context after step 20")


def test_new_steps_below_the_newest_have_a_cue_that_leads_to_them(page, memory, http):
    memory.session("s").extend(conversation(10))
    visit(page, http, "sessions", session="s")
    cue = page.get_by_role("button", name="New steps")
    expect(cue).to_be_hidden()
    memory.session("s").extend([user("And the last parcel?"), assistant("It is in Leeds.")])
    cue.click()
    expect(page.locator(".step[aria-current=true]")).to_contain_text("It is in Leeds.")
    expect(page.locator(".step").last).to_be_in_viewport()
    expect(cue).to_be_hidden()


def test_the_list_of_sessions_gains_new_ones_and_keeps_what_was_opened(page, memory, http):
    for number in range(25):
        memory.session(f"run-{number}").append(user(f"Task {number}"))
    visit(page, http, "sessions")
    click(page, ".more")
    page.get_by_role("link", name="run-0", exact=True).focus()
    memory.session("late").append(user("A late task"))
    expect(page.locator("tbody tr")).to_have_count(26)
    expect(page.locator("tbody tr").first).to_contain_text("A late task")
    expect(page.get_by_role("link", name="run-0", exact=True)).to_be_focused()


def test_sessions_are_filtered_by_their_words_and_sorted(page, memory, http):
    memory.session("b-2").extend([user("Hello"), assistant("The invoices are late"), user("Chase Halvorsen")])
    memory.session("b-10").extend([user("Send the invoice"), assistant("Sent. " + "Long words. " * 300)])
    memory.session("a-invoice").append(user("서울에서 만나요"))
    names = page.locator("a.session")
    visit(page, http, "sessions")
    for order, expected in {
        "Oldest first": ["b-2", "b-10", "a-invoice"],
        "By name": ["a-invoice", "b-2", "b-10"],
        "Most events": ["b-2", "b-10", "a-invoice"],
        "Largest": ["b-10", "b-2", "a-invoice"],
    }.items():
        page.get_by_label("Sort").select_option(label=order)
        expect(names).to_have_text(expected)
    for words, expected, marks in [
        ("INVOICE", ["b-10", "b-2", "a-invoice"], ["invoice", "invoices"]),
        ("서울", ["a-invoice"], ["서울"]),
        ("invoice zebra", [], []),
        ("halvorsen invoice", ["b-2"], ["invoices"]),
    ]:
        page.get_by_label("Filter").fill(words)
        expect(names).to_have_text(expected)
        expect(page.locator("mark")).to_have_text(marks)
    settle(page)
    page.reload()
    expect(page.get_by_label("Sort")).to_have_value("size")
    expect(page.locator(".heading")).to_contain_text("1 of 3 sessions")
    names.click()
    expect(page.locator(CHOSEN)).to_contain_text("The invoices are late")


def test_a_low_hit_opens_with_its_step_in_view(page, memory, http):
    for number in range(30):
        said = user(f"Parcel {number} of customer {number * 7} went astray")
        memory.session(f"run-{number}").extend([*conversation(1, number), *[assistant("Hm")] * 40, said])
    page.set_viewport_size({"width": 1200, "height": 560})
    for way in ("link", "drawer"):
        visit(page, http, "search", query="astray", kind="event")
        hit = page.locator(".hit", has_text="astray").last
        words = hit.locator(".words").inner_text()
        hit.scroll_into_view_if_needed()
        assert page.evaluate("scrollY") > 500
        if way == "drawer":
            hit.locator(".line").click()
        (hit if way == "link" else page.locator("dialog")).get_by_role("link").click()
        expect(page.locator(CHOSEN)).to_contain_text(words)
        expect(page.locator(CHOSEN)).to_be_in_viewport(ratio=0.9)


def test_a_click_low_in_the_summary_tree_stays_in_view(page, memory, http):
    start = datetime(2026, 1, 5, 9, tzinfo=UTC)
    for number in range(28):
        memory.session(f"run-{number}").append(user(f"Please fix bug {number}"), at=start + timedelta(minutes=number))
    visit(page, http, "summaries", week="2026-W02", day="2026-01-05")
    low = page.locator(".tree a", has_text="run-26")
    low.scroll_into_view_if_needed()
    before = low.bounding_box()["y"]
    low.click()
    expect(page.locator(".summary h2")).to_have_text("run-26")
    settle(page)
    expect(low).to_be_in_viewport(ratio=0.9)
    assert low.bounding_box()["y"] == pytest.approx(before, abs=2)
    page.reload()
    expect(low).to_be_in_viewport(ratio=0.9)


def test_thinking_and_other_steps_with_no_words_are_not_blank(page, memory, http):
    def blocks(*content, role="assistant"):
        return {"role": role, "content": list(content)}

    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    steps = [
        (blocks(image, role="user"), "[image_url]"),
        (blocks({"type": "thinking", "thinking": "Weigh the crate", "signature": "c2ln"}), "Weigh the crate"),
        (blocks({"type": "redacted_thinking", "data": "c2ln"}), "encrypted"),
        ({"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Count it"}]}, "Count it"),
        ({"type": "web_search_call", "id": "ws_1", "status": "completed"}, "[web_search_call]"),
        ({"role": "assistant", "content": "It is heavy", "reasoning_content": "Ten stone"}, "It is heavy"),
    ]
    memory.session("s").extend([message for message, _ in steps])
    visit(page, http, "sessions", session="s")
    expect(page.locator(".step .clip")).to_contain_text([words for _, words in steps])
    click(page, "text=Show event")
    expect(page.locator("dialog .card > pre")).to_have_text(["Ten stone", "It is heavy"])


def test_a_match_is_marked_and_in_view_with_its_session_and_speaker(page, memory, http):
    filler = "Nothing much happened on that day at all. " * 200
    cases = {"go": "Go", "서울": "서울", "집": "집", "c++": "C++", "cafe": "Café", "running": "runs"}
    said = ["we use Go, as agreed long ago", "내일 서울에서 만나요", "우리 집 앞", "C++ too", "the Café", "it runs"]
    for number, words in enumerate(said):
        memory.session(f"chat-{number}").append({"role": "user", "name": "Mina", "content": filler + words + "."})
    page.set_viewport_size({"width": 420, "height": 700})
    for number, (query, match) in enumerate(cases.items()):
        visit(page, http, "search", query=query, kind="event")
        hit = page.locator(".hit").first
        expect(hit.locator("mark")).to_have_text([match])
        expect(hit.locator("mark")).to_be_in_viewport()
        expect(hit.locator("small")).to_contain_text(f"userMina · from chat-{number}")
    click(page, ".hit .line")
    expect(page.locator("dialog mark")).to_be_in_viewport()


def test_a_search_from_the_page_does_not_count_as_use(page, memory, http):
    memory.remember("The database is on port 5433")
    visit(page, http, "search", query="port")
    expect(page.locator(".hit")).to_have_count(1)
    assert memory.facts()[0].last_used_at is None
