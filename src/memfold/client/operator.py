"""What the commands do to a store beyond the public API."""

import asyncio
from collections.abc import Iterator
from datetime import tzinfo
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from memfold.client import doctor, everywhere, watching
from memfold.client.memory import AsyncMemory, Memory, Session
from memfold.client.scope import ScopeOperations
from memfold.client.session import SessionOperations
from memfold.client.store import LONG
from memfold.engine import codec, secrets
from memfold.engine.archive.erasure import TranscriptRow
from memfold.engine.events import MESSAGE, SCOPE_SESSION, Event, Record, Source, digest
from memfold.engine.question import Question, Reply
from memfold.engine.redis.connection import Op
from memfold.engine.redis.log import Draft, Receipt, accept
from memfold.engine.tokens import Counter
from memfold.projections import questions
from memfold.projections.context.assembly import Replay
from memfold.projections.reading.statement import WITHDRAW, WITHDRAWN

M = TypeVar("M", Memory, AsyncMemory)

_ADAPTER_BUFFER = 300
"""In seconds."""


class Operator:
    """It uses the connection of an open `Memory`, and has nothing of its own to close."""

    def __init__(self, memory: Memory) -> None:
        self._store, self._scope, self._connection = memory._store, memory._operations, memory._connection

    @property
    def url(self) -> str:
        return self._store.url

    @property
    def embedded(self) -> bool:
        return self._store.embedded is not None

    @property
    def own(self) -> bool:
        """Whether the store is the user's own, with a scope for each project."""
        return self._store.own

    @property
    def zone(self) -> tzinfo:
        return self._store.zone

    @property
    def new_folder(self) -> Path | None:
        """The folder of an embedded store that was made just now."""
        embedded = self._store.embedded
        return embedded.folder if embedded and embedded.new else None

    def status(self) -> dict[str, Any]:
        return self._connection.run(self._store.status())

    def examine(self) -> Iterator[doctor.Finding]:
        return doctor.examine(self._store, self._connection)

    def ask(self, question: Question[Reply], *, patient: bool = True) -> Reply:
        """Ask the worker about the memory's scope."""
        return self._connection.run(self._scope.ask(question, LONG if patient else None))

    def ask_shards(self, question: Question[Reply], among: list[int] | None = None) -> dict[int, Reply]:
        """The answer of each shard's worker, by the shard's number."""
        return self._connection.run(self._store.ask_all(question, among=among))

    def masked(self, text: str) -> str:
        """Less its secrets and private text, by this client's settings."""
        return secrets.masker(self._store.settings).text(text)

    def judge(self, session: str, drafts: list[Draft]) -> list[str]:
        """Whether the archive would take each draft."""
        return self._connection.run(SessionOperations(self._scope, session).judge(drafts))

    def erased_rows(self, session: str, rows: list[TranscriptRow], by_hook: bool) -> list[bool]:
        """Whether an erasure covers each of these rows of a coding agent's transcript."""
        return self.ask(questions.ErasedRows(session, rows, by_hook))

    def read(self, session: str, last: int | None = None, start: int = 0) -> list[Event]:
        """A session's events of every kind: all, from its `last` few messages and records on, or from `start` on."""
        return self._connection.run(SessionOperations(self._scope, session).read(lambda _: True, last, start))

    def write(self, session: str, drafts: list[Draft]) -> list[Receipt]:
        """Log events of any kind, the engine's own too."""
        return self._connection.run(SessionOperations(self._scope, session).write(drafts))


def buffered(memory: M) -> M:
    """The same memory for an adapter, which rides out an outage unless the memory was given a `buffer` of its own."""
    unset = memory._operations.buffer is None
    return memory._like(memory.tenant, memory.scope, _ADAPTER_BUFFER) if unset else memory


def write_missing(session: Session, drafts: list[Draft]) -> bool:
    """Log those whose ids the session lacks, of any kind. Returns whether that was all of them."""
    return bool(session._run(session._operations.write_missing(drafts)))


