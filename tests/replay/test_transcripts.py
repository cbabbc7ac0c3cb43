"""Claude Code's and Codex's transcripts: whose words are in them, and reading them as they grow."""

import json
import os

import msgspec
import pytest
from support import run
from support.transcripts import (
    CLAUDE,
    CODEX,
    claude,
    codex,
    gave,
    item,
    said,
    whole,
    write,
)

from memfold.client.operator import Operator
from memfold.engine.redis.log import Draft
from memfold.replay.transcripts import harness, reading
from memfold.replay.transcripts.following import read_entries, read_new, unread
from memfold.replay.transcripts.found import Place
from memfold.replay.transcripts.importer import Importer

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


@pytest.mark.parametrize("most_bytes", [None, 100])
def test_a_rewritten_rollout_gives_only_its_new_turns(tmp_path, most_bytes):
    def prompt(second, text):
        item = {"type": "message", "role": "user", "content": text}
        return {"type": "response_item", "timestamp": f"2026-01-01T00:00:0{second}Z", "payload": item}

    header, later = {"type": "session_meta", "payload": {"id": "s"}}, [f"Turn {n}." for n in range(5)]
    place = read_new(path := write(tmp_path / "t.jsonl", [header, prompt(0, "Long. " * 40)])).place
    write(path, [header, prompt(0, "Short."), *(prompt(n, text) for n, text in enumerate(later, 1))])
    found = []
    while unread(path, place):
        news = read_new(path, place, most_bytes)
        found, place = found + news.found, news.place
    assert said(found) == later
