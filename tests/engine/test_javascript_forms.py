"""The messages of Vercel's AI SDK and of the Agents SDK for JavaScript. test_javascript.py has the real packages."""

import base64
import json

import pytest

from memfold import InvalidInput
from memfold.engine.formats import messages
from memfold.engine.formats.accepting import accept
from memfold.engine.formats.conversion import FORMS, convert
from memfold.engine.formats.excerpts import Cut
from memfold.engine.formats.previews import preview

PHOTO = base64.b64encode(b"\x89PNG" + bytes(12) + (512).to_bytes(4) * 2 + bytes(90_000)).decode()
LONG = "Aurora sails at nine. " * 500


def vercel(output):
    thought = {"type": "reasoning", "text": "Ponder.", "providerOptions": {"openai": {"itemId": "rs_1"}}}
    call = {"type": "tool-call", "toolCallId": "c", "toolName": "search", "input": {"to": "Tallinn"}}
    value = {
        "type": "content",
        "value": [{"type": "text", "text": output}, {"type": "image-data", "data": PHOTO, "mediaType": "image/png"}],
    }
    result = {"type": "tool-result", "toolCallId": "c", "toolName": "search", "output": value}
    return [{"role": "assistant", "content": [thought, call]}, {"role": "tool", "content": [result]}]


def agents(output):
    parts = [{"type": "input_text", "text": output}, {"type": "input_image", "image": f"data:image/png;base64,{PHOTO}"}]
    return [
        {"type": "function_call", "id": "fc_1", "callId": "c", "name": "search", "arguments": '{"to":"Tallinn"}'},
        {"type": "function_call_result", "callId": "c", "name": "search", "status": "completed", "output": parts},
    ]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("step", [vercel, agents])
def test_a_step_converts_to_each_providers_form(step, form):
    converted = convert([accept(item) for item in step("09:00")], form)
    call, result = map(messages.parse, converted[:2])
    assert (call.text, call.calls) == ("", (messages.Call("c", "search", {"to": "Tallinn"}),))
    assert result.results[0].id == "c" and result.results[0].text.startswith("09:00")
    assert PHOTO in json.dumps(converted) and "allId" not in json.dumps(converted)


@pytest.mark.parametrize("step", [vercel, agents])
def test_an_image_costs_its_price_and_is_never_sent_cut(step):
    assert 255 <= messages.cost(step("09:00")[1]) < 450
    result = step(LONG)[1]
    (from_preview,) = messages.plain([preview("message", result, 2000, "e")])
    for short in (messages.shorten(result, Cut(200, "e")), from_preview):
        assert messages.parse(short).results[0].text.startswith("Aurora") and messages.cost(short) < 400
        assert PHOTO[:20] not in json.dumps(short)


@pytest.mark.parametrize("step", [vercel, agents])
def test_a_call_without_its_reasoning_loses_the_id_that_depends_on_it(step):
    (call,) = messages.plain(step("")[:1])
    assert messages.parse(call).calls and "_1" not in json.dumps(call)


@pytest.mark.parametrize("field", ["toolCalls", "toolCallId", "toolInvocations"])
def test_a_call_in_a_field_that_is_not_read_is_refused(field):
    with pytest.raises(InvalidInput, match=field):
        accept({"role": "assistant", "content": "Done.", field: [{"id": "c"}]})
