"""What Redis held of a session just after one event, made anew from the archive and the views."""

import copy
from itertools import takewhile

from msgspec.structs import replace

from memfold.engine import times
from memfold.engine.events import SHOWN, Record
from memfold.engine.fold.projection import Fold
from memfold.engine.redis.log import encode, entry_of
from memfold.projections.context import digests, history
from memfold.projections.results import Past
from memfold.projections.work_state import projection as work_state
from memfold.projections.work_state.timeline import Timeline, hot_form


def after(fold: Fold, target: Record) -> Past:
    """It sets `fold.now` back to the event's log time, or to that of the last context that was made after it."""
    archive, session, entries = fold.archive, target.session, []
    later = archive.read(fold.scope_id, session, target.position + 1)
    last = [target, *takewhile(lambda record: record.kind == SHOWN, later)][-1]
    base = work_state.snapshot_at(fold, session, target.position + 1 - fold.policy.stream_events)
    for record in archive.read(fold.scope_id, session, base.start.position, last.position + 1):
        entry = entry_of(record, fold.policy)
        entries.append((record.logged, encode(entry)))
    quoted = filter(None, (archive.at(fold.scope_id, session, position) for position in base.instructions.positions))
    instructions = [(record.position, record.payload) for record in quoted]
    # A caught-up engine has also done the model work that the event set off, which is logged before the next one.
    following = archive.at(fold.scope_id, session, last.position + 1)
    fold.now, since = last.logged, (base.timeline and base.timeline.visit) or entries[0][0]
    front = digests.front_at(fold, session, base, following.seq if following else times.NEVER)
    timeline = copy.deepcopy(base.timeline or Timeline())
    for event in fold.read(session, base.start.position, last.position + 1):
        timeline.add(hot_form(event, fold.policy), fold.policy)
    front = replace(front, task=digests.task_at(fold, timeline.task, timeline.parent, timeline.visit))
    scope = digests.scope_at(fold, history.since(archive, fold.scope_id, since), last.logged)
    return Past(digests.with_policy(fold, base), entries, instructions, front, scope, (target.seq, target.logged))
