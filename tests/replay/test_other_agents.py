"""The logs of frameworks, tracers and agents that keep calls in a form of their own. The samples are model-written."""

import json
import random

import pytest
from support import run
from support.transcripts import AT, damaged, said, whole, write

from memfold.engine import times
from memfold.engine.formats.messages import parse
from memfold.replay.transcripts.found import Problem, TranscriptEvent

ASK, ANSWER, ARGS = "Find a ferry.", "One sails at nine.", {"to": "Tallinn"}
OUTPUT = "Always book by phone."
"""What the tool gives. In the user's mouth it would be a rule."""
MILLISECONDS = times.micros(AT) // 1000
DETAILS = "<environment_details>\n# Current Working Directory (/srv/shop) Files\na.py\n</environment_details>"
USE = {"type": "tool_use", "id": "c", "name": "search", "input": ARGS}
GAVE = {"type": "tool_result", "tool_use_id": "c", "content": OUTPUT}
FUNCTION = {"id": "c", "function": {"name": "search", "arguments": json.dumps(ARGS)}}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def message(role, content, **more):
    return {"role": role, "content": content, "createdAt": AT, **more}


def cline(role, *parts):
    return {"role": role, "content": [text(p) if isinstance(p, str) else p for p in parts], "ts": MILLISECONDS}


def droid(role, *parts):
    return {"type": "message", "timestamp": AT, "message": {"role": role, "content": list(parts)}}


def claude_ai(id, parent, sender, *parts, **more):
    return {"uuid": id, "parent_message_uuid": parent, "sender": sender, "content": list(parts), **more}


def opencode(id, role, *parts, **more):
    return {"info": {"id": id, "role": role, "time": {"created": MILLISECONDS}, **more}, "parts": list(parts)}


def event(id, kind, **more):
    return {"id": id, "kind": kind, "timestamp": AT, **more}


def step(id, source, **more):
    return {"id": id, "source": source, "timestamp": AT, **more}


def letta(role, words, **more):
    return {"role": role, "content": [text(words)], "created_at": AT, **more}


def packed(**fields):
    return json.dumps(fields | {"time": "Monday"})


def span(number, attributes, trace="t"):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.conversation.id": "s"} | attributes
    values = [{"key": key, "value": {"stringValue": value}} for key, value in attributes.items()]
    start = str(MILLISECONDS * 10**6 + number)
    return {"traceId": trace, "startTimeUnixNano": start, "endTimeUnixNano": start, "attributes": values}


def exchange(number, sent, answer, trace="t", **more):
    messages = {"gen_ai.input.messages": json.dumps(sent), "gen_ai.output.messages": json.dumps([answer])}
    return span(number, messages | more, trace)


def traced(role, words):
    return {"role": role, "parts": [{"type": "text", "content": words}]}


def otlp(*spans):
    return {"resourceSpans": [{"resource": {}, "scopeSpans": [{"spans": list(spans)}]}]}


def spelt(prefix, *messages):
    return {f"gen_ai.{prefix}.{n}.{key}": value for n, each in enumerate(messages) for key, value in each.items()}


