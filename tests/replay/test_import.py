import json

import pytest
from support import assistant, call, conversation, result, run, user

from memfold.engine.events import Scope
from memfold.engine.redis.keys import ShardKeys, session_keys

CHAT = [user("Où est le café?"), call("c"), result("c", "rue 7"), assistant("Rue 7.")]
SYSTEM = {"role": "system", "content": "You are helpful."}


def jsonl(*rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def data(memory, session):
    return [event.data for event in memory.session(session).events()]


def imported(url, *paths, code=0):
    return json.loads(run("import", *paths, "--json", store=url, code=code).stdout)


@pytest.mark.parametrize(
    "text",
    [
        jsonl(*CHAT),
        json.dumps(CHAT),
        json.dumps(CHAT, indent=2),
        json.dumps({"messages": CHAT}, indent=2),
        jsonl({"id": "log", "messages": CHAT}),
        "\ufeff\r\n" + jsonl(*CHAT).replace("\n", "\r\n \r\n"),
        jsonl(*CHAT).replace("\n", "\r").rstrip(),
    ],
    ids=["lines", "array", "indented", "object", "run", "Windows", "old Mac"],
)
def test_every_layout_gives_the_same_session_and_a_second_run_adds_nothing(memory, url, tmp_path, text):
    (tmp_path / "log.JSONL").write_bytes(text.encode())
    assert [imported(url, "log.JSONL")["added"] for _ in range(2)] == [4, 0]
    assert data(memory, "log") == CHAT


def test_a_claude_code_transcript_keeps_its_ids_and_times_and_a_subagent_is_apart(memory, url, tmp_path):
    def row(uuid, kind, content, **more):
        stamp = f"2026-01-05T10:00:0{uuid}Z"
        return {
            "type": kind,
            "uuid": uuid,
            "sessionId": "s1",
            "timestamp": stamp,
            "message": {"content": content},
            **more,
        }

    rows = [{"type": "file-history-snapshot", "messageId": "m"}, row("1", "user", "Hi"), {"type": "progress"}]
    (tmp_path / "t.jsonl").write_text(
        jsonl(*rows, row("2", "user", "Go", isSidechain=True), row("3", "assistant", "Hello"))
    )
    imported(url, "t.jsonl")
    found = [(event.id, event.at.second, event.data) for event in memory.session("s1").events()]
    assert found == [("1", 1, user("Hi")), ("3", 3, assistant("Hello"))]
    assert data(memory, "s1/sidechain") == [user("<parent-agent>\nGo\n</parent-agent>")]


def test_a_codex_rollout_gives_each_item_once(memory, url, tmp_path):
    item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Hi"}]}
    rows = [("session_meta", {"id": "r1"}), ("response_item", item), ("event_msg", {"message": "Hi"})]
    (tmp_path / "r.jsonl").write_text(
        jsonl(*({"timestamp": "2026-01-05T10:00Z", "type": t, "payload": p} for t, p in rows))
    )
    imported(url, "r.jsonl")
    assert data(memory, "r1") == [item]


def test_a_file_that_grew_adds_only_its_new_lines_after_redis_has_forgotten_the_ids(memory, url, client, tmp_path):
    log = conversation(300, output_words=2)
    (tmp_path / "log.jsonl").write_text(jsonl(*log[:1100]))
    imported(url, "log.jsonl")
    memory.sync()
    for shard in range(2):
        client.delete(*session_keys(ShardKeys(shard).session(Scope("default", "default"), "log")))
    (tmp_path / "log.jsonl").write_text(jsonl(*log))
    report = imported(url, "log.jsonl")
    assert (report["added"], report["known"]) == (100, 1100)
    assert data(memory, "log") == log


def test_damage_is_named_and_the_rest_is_imported(memory, url, tmp_path):
    (folder := tmp_path / "logs").mkdir()
    rows = jsonl(*CHAT).encode().splitlines(keepends=True)
    deep = jsonl(user(json.loads("[" * 90 + "]" * 90))).encode()
    (folder / "a.jsonl").write_bytes(
        rows[0][:20] + b"\n" + rows[1] + b'{"role":"user","content":"\xe9"}\n' + deep + rows[3]
    )
    (folder / "b.json").write_text('{"name": "a package"}')
    (folder / "c.jsonl").write_text(jsonl(*CHAT), encoding="utf-16")
    (folder / "d.jsonl").write_text(jsonl(user("x") | {"timestamp": "5/1/26"}, user("kept")))
    (folder / "LICENSE").write_text("not a log")
    problems = "\n".join(imported(url, "logs", code=1)["problems"])
    for cause in ("a.jsonl:1: it is not valid JSON", "a.jsonl:3: it is not UTF-8", "a.jsonl:4: the event is nested"):
        assert cause in problems
    assert "b.json:1: it is not a chat" in problems and "d.jsonl:1: '5/1/26' is not an ISO time" in problems
    assert "UTF-8" in next(line for line in problems.splitlines() if "c.jsonl" in line)
    assert (data(memory, "a"), data(memory, "d")) == (
        [CHAT[1], CHAT[3]],
        [user("x") | {"timestamp": "5/1/26"}, user("kept")],
    )


def test_two_logs_of_one_name_become_two_sessions(memory, url, tmp_path):
    for name, last in (("one", "A"), ("two", "B")):
        (tmp_path / f"{name}.jsonl").write_text(jsonl({"id": 0, "messages": [user("Hi"), assistant(last)]}))
    assert [imported(url, "one.jsonl", "two.jsonl")["added"] for _ in range(2)] == [4, 0]
    assert [data(memory, session.id)[1]["content"] for session in memory.sessions()] == ["A", "B"]


def test_an_import_waits_on_back_pressure(memory, url, tmp_path, monkeypatch):
    monkeypatch.setenv("MEMFOLD_BACKLOG_BYTES", "20000")
    (tmp_path / "log.jsonl").write_text(jsonl(*conversation(150)))
    assert imported(url, "log.jsonl")["added"] == 600
    assert data(memory, "log") == conversation(150)


def test_an_export_imports_to_the_same_events_and_facts(memory, url, tmp_path):
    session = memory.session("a/b")
    session.extend([*CHAT, user("lone \ud83d and \u2028")], at="2026-01-05T10:00:00.000001Z")
    session.record("artifact", {"path": "out.csv"})
    session.end()
    memory.remember("The port is 5433", key="port")
    run("export", "-o", "all.jsonl", store=url)
    imported(url, "all.jsonl", "--scope", "copy")
    copy = memory.scoped("copy")
    assert [(e.id, e.at, e.kind, e.data) for e in copy.session("a/b").events()] == [
        (e.id, e.at, e.kind, e.data) for e in session.events()
    ]
    assert [fact.text for fact in copy.facts()] == [fact.text for fact in memory.facts()]
    assert imported(url, "all.jsonl")["added"] == 0


def test_a_derived_export_has_every_fact_and_summary_and_still_imports(memory, url, tmp_path, monkeypatch):
    monkeypatch.setattr("memfold.worker.exporting._SUMMARIES_A_PAGE", 2)
    memory.session("old").append(user("Book a table. I am allergic to peanuts."), at="2026-01-05T10:00Z")
    memory.session("old").end()
    memory.session("new").append(user("Cancel the table."), at="2026-01-13T10:00Z")
    memory.remember("The port is 5432", key="port")
    memory.remember("The port is 5433", key="port")
    memory.scoped("bob").remember("Bob lives in Oslo")

    def derived(what, *options):
        run("export", "--derived", "-o", "all.jsonl", *options, store=url)
        rows = map(json.loads, (tmp_path / "all.jsonl").read_text().splitlines())
        return [row["data"] for row in rows if row.get("derived") == what]

    assert [fact["text"] for fact in derived("fact", "--session", "old")] == ["I am allergic to peanuts."]
    assert [summary["key"] for summary in derived("summary", "--session", "old")] == ["old#0", "old"]
    assert [fact["text"] for fact in derived("fact")] == [fact.text for fact in memory.facts(history=True)]
    summaries = {summary["key"]: summary["text"] for summary in derived("summary")}
    assert list(summaries) == ["old#0", "2026-01-05", "2026-01-13", "project", "new", "old", "2026-W02", "2026-W03"]
    assert summaries["new"] == memory.session("new").summary().text and "Cancel the table" in summaries["2026-W03"]

    report = imported(url, "all.jsonl", "--scope", "copy")
    assert (report["added"], report["problems"]) == (4, [])


def write_namesakes(tmp_path, **logs):
    for folder, log in logs.items():
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "chat.jsonl").write_text(jsonl(*log))


