"""Reading summaries. What is still open is added as extractive text at the time of reading."""

from memfold.engine.fold.projection import Fold
from memfold.projections.attempts import remedies
from memfold.projections.line import BINDING, Line
from memfold.projections.results import Summary, SummaryLine
from memfold.projections.summaries import holds, lines, status, tree
from memfold.projections.summaries.projection import open_chunk
from memfold.projections.summaries.tree import Node

_OPEN_READ = 200


def _open_chunks(fold: Fold, level: str, key: str, most: int) -> list[Node]:
    where, values = "", list[str]()
    if level in ("session", "chunk"):
        where, values = "AND session = ?", [key.rpartition("#")[0] if level == "chunk" else key]
    sql = f"SELECT session, day FROM open_chunks WHERE scope_id = ? {where} ORDER BY seq DESC"
    found = []
    for session, day in fold.db.run(sql, (fold.scope_id, *values)):
        if {"day": day, "week": tree.week_of(day)}.get(level, key) == key and (chunk := open_chunk(fold, session)):
            found.append(Node("chunk", chunk.span.key, day, lines=chunk.extract(fold.policy), span=chunk.span))
            if len(found) == most:
                break
    return found


def _with_open(fold: Fold, node: Node, opened: list[Node]) -> list[Line]:
    if not opened:
        return node.lines
    merged, level = node.lines + [line for chunk in opened for line in chunk.lines], node.level
    ceiling = tree.ceiling(fold.policy, level)
    return lines.select(merged, ceiling, standing=level in ("session", "chunk"), present=level == "project")


def _holding(fold: Fold, found: list[Line]) -> list[Line]:
    """Less what has ended, and what bound one task alone. The rules that outlast a task are facts."""
    return status.holding(fold, [line for line in found if not _of_one_task(line)])


def _of_one_task(line: Line) -> bool:
    return not line.written and (line.for_task or line.section in BINDING)


def _as_read(fold: Fold, level: str, found: list[Line]) -> list[Line]:
    """The project is the present. Any other summary is history, and says what has ended since."""
    found = [line for line in found if line.section != "failures" or not remedies.is_over(fold, line.sources[0])]
    if level != "project":
        return status.as_history(fold, found)
    ceiling, rest = tree.ceiling(fold.policy, level), _holding(fold, found)
    cited = {source for line in rest if line.section in BINDING for source in line.sources}
    rules = [line for line in holds.current(fold) if line.section in BINDING and cited.isdisjoint(line.sources)]
    # The model has chosen its lines with the rules in view, so they do not give way.
    written = lines.size(line for line in rest if line.written)
    rules = lines.select(rules, max(min(ceiling // 2, ceiling - written), 0), standing=True)
    said, room = {line.text for line in rules}, ceiling - lines.size(rules)
    rest = [line for line in rest if line.text not in said]
    return rules + (rest if not rules or lines.size(rest) <= room else lines.select(rest, room, present=True))


def read(fold: Fold, level: str, key: str, now: int) -> Summary | None:
    node, opened = tree.load(fold, level, key, now), _open_chunks(fold, level, key, _OPEN_READ)
    if level == "chunk":
        opened = [chunk for chunk in opened if chunk.key == key]
    if not node and not opened:
        return None
    node = node or Node(level, key)
    found = lines.in_reading_order(lines.said_once(_as_read(fold, level, _with_open(fold, node, opened))))
    return Summary(
        level,
        key,
        lines.render(
            sorted(found, key=lambda line: line.time),
            period=level not in ("chunk", "session"),
            dated=level in ("week", "project"),
        ),
        list(dict.fromkeys(source for line in found for source in line.sources)),
        [SummaryLine(line.section, line.text, line.sources) for line in found],
        node.status,
        node.reason,
        _children(fold, level, key, opened, now),
    )


def lines_of_day(fold: Fold, day: str) -> list[Line]:
    node = tree.load(fold, "day", day, fold.now) or Node("day", day)
    return lines.said_once(_as_read(fold, "day", _with_open(fold, node, _open_chunks(fold, "day", day, _OPEN_READ))))


def _children(fold: Fold, level: str, key: str, opened: list[Node], now: int) -> list[str]:
    if level == "chunk":
        return []
    if level == "session":
        sql = (
            "SELECT key FROM summaries WHERE scope_id = ?1 AND level = 'chunk' AND key BETWEEN ?2 || '#' AND ?2 || '#:'"
        )
    else:
        sql = "SELECT key FROM summaries WHERE scope_id = ?1 AND parent = ?2"
    keys = {child for (child,) in fold.db.run(f"{sql} AND expires > ?3", (fold.scope_id, key, now))}
    keys |= {{"project": tree.week_of(c.parent), "week": c.parent}.get(level, c.key) for c in opened}
    if level in ("project", "week"):
        return sorted(keys)
    split = [child.rpartition("#") for child in keys]
    return ["".join(p) for p in sorted(split, key=lambda p: (p[0], int(p[2]))) if level == "day" or p[0] == key]


def names(fold: Fold, only: str | None = None) -> list[tuple[str, str]]:
    """The level and key of every summary of the scope, or of `only` that session. They are sorted."""
    sql = "SELECT level, key, iif(level = 'session', key, session) FROM summaries WHERE scope_id = ?"
    found = fold.db.run(sql, (fold.scope_id,)).fetchall()
    sql = "SELECT session, day FROM open_chunks WHERE scope_id = ?"
    for session, day in fold.db.run(sql, (fold.scope_id,)).fetchall():
        found += [("session", session, session), ("day", day, None)]
        found += [("week", tree.week_of(day), None), ("project", "project", None)]
    return sorted({(level, key) for level, key, session in found if only in (None, session)})


def statuses(fold: Fold) -> dict[str, int]:
    """How many of the scope's chunks, days, weeks and projects have each."""
    sql = "SELECT status, count(*) FROM summaries WHERE scope_id = ? AND level != 'session' AND expires > ? GROUP BY 1"
    return dict(fold.db.run(sql, (fold.scope_id, fold.now)))


def degraded(fold: Fold, *, only_this_scope: bool = False) -> int:
    """In the whole view, unless told otherwise."""
    sql = "SELECT count(*) FROM summaries WHERE status = 'degraded' AND level != 'session'"
    return int(fold.db.value(f"{sql} AND scope_id = ?", fold.scope_id) if only_this_scope else fold.db.value(sql))


def unanswered(fold: Fold) -> int:
    """The chunks of the whole view that wait for the model."""
    return int(fold.db.value("SELECT count(*) FROM summaries WHERE level = 'chunk' AND status = 'pending'"))


def unsettled(fold: Fold) -> list[tuple[int, str, str]]:
    """The scope id, level and key of each period of the whole view that waits to be condensed."""
    sql = """SELECT scope_id, level, key FROM summaries s WHERE level IN ('day', 'week', 'project')
        AND (status = 'pending' OR EXISTS (SELECT 1 FROM _timers t WHERE t.scope_id = s.scope_id
            AND projection = 'summaries' AND name = s.level || ':' || s.key))"""
    return fold.db.run(sql).fetchall()