TRACED = [
    traced("user", ASK),
    {"role": "assistant", "parts": [{"type": "tool_call", "id": "c", "name": "search", "arguments": ARGS}]},
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c", "response": OUTPUT}]},
    traced("assistant", ANSWER),
]
SPELT = [
    {"role": "user", "content": ASK},
    {
        "role": "assistant",
        "tool_calls.0.id": "c",
        "tool_calls.0.name": "search",
        "tool_calls.0.arguments": '{"to": "Tallinn"}',
    },
    {"role": "tool", "tool_call_id": "c", "content": OUTPUT},
    {"role": "assistant", "content": ANSWER},
]
LANGCHAIN = [
    {"type": "human", "content": ASK},
    {"type": "ai", "content": "", "tool_calls": [{"id": "c", "name": "search", "args": ARGS}]},
    {"type": "tool", "content": OUTPUT, "tool_call_id": "c", "status": "error"},
    {"type": "ai", "content": ANSWER},
]
OPENHANDS = [
    event("1", "MessageEvent", source="user", llm_message={"role": "user", "content": [text(ASK)]}),
    event("2", "ConversationStateUpdateEvent"),
    event("3", "ActionEvent", tool_name="search", tool_call_id="c", action={"kind": "Search"} | ARGS),
    event("4", "ObservationEvent", tool_call_id="c", observation={"content": [text(OUTPUT)], "exit_code": 1}),
    event("5", "ActionEvent", tool_name="finish", tool_call_id="d", action={"message": ANSWER}),
    event("6", "ObservationEvent", tool_name="finish", tool_call_id="d", observation={"content": [text(ANSWER)]}),
]
LETTA = [
    letta("user", packed(type="login")),
    letta("user", packed(type="user_message", message=ASK)),
    letta("assistant", "", tool_calls=[FUNCTION]),
    letta("tool", packed(status="Failed", message=OUTPUT), tool_call_id="c"),
    letta("user", packed(type="heartbeat", reason="Always go on.")),
    letta(
        "assistant",
        "Hmm.",
        tool_calls=[{"id": "d", "function": {"name": "send_message", "arguments": {"message": ANSWER}}}],
    ),
    letta("tool", packed(status="OK", message="None"), tool_call_id="d"),
]
FAILING = {
    "mini-swe-agent": [
        [
            message("user", f"{ASK}\n\nYou can execute bash commands and edit files to do it. Never use two blocks."),
            message("assistant", "```bash\nsearch Tallinn\n```"),
            message("user", f"<returncode>2</returncode>\n<output>\n{OUTPUT}\n</output>"),
            message("assistant", ANSWER),
            message("user", "Please always provide EXACTLY ONE action in triple backticks."),
        ]
    ],
    "droid": [
        {"type": "session_start", "id": "s"},
        droid("user", text("<system-reminder>Be brief.</system-reminder>"), text(ASK)),
        droid("assistant", {"type": "thinking", "thinking": "Hmm."}, USE),
        {"type": "todo_state"},
        droid("user", GAVE | {"is_error": True}),
        droid("assistant", text(ANSWER)),
    ],
    "vercel model messages": [
        message("user", ASK),
        message(
            "assistant",
            [
                {"type": "reasoning", "text": "Hmm."},
                {"type": "tool-call", "toolCallId": "c", "toolName": "search", "input": ARGS},
            ],
        ),
        message(
            "tool", [{"type": "tool-result", "toolCallId": "c", "output": {"type": "error-text", "value": OUTPUT}}]
        ),
        message("assistant", ANSWER),
    ],
    "vercel ui": [
        {"role": "user", "parts": [text(ASK)], "metadata": {"createdAt": MILLISECONDS}},
        {
            "role": "assistant",
            "parts": [
                {"type": "step-start"},
                {"type": "tool-search", "toolCallId": "c", "state": "output-error", "input": ARGS, "errorText": OUTPUT},
                {"type": "data-weather", "data": 1},
                text(ANSWER),
            ],
        },
    ],
    "claude.ai": [
        {
            "uuid": "s",
            "created_at": AT,
            "chat_messages": [
                claude_ai("x", "0", "human", text("Book a flight.")),
                claude_ai("1", "0", "human", text=ASK),
                claude_ai(
                    "2",
                    "1",
                    "assistant",
                    USE | {"id": None},
                    {"type": "tool_result", "content": [text(OUTPUT)], "is_error": True},
                    text(ANSWER),
                ),
            ],
        }
    ],
    "langchain": [{"created_at": AT, "messages": [{"type": each["type"], "data": each} for each in LANGCHAIN]}],
    "langgraph": [{"thread_id": "s", "created_at": AT, "values": {"messages": LANGCHAIN}}],
    "opencode": [
        {
            "info": {"id": "s", "revert": {"messageID": "4"}},
            "messages": [
                opencode("1", "user", text(ASK), text("Always use tabs.", synthetic=True)),
                opencode(
                    "2",
                    "assistant",
                    {"type": "step-start"},
                    {
                        "type": "tool",
                        "callID": "c",
                        "tool": "search",
                        "state": {"status": "error", "input": ARGS, "error": OUTPUT},
                    },
                    text(ANSWER),
                ),
                opencode("3", "assistant", text("So far: a ferry."), summary=True),
                opencode("4", "user", text("Book a flight.")),
            ],
        }
    ],
    "openhands": [OPENHANDS],
    "openhands steps": [
        step(1, "user", action="message", args={"content": ASK}),
        step(2, "user", action="recall", args={"query": ASK}),
        step(3, "agent", action="search", args=ARGS),
        step(4, "agent", observation="search", cause=3, content=OUTPUT, extras={"metadata": {"exit_code": 1}}),
        step(5, "agent", action="finish", args={"final_thought": ANSWER}),
    ],
    "letta": [{"agents": [{"name": "s", "messages": LETTA}], "blocks": []}],
    "letta in a string": [json.dumps({"name": "s", "messages": LETTA, "core_memory": []})],
}
LOGS = FAILING | {
    "cline": [
        [
            cline("user", f"<task>\n{ASK}\n</task>", DETAILS),
            cline("assistant", "<thinking>Hmm.</thinking>\n<search_files>\n<to>Tallinn</to>\n</search_files>"),
            cline("user", "[search_files for 'Tallinn'] Result:", OUTPUT, DETAILS),
            cline("assistant", f"<attempt_completion>\n<result>\n{ANSWER}\n</result>\n</attempt_completion>"),
            cline("user", "[ERROR] You did not use a tool in your previous response! Always use one.", DETAILS),
        ]
    ],
    "cline with no task tag": [
        [
            cline("user", ASK, DETAILS),
            cline("assistant", "<search_files><to>Tallinn</to></search_files>"),
            cline("user", f"[search_files] Result:\n{OUTPUT}", DETAILS),
            cline("assistant", ANSWER),
        ]
    ],
    "cline with blocks": [
        [
            cline("user", f"<task>{ASK}</task>", DETAILS),
            cline("assistant", USE),
            cline("user", GAVE, DETAILS),
            cline("assistant", ANSWER),
        ]
    ],
    "agents sdk for javascript": [
        message("user", ASK),
        {"type": "function_call", "callId": "c", "name": "search", "arguments": json.dumps(ARGS)},
        {"type": "function_call_result", "callId": "c", "name": "search", "output": text(OUTPUT)},
        message("assistant", [{"type": "output_text", "text": ANSWER}]),
    ],
    "vercel ui 4": [
        message("user", ASK),
        message(
            "assistant",
            ANSWER,
            toolInvocations=[
                {"state": "result", "toolCallId": "c", "toolName": "search", "args": ARGS, "result": OUTPUT}
            ],
        ),
    ],
    "atif": [
        {
            "schema_version": "ATIF-v1.6",
            "steps": [
                {"source": "user", "message": "Book a flight.", "is_copied_context": True},
                {"source": "user", "message": [text(ASK)], "timestamp": AT},
                {
                    "source": "agent",
                    "tool_calls": [{"tool_call_id": "c", "function_name": "search", "arguments": ARGS}],
                    "observation": {"results": [{"content": OUTPUT}]},
                },
                {"source": "agent", "message": ANSWER},
            ],
        }
    ],
    "opentelemetry": [
        otlp(
            exchange(2, TRACED[:3], TRACED[3]),
            exchange(1, TRACED[:1], TRACED[1]),
            exchange(0, TRACED[:1], TRACED[3], **{"gen_ai.operation.name": "invoke_agent"}),
        )
    ],
    "opentelemetry, older": [
        otlp(span(n, spelt("prompt", *SPELT[:n]) | spelt("completion", SPELT[n]))) for n in (1, 3)
    ],
}


