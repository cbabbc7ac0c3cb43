"""Which calls are known to fail, and the words in which an agent is told so."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

from msgspec import Struct

from memfold.engine import times
from memfold.engine.events import Source
from memfold.engine.fold.projection import Fold
from memfold.engine.formats.messages import flatten
from memfold.projections.attempts import remedies, table
from memfold.projections.attempts.table import Row
from memfold.projections.reading.calls import Action
from memfold.projections.results import Hit
from memfold.projections.text.prose import one_line

REFERENCE = "attempt"
"""The kind of a hit that has advice, and the first word of its reference."""

_MOST_FAILURES, _MOST_SEARCHED, _MOST_COMPARED = 200, 12, 3
_LONGEST_CHANGE = 200
_LEVELS = ("key", "family", "origin")
_MAY_BE_DEAD_END = "failed = 1 AND kind NOT IN ('check', 'stumble')"
_NO_PROGRAM = re.compile(r"(?i)command not found|not recognized as")
_OF_ARGUMENTS = re.compile(r"(?i)\b(?:400|404|410|422)\b|not found|no such|invalid|unknown|not exist|missing")


class Pitfall(Struct):
    """A failure, with what worked in its place."""

    failure: Row
    remedy: Row | None

    @property
    def text(self) -> str:
        said = f"{self.failure.action.label} failed: {self.failure.error.rstrip('.')}."
        return f"{said} What worked instead: {self.instead}" if self.remedy else said

    @property
    def instead(self) -> str:
        """The remedy. If that is too long to show whole, the arguments in which it differs."""
        if not self.remedy:
            return ""
        call, (new, old) = self.remedy.action, (json.loads(row.arguments) for row in (self.remedy, self.failure))
        if not (call.label.endswith("…)") and call.tool == self.failure.action.tool and type(new) is type(old) is dict):
            return call.label
        changed = flatten({name: value for name, value in new.items() if old.get(name) != value})
        return f"{call.tool}(…, {one_line(changed, _LONGEST_CHANGE)})" if changed else call.label

    @property
    def sources(self) -> list[Source]:
        return self.failure.sources + (self.remedy.sources if self.remedy else [])


def _gist(error: str) -> str:
    return re.sub(r"\d{4,}|\d+\.\d+", "#", error.lower())


def standing(fold: Fold, level: str, value: str, first: int = 0) -> tuple[list[Row], bool]:
    """The failures of a key, family or origin since it last worked, the newest first. And whether it ever has.

    With `first`, only so many of the oldest, and one for each session and error.
    """
    worked = table.latest(fold, level, value, failed=False)
    where = f"{level} = ? AND failed = 1 AND (time, seq, rank) > (?, ?, ?) "
    where += "GROUP BY session, error ORDER BY min(seq), rank" if first else table.NEWEST_FIRST
    since = worked[0].order if worked else (-times.NEVER, 0, 0)
    found = table.select(fold, f"{where} LIMIT ?", value, *since, first or _MOST_FAILURES, index=f"by_{level}")
    return found, bool(worked)


def in_several_sessions(failures: Sequence[Row]) -> list[Row]:
    """The failures whose error was met in more than one session."""
    met = Counter(gist for gist, _ in {(_gist(row.error), row.session) for row in failures})
    return [row for row in failures if met[_gist(row.error)] > 1]


def evidence(fold: Fold, call: Action, level: str) -> list[Row]:
    """The failures by which this call is expected to fail. The less alike the calls, the more it takes."""
    failures, has_worked = standing(fold, level, getattr(call, level))
    if not failures:
        return []
    if level == "key":
        sure = failures[0].kind == "lasting" or (len(failures) > 1 and failures[0].kind != "check")
        return failures if sure and not remedies.mended_by(fold, failures[0]) else []
    if level == "family":
        if has_worked:
            return in_several_sessions([row for row in failures if row.kind != "check"])
        return failures if len({row.session for row in failures}) > 1 else []
    if call.form == "command":
        return [row for row in failures if _NO_PROGRAM.search(row.error) and call.target.split()[0] in row.error]
    general = in_several_sessions([row for row in failures if not _OF_ARGUMENTS.search(row.error)])
    return general if not has_worked and len({row.action.family for row in general}) > 1 else []


def typical(fold: Fold, failures: Sequence[Row]) -> Pitfall:
    """One failure to stand for them all: that with the commonest remedy that still works, or else the first."""
    tried = (Pitfall(row, remedies.remedy(fold, row)) for row in failures[:_MOST_SEARCHED])
    found = list(islice((each for each in tried if each.remedy), _MOST_COMPARED))
    usual = Counter(each.remedy.action.key for each in found if each.remedy)
    for key, _ in usual.most_common():
        if not any(row.kind == "lasting" for row in standing(fold, "key", key)[0]):
            return next(each for each in found if each.remedy and each.remedy.action.key == key)
    return Pitfall(failures[0], None)


def warning(fold: Fold, call: Action) -> str | None:
    for each, level in ((each, level) for each in [call, *call.parts()] for level in _LEVELS):
        if failures := evidence(fold, each, level):
            day = times.local_day(failures[0].time, fold.policy.timezone)
            count = "once, on" if len(failures) == 1 else f"{len(failures)} times, last on"
            subject = "This call" if level == "key" and each is call else "A call like this"
            return f"{subject} has failed {count} {day}. {typical(fold, failures).text}"
    return None


def advice(fold: Fold, call: Action, error: str) -> Hit | None:
    """What worked when a call like this one failed in the same way."""
    # What replaced another page or record does not replace this one.
    for level in _LEVELS if call.form == "command" else _LEVELS[:2]:
        failures = table.latest(fold, level, getattr(call, level), failed=True, most=_MOST_FAILURES)
        alike = [row for row in failures if _gist(row.error) == _gist(error)]
        if alike and (found := typical(fold, alike)).remedy:
            return _hit(found.failure, found.remedy)
    return None


def _hit(failure: Row, remedy: Row) -> Hit:
    """A failure and its remedy as a hit. Nothing else decides its text, so a context that showed it stays the same."""
    found, reference = Pitfall(failure, remedy), f"{REFERENCE} {failure.seq} {failure.rank} {remedy.seq} {remedy.rank}"
    return Hit(found.text, REFERENCE, 0, found.sources, times.moment(failure.time), reference=reference)


def reopen(fold: Fold, reference: str) -> Hit | None:
    numbers = [int(each) for each in reference.split()[1:]]
    failure, remedy = table.at(fold, *numbers[:2]), table.at(fold, *numbers[2:])
    return _hit(failure, remedy) if failure and failure.failed and remedy and remedy.failed == 0 else None


def any_possible(fold: Fold) -> bool:
    """Whether the scope has a failure that could be a dead end. Any later result may put it right."""
    sql = f"SELECT 1 FROM attempts INDEXED BY attempts_failed WHERE scope_id = ? AND {_MAY_BE_DEAD_END}"
    return bool(fold.db.value(sql, fold.scope_id))


def dead_ends(fold: Fold, sessions: Sequence[str], logged: range) -> Iterator[Pitfall]:
    """What failed in these sessions in that time and had not worked by its end, less what was put right at once.

    The latest leads.
    """
    where = f"session = ? AND {_MAY_BE_DEAD_END} AND logged >= ? AND logged < ?"
    rows = [
        row
        for each in sessions
        for row in table.select(fold, where, each, logged.start, logged.stop, index="by_result")
    ]
    last = {row.action.key: row for row in sorted(rows, key=lambda row: row.order)}
    for row in sorted(last.values(), key=lambda row: row.order, reverse=True):
        action, before = row.action, logged.stop
        like = table.latest(fold, "family", action.family, failed=False, before=before) if row.kind == "other" else []
        if action.on_files or (like and like[0].order > row.order) or remedies.mended_by(fold, row, before):
            continue
        remedy = remedies.remedy(fold, row, before)
        if not remedy or action.form == "address":  # A page that is gone may be linked to again.
            yield Pitfall(row, remedy)
