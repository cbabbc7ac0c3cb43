"""A shard's feed: the pointers that wait for the archive, and the events that they name."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import zstandard
from msgspec import Struct

from memfold.engine import batches, codec
from memfold.engine.archive.intake import Arrival
from memfold.engine.events import Record, Scope
from memfold.engine.redis import lua
from memfold.engine.redis.connection import Op, script
from memfold.engine.redis.keys import ShardKeys
from memfold.engine.redis.log import Entry, decode_entry
from memfold.engine.times import NEVER

_UNREADABLE = (msgspec.DecodeError, zstandard.ZstdError, ValueError, RecursionError)


class _Packed(Struct):
    """An event as Redis holds it, still compressed."""

    entry: Entry
    logged: bytes
    body: bytes


class Span(Struct):
    """The entries of one session that a batch names. `found` and `opening` are filled in as they are expanded."""

    prefix: str
    epoch: int
    first: int
    last: int
    names: tuple[Scope, str] | None = None
    archived: int = 0
    log_times: dict[int, bytes] = {}
    packed: dict[int, _Packed] = {}
    found: set[int] = set()
    opening: Record | None = None

    @property
    def seen(self) -> tuple[str, bytes]:
        """The stream id and log time of the last entry."""
        return f"{self.epoch}-{self.last}", self.log_times.get(self.last, b"")

    @property
    def whole(self) -> bool:
        return len(self.found) == self.last - self.first + 1

    @property
    def lost(self) -> int:
        """A crash between trimming and acknowledging leaves pointers to entries that were archived, then trimmed."""
        waiting = range(max(self.first, self.archived + 1), self.last + 1)
        return sum(number not in self.found for number in waiting)


class _Pointer(Struct):
    """One append: the `numbers` of a span's entries. It has no span if it is unreadable."""

    id: bytes
    text: bytes
    span: Span | None = None
    numbers: range = range(0)

    def expanded_size(self) -> int:
        packed = self.span.packed if self.span else {}
        return sum(packed[number].entry.size for number in self.numbers if number in packed)


class Fetched:
    """Some pointers from the head of the feed, and their events."""

    def __init__(self, pointers: list[_Pointer], spans: list[Span]) -> None:
        self._pointers, self.spans = pointers, spans
        self.unreadable = sum(pointer.span is None for pointer in pointers)
        self.ids_and_texts = [part for pointer in pointers for part in (pointer.id, pointer.text)]

    def batches(self) -> Iterator[list[Arrival]]:
        """The events in feed order. They are one batch, unless a single append is larger than that."""
        return batches.split(self._arrivals(), lambda arrival: len(arrival.record.payload))

    def _arrivals(self) -> Iterator[Arrival]:
        for pointer in self._pointers:
            if not (span := pointer.span) or not span.names:
                continue
            for number in pointer.numbers:
                if number in span.packed and (arrival := _expand(*span.names, span.packed[number])):
                    span.found.add(number)
                    span.opening = span.opening or arrival.record
                    yield arrival


def pointers(keys: ShardKeys, upto: str = "+", count: int = 1) -> Op[list[Any]]:
    """A pointer leaves the feed only once it is archived, so the feed's head is always the next work."""
    return (yield ("XRANGE", keys.feed, "-", upto, "COUNT", count))  # type: ignore[no-any-return]


def log_time(pointer: Any) -> int:
    return int(pointer[0].partition(b"-")[0]) * 1000


def receive(stream: str, group: str, seconds: float | None, after: str = ">") -> Op[list[Any]]:
    """The group's new entries, waiting `seconds` for one. With `after` "0", those that it has not acknowledged."""
    block = () if seconds is None else ("BLOCK", max(1, int(seconds * 1000)))
    reply = yield ("XREADGROUP", "GROUP", group, "worker", "COUNT", 1000, *block, "STREAMS", stream, after)
    return [entry for entries in dict(reply or {}).values() for entry in entries]


