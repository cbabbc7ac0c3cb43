"""An inverted index, kept apart for each scope.

A shared FTS5 table mixes the term statistics of all scopes, and cannot drop one scope without its original text.
Here a scope's documents fill numbered blocks. The last block is a list of term strings; a full one is inverted.
"""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from enum import IntEnum
from typing import TypeVar

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from memfold.engine.fold.projection import Fold

SCHEMA = """
    CREATE TABLE documents (
        scope_id INTEGER, id INTEGER, name TEXT, position INTEGER, time INTEGER, expires INTEGER, length INTEGER,
        voice INTEGER, PRIMARY KEY (scope_id, id)) WITHOUT ROWID;
    CREATE INDEX documents_by_name ON documents (scope_id, name, position);
    CREATE INDEX documents_by_time ON documents (scope_id, time);
    CREATE TABLE lanes (
        scope_id INTEGER, lane INTEGER, added INTEGER, live INTEGER, length INTEGER, PRIMARY KEY (scope_id, lane)
    ) WITHOUT ROWID;
    CREATE TABLE unsealed (scope_id INTEGER, id INTEGER, length INTEGER, terms TEXT, UNIQUE (scope_id, id));
    CREATE TABLE blocks (scope_id INTEGER, block INTEGER, dirty INTEGER, PRIMARY KEY (scope_id, block)) WITHOUT ROWID;
    CREATE TABLE postings (
        scope_id INTEGER, block INTEGER, term TEXT, entries BLOB, PRIMARY KEY (scope_id, block, term)) WITHOUT ROWID;
    CREATE TABLE embedded (
        scope_id INTEGER, id INTEGER, start INTEGER, hash BLOB, until INTEGER, PRIMARY KEY (scope_id, id, start)
    ) WITHOUT ROWID
"""

LANES = EVENTS, FACTS, SUMMARIES = 0, 1, 2
"""Each has its own range of document ids."""

_LANE_BITS, _BLOCK_BITS = 40, 9
_BLOCK = 1 << _BLOCK_BITS
# A posting is 16 bits: 9 of place in the block, 2 of term frequency, 5 of document length on a log scale.
SHAPES = np.array([(occurrences, 2 ** (step / 2.5)) for occurrences in range(1, 5) for step in range(32)])
"""By a posting's last 7 bits: how often the term occurs, and about how long the document is."""
_SEALED = """FROM blocks b CROSS JOIN postings p ON p.scope_id = b.scope_id AND p.block = +b.block
    WHERE b.scope_id = ? AND b.block BETWEEN ? AND ?"""
"""Without the plus, SQLite may scan the postings of all those blocks for each one."""

Numbers = NDArray[np.int64]
Id = TypeVar("Id", int, Numbers)


class Voice(IntEnum):
    """Whose words a document holds. The numbers are stored."""

    USER, ASSISTANT, CALL, TOOL, RECORD, FACT, SUMMARY, MODEL_SUMMARY, SYSTEM = range(9)


UNSPOKEN = (Voice.TOOL, Voice.CALL, Voice.SUMMARY)
"""Tool traffic, and summaries that only quote: nobody said these in so many words."""


class Document(Struct, array_like=True, gc=False):
    """`name` is an event's session, a fact's id or a chunk's key."""

    id: int
    name: str
    position: int
    time: int
    voice: Voice
    length: int
    """In terms."""


class Lane(Struct, array_like=True):
    """How many documents it was ever given, and the number and total length of those that it has."""

    added: int = 0
    live: int = 0
    length: int = 0


def lane_state(fold: Fold, lane: int) -> Lane:
    if (state := fold.cache.get(lane)) is None:
        sql = "SELECT added, live, length FROM lanes WHERE scope_id = ? AND lane = ?"
        state = fold.cache[lane] = Lane(*fold.db.run(sql, (fold.scope_id, lane)).fetchone() or ())
    return state


def lane_of(document: Id) -> Id:
    return document >> _LANE_BITS


def bounds(lane: int) -> tuple[int, int]:
    return lane << _LANE_BITS, ((lane + 1) << _LANE_BITS) - 1


def add(
    fold: Fold, lane: int, words: list[str], name: str, position: int, time: int, expires: int, voice: Voice
) -> int:
    """Returns the document's id. Its rows are written by `flush`."""
    state = lane_state(fold, lane)
    id = lane << _LANE_BITS | state.added
    state.added, state.live = state.added + 1, state.live + 1
    state.length += len(words)
    step = min(31, round(2.5 * math.log2(len(words) or 1)))
    row = (fold.scope_id, id, name, position, time, expires, len(words), int(voice))
    fold.cache.setdefault("documents", []).append(row)
    fold.cache.setdefault(("unsealed", lane), []).append((id, step, Counter(words)))
    if state.added % _BLOCK == 0:
        _seal(fold, lane, id >> _BLOCK_BITS)
    return id


