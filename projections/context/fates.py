"""What a context made of each of the session's events: kept whole, shortened, or folded into the work state."""

from collections.abc import Sequence

from msgspec import Struct

from memfold.engine.events import Event
from memfold.engine.formats import messages
from memfold.engine.formats.messages import Item
from memfold.projections.context.slots import Slot


class Fates(Struct, frozen=True):
    """Positions. Of the other events, those before `first` were folded, and the rest are instructions that gave way."""

    first: int
    kept: list[int]
    shortened: list[int]


def of(first: int, instructions: Sequence[int], slots: Sequence[Slot], sent: Sequence[Item]) -> Fates:
    """`sent` has the messages that stand for the `slots`, in any form."""
    words = "\n".join(text for item in sent for text in _texts(item))
    shortened = {slot.shown.position for slot in slots if not _is_whole(slot, words)}
    kept = {*instructions, *(slot.shown.position for slot in slots)} - shortened
    return Fates(first, sorted(kept), sorted(shortened))


def _texts(item: Item) -> list[str]:
    message, content = messages.parse(item), item.get("content")
    parts = [content] if isinstance(content, str) else [str(part.get("text", "")) for part in messages.dicts(content)]
    calls = [messages.flatten(call.arguments) for call in message.calls]
    return [*parts, *calls, *(result.text for result in message.results)]


def _is_whole(slot: Slot, words: str) -> bool:
    """Nearly every cut leaves a mark with the event's id. The last resort, a bare start of the text, does not."""
    if f" of event {slot.shown.id} omitted" in words or (slot.large and slot.body is None):
        return False
    message = Event("", slot.shown.kind, slot.fullest).message
    texts = [message.text, *(result.text for result in message.results)]
    return all(line.strip() in words for text in texts for line in text.splitlines()[-1:])
