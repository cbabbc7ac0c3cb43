"""What an archive stores, whichever database is behind it. `tests/engine/test_archive.py` is its contract."""

import builtins
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Literal

from msgspec import Struct

from memfold.engine.events import ERASED, Record, Scope, Source, fingerprint
from memfold.engine.times import NEVER

Shelf = Literal[
    "answers",
    "failures",
    "boundaries",
    "kept",
    "published",
    "embeddings",
    "snapshots",
    "samples",
    "checkpoints",
    "packed_ids",
]
"""The kinds of item that a scope has beside its events. Checkpoints count towards no quota, and are not backed up."""
COUNTED = ("answers", "kept", "embeddings", "snapshots")
"""The shelves whose items count towards a quota."""
KEPT_INCIDENTS = 1000


class StoredScope(Struct, frozen=True):
    """`head` is the seq of its newest event, and `length` counts the engine's own too. `stored` is for the quota.

    Retention has `dropped` events up to the seq `horizon`, or `horizon_time`. It leaves the scope alone until its
    cutoff has passed the log time `checked`.
    `bookmarks` say where its views were last left, and name its checkpoints. Like those, they are not backed up.
    """

    id: int
    tenant: str
    name: str
    policy: bytes | None = None
    head: int = 0
    length: int = 0
    sessions: int = 0
    events: int = 0
    bytes: int = 0
    stored: int = 0
    erasures: int = 0
    horizon: int = 0
    horizon_time: int | None = None
    dropped: int = 0
    checked: int = 0
    bookmarks: builtins.bytes | None = None

    @property
    def scope(self) -> Scope:
        return Scope(self.tenant, self.name)


class StoredSession(Struct, frozen=True):
    """`length` counts every position, the engine's own events and erased ones too. See `Archive.pack` for `packed`."""

    id: int
    scope_id: int
    name: str
    length: int
    events: int
    bytes: int
    first_time: int
    last_time: int
    ended: int
    packed: int = 0


class KnownEvent(Struct, frozen=True):
    """What the archive knows of an event's id. It outlives retention."""

    hash: bytes
    digest: bytes
    position: int


class Item(Struct, frozen=True):
    """One that names a `session` goes when that is erased. The shelf's user gives the other fields their meaning."""

    key: str
    data: bytes
    session: str = ""
    position: int = 0
    seq: int = 0
    owner: str = ""
    sources: bytes | None = None


class Removal(Struct, frozen=True):
    """What a session derived from position `start` on no longer holds. It is kept until every view has dealt with it.

    `positions` are those whose events are gone, or None if the whole session is. With no `session`, the scope is gone.
    Events are `retracted` by a pop, `erased`, or `dropped` by retention. With `rewritten`, only an item has changed.
    """

    scope_id: int
    scope: Scope
    cause: Literal["retracted", "erased", "dropped", "rewritten"]
    session: str | None
    start: int = 0
    positions: list[int] | None = None


class Incident(Struct, frozen=True):
    """Something that an operator should know of, such as a conflict or a gap."""

    time: int
    kind: str
    scope_id: int = 0
    session: str = ""
    detail: str = ""


