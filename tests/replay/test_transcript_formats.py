"""The logs of other agents, and sorting sessions into projects."""

import json
import random

import pytest
from support import run
from support.transcripts import AT, CLAUDE, CODEX, claude, damaged, said, whole, write

from memfold.embedded.projects import exclusion_list, project_scope
from memfold.engine import times
from memfold.engine.formats.messages import parse
from memfold.replay.transcripts.found import TranscriptEvent

ASK, ANSWER, ARGS = "Find a ferry.", "One sails at nine.", {"to": "Tallinn"}
CALL = {"id": "c", "name": "search", "args": ARGS}
RESPONSE = {"functionResponse": {"id": "c", "response": {"output": "09:00"}}}
GEMINI = [
    {"id": "1", "type": "user", "content": [{"text": ASK}]},
    {"id": "2", "type": "gemini", "content": "", "toolCalls": [CALL | {"result": [RESPONSE]}]},
    {"id": "3", "type": "info", "content": "Update available."},
    {"id": "4", "type": "gemini", "content": ANSWER},
]
GEMINI_HEADER = {"sessionId": "s", "projectHash": "p", "startTime": AT}


def qwen(id, kind, *parts, **more):
    row = {"uuid": id, "parentUuid": id - 1, "sessionId": "s", "timestamp": AT, "type": kind}
    return row | {"message": {"parts": list(parts)}} | more


def pi(id, parent, role, content, **more):
    return {"type": "message", "id": id, "parentId": parent, "message": {"role": role, "content": content, **more}}


def copilot(kind, **data):
    return {"type": kind, "timestamp": AT, "data": data}


def node(parent, role, text, **more):
    return {"parent": parent, "message": {"author": {"role": role}, "content": {"parts": [text]}, **more}}


def turn(speaker, value):
    return {"from": speaker, "value": value}


LOGS = {
    "old codex": [
        {"id": "s", "timestamp": AT, "instructions": None},
        {"record_type": "state"},
        {"type": "message", "role": "user", "content": ASK},
        {"type": "function_call", "call_id": "c", "name": "search", "arguments": json.dumps(ARGS)},
        {"type": "function_call_output", "call_id": "c", "output": "09:00"},
        {"type": "message", "role": "assistant", "content": ANSWER},
    ],
    "gemini": [GEMINI_HEADER | {"messages": GEMINI}],
    "gemini lines": [
        GEMINI_HEADER,
        GEMINI[0],
        GEMINI[1] | {"toolCalls": [CALL]},
        {"$set": {"lastUpdated": AT}},
        *GEMINI[1:],
        {"id": "5", "type": "user", "content": "Book a flight."},
        {"$rewindTo": "5"},
    ],
    "qwen": [
        qwen(1, "user", {"text": ASK}, {"text": "<qwen:hook-context>\nBe brief.\n</qwen:hook-context>"}),
        qwen(2, "assistant", {"text": "Hmm.", "thought": True}, {"functionCall": CALL}),
        qwen(3, "tool_result", RESPONSE),
        qwen(4, "assistant", {"text": ANSWER}),
        qwen(5, "user", {"text": "A job ended."}, subtype="notification"),
    ],
    "copilot": [
        copilot("session.start", sessionId="s"),
        copilot("session.info", message="Trusted."),
        copilot("user.message", content=ASK, transformedContent="It is Monday. " + ASK),
        copilot("assistant.message", toolRequests=[{"toolCallId": "c", "name": "search", "arguments": ARGS}]),
        copilot("tool.execution_complete", toolCallId="c", success=True, result={"content": "09:00"}),
        copilot("assistant.message", content=ANSWER),
    ],
    "pi": [
        {"type": "session", "id": "s", "timestamp": AT},
        {"type": "custom_message", "id": "0", "parentId": None, "content": "Be brief."},
        pi("x", "0", "user", "Book a flight."),
        pi("1", "0", "user", [{"type": "text", "text": ASK}]),
        pi("2", "1", "assistant", [{"type": "toolCall", "id": "c", "name": "search", "arguments": ARGS}]),
        pi("3", "2", "toolResult", "09:00", toolCallId="c"),
        pi("4", "3", "assistant", [{"type": "text", "text": ANSWER}]),
    ],
    "sharegpt": [
        {
            "id": "s",
            "start_time": AT,
            "conversations": [
                turn("human", ASK),
                turn("function_call", json.dumps({"name": "search", "arguments": ARGS})),
                turn("observation", "09:00"),
                turn("gpt", ANSWER),
            ],
        }
    ],
}
NO_RESULTS = {
    "cursor": [
        {"role": "user", "message": {"content": f"<rules>Be brief.</rules>\n<user_query>\n{ASK}\n</user_query>"}},
        {"role": "assistant", "message": {"content": [{"type": "text", "text": f"{ANSWER}\n\n[REDACTED]"}]}},
        {"type": "turn_ended"},
    ],
    "chatgpt": [
        {
            "current_node": "4",
            "mapping": {
                "4": node("3", "assistant", ANSWER),
                "0": {"message": None, "parent": None},
                "1": node("0", "user", "Be brief.", metadata={"is_visually_hidden_from_conversation": True}),
                "2": node("1", "user", ASK),
                "3": node("2", "assistant", "search(ferry)", recipient="web"),
                "x": node("1", "user", "Book a flight."),
            },
        }
    ],
    "swe-agent": [
        {
            "history": [
                {"role": "user", "content": "Another task.", "is_demo": True},
                {"role": "user", "content": ASK},
                {"role": "assistant", "content": "...", "thought": ANSWER, "action": "ls"},
                {"role": "user", "content": "Always read the manual."},
            ]
        }
    ],
}
MEMORIES = [{"id": "a", "memory": "Lives in Oslo", "created_at": AT, "user_id": "al", "metadata": {"app": "chat"}}]


