"""Hooks add the rules for every project, and leave out what the client loads by itself."""

import pytest
from support.coding_agents import Chat, Home

from memfold.hooks import loaded


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = Home(tmp_path / "home")
    home.store.mkdir(parents=True)
    monkeypatch.setenv("HOME", str(home.path))
    for name in ("CLAUDE_CONFIG_DIR", "CODEX_HOME"):
        monkeypatch.delenv(name, raising=False)
    yield home
    home.close()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.mark.slow
def test_a_rule_for_everywhere_reaches_each_project_once_and_its_end_too(home):
    home.memfold("remember", "Never force-push.", "--everywhere", "--key", "push")
    chat = Chat(home, home.project("shop"))
    assert "Never force-push." in chat.hook("SessionStart", source="startup")
    assert "Never force-push." in chat.hook("SubagentStart", agent_id="a")
    assert chat.turn("Hello") == ""
    home.memfold("remember", "Force-push only your own branches.", "--everywhere", "--key", "push")
    assert "No longer holds: Never force-push." in chat.turn("Go on")


@pytest.mark.slow
def test_a_client_is_not_told_what_it_loads(home):
    shop = home.project("shop")
    write(shop, {"CLAUDE.md": "## Data\n- Never edit the ledger.", "AGENTS.md": "- Always sort the changelog."})
    home.memfold("import", "CLAUDE.md", "AGENTS.md", cwd=shop)
    told = Chat(home, shop).hook("SessionStart", source="startup")
    assert "changelog" in told and "ledger" not in told
    told = Chat(home, shop).hook("SessionStart", source="startup", transcript_path=str(shop / "rollout-1.jsonl"))
    assert "ledger" in told and "changelog" not in told


def test_only_the_files_that_a_client_loads_at_its_start_count(home):
    shop = home.project("shop")
    write(home.path, {".claude/CLAUDE.md": "own", "AGENTS.md": "above the repository"})
    write(shop, {"CLAUDE.md": "@docs/more.md", "docs/more.md": "@../CLAUDE.md", "deep/CLAUDE.md": "below"})
    write(shop, {".claude/rules/all.md": "rule", ".claude/rules/some.md": "---\npaths: src/**\n---\nsome"})
    write(shop, {"AGENTS.md": "top", "deep/AGENTS.md": "overridden", "deep/AGENTS.override.md": "override"})
    assert set(loaded.files("claude-code", str(shop))) == {"own", "@docs/more.md", "@../CLAUDE.md", "rule"}
    assert loaded.files("codex", str(shop / "deep")) == ("top", "override")
    assert loaded.files("", str(shop)) == ()
