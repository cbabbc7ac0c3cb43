import os

import pytest
from support import conversation, eventually, run, user
from support.shards import on_each_shard

from memfold import BacklogFull, Memory, QuotaExceeded, Unavailable
from memfold.engine.redis import keys
from memfold.projections import settings


def refused(session):
    try:
        session.append(user("One more."))
    except QuotaExceeded as error:
        return error


def test_a_tenants_own_quota_changes_only_what_it_names():
    loaded = settings.load(quota={"facts": 10, "archive_bytes": 99}, tenant_quotas={"big": {"facts": 20}})
    assert (loaded.quota_of("big").facts, loaded.quota_of("big").archive_bytes) == (20, 99)
    assert loaded.quota_of("other").facts == 10


def test_a_noisy_tenant_fills_its_own_backlog_and_no_other(open_memory, start_worker, client):
    memory = open_memory(shards=1, backlog_bytes=40_000, tenant_quotas={"default": {"backlog_bytes": 5000}})
    eventually(lambda: client.hexists(keys.ShardKeys(0).state, f"limit:{keys.tenant_tag('default')}"))
    memory.worker.stop()
    accepted = 0
    with pytest.raises(BacklogFull, match="tenant 'default' is at its backlog_bytes quota"):
        while accepted < 1000:
            memory.session("s").append(user(os.urandom(200).hex()))
            accepted += 1
    memory.scoped("default", "quiet").session("s").extend(conversation(20))
    start_worker(shards=1)
    assert len(memory.session("s").events()) == accepted
    eventually(lambda: not any(name.startswith(b"limit") for name in client.hkeys(keys.ShardKeys(0).state)))


def fill(memory, tenant):
    """Append until the tenant is refused, and return why."""
    with pytest.raises(BacklogFull) as caught:
        for _ in range(1000):
            memory.scoped("default", tenant).session("s").append(user(os.urandom(100).hex()))
    return str(caught.value)


def test_by_default_each_busy_tenant_leaves_room_for_the_next(url, client):
    with Memory(url, shards=1, backlog_bytes=40_000) as memory:
        for tenant, share in (("first", 20_000), ("second", 10_000), ("third", 5000)):
            assert f"tenant {tenant!r} has used its share" in fill(memory, tenant)
            assert (
                share - 500
                < int(client.hget(keys.ShardKeys(0).state, f"backlog:{keys.tenant_tag(tenant)}"))
                < share + 500
            )
        for _ in range(5):
            memory.scoped("default", "quiet").session("s").append(user("Is there room for me?"))


def test_a_quota_may_give_a_tenant_more_than_its_share(open_memory, client):
    memory = open_memory(shards=1, backlog_bytes=40_000, quota={"backlog_bytes": 30_000})
    eventually(lambda: client.hexists(keys.ShardKeys(0).state, "limit"))
    memory.worker.stop()
    assert "backlog_bytes quota" in fill(memory, "big")
    assert int(client.hget(keys.ShardKeys(0).state, "backlog")) > 29_000


def test_the_archive_quota_adds_up_shards_and_forgetting_lifts_it(open_memory, url):
    memory = open_memory(quota={"archive_bytes": 30_000})
    scopes = on_each_shard(memory)
    for scope in scopes:
        scope.session("big").append(user(os.urandom(16_000).hex()))
    assert "archive_bytes quota" in str(eventually(lambda: refused(scopes[0].session("s"))))
    eventually(lambda: refused(scopes[1].session("s")))
    assert not refused(memory.scoped("a", "quiet").session("s"))
    assert scopes[0].stats()["archive_bytes"] < 30_000 < scopes[0].stats()["quotas"]["archive_bytes"]["used"]
    assert len(scopes[0].session("big").events()) == 1
    assert "Tenant 'default' is at its archive_bytes quota" in run("status", store=url).stdout
    scopes[1].forget(session="big")
    assert not refused(scopes[0].session("s"))


def test_at_the_fact_quota_the_least_important_unused_facts_go(open_memory, url):
    memory = open_memory(tenant_quotas={"default": {"facts": 4}})
    first, second = on_each_shard(memory)
    first.remember("Quokkas are allowed in the lobby.", importance=0.05)
    first.sync()
    assert first.recall("quokkas")
    for number, importance in enumerate((0.9, 0.1, 0.8, 0.2, 0.3, 0.7)):
        (first, second)[number % 2].remember(f"Dock {number} takes pallets.", importance=importance)
        memory.scoped("a", "free").remember(f"Dock {number} takes pallets.", importance=0.01)
    memory.sync()

    def left():
        return sorted(fact.importance for scope in (first, second) for fact in scope.facts())

    eventually(lambda: len(left()) == 4)
    assert left() == [0.05, 0.7, 0.8, 0.9]
    assert len(memory.scoped("a", "free").facts()) == 6
    run("verify", store=url)


def test_a_spent_budget_pauses_one_tenants_model_work_visibly(open_memory, model, clock, url):
    memory = open_memory(model="fake", tenant_quotas={"default": {"daily_model_tokens": 100}})
    other = memory.scoped("default", "other")
    for each in (memory, other):
        each.session("s").extend(conversation(2))
        each.session("s").end()
    other.sync()
    assert other.session("s").summary().status == "model"
    assert "100 model tokens" in eventually(lambda: memory.stats()["model_paused"])
    with pytest.raises(Unavailable, match="paused"):
        memory.sync(timeout=0.3)
    assert "paused" in run("status", store=url).stdout
    assert (len(model.requests), memory.session("s").summary().status) == (1, "pending")


def test_at_the_embedding_quota_text_search_goes_on(open_memory, model):
    memory = open_memory(embedding_model="fake", quota={"daily_embeddings": 2})
    for name in ("Alpha", "Bravo", "Charlie", "Delta"):
        memory.remember(f"The loading dock named {name} takes refrigerated pallets only.")
    assert "2 embeddings" in eventually(lambda: memory.stats()["model_paused"])
    assert len(model.embedded) == memory.stats()["quotas"]["daily_embeddings"]["used"] == 2
    assert len(memory.recall("refrigerated pallets")) == 4
