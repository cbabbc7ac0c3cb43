"""Looking into a folder's archives without opening them as a worker does. Hooks call this, so it imports little."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path


def has_events(store: Path, scope: str) -> bool:
    for archive in store.glob("*/archive.db"):
        with closing(sqlite3.connect(f"{archive.as_uri()}?mode=ro", uri=True)) as db, suppress(sqlite3.Error):
            if db.execute("SELECT 1 FROM scopes WHERE name = ? AND head", (scope,)).fetchone():
                return True
    return False
