"""memfold's entries in the configuration of Claude Code and of Codex. All else in those files is kept."""

import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator, MutableMapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import tomlkit
from msgspec import Struct
from tomlkit.exceptions import TOMLKitError

from memfold.embedded.projects import user_store
from memfold.engine.errors import MemfoldError
from memfold.hooks import files, off_record
from memfold.hooks.entry import WAITS

CLIENTS = ("claude-code", "codex")

MEMFOLD = ["-E", "-P", "-m", "memfold"]
"""Python's arguments. A project's `json.py` would be run from PYTHONPATH without -E, and from its folder without -P."""
SERVER = "memfold"
_TO_START = 2
"""The seconds that a client allows a hook beyond its own limit. Codex allows SessionEnd three in all."""
_MANAGED = ("/etc/claude-code", "/Library/Application Support/ClaudeCode")

Table = MutableMapping[str, Any]


class Client(Struct, frozen=True):
    """`servers` is the file that lists MCP servers, under the key `servers_key`."""

    title: str
    hooks: Path
    servers: Path
    servers_key: str
    transcripts: Path

    @property
    def events(self) -> list[str]:
        """Codex has no event for a failed call, and one for every call would slow those that succeed."""
        return [event for event in WAITS if event != "PostToolUseFailure" or self.title != "Codex"]


class Edit(Struct, frozen=True):
    """`data` is the file's new content, or None if it stays as it is. `report` has a line for each entry."""

    path: Path
    data: bytes | None
    report: list[str]

    def write(self) -> None:
        if self.data is None:
            return
        target = self.path.resolve()  # Dotfiles are often links.
        try:
            if self.data.strip() in (b"", b"{}") and not self.path.is_symlink():
                return target.unlink()
            target.parent.mkdir(parents=True, exist_ok=True)
            files.replace(target, self.data, target.stat().st_mode & 0o777 if target.exists() else 0o600)
        except OSError as error:
            raise MemfoldError(f"cannot write {self.path}: {error.strerror}") from None


def client_named(name: str) -> Client:
    if name == "codex":
        home = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex")
        return Client("Codex", home / "hooks.json", home / "config.toml", "mcp_servers", home / "sessions")
    moved = os.environ.get("CLAUDE_CONFIG_DIR")
    home, servers = Path(moved or Path.home() / ".claude"), Path(moved or Path.home()) / ".claude.json"
    return Client("Claude Code", home / "settings.json", servers, "mcpServers", home / "projects")


def edits(client: Client, *, remove: bool) -> list[Edit]:
    """Nothing is written yet, so a fault in either file leaves both as they are."""
    server = partial(_remove_server if remove else _add_server, client.servers_key)
    hooks = _remove_hooks if remove else partial(_add_hooks, client.events)
    return [edit(client.hooks, hooks), edit(client.servers, server)]


def installed_hooks(client: Client) -> dict[str, str]:
    """The command of each event that has one of memfold's."""
    hooks = load(client.hooks).get("hooks")
    events = hooks if isinstance(hooks, dict) else {}
    return {event: hook["command"] for event, groups in events.items() for _, hook in _ours(groups)}


def switched_off(client: Client) -> str:
    """The setting, with its file, under which the client runs none of the user's hooks in this folder. Or nothing."""
    if client.servers.suffix == ".toml":
        features = load(client.servers).get("features")
        off = isinstance(features, dict) and features.get("hooks") is False
        return f"features.hooks = false in {client.servers}" if off else ""
    managed = [Path(folder, "managed-settings.json") for folder in _MANAGED]
    project = [Path(".claude", name).absolute() for name in ("settings.local.json", "settings.json")]
    for path in (*managed, *project, client.hooks):  # The first that has the setting decides.
        with suppress(MemfoldError):  # The client passes over a damaged file too.
            settings = load(path)
            if path in managed and settings.get("allowManagedHooksOnly"):
                return f"allowManagedHooksOnly in {path}"
            if "disableAllHooks" in settings:
                return f"disableAllHooks in {path}" if settings["disableAllHooks"] else ""
    return ""


def load(path: Path) -> Table:
    """A JSON or TOML file. One that is missing is empty."""
    return _parse(path, _read(path))


def _read(path: Path) -> str:
    try:
        return path.read_bytes().decode("utf-8-sig")
    except FileNotFoundError:
        return ""
    except (OSError, UnicodeError) as error:
        raise MemfoldError(f"cannot read {path}: {error}") from None


def _parse(path: Path, text: str) -> Table:
    try:
        document = tomlkit.parse(text) if path.suffix == ".toml" else json.loads(text.strip() or "{}")
    except (ValueError, TOMLKitError, RecursionError) as error:
        raise MemfoldError(f"{path} is not valid {path.suffix[1:].upper()} ({error}); mend it first") from None
    if not isinstance(document, dict):
        raise MemfoldError(f"{path} does not hold a JSON object; mend it first")
    return document


