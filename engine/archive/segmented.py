"""Adding, reading and replacing events, for every database that keeps them in segments."""

from abc import abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

from msgspec.structs import replace

from memfold.engine.archive import packed_ids
from memfold.engine.archive.interface import Archive, Item, KnownEvent, StoredSession
from memfold.engine.archive.segments import Segments, SegmentTables
from memfold.engine.events import END, INTERNAL, SCOPE_SESSION, Record, fingerprint
from memfold.engine.times import NEVER

_WATCHED_SESSIONS = 1000
_WIDEST_STEP = 1000
"""How many times `most` seqs a read of a sparse scope may span. It bounds the read where the scope is dense."""


def _own(records: Iterable[Record]) -> tuple[int, int]:
    """The number and bytes of those that are users' events."""
    sizes = [len(record.payload) for record in records if not record.kind.startswith(INTERNAL)]
    return len(sizes), sum(sizes)


def _extended(session: StoredSession, records: list[Record]) -> StoredSession:
    """The engine's own events neither reopen a session nor, once it has any event, move its last time."""
    events, size = _own(records)
    times = [record.time for record in records if not (events and record.kind.startswith(INTERNAL))]
    return replace(
        session,
        length=session.length + len(records),
        events=session.events + events,
        bytes=session.bytes + size,
        first_time=min(session.first_time, *times),
        last_time=max(session.last_time, *times) if events or not session.length else session.last_time,
        ended=int(records[-1].kind == END or (not events and session.ended)),
    )


class SegmentedArchive(Archive):
    """`lock` is held by `writing`, and by whatever must not see a part of a write."""

    def __init__(self, lock: AbstractContextManager[Any], tables: SegmentTables[Any]) -> None:
        self._lock, self._segments = lock, Segments(tables)
        self._loose: dict[tuple[int, str], int] = {}

    @abstractmethod
    def _begin_session(self, scope_id: int, name: str) -> int:
        """Returns its id. `_save_session` follows."""

    @abstractmethod
    def _save_session(self, session: StoredSession) -> None: ...

    @abstractmethod
    def _delete_session(self, session: StoredSession) -> None:
        """With its known events and items."""

    @abstractmethod
    def _grow(self, scope_id: int, head: int = 0, **counts: int) -> None:
        """Raise the scope's head, and add to its counts."""

    @abstractmethod
    def _add_known(self, session_id: int, known: list[tuple[bytes, int, bytes]]) -> None:
        """Each is a hash, a position and a digest."""

    @abstractmethod
    def _known_events(self, session: StoredSession, hashes: Collection[bytes] | None, start: int) -> list[KnownEvent]:
        """`known_events`, of a session that is not packed."""

    @abstractmethod
    def _delete_known(self, session_id: int, hashes: list[bytes]) -> None: ...

    def known_events(
        self, scope_id: int, session: str, hashes: Collection[bytes] | None = None, start: int = 0
    ) -> list[KnownEvent]:
        with self._lock:
            if not (stored := self.session(scope_id, session)) or start >= stored.length:
                return []
            if not stored.packed:
                return self._known_events(stored, hashes, start)
            key, wanted = str(stored.id), None if hashes is None else set(hashes)
            found = packed_ids.unpack(self.get("packed_ids", scope_id, [key])[key].data)
        return [each for each in found if each.position >= start and (wanted is None or each.hash in wanted)]

    def drop_known(self, scope_id: int, session: str, hashes: Iterable[bytes]) -> None:
        with self.writing():
            if (listed := list(hashes)) and (stored := self._to_change(scope_id, session)):
                self._delete_known(stored.id, listed)

    def pack(self, scope_id: int, session: str) -> None:
        with self.writing():
            if (stored := self.session(scope_id, session)) and not stored.packed:
                known = self._known_events(stored, None, 0)
                self._delete_known(stored.id, [each.hash for each in known])
                self.put("packed_ids", scope_id, [Item(str(stored.id), packed_ids.pack(known))])
                self._save_session(replace(stored, packed=1))

    def _to_change(self, scope_id: int, session: str) -> StoredSession | None:
        """The session, which is no longer packed."""
        if (stored := self.session(scope_id, session)) and stored.packed:
            self._add_known(stored.id, [(m.hash, m.position, m.digest) for m in self.known_events(scope_id, session)])
            self.delete("packed_ids", scope_id, [str(stored.id)])
            self._save_session(stored := replace(stored, packed=0))
            self.update_scope(scope_id, checked=0)  # A new event may let an old one go, as it may an instruction.
        return stored

    def add(self, scope_id: int, session: str, records: list[Record], digests: list[bytes]) -> None:
        with self.writing():
            found = self._to_change(scope_id, session)
            old = found or StoredSession(
                self._begin_session(scope_id, session), scope_id, session, 0, 0, 0, NEVER, -NEVER, False
            )
            for position, record in enumerate(records, old.length):
                record.session, record.position = session, position
            known = [
                (fingerprint(r.id), r.position, digest) for r, digest in zip(records, digests, strict=True) if digest
            ]
            self._add_known(old.id, known)
            self._loose[scope_id, session] = self._segments.append(old, records)
            if len(self._loose) > _WATCHED_SESSIONS:
                del self._loose[next(iter(self._loose))]
            self._save_session(new := _extended(old, records))
            self._grow(
                scope_id,
                head=records[-1].seq,
                sessions=int(not found and session != SCOPE_SESSION),
                length=len(records),
                events=new.events - old.events,
                bytes=new.bytes - old.bytes,
            )

    def read(self, scope_id: int, session: str, start: int = 0, stop: int = NEVER) -> Iterator[Record]:
        stored, start = self.session(scope_id, session), max(start, 0)
        while stored and start < min(stop, stored.length):
            with self._lock:
                batch = self._segments.of_session(stored, start, min(stop, stored.length))
            if not batch:
                return
            yield from batch
            start += len(batch)

    def read_scope(self, scope_id: int, after: int, most: int) -> tuple[list[Record], int]:
        with self._lock:
            if after >= (stored := self.scope(scope_id)).head:
                return [], after
            sparseness = min(max(stored.head // max(stored.length, 1), 1), _WIDEST_STEP)
            records, reached = self._segments.of_scope(scope_id, after, most * sparseness)
        if len(records) > most:
            return records[:most], records[most - 1].seq
        return records, max(after, min(reached or NEVER, stored.head))

    def replace(self, scope_id: int, session: str, records: Mapping[int, Record]) -> None:
        with self.writing():
            if records and (stored := self._to_change(scope_id, session)):
                before, after = _own(self._segments.replace(stored, records)), _own(records.values())
                events, size = after[0] - before[0], after[1] - before[1]
                self._save_session(replace(stored, events=stored.events + events, bytes=stored.bytes + size))
                self._grow(scope_id, events=events, bytes=size)

    def drop_session(self, scope_id: int, session: str) -> None:
        with self.writing():
            if stored := self.session(scope_id, session):
                self._segments.drop_session(stored)
                counted = int(session != SCOPE_SESSION)
                self._grow(
                    scope_id, sessions=-counted, length=-stored.length, events=-stored.events, bytes=-stored.bytes
                )
                self._delete_session(stored)
                self.delete("packed_ids", scope_id, [str(stored.id)] if stored.packed else [])
                self.drop_incidents(scope_id, session)

    def tidy(self, *, thoroughly: bool = False) -> None:
        least = 2 if thoroughly else 4
        with self.writing():
            for names in [names for names, loose in self._loose.items() if loose >= least]:
                if session := self.session(*names):
                    self._segments.merge(session)
                del self._loose[names]
            self._segments.forget_cache()
