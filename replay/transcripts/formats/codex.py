"""Codex's rollouts. An event's id is its row's number. The event_msg rows repeat the text of the response_item rows."""

import glob
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from memfold.engine.events import MESSAGE, fingerprint
from memfold.engine.redis.log import Draft
from memfold.replay.transcripts import harness, reverts, rows
from memfold.replay.transcripts.found import Earlier, Place, Read, Row, TranscriptEvent, is_message, part

_KINDS = ("session_meta", "response_item", "event_msg", "turn_context")
_INSTRUCTIONS = "# AGENTS.md instructions"
_IDE, _REQUEST = "# Context from my IDE setup", "## My request for Codex:"
# Each piece of context is a part of its own, all in one tag. Versions keep adding tags.
_CONTEXT = re.compile(r"(?s)\s*(?:<(skill|[a-z]+(?:[_ ][a-z]+)+)(?:\s[^<>]{0,500})?>.*</\1>|</?image\b[^<>]*>)\s*")
_ARCHIVES = ("sessions", "archived_sessions")


def claims(row: Row, place: Place) -> bool:
    if place.format == "codex":
        return "type" in row or "record_type" in row
    return _is_bare_header(row) or (isinstance(row.get("payload"), dict) and row.get("type") in _KINDS)


def _is_bare_header(row: Row) -> bool:
    """Until September 2025 a rollout had this first, and then its items with nothing round them."""
    return {"id", "timestamp"} <= row.keys() <= {"id", "timestamp", "instructions", "git", "cwd"}


def read(row: Row, place: Place) -> Iterator[Read]:
    kind, payload = row.get("type"), part(row, "payload")
    if _is_bare_header(row):
        _start(row, place)
        place.kept["earlier"] = place.name
        place.when(row)
    elif kind == "session_meta":
        _start(payload, place)
    elif kind == "turn_context":
        place.move(payload.get("cwd"))
    elif kind == "event_msg" and payload.get("type") == "thread_rolled_back":
        if isinstance(turns := payload.get("num_turns"), int) and turns > 0 and place.turns:
            yield place.rewind(max(len(place.turns) - turns, 0))
    elif (item := _item_of(row)) and (said := _said(item, place)):
        if said.get("role") == "user":
            place.begin()
        if place.line > place.kept.get("standing", place.line) or _inherited(item, place):
            return
        place.when(row)
        yield _event(item, said, place)


def _event(item: Row, said: Row, place: Place) -> TranscriptEvent:
    before = place.kept.get("earlier", "")
    earlier = Earlier(Draft(MESSAGE, item, str(place.count)), "" if before == place.session else before)
    found = place.found(said, place.count, numbered=True, earlier=earlier, parent=place.kept.get("parent"))
    if not (revert := place.kept.get("revert")):
        return found
    # Row numbers start again after a rewind. A store may have these rows by their numbers alone, in a namesake.
    earlier = Earlier(found.draft, f"{place.session}~2")
    return replace(found, draft=replace(found.draft, id=f"{revert}-{place.count}"), earlier=earlier)


def _item_of(row: Row) -> Row | None:
    item = row.get("payload") if row.get("type") == "response_item" else row
    return item if is_message(item) else None


def _start(header: Row, place: Place) -> None:
    """A fork's own header is followed by a copy of its parent's rollout, unless `history_base` points to that."""
    id = place.kept["earlier"] = str(header.get("id") or place.name)
    if place.session and id != place.session and (place.count == 2 or "inherited" in place.kept):
        if "inherited" not in place.kept:
            place.kept["inherited"] = _history(id, place.path)
        return
    place.enter(id)
    place.move(header.get("cwd"), part(header, "git").get("branch"))
    place.scripted = header.get("source") == "exec"
    place.kept["subagent"] = "subagent" in part(header, "source")
    if place.kept["subagent"]:
        spawn = part(part(part(header, "source"), "subagent"), "thread_spawn")
        place.kept["parent"] = str(spawn.get("parent_thread_id") or "")[:200]
    if reverts.is_revert(header, place.path):
        place.kept["revert"] = fingerprint(ascii((header.get("timestamp"), header["history_base"])), size=4).hex()
    if place.path and (lines := reverts.standing_lines(id, place.path).get(Path(place.path).absolute())) is not None:
        place.kept["standing"] = lines
    if (parent := header.get("forked_from_id")) and not header.get("history_base"):
        place.kept["inherited"] = _history(str(parent), place.path)


def _said(item: Row, place: Place) -> Row | None:
    role = item.get("role")
    if role in ("system", "developer"):  # The client's instructions, and what hooks added.
        return None
    if role == "user":
        if not place.cwd and (cwd := re.search(r"<environment_context>[^<]*<cwd>([^<]+)", str(item.get("content")))):
            place.move(cwd[1].replace("\\\\", "\\"))
        content = harness.rewritten(_own_parts(item), _typed)
        if place.kept.get("subagent"):
            content = harness.rewritten(content, harness.set_apart)
        return item | {"content": content} if content else None
    if "output" in item:
        return item | {"output": harness.result(place, item.get("call_id"), item["output"])}
    if "call_id" in item:
        name = f"{item.get('namespace')} {item.get('name')}"
        harness.note_call(place, item["call_id"], name, item.get("arguments", item.get("input")))
    return item


def _own_parts(item: Row) -> Any:
    """Newer versions label each part of a message with where it came from."""
    parts = item.get("content")
    kinds = part(item, "internal_chat_message_metadata_passthrough").get("content_item_kinds")
    if not (isinstance(parts, list) and isinstance(kinds, list) and len(parts) == len(kinds)):
        return parts
    return [each for each, kind in zip(parts, kinds, strict=True) if str(kind).startswith(("user.", "unknown"))]


def _typed(text: str) -> str:
    if text.startswith(_IDE):
        return text.partition(_REQUEST)[2].strip()
    if text.lstrip().startswith(_INSTRUCTIONS):
        text = text.partition("</INSTRUCTIONS>")[2].strip()
    text = harness.typed(text)
    return "" if _CONTEXT.fullmatch(text) else text


def _mark(item: Row) -> str:
    """The same for an item and its copy, whose ids and times may be new."""
    words = [item.get(key) or None for key in ("type", "role", "content", "call_id", "summary", "action")]
    return fingerprint(json.dumps(words, sort_keys=True), size=6).hex()


def _inherited(item: Row, place: Place) -> bool:
    """Nothing marks where the copy ends, so it is matched with the parent's items, of which it may skip some."""
    marks = place.kept.get("inherited")
    if marks and (mark := _mark(item)) in marks:
        del marks[: marks.index(mark) + 1]
        return True
    if "role" in item:
        place.kept.pop("inherited", None)
    return False


def _history(session: str, beside: str) -> list[str]:
    """The marks of that session's items. If its rollout is gone there are none, and the fork keeps its copy."""
    if not beside:
        return []
    folder = Path(beside).absolute().parent
    home = next((each.parent for each in (folder, *folder.parents) if each.name in _ARCHIVES), None)
    named = (
        glob.iglob(f"{glob.escape(str(home / each))}/**/*{glob.escape(session)}.jsonl", recursive=True)
        for each in _ARCHIVES
        if home
    )
    for path in chain(map(Path, chain.from_iterable(named)), folder.glob("*.jsonl")):
        with suppress(OSError), rows.open_text(path) as file:
            found: Iterator[Any] = (row for _, row in rows.rows(file) if isinstance(row, dict))
            if part(next(found, {}), "payload").get("id") == session:
                return [_mark(item) for row in found if (item := _item_of(row))]
    return []
