"""The work-state projection: each session's state now, and at the start of each block of its events."""

import copy
from collections.abc import Container, Iterable, Mapping
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from memfold.engine import codec, times
from memfold.engine.archive.interface import Removal
from memfold.engine.events import RETAINED, SCOPE_SESSION, Event
from memfold.engine.fold.projection import TIMER, Fold, Projection, Stretch
from memfold.projections.facts import status
from memfold.projections.reading.event import READ
from memfold.projections.settings import tuning
from memfold.projections.work_state import tasks, todos
from memfold.projections.work_state.instructions import Instructions
from memfold.projections.work_state.notes import Note
from memfold.projections.work_state.recent import RecentSnapshots, may_start_at
from memfold.projections.work_state.state import WorkState
from memfold.projections.work_state.tasks import TaskNote
from memfold.projections.work_state.timeline import Snapshot, Timeline, hot_form

NOTED = "memfold.noted"
"""Emitted with a `Noted` for every event of a session."""
REPLACED = "memfold.replaced"
"""Emitted with each system or developer message, as an `Event`, when it goes out of force."""
REWOUND = "memfold.rewound"
"""Emitted after a removal: the session, the position from which it is folded again, and the `Instructions` there."""


class Noted(Struct):
    """`state` is as the event has left it, and changes with the next."""

    event: Event
    notes: list[Note]
    state: WorkState


class Kept(Struct):
    """What retention keeps: what the task needs of a chunk, and with the last chunk the state after it."""

    state: WorkState | None
    version: int = 1
    notes: list[TaskNote] = []

    def without(self, session: str, gone: Container[str]) -> "Kept":
        left = [replace(each, note=note) for each in self.notes if (note := each.note.without(session, gone))]
        return Kept(self.state and self.state.without(session, gone), notes=left)


class Progress(Struct, array_like=True):
    """Before position `fresh_from`, the state has expired."""

    timeline: Timeline = field(default_factory=Timeline)
    state: WorkState = field(default_factory=WorkState)
    instructions: Instructions = Instructions()
    fresh_from: int = 0
    expires: int = times.NEVER


