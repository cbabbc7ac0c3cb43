"""The to-dos of a whole scope. A session's list puts them here, and another can finish one."""

from msgspec import Struct

from memfold.engine.events import SCOPE_SESSION, Event, Source
from memfold.engine.fold.projection import Fold
from memfold.projections.reading import records
from memfold.projections.reading.calls import PLANNING_TOOL
from memfold.projections.reading.event import Reading
from memfold.projections.reading.topics import topics
from memfold.projections.text import dedup
from memfold.projections.text.prose import one_line
from memfold.projections.work_state import tasks
from memfold.projections.work_state.state import TODO_CHARACTERS, Todo

SCHEMA = """
    CREATE TABLE todos (
        scope_id INTEGER, session TEXT, position INTEGER, rank INTEGER, text TEXT, event TEXT, time INTEGER,
        logged INTEGER, unlisted_at INTEGER);
    CREATE INDEX todos_by_text ON todos (scope_id, session, text);
    CREATE INDEX todos_listed ON todos (scope_id, time) WHERE unlisted_at IS NULL;
    CREATE TABLE finishes (
        scope_id INTEGER, label TEXT, time INTEGER, session TEXT, position INTEGER, text TEXT,
        PRIMARY KEY (scope_id, label, time, session, position, text)) WITHOUT ROWID;
    CREATE INDEX finishes_by_place ON finishes (scope_id, session, position)
"""

_MOST_LISTED = 300
_NAMED = 0.6
"""The share of a to-do's topics that a user's report must have to finish it."""


class Listed(Struct):
    text: str
    source: Source
    time: int
    logged: int


def track(fold: Fold, reading: Reading, before: list[tuple[str, str]], todos: list[Todo]) -> None:
    """`before` is the text and event of each to-do that the session had before this event."""
    event = reading.event
    scope, session, after = fold.scope_id, event.session, [(todo.text, todo.event) for todo in todos]
    if after != before:
        sql = "UPDATE todos SET unlisted_at = ? WHERE scope_id = ? AND session = ? AND text = ? AND unlisted_at IS NULL"
        fold.db.run_many(sql, [(event.position, scope, session, old[0]) for old in before if old not in after])
        rows = [
            (scope, session, event.position, rank, *new, event.time, event.logged)
            for rank, new in enumerate(after)
            if new not in before
        ]
        fold.db.run_many("INSERT INTO todos VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)", rows)
    labels = [(dedup.exact(text), "") for text in _closed_in(event)]
    labels += [(topic, text) for text in reading.finished for topic in topics(text)]
    for label, text in labels:
        row = (scope, label, event.time, session, event.position, text)
        fold.db.run("REPLACE INTO finishes VALUES (?, ?, ?, ?, ?, ?)", row)
    if labels or after != before:
        fold.touched.add(SCOPE_SESSION)


def _closed_in(event: Event) -> list[str]:
    given = [call.arguments for call in event.message.calls if PLANNING_TOOL.search(call.name)]
    given += [event.data] if event.kind.lower() in ("todo", "plan") else []
    items = [item for data in given for item in records.todo_list(data) or [data]]
    return [one_line(records.title(item), TODO_CHARACTERS) for item in items if records.closed(item)]


def undo(fold: Fold, session: str, start: int) -> None:
    """As if the session's events from position `start` on had not come."""
    place = (fold.scope_id, session, start)
    for table in ("todos", "finishes"):
        fold.db.run(f"DELETE FROM {table} WHERE scope_id = ? AND session = ? AND position >= ?", place)
    fold.db.run("UPDATE todos SET unlisted_at = NULL WHERE scope_id = ? AND session = ? AND unlisted_at >= ?", place)


def listed(fold: Fold, after: int, known_by: int) -> list[Listed]:
    """Those still on their session's list that were logged between these times, newest first."""
    sql = """SELECT text, session, event, time, logged FROM todos WHERE scope_id = ? AND unlisted_at IS NULL
        AND logged > ? AND logged <= ? ORDER BY time DESC, session, rank LIMIT ?"""
    found = fold.db.run(sql, (fold.scope_id, after, known_by, _MOST_LISTED))
    return [Listed(text, Source(session, event), time, logged) for text, session, event, time, logged in found]


def finished(fold: Fold, words: str, source: Source, time: int) -> bool:
    """Whether an item with its words has since been closed, or a user has reported it done."""
    sql = "SELECT max(time) FROM todos WHERE scope_id = ? AND session = ? AND text = ? AND event = ?"
    since = fold.db.value(sql, fold.scope_id, source.session, words, source.id) or time
    sql = "SELECT session, text FROM finishes WHERE scope_id = ? AND label = ? AND time >= ?"
    about, closers = topics(words), {row[0] for row in fold.db.run(sql, (fold.scope_id, dedup.exact(words), since))}
    for session, text in {row for topic in about for row in fold.db.run(sql, (fold.scope_id, topic, since))}:
        if len(about & topics(text)) >= max(_NAMED * len(about), 2):
            closers.add(session)
    return any(_may_finish(fold, closer, source.session, words) for closer in closers)


def _may_finish(fold: Fold, session: str, owner: str, words: str) -> bool:
    """A session of the same task may. So may one with no task, unless it had a to-do of its own in those words."""
    if (task := tasks.of_session(fold, session)) == tasks.of_session(fold, owner):
        return True
    sql = "SELECT 1 FROM todos WHERE scope_id = ? AND session = ? AND text = ?"
    return task == session and not fold.db.value(sql, fold.scope_id, session, words)