def edit(path: Path, change: Callable[[Table], Iterator[str]]) -> Edit:
    text = _read(path)
    document = _parse(path, text)
    try:
        report = list(change(document))
    except TypeError as error:
        raise MemfoldError(f"in {path}, {error}; mend it first") from None
    if document == _parse(path, text):
        return Edit(path, None, report)
    if path.suffix == ".toml":
        new = tomlkit.dumps(document)
    else:
        indent = re.search(r"^[ \t]+", text, re.M)
        new = json.dumps(document, indent=indent[0] if indent else 2, ensure_ascii=False)
    ending = text[len(text.rstrip("\r\n")) :] if text.strip() else "\n"
    new = re.sub(r"\r?\n", "\r\n" if "\r\n" in text else "\n", new.rstrip("\r\n")) + ending
    return Edit(path, new.encode(errors="backslashreplace"), report)


def part(table: Table, key: str, empty: Any) -> Any:
    if table.get(key) is None:
        table[key] = empty
    if not isinstance(table[key], list if isinstance(empty, list) else dict):
        raise TypeError(f"{key!r} is not {'a list' if isinstance(empty, list) else 'a table'}")
    return table[key]


def _ours(groups: Any) -> list[tuple[Table, Table]]:
    """Of one event's groups of hooks, each of memfold's hooks with its group."""
    if not isinstance(groups, list):
        return []
    found: list[tuple[Table, Table]] = []
    for group in groups:
        if isinstance(group, dict) and isinstance(group.get("hooks"), list):
            found += [(group, hook) for hook in group["hooks"] if isinstance(hook, dict) and _is_ours(hook)]
    return found


def _is_ours(hook: Table) -> bool:
    try:
        program, *words = shlex.split(str(hook.get("command")))
    except ValueError:
        return False
    return _command_in(words) == ["hook"] or (Path(program).name, words) == ("memfold", ["hook"])


def _command_in(words: list[Any]) -> list[Any]:
    """Of Python's arguments as `install` writes them, with or without -E, those that memfold gets."""
    start = next((start for start in (MEMFOLD, MEMFOLD[1:]) if words[: len(start)] == start), None)
    return words[len(start) :] if start else []


def _add_hooks(events: list[str], document: Table) -> Iterator[str]:
    command = shlex.join([sys.executable, *MEMFOLD, "hook"])
    for event in events:
        groups = part(part(document, "hooks", {}), event, [])
        if not _ours(groups):
            groups.append({"hooks": [{"type": "command", "command": command, "timeout": WAITS[event] + _TO_START}]})
            yield f"added the {event} hook: {command}"
        for _, hook in _ours(groups):
            if hook["command"] != command:
                hook["command"] = command
                yield f"changed the {event} hook: {command}"


def _remove_hooks(document: Table) -> Iterator[str]:
    if not isinstance(hooks := document.get("hooks"), dict):
        return
    for event, groups in list(hooks.items()):
        for group, hook in _ours(groups):
            group["hooks"].remove(hook)
            if not group["hooks"]:
                groups.remove(group)
            if not groups:
                del document["hooks"][event]
            if not hooks:
                del document["hooks"]
            yield f"removed the {event} hook"


def is_our_server(server: Any) -> bool:
    words = server.get("args") if isinstance(server, dict) else None
    return isinstance(words, list) and _command_in(words)[:1] == ["mcp"]


def _add_server(key: str, document: Table) -> Iterator[str]:
    """The store is named, so that the tools use that of the hooks even where a project has a ./.memfold."""
    words = [*MEMFOLD, "mcp", "--store", str(user_store())]
    in_toml = isinstance(document, tomlkit.TOMLDocument)
    servers = part(document, key, tomlkit.table(is_super_table=True) if in_toml else {})
    if SERVER not in servers:
        server: Table = {"type": "stdio"}
        if isinstance(document, tomlkit.TOMLDocument):
            server = _toml_table(document, key)
        server.update(command=sys.executable, args=words, **_passed_on(document, server))
        servers[SERVER] = server
        yield f"added the MCP server {SERVER}: {shlex.join([sys.executable, *words])}"
    elif not is_our_server(servers[SERVER]):
        yield f"kept your own MCP server named {SERVER}; take it out and install again to have it use your store"
    else:
        server = servers[SERVER]
        words = [*MEMFOLD, *_command_in(server["args"])]
        wanted = {"command": sys.executable, "args": words, **_passed_on(document, server)}
        if changed := {name: value for name, value in wanted.items() if server.get(name) != value}:
            server.update(changed)
            yield f"changed the MCP server {SERVER}: {shlex.join(map(str, [sys.executable, *words]))}"


def _passed_on(document: Table, server: Table) -> dict[str, list[Any]]:
    """Codex gives a server only the variables that it lists."""
    if not isinstance(document, tomlkit.TOMLDocument):
        return {}
    listed = list(server.get("env_vars", ()))
    return {"env_vars": listed if off_record.VARIABLE in listed else [*listed, off_record.VARIABLE]}


def _toml_table(document: tomlkit.TOMLDocument, key: str) -> Table:
    """Among dotted keys, a table with a header would take in the keys that follow it."""
    dotted = any(name and name.key == key and name.is_dotted() for name, _ in document.body)
    return tomlkit.inline_table() if dotted else {}


def _remove_server(key: str, document: Table) -> Iterator[str]:
    if isinstance(servers := document.get(key), dict) and is_our_server(servers.get(SERVER)):
        del servers[SERVER]
        if not document.get(key):
            document.pop(key, None)
        yield f"removed the MCP server {SERVER}"
