"""mem0's memories, as its `get_all` lists them. Each becomes a remembered fact."""

from collections.abc import Iterator

from memfold.engine import metadata
from memfold.engine.errors import InvalidInput
from memfold.engine.events import SCOPE_SESSION, fingerprint
from memfold.engine.redis.log import Draft
from memfold.projections.reading.statement import REMEMBER, STATED_IMPORTANCE
from memfold.replay.transcripts.found import Place, Problem, Read, Row, TranscriptEvent, part

_LABELS = ("user_id", "agent_id", "app_id", "run_id", "actor_id", "categories")
"""That of `remember`."""


def _listed(row: Row) -> list[object]:
    listed = row.get("results", row.get("memories"))
    return listed if isinstance(listed, list) else [row]


def _is_memory(item: object) -> bool:
    return isinstance(item, dict) and isinstance(item.get("memory"), str)


def claims(row: Row, place: Place) -> bool:
    return not _listed(row) or any(map(_is_memory, _listed(row)))


def read(row: Row, place: Place) -> Iterator[Read]:
    for number, item in enumerate(_listed(row), 1):
        try:
            if not isinstance(item, dict) or not _is_memory(item):
                raise InvalidInput('it has no text under "memory"')
            if item["memory"].strip():
                owner = "" if item.get("user_id") is None else str(item["user_id"])
                yield TranscriptEvent(
                    SCOPE_SESSION, _draft(item, place), place.line, place.count, exported=True, owner=owner
                )
        except InvalidInput as error:
            yield Problem(place.line, f"memory {number}: {error}")


def _draft(item: Row, place: Place) -> Draft:
    """The key makes a memory that mem0 has since updated replace its older text."""
    text, place.time = item["memory"].strip(), None
    key = f"mem0:{item['id']}" if item.get("id") else None
    fact = {"text": text, "kind": "fact", "key": key, "importance": STATED_IMPORTANCE}
    meta = metadata.check(part(item, "metadata") | {key: item[key] for key in _LABELS if item.get(key)}, "its metadata")
    id = fingerprint(ascii((item.get("id"), text, item.get("updated_at"), meta))).hex()
    return Draft(REMEMBER, fact, f"mem0-{id}", place.when(item, ("updated_at", "created_at")), meta or None)
