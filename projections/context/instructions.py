"""A reader's copy of the instructions in force, and those of them that a context has room for."""

import zlib
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from memfold.engine import codec
from memfold.engine.formats.conversion import convert
from memfold.engine.formats.instructions import unmarked
from memfold.engine.formats.messages import Item, cost
from memfold.engine.tokens import Counter
from memfold.projections.context.slots import Slot
from memfold.projections.work_state.instructions import Arrival, Instructions

_LATER_SHARE = 3
"""Later instructions, but for the newest, may take this part of what the system prompt leaves."""
_STEPS = 16
"""Room for them is set aside in steps of this part, since each change of room moves the cut points."""


class Chosen(Struct, frozen=True):
    """`later` has positions and costs too. `reserved` is the room that is set aside for all of them."""

    prompt: list[Item]
    later: list[tuple[int, Item, int]]
    prompt_tokens: int
    reserved: int
    complete: bool
    positions: list[int]
    """Of all of them."""

    def before(self, position: int) -> list[Item]:
        """The later ones that move to the start of the context. Of two that are the same, the newer."""
        items = [item for at, item, _ in self.later if at < position]
        return [item for index, item in enumerate(items) if item not in items[index + 1 :]]

    def tokens_of(self, groups: list[list[Item]]) -> int:
        shown = {id(item) for group in groups for item in group}
        return sum(price for _, item, price in self.later if id(item) in shown)

    def between(self, start: int, stop: int) -> list[Item]:
        return [item for at, item, _ in self.later if start <= at < stop]


class InForce:
    """What the worker has published, and then the instructions that were logged since."""

    def __init__(self, count: Counter, form: str | None) -> None:
        self._count, self._form, self._state = count, form, Instructions()
        self._items: dict[int, tuple[Item, int]] = {}
        self._waiting: list[tuple[Slot, Arrival]] = []
        self._payloads: dict[int, bytes] = {}
        """Of those that wait. A large one's has to be fetched, and holds up those after it."""

    @property
    def lacking(self) -> list[Slot]:
        return [slot for slot, _ in self._waiting if slot.shown.position not in self._payloads]

    def add(self, slot: Slot, arrival: Arrival, payload: bytes) -> None:
        if slot.shown.position > self._state.newest:
            self._waiting.append((slot, arrival))
            if not slot.large:
                self.fill(slot, payload)

    def fill(self, slot: Slot, payload: bytes) -> None:
        self._payloads[slot.shown.position] = payload
        self._advance()

    def read(self, published: bytes) -> None:
        """Take the digest that Redis has."""
        state, payloads = msgspec.msgpack.decode(published)
        self.offer(codec.thaw(state, Instructions), payloads)

    def offer(self, state: Instructions, payloads: Sequence[tuple[int, bytes]]) -> None:
        if state.newest >= self._state.newest and state != self._state:
            self._state = state
            for position, payload in payloads:
                if position not in self._items:
                    self._keep(position, codec.expand(payload))
            self._waiting = [each for each in self._waiting if each[0].shown.position > state.newest]
            self._payloads = {at: payload for at, payload in self._payloads.items() if at > state.newest}
            self._advance()

    def _keep(self, position: int, payload: bytes) -> Item:
        item: Item = codec.readable(payload)[0]
        for sent in convert([unmarked(item)], self._form):
            self._items[position] = (sent, cost(sent, self._count))
        return item

    def _advance(self) -> None:
        while self._waiting and (position := self._waiting[0][0].shown.position) in self._payloads:
            (_, arrival), payload = self._waiting.pop(0), self._payloads.pop(position)
            item = self._keep(position, payload)
            self._state = self._state.after(item, position, zlib.crc32(payload), len(payload), arrival)
        self._items = {at: self._items[at] for at in self._state.positions if at in self._items}

    def within(self, budget: int) -> Chosen:
        """The system prompt and the newest later instruction, whatever they cost, and older ones as room allows."""
        items, state = self._items, self._state
        prompt = [items[each.position] for each in state.prompt if each.position in items]
        tokens = sum(price for _, price in prompt)
        left, taken, later = max(budget - tokens, 0), 0, list[tuple[int, Item, int]]()
        complete = not (state.dropped or self._waiting)
        held = [each for each in state.later if each.position in items]
        newest = {each.checksum: each.position for each in held}
        distinct = set(newest.values())
        for position in sorted((each.position for each in held), key=lambda at: (at not in distinct, -at)):
            item, price = items[position]
            if not later or taken + price <= left // _LATER_SHARE:
                later.append((position, item, price))
                taken += price
            elif position in distinct:
                complete = False
        step = max(left // _STEPS, 1)
        spare = min(-taken % step, max(left // _LATER_SHARE - taken, 0))
        positions = [each.position for each in state.prompt] + [position for position, _, _ in later]
        return Chosen([item for item, _ in prompt], sorted(later), tokens, tokens + taken + spare, complete, positions)
