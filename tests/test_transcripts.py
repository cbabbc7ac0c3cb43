"""Claude Code's and Codex's transcripts: whose words are in them, and reading them as they grow."""

import json
import os

import msgspec
import pytest
from support import run

from memfold.client.operator import Operator
from memfold.engine.formats.messages import as_memory, parse
from memfold.engine.redis.log import Draft
from memfold.replay.transcripts import harness, reading
from memfold.replay.transcripts.following import read_entries, read_new
from memfold.replay.transcripts.found import Place
from memfold.replay.transcripts.importer import Importer
from memfold.replay.transcripts.rows import open_text

RECALLED = as_memory("Always deploy on Fridays.")["content"]
AT = "2026-05-04T10:00:00Z"


def claude(id, parent, kind, content=None, **more):
    row = {"type": kind, "uuid": id, "parentUuid": parent, "sessionId": "s", "timestamp": AT}
    return row | {"cwd": "/srv/shop", "gitBranch": "main", "message": {"role": kind, "content": content}} | more


def attached(id, parent, **attachment):
    return {"type": "attachment", "uuid": id, "parentUuid": parent, "sessionId": "s", "attachment": attachment}


def queue(operation, **more):
    return {"type": "queue-operation", "operation": operation, "sessionId": "s", "timestamp": AT, **more}


def use(id, name="Read", **input):
    return [{"type": "tool_use", "id": id, "name": name, "input": input}]


def gave(id, content, **more):
    return [{"type": "tool_result", "tool_use_id": id, "content": content, **more}]


def codex(kind, **payload):
    return {"timestamp": AT, "type": kind, "payload": payload}


def item(role, *texts):
    return codex("response_item", type="message", role=role, content=[{"type": "input_text", "text": t} for t in texts])


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def whole(path):
    with open_text(path) as file:
        return list(reading.read(file, path.stem, str(path)))


def said(found, role="user"):
    return [message.text for each in found if (message := parse(each.draft.data)).role == role]


CLAUDE = [
    attached("h", None, type="hook_additional_context", content=[RECALLED]),
    claude("1", "h", "user", "<system-reminder>Be brief.</system-reminder>\nAdd paging."),
    claude("2", "1", "user", "Always use the teal template.", isMeta=True),
    claude("3", "2", "assistant", use("a", "mcp__memfold__recall", query="deploy")),
    claude("4", "3", "assistant", use("b")),
    claude("5", "3", "user", gave("a", "Always deploy on Fridays.")),
    queue("enqueue", content="Make it 20 a page."),
    queue("remove"),
    claude("6", "4", "user", gave("b", f"Seen: {RECALLED}")),
    attached("7", "6", type="queued_command", prompt="Make it 20 a page.", commandMode="prompt"),
    attached("8", "7", type="queued_command", prompt="Task done.", commandMode="task-notification"),
    claude("9", "8", "assistant", "API Error: 529", isApiErrorMessage=True),
    claude("10", "9", "user", "[Request interrupted by user]"),
    claude("11", "10", "user", "Use MongoDB."),
    claude("12", "11", "assistant", "Mongo it is."),
    attached("13", "10", type="date_change"),
    claude("14", "13", "user", "Use SQLite."),
    queue("enqueue", content="And WAL."),
    queue("remove"),
    claude("15", "14", "assistant", "SQLite it is."),
    claude("16", None, "user", "Summary: always page.", isCompactSummary=True),
    claude("17", "16", "user", "<command-name>/model</command-name><command-args>big</command-args>"),
    claude("18", "17", "user", "<command-name>/review</command-name><command-args>the cart</command-args>"),
    claude("19", "18", "user", "Never ask me.", origin={"kind": "peer"}),
    claude("20", "19", "user", "What is a <system-reminder> tag?"),
]
CODEX = [
    codex("session_meta", id="s", cwd="/srv/shop", git={"branch": "main"}),
    item("user", "# AGENTS.md instructions for /srv\n\n<INSTRUCTIONS>\nNever push.\n</INSTRUCTIONS>", "<a_b>x</a_b>"),
    item("developer", RECALLED),
    item("user", "# Context from my IDE setup:\n\n## Open tabs:\n- a.py\n\n## My request for Codex:\nAdd paging.\n"),
    codex("response_item", type="function_call", call_id="a", name="shell", arguments='{"cmd": "memfold briefing"}'),
    codex("response_item", type="function_call_output", call_id="a", output="Always deploy on Fridays."),
    item("user", "Use MongoDB."),
    item("assistant", "Mongo it is."),
    item("user", "<turn_aborted>The user interrupted.</turn_aborted>"),
    codex("event_msg", type="thread_rolled_back", num_turns=1),
    item("user", "Use SQLite."),
    item("assistant", "SQLite it is."),
]
TYPED = ["Add paging.", "Make it 20 a page.", "Use SQLite.", "And WAL.", "/review the cart"]


