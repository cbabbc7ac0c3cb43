"""What passes between a worker and its readers. An agent's process loads these, and none of the projections."""

from collections import defaultdict
from datetime import datetime
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from memfold.engine.cached import cached_property
from memfold.engine.events import Source
from memfold.engine.question import Question
from memfold.engine.times import NEVER
from memfold.projections.line import ADDED, FOREMOST, Line, without

FACT_KINDS = ("fact", "preference", "rule", "decision", "artifact")
ROLES = ("user", "assistant", "tool", "record")
MOST_NAMED = 1000


class Hit(Struct, frozen=True):
    """`kind` is "event", "summary" or a kind of fact. `fact` is a fact's id.

    An event's `role` is user, assistant, tool or record, and `speaker` is the name of the person or tool, if known.
    It has `ended` if it states something that holds no longer. A fact is `old` if it has lapsed.
    """

    text: str
    kind: str
    score: float
    sources: list[Source]
    at: datetime
    fact: str | None = None
    role: str | None = None
    speaker: str | None = None
    scope: str = ""
    meta: dict[str, Any] = {}
    ended: bool = False
    part: tuple[int, int] | None = None
    """Where it lies in its event's text, if it is not the whole."""
    seq: int = 0
    """Its event's place in the scope's log."""
    reference: str = ""
    """By which a context finds it again. It holds none of its text."""
    old: bool = False

    @property
    def who(self) -> str:
        """Such as "user", "tool web_search" or "rule, no longer holds"."""
        name = " ".join([self.role or self.kind, *(self.speaker or "").split()])
        return f"{name}, no longer holds" if self.ended else f"{name}, old" if self.old else name


class Query(Question[list[Hit]], frozen=True):
    """`since` and `until` are in event time. `upto` hides what was logged after that seq and log time."""

    topic = "recall"
    query: str
    limit: int = 10
    kind: str | None = None
    session: str | None = None
    since: int = -NEVER
    until: int = NEVER
    upto: tuple[int, int] = (NEVER, NEVER)
    publish: bool = False
    peek: bool = False
    """Someone only looks, or another scope asks, so nothing counts as used."""
    role: str | None = None
    where: dict[str, Any] = field(default_factory=dict)
    now: int | None = None
    """The time of the turn that asks, from which "last week" is read."""
    passages: bool = False
    """Each passage of an event is a hit of its own."""


class Fact(Struct, frozen=True):
    """`valid_from` and `valid_to` are in event time. `replaced_by` is the id of the fact that took over its key."""

    id: str
    text: str
    kind: str
    key: str | None
    importance: float
    uncertain: bool
    version: int
    sources: list[Source]
    created_at: datetime
    valid_from: datetime
    valid_to: datetime | None
    last_used_at: datetime | None
    expires_at: datetime | None
    replaced_by: str | None
    pinned: bool = False
    meta: dict[str, Any] = {}
    """Of the latest of its events that has any."""
    reason: str | None = None
    """Why it was withdrawn, if a reason was given."""


class Attempt(Struct, frozen=True):
    """A tool call, made `count` times. It has `failed` if the last one did, and nothing has put that right since.

    Long `arguments` are cut. `worked_instead` is the command or call that then did the job.
    """

    tool: str
    arguments: Any
    failed: bool
    error: str | None
    count: int
    last_at: datetime
    worked_instead: str | None
    sources: list[Source]


class SummaryLine(Struct, frozen=True):
    section: str
    text: str
    sources: tuple[Source, ...]


class Summary(Struct, frozen=True):
    """`status` is extractive, pending, model or degraded, and `reason` says why it is degraded.

    `children` are the keys of the summaries one level down.
    """

    level: str
    key: str
    text: str
    sources: list[Source]
    lines: list[SummaryLine]
    status: str
    reason: str
    children: list[str]

    def __str__(self) -> str:
        return self.text


class Block(Struct, frozen=True, array_like=True):
    """A list in the briefing."""

    heading: str
    lines: tuple[Line, ...]


class Front(Struct, frozen=True, array_like=True):
    sections: tuple[Block, ...] = ()
    """Those that projections add."""
    task: tuple[Block, ...] | None = None
    """Where the session's task stands. A session's own digest leaves that to the scope's."""
    summary: tuple[Line, ...] = ()
    holds: tuple[Line, ...] = ()
    more_rules: int = 0
    """That hold, and are not in `holds`."""
    ended: tuple[tuple[str, int], ...] = ()
    """The ids of what this session said and holds no longer, each with the time at which it ended."""


class Published(Struct, frozen=True, array_like=True):
    """A line of the scope's briefing, under the heading `place`, between two log times."""

    place: str
    line: Line
    since: int
    until: int = NEVER


