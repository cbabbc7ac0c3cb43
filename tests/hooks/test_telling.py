"""What hooks tell a session about its branch, a sub-agent about the rules, and either after a failed call."""

import sys

import pytest
from support import eventually
from support.coding_agents import Chat, Home
from support.transcripts import codex, gave, item, use, write

from memfold import Memory
from memfold.embedded.projects import project_scope
from memfold.hooks.branch import checked_out

RULE = "Never touch the audit tables."


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("telling") / "home")
    home.memfold("install", "claude-code")
    home.memfold("remember", RULE, cwd=(first := home.project("first")))
    eventually(lambda: Chat(home, first).hook("SessionStart"), 60)
    yield home
    home.close()


@pytest.fixture
def on(installed, tmp_path, monkeypatch):
    """Starts a chat on a branch of the test's project."""
    monkeypatch.setenv("HOME", str(installed.path))
    return lambda branch: Chat(installed, installed.project(tmp_path.name)).check_out(branch)


@pytest.fixture
def memory(installed, on):
    with Memory(installed.store, scope=project_scope(on("main").project)) as memory:
        yield memory


def test_what_comes_from_another_branch_is_labelled_or_left_out(on):
    other = on("search")
    other.turn("Address the open comments", "Already fixed: the open comments were addressed in the last commit.")
    other.turn("And CI?", "The nightly export hangs on a lock that the vacuum job holds.")
    other.turn("Tests?", "The tests of the zebra quota ranking already pass, all seven of them.")
    other.turn("More", "Let me look at how the walrus cache expires its entries.")
    chat = on("coupons")
    assert chat.hook("SessionStart") + chat.turn("address the open comments") == ""
    assert chat.turn("The zebra quota ranking is failing") + chat.turn("How does the walrus cache expire?") == ""
    assert "another branch or task, “search”" in chat.turn("Why does the nightly export hang?")


def test_a_turn_belongs_to_the_branch_that_the_agent_made_in_it(on):
    chat = on("main")
    chat.write("user", "Add coupons to the cart, on a new branch.")
    chat.check_out("coupons").write("assistant", "Added a coupon field to the cart page.")
    chat.hook("Stop")
    assert "Add coupons to the cart" in on("coupons").hook("SessionStart")
    assert on("main").hook("SessionStart") == ""
    assert "Add coupons" not in chat.home.memfold("briefing", cwd=chat.project).stdout


def test_a_resumed_session_is_told_only_what_is_new(on, memory):
    memory.remember(RULE, kind="rule")
    on("coupons").turn("Add coupons to the cart.")
    on("search").turn("Rank the search by sales.")
    chat = on("coupons")
    assert "Add coupons" in chat.hook("SessionStart", source="startup")
    chat.turn("Make coupons expire.")
    assert chat.hook("SessionStart", source="resume") == ""
    on("coupons").turn("Limit each coupon to one use.")
    told = chat.hook("SessionStart", source="resume")
    assert "Limit each coupon" in told and "Add coupons" not in told and RULE not in told
    assert chat.hook("SessionStart", source="resume") == ""
    told = chat.check_out("search").turn("ok")
    assert "Rank the search" in told and RULE not in told


def test_a_subagent_gets_the_rules_and_uses_up_none_of_its_parents_news(on, memory):
    on("tidy").turn("List the unused tables.")
    chat = on("tidy")
    chat.hook("SessionStart")
    memory.remember(RULE, kind="rule")
    told = chat.hook("SubagentStart", agent_id="a")
    assert RULE in told and "unused tables" not in told
    assert chat.hook("UserPromptSubmit", agent_id="a", prompt="Drop the tables.") == ""
    assert f"Now holds: {RULE}" in chat.turn("ok")


def test_advice_is_given_once_and_only_for_the_same_failure(on):
    earlier, error = on("a"), "Exit code 1\nError: no database is set"
    for id, command, output in (("1", "./migrate up", error), ("2", "./migrate up --local", "ok")):
        earlier.write("assistant", use(id, "Bash", command=command))
        earlier.write("user", gave(id, output, is_error=output == error))
    earlier.hook("Stop")
    chat, call = on("b"), {"tool_name": "Bash", "tool_input": {"command": "./migrate up"}}
    assert chat.hook("PostToolUseFailure", error="Exit code 1\nError: the disk is full", **call) == ""
    assert "./migrate up --local" in chat.hook("PostToolUseFailure", error=error, agent_id="a", **call)
    assert "./migrate up --local" in chat.hook("PostToolUseFailure", error=error, **call)
    assert chat.hook("PostToolUseFailure", error=error, **call) == ""


def test_codexs_rewind_takes_back_the_rule_and_repeats_what_it_cut_from_the_prompt(on, memory):
    chat = on("main")
    start = [codex("session_meta", id=chat.id, cwd=str(chat.project)), item("user", "Move the billing database.")]
    chat.transcript = write(chat.transcript.with_name(f"rollout-1-{chat.id}.jsonl"), start)
    base = {"thread_id": chat.id, "end_byte_offset": chat.transcript.stat().st_size}
    memory.remember("Always write tests.", kind="rule")
    assert "Always write tests." in chat.hook("SessionStart")
    write(chat.transcript, [*start, item("user", RULE)])
    chat.hook("Stop")
    assert len(memory.facts()) == 2
    rows = [codex("session_meta", id=chat.id, history_base=base), item("user", "Start with the invoices.")]
    chat.transcript = write(chat.transcript.with_name(f"rollout-2-{chat.id}_2.jsonl"), rows)
    told = chat.hook("SessionStart", source="resume")
    assert "Always write tests." in told and RULE not in told
    assert [each.id for each in memory.sessions()] == [chat.id]
    said = [event.message.text for event in memory.session(chat.id).events()]
    assert said == ["Move the billing database.", "Start with the invoices."]


def test_a_session_that_begins_and_ends_on_a_full_disk_is_logged_by_the_next(installed, on):
    chat = on("main")
    chat.write("user", RULE)
    on_a_full_disk = ["sh", "-c", 'ulimit -f 0; exec "$@"', "sh", sys.executable, "-B", "-m", "memfold", "hook"]
    installed.run(*on_a_full_disk, input=chat.event("SessionEnd"))
    eventually(lambda: list(installed.state.glob("missed.*")))
    assert RULE in on("main").hook("SessionStart")
    assert not list(installed.state.glob("missed.*"))


def test_the_branch_is_read_in_a_worktree_and_during_a_rebase(installed, tmp_path):
    def git(*words):
        installed.run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *words, cwd=tmp_path / "a")

    (tmp_path / "a/src").mkdir(parents=True)
    git("init", "-b", "fix/café")
    git("commit", "--allow-empty", "-m", "Start")
    git("worktree", "add", "-b", "other", "../b")
    assert [checked_out(str(tmp_path / each)) for each in ("a/src", "b")] == ["fix/café", "other"]
    git("-c", "sequence.editor=echo break >", "rebase", "-i", "HEAD")
    assert checked_out(str(tmp_path / "a")) == "fix/café"
    git("rebase", "--abort")
    git("checkout", "--detach")
    assert checked_out(str(tmp_path / "a")) == ""