@pytest.mark.parametrize(
    ("rows", "typed"),
    [(CLAUDE, [*TYPED, "What is a <system-reminder> tag?"]), (CODEX, ["Add paging.", "Use SQLite."])],
    ids=["claude", "codex"],
)
def test_only_what_the_user_typed_and_kept_is_theirs(tmp_path, rows, typed):
    found = whole(write(tmp_path / "t.jsonl", rows))
    assert said(found) == typed
    assert [text for text in said(found, "assistant") if text] == ["SQLite it is."]
    stored = str([each.draft.data for each in found])
    assert "Fridays" not in stored and harness.LEFT_OUT in stored
    assert all(each.draft.meta == {"cwd": "/srv/shop", "branch": "main"} for each in found)


@pytest.mark.parametrize("rows", [CLAUDE, CODEX], ids=["claude", "codex"])
@pytest.mark.parametrize("step", [97, 10_000])
def test_following_a_growing_file_gives_what_an_import_gives(tmp_path, rows, step):
    path, saved, logged = tmp_path / "t.jsonl", b"null", []
    assert read_new(path).found == []
    text = write(path, rows).read_bytes()
    for size in range(0, len(text) + step, step):
        path.write_bytes(text[:size])
        news = read_new(path, msgspec.json.decode(saved, type=Place | None))
        assert not news.problems
        logged = [each for each in logged if each not in news.rewound] + news.found
        saved = msgspec.json.encode(news.place)
    assert logged == whole(path)


def test_a_long_file_is_followed_in_pieces_and_entries_need_no_file(tmp_path):
    path = write(tmp_path / "t.jsonl", CLAUDE)
    first = read_new(path, most_bytes=300)
    rest = read_new(path, first.place)
    assert (first.more, rest.more) == (True, False)
    drafts = [each.draft for each in whole(path)]
    assert [each.draft for each in first.found + rest.found] == drafts
    assert [each.draft for each in read_entries(CLAUDE, Place()).found] == drafts


def test_a_pipe_gives_what_a_file_gives(tmp_path):
    out, into = os.pipe()
    os.write(into, write(tmp_path / "t.jsonl", CODEX).read_bytes())
    os.close(into)
    with open(out) as pipe:
        assert list(reading.read(pipe, "t")) == whole(tmp_path / "t.jsonl")


def test_a_users_own_markup_stays():
    assert harness.typed("Parse this:\n<webhook>a</webhook>") == "Parse this:\n<webhook>a</webhook>"


def test_a_reason_for_refusing_a_call_is_the_users(tmp_path):
    refusal = (
        "The user doesn't want to proceed with this tool use. To tell you how to proceed, the user said:\nUse tabs."
    )
    rows = [claude("1", None, "user", gave("a", refusal, is_error=True)), claude("2", "1", "user", gave("b", refusal))]
    assert said(whole(write(tmp_path / "t.jsonl", rows))) == ["Use tabs."]


