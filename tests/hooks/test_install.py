"""`memfold install` edits files that are the user's own."""

import json
import re
import sys
import tomllib

import pytest
from support import run
from support.coding_agents import Chat, Home
from support.daemons import daemon_of, wait_for_end
from support.terminal import Terminal

from memfold import Memory
from memfold.embedded.projects import user_settings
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
    before, said = contents(folder), run("install", client, "--allow-tools").stdout
    assert ("allowed the memory tools" in said) == (client == "claude-code")
    assert "added the Stop hook" in said and "added the MCP server" in said
    assert ("trusted" in said) == (client == "codex")
    after = contents(folder)
    if client == "codex":
        config, old = (tomllib.loads(each.get("config.toml", b"").decode()) for each in (after, before))
        assert config["mcp_servers"].pop("memfold")["command"] == sys.executable
        assert config == {"mcp_servers": {}} | old
    else:
        assert json.loads(after[".claude.json"])["mcpServers"]["memfold"]["command"] == sys.executable
    events = json.loads(after["hooks.json" if client == "codex" else "settings.json"])["hooks"].keys()
    assert WAITS.keys() - events == ({"PostToolUseFailure"} if client == "codex" else set())
    assert events.isdisjoint({"PreToolUse", "PostToolUse"}), "a call that succeeds pays for no hook"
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


@pytest.fixture
def settings(folder):
    user_settings().parent.mkdir(parents=True, exist_ok=True)
    yield user_settings()
    user_settings().unlink(missing_ok=True)


def test_with_no_terminal_it_names_the_offers_and_takes_none(folder, settings):
    said = run("install", "claude-code").stdout
    assert "uses up your plan" in said and "install claude-code --model" in said and "--allow-tools" in said
    assert not settings.exists() and "permissions" not in (folder / "settings.json").read_text()


def test_naming_the_model_keeps_the_users_settings_and_it_is_not_offered_again(folder, settings):
    settings.write_text("# Mine.\n[quota]\ndaily_model_tokens = 9\n")
    run("install", "codex", "--model")
    assert tomllib.loads(settings.read_text()) == {"model": "codex", "quota": {"daily_model_tokens": 9}}
    assert "# Mine." in settings.read_text() and "your plan" not in run("install", "claude-code").stdout


@pytest.mark.slow
@pytest.mark.parametrize("answer", ["y", ""])
def test_in_a_terminal_the_model_is_turned_on_only_by_a_yes(tmp_path, request, answer):
    request.addfinalizer((home := Home(tmp_path / "home")).close)
    with Terminal([sys.executable, "-m", "memfold", "install", "claude-code"], home.path, home.environment) as terminal:
        terminal.wait_for("without asking each time?")
        terminal.enter("y")
        terminal.wait_for("as the model?")
        terminal.enter(answer)
        assert terminal.process.wait(60) == 0
    assert json.loads((home.path / ".claude/settings.json").read_text())["permissions"] == {"allow": ["mcp__memfold"]}
    named = [tomllib.loads(path.read_text()) for path in home.path.glob(".config/memfold/memfold.toml")]
    assert named == [{"model": "claude-code", "quota": {"daily_model_tokens": 300_000}}] * bool(answer)


def test_removing_stops_the_daemon_or_says_what_keeps_it(folder, with_store):
    run("install", "claude-code")
    with Memory(with_store.store):
        daemon = daemon_of(with_store.store)
        assert "still runs" in run("install", "claude-code", "--remove").stdout
    assert "Stopped" in run("install", "claude-code", "--remove").stdout
    wait_for_end(daemon)


def test_doctor_and_install_name_the_setting_that_turns_hooks_off(folder, monkeypatch):
    (folder / "settings.json").write_text('{"disableAllHooks": true}')
    assert "until you take out disableAllHooks" in run("install", "claude-code").stdout
    assert f"turned off by disableAllHooks in {folder}/settings.json" in next(doctor.examine()).found
    (local := folder / "shop/.claude/settings.local.json").parent.mkdir(parents=True)
    monkeypatch.chdir(folder / "shop")
    for off in (False, True):
        local.write_text(json.dumps({"disableAllHooks": off}))
        assert (str(local) if off else "never ran") in next(doctor.examine()).found
    (folder / "config.toml").write_text("[features]\nhooks = false\n")
    run("install", "codex")
    assert "features.hooks = false" in list(doctor.examine())[1].found
