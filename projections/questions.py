"""What a client can ask a worker: a struct for each question, which names the type of its reply.

A recall's question is `results.Query`. The handlers are in `memfold.worker`.
"""

from datetime import date
from typing import Any, Literal

from msgspec import Struct

from memfold.engine.archive.erasure import TranscriptRow
from memfold.engine.events import Record
from memfold.engine.needle import Needle
from memfold.engine.question import Question
from memfold.engine.settings import Policy
from memfold.projections.results import (
    Attempt,
    Block,
    Erasure,
    Fact,
    Hit,
    Match,
    Past,
    Query,
    SessionInfo,
    Summary,
    Title,
    Told,
)


class Sync(Question[None], frozen=True):
    topic = "sync"
    model_work: bool


class Events(Question[tuple[list[Record], int]], frozen=True):
    """A page of events from position `start` on, or from the `last` few; and the session's length."""

    topic = "events"
    session: str
    start: int
    last: int | None
    limit: int


class History(Question[tuple[list[Record], int | None]], frozen=True):
    """A page of the scope's log in its order, and where the next one starts."""

    topic = "history"
    after: int


class ExportPlace(Struct, frozen=True):
    """Where a page of an export starts: after an event's `seq`, or after the level and key of a `summary`."""

    part: Literal["events", "facts", "summaries"] = "events"
    seq: int = 0
    summary: tuple[str, str] = ("", "")


class Export(Question[tuple[str, ExportPlace | None]], frozen=True):
    """A page of JSON lines, and where the next one starts."""

    topic = "export"
    session: str | None
    derived: bool
    place: ExportPlace


class Scan(Question[tuple[list[Match], int | None]], frozen=True):
    """Like `history`, but only the events that hold a text."""

    topic = "scan"
    needles: list[Needle]
    after: int


class Event(Question[Record], frozen=True):
    topic = "event"
    session: str
    id: str


class Payload(Question[bytes | None], frozen=True):
    topic = "payload"
    session: str
    id: str


class Judge(Question[list[str]], frozen=True):
    topic = "judge"
    session: str
    marks: list[tuple[str, bytes]]


class Restore(Question[None], frozen=True):
    topic = "restore"
    session: str | None


class GetPast(Question[Past], frozen=True):
    topic = "past"
    session: str
    id: str


class GetSummary(Question[Summary | None], frozen=True):
    """The key of a day or week is a date in it or words such as "yesterday", and None is today."""

    topic = "summary"
    level: str
    key: str | None


class Facts(Question[list[Fact]], frozen=True):
    topic = "facts"
    kind: str | None
    key: str | None
    as_of: int | None
    history: bool


class Correctable(Question[tuple[Fact, tuple[str, ...]]], frozen=True):
    """A fact that has not ended, and the statements that a correction of it must end."""

    topic = "correctable"
    id: str


class Strikable(Question[list[str]], frozen=True):
    """What a withdrawal must end for the line with this text to leave the briefing."""

    topic = "strikable"
    text: str
    task: str | None


class Briefing(Question[Summary], frozen=True):
    topic = "briefing"
    budget: int
    task: str | None = None


class TaskState(Question[tuple[Block, ...] | None], frozen=True):
    """Where a task, or that of the session `parent`, stood at the log time `visit`."""

    topic = "task"
    task: str | None
    parent: str | None
    visit: int | None


class Attempts(Question[list[Attempt]], frozen=True):
    """Here and in the next two, `arguments` are packed."""

    topic = "attempts"
    tool: str | None
    arguments: bytes
    failed: bool | None
    limit: int


class GetWarning(Question[str | None], frozen=True):
    topic = "warning"
    tool: str
    arguments: bytes


class Advice(Question[Hit | None], frozen=True):
    """What worked when a call like this one failed so before. `error` is the text of its result."""

    topic = "advice"
    tool: str
    arguments: bytes
    error: str


class Tell(Question[tuple[str, Told]], frozen=True):
    topic = "tell"
    session: str
    before: Told
    occasion: str
    prompt: str
    task: str | None = None
    """Default: the one that the session has logged."""
    loaded: tuple[str, ...] = ()
    """The Markdown that the agent has loaded by itself."""
    everywhere: bool = False
    """This is the scope that all of a user's projects share."""


class RecallByText(Query, frozen=True):
    """A recall whose query is sent to no embedding model."""

    topic = "recall_by_text"


class Reopen(Question[list[Hit | None]], frozen=True):
    """Hits that a context has shown, or None for one that is gone."""

    topic = "reopen"
    references: list[str]


class ProjectionQuery(Question[bytes], frozen=True):
    """A user's projection reads its own view."""

    topic = "query"
    name: str
    arguments: bytes


class Sessions(Question[list[SessionInfo]], frozen=True):
    topic = "sessions"


class Titles(Question[dict[str, Title]], frozen=True):
    topic = "titles"


class Done(Question[Summary | None], frozen=True):
    """What was done from one day to another."""

    topic = "done"
    first: date
    last: date


class SessionsSaying(Question[dict[str, int]], frozen=True):
    topic = "sessions_saying"
    words: str


class Retract(Question[Record | None], frozen=True):
    """Take back a session's newest `count` events and return the first, or all. `token` makes it safe to repeat."""

    topic = "retract"
    session: str
    token: str
    everything: bool
    count: int = 1


class Retry(Question[int], frozen=True):
    """Returns how many summaries are tried again."""

    topic = "retry"


class Forget(Question[Erasure], frozen=True):
    topic = "forget"
    session: str | None
    event: str | None
    fact: str | None
    dry_run: bool


class EraseTenant(Question[Erasure], frozen=True):
    """The first half of it. `finish_erasing` follows once every shard is this far, to share Redis's rewrite."""

    topic = "erase_tenant"
    dry_run: bool


class FinishErasing(Question[list[str] | None], frozen=True):
    """None if the shard has no files."""

    topic = "finish_erasing"


class ErasedRows(Question[list[bool]], frozen=True):
    topic = "erased_rows"
    session: str
    rows: list[TranscriptRow]
    by_hook: bool


class RedactPatterns(Question[tuple[str, ...]], frozen=True):
    """What is masked in the scope, whichever client or worker asked for it."""

    topic = "redact_patterns"


class Status(Question[dict[str, Any]], frozen=True):
    topic = "status"


class Location(Question[tuple[str, bytes] | None], frozen=True):
    """The machine and the folder of the shard, once it has all that was appended. A remote one has neither."""

    topic = "location"


class Database(Question[dict[str, object]], frozen=True):
    """What the worker can learn of the Postgres that has its archive."""

    topic = "database"


class Scopes(Question[list[str]], frozen=True):
    """The names of the asking tenant's scopes."""

    topic = "scopes"


class Stats(Question[dict[str, Any]], frozen=True):
    """It reports a backlog, and so does not wait long for one."""

    topic = "stats"
    history: bool


class FixtureSettings(Question[tuple[Policy, tuple[str, ...]]], frozen=True):
    """The scope's policy, and the users' projections that the worker runs."""

    topic = "fixture_settings"


class RecordedAnswer(Question[dict[str, Any] | None], frozen=True):
    topic = "recorded_answer"
    key: str


class Probe(Question[dict[str, str]], frozen=True):
    """For each model why it failed, or "" if it works."""

    topic = "probe"
