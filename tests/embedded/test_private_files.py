"""All that memfold writes is private to its user, under a umask that would let everyone read it."""

import os

import pytest
from support import run, user

from memfold import Memory


@pytest.fixture(autouse=True)
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


def open_to_others(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.stat().st_mode & 0o077)


def test_a_store_in_the_users_folder_is_private_and_leaves_the_rest_alone(tmp_path):
    (folder := tmp_path / "project").mkdir(mode=0o755)
    (folder / "notes.txt").touch(0o644)
    with Memory(folder, timeout=30) as memory:
        memory.session("s").append(user("I live at 12 Elm Road."))
        memory.sync()
        assert list(folder.glob("redis/appendonlydir/*.aof")) and list(folder.glob("shard-*/archive.db-wal"))
        assert open_to_others(folder) == ["notes.txt"]
    for path in folder.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)
    with Memory(folder, timeout=30) as memory:
        assert len(memory.session("s").events()) == 1
        assert open_to_others(folder) == ["notes.txt"]
    assert folder.stat().st_mode & 0o777 == 0o755


def test_backups_exports_fixtures_and_a_workers_files_are_private(memory, url, tmp_path):
    memory.session("s").append(user("I live at 12 Elm Road."))
    memory.sync()
    (out := tmp_path / "out").mkdir()
    (out / "earlier.jsonl").touch(0o644)
    run("backup", out / "backup", store=url)
    for name in ("earlier.jsonl", "new.jsonl"):
        run("export", "-o", out / name, store=url)
        assert "Elm Road" in (out / name).read_text()
    run("export", "--fixture", out / "fixture", store=url)
    assert open_to_others(out) == open_to_others(memory.worker.shard.folder.parent) == []
