"""What erasing asks of Redis itself."""

import pytest
import redis
from support import user
from support.canary import CANARY, in_files, in_redis

from memfold import Memory


@pytest.mark.parametrize("target", [{"session": CANARY}, {"scope": True}, {"tenant": True}], ids=lambda t: [*t][-1])
def test_an_erased_sessions_name_is_not_written_to_the_aof_again(tmp_path, target):
    with Memory(tmp_path / "store", timeout=20) as memory, redis.Redis.from_url(memory._store.url) as client:
        memory.session(CANARY).append(user("Hello."))
        memory.session("kept").append(user("Hello."))
        memory.sync()
        assert any("aof" in name for name in in_files(tmp_path / "store"))
        assert "aof" in memory.forget(**target).checked
        assert memory.session(CANARY).events() == []
        assert not in_files(tmp_path / "store") | in_redis(client)


@pytest.mark.parametrize(
    "target",
    [{"session": "s", "event": "e"}, {"session": "s"}, {"scope": True}, {"tenant": True}],
    ids=lambda target: [*target][-1],
)
def test_at_maxmemory_forget_gives_its_receipt(memory, client, target):
    memory.session("s").append(user(CANARY), id="e")
    memory.sync()
    client.config_set("maxmemory", 1)
    try:
        assert "redis" in memory.forget(**target).checked
    finally:
        client.config_set("maxmemory", 0)
    assert not memory.scan(CANARY) and not in_redis(client)
