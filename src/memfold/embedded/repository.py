"""The marks by which a git repository is known again after it was renamed or cloned."""

import os
import re
import subprocess
from hashlib import blake2b
from pathlib import Path
from urllib.parse import unquote

_MOST_HOPS = 5
"""From a clone to the folder that it was cloned from, and on."""
_SERVER = re.compile(r"(?:[\w+]++://)?+(?:[^/]*@)?+(?P<host>[^/:]++)(?::\d++(?=/))?[:/]++")


def checkout(folder: Path) -> str:
    """A mark of this one copy, wherever it is moved. `git init` and `git clone` write `description` once, for good."""
    try:
        made = (_git_folder(folder) / "description").stat()
    except OSError:
        return ""
    if not (_git_folder(folder) / "HEAD").exists():
        return ""
    return _mark("checkout", f"{made.st_ino} {made.st_mtime_ns}")


def origin(folder: Path) -> str:
    """A mark of the URL that it was cloned from: the same over SSH and HTTPS, and with any user or password."""
    url = _sources(folder)[1].lower()
    if not (server := _SERVER.match(url)):
        return ""
    return _mark("origin", f"{server['host']}/{url[server.end() :].rstrip('/').removesuffix('.git')}")


def first_commit(folder: Path) -> str:
    """It reads the whole history, which may take seconds. A shallow clone has none, unless its source is at hand."""
    for each in _sources(folder)[0]:
        if not (_git_folder(each) / "shallow").exists():
            commit = _git(each, "rev-list", "--first-parent", "--max-parents=0", "HEAD", "--")
            return commit and _mark("commit", commit)
    return ""


def _sources(folder: Path) -> tuple[list[Path], str]:
    """The folder and those on this machine that it was cloned from, and the URL at which that chain ends, if any."""
    folders = [folder]
    while len(folders) <= _MOST_HOPS and (url := _origin_url(folders[-1])):
        if url.startswith("file://"):
            url = unquote(url.removeprefix("file://"))
        elif ":" in url.partition("/")[0]:  # As git tells an address from a path.
            return folders, url
        folders.append(folders[-1] / url)
    return folders, ""


def _origin_url(folder: Path) -> str:
    """That of the remote `origin`, or else of the first."""
    lines = _git(folder, "config", "--local", "--get-regexp", r"^remote\..*\.url$").splitlines()
    urls = {name: url for name, _, url in (line.partition(" ") for line in lines)}
    return urls.get("remote.origin.url") or next(iter(urls.values()), "")


def _git_folder(folder: Path) -> Path:
    return next((folder / name for name in (".git", ".bare") if os.path.isdir(folder / name)), folder)


def _git(folder: Path, *words: str) -> str:
    """Empty where git has no answer, or is not installed. It never looks at a repository above the folder."""
    place = folder / ".git" if os.path.exists(folder / ".git") else folder
    if not (os.path.isfile(place) or os.path.isfile(place / "HEAD")):
        return ""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    try:
        done = subprocess.run(["git", "--git-dir", place, *words], env=environment, capture_output=True, check=False)
    except OSError:
        return ""
    return "" if done.returncode else os.fsdecode(done.stdout).strip()


def _mark(kind: str, text: str) -> str:
    return f"{kind}:{blake2b(os.fsencode(text), digest_size=12).hexdigest()}"
