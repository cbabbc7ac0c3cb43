"""One event stops nobody: whatever it makes raise parks it, and however far it expands, a batch stays small."""

import json
import sqlite3

import pytest
from support import assistant, call, conversation, eventually, result, run, text_of, user

from memfold import Projection
from memfold.engine import batches, codec, secrets
from memfold.engine.archive.sqlite import SqliteArchive
from memfold.engine.events import Scope
from memfold.engine.fold.delivery import Delivery
from memfold.engine.redis import keys, log, publisher
from memfold.projections.context.digests import Digests
from memfold.projections.summaries.projection import Summaries
from memfold.projections.work_state.state import WorkState

SCOPE = Scope("default", "default")
SHARD = keys.ShardKeys(keys.shard_of(SCOPE, 2))
STATE, STREAM, IDS, BODIES = keys.session_keys(SHARD.session(SCOPE, "s"))
KEY = "sk-proj-4f9XkQ2mZp8Lr7Tn3Vb6Yc1D"


def listed(url, what):
    shards = json.loads(run("status", "--json", store=url).stdout)["shards"]
    return [each for shard in shards for each in shard.get(what, ())]


def write_three(memory):
    session = memory.session("s")
    session.extend([user("before"), user("poison"), user("after")], ids=["before", "bad", "after"])
    return session


def raise_in(monkeypatch, owner, name, when, error=ZeroDivisionError):
    """Stands for a bug that some input sets off."""
    original = getattr(owner, name)

    def faulty(*arguments):
        if when(*arguments):
            raise error("poison")
        return original(*arguments)

    monkeypatch.setattr(owner, name, faulty)


def rewrite_entry(client, index, change):
    entries = client.xrange(STREAM)
    change(entries[index][1])
    client.delete(STREAM)
    for id, fields in entries:
        client.xadd(STREAM, fields, id)


def assert_the_shard_goes_on(memory, client):
    memory.session("other").append(user("the zebra grazes"))
    memory.sync()
    assert memory.recall("zebra")
    assert client.xlen(SHARD.feed) == 0
    assert client.ttl(STREAM) > 0


@pytest.mark.parametrize("words", [1, 300, 900])
@pytest.mark.parametrize("half", ["\ud83d", "\ude00"])
def test_half_a_character_inside_json_text_is_mended(agent, start_worker, client, url, half, words):
    data = {f"key {half}": 1, "text": f"cut {half} " + "lorem ipsum " * words}
    text = json.dumps(data)
    messages = [
        user("Please save it"),
        call("a", **data),
        result("a", text),
        {"type": "function_call", "call_id": "b", "name": "save", "arguments": text},
        {"type": "function_call_output", "call_id": "b", "output": {"arguments": text}},
        call("c", arguments=text),
        result("c", json.dumps({"error": f"cut {half}", "arguments": text})),
    ]
    session = agent.session("s")

    def contexts_can_be_sent():
        for budget in (400, 1500, 20_000):
            text_of(session.context(budget)).encode()

    for message in messages:
        session.append(message)
        contexts_can_be_sent()
    session.extend(conversation(12))
    contexts_can_be_sent()
    start_worker()
    session.end()
    assert_the_shard_goes_on(agent, client)
    client.delete(STATE, STREAM, IDS, BODIES)
    contexts_can_be_sent()
    assert [event.data for event in session.events()][: len(messages)] == messages
    assert listed(url, "dead_letters") == listed(url, "incidents") == []
    run("verify", store=url)


def claim_an_exabyte(fields):
    entry = log.decode_entry(fields[b"e"])
    entry.payload = codec.ZSTD + b"\x28\xb5\x2f\xfd\xc0\x00" + (2**60).to_bytes(8, "little") + b"\x01\x00\x00"
    fields[b"e"] = log.encode(entry)


def nest_too_deeply(fields):
    entry = log.decode_entry(fields[b"e"])
    entry.payload = codec.JSON + b"[" * 100_000
    fields[b"e"] = log.encode(entry)


def log_beyond_all_time(fields):
    fields[b"t"] = 10**30