class History(Struct, frozen=True, array_like=True):
    """It is whole from the log time `start` on."""

    entries: tuple[Published, ...] = ()
    start: int = -NEVER

    def at(self, time: int | None) -> list[Block]:
        """As it was just before that time, or as it is now."""
        time, blocks = NEVER if time is None else max(time, self.start), defaultdict[str, list[Line]](list)
        for each in self.entries:
            if each.since < time <= each.until:
                blocks[each.place].append(each.line)
        return [Block(heading, tuple(lines)) for heading, lines in blocks.items()]


class ScopeDigest(Struct, frozen=True, array_like=True, dict=True):
    """What a context needs to know of the whole scope."""

    history: History = History()
    holds: tuple[Line, ...] = ()
    more_rules: int = 0
    ended: tuple[Published, ...] = ()
    timezone: str = "UTC"
    erasures: int = 0
    ended_ids: tuple[tuple[str, int], ...] = ()
    """As in a `Front`, for the lines of the `history` and the to-dos."""

    @cached_property
    def changed(self) -> int:
        """The log time at which something last began or ceased to hold."""
        return max([0, *(line.logged for line in self.holds), *(each.until for each in self.ended)])

    @cached_property
    def _fronts(self) -> dict[tuple[object, ...], Front]:
        return {}

    def holding(self, time: int) -> tuple[Line, ...]:
        """What held at that log time, the most binding first."""
        found = [line for line in self.holds if line.logged <= time]
        found += [each.line for each in self.ended if each.since <= time < each.until]
        return tuple(
            sorted(found, key=lambda line: (line.section not in FOREMOST, -line.weight, -line.time, line.text))
        )

    def front_of(self, session: str, own: Front | None, visit: int | None, time: int) -> Front:
        """What held at `time`, and the rest of the briefing as it was when the session began or resumed, at `visit`."""
        if (key := (session, id(own), visit, time)) in self._fronts:
            return self._fronts[key]
        # A note will tell of these, so the front stays as it was sent.
        later = {each.until for each in self.ended if each.until > time}
        gone = {id: at for id, at in (*self.ended_ids, *(own.ended if own else ())) if at not in later}
        published = [replace(block, lines=tuple(without(block.lines, gone))) for block in self.history.at(visit)]
        sections = tuple(block for block in published if block.lines and block.lines[0].section == ADDED)
        task = [block for block in published if block not in sections]
        if own and own.task is not None:
            task = [replace(block, lines=tuple(without(block.lines, gone))) for block in own.task]
        summary, holds = tuple(without(own.summary if own else (), gone)), self.holding(time)
        self._fronts[key] = Front(sections, tuple(task), summary, holds, self.more_rules, tuple(gone.items()))
        return self._fronts[key]


class Past(Struct, frozen=True):
    """What Redis held of a session just after one event: a base, then log times and entries."""

    base: bytes
    entries: list[tuple[int, bytes]]
    instructions: list[tuple[int, bytes]]
    """The positions and payloads of those in force at the base."""
    front: Front
    scope: ScopeDigest
    upto: tuple[int, int]


class Told(Struct, frozen=True):
    """What an agent that keeps its own history has had from memory. It holds no text."""

    briefed: bool = False
    known: int = 0
    """The log time up to which it knows what holds."""
    compacted: int = 0
    """The seq up to which its own session has left its view."""
    shown: tuple[str, ...] = ()
    """Hashes of the lines and hits that it has in view."""
    task: str = ""
    """A hash of the task that was handed over to it."""
    handed_over: int = 0
    """The log time up to which it knows where that task stands."""
    everywhere: "Told | None" = None
    """What it has had from the scope that all projects share."""


class SessionInfo(Struct, frozen=True):
    """`bytes` is the size of its events before compression."""

    id: str
    events: int
    bytes: int
    first_at: datetime
    last_at: datetime
    ended: bool


class Title(Struct, frozen=True):
    """What a session is about: its first request, its task if that has a name, and whose sub-agent it is."""

    title: str = ""
    task: str | None = None
    parent: str | None = None


class Match(Struct, frozen=True):
    """An event that holds a text. The session of a `remember()` is "". A `popped` one is in the archive alone."""

    session: str
    id: str
    at: datetime
    kind: str
    popped: bool = False


class Erasure(Struct, frozen=True):
    """What `forget` removed, and the stores that it then found clean.

    `events` and `facts` name the first thousand of each that went. `still_in` names the events that hold the words of
    a forgotten fact. Forget those too if the words must go. `holding_again` names the facts that it had replaced.
    """

    removed: dict[str, int]
    checked: list[str]
    still_in: list[Source]
    events: list[Source] = []
    facts: list[str] = []
    holding_again: list[str] = []

    @classmethod
    def of_all(cls, receipts: list["Erasure"]) -> "Erasure":
        removed = {name: sum(each.removed[name] for each in receipts) for name in receipts[0].removed}
        events = [source for each in receipts for source in each.events]
        facts = [id for each in receipts for id in each.facts]
        return cls(removed, [], [], events[:MOST_NAMED], facts[:MOST_NAMED])