@pytest.mark.parametrize("forgotten", [["chat"], ["chat~2"], ["chat~2", "chat"]], ids=" ".join)
def test_erasing_a_namesake_neither_revives_nor_copies_a_message(memory, url, tmp_path, forgotten):
    logs = {"chat": [SYSTEM, user("Locker 1111")], "chat~2": [SYSTEM, user("Locker 2222")]}
    write_namesakes(tmp_path, a=logs["chat"], b=logs["chat~2"])
    imported(url, "a", "b")
    for name in forgotten:
        memory.forget(session=name)
        del logs[name]
    report = imported(url, "a", "b")
    assert (report["added"], report["known"], report["erased"]) == (0, 2 * len(logs), 2 * len(forgotten))
    assert {session.id: data(memory, session.id) for session in memory.sessions()} == logs


def test_a_new_log_with_the_name_of_an_erased_one_is_imported_whole(memory, url, tmp_path):
    write_namesakes(tmp_path, a=[SYSTEM, user("Locker 1111")], b=[SYSTEM, user("Locker 2222")])
    imported(url, "a")
    memory.forget(session="chat")
    imported(url, "b")
    assert data(memory, "chat~2") == [SYSTEM, user("Locker 2222")]


@pytest.mark.parametrize("event", ["1", "2", "600", None])
def test_editing_a_file_does_not_bring_back_what_was_erased_from_it(memory, url, tmp_path, event):
    log = [SYSTEM, *(user(f"Line {number}") for number in range(2, 601))]
    write_namesakes(tmp_path, a=log)
    imported(url, "a")
    memory.forget(session="chat", event=event)
    log[2] = user("Edited")
    write_namesakes(tmp_path, a=log)
    assert "left out as erased" in run("import", "a", store=url).stdout
    kept = [row for number, row in enumerate(log, 1) if str(number) != event] if event else [log[2]]
    assert data(memory, "chat~2") == kept