@pytest.mark.parametrize("damage", [claim_an_exabyte, nest_too_deeply, log_beyond_all_time])
def test_an_event_that_cannot_be_read_costs_only_itself(agent, start_worker, client, url, damage):
    session = write_three(agent)
    rewrite_entry(client, 1, damage)
    assert session.context().messages[-1] == user("after")
    start_worker()
    assert_the_shard_goes_on(agent, client)
    assert [event.id for event in session.events()] == ["before", "after"]
    assert [each["kind"] for each in listed(url, "incidents")] == ["gap"]


def test_an_event_that_the_archive_cannot_take_is_kept_wrapped(agent, start_worker, client, url):
    def date_beyond_sqlite(fields):
        entry = log.decode_entry(fields[b"e"])
        entry.time = 2**63 + 1
        fields[b"e"] = log.encode(entry)

    session = write_three(agent)
    rewrite_entry(client, 1, date_beyond_sqlite)
    start_worker()
    assert_the_shard_goes_on(agent, client)
    assert session.context().messages[-2:] == [user("before"), user("after")]
    assert session.event("bad").data["data"] == user("poison")
    assert [(each["kind"], each["session"]) for each in listed(url, "incidents")] == [("parked", "s")]
    run("verify", store=url)


def test_a_full_disk_parks_nothing(agent, start_worker, monkeypatch, url):
    def full(text):
        error = sqlite3.OperationalError("database or disk is full")
        error.sqlite_errorcode = sqlite3.SQLITE_FULL
        return error

    for owner, name in ((SqliteArchive, "add"), (WorkState, "update"), (Digests, "session")):
        failures = [True] * 2
        raise_in(monkeypatch, owner, name, lambda *_, left=failures: left and left.pop(), full)
    session = write_three(agent)
    start_worker()
    assert [event.id for event in session.events()] == ["before", "bad", "after"]
    assert listed(url, "dead_letters") == listed(url, "incidents") == []


def test_an_event_that_cannot_be_masked_is_parked_and_left_out_of_contexts(memory, client, url, monkeypatch):
    raise_in(monkeypatch, secrets.Masker, "data", lambda _, data, payload: b"poison" in payload)
    session = write_three(memory)
    assert_the_shard_goes_on(memory, client)
    before, notice, after = session.context().messages[-3:]
    assert (before, after) == (user("before"), user("after"))
    assert "left out" in notice["content"]
    assert {each["event"] for each in listed(url, "dead_letters")} == {"bad"}
    assert "poison" not in str(listed(url, "dead_letters"))
    assert session.event("bad").data == user("poison")
    run("verify", store=url)


def test_an_event_that_the_work_state_raises_on_still_leaves_a_context(memory, client, url, monkeypatch):
    raise_in(monkeypatch, WorkState, "update", lambda _, reading: reading.event.id == "bad")
    session = memory.session("s")
    session.append(user("poison"), id="bad")
    assert_the_shard_goes_on(memory, client)
    session.extend(conversation(20))
    assert session.context(1000).omitted
    assert [(each["projection"], each["event"]) for each in listed(url, "dead_letters")] == [("work_state", "bad")]


class Hoard(Projection):
    """Its state cannot be saved once it has seen the bad event."""

    name = "hoard"

    def apply(self, fold, event):
        fold.state(self.name, "", list).append(object() if event.id == "bad" else event.id)


def test_an_event_whose_state_cannot_be_saved_is_parked(open_memory, client, url):
    memory = open_memory(projections=[f"{__name__}:Hoard"])
    write_three(memory)
    assert_the_shard_goes_on(memory, client)
    assert [(each["projection"], each["event"]) for each in listed(url, "dead_letters")] == [("hoard", "bad")]


def test_an_event_that_cannot_be_restored_leaves_a_notice(memory, client, url, monkeypatch):
    session = write_three(memory)
    memory.sync()
    raise_in(monkeypatch, publisher, "entry_of", lambda record, _: record.id == "bad")
    for _ in range(2):
        client.delete(STATE, STREAM, IDS)
        before, notice, after = session.context().messages[-3:]
        assert (before, after) == (user("before"), user("after"))
        assert "left out" in notice["content"]
        memory.sync()  # A context logs what it showed, and deleting that before it is archived would be a loss.
    assert [each["detail"].partition(":")[0] for each in listed(url, "incidents")] == [
        "event 1 is left out of contexts"
    ]


