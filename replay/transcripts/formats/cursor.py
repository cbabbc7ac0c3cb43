"""Cursor's agent transcripts. They have no ids, no times and no results of calls."""

import re
from collections.abc import Iterator

from memfold.engine.formats.content import dicts
from memfold.replay.transcripts import harness
from memfold.replay.transcripts.found import Place, Row, TranscriptEvent, part

_QUERY = re.compile(r"(?s)<user_query>(.*?)(?:</user_query>|\Z)")


def claims(row: Row, place: Place) -> bool:
    return row.get("role") in ("user", "assistant") and "content" in part(row, "message")


def read(row: Row, place: Place) -> Iterator[TranscriptEvent]:
    content = harness.rewritten(row["message"]["content"], _typed if row["role"] == "user" else _said)
    for number, block in enumerate(dicts(content), 1):
        if block.get("type") == "tool_use" and "id" not in block:
            content[content.index(block)] = block | {"id": f"call-{place.count}-{number}"}
    if content:
        place.when(row)
        yield place.found({"role": row["role"], "content": content}, place.count, numbered=True)


def _typed(text: str) -> str:
    """Around the query are the attached files and rules."""
    return "\n".join(query.strip() for query in _QUERY.findall(text)) or harness.typed(text)


def _said(text: str) -> str:
    """The model's reasoning is saved as this mark."""
    return text.removesuffix("[REDACTED]").rstrip()
