"""The folder of a worker whose archive is in Postgres. An earlier run's views may hold what has been erased since."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from memfold.engine import private
from memfold.engine.archive import sqlite
from memfold.engine.errors import StoreError

_VIEWS = "cache-*-shard-*"
_TEMPORARY = "memfold-worker-"


def new_folder(data: Path, number: int) -> Path:
    """One for each time that the shard is taken, so that a thread left over from the last time reaches no new file."""
    return data / f"cache-{time.time_ns():x}-shard-{number:02}"


@contextmanager
def emptied(data: Path) -> Iterator[None]:
    """Lock the folder, and delete every view in it."""
    if any(data.glob(f"shard-*/{sqlite.FILE}")):
        raise StoreError(
            f"{data} holds an archive, and with one in Postgres a worker's folder is only a cache. "
            "Give the worker an empty folder; `memfold restore` moves an archive into Postgres"
        )
    try:
        lock = private.file_lock(data / ".cache.lock").acquire(timeout=0)
    except filelock.Timeout:
        raise StoreError(f"another worker keeps its cache in {data}; give each a folder of its own") from None
    with lock:
        for folder in data.glob(_VIEWS):
            shutil.rmtree(folder)
        yield


@contextmanager
def temporary() -> Iterator[Path]:
    """A folder for one run. Those of this user's workers that were killed are deleted first."""
    for data in {folder.parent for folder in Path(tempfile.gettempdir()).glob(f"{_TEMPORARY}*/{_VIEWS}")}:
        with suppress(StoreError, OSError):
            if data.lstat().st_uid == os.getuid():
                with emptied(data):
                    shutil.rmtree(data)
    with tempfile.TemporaryDirectory(prefix=_TEMPORARY, ignore_cleanup_errors=True) as name:
        yield Path(name)
