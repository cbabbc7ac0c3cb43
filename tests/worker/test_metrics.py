import json
import re
import socket
from urllib.request import ProxyHandler, build_opener

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support import ROOT, RunningWorker, assistant, conversation, eventually, run, user
from support.processes import free_port

from memfold import Memory, Projection, StoreError
from memfold.worker import metrics


class Fussy(Projection):
    name = "fussy"

    def apply(self, fold, event):
        assert "poison" not in event.message.text


def scrape(port):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics") as reply:
        return list(text_string_to_metric_families(reply.read().decode()))


def values(port, name, **labels):
    samples = (sample for family in scrape(port) for sample in family.samples)
    return [s.value for s in samples if s.name == f"memfold_{name}" and labels.items() <= s.labels.items()]


def test_the_metrics_count_what_happened(open_memory, model, url):
    port = free_port()
    prices = {"input_price": 2, "output_price": 10}
    memory = open_memory(
        metrics_port=port, model="fake", projections=[f"{__name__}:Fussy"], quota={"facts": 4}, **prices
    )
    session = memory.session("s")
    session.extend([*conversation(40), user("poison")])
    session.end()
    memory.remember("The database listens on port 5433 in Frankfurt.")
    context = session.context(budget=500)
    memory.sync()
    stats = eventually(lambda: values(port, "quota_used_ratio", quota="facts") == [0.25] and memory.stats())
    spent = stats["spent_today"]
    cost = (2 * spent["input_tokens"] + 10 * spent["output_tokens"]) / 1e6
    assert values(port, "model_cost_today", tenant="default") == [stats["cost_today"]] == [pytest.approx(cost)]
    assert values(port, "model_calls_today") == [len(model.requests)]
    assert (values(port, "events"), values(port, "tenant_facts")) == ([161], [1])
    assert (values(port, "dead_letters", group="fussy"), values(port, "lag_events", group="search")) == ([1], [0])
    assert values(port, "context_tokens_today") == [context.tokens] < values(port, "history_tokens_today")
    assert values(port, "stored_bytes") < values(port, "event_bytes")
    (shard,) = [each for each in json.loads(run("status", "--json", store=url).stdout)["shards"] if "events" in each]
    (hot,) = shard["largest_sessions"]
    assert (hot["keys"], hot["events"], hot["mean_event_bytes"]) == (3, 161, stats["event_bytes"] // 161)


def test_recall_is_measured_down_to_the_next_reply(open_memory):
    memory = open_memory(metrics_port=(port := free_port()))
    memory.remember("The database listens on port 5433 in Frankfurt.")
    memory.sync()
    assert not memory.recall("zebras")
    for replies, reply in enumerate(("I cannot say where the database is.", "It is on 5433, in Frankfurt."), 1):
        assert memory.recall("Where is the database?", kind="fact")
        memory.session("s").extend([user("Go on."), assistant(reply)])
        eventually(lambda: memory.stats()["spent_today"].get("recall_replies") == replies)  # noqa: B023
    names = ("seconds_count", "hits_total", "candidates_total", "replies_total", "replies_drawing_total")
    assert [values(port, f"recall_{name}") for name in names] == [[3], [2], [2], [2], [1]]


def test_the_delay_from_expiry_to_deletion_shows(open_memory, clock):
    memory = open_memory(metrics_port=(port := free_port()))
    memory.session("s").append({"role": "user", "content": "Hello"})
    memory.session("s").end()
    memory.sync()
    eventually(lambda: values(port, "expiry_delay_seconds") == [0])
    with memory.worker.shard.main.lock:
        clock.skip(days=21, hours=0.5)
        assert values(port, "expiry_delay_seconds") == [pytest.approx(1800, abs=120)]
    clock.skip(hours=1)
    memory.worker.tick()
    assert values(port, "expiry_delay_seconds") == [0]


def test_labels_are_bounded_and_no_count_is_lost(open_memory, monkeypatch):
    monkeypatch.setattr(metrics, "MOST_TENANTS", 3)
    memory = open_memory(metrics_port=(port := free_port()))
    for number in range(9):
        memory.scoped("s", f'tenant "{number}" \\ {{}}').remember("A fact.")
    memory.sync()
    assert sorted(values(port, "tenant_facts")) == [1, 1, 1, 6]


def test_a_tenants_spending_is_reported_by_one_worker(url, tmp_path, client):
    ports = [free_port(), free_port()]
    workers = [RunningWorker(url, tmp_path / str(n), numbers=[n], shards=2, metrics_port=ports[n]) for n in range(2)]
    try:
        with Memory(url, timeout=20) as memory:
            for scope in map(memory.scoped, "abcdefgh"):
                scope.session("s").append(user("Hello."))
                scope.session("s").context()
                scope.sync()
                scope.forget(session="none")  # Publishes the shard's usage at once.
        assert [values(port, "contexts_today") for port in ports] == [[8], []]
    finally:
        for worker in workers:
            worker.stop()


def test_a_port_that_is_taken_stops_the_worker(start_worker):
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(StoreError, match="metrics_port"):
        start_worker(metrics_port=server.getsockname()[1])


def test_the_alert_rules_and_the_manual_name_the_metrics_that_exist(open_memory):
    open_memory(metrics_port=(port := free_port()))
    served = {family.name for family in scrape(port) if not family.name.endswith("_created")}

    def named(page):
        found = re.findall(r"memfold_\w+", (ROOT / "docs" / page).read_text())
        return {re.sub("_(total|bucket|count|sum)$", "", name) for name in found}

    assert named("alerts.yml") < served == named("operations.md")
