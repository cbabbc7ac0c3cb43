"""How SQLite stores a session's events: in compressed runs, with repeated payloads kept once a scope."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from hashlib import sha256

import msgspec

from memfold.engine import batches, codec
from memfold.engine.events import Record
from memfold.engine.sqlite.database import Writer

Row = tuple[str, str, bytes, int, int, int]
"""Id, kind, payload, time less log time, log time, seq."""

_REFERENCE = b"r"
_SHARED_FROM = 1024
_APART_FROM = 64 * 1024
_FULL = 192 * 1024
_MOST_LOOSE = 24
_CACHED = 16
"""Decoded segments. A recall opens about as many."""

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[Row]).decode


def encode(rows: list[Row]) -> bytes:
    return codec.zstd.tight(_encode(rows))


def decode(stored: bytes) -> list[Row]:
    return _decode(codec.zstd.expand(stored))


def references(rows: Iterable[Row]) -> list[bytes]:
    return [row[2][1:] for row in rows if row[2][:1] == _REFERENCE]


def _size(rows: list[Row]) -> int:
    return sum(len(row[2]) + len(row[0]) for row in rows)


def _hash(payload: bytes) -> bytes:
    return sha256(payload).digest()[:16]


def _first_batch(records: Iterator[Record]) -> list[Record]:
    return next(batches.split(records, lambda record: len(record.payload)), [])


class Segments:
    """New events go into small loose segments, which are merged until they are full."""

    def __init__(self, db: Writer) -> None:
        self._db = db
        self._rows = lru_cache(maxsize=_CACHED)(self._load)

    def forget_cache(self) -> None:
        self._rows.cache_clear()

    def _load(self, segment_id: int) -> list[Row]:
        return decode(self._db.value("SELECT data FROM segments WHERE id = ?", segment_id))

    def append(self, scope_id: int, session_id: int, records: list[Record]) -> int:
        """Returns how many loose segments the session now has."""
        rows = [(r.id, r.kind, self._share(scope_id, r.payload), r.time - r.logged, r.logged, r.seq) for r in records]
        loose, size = self._db.run(
            "SELECT count(*), total(size) FROM segments WHERE session_id = ? AND size < ?", (session_id, _FULL)
        ).fetchone()
        if loose >= _MOST_LOOSE or size + _size(rows) >= _FULL:
            self.merge(scope_id, session_id, rows, records[0].position)
            return 1
        self._write(scope_id, session_id, records[0].position, rows)
        return int(loose) + 1

    def merge(self, scope_id: int, session_id: int, new: Iterable[Row] = (), position: int = 0) -> None:
        sql = "SELECT id, first FROM segments WHERE session_id = ? AND size < ? ORDER BY first"
        loose = self._db.run(sql, (session_id, _FULL)).fetchall()
        rows = [*(row for id, _ in loose for row in self._load(id)), *new]
        self._db.run_many("DELETE FROM segments WHERE id = ?", [(id,) for id, _ in loose])
        position, start, size = loose[0][1] if loose else position, 0, 0
        for end, row in enumerate(rows, 1):
            size += len(row[2]) + len(row[0])
            if size >= _FULL or end == len(rows):
                self._write(scope_id, session_id, position + start, rows[start:end])
                start, size = end, 0

    def _write(self, scope_id: int, session_id: int, first: int, rows: list[Row], size: int = 0) -> None:
        self._db.run(
            "INSERT INTO segments (scope_id, session_id, first, count, first_seq, last_seq, size, data)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (scope_id, session_id, first, len(rows), rows[0][5], rows[-1][5], size or _size(rows), encode(rows)),
        )

    def _share(self, scope_id: int, payload: bytes) -> bytes:
        """A payload stays in its segment, where it compresses best, until it is seen again."""
        if len(payload) < _SHARED_FROM:
            return payload
        hash, run = _hash(payload), self._db.run
        new = run("INSERT OR IGNORE INTO seen VALUES (?, ?)", (scope_id, hash[:6])).rowcount
        if new and len(payload) < _APART_FROM:
            return payload
        if not run("UPDATE payload_uses SET count = count + 1 WHERE scope_id=? AND hash=?", (scope_id, hash)).rowcount:
            run("INSERT INTO payload_uses VALUES (?, ?, 1)", (scope_id, hash))
            run("INSERT OR IGNORE INTO payloads VALUES (?, ?, ?)", (scope_id, hash, codec.zstd.tight(payload)))
        return _REFERENCE + hash

    def _release(self, scope_id: int, rows: list[Row]) -> None:
        """These rows are going. So does each shared payload that no other has, and the hashes of theirs."""
        run, shared = self._db.run, Counter(references(rows))
        for hash, count in shared.items():
            key = (scope_id, hash)
            run("UPDATE payload_uses SET count = count - ? WHERE scope_id = ? AND hash = ?", (count, *key))
            if run("DELETE FROM payload_uses WHERE scope_id = ? AND hash = ? AND count <= 0", key).rowcount:
                run("DELETE FROM payloads WHERE scope_id = ? AND hash = ?", key)
        hashes = [*shared, *(_hash(row[2]) for row in rows if len(row[2]) >= _SHARED_FROM)]
        self._db.run_many("DELETE FROM seen WHERE scope_id = ? AND hash = ?", [(scope_id, h[:6]) for h in hashes])

    def _record(self, scope_id: int, session: str, position: int, row: Row) -> Record:
        id, kind, payload, lead, logged, seq = row
        if payload[:1] == _REFERENCE:
            stored = self._db.value("SELECT data FROM payloads WHERE scope_id = ? AND hash = ?", scope_id, payload[1:])
            payload = codec.zstd.expand(stored)
        return Record(id, kind, payload, logged + lead, logged, session, position, seq)

    def _holding(self, session_id: int, position: int) -> tuple[int, int, int] | None:
        """The id, first position and size of the segment that a position falls in, or of the last."""
        sql = "SELECT id, first, size FROM segments WHERE session_id = ? AND first <= ? ORDER BY first DESC LIMIT 1"
        return self._db.run(sql, (session_id, position)).fetchone()  # type: ignore[no-any-return]

    def of_session(self, scope_id: int, session_id: int, session: str, start: int, stop: int) -> list[Record]:
        """Some events from `start` on. None are left if it is empty."""
        if not (found := self._holding(session_id, start)):
            return []
        id, first, _ = found
        rows = enumerate(self._rows(id)[start - first : stop - first], start)
        return _first_batch(self._record(scope_id, session, position, row) for position, row in rows)

    def of_scope(self, scope_id: int, after: int, width: int) -> tuple[list[Record], int | None]:
        """The events among the next `width` seqs at which the scope has any, and the seq that they reach."""
        later = "FROM segments g INDEXED BY segments_by_seq WHERE g.scope_id = ?1 AND last_seq > ?2"
        if (lowest := self._db.value(f"SELECT min(first_seq) {later}", scope_id, after)) is None:
            return [], None
        upto, found = max(after, lowest - 1) + width, []
        sql = f"SELECT id, (SELECT name FROM sessions WHERE id = session_id), first {later} AND first_seq <= ?3"
        for id, session, first in self._db.run(sql, (scope_id, after, upto)).fetchall():
            rows = enumerate(self._rows(id), first)
            found += [(row[5], session, position, row) for position, row in rows if after < row[5] <= upto]
        found.sort()
        records = _first_batch(self._record(scope_id, session, position, row) for _, session, position, row in found)
        return records, upto if len(records) == len(found) else records[-1].seq

    def replace(self, scope_id: int, session_id: int, records: Mapping[int, Record]) -> Iterator[Record]:
        """Yields each event that is replaced, as it was."""
        waiting = sorted(records, reverse=True)
        while waiting and (found := self._holding(session_id, waiting[-1])):
            id, first, size = found
            rows, gone = self._load(id), []
            while waiting and (index := waiting[-1] - first) < len(rows):
                new, old = records[waiting.pop()], rows[index]
                yield self._record(scope_id, "", first + index, old)
                rows[index] = (new.id, new.kind, self._share(scope_id, new.payload), *old[3:])
                gone.append(old)
            if not gone:
                raise IndexError(f"the session has no position {waiting[-1]}")
            self._release(scope_id, gone)
            self._db.run("DELETE FROM segments WHERE id = ?", (id,))
            # It stays full or loose as it was, since merging takes the loose ones to be the last.
            self._write(scope_id, session_id, first, rows, size)
        self.forget_cache()

    def drop_session(self, scope_id: int, session_id: int) -> None:
        for (id,) in self._db.run("SELECT id FROM segments WHERE session_id = ?", (session_id,)).fetchall():
            self._release(scope_id, self._load(id))
        self._db.run("DELETE FROM segments WHERE session_id = ?", (session_id,))
        self.forget_cache()
