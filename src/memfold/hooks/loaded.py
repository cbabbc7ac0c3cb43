"""The files that a coding agent loads by itself, such as CLAUDE.md and AGENTS.md. Memory need not repeat them."""

import os
import re
from contextlib import suppress
from pathlib import Path

from memfold.embedded.projects import project_root

_MOST_IMPORTS = 5
"""Claude Code follows `@file` this deep."""
_MEMORY_LINES = 200
"""Claude Code loads this much of its own MEMORY.md."""
_CODEX_BYTES = 32 * 1024
"""Codex loads this much in all."""
_IMPORT = re.compile(r"(?<!\S)@(\S+\.md)\b")
_FOR_SOME_PATHS = re.compile(r"\A---\n(?:.*\n)*?paths:")


def files(client: str, folder: str) -> tuple[str, ...]:
    """The text of each."""
    read = {"claude-code": _of_claude_code, "codex": _of_codex}.get(client)
    return tuple(filter(None, read(Path(folder)))) if read else ()


def _of_claude_code(start: Path) -> list[str]:
    own = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
    names = ("CLAUDE.md", "CLAUDE.local.md", ".claude/CLAUDE.md")
    paths = [own / "CLAUDE.md", *(each / name for each in (start, *start.parents) for name in names)]
    paths += [path for each in (own, start / ".claude") for path in each.glob("rules/**/*.md")]
    texts: dict[Path, str] = {}
    for _ in range(_MOST_IMPORTS):
        new = {path: text for path in paths if path not in texts and not _FOR_SOME_PATHS.match(text := _read(path))}
        texts |= new
        paths = [path.parent / os.path.expanduser(name) for path in new for name in _IMPORT.findall(new[path])]
    memory = own / "projects" / re.sub(r"[^A-Za-z0-9]", "-", str(project_root(start))) / "memory" / "MEMORY.md"
    return [*texts.values(), "\n".join(_read(memory).splitlines()[:_MEMORY_LINES])]


def _of_codex(start: Path) -> list[str]:
    """One file from its own folder, and one from each between the top of the checkout and the working folder."""
    folders = [start, *start.parents]
    top = next((index for index, each in enumerate(folders) if os.path.exists(each / ".git")), 0)
    own, room, texts = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex"), _CODEX_BYTES, []
    for each in (own, *folders[top::-1]):
        texts.append((_read(each / "AGENTS.override.md") or _read(each / "AGENTS.md"))[:room])
        room = max(room - len(texts[-1].encode()), 0)
    return texts


def _read(path: Path) -> str:
    with suppress(OSError, ValueError):
        if path.is_file():
            with path.open(encoding="utf-8-sig") as file:
                return file.read(4 * _CODEX_BYTES)
    return ""
