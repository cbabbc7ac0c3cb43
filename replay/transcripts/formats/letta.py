"""Letta's agent files. An agent's messages are a session, and each line of its memory blocks is a fact."""

from collections.abc import Iterator
from typing import Any

from memfold.engine.events import SCOPE_SESSION, fingerprint
from memfold.engine.formats import chat as chat_form
from memfold.engine.formats.content import decoded, dicts
from memfold.engine.redis.log import Draft
from memfold.projections.reading.statement import REMEMBER, STATED_IMPORTANCE
from memfold.replay.transcripts import blocks
from memfold.replay.transcripts.found import Place, Read, Row, TranscriptEvent

_LEFT_OUT = ("reasoning", "redacted_reasoning", "omitted_reasoning", "summarized_reasoning", "image")
_OWN_MESSAGES = ("heartbeat", "login", "system_alert", "system_message")
"""What Letta itself says in the user's role."""
_SPEAKS = "send_message"
"""The tool by which older agents speak. The text beside its call is a thought."""
_PREAMBLES = ("This is what I know so far about the user", "This is my section of core memory")
"""With these, Letta's templates tell the agent what a block is for."""


def _agents(row: Row) -> list[Row]:
    """The first version of the file was one agent, with its blocks inside."""
    agents = [row] if "core_memory" in row else dicts(row.get("agents")) if "blocks" in row else []
    return [agent for agent in agents if isinstance(agent.get("messages"), list)]


def claims(row: Row, place: Place) -> bool:
    return bool(_agents(row))


def read(row: Row, place: Place) -> Iterator[Read]:
    for agent in _agents(row):
        place.enter(agent.get("name"))
        place.time, spoken = None, set[str]()
        for number, given in enumerate(dicts(agent["messages"]), 1):
            place.when(given)
            for index, message in enumerate(_messages(given, spoken, place), 1):
                yield place.found(message, f"{number}-{index}", numbered=True)
    place.when(row)
    for block in dicts(row.get("blocks") or row.get("core_memory")):
        yield from _facts(block, place)


def _unpacked(text: str) -> Row:
    """Letta packs most texts in JSON, with a time and a type or a status."""
    packed = decoded(text) if text.lstrip().startswith("{") else None
    return (
        packed
        if isinstance(packed, dict) and "time" in packed and packed.keys() & {"type", "status"}
        else {"message": text}
    )


def _messages(given: Row, spoken: set[str], place: Place) -> list[Row]:
    words = blocks.words(place, given.get("content"), _LEFT_OUT)
    match role := str(given.get("role")).strip().lower():
        case "system":
            return blocks.instructions(words)
        case "user":
            packed = _unpacked(words)
            return (
                [] if packed.get("type") in _OWN_MESSAGES else blocks.prompt(blocks.words(place, packed.get("message")))
            )
        case "assistant" | "approval":
            calls = chat_form.calls(given)
            speech = [call for call in calls if call.name == _SPEAKS and isinstance(call.arguments, dict)]
            spoken.update(call.id for call in speech)
            said = "\n".join(str(call.arguments.get("message", "")) for call in speech) or words
            return blocks.reply(
                said, *(blocks.call(place, c.id, c.name, c.arguments) for c in calls if c not in speech)
            )
        case "tool":
            returns = [each for each in dicts(given.get("tool_returns")) if each.get("func_response") is not None]
            outputs = [(each.get("tool_call_id"), each["func_response"]) for each in returns]
            outputs = outputs or [(given.get("tool_call_id"), words)]
            return [_result(id, output, place) for id, output in outputs if str(id) not in spoken]
    place.not_read("a message with the role", role)
    return []


def _result(id: object, output: Any, place: Place) -> Row:
    packed = _unpacked(blocks.words(place, output, _LEFT_OUT))
    return blocks.result(place, id, packed.get("message"), packed.get("status") == "Failed")


def _facts(block: Row, place: Place) -> Iterator[TranscriptEvent]:
    """The persona is the agent's own prompt. A line that ends in a question mark is a blank to be filled."""
    label = str(block.get("label"))[:100]
    lines = [] if label == "persona" else str(block.get("value") or "").splitlines()
    for line in dict.fromkeys(each.strip().removeprefix("- ") for each in lines):
        if any(map(str.isalnum, line)) and not line.endswith(("?", ":")) and not line.startswith(_PREAMBLES):
            text = f"{'About the user' if label == 'human' else label}: {line}"
            fact = {"text": text, "kind": "fact", "key": None, "importance": STATED_IMPORTANCE}
            draft = Draft(REMEMBER, fact, f"letta-{fingerprint(ascii(text)).hex()}", place.time)
            yield TranscriptEvent(SCOPE_SESSION, draft, place.line, place.count, exported=True)
