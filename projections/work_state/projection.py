"""The work-state projection: each session's state now, and at the start of each block that a context may need."""

from msgspec import Struct, field

from memfold.engine import codec
from memfold.engine.events import SCOPE_SESSION, Event
from memfold.engine.fold.projection import Fold, Projection
from memfold.projections.work_state.notes import Note
from memfold.projections.work_state.state import WorkState
from memfold.projections.work_state.timeline import Base, Timeline, hot_form

_CHECKPOINT_EVERY = 1000


class Progress(Struct, array_like=True):
    timeline: Timeline = field(default_factory=Timeline)
    state: WorkState = field(default_factory=WorkState)
    system: int | None = None
    checkpoint: int = 0


class WorkStates(Projection):
    name = "work_state"
    schema = """
        CREATE TABLE bases (
            scope_id INTEGER, session TEXT, position INTEGER, checkpoint INTEGER, data BLOB,
            UNIQUE (scope_id, session, position))
    """

    def apply(self, fold: Fold, event: Event) -> None:
        if event.session == SCOPE_SESSION:
            return
        progress = fold.state(self.name, event.session, Progress)
        event, floor = hot_form(event, fold.policy), progress.timeline.floor.position
        if (mark := progress.timeline.add(event, fold.policy)) and mark.position:
            # A few bases outlive their block, so that time travel need not start from the first event.
            if checkpoint := mark.position - progress.checkpoint >= _CHECKPOINT_EVERY:
                progress.checkpoint = mark.position
            base = codec.freeze(Base(mark, progress.state, progress.system))
            fold.db.run(
                "INSERT INTO bases VALUES (?,?,?,?,?)", (fold.scope_id, event.session, mark.position, checkpoint, base)
            )
        if progress.timeline.floor.position > floor:
            fold.db.run(
                "DELETE FROM bases WHERE scope_id=? AND session=? AND position>=? AND position<? AND NOT checkpoint",
                (fold.scope_id, event.session, floor, progress.timeline.floor.position),
            )
        if event.message.role == "system":
            progress.system = event.position
        fold.cache["notes"] = (fold.seq, progress.state.update(event))


def notes_of(fold: Fold) -> list[Note]:
    """What the work state noted of the event being applied."""
    seq, notes = fold.cache.get("notes", (0, []))
    return notes if seq == fold.seq else []


def progress_of(fold: Fold, session: str) -> Progress:
    return fold.peek(WorkStates.name, session, Progress) or Progress()


def base_at(fold: Fold, session: str, position: int) -> Base:
    """The newest base that is not after `position`."""
    sql = "SELECT data FROM bases WHERE scope_id = ? AND session = ? AND position <= ? ORDER BY position DESC LIMIT 1"
    stored = fold.db.value(sql, fold.scope_id, session, position)
    return codec.thaw(stored, Base) if stored else Base()
