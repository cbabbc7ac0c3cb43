"""How the archive stores a session's events: in compressed runs, with repeated payloads kept once a scope."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from hashlib import sha256

import msgspec

from memfold.engine import codec
from memfold.engine.events import Record
from memfold.engine.sqlite.database import Database

_Row = tuple[str, str, bytes, int, int, int]
"""Id, kind, payload, time less log time, log time, seq."""
_Place = tuple[int, int, int, str, int]
"""A segment's first seq, id, scope, session and first position."""
_Events = Iterator[tuple[int, Record]]

_REFERENCE = b"r"
_SHARED_FROM = 1024
_APART_FROM = 64 * 1024
_FULL = 192 * 1024
_MOST_LOOSE = 24

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(list[_Row]).decode


def _size(rows: list[_Row]) -> int:
    return sum(len(row[2]) + len(row[0]) for row in rows)


class Segments:
    """New events go into small loose segments, which are merged until they are full."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._rows = lru_cache(maxsize=6)(self._load)

    def forget_cache(self) -> None:
        self._rows.cache_clear()

    def _load(self, segment_id: int) -> list[_Row]:
        return _decode(codec.zstd.expand(self._db.value("SELECT data FROM segments WHERE id = ?", segment_id)))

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

    def merge(self, scope_id: int, session_id: int, new: Iterable[_Row] = (), position: int = 0) -> None:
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

    def _write(self, scope_id: int, session_id: int, first: int, rows: list[_Row], size: int = 0) -> None:
        size = size or _size(rows)
        self._db.run(
            "INSERT INTO segments (scope_id, session_id, first, count, first_seq, last_seq, size, data)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (scope_id, session_id, first, len(rows), rows[0][5], rows[-1][5], size, codec.zstd.tight(_encode(rows))),
        )

    def _share(self, scope_id: int, payload: bytes) -> bytes:
        """A payload stays in its segment, where it compresses best, until it is seen again."""
        if len(payload) < _SHARED_FROM:
            return payload
        hash, run = sha256(payload).digest()[:16], self._db.run
        new = run("INSERT OR IGNORE INTO seen VALUES (?, ?)", (scope_id, hash[:6])).rowcount
        if new and len(payload) < _APART_FROM:
            return payload
        if not run("SELECT 1 FROM payloads WHERE scope_id = ? AND hash = ?", (scope_id, hash)).fetchone():
            run("INSERT INTO payloads VALUES (?, ?, ?)", (scope_id, hash, codec.zstd.tight(payload)))
        return _REFERENCE + hash

    def _record(self, scope_id: int, session: str, position: int, row: _Row) -> Record:
        id, kind, payload, lead, logged, seq = row
        if payload[:1] == _REFERENCE:
            stored = self._db.value("SELECT data FROM payloads WHERE scope_id = ? AND hash = ?", scope_id, payload[1:])
            payload = codec.zstd.expand(stored)
        return Record(id, kind, payload, logged + lead, logged, session, position, seq)

    def of_session(self, scope_id: int, session_id: int, session: str, start: int, stop: int) -> Iterator[Record]:
        found = self._db.run(
            "SELECT id, first FROM segments WHERE session_id = ?1 AND first < ?3 AND first >= coalesce("
            " (SELECT max(first) FROM segments WHERE session_id = ?1 AND first <= ?2), 0) ORDER BY first",
            (session_id, start, stop),
        ).fetchall()
        for id, first in found:
            skip = max(0, start - first)
            for position, row in enumerate(self._rows(id)[skip : stop - first], first + skip):
                yield self._record(scope_id, session, position, row)

    def in_order(self, after: int, upto: int, scope_id: int | None) -> _Events:
        """The shard's events with `after < seq <= upto`, each with its scope."""
        spans = self._db.run(
            "SELECT g.first_seq, g.id, g.scope_id, s.name, g.first FROM segments g INDEXED BY segments_by_seq"
            " JOIN sessions s ON s.id = g.session_id"
            " WHERE g.last_seq > ?1 AND g.first_seq <= ?2 AND (?3 IS NULL OR g.scope_id = ?3)",
            (after, upto, scope_id),
        )
        return self._between(spans.fetchall(), after, upto)

    def of_scope(self, scope_id: int, after: int, upto: int, step: int) -> Iterator[Callable[[], _Events]]:
        """One scope's events in order, `step` seqs at a time. Each batch is a function, so it can be read again."""
        batches = defaultdict(list)
        for first_seq, id, session, first, last_seq in self._db.run(
            "SELECT first_seq, g.id, s.name, g.first, last_seq FROM sessions s CROSS JOIN segments g"
            " WHERE s.scope_id = ? AND g.session_id = s.id AND last_seq > ? AND first_seq <= ?",
            (scope_id, after, upto),
        ):
            for number in range((max(first_seq, after + 1) - 1) // step, (min(last_seq, upto) - 1) // step + 1):
                batches[number * step].append((first_seq, id, scope_id, session, first))
        for start, spans in sorted(batches.items()):
            yield partial(self._between, spans, max(start, after), min(start + step, upto))

    def _between(self, spans: list[_Place], after: int, upto: int) -> _Events:
        """A segment is expanded only when its first event is due, so a reader that stops early pays for no more."""
        unread = sorted(spans, reverse=True)
        due: list[tuple[int, int, str, int, _Row]] = []
        while unread or due:
            if due and (not unread or due[0][0] < unread[-1][0]):
                _, scope_id, session, position, row = heapq.heappop(due)
                yield scope_id, self._record(scope_id, session, position, row)
                continue
            _, id, scope_id, session, first = unread.pop()
            for position, row in enumerate(self._rows(id), first):
                if after < row[5] <= upto:
                    heapq.heappush(due, (row[5], scope_id, session, position, row))

    def rewrite(self, scope_id: int, session_id: int, start: int, change: Callable[[Record], Record]) -> None:
        """Pass a session's events through `change`, from position `start` on. Each keeps its place."""
        sql = "SELECT id, first, size FROM segments WHERE session_id = ? AND first + count > ?"
        for id, first, size in self._db.run(sql, (session_id, start)).fetchall():
            rows, changed = self._load(id), False
            for index, row in enumerate(rows):
                old = self._record(scope_id, "", first + index, row)
                if old.position >= start and (new := change(old)) is not old:
                    rows[index], changed = (new.id, new.kind, new.payload, *row[3:]), True
            if changed:
                self._db.run("DELETE FROM segments WHERE id = ?", (id,))
                # It stays full or loose as it was, since merging takes the loose ones to be the last.
                self._write(scope_id, session_id, first, rows, size)

    def drop_unused_payloads(self, scope_id: int) -> None:
        unused = {hash for (hash,) in self._db.run("SELECT hash FROM payloads WHERE scope_id = ?", (scope_id,))}
        sql = "SELECT g.id FROM sessions s JOIN segments g ON g.session_id = s.id WHERE s.scope_id = ?"
        for (id,) in self._db.run(sql, (scope_id,)).fetchall() if unused else ():
            unused -= {row[2][1:] for row in self._load(id) if row[2][:1] == _REFERENCE}
        self._db.run_many("DELETE FROM payloads WHERE scope_id = ? AND hash = ?", [(scope_id, h) for h in unused])
        self._db.run("DELETE FROM seen WHERE scope_id = ?", (scope_id,))
