"""How an archive stores a session's events: in compressed runs, with repeated payloads kept once a scope."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache, partial
from hashlib import sha256
from typing import Generic, Protocol, TypeVar

import msgspec

from memfold.engine import batches, codec
from memfold.engine.archive.interface import StoredSession
from memfold.engine.events import Record
from memfold.engine.times import NEVER

Row = tuple[str, str, bytes, int, int, int]
"""Id, kind, payload, time less log time, log time, seq."""

_REFERENCE = b"r"
_SHARED_FROM = 1024
_APART_FROM = 64 * 1024
_FULL = 192 * 1024
_MOST_LOOSE = 24
_CACHED = 16
"""Expanded segments. A recall opens about as many."""

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Row]).decode
_split = msgspec.msgpack.Decoder(list[msgspec.Raw]).decode
_decode_row = msgspec.msgpack.Decoder(Row).decode


def encode(rows: list[Row]) -> bytes:
    return codec.zstd.tight(_encode(rows))


def decode(stored: bytes) -> list[Row]:
    return _decode(codec.zstd.expand(stored))


def _seq(row: msgspec.Raw) -> int:
    return _decode_row(row)[5]


def references(rows: Iterable[Row]) -> list[bytes]:
    return [row[2][1:] for row in rows if row[2][:1] == _REFERENCE]


def _size(rows: list[Row]) -> int:
    return sum(len(row[2]) + len(row[0]) for row in rows)


def _hash(payload: bytes) -> bytes:
    return sha256(payload).digest()[:16]


def _first_batch(records: Iterator[Record]) -> list[Record]:
    return next(batches.split(records, lambda record: len(record.payload)), [])


class Segment(msgspec.Struct, frozen=True):
    """`first` is a position. `size` is that of its rows when it was made; one under a limit is loose."""

    id: int
    first: int
    size: int


S = TypeVar("S", bound=Segment)


class SegmentTables(Protocol[S]):
    """What a database does for `Segments`. It counts the bytes of segments and payloads in their scope's `stored`."""

    def smaller(self, session: StoredSession, size: int) -> list[S]:
        """In order."""

    def holding(self, session: StoredSession, position: int) -> S | None:
        """The segment that a position falls in, or the last."""

    def lowest_seq(self, scope_id: int, after: int) -> int | None:
        """Of the segments that end after that seq."""

    def between(self, scope_id: int, after: int, upto: int) -> list[tuple[str, S]]:
        """Those that span any of these seqs, each with its session's name."""

    def load(self, segment: S) -> bytes: ...

    def insert(self, session: StoredSession, first: int, rows: list[Row], size: int) -> None: ...

    def delete(self, session: StoredSession, segments: list[S]) -> None: ...

    def see(self, scope_id: int, hash: bytes) -> bool:
        """Whether a payload is new to the scope. A wrong answer only costs space."""

    def unsee(self, scope_id: int, hashes: list[bytes]) -> None: ...

    def use(self, scope_id: int, hash: bytes, payload: bytes) -> None:
        """Count a use of a shared payload. The first stores it, compressed."""

    def release(self, scope_id: int, hash: bytes, uses: int) -> None:
        """The last use takes the payload with it."""

    def payload(self, scope_id: int, hash: bytes) -> bytes:
        """As it is stored."""


