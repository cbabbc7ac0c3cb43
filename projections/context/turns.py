"""Events grouped into turns that a provider accepts: every call with its result, and no result without its call."""

from bisect import insort
from collections.abc import Callable
from itertools import islice
from typing import Any

import msgspec

from memfold.engine.cached import cached_property
from memfold.engine.events import MESSAGE, SHOWN
from memfold.engine.formats import anthropic, messages, responses, vercel
from memfold.engine.formats.conversion import convert
from memfold.engine.formats.excerpts import Cut, excerpt
from memfold.engine.formats.messages import Item, as_memory, cost, flatten
from memfold.engine.tokens import Counter, estimate
from memfold.projections.context.shown import Shown
from memfold.projections.context.slots import Slot

Priced = tuple[list[Item], int]
"""Messages, and their cost in tokens."""

Shortening = Callable[[Slot], Cut | None]

NO_NOTE: Priced = ([], 0)

_LATE_RESULT_REACH = 6
_LONGEST_RETOLD = 2000
_ALL_MEDIA = 10_000
_MEDIA_KEPT = (_ALL_MEDIA, 16, 8, 4, 2, 1, 0)
"""How many of a message's images and files to try to keep."""
_LEAST_TEXT, _LEAST_BESIDE_MEDIA = 30, 400
"""In characters. An image gives way before the question about it does."""


def joined(*parts: Priced) -> Priced:
    return [item for items, _ in parts for item in items], sum(price for _, price in parts)


class OutOfReach(Exception):
    """The context depends on hot events from before those that were read."""


