"""`memfold hook`, run as a coding agent runs it, on one user's store with a project for each test."""

import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from support import eventually
from support.canary import CANARY, in_files
from support.coding_agents import Chat, Home

from memfold.embedded.projects import project_scope
from memfold.engine.tokens import estimate
from memfold.projections.context import unasked

RULE = "Never touch the audit tables."
LESSON = "The flaky checkout test came from a stale Redis connection in the payment fixture."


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
    Chat(home, home.path).hook("Stop")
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
def test_a_hung_store_holds_up_no_agent_and_the_logging_goes_on_afterwards(home, project, memory):
    Chat(home, project).turn(RULE)
    daemon = next(each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(home.store))
    chat = Chat(home, project)
    chat.patient = False
    chat.write("user", "Add an index.")
    daemon.send_signal(signal.SIGSTOP)
    try:
        assert chat.hook("UserPromptSubmit", prompt="go on") == ""
        assert last_fault(home).startswith("TimeoutError")
    finally:
        daemon.send_signal(signal.SIGCONT)
    eventually(lambda: logged(memory, chat) == ["Add an index."], 60)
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


@pytest.mark.parametrize(
    ("module", "heavy"),
    [("cli.hook", {"redis", "msgspec"}), ("hooks.handling", {"numpy", "sqlite_utils", "structlog", "openai"})],
)
def test_a_hook_loads_none_of_the_heavy_packages(home, module, heavy):
    loaded = home.run(sys.executable, "-c", f"import sys, memfold.{module}; print(*sys.modules)").stdout.split()
    assert f"memfold.{module}" in loaded and heavy.isdisjoint(loaded)


@pytest.mark.parametrize(
    ("variables", "own"),
    [
        ({"CLAUDE_CODE_ENTRYPOINT": "sdk-py"}, False),
        ({"CLAUDE_CODE_ENTRYPOINT": "sdk-ts"}, False),
        ({"CLAUDE_CODE_ENTRYPOINT": "my-shop", "CLAUDE_AGENT_SDK_VERSION": "0.2"}, False),
        ({"CODEX_INTERNAL_ORIGINATOR_OVERRIDE": "codex_sdk_ts"}, False),
        ({"CLAUDE_CODE_ENTRYPOINT": "sdk-cli"}, True),
        ({"CLAUDE_CODE_ENTRYPOINT": "claude-vscode", "CLAUDE_AGENT_SDK_VERSION": "0.2"}, True),
    ],
)
def test_a_run_that_an_sdk_started_is_neither_told_nor_logged(home, project, memory, variables, own):
    memory.remember(RULE, kind="rule")
    chat = Chat(home, project)
    chat.variables = variables
    assert (RULE in chat.turn("I live at 7 Elm Road.")) == own
    Chat(home, project).hook("SessionStart")
    assert bool(memory.scan("Elm Road")) == own


@pytest.mark.parametrize(("originator", "own"), [("codex_python_sdk", False), ("codex_exec", True)])
def test_codexs_rollout_says_whether_an_sdk_started_it(home, project, memory, originator, own):
    memory.remember(RULE, kind="rule")
    chat = Chat(home, project)
    chat.transcript = chat.transcript.with_name(f"rollout-{chat.id}.jsonl")
    header = {"type": "session_meta", "payload": {"id": chat.id, "originator": originator}}
    chat.transcript.write_text(json.dumps(header) + "\n")
    assert (RULE in chat.hook("SessionStart")) == own


@pytest.mark.parametrize("undo", ["command", "editor"])
def test_what_was_said_while_excluded_is_never_logged(home, project, memory, undo):
    chat = Chat(home, project)
    chat.turn("Before.")
    home.memfold("exclude", cwd=project)
    chat.turn(f"During {CANARY}.")
    if undo == "command":
        chat.write("user", f"No hook saw {CANARY}.")
        home.memfold("exclude", "--undo", cwd=project)
    else:
        (home.path / ".config/memfold/excluded").write_text("")
    chat.turn("After.")
    chat.fork().turn("In a fork.")
    assert logged(memory, chat) == ["Before.", "Noted.", "After.", "Noted."]
    assert memory.scan("In a fork") and not memory.scan(CANARY)


