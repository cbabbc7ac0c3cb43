"""Traces by OpenTelemetry's conventions for generative AI, as OTLP JSON or one span a row.

A span of a model's call has all that was sent, so each repeats the history. A message's id is a hash of it and of
those before it, which makes a repeat the same event, even in another file.
"""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from memfold.engine.events import fingerprint
from memfold.engine.formats import chat as chat_form
from memfold.engine.formats.content import decoded, dicts, kind_of, role_of
from memfold.replay.transcripts import blocks
from memfold.replay.transcripts.found import Place, Problem, Read, Row, part

_CALLS = ("chat", "generate_content", "text_completion")
_AROUND_CALLS = ("invoke_agent", "invoke_workflow")
_SESSIONS = ("gen_ai.conversation.id", "session.id")
_LEFT_OUT = ("reasoning", "blob", "uri", "file", "image", "image_url")
_CALL_PARTS = ("tool_call", "server_tool_call", "tool_use")
_RESULT_PARTS = ("tool_call_response", "server_tool_call_response", "tool_result")


class _Span(Struct):
    trace: str
    times: Row
    attributes: Row
    events: list[Row]


def claims(row: Row, place: Place) -> bool:
    is_span = "attributes" in row and ("traceId" in row or "trace_id" in row or "trace_id" in part(row, "context"))
    return is_span or any("resource" in each or "scopeSpans" in each for each in _resources(row))


def _resources(row: Row) -> list[Row]:
    return dicts(row.get("resourceSpans") or row.get("batches"))


def read(row: Row, place: Place) -> Iterator[Read]:
    scopes = (
        s for each in _resources(row) for s in dicts(each.get("scopeSpans") or each.get("instrumentationLibrarySpans"))
    )
    spans = [_span(each) for each in [span for scope in scopes for span in dicts(scope.get("spans"))] or [row]]
    spans.sort(key=lambda span: str(span.times["start"]))
    sessions = {s.trace: s.attributes[key] for s in spans for key in reversed(_SESSIONS) if s.attributes.get(key)}
    traced: dict[str, bool] = place.kept.setdefault("traced", {})
    # An agent's span repeats what those of its calls have, so it is read only where they have nothing.
    for span in sorted(spans, key=lambda span: span.attributes.get("gen_ai.operation.name") in _AROUND_CALLS):
        operation = span.attributes.get("gen_ai.operation.name")
        if operation in _AROUND_CALLS and span.trace in traced:
            continue
        sent, answer = _sent(span), _answer(span)
        if sent or answer:
            traced[span.trace] = True
            place.enter(sessions.get(span.trace) or span.trace)
            yield from _exchange(span, sent, answer, place)
        elif operation in _CALLS and not place.kept.get("no content"):
            place.kept["no content"] = True
            yield Problem(
                place.line, "a model's span has no messages; turn on the capture of content where it is traced"
            )


def _span(given: Row) -> _Span:
    def time(name: str) -> object:
        nanoseconds = str(given.get(f"{name}TimeUnixNano") or given.get(f"{name}_time") or "")
        return nanoseconds[:-6] if nanoseconds.isdigit() else nanoseconds

    trace = given.get("traceId") or given.get("trace_id") or part(given, "context").get("trace_id")
    events = [_attributes(each.get("attributes")) | {"name": each.get("name")} for each in dicts(given.get("events"))]
    attributes = _attributes(given.get("attributes"))
    for event in events:  # The messages may be kept in one event in place of the span.
        attributes = {key: value for key, value in event.items() if key.startswith("gen_ai.")} | attributes
    return _Span(str(trace or "").removeprefix("0x"), {"start": time("start"), "end": time("end")}, attributes, events)


def _attributes(given: Any) -> Row:
    return (
        given if isinstance(given, dict) else {str(each.get("key")): _value(each.get("value")) for each in dicts(given)}
    )


def _value(tagged: Any) -> Any:
    """OTLP wraps each value in an object that names its type."""
    if not isinstance(tagged, dict):
        return tagged
    if "arrayValue" in tagged:
        return [*map(_value, dicts(part(tagged, "arrayValue").get("values")))]
    if "kvlistValue" in tagged:
        return _attributes(part(tagged, "kvlistValue").get("values"))
    return next(iter(tagged.values()), None)


def _sent(span: _Span) -> list[Any]:
    system = decoded(span.attributes.get("gen_ai.system_instructions"))
    events = [
        {"role": name.split(".")[1], "content": event.get("content", event.get("gen_ai.event.content"))}
        | {"tool_call_id": event.get("id"), "tool_calls": decoded(event.get("tool_calls"))}
        for event in span.events
        if (name := str(event["name"])).startswith("gen_ai.") and name.endswith(".message")
    ]
    messages = _listed(span, "gen_ai.input.messages", "gen_ai.prompt") or events
    return [{"role": "system", "parts": system}, *messages] if system else messages


