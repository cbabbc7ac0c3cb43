"""The SQLite archive's tables for segments and shared payloads. Triggers count their bytes."""

from memfold.engine import codec
from memfold.engine.archive.interface import StoredSession
from memfold.engine.archive.segments import Row, Segment, encode
from memfold.engine.sqlite.database import Writer

_SEEN_BYTES = 6
_OF_SESSION = "SELECT id, first, size FROM segments WHERE session_id = ?"
_LATER = "FROM segments g INDEXED BY segments_by_seq WHERE g.scope_id = ?1 AND last_seq > ?2"


class SqliteSegments:
    def __init__(self, db: Writer) -> None:
        self._run, self._run_many, self._value = db.run, db.run_many, db.value

    def smaller(self, session: StoredSession, size: int) -> list[Segment]:
        return [Segment(*row) for row in self._run(f"{_OF_SESSION} AND size < ? ORDER BY first", (session.id, size))]

    def holding(self, session: StoredSession, position: int) -> Segment | None:
        row = self._run(f"{_OF_SESSION} AND first <= ? ORDER BY first DESC LIMIT 1", (session.id, position)).fetchone()
        return Segment(*row) if row else None

    def lowest_seq(self, scope_id: int, after: int) -> int | None:
        lowest: int | None = self._value(f"SELECT min(first_seq) {_LATER}", scope_id, after)
        return lowest

    def between(self, scope_id: int, after: int, upto: int) -> list[tuple[str, Segment]]:
        sql = f"SELECT (SELECT name FROM sessions WHERE id = session_id), id, first, size {_LATER} AND first_seq <= ?3"
        return [(name, Segment(*row)) for name, *row in self._run(sql, (scope_id, after, upto))]

    def load(self, segment: Segment) -> bytes:
        return bytes(self._value("SELECT data FROM segments WHERE id = ?", segment.id))

    def insert(self, session: StoredSession, first: int, rows: list[Row], size: int) -> None:
        self._run(
            "INSERT INTO segments (scope_id, session_id, first, count, first_seq, last_seq, size, data)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (session.scope_id, session.id, first, len(rows), rows[0][5], rows[-1][5], size, encode(rows)),
        )

    def delete(self, session: StoredSession, segments: list[Segment]) -> None:
        self._run_many("DELETE FROM segments WHERE id = ?", [(segment.id,) for segment in segments])

    def see(self, scope_id: int, hash: bytes) -> bool:
        return bool(self._run("INSERT OR IGNORE INTO seen VALUES (?, ?)", (scope_id, hash[:_SEEN_BYTES])).rowcount)

    def unsee(self, scope_id: int, hashes: list[bytes]) -> None:
        keys = [(scope_id, hash[:_SEEN_BYTES]) for hash in hashes]
        self._run_many("DELETE FROM seen WHERE scope_id = ? AND hash = ?", keys)

    def use(self, scope_id: int, hash: bytes, payload: bytes) -> None:
        key = (scope_id, hash)
        if not self._run("UPDATE payload_uses SET count = count + 1 WHERE scope_id = ? AND hash = ?", key).rowcount:
            self._run("INSERT INTO payload_uses VALUES (?, ?, 1)", key)
            self._run("INSERT OR IGNORE INTO payloads VALUES (?, ?, ?)", (*key, codec.zstd.tight(payload)))

    def release(self, scope_id: int, hash: bytes, uses: int) -> None:
        key = (scope_id, hash)
        self._run("UPDATE payload_uses SET count = count - ? WHERE scope_id = ? AND hash = ?", (uses, *key))
        if self._run("DELETE FROM payload_uses WHERE scope_id = ? AND hash = ? AND count <= 0", key).rowcount:
            self._run("DELETE FROM payloads WHERE scope_id = ? AND hash = ?", key)

    def payload(self, scope_id: int, hash: bytes) -> bytes:
        return bytes(self._value("SELECT data FROM payloads WHERE scope_id = ? AND hash = ?", scope_id, hash))
