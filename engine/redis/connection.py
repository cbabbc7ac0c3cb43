"""Running operations against Redis.

An operation is a generator that yields commands and is sent their replies. It does no I/O itself, so the blocking
and the asyncio client share every one of them. A command that fails raises inside it: redis-py's `ResponseError` if
Redis refused that command, and `RedisUnavailable` in an outage.
"""

import asyncio
import os
import re
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

import hiredis
import redis
import redis.asyncio
from redis import exceptions
from redis.backoff import NoBackoff

from memfold.engine.errors import BacklogFull, InvalidInput, MemfoldError, RedisUnavailable, StoreError, Unavailable
from memfold.engine.redis import sentinel
from memfold.engine.redis.lua import Script

T = TypeVar("T")
Op = Generator[tuple[Any, ...], Any, T]

SCHEMES = ("redis://", "rediss://", "unix://", *sentinel.SCHEMES)
BLOCK = 0.25
"""The longest that one command blocks, in seconds."""

_FAULTS = (exceptions.RedisError, exceptions.RedisClusterException, OSError)
_RESHAPING = (exceptions.ClusterError, exceptions.TryAgainError, exceptions.SlotNotCoveredError)
_REFUSED = (exceptions.AuthenticationError, exceptions.NoPermissionError)
_NO_MASTER = (redis.sentinel.MasterNotFoundError, redis.asyncio.sentinel.MasterNotFoundError)
_ATTEMPTS = 3
_ASK_SENTINEL = 0.5
"""In seconds: how soon a busy client asks again who is master."""
_NEEDS = "memfold needs Redis 7.0 or later, or Valkey"
_CLOSED = "this memory is closed"


def script(code: Script, keys: Sequence[Any], *arguments: Any) -> Op[Any]:
    try:
        return (yield ("EVALSHA", code.sha, len(keys), *keys, *arguments))
    except exceptions.NoScriptError:
        return (yield ("EVAL", code.source, len(keys), *keys, *arguments))


def command(*words: Any) -> Op[Any]:
    return (yield words)


def without_password(url: str) -> str:
    url = re.sub(r"(?i)([?&]\w*password=)[^&]*", r"\1***", url)
    return re.sub(r"(?s)\A((?>.*?://)(?:[^:/]*:)?).*@", r"\1***@", url)


def _demoted(error: Exception) -> bool:
    """Whether the server is a replica. A master that a failover demotes keeps its connections, and refuses writes."""
    unblocked = isinstance(error, exceptions.ResponseError) and "instance state changed" in str(error)
    return unblocked or isinstance(error, exceptions.ReadOnlyError | exceptions.MasterDownError)


