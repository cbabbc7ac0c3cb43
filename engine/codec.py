"""Payloads as bytes: a format byte, then msgpack, or JSON for what msgpack cannot hold, with zstd when it pays."""

import json
import math
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec
import zstandard

from memfold.engine.errors import InvalidInput

T = TypeVar("T")

MSGPACK, JSON, ZSTD = b"m", b"j", b"z"
_WITH_META = (MSGPACK.upper(), JSON.upper())
"""These hold a pair: an event's data and its meta. So whatever keeps, copies or erases the one does the other."""
_WORTH_COMPRESSING = 600
_IDLE_CONTEXTS, _LARGEST_REUSED = 4, 256 * 1024

_encode = msgspec.msgpack.Encoder().encode
_encode_sorted = msgspec.msgpack.Encoder(order="sorted").encode
_decode = msgspec.msgpack.Decoder().decode


def _reusing(make: Callable[[], Callable[[bytes], bytes]]) -> Callable[[bytes], bytes]:
    """zstandard's contexts are costly to make and not thread-safe. One stays as large as its largest input made it."""
    idle = deque[Callable[[bytes], bytes]](maxlen=_IDLE_CONTEXTS)

    def run(data: bytes) -> bytes:
        try:
            context = idle.pop()
        except IndexError:
            context = make()
        result = context(data)
        if len(data) <= _LARGEST_REUSED:
            idle.append(context)
        return result

    return run


class _Zstd:
    def __init__(self) -> None:
        self.quick = _reusing(lambda: zstandard.ZstdCompressor(level=1).compress)
        self.tight = _reusing(lambda: zstandard.ZstdCompressor(level=7).compress)
        self.expand = _reusing(lambda: zstandard.ZstdDecompressor().decompress)


zstd = _Zstd()


def pack(data: Any, meta: dict[str, Any] | None = None, *, sort: bool = False) -> bytes:
    if meta:
        pair = pack([data, meta], sort=sort)
        return pair[:1].upper() + pair[1:]
    try:
        return MSGPACK + (_encode_sorted if sort else _encode)(data)
    except (UnicodeEncodeError, OverflowError):  # A lone surrogate, or an integer over 64 bits.
        return JSON + json.dumps(data, separators=(",", ":"), sort_keys=sort).encode()


def unpack(payload: bytes) -> Any:
    return unpack_with_meta(payload)[0]


def unpack_with_meta(payload: bytes) -> tuple[Any, dict[str, Any]]:
    payload = expand(payload)
    found = _decode(payload[1:]) if payload[:1].lower() == MSGPACK else json.loads(payload[1:])
    data, meta = found if payload[:1] in _WITH_META else (found, {})
    return data, meta


def readable(payload: bytes) -> tuple[Any, dict[str, Any]]:
    """The data and meta for a view or a context. Only the log keeps lone surrogates, and only in JSON."""
    found = unpack_with_meta(payload := expand(payload))
    if not is_json(payload):
        return found
    data, meta = json.loads(well_formed(json.dumps(found, ensure_ascii=False)))
    return data, meta


def well_formed(text: str) -> str:
    """Without lone surrogates, which neither SQLite nor a provider accepts."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def is_json(payload: bytes) -> bool:
    return payload[:1].lower() == JSON


def squeeze(payload: bytes) -> bytes:
    if len(payload) < _WORTH_COMPRESSING:
        return payload
    return min(payload, ZSTD + zstd.quick(payload), key=len)


def expand(payload: bytes) -> bytes:
    return zstd.expand(payload[1:]) if payload[:1] == ZSTD else payload


def expanded_or_same(blob: bytes) -> bytes:
    try:
        return zstd.expand(blob)
    except zstandard.ZstdError:
        return blob


def freeze(value: Any) -> bytes:
    """A struct as it is kept in a view or a digest."""
    return zstd.quick(_encode(value))


def thaw(blob: bytes, kind: type[T]) -> T:
    return msgspec.msgpack.decode(zstd.expand(blob), type=kind)


def check(data: Any, depth: int, values: int) -> None:
    """Refuse what is not JSON data, since it would not come back as it was given, and what is too deep or too wide."""
    if _room_after(data, depth, values) < 0:
        raise InvalidInput(
            f"the event has more than {values:,} values in its lists and dicts; split it, or raise event_values"
        )


def _room_after(data: Any, depth: int, room: int) -> int:
    """`room` less the values in `data`. It stops reading once that is negative."""
    if isinstance(data, dict):
        if len(data) > room:
            return -1
        for key in data:
            if not isinstance(key, str):
                raise InvalidInput(f"an event's keys must be strings, not {type(key).__name__}")
        data = data.values()
    elif not isinstance(data, list | tuple):
        if isinstance(data, float) and not math.isfinite(data):
            raise InvalidInput(f"an event must be JSON data, and {data} is not")
        if data is not None and not isinstance(data, str | int | float):
            raise InvalidInput(f"an event must be JSON data, and {type(data).__name__} is not")
        return room
    if depth == 0:
        raise InvalidInput("the event is nested too deeply (see the event_depth setting), or contains itself")
    room -= len(data)
    for item in data:
        if room < 0:
            break
        if type(item) is not str:
            room = _room_after(item, depth - 1, room)
    return room
