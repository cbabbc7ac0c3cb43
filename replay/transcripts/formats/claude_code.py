"""Claude Code's transcripts, and the same entries from the Claude Agent SDK. An event's id is its row's uuid."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from memfold.engine.events import MESSAGE, fingerprint
from memfold.engine.formats.content import dicts, text_of
from memfold.engine.redis.log import Draft
from memfold.replay.transcripts import branches, harness
from memfold.replay.transcripts.found import Earlier, Place, Read, Row, TranscriptEvent, part

_NOT_SAID = ("isMeta", "isCompactSummary", "isVisibleInTranscriptOnly", "isApiErrorMessage")
_RECAP = "This session is being continued from a previous conversation"
_COMMAND = re.compile(r"<command-(name|args)>([^<]*+(?:<(?!/?command-)[^<]*+)*+)</command-\1>")
_SETTINGS = ("/model", "/effort", "/compact", "/clear", "/resume", "/rename", "/config", "/mcp", "/plugin", "/add-dir")
_PLAN = "Implement the following plan:\n"
_REFUSED, _REASON = "The user doesn't want to proceed with this tool use", "the user said:\n"
_MOST_QUEUED = 20


def claims(row: Row, place: Place) -> bool:
    if "uuid" in row and isinstance(row.get("message"), dict):
        return True
    return isinstance(row.get("type"), str) and bool(row.keys() & {"sessionId", "leafUuid", "messageId"})


def read(row: Row, place: Place) -> Iterator[Read]:
    kind, content = row.get("type"), part(row, "message").get("content")
    if kind == "queue-operation":
        _follow_queue(row, place)
    if "uuid" not in row:
        return
    session, id = str(row.get("sessionId") or place.name), str(row["uuid"])
    parent = session if (subagent := bool(row.get("isSidechain"))) else None
    if not subagent:
        place.enter(session)
    else:  # Its conversation is not part of the main one.
        session += f"/{row.get('agentId') or 'sidechain'}"
    place.move(row.get("cwd"), row.get("gitBranch"))
    place.scripted = row.get("entrypoint") == "sdk-cli"
    said = _user(row, content, place) if kind == "user" else _assistant(row, content, place)
    if not subagent and "parentUuid" in row:
        yield from (rewound := list(branches.follow(place, id, row["parentUuid"], _step(kind, said))))
        if _is_retry(row, said, place) and not rewound:
            return
    if kind in ("user", "assistant") and said:
        if kind == "assistant" and not subagent:
            yield from _unattached(place)
        earlier = Earlier(Draft(MESSAGE, {"role": kind, "content": content}, id))
        place.when(row)
        yield place.found({"role": kind, "content": said}, id, session=session, earlier=earlier, parent=parent)
        if reason := _reason(said):
            yield place.found({"role": "user", "content": reason}, f"{id}-reason", session=session, parent=parent)
    elif (attached := part(row, "attachment")).get("type") == "queued_command":
        place.kept.pop("taken", None)
        if attached.get("commandMode", "prompt") == "prompt" and (
            said := _user(row | attached, attached.get("prompt"), place)
        ):
            place.when(row)
            yield place.found({"role": "user", "content": said}, id, session=session, parent=parent)


def _is_retry(row: Row, said: Any, place: Place) -> bool:
    """Whether it repeats the prompt of a turn that the model's error has ended."""
    if row.get("isApiErrorMessage"):
        place.kept["failed"] = True
    if (step := _step(row.get("type"), said)) == "aside" or not said:
        return False
    failed = place.kept.pop("failed", False)
    if step == "reply":
        return False
    before, place.kept["prompt"] = place.kept.get("prompt"), fingerprint(ascii((place.session, said)), size=4).hex()
    return bool(failed and before == place.kept["prompt"])


def _results(content: Any) -> list[Row]:
    return [block for block in dicts(content) if block.get("type") == "tool_result"]