class Archive(ABC):
    """It is safe across threads. Each method is atomic, and `writing` makes several so."""

    remote: ClassVar[bool] = False
    """Whether it is kept elsewhere than in the worker's folder, which makes that folder a cache."""
    identity: str
    head: int
    """The seq of the newest event. Inside `writing`, it is raised to number new ones."""

    @abstractmethod
    def writing(self) -> AbstractContextManager[None]: ...

    @abstractmethod
    def note(self, name: str, default: Any = None) -> Any:
        """A JSON value that belongs to the whole shard."""

    @abstractmethod
    def set_note(self, name: str, value: Any) -> None: ...

    @abstractmethod
    def scope_id(self, scope: Scope, *, create: bool = False) -> int:
        """0 if there is no such scope. An id is never used again."""

    @abstractmethod
    def scope(self, scope_id: int) -> StoredScope:
        """One that does not exist has no name and no events."""

    @abstractmethod
    def scopes(self, changed_after: int = -1) -> list[StoredScope]:
        """Those that have an event after that seq."""

    @abstractmethod
    def unchecked(self, before: int, most: int) -> list[int]:
        """The ids of scopes whose `checked` is before that time, earliest first."""

    @abstractmethod
    def stored_by_tenant(self) -> dict[str, int]: ...

    @abstractmethod
    def update_scope(self, scope_id: int, **fields: Any) -> None:
        """Set its policy, its count of erasures, its bookmarks, or what retention keeps there."""

    @abstractmethod
    def session(self, scope_id: int, name: str) -> StoredSession | None: ...

    @abstractmethod
    def sessions(self, scope_id: int | None = None) -> list[StoredSession]:
        """Of one scope or of all, in the order they began. A scope's own events are in the one named ""."""

    @abstractmethod
    def some_sessions(self, scope_id: int, count: int) -> list[StoredSession]:
        """All if there are at most `count`, or else about as many, spread evenly over the scope's life."""

    @abstractmethod
    def add(self, scope_id: int, session: str, records: list[Record], digests: list[bytes]) -> None:
        """Append records that have their `seq`, and give them their positions. Only those with a digest are known."""

    @abstractmethod
    def known_events(
        self, scope_id: int, session: str, hashes: Collection[bytes] | None = None, start: int = 0
    ) -> list[KnownEvent]:
        """The session's events whose ids have these `hashes`, or all from position `start` on, in order."""

    @abstractmethod
    def read(self, scope_id: int, session: str, start: int = 0, stop: int = NEVER) -> Iterator[Record]:
        """A batch at a time, so a long session is never in memory whole."""

    @abstractmethod
    def read_scope(self, scope_id: int, after: int, most: int) -> tuple[list[Record], int]:
        """About `most` of a scope's events after a seq, in order, and the seq up to which that is all there are."""

    @abstractmethod
    def replace(self, scope_id: int, session: str, records: Mapping[int, Record]) -> None:
        """Give the events at these positions another id, kind and payload. Each keeps its times and its seq."""

    @abstractmethod
    def drop_known(self, scope_id: int, session: str, hashes: Iterable[bytes]) -> None: ...

    @abstractmethod
    def pack(self, scope_id: int, session: str) -> None:
        """Store an idle session's known events more tightly. It is `packed` until it changes."""

    @abstractmethod
    def drop_session(self, scope_id: int, session: str) -> None:
        """With its events, their known ids, and its items and incidents."""

    @abstractmethod
    def drop_scope(self, scope_id: int) -> None: ...

    @abstractmethod
    def add_tombstones(self, tombstones: Iterable[bytes]) -> None: ...

    @abstractmethod
    def tombstones_among(self, tombstones: Collection[bytes]) -> set[bytes]: ...

    @abstractmethod
    def has_tombstones(self) -> bool: ...

    @abstractmethod
    def put(self, shelf: Shelf, scope_id: int, items: Iterable[Item]) -> None:
        """Each replaces the one with its key."""

    @abstractmethod
    def get(self, shelf: Shelf, scope_id: int, keys: Collection[str]) -> dict[str, Item]: ...

    @abstractmethod
    def items(self, shelf: Shelf, scope_id: int, *, session: str | None = None, since: int = -NEVER) -> list[Item]:
        """Those whose `seq` is at least `since`, in its order."""

    @abstractmethod
    def keys(self, shelf: Shelf, scope_id: int) -> list[str]: ...

    @abstractmethod
    def sessions_on(self, shelf: Shelf, scope_id: int) -> set[str]:
        """The sessions that its items name."""

    @abstractmethod
    def count(self, shelf: Shelf, scope_id: int) -> int: ...

    @abstractmethod
    def delete(self, shelf: Shelf, scope_id: int, keys: Iterable[str]) -> None: ...

    @abstractmethod
    def add_removal(self, removal: Removal) -> None: ...

    @abstractmethod
    def removals(self, after: int = 0) -> dict[int, Removal]:
        """By their numbers, which count up from 1 with no gap."""

    @abstractmethod
    def last_removal(self) -> int:
        """The number of the newest, also once it has been dropped."""

    @abstractmethod
    def drop_removals(self, upto: int) -> None: ...

    @abstractmethod
    def report(self, incident: Incident) -> None: ...

    @abstractmethod
    def incidents(self) -> list[Incident]:
        """The newest thousand, newest first."""

    @abstractmethod
    def drop_incidents(self, scope_id: int, session: str) -> None: ...

    @abstractmethod
    def tidy(self, *, thoroughly: bool = False) -> None:
        """Store what was recently written more tightly."""

    @abstractmethod
    def wipe(self) -> bool:
        """Leave no deleted byte in its storage. False if that must be tried again later."""

    @abstractmethod
    def size(self) -> int:
        """In bytes, on disk."""

    @abstractmethod
    def close(self) -> None: ...

    def item(self, shelf: Shelf, scope_id: int, key: str) -> Item | None:
        return self.get(shelf, scope_id, [key]).get(key)

    def known_among(
        self, wanted: Mapping[tuple[int, str], Collection[bytes]]
    ) -> dict[tuple[int, str], list[KnownEvent]]:
        """`known_events` for several sessions, each named with its scope's id. A remote archive asks only once."""
        return {names: self.known_events(*names, hashes) for names, hashes in wanted.items()}

    def positions(self, scope_id: int, sources: Iterable[Source]) -> dict[Source, int]:
        """The position in its session of each of these events that was archived and not erased."""
        by_session: dict[str, dict[bytes, Source]] = {}
        for source in sources:
            by_session.setdefault(source.session, {})[fingerprint(source.id)] = source
        found = self.known_among({(scope_id, session): wanted for session, wanted in by_session.items()})
        return {by_session[session][m.hash]: m.position for (_, session), known in found.items() for m in known}

    def at(self, scope_id: int, session: str, position: int) -> Record | None:
        return next(self.read(scope_id, session, position, position + 1), None)

    def find(self, scope_id: int, source: Source) -> Record | None:
        """None also if retention has dropped it, though its id is still known."""
        position = self.positions(scope_id, [source]).get(source)
        record = None if position is None else self.at(scope_id, source.session, position)
        return record if record and record.id == source.id and record.kind != ERASED else None
