"""The Agent Trajectory Interchange Format, as Harbor writes it. A step is a message, its calls and what they gave."""

import json
from collections.abc import Iterator

from memfold.engine.formats.content import dicts
from memfold.replay.transcripts import blocks, harness
from memfold.replay.transcripts.found import Place, Read, Row, part

_MEDIA = ("image", "audio")


def claims(row: Row, place: Place) -> bool:
    return str(row.get("schema_version")).upper().startswith("ATIF") and isinstance(row.get("steps"), list)


def read(row: Row, place: Place) -> Iterator[Read]:
    session = str(row.get("session_id") or row.get("trajectory_id") or place.name)
    yield from _trajectory(row, session, place, delegated=False)
    for number, child in enumerate(dicts(row.get("subagent_trajectories")), 1):
        yield from _trajectory(child, f"{session}/{child.get('trajectory_id') or number}", place, delegated=True)


def _trajectory(row: Row, session: str, place: Place, delegated: bool) -> Iterator[Read]:
    place.enter(session)
    place.time = None
    for number, step in enumerate(dicts(row.get("steps")), 1):
        if not step.get("is_copied_context"):  # An earlier trajectory has it.
            place.when(step)
            for index, message in enumerate(_messages(step, number, place, delegated), 1):
                yield place.found(message, f"{number}-{index}", numbered=True)


def _messages(step: Row, number: int, place: Place, delegated: bool) -> list[Row]:
    source, words = str(step.get("source")).strip().lower(), blocks.words(place, step.get("message"), _MEDIA)
    if source == "user":
        return blocks.prompt(harness.set_apart(words) if delegated else words)
    if source not in ("agent", "system"):
        place.not_read("a step from the source", source)
        return []
    calls = [
        blocks.call(place, call.get("tool_call_id"), call.get("function_name"), call.get("arguments"))
        for call in dicts(step.get("tool_calls"))
    ]
    # A result that names no call is what the environment showed after them all.
    last = calls[-1]["id"] if calls else f"step-{number}"
    outputs: dict[str, list[str]] = {}
    for result in dicts(part(step, "observation").get("results")):
        output = blocks.words(place, result.get("content"), _MEDIA)
        if not output and (child := result.get("subagent_trajectory_ref")):
            output = json.dumps(child, ensure_ascii=False)
        outputs.setdefault(str(result.get("source_call_id") or last), []).append(output)
    said = blocks.reply(words, *calls) if source == "agent" else blocks.instructions(words)
    return said + [blocks.result(place, id, "\n".join(texts)) for id, texts in outputs.items()]
