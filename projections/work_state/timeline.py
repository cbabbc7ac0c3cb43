"""Which of a session's events are hot. The worker and every reader work this out alike, from the log alone."""

from msgspec import Struct, field

from memfold.engine import codec
from memfold.engine.events import Event
from memfold.engine.formats import previews
from memfold.engine.settings import Policy
from memfold.engine.times import SECOND
from memfold.projections.work_state.state import WorkState

_BLOCKS = 10
_ENTRY_OVERHEAD = 48


class Mark(Struct, array_like=True):
    """The start of a block of events. `size` and `offset` are the bytes and tokens of all that came before."""

    position: int = 0
    size: int = 0
    offset: int = 0
    logged: int = 0


class Base(Struct, array_like=True):
    """What stands in for the events before a mark."""

    mark: Mark = field(default_factory=Mark)
    state: WorkState = field(default_factory=WorkState)
    system: int | None = None
    policy: Policy | None = None


class Timeline(Struct, array_like=True):
    """The stream is trimmed a block at a time, so the start of a context seldom moves."""

    end: Mark = field(default_factory=Mark)
    marks: list[Mark] = []
    last_role: str = ""

    @property
    def floor(self) -> Mark:
        return self.marks[0] if self.marks else self.end

    def add(self, event: Event, policy: Policy) -> Mark | None:
        """Take the next event in its hot form. Returns a mark if a block starts with it."""
        end, role, mark = self.end, event.message.role, None
        age = policy.stream_max_age * SECOND
        if self.marks:
            last = self.marks[-1]
            full = max(
                (end.position - last.position) / policy.stream_events, (end.size - last.size) / policy.stream_bytes
            )
            between_turns = role == "user" or (role != "tool" and self.last_role != "assistant")
            starts = full >= (1 / _BLOCKS if between_turns else 0.4) or event.logged - last.logged > age / _BLOCKS
        if not self.marks or starts:
            self.marks.append(mark := Mark(end.position, end.size, end.offset, event.logged))
        large = event.size > policy.inline_bytes
        end.position = event.position + 1
        end.size += (len(codec.pack(event.data)) if large else event.size) + len(event.id) + _ENTRY_OVERHEAD
        end.offset += 0 if role == "system" else event.size * 3 // 10 if large else event.tokens
        self.last_role = role
        while len(self.marks) > 1 and (
            end.position - self.marks[0].position > policy.stream_events
            or end.size - self.marks[0].size > policy.stream_bytes
            or event.logged - self.marks[0].logged > age * (1 - 1 / _BLOCKS)
        ):
            del self.marks[0]
        return mark


def hot_form(event: Event, policy: Policy) -> Event:
    """A masked event as a reader of the stream sees it."""
    if event.size <= policy.inline_bytes:
        return event
    data = previews.preview(event.kind, event.data, policy.inline_bytes, event.id)
    return Event(event.id, event.kind, data, event.session, event.time, event.logged, event.position, size=event.size)
