"""The briefing's sections on the calls that keep working and those that keep failing.

They are made after each change, so only the latest calls are counted. A line has no count or date, and cites the
earliest calls that bear it out, so that it seldom changes.
"""

import re
from collections import Counter

from memfold.engine.fold.projection import Fold, Section
from memfold.projections.attempts import pitfalls, table
from memfold.projections.attempts.pitfalls import Pitfall
from memfold.projections.attempts.table import Row
from memfold.projections.reading import calls
from memfold.projections.reading.calls import Action

_LATEST_WORKED, _LATEST_FAILED = 400, 200
_MOST_HABITS, _MOST_PITFALLS = 6, 8
_SESSIONS = 3
"""In which a call must have worked to be a habit. For a test or lint run, two will do."""
_RARE = 8
"""A habit is left out if the commonest is in this many times as many sessions."""
_LONGEST_HABIT = 100
_OF_ONE_ORIGIN = 3
_FIRST_FAILURES = 6
_RECORD = re.compile(r"\d|\b[A-Z]{5}")
"""A call that names a record by its id shows no way of working."""
_ONE_OFF = re.compile(r"""["'<;]|--(?:help|version)""")
_PLAIN_BUILD = re.compile(r"(?:go|cargo|dotnet|swift|zig) build(?: \.\S*)?")
"""It is the same in every project of that language."""


def name(call: Action) -> str | None:
    """What it is counted under. None for what is the same everywhere, such as reading a file, or is never repeated."""
    if call.form == "file" or not 0 < len(call.target) <= _LONGEST_HABIT:
        return None
    if call.form != "command":
        return None if call.form == "other" and _RECORD.search(call.target) else call.key
    if len(call.steps) > 1 or calls.is_everyday(call.target) or _ONE_OFF.search(call.target):
        return None
    if _PLAIN_BUILD.fullmatch(call.target):
        return None
    return " ".join(calls.head(call.target)) if call.checks else call.key


def sections(fold: Fold) -> list[Section]:
    working = [(text, row.sources) for text, row in _working(fold)]
    failing = [(each.text, each.sources) for each in _failing(fold)]
    found = [Section("How things are done here (these calls keep working)", working)]
    return [each for each in (*found, Section("What keeps failing", failing)) if each.lines]


def _working(fold: Fold) -> list[tuple[str, Row]]:
    """Each is shown as most sessions run it.

    If no one way leads it is shown by its first words, and only where no check is always run in the same way.
    """
    sql = """SELECT habit, count(DISTINCT session) AS sessions, group_concat(key) FROM (
        SELECT DISTINCT habit, session, key FROM (SELECT habit, session, key FROM attempts INDEXED BY attempts_habitual
        WHERE scope_id = ? AND failed = 0 AND habit NOT NULL ORDER BY time DESC LIMIT ?))
        GROUP BY habit HAVING sessions > 1 ORDER BY sessions DESC, habit LIMIT ?"""
    counted = fold.db.run(sql, (fold.scope_id, _LATEST_WORKED, 2 * _MOST_HABITS)).fetchall()
    fixed, varying = list[tuple[str, Row]](), list[tuple[str, Row]]()
    for habit, sessions, keys in counted:
        if sessions * _RARE < counted[0][1]:
            break
        key = max(sorted(usual := Counter(keys.split(","))), key=usual.__getitem__)
        (row,) = table.select(fold, f"key = ? AND failed = 0 {table.OLDEST_FIRST} LIMIT 1", key, index="by_key")
        if (sessions >= _SESSIONS or row.action.checks) and not pitfalls.evidence(fold, row.action, "key"):
            if usual[key] * 2 > sessions or row.action.target == habit:
                fixed.append((row.action.label, row))
            else:
                varying.append((f"`{habit} …`", row))
    found = fixed if any(row.action.checks for _, row in fixed) else fixed + varying
    return sorted(found[:_MOST_HABITS], key=lambda pair: (not pair[1].action.checks, pair[0]))


def _failing(fold: Fold) -> list[Pitfall]:
    """The mistakes of the most sessions lead."""
    found, origins = dict[str, Pitfall](), Counter[str]()
    for level in ("family", "key"):
        sql = f"""SELECT {level}, family, origin, count(DISTINCT session) AS sessions FROM (
            SELECT key, family, origin, session, kind FROM attempts INDEXED BY attempts_failed
            WHERE scope_id = ? AND failed = 1 ORDER BY time DESC LIMIT ?) WHERE kind NOT IN ('check', 'stumble')
            GROUP BY 1, 2, 3 HAVING sessions > 1 ORDER BY sessions DESC, 1"""
        for value, family, origin, _ in fold.db.run(sql, (fold.scope_id, _LATEST_FAILED)).fetchall():
            if family in found or len(found) == _MOST_PITFALLS or origins[origin] == _OF_ONE_ORIGIN:
                continue
            failures = [row for row in pitfalls.standing(fold, level, value, _FIRST_FAILURES)[0] if row.kind != "check"]
            if failures := pitfalls.in_several_sessions(failures):
                found[family] = pitfalls.typical(fold, failures)
                origins[origin] += 1
    return list(found.values())
