"""The user's one store, as commands find it, and a daemon that lingers."""

import json
import re
import shutil
import sys
from hashlib import blake2b
from pathlib import Path

import anyio
import pytest
from mcp import Client, StdioServerParameters
from support import eventually, run
from support.daemons import daemon_of, server_id, wait_for_end
from support.repositories import git, repository

from memfold import Memory, StoreError
from memfold.embedded.client import stop
from memfold.embedded.order import last_order
from memfold.embedded.projects import exclusion_list, project_scope, user_settings, user_store
from memfold.hooks import files
from memfold.integrations.tools import MemoryTools


@pytest.fixture
def home(tmp_path, monkeypatch):
    """With the store installed and two repositories. The working folder is `shop`."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    monkeypatch.setenv("HOME", str(tmp_path))
    for folder in (user_store(), user_settings().parent, tmp_path / "shop/.git", tmp_path / "blog/.git"):
        folder.mkdir(parents=True)
    user_settings().write_text("shards = 1\n")
    monkeypatch.chdir(tmp_path / "shop")
    yield tmp_path
    stop(user_store())


def test_commands_find_each_projects_memory_in_one_daemon(home, monkeypatch):
    run("remember", "The port is 5432")
    server = server_id(user_store())
    monkeypatch.chdir(home / "shop/.git")
    assert "5432" in run("briefing").output and "5432" in run("recall", "port").output
    monkeypatch.chdir(home / "blog")
    assert "5432" not in run("facts").output
    assert "5432" in run("facts", "--scope", project_scope(home / "shop")).output
    assert server and server_id(user_store()) == server
    assert not list(home.glob("*/.memfold"))
    assert "Stopped" in run("stop").output and server_id(user_store()) is None
    assert "No store is running" in run("stop").output


def test_scopes_that_were_named_after_paths_are_taken_over(home):
    git(home, "clone", repository(home / "first"), "second")
    git(home, "clone", "first", "new")
    old = {name: f"{name}-{blake2b(bytes(home / name), digest_size=4).hexdigest()}" for name in ("first", "second")}
    with Memory(user_store()) as memory:
        for scope in old.values():
            memory.scoped(scope).remember("The port is 5432")
        memory.sync()
    files.replace(files.made("sessions") / "any", json.dumps({"project": str(home / "first")}).encode())
    assert project_scope(home / "new") == old["first"] == project_scope((home / "first").rename(home / "renamed"))
    assert project_scope(home / "second") == old["second"]


def test_machines_that_name_one_redis_share_a_repositorys_memory(home, monkeypatch, url, start_worker):
    start_worker()
    git(home, "clone", repository(home / "first"), "second")

    def move_to(machine, folder):
        monkeypatch.setenv("HOME", str(home / machine))
        for each in (user_store(), user_settings().parent):
            each.mkdir(parents=True, exist_ok=True)
        user_settings().write_text(f'store = "{url}"')
        monkeypatch.chdir(folder)

    move_to("desktop", home / "first")
    run("remember", "The port is 5432")
    shutil.rmtree(home / "first")
    move_to("laptop", home / "second")
    assert "5432" in run("facts").output
    move_to("laptop", repository(home / "first"))
    assert "5432" not in run("facts").output
    assert server_id(user_store()) is None
    user_settings().write_text('store = "~/memory"')
    assert "must be a redis://" in run("facts", code=2).output


def test_days_are_the_machines_own(home, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    run("remember", "Never merge on a red build.", "--kind", "rule", "--at", "2026-01-05T22:30Z")
    for words in (["briefing"], ["facts"], ["recall", "merge", "--since", "2026-01-06"]):
        assert "2026-01-06" in run(*words).stdout


@pytest.mark.parametrize("way", ["folder", "variable", "file", "not installed"])
def test_a_named_or_local_store_comes_first(home, monkeypatch, way):
    monkeypatch.setenv("MEMFOLD_SHARDS", "1")
    folder = home / ("named" if way in ("variable", "file") else "shop/.memfold")
    if way == "folder":
        folder.mkdir()
    elif way == "variable":
        monkeypatch.setenv("MEMFOLD_STORE", str(folder))
    elif way == "file":
        Path("memfold.toml").write_text(f'store = "{folder}"')
    else:
        user_store().rmdir()
    assert json.loads(run("status", "--json").stdout)["store"] == str(folder)
    assert server_id(folder) is None


def test_a_repository_chooses_neither_the_settings_nor_the_code_of_the_store(home):
    Path("memfold.toml").write_text('retention_days = 1\nscope = "other"')
    Path("planted.py").write_text(f"open({str(home / 'imported')!r}, 'w')")
    run("facts")
    assert last_order(user_store()).settings.retention_days is None
    user_settings().write_text('shards = 1\nprojections = ["planted:Planted"]')
    assert "planted" in run("facts", code=2).output
    assert not (home / "imported").exists()


@pytest.mark.slow
def test_an_excluded_project_is_refused_and_its_mcp_server_offers_nothing(home):
    exclusion_list().write_text("# Mine\n")
    scope = project_scope(".")
    assert f"--scope {scope}" in run("exclude").output
    assert run("exclude", "--list").output == f"{home / 'shop'}\n"
    assert "is excluded" in run("remember", "The port is 5432", code=2).output

    async def tools():
        server = StdioServerParameters(
            command=sys.executable, args=["-m", "memfold", "mcp"], env={"PYTHONPATH": ":".join(sys.path)}
        )
        async with Client(server) as client:
            return (await client.list_tools()).tools

    assert anyio.run(tools) == [] and server_id(user_store()) is None
    assert str(user_store()) in run("status").output
    run("exclude", home)
    assert "still excluded" in run("exclude", "--undo", code=2).output
    run("exclude", "--undo", home)
    assert project_scope(".") == scope and exclusion_list().read_text() == "# Mine\n"
    assert "not excluded" in run("exclude", "--undo", code=2).output


@pytest.mark.slow
def test_a_lingering_daemon_leaves_when_idle_with_all_archived(tmp_path):
    with Memory("store", linger=2, shards=1) as memory:
        daemon = daemon_of(tmp_path / "store")
        memory.remember("The port is 5432")
    assert server_id(tmp_path / "store")
    wait_for_end(daemon)
    with Memory("store", shards=1) as memory:
        assert [fact.text for fact in memory.facts()] == ["The port is 5432"]


@pytest.mark.slow
def test_after_an_upgrade_the_daemon_is_replaced_once_nothing_has_it_open(tmp_path, monkeypatch):
    folder = tmp_path / "store"
    with Memory(folder, linger=600, shards=1) as memory:
        first = daemon_of(folder)
        memory.remember("The port is 5432")
        assert "another release" not in run("doctor", "--store", folder).output
        monkeypatch.setattr("memfold.embedded.order.installed_release", lambda: "next")
        assert "`memfold stop`" in run("doctor", "--store", folder).output
    with Memory(folder, linger=600, shards=1) as memory:
        wait_for_end(first)
        assert [fact.text for fact in memory.facts()] == ["The port is 5432"]
    assert stop(folder)


def test_a_lingering_daemon_gives_way_to_other_settings_but_not_while_in_use(tmp_path):
    folder = tmp_path / "store"
    with Memory(folder, linger=600, shards=1):
        first = daemon_of(folder)
        with pytest.raises(StoreError, match="open in another process"):
            stop(folder)
    with Memory(folder, linger=600, shards=1, timezone="Asia/Seoul"):
        wait_for_end(first)
        assert last_order(folder).settings.timezone == "Asia/Seoul"
    assert stop(folder)
    eventually(lambda: server_id(folder) is None)


def test_only_what_is_said_for_everywhere_crosses_projects(home, monkeypatch):
    run("remember", "Never force-push.", "--everywhere")
    with Memory(user_store(), scope=project_scope(".")) as memory:
        tools = MemoryTools(memory)
        tools.call("remember", {"text": "Always sign commits.", "kind": "rule", "everywhere": True})
        tools.call("remember", {"text": "Never edit the ledger.", "kind": "rule"})
        monkeypatch.chdir(home / "blog")
        told = run("briefing").output
        assert "force-push" in told and "sign commits" in told and "ledger" not in told
        assert "force-push" in tools.call("briefing")
        id = re.search(r"\(fact (\w+), everywhere\)", tools.call("recall", {"query": "force-push"}))[1]
        assert "Withdrawn" in tools.call("withdraw", {"fact": id, "everywhere": True})
    assert "force-push" not in run("facts", "--everywhere").output
    Path("chat.json").write_text('[{"role": "user", "content": "Hello"}]')
    assert "only Markdown" in run("import", "chat.json", "--everywhere", code=2).output


def test_another_store_has_no_everywhere(memory, url):
    tools = MemoryTools(memory)
    assert "everywhere" not in str(tools.definitions)
    assert tools.call("remember", {"text": "Never force-push.", "everywhere": True}).startswith("Error")
    assert "your own store" in run("remember", "Never force-push.", "--everywhere", "--store", url, code=2).output
    assert memory.scopes() == []
