"""Looks for a word in every file of a folder and every key of a Redis, also inside whatever is compressed."""

import shutil
import sqlite3
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import zstandard

CANARY = "zqcanary7731"
_FRAME = b"\x28\xb5\x2f\xfd"


def holds(blob, word=CANARY):
    if word.encode() in blob.lower():
        return True
    at = -1
    while (at := blob.find(_FRAME, at + 1)) >= 0:
        with suppress(zstandard.ZstdError):
            if holds(zstandard.ZstdDecompressor().decompressobj().decompress(blob[at:]), word):
                return True
    return False


def _tables_with(path, word):
    """A blob may span pages, so rows are read too. From a copy, which leaves the file's own log alone."""
    with tempfile.TemporaryDirectory() as folder:
        for file in path.parent.glob(f"{path.name}*"):
            shutil.copy(file, folder)
        with closing(sqlite3.connect(Path(folder) / path.name)) as db:
            return {
                f"{path.name}:{table}"
                for (table,) in db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall()
                for row in db.execute(f'SELECT * FROM "{table}"')
                for value in row
                if holds(value if isinstance(value, bytes) else str(value).encode(), word)
            }


def in_files(folder, word=CANARY):
    """Reading a database's file from the worker's own process drops its locks, which no test here relies on."""
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    found = {str(path.relative_to(folder)) for path in files if holds(path.read_bytes(), word)}
    return found.union(*(_tables_with(path, word) for path in files if path.suffix == ".db"))


def in_redis(client, word=CANARY):
    readers = {
        b"string": lambda key: [client.get(key) or b""],
        b"hash": lambda key: [part for pair in client.hgetall(key).items() for part in pair],
        b"list": lambda key: client.lrange(key, 0, -1),
        b"stream": lambda key: [value for _, fields in client.xrange(key) for value in fields.values()],
        b"none": lambda key: [],
    }
    # A dump also has what was trimmed from a stream and still lies in one of its nodes.
    return {
        key
        for key in client.scan_iter()
        if any(holds(part, word) for part in (key, client.dump(key) or b"", *readers[client.type(key)](key)))
    }
