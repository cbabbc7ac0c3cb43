"""Copying archives while their worker runs. The copy is itself a store's folder."""

import shutil
import sqlite3
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from memfold.engine import private
from memfold.engine.errors import InvalidInput, StoreError

ARCHIVE = "archive.db"


def copy(shards: Iterable[Path], target: Path) -> dict[str, int]:
    return write({shard.name: partial(copy_file, shard / ARCHIVE) for shard in shards}, target)


def write(shards: Mapping[str, Callable[[Path], None]], target: Path) -> dict[str, int]:
    """`shards` writes the file for each folder's name. `target` appears only once it is complete and checked.

    Returns what it holds.
    """
    totals = {"shards": 0, "events": 0, "bytes": 0}
    try:
        if target.exists() and (not target.is_dir() or any(target.iterdir())):
            raise InvalidInput(f"{target} exists and is not an empty folder; a backup never overwrites")
        target.parent.mkdir(parents=True, exist_ok=True)
        unfinished = Path(tempfile.mkdtemp(prefix=f".{target.name}.", dir=target.parent))
        try:
            for name, make in shards.items():
                (unfinished / name).mkdir(mode=0o700)
                make(file := unfinished / name / ARCHIVE)
                private.restrict(file)
                totals["events"] += finish(file, name)
                totals["bytes"] += file.stat().st_size
                totals["shards"] += 1
            unfinished.rename(target)
        finally:
            shutil.rmtree(unfinished, ignore_errors=True)
    except (OSError, sqlite3.Error) as error:
        raise StoreError(f"cannot write the backup {target}: {error}") from None
    return totals


def copy_file(source: Path, file: Path) -> None:
    with closing(sqlite3.connect(f"{source.resolve().as_uri()}?mode=rw", uri=True)) as db:
        db.execute("VACUUM INTO ?", (str(file),))  # One transaction, and no deleted byte comes along.


def finish(file: Path, source: object) -> int:
    """Check a copy, and return how many events it has."""
    with closing(sqlite3.connect(file)) as db:
        with db:  # A rebuild that is under way is not part of it. This commit also syncs the file.
            db.execute("REPLACE INTO _meta VALUES ('aside', '{}'), ('remnants', 'null')")
        if (verdict := db.execute("PRAGMA quick_check").fetchone()[0]) != "ok":
            raise StoreError(f"the archive of {source} is damaged: {verdict}")
        return int(db.execute("SELECT total(events) FROM sessions").fetchone()[0])


def shard_count(folder: Path) -> int | None:
    """How many shards the store has to which a shard's folder belongs, if it has an archive that says so."""
    if not (folder / ARCHIVE).exists():
        return None
    with suppress(sqlite3.Error), closing(sqlite3.connect(folder / ARCHIVE)) as db:
        for (count,) in db.execute("SELECT value FROM _meta WHERE key = 'shards'"):
            return int(count)
    return None
