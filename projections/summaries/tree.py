"""The tree of summaries: chunk to session, and chunk to day to week to project."""

from datetime import date

import msgspec
from msgspec import Struct

from memfold.engine import codec
from memfold.engine.fold.projection import Fold
from memfold.engine.settings import Policy
from memfold.engine.times import DAY, NEVER
from memfold.projections.line import Line
from memfold.projections.settings import tuning
from memfold.projections.summaries import lines

SCHEMA = """
    CREATE TABLE summaries (
        scope_id INTEGER, level TEXT, key TEXT, parent TEXT, status TEXT, expires INTEGER, logged INTEGER, seq INTEGER,
        mark INTEGER, weight REAL, session TEXT, start INTEGER, data BLOB, story BLOB, UNIQUE (scope_id, level, key));
    CREATE INDEX summaries_by_parent ON summaries (scope_id, parent, seq, weight, logged, mark, status);
    CREATE INDEX summaries_by_status ON summaries (scope_id, status, level, expires);
    CREATE INDEX chunks_by_session ON summaries (scope_id, session, start) WHERE level = 'chunk';
    CREATE INDEX chunks_waiting ON summaries (scope_id, session, start) WHERE level = 'chunk' AND story IS NULL
"""
ABOVE = {"chunk": "day", "day": "week", "week": "project"}
OF_SESSION = "scope_id = ? AND level = 'chunk' AND session = ?"


class Span(Struct, array_like=True):
    """The events of a chunk. `check` is a running checksum of their ids and contents."""

    session: str
    start: int
    stop: int
    day: str
    last_time: int
    check: int = 0

    @property
    def key(self) -> str:
        return f"{self.session}#{self.start}"


class Story(Struct, array_like=True):
    """A session up to the end of a chunk. `answered` counts the model's answers in it. `latest` is an event time."""

    lines: list[Line] = []
    status: str = "extractive"
    latest: int = -NEVER
    answered: int = 0

    def with_lines(self, child: str, found: list[Line], policy: Policy) -> "Story":
        """With a chunk that the model did not write into it."""
        merged = lines.select(self.lines + from_child(child, found), ceiling(policy, "session"), standing=True)
        return msgspec.structs.replace(self, lines=merged)


class Node(Struct, array_like=True):
    """`status` is extractive, pending, model or degraded. `logged` and `seq` are those of the newest event under it.

    `mark` stands for the events under it, and for which chunks the model has written. It is a sum, so that it does not
    depend on how lines are chosen. A chunk whose events retention has dropped is `kept`, perhaps with its `story`.
    """

    level: str
    key: str
    parent: str = ""
    status: str = "extractive"
    lines: list[Line] = []
    span: Span | None = None
    job: str = ""
    reason: str = ""
    logged: int = 0
    seq: int = 0
    mark: int = 0
    answered_at: int = 0
    kept: bool = False
    story: Story | None = None


def chunk_mark(span: Span, *, by_model: bool) -> int:
    return 2 * span.check + by_model


def week_of(day: str) -> str:
    year, week, _ = date.fromisoformat(day).isocalendar()
    return f"{year}-W{week:02}"


def parent_of(level: str, key: str) -> str:
    return week_of(key) if level == "day" else "project" if level == "week" else ""


def load(fold: Fold, level: str, key: str, now: int = -NEVER) -> Node | None:
    """A node stays when it expires, since the nodes above it are made from it. With `now` it is then not found."""
    sql = "SELECT data FROM summaries WHERE scope_id = ? AND level = ? AND key = ? AND expires > ?"
    stored = fold.db.value(sql, fold.scope_id, level, key, now)
    return codec.thaw(stored, Node) if stored else None


def nodes(fold: Fold, where: str, *parameters: object) -> list[Node]:
    """`where` starts with the scope's id."""
    found = fold.db.run(f"SELECT data FROM summaries WHERE {where}", (fold.scope_id, *parameters))
    return [codec.thaw(stored, Node) for (stored,) in found]


def story_before(fold: Fold, session: str, start: int = NEVER) -> Story:
    """The session's story so far, from the last chunk before `start` that waits for nothing."""
    sql = f"SELECT story FROM summaries WHERE {OF_SESSION} AND start < ? AND story IS NOT NULL ORDER BY start DESC"
    stored = fold.db.value(f"{sql} LIMIT 1", fold.scope_id, session, start)
    return codec.thaw(stored, Story) if stored else Story()


def expiry(fold: Fold, node: Node) -> int:
    days = tuning(fold.policy_at(node.seq)).lifetimes
    lifetime = {"chunk": days.week, "session": days.session, "day": days.day, "week": days.week}.get(node.level)
    return node.logged + int(lifetime * DAY) if lifetime else NEVER


def save(fold: Fold, node: Node, story: Story | None = None) -> None:
    weight, place = max((line.weight for line in node.lines), default=0), node.span
    fold.db.run(
        "REPLACE INTO summaries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            *(fold.scope_id, node.level, node.key, node.parent, node.status),
            *(expiry(fold, node), node.logged, node.seq, node.mark, weight),
            *((place.session, place.start) if place else (None, None)),
            *(codec.freeze(node), story and codec.freeze(story)),
        ),
    )


def delete(fold: Fold, level: str, key: str) -> None:
    fold.db.run("DELETE FROM summaries WHERE scope_id = ? AND level = ? AND key = ?", (fold.scope_id, level, key))


def ceiling(policy: Policy, level: str) -> int:
    return getattr(tuning(policy).ceilings, level)  # type: ignore[no-any-return]


def from_child(key: str, found: list[Line]) -> list[Line]:
    return [msgspec.structs.replace(line, origin=key) for line in found]
