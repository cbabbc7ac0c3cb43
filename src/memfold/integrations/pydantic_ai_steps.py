"""Pydantic AI's messages as chat messages, and a context as its messages again."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from pydantic_ai import messages as ai

from memfold.engine.events import MESSAGE, Event, fingerprint
from memfold.engine.formats.content import role_of
from memfold.engine.formats.messages import Item
from memfold.replay.transcripts.harness import rewritten, set_apart

_TOOL_CONTENT = "tool-content"
_RUN_ENDED = "Final result processed."
"""What Pydantic AI answers to the call of an output tool."""


@dataclass
class HistoryItem:
    """One event: a whole response, or one part of a request with the parts beside it that have no words.

    Pydantic AI joins requests that follow each other, so a request as a whole has no lasting identity.
    """

    id: str
    item: Item
    message: ai.ModelMessage
    as_given: Item
    """`item`, before a tool's words in it were set apart."""

    @cached_property
    def gists(self) -> set[str]:
        return {_gist(self.item), _gist(self.as_given)}


def system_prompt(messages: list[ai.ModelMessage]) -> list[ai.SystemPromptPart]:
    return [part for part in messages[0].parts if isinstance(part, ai.SystemPromptPart)] if messages else []


def prompts_in(history: list[ai.ModelMessage]) -> Iterator[Any]:
    """The prompts that Pydantic AI has joined to the request that ended the run before."""
    for message in history:
        ended = any(isinstance(part, ai.ToolReturnPart) and part.content == _RUN_ENDED for part in message.parts)
        if ended and message is not history[-1] and isinstance(last := message.parts[-1], ai.UserPromptPart):
            yield last.content


def last_turns(events: list[Event]) -> list[Event]:
    """The messages since a run last ended on an output tool, less what tools said in the user's role."""
    found: list[Event] = []
    ended = False
    for event in (event for event in events if event.kind == MESSAGE):
        message = event.message
        ended = bool(message.results) and (ended or any(result.text == _RUN_ENDED for result in message.results))
        if ended:
            found = []
        elif not (message.role == "user" and message.text.lstrip().startswith(f"<{_TOOL_CONTENT}>")):
            found.append(event)
    return found


def of(message: ai.ModelMessage, prompts: Sequence[Any] = ()) -> list[HistoryItem]:
    """The system prompt is no step: each run brings its own.

    A tool's `ToolReturn.content` comes as a user's prompt, and only its place after a tool's result tells it from one.
    So words in that place are set apart, unless they are among the `prompts` that a person is known to have given.
    """
    if isinstance(message, ai.ModelResponse):
        return [_step(message.timestamp.timestamp(), _reply(message), message)]
    steps: list[HistoryItem] = []
    waiting: list[Any] = []
    after_result = False
    for part in message.parts:
        after_result |= isinstance(part, ai.ToolReturnPart)
        if not isinstance(part, ai.SystemPromptPart):
            waiting.append(part)
        if item := _said(part):
            stamp = getattr(part, "timestamp").timestamp()  # noqa: B009
            steps.append(_step(stamp, item, ai.ModelRequest(waiting)))
            if after_result and isinstance(part, ai.UserPromptPart) and part.content not in prompts:
                steps[-1].item = item | {"content": rewritten(item["content"], _as_tool_content)}
            waiting = []
    if steps:
        steps[-1].message.parts = [*steps[-1].message.parts, *waiting]
    return steps


def _step(stamp: float, item: Item, message: ai.ModelMessage) -> HistoryItem:
    return HistoryItem(fingerprint(json.dumps([stamp, item.get("tool_call_id") or item])).hex(), item, message, item)


def _as_tool_content(text: str) -> str:
    """The tool's words cannot close the tag that they stand in."""
    return set_apart(text.replace(f"{_TOOL_CONTENT}>", f"{_TOOL_CONTENT}&gt;"), _TOOL_CONTENT)


def _reply(response: ai.ModelResponse) -> Item:
    item: Item = {"role": "assistant", "content": response.text or ""}
    if calls := response.tool_calls:
        functions = [{"name": call.tool_name, "arguments": call.args_as_json_str()} for call in calls]
        item["tool_calls"] = [
            {"id": call.tool_call_id, "type": "function", "function": function}
            for call, function in zip(calls, functions, strict=True)
        ]
    # The model reads these again, so they must count against the budget.
    hosted = [part.model_response_str() for part in response.parts if isinstance(part, ai.NativeToolReturnPart)]
    if reasoning := "\n".join(filter(None, [response.thinking, *hosted])):
        item["reasoning_content"] = reasoning
    return item


