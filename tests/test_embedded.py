"""A folder as a store, with real background processes."""

import json
import os
import signal
import subprocess
import sys

import psutil
import pytest
import redis
from support import eventually, run, user

from memfold import InvalidInput, Memory, StoreError
from memfold.embedded.server import socket_path


def server_id(folder):
    """The id of the server that this test's store started, or None."""
    try:
        with redis.Redis.from_url(f"unix://{socket_path(folder.resolve())}") as client:
            return client.info()["process_id"]
    except redis.ConnectionError:
        return None


def parent_of(process):
    return psutil.Process(process).ppid()


def test_it_needs_no_set_up_keeps_its_data_and_leaves_nothing_running(tmp_path):
    with Memory() as memory:
        memory.session("s").append(user("hello there"))
    assert server_id(tmp_path / ".memfold") is None
    assert "hello there" in run("tail", "s").stdout
    assert json.loads(run("context", "s", "--json").stdout)["messages"] == [user("hello there")]
    assert "no session 'typo'" in run("context", "typo", code=1).stderr


def test_two_processes_share_a_deep_folder_and_it_stops_when_the_last_is_killed(tmp_path):
    folder = tmp_path / ("a deep folder " * 8) / 'it\'s 100% "quoted" $HOME'
    code = (
        "import memfold, sys; m = memfold.Memory(sys.argv[1]); m.remember('from the child'); print(flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", code, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        with Memory(folder) as memory:
            child.stdout.readline()
            assert [fact.text for fact in memory.facts()] == ["from the child"]
        assert server_id(folder)
        child.kill()
    eventually(lambda: server_id(folder) is None, 10)


@pytest.mark.parametrize("victim", [int, parent_of], ids=["server", "worker"])
def test_it_comes_back_whole_after_one_of_its_processes_is_killed(tmp_path, victim):
    with Memory(tmp_path, timeout=30) as memory:
        session = memory.session("s")
        session.append(user("before"))
        old = server_id(tmp_path)
        os.kill(victim(old), signal.SIGKILL)
        eventually(lambda: server_id(tmp_path) != old)
        session.append(user("after"))
        assert [event.data["content"] for event in session.events()] == ["before", "after"]
    assert server_id(tmp_path) is None


def test_a_second_client_is_told_when_its_settings_are_not_in_force(tmp_path):
    with Memory(tmp_path), pytest.warns(UserWarning, match="chunk_tokens"):
        Memory(tmp_path, chunk_tokens=500).close()


def test_a_store_that_cannot_start_says_why(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StoreError, match="cannot keep a store"):
        Memory(tmp_path / "file")
    with pytest.raises(InvalidInput, match="cannot load the projection"):
        Memory(tmp_path, projections=["no_such_module:Thing"])
    assert server_id(tmp_path) is None
