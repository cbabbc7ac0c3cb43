"""What the sessions of a task have noted. A session with no task is its own, and a sub-agent's is its parent's."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import takewhile

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from memfold.engine.events import SCOPE_SESSION, TASK, Event
from memfold.engine.fold.projection import Fold
from memfold.projections.line import FINDINGS
from memfold.projections.reading import findings, quotes
from memfold.projections.reading.event import Reading, is_scripted
from memfold.projections.work_state import reviews
from memfold.projections.work_state.notes import Lookup, Note
from memfold.projections.work_state.timeline import Timeline

SCHEMA = """
    CREATE TABLE task_notes (
        scope_id INTEGER, session TEXT, position INTEGER, rank INTEGER, task TEXT, parent TEXT, section TEXT,
        time INTEGER, logged INTEGER, data BLOB, UNIQUE (scope_id, session, position, rank));
    CREATE INDEX notes_by_task ON task_notes (scope_id, task, section, time);
    CREATE INDEX notes_by_parent ON task_notes (scope_id, parent) WHERE parent NOT NULL;
    CREATE INDEX notes_by_time ON task_notes (scope_id, time) WHERE task NOT NULL
"""

JOINED, CHANGES = "joined", "changes"
"""Sections beside those of the work state: a session's joining the task, and a user's changes of mind."""
_RESULTS_AT_HAND = 12
_DECODER = msgspec.msgpack.Decoder(Note)
_LOOKED_THROUGH = 400
"""Notes, to find the latest tasks."""


class TaskNote(Struct, array_like=True):
    """Retention keeps these, so the fields only grow."""

    session: str
    logged: int
    note: Note


def track(
    fold: Fold, reading: Reading, noted: list[Note], lookups: list[Lookup], reviewing: bool, timeline: Timeline
) -> None:
    event = reading.event
    found = [note for note in noted if _outlasts_its_session(note, event, bool(timeline.parent))]
    if event.message.results:
        fold.cache.setdefault(Lookup, deque(maxlen=_RESULTS_AT_HAND)).append(event)
    if event.kind == TASK:
        found.append(Note(JOINED, "", 0.0))
    elif event.message.role == "assistant":
        found += _findings(fold, reading, lookups)
        if reviewing and not (timeline.parent or event.message.calls) and "\n" in reading.words:
            found += reviews.points(reading)
    elif not (timeline.parent or is_scripted(event)):
        found += [Note(CHANGES, each.words, 0.0) for each in reading.statements if each.change]
    if found:
        stamped = (replace(note, event=event.id, time=min(event.time, event.logged)) for note in found)
        add(fold, event, timeline, [TaskNote(event.session, event.logged, note) for note in stamped])


def _outlasts_its_session(note: Note, event: Event, delegated: bool) -> bool:
    """What a user says of the whole scope is a fact, and a sub-agent's brief or a script's binds nobody else."""
    if note.section == "facts":
        return event.kind.lower() in ("observation", "fact")
    if note.section in ("constraints", "decisions") and is_scripted(event):
        return False
    if note.section == "constraints":
        return not delegated and (note.for_task or event.message.role == "record")
    if note.section == "decisions":  # The agent's own, and the user's answers to its questions, are no facts.
        return not delegated and (note.for_task or event.message.role == "assistant" or bool(event.message.results))
    if note.section == "failures":
        return event.message.role == "record"
    return not delegated and (note.section in ("goal", "questions") or note.final)


def _findings(fold: Fold, reading: Reading, lookups: list[Lookup]) -> Iterator[Note]:
    if not (lookups and reading.words and (sentences := findings.candidates(reading.sentences))):
        return
    results = [
        findings.Result(event.id, each.place, result.text, "/" in each.place and "://" not in each.place)
        for each in lookups
        for event in _event_at(fold, reading.event.session, each.position)
        for result in event.message.results
        if result.id[:100] == each.call
    ]
    for sentence in sentences:
        if shown := findings.shown_by(sentence.text, results):
            named = (quotes.whole(sentence.text, sentence.id),)
            yield Note(FINDINGS, sentence.text, 0.0, shown.place, also=[shown.event], quotes=named)


def _event_at(fold: Fold, session: str, position: int) -> list[Event]:
    """Mostly it has just been folded, and need not be read and masked again."""
    recent = [each for each in fold.cache.get(Lookup, ()) if each.position == position and each.session == session]
    return recent or list(fold.read(session, position, position + 1))


def add(fold: Fold, event: Event, timeline: Timeline, found: list[TaskNote]) -> None:
    task = timeline.task or (None if timeline.parent else event.session)
    place, owner = (fold.scope_id, event.session, event.position), (task, None if task else timeline.parent)
    fold.cache.setdefault(TaskNote, []).extend(
        (*place, rank, *owner, each.note.section, each.note.time, each.logged, msgspec.msgpack.encode(each.note))
        for rank, each in enumerate(found)
    )


def flush(fold: Fold) -> None:
    if rows := fold.cache.pop(TaskNote, None):
        fold.db.run_many("INSERT INTO task_notes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        fold.touched.add(SCOPE_SESSION)


def undo(fold: Fold, session: str, start: int) -> None:
    """As if the session's events from position `start` on had not come."""
    sql = "DELETE FROM task_notes WHERE scope_id = ? AND session = ? AND position >= ?"
    fold.db.run(sql, (fold.scope_id, session, start))


def _select(fold: Fold, where: str, *parameters: object, index: str = "") -> list[TaskNote]:
    """Without its `index` named, SQLite reads all the scope's notes in order to save a sort."""
    table = f"task_notes INDEXED BY {index}" if index else "task_notes"
    sql = f"SELECT session, logged, data FROM {table} WHERE scope_id = ?1 AND {where}"
    found = fold.db.run(sql, (fold.scope_id, *parameters))
    return [TaskNote(session, logged, _DECODER.decode(data)) for session, logged, data in found]


