"""OpenHands' events. Those of its SDK have a `kind`, and those of its earlier releases an `action` or `observation`."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from memfold.engine.formats.content import dicts, without
from memfold.replay.transcripts import blocks, harness
from memfold.replay.transcripts.formats import chat
from memfold.replay.transcripts.found import Place, Read, Row, part

_OWN_KINDS = ("Condensation", "ConversationState", "ConversationError", "Pause", "Token", "LLMCompletionLog", "Hook")
"""How the kinds of its bookkeeping begin."""
_OWN_STEPS = (
    "agent_state_changed",
    "change_agent_state",
    "recall",
    "null",
    "condensation",
    "condense",
    "condensation_request",
)
_NOT_ARGUMENTS = (
    "kind",
    "thought",
    "is_input",
    "blocking",
    "hidden",
    "confirmation_state",
    "security_risk",
    "is_static",
)


def _is_event(row: Row) -> bool:
    if not row.keys() >= {"id", "timestamp"}:
        return False
    is_step = "source" in row and isinstance(row.get("action", row.get("observation")), str)
    return (
        is_step
        or str(row.get("kind")).endswith(("Event", "Observation"))
        or str(row.get("kind")).startswith(_OWN_KINDS)
    )


def _listed(row: Row) -> list[Row]:
    """The events of a page of its API, or of a benchmark's run."""
    return next((events for key in ("items", "events", "history") if (events := dicts(row.get(key)))), [])


def claims(row: Row, place: Place) -> bool:
    return _is_event(row) or any(map(_is_event, _listed(row)[:1]))


def read(row: Row, place: Place) -> Iterator[Read]:
    folder = Path(place.path).absolute().parent
    apart = (
        _is_event(row) and folder.name == "events"
    )  # It saves each event as a file, so a file's end is no session's.
    if not _is_event(row):
        chat.start_run(row | {"id": row.get("instance_id") or row.get("id")}, place)
    elif apart:
        place.enter(folder.parent.name)
    for event in [row] if _is_event(row) else _listed(row):
        place.when(event)
        for index, message in enumerate(_of_event(event, place) if "kind" in event else _of_step(event, place), 1):
            found = place.found(message, f"{event.get('id')}-{index}", numbered="kind" not in event and not apart)
            yield replace(found, exported=apart)


def _of_event(event: Row, place: Place) -> list[Row]:
    def words(content: object) -> str:
        return blocks.words(place, content, ("image",))

    # An observation may name its action, and not the call.
    calls: dict[str, object] = place.kept.setdefault("calls", {})
    call = event.get("tool_call_id") or calls.pop(str(event.get("action_id")), None) or event.get("id")
    match kind := str(event["kind"]):
        case "MessageEvent":
            message = part(event, "llm_message")
            said = words(message.get("content"))
            if message.get("role") != "user":
                return blocks.reply(said)
            by_person = event.get("source") == "user" and not event.get("sender")
            return blocks.prompt(said if by_person else harness.set_apart(said))
        case "SystemPromptEvent":
            return blocks.instructions(words([event.get("system_prompt")]))
        case "ActionEvent":
            calls[str(event.get("id"))] = call
            given = part(event, "tool_call").get("arguments") or without(part(event, "action"), "kind")
            use = blocks.call(place, call, event.get("tool_name"), given)
            if use["name"] == "finish":
                return blocks.reply(use["input"].get("message"))
            return blocks.reply(words(event.get("thought")), use)
        case "ObservationEvent":
            seen = part(event, "observation")
            output = words(seen.get("content", seen.get("output")))
            failed = seen.get("is_error") or seen.get("exit_code") not in (None, 0, -1)  # -1: it is still running.
            return [] if event.get("tool_name") == "finish" else [blocks.result(place, call, output, failed)]
        case "UserRejectObservation" | "AgentErrorEvent":
            return [blocks.result(place, call, event.get("rejection_reason") or event.get("error"), True)]
    if not kind.startswith(_OWN_KINDS):
        place.not_read("an event of the kind", kind)
    return []


def _of_step(step: Row, place: Place) -> list[Row]:
    action, given = step.get("action"), part(step, "args")
    if (action or step.get("observation")) in _OWN_STEPS:
        return []
    if not action:
        extras = part(step, "extras")
        code = part(extras, "metadata").get("exit_code", extras.get("exit_code"))
        failed = step.get("observation") in ("error", "user_rejected") or code not in (None, 0, -1)
        return [blocks.result(place, f"action-{step.get('cause')}", step.get("content"), failed)]
    said = blocks.words(place, given.get("content") if action in ("message", "system") else given.get("final_thought"))
    if action == "system":
        return blocks.instructions(said)
    if action in ("message", "finish"):
        return blocks.prompt(said) if step.get("source") == "user" else blocks.reply(said or given.get("thought"))
    arguments = {key: value for key, value in without(given, *_NOT_ARGUMENTS).items() if value not in (None, "")}
    return blocks.reply(given.get("thought"), blocks.call(place, f"action-{step.get('id')}", action, arguments))
