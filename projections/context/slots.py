"""A hot event as a reader holds it. What only some contexts need of it is worked out when one asks."""

from typing import Any

import msgspec

from memfold.engine import secrets
from memfold.engine.cached import cached_property
from memfold.engine.events import MESSAGE, Event
from memfold.engine.formats import messages
from memfold.engine.settings import Policy
from memfold.projections.work_state.timeline import weight


class Slot:
    """`shown` is as it was given and `masked` is for the work state; if large, both are previews."""

    def __init__(self, shown: Event, payload: bytes, large: bool, stream_id: bytes, policy: Policy) -> None:
        self.shown, self.large, self.stream_id = shown, large, stream_id
        self.body: Any = None
        self._payload, self._policy = payload, policy
        self._start = self._end = 0
        self._unplaced: Unplaced | None = None

    @cached_property
    def masked(self) -> Event:
        hidden = secrets.masker(self._policy).data(self.shown.data, self._payload)
        self._payload = b""
        return self.shown if hidden == self.shown.data else msgspec.structs.replace(self.shown, data=hidden)

    @cached_property
    def has_media(self) -> bool:
        """Of a large event: it may cost few tokens, whatever its size."""
        return self.shown.kind == MESSAGE and messages.cost_with_media(self.shown.data) is not None

    @property
    def fullest(self) -> Any:
        """Its body, if that was fetched. A message with too many calls for a preview stays the text it became."""
        if self.body is None or (self.shown.kind == MESSAGE and not self._same_calls):
            return self.shown.data
        return self.body

    @cached_property
    def _same_calls(self) -> bool:
        whole, short = messages.parse(self.body), self.shown.message
        return (len(whole.calls), len(whole.results)) == (len(short.calls), len(short.results))

    @property
    def start(self) -> int:
        """The tokens of all events before it."""
        self._find_place()
        return self._start

    @property
    def end(self) -> int:
        self._find_place()
        return self._end

    def place(self, start: int, end: int) -> None:
        self._start, self._end, self._unplaced = start, end, None

    def leave_to(self, unplaced: "Unplaced") -> None:
        self._unplaced = unplaced
        unplaced.slots.append(self)

    def _find_place(self) -> None:
        while self._unplaced:
            self._unplaced.place_newest(self._policy)


class Unplaced:
    """The events just before a known offset. Their own offsets are counted back from it, only as far as is asked."""

    def __init__(self, offset: int) -> None:
        self.slots: list[Slot] = []
        self._offset = offset

    def place_newest(self, policy: Policy) -> None:
        slot, end = self.slots.pop(), self._offset
        self._offset -= weight(slot.masked, policy)
        slot.place(self._offset, end)