def between(fold: Fold, session: str, start: int, stop: int, since: int) -> list[TaskNote]:
    """Those of a session between two positions that were logged `since` then."""
    where = f"session = ? AND position >= ? AND position < ? AND logged > ? AND section != '{JOINED}'"
    return _select(fold, f"{where} ORDER BY position, rank", session, start, stop, since)


def of_session(fold: Fold, session: str) -> str:
    """Its task."""
    sql = "SELECT task, parent FROM task_notes WHERE scope_id = ? AND session = ? ORDER BY position DESC LIMIT 1"
    seen = set()
    while session not in seen:  # Two sessions may name each other.
        seen.add(session)
        task, parent = fold.db.run(sql, (fold.scope_id, session)).fetchone() or (session, "")
        if task:
            return str(task)
        session = parent
    return session


def parent_of(fold: Fold, session: str) -> str | None:
    sql = "SELECT parent FROM task_notes WHERE scope_id = ? AND session = ? AND parent NOT NULL"
    return fold.db.value(sql, fold.scope_id, session) or None


def top_session(fold: Fold, session: str) -> str:
    """For a sub-agent's session, the one in which the user spoke."""
    seen = {session}
    while (parent := parent_of(fold, session)) and parent not in seen:
        seen.add(session := parent)
    return session


def named_at(fold: Fold, session: str, time: int) -> str:
    """The task that a session had at that time. Empty if it was its own."""
    sql = "SELECT task FROM task_notes WHERE scope_id = ? AND session = ? AND time <= ? ORDER BY position DESC LIMIT 1"
    task = fold.db.value(sql, fold.scope_id, session := top_session(fold, session), time) or of_session(fold, session)
    return "" if task == session else str(task)


def turn_at(fold: Fold, session: str, time: int) -> list[TaskNote]:
    """The request that a session was working on at that time, and the report with which that turn ended, if any."""
    where = "session = ?2 AND section = 'goal' AND time <= ?3 ORDER BY position DESC LIMIT 1"
    asked = _select(fold, where, session, time)
    where = "session = ?2 AND section IN ('goal', 'done') AND time >= ?3 ORDER BY position, rank LIMIT ?4"
    after = [each for each in _select(fold, where, session, time, _LOOKED_THROUGH) if each not in asked]
    reports = list(takewhile(lambda each: each.note.section == "done" and each.note.key == after[0].note.key, after))
    return asked + reports[-1:]


def first_requests(fold: Fold, session: str) -> list[TaskNote]:
    return _select(fold, "session = ?2 AND section = 'goal' ORDER BY position LIMIT 3", session)


def sessions(fold: Fold) -> list[str]:
    """All that have noted anything."""
    return [
        name for (name,) in fold.db.run("SELECT DISTINCT session FROM task_notes WHERE scope_id = ?", (fold.scope_id,))
    ]


def sessions_of(fold: Fold, task: str) -> list[str]:
    """With their sub-agents'."""
    sql = """WITH RECURSIVE members(session) AS (
        SELECT session FROM task_notes WHERE scope_id = ?1 AND task = ?2 AND section = ?3 UNION SELECT ?2 WHERE ?4
        UNION SELECT n.session FROM members m JOIN task_notes n ON n.scope_id = ?1 AND n.parent = m.session)
        SELECT session FROM members ORDER BY 1"""
    return [name for (name,) in fold.db.run(sql, (fold.scope_id, task, JOINED, of_session(fold, task) == task))]


def notes_of(
    fold: Fold, task: str, sections: Iterable[str], logged: range, most: int, first: bool = False
) -> list[TaskNote]:
    """The latest in those sections that were `logged` in that time, or the `first`. The oldest leads."""
    names, order = ", ".join(f"'{name}'" for name in sections), "" if first else " DESC"
    where = f"task = ?2 AND section IN ({names}) AND logged >= ?3 AND logged < ?4"
    where += f" ORDER BY time{order}, logged{order}, position{order}, rank{order}, session LIMIT ?5"
    found = _select(fold, where, task, logged.start, logged.stop, most, index="notes_by_task")
    return found if first else found[::-1]


def of_subagents(fold: Fold, sessions: list[str], logged: range) -> list[TaskNote]:
    where = (
        f"parent = ?2 AND section != '{JOINED}' AND logged >= ?3 AND logged < ?4 ORDER BY time, position, rank, session"
    )
    found = (_select(fold, where, each, logged.start, logged.stop, index="notes_by_parent") for each in sessions)
    return [each for of_one in found for each in of_one]


def latest(fold: Fold, logged: range) -> list[str]:
    """The names of the tasks that were last worked on, the latest first."""
    sql = f"""SELECT task FROM task_notes INDEXED BY notes_by_time WHERE scope_id = ? AND task NOT NULL
        AND section != '{JOINED}' AND logged >= ? AND logged < ? ORDER BY time DESC, session, position LIMIT ?"""
    found = fold.db.run(sql, (fold.scope_id, logged.start, logged.stop, _LOOKED_THROUGH))
    return list(dict.fromkeys(task for (task,) in found))


def last_worked(fold: Fold, logged: range) -> int:
    """The time of the latest note of any task."""
    sql = """SELECT time FROM task_notes INDEXED BY notes_by_time WHERE scope_id = ? AND task NOT NULL
        AND logged >= ? AND logged < ? ORDER BY time DESC LIMIT 1"""
    return int(fold.db.value(sql, fold.scope_id, logged.start, logged.stop) or 0)
