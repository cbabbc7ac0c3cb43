import shutil
from pathlib import Path

import pytest
from support.repositories import git, repository

from memfold.embedded.projects import exclusion_list, project_scope, scope_of, user_settings, user_store
from memfold.embedded.server import Server, find_server
from memfold.engine.events import check_name


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path.home() / ".cache"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    user_store().mkdir(parents=True)
    return tmp_path / "home"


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
    assert project_scope(home / "one") == project_scope(home / "two") == project_scope(home / "origin")
    assert project_scope(home / "one").startswith("shop-")


def test_namesakes_submodules_and_folders_under_a_dotfiles_repository_are_apart(home):
    repository(home)
    ours, theirs = repository(home / "ours/api"), repository(home / "theirs/api")
    git(ours, "submodule", "add", repository(home / "library"), "vendor")
    folders = [home, ours, theirs, ours / "vendor", home / "notes", home / "letters"]
    assert len({project_scope(each) for each in folders}) == len(folders)


def test_a_deleted_repository_keeps_its_scope(home):
    scope = project_scope(repository(home / "shop"))
    shutil.rmtree(home / "shop")
    assert project_scope(home / "shop") == scope


def test_the_scope_follows_a_repository_from_before_its_first_commit(home):
    (shop := home / "shop").mkdir()
    scope = project_scope(shop)
    git(shop, "init")
    assert project_scope(shop) == scope
    shop = repository(shop.rename(home / "store"))
    assert project_scope(shop) == scope
    git(home, "clone", shop, "second")
    git(shop, "commit", "--allow-empty", "-m", "More")
    git(home, "clone", "--depth=1", shop.as_uri(), "shallow")
    assert {project_scope(home / name) for name in ("store", "second", "shallow")} == {scope}
    git(shop, "checkout", "--orphan", "pages")
    git(shop, "commit", "--allow-empty", "-m", "Pages")
    assert project_scope(shop) == scope
    shutil.rmtree(home / "second")
    assert project_scope(home / "second") == scope, "its old transcripts still belong there"


@pytest.mark.parametrize(
    "url",
    ["git@Example.com:acme/Shop.git", "ssh://git@example.com:22/acme/shop", "https://me:pw@example.com/acme/shop/"],
)
def test_clones_of_one_origin_are_together_however_it_is_spelt(home, url):
    git(repository(home / "one"), "remote", "add", "origin", "https://example.com/acme/shop.git")
    git(repository(home / "two"), "remote", "add", "origin", url)
    assert project_scope(home / "one") == project_scope(home / "two")
    git(home / "two", "remote", "set-url", "origin", "https://example.org/moved/shop")
    assert project_scope(home / "one") == project_scope(home / "two")


def test_projects_from_one_template_are_apart(home):
    for name in ("shop", "blog"):
        git(home, "clone", home / "template" if name == "blog" else repository(home / "template"), name)
        git(home / name, "remote", "set-url", "origin", f"https://example.com/acme/{name}")
    assert project_scope(home / "shop") != project_scope(home / "blog")


def test_what_is_made_at_an_old_path_gets_a_scope_of_its_own(home):
    old = project_scope(repository(home / "app"))
    (home / "app").rename(home / "kept")
    (home / "app").mkdir()
    assert old != project_scope(home / "app") == project_scope(repository(home / "app"))
    assert project_scope(home / "kept") == old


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
    assert scope_of(secret) not in (user_store() / "projects.json").read_text()


def test_a_repository_keeps_its_scope_while_a_shared_redis_is_away(home, tmp_path_factory):
    folder = tmp_path_factory.mktemp("redis")
    server = Server(find_server(), folder, folder / "r.sock")
    try:
        user_settings().parent.mkdir(parents=True)
        user_settings().write_text(f'store = "unix://{folder}/r.sock"')
        scope = project_scope(repository(home / "shop"))
    finally:
        server.stop()
    assert project_scope((home / "shop").rename(home / "store")) == scope
