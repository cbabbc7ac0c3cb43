"""Files and folders that only their owner can open, whatever the umask is."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

if TYPE_CHECKING:
    import filelock

FILE_MODE, FOLDER_MODE = 0o600, 0o700
UMASK = 0o077


def restrict(path: Path) -> None:
    """Take away what the group and others may do with a file or folder. A device or a pipe is left as it is."""
    with suppress(OSError):  # It has just been deleted, it is another user's, or its file system has no modes.
        mode = path.stat().st_mode
        if mode & UMASK and (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
            path.chmod(stat.S_IMODE(mode) & ~UMASK)


def own_folder(path: Path) -> None:
    """Make a folder that holds only memfold's files. If it is there already, it and all in it become private."""
    if not path.parent.exists():
        own_folder(path.parent)
    path.mkdir(mode=FOLDER_MODE, exist_ok=True)
    restrict(path)
    for parent, folders, files in os.walk(path):
        for name in (*folders, *files):
            if not (inside := Path(parent, name)).is_symlink():
                restrict(inside)


def open_file(path: Path, mode: str, **options: Any) -> IO[Any]:
    """`open` for writing. A file that was there becomes private too."""
    restrict(path)
    return open(path, mode, opener=lambda name, flags: os.open(name, flags, FILE_MODE), **options)


def file_lock(path: Path, timeout: float = -1) -> "filelock.BaseFileLock":
    """A lock on a private file. With the default `timeout` it waits for ever."""
    import filelock  # Hooks load this module, and take no such lock.

    restrict(path)
    return filelock.FileLock(path, timeout, FILE_MODE)
