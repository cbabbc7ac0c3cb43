"""Comparing the rows of two views by their values."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from memfold.engine import codec
from memfold.engine.fold.file import tables
from memfold.engine.fold.projection import Fold, Projection

_ZSTD_FRAME = b"\x28\xb5\x2f\xfd"
_COLUMNS = {"_jobs": "key, projection, payload, awaited", "_scopes": "position"}
"""Where the others tell only when something was folded."""


def _value(stored: Any) -> Any:
    """Another version of zstd may compress the same value to other bytes."""
    if isinstance(stored, bytes) and stored.startswith(_ZSTD_FRAME):
        return codec.expanded_or_same(stored)
    return stored


def _rows(fold: Fold, projections: Sequence[Projection]) -> dict[str, Iterable[Any]]:
    found: dict[str, Iterable[Any]] = {}
    for projection in projections:
        fold.owner = projection.name
        found |= projection.to_compare(fold)
    for table in set(tables(fold.db)) - found.keys():
        sql = f'SELECT {_COLUMNS.get(table, "*")} FROM "{table}" WHERE scope_id = ?'
        found[table] = (tuple(map(_value, row)) for row in fold.db.run(sql, (fold.scope_id,)))
    return found


def _counted(rows: Iterable[Any]) -> Counter[int]:
    counts: Counter[int] = Counter()
    for row in rows:
        counts[hash(repr(row))] += 1
    return counts


def differences(one: Fold, other: Fold, projections: Sequence[Projection]) -> dict[str, int]:
    """For each table in which a scope's rows differ, in how many."""
    found, theirs = {}, _rows(other, projections)
    for table, rows in _rows(one, projections).items():
        own, others = _counted(rows), _counted(theirs[table])
        if count := max((own - others).total(), (others - own).total()):
            found[table] = count
    return found
