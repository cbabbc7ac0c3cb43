"""The user's one store, and each project's scope in it. Hooks load this, so it needs only the standard library.

The places follow HOME alone. A coding agent hides most variables from its MCP servers, and an editor starts it without
those of the shell, so any other variable would give one user two stores.
"""

import json
import os
import re
import tomllib
from collections import Counter
from contextlib import suppress
from hashlib import blake2b
from itertools import chain, count
from pathlib import Path

from memfold.embedded import register, repository
from memfold.embedded.register import Register

EVERYWHERE = "everywhere"
"""The scope of what holds in every project. It is the only one that projects share."""
_NAME_LENGTH = 60


def user_store() -> Path:
    """It counts as installed once this folder exists."""
    return Path.home() / ".local" / "share" / "memfold"


def is_user_store(place: str | os.PathLike[str]) -> bool:
    return _real(os.path.expanduser(place)) == _real(user_store())


def user_settings() -> Path:
    return Path.home() / ".config" / "memfold" / "memfold.toml"


def shared_redis() -> str:
    """The URL that the user's settings name as their `store`, or empty. It is then used in place of the folder."""
    try:
        return str(tomllib.loads(user_settings().read_text(encoding="utf-8-sig")).get("store", ""))
    except (OSError, ValueError):  # Opening the store names the fault.
        return ""


def exclusion_list() -> Path:
    return user_settings().with_name("excluded")


def project_scope(folder: str | os.PathLike[str]) -> str | None:
    """Such as `shop-3fa85f64`, or None if the project is excluded. The folder need not exist any more."""
    return None if excluded_by(folder) else scope_of(project_root(folder))


def scope_of(root: Path) -> str:
    """That of the repository in this folder, under whatever name and path it was first seen."""
    with register.opened(user_store(), shared_redis()) as known:
        if not known:  # So that a new clone joins the memory that an earlier release kept for another.
            known["begun"] = ""
            for each in _hooked_projects():
                _enter(each, known)
        return _enter(root, dict(known) if excluded_by(root) else known)  # Not even its name is kept.


def _enter(root: Path, known: Register) -> str:
    """Find the folder's scope, and note the marks of its repository."""
    checkout, origin = repository.checkout(root), repository.origin(root)
    settled = checkout in known and _has_mark(known, known[checkout], "commit:")
    commit = "" if settled else repository.first_commit(root)
    place, marks = f"folder:{_hash(root)}", [mark for mark in (checkout, origin, commit) if mark]
    if not marks:
        return known[place] if place in known and not os.path.exists(root) else _free_name(root, known)
    if not (scope := known.get(checkout)):
        scope = _free_name(root, known)
        by_commit = known.get(commit)
        if by_commit and _has_mark(known, by_commit, "origin:"):
            by_commit = None  # Projects that were begun from one template have the same first commit.
        if (relative := known.get(origin) or by_commit) and (place in known or not _is_archived(scope)):
            scope = relative
    for mark in marks:
        known.setdefault(mark, scope)
    known[place] = scope
    return scope


def _has_mark(known: Register, scope: str, kind: str) -> bool:
    return any(mark.startswith(kind) and owner == scope for mark, owner in known.items())


def _free_name(root: Path, known: Register) -> str:
    """The first of the folder's names that no repository has. A repository thus takes over what its folder had."""
    name = re.sub(r"[^\w.-]+", "-", root.name.removesuffix(".git")).strip("-.")[:_NAME_LENGTH]
    first, taken = f"{name or 'project'}-{_hash(root)}", set(known.values())
    return next(each for each in chain([first], (f"{first}-{n}" for n in count(2))) if each not in taken)


def _hash(root: Path) -> str:
    return blake2b(os.fsencode(root), digest_size=4).hexdigest()


def _is_archived(scope: str) -> bool:
    """Whether the store's folder has a memory of that name, which its checkout must then keep."""
    from memfold.engine.archive import peek

    return not shared_redis() and peek.has_events(user_store(), scope)


def _hooked_projects() -> list[Path]:
    """The projects in which hooks have run and logged something, the busiest first."""
    folders = Counter[str]()
    for session in (Path.home() / ".local" / "state" / "memfold" / "sessions").glob("*"):
        with suppress(OSError, ValueError, KeyError):
            folders[json.loads(session.read_bytes())["project"]] += 1
    roots = dict.fromkeys(project_root(folder) for folder, _ in folders.most_common())
    return [root for root in roots if _is_archived(_free_name(root, {})) and not excluded_by(root)]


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
