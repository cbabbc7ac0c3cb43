"""What a coding agent gives a hook."""

from msgspec import Struct, field


class HookEvent(Struct, frozen=True):
    session_id: str
    cwd: str
    name: str = field(name="hook_event_name")
    transcript_path: str | None = None
    source: str = ""
    prompt: str = ""
    workspace: str = ""
    """From Cursor, the folder that it has open."""
    client: str = ""
    """claude-code, codex, or empty for any other."""
    agent_id: str = ""
    """Set if the event is a sub-agent's. `session_id` is then its parent's."""
    tool_name: str = ""
    tool_input: str = "null"
    """As JSON text."""
    error: str = ""
