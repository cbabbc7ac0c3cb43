"""What passes between a worker and its readers. An agent's process loads these, and none of the projections."""

from datetime import datetime

from msgspec import Struct, field

from memfold.engine.events import Source
from memfold.engine.times import NEVER
from memfold.projections.summaries.lines import Line

FACT_KINDS = ("fact", "preference", "rule", "decision", "artifact")
MOST_NAMED = 1000


class Hit(Struct, frozen=True):
    """`kind` is "event", "summary" or a kind of fact. `fact` is a fact's id."""

    text: str
    kind: str
    score: float
    sources: list[Source]
    at: datetime
    fact: str | None = None


class Query(Struct, frozen=True):
    """`since` and `until` are in event time. `upto` hides what was logged after that seq and log time."""

    query: str
    limit: int = 10
    kind: str | None = None
    session: str | None = None
    since: int = -NEVER
    until: int = NEVER
    upto: tuple[int, int] = (NEVER, NEVER)
    publish: bool = False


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


class Front(Struct, frozen=True, array_like=True):
    project: tuple[Line, ...] = ()
    days: tuple[Line, ...] = ()
    summary: tuple[Line, ...] = ()


class ScopeDigest(Struct, frozen=True, array_like=True):
    front: Front = field(default_factory=Front)
    rules: tuple[str, ...] = ()


class Past(Struct, frozen=True):
    """What Redis held of a session just after one event: a base, then log times and entries."""

    base: bytes
    entries: list[tuple[int, bytes]]
    system: tuple[int, bytes] | None
    front: Front
    rules: tuple[str, ...]
    upto: tuple[int, int]


class SessionInfo(Struct, frozen=True):
    """`bytes` is the size of its events before compression."""

    id: str
    events: int
    bytes: int
    first_at: datetime
    last_at: datetime
    ended: bool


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
    a forgotten fact. Forget those too if the words must go.
    """

    removed: dict[str, int]
    checked: list[str]
    still_in: list[Source]
    events: list[Source] = []
    facts: list[str] = []

    @classmethod
    def of_all(cls, receipts: list["Erasure"]) -> "Erasure":
        removed = {name: sum(each.removed[name] for each in receipts) for name in receipts[0].removed}
        checked = [name for name in receipts[0].checked if all(name in each.checked for each in receipts)]
        events = [source for each in receipts for source in each.events]
        facts = [id for each in receipts for id in each.facts]
        return cls(removed, checked, [], events[:MOST_NAMED], facts[:MOST_NAMED])
