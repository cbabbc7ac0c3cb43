"""The git branch that a folder has checked out, read with no call of git."""

import os
from contextlib import suppress
from pathlib import Path

_ON_A_BRANCH = "ref: refs/heads/"
_WHILE_REBASING = ("rebase-merge/head-name", "rebase-apply/head-name")


def checked_out(folder: str) -> str:
    """It is "" outside a repository, and where no branch is checked out. A worktree has its own."""
    for each in (Path(folder), *Path(folder).parents):
        if os.path.exists(own := each / ".git"):
            if pointer := _text(own):
                own = each / pointer.removeprefix("gitdir:").strip()
            heads = [_text(own / "HEAD"), *(f"ref: {_text(own / name)}" for name in _WHILE_REBASING)]
            name = next((head.removeprefix(_ON_A_BRANCH) for head in heads if head.startswith(_ON_A_BRANCH)), "")
            return "" if name == ".invalid" else name  # That stands in HEAD where git keeps references in a table.
    return ""


def _text(path: Path) -> str:
    with suppress(OSError, ValueError):
        return path.read_text("utf-8", "replace").strip()
    return ""
