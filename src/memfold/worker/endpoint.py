"""What a worker serves on `metrics_port`: its metrics, and the checks that a container's runtime makes."""

import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client import CollectorRegistry, make_wsgi_app
from prometheus_client.exposition import ThreadingWSGIServer

from memfold.engine.errors import MemfoldError, StoreError
from memfold.engine.redis.connection import Connection, command
from memfold.engine.redis.keys import ShardKeys
from memfold.engine.runtime.process import Worker
from memfold.worker.metrics import Gauges

_STUCK = 120
"""In seconds. Every wait in a round of leases has a timeout, and together they are far shorter."""
_PROBE_TIMEOUT = 2
"""In seconds. Whoever checks readiness waits for less time than the worker's own connection does."""


def unhealthy(worker: Worker) -> str | None:
    """Only what a restart would mend. An outage of Redis or Postgres is waited out."""
    tried = [worker.sharing.turned] if worker.sharing else [each.tried for each in worker.listeners.values()]
    if tried and time.monotonic() - min(tried) > _STUCK + worker.settings.lease:
        return "the worker has stopped renewing its leases"
    return None


def unready(worker: Worker, redis: Connection) -> str | None:
    """A worker is ready once it could take over from another. It need not own a shard: there may be too few."""
    if worker.stopping.is_set() or not worker.started:
        return "the worker is stopping" if worker.stopping.is_set() else "the worker is starting"
    if worker.sharing and (trouble := worker.sharing.trouble):
        return trouble
    shards = worker.shards
    try:
        # A write that changes nothing. A master that was demoted still answers PING.
        redis.run(command("DEL", f"{ShardKeys(shards[0].number if shards else 0).state}:probe"))
    except MemfoldError as error:
        return str(error)
    for owned in shards:
        if time.monotonic() - owned.lease.renewed > worker.settings.lease:
            return f"the worker's lease on shard {owned.number} has run out in Redis"
    return unhealthy(worker)


class _Quiet(WSGIRequestHandler):
    def log_message(self, format: str, *arguments: Any) -> None:
        """The worker's log is JSON lines."""


@contextmanager
def served(worker: Worker, registry: CollectorRegistry) -> Iterator[None]:
    host, port = worker.settings.metrics_host, worker.settings.metrics_port
    if port is None:
        yield
        return
    registry.register(Gauges(worker))
    metrics, probe = make_wsgi_app(registry), Connection(worker.settings.store, _PROBE_TIMEOUT)
    checks = {"/healthz": partial(unhealthy, worker), "/readyz": partial(unready, worker, probe)}

    def application(environment: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        if not (check := checks.get(environment["PATH_INFO"])):
            return metrics(environment, start_response)  # type: ignore[no-any-return]
        problem = check()
        start_response("503 Service Unavailable" if problem else "200 OK", [("Content-Type", "text/plain")])
        return [f"{problem or 'ok'}\n".encode()]

    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE)[0]
        kind = type("Server", (ThreadingWSGIServer,), {"address_family": family})
        server: ThreadingWSGIServer = make_server(str(address[0]), port, application, kind, _Quiet)
    except OSError as error:
        raise StoreError(f"cannot serve metrics on {host}:{port}: {error.strerror}; change metrics_port") from None
    threading.Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield
    finally:
        probe.close()
        server.shutdown()
        server.server_close()
