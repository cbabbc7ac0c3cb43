"""The interface between the engine and a projection."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import msgspec
from msgspec import Struct

from memfold.engine import codec
from memfold.engine.events import Event, Scope, Source, fingerprint
from memfold.engine.settings import Policy

if TYPE_CHECKING:  # An agent's process imports this module, and has no use for SQLite or a model.
    from memfold.engine.model.endpoint import Ask
    from memfold.engine.sqlite.database import Database

T = TypeVar("T")

TIMER = "memfold.timer"


class Job(Struct, frozen=True):
    """Model work that a projection has asked for. Its key is a hash of all that decides the request."""

    scope_id: int
    key: str
    projection: str
    payload: bytes
    awaited: bool


class Work(Struct, frozen=True):
    """`run` talks to the model and returns the answer to record. `sources` are other events that it was shown."""

    run: Callable[["Ask"], dict[str, Any]]
    sources: list[Source] = []


class Outcome(Struct, frozen=True):
    """The data of the event that ends a job. With no answer the job is degraded, and `reason` says why."""

    job: Job
    answer: dict[str, Any] | None
    reason: str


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

    def prepare(self, fold: "Fold", job: Job, read: "Reader") -> Work:
        """Gather what a job of this projection needs. The model is called later, outside any transaction."""
        raise NotImplementedError


Reader = Callable[[str, int, int], list[Event]]
"""A session's events between two positions, masked."""


class Fold:
    """One scope of a view, for the length of one transaction."""

    def __init__(self, db: "Database", scope_id: int, scope: Scope, policy: Policy) -> None:
        self.db, self.scope_id, self.scope, self.policy = db, scope_id, scope, policy
        self.now = 0
        """The log time of the event being applied."""
        self.seq = 0
        self.owner = ""
        self.cache: dict[Any, Any] = {}
        self.emitted: list[Event] = []
        self.touched: set[str] = set()
        """Sessions whose digests changed without an event of their own."""
        self._states: dict[tuple[str, str], Any] = {}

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
        self.db.run("REPLACE INTO _timers VALUES (?, ?, ?, ?)", (self.scope_id, self.owner, name, due))

    def cancel_timer(self, name: str) -> None:
        self.db.run(
            "DELETE FROM _timers WHERE scope_id=? AND projection=? AND name=?", (self.scope_id, self.owner, name)
        )

    def has_timer(self, name: str) -> bool:
        sql = "SELECT 1 FROM _timers WHERE scope_id = ? AND projection = ? AND name = ?"
        return bool(self.db.value(sql, self.scope_id, self.owner, name))

    def request(self, payload: Struct, *, awaited: bool) -> str:
        """Ask for model work, which ends with a `memfold.outcome` event. `sync()` waits for it if `awaited`."""
        key = fingerprint(self.owner, msgspec.msgpack.encode(payload), size=16).hex()
        row = (self.scope_id, key, self.owner, codec.freeze(payload), awaited, self.seq)
        self.db.run("INSERT OR IGNORE INTO _jobs VALUES (?, ?, ?, ?, ?, ?)", row)
        return key

    def withdraw(self, key: str) -> None:
        self.db.run("DELETE FROM _jobs WHERE scope_id = ? AND key = ?", (self.scope_id, key))

    def emit(self, kind: str, data: Any) -> None:
        """Hand something to the projections that follow this one in the same view."""
        self.emitted.append(Event("", kind, data, time=self.now, logged=self.now, seq=self.seq))
