"""Reading the rows that format 1 kept of the built-in view at a scope's retention horizon."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from memfold.engine import codec
from memfold.engine.archive.interface import Archive
from memfold.projections.line import Line
from memfold.projections.summaries.tree import Span
from memfold.projections.work_state.state import WorkState

_BUILT_IN = "/"
"""How the key of each of its tables starts. That of a user's projection starts with the projection's name."""


class OldNode(Struct, array_like=True):
    level: str
    key: str
    parent: str
    status: str
    lines: list[Line]
    pool: list[Line]
    span: Span | None


class _OldProgress(Struct, array_like=True):
    timeline: Any
    state: WorkState


class Horizon(Struct):
    """`timers` are those of the summaries, and `states` are the sessions' work states."""

    seq: int
    nodes: list[OldNode]
    timers: dict[str, int]
    facts: list[dict[str, Any]]
    states: dict[str, WorkState]


def take_out(archive: Archive, scope_id: int) -> Horizon:
    """Read the snapshot, and delete it. It is empty for a scope of which nothing was dropped."""
    keys = [key for key in archive.keys("snapshots", scope_id) if key.startswith(_BUILT_IN)]
    tables = archive.get("snapshots", scope_id, keys)
    archive.delete("snapshots", scope_id, keys)

    def rows(table: str) -> Iterator[dict[str, Any]]:
        if item := tables.get(_BUILT_IN + table):
            columns, found = codec.thaw(item.data, tuple[list[str], list[list[Any]]])
            yield from (dict(zip(columns, row, strict=True)) for row in found)

    progress = (row for row in rows("_states") if row["name"] == "work_state")
    return Horizon(
        seq=archive.scope(scope_id).horizon,
        nodes=[codec.thaw(row["data"], OldNode) for row in rows("summaries")],
        timers={row["name"]: row["due"] for row in rows("_timers") if row["projection"] == "summaries"},
        facts=list(rows("facts")),
        states={row["key"]: codec.thaw(row["data"], _OldProgress).state for row in progress},
    )
