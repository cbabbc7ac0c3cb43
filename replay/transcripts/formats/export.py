"""memfold's own export: one event a line, and perhaps then one fact or summary a line."""

import json
from collections.abc import Iterator
from typing import Any

import msgspec

from memfold.engine import metadata, originals, times
from memfold.engine.errors import InvalidInput
from memfold.engine.events import END, INTERNAL, MESSAGE, ORIGINAL, TASK, TIMEZONE, Event
from memfold.engine.redis.log import Draft
from memfold.projections.reading.statement import FORGET_FACT, INHERIT, REMEMBER, WITHDRAW
from memfold.projections.results import FACT_KINDS, Fact, Summary
from memfold.replay.transcripts.found import Place, Row, TranscriptEvent

EXPORT_FORMAT = 1
EXPORTED = (END, REMEMBER, WITHDRAW, TIMEZONE, FORGET_FACT, INHERIT, ORIGINAL, TASK)
"""The engine's events that a user caused. The others are made anew by whichever worker reads the export."""


def export_line(event: Event) -> str:
    row = {"memfold": EXPORT_FORMAT, "session": event.session, "id": event.id, "at": event.at.isoformat()}
    row |= {"kind": event.kind, "data": event.data} | ({"meta": event.meta} if event.meta else {})
    return _line(row)


def derived_line(what: str, made: Fact | Summary) -> str:
    return _line({"memfold": EXPORT_FORMAT, "derived": what, "data": msgspec.to_builtins(made)})


def _line(row: dict[str, Any]) -> str:
    text = json.dumps(row, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()  # A lone surrogate becomes its JSON escape.


def exportable(kind: str) -> bool:
    return kind in EXPORTED or not kind.startswith(INTERNAL)


def claims(row: Row, place: Place) -> bool:
    return "memfold" in row


def read(row: Row, place: Place) -> Iterator[TranscriptEvent]:
    if row["memfold"] != EXPORT_FORMAT:
        raise InvalidInput(f"it has export format {row['memfold']!r}; upgrade memfold to read it")
    if "derived" in row:  # The worker makes it again from the events.
        return
    kind, data = row.get("kind"), row.get("data")
    if not all(isinstance(row.get(key), str) for key in ("session", "id", "kind")) or "data" not in row:
        raise InvalidInput("an exported event needs a session, an id, a kind and data")
    if not exportable(str(kind)) or not _sound(str(kind), data, row["session"]):
        raise InvalidInput(f"its data does not suit the kind {kind!r}")
    draft = Draft(str(kind), data, row["id"], place.when(row), metadata.check(row.get("meta")))
    yield TranscriptEvent(row["session"], draft, place.line, place.count, exported=True)


def _are_ids(data: Any) -> bool:
    return isinstance(data, list) and all(isinstance(id, str) for id in data)


def _sound_correction(data: dict[str, Any]) -> bool:
    return isinstance(data.get("pinned", False), bool) and _are_ids(data.get("ends", []))


def _sound(kind: str, data: Any, session: str) -> bool:
    if kind == TIMEZONE:
        times.zone(data)
    if kind == ORIGINAL:
        return bool(session) and originals.is_sound(data)
    if kind == REMEMBER:
        shape = {"text": str, "kind": str, "key": str | None, "importance": int | float}
        typed = isinstance(data, dict) and all(isinstance(data.get(key, ...), t) for key, t in shape.items())
        return typed and data["kind"] in FACT_KINDS and _sound_correction(data) and not session
    if kind == WITHDRAW:
        typed = isinstance(data, dict) and isinstance(data.get("text"), str) and bool(data.get("ends"))
        return typed and _sound_correction(data) and not session
    if kind == TASK:
        named = isinstance(data, dict) and all(isinstance(data.get(key, 0), str | None) for key in ("task", "parent"))
        return named and bool(session)
    if kind == INHERIT:
        return isinstance(data, dict) and all(map(_are_ids, data.values())) and not session
    if kind == FORGET_FACT and _are_ids(data):
        return not session
    if kind in (TIMEZONE, FORGET_FACT):
        return isinstance(data, str) and not session
    return bool(session) and (kind != MESSAGE or (isinstance(data, dict) and bool(data.keys() & {"role", "type"})))