@pytest.mark.parametrize("digest", ["session", "scope"])
def test_a_digest_that_cannot_be_made_stops_neither_trimming_nor_erasure(open_memory, client, url, monkeypatch, digest):
    memory = open_memory(stream_events=10)
    session = memory.session("s")
    session.append(user("Never mention the canary"), id="canary")
    session.extend(conversation(5))
    memory.sync()
    assert "canary" in text_of(session.context())
    with monkeypatch.context() as patch:
        raise_in(patch, Digests, digest, lambda *_: True)
        session.extend([*conversation(5, seed=1), user("last")])
        assert_the_shard_goes_on(memory, client)
        assert client.xlen(STREAM) <= 10
        assert {each["kind"] for each in listed(url, "incidents")} == {"parked"}
        memory.forget(session="s", event="canary")
        assert "canary" not in text_of(session.context(query="anything"))
        assert session.context().messages[-1] == user("last")
    session.append(assistant("mended"))
    memory.sync()
    assert "Work state" in text_of(session.context())


def test_model_work_that_raises_is_degraded_and_holds_up_no_other(open_memory, model, monkeypatch):
    memory = open_memory(model="any")
    with monkeypatch.context() as patch:
        raise_in(patch, Summaries, "prepare", lambda *_: True)
        memory.session("s").extend(conversation(3))
        memory.session("s").end()
        memory.sync()
    assert memory.stats()["summaries"]["degraded"]
    assert memory.retry()
    memory.sync()
    assert "degraded" not in memory.stats()["summaries"]


class Copies(Projection):
    name = "copies"
    schema = "CREATE TABLE copies (scope_id INTEGER, data TEXT)"

    def apply(self, fold, event):
        fold.db.run("INSERT INTO copies VALUES (?, ?)", (fold.scope_id, json.dumps(event.data)))


@pytest.mark.parametrize("take_back", ["pop", "clear"])
def test_a_message_that_was_taken_back_reaches_a_projection_masked(open_memory, take_back):
    memory = open_memory(projections=[f"{__name__}:Copies"], redact_patterns=["ACME-[0-9]+"])
    session = memory.session("s")
    session.append(user(f"Use {KEY} for ACME-4711"))
    getattr(session, take_back)()
    memory.sync()
    with (view := memory.worker.shard.live.views["view-copies"]).lock:
        copies = str(view.db.run("SELECT data FROM copies").fetchall())
    assert "Use [REDACTED] for [REDACTED]" in copies
    assert KEY not in copies


@pytest.mark.parametrize("output_bytes", [30_000, 150_000])
@pytest.mark.parametrize("appends", ["one", "many"])
def test_a_batch_is_limited_by_its_expanded_size(agent, start_worker, client, url, monkeypatch, appends, output_bytes):
    """Small outputs are inside the archive's segments, and large ones apart."""
    limit, sizes, fold = 200_000, [], Delivery.fold

    def measured(delivery, batch):
        sizes.append(sum(len(record.payload) for record in batch[:-1]))
        return fold(delivery, batch)

    monkeypatch.setattr(batches, "BATCH_BYTES", limit)
    monkeypatch.setattr(Delivery, "fold", measured)
    outputs = [result(f"c{number}", f"{number} " + "la " * (output_bytes // 3)) for number in range(30)]
    if appends == "one":
        agent.session("s").extend(outputs)
    else:
        for output in outputs:
            agent.session("s").append(output)
            agent.session("between").append(user("hello"))
    agent.session("gone").append(user("hello"))
    worker = start_worker()
    assert [event.data for event in agent.session("s").events()] == outputs
    agent.forget(session="gone")
    run("verify", store=url)
    worker.stop()
    for path in worker.data.glob("shard-*/views.db*"):
        path.unlink()
    start_worker()
    assert_the_shard_goes_on(agent, client)
    assert max(sizes) < limit
    assert listed(url, "incidents") == []
    eventually(lambda: not client.hexists(SHARD.state, "backlog"))
