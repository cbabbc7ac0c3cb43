"""Which scope each repository has in the user's store: a table from the marks of repositories to scopes.

It is a file in the store's folder. Machines that share a Redis share one table there, and the file is a copy of it.
"""

import fcntl
import json
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from hashlib import blake2b
from pathlib import Path
from typing import Any

Register = dict[str, str]

_KEY = "memfold:projects"
_TIMEOUT = 2


@contextmanager
def opened(store: Path, url: str) -> Iterator[Register]:
    """One process has it at a time, and what that adds is saved. Where no store is installed, nothing is."""
    if not store.is_dir():
        yield {}
        return
    path = store / (f"projects-{blake2b(url.encode(), digest_size=4).hexdigest()}.json" if url else "projects.json")
    with open(store / "projects.lock", "a", opener=_private) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        saved = json.loads(path.read_bytes()) if path.exists() else {}
        shared = _on_redis(url, _read) if url else None
        register = saved | (shared or {})
        yield register
        if shared is not None and (new := {mark: register[mark] for mark in register.keys() - shared.keys()}):
            _on_redis(url, lambda: _add(new))
        if register != saved and not (url and shared is None):  # In an outage, another machine may know better.
            with suppress(OSError):  # On a full disk the same choice is made again next time.
                with open(draft := path.with_suffix(".new"), "w", opener=_private) as file:
                    json.dump(register, file, indent=0)
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(path)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _read() -> Generator[tuple[Any, ...], Any, Register]:
    return {mark.decode(): scope.decode() for mark, scope in (yield ("HGETALL", _KEY)).items()}


def _add(new: Register) -> Generator[tuple[Any, ...], Any, Register]:
    for mark, scope in new.items():
        yield ("HSETNX", _KEY, mark, scope)
    return new


def _on_redis(url: str, operation: Callable[[], Generator[tuple[Any, ...], Any, Register]]) -> Register | None:
    """None while Redis cannot be reached."""
    from memfold.engine.errors import Unavailable
    from memfold.engine.redis.connection import SCHEMES, Connection

    if not url.lower().startswith(SCHEMES):  # Opening the store names the fault.
        return None
    with suppress(Unavailable), closing(Connection(url, _TIMEOUT)) as connection:
        return connection.run(operation())
    return None
