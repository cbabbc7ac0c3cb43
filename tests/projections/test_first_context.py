"""A new client reads only the end of the hot stream, and gets the context that reading all of it gives."""

import json
import random

import pytest
from support import assistant, call, conversation, result, user
from support.sweeps import quick_first

from memfold import Memory
from memfold.projections.context import reader, window

SYSTEM = {"role": "system", "content": "You track parcels."}
BUDGETS = (200, 700, 2000, 4000, 9000, 40_000)


def calling(form, id, text):
    if form == "chat":
        return call(id, note=text)
    if form == "responses":
        return {"type": "function_call", "call_id": id, "name": "f", "arguments": json.dumps({"note": text})}
    return {"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": "f", "input": {"note": text}}]}


def answering(form, id, text):
    if form == "chat":
        return result(id, text)
    if form == "responses":
        return {"type": "function_call_output", "call_id": id, "output": text}
    return {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": text}]}


def story(form, chance):
    """Without end. Results come at once, late, never or with no call, and ids are used again."""
    waiting = []
    while True:
        words = chance.choices([3, 40, 300, 2500], [8, 8, 4, 0.4])[0]
        text = f"We decided on PX-{chance.randrange(9999)}. " + "word " * words
        kind = chance.choices(["user", "assistant", "call", "late", "stray", "system"], [4, 4, 8, 3, 0.5, 0.1])[0]
        if kind == "call":
            yield calling(form, id := f"c{chance.randrange(12)}", text[:200])
            if chance.random() < 0.6:
                yield answering(form, id, text)
            else:
                waiting = [*waiting[-2:], id]
        elif kind == "late" and waiting:
            yield answering(form, waiting.pop(chance.randrange(len(waiting))), text)
        elif kind == "stray":
            yield answering(form, "nobody", text)
        elif kind == "system":
            yield {"role": "system", "content": text[:60]}
        else:
            yield user(text) if kind == "user" else assistant(text)


@pytest.fixture
def parsed(monkeypatch):
    """The entries that readers have parsed."""
    entries, decode = [], window.decode_entry
    monkeypatch.setattr(window, "decode_entry", lambda packed: entries.append(packed) or decode(packed))
    return entries


def first_context(url, budget):
    with Memory(url, timeout=20) as new:
        return new.session("s").context(budget)


@pytest.mark.parametrize("seed", quick_first(range(2)))
@pytest.mark.parametrize("form", quick_first(["chat", "responses", "anthropic"]))
def test_a_new_client_gives_the_context_of_a_long_lived_one(open_memory, url, parsed, form, seed):
    memory, chance = open_memory(stream_events=200), random.Random(f"{form}{seed}")
    session, events, in_part = memory.session("s"), story(form, chance), 0
    session.append(SYSTEM)
    memory.sync()
    session.context(4000)
    with Memory(url, timeout=20) as latecomer:
        for step in range(24):
            session.extend([next(events) for _ in range(chance.choice([1, 3, 20, 45]))])
            memory.sync()
            for budget in chance.sample(BUDGETS, 3):
                expected = session.context(budget)
                parsed.clear()
                assert first_context(url, budget) == expected
                in_part += step > 14 and len(parsed) < 100
            if step > 8:
                budget = BUDGETS[step // 4]
                assert latecomer.session("s").context(budget) == session.context(budget)
    assert in_part


def test_the_first_context_parses_a_fraction_of_a_full_stream(memory, url, parsed):
    memory.session("s").extend([SYSTEM, *conversation(300)])
    memory.sync()
    first_context(url, 1_000_000)
    hot = len(parsed)
    parsed.clear()
    first_context(url, 4000)
    assert hot > 400
    assert len(parsed) < hot / 2


def test_a_result_finds_its_call_before_the_part_that_was_read(memory, url, monkeypatch):
    session, long = memory.session("s"), "word " * 1200
    session.extend([*conversation(60), call("slow"), *(user(f"{n} {long}") for n in range(5)), result("slow", "done")])
    memory.sync()
    in_part = first_context(url, 500)
    monkeypatch.setattr(reader, "_FIRST_REACH", 1e6)
    assert in_part == first_context(url, 500)
    assert "earlier tool call" not in str(in_part.messages)


def test_events_that_no_worker_has_seen_are_in_the_first_context(memory, url):
    session = memory.session("s")
    session.extend(conversation(150))
    memory.sync()
    session.context(1_000_000)
    memory.worker.stop()
    session.extend(conversation(15, seed=1))
    assert first_context(url, 2000) == session.context(2000)


def test_no_base_outlives_an_event_that_it_has_read(memory, url, monkeypatch):
    session = memory.session("s")
    session.extend(conversation(100))
    secret = session.append(user("You must never ship to ZQ-4471.")).id
    session.extend(conversation(40, seed=1))
    memory.sync()
    assert "ZQ-4471" in str(first_context(url, 2000).messages)
    memory.forget(session="s", event=secret)
    memory.sync()
    in_part = first_context(url, 2000)
    assert "ZQ-4471" not in str(in_part.messages)
    monkeypatch.setattr(reader, "_FIRST_REACH", 1e6)
    assert in_part == first_context(url, 2000)