def flush(fold: Fold) -> None:
    fold.db.run_many("INSERT INTO documents VALUES (?, ?, ?, ?, ?, ?, ?, ?)", fold.cache.pop("documents", ()))
    for lane in LANES:
        waiting = fold.cache.pop(("unsealed", lane), ())
        rows = [(fold.scope_id, id, step, _spell(counts)) for id, step, counts in waiting]
        fold.db.run_many("INSERT INTO unsealed VALUES (?, ?, ?, ?)", rows)
        if state := fold.cache.pop(lane, None):
            row = (fold.scope_id, lane, state.added, state.live, state.length)
            fold.db.run("REPLACE INTO lanes VALUES (?, ?, ?, ?, ?)", row)


def _spell(counts: Counter[str]) -> str:
    """Each term between spaces, and after it a digit if it occurs more than once."""
    return f" {' '.join([term if n == 1 else f'{term} ^{min(n, 4)}' for term, n in counts.items()])} "


def _seal(fold: Fold, lane: int, block: int) -> None:
    span = (fold.scope_id, block << _BLOCK_BITS, (block + 1 << _BLOCK_BITS) - 1)
    postings: dict[str, list[int]] = defaultdict(list)
    sql = "SELECT id, length, terms FROM unsealed WHERE scope_id = ? AND id BETWEEN ? AND ? ORDER BY id"
    for id, step, spelt in fold.db.run(sql, span):
        code, last = (id % _BLOCK) << 7 | step, list[int]()
        for term in spelt.split():
            if term[0] == "^":
                last[-1] |= int(term[1]) - 1 << 5
            else:
                (last := postings[term]).append(code)
    for id, step, counts in fold.cache.pop(("unsealed", lane)):
        code = (id % _BLOCK) << 7 | step
        for term, n in counts.items():
            postings[term].append(code if n == 1 else code | min(n, 4) - 1 << 5)
    rows = [(fold.scope_id, block, term, array("H", postings[term]).tobytes()) for term in sorted(postings)]
    fold.db.run_many("INSERT INTO postings VALUES (?, ?, ?, ?)", rows)
    fold.db.run("INSERT INTO blocks VALUES (?, ?, 0)", (fold.scope_id, block))
    fold.db.run("DELETE FROM unsealed WHERE scope_id = ? AND id BETWEEN ? AND ?", span)


def named(fold: Fold, lane: int, name: str, position: int | None = None) -> list[int]:
    sql = "SELECT id FROM documents INDEXED BY documents_by_name WHERE scope_id = ? AND name = ?"
    if position is None:
        found = fold.db.run(sql, (fold.scope_id, name))
    else:
        found = fold.db.run(f"{sql} AND position = ?", (fold.scope_id, name, position))
    return [id for (id,) in found if lane_of(id) == lane]


def place_of(fold: Fold, id: int) -> tuple[str, int] | None:
    sql = "SELECT name, position FROM documents WHERE scope_id = ? AND id = ?"
    return fold.db.run(sql, (fold.scope_id, id)).fetchone()  # type: ignore[no-any-return]


def documents(fold: Fold, ids: list[int], now: int) -> list[Document]:
    """Those that are still there, in the order given. One JSON text is fetched in half the time of its rows."""
    sql = """SELECT json_group_array(json_array(d.id, name, position, time, voice, length))
        FROM json_each(?) j CROSS JOIN documents d WHERE scope_id = ? AND d.id = j.value AND expires > ?"""
    found = fold.db.value(sql, msgspec.json.encode(ids).decode(), fold.scope_id, now)
    return msgspec.json.decode(found, type=list[Document])


def between(
    fold: Fold, since: int, until: int, session: str | None = None, voices: Collection[Voice] | None = None
) -> set[int]:
    """`session` narrows the events alone."""
    sql = "SELECT id FROM documents WHERE scope_id = ?1 AND time BETWEEN ?2 AND ?3"
    sql += " AND (?4 IS NULL OR name = ?4 OR id > ?5)"
    if voices is not None:
        sql += f" AND voice IN ({', '.join(str(int(voice)) for voice in voices)})"
    return {id for (id,) in fold.db.run(sql, (fold.scope_id, since, until, session, bounds(EVENTS)[1]))}


def remove(fold: Fold, documents: Iterable[int]) -> None:
    """They are found no more. What a full block holds of them goes at the next `sweep`. Call `flush` first."""
    run = fold.db.run
    for id in documents:
        key, state = (fold.scope_id, id), lane_state(fold, lane_of(id))
        for (length,) in run("DELETE FROM documents WHERE scope_id = ? AND id = ? RETURNING length", key).fetchall():
            state.live, state.length = state.live - 1, state.length - length
            run("DELETE FROM embedded WHERE scope_id = ? AND id = ?", key)
            if not run("DELETE FROM unsealed WHERE scope_id = ? AND id = ?", key).rowcount:
                run("UPDATE blocks SET dirty = 1 WHERE scope_id = ? AND block = ?", (fold.scope_id, id >> _BLOCK_BITS))


