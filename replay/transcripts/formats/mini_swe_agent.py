"""mini-SWE-agent's trajectories. A reply has its command in a code block, and the shell answers in the user's role."""

import re
from collections.abc import Iterator

from memfold.engine.formats.content import text_of
from memfold.replay.transcripts import blocks
from memfold.replay.transcripts.formats import chat
from memfold.replay.transcripts.found import Place, Read, Row

_COMMAND = re.compile(
    r"(?s)```(?:bash|mswea_bash_command)[ \t\r]*+\n(.*?)(?:\n```|\Z)"
    r"|<mswea_bash_command>(.*?)(?:</mswea_bash_command>|\Z)"
)
_CODE = re.compile(r"\s*(?:<exception>[^<]*</exception>\s*)?<returncode>(-?\d+)</returncode>\s*")
_OUTPUT = re.compile(r"(?s)<output>\s?(.*)</output>\s*")
_TEMPLATE = re.compile(r"\s(?:You can execute bash commands and edit files to|<instructions>\s+# Task Instructions)")
"""From here on, the first message is the agent's own manual."""
_TYPED = re.compile(r"(?s)(?:Interrupted by user|The user added a new task|Commands? not executed\.[^:\n]*): (.*)")


def claims(row: Row, place: Place) -> bool:
    if not isinstance(row.get("messages"), list):
        return False
    said = (text_of(each.get("content")) for each in chat.items_of(row) if each.get("role") == "user")
    return str(row.get("trajectory_format")).startswith("mini-swe-agent") or any(map(_CODE.match, said))


def read(row: Row, place: Place) -> Iterator[Read]:
    call, begun = "", False

    def rewrite(item: Row, number: int) -> list[Row] | None:
        nonlocal call, begun
        role, text = item.get("role"), text_of(item.get("content"))
        if role == "assistant":
            command = None if item.get("tool_calls") else _COMMAND.search(text)
            call, begun = f"command-{number}" if command else "", True
            if not command:
                return None
            use = blocks.call(place, call, "bash", {"command": command[command.lastindex or 0].strip()})
            return blocks.reply(text[: command.start()].strip(), use)
        if role != "user":
            return None
        if not begun:
            return blocks.prompt(
                _TEMPLATE.split(text, 1)[0].replace("<pr_description>", "").replace("</pr_description>", "").strip()
            )
        if typed := _TYPED.match(text):
            return blocks.prompt(typed[1])
        answered, call = call, ""
        if answered or _CODE.match(text):
            return [_result(place, answered, text)]
        return []  # The agent's complaint about the form of a reply.

    return chat.read(row, place, rewrite)


def _result(place: Place, call: str, text: str) -> Row:
    code = _CODE.match(text)
    rest = text[code.end() :] if code and "<exception>" not in code[0] else text
    output = _OUTPUT.fullmatch(rest)
    return blocks.result(place, call, output[1].rstrip() if output else rest, code and code[1] != "0")
