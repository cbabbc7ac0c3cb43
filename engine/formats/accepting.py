"""What users pass as a message, made into one that every view reads, or refused with the cause."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from memfold.engine.errors import InvalidInput
from memfold.engine.formats import langchain
from memfold.engine.formats.content import STRUCTURE, Item, dicts, kind_of, role_of, without
from memfold.engine.formats.instructions import HERE, PLACEMENT, PROMPT

_SDKS = ("openai", "anthropic")
_DEEPEST_OBJECT = 5
"""A block in a tool result in a message is at 4."""
_LONGEST_LIST = 10_000
"""A longer one is data, and is not searched for objects."""
_FORMS = (
    "pass an OpenAI chat message, a Responses item, an Anthropic message, a ModelMessage of Vercel's AI SDK"
    " or an item of the Agents SDK"
)
_WORDS = ("text", "message", "msg", "body", "value", "data", "contents", "prompt", "response", "parts")
"""Where other forms keep what was said."""
_IN_PLACE_OF_CONTENT = ("tool_calls", "function_call", "refusal", "audio", "reasoning", "thinking")
"""How the fields begin that make a reply of a message without content."""
_BLOCKS = {"text", "input_text", "output_text", "thinking", "redacted_thinking", "tool_use", "tool_result", "image"}
_UNREAD_BLOCKS = {"toolUse", "toolResult", "toolCall", "functionCall", "functionResponse", "tool-invocation"}
"""Calls and results as Bedrock's Converse API, Gemini and others write them."""
_UNREAD_FIELDS = ("toolCalls", "toolCallId", "toolInvocations", "functionCall")
_KNOWN_PART = re.compile(
    r"(?>.*(?:text|image|audio|video|file|document|thinking|reasoning|tool_use|_result|_call|_output)).*"
    r"|refusal|compaction|custom|fallback|container_upload|tool_reference|tool-(?:call|result|approval-request|approval-response)"
)
"""Words, media, reasoning, and calls with their results. Providers keep adding to each family."""


def accept(given: object) -> Item:
    item = _dumped(given, _DEEPEST_OBJECT, {})
    if isinstance(item, dict) and not isinstance(item.get("role"), str | None):
        raise InvalidInput(f'a message\'s "role" must be text, not {type(item["role"]).__name__}')
    if isinstance(item, dict) and (message := langchain.as_chat(item)):
        item = message
    if not isinstance(item, dict) or not (role_of(item) or isinstance(item.get("type"), str)):
        if isinstance(item, dict) and item.keys() & {"choices", "output", "candidates"}:
            raise InvalidInput("this is a whole response; append its choices[0].message, or extend with its output")
        raise InvalidInput('a message must be a dict with a "role" or a "type"; use record() for other activity')
    for what, name in _unread_calls(item):
        raise InvalidInput(f"{what} {name!r} is not read; {_FORMS}")
    return _with_content(item) if role_of(item) else _typed(item)


def is_tool_item(item: Item) -> bool:
    """Whether an item with no role is a call or a result, of the Responses API or the JavaScript Agents SDK."""
    return "call_id" in item or "callId" in item or kind_of(item).endswith(("_call", "_output"))


def unread(item: Item) -> Iterator[tuple[str, str]]:
    """What a message holds that no view would read: what sort of thing each is, and its name."""
    yield from _unread_calls(item)
    if role_of(item) not in ("", "tool"):  # A tool's content may be its own data.
        for block in dicts(item.get("content")):
            if (kind := kind_of(block)) and kind not in _UNREAD_BLOCKS and not _KNOWN_PART.fullmatch(kind[:100]):
                yield "a part of the type", kind


def _unread_calls(item: Item) -> Iterator[tuple[str, str]]:
    yield from (("the field", key) for key in _UNREAD_FIELDS if item.get(key))
    if role_of(item) != "tool":
        for block in dicts(item.get("content")):
            yield from (("content of the kind", kind) for kind in sorted(_UNREAD_BLOCKS & {kind_of(block), *block}))


def _dumped(value: Any, depth: int, done: dict[tuple[int, int], Any]) -> Any:
    """A list that is referred to many times is gone through once, since its size has not been checked yet."""
    if isinstance(value, str | int | float | None) or not depth:
        return value
    if (id(value), depth) not in done:
        done[id(value), depth] = _dump(value, lambda each: _dumped(each, depth - 1, done))
    return done[id(value), depth]


def _dump(value: Any, inner: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: inner(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [inner(each) for each in value] if len(value) <= _LONGEST_LIST else value
    if not hasattr(value, "model_dump"):
        return value
    if any(kind.__module__.partition(".")[0] in _SDKS for kind in type(value).__mro__):
        own = getattr(value, "__api_exclude__", None)  # What the SDK has parsed for its user, and never sends.
        return value.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude=own)
    return value.model_dump(mode="json", exclude_none=True)


def _with_content(item: Item) -> Item:
    if role_of(item) == "system" and item.get(PLACEMENT, HERE) not in (HERE, PROMPT):
        raise InvalidInput(f'{PLACEMENT} must be "{PROMPT}" or "{HERE}", not {item[PLACEMENT]!r:.40}')
    if item.get("content") or not (key := _other_words(item)):
        return item
    if key == "text" and isinstance(item[key], str):
        return without(item, key) | {"content": item[key]}
    if key == "parts" and isinstance(item[key], list):
        role = "assistant" if item["role"] == "model" else item["role"]
        return without(item, key) | {"role": role, "content": "\n".join(map(_gemini_text, item[key]))}
    raise InvalidInput(f'this message has no "content", and its {key!r} is not read; {_FORMS}')


def _other_words(item: Item) -> str | None:
    """The field that holds what was said, in a message whose "content" does not."""
    filled = [str(key) for key, value in item.items() if isinstance(value, str | list | dict) and value]
    if known := [key for key in _WORDS if item.get(key)]:
        return known[0]
    if "content" in item or kind_of(item) not in ("", "message"):
        return None
    if any(key.startswith(_IN_PLACE_OF_CONTENT) for key in filled):
        return None
    return next((key for key in filled if key not in {*STRUCTURE, "name", "status"}), None)


def _gemini_text(part: Any) -> str:
    """Anything but plain text could not be given back in a form that Gemini takes."""
    fields = {key: value for key, value in part.items() if value} if isinstance(part, dict) else {"text": part}
    if (others := without(fields, "text", "type")) or not isinstance(fields.get("text", ""), str):
        raise InvalidInput(
            f'only plain text is read from "parts", and one has {min(map(str, others or fields))!r:.40}; {_FORMS},'
            " as Gemini's OpenAI-compatible endpoint or the AI SDK's convertToModelMessages gives them"
        )
    return str(fields.get("text", ""))


def _typed(item: Item) -> Item:
    """Responses keeps adding types of item, so an unknown one is refused only if it has words that would be lost."""
    kind = kind_of(item)
    if kind in _BLOCKS:
        raise InvalidInput(f'a {kind!r} block is part of a message; pass {{"role": ..., "content": [block]}}')
    known = kind in ("message", "reasoning", "compaction") or is_tool_item(item)
    if not known and (key := next((key for key in ("content", *_WORDS) if item.get(key)), None)):
        raise InvalidInput(f'the {key!r} of an item of type {kind!r:.40} is not read without a "role"; {_FORMS}')
    return item