def test_cursors_events_go_to_their_own_projects(home, project, memory):
    private, before = home.project("private in cursor"), set(memory.scopes())
    home.memfold("exclude", cwd=private)
    for roots, text in (([project], RULE), ([private], CANARY), ([project, private], CANARY), ([], CANARY)):
        chat = Chat(home, project)
        chat.transcript.write_text(json.dumps({"role": "user", "message": {"content": text}}) + "\n")
        chat.hook("Stop", cwd=None, cursor_version="2", workspace_roots=list(map(str, roots)))
    chat.hook("Stop", cwd=None)
    Chat(home, project).hook("SessionStart")
    assert set(memory.scopes()) - before == {memory.scope}
    assert memory.scan(RULE) and not memory.scan(CANARY)


@pytest.mark.parametrize("whole", ["session", "scope"])
def test_an_erased_session_comes_back_neither_from_its_transcript_nor_from_a_fork(home, project, memory, whole):
    chat = Chat(home, project)
    chat.turn(f"Logged {CANARY}.")
    chat.write("user", f"No hook saw {CANARY}.")
    memory.forget(**{whole: chat.id if whole == "session" else True})
    (fork := chat.fork()).turn("In a fork.")
    chat.hook("SessionEnd")
    home.memfold("import", chat.transcript, fork.transcript, cwd=project)
    assert [each.id for each in memory.sessions()] == [fork.id]
    assert logged(memory, fork) == ["In a fork.", "Noted."]
    chat.turn("Afterwards.")
    assert logged(memory, chat) == ["Afterwards.", "Noted."]


def test_a_fork_does_not_bring_back_an_erased_event(home, project, memory):
    chat = Chat(home, project)
    chat.turn(CANARY)
    memory.forget(session=chat.id, event=memory.scan(CANARY)[0].id)
    (fork := chat.fork()).hook("Stop")
    assert logged(memory, fork) == ["Noted."]


def test_a_queued_prompt_is_logged_and_never_in_the_hooks_state(home, project, memory):
    chat = Chat(home, project)
    chat.turn("Start.")
    for operation in ({"operation": "enqueue", "content": CANARY}, {"operation": "remove"}):
        with chat.transcript.open("a") as file:
            file.write(json.dumps({"type": "queue-operation", "sessionId": chat.id} | operation) + "\n")
        chat.hook("Stop")
        assert not in_files(home.state)
    chat.write("assistant", "Done.")
    chat.hook("Stop")
    assert logged(memory, chat) == ["Start.", "Noted.", CANARY, "Done."]


def test_a_bookmark_of_the_last_release_loses_its_queued_words_and_goes_on(home, project, memory):
    chat = Chat(home, project)
    chat.turn("Start.")
    (path,) = (home.state / "transcripts" / memory.scope).glob("*.json")
    saved = json.loads(path.read_text())
    del saved["place"]["tail"]
    saved["place"]["kept"]["queue"] = [["2026-01-01T00:00:00Z", CANARY]]
    path.write_text(json.dumps(saved))
    home.memfold("forget", "--whole-scope", "--scope", "another")
    assert not in_files(home.state)
    chat.turn("Go on.")
    assert logged(memory, chat) == ["Start.", "Noted.", "Go on.", "Noted."]


def test_no_turn_is_skipped_when_an_old_line_is_shortened(home, project, memory):
    chat, long = Chat(home, project), "Read this. " * 100
    chat.turn(long)
    chat.transcript.write_text(chat.transcript.read_text().replace(long, "Read."))
    for number in range(8):
        chat.write("user", f"Turn {number}.")
    chat.hook("Stop")
    assert logged(memory, chat) == [long, "Noted.", *(f"Turn {number}." for number in range(8))]
    assert not last_fault(home)


@pytest.mark.slow
@pytest.mark.parametrize("module", ["redis", "json"])
def test_a_projects_python_path_reaches_no_process_of_a_hook(tmp_path, request, module):
    home = Home(tmp_path / "home")
    request.addfinalizer(home.close)
    home.memfold("install", "claude-code")
    home.memfold("remember", RULE, "--kind", "rule", cwd=(shop := home.project("shop")))
    home.memfold("stop")
    (shop / f"{module}.py").write_text(f"open({str(shop / 'ran')!r}, 'w').close()")
    command = json.loads((home.path / ".claude/settings.json").read_text())["hooks"]["Stop"][0]["hooks"][0]["command"]
    if module == "redis":  # As the last release installed it.
        command = command.replace(" -E ", " ")
    event = json.dumps({"hook_event_name": "SessionStart", "session_id": "s", "cwd": str(shop)})
    eventually(lambda: RULE in home.run("sh", "-c", command, input=event, PYTHONPATH=str(shop)).stdout, 60)
    assert not (shop / "ran").exists()