class WorkStates(Projection):
    name = "work_state"
    version = 16
    schema = f"""
        CREATE TABLE work_snapshots (
            scope_id INTEGER, session TEXT, position INTEGER, fresh_from INTEGER, data BLOB,
            UNIQUE (scope_id, session, position));
        CREATE TABLE recent_snapshots (scope_id INTEGER, session TEXT, data BLOB, UNIQUE (scope_id, session));
        {todos.SCHEMA}; {tasks.SCHEMA}
    """

    def apply(self, fold: Fold, event: Event) -> None:
        if event.session != SCOPE_SESSION:
            self._add(fold, event)
        elif event.kind == TIMER:
            self._expire(fold, event.data, fold.state(self.name, event.data, Progress))

    def _add(self, fold: Fold, event: Event) -> None:
        progress, hot = fold.state(self.name, event.session, Progress), hot_form(event, fold.policy)
        if event.logged >= progress.expires:
            self._expire(fold, event.session, progress)
        timeline = progress.timeline
        if timeline.starts_block(hot, fold.policy) and timeline.end.position:
            snapshot = Snapshot(
                timeline.next_block(hot), progress.state, timeline=timeline, instructions=progress.instructions
            )
            row = (fold.scope_id, event.session, snapshot.start.position, progress.fresh_from, codec.freeze(snapshot))
            fold.db.run("INSERT INTO work_snapshots VALUES (?, ?, ?, ?, ?)", row)
        if may_start_at(hot, timeline) and (recent := _recent(fold, event.session)).due(timeline.end.offset):
            recent.add(Snapshot(timeline.next_block(hot), progress.state, timeline=timeline), timeline.floor.position)
        if hot.message.role == "system":
            _instruct(fold, event, progress)
        timeline.add(hot, fold.policy)
        listed = [(todo.text, todo.event) for todo in progress.state.todos]
        if event.kind == RETAINED and (kept := fold.kept(event, Kept)):
            progress.state = kept.state or progress.state
            tasks.add(fold, event, timeline, kept.notes)
        progress.expires = event.logged + int(tuning(fold.policy).lifetimes.session * times.DAY)
        fold.cache.setdefault("progress", {})[event.session] = progress
        reading, lookups = progress.state.read(event), progress.state.lookups_before(event)
        noted = progress.state.update(reading if hot is event else progress.state.read(hot))
        todos.track(fold, reading, listed, progress.state.todos)
        tasks.track(fold, reading, noted, lookups, progress.state.reviewing, timeline)
        fold.emit(READ, reading)
        fold.emit(NOTED, Noted(event, noted, progress.state))

    def flush(self, fold: Fold) -> None:
        tasks.flush(fold)
        for session, progress in fold.cache.get("progress", {}).items():
            if progress.expires < times.NEVER:
                fold.set_timer(session, progress.expires)
        for session, recent in fold.cache.get("recent", {}).items():
            if recent.changed:
                _save_recent(fold, session, recent)
        fold.cache.clear()

    def _expire(self, fold: Fold, session: str, progress: Progress) -> None:
        """The events stay as they are. Only the starts of the hot blocks are left, to find them by."""
        progress.state = WorkState(delegated=progress.state.delegated)
        progress.fresh_from, progress.expires = progress.timeline.end.position, times.NEVER
        key, run = (fold.scope_id, session), fold.db.run
        sql = "SELECT position, data FROM work_snapshots WHERE scope_id = ? AND session = ? AND position >= ?"
        hot = run(sql, (*key, progress.timeline.floor.position)).fetchall()
        run("DELETE FROM work_snapshots WHERE scope_id = ? AND session = ?", key)
        for position, stored in hot:
            snapshot = codec.thaw(stored, Snapshot)
            snapshot.state = WorkState(delegated=snapshot.state.delegated)
            run(
                "INSERT INTO work_snapshots VALUES (?, ?, ?, ?, ?)",
                (*key, position, progress.fresh_from, codec.freeze(snapshot)),
            )
        _drop_recent(fold, session, 0)
        fold.touched.add(session)

    def on_removal(self, fold: Fold, removal: Removal) -> int | None:
        if not (session := removal.session):
            return None
        snapshot, fresh_from = _checkpoint(fold, session, -1 if removal.positions is None else removal.start)
        sql = "DELETE FROM work_snapshots WHERE scope_id = ? AND session = ? AND position >= ?"
        fold.db.run(sql, (fold.scope_id, session, snapshot.start.position))
        _drop_recent(fold, session, snapshot.start.position)
        todos.undo(fold, session, snapshot.start.position)
        tasks.undo(fold, session, snapshot.start.position)
        fold.cancel_timer(session)
        fold.emit(REWOUND, (session, snapshot.start.position, snapshot.instructions))
        if snapshot.timeline:
            fold.replace(
                self.name, session, Progress(snapshot.timeline, snapshot.state, snapshot.instructions, fresh_from)
            )
        else:
            fold.drop(self.name, session)
        return snapshot.start.position

    def to_keep(self, fold: Fold, stretch: Stretch) -> Kept | None:
        since = fold.now - int(tuning(fold.policy).lifetimes.decision * times.DAY)
        notes = tasks.between(fold, stretch.session, stretch.start, stretch.stop, since)
        kept = Kept(_state_after(fold, stretch) if stretch.last else None, notes=notes)
        return kept.without(stretch.session, set(status.forgotten(fold, -1))) if kept.state or notes else None

    def to_compare(self, fold: Fold) -> Mapping[str, Iterable[Any]]:
        return {"recent_snapshots": ()}  # Which of them are left depends on what was removed, and when.


def _instruct(fold: Fold, event: Event, progress: Progress) -> None:
    before, arrival = progress.instructions, progress.timeline.arrival
    progress.instructions = before.after(event.data, event.position, event.checksum, event.size, arrival)
    for position in before.replaced_in(progress.instructions):
        for replaced in fold.read(event.session, position, position + 1):
            fold.emit(REPLACED, replaced)


