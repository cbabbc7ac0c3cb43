"""Taking out of a transcript what its client or memfold put there, so that it is not learnt as the user's words."""

import re
from collections.abc import Callable
from typing import Any

from memfold.engine.formats.content import CLOSE, OPEN
from memfold.replay.transcripts.found import Place

LEFT_OUT = "[memfold's own answer, which is not logged again]"

_TAGS = (
    r"memfold-memory|system[-_]reminder|local-command-\w+|bash-(?:input|stdout|stderr)|ide_\w+|task-notification"
    r"|teammate-message|(?:user-prompt-submit|session-start)-hook|hook_prompt|qwen:[\w-]+|environment_context|user_instructions|turn_aborted"
    r"|user_shell_command|subagent_notification|session_context"
)
# Only at the start of a line: within one, the user is talking about the tag.
_INJECTED = re.compile(rf"(?ms)^[ \t]*(?:<({_TAGS})(?:\s[^<>]{{0,500}})?>.*?(?:</\1>|\Z)\s*)+")
_NOTICE = re.compile(r"\A\[Request interrupted by user[^\]\n]*\]\s*")
_RECALLED = re.compile(rf"(?s){OPEN}(?:\n|\\n).*?(?:{CLOSE}|\Z)")
_OWN_COMMAND = re.compile(r"""(?:^|["'/]|[;&] |-m )memfold["', ]+(?:briefing|recall|summary|facts|context)\b""")
_MOST_CALLS = 100


def typed(text: str) -> str:
    """A user's message, less what was injected into it."""
    own = _NOTICE.sub("", _INJECTED.sub("", text) if "<" in text else text)
    return text if own == text else own.strip()


def set_apart(text: str, tag: str = "parent-agent") -> str:
    """Words in the user's role that a model wrote. In such a tag they are logged, and make no rule or request."""
    while (closing := f"</{tag}>") in text:
        text = text.replace(closing, "")
    return f"<{tag}>\n{text}\n{closing}"


def rewritten(content: Any, change: Callable[[str], str]) -> Any:
    """A message's content with each text changed. Blocks that are left empty go."""
    if not isinstance(content, list):
        return change(content) if isinstance(content, str) else content
    blocks = []
    for block in content:
        if not (isinstance(block, dict) and isinstance(block.get("text"), str)):
            blocks.append(block)
        elif text := change(block["text"]):
            blocks.append(block | {"text": text})
    return blocks


def note_call(place: Place, id: object, name: object, arguments: object) -> None:
    """Remember a call if it asks memfold, as a tool or from a shell."""
    command = arguments.get("command", arguments.get("cmd")) if isinstance(arguments, dict) else arguments
    asks = isinstance(command, str | list) and _OWN_COMMAND.search(str(command)[:2000])
    if asks or "memfold" in str(name).lower():
        place.own_calls = [*place.own_calls[-_MOST_CALLS:], str(id)]


def result(place: Place, id: object, content: Any) -> Any:
    """A call's result, less what came from memory. A copy would outlive the fact's withdrawal or erasure."""
    if str(id) in place.own_calls:
        place.own_calls.remove(str(id))
        return LEFT_OUT
    if OPEN not in str(content):
        return content
    return rewritten(content, lambda text: _RECALLED.sub(LEFT_OUT, text))
