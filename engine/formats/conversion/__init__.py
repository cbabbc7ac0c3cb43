"""A history in the form that is asked for. A message that already has that form stays as it is."""

import json
from typing import Any

from memfold.engine.formats import agents_js, messages, vercel
from memfold.engine.formats.content import Item, kind_of, role_of
from memfold.engine.formats.conversion import anthropic, chat, responses
from memfold.engine.formats.conversion.neutral import Answer, Medium, NeutralMessage, Part, words
from memfold.engine.formats.instructions import is_developer

_FORMS = {"chat": chat, "responses": responses, "anthropic": anthropic}
FORMS = tuple(_FORMS)


def convert(turn: list[Item], form: str | None) -> list[Item]:
    """The messages of one turn."""
    if form is None:
        return turn
    to = _FORMS[form]
    written = [
        each
        for item in turn
        for each in ([item] if to.is_own(item) and not _is_javascripts(item) else to.write(_read(item)))
    ]
    return to.arrange(written)  # type: ignore[no-any-return]


def finish(items: list[Item], form: str | None) -> list[Item]:
    """A whole context of converted turns, with call ids and an order that the form takes."""
    return items if form is None else _FORMS[form].finish(items)


def opening(form: str | None) -> list[Item]:
    """The most that `finish` adds."""
    return [anthropic.OPENING] if form == "anthropic" else []


def apart(items: list[Item], form: str | None) -> tuple[str, list[Item]]:
    """The text of all instructions, and the messages, which lack them in a form that has no role for them."""
    texts = (words(_parts(item.get("content"))) for item in items if role_of(item) == "system")
    rest = [item for item in items if role_of(item) != "system"] if form == "anthropic" else items
    return "\n\n".join(filter(None, texts)), rest


def _is_javascripts(item: Item) -> bool:
    """No provider takes the messages of those SDKs as they are."""
    return vercel.is_own(item) or agents_js.is_own(item)


def _read(item: Item) -> NeutralMessage:
    if not role_of(item):
        return responses.read(agents_js.as_responses(item), _parts)
    message, parts = messages.parse(item), _parts(item.get("content") or item.get("refusal"))
    if role_of(item) == "tool" and vercel.is_own(item):
        answers = (Answer(id, _parts(content), failed) for id, content, failed in vercel.outputs(item))
        return NeutralMessage("tool", answers=tuple(answers))
    if role_of(item) == "tool":
        return NeutralMessage("tool", answers=(Answer(message.results[0].id, _parts(item.get("content"))),))
    role = "developer" if is_developer(item) else message.role
    return NeutralMessage(role, parts, message.calls if role == "assistant" else (), anthropic.answers(item, _parts))


def _parts(content: Any) -> list[Part]:
    """The texts and media of any form's content. A tool's own data is its JSON."""
    parts = [*map(_part, content if isinstance(content, list) else [content])]
    return [part for part in parts if part and not (isinstance(part, str) and part.isspace())]


def _medium(part: Item, source: str, kind: str) -> Medium:
    """`source` is an address, or bare base64."""
    media_type = part.get("mediaType") or ("image/png" if kind == "image" else "application/pdf")
    url = source if ":" in source[:10] else f"data:{media_type};base64,{source}"
    return Medium(kind, url, str(part.get("filename") or ""))


def _part(part: Any) -> Part | None:
    if part is None or isinstance(part, str):
        return part
    if isinstance(part, dict):
        for form in (vercel, agents_js):
            if source := form.source_of(part):
                return _medium(part, source, "image" if form.is_image(part) else "file")
        if found := chat.read_part(part) or responses.read_part(part) or anthropic.read_part(part, _parts):
            return found
        kind, text = kind_of(part), part.get("text", part.get("refusal"))
        if kind.endswith(("thinking", "reasoning", "tool_use", "tool_result", "compaction")) or kind.startswith(
            "tool-"
        ):
            return None
        if isinstance(text, str) and (kind or len(part) == 1):
            return text
    return json.dumps(part, ensure_ascii=False)
