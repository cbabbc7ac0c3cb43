"""93381ba kept a model's rejection of a statement as a statement. It is now a mark on the one that was rejected."""

from typing import Any

from msgspec.structs import replace

from memfold.engine import codec
from memfold.engine.archive.interface import Archive
from memfold.engine.events import Source
from memfold.engine.settings import Policy
from memfold.projections.reading.statement import statement_id

_TEXT, _KIND, _SOURCE, _ORIGIN, _ENDS = 0, 1, 4, 6, 12
"""Places in a stored statement, which is an array."""


def migrate(archive: Archive, _: Policy) -> None:
    for stored in archive.scopes():
        for item in archive.items("kept", stored.id):
            if item.owner == "facts":
                kept = codec.thaw(item.data, dict[str, Any])
                if (marked := _marked(kept["statements"])) != kept["statements"]:
                    archive.put("kept", stored.id, [replace(item, data=codec.freeze(kept | {"statements": marked}))])


def _marked(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    rejections = [row for row in rows if row["statement"][_KIND] == "rejection"]
    named = {id for row in rejections for id in row["statement"][_ENDS]}

    def is_rejected(statement: list[Any]) -> bool:
        return statement[_ORIGIN] == "pattern" and statement_id(Source(**statement[_SOURCE]), statement[_TEXT]) in named

    return [row | {"rejected": True} if is_rejected(row["statement"]) else row for row in rows if row not in rejections]