def sweep(fold: Fold, lane: int) -> None:
    run, (low, high) = fold.db.run, bounds(lane)
    dirty = "SELECT block FROM blocks WHERE scope_id = ? AND block BETWEEN ? AND ? AND dirty"
    for (block,) in run(dirty, (fold.scope_id, low >> _BLOCK_BITS, high >> _BLOCK_BITS)).fetchall():
        key, first = (fold.scope_id, block), block << _BLOCK_BITS
        sql = "SELECT id FROM documents WHERE scope_id = ? AND id BETWEEN ? AND ?"
        if not (alive := {id - first for (id,) in run(sql, (fold.scope_id, first, first + _BLOCK - 1))}):
            run("DELETE FROM postings WHERE scope_id = ? AND block = ?", key)
            run("DELETE FROM blocks WHERE scope_id = ? AND block = ?", key)
            continue
        dead = {place << 7 | rest for place in range(_BLOCK) if place not in alive for rest in range(128)}
        for term, entries in run("SELECT term, entries FROM postings WHERE scope_id = ? AND block = ?", key).fetchall():
            if not dead.isdisjoint(codes := array("H", entries)):
                run("DELETE FROM postings WHERE scope_id = ? AND block = ? AND term = ?", (*key, term))
                if kept := array("H", [code for code in codes if code not in dead]):
                    run("INSERT INTO postings VALUES (?, ?, ?, ?)", (*key, term, kept.tobytes()))
        run("UPDATE blocks SET dirty = 0 WHERE scope_id = ? AND block = ?", key)


def contents(fold: Fold) -> Iterator[tuple[object, ...]]:
    """Each document with a sum over its terms, whichever id and block it has come to have."""
    run, sums = fold.db.run, defaultdict[int, int](int)
    for block, term, entries in run("SELECT block, term, entries FROM postings WHERE scope_id = ?", (fold.scope_id,)):
        first, mark = block << _BLOCK_BITS, hash(term)
        for code in array("H", entries):
            sums[first + (code >> 7)] += mark * ((code >> 5 & 3) + 1)
    for id, spelt in run("SELECT id, terms FROM unsealed WHERE scope_id = ?", (fold.scope_id,)):
        mark = 0
        for term in spelt.split():
            sums[id] += mark * (int(term[1]) - 1) if term[0] == "^" else (mark := hash(term))
    sql = "SELECT id, name, position, time, expires, length, voice, start, hash"
    sql += " FROM documents LEFT JOIN embedded USING (scope_id, id)"
    for id, *fields in run(f"{sql} WHERE scope_id = ?", (fold.scope_id,)):
        yield lane_of(id), sums[id], *fields


class Postings:
    """Looks terms up in a range of lanes. Their last blocks are read once, however many terms are asked for."""

    def __init__(self, fold: Fold, first: int, last: int) -> None:
        low, high = bounds(first)[0], bounds(last)[1]
        self._run, self._blocks = fold.db.run, (fold.scope_id, low >> _BLOCK_BITS, high >> _BLOCK_BITS)
        sql = """SELECT json_group_array(id << 7 | length), coalesce(group_concat(terms, char(10)), '')
            FROM unsealed WHERE scope_id = ? AND id BETWEEN ? AND ?"""
        codes, lines = self._run(sql, (fold.scope_id, low, high)).fetchone()
        self._codes: list[int] = msgspec.json.decode(codes)
        self._lines: str = lines
        """The terms of the unsealed documents, a line for each of the codes."""

    def of(self, term: str) -> tuple[Numbers, Numbers]:
        """The ids of the documents that have it, some perhaps removed. And for each, a place in `SHAPES`."""
        found = np.concatenate([self._sealed(term), np.fromiter(self._unsealed(term), np.int64)])
        return found >> 7, found & 127

    def _sealed(self, term: str) -> Numbers:
        blocks = dict(self._run(f"SELECT b.block << 16, entries {_SEALED} AND term = ?", (*self._blocks, term)))
        firsts = np.fromiter(blocks, np.int64).repeat([len(entries) // 2 for entries in blocks.values()])
        return firsts | np.frombuffer(b"".join(blocks.values()), np.uint16)

    def _unsealed(self, term: str) -> Iterator[int]:
        lines, wanted, line, end = self._lines, f" {term} ", 0, 0
        while (start := lines.find(wanted, end)) >= 0:
            line, end = line + lines.count("\n", end, start), start + len(wanted)
            repeats = int(lines[end + 1]) - 1 if lines.startswith("^", end) else 0
            yield self._codes[line] | repeats << 5

    def marked(self, mark: str) -> set[str]:
        """The terms that start with a character which no word has."""
        sql = f"SELECT DISTINCT term {_SEALED} AND term >= ? AND term < ?"
        sealed = {term for (term,) in self._run(sql, (*self._blocks, mark, chr(ord(mark) + 1)))}
        return sealed | {mark + rest[: rest.index(" ")] for rest in self._lines.split(mark)[1:]}


def having(fold: Fold, term: str, lane: int) -> set[int]:
    ids, _ = Postings(fold, lane, lane).of(term)
    return set(ids.tolist())


def names_having(fold: Fold, term: str, lane: int) -> Iterator[str]:
    for id in having(fold, term, lane):
        if place := place_of(fold, id):
            yield place[0]


def any_having(fold: Fold, term: str, lane: int, but: set[int]) -> bool:
    return any(place_of(fold, id) for id in having(fold, term, lane) - but)