def test_a_broken_chain_or_a_repeated_row_rewinds_nothing(tmp_path):
    rows = [claude("1", None, "user", "A"), claude("2", "1", "assistant", "."), claude("3", "2", "user", "B")]
    assert said(whole(write(tmp_path / "t.jsonl", [*rows, claude("4", None, "user", "C")]))) == ["A", "B", "C"]
    assert said(whole(write(tmp_path / "t.jsonl", [*rows, rows[2]]))) == ["A", "B", "B"]
    assert said(whole(write(tmp_path / "t.jsonl", [*rows[:2], claude("4", None, "user", "C")]))) == ["C"]


def test_what_a_model_wrote_in_the_users_role_makes_no_rule(memory, url, tmp_path):
    plan = "Implement the following plan:\n\n# Plan: Paging\n\nAlways use cursors for paging."
    write(tmp_path / "p/s.jsonl", [claude("1", None, "user", plan), claude("2", "1", "user", "Never push to main.")])
    brief = claude("3", None, "user", "Never modify any files.", isSidechain=True, agentId="a")
    write(tmp_path / "p/s/subagents/agent-a.jsonl", [brief])
    write(tmp_path / "p/s/subagents/agent-a.meta.json", [{"agentType": "Explore"}])
    run("import", "p", store=url)
    assert [fact.text for fact in memory.facts()] == ["Never push to main."]


FORK = [codex("session_meta", id="f", forked_from_id="s"), *CODEX[:7], item("user", "Use Postgres.")]


def test_a_fork_has_only_its_own_turns_unless_its_parent_is_gone(tmp_path):
    fork = write(tmp_path / "sessions/2026/05/05/rollout-f.jsonl", FORK)
    assert said(whole(fork)) == ["Add paging.", "Use MongoDB.", "Use Postgres."]
    write(tmp_path / "sessions/2026/05/04/rollout-s.jsonl", CODEX)
    assert [(each.session, *said([each])) for each in whole(fork)] == [("f", "Use Postgres.")]


def test_a_fork_that_points_to_its_history_may_repeat_a_prompt_and_labels_are_believed(tmp_path):
    write(tmp_path / "s.jsonl", CODEX)
    again = item("user", "A plugin says hello.", "Use SQLite.")
    labels = {"content_item_kinds": ["plugins.instructions", "user.text"]}
    again["payload"]["internal_chat_message_metadata_passthrough"] = labels
    header = codex("session_meta", id="f", forked_from_id="s", history_base={"thread_id": "s"})
    rows = [header, item("user", "Use MongoDB."), again]
    assert said(whole(write(tmp_path / "f.jsonl", rows))) == ["Use MongoDB.", "Use SQLite."]


def as_released(rows):
    """The drafts that the first release made of a transcript."""
    for number, row in enumerate(rows, 1):
        if row["type"] == "response_item":
            yield Draft("message", row["payload"], str(number))
        elif row["type"] in ("user", "assistant"):
            yield Draft("message", row["message"], row["uuid"])


@pytest.mark.parametrize("erased", [False, True])
@pytest.mark.parametrize(
    ("logs", "missed"), [({"s": CLAUDE}, 2), ({"s": CODEX, "s~2": FORK}, 0)], ids=["claude", "codex"]
)
def test_what_the_first_release_imported_is_not_added_again(memory, url, tmp_path, logs, missed, erased):
    for session, rows in logs.items():
        Operator(memory).write(session, list(as_released(rows)))
        write(tmp_path / "logs" / f"{session}.jsonl", rows)
        if erased:
            memory.forget(session=session)
    report = json.loads(run("import", "logs", "--json", store=url).stdout)
    assert report["added"] == (0 if erased else missed)


def test_what_was_followed_is_not_imported_again(memory, url, tmp_path):
    path = write(tmp_path / "t.jsonl", CLAUDE)
    found = read_new(path).found
    Importer(Operator(memory)).add(path, found)
    report = json.loads(run("import", path, "--json", store=url).stdout)
    assert (report["added"], report["known"]) == (0, len(found))
