"""`Memory` and `AsyncMemory`: thin shells that run the operations against Redis."""

import asyncio
import copy
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from memfold.client import validate
from memfold.client.scope import ScopeOperations
from memfold.client.session import SessionOperations, logger
from memfold.client.spans import traced
from memfold.client.store import Store
from memfold.engine.errors import MemfoldError, RedisUnavailable
from memfold.engine.events import check_name
from memfold.engine.redis.connection import AsyncConnection, Connection, Op
from memfold.engine.tokens import Counter

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(operation: Callable[Concatenate[Any, P], Op[T]]) -> Callable[Concatenate[Any, P], T]:
    @wraps(operation)
    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._run(operation(self._operations, *args, **kwargs))  # type: ignore[no-any-return]

    return method


def _awaitable(
    operation: Callable[Concatenate[Any, P], Op[T]],
) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, T]]:
    @wraps(operation)
    async def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run(operation(self._operations, *args, **kwargs))  # type: ignore[no-any-return]

    return method


class _Session:
    def __init__(self, memory: "_Memory", id: str, task: str | None = None, parent: str | None = None) -> None:
        self.id = check_name("a session", id)
        self._operations, self._run = SessionOperations(memory._operations, id, task, parent), memory._run
        self._store = memory._store

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id!r}>"


class Session(_Session):
    """One run of an agent. Get one from `Memory.session`."""

    append = traced(_blocking(SessionOperations.append))
    extend = traced(_blocking(SessionOperations.extend))
    record = _blocking(SessionOperations.record)
    context = traced(_blocking(SessionOperations.context))
    events = _blocking(SessionOperations.events)
    event = _blocking(SessionOperations.event)
    summary = _blocking(SessionOperations.summary)
    pop = _blocking(SessionOperations.pop)
    rewind = _blocking(SessionOperations.rewind)
    clear = _blocking(SessionOperations.clear)
    end = _blocking(SessionOperations.end)


class AsyncSession(_Session):
    """A `Session` whose methods are awaited."""

    append = traced(_awaitable(SessionOperations.append))
    extend = traced(_awaitable(SessionOperations.extend))
    record = _awaitable(SessionOperations.record)
    context = traced(_awaitable(SessionOperations.context))
    events = _awaitable(SessionOperations.events)
    event = _awaitable(SessionOperations.event)
    summary = _awaitable(SessionOperations.summary)
    pop = _awaitable(SessionOperations.pop)
    rewind = _awaitable(SessionOperations.rewind)
    clear = _awaitable(SessionOperations.clear)
    end = _awaitable(SessionOperations.end)


class _Memory:
    _run: Callable[..., Any]

    def __init__(
        self,
        store: str | Path | None = None,
        tenant: str | None = None,
        scope: str | None = None,
        *,
        count_tokens: Counter | None = None,
        buffer: float | None = None,
        **settings: Any,
    ) -> None:
        """`store` is a folder or a Redis URL. `count_tokens` replaces the built-in estimate in contexts.

        `buffer` is the seconds of an outage that appends may wait in this process. Unless it is given, only those of
        the adapters wait. With 0 none does, and the memory does not open while Redis is away.
        """
        self._store = Store(store, count_tokens, {"tenant": tenant, "scope": scope, **settings})
        chosen = self._store.settings
        self._operations = ScopeOperations(self._store, chosen.tenant, chosen.scope, validate.buffer(buffer))
        self._owner = True
        self._store.start()
        self._connect()

    def _connect(self) -> None:
        raise NotImplementedError

    def _opening(self) -> Op[None]:
        try:
            yield from self._store.shards()
        except RedisUnavailable as error:
            if self._operations.buffer == 0:
                raise
            logger.warning("%s. The memory is open, and each call will try again", error)

    def _closing(self) -> Op[None]:
        """Send what only this process has."""
        yield from self._store.drain(self._store.settings.timeout)
        yield from self._operations.usage.report()

    @property
    def tenant(self) -> str:
        return self._operations.scope.tenant

    @property
    def scope(self) -> str:
        return self._operations.scope.name

    def scoped(self, scope: str, tenant: str | None = None) -> Self:
        """Another scope on the same connection. Closing it does nothing."""
        return self._like(self.tenant if tenant is None else tenant, scope, self._operations.buffer)

    def _like(self, tenant: str, scope: str, buffer: float | None) -> Self:
        other = copy.copy(self)
        other._operations = ScopeOperations(self._store, tenant, scope, buffer)
        other._operations.usage, other._owner = self._operations.usage, False
        return other

    def __repr__(self) -> str:
        return f"<{type(self).__name__} tenant={self.tenant!r} scope={self.scope!r}>"


