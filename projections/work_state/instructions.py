"""Which of a session's system and developer messages are in force. The worker and every reader work this out alike."""

from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from memfold.engine.formats.instructions import HERE, PLACEMENT, PROMPT, is_developer
from memfold.engine.formats.messages import Item

# Redis holds each in full for as long as the session, so their number and size are bounded.
_MOST_PARTS = 100
_MOST_PROMPT_BYTES = 1 << 20
_MOST_LATER = 64
_MOST_LATER_BYTES = 1 << 17


class Instruction(Struct, frozen=True, array_like=True):
    """`checksum` and `size` are those of its payload."""

    position: int
    checksum: int
    size: int
    developer: bool = False


class Arrival(Struct, frozen=True):
    """Where an instruction came: straight after another, and whether anybody had spoken yet."""

    follows: bool
    begun: bool


class Instructions(Struct, frozen=True, array_like=True):
    """The parts of the system `prompt`, and the `later` instructions, which stand among the turns."""

    prompt: tuple[Instruction, ...] = ()
    later: tuple[Instruction, ...] = ()
    newest: int = -1
    """The position of the last one that was logged."""
    run: int = 0
    """The position from which they have been consecutive."""
    dropped: bool = False
    """One that nothing replaced has gone, to keep within the bounds."""

    @property
    def positions(self) -> tuple[int, ...]:
        return tuple(each.position for each in self.prompt + self.later)

    def replaced_in(self, later: Self) -> list[int]:
        """The positions of those whose words are no longer in force `later`."""
        standing = {each.checksum for each in later.prompt + later.later}
        return [each.position for each in self.prompt + self.later if each.checksum not in standing]

    def after(self, item: Item, position: int, checksum: int, size: int, arrival: Arrival) -> Self:
        new = Instruction(position, checksum, size, is_developer(item))
        prompt, later, run = self.prompt, self.later, self.run if arrival.follows else position
        placement = item.get(PLACEMENT)
        if arrival.begun and not new.developer and placement not in (HERE, PROMPT):
            prompt = tuple(each for each in prompt if each.developer or each.position >= run)
        repeated = any((each.checksum, each.size) == (checksum, size) for each in prompt)
        stays = arrival.begun and (placement == HERE or (new.developer and placement != PROMPT))
        if stays and (later or not repeated):  # Said again, it may undo one that came between.
            later += (new,)
        elif not repeated:
            prompt += (new,)
        prompt, lost_part = _bounded(prompt, _MOST_PARTS, _MOST_PROMPT_BYTES)
        later, lost_later = _bounded(later, _MOST_LATER, _MOST_LATER_BYTES)
        dropped = self.dropped or lost_part or lost_later
        return replace(self, prompt=prompt, later=later, newest=position, run=run, dropped=dropped)


def _bounded(held: tuple[Instruction, ...], most: int, most_bytes: int) -> tuple[tuple[Instruction, ...], bool]:
    """And whether any was lost. Repeats go first, then the older half, so that a context's start seldom changes."""

    def too_many() -> bool:
        return len(held) > most or (len(held) > 1 and sum(each.size for each in held) > most_bytes)

    if too_many():
        newest = {each.checksum: each for each in held}
        held = tuple(each for each in held if newest[each.checksum] is each)
    distinct = len(held)
    while too_many():
        held = held[len(held) // 2 :]
    return held, len(held) < distinct
