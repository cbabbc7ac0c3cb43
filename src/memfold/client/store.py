"""What the memories on one connection share, and the operations on a whole store."""

import os
import re
import time
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC
from functools import lru_cache
from pathlib import Path
from typing import Any, cast

from msgspec.structs import astuple

from memfold.client.outbox import Outbox
from memfold.embedded import own_settings
from memfold.embedded.client import Embedded
from memfold.engine import times
from memfold.engine.errors import InvalidInput, Unavailable
from memfold.engine.events import Scope
from memfold.engine.model import savings
from memfold.engine.question import Question, Reply
from memfold.engine.redis import asking, keys, log
from memfold.engine.redis.connection import SCHEMES, AsyncConnection, Connection, Op, without_password
from memfold.engine.redis.log import Batch, Log, Receipt
from memfold.engine.settings import CLIENT_SETTINGS
from memfold.engine.tokens import Counter, estimate, with_flat_media
from memfold.projections import questions
from memfold.projections.context.reader import Reader
from memfold.projections.results import Query

_READERS = 128
_LOGS = 1024
_PAUSE = 0.01
LONG = 3600.0
"""The timeout, in seconds, of work that grows with the size of a shard."""


class Store:
    def __init__(self, place: str | Path | None, count: Counter | None, arguments: dict[str, Any]) -> None:
        arguments = {name: value for name, value in arguments.items() if value is not None}
        self.settings = own_settings.load(arguments | ({} if place is None else {"store": str(place)}))
        self.own = own_settings.is_own(None if place is None else str(place))
        """Whether it is the user's own store, with a scope for each project."""
        self.zone = times.zone(self.settings.timezone) if self.own else UTC
        """In which times are shown, and read if they name none."""
        self.count, self.url = with_flat_media(count or estimate, self.settings.image_tokens), self.settings.store
        self.embedded: Embedded | None = None
        self.written: set[int] = set()
        """The shards that were appended to since the last sync."""
        self._shards = 0
        self._readers: OrderedDict[tuple[Scope, str], Reader] = OrderedDict()
        self._log = lru_cache(_LOGS)(self._open_log)
        self._outbox = Outbox(self, self.settings.timeout)
        if self.url.lower().startswith(SCHEMES):
            if theirs := sorted(arguments.keys() - CLIENT_SETTINGS):
                raise InvalidInput(
                    f"with a Redis URL, {theirs[0]} is a setting of the worker: set MEMFOLD_{theirs[0].upper()} there"
                )
        elif (
            "://" in self.url
            or re.fullmatch(r"[\w.-]+:\d\w*(/\d*)?", self.url)
            or not self.url.strip()
            or "\0" in self.url
        ):
            raise InvalidInput(
                f"{without_password(self.url)!r} is neither a folder nor a redis://, rediss:// or unix:// URL"
            )
        elif self.settings.archive:  # Its worker would take shards from those of the archive's own Redis.
            raise InvalidInput(
                "a store in a folder keeps its own archive: unset the setting archive, or give a Redis URL as the store"
            )

    @property
    def name(self) -> str:
        return str(self.embedded.folder) if self.embedded else without_password(self.url)

    def start(self) -> None:
        """Start the embedded store, if this is one."""
        if not self.url.lower().startswith(SCHEMES):
            self.embedded = Embedded(self.settings)
            self.url = self.embedded.url

    def attach(self, connection: Connection | AsyncConnection) -> None:
        """Let an embedded store refuse the connection's commands, and restart when they fail."""
        self._attached = connection
        if self.embedded:
            connection.guard, connection.revive = self.embedded.guard, self.embedded.revive

    def connect(self) -> Connection:
        """For the outbox's thread."""
        return self._attached.another()

    @property
    def outbox(self) -> Outbox:
        if self._outbox.pid != os.getpid():
            self._outbox = Outbox(self, self.settings.timeout)
            self._readers.clear()  # They count the parent's writes.
        return self._outbox

    def shards(self) -> Op[int]:
        self._shards = self._shards or (yield from log.open_store(self.settings.shards))
        return self._shards

    def likely_shard(self, scope: Scope) -> int:
        """With no word to Redis. Until that has first answered, it is a guess."""
        return keys.shard_of(scope, self._shards or self.settings.shards)

    def append(self, scope: Scope, batch: Batch) -> Op[list[Receipt]]:
        """Sends it now, and notes the shard for the next `sync`."""
        number, opened = self._log((yield from self.shards()), scope, batch.session)
        receipts = yield from opened.append(batch)
        self.written.add(number)
        return receipts

    def _open_log(self, shards: int, scope: Scope, session: str) -> tuple[int, Log]:
        number = keys.shard_of(scope, shards)
        return number, Log(self.settings, keys.ShardKeys(number), scope, session)

    def ping(self, scope: Scope) -> Op[None]:
        """A short wait on the scope's server, which is how an operation sleeps. It raises unless that takes writes."""
        shard = keys.ShardKeys(keys.shard_of(scope, (yield from self.shards())))
        yield ("BLPOP", shard.reply("never"), _PAUSE)

    def drain(self, timeout: float) -> Op[None]:
        """Wait until no scope's events wait in the outbox."""
        for scope in self.outbox.scopes():
            yield from self.outbox.drain(scope, timeout)

    def ask(self, number: int, scope: Scope, question: Question[Reply], timeout: float | None = None) -> Op[Reply]:
        """The question comes after all that this process has appended. A scope with no name stands for every one."""
        yield from self.outbox.drain(scope, self.settings.timeout) if scope.name else self.drain(self.settings.timeout)
        if isinstance(question, Query) and self.embedded and self.embedded.has_unasked_embedder:
            question = cast(Question[Reply], questions.RecallByText(*astuple(question)))
        # An embedded worker that is not there is on its way back.
        patient = isinstance(question, questions.Sync) or self.embedded is not None
        shard = keys.ShardKeys(number)
        try:
            return (yield from asking.ask(shard, scope, question, timeout or self.settings.timeout, patient))
        finally:  # With no answer, it may still have been done.
            self._drop_removed(scope, question)

    def _drop_removed(self, scope: Scope, question: Question[Any]) -> None:
        """A context in an outage is made from this process's copies, which must not bring back what it removed."""
        match question:
            case questions.Retract():
                self._drop_copies(lambda each, session: (each, session) == (scope, question.session))
            case questions.Forget(dry_run=False):
                self._drop_copies(lambda each, _: each == scope)
                for name, reader in list(self._readers.items()):
                    if name[0].tenant == scope.tenant and reader.draws_on(scope.name):
                        self._readers.pop(name, None)
            case questions.EraseTenant(dry_run=False):
                self._drop_copies(lambda each, _: each.tenant == scope.tenant)

    def _drop_copies(self, gone: Callable[[Scope, str], bool]) -> None:
        self.outbox.drop_sent(gone)
        for name in list(self._readers):
            if gone(*name):
                self._readers.pop(name, None)

    def take_reader(self, number: int, scope: Scope, session: str) -> Reader:
        """It leaves the cache while in use, so two threads or tasks never share one."""
        if (cached := self._readers.pop((scope, session), None)) and cached.shard == number:
            return cached
        return Reader(keys.ShardKeys(number), scope, session, self.settings.policy, self.count)

    def keep_reader(self, scope: Scope, session: str, reader: Reader) -> None:
        self._readers[scope, session] = reader
        with suppress(KeyError):
            while len(self._readers) > _READERS:
                self._readers.popitem(last=False)

    def ask_all(
        self, question: Question[Reply], tenant: str = "", among: list[int] | None = None
    ) -> Op[dict[int, Reply]]:
        answers = {}
        numbers = range((yield from self.shards())) if among is None else among
        for number in numbers:
            answers[number] = yield from self.ask(number, Scope(tenant, ""), question, LONG)
        return answers

    def status(self) -> Op[dict[str, Any]]:
        """Redis's side of each shard, and the worker's where one answers."""
        found = []
        for number in range((yield from self.shards())):
            shard = keys.ShardKeys(number)
            owner, backlog = (yield ("GET", shard.owner)), (yield ("HGET", shard.state, "backlog"))
            row = {"shard": number, "worker": owner and owner.decode(), "backlog_bytes": int(backlog or 0)}
            row["unarchived_appends"] = yield ("XLEN", shard.feed)
            oldest = yield ("XRANGE", shard.feed, "-", "+", "COUNT", 1)
            row["backlog_seconds"] = max([0, *(time.time() - int(id.partition(b"-")[0]) / 1000 for id, _ in oldest)])
            row["contexts_today"] = yield from savings.today(number, times.now())
            try:
                row |= (yield from self.ask(number, Scope("", ""), questions.Status())) if owner else {}
            except Unavailable:
                row["worker"] = None
            found.append(row)
        return {"store": self.name, "unowned": [row["shard"] for row in found if not row["worker"]], "shards": found}
