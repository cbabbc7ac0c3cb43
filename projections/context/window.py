"""A reader's copy of a session's hot events, which it keeps up to date by reading only what is new."""

import copy
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from memfold.engine import codec, parking, times
from memfold.engine.events import SHOWN, Event
from memfold.engine.formats.messages import Call, Result
from memfold.engine.redis.log import Entry, decode_entry
from memfold.engine.settings import Policy
from memfold.engine.tokens import Counter, estimate
from memfold.projections.context.instructions import InForce
from memfold.projections.context.shown import Shown
from memfold.projections.context.slots import Slot, Unplaced
from memfold.projections.context.turns import OutOfReach, Priced, Turn, Turns
from memfold.projections.reading import calls, outcome
from memfold.projections.work_state.recent import RecentSnapshots
from memfold.projections.work_state.state import WorkState
from memfold.projections.work_state.timeline import Snapshot, Timeline

LONGEST_QUERY = 20_000


class Window:
    """It trims itself by the worker's own rule, so what it holds does not depend on when the worker last ran.

    `base` is at the stream's floor. With `start`, the position of one of the `recent` snapshots, the window lacks the
    events before that, and whatever would depend on them raises `OutOfReach`.
    """

    def __init__(
        self,
        session: str,
        base: Snapshot,
        policy: Policy,
        count: Counter,
        recent: bytes | None = None,
        start: int = 0,
        form: str | None = None,
    ) -> None:
        self.session, self.policy, self.count = session, base.policy or policy, count
        self.form = form
        """The form of message that contexts have, or None for each as it was given."""
        before = base.timeline or Timeline()
        self.timeline = replace(before, end=copy.copy(base.start), blocks=[])
        self.timeline.begun |= not base.timeline and base.start.position > 0
        self._recent = RecentSnapshots.unpack(recent)
        if later := self._recent.newest(base.start.position, start):
            base, self.timeline = later, (self._recent.newest(start, times.NEVER) or later).timeline or self.timeline
        self._unplaced = Unplaced(self.timeline.end.offset)
        """The slots that the timeline has already passed."""
        self._start = base.start.position
        """The position of the first slot."""
        self.slots: list[Slot] = []
        self.turns = Turns(self._partial, self.form)
        self.instructions = InForce(count, form)
        self.memo: dict[Any, Any] = {}
        self.notes: dict[Any, tuple[Any, Priced]] = {}
        """Recalled hits as they are shown."""
        self._base, self._ahead = base.state, (-1, base.state)
        self._trimmed: list[Slot] = []
        self._large: list[Slot] = []

    @property
    def floor(self) -> int:
        return self.timeline.floor.position

    @property
    def _partial(self) -> bool:
        return self._start > self.floor

    def noted(self, tokens: int) -> list[Turn]:
        """The turns with notes that a context of `tokens` might show, and in any case the newest two."""
        noted, since = self.turns.noted, self.timeline.end.offset - 2 * tokens
        first = max(len(noted) - 2, 0)
        while first and noted[first - 1].records[-1].end >= since:
            first -= 1
        return noted[first:]

    @property
    def now(self) -> int | None:
        """The newest turn's own time."""
        return self.turns[-1].said[0].shown.time if self.turns else None

    def has_recalled(self, query: str, *, newest_too: bool = False) -> bool:
        """Whether an earlier step of the user's latest turn has the hits of the query with this hash."""
        for turn in reversed(self.turns):
            if turn.shown and turn.shown.query == query and (newest_too or turn is not self.turns[-1]):
                return True
            if turn.said[0].shown.message.role == "user":
                return False
        if self._partial:
            raise OutOfReach
        return False

    def question(self) -> str | None:
        """The words of a user's turn that awaits its reply, unless something has been recalled for it already."""
        for turn in reversed(self.turns):
            if turn.shown and turn.shown.query:
                return None
            if not turn.aside:
                message = turn.said[0].masked.message
                return message.text[:LONGEST_QUERY] if message.role == "user" and message.text.strip() else None
        if self._partial:
            raise OutOfReach
        return None

    def failures(self) -> list[tuple[Call, Result]]:
        """The calls of the newest turn that failed, once all are answered, unless it has had its recall."""
        if not self.turns or (turn := self.turns[-1]).unanswered or (turn.shown and turn.shown.query):
            return []
        made = {call.id: call for slot in turn.said for call in slot.masked.message.calls}
        pairs = [
            (made[each.id], each) for slot in turn.results for each in slot.masked.message.results if each.id in made
        ]
        return [
            (call, each) for call, each in pairs if outcome.of(each, calls.action(call.name, call.arguments)).failed
        ]

    def in_this_visit(self, shown: Shown) -> bool:
        return self.slots[shown.turn - self._start].shown.logged >= (self.timeline.visit or 0)

    def own_among(self, last: int) -> int:
        """How many of the last events are the session's own, and no record of what a context showed."""
        return last - sum(slot.shown.kind == SHOWN for slot in self.slots[max(len(self.slots) - last, 0) :])

    def events_before(self, position: int) -> int:
        later = self.timeline.end.position - position
        return position and position - self.timeline.shown + later - self.own_among(later)

    def check_reach(self) -> None:
        if self._partial and (self.turns.lacks_call or not self.turns):
            raise OutOfReach

    def add(self, packed: bytes, logged: bytes | int, stream_id: bytes = b"") -> None:
        floor = self.floor
        try:
            slot = self._slot(decode_entry(packed), int(logged), stream_id)
        except Exception:  # The worker meets the same error and reports it. The other events still make a context.
            newest = self.slots[-1].shown.logged if self.slots else times.now()
            slot = self._slot(parking.notice(""), newest, stream_id)
        self.slots.append(slot)
        self.turns.add(slot, self.count)
        if slot.large and slot.shown.message.role != "system":
            self._large.append(slot)
        if self.floor > floor:
            dropped = max(self.floor - self._start, 0)
            self._start += dropped
            self._trimmed += self.slots[:dropped]
            del self.slots[:dropped]
            self._large = [kept for kept in self._large if kept.shown.position >= self.floor]
            self.turns = Turns(self._partial, self.form)
            for kept in self.slots:
                self.turns.add(kept, self.count)
            self.memo.clear()
            self.notes.clear()
            if len(self._trimmed) > self.policy.stream_events:
                self._fold_trimmed()

    def _slot(self, entry: Entry, logged: int, stream_id: bytes) -> Slot:
        """Read an entry, and put it on the timeline."""
        payload = codec.expand(entry.payload)
        data, position = codec.readable(payload)[0], self._start + len(self.slots)
        time = logged if entry.time is None else entry.time
        shown = Event(entry.id, entry.kind, data, self.session, time, logged, position, size=entry.size)
        slot = Slot(shown, payload, entry.large, stream_id, self.policy)
        if shown.message.role == "system":  # If it cannot be read, it must fail here.
            self.instructions.add(slot, self.timeline.arrival, payload)
        if position < self.timeline.end.position:
            slot.leave_to(self._unplaced)
        else:
            start = self.timeline.end.offset
            self.timeline.add(slot.masked, self.policy)
            slot.place(start, self.timeline.end.offset)
        return slot

    def lacking(self, tokens: int) -> list[Slot]:
        """The large events whose bodies a context of `tokens` might show."""
        # With another counter, size says nothing of cost: a large image may be cheap.
        wanted, largest = self.instructions.lacking, max(8 * tokens, 65536) if self.count is estimate else times.NEVER
        since = min(self.timeline.end.offset - 2 * tokens, self.turns[-1].said[0].end) if self.turns else 0
        return wanted + [
            s for s in self._large if s.body is None and s.end >= since and (s.shown.size <= largest or s.has_media)
        ]

    def fill(self, slot: Slot, payload: bytes) -> None:
        payload = codec.expand(payload)
        if slot.shown.message.role == "system":
            return self.instructions.fill(slot, payload)
        slot.body = codec.readable(payload)[0]
        for turn in self.turns:
            if slot in turn.said or slot in turn.results:
                turn.changed()
        self.turns.revision += 1

    def _fold_trimmed(self) -> None:
        for slot in self._trimmed:
            _update(self._base, slot.masked)
        self._trimmed = []

    def state_at(self, position: int) -> WorkState:
        """The work state just before `position`. It is only good until the next call."""
        if position < self._start:
            raise OutOfReach
        reached, state = self._ahead
        usable = self._start <= reached <= position
        if nearer := self._recent.newest(reached if usable else self._start, position):
            reached, state = nearer.start.position, nearer.state
        elif not usable:
            self._fold_trimmed()
            reached, state = self._start, codec.thaw(codec.freeze(self._base), WorkState)
        for slot in self.slots[reached - self._start : position - self._start]:
            _update(state, slot.masked)
        self._ahead = (position, state)
        return state


def _update(state: WorkState, event: Event) -> None:
    with suppress(Exception):  # The worker meets the same error, parks the event and reports it.
        state.update(state.read(event))
