"""What hooks keep between two runs."""

import os
import time
from contextlib import suppress
from pathlib import Path

_LOG_BYTES = 1024 * 1024
_KEPT = 30 * 86_400
"""In seconds. A session that is resumed later than this is briefed anew, and its transcript is read again."""


def folder() -> Path:
    return Path.home() / ".local" / "state" / "memfold"


def made(name: str = "") -> Path:
    """The folder, or one in it. Only its owner can open it."""
    folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder().stat().st_mode & 0o077:  # `engine.private` is too slow for a hook to import.
        folder().chmod(0o700)
    (path := folder() / name).mkdir(parents=True, exist_ok=True)
    return path


def log_path() -> Path:
    return folder() / "hooks.log"


def last_run(client: str) -> Path:
    """Its time of change is when a hook last ran, and its text is the fault of that run, if it had one."""
    return folder() / f"{client}.ran"


def fault(event: str, error: Exception) -> str:
    """Log it, and return its short form."""
    log(f"{event}: {(text := f'{type(error).__name__}: {error}')}")
    return text


def log(text: str) -> None:
    with suppress(OSError):  # The disk may be full, or the home read-only.
        made()
        with log_path().open("a", encoding="utf-8", errors="backslashreplace") as file:
            if file.tell() > _LOG_BYTES:
                file.truncate(0)
            file.write(f"{time.strftime('%Y-%m-%dT%H:%M:%S%z')} {text}\n")


def drop_if_old(path: Path) -> bool:
    with suppress(FileNotFoundError):  # Another hook has dropped it.
        if time.time() - path.stat().st_mtime > _KEPT:
            path.unlink()
            return True
    return False


def replace(path: Path, data: bytes, mode: int = 0o600) -> None:
    """In one step, so that no reader finds half of it."""
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        draft.touch(0o600)
        draft.write_bytes(data)
        draft.chmod(mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