class Segments(Generic[S]):
    """New events go into small loose segments, which are merged until they are full."""

    def __init__(self, tables: SegmentTables[S]) -> None:
        self._tables = tables
        self._packed = lru_cache(maxsize=_CACHED)(self._load_packed)

    def forget_cache(self) -> None:
        self._packed.cache_clear()

    def _load(self, segment: S) -> list[Row]:
        return decode(self._tables.load(segment))

    def _load_packed(self, segment: S) -> list[msgspec.Raw]:
        """Most reads want a few of its hundreds of rows, and decode only those."""
        return _split(codec.zstd.expand(self._tables.load(segment)))

    def append(self, session: StoredSession, records: list[Record]) -> int:
        """Returns how many loose segments the session now has."""
        share = partial(self._share, session.scope_id)
        rows = [(r.id, r.kind, share(r.payload), r.time - r.logged, r.logged, r.seq) for r in records]
        loose, size = self._tables.smaller(session, _FULL), _size(rows)
        if len(loose) >= _MOST_LOOSE or sum(segment.size for segment in loose) + size >= _FULL:
            self.merge(session, rows)
            return 1
        self._tables.insert(session, session.length, rows, size)
        return len(loose) + 1

    def merge(self, session: StoredSession, new: Iterable[Row] = ()) -> None:
        loose = self._tables.smaller(session, _FULL)
        rows = [*(row for segment in loose for row in self._load(segment)), *new]
        self._tables.delete(session, loose)
        position, start, size = loose[0].first if loose else session.length, 0, 0
        for end, row in enumerate(rows, 1):
            size += len(row[2]) + len(row[0])
            if size >= _FULL or end == len(rows):
                self._tables.insert(session, position + start, rows[start:end], size)
                start, size = end, 0

    def _share(self, scope_id: int, payload: bytes) -> bytes:
        """A payload stays in its segment, where it compresses best, until it is seen again."""
        if len(payload) < _SHARED_FROM:
            return payload
        hash = _hash(payload)
        if self._tables.see(scope_id, hash) and len(payload) < _APART_FROM:
            return payload
        self._tables.use(scope_id, hash, payload)
        return _REFERENCE + hash

    def _release(self, scope_id: int, rows: list[Row]) -> None:
        """These rows are going. So does each shared payload that no other has, and the hashes of theirs."""
        shared = Counter(references(rows))
        for hash, uses in shared.items():
            self._tables.release(scope_id, hash, uses)
        self._tables.unsee(scope_id, [*shared, *(_hash(row[2]) for row in rows if len(row[2]) >= _SHARED_FROM)])

    def _record(self, scope_id: int, session: str, position: int, row: Row) -> Record:
        id, kind, payload, lead, logged, seq = row
        if payload[:1] == _REFERENCE:
            payload = codec.zstd.expand(self._tables.payload(scope_id, payload[1:]))
        return Record(id, kind, payload, logged + lead, logged, session, position, seq)

    def of_session(self, session: StoredSession, start: int, stop: int) -> list[Record]:
        """Some events from `start` on. None are left if it is empty."""
        if not (segment := self._tables.holding(session, start)):
            return []
        rows = enumerate(map(_decode_row, self._packed(segment)[start - segment.first : stop - segment.first]), start)
        return _first_batch(self._record(session.scope_id, session.name, position, row) for position, row in rows)

    def of_scope(self, scope_id: int, after: int, width: int) -> tuple[list[Record], int | None]:
        """The events among the next `width` seqs at which the scope has any, and the seq that they reach."""
        if (lowest := self._tables.lowest_seq(scope_id, after)) is None:
            return [], None
        upto, found = max(after, lowest - 1) + width, []
        for session, segment in self._tables.between(scope_id, after, upto):
            packed = self._packed(segment)
            start, stop = bisect_right(packed, after, key=_seq), bisect_right(packed, upto, key=_seq)
            rows = enumerate(map(_decode_row, packed[start:stop]), segment.first + start)
            found += [(row[5], session, position, row) for position, row in rows]
        found.sort()
        records = _first_batch(self._record(scope_id, session, position, row) for _, session, position, row in found)
        return records, upto if len(records) == len(found) else records[-1].seq

    def replace(self, session: StoredSession, records: Mapping[int, Record]) -> Iterator[Record]:
        """Yields each event that is replaced, as it was."""
        waiting, scope_id = sorted(records, reverse=True), session.scope_id
        while waiting and (segment := self._tables.holding(session, waiting[-1])):
            rows, gone = self._load(segment), []
            while waiting and (index := waiting[-1] - segment.first) < len(rows):
                new, old = records[waiting.pop()], rows[index]
                yield self._record(scope_id, "", segment.first + index, old)
                rows[index] = (new.id, new.kind, self._share(scope_id, new.payload), *old[3:])
                gone.append(old)
            if not gone:
                raise IndexError(f"the session has no position {waiting[-1]}")
            self._release(scope_id, gone)
            self._tables.delete(session, [segment])
            # It stays full or loose as it was, since merging takes the loose ones to be the last.
            self._tables.insert(session, segment.first, rows, segment.size)
        self.forget_cache()

    def drop_session(self, session: StoredSession) -> None:
        segments = self._tables.smaller(session, NEVER)
        for segment in segments:
            self._release(session.scope_id, self._load(segment))
        self._tables.delete(session, segments)
        self.forget_cache()
