"""A history in the form that is asked for, and what `append` makes of what users pass."""

import json

import pytest
from anthropic.types import TextBlock, ToolUseBlock
from langchain_core.load import dumpd
from langchain_core.messages import (
    AIMessage,
    ChatMessage,
    HumanMessage,
    ToolMessage,
    convert_to_messages,
    message_to_dict,
)
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import ParsedResponseFunctionToolCall
from support import assistant, run, user

from memfold import InvalidInput
from memfold.engine.formats.messages import cost

PHOTO = "https://example.com/box.png"
RULE = {"role": "system", "content": "Never issue refunds."}
ASKED = "What is in this box?"
HISTORIES = {
    "chat": [
        user([{"type": "text", "text": ASKED}, {"type": "image_url", "image_url": {"url": PHOTO}}]),
        {
            "role": "assistant",
            "content": "I will look.",
            "tool_calls": [
                {"id": id, "type": "function", "function": {"name": "scan", "arguments": f'{{"side":"{id}"}}'}}
                for id in "ab"
            ],
        },
        *({"role": "tool", "tool_call_id": id, "content": f"Side {id}: books"} for id in "ab"),
        assistant("Books."),
    ],
    "responses": [
        user([{"type": "input_text", "text": ASKED}, {"type": "input_image", "image_url": PHOTO, "detail": "auto"}]),
        assistant("I will look."),
        *({"type": "function_call", "call_id": id, "name": "scan", "arguments": f'{{"side":"{id}"}}'} for id in "ab"),
        *({"type": "function_call_output", "call_id": id, "output": f"Side {id}: books"} for id in "ab"),
        assistant("Books."),
    ],
    "anthropic": [
        user([{"type": "text", "text": ASKED}, {"type": "image", "source": {"type": "url", "url": PHOTO}}]),
        assistant(
            [
                {"type": "text", "text": "I will look."},
                *({"type": "tool_use", "id": id, "name": "scan", "input": {"side": id}} for id in "ab"),
            ]
        ),
        user([{"type": "tool_result", "tool_use_id": id, "content": f"Side {id}: books"} for id in "ab"]),
        assistant("Books."),
    ],
}
# Responses gives a reply's words as an item, which is how they are known to go with the calls after them.
SPOKEN = {
    "type": "message",
    "id": "msg_1",
    "status": "completed",
    "role": "assistant",
    "content": [{"type": "output_text", "text": "I will look.", "annotations": []}],
}


@pytest.mark.parametrize("given", HISTORIES)
def test_each_form_becomes_each_other(memory, given):
    session = memory.session("s")
    log = [SPOKEN if each == assistant("I will look.") else each for each in HISTORIES[given]]
    session.extend([RULE, *log])
    for form, expected in HISTORIES.items():
        context = session.context(8000, format=form)
        assert context.messages == [RULE] * (form != "anthropic") + (log if form == given else expected)
        assert context.system == RULE["content"]
    assert session.context(8000).messages == [RULE, *log]


@pytest.mark.parametrize("form", HISTORIES)
def test_a_mixed_history_keeps_its_budget_and_has_distinct_call_ids(memory, form):
    session = memory.session("s")
    session.append(RULE)
    for history in [*HISTORIES.values()] * 6:
        session.extend([user(ASKED), *history[1:]])
        for budget in (150, 700, 3000):
            context = session.context(budget, format=form, peek=True)
            assert sum(map(cost, context.messages + [RULE] * (form == "anthropic"))) <= context.tokens <= budget
    items = [each for item in context.messages for each in (item, *(item.get("tool_calls") or ()))]
    items += [block for item in context.messages if isinstance(item.get("content"), list) for block in item["content"]]
    calls = [each for each in items if each.get("type") in ("function", "function_call", "tool_use")]
    ids = [each.get("call_id") or each["id"] for each in calls]
    assert len(set(ids)) == len(ids) > 20
    assert all(json.dumps(context.messages).count(f'id": "{id}"') == 2 for id in ids)


def test_memory_never_becomes_the_system_prompt(memory):
    memory.remember("Always ship by rail.", kind="rule")
    session = memory.session("s")
    session.append(user("Ship it."))
    context = session.context(format="anthropic")
    assert context.system == "" and "by rail" in context.messages[0]["content"]