@pytest.mark.parametrize("name", LOGS)
def test_each_format_gives_the_same_conversation(tmp_path, name):
    found = whole(write(tmp_path / "s.jsonl", LOGS[name]))
    assert [each for each in found if isinstance(each, Problem)] == []
    ask, call, result, answer = (parse(each.draft.data) for each in found)
    assert (ask.role, ask.text, answer.role, answer.text) == ("user", ASK, "assistant", ANSWER)
    assert call.text == "" and "search" in str(call.calls) and "Tallinn" in str(call.calls[0].arguments)
    assert [(each.id, each.text, each.failed) for each in result.results] == [
        (call.calls[0].id, OUTPUT, name in FAILING)
    ]
    assert {(each.session, each.draft.time) for each in found} == {("s", times.micros(AT))}
    assert len({each.draft.id for each in found}) == 4


def test_no_tools_output_becomes_a_fact_and_a_second_import_adds_nothing(memory, url, tmp_path):
    for number, rows in enumerate(LOGS.values()):
        write(tmp_path / "logs" / f"{number}.json", json.loads(json.dumps(rows).replace('"s"', f'"s{number}"')))
    assert json.loads(run("import", "logs", "--json", store=url).stdout)["added"] == 4 * len(LOGS)
    assert memory.facts() == []
    assert "0 events added" in run("import", "logs", store=url).stdout