def test_a_mended_line_is_added_with_a_note_of_its_place(memory, url, tmp_path):
    (tmp_path / "log.jsonl").write_text(jsonl(user("1")) + "{oops\n" + jsonl(user("3")))
    imported(url, "log.jsonl", code=1)
    (tmp_path / "log.jsonl").write_text(jsonl(user("1"), user("2"), user("3")))
    assert imported(url, "log.jsonl")["notes"] == ["log.jsonl:2: it is logged after later messages, which came first"]
    assert data(memory, "log") == [user("1"), user("3"), user("2")]


def test_every_spelling_of_a_time_gives_the_same_time(memory, url, tmp_path):
    stamps = [1767800000, 1767800000000, "1767800000", "1767800000.0", " 1767800000000", "2026-01-07 15:33:20"]
    (tmp_path / "log.jsonl").write_text(jsonl(*({"id": n, "at": at, "messages": CHAT} for n, at in enumerate(stamps))))
    imported(url, "log.jsonl")
    assert [memory.session(str(n)).events()[0].at.timestamp() for n in range(6)] == [1767800000] * 6


@pytest.mark.parametrize(
    ("command", "code", "cause"),
    [
        ("export -o .", 2, "is a directory"),
        ("export -o missing/all.jsonl", 1, "No such file"),
        ("recall café --session typo", 1, "no session 'typo'"),
        ("summary project --on 2026-01-06", 2, "a day or a week"),
    ],
)
def test_a_mistaken_option_is_named(memory, url, tmp_path, command, code, cause):
    memory.session("s").extend(CHAT)
    assert cause in run(*command.split(), store=url, code=code).stderr
    assert not list(tmp_path.glob(".__*"))


def test_an_export_that_fails_leaves_the_earlier_one(memory, url, tmp_path, monkeypatch):
    memory.session("s").extend(CHAT)
    run("export", "-o", "all.jsonl", store=url)
    memory.worker.stop()
    monkeypatch.setenv("MEMFOLD_TIMEOUT", "0.5")
    run("export", "-o", "all.jsonl", store=url, code=1)
    assert [json.loads(line)["data"] for line in (tmp_path / "all.jsonl").read_bytes().splitlines()] == CHAT