def _answer(span: _Span) -> list[Any]:
    """Of several choices, the first."""
    said = [decoded(each.get("message")) for each in span.events if each["name"] == "gen_ai.choice"]
    choices = _listed(span, "gen_ai.output.messages", "gen_ai.completion") or said
    given = choices if span.attributes.get("gen_ai.operation.name") in _AROUND_CALLS else choices[:1]
    return [{"role": "assistant"} | (each if isinstance(each, dict) else {"content": each}) for each in given]


def _listed(span: _Span, name: str, older: str) -> list[Any]:
    """Messages as JSON in one attribute, or by the older convention, with an attribute for each field."""
    if given := decoded(span.attributes.get(name) or span.attributes.get(older)):
        return given if isinstance(given, list) else [given]
    return [
        each | {"tool_calls": [{"id": c.get("id"), "function": c} for c in _numbered(each, "tool_calls")]}
        for each in _numbered(span.attributes, older)
    ]


def _numbered(attributes: Row, prefix: str) -> list[Row]:
    """The objects that attributes such as `prefix.0.role` spell out."""
    found: dict[str, Row] = {}
    for key, value in attributes.items():
        number, _, field = key.removeprefix(f"{prefix}.").partition(".")
        if key.startswith(prefix) and number.isdigit():
            found.setdefault(number.zfill(9), {})[field.removeprefix("function.")] = value
    return [found[number] for number in sorted(found)]


def _messages(given: Any, place: Place) -> list[Row]:
    if not isinstance(given, dict):
        place.not_read(
            "a text that is not a list of messages, perhaps since the tracer cut it, in", "gen_ai.input.messages"
        )
        return []
    content = given.get("parts") or given.get("content")
    if any(map(kind_of, dicts(inner := decoded(content)))) and role_of(given) != "tool":
        content = inner
    parts = [{"text": each.get("content")} | each for each in dicts(content)]
    calls = [blocks.call(place, call.id, call.name, call.arguments) for call in chat_form.calls(given)]
    calls += [
        blocks.call(place, each.get("id"), each.get("name"), each.get("arguments", each.get("input")))
        for each in parts
        if kind_of(each) in _CALL_PARTS
    ]
    results = [
        blocks.result(
            place, each.get("id", each.get("tool_use_id")), each.get("response", each.get("result", each["text"]))
        )
        for each in parts
        if kind_of(each) in _RESULT_PARTS
    ]
    words = blocks.words(place, parts or content, (*_LEFT_OUT, *_CALL_PARTS, *_RESULT_PARTS))
    match role_of(given):
        case "system":
            return blocks.instructions(words)
        case "user":
            return results + blocks.prompt(words)
        case "tool":
            return results or [blocks.result(place, given.get("tool_call_id"), words)]
    return blocks.reply(words, *calls) + results


def _exchange(span: _Span, sent: list[Any], answer: list[Any], place: Place) -> Iterator[Read]:
    """What the request adds to its session, and then the answer."""
    request = [message for each in sent for message in _messages(each, place)]
    talk = [message for message in request if message["role"] != "system"]
    marks = [_mark(message) for message in talk]
    history, id = place.kept.setdefault("histories", {}).get(place.session, ([], ""))
    traces: dict[str, str] = place.kept.setdefault("traces", {}).setdefault(place.session, {})
    # A history that has grown too long is sent without its start.
    starts = (start for start, mark in enumerate(history) if [mark] == marks[:1])
    known = next((len(history) - s for s in starts if history[s:] == marks[: len(history) - s]), 0)
    if not known:  # The same words alone, in another trace, were said again.
        id = span.trace if len(marks) == 1 and traces.get(_mark("", marks[0]), span.trace) != span.trace else ""
    replies = [message for each in answer for message in _messages(each, place)]
    instructions = [message for message in request if message["role"] == "system"]
    for messages, time in (([*instructions, *talk[known:]], "start"), (replies, "end")):
        place.when(span.times, (time,))
        for message in messages:
            if message["role"] == "system":
                own = _mark(message)
            else:
                own = id = _mark(id, _mark(message))
            if own not in traces:
                traces[own] = span.trace
                yield place.found(message, own)
    place.kept["histories"][place.session] = [*marks, *map(_mark, replies)], id


def _mark(*values: object) -> str:
    return fingerprint(ascii(values)).hex()
