"""The Postgres archive's tables for segments and shared payloads. What was just written is read from memory."""

from bisect import bisect_right, insort
from collections.abc import Collection, Iterable
from operator import attrgetter

from msgspec import Struct

from memfold.engine import codec
from memfold.engine.archive.interface import StoredSession
from memfold.engine.archive.postgres.catalogue import Catalogue
from memfold.engine.archive.postgres.recent import Recent
from memfold.engine.archive.postgres.tables import Bulk, arrays, given, text
from memfold.engine.archive.postgres.writer import Writer
from memfold.engine.archive.segments import Row, Segment, encode

_LISTED_BYTES = 250
"""About what a segment takes in a list."""
_LONGEST_TAIL = 256

_COLUMNS = "id, first, size, session_id, first_seq, last_seq, stored"
_LATER = "FROM memfold.segments g WHERE shard = %s AND scope_id = %s AND last_seq > %s"
_GIVEN = f"shard = %s AND (session_id, id) IN (SELECT * FROM {given(['session_id', 'id'])})"
_INSERT = Bulk.insert("segments", [*_COLUMNS.split(", "), "scope_id", "count", "data"])
_DELETE = Bulk(f"DELETE FROM memfold.segments WHERE {_GIVEN}")
_PAYLOAD = "shard = %s AND scope_id = %s AND hash = %s"
_SHARE = Bulk.insert(
    "payloads",
    ["scope_id", "hash", "uses", "data"],
    then="ON CONFLICT (shard, scope_id, hash) DO UPDATE SET uses = payloads.uses + excluded.uses",
)
_first = attrgetter("first")


class SessionSegment(Segment, frozen=True):
    session_id: int
    first_seq: int
    last_seq: int
    stored: int


class _Tail(Struct):
    """Every segment of a scope that ends `after` a seq, with its session's name."""

    after: int
    segments: dict[SessionSegment, str] = {}


