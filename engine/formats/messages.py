"""One reading of the messages of OpenAI, Anthropic and the JavaScript SDKs. Each form's module knows its fields.

Frameworks mix the forms in one message, such as chat's calls beside Anthropic's blocks. So most work here passes a
message through each module, which leaves alone what is not its own.
"""

import json
import re
from typing import Any

from memfold.engine.formats import agents_js, anthropic, chat, langchain, responses, vercel
from memfold.engine.formats.content import (
    CLOSE,
    OPEN,
    STRUCTURE,
    Call,
    Item,
    Message,
    Result,
    dicts,
    role_of,
    text_of,
)
from memfold.engine.formats.excerpts import Cut, left_out
from memfold.engine.tokens import Counter, estimate

__all__ = ["CLOSE", "OPEN", "Call", "Item", "Message", "Result", "dicts", "text_of"]

_ENCRYPTED = frozenset(
    {
        "encrypted_content",
        "encrypted_index",
        "thought_signature",
        "encryptedContent",
        "reasoningEncryptedContent",
        "thoughtSignature",
    }
)
_ENCRYPTED_DATA = ("redacted_thinking", "reasoning.encrypted")
_ENCRYPTED_CHARACTERS = 4
"""For one token. A provider charges for the text inside, which is shorter than its base64."""
_UNSEEN_MEDIUM = 1200
"""For an image or a file of which a preview has only the mark."""
_TAG = re.compile(r"<(?=/?memfold-memory)", re.I)


def parse(item: Item) -> Message:
    role, name = role_of(item), str(item.get("name") or "")
    if not role:
        return responses.read(agents_js.as_responses(item))
    if role == "tool":
        return Message("tool", results=vercel.results(item) or (chat.result(item),), name=name)
    calls, results = (*chat.calls(item), *anthropic.calls(item), *vercel.calls(item)), anthropic.results(item)
    return Message("tool" if results else role, text_of(vercel.spoken(item.get("content"))), calls, results, name)


def shorten(item: Item, cut: Cut) -> Item:
    """With the texts cut that a form knows to be plain. What is signed, encrypted or unknown stays whole."""
    for form in (chat, responses, anthropic, vercel, agents_js):
        item = form.shorten(item, cut)
    return item


def plain(items: list[Item]) -> list[Item] | None:
    """Less all that is signed or encrypted, and all that depends on it. None if a call or a result does.

    A preview can be sent only in this form, since it is cut with no regard to signatures.
    """
    found = []
    for item in items:
        if (kept := _plain(item)) is None:
            return None
        found += kept
    return found


def _plain(item: Item) -> list[Item] | None:
    if agents_js.is_own(item):
        return agents_js.plain(item)
    if vercel.is_own(item):
        return [bare] if (bare := vercel.plain(item)) else None
    if (kept := responses.plain(item)) is None:
        return None
    found = []
    for each in kept:
        if not (bare := chat.plain(each)) or not (bare := anthropic.plain(bare)):
            return None
        found.append(bare)
    return found


def sendable(item: Item) -> Item | None:
    """Less what providers write, or logs hold, but providers refuse to read."""
    return chat.sendable(anthropic.sendable(item))


def reply(items: list[Item]) -> list[Item]:
    """What can be sent of the messages that were said in one go."""
    return responses.ends_well([kept for item in items if (kept := sendable(item))])


def is_continued(item: Item) -> bool:
    """Responses and Anthropic logs may give one reply as several items. In chat form, each message is a reply."""
    return "role" not in item or "type" in item or bool(dicts(item.get("content")) and not chat.calls(item))


def stand_in(call: Item, id: str) -> Item | None:
    """A result for the call `id` of the message `call`, which has none. None if it needs none."""
    if not role_of(call):
        return agents_js.stand_in(call, id) if "callId" in call else responses.stand_in(call, id)
    if any(each.id == id for each in vercel.calls(call)):
        return vercel.stand_in(call, id)
    return chat.stand_in(call, id) if chat.calls(call) else anthropic.stand_in(id)


def flatten(data: Any) -> str:
    """Recorded data, or a call's arguments, as a line of text."""
    if isinstance(data, dict):
        if len(data) == 1 and isinstance(data.get("text"), str):
            return text_of(data["text"])
        return ", ".join([f"{key}={value if type(value) is str else flatten(value)}" for key, value in data.items()])
    if isinstance(data, list):
        return "[" + "; ".join(map(flatten, data)) + "]"
    if type(data) in (int, float):  # As JSON has it, but ten times sooner, which counts in a long listing.
        return repr(data)
    return text_of(data)


def as_memory(text: str) -> Item:
    """A message that every provider accepts, marked as data. Its text cannot close the mark."""
    return {"role": "user", "content": f"{OPEN}\n{_TAG.sub('‹', text)}\n{CLOSE}"}


def cost(item: Any, count: Counter = estimate) -> int:
    """The tokens of all text in a message, of its images and files, and four for its frame."""
    found: list[str] = []
    other = _collect((item,), found, getattr(count, "media_price", None))
    return count("\n".join(found)) + other + 4


def cost_with_media(preview: Item) -> int | None:
    """About what the message behind `preview` costs, if it has images or files. Its size then says nothing of that."""
    if responses.is_picture(preview):
        return cost(preview)
    characters, media = left_out(preview)
    return cost(preview) + media * _UNSEEN_MEDIUM + characters * 3 // 10 if media else None


def _collect(values: Any, found: list[str], media_price: int | None) -> int:
    """Adds the texts to `found`, and returns the tokens of all else."""
    tokens = 0
    for value in values:
        if isinstance(value, str):
            found.append(value)
        elif isinstance(value, list):
            tokens += _collect(value, found, media_price)
        elif isinstance(value, dict):
            kind = value.get("type")
            if kind and (price := _price(value)):
                tokens += media_price or price
                continue
            if kind in ("tool_use", "tool-call"):  # Its input reaches the model as JSON, with keys and numbers.
                found.append(json.dumps(_skeleton(value.get("input")), ensure_ascii=False))
            rest = []
            for key, item in value.items():
                if (key in _ENCRYPTED or (key == "data" and kind in _ENCRYPTED_DATA)) and isinstance(item, str):
                    tokens += len(item) // _ENCRYPTED_CHARACTERS
                elif key not in STRUCTURE:
                    rest.append(item)
            tokens += _collect(rest, found, media_price)
    return tokens


def _price(part: Item) -> int | None:
    """Of an image, a file or a recording. The forms share names of types, so those that look closest come first."""
    if "text" in part:
        return None
    return (
        vercel.price(part)
        or agents_js.price(part)
        or chat.price(part)
        or responses.price(part)
        or anthropic.price(part)
        or langchain.price(part)
    )


def _skeleton(value: Any) -> Any:
    """JSON data less the texts that are counted anyway."""
    if isinstance(value, dict):
        return {key: item if key in STRUCTURE else _skeleton(item) for key, item in value.items()}
    return [*map(_skeleton, value)] if isinstance(value, list) else "" if isinstance(value, str) else value
