"""Snapshots near the end of a session, from which a new reader starts in place of the hot stream's first event.

They are a cache: a context is the same whichever of them there are.
"""

from typing import Self

import msgspec

from memfold.engine import codec
from memfold.engine.events import Event
from memfold.projections.work_state.timeline import Snapshot, Timeline

_SPACING = 1000
"""In tokens. Closer snapshots leave a reader less to fold, and cost the worker more to keep."""
_FIRST = 4000
"""A session of fewer tokens is cheap to read whole."""
_THINNING = 3
"""The gap between two snapshots may grow to their distance from the end, divided by this."""


class RecentSnapshots:
    """Packed, it is a line of JSON with each snapshot's position and offset, for read.lua, and then the snapshots."""

    def __init__(self, places: list[tuple[int, int]], squeezed: bytes = b"") -> None:
        self._places, self._squeezed = places, squeezed
        self._opened: list[bytes] | None = None
        self.changed = False

    @classmethod
    def unpack(cls, packed: bytes | None) -> Self:
        places, _, squeezed = (packed or b"[]").partition(b"\n")
        return cls(msgspec.json.decode(places, type=list[tuple[int, int]]), squeezed)

    def pack(self) -> bytes:
        # Neighbours are much alike, so together they take little more room than one.
        return msgspec.json.encode(self._places) + b"\n" + (codec.freeze(self._snapshots) if self._places else b"")

    def __len__(self) -> int:
        return len(self._places)

    @property
    def _snapshots(self) -> list[bytes]:
        if self._opened is None:
            self._opened = codec.thaw(self._squeezed, list[bytes]) if self._squeezed else []
        return self._opened

    def newest(self, after: int, upto: int) -> Snapshot | None:
        """The newest snapshot whose position is between these, as a copy that the caller may change."""
        found = [index for index, (position, _) in enumerate(self._places) if after < position <= upto]
        return msgspec.msgpack.decode(self._snapshots[found[-1]], type=Snapshot) if found else None

    def due(self, offset: int) -> bool:
        return not self._places or offset - self._places[-1][1] >= _SPACING

    def add(self, snapshot: Snapshot, floor: int) -> None:
        self._snapshots.append(msgspec.msgpack.encode(snapshot))
        self._places.append((snapshot.start.position, snapshot.start.offset))
        for index in reversed(range(1, len(self._places) - 1)):
            (_, older), (_, newer) = self._places[index - 1], self._places[index + 1]
            if (newer - older) * _THINNING <= snapshot.start.offset - newer:
                del self._places[index], self._snapshots[index]
        self.keep(floor + 1, snapshot.start.position + 1)

    def keep(self, start: int, stop: int) -> None:
        """Drop the snapshots outside these positions."""
        kept = [index for index, (position, _) in enumerate(self._places) if start <= position < stop]
        self._opened = [self._snapshots[index] for index in kept]
        self._places = [self._places[index] for index in kept]
        self.changed = True


def may_start_at(event: Event, timeline: Timeline) -> bool:
    """Whether the next event opens a turn, far enough into its session for a snapshot to be of use."""
    role, end = event.message.role, timeline.end
    opens_turn = role == "user" or (role == "assistant" and timeline.last_role != "assistant")
    return opens_turn and end.offset >= _FIRST and end.position == event.position
