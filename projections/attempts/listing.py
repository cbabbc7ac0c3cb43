"""The attempts that a caller asks for, with like calls counted together."""

import json
from typing import Any

from memfold.engine import times
from memfold.engine.fold.projection import Fold
from memfold.engine.formats.messages import flatten
from memfold.projections.attempts import pitfalls, remedies, table
from memfold.projections.attempts.pitfalls import Pitfall
from memfold.projections.attempts.projection import abridged
from memfold.projections.attempts.table import Row
from memfold.projections.reading import calls
from memfold.projections.results import Attempt

_CITED = 10
"""The latest calls of an attempt, whose events are its sources."""


def listed(fold: Fold, tool: str | None, arguments: Any, failed: bool | None, limit: int) -> list[Attempt]:
    """The latest first."""
    sql = "SELECT seq, rank, key, arguments FROM attempts WHERE scope_id = ? AND failed >= ? AND NOT step"
    found, seen = list[Attempt](), set[str]()
    key, part = calls.action(tool or "", arguments).key, abridged(arguments)
    for seq, rank, own, given in fold.db.run(f"{sql} {table.NEWEST_FIRST}", (fold.scope_id, bool(failed))).fetchall():
        if own in seen or not (arguments is None or own == key or _has(json.loads(given), part)):
            continue
        seen.add(own)
        if (row := table.at(fold, seq, rank)) and (tool is None or row.action.tool.lower() == tool.lower()):
            attempt = _attempt(fold, row)
            found += [attempt] if failed in (None, attempt.failed) else []
            if len(found) == limit:
                break
    return found


def _has(arguments: Any, part: Any) -> bool:
    """Some of its arguments, or a text that is in one."""
    if isinstance(part, dict):
        return isinstance(arguments, dict) and all(arguments.get(name) == value for name, value in part.items())
    return flatten(part).lower() in flatten(arguments).lower()


def _attempt(fold: Fold, row: Row) -> Attempt:
    where = "key = ? AND failed NOT NULL AND NOT step"
    latest = table.select(fold, f"{where} {table.NEWEST_FIRST} LIMIT ?", row.action.key, _CITED, index="by_key")
    sql = f"SELECT count(*) FROM attempts WHERE scope_id = ? AND {where}"
    last, count = latest[0], fold.db.value(sql, fold.scope_id, row.action.key)
    failed = bool(last.failed) and not remedies.mended_by(fold, last)
    pitfall = pitfalls.typical(fold, [each for each in latest if each.failed]) if failed else Pitfall(last, None)
    cited = [*latest, pitfall.remedy] if pitfall.remedy else latest
    return Attempt(
        tool=last.action.tool,
        arguments=json.loads(last.arguments),
        failed=failed,
        error=last.error if failed else None,
        count=count,
        last_at=times.moment(last.time),
        worked_instead=pitfall.instead.strip("`") or None,
        sources=list(dict.fromkeys(source for each in cited for source in each.sources)),
    )