class Memory(_Memory):
    """One scope of a store. It may be shared between threads, and used after a fork."""

    def _connect(self) -> None:
        self._connection = Connection(self._store.url, self._store.settings.timeout)
        self._run = self._connection.run
        self._store.attach(self._connection)
        try:
            self._run(self._opening())
        except BaseException:
            self.close()
            raise

    def session(self, id: str, *, task: str | None = None, parent: str | None = None) -> Session:
        """Sessions with one `task` share its goal, to-dos and findings. One with a `parent` session is a sub-agent's.

        Both are logged, so later calls need not repeat them.
        """
        return Session(self, id, task, parent)

    remember = _blocking(ScopeOperations.remember)
    revise = _blocking(ScopeOperations.revise)
    withdraw = _blocking(ScopeOperations.withdraw)
    briefing = _blocking(ScopeOperations.briefing)
    attempts = _blocking(ScopeOperations.attempts)
    warning = _blocking(ScopeOperations.warning)
    facts = _blocking(ScopeOperations.facts)
    recall = traced(_blocking(ScopeOperations.recall))
    summary = _blocking(ScopeOperations.summary)
    event = _blocking(ScopeOperations.event)
    scan = _blocking(ScopeOperations.scan)
    query = _blocking(ScopeOperations.query)
    forget = _blocking(ScopeOperations.forget)
    sync = _blocking(ScopeOperations.sync)
    retry = _blocking(ScopeOperations.retry)
    set_timezone = _blocking(ScopeOperations.set_timezone)
    sessions = _blocking(ScopeOperations.sessions)
    scopes = _blocking(ScopeOperations.scopes)
    stats = _blocking(ScopeOperations.stats)

    def close(self) -> None:
        """Raises if pending events could not be sent. It is closed all the same."""
        if self._owner:
            with suppress(MemfoldError):
                self._run(self._closing())
            try:
                self._store.outbox.close()
            finally:
                self._connection.close()
                if self._store.embedded:
                    self._store.embedded.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncMemory(_Memory):
    """A `Memory` for asyncio. Making one on a folder blocks while the store starts; nothing else does."""

    def _connect(self) -> None:
        self._connection = AsyncConnection(self._store.url, self._store.settings.timeout)
        self._run = self._connection.run
        self._store.attach(self._connection)

    def session(self, id: str, *, task: str | None = None, parent: str | None = None) -> AsyncSession:
        return AsyncSession(self, id, task, parent)

    remember = _awaitable(ScopeOperations.remember)
    revise = _awaitable(ScopeOperations.revise)
    withdraw = _awaitable(ScopeOperations.withdraw)
    briefing = _awaitable(ScopeOperations.briefing)
    attempts = _awaitable(ScopeOperations.attempts)
    warning = _awaitable(ScopeOperations.warning)
    facts = _awaitable(ScopeOperations.facts)
    recall = traced(_awaitable(ScopeOperations.recall))
    summary = _awaitable(ScopeOperations.summary)
    event = _awaitable(ScopeOperations.event)
    scan = _awaitable(ScopeOperations.scan)
    query = _awaitable(ScopeOperations.query)
    forget = _awaitable(ScopeOperations.forget)
    sync = _awaitable(ScopeOperations.sync)
    retry = _awaitable(ScopeOperations.retry)
    set_timezone = _awaitable(ScopeOperations.set_timezone)
    sessions = _awaitable(ScopeOperations.sessions)
    scopes = _awaitable(ScopeOperations.scopes)
    stats = _awaitable(ScopeOperations.stats)

    async def close(self) -> None:
        if self._owner:
            with suppress(MemfoldError):
                await self._run(self._closing())
            try:
                self._store.outbox.close()
            finally:
                await self._connection.close()
                if self._store.embedded:
                    await asyncio.to_thread(self._store.embedded.close)

    aclose = close

    async def __aenter__(self) -> Self:
        try:
            await self._run(self._opening())
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
