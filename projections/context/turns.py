"""Events grouped into turns that a provider accepts: every call with its result, and no result without its call."""

from bisect import insort
from functools import cached_property
from itertools import islice
from typing import Any

import msgspec

from memfold.engine.events import MESSAGE, Event
from memfold.engine.formats import previews
from memfold.engine.formats.conversion import convert
from memfold.engine.formats.messages import Item, as_memory, cost, dicts, flatten, stand_in
from memfold.engine.tokens import Counter, estimate
from memfold.projections.context.shown import SHOWN, Shown
from memfold.projections.context.slots import Slot

Priced = tuple[list[Item], int]
"""Messages, and their cost in tokens."""

NO_NOTE: Priced = ([], 0)

_LATE_RESULT_REACH = 6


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

    def _items(self, data_of: Any) -> list[Item]:
        if self.aside:
            event = self.said[0].shown
            if event.kind != MESSAGE:
                return [as_memory(f"Recorded {event.kind}: {flatten(data_of(self.said[0]))}")]
            message = Event("", MESSAGE, data_of(self.said[0])).message
            text = "\n".join([*(result.text for result in message.results), message.text])
            return [as_memory(f"Output of an earlier tool call: {text.strip()}")]
        said = [item for slot in self.said if (item := _sendable(data_of(slot)))]
        while said and said[-1].get("type") == "reasoning":  # It is refused without the item that it led to.
            said.pop()
        missing = [result for id, call in self.unanswered if (result := stand_in(call, id))]
        return [*said, *missing, *map(data_of, self.results)]

    def _priced(self, items: list[Item]) -> Priced:
        items = convert(items, self._form)
        # An event that is shown as it is may have been counted for the timeline.
        whole = {id(s.shown.data): s.shown for s in self.slots} if self._count is estimate else {}
        return items, sum(whole[id(item)].tokens if id(item) in whole else cost(item, self._count) for item in items)

    @property
    def full(self) -> Priced:
        """Whole, and after its notes."""
        return joined(self.changes, self.recalled, self.whole) if self.changes[1] or self.recalled[1] else self.whole

    @cached_property
    def whole(self) -> Priced:
        return self._priced(self._items(lambda slot: slot.shown.data if slot.body is None else slot.body))

    def small(self, room: int) -> Priced:
        """With tool traffic as previews. Words are cut only where they would take a quarter of the room."""
        if not self._small or self._small[0] != room:

            def shortened(slot: Slot) -> Any:
                event = slot.shown
                if event.message.role == "user" or event.message.text:
                    return event.data if event.size <= room else previews.shorten(event.data, room, event.id)
                return previews.shorten(event.data, min(max(room // 20, 120), 800), event.id)

            self._small = (room, *self._priced(self._items(shortened)))
        return self._small[1:]

    def squeezed(self, tokens: int) -> Priced | None:
        """As much as fits in `tokens`, if its frame does."""
        if self.whole[1] <= tokens:
            return self.whole

        def cut(slot: Slot) -> Any:
            data = slot.shown.data if slot.body is None else slot.body
            return previews.shorten(data, limit, slot.shown.id) if slot in shortened else data

        # Results go first: a provider wants the thinking that led to a call back as it was.
        for shortened in filter(None, (self.results, self.slots)):  # noqa: B007
            limit = tokens * 4
            while limit >= 30:
                if (attempt := self._priced(self._items(cut)))[1] <= tokens:
                    return attempt
                limit = min(limit * 7 // 8, max(limit // 2, limit * tokens // attempt[1]))
        return None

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

    def _items(self, data_of: Any) -> list[Item]:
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
        elif message.role == "assistant" and self and _still_speaking(turn := self[-1]):
            turn.said.append(slot)
            turn.unanswered += [(call.id, slot.shown.data) for call in message.calls]
        else:
            if self._partial and message.results and sum(not each.aside for each in self) <= _LATE_RESULT_REACH:
                self.lacks_call = True
            if self and not self[-1].shown:  # Its notes were never logged, so no other process would show them.
                self.note(self[-1], NO_NOTE, NO_NOTE)
            kind = _Edge if self._partial and not self else Turn
            self.append(turn := kind(slot, count, aside=message.role in ("tool", "record"), form=self._form))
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


def _still_speaking(turn: Turn) -> bool:
    """Responses and Anthropic logs may give one reply as several items. In chat form, each message is a reply."""
    last = turn.said[-1].shown
    if turn.results or last.message.role != "assistant":
        return False
    return (
        "role" not in last.data
        or "type" in last.data
        or bool(dicts(last.data.get("content")) and not _chat_calls(last.data))
    )


def _chat_calls(item: Item) -> bool:
    return bool(item.get("tool_calls") or item.get("function_call"))


def _sendable(item: Item) -> Item | None:
    """Less what providers write, or logs hold, but providers refuse to read."""
    if "stop_reason" in item:
        item = {"role": item.get("role"), "content": item.get("content")}
    if isinstance(content := item.get("content"), list) and "role" in item:
        blank = {
            id(block) for block in dicts(content) if block.get("type") == "text" and not str(block.get("text")).strip()
        }
        if blank:
            item = item | {"content": [block for block in content if id(block) not in blank] or None}
    if item.get("tool_calls") == []:
        item = {key: value for key, value in item.items() if key != "tool_calls"}
    empty = "role" in item and item.get("content") in (None, []) and not (_chat_calls(item) or item.get("refusal"))
    return None if empty and not item.get("audio") else item