def written_here(memory: Memory | AsyncMemory, session: str) -> list[Event]:
    """What this process lately wrote to a session, which is all that it can know of its end in an outage."""
    batches = (each.batch for each in memory._store.outbox.written(memory._operations.scope))
    entries = (pair for batch in batches if batch.session == session for pair in batch.events)
    first: dict[str, Record] = {}
    for entry, body in entries:
        first.setdefault(entry.id, Record(entry.id, entry.kind, body or entry.payload, 0, 0, session))
    return [record.open() for record in first.values()]


def is_logged_as(memory: Memory | AsyncMemory, message: Any, event: Event) -> bool:
    """Whether the event holds what logging the message would store."""
    return digest(MESSAGE, accept(Draft(MESSAGE, message), memory._store.settings)[0]) == digest(event.kind, event.data)


def token_counter(memory: Memory | AsyncMemory) -> Counter:
    """The one that its contexts are counted with."""
    return memory._store.count


def in_project(memory: Memory | AsyncMemory) -> bool:
    """Whether it is a project's in the user's own store, to which what holds everywhere applies."""
    return everywhere.applies(memory._operations)


def whole_briefing(memory: Memory | AsyncMemory, budget: int, task: str | None) -> Any:
    """`memory.briefing`, with what holds everywhere. Await it with an `AsyncMemory`."""
    return memory._run(everywhere.briefing(memory._operations, budget, task))


def masked_event(memory: Memory | AsyncMemory, source: Source) -> Any:
    """`memory.event`, for a model to read: its secrets are masked as in the views. Await it with an `AsyncMemory`."""
    return memory._run(_masked_event(memory._operations, source))


def _masked_event(of: ScopeOperations, source: Source) -> Op[Event]:
    event, own = (yield from of.event(source)), of.store.settings.policy
    patterns = yield from of.ask(questions.RedactPatterns())
    masker = secrets.masker(replace(own, redact_patterns=tuple(dict.fromkeys((*patterns, *own.redact_patterns)))))
    data, meta = (masker.data(each, codec.pack(each)) for each in (event.data, event.meta))
    return replace(event, data=data, meta=meta)


def store_name(memory: AsyncMemory) -> str:
    """Its folder, or its URL without a password."""
    return memory._store.name


async def health(memory: AsyncMemory) -> watching.Health:
    return await memory._connection.run(watching.health(memory._operations))


async def reachable_scopes(memory: AsyncMemory) -> tuple[list[str], list[int]]:
    """The tenant's scopes as far as they can be known, and the shards whose workers did not answer."""
    store, run = memory._store, memory._connection.run
    numbers = range(await run(store.shards()))
    found = await asyncio.gather(*(run(watching.scopes(store, number, memory.tenant)) for number in numbers))
    silent = [number for number, (_, answered) in enumerate(found) if not answered]
    return sorted(name for names, _ in found for name in names), silent


async def report_usage(memory: AsyncMemory) -> None:
    """Send the counts of contexts now, and not with a later one."""
    await memory._connection.run(memory._operations.usage.report())


async def judge(memory: AsyncMemory, session: str, drafts: list[Draft]) -> list[str]:
    """`Operator.judge`, awaited."""
    return await memory._connection.run(SessionOperations(memory._operations, session).judge(drafts))


async def ask(memory: AsyncMemory, question: Question[Reply]) -> Reply:
    """`Operator.ask`, awaited, and with the usual timeout."""
    return await memory._connection.run(memory._operations.ask(question))


async def strike(memory: AsyncMemory, line: str, task: str | None) -> None:
    """End a line of the briefing that is no fact, as a withdrawal ends one that is."""
    said = {"text": WITHDRAWN, "ends": await ask(memory, questions.Strikable(line, task))}
    await memory._connection.run(memory._operations.write(SCOPE_SESSION, [Draft(WITHDRAW, said)]))


async def replay(memory: AsyncMemory, session: str, event: str, budget: int | None) -> Replay:
    return await memory._connection.run(SessionOperations(memory._operations, session).replay(event, budget))