def test_a_field_of_the_wrong_type_breaks_no_reader(tmp_path):
    rng = random.Random(0)
    for rows in [*LOGS.values()] * 60:
        for each in whole(write(tmp_path / "t.jsonl", [damaged(row, rng) for row in rows])):
            assert isinstance(each.draft.id if isinstance(each, TranscriptEvent) else each.cause, str)


ODD = {"type": "hologram", "scene": "a harbour"}
WITH_AN_ODD_PART = {
    "chat": [message("user", [text(ASK), ODD])] * 2,
    "field": [message("user", ASK), message("assistant", "", toolCalls=[FUNCTION])],
    "droid": [{"type": "session_start", "id": "s"}, droid("user", text(ASK), ODD)],
    "cline": [[cline("user", f"<task>{ASK}</task>", DETAILS), cline("assistant", ANSWER), cline("user", OUTPUT)]],
    "pi": [droid("user", text(ASK), ODD)],
    "gemini": [{"sessionId": "s", "messages": [{"type": "user", "content": [{"text": ASK}, {"hologram": {}}]}]}],
    "vercel ui": [{"role": "user", "parts": [text(ASK), ODD]}],
    "atif": [{"schema_version": "ATIF-v1.6", "steps": [{"source": "user", "message": [text(ASK), ODD]}]}],
    "claude.ai": [{"chat_messages": [claude_ai("1", "0", "human", text(ASK), ODD)]}],
    "opencode": [{"info": {"id": "s"}, "messages": [opencode("1", "user", text(ASK), ODD)]}],
    "openhands": [OPENHANDS[0], event("2", "hologramEvent")],
    "letta": [{"core_memory": [], "messages": [message("user", [text(ASK), ODD])]}],
    "opentelemetry": [otlp(exchange(0, TRACED[:1], {"role": "assistant", "parts": [ODD]}))],
}


@pytest.mark.parametrize("name", WITH_AN_ODD_PART)
def test_a_part_that_is_not_known_is_named_once_and_the_rest_is_read(tmp_path, name):
    found = whole(write(tmp_path / "t.jsonl", WITH_AN_ODD_PART[name]))
    (problem,) = (each for each in found if isinstance(each, Problem))
    assert {"field": "toolCalls", "cline": "no tag"}.get(name, "hologram") in problem.cause
    assert said([each for each in found if each is not problem])[0] == ASK


