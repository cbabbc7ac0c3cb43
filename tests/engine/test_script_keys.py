"""Scripts touch only the keys that they are given. Redis does not check that, and some managed services do."""

from hashlib import sha1
from importlib.resources import files

import pytest
from support import conversation, eventually, user

from memfold.engine.redis import lua

# Every key begins with "memfold:". So do a feed's pointers, which have spaces, and a pattern, which has "?".
WATCH = """
local server, declared = redis, {}
for _, key in ipairs(KEYS) do declared[key] = true end
server.call('SADD', 'test:ran', NAME)
local function watched(call)
  return function(command, ...)
    for _, word in ipairs({...}) do
      if type(word) == 'string' and string.find(word, '^memfold:[^ ?]*$') and not declared[word] then
        server.call('SADD', 'test:undeclared', NAME .. ' ' .. command)
      end
    end
    return call(command, ...)
  end
end
local redis = setmetatable({call = watched(server.call), pcall = watched(server.pcall)}, {__index = server})
"""


def watched(name, source):
    """Its flags go, since the watch writes."""
    return WATCH.replace("NAME", repr(name)).encode() + source.partition(b"\n")[2]


@pytest.fixture
def scripts(monkeypatch):
    for name, script in vars(lua).items():
        if isinstance(script, lua.Script):
            monkeypatch.setattr(script, "source", watched(name.lower(), script.source))
            monkeypatch.setattr(script, "sha", sha1(script.source).hexdigest().encode())
    return {file.name.removesuffix(".lua") for file in files(lua).iterdir() if file.name.endswith(".lua")}


def test_the_watch_sees_an_undeclared_key(client):
    client.eval(
        watched("bad", b"#!lua\nredis.call('GET', KEYS[1]) redis.call('TTL', KEYS[1] .. ':log')"), 1, "memfold:a"
    )
    assert client.smembers("test:undeclared") == {b"bad TTL"}


def test_every_script_declares_its_keys(scripts, open_memory, start_worker, client, model):
    memory = open_memory(model="m", stream_events=10)
    session = memory.session("s")
    session.extend([*conversation(8), user("large " * 5000)])
    memory.remember("The ledger is in Oslo.")
    memory.sync()
    session.context(2000, "ledger")
    memory.stats()
    client.delete(*client.keys("memfold:*:s:*"))
    session.context(2000)
    memory.session("gone").append(user("Forget this."))
    memory.sync()
    memory.forget(session="gone")
    memory.worker.stop()
    for state in client.keys("memfold:*:state"):
        client.hset(state, "republish", 1)  # As after a crash.
    memory.session("s").append(user("This waits for the worker."))
    start_worker(model="m", stream_events=10)
    memory.sync()
    # It needs an append in the moment between an erasure and its removal from Redis.
    prefix = client.keys("memfold:*:s:*:ids")[0].removesuffix(b":ids")
    state = prefix.partition(b":s:")[0] + b":state"
    names = [prefix + part for part in (b"", b":log", b":ids", b":bodies")]
    assert client.eval(lua.STRIP.source, 5, state, *names, client.hget(state, "worker"))
    client.eval(lua.PASS_ON.source, 1, "test:asks", "question")  # It needs a question at the moment of a hand-over.

    eventually(lambda: client.sismember("test:ran", "scan"))
    memory.sync()
    assert client.smembers("test:undeclared") == set()
    assert {name.decode() for name in client.smembers("test:ran")} == scripts