@pytest.mark.parametrize("name", LOGS)
def test_each_format_gives_the_same_conversation(tmp_path, name):
    found = whole(write(tmp_path / "t.jsonl", LOGS[name]))
    ask, call, result, answer = (parse(each.draft.data) for each in found)
    assert (ask.role, ask.text, answer.role, answer.text) == ("user", ASK, "assistant", ANSWER)
    assert (call.text, call.calls[0].name, result.results[0].text) == ("", "search", "09:00")
    assert "Tallinn" in str(call.calls[0].arguments) and result.results[0].id == call.calls[0].id
    assert {(each.session, each.draft.time) for each in found} == {("s", times.micros(AT))}
    assert len({each.draft.id for each in found}) == 4


@pytest.mark.parametrize("name", NO_RESULTS)
def test_a_log_with_no_times_is_read_and_says_that_it_is_dated_today(memory, url, tmp_path, name):
    found = whole(write(tmp_path / "t.json", NO_RESULTS[name]))
    assert (said(found), said(found, "assistant")) == ([ASK], [ANSWER])
    assert "dated today" in run("import", "t.json", store=url).stderr
    assert "0 events added" in run("import", "t.json", store=url).stdout


def test_mem0s_memories_become_facts_and_an_update_replaces(memory, url, tmp_path):
    write(tmp_path / "m.json", [{"results": MEMORIES}])
    run("import", "m.json", store=url)
    assert [(fact.text, fact.meta) for fact in memory.facts()] == [("Lives in Oslo", {"app": "chat", "user_id": "al"})]
    assert "0 events added" in run("import", "m.json", store=url).stdout
    moved = MEMORIES[0] | {"memory": "Lives in Bergen", "updated_at": "2026-06-01T10:00:00-07:00"}
    write(tmp_path / "m.json", [[moved, {"id": "b", "memory": "Has a cat", "user_id": "bo"}]])
    assert "2 users now share one scope" in run("import", "m.json", store=url).stderr
    assert sorted(fact.text for fact in memory.facts()) == ["Has a cat", "Lives in Bergen"]


def test_a_refusal_gives_the_true_cause(tmp_path):
    run = {"messages": [{"type": "note", "text": "A"}, {"role": "user", "body": "B"}, "C", {"role": "marker"}]}
    causes = [each.cause for each in whole(write(tmp_path / "t.json", [run]))]
    assert len(causes) == 3 and "'note'" in causes[0] and "role, body" in causes[1] and "object" in causes[2]
    chat = GEMINI_HEADER | {"messages": [{"type": " User", "content": ASK}, {"type": "guest", "content": ANSWER}]}
    ask, problem = whole(write(tmp_path / "t.json", [chat]))
    assert said([ask]) == [ASK] and "'guest'" in problem.cause


def test_a_field_of_the_wrong_type_breaks_no_reader(tmp_path):
    rng = random.Random(0)
    for rows in [*LOGS.values(), *NO_RESULTS.values(), CLAUDE, CODEX, MEMORIES] * 100:
        for each in whole(write(tmp_path / "t.jsonl", [damaged(row, rng) for row in rows])):
            assert isinstance(each.draft.id if isinstance(each, TranscriptEvent) else each.cause, str)


def test_each_project_gets_its_scope_and_a_merge_is_announced(memory, url, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("shop", "blog", "diary"):
        (tmp_path / name / ".git").mkdir(parents=True)
        rule = claude("1", None, "user", f"Never deploy the {name}.", sessionId=name, cwd=str(tmp_path / name / "src"))
        write(tmp_path / "logs" / f"{name}.jsonl", [rule, claude("2", "1", "assistant", "OK.", sessionId=name)])
    exclusion_list().parent.mkdir(parents=True)
    exclusion_list().write_text(str(tmp_path / "diary"))
    report = json.loads(run("import", "logs", "--by-project", "--json", store=url).stdout)
    assert report["added"] == 4 and "diary is excluded" in report["notes"][0] and not memory.sessions()
    for name in ("shop", "blog"):
        facts = memory.scoped(project_scope(tmp_path / name)).facts()
        assert [fact.text for fact in facts] == [f"Never deploy the {name}."]
    assert "Sessions of 3 projects now share" in run("import", "logs", store=url).stderr
