"""A folder as a store, with real background processes."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import warnings

import pytest
from support import eventually, run, user
from support.daemons import daemon_of, parent_of, server_id, wait_for_end
from support.model import FakeModel, Raw, faithful

from memfold import AsyncMemory, InvalidInput, Memory, StoreError, Unavailable
from memfold.embedded.server import socket_path


def kill_daemon(folder):
    daemon = daemon_of(folder)
    daemon.kill()
    wait_for_end(daemon)
    eventually(lambda: server_id(folder) is None)


def beside(folder, match, **settings):
    """A second client, which must be warned."""
    with pytest.warns(UserWarning, match=match):
        return Memory(folder, timeout=30, **settings)


def said(memory):
    return [event.data["content"] for event in memory.session("s").events()]


@pytest.fixture(autouse=True)
def no_other_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        yield


@pytest.fixture
def gate(model):
    """The model answers only once this is set."""
    gate = threading.Event()
    model.answer = lambda request: gate.wait() and faithful(request)
    yield gate
    gate.set()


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


@pytest.mark.slow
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


def test_harmless_settings_are_shared_with_no_word(tmp_path):
    with Memory(tmp_path, chunk_tokens=500, redact="all"), Memory(tmp_path) as second:
        second.session("s").append(user("hello"))
        run("status", store=tmp_path)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"retention_days": 1}, {}),
        ({"retention_days": 1}, {"retention_days": 30}),
        ({"redact": "off"}, {}),
        ({"model": "m"}, {}),
        ({"model": "m"}, {"model": "another"}),
        ({"embedding_model": "e"}, {}),
    ],
)
def test_a_client_may_only_read_under_settings_that_would_harm_its_events(tmp_path, model, first, second):
    (name,) = first
    with Memory(tmp_path, **first) as owner, beside(tmp_path, name, **second) as other:
        owner.session("s").append(user("the owner's"))
        for write in (lambda: other.session("s").append(user("mine")), lambda: other.scoped("x").remember("mine")):
            with pytest.raises(StoreError, match=f"nothing was written.*{name}"):
                write()
        assert said(other) == ["the owner's"]
        with pytest.warns(UserWarning, match=name):
            run("status", store=tmp_path)
        with Memory(tmp_path, **first) as agreeing:
            agreeing.remember("mine")
    with Memory(tmp_path, **second) as alone:
        alone.remember("mine")


def test_an_async_client_is_refused_too(tmp_path):
    async def write():
        async with AsyncMemory(tmp_path) as memory:
            await memory.remember("mine")

    with Memory(tmp_path, redact="off"), pytest.warns(UserWarning), pytest.raises(StoreError, match="redact"):
        asyncio.run(write())


def test_a_clients_queries_go_to_no_embedding_model_that_it_did_not_name(tmp_path, model):
    with Memory(tmp_path, embedding_model="e", timeout=30) as first, beside(tmp_path, "embedding_model") as second:
        first.remember("The warehouse in Rotterdam closes at six on every working day", importance=0.9)
        first.sync()
        assert first.recall("warehouse hours") and "warehouse hours" in str(model.embedded)
        assert second.recall("warehouse quokka")
        assert "Rotterdam" in str(second.session("s").context(query="warehouse quokka").messages)
        assert "quokka" not in str(model.embedded)


def test_a_client_may_only_read_where_its_model_is_at_another_endpoint(tmp_path, model, monkeypatch):
    with Memory(tmp_path, model="m"), FakeModel() as own:
        monkeypatch.setenv("OPENAI_BASE_URL", own.url)
        with beside(tmp_path, "OPENAI_BASE_URL", model="m") as second, pytest.raises(StoreError, match="nothing was"):
            second.remember("mine")


@pytest.mark.parametrize("first", [{"lifetimes": {"fact": 1}}, {"quota": {"facts": 5}}])
def test_a_client_is_warned_of_a_shorter_memory(tmp_path, first):
    with Memory(tmp_path, **first), beside(tmp_path, next(iter(first))) as second:
        second.remember("mine")


@pytest.mark.slow
@pytest.mark.parametrize("restarter", ["a client", "a newcomer"])
def test_a_restart_keeps_the_settings_in_force(tmp_path, restarter):
    secret = "ghp_" + "a1B2" * 9
    with Memory(tmp_path, timeout=30) as first:
        if restarter == "a newcomer":
            kill_daemon(tmp_path)
        with beside(tmp_path, "redact", redact="off") as second:
            if restarter == "a client":
                kill_daemon(tmp_path)
            second.remember("The port is 1")
            first.remember(f"The token is {secret}")
            first.sync()
            assert len(first.facts()) == 2 and secret not in str(first.facts())


@pytest.mark.slow
def test_a_restart_by_another_client_keeps_the_models_endpoint(tmp_path, model, monkeypatch):
    with Memory(tmp_path, model="m", timeout=30) as first, FakeModel() as other:
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        monkeypatch.setenv("OPENAI_API_KEY", "for-the-other-endpoint")
        with beside(tmp_path, "model") as second:
            kill_daemon(tmp_path)
            second.facts()
        assert "OPENAI_API_KEY" not in daemon_of(tmp_path).environ()
        first.session("s").append(user("Please ship the parcel today"))
        first.session("s").end()
        first.sync()
        assert model.requests and not other.requests


@pytest.mark.slow
@pytest.mark.parametrize("replaced", [False, True])
def test_nothing_is_acknowledged_into_a_deleted_folder(tmp_path, replaced):
    folder = tmp_path / "store"
    with Memory(folder, timeout=30) as memory:
        memory.session("s").append(user("before"))
        memory.sync()
        daemon = daemon_of(folder)
        shutil.rmtree(folder)
        if replaced:
            with Memory(folder, timeout=30) as fresh:
                fresh.session("s").append(user("anew"))
                with pytest.raises(StoreError, match="deleted"):
                    memory.session("s").append(user("after"))
                assert said(fresh) == ["anew"]
        with pytest.raises(StoreError, match="deleted"):
            memory.session("s").append(user("after"))
        wait_for_end(daemon)
    assert folder.exists() == replaced


@pytest.mark.slow
def test_a_deleted_archive_stops_the_store(tmp_path):
    with Memory(tmp_path, timeout=30) as memory:
        memory.session("s").append(user("before"))
        memory.sync()
        daemon = daemon_of(tmp_path)
        (shard,) = tmp_path.glob("shard-*")
        shutil.rmtree(shard)
        wait_for_end(daemon)
        with pytest.raises(StoreError, match="does not hold the archive"):
            memory.session("s").append(user("after"))


@pytest.mark.slow
def test_a_moved_store_stays_whole_and_opens_in_its_new_place(tmp_path):
    old, new, scopes = tmp_path / "old", tmp_path / "new", [f"scope-{number}" for number in range(20)]
    with Memory(old) as memory:
        for scope in scopes:  # The worker is still making these shards' files when the folder moves.
            memory.scoped(scope).session("s").append(user(scope))
        old.rename(new)
        with pytest.raises(StoreError, match="moved"):
            memory.session("s").append(user("after"))
        with Memory(new, timeout=30) as moved:
            assert [said(moved.scoped(scope)) for scope in scopes] == [[scope] for scope in scopes]
    assert not old.exists()
    eventually(lambda: server_id(new) is None)


def test_a_removed_socket_comes_back(tmp_path):
    with Memory(tmp_path, timeout=30) as first:
        first.session("s").append(user("before"))
        socket_path(tmp_path.resolve()).unlink()
        with Memory(tmp_path, timeout=30) as second:
            second.session("s").append(user("second"))
        first.session("s").append(user("first"))
        assert said(first) == ["before", "second", "first"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "hang", ["time.sleep(1e6)", "re.match('(a+)+b', 'a' * 99)"], ids=["asleep", "holding the interpreter"]
)
def test_a_projection_that_hangs_is_named_and_the_store_still_stops(tmp_path, hang):
    folder = tmp_path / "store"
    (tmp_path / "stuck.py").write_text(
        "import re, time\n"
        "from memfold import Projection\n"
        "class Stuck(Projection):\n"
        "    name = 'stuck'\n"
        "    def apply(self, fold, event):\n"
        f"        if event.kind == 'message': {hang}\n"
    )
    with Memory(folder, projections=["stuck:Stuck"]) as memory:
        daemon = daemon_of(folder)
        memory.session("s").append(user("kept"))
        with pytest.raises(Unavailable):
            memory.sync(timeout=1)
    with Memory(folder, timeout=30) as later:
        assert said(later) == ["kept"]
    wait_for_end(daemon)
    assert any("stuck" in line and "apply" in line for line in (folder / "worker.log").read_text().splitlines())


def end_a_session(memory):
    memory.session("s").append(user("Please ship the parcel today"))
    memory.session("s").end()


@pytest.mark.slow
def test_short_lived_clients_pay_for_a_request_once_and_get_their_summary(tmp_path, model, gate):
    with Memory(tmp_path, model="m", timeout=1) as memory:
        end_a_session(memory)
        daemon = daemon_of(tmp_path)
    eventually(lambda: model.requests)
    for _ in range(3):
        Memory(tmp_path, model="m", timeout=1).close()
    gate.set()
    wait_for_end(daemon)
    with Memory(tmp_path, timeout=30) as memory:
        assert "Noted:" in memory.session("s").summary().text
    assert len({json.dumps(request) for request in model.requests}) == len(model.requests)


@pytest.mark.slow
def test_a_daemon_that_is_finishing_does_not_hand_its_settings_on(tmp_path, model, gate):
    with Memory(tmp_path, model="m", retention_days=1, model_timeout=4, model_attempts=9, timeout=1) as memory:
        end_a_session(memory)
        daemon = daemon_of(tmp_path)
    with Memory(tmp_path, timeout=30) as later:  # The model has not answered, so the limit was what ended the wait.
        assert daemon_of(tmp_path) != daemon
        later.remember("mine")
        gate.set()
    assert "out of time for model work" in (tmp_path / "worker.log").read_text()


def test_embeddings_are_finished_too(tmp_path, model, gate):
    model.embeddings_reply = lambda request: gate.wait() and None
    with Memory(tmp_path, embedding_model="e", timeout=1) as memory:
        memory.remember("The warehouse in Rotterdam closes at six on every working day", importance=0.9)
        daemon = daemon_of(tmp_path)
    assert server_id(tmp_path)
    gate.set()
    wait_for_end(daemon)
    with Memory(tmp_path, embedding_model="e", timeout=30) as memory:
        memory.sync()
    assert len(model.embedded) == 1


def test_it_does_not_stay_for_model_work_that_is_paused(tmp_path, model):
    model.answer = Raw(401, {"error": {"message": "no"}})
    with Memory(tmp_path, model="m", timeout=30) as memory:
        end_a_session(memory)
    assert server_id(tmp_path) is None
