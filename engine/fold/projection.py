"""The interface between the engine and a projection."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import msgspec
from msgspec import Struct

from memfold.engine import codec, secrets
from memfold.engine.archive.interface import Archive, Removal
from memfold.engine.cached import cached_property
from memfold.engine.events import Event, Scope, Source, fingerprint
from memfold.engine.model.request import Ask
from memfold.engine.settings import Policy
from memfold.engine.times import NEVER

if TYPE_CHECKING:  # An agent's process imports this module, and has no use for SQLite.
    from memfold.engine.sqlite.database import Database

T = TypeVar("T")

TIMER = "memfold.timer"
MAIN = "views"
"""The view from which contexts are published."""


class Job(Struct, frozen=True):
    """Model work that a projection has asked for. Its key is a hash of the payload."""

    scope_id: int
    key: str
    projection: str
    payload: bytes
    awaited: bool

    def open(self, kind: type[T]) -> T:
        return codec.thaw(self.payload, kind)


class Boundary(Struct, frozen=True):
    """Where a session was cut for a job. `rule` names the settings under which it was."""

    session: str
    start: int
    stop: int
    rule: str

    @property
    def key(self) -> str:
        return fingerprint(self.session, str(self.start), self.rule, size=16).hex()


class Work(Struct, frozen=True):
    """`run` talks to the model and returns the answer to record.

    `sources` are events that it is shown from outside its `boundary`. Erasing one of them puts the answer in doubt.
    """

    run: Callable[[Ask], dict[str, Any]]
    sources: list[Source] = []
    boundary: Boundary | None = None


class Outcome(Struct, frozen=True):
    """How a job ended, after the event `seq`. With no answer it is degraded, and `reason` says why."""

    job: Job
    answer: dict[str, Any] | None
    reason: str
    seq: int = 0


class Stretch(Struct, frozen=True):
    """The events of a session that retention drops as one. It is the `last` if no later ones are dropped."""

    session: str
    start: int
    stop: int
    last: bool


class Section(Struct, frozen=True):
    """A list for the briefing. Each of its `lines` is a text with the events that it rests on, the weightiest first."""

    heading: str
    lines: Sequence[tuple[str, Sequence[Source]]]


class Projection:
    """Folds a scope's events into rows.

    `apply` must depend on the event and the view alone: no clock, no random number, no I/O. Every table in `schema`
    needs a `scope_id` column, by which the engine erases and rebuilds one scope. A new `version` rebuilds the view.
    """

    name: ClassVar[str]
    version: ClassVar[int] = 1
    schema: ClassVar[str] = ""

    def apply(self, fold: "Fold", event: Event) -> None:
        raise NotImplementedError

    def flush(self, fold: "Fold") -> None:
        """Write what `apply` has kept in `fold.cache`. The rows must not depend on when this is called."""

    def after_flush(self, fold: "Fold") -> None:
        """Write what depends on the rows of later projections, now that all have flushed. It emits nothing."""

    def briefing(self, fold: "Fold") -> list[Section]:
        """What every new session of the scope should be told. It is asked after each change, and only reads."""
        return []

    def prepare(self, fold: "Fold", job: Job) -> Work:
        """Gather what a job of this projection needs. The model is called later, outside any transaction."""
        raise NotImplementedError

    def on_removal(self, fold: "Fold", removal: Removal) -> int | None:
        """Delete what came from the removed events. Without this method, the whole scope is folded again instead.

        Returns the position from which the projection wants the session's events again, or None. The projections of a
        view are asked last first, and `removal.start` is lowered to the earliest position that a later one wants.
        """
        raise NotImplementedError

    def to_keep(self, fold: "Fold", stretch: Stretch) -> Any:
        """With `on_removal`: what retention is to keep in place of these events, for `fold.kept`. None for nothing."""

    def to_compare(self, fold: "Fold") -> Mapping[str, Iterable[Any]]:
        """For tables whose rows depend on how they came about: the values that `verify` compares in their place."""
        return {}


Layout = Mapping[str, Sequence[Projection]]
"""The projections of each view, by the name of its file."""


class Fold:
    """One scope of a view, for the length of one transaction."""

    def __init__(self, db: "Database", archive: Archive, scope_id: int) -> None:
        self.db, self.archive, self.scope_id = db, archive, scope_id
        place = db.run("SELECT position, clock FROM _scopes WHERE scope_id = ?", (scope_id,)).fetchone()
        self.folded: int = place[0] if place else 0
        """The seq up to which the scope was folded before this transaction."""
        self.seq = self.folded
        self.clock: int = place[1] if place else -NEVER
        """The latest time at which the scope's timers were looked at."""
        self.now = 0
        """The log time of the event being applied."""
        sql = "SELECT seq, policy FROM _policies WHERE scope_id = ? ORDER BY seq"
        self.policies: list[tuple[int, bytes]] = db.run(sql, (scope_id,)).fetchall()
        self.policy = self.policy_at(NEVER)
        self.owner = ""
        self.emitted: list[Event] = []
        self.touched: set[str] = set()
        """Sessions whose digests are to be made again. `SCOPE_SESSION` stands for the scope's digest."""
        self._caches: dict[str, dict[Any, Any]] = {}
        self._states: dict[tuple[str, str], Any] = {}

    @cached_property
    def scope(self) -> Scope:
        return self.archive.scope(self.scope_id).scope

    @property
    def cache(self) -> dict[Any, Any]:
        """The projection's own, until the transaction ends."""
        return self._caches.setdefault(self.owner, {})

    def steady(self) -> bool:
        """Whether the rows have nothing that was removed, and lack nothing that is being folded again."""
        pending = self.archive.removals(self.db.get("removal")).values()
        replaying = self.db.value("SELECT 1 FROM _replays WHERE scope_id = ?", self.scope_id)
        return not replaying and all(removal.scope_id != self.scope_id for removal in pending)

    def policy_at(self, seq: int) -> Policy:
        """The settings under which that event was folded."""
        index = bisect_right(self.policies, seq, key=lambda pair: pair[0])
        return Policy.thaw(self.policies[index - 1][1]) if index else Policy()

    def read(self, session: str, start: int, stop: int) -> Iterator[Event]:
        """A session's events between two positions, masked."""
        return (
            secrets.masked(record, self.policy) for record in self.archive.read(self.scope_id, session, start, stop)
        )

    def state(self, name: str, key: str, kind: type[T]) -> T:
        """A struct to change in place, which is saved with the transaction. It starts as `kind()`."""
        found: T | None = self._states.get((name, key))
        if found is None:
            found = self._states[name, key] = self.peek(name, key, kind) or kind()
        return found

    def peek(self, name: str, key: str, kind: type[T]) -> T | None:
        if (name, key) in self._states:
            return self._states[name, key]  # type: ignore[no-any-return]
        sql = "SELECT data FROM _states WHERE scope_id = ? AND name = ? AND key = ?"
        stored = self.db.value(sql, self.scope_id, name, key)
        return None if stored is None else codec.thaw(stored, kind)

    def replace(self, name: str, key: str, state: Any) -> None:
        self._states[name, key] = state

    def drop(self, name: str, key: str) -> None:
        self._states[name, key] = None

    def save(self) -> None:
        for (name, key), state in self._states.items():
            if state is None:
                self.db.run("DELETE FROM _states WHERE scope_id=? AND name=? AND key=?", (self.scope_id, name, key))
            else:
                self.db.run("REPLACE INTO _states VALUES (?, ?, ?, ?)", (self.scope_id, name, key, codec.freeze(state)))
        self._states.clear()

    def set_timer(self, name: str, due: int) -> None:
        """Be given an event of kind `memfold.timer`, with `name` as its data, once log time has passed `due`."""
        self.db.run("REPLACE INTO _timers VALUES (?, ?, ?, ?)", (self.scope_id, self.owner, name, int(due)))

    def cancel_timer(self, name: str) -> None:
        self.db.run(
            "DELETE FROM _timers WHERE scope_id=? AND projection=? AND name=?", (self.scope_id, self.owner, name)
        )

    def timer(self, name: str) -> int | None:
        """When it is due, if it is set."""
        sql = "SELECT due FROM _timers WHERE scope_id = ? AND projection = ? AND name = ?"
        return self.db.value(sql, self.scope_id, self.owner, name)  # type: ignore[no-any-return]

    def has_timer(self, name: str) -> bool:
        return self.timer(name) is not None

    def request(self, payload: Struct, *, awaited: bool = True) -> str:
        """Ask for model work, which ends with a `memfold.outcome` event. `sync()` waits for it if `awaited`."""
        key = job_key(self.owner, payload)
        row = (self.scope_id, key, self.owner, codec.freeze(payload), awaited, self.seq)
        self.db.run("INSERT OR IGNORE INTO _jobs VALUES (?, ?, ?, ?, ?, ?)", row)
        return key

    def withdraw(self, key: str) -> None:
        self.db.run("DELETE FROM _jobs WHERE scope_id = ? AND key = ?", (self.scope_id, key))

    def job(self, key: str) -> Job | None:
        sql = "SELECT scope_id, key, projection, payload, awaited FROM _jobs WHERE scope_id = ? AND key = ?"
        row = self.db.run(sql, (self.scope_id, key)).fetchone()
        return Job(*row) if row else None

    def recorded(self, payload: Struct) -> Outcome | None:
        """The outcome that the archive has for this work, even a later one. Rows must not depend on when it came."""
        job = Job(self.scope_id, job_key(self.owner, payload), self.owner, b"", awaited=False)
        if item := self.archive.item("answers", self.scope_id, job.key):
            return Outcome(job, codec.thaw(item.data, dict[str, Any]), "", item.seq)
        if item := self.archive.item("failures", self.scope_id, job.key):
            return Outcome(job, None, item.data.decode(), item.seq)
        return None

    def boundary(self, session: str, start: int, rule: str) -> int | None:
        """Where the work that starts at this position stopped, if some was recorded under this rule."""
        item = self.archive.item("boundaries", self.scope_id, Boundary(session, start, 0, rule).key)
        return int(item.data) if item else None

    def kept(self, marker: Event, kind: type[T]) -> T | None:
        """At an event of kind `memfold.retained`: what `to_keep` gave for the events that it stands for."""
        item = self.archive.item("kept", self.scope_id, kept_key(self.owner, marker.session, marker.position))
        return codec.thaw(item.data, kind) if item else None

    def emit(self, kind: str, data: Any) -> None:
        """Hand something to the projections that follow this one in the same view."""
        self.emitted.append(Event("", kind, data, "", self.now, self.now, 0, self.seq))


def job_key(projection: str, payload: Struct) -> str:
    return fingerprint(projection, msgspec.msgpack.encode(payload), size=16).hex()


def kept_key(projection: str, session: str, position: int) -> str:
    return fingerprint(projection, session, str(position), size=16).hex()