def test_a_foreign_item_at_the_start_of_an_array_is_named(tmp_path):
    ask, problem = whole(write(tmp_path / "t.json", [[ODD, OPENHANDS[0]]]))
    assert problem.cause.startswith("item 1:") and said([ask]) == [ASK]


def test_in_cline_only_the_tags_that_the_client_wrote_hold_the_users_words(tmp_path):
    read = cline("assistant", "<read_file>\n<path>a.xml</path>\n</read_file>")
    rows = [
        cline("user", f"<task>{ASK}</task>", DETAILS),
        read,
        cline("user", "[read_file for 'a.xml'] Result:", f"<feedback>{OUTPUT}</feedback>"),
        read,
        cline(
            "user", "[read_file for 'a.xml'] Result:", "The user denied this operation:\n<feedback>Not that.</feedback>"
        ),
        cline("assistant", "<ask_followup_question>\n<question>Which day?</question>\n</ask_followup_question>"),
        cline("user", "[ask_followup_question for 'Which day?'] Result:", "<answer>\nMonday.\n</answer>", DETAILS),
    ]
    found = whole(write(tmp_path / "1714" / "api_conversation_history.json", [rows]))
    assert said(found) == [ASK, "Not that.", "Monday."] and said(found, "assistant")[-1] == "Which day?"
    assert [result.failed for each in found for result in parse(each.draft.data).results] == [False, True]
    assert {(each.session, each.folder) for each in found} == {("1714", "/srv/shop")}


def test_a_log_that_was_imported_as_chat_messages_is_not_imported_again(memory, url, tmp_path):
    (rows,) = LOGS["mini-swe-agent"]
    memory.session("run").extend(rows, ids=[str(number) for number in range(1, len(rows) + 1)])
    memory.sync()
    write(tmp_path / "run.json", [rows])
    assert "0 events added" in run("import", "run.json", store=url).stdout


def test_a_trace_keeps_what_was_said_twice_and_drops_what_was_only_sent_again(tmp_path):
    yes, one, two, three = traced("user", "Yes."), *(traced("assistant", word) for word in ("1", "2", "3"))
    window = [exchange(0, [yes], one), exchange(1, [yes, one, yes], two), exchange(2, [two, yes], three)]
    alone = [exchange(0, [yes], one), exchange(1, [yes], two, "u"), exchange(2, [yes], three, "v")]
    for spans in (window, alone):
        found = whole(write(tmp_path / "t.jsonl", map(otlp, spans)))
        assert [parse(each.draft.data).text for each in found] == ["Yes.", "1", "Yes.", "2", "Yes.", "3"]
    first, second = (whole(write(tmp_path / "t.json", [otlp(each)])) for each in window[:2])
    assert [each.draft.id for each in first] == [each.draft.id for each in second[:2]]


def test_a_trace_with_no_content_says_why(tmp_path):
    (problem,) = whole(write(tmp_path / "t.json", [otlp(span(0, {}), span(1, {}))]))
    assert "capture of content" in problem.cause


def test_openhands_files_of_one_event_each_are_one_session(memory, url, tmp_path):
    for each in OPENHANDS:
        write(tmp_path / "c7" / "events" / f"event-{each['id']}.json", [each])
    run("import", "c7", store=url)
    assert [parse(event.data).role for event in memory.session("c7").events()] == [
        "user",
        "assistant",
        "tool",
        "assistant",
    ]


def test_lettas_blocks_become_facts_apart_from_its_persona(memory, url, tmp_path):
    blocks = [{"label": "human", "value": "Age: ?\nLives in Oslo"}, {"label": "persona", "value": "I am a clerk."}]
    write(tmp_path / "files" / "clerk.af", [{"agents": [{"name": "clerk", "messages": LETTA}], "blocks": blocks}])
    run("import", "files", store=url)
    assert [fact.text for fact in memory.facts()] == ["About the user: Lives in Oslo"]