def test_the_command_line_gives_a_format(memory, url):
    later = {"role": "developer", "content": "It is 10:00."}
    memory.session("s").extend([RULE, assistant("Hello."), later, user("Hi.")])
    found = json.loads(run("context", "s", "--format", "Anthropic", "--json", store=url).stdout)
    assert found["system"] == "Never issue refunds.\n\nIt is 10:00."
    assert [each["role"] for each in found["messages"]] == ["user", "assistant", "user"]
    with pytest.raises(InvalidInput, match="chat, responses, anthropic"):
        memory.session("s").context(format="gemini")


def test_objects_are_logged_as_their_sdk_sends_them(memory):
    use = {"type": "tool_use", "id": "t", "name": "scan", "input": {"side": None}}
    call = {"type": "function_call", "call_id": "c", "name": "scan", "arguments": "{}"}
    session = memory.session("s")
    session.append(assistant((TextBlock(type="text", text="Look."), ToolUseBlock(**use))))
    session.append(ParsedResponseFunctionToolCall(**call, parsed_arguments={}))
    session.append(ChatCompletionMessage(role="assistant", content="Books."))
    expected = [assistant([{"type": "text", "text": "Look."}, use]), call, assistant("Books.")]
    assert [event.data for event in session.events()] == expected


LANGCHAIN_DUMPS = [lambda each: each, lambda each: each.model_dump(), message_to_dict, dumpd]


@pytest.mark.parametrize("dump", LANGCHAIN_DUMPS)
def test_langchain_messages_are_read(memory, dump):
    session, call = memory.session("s"), {"name": "scan", "args": {"side": "a"}, "id": "a"}
    said = [HumanMessage(ASKED), AIMessage("", tool_calls=[call]), ToolMessage("Books", tool_call_id="a")]
    session.extend(map(dump, said))
    assert session.context(format="anthropic").messages == [
        user(ASKED),
        assistant([{"type": "tool_use", "id": "a", "name": "scan", "input": {"side": "a"}}]),
        user([{"type": "tool_result", "tool_use_id": "a", "content": "Books"}]),
    ]


@pytest.mark.parametrize("dump", LANGCHAIN_DUMPS)
def test_langchains_own_roles_and_blocks_become_a_providers(memory, dump):
    later, call = {"role": "developer", "content": "It is 10:00."}, {"name": "scan", "args": {}, "id": "a"}
    media = [{"type": "image", "url": PHOTO}, {"type": "file", "base64": "JVBERi0=", "mime_type": "application/pdf"}]
    said = [
        *convert_to_messages([RULE]),
        ChatMessage(ASKED, role="user"),
        *convert_to_messages([later]),
        HumanMessage(media),
        AIMessage([{"type": "tool_call", **call}], tool_calls=[call]),
    ]
    session = memory.session("s")
    session.extend(map(dump, said))
    pdf = {"filename": "file.pdf", "file_data": "data:application/pdf;base64,JVBERi0="}
    sent = {"id": "a", "type": "function", "function": {"name": "scan", "arguments": "{}"}}
    assert session.context().messages[:-1] == [
        RULE,
        user(ASKED),
        later,
        user([{"type": "image_url", "image_url": {"url": PHOTO}}, {"type": "file", "file": pdf}]),
        assistant("") | {"tool_calls": [sent]},
    ]


def test_other_forms_are_read_or_refused_with_the_cause(memory):
    session = memory.session("s")
    session.extend([{"role": "user", "text": "A window seat."}, {"role": "model", "parts": [{"text": "Booked."}]}])
    for cause, message in {
        "functionCall": {"role": "model", "parts": [{"functionCall": {"name": "book"}}]},
        "toolUse": assistant([{"toolUse": {"name": "book"}}]),
        "'body' is not read": {"role": "user", "body": "An aisle seat."},
        "'Content' is not read": {"role": "user", "Content": "An aisle seat."},
        "'output' is not read": {"role": "tool", "tool_call_id": "a", "output": "Seat 12."},
        'without a "role"': {"type": "note", "content": "An aisle seat."},
        "part of a message": TextBlock(type="text", text="Booked."),
        "whole response": {"choices": []},
        "placement must be": RULE | {"placement": "top"},
    }.items():
        with pytest.raises(InvalidInput, match=cause):
            session.extend([user("Lost?"), message])
    assert session.context().messages == [user("A window seat."), assistant("Booked.")]
    memory.sync()
    assert "window seat" in memory.recall("window seat")[0].text
