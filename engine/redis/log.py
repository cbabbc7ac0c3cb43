"""What an agent's process does to Redis: open the store, append, and ask a worker."""

import json
import os
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from memfold.engine import codec, errors, metadata, secrets
from memfold.engine.errors import BacklogFull, Conflict, InvalidInput, QuotaExceeded, StoreError
from memfold.engine.events import Record, Scope, check_name, digest, fingerprint
from memfold.engine.formats import previews
from memfold.engine.redis import keys, lua
from memfold.engine.redis.connection import Op, script
from memfold.engine.settings import Policy, Settings

FORMAT = 2
"""Of the keys. settle.lua and publish.lua stamp digests with it, and read.lua takes no others."""
_EVENT_OVERHEAD = 600


class Receipt(Struct, frozen=True):
    """Redis has the event, or if `pending` it waits in this process. A `duplicate` was there, and added nothing."""

    id: str
    duplicate: bool = False
    pending: bool = False


class Draft(Struct, frozen=True):
    """An event on its way in."""

    kind: str
    data: Any
    id: str | None = None
    time: int | None = None
    meta: dict[str, Any] | None = None


class Entry(Struct, array_like=True):
    """An event in a session's stream. If `large`, the payload is a preview, and the body is kept apart."""

    id: str
    kind: str
    time: int | None
    payload: bytes
    size: int
    digest: bytes
    large: bool


class Batch(Struct, frozen=True):
    """Checked and packed events of one session, to be logged together. It can be sent any number of times."""

    session: str
    events: list[tuple[Entry, bytes]]
    """Each with its body, which is empty unless it is large."""
    new_ids: bool
    """Whether all their ids were generated just now."""

    @property
    def size(self) -> int:
        """About the bytes that it takes in a process."""
        return sum(len(entry.payload) + len(body) + _EVENT_OVERHEAD for entry, body in self.events)


encode = msgspec.msgpack.Encoder().encode
decode_entry = msgspec.msgpack.Decoder(Entry).decode


def make_entry(
    id: str, kind: str, time: int | None, data: Any, meta: dict[str, Any], payload: bytes, policy: Policy
) -> Entry:
    size, large = len(payload), len(payload) > policy.inline_bytes
    if large:
        # Masked first: a secret that the cut went through would no longer be recognised.
        masked = secrets.masker(policy).data(codec.readable(payload)[0], payload)
        payload = codec.pack(previews.preview(kind, masked, policy.inline_bytes, id))
    return Entry(id, kind, time, codec.squeeze(payload), size, digest(kind, data, meta), large)


def entry_of(record: Record, policy: Policy) -> Entry:
    data, meta = codec.unpack_with_meta(record.payload)
    return make_entry(record.id, record.kind, record.time, data, meta, record.payload, policy)


def accept(draft: Draft, settings: Settings) -> tuple[Any, dict[str, Any], bytes]:
    """A draft's data, meta and payload as they will be stored, or an error that says why they cannot be."""
    data, meta = draft.data, metadata.check(draft.meta)
    codec.check(data, settings.event_depth, settings.event_values)
    try:
        payload = codec.pack(data, meta)
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"an event must be JSON data: {error}") from None
    if len(payload) > settings.event_bytes:
        raise InvalidInput(f"the event has {len(payload):,} bytes; event_bytes is {settings.event_bytes:,}")
    if settings.redact == "all":
        data, meta = (secrets.masker(settings).data(each, payload) for each in (data, meta))
        payload = codec.pack(data, meta)
    return data, meta, payload


def prepare(session: str, drafts: Iterable[Draft], settings: Settings) -> Batch:
    events, new_ids = [], True
    for draft in drafts:
        id = os.urandom(8).hex() if draft.id is None else check_name("an event id", draft.id)
        data, meta, payload = accept(draft, settings)
        entry = make_entry(id, draft.kind, draft.time, data, meta, payload, settings)
        events.append((entry, codec.squeeze(payload) if entry.large else b""))
        new_ids &= draft.id is None
    return Batch(session, events, new_ids)


def conflict(id: str) -> Conflict:
    return Conflict(f"the id {id!r} is already used in this session, for different content")


def open_store(shards: int) -> Op[int]:
    """Returns the number of shards, which whoever comes first fixes."""
    stored = yield ("GET", keys.STORE)
    if stored is None:
        yield ("SETNX", keys.STORE, json.dumps({"format": FORMAT, "shards": shards}))
        stored = yield ("GET", keys.STORE)
    found = json.loads(stored)
    if found["format"] > FORMAT:
        raise StoreError(f"this store has format {found['format']}; upgrade memfold to open it")
    return int(found["shards"])


class Log:
    """One session's place in Redis."""

    def __init__(self, settings: Settings, shard: keys.ShardKeys, scope: Scope, session: str) -> None:
        prefix = shard.session(scope, session)
        self._settings, self._scope = settings, scope
        names = (*keys.session_keys(prefix), shard.feed, shard.newest, shard.state, shard.roster)
        self._keys, tags = [key.encode() for key in names], (keys.tenant_tag(scope.tenant), keys.scope_tag(scope))
        header = [*tags, settings.backlog_bytes, settings.dedup_window, *keys.roster_place(prefix)]
        self._headers = [msgspec.json.encode([*header, generated]) for generated in (False, True)]
        self._names = encode((scope, session))

    def append(self, batch: Batch) -> Op[list[Receipt]]:
        ids, arguments = [], list[bytes]()
        for entry, body in batch.events:
            arguments += (fingerprint(entry.id) + entry.digest, encode(entry), body)
            ids.append(entry.id)
        reply = yield from script(lua.APPEND, self._keys, self._headers[batch.new_ids], self._names, *arguments)
        if reply[0] != b"ok":
            raise self._refusal(reply, ids)
        return [Receipt(id, flag == ord("1")) for id, flag in zip(ids, reply[1], strict=True)]

    def _refusal(self, reply: list[Any], ids: list[str]) -> errors.MemfoldError:
        tenant, limit = self._scope.tenant, self._settings.backlog_bytes
        match reply[0]:
            case b"conflict":
                return conflict(ids[reply[1]])
            case b"quota":
                return QuotaExceeded(f"tenant {tenant!r} is at its archive_bytes quota; raise it, or forget something")
            case b"oversized":
                return InvalidInput(f"these events alone exceed backlog_bytes ({limit:,}); append fewer at a time")
            case b"share":
                return BacklogFull(
                    f"tenant {tenant!r} has used its share of the shard's unarchived backlog ({limit:,} bytes in all); "
                    "is `memfold worker` running?"
                )
            case b"tenant":
                return BacklogFull(f"tenant {tenant!r} is at its backlog_bytes quota; wait for the worker to archive")
        return BacklogFull(f"the shard's unarchived backlog is full ({limit:,} bytes); is `memfold worker` running?")
