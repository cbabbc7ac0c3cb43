"""What the worker publishes to Redis for contexts."""

from collections.abc import Iterator
from itertools import chain

from msgspec.structs import replace

from memfold.engine import codec, times
from memfold.engine.archive.interface import Item
from memfold.engine.events import Source
from memfold.engine.fold.projection import Fold, Section
from memfold.engine.redis.publisher import Hot
from memfold.projections.context import briefing, handover, history
from memfold.projections.facts import status as facts
from memfold.projections.line import Line
from memfold.projections.results import Block, Front, History, ScopeDigest
from memfold.projections.summaries import holds, status
from memfold.projections.summaries.projection import told_by_model
from memfold.projections.work_state import projection as work_state
from memfold.projections.work_state import tasks
from memfold.projections.work_state.state import WorkState
from memfold.projections.work_state.timeline import Snapshot

_MOST_FORGOTTEN = 200


def front_at(fold: Fold, session: str, base: Snapshot, seq: int = times.NEVER) -> Front:
    """A reader folds the session's work state from `base` on, so it needs to know all that has ended from there."""
    told, states = told_by_model(fold, session, seq), (base.state, work_state.progress_of(fold, session).state)
    ended = status.ended(fold, [*told, *(line for state in states for line in _as_lines(session, state))])
    stated = facts.ended_between(fold, session, base.start.position)
    ended |= facts.ended(fold, {id for each in stated for id in (each.id, each.sentence)})
    return Front(summary=tuple(map(history.bare, told)), ended=tuple(sorted(ended.items())))


def task_at(fold: Fold, task: str | None, parent: str | None, visit: int | None) -> tuple[Block, ...] | None:
    """Where a session's task stood when the session began or resumed. None if it has none but itself."""
    if not (name := task or (parent and tasks.of_session(fold, parent))):
        return None
    found = handover.blocks(fold, name, times.NEVER if visit is None else visit)
    return tuple(replace(block, lines=tuple(map(history.bare, block.lines))) for block in found)


def _as_lines(session: str, state: WorkState) -> Iterator[Line]:
    for note in filter(None, [state.goal, state.request, *chain.from_iterable(state.notes.values())]):
        sources = tuple(Source(session, id) for id in (note.event, note.request) if id)
        yield Line(note.section, note.text, sources, quotes=note.quotes)
    yield from (Line("", todo.text, (Source(session, todo.event),)) for todo in state.todos)


def scope_at(fold: Fold, published: History, known_by: int = times.NEVER) -> ScopeDigest:
    held, ended = holds.current(fold, known_by), holds.lately_ended(fold)
    ids = status.ended(fold, [*(entry.line for entry in published.entries), *holds.listed_todos(fold)])
    ids |= facts.ended(fold, [each.line.origin.partition(" ")[0] for each in ended])
    ids |= dict.fromkeys(facts.forgotten(fold, _MOST_FORGOTTEN), facts.FORGOTTEN)
    return ScopeDigest(
        history=history.for_readers(published),
        holds=tuple(map(_held, held)),
        more_rules=briefing.rules_beyond(fold, held, known_by),
        ended=tuple(replace(each, line=_held(each.line)) for each in ended if each.since <= known_by),
        timezone=fold.policy.timezone,
        erasures=fold.archive.scope(fold.scope_id).erasures,
        ended_ids=tuple(sorted(ids.items())),
    )


def _held(line: Line) -> Line:
    return replace(history.bare(line), origin=line.origin, logged=line.logged, quotes=())


def with_policy(fold: Fold, base: Snapshot) -> bytes:
    """A reader folds by the worker's settings. It has no use for the prompts."""
    tuning = {name: value for name, value in fold.policy.tuning.items() if not name.endswith("_prompt")}
    return codec.freeze(replace(base, policy=replace(fold.policy, tuning=tuning)))


class Digests:
    def session(self, fold: Fold, session: str) -> Hot:
        progress = work_state.progress_of(fold, session)
        floor, end = progress.timeline.floor, progress.timeline.end
        base = work_state.snapshot_at(fold, session, floor.position)
        return Hot(
            floor=base.start.position,
            size=end.size - floor.size,
            oldest=floor.logged,
            base=with_policy(fold, base),
            recent=work_state.recent_snapshots(fold, session, progress),
            front=codec.freeze(front_at(fold, session, base)),
            instructed=progress.instructions.newest,
            instructions=codec.freeze(progress.instructions),
            quoted=progress.instructions.positions,
        )

    def scope(self, fold: Fold, sections: list[Section]) -> tuple[bytes, list[Item]]:
        published, items = history.update(fold, briefing.added(fold, sections) + handover.blocks(fold, None))
        return codec.freeze(scope_at(fold, published)), items
