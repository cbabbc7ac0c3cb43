"""Which of a session's events are hot. The worker and every reader work this out alike, from the log alone."""

from msgspec import Struct, field

from memfold.engine import codec
from memfold.engine.events import MESSAGE, RETAINED, SHOWN, TASK, Event
from memfold.engine.formats import messages, previews
from memfold.engine.settings import Policy
from memfold.engine.times import SECOND
from memfold.projections.settings import tuning
from memfold.projections.work_state.instructions import Arrival, Instructions
from memfold.projections.work_state.state import WorkState

_BLOCKS = 10
_LONGEST_BLOCK = 0.4
"""As a share of the stream, where no turn ends sooner."""
_ENTRY_OVERHEAD = 48


class BlockStart(Struct, array_like=True):
    """The start of a block of events. `size` and `offset` are the bytes and tokens of all that came before."""

    position: int = 0
    size: int = 0
    offset: int = 0
    logged: int = 0


class Snapshot(Struct, array_like=True):
    """What stands in for the events before `start`."""

    start: BlockStart = field(default_factory=BlockStart)
    state: WorkState = field(default_factory=WorkState)
    policy: Policy | None = None
    timeline: "Timeline | None" = None
    instructions: Instructions = Instructions()


class Timeline(Struct, array_like=True):
    """The stream is trimmed a block at a time, so the start of a context seldom moves."""

    end: BlockStart = field(default_factory=BlockStart)
    blocks: list[BlockStart] = []
    last_role: str = ""
    logged: int | None = None
    visit: int | None = None
    """The log time of the first event, or of the first after a pause in which any prompt cache has expired."""
    shown: int = 0
    """How many of the events say what a context showed."""
    begun: bool = False
    """Somebody has spoken."""
    task: str | None = None
    parent: str | None = None

    @property
    def arrival(self) -> Arrival:
        """That of the next event, if it is an instruction."""
        return Arrival(self.last_role == "system", self.begun)

    @property
    def floor(self) -> BlockStart:
        return self.blocks[0] if self.blocks else self.end

    def starts_block(self, event: Event, policy: Policy) -> bool:
        if not self.blocks:
            return True
        end, last, role = self.end, self.blocks[-1], event.message.role
        full = max((end.position - last.position) / policy.stream_events, (end.size - last.size) / policy.stream_bytes)
        between_turns = role == "user" or (role != "tool" and self.last_role != "assistant")
        old = event.kind != SHOWN and event.logged - last.logged > policy.stream_max_age * SECOND / _BLOCKS
        return old or full >= (1 / _BLOCKS if between_turns else _LONGEST_BLOCK)

    def next_block(self, event: Event) -> BlockStart:
        return BlockStart(self.end.position, self.end.size, self.end.offset, event.logged)

    def add(self, event: Event, policy: Policy) -> None:
        """Take the next event in its hot form. A record of what a context showed ages none of the turns it showed."""
        end, role, age = self.end, event.message.role, policy.stream_max_age * SECOND
        if self.starts_block(event, policy):
            self.blocks.append(self.next_block(event))
        if event.kind == SHOWN:
            self.shown += 1
        else:
            if self.logged is None or event.logged - self.logged >= tuning(policy).chunk_idle * SECOND:
                self.visit = event.logged
            self.logged, self.last_role = event.logged, role
            self.begun |= role in ("user", "assistant", "tool") or event.kind == RETAINED
        if event.kind == TASK:
            self.task, self.parent = event.data["task"] or self.task, event.data["parent"] or self.parent
        large = event.size > policy.inline_bytes
        end.position = event.position + 1
        end.size += (len(codec.pack(event.data)) if large else event.size) + len(event.id) + _ENTRY_OVERHEAD
        end.offset += weight(event, policy)
        while len(self.blocks) > 1 and (
            end.position - self.blocks[0].position > policy.stream_events
            or end.size - self.blocks[0].size > policy.stream_bytes
            or (self.logged or 0) - self.blocks[0].logged > age * (1 - 1 / _BLOCKS)
        ):
            del self.blocks[0]
        if event.kind == RETAINED:  # A reader cannot fold past it, since what it stands for is in the archive.
            self.blocks = []


def weight(event: Event, policy: Policy) -> int:
    """About the tokens that an event, given in its hot form, adds to a context."""
    if event.message.role == "system":
        return 0
    if event.kind == SHOWN:
        return int(event.data.get("tokens", 0))
    if event.size <= policy.inline_bytes:
        return event.tokens
    return (event.kind == MESSAGE and messages.cost_with_media(event.data)) or event.size * 3 // 10


def hot_form(event: Event, policy: Policy) -> Event:
    """A masked event as a reader of the stream sees it."""
    if event.size <= policy.inline_bytes:
        return event
    data = previews.preview(event.kind, event.data, policy.inline_bytes, event.id)
    return Event(event.id, event.kind, data, event.session, event.time, event.logged, event.position, size=event.size)
