"""The user's one store, and each project's scope in it. Hooks load this, so it needs only the standard library.

The places follow HOME alone. A coding agent hides most variables from its MCP servers, and an editor starts it without
those of the shell, so any other variable would give one user two stores.
"""

import os
import re
from hashlib import blake2b
from pathlib import Path

_NAME_LENGTH = 60


def user_store() -> Path:
    """It counts as installed once this folder exists."""
    return Path.home() / ".local" / "share" / "memfold"


def is_user_store(place: str | os.PathLike[str]) -> bool:
    return _real(os.path.expanduser(place)) == _real(user_store())


def user_settings() -> Path:
    return Path.home() / ".config" / "memfold" / "memfold.toml"


def exclusion_list() -> Path:
    return user_settings().with_name("excluded")


def project_scope(folder: str | os.PathLike[str]) -> str | None:
    """Such as `shop-3fa85f64`, or None if the project is excluded. The folder need not exist any more."""
    return None if excluded_by(folder) else scope_of(project_root(folder))


def scope_of(root: Path) -> str:
    name = re.sub(r"[^\w.-]+", "-", root.name.removesuffix(".git")).strip("-.")[:_NAME_LENGTH]
    return f"{name or 'project'}-{blake2b(os.fsencode(root), digest_size=4).hexdigest()}"


def project_root(folder: str | os.PathLike[str]) -> Path:
    """The main checkout of the folder's git repository. Outside a repository, the folder itself."""
    start, home = _real(folder), _real(Path.home())
    for each in (start, *start.parents):
        if each == home:  # A repository of dotfiles must not make one project of all that lies below it.
            break
        if os.path.isdir(each / ".git"):
            return each
        if os.path.isfile(each / ".git"):
            return _main_checkout(each)
    return start


def _main_checkout(checkout: Path) -> Path:
    """A worktree's `.git` is a file that names REPOSITORY/worktrees/NAME. A submodule's names another place."""
    try:
        pointer = os.fsdecode((checkout / ".git").read_bytes())
    except OSError:
        return checkout
    own = _real(checkout / pointer.removeprefix("gitdir:").strip())
    if own.parent.name != "worktrees":
        return checkout
    repository = own.parent.parent
    return repository.parent if repository.name in (".git", ".bare") else repository


def exclusions() -> list[Path]:
    return [folder for line in _listed() if (folder := _folder_on(line))]


def exclude(folder: Path) -> None:
    if folder not in exclusions():
        _write_list([*_listed(), str(folder)])


def include(folders: list[Path]) -> bool:
    """Take them off the list. False if none was on it."""
    lines = _listed()
    kept = [line for line in lines if _folder_on(line) not in folders]
    if kept != lines:
        _write_list(kept)
    return kept != lines


def _listed() -> list[str]:
    """An unreadable list raises, since to go on would log what the user has kept out."""
    try:
        return exclusion_list().read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
    except FileNotFoundError:
        return []


def _folder_on(line: str) -> Path | None:
    line = line.strip()
    return _real(Path.home() / os.path.expanduser(line)) if line and not line.startswith("#") else None


def _write_list(lines: list[str]) -> None:
    """In one step, so that no hook finds it empty meanwhile."""
    path = _real(exclusion_list())
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    draft.touch(0o600)
    draft.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8", errors="surrogateescape")
    draft.replace(path)


def excluded_by(folder: str | os.PathLike[str]) -> Path | None:
    """The excluded folder in which this one lies, or its main checkout does."""
    around = enclosing(folder)
    return next((each for each in exclusions() if each in around), None)


def enclosing(folder: str | os.PathLike[str]) -> set[Path]:
    """The folder, its main checkout, and all above either."""
    return {each for place in (_real(folder), project_root(folder)) for each in (place, *place.parents)}


def _real(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.realpath(os.fspath(path).replace("\0", "")))
