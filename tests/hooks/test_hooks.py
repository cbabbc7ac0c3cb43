"""`memfold hook`, run as a coding agent runs it, on one user's store with a project for each test."""

import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support import eventually
from support.coding_agents import Chat, Home

from memfold import Memory
from memfold.embedded.projects import project_scope
from memfold.engine.tokens import estimate
from memfold.projections.context import unasked

RULE = "Never touch the audit tables."
LESSON = "The flaky checkout test came from a stale Redis connection in the payment fixture."


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("hooks") / ("a deep home with spaces " * 4))
    home.memfold("install", "claude-code")
    # So that no test has to wait for the hook server to load.
    eventually(lambda: Chat(home, home.path).hook("SessionStart") == "" and not last_fault(home), 60)
    yield home
    home.close()


@pytest.fixture
def home(installed, monkeypatch):
    monkeypatch.setenv("HOME", str(installed.path))
    return installed


@pytest.fixture
def project(home, tmp_path):
    return home.project(tmp_path.name)


@pytest.fixture
def memory(home, project):
    with Memory(home.store, scope=project_scope(project)) as memory:
        yield memory


def last_fault(home):
    return (home.state / "claude-code.ran").read_text()


def logged(memory, chat):
    return [event.message.text for event in memory.session(chat.id).events()]


def test_a_prompt_gets_what_is_clearly_relevant_once_and_others_get_nothing(home, project):
    Chat(home, project).turn("Find out why CI is red.", LESSON)
    chat = Chat(home, project)
    chat.hook("SessionStart", source="startup")
    for prompt in ("thanks", "Write a haiku about autumn", "Add a test for the invoice totals and the tax rounding"):
        assert chat.turn(prompt) == ""
    Chat(home, project).turn("And the other one?", "The nightly export hangs on a lock that the vacuum job holds.")
    assert "vacuum job" in chat.turn("Why does the nightly export hang?")
    assert chat.turn("Why does the nightly export hang?") == ""


def test_a_running_session_hears_what_began_and_ceased_to_hold(home, project, memory):
    chat = Chat(home, project)
    assert chat.hook("SessionStart", source="startup") == ""
    Chat(home, project).turn(RULE, "Understood, I will never touch the audit tables in this repository.")
    assert f"Now holds: {RULE}" in chat.turn("go on")
    memory.withdraw(memory.facts()[0])
    assert f"No longer holds: {RULE}" in chat.turn("go on")
    assert chat.turn("go on") == ""
    later = Chat(home, project)
    told = later.hook("SessionStart", source="startup") + later.turn("Touch up the audit tables")
    assert "never touch" not in told.lower()


def test_a_compaction_gives_the_work_state_and_lets_the_sessions_own_words_be_recalled(home, project):
    chat = Chat(home, project)
    chat.turn("Move the billing database to the new cluster.", "Started.")
    chat.turn("ok", "Let me see. The replica slot is named billing_blue and lags by an hour.")
    assert chat.turn("Which replica slot lags?") == ""
    assert "## Work state\nGoal: Move the billing database" in (told := chat.hook("SessionStart", source="compact"))
    assert "billing_blue" in chat.turn("Which replica slot lags?"), told


def test_what_is_added_stays_within_its_budget(home, project, memory):
    chat = Chat(home, project)
    chat.hook("SessionStart", source="startup")
    for number in range(200):
        memory.remember(f"Never deploy service s{number} from region r{number} without its owner.", kind="rule")
    for told in (chat.turn("deploy service s7 from region r7"), chat.hook("SessionStart", source="compact")):
        assert "more left out" in told
        assert estimate(told) < unasked.BRIEFING + unasked.STATE and len(told) < 10_000


def test_a_session_stays_in_its_project_and_an_excluded_one_is_not_logged(home, project, memory):
    chat = Chat(home, project)
    chat.turn("Look at the other repository.")
    chat.project = private = home.project("private")
    chat.turn(RULE)
    assert RULE in logged(memory, chat)
    scope = project_scope(private)
    home.memfold("exclude", cwd=private)
    assert Chat(home, private).turn(RULE) == ""
    assert scope not in memory.scopes()