def _assistant(row: Row, content: Any, place: Place) -> Any:
    if row.get("isApiErrorMessage") or part(row, "message").get("model") == "<synthetic>":
        return None
    for block in dicts(content):
        if block.get("type") == "tool_use":
            harness.note_call(place, block.get("id"), block.get("name"), block.get("input"))
    return content


def _user(row: Row, content: Any, place: Place) -> Any:
    """What a person typed, and the results of tools."""
    if any(row.get(flag) for flag in _NOT_SAID) or part(row, "origin").get("kind", "human") != "human":
        content = _results(content)
    content = harness.rewritten(content, _typed)
    if row.get("isSidechain"):
        content = harness.rewritten(content, harness.set_apart)
    return [_result(block, place) for block in content] if isinstance(content, list) else content


def _result(block: Any, place: Place) -> Any:
    if not _results([block]) or "content" not in block:
        return block
    return block | {"content": harness.result(place, block.get("tool_use_id"), block["content"])}


def _typed(text: str) -> str:
    text = harness.typed(text)
    if text.startswith(_RECAP):
        return ""
    if text.startswith(("<command-name>", "<command-message>")):
        command = {key: value.strip() for key, value in _COMMAND.findall(text)}
        asks = command.get("args") and command.get("name") not in _SETTINGS
        return f"{command.get('name', '')} {command['args']}" if asks else ""
    if text.startswith(_PLAN):  # The model wrote it, and the client sends it once it is approved.
        title, _, plan = text.removeprefix(_PLAN).strip().partition("\n")
        title = title.lstrip("# ").removeprefix("Plan: ")
        return f"Implement the plan: {title}\n\n{harness.set_apart(plan.strip(), 'approved-plan')}"
    return text


def _reason(content: Any) -> str:
    """What the user typed on refusing a call, which the client puts in that call's result."""
    texts = (text_of(block.get("content")) for block in _results(content) if block.get("is_error"))
    return next((harness.typed(text.partition(_REASON)[2]) for text in texts if text.startswith(_REFUSED)), "")


def _step(kind: object, said: Any) -> branches.RowKind:
    if kind == "assistant" or _results(said):
        return "reply"
    return "prompt" if kind == "user" and said else "aside"


def _follow_queue(row: Row, place: Place) -> None:
    """A message typed in mid-turn is queued. It is then sent as a prompt (dequeue), or given to the turn (remove)."""
    queue, content = place.kept.setdefault("queue", []), row.get("content")
    if row.get("operation") == "enqueue":
        queued = {"line": place.line, "stamp": str(row.get("timestamp")), "text": _queued_text(row)}
        queue[:] = [*queue[-_MOST_QUEUED:], queued]
    elif row.get("operation") not in ("dequeue", "remove"):
        queue.clear()
    elif queue:
        first = queue.pop(next((index for index, each in enumerate(queue) if each["text"] == content), 0))
        if row["operation"] == "remove":
            place.kept.setdefault("taken", []).append(first)


def _unattached(place: Place) -> Iterator[TranscriptEvent]:
    """Older versions write no attachment for what was given to the turn, so only the queue has it."""
    for queued in place.kept.pop("taken", ()):
        if (text := _typed(queued["text"])) and not text.startswith(("/", "{")):
            id = f"queued-{fingerprint(ascii((queued['stamp'], text))).hex()}"
            yield place.found({"role": "user", "content": text}, id)


def _queued_text(row: Any) -> str:
    return content if isinstance(row, dict) and isinstance(content := row.get("content"), str) else ""


def _queued(place: Place) -> list[Row]:
    return [*place.kept.get("queue", ()), *place.kept.get("taken", ())]


def blank_queue(place: Place) -> None:
    """Take the queued messages' words out of a place that is to be saved, where no erasure would reach them."""
    for queued in _queued(place):
        queued["text"] = ""


def fill_queue(place: Place, rows_on: Callable[[set[int]], dict[int, Any]]) -> None:
    """Put them back. `rows_on` gives the transcript's rows on those lines."""
    if waiting := _queued(place):
        found = rows_on({queued["line"] for queued in waiting})
        for queued in waiting:
            queued["text"] = _queued_text(found.get(queued["line"]))