class Turn:
    """What the user or the model said in one go, with the results of its calls."""

    def __init__(self, slot: Slot, count: Counter, aside: bool = False, form: str | None = None) -> None:
        self.said, self.results, self.aside = [slot], list[Slot](), aside
        self.unanswered = [] if aside else [(call.id, slot.shown.data) for call in slot.shown.message.calls]
        self.shown: Shown | None = None
        """What the log says that memory added before it."""
        self.records: list[Slot] = []
        """The events that say so. The last one counts."""
        self.changes = self.recalled = NO_NOTE
        self.headless = False
        """The stream begins with it, perhaps after the reasoning that led to it."""
        self._count, self._form = count, form
        self._small: tuple[int, list[Item], int] | None = None

    @property
    def slots(self) -> list[Slot]:
        return self.said + self.results

    @property
    def position(self) -> int:
        return self.said[0].shown.position

    @property
    def unlogged(self) -> int:
        """The tokens of its notes that the timeline has not counted."""
        counted = sum(slot.shown.data.get("tokens", 0) for slot in self.records)
        return max(self.changes[1] + self.recalled[1] - counted, 0)

    @property
    def end(self) -> int:
        return max(slot.end for slot in (self.slots[-1], *self.records[-1:])) + self.unlogged

    def changed(self) -> None:
        self.__dict__.pop("whole", None)
        self._small = None

    def _items(
        self, data_of: Callable[[Slot], Any], cut: Shortening | None = None, signed: bool = True
    ) -> list[Item] | None:
        """With `signed`, signed parts stay if they are whole. None if a call or a result would be refused."""
        if self.aside:
            slot = self.said[0]
            data = data_of(slot)
            data = how.data(data) if cut and (how := cut(slot)) else data
            if slot.shown.kind != MESSAGE:
                return [as_memory(f"Recorded {slot.shown.kind}: {flatten(data)}")]
            message = messages.parse(data)
            text = "\n".join([*(result.text for result in message.results), message.text])
            return [as_memory(f"Output of an earlier tool call: {text.strip()}")]

        def shown(slots: list[Slot], signed: bool) -> list[Item] | None:
            items = [messages.shorten(data_of(s), how) if cut and (how := cut(s)) else data_of(s) for s in slots]
            previewed = any(slot.large and data_of(slot) is slot.shown.data for slot in slots)
            return items if signed and not previewed else messages.plain(items)

        if (said := shown(self.said, signed and not self.headless)) is None:
            return None
        items = messages.reply(said)
        decided = vercel.decided([slot.shown.data for slot in self.slots]) if self.unanswered else ()
        waiting = [(id, call) for id, call in self.unanswered if id not in decided]
        items += [result for id, call in waiting if (result := messages.stand_in(call, id))]
        for slot in self.results:
            if (results := shown([slot], True)) is None:
                return None
            items += results
        return items

    def _retold(self, limit: int) -> list[Item]:
        """As a note, for a step whose calls cannot be sent without what is no longer at hand."""
        lines = []
        for slot in self.slots:
            message = slot.shown.message
            texts = [message.text, *(f"{call.name}({flatten(call.arguments)})" for call in message.calls)]
            if responses.is_picture(slot.shown.data):
                texts.append(f"[image of event {slot.shown.id} omitted]")
            else:
                texts += [f"Result: {result.text}" for result in message.results]
            lines += [excerpt(text, limit, slot.shown.id) for text in texts if text]
        return [as_memory("\n".join(["An earlier step of the assistant:", *lines]))]

    def _priced(self, items: list[Item]) -> Priced:
        items = convert(items, self._form)
        # An event that is shown as it is may have been counted for the timeline.
        whole = {id(s.shown.data): s.shown for s in self.slots} if self._count is estimate else {}
        return items, sum(whole[id(item)].tokens if id(item) in whole else cost(item, self._count) for item in items)

    @property
    def full(self) -> Priced:
        """Whole, and after its notes. They follow a reply that thought, since nothing may be put before that."""
        if not (self.changes[1] or self.recalled[1]):
            return self.whole
        if any(map(anthropic.thinks, self.whole[0])):
            return joined(self.whole, self.changes, self.recalled)
        return joined(self.changes, self.recalled, self.whole)

    @cached_property
    def whole(self) -> Priced:
        items = self._items(_fullest)
        return self._priced(self._retold(_LONGEST_RETOLD) if items is None else items)

    def small(self, room: int) -> Priced:
        """With tool traffic as previews, and no reasoning. Words and images go only where they would take much room."""
        if not self._small or self._small[0] != room:
            limit = min(max(room // 20, 120), 800)

            def cut(slot: Slot) -> Cut | None:
                event = slot.shown
                media = _ALL_MEDIA if event.tokens <= room // 4 else 0
                if event.message.role == "user" or event.message.text:
                    return None if event.size <= room and media else Cut(room, event.id, media)
                return Cut(limit, event.id, media)

            items = self._items(_hot, cut, signed=False)
            if items is None:
                items = self._items(_hot, cut)
                if items is None or self._priced(items)[1] > room // 4:
                    items = self._retold(limit)
            self._small = (room, *self._priced(items))
        return self._small[1:]

    def squeezed(self, tokens: int) -> Priced | None:
        """As much as fits in `tokens`, if its frame does."""
        if self.whole[1] <= tokens:
            return self.whole
        # Results go first: a provider wants the thinking that led to a call back as it was.
        for slots, signed in ((self.results, True), (self.slots, False), (self.slots, True)):
            if not slots:
                continue
            for media in _MEDIA_KEPT:
                if fitted := self._cut_to(tokens, slots, signed, media):
                    return fitted
        return None

    def _cut_to(self, tokens: int, slots: list[Slot], signed: bool, media: int) -> Priced | None:
        def attempt(limit: int) -> Priced | None:
            items = self._items(_fullest, lambda s: Cut(limit, s.shown.id, media) if s in slots else None, signed)
            return None if items is None else self._priced(items)

        least, limit = _LEAST_BESIDE_MEDIA if media else _LEAST_TEXT, tokens * 4
        if not (smallest := attempt(least)) or smallest[1] > tokens:
            return None
        while limit > least and (tried := attempt(limit)):
            if tried[1] <= tokens:
                return tried
            limit = min(limit * 7 // 8, max(limit // 2, limit * tokens // tried[1]))
        return smallest

    def told(self, tokens: int) -> Priced | None:
        """Its last event as a note, for when nothing else fits."""
        last = self.slots[-1].shown.message
        calls = (f"{call.name}({flatten(call.arguments)})" for call in last.calls)
        text = " ".join([last.text, *(result.text for result in last.results), *calls]).strip()
        for limit in (tokens * 3, tokens * 2, tokens, tokens // 3):
            note = {"role": "user", "content": f"{text[:limit]}…"} if last.role == "user" else as_memory(text[:limit])
            if limit > 3 and (attempt := self._priced([note]))[1] <= tokens:
                return attempt
        return None


class _Edge(Turn):
    """The first turn of a stream that was read in part. It may have begun earlier, and others come before it."""

    def _items(self, data_of: Callable[[Slot], Any], cut: Shortening | None = None, signed: bool = True) -> list[Item]:
        raise OutOfReach


class Turns(list[Turn]):
    revision = 0
    """Counts the changes to turns other than the last."""
    lacks_call = False
    """A result may answer a call from before the events that were read."""

    def __init__(self, partial: bool = False, form: str | None = None) -> None:
        self._partial, self._form = partial, form
        self.noted: list[Turn] = []
        """Those that something was shown with."""

    def note(self, turn: Turn, changes: Priced | None = None, recalled: Priced | None = None) -> None:
        notes = (changes or turn.changes, recalled or turn.recalled)
        if notes != (turn.changes, turn.recalled):
            turn.changes, turn.recalled = notes
            self.revision += turn is not self[-1]

    def _add_shown(self, slot: Slot) -> None:
        shown = msgspec.convert(slot.shown.data, Shown)
        for turn in islice(reversed(self), _LATE_RESULT_REACH):
            if turn.position == shown.turn:
                if not turn.shown:
                    insort(self.noted, turn, key=lambda each: each.position)
                turn.shown = shown
                turn.records.append(slot)

    def add(self, slot: Slot, count: Counter) -> None:
        message = slot.shown.message
        if slot.shown.kind == SHOWN:
            self._add_shown(slot)
        if message.role in ("", "system"):
            return
        if message.results and (caller := self._caller([result.id for result in message.results])):
            turn = caller
            turn.results.append(slot)
            self.revision += turn is not self[-1]
        elif message.role == "tool" and self and (turn := self[-1]).unanswered and vercel.is_decision(slot.shown.data):
            turn.results.append(slot)
        elif message.role == "assistant" and self and _continues(turn := self[-1], slot):
            turn.said.append(slot)
            turn.unanswered += [(call.id, slot.shown.data) for call in message.calls]
        else:
            if self._partial and message.results and sum(not each.aside for each in self) <= _LATE_RESULT_REACH:
                self.lacks_call = True
            if self and not self[-1].shown:  # Its notes were never logged, so no other process would show them.
                self.note(self[-1], NO_NOTE, NO_NOTE)
            kind = _Edge if self._partial and not self else Turn
            self.append(turn := kind(slot, count, aside=message.role in ("tool", "record"), form=self._form))
            turn.headless = len(self) == 1 and turn.position > 0 and message.role == "assistant"
        turn.changed()

    def _caller(self, ids: list[str]) -> Turn | None:
        for turn in islice((turn for turn in reversed(self) if not turn.aside), _LATE_RESULT_REACH):
            left = list(turn.unanswered)
            for id in ids:
                if (call := next((call for call in left if call[0] == id), None)) is None:
                    break
                left.remove(call)
            else:
                turn.unanswered = left
                return turn
        return None


def _continues(turn: Turn, slot: Slot) -> bool:
    """Whether `slot` is more of the turn's reply. If not, a stand-in that was sent before it stays before it."""
    if turn.records and turn.unanswered:  # A context came between them.
        return False
    if (turn.records or turn.unanswered) and anthropic.thinks(slot.shown.data):  # Thinking opens a reply.
        return False
    last = turn.said[-1].shown
    return not turn.results and last.message.role == "assistant" and messages.is_continued(last.data)


def _fullest(slot: Slot) -> Any:
    return slot.fullest


def _hot(slot: Slot) -> Any:
    return slot.shown.data