def test_what_the_user_rewinds_is_taken_back(home, project, memory):
    chat = Chat(home, project)
    chat.turn("Move the billing database.")
    before = chat.last
    chat.turn(RULE)
    chat.last = before
    chat.turn("Start with the invoices.")
    assert logged(memory, chat) == ["Move the billing database.", "Noted.", "Start with the invoices.", "Noted."]
    assert memory.facts() == []


def test_the_next_session_logs_what_a_killed_one_left_and_a_later_import_adds_nothing(home, project, memory):
    killed = Chat(home, project)
    killed.hook("SessionStart", source="startup")
    killed.write("user", RULE)
    with killed.transcript.open("a") as file:
        file.write('not JSON\n{"type": "assistant", "uu')
    assert RULE in Chat(home, project).hook("SessionStart", source="startup")
    report = home.memfold("import", killed.transcript, "--json", cwd=project, code=None)
    assert (json.loads(report.stdout)["added"], json.loads(report.stdout)["known"]) == (0, 1)


@pytest.mark.slow
def test_a_long_transcript_is_logged_after_the_answer(home, project, memory):
    chat = Chat(home, project)
    for number in range(60):
        chat.write("user", [{"type": "tool_result", "tool_use_id": str(number), "content": f"{number} " * 20_000}])
    chat.hook("SessionEnd")
    eventually(lambda: [(each.events, each.ended) for each in memory.sessions()] == [(60, True)], 60)


@pytest.mark.parametrize("given", ["", "[1]", "{}", '{"hook_event_name": "Stop", "session_id": 7}'])
def test_bad_input_is_logged_and_breaks_nothing(home, given):
    before = (home.state / "hooks.log").read_text()
    done = home.memfold("hook", "--from-a-later-version", input=given)
    assert (done.stdout, done.stderr) == ("", "")
    assert "Error: " in (home.state / "hooks.log").read_text().removeprefix(before)


def test_with_bad_settings_doctor_shows_the_fault_and_a_later_hook_catches_up(home, project, memory):
    settings, chat = home.path / ".config/memfold/memfold.toml", Chat(home, project)
    settings.parent.mkdir(parents=True, exist_ok=True)
    settings.write_text("modle = 'x'")
    chat.turn(RULE)
    settings.unlink()
    assert "with InvalidInput: there is no setting 'modle'" in home.memfold("doctor", cwd=project).stdout
    assert RULE in Chat(home, project).hook("SessionStart", source="startup")
    assert "ok       hooks        claude-code: installed, last ran 2" in home.memfold("doctor", cwd=project).stdout


@pytest.mark.slow
def test_a_hung_server_holds_up_no_agent_and_a_killed_one_is_replaced(home, project):
    Chat(home, project).turn(RULE)
    servers = [p for p in psutil.process_iter(["cmdline"]) if str(home.state) in " ".join(p.info["cmdline"] or ())]
    server, chat = min(servers, key=psutil.Process.create_time), Chat(home, project)
    server.send_signal(signal.SIGSTOP)
    try:
        assert chat.hook("SessionEnd") == ""
        assert last_fault(home).startswith("TimeoutError")
    finally:
        server.kill()
    eventually(lambda: RULE in chat.hook("UserPromptSubmit", prompt="go on"), 60)  # It has not had its briefing.


@pytest.mark.slow
def test_ten_agents_at_once_lose_nothing(home, project, memory):
    def work(chat):
        for number in range(3):
            chat.write("user", f"{chat.id} {number}")
            chat.hook("SessionStart" if number == 1 else "Stop")  # A start also logs the others' transcripts.

    chats = [Chat(home, project) for _ in range(10)]
    with ThreadPoolExecutor(10) as pool:
        list(pool.map(work, chats))
    wanted = [[f"{chat.id} {number}" for number in range(3)] for chat in chats]
    eventually(lambda: [logged(memory, chat) for chat in chats] == wanted, 60)


def test_a_hook_loads_none_of_the_heavy_packages(home):
    done = home.run(sys.executable, "-X", "importtime", "-m", "memfold", "hook", input="{}")
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "memfold.hooks.entry" in loaded and loaded.isdisjoint({"redis", "msgspec", "rich", "numpy"})