class _Link:
    """What the two clients share. The server is looked at on first use, which also tells a Cluster from one node."""

    client: Any

    def __init__(self, url: str, timeout: float) -> None:
        self.url, self.timeout, self.name = url, timeout, without_password(url)
        self.checked = self.cluster = self.closed = False
        self.nodes: list[tuple[str, int]] = []
        """Of a Cluster, besides the one in the URL."""
        self.revive: Callable[[], object] = lambda: None
        """Called before a command is sent again. The embedded store restarts its server here."""
        self.guard: Callable[[tuple[Any, ...]], None] = lambda words: None
        """Called before a command is sent. The embedded store raises here if its folder has gone."""
        self.through_sentinel = url.lower().startswith(sentinel.SCHEMES)
        self._ask_sentinel_at = 0.0
        if self.through_sentinel:
            return
        try:
            parts = urlsplit(url)
            # A password such as 123/x would be read as a port and a path, and show in errors.
            valid = not (parts.port is not None and "@" in parts.path + parts.query.partition("=")[0] + parts.fragment)
        except ValueError:
            valid = False
        if not valid:
            raise InvalidInput(f"{self.name} is not a Redis URL; percent-encode / ? # in a password")

    def _connect(self, module: Any) -> Any:
        options = {
            "socket_timeout": max(self.timeout, 2 * BLOCK),
            "socket_connect_timeout": self.timeout,
            "legacy_responses": False,
            "retry": module.retry.Retry(NoBackoff(), 0),
            "max_connections": 1000,
        }
        if self.cluster:
            # A master that is down takes only its own shards with it.
            nodes = [module.cluster.ClusterNode(*node) for node in self.nodes]
            return module.RedisCluster.from_url(self.url, startup_nodes=nodes, require_full_coverage=False, **options)
        try:
            if self.through_sentinel:
                client = sentinel.client(module, self.url, options)
            else:
                pool = module.BlockingConnectionPool.from_url(self.url, timeout=self.timeout, **options)
                client = module.Redis.from_pool(pool)
            pool = client.connection_pool
            pool.connection_class(**pool.connection_kwargs)  # An unknown option fails only here.
        except (ValueError, TypeError, exceptions.DataError):
            kind = f"like {sentinel.FORM}" if self.through_sentinel else "a Redis URL"
            raise InvalidInput(f"{self.name} is not {kind}, or has an option that redis-py does not know") from None
        return client

    def another(self) -> "Connection":
        """A blocking connection to the same Redis. It finds a Cluster though the node in the URL has since gone."""
        other = Connection(self.url, self.timeout)
        other.guard, other.revive = self.guard, self.revive
        if self.checked and self.cluster:
            other.cluster, other.nodes = True, [(node.host, node.port) for node in self.client.get_nodes()]
        return other

    def _inspect(self, hello: dict[bytes, Any]) -> None:
        """HELLO, unlike INFO, is open to every ACL user."""
        version = hello[b"version"].decode()
        if int(version.partition(".")[0]) < 7:
            raise StoreError(f"{self.name} runs Redis {version}; {_NEEDS}")
        if hello[b"mode"] == b"sentinel":
            raise StoreError(f"{self.name} is a Sentinel; give a URL like {sentinel.FORM}")
        self.cluster = hello[b"mode"] == b"cluster"

    def _passing(self, error: Exception, attempt: int, started: float) -> bool:
        """Whether to send a command again. That is always safe: each one is idempotent."""
        if self.closed or isinstance(error, _REFUSED) or time.monotonic() - started > self.timeout / 2:
            return False
        if isinstance(error, exceptions.ConnectionError):
            return attempt < _ATTEMPTS or self.through_sentinel
        return isinstance(error, _RESHAPING) or _demoted(error)

    def _must_reconnect(self, error: Exception) -> bool:
        """Whether only new connections can reach the master. Cluster and Sentinel clients find it by themselves."""
        return _demoted(error) and not (self.cluster or self.through_sentinel or self.closed)

    def _time_to_ask_sentinel(self) -> bool:
        """Sentinel demotes a former master only seconds after a failover. Until then it takes writes that are lost."""
        return self.through_sentinel and time.monotonic() >= self._ask_sentinel_at

    @contextmanager
    def _asking_sentinel(self) -> Iterator[None]:
        """One caller asks at a time. Sentinels that are slow or silent take at most a third of its time."""
        started = time.monotonic()
        self._ask_sentinel_at = started + self.timeout
        try:
            with suppress(*_FAULTS):
                yield
        finally:
            now = time.monotonic()
            self._ask_sentinel_at = now + max(_ASK_SENTINEL, 2 * (now - started))

    def _for_operation(self, error: Exception) -> Exception:
        refusal = isinstance(error, exceptions.ResponseError) and not isinstance(error, _RESHAPING)
        return error if refusal and self.checked and not _demoted(error) else self._explain(error)

    def _explain(self, error: Exception) -> MemfoldError:
        text = str(error).partition(", with args")[0]  # What follows may be a payload or a password.
        if isinstance(error, _REFUSED):
            return StoreError(f"{self.name} refused the user or password: {text}")
        if re.match(r"unknown command .hello", text, re.IGNORECASE):
            return StoreError(f"{self.name} runs a Redis older than 6; {_NEEDS}")
        if isinstance(error, exceptions.OutOfMemoryError):
            return BacklogFull(f"{self.name} is at maxmemory. Nothing was written; try again, or give it more memory")
        if isinstance(error, _NO_MASTER):  # Its text may quote the Sentinels' password.
            text = "no Sentinel names a master that is up. If this lasts, check the name and sentinel_password"
        elif _demoted(error):
            text = "it is a replica, as after a failover. The address must lead to the master"
        elif unreachable := re.match(r"Error -?\d+ connecting to \S+ (.+?)\.?$", text):
            text = f"nothing answers there ({unreachable[1]}). Check that it is running, and its address"
        return RedisUnavailable(f"Redis at {self.name} failed: {text}")


def _evaluate(pool: Any, spare: list[Any], words: tuple[Any, ...]) -> Any:
    """`execute_command` less its layers, which add nothing to a script's call but a fifth of an append's time."""
    try:
        connection = spare.pop()
    except IndexError:
        connection = pool.get_connection()
    try:
        connection.send_packed_command([hiredis.pack_command(words)])
        return connection.read_response()
    except exceptions.ResponseError:
        raise
    except BaseException:
        connection.disconnect()  # A reply may be on its way, and the next caller must not get it.
        raise
    finally:
        (pool.release if spare else spare.append)(connection)


