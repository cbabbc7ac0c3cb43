"""Answers to everyday questions: what was done, what is open, why a file changed, and what a session was about."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date
from itertools import islice
from pathlib import PurePosixPath

from msgspec.structs import replace

from memfold.engine import times
from memfold.engine.events import Source
from memfold.engine.fold.projection import Fold
from memfold.engine.formats.content import Call
from memfold.projections.attempts import table as attempts
from memfold.projections.context import handover
from memfold.projections.line import Line
from memfold.projections.results import Summary, SummaryLine, Title
from memfold.projections.summaries import lines, outline, status, tree
from memfold.projections.text.prose import one_line
from memfold.projections.work_state import notes, tasks
from memfold.projections.work_state.tasks import TaskNote

_REPORTED = ("goal", "done", "decisions")
_MOST_CHANGES, _MOST_OPEN = 30, 100
_LONGEST_NAME, _LONGEST_TITLE = 100, 80

_Part = tuple[str, list[Line]]
"""A piece of text, and the lines in it."""


def _summary(level: str, key: str, parts: Iterable[_Part], gap: str = "\n") -> Summary | None:
    if not (found := list(parts)):
        return None
    shown = [SummaryLine(line.section, line.text, line.sources) for _, part in found for line in part]
    sources = list(dict.fromkeys(source for line in shown for source in line.sources))
    return Summary(level, key, gap.join(text for text, _ in found), sources, shown, "extractive", "", [])


def done(fold: Fold, first: date, last: date) -> Summary | None:
    """What the summaries of those days say was asked, done and decided, by day and task."""
    weeks = [week for week in _children(fold, "project", "project") if week >= tree.week_of(first.isoformat())]
    days = [day for week in weeks for day in _children(fold, "week", week) if first <= date.fromisoformat(day) <= last]
    return _summary("period", f"{first} to {last}", (part for day in days for part in _day(fold, day)), "\n\n")


def _children(fold: Fold, level: str, key: str) -> list[str]:
    return found.children if (found := outline.read(fold, level, key, fold.now)) else []


def _day(fold: Fold, day: str) -> Iterator[_Part]:
    by_task = defaultdict[str, list[Line]](list)
    for line in sorted(outline.lines_of_day(fold, day), key=lambda line: line.time):
        if line.section in _REPORTED:
            by_task[tasks.named_at(fold, line.sources[0].session, line.time)].append(line)
    for task, found in by_task.items():
        heading = f"## {date.fromisoformat(day):%A} {day}" + (f", {one_line(task, _LONGEST_NAME)}" if task else "")
        yield f"{heading}\n{lines.render(found, period=True).removeprefix(lines.STORY_HEADING).lstrip()}", found


def still_open(fold: Fold) -> Summary | None:
    """By task, the one last worked on first."""
    parts, room = list[_Part](), _MOST_OPEN
    for block in handover.unfinished(fold):
        shown, more = list(block.lines[-room:] if room else ()), max(len(block.lines) - room, 0)
        rows = [f"- {line.text} ({line.day})" for line in shown] + [f"- ({more} more)"] * bool(more)
        parts.append(("\n".join([block.heading, *rows]), shown))
        room -= len(shown)
    return _summary("open", "open", parts)


def changes(fold: Fold, path: str) -> Summary | None:
    """The requests for which a tool wrote a file whose path ends so, the latest first."""
    found = list(islice(_changes(fold, path), _MOST_CHANGES + 1))
    if len(found) > _MOST_CHANGES:
        found[-1] = "(Earlier changes are left out.)", []
    return _summary("file", path, found)


def _changes(fold: Fold, path: str) -> Iterator[_Part]:
    wanted, seen = _parts(path), set[tuple[str, str]]()
    where = f"failed = 0 AND NOT step AND (instr(arguments, ?) OR instr(arguments, '*** ')) {attempts.NEWEST_FIRST}"
    for row in attempts.select(fold, where, json.dumps(wanted[-1])[1:-1]) if wanted else ():
        if not (written := [each for each in _written(fold, row) if _parts(each)[-len(wanted) :] == wanted]):
            continue
        session = tasks.top_session(fold, row.session)
        turn = tasks.turn_at(fold, session, row.time)
        if (request := (session, turn[0].note.event if turn else "")) in seen:
            continue
        seen.add(request)
        day, task = times.local_day(row.time, fold.policy.timezone).isoformat(), tasks.named_at(fold, session, row.time)
        about = [day, one_line(task, _LONGEST_NAME), f"session {one_line(session, _LONGEST_NAME)}"]
        file = Line.of("outputs", _shortened(written[0], len(wanted) + 2), row.sources[1:], row.time, day, 0)
        told = status.unforgotten(fold, list(map(_line, turn)))
        rows = [f"  {'Asked' if line.section == 'goal' else 'Outcome'}: {line.text}" for line in told]
        yield "\n".join([f"- {', '.join(filter(None, about))}: {file.text}", *rows]), [file, *told]


def _written(fold: Fold, row: attempts.Row) -> list[str]:
    """The table has only the start of a patch, which may name more files."""
    calls = [Call(row.call, row.action.tool, json.loads(row.arguments))]
    if "*** " in row.arguments:
        events = fold.read(row.session, row.position, row.position + 1)
        calls = [call for event in events for call in event.message.calls if call.id == row.call] or calls
    return [path for call in calls for path in notes.pending_call(call, row.event).paths]


def _parts(path: str) -> tuple[str, ...]:
    return PurePosixPath(path.strip().replace("\\", "/")).parts


def _shortened(path: str, most: int) -> str:
    return "/".join(["…", *_parts(path)[-most:]]) if len(_parts(path)) > most + 1 else path


def _line(each: TaskNote) -> Line:
    note = each.note
    sources = [Source(each.session, id) for id in (note.event, note.request) if id]
    return replace(Line.of(note.section, note.text, sources, note.time, "", 0), quotes=note.quotes)


def titles(fold: Fold) -> dict[str, Title]:
    """By session."""
    found = {}
    for session in tasks.sessions(fold):
        asked = status.unforgotten(fold, list(map(_line, tasks.first_requests(fold, session))))
        text = one_line(asked[0].text, _LONGEST_TITLE) if asked else ""
        found[session] = Title(text, tasks.named_at(fold, session, times.NEVER) or None, tasks.parent_of(fold, session))
    return found
