"""Days, weeks and the project. Each is a function of its children, whatever the order in which they came and went.

The project is the present, so it also depends on the facts that have ended since its newest event.
"""

import zlib

import msgspec

from memfold.engine.fold.projection import Fold
from memfold.engine.times import HOUR, NEVER
from memfold.projections.facts import table
from memfold.projections.line import Line
from memfold.projections.summaries import jobs, lines, tree
from memfold.projections.summaries.jobs import Summarised
from memfold.projections.summaries.tree import Node

SETTLED_AFTER = {"day": HOUR, "week": 6 * HOUR, "project": 6 * HOUR}
"""How long a period must have been still before the model condenses it."""

_IN_LINES = "session != '' AND kind != 'artifact'"
"""Facts that were said in a session, which a line may repeat."""
_MOST_ENDED = 20
_POOL = 3
"""The model chooses among lines of this many times the ceiling."""
_CHILDREN = 24
"""A summary has room for about as many lines. It is made from as many newest children, and as many weightiest."""


def pool(fold: Fold, node: Node) -> list[Line]:
    """What the model is shown of a period."""
    ceiling = tree.ceiling(fold.policy_at(node.seq), node.level) * _POOL
    return lines.select(_candidates(fold, node), ceiling, present=node.level == "project")


def _candidates(fold: Fold, node: Node) -> list[Line]:
    best = "SELECT rowid FROM summaries WHERE scope_id = ?1 AND parent = ?2 ORDER BY {} LIMIT ?3"
    newest, weightiest = best.format("seq DESC"), best.format("weight DESC, seq DESC")
    children = tree.nodes(fold, f"rowid IN ({newest}) OR rowid IN ({weightiest})", node.key, _CHILDREN)
    children.sort(key=lambda child: child.seq)
    return [line for child in children for line in tree.from_child(child.key, child.lines)]


def ended(fold: Fold, after: int = -NEVER, upto: int = NEVER) -> list[table.Row]:
    """The facts of sessions that end in that time. The latest first."""
    where = f"valid_to > ? AND valid_to <= ? AND {_IN_LINES} ORDER BY valid_to DESC, id LIMIT ?"
    return table.rows(fold, where, after, upto, _MOST_ENDED)


def awaits_endings(fold: Fold) -> bool:
    """Whether the project has settled under a model, so that only an ending would have it condensed again."""
    sql = "SELECT logged, seq FROM summaries WHERE scope_id = ? AND level = 'project'"
    found = fold.db.run(sql, (fold.scope_id,)).fetchone()
    return bool(found and found[0] + SETTLED_AFTER["project"] <= fold.clock and fold.policy_at(found[1]).model)


def _endings_mark(fold: Fold, since: int) -> int:
    """Endings count from the next whole hour, so that many corrections cost one call. It is 0 if there are none."""
    hour = fold.clock // HOUR * HOUR
    sql = f"SELECT min(valid_to) FROM facts WHERE scope_id = ? AND valid_to > ? AND {_IN_LINES}"
    if soonest := fold.db.value(sql, fold.scope_id, max(since, hour)):
        fold.set_timer("project:project", -(-soonest // HOUR) * HOUR)
    return sum(zlib.crc32(row.id.encode()) for row in ended(fold, since, hour))


def update(fold: Fold, level: str, key: str) -> None:
    if (old := tree.load(fold, level, key)) and old.job:
        fold.withdraw(old.job)
    fold.cancel_timer(f"{level}:{key}")
    sql = """SELECT max(logged), max(seq), sum(mark), max(status = 'pending'), max(status = 'model') FROM summaries
        WHERE scope_id = ? AND parent = ?"""
    logged, seq, mark, waits, joined = fold.db.run(sql, (fold.scope_id, key)).fetchone()
    if seq is None:
        return tree.delete(fold, level, key)
    node, policy = Node(level, key, tree.parent_of(level, key), logged=logged, seq=seq, mark=mark), fold.policy_at(seq)
    due = logged + SETTLED_AFTER[level]
    endings = _endings_mark(fold, logged) if level == "project" and policy.model and due <= fold.clock else 0
    job, limit = jobs.of_period(policy, level, key, mark + endings), tree.ceiling(policy, level)
    outcome = fold.recorded(job) if policy.model else None
    if outcome and outcome.answer:
        node.status, node.lines = "model", msgspec.convert(outcome.answer, Summarised).lines
        return tree.save(fold, node)
    found = pool(fold, node) if policy.model else _candidates(fold, node)
    node.lines = lines.select(found, limit, present=level == "project")
    if outcome:
        node.status, node.reason = "degraded", outcome.reason
    # A condensed week may have joined what has ended with what holds, and only the model can part them.
    elif policy.model and (lines.size(found) > limit or (level == "project" and joined)):
        if due > fold.clock:
            fold.set_timer(f"{level}:{key}", due)
        elif not waits and (lines.size(found) > limit or endings):
            node.status, node.job = "pending", fold.request(job, awaited=False)
    tree.save(fold, node)
