"""An event's meta: kept, limited, masked, exported and erased with it."""

from datetime import date

import pytest
from support import run, text_of, user

from memfold import Conflict, InvalidInput

KEY = "sk-" + "A1b2" * 8


def test_meta_comes_back_with_events_and_facts(memory):
    chat, meta = memory.session("chat"), {"ticket": 42, "tags": ["vip", "é"], "by": {"name": None}}
    chat.append(user("Always answer in French."), meta=meta)
    chat.extend([user("one"), user("two " * 9000)], meta={"batch": True})
    chat.record("deploy", {"big": 2**70}, meta={"env": "prod"})
    chat.append(user("plain"))
    memory.remember("The port is 5432", meta={"source": "wiki"})
    memory.remember("The mascot is a crab")
    assert [event.meta for event in chat.events()] == [meta, {"batch": True}, {"batch": True}, {"env": "prod"}, {}]
    assert chat.events()[3].data == {"big": 2**70}
    assert [fact.meta for fact in memory.facts()] == [meta, {"source": "wiki"}, {}]
    assert "vip" not in text_of(chat.context())


def test_a_fact_has_the_latest_meta_that_survives(memory):
    chat = memory.session("chat")
    for number in (1, 2):
        chat.append(user("Always answer in French."), id=str(number), meta={"n": number})
    chat.append(user("Always answer in French."))
    assert [fact.meta for fact in memory.facts()] == [{"n": 2}]
    memory.forget(session="chat", event="2")
    memory.revise(memory.facts()[0], "Always answer in Dutch.")
    assert [(fact.text, fact.meta) for fact in memory.facts()] == [("Always answer in Dutch.", {"n": 1})]


@pytest.mark.parametrize(
    "meta", ["a=1", [1], 0, {1: 2}, {"on": date(2026, 1, 1)}, {"n": 2**70}, {"n": float("nan")}, {"a": "x" * 4096}]
)
def test_bad_meta_is_refused_and_nothing_is_logged(memory, meta):
    with pytest.raises(InvalidInput, match=r"^meta "):
        memory.session("chat").extend([user("one"), user("two")], meta=meta)
    assert memory.session("chat").events() == []


def test_an_id_with_other_meta_is_a_conflict(memory):
    chat = memory.session("chat")
    chat.append(user("hello"), id="1", meta={"a": 1, "b": 2})
    assert chat.append(user("hello"), id="1", meta={"b": 2, "a": 1}).duplicate
    with pytest.raises(Conflict):
        chat.append(user("hello"), id="1", meta={"a": 2})


@pytest.mark.parametrize("redact", ["views", "all"])
def test_meta_is_masked_like_content(open_memory, redact):
    memory, meta = open_memory(redact=redact), {"note": f"use {KEY}", "password": "hunter22"}
    masked = {"note": "use [REDACTED]", "password": "[REDACTED]"}
    memory.session("chat").append(user("Always answer in French."), meta=meta)
    assert memory.facts()[0].meta == masked
    assert memory.session("chat").events()[0].meta == (masked if redact == "all" else meta)


def test_meta_is_found_by_scan_and_erased_with_its_event(memory, tmp_path):
    chat = memory.session("chat")
    chat.append(user("Always answer in French."), id="1", meta={"customer": "zanzibar-77"})
    chat.append(user("Never mind"), id="2", meta={"customer": "zanzibar-77"})
    assert chat.pop().meta == {"customer": "zanzibar-77"}
    assert [match.id for match in memory.scan("zanzibar-77")] == ["1", "2"]
    for id in "12":
        assert "files" in memory.forget(session="chat", event=id).checked
    assert memory.scan("zanzibar-77") == []
    assert not [path for path in (tmp_path / "data").rglob("*") if path.is_file() and b"zanzibar" in path.read_bytes()]


def test_meta_is_exported_and_imported(memory, url):
    memory.session("chat").append(user("hello"), meta={"ticket": 42})
    memory.remember("The port is 5432", meta={"source": "wiki"})
    run("export", "-o", "all.jsonl", "--store", url)
    for _ in range(2):
        assert run("import", "all.jsonl", "--store", url, "--scope", "copy").exit_code == 0
    assert [event.meta for event in memory.scoped("copy").session("chat").events()] == [{"ticket": 42}]
    assert [fact.meta for fact in memory.scoped("copy").facts()] == [{"source": "wiki"}]
