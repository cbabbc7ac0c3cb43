"""What became of a failure: whether the call has worked since, and what worked in its place."""

import json
import re

from memfold.engine.events import Source
from memfold.engine.fold.projection import Fold
from memfold.engine.formats.messages import flatten
from memfold.engine.times import NEVER
from memfold.projections.attempts import table
from memfold.projections.attempts.table import Row
from memfold.projections.reading import calls

_LOOKED_AHEAD = 8
"""Calls and steps after a failure, among which its remedy is looked for."""
_LATER_RUNS = 100
_SHARED = 0.75
_WORD = re.compile(r"[^\W_]+")


def mended_by(fold: Fold, failure: Row, before: int = NEVER) -> Row | None:
    """A later call that shows the failure to be over: the same one, or runs that cover each of its steps."""
    action = failure.action
    same = ("family", action.family) if action.form in ("file", "address") else ("key", action.key)
    for row in table.latest(fold, *same, failed=False, before=before):
        if row.order > failure.order:
            return row
    if failure.kind == "lasting":  # Another spelling that works does not make this one right.
        return None
    doubted = action.steps
    for origin in dict.fromkeys(part.origin for part in action.parts() or [action] * action.checks):
        for row in table.latest(fold, "origin", origin, failed=False, most=_LATER_RUNS, before=before):
            if row.order > failure.order and not (doubted := calls.unproven(doubted, row.action.steps)):
                return row
    return None


def is_over(fold: Fold, result: Source) -> bool:
    """Whether that event has failures, and all of them have been put right."""
    where = "session = ? AND result = ? AND failed = 1"
    found = [mended_by(fold, row) for row in table.select(fold, where, result.session, result.id, index="by_result")]
    return bool(found) and all(found)


def remedy(fold: Fold, failure: Row, before: int = NEVER) -> Row | None:
    """The call soon after it that did the same job in another way, and worked."""
    where = """session = ? AND position >= ? AND (seq, rank) > (?, ?) AND failed NOT NULL AND logged < ?
        ORDER BY position, rank LIMIT ?"""
    after = (failure.session, failure.answered, failure.seq, failure.rank, before, _LOOKED_AHEAD)
    for distance, row in enumerate(table.select(fold, where, *after, index="by_session")):
        passes = failure.kind == "check" and not calls.unproven(failure.action.steps, row.action.steps)
        if not row.failed and (passes or row.action.key == failure.action.key):
            return None
        if not row.failed and _stands_in(row, failure, distance):
            return row
    return None


def _stands_in(row: Row, failure: Row, distance: int) -> bool:
    new, old = row.action, failure.action
    if new.form == old.form == "command":
        return _same_job(new.target, old.target) and not (old.checks and calls.is_everyday(new.target))
    if new.form == old.form == "address":
        return _same_page(new.target, old.target, distance)
    if new.form == old.form == "file":
        return new.target != old.target and new.target.rpartition("/")[2] == old.target.rpartition("/")[2]
    if new.tool == old.tool:
        return _same_request(json.loads(row.arguments), json.loads(failure.arguments))
    if new.form == "command" and old.form == "other":
        return len(new.steps) == 1 and old.target in calls.head(new.target)
    return old.form == "address" and old.target in new.target


def _same_job(new: str, old: str) -> bool:
    """Another program or other flags, for the same subcommands and files."""
    now, was = ([word for word in text.split() if not word.startswith("-")] for text in (new, old))
    wanted = set(was[1:] or was)
    shorter = len(now) > 1 and now[0] == was[0] and now[-1] == was[-1] and set(now) <= set(was) if was else False
    return shorter or (bool(wanted) and len(wanted.intersection(now)) >= _SHARED * len(wanted))


def _same_page(new: str, old: str, distance: int) -> bool:
    """A copy of it, or a page of its site that is not just the next in a list."""
    (host, _, path), (old_host, _, old_path) = (each.partition("://")[2].partition("/") for each in (new, old))
    if old.partition("://")[2] in new and (host != old_host or path == old_path):
        return True
    site, old_site = host.removeprefix("www."), old_host.removeprefix("www.")
    if not (f".{site}".endswith(f".{old_site}") or old_site.endswith(f".{site}")):
        return False
    (folder, _, page), (old_folder, _, old_page) = path.rpartition("/"), old_path.rpartition("/")
    words, old_words = set(_WORD.findall(page)), set(_WORD.findall(old_page))
    if old_words and old_words <= words:
        return True
    return not distance and not (folder == old_folder and (folder or words & old_words))


def _same_request(new: object, old: object) -> bool:
    """It is about the same thing, or has most of the same arguments."""
    if not (isinstance(new, dict) and isinstance(old, dict) and old):
        return False
    same = [name for name, value in old.items() if new.get(name) == value]
    first, (was, now) = next(iter(old)), (_WORD.findall(flatten([*each.values()]).lower()) for each in (old, new))
    return first in same or 2 * len(same) > len(old) or (bool(was) and set(was) <= set(now))
