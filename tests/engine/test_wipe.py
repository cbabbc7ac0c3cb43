"""After `Writer.wipe` no deleted row is in the file, though `secure_delete` alone leaves some."""

import itertools
import random
import re
import shutil
import signal
import subprocess
import sys
from contextlib import closing

import pytest

from memfold.engine.sqlite.database import Database, Writer, files_of
from memfold.engine.sqlite.remnants import Remnants

TABLES = {"plain": "", "clustered": "WITHOUT ROWID"}


class Churn:
    """Random inserts and deletes of rows that can be told apart in a file's bytes."""

    def __init__(self, path):
        self.path, self.rng, self.live, self.made = path, random.Random(0), [], 0

    def open(self):
        db, self.vacuums = Writer(self.path, durable=False), []
        db.conn.set_trace_callback(lambda sql: sql.startswith("VACUUM") and self.vacuums.append(sql))
        with db.transaction():
            for table, kind in TABLES.items():
                db.run(f"CREATE TABLE IF NOT EXISTS {table} (key INTEGER PRIMARY KEY, text TEXT) {kind}")
        return closing(db)

    def write(self, db, commits):
        for _ in range(commits):
            with db.transaction():
                for _ in range(300):
                    self.made += 1
                    table, key = self.rng.choice(list(TABLES)), self.rng.getrandbits(48)
                    text = f"canary{self.made:07}" + "." * self.rng.choice((0, 20, 60, 150))
                    db.run(f"INSERT INTO {table} VALUES (?, ?)", (key, text))
                    self.live.append((table, key, self.made))
                for _ in range(200):
                    table, key, _ = self.live.pop(self.rng.randrange(len(self.live)))
                    db.run(f"DELETE FROM {table} WHERE key = ?", (key,))

    def readable(self):
        """The numbers of the deleted rows that can still be read."""
        data = b"".join(path.read_bytes() for path in files_of(self.path) if path.exists())
        return set(map(int, re.findall(rb"canary(\d{7})", data))) - {number for *_, number in self.live}

    def assert_wiped(self, db):
        assert db.wipe()
        assert self.readable() == set()
        self.assert_sound(db)

    def assert_sound(self, db):
        assert db.value("PRAGMA integrity_check") == "ok"
        rows = [(table, key, int(text[6:13])) for table in TABLES for key, text in db.run(f"SELECT * FROM {table}")]
        assert sorted(rows) == sorted(self.live)


@pytest.fixture
def churn(tmp_path):
    return Churn(tmp_path / "file.db")


def test_secure_delete_alone_leaves_rows(churn, monkeypatch):
    monkeypatch.setattr(Remnants, "clear", lambda _: None)
    with churn.open() as db:
        churn.write(db, 100)
        assert db.wipe()
        assert churn.readable()


def test_none_is_left_and_the_file_is_not_rewritten(churn):
    with churn.open() as db:
        for commits in (100, 1, 1, 20):
            churn.write(db, commits)
            churn.assert_wiped(db)
        churn.write(db, 30)
        db.shrink()
        assert not churn.vacuums
    with churn.open() as db:
        for commits in (0, 30):
            churn.write(db, commits)
            churn.assert_wiped(db)
        assert not churn.vacuums


def test_after_a_crash_the_file_is_rewritten_once(churn, tmp_path):
    with churn.open() as db:
        churn.write(db, 60)
        for path, copy in zip(files_of(churn.path)[:2], files_of(tmp_path / "crashed.db"), strict=False):
            shutil.copy(path, copy)
    churn.path = tmp_path / "crashed.db"
    with churn.open() as db:
        for commits in (0, 30):
            churn.write(db, commits)
            churn.assert_wiped(db)
        assert len(churn.vacuums) == 1


KILLED_AT_A_WRITE = """
import os, signal, sys
from pathlib import Path
from memfold.engine.sqlite.database import Writer

path, left, share = Path(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])
pwrite = os.pwrite

def write_or_die(file, data, offset):
    global left
    if (left := left - 1) < 0:
        pwrite(file, data[: int(len(data) * share)], offset)
        os.kill(os.getpid(), signal.SIGKILL)
    return pwrite(file, data, offset)

os.pwrite = write_or_die
assert Writer(path, durable=True).wipe()
"""


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.5, 1], ids=["within", "after"])
def test_a_kill_at_any_write_behind_sqlites_back_leaves_the_file_sound(churn, tmp_path, share):
    with churn.open() as db:
        churn.write(db, 5)
    original = churn.path
    for writes in itertools.count():
        churn.path = shutil.copy(original, tmp_path / f"killed-{writes}.db")
        ended = subprocess.run([sys.executable, "-c", KILLED_AT_A_WRITE, churn.path, str(writes), str(share)])
        with churn.open() as db:
            churn.assert_sound(db)
            churn.assert_wiped(db)
        if ended.returncode != -signal.SIGKILL:
            break
    assert ended.returncode == 0
    assert writes >= 5


def test_a_reader_puts_it_off(churn):
    with churn.open() as db:
        churn.write(db, 10)
        with closing(Database(churn.path, read_only=True)) as reader:
            reader.run("BEGIN")
            assert reader.value("SELECT count(*) FROM plain")
            churn.write(db, 10)
            assert not db.wipe()
        churn.assert_wiped(db)