class PostgresSegments:
    def __init__(self, writer: Writer, catalogue: Catalogue, memory: int) -> None:
        self._writer, self._catalogue = writer, catalogue
        self._lists = Recent[int, list[SessionSegment]](memory // 4)
        self._tails = Recent[int, _Tail](memory // 8)
        self._data = Recent[int | tuple[int, bytes], bytes](memory // 2)
        """Of segments by their id, and of payloads by their scope and hash."""
        self._seen = Recent[tuple[int, bytes], bool](memory // 8)
        """Only in memory: a payload that comes again after it was forgotten is stored once more."""

    def forget(self) -> None:
        for remembered in (self._lists, self._tails, self._data, self._seen):
            remembered.clear()

    def list_all(self, sessions: Collection[StoredSession]) -> dict[int, list[SessionSegment]]:
        """By the id of each session, in order."""
        known = {each.id: self._lists.get(each.id) if each.length else [] for each in sessions}
        lists = {id: listed or [] for id, listed in known.items()}
        if unknown := [id for id, listed in known.items() if listed is None]:
            sql = f"SELECT {_COLUMNS} FROM memfold.segments WHERE shard = %s AND session_id = ANY (%b::bigint[])"
            for segment in sorted((SessionSegment(*row) for row in self._writer.read(sql, unknown)), key=_first):
                lists[segment.session_id].append(segment)
            for id in unknown:
                self._remember(id, lists[id])
        return lists

    def _remember(self, session_id: int, segments: list[SessionSegment]) -> None:
        self._lists.put(session_id, segments, len(segments) * _LISTED_BYTES)

    def _list(self, session: StoredSession) -> list[SessionSegment]:
        return self._lists.get(session.id) or self.list_all([session])[session.id]

    def smaller(self, session: StoredSession, size: int) -> list[SessionSegment]:
        return [segment for segment in self._list(session) if segment.size < size]

    def holding(self, session: StoredSession, position: int) -> SessionSegment | None:
        segments = self._list(session)
        return segments[index - 1] if (index := bisect_right(segments, position, key=_first)) else None

    def _from_tail(self, scope_id: int, after: int) -> list[tuple[str, SessionSegment]] | None:
        if not (tail := self._tails.get(scope_id)) or after < tail.after:
            return None
        return [(name, segment) for segment, name in tail.segments.items() if segment.last_seq > after]

    def lowest_seq(self, scope_id: int, after: int) -> int | None:
        if (later := self._from_tail(scope_id, after)) is not None:
            return min((segment.first_seq for _, segment in later), default=None)
        lowest: int | None = self._writer.read(f"SELECT min(first_seq) {_LATER}", scope_id, after)[0][0]
        return lowest

    def between(self, scope_id: int, after: int, upto: int) -> list[tuple[str, SessionSegment]]:
        if (later := self._from_tail(scope_id, after)) is not None:
            found = [(name, segment) for name, segment in later if segment.first_seq <= upto]
        else:
            name = "SELECT name FROM memfold.sessions WHERE (shard, scope_id, id) = (g.shard, g.scope_id, g.session_id)"
            rows = self._writer.read(f"SELECT ({name}), {_COLUMNS} {_LATER} AND first_seq <= %s", scope_id, after, upto)
            found = [(text(name), SessionSegment(*row)) for name, *row in rows]
        self._read_ahead(segment for _, segment in found)
        return found

    def _read_ahead(self, segments: Iterable[SessionSegment]) -> None:
        room = self._data.size // 2
        wanted = [each for each in segments if each.id not in self._data and (room := room - each.stored) > 0]
        if wanted:
            self._fetch(wanted)

    def _fetch(self, segments: list[SessionSegment]) -> list[bytes]:
        keys = arrays((segment.session_id, segment.id) for segment in segments)
        found = self._writer.read(f"SELECT id, data FROM memfold.segments WHERE {_GIVEN}", *keys)
        if len(found) < len(segments):
            raise self._writer.outdated()
        return [self._data.put(id, data, len(data)) for id, data in found]

    def load(self, segment: SessionSegment) -> bytes:
        return self._data.get(segment.id) or self._fetch([segment])[0]

    def insert(self, session: StoredSession, first: int, rows: list[Row], size: int) -> None:
        data, counters, scope_id = encode(rows), self._writer.counters, session.scope_id
        listed = self._lists.get(session.id) if first or session.length else []
        # The scope's head is raised only after the last segment of an append.
        before = rows[0][5] - 1 if first > session.length else 0
        tail = self._tails.get(scope_id) or _Tail(max(self._catalogue.scope(scope_id).head, before))
        counters.segment += 1
        placed = (counters.segment, first, size, session.id, rows[0][5], rows[-1][5], len(data))
        self._writer.later(_INSERT, counters.segment, (*placed, scope_id, len(rows), data), len(data))
        self._data.put((segment := SessionSegment(*placed)).id, data, len(data))
        if listed is not None:
            insort(listed, segment, key=_first)
            self._remember(session.id, listed)
        tail.segments[segment] = session.name
        if len(tail.segments) > _LONGEST_TAIL:
            del tail.segments[oldest := next(iter(tail.segments))]
            tail.after = max(tail.after, oldest.last_seq)
        self._tails.put(scope_id, tail, len(tail.segments) * _LISTED_BYTES)
        self._catalogue.grow(scope_id, stored=len(data))

    def delete(self, session: StoredSession, segments: list[SessionSegment]) -> None:
        tail, going = self._tails.get(session.scope_id), set(segments)
        for segment in segments:
            if not self._writer.cancel(_INSERT, segment.id):
                self._writer.later(_DELETE, segment.id, (session.id, segment.id))
            self._data.drop(segment.id)
            if tail:
                tail.segments.pop(segment, None)
        if listed := self._lists.get(session.id):
            self._remember(session.id, [segment for segment in listed if segment not in going])
        self._catalogue.grow(session.scope_id, stored=-sum(segment.stored for segment in segments))

    def see(self, scope_id: int, hash: bytes) -> bool:
        return not self._seen.get((scope_id, hash)) and self._seen.put((scope_id, hash), True)

    def unsee(self, scope_id: int, hashes: list[bytes]) -> None:
        for hash in hashes:
            self._seen.drop((scope_id, hash))

    def use(self, scope_id: int, hash: bytes, payload: bytes) -> None:
        key = (scope_id, hash)
        _, _, uses, data = self._writer.cancel(_SHARE, key) or (*key, 0, b"")
        known = uses or key in self._data
        if not known and not self._writer.read_sent(f"SELECT 1 FROM memfold.payloads WHERE {_PAYLOAD}", *key):
            data = codec.zstd.tight(payload)
            self._data.put(key, data, len(data))
            self._catalogue.grow(scope_id, stored=len(data))
        self._writer.later(_SHARE, key, (*key, uses + 1, data), 0 if uses else len(data))

    def release(self, scope_id: int, hash: bytes, uses: int) -> None:
        fewer = f"UPDATE memfold.payloads SET uses = uses - {uses:d} WHERE {_PAYLOAD} RETURNING uses, length(data)"
        for left, size in self._writer.write(fewer, scope_id, hash):
            if left <= 0:
                self._writer.write(f"DELETE FROM memfold.payloads WHERE {_PAYLOAD}", scope_id, hash)
                self._data.drop((scope_id, hash))
                self._catalogue.grow(scope_id, stored=-size)

    def payload(self, scope_id: int, hash: bytes) -> bytes:
        if data := self._data.get((scope_id, hash)):
            return data
        for (data,) in self._writer.read(f"SELECT data FROM memfold.payloads WHERE {_PAYLOAD}", scope_id, hash):
            return self._data.put((scope_id, hash), data, len(data))
        raise self._writer.outdated()
