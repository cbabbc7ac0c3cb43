"""What a context made of each of the session's events: kept whole, shortened, or folded into the work state."""

from collections.abc import Sequence

from msgspec import Struct

from memfold.engine.events import MESSAGE, Event
from memfold.engine.formats import messages
from memfold.engine.formats.content import is_thinking
from memfold.engine.formats.messages import Item
from memfold.projections.context.slots import Slot


class Fates(Struct, frozen=True):
    """Positions. Of the other events, those before `first` were folded, and the rest are instructions that gave way."""

    first: int
    kept: list[int]
    shortened: list[int]
    dropped: list[int]
    """Events that were nothing but thinking, which was not sent back."""


def of(
    first: int, instructions: Sequence[int], slots: Sequence[Slot], chosen: Sequence[Item], sent: Sequence[Item]
) -> Fates:
    """`chosen` has the messages that stand for the `slots`, in any form. `sent` is the finished context."""
    words = "\n".join(text for item in chosen for text in _texts(item))
    thoughts = [thought for item in sent for thought in _thoughts(item)]
    dropped = {slot.shown.position for slot in slots if _is_dropped(slot, words, thoughts)}
    shortened = {slot.shown.position for slot in slots if not _is_whole(slot, words)} - dropped
    kept = {*instructions, *(slot.shown.position for slot in slots)} - shortened - dropped
    return Fates(first, sorted(kept), sorted(shortened), sorted(dropped))


def _thoughts(item: Item) -> list[list[object]]:
    parts = [item, *messages.dicts(item.get("content"))]
    return [[part.get(name) for name in ("thinking", "data", "summary")] for part in parts if is_thinking(part)]


def _has_mark(slot: Slot, words: str) -> bool:
    return f" of event {slot.shown.id} omitted" in words


def _is_dropped(slot: Slot, words: str, sent: list[list[object]]) -> bool:
    message = slot.shown.message
    if slot.shown.kind != MESSAGE or message.text or message.calls or _has_mark(slot, words):
        return False
    thoughts = _thoughts(slot.fullest)
    return bool(thoughts) and not any(thought in sent for thought in thoughts)


def _texts(item: Item) -> list[str]:
    message, content = messages.parse(item), item.get("content")
    parts = [content] if isinstance(content, str) else [str(part.get("text", "")) for part in messages.dicts(content)]
    calls = [messages.flatten(call.arguments) for call in message.calls]
    return [*parts, *calls, *(result.text for result in message.results)]


def _is_whole(slot: Slot, words: str) -> bool:
    """Nearly every cut leaves a mark with the event's id. The last resort, a bare start of the text, does not."""
    if _has_mark(slot, words) or (slot.large and slot.body is None):
        return False
    message = Event("", slot.shown.kind, slot.fullest).message
    texts = [message.text, *(result.text for result in message.results)]
    return all(line.strip() in words for text in texts for line in text.splitlines()[-1:])