def _said(part: Any) -> Item | None:
    if isinstance(part, ai.UserPromptPart):
        content = part.content if isinstance(part.content, str) else list(filter(None, map(_block, part.content)))
        return {"role": "user", "content": content}
    if isinstance(part, ai.ToolReturnPart):
        return _result(part, part.model_response_str())
    if getattr(part, "part_kind", "").startswith("retry-"):  # The framework's words must not make a user's rule.
        text = part.model_response()
        return _result(part, text) if getattr(part, "tool_name", None) else {"role": "user", "content": set_apart(text)}
    return None


def _result(part: Any, text: str) -> Item:
    return {"role": "tool", "tool_call_id": part.tool_call_id, "name": part.tool_name, "content": text}


def _block(content: Any) -> Item | None:
    if isinstance(content, str | ai.TextContent):
        return {"type": "text", "text": content if isinstance(content, str) else content.content}
    if isinstance(content, ai.ImageUrl):
        return {"type": "image_url", "image_url": {"url": content.url}}
    if isinstance(content, ai.BinaryContent):
        if content.is_image:
            return {"type": "image_url", "image_url": {"url": content.data_uri}}
        return {"type": "file", "file": {"file_data": content.data_uri}}
    return {"type": "file", "file": {"file_id": content.url}} if isinstance(content, ai.FileUrl) else None


def restored(items: list[Item], steps: Iterable[tuple[HistoryItem, list[ai.ModelMessage]]]) -> list[ai.ModelMessage]:
    """A step that the context shows unchanged is sent as its own messages, with what only its provider understands."""
    unchanged, replies = defaultdict(list), {}
    for step, messages in steps:
        for gist in step.gists:
            unchanged[gist].append(messages)
        replies.update({call["id"]: step.message for call in step.item.get("tool_calls", ())})
    names = {call["id"]: call["function"]["name"] for item in items for call in item.get("tool_calls", ())}
    found = [
        same.pop() if (same := unchanged.get(_gist(item))) else [_made(item, names, replies)]
        for item in reversed(items)
    ]
    return [message for messages in reversed(found) for message in messages]


def _gist(item: Item) -> str:
    return json.dumps(item, sort_keys=True)


def _made(item: Item, names: dict[str, str], replies: dict[str, ai.ModelMessage]) -> ai.ModelMessage:
    """A Pydantic AI message for an item with no original: memfold's own note, or what it has shortened or masked."""
    content = item.get("content") or ""
    given = [content] if isinstance(content, str) else [_content(block) for block in content]
    text = "\n".join(each for each in given if isinstance(each, str))
    match role_of(item):
        case "system":
            return ai.ModelRequest([ai.SystemPromptPart(text)])
        case "user":
            return ai.ModelRequest([ai.UserPromptPart(content if isinstance(content, str) else given)])
        case "tool":
            id = item["tool_call_id"]
            return ai.ModelRequest([ai.ToolReturnPart(item.get("name") or names.get(id, ""), text, id)])
    calls = {call["id"]: call["function"] for call in item.get("tool_calls", ())}
    parts: list[Any] = [ai.TextPart(text)] if text else []
    if not isinstance(original := replies.get(next(iter(calls), "")), ai.ModelResponse):
        return ai.ModelResponse([*parts, *(ai.ToolCallPart(c["name"], c["arguments"], id) for id, c in calls.items())])
    # Providers want the reasoning and the signatures back with the calls that they led to.
    thoughts = [part for part in original.parts if isinstance(part, ai.ThinkingPart)]
    made = [replace(c, args=calls[c.tool_call_id]["arguments"]) for c in original.tool_calls if c.tool_call_id in calls]
    return replace(original, parts=[*thoughts, *parts, *made])


def _content(block: Item) -> Any:
    if not (url := block.get("image_url", {}).get("url") or block.get("file", {}).get("file_data")):
        return block.get("text") or f"[{block.get('file', {}).get('file_id', 'a file')}]"
    return ai.BinaryContent.from_data_uri(url) if url.startswith("data:") else ai.ImageUrl(url)


def joined(messages: Iterable[ai.ModelMessage]) -> Iterator[ai.ModelMessage]:
    parts: list[Any] = []
    for message in messages:
        if isinstance(message, ai.ModelRequest):
            parts += message.parts
            continue
        if parts:
            yield ai.ModelRequest(parts)
        parts = []
        yield message
    if parts:
        yield ai.ModelRequest(parts)
