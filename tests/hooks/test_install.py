"""`memfold install` edits files that are the user's own."""

import json
import re
import sys
import tomllib

import pytest
from support import run
from support.coding_agents import Chat, Home

from memfold.hooks import doctor
from memfold.hooks.entry import WAITS

THEIRS = {"type": "command", "command": "notify-send 'memfold hook'"}
SETTINGS = {"model": "é", "hooks": {"Stop": [{"hooks": [THEIRS]}]}}
CONFIG = '# Mine.\nmodel = "x"  # The best.\n\n[mcp_servers.docs]\ncommand = "docs"\n\n[tui]\ntheme = "dark"\n'


@pytest.fixture(scope="module")
def with_store(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("install") / "home")
    yield home
    home.close()


@pytest.fixture
def folder(with_store, tmp_path, monkeypatch):
    """Where both clients keep their configuration."""
    monkeypatch.setenv("HOME", str(with_store.path))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        monkeypatch.setenv(name, str(tmp_path))
    return tmp_path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("client", "files"),
    [
        ("claude-code", {}),
        ("codex", {}),
        ("claude-code", {"settings.json": json.dumps(SETTINGS, indent=4, ensure_ascii=False) + "\n"}),
        ("claude-code", {".claude.json": json.dumps({"mcpServers": {"docs": {}}, "cut": "\ud83d"}, indent=2)}),
        ("codex", {"config.toml": CONFIG}),
        ("codex", {"config.toml": CONFIG.replace("\n", "\r\n")}),
        ("codex", {"config.toml": 'model = "x"'}),
        ("codex", {"config.toml": 'mcp_servers = {docs = {command = "docs"}}\n'}),
        ("codex", {"config.toml": 'mcp_servers.docs.command = "docs"\nmodel = "x"\n'}),
        ("codex", {"config.toml": CONFIG + '\n[mcp_servers.more]\ncommand = "more"\n'}),
    ],
)
def test_it_can_be_repeated_and_undone_to_the_byte(folder, client, files):
    for name, text in files.items():
        (folder / name).write_bytes(text.encode())
    before, said = contents(folder), run("install", client).stdout
    assert "added the Stop hook" in said and "added the MCP server" in said
    assert ("trusted" in said) == (client == "codex")
    after = contents(folder)
    if client == "codex":
        config, old = (tomllib.loads(each.get("config.toml", b"").decode()) for each in (after, before))
        assert config["mcp_servers"].pop("memfold")["command"] == sys.executable
        assert config == {"mcp_servers": {}} | old
    else:
        assert json.loads(after[".claude.json"])["mcpServers"]["memfold"]["command"] == sys.executable
    assert json.loads(after["hooks.json" if client == "codex" else "settings.json"])["hooks"].keys() == WAITS.keys()
    assert run("install", client).stdout.count("nothing to change") == 2
    assert contents(folder) == after
    assert "removed the Stop hook" in run("install", client, "--remove").stdout
    assert contents(folder) == before


def test_it_keeps_a_link_a_mode_and_a_server_of_the_users_own(folder):
    (folder / "dotfile").write_text("\ufeff" + json.dumps(SETTINGS))
    (folder / "dotfile").chmod(0o640)
    (folder / "settings.json").symlink_to("dotfile")
    (folder / ".claude.json").write_text(own := '{"mcpServers": {"memfold": {"command": "memfold", "args": ["mcp"]}}}')
    assert "kept your own MCP server" in run("install", "claude-code").stdout
    assert (folder / "settings.json").is_symlink() and (folder / "dotfile").stat().st_mode & 0o777 == 0o640
    assert json.loads((folder / "dotfile").read_text())["hooks"]["Stop"][0] == {"hooks": [THEIRS]}
    run("install", "claude-code", "--remove")
    assert (folder / ".claude.json").read_text() == own


@pytest.mark.parametrize(
    ("client", "name", "text", "cause"),
    [
        ("claude-code", ".claude.json", '{"a": 1,}', "not valid JSON"),
        ("claude-code", "settings.json", "[]", "does not hold a JSON object"),
        ("claude-code", "settings.json", '{"hooks": {"Stop": "x"}}', "'Stop' is not a list"),
        ("codex", "config.toml", "model = ", "not valid TOML"),
    ],
)
def test_a_damaged_file_is_named_and_nothing_is_written(folder, client, name, text, cause):
    (folder / name).write_text(text)
    said = run("install", client, code=1).stderr
    assert cause in said and name in said
    assert contents(folder) == {name: text.encode()}


def test_doctor_sees_a_moved_python_and_installing_again_mends_it(folder):
    assert "none installed" in next(doctor.examine()).found
    run("install", "codex")
    assert "never ran" in (found := next(doctor.examine())).found and "trust" in found.mend
    before = contents(folder)
    for name, data in before.items():
        (folder / name).write_bytes(data.replace(sys.executable.encode(), b"/gone/python"))
    assert "/gone/python has gone" in next(doctor.examine()).found
    assert "changed the Stop hook" in run("install", "codex").stdout
    assert contents(folder) == before


@pytest.mark.slow
def test_past_transcripts_are_offered_and_go_to_their_projects(with_store):
    home, shop = with_store, with_store.project("shop")
    Chat(home, shop).write("user", "Never touch the audit tables.")
    assert "To import your past sessions: memfold import" in home.memfold("install", "claude-code").stdout
    assert "audit" not in home.memfold("briefing", cwd=shop).stdout
    home.memfold("install", "claude-code", "--import")
    assert "audit" in home.memfold("briefing", cwd=shop).stdout


@pytest.mark.parametrize("client", ["claude-code", "codex"])
def test_entries_of_the_last_release_are_known_and_brought_up_to_date(folder, client):
    run("install", client)
    before = contents(folder)
    for name, data in before.items():
        (folder / name).write_bytes(re.sub(rb'"-E",\s*|-E ', b"", data))
    assert "PYTHONPATH" in next(doctor.examine()).found
    assert "changed the MCP server" in run("install", client).stdout
    assert contents(folder) == before
