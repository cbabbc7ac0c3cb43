"""The api_conversation_history.json of a task of Cline, Roo Code or Kilo Code.

A call is XML in a reply, or a block. All else comes in the user's role, where tags mark what a person typed.
"""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from memfold.engine.formats.content import dicts, kind_of, text_of
from memfold.replay.transcripts import blocks
from memfold.replay.transcripts.formats import chat
from memfold.replay.transcripts.found import Place, Read, Row, TranscriptEvent

_FILE = "api_conversation_history"
_TASKS = ("<task>", "<user_message>")
_DETAILS = "<environment_details>"
_FOLDER = re.compile(r"# Current (?:Working|Workspace) Directory \((.{1,500}?)\) Files")
_OPENS = re.compile(r"(?m)^<([a-z]+(?:_[a-z]+)+)>")
_ARGUMENT = re.compile(r"(?s)<(\w+)>(.*?)(?:</\1>|\Z)")
_THOUGHT = re.compile(r"(?s)<thinking>.*?(?:</thinking>|\Z)")
_RESULT = re.compile(r"\[\w[^\n]{0,2000}?\] Result:\s*")
_TAGGED = r"<(task|feedback|answer|user_message)>(.*?)(?:</\1>|\Z)"
_LEAD_IN = r"The user (?:denied|approved|provided|has provided)|\[TASK RESUMPTION\]|New (?:instructions|message)"
_TYPED = re.compile(rf"(?s)(?:(?:{_LEAD_IN}|You seem to be)[^<]*)?{_TAGGED}")
"""Only at the start of a text, or after the client's own lead-in. Further on, such a tag is part of some file."""
_NOTICES = ("[", "<", "#", "Skipping tool", "Tool [")
"""How the client's own texts begin."""
_FAILED = ("The tool execution failed", "The user denied this operation")
_KNOWN = ("thinking", "redacted_thinking", "reasoning", "image", "tool_use", "tool_result")
_SPOKEN = {"attempt_completion": "result", "plan_mode_respond": "response", "ask_followup_question": "question"}
"""The tools by which the agent speaks to its user, each with the argument that has the words."""


def claims(row: Row, place: Place) -> bool:
    if not isinstance(row.get("messages"), list):
        return False
    texts = (text_of(each.get("content")).lstrip() for each in chat.items_of(row) if each.get("role") == "user")
    return any(
        (place.name == _FILE or _DETAILS in text) and (text.startswith(_TASKS) or _RESULT.match(text)) for text in texts
    )


def read(row: Row, place: Place) -> Iterator[Read]:
    call, spoken = "", set[str]()

    def rewrite(item: Row, number: int) -> list[Row] | None:
        nonlocal call
        place.when(item, ("ts",))
        if item.get("isSummary") or item.get("type") == "reasoning":
            return []
        if item.get("role") == "user":
            messages = _from_user(item.get("content"), call, spoken, place)
            if messages or number > 1:
                return messages
            return blocks.prompt(text_of(item.get("content")).partition(_DETAILS)[0].strip())  # A task with no tag.
        if item.get("role") != "assistant":
            return None
        call = f"call-{number}"
        return _reply(item.get("content"), call, spoken, place)

    task = Path(place.path).absolute().parent.name if place.name == _FILE else ""  # Each task has a folder.
    for each in chat.read(row, place, rewrite):
        if task and isinstance(each, TranscriptEvent):
            each = replace(each, session=task, earlier=each.earlier and replace(each.earlier, session=_FILE))
        yield each


def _reply(content: object, call: str, spoken: set[str], place: Place) -> list[Row]:
    text = _THOUGHT.sub("", blocks.words(place, content, _KNOWN))
    uses = [use for use in dicts(content) if kind_of(use) == "tool_use"]
    if not uses and (opens := _OPENS.search(text)):
        body = text[opens.end() :].partition(f"</{opens[1]}>")[0]
        arguments = {name: value.strip() for name, value in _ARGUMENT.findall(body)}
        text, uses = text[: opens.start()], [{"id": call, "name": opens[1], "input": arguments}]
    calls = []
    for use in uses:
        made = blocks.call(place, use.get("id"), use.get("name"), use.get("input"))
        if made["name"] in _SPOKEN:
            text = f"{text.strip()}\n{made['input'].get(_SPOKEN[made['name']], '')}"
            spoken.add(made["id"])
        else:
            calls.append(made)
    return blocks.reply(text.strip(), *calls)


def _from_user(content: object, call: str, spoken: set[str], place: Place) -> list[Row]:
    blocks.words(place, content, _KNOWN)
    outputs: dict[str, list[str]] = {}
    typed, answered = [], ""
    for block in dicts(content) or [{"text": content}]:
        is_result = kind_of(block) == "tool_result"
        text = text_of(block.get("content" if is_result else "text")).strip()
        if text.startswith((_DETAILS, "# task_progress", "# TODO LIST")):
            if folder := _FOLDER.search(text):
                place.move(folder[1])
            continue
        if (heading := _RESULT.match(text)) or is_result:  # Its output may be in the blocks that follow.
            answered, text = str(block.get("tool_use_id", call)), text[heading.end() if heading else 0 :]
            outputs.setdefault(answered, [])
        words = _TYPED.match(text)
        # A tool's output that begins with such a tag is not the user's, unless the tool asked them.
        if words and (not answered or answered in spoken or not text.startswith("<")):
            typed.append(words[2].strip())
            text = text[: words.start(1) - 1]
        if answered and text:
            outputs[answered].append(text.strip())
        elif call and text and not words and not text.startswith(_NOTICES):
            place.not_read("a text that is no result and has no tag in the role", "user")
    results = [
        blocks.result(place, id, output := "\n".join(texts), output.startswith(_FAILED))
        for id, texts in outputs.items()
        if id not in spoken
    ]
    return results + blocks.prompt("\n".join(typed))
