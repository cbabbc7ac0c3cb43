"""A shard's feed: the pointers that wait for the archive, and the events that they name."""

from collections.abc import Sequence
from typing import Any

import msgspec
import zstandard
from msgspec import Struct

from memfold.engine import codec, lua
from memfold.engine.connection import Op, script
from memfold.engine.events import Record, Scope
from memfold.engine.keys import ShardKeys
from memfold.engine.log import decode_entry
from memfold.engine.settings import MIB
from memfold.engine.shard import Arrival
from memfold.engine.view import BATCH

_BATCH_BYTES = 8 * MIB
_UNREADABLE = (msgspec.DecodeError, zstandard.ZstdError, ValueError)


class Span(Struct):
    """The entries of one session that a batch names. `seen` is the stream id and log time of the last."""

    prefix: str
    epoch: int
    first: int
    last: int
    names: tuple[Scope, str] | None = None
    seen: tuple[str, bytes] = ("", b"")
    found: dict[int, Arrival] = {}
    lost: int = 0

    @property
    def whole(self) -> bool:
        return len(self.found) == self.last - self.first + 1


class Delivery(Struct):
    """A batch: its pointers' ids and texts in turn, its events in feed order, and how many pointers were unreadable."""

    pointers: list[bytes] = []
    spans: list[Span] = []
    arrivals: list[Arrival] = []
    unreadable: int = 0


def wait(keys: ShardKeys, group: str, seconds: float) -> Op[None]:
    """Block until the group has something new."""
    block = max(1, int(seconds * 1000))
    yield ("XREADGROUP", "GROUP", group, "worker", "COUNT", 100, "BLOCK", block, "STREAMS", keys.feed, ">")


def fetch(keys: ShardKeys, pointers: Sequence[Any]) -> Op[Delivery]:
    """The events of as many of `pointers` as make a batch."""
    delivery, events, size = Delivery(), 0, 0
    spans: dict[tuple[str, int], Span] = {}
    order: list[tuple[Span, range]] = []
    for id, fields in pointers:
        delivery.pointers += (id, text := next(iter(fields.values())))
        try:
            prefix, *numbers, _, weight = text.decode().split()
            epoch, first, last, weight = map(int, (*numbers, weight))
        except ValueError:
            prefix = ""
        if not prefix.startswith(keys.prefix) or not (epoch > 0 and 0 < first <= last < first + weight):
            delivery.unreadable += 1
            continue
        if not (span := spans.get((prefix, epoch))):
            span = spans[prefix, epoch] = Span(prefix, epoch, first, first - 1)
        order.append((span, range(span.last + 1, last + 1)))
        span.last = max(span.last, last)
        events, size = events + last - first + 1, size + weight
        if events >= BATCH or size >= _BATCH_BYTES:
            break
    delivery.spans = list(spans.values())
    names = [span.prefix + suffix for span in delivery.spans for suffix in ("", ":log", ":bodies")]
    bounds = [f"{span.epoch}-{number}" for span in delivery.spans for number in (span.first, span.last)]
    replies = (yield from script(lua.FETCH, names, *bounds)) if spans else []
    for span, reply in zip(delivery.spans, replies, strict=True):
        _read(span, *reply)
    delivery.arrivals = [span.found[number] for span, numbers in order for number in numbers if number in span.found]
    return delivery


def _read(span: Span, packed_names: bytes | None, archived: bytes | None, *flat: bytes) -> None:
    span.names, span.seen = session_of(packed_names), (f"{span.epoch}-{span.last}", b"")
    for id, logged, packed, body in zip(flat[::4], flat[1::4], flat[2::4], flat[3::4], strict=True):
        if (number := int(id.partition(b"-")[2])) == span.last:
            span.seen = (span.seen[0], logged)
        if span.names and (arrival := _arrival(*span.names, logged, packed, body)):
            span.found[number] = arrival
    if not span.whole:
        # A crash between trimming and acknowledging leaves pointers to entries that were archived, then trimmed.
        waiting = range(max(span.first, int(archived or 0) + 1), span.last + 1)
        span.lost = sum(number not in span.found for number in waiting)


def session_of(packed_names: bytes | None) -> tuple[Scope, str] | None:
    try:
        return msgspec.msgpack.decode(packed_names or b"", type=tuple[Scope, str])
    except _UNREADABLE:
        return None


def _arrival(scope: Scope, session: str, logged: bytes, packed: bytes, body: bytes) -> Arrival | None:
    try:
        entry = decode_entry(packed)
        payload = codec.expand(body if entry.large else entry.payload)
        codec.unpack(payload)
        time = int(logged) if entry.time is None else entry.time
        return Arrival(scope, Record(entry.id, entry.kind, payload, time, int(logged), session), entry.digest)
    except _UNREADABLE:
        return None
