"""Telling a run that an SDK started from the user's own. Hooks load this, so it needs only the standard library.

A program built on an SDK runs under the account's settings, but speaks for other people, who must not share its memory.
"""

import json
import os
from contextlib import suppress

_LONGEST_HEADER = 1_000_000


def started_by_sdk(transcript: str = "") -> bool:
    """`claude -p` ("sdk-cli") and `codex exec` are the user's own, as are Claude's editor and desktop programs."""
    entrypoint = os.environ.get("CLAUDE_CODE_ENTRYPOINT", "")
    if entrypoint.startswith("sdk-") and entrypoint != "sdk-cli":
        return True
    if "CLAUDE_AGENT_SDK_VERSION" in os.environ and not entrypoint.startswith("claude-"):  # A program may rename it.
        return True
    return "sdk" in (os.environ.get("CODEX_INTERNAL_ORIGINATOR_OVERRIDE") or _originator(transcript))


def _originator(transcript: str) -> str:
    """Who started Codex, by its rollout's first line. The Python SDK says so nowhere else."""
    if os.path.basename(transcript).startswith("rollout-"):
        with suppress(OSError, ValueError, LookupError, TypeError), open(transcript, "rb") as file:
            return str(json.loads(file.readline(_LONGEST_HEADER))["payload"]["originator"])
    return ""