class Connection(_Link):
    def __init__(self, url: str, timeout: float) -> None:
        super().__init__(url, timeout)
        self.client = self._connect(redis)
        self._spare: dict[int, list[Any]] = {}
        """One connection stays out of the pool for each process, since the pool checks it at each use."""

    def run(self, op: Op[T]) -> T:
        if self.closed:
            raise Unavailable(_CLOSED)
        try:
            words = next(op)
            while True:
                try:
                    if not self.checked:
                        self._check()
                    reply = self._send(words)
                except _FAULTS as error:
                    failure = self._for_operation(error)
                else:
                    words = op.send(reply)
                    continue
                words = op.throw(failure)  # Outside the handler, so that it does not carry redis-py's error along.
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        except _FAULTS as error:
            raise self._explain(error) from None

    def _check(self) -> None:
        if not self.cluster:
            self._inspect(self._send(("HELLO",)))
        if self.cluster:
            single, self.client = self.client, self._connect(redis)
            single.close()
        self.checked = True

    def _send(self, words: tuple[Any, ...]) -> Any:
        started, attempt = time.monotonic(), 0
        while True:
            self.guard(words)
            spares, client = self._spare, self.client
            if self._time_to_ask_sentinel():
                with self._asking_sentinel():
                    client.connection_pool.get_master_address()  # It drops the connections to a former master.
            try:
                if words[0] == "EVALSHA" and not (self.cluster or self.through_sentinel):
                    return _evaluate(client.connection_pool, spares.setdefault(os.getpid(), []), words)
                return client.execute_command(*words)
            except _FAULTS as error:
                if self._must_reconnect(error) and client is self.client:
                    # Other threads may be using the former client. It closes itself once the last has let go of it.
                    self.client, self._spare = self._connect(redis), {}
                if not self._passing(error, attempt := attempt + 1, started):
                    raise
                time.sleep(0.02 * min(attempt, 5))
                self.revive()

    def close(self) -> None:
        self.closed = True
        self.client.close()
        for each in sentinel.sentinels(self.client) if self.through_sentinel else ():
            each.close()


class AsyncConnection(_Link):
    def __init__(self, url: str, timeout: float) -> None:
        super().__init__(url, timeout)
        self.client = self._connect(redis.asyncio)
        self._home: object = None

    async def run(self, op: Op[T]) -> T:
        if self.closed:
            raise Unavailable(_CLOSED)
        if self._home != (home := (os.getpid(), asyncio.get_running_loop())):
            # Sockets belong to one process and one event loop.
            self._home, self.client = home, self._connect(redis.asyncio)
        try:
            words = next(op)
            while True:
                try:
                    if not self.checked:
                        await self._check()
                    reply = await self._send(words)
                except _FAULTS as error:
                    failure = self._for_operation(error)
                else:
                    words = op.send(reply)
                    continue
                words = op.throw(failure)
        except StopIteration as done:
            return done.value  # type: ignore[no-any-return]
        except _FAULTS as error:
            raise self._explain(error) from None

    async def _check(self) -> None:
        hello = await self._send(("HELLO",))
        if not self.checked:  # Another task may have got here first.
            self._inspect(hello)
            self.checked = True
            if self.cluster:
                single, self.client = self.client, self._connect(redis.asyncio)
                await single.connection_pool.disconnect(inuse_connections=False)

    async def _send(self, words: tuple[Any, ...]) -> Any:
        started, attempt = time.monotonic(), 0
        while True:
            self.guard(words)
            client = self.client
            if self._time_to_ask_sentinel():
                with self._asking_sentinel():
                    await client.connection_pool.get_master_address()
            try:
                return await client.execute_command(*words)
            except _FAULTS as error:
                if self._must_reconnect(error):
                    if client is self.client:
                        self.client = self._connect(redis.asyncio)
                    await client.connection_pool.disconnect(inuse_connections=False)
                if not self._passing(error, attempt := attempt + 1, started):
                    raise
                await asyncio.sleep(0.02 * min(attempt, 5))
                await asyncio.to_thread(self.revive)

    async def close(self) -> None:
        self.closed = True
        if self._home == (os.getpid(), asyncio.get_running_loop()):
            await self.client.aclose()
            for each in sentinel.sentinels(self.client) if self.through_sentinel else ():
                await each.aclose()