def _state_after(fold: Fold, stretch: Stretch) -> WorkState | None:
    progress = progress_of(fold, stretch.session)
    if progress.fresh_from >= stretch.stop:
        return None
    snapshot, fresh_from = _checkpoint(fold, stretch.session, stretch.stop)
    state, start = snapshot.state, snapshot.start.position
    if fresh_from < progress.fresh_from:
        state, start = WorkState(delegated=progress.state.delegated), progress.fresh_from
    for event in fold.read(stretch.session, start, stretch.stop):
        if event.kind == RETAINED and (kept := fold.kept(event, Kept)):
            state = kept.state or state
        state.update(state.read(hot_form(event, fold.policy)))
    return state


def _stored_recent(fold: Fold, session: str) -> bytes | None:
    sql = "SELECT data FROM recent_snapshots WHERE scope_id = ? AND session = ?"
    return fold.db.value(sql, fold.scope_id, session)  # type: ignore[no-any-return]


def _recent(fold: Fold, session: str) -> RecentSnapshots:
    opened: dict[str, RecentSnapshots] = fold.cache.setdefault("recent", {})
    if session not in opened:
        opened[session] = RecentSnapshots.unpack(_stored_recent(fold, session))
    return opened[session]


def _save_recent(fold: Fold, session: str, recent: RecentSnapshots) -> None:
    if recent:
        fold.db.run("REPLACE INTO recent_snapshots VALUES (?, ?, ?)", (fold.scope_id, session, recent.pack()))
    else:
        fold.db.run("DELETE FROM recent_snapshots WHERE scope_id = ? AND session = ?", (fold.scope_id, session))


def _drop_recent(fold: Fold, session: str, start: int) -> None:
    recent = _recent(fold, session)
    recent.keep(0, start)
    _save_recent(fold, session, fold.cache["recent"].pop(session))


def recent_snapshots(fold: Fold, session: str, progress: Progress) -> bytes:
    """Packed. There are none while hot events are from before an expiry, since a reader folds those too."""
    usable = progress.fresh_from <= progress.timeline.floor.position
    return (usable and _stored_recent(fold, session)) or RecentSnapshots([]).pack()


def _checkpoint(fold: Fold, session: str, position: int) -> tuple[Snapshot, int]:
    """The newest snapshot from which the fold can go on to `position`, and the position from which it is fresh."""
    sql = """SELECT data, fresh_from FROM work_snapshots WHERE scope_id = ? AND session = ? AND position <= ?
        AND position >= fresh_from ORDER BY position DESC LIMIT 1"""
    for stored, fresh_from in fold.db.run(sql, (fold.scope_id, session, position)):
        # One at the very start of a fresh state is there only if the event after the pause still is.
        if (snapshot := codec.thaw(stored, Snapshot)).start.position > fresh_from or position > fresh_from:
            return snapshot, fresh_from
    return Snapshot(), 0


def progress_of(fold: Fold, session: str) -> Progress:
    return fold.peek(WorkStates.name, session, Progress) or Progress()


def snapshot_at(fold: Fold, session: str, position: int) -> Snapshot:
    """The newest snapshot that is not after `position`."""
    progress = progress_of(fold, session)
    if position >= progress.timeline.end.position:
        timeline = progress.timeline
        return Snapshot(timeline.end, progress.state, timeline=timeline, instructions=progress.instructions)
    sql = "SELECT data FROM work_snapshots WHERE scope_id = ? AND session = ? AND position <= ?"
    stored = fold.db.value(f"{sql} ORDER BY position DESC LIMIT 1", fold.scope_id, session, position)
    return codec.thaw(stored, Snapshot) if stored else Snapshot()


def replaced_between(fold: Fold, session: str, start: int, stop: int) -> list[Event]:
    """The system messages that the events between two positions replaced, less those that are in force again."""
    snapshot, gone = snapshot_at(fold, session, start), list[int]()
    timeline, held = copy.deepcopy(snapshot.timeline) or Timeline(), snapshot.instructions
    for event in fold.read(session, snapshot.start.position, stop):
        if event.message.role == "system":
            before, held = held, held.after(event.data, event.position, event.checksum, event.size, timeline.arrival)
            gone += before.replaced_in(held) if event.position >= start else []
        timeline.add(hot_form(event, fold.policy), fold.policy)
    standing = {each.checksum for each in held.prompt + held.later}
    found = {event.checksum: event for position in gone for event in fold.read(session, position, position + 1)}
    return [event for checksum, event in found.items() if checksum not in standing]
