"""Telling an error that an event caused, which parks the event, from one that will pass, which is waited out."""

import sqlite3
from contextlib import suppress

import structlog

from memfold.engine.errors import ArchiveUnavailable, BacklogFull, MemfoldError, StoreError, Unavailable

# These come from a statement or its values. Any other code is the machine's fault.
_STATEMENT_CODES = (
    sqlite3.SQLITE_ERROR,
    sqlite3.SQLITE_CONSTRAINT,
    sqlite3.SQLITE_MISMATCH,
    sqlite3.SQLITE_TOOBIG,
)


def of_machine(error: Exception) -> bool:
    """Memory ran out, SQLite could not use its file, or Postgres is away."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    return isinstance(error, MemoryError | ArchiveUnavailable) or (code != 0 and code not in _STATEMENT_CODES)


def of_surroundings(error: Exception) -> bool:
    """The fault of the machine, its files or Redis. Parking an event for it would drop a sound one."""
    return of_machine(error) or isinstance(error, OSError | Unavailable | BacklogFull | StoreError)


def warn(event: str, **fields: object) -> None:
    with suppress(OSError):  # The log may be on the disk that is full.
        structlog.get_logger().warning(event, **fields)


def describe(error: Exception) -> str:
    """For logs and incidents. Other errors' texts may quote a payload."""
    safe = isinstance(error, MemfoldError | sqlite3.OperationalError | OSError)
    frame = error.__traceback__
    while frame and frame.tb_next:
        frame = frame.tb_next
    where = f" in {frame.tb_frame.f_code.co_name}, line {frame.tb_lineno}" if frame else ""
    return str(error) if safe else type(error).__name__ + where
