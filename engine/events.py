"""An event, and the names that place it."""

import re
import zlib
from datetime import datetime
from hashlib import blake2b
from typing import Any, Literal

from msgspec import Struct

from memfold.engine import codec
from memfold.engine.cached import cached_property
from memfold.engine.errors import InvalidInput
from memfold.engine.formats import messages
from memfold.engine.times import SKEW, moment

MESSAGE = "message"

# The engine's own events. Users' kinds cannot start with the prefix.
INTERNAL = "memfold."
END = "memfold.end"
TIMEZONE = "memfold.timezone"
PATTERNS = "memfold.patterns"
POLICY = "memfold.policy"
TICK = "memfold.tick"
OUTCOME = "memfold.outcome"
RETRACT = "memfold.retract"
RETRACTED = "memfold.retracted"
ERASED = "memfold.erased"
RETAINED = "memfold.retained"
SHOWN = "memfold.shown"
TASK = "memfold.task"
"""Says which `task` a session works on from here on, and which session is its `parent`."""
ORIGINAL = "memfold.original"

WORKERS_OWN = "memfold-"
"""How the id of an event starts that the worker has logged."""

SCOPE_SESSION = ""
"""Where a scope's events go that belong to no session: remembered facts, timers, model outcomes."""

_NAME = re.compile(r"[^\x00-\x1f\x7f\ud800-\udfff]{1,256}")

Verdict = Literal["new", "duplicate", "conflict", "erased", "reused"]
"""An event is `reused` if an erased one had its id, with other content."""
TAKEN = ("new", "reused")


def check_name(what: str, name: object) -> str:
    if not isinstance(name, str) or not _NAME.fullmatch(name) or name.isspace():
        raise InvalidInput(f"{what} must be text of 1 to 256 characters with no control codes, not {name!r:.60}")
    return name


def fingerprint(*parts: str | bytes, size: int = 8) -> bytes:
    """A hash of names. Names hold no NUL, so no two lists of them join to the same text."""
    if len(parts) == 1 and isinstance(parts[0], str):
        return blake2b(parts[0].encode(), digest_size=size).digest()
    joined = b"\0".join([part.encode() if isinstance(part, str) else part for part in parts])
    return blake2b(joined, digest_size=size).digest()


def digest(kind: str, data: Any, meta: dict[str, Any] | None = None) -> bytes:
    """Tells a repeat of an id from a conflict. The order of keys does not count."""
    return fingerprint(kind, codec.pack(data, meta, sort=True), size=4)


class Scope(Struct, frozen=True, array_like=True):
    tenant: str
    name: str


class Source(Struct, frozen=True, order=True):
    """Names one event."""

    session: str
    id: str


class Event(Struct, dict=True):
    """One thing that happened. `time` is its own time and `logged` is when it was appended, both in microseconds."""

    id: str
    kind: str
    data: Any
    session: str = SCOPE_SESSION
    time: int = 0
    logged: int = 0
    position: int = 0
    seq: int = 0
    size: int = 0
    checksum: int = 0
    """Of its payload as it was given."""
    hidden: str = ""
    """A hash of the words that were masked in it, by which two secrets that mask alike are told apart."""
    meta: dict[str, Any] = {}

    @property
    def at(self) -> datetime:
        return moment(self.time)

    @property
    def postdated(self) -> bool:
        """It claims to have happened after it was logged, so its time says nothing of what came before what."""
        return self.time > self.logged + SKEW

    @property
    def source(self) -> Source:
        return Source(self.session, self.id)

    @cached_property
    def message(self) -> messages.Message:
        """What the event says, whichever provider's form it is in."""
        if self.kind == MESSAGE:
            return messages.parse(self.data)
        if self.kind.startswith(INTERNAL):
            return messages.Message("")
        return messages.Message("record", messages.flatten(self.data), name=self.kind)

    @cached_property
    def tokens(self) -> int:
        return 0 if self.kind.startswith(INTERNAL) else messages.cost(self.data)


class Record(Struct, array_like=True):
    """An event with its payload still packed, as the archive holds it."""

    id: str
    kind: str
    payload: bytes
    time: int
    logged: int
    session: str = SCOPE_SESSION
    position: int = 0
    seq: int = 0

    def open(self, *, readable: bool = False) -> Event:
        data, meta = (codec.readable if readable else codec.unpack_with_meta)(self.payload)
        place = (self.session, self.time, self.logged, self.position, self.seq)
        size, checksum = len(self.payload), zlib.crc32(self.payload)
        return Event(self.id, self.kind, data, *place, size=size, checksum=checksum, meta=meta)