def fetch(keys: ShardKeys, waiting: Sequence[Any]) -> Op[Fetched]:
    """The events of as many of the `waiting` pointers as make a batch."""
    parsed, spans = _parse(keys, waiting)
    names = [span.prefix + suffix for span in spans for suffix in ("", ":log", ":bodies")]
    bounds = [f"{span.epoch}-{number}" for span in spans for number in (span.first, span.last)]
    replies = (yield from script(lua.FETCH, names, *bounds)) if spans else []
    for span, reply in zip(spans, replies, strict=True):
        _read(span, *reply)
    # Only the entries tell their expanded size. What is too much stays in the feed.
    kept = next(batches.split(parsed, _Pointer.expanded_size), [])
    for pointer in reversed(parsed[len(kept) :]):
        if pointer.span:
            pointer.span.last = pointer.numbers.start - 1
    return Fetched(kept, [span for span in spans if span.last >= span.first])


def _parse(keys: ShardKeys, waiting: Sequence[Any]) -> tuple[list[_Pointer], list[Span]]:
    """As many pointers as make a batch by their count of events and their compressed size."""
    pointers: list[_Pointer] = []
    spans: dict[tuple[str, int], Span] = {}
    events = size = 0
    for id, fields in waiting:
        text = next(iter(fields.values()))
        try:
            prefix, *numbers, _, weight = text.decode().split()
            epoch, first, last, weight = map(int, (*numbers, weight))
        except ValueError:
            prefix = ""
        if not prefix.startswith(keys.prefix) or not (epoch > 0 and 0 < first <= last < first + weight):
            pointers.append(_Pointer(id, text))
            continue
        if not (span := spans.get((prefix, epoch))):
            span = spans[prefix, epoch] = Span(prefix, epoch, first, first - 1)
        pointers.append(_Pointer(id, text, span, range(span.last + 1, last + 1)))
        span.last = max(span.last, last)
        events, size = events + last - first + 1, size + weight
        if events >= batches.BATCH or size >= batches.BATCH_BYTES:
            break
    return pointers, list(spans.values())


def _read(span: Span, packed_names: bytes | None, archived: bytes | None, *flat: bytes) -> None:
    span.names, span.archived = session_of(packed_names), int(archived or 0)
    for id, logged, packed, body in zip(flat[::4], flat[1::4], flat[2::4], flat[3::4], strict=True):
        number = int(id.partition(b"-")[2])
        span.log_times[number] = logged
        with suppress(*_UNREADABLE):
            span.packed[number] = _Packed(decode_entry(packed), logged, body)


def session_of(packed_names: bytes | None) -> tuple[Scope, str] | None:
    try:
        return msgspec.msgpack.decode(packed_names or b"", type=tuple[Scope, str])
    except _UNREADABLE:
        return None


def _expand(scope: Scope, session: str, packed: _Packed) -> Arrival | None:
    """None if it is damaged."""
    entry = packed.entry
    stored = packed.body if entry.large else entry.payload
    try:
        # zstd sets aside the size that a frame claims, and a damaged one may claim more than the machine has.
        if stored[:1] == codec.ZSTD and zstandard.frame_content_size(stored[1:]) > entry.size:
            return None
        payload, logged = codec.expand(stored), int(packed.logged)
        codec.unpack(payload)
    except _UNREADABLE:
        return None
    if not 0 <= logged < NEVER:
        return None
    time = logged if entry.time is None else entry.time
    return Arrival(scope, Record(entry.id, entry.kind, payload, time, logged, session), entry.digest)


def acknowledge(keys: ShardKeys, worker: str, group: str, fetched: Fetched, heads: tuple[int, int]) -> Op[object]:
    """Mark what was fetched as archived. `heads` are the archive's at the last call and now. Run it fenced."""
    named = [span for span in fetched.spans if span.names]
    seen = [(id, logged.decode() if logged.isdigit() else "") for id, logged in (span.seen for span in named)]
    names = [keys.feed, keys.state, keys.newest, *(span.prefix + end for span in named for end in ("", ":log"))]
    return script(lua.ACKNOWLEDGE, names, worker, *heads, group, json.dumps(seen), *fetched.ids_and_texts)


def notify(keys: ShardKeys, head: int) -> Op[None]:
    """Tell the views' consumers that the archive has reached `head`."""
    yield from script(lua.NOTIFY, [keys.archived], head)
