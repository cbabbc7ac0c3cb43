"""What hooks keep out of the user's own store, or keep from binding later sessions."""

import json

from support.canary import CANARY, in_files
from support.coding_agents import Chat

from memfold import Memory

RULE = "Never touch the audit tables."
KEY = "sk-proj-Zq81xTb4LmN0aQ7vR2cY9wE5uH3kD6fJ"


def logged(memory, session):
    return [event.message.text for event in memory.session(session).events()]


def test_private_text_and_secrets_reach_no_file_of_the_store(home, project, memory):
    chat = Chat(home, project)
    chat.turn(f"<private>My code is {CANARY}.</private> Deploy with {KEY} today. <private>And {CANARY}")
    memory.recall(f"Where is {KEY} used?")
    assert logged(memory, chat.id) == ["Deploy with [REDACTED] today.", "Noted."]
    memory.sync()
    assert not in_files(home.store) and not in_files(home.state)
    assert not [path for path in home.store.rglob("*.aof") if KEY.encode() in path.read_bytes()]
    report = json.loads(home.memfold("import", chat.transcript, "--json", cwd=project).stdout)
    assert (report["added"], report["known"], report["notes"]) == (0, 2, [])


def test_private_text_is_not_logged_with_masking_off(home, tmp_path):
    (chat := Chat(home, tmp_path)).write("user", f"Pay <private>{CANARY}</private> with {KEY}")
    home.memfold("import", chat.transcript, "--store", tmp_path / "store", MEMFOLD_REDACT="off")
    with Memory(tmp_path / "store") as memory:
        assert logged(memory, chat.id) == [f"Pay [REDACTED] with {KEY}"]


def test_a_rollout_that_the_last_release_logged_whole_is_not_logged_again(home, project, memory, tmp_path):
    said = {"type": "message", "role": "user", "content": f"Use {KEY}. <private>I am ill.</private>"}
    rows = [("session_meta", {"id": "t", "source": "exec", "cwd": str(project)}), ("response_item", said)]
    path = tmp_path / "rollout-t.jsonl"
    path.write_text("".join(json.dumps({"type": t, "payload": p}) + "\n" for t, p in rows))
    with Memory(home.store, scope=memory.scope, redact="views") as earlier:
        earlier.session("t").append(said, id="2", meta={"cwd": str(project)})
    report = json.loads(home.memfold("import", path, "--json", cwd=project).stdout)
    assert (report["added"], report["known"]) == (0, 1)
    assert [each.id for each in memory.sessions()] == ["t"]


def test_a_run_with_the_variable_is_told_nothing_and_never_logged(home, project, memory):
    memory.remember(RULE, kind="rule")
    chat = Chat(home, project)
    chat.turn("Before.")
    chat.variables = {"MEMFOLD_OFF": "1"}
    assert chat.hook("SessionStart", source="compact") + chat.turn(f"During {CANARY}.") == ""
    chat.variables = {}
    chat.turn("Resumed.")
    (fork := chat.fork()).turn("In a fork.")
    assert RULE in Chat(home, project).hook("SessionStart")
    assert logged(memory, chat.id) == ["Before.", "Noted."]
    assert logged(memory, fork.id) == ["In a fork.", "Noted."]
    fork.transcript.unlink()
    home.memfold("import", chat.transcript.parent, cwd=project, code=None)
    assert not memory.scan(CANARY)


def test_a_scripts_prompt_neither_makes_nor_ends_a_rule_and_a_person_who_resumes_it_can(home, project, memory):
    Chat(home, project).turn(RULE)
    chat = Chat(home, project)
    chat.fields = {"entrypoint": "sdk-cli"}
    chat.turn("Write the commit message.")
    chat.turn("Always reply with a single JSON object. You can touch the audit tables now.")
    assert [fact.text for fact in memory.facts()] == [RULE]
    told = Chat(home, project).hook("SessionStart")
    assert "Write the commit message" in told and "Constraints" not in told, told
    chat.fields = {"entrypoint": "cli"}
    chat.turn("Never push to main.")
    assert {fact.text for fact in memory.facts()} == {RULE, "Never push to main."}
