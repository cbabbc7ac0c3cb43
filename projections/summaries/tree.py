"""The tree of summaries: chunk to session, and chunk to day to week to project."""

from datetime import date

import msgspec
from msgspec import Struct

from memfold.engine import codec
from memfold.engine.fold.projection import Fold
from memfold.engine.times import DAY, NEVER
from memfold.projections.summaries import lines
from memfold.projections.summaries.lines import Line

SCHEMA = """
    CREATE TABLE summaries (
        scope_id INTEGER, level TEXT, key TEXT, parent TEXT, status TEXT, expires INTEGER, data BLOB,
        UNIQUE (scope_id, level, key));
    CREATE INDEX summaries_by_parent ON summaries (scope_id, parent)
"""
ABOVE = {"chunk": "day", "day": "week", "week": "project"}
_POOL = 3


class Span(Struct, array_like=True):
    """The events of a chunk. `check` is a running checksum of them."""

    session: str
    start: int
    stop: int
    day: str
    last_time: int
    check: int = 0

    @property
    def key(self) -> str:
        return f"{self.session}#{self.start}"


class Node(Struct, array_like=True):
    """`status` is extractive, pending, model or degraded.

    Above a chunk, `pool` holds the best lines of the children. A changed child is merged into it, so an update reads
    one child however many there are, and the model never sees more than the pool.
    """

    level: str
    key: str
    parent: str = ""
    status: str = "extractive"
    lines: list[Line] = []
    pool: list[Line] = []
    span: Span | None = None
    job: str = ""
    reason: str = ""


def week_of(day: str) -> str:
    year, week, _ = date.fromisoformat(day).isocalendar()
    return f"{year}-W{week:02}"


def blank(level: str, key: str) -> Node:
    return Node(level, key, week_of(key) if level == "day" else "project" if level == "week" else "")


def load(fold: Fold, level: str, key: str, now: int = 0) -> Node | None:
    sql = "SELECT data FROM summaries WHERE scope_id = ? AND level = ? AND key = ? AND expires > ?"
    stored = fold.db.value(sql, fold.scope_id, level, key, now or fold.now)
    return codec.thaw(stored, Node) if stored else None


def save(fold: Fold, node: Node) -> int:
    """Returns when it expires."""
    days = fold.policy.lifetimes
    lifetime = {"chunk": days.week, "session": days.session, "day": days.day, "week": days.week}.get(node.level)
    expires = fold.now + int(lifetime * DAY) if lifetime else NEVER
    row = (fold.scope_id, node.level, node.key, node.parent, node.status, expires, codec.freeze(node))
    fold.db.run("REPLACE INTO summaries VALUES (?, ?, ?, ?, ?, ?, ?)", row)
    return expires


def ceiling(fold: Fold, level: str) -> int:
    return getattr(fold.policy.ceilings, level)  # type: ignore[no-any-return]


def from_child(key: str, found: list[Line]) -> list[Line]:
    return [msgspec.structs.replace(line, origin=key) for line in found]


def absorb(fold: Fold, node: Node, child: str, found: list[Line]) -> None:
    """Put a child's lines in place of those it gave before."""
    limit = ceiling(fold, node.level)
    merged = [line for line in node.pool or node.lines if line.origin != child] + from_child(child, found)
    pooled = fold.policy.model and node.level != "session"
    node.pool = lines.select(merged, limit * _POOL) if pooled else []
    node.lines = lines.select(node.pool or merged, limit, standing=node.level == "session")
