import shutil
import subprocess

import pytest

from memfold.embedded.projects import exclusion_list, project_scope, user_store
from memfold.engine.events import check_name


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


def git(folder, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "protocol.file.allow=always"]
    subprocess.run(["git", *identity, *map(str, words)], cwd=folder, check=True, capture_output=True)


def repository(folder):
    folder.mkdir(parents=True, exist_ok=True)
    git(folder, "init")
    git(folder, "commit", "--allow-empty", "-m", "Begin")
    return folder


def test_a_repository_has_one_scope_from_its_subfolders_worktrees_and_links(home):
    shop = repository(home / "shop")
    (shop / "src").mkdir()
    git(shop, "worktree", "add", "--detach", home / "a fix")
    (home / "link").symlink_to(shop)
    scopes = {project_scope(each) for each in (shop, shop / "src", shop / "gone/since", home / "a fix", home / "link")}
    assert len(scopes) == 1 and scopes.pop().startswith("shop-")
    assert user_store().is_relative_to(home)


def test_the_worktrees_of_a_bare_repository_are_together(home):
    git(home, "clone", "--bare", repository(home / "origin"), "shop.git")
    for name in ("one", "two"):
        git(home / "shop.git", "worktree", "add", home / name)
    assert project_scope(home / "one") == project_scope(home / "two") != project_scope(home / "origin")
    assert project_scope(home / "one").startswith("shop-")


def test_namesakes_submodules_and_folders_under_a_dotfiles_repository_are_apart(home):
    repository(home)
    ours, theirs = repository(home / "ours/api"), repository(home / "theirs/api")
    git(ours, "submodule", "add", theirs, "vendor")
    folders = [home, ours, theirs, ours / "vendor", home / "notes", home / "letters"]
    assert len({project_scope(each) for each in folders}) == len(folders)


def test_a_deleted_repository_keeps_its_scope(home):
    scope = project_scope(repository(home / "shop"))
    shutil.rmtree(home / "shop")
    assert project_scope(home / "shop") == scope


@pytest.mark.parametrize("folder", ["/", "/a/line\nbreak", "/a/" + "x" * 300, "C:\\code\\shop", "/a/\udcff", "/a/\0"])
def test_any_folder_gives_a_valid_scope(folder):
    check_name("a scope", project_scope(folder))


def test_an_exclusion_covers_subfolders_and_worktrees_and_no_neighbour(home):
    secret = repository(home / "clients/secret")
    git(secret, "worktree", "add", home / "elsewhere")
    exclusion_list().parent.mkdir(parents=True)
    exclusion_list().write_bytes(b"\xef\xbb\xbf# Not these\r\n\r\n~/clients/ \r\n")
    assert [project_scope(each) for each in (secret, secret / "src", home / "elsewhere")] == [None] * 3
    assert project_scope(home / "clients-of-mine")
