"""What `memfold install` turns on only if the user agrees: the client as the model, and its use of the memory tools."""

from collections.abc import Iterator

from memfold.embedded.projects import user_settings
from memfold.hooks.configuration import SERVER, Client, Edit, Table, edit, is_our_server, load, part

DAILY_TOKENS = 300_000
"""The budget that goes with a plan. The default one is for an endpoint that is paid by use."""
_ALL_TOOLS = f"mcp__{SERVER}"


def named_model() -> str:
    return str(load(user_settings()).get("model") or "")


def name_model(name: str) -> Edit:
    def change(settings: Table) -> Iterator[str]:
        settings["model"] = name
        yield f'set model = "{name}"'
        if "daily_model_tokens" not in (quota := part(settings, "quota", {})):
            quota["daily_model_tokens"] = DAILY_TOKENS
            yield f"set daily_model_tokens = {DAILY_TOKENS:_}"

    return edit(user_settings(), change)


def tools_allowed(client: Client, allowed: bool) -> Edit:
    """Codex never asks about tools that destroy nothing. A user's own server with memfold's name is left alone."""
    servers = load(client.servers).get(client.servers_key)
    if client.title == "Codex" or not (isinstance(servers, dict) and is_our_server(servers.get(SERVER))):
        return Edit(client.hooks, None, [])
    return edit(client.hooks, _allow if allowed else _disallow)


def _allow(settings: Table) -> Iterator[str]:
    if _ALL_TOOLS not in (allowed := part(part(settings, "permissions", {}), "allow", [])):
        allowed.append(_ALL_TOOLS)
        yield "allowed the memory tools"


def _disallow(settings: Table) -> Iterator[str]:
    match settings:
        case {"permissions": {"allow": list(allowed)} as permissions} if _ALL_TOOLS in allowed:
            allowed.remove(_ALL_TOOLS)
            if not allowed:
                del settings["permissions"]["allow"]
            if not permissions:
                del settings["permissions"]
            yield "removed the permission for the memory tools"
