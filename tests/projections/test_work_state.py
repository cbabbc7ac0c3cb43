"""What a session's events leave in its work state, with no store."""

import json

import msgspec
import pytest
from support import assistant, call, result, user

from memfold.engine.events import Event
from memfold.engine.formats.messages import parse
from memfold.engine.tokens import estimate
from memfold.projections.work_state import excerpts, listings
from memfold.projections.work_state.rendering import render
from memfold.projections.work_state.state import WorkState

COLOURS = ("black", "white", "red", "green", "blue", "grey")


def fold(*messages):
    state, noted = WorkState(), []
    for number, message in enumerate(messages):
        noted += state.update(state.read(Event(f"e{number}", "message", message, time=number, logged=number)))
    return state, noted


def texts(state, section):
    return [note.text for note in state.notes.get(section, ())]


def product(name, first, count=30):
    variants = {
        str(first + n): {
            "item_id": str(first + n),
            "options": {"colour": COLOURS[n % 6], "model": f"mark {n // 6}"},
            "available": n != 1,
            "price": round(240.01 + n, 2),
        }
        for n in range(count)
    }
    return json.dumps({"name": name, "product_id": str(first - 1), "variants": variants})


def test_the_ids_that_the_talk_is_about_come_with_what_they_name():
    account = {"payment_methods": {"card_7001": {"id": "card_7001", "brand": "visa"}}, "orders": ["#W100", "#W200"]}
    messages = [user("I would like to exchange my thermostat."), call("a"), result("a", json.dumps(account))]
    for number, name in enumerate(("thermostat", "kettle", "lamp", "fan", "clock")):
        messages += [call("p"), result("p", product(name, 7747408561 + 1000 * number, 30 if number else 25))]
        if not number:
            messages += [assistant("There is a black one, mark 4, for $264.01."), user("That thermostat, please.")]
        if number == 2:
            text = render(fold(*messages)[0], 400, estimate)
            assert "- 7747408585: thermostat, black, mark 4, 264.01\n" in text
            assert "241.01" not in text
            assert estimate(text) <= 400
    assert "card_7001" in render(fold(*messages)[0], 400, estimate)


def test_an_id_that_two_listings_share_outlasts_the_others():
    order = {"order_id": "#W100", "items": [{"name": "kettle", "item_id": "5550010"}]}
    messages = [call("a"), result("a", json.dumps(order))]
    for number, name in enumerate(("kettle", "lamp", "fan", "clock")):
        messages += [call("p"), result("p", product(name, 5550001 + 1000 * number))]
    text = render(fold(*messages)[0], 150, estimate)
    assert "5550010" in text and "5550011" not in text


def test_a_listing_that_a_context_shrinks_leaves_its_ids_in_the_work_state(memory):
    for count in range(12, 30, 3):
        session = memory.session(f"of-{count}")
        session.extend([user(f"I would like the {COLOURS[5]} kettle, mark 1."), call("p")])
        session.extend([result("p", product("kettle", 5550001, count)), assistant("It is in stock."), user("Good.")])
        assert "5550012" in json.dumps(session.context(1000).messages)


def test_a_record_is_described_under_its_own_id():
    item = {"name": "kettle", "product_id": "5550001", "item_id": "9990001", "price": 31.5, "options": {"size": "2L"}}
    listed = listings.read(json.dumps({"order_id": "#W100", "items": [item], "status": "delivered"}))
    assert listed == {
        "#W100": ("order_id", "delivered"),
        "5550001": ("product_id", "kettle"),
        "9990001": ("item_id", "kettle, 2L, 31.5"),
    }


def test_a_listing_that_was_cut_short_gives_its_whole_records():
    listed = listings.read(product("fan", 1000001)[:500] + " … [more]")
    assert listed["1000002"] == ("item_id", "fan, not available, white, mark 0, 241.01")


@pytest.mark.parametrize("text", ["[main 1a2b3c4] Fix it", '{"a": 1} and v1.2.3', "[" * 5000, '{"a": "\ud800'])
def test_other_text_is_not_a_listing(text):
    assert listings.read(text) is None


def test_the_state_has_a_fixed_size():
    state, _ = fold(*(result("p", product("fan", 1000001 + 1000 * n, 200)) for n in range(5)))
    assert len(state.shown) == 120
    assert state.named.keys() <= state.shown.keys()


def test_a_state_stored_without_the_later_fields_goes_on():
    note = ["goal", "Fix the report", 0.9, "", "e", 1, ""]
    stored = [note, note, {}, [], 0, 0, {"v1.2.3": ""}, {}, {"c": [["deploy(prod)", [], True]]}, True, 1]
    state = msgspec.convert(stored, WorkState)
    (failure,) = state.update(state.read(Event("r", "message", result("c", "Error: frozen"), time=2, logged=2)))
    assert (failure.text, failure.also) == ("deploy(prod) failed: frozen", [])
    assert "v1.2.3" in render(state, 200, estimate)


@pytest.mark.parametrize(
    ("tool", "changes"),
    [("archive_ticket", True), ("mcp__desk__updateTicket", True), ("get_order", False), ("ticket_status", False)],
)
def test_a_call_is_something_done_unless_it_only_looks(tool, changes):
    state, _ = fold(call("c", tool, ticket="T-1001"), result("c", "fine"))
    assert bool(texts(state, "done")) == changes


@pytest.mark.parametrize("role", ["ai", "Model", "gpt", "bot", "critic"])
def test_a_role_that_is_not_a_persons_is_not_the_user(role):
    assert parse({"role": role, "content": "Hello"}).role == "assistant"


@pytest.mark.parametrize("role", ["user", "Human", "customer"])
def test_a_persons_role_is_the_user(role):
    assert parse({"role": role, "content": "Hello"}).role == "user"


@pytest.mark.parametrize(
    ("said", "line"),
    [
        ("Hey Mel! Good to see you! How have you been?", None),
        ("Thanks, Mel! That cup is so cute! I ran a race on Saturday.", "I ran a race on Saturday."),
        ("Hi, please move the meeting to Friday.", "Please move the meeting to Friday."),
        ("Fix the broken build today!", "Fix the broken build today!"),
    ],
)
def test_a_request_line_has_no_greeting(said, line):
    assert [note.text for note in fold(user(said))[1] if note.section == "goal"] == ([line] if line else [])


def test_a_line_ends_on_a_whole_sentence_or_clause():
    assert excerpts.lead(["Fixed it.", "The cause " + "was long " * 20], 60) == "Fixed it."
    assert excerpts.lead(["Fixed the parser.", "Run it with:"], 60) == "Fixed the parser."
    assert (
        excerpts.lead(["Moved the cache to the worker, " + "and more " * 20], 60) == "Moved the cache to the worker …"
    )
