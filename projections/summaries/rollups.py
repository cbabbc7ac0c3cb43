"""Days, weeks and the project. Each is a function of its children, whatever the order in which they came and went."""

import msgspec

from memfold.engine.fold.projection import Fold
from memfold.engine.times import HOUR
from memfold.projections.summaries import jobs, lines, tree
from memfold.projections.summaries.jobs import Summarised
from memfold.projections.summaries.lines import Line
from memfold.projections.summaries.tree import Node

SETTLED_AFTER = {"day": HOUR, "week": 6 * HOUR, "project": 6 * HOUR}
"""How long a period must have been still before the model condenses it."""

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


def update(fold: Fold, level: str, key: str) -> None:
    if (old := tree.load(fold, level, key)) and old.job:
        fold.withdraw(old.job)
    fold.cancel_timer(f"{level}:{key}")
    sql = "SELECT max(logged), max(seq), sum(mark), max(status = 'pending') FROM summaries"
    logged, seq, mark, waits = fold.db.run(f"{sql} WHERE scope_id = ? AND parent = ?", (fold.scope_id, key)).fetchone()
    if seq is None:
        return tree.delete(fold, level, key)
    node, policy = Node(level, key, tree.parent_of(level, key), logged=logged, seq=seq, mark=mark), fold.policy_at(seq)
    job, limit = jobs.of_period(policy, level, key, mark), tree.ceiling(policy, level)
    outcome = fold.recorded(job) if policy.model else None
    if outcome and outcome.answer:
        node.status, node.lines = "model", msgspec.convert(outcome.answer, Summarised).lines
        return tree.save(fold, node)
    found = pool(fold, node) if policy.model else _candidates(fold, node)
    node.lines = lines.select(found, limit, present=level == "project")
    if outcome:
        node.status, node.reason = "degraded", outcome.reason
    elif policy.model and lines.size(found) > limit:
        if (due := logged + SETTLED_AFTER[level]) > fold.clock:
            fold.set_timer(f"{level}:{key}", due)
        elif not waits:
            node.status, node.job = "pending", fold.request(job, awaited=False)
    tree.save(fold, node)
