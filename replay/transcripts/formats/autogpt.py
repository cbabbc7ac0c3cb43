"""AutoGPT's messages. It writes a command in the JSON of a reply, and the result as a system message.

A log may be one history, or every request in turn, each with the prompt and the history so far.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

from memfold.engine.events import MESSAGE
from memfold.engine.formats.instructions import HERE, PLACEMENT
from memfold.engine.redis.log import Draft
from memfold.replay.transcripts import blocks
from memfold.replay.transcripts.formats import chat
from memfold.replay.transcripts.found import Earlier, Place, Read, Row, part

_RESULT = re.compile(r"Command \S+ (?:returned|(failed|threw the following error)): ?")
_OWN_PROMPTS = ("Determine exactly one command", "Determine which next command", "Write a concise summary of the")
"""What AutoGPT itself says in the user's role: at each step, and to shorten a text."""
_GOALS = re.compile(r"(?m)^(?:## Goals\n.*|GOALS:)\n+((?:\d+\. .*\n?)+)")
_FEEDBACK = "Human feedback: "
_OPENING = 40
"""So many characters tell that the prompt has come again."""

_Numbered = tuple[int, Row]


def claims(row: Row, place: Place) -> bool:
    run = row.get("messages")
    if not isinstance(run, list) or not all(map(_is_plain, run)):
        return False
    return any(_command(first) and _result(second) for first, second in pairwise(run))


def _is_plain(message: object) -> bool:
    return isinstance(message, dict) and all(isinstance(message.get(key), str) for key in ("role", "content"))


def _result(message: Row) -> re.Match[str] | None:
    return _RESULT.match(message["content"]) if message["role"] == "system" else None


def _command(message: Row) -> Row:
    """The whole reply, if it names a command."""
    if message["role"] == "assistant" and '"command"' in message["content"]:
        with suppress(ValueError, RecursionError):
            reply = json.loads(message["content"].strip().removeprefix("```json").strip("`"), strict=False)
            if isinstance(reply, dict) and part(reply, "command").get("name"):
                return reply
    return {}


def read(row: Row, place: Place) -> Iterator[Read]:
    chat.start_run(row, place)
    goals = _GOALS.search(row["messages"][0]["content"])  # They stand in the prompt, and are what the user asked.
    begun, call = False, ""
    for number, original in _once(row["messages"]):
        message, text = original, original["content"]
        if reply := _command(original):
            call, command, thoughts = f"command-{number}", reply["command"], part(reply, "thoughts")
            thought = "\n".join(str(thoughts[key]) for key in ("text", "reasoning", "plan") if thoughts.get(key))
            use = blocks.call(place, call, command["name"], command.get("args"))
            message = {"role": "assistant", "content": [*blocks.text(thought), use]}
        elif call and (result := _result(original)):
            message, call = blocks.result(place, call, text[result.end() :], result[1]), ""
        elif original["role"] == "user" and text.startswith(_OWN_PROMPTS):
            if begun or not goals:
                continue
            message = {"role": "user", "content": goals[1].strip()}
        elif original["role"] == "system" and text.startswith(_FEEDBACK):
            message = {"role": "user", "content": text.removeprefix(_FEEDBACK)}
        elif original["role"] == "system" and begun:
            message = original | {PLACEMENT: HERE}
        begun = begun or message["role"] != "system"
        place.when(original)
        earlier = None if message is original else Earlier(Draft(MESSAGE, original, str(number), place.time))
        yield place.found(message, number, numbered=True, earlier=earlier)


def _once(run: list[Row]) -> Iterator[_Numbered]:
    """Each message with its number, less what a request only sends again. A step that was really repeated stays."""
    history: list[str] = []
    said: set[str] = set()
    for request in _requests(run):
        steps = [(number, each) for number, each in request if each["role"] == "assistant" or _result(each)]
        texts = [each["content"] for _, each in steps]
        # A history that has grown too long is sent without its start.
        known = next((n for n in range(len(texts), 0, -1) if history[-n:] == texts[:n]), 0)
        history += texts[known:]
        is_new = {number: index >= known for index, (number, _) in enumerate(steps)}
        yield from ((n, each) for n, each in request if is_new.get(n, each["content"] not in said))
        said.update(each["content"] for _, each in request)


def _requests(run: list[Row]) -> list[list[_Numbered]]:
    opening, found = run[0]["content"][:_OPENING], list[list[_Numbered]]()
    for number, message in enumerate(run, 1):
        if not found or (message["role"] == run[0]["role"] == "system" and message["content"].startswith(opening)):
            found.append([])
        found[-1].append((number, message))
    return found
