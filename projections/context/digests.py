"""What the worker publishes to Redis for contexts."""

from collections.abc import Callable

from msgspec.structs import replace

from memfold.engine import codec, times
from memfold.engine.fold.projection import Fold
from memfold.engine.redis.publisher import Hot
from memfold.projections.context import briefing, history
from memfold.projections.facts import holds
from memfold.projections.facts.status import Status
from memfold.projections.results import Front, History, ScopeDigest
from memfold.projections.summaries import outline
from memfold.projections.summaries.lines import Line
from memfold.projections.summaries.projection import told_by_model
from memfold.projections.work_state import projection as work_state
from memfold.projections.work_state.timeline import Base

_BRIEFING_TOKENS = 900
_RECENT_DAYS = 2


def front_at(fold: Fold, session: str, seq: int = times.NEVER) -> Front:
    status = Status(fold)
    told = [line for line in told_by_model(fold, session, seq) if seq < times.NEVER or not status.ended(line)]
    return Front(summary=tuple(map(history.bare, told)))


def scope_at(fold: Fold, published: History, known_by: int = times.NEVER) -> ScopeDigest:
    held, ended = holds.current(fold, known_by), holds.lately_ended(fold)
    ended += map(holds.long_ended, filter(Status(fold).ended, history.retired(fold, published)))
    return ScopeDigest(
        history=published,
        holds=tuple(map(_held, held)),
        more_rules=briefing.rules_beyond(fold, held, known_by),
        ended=tuple(replace(each, line=_held(each.line)) for each in ended if each.since <= known_by),
        timezone=fold.policy.timezone,
        erasures=fold.archive.scope(fold.scope_id).erasures,
    )


def _held(line: Line) -> Line:
    return replace(history.bare(line), origin=line.origin, logged=line.logged)


def with_policy(fold: Fold, base: Base) -> bytes:
    """A reader folds by the worker's settings. It has no use for the prompts."""
    tuning = {name: value for name, value in fold.policy.tuning.items() if not name.endswith("_prompt")}
    return codec.freeze(replace(base, policy=replace(fold.policy, tuning=tuning)))


class Digests:
    def session(self, fold: Fold, session: str) -> Hot:
        progress = work_state.progress_of(fold, session)
        floor, end = progress.timeline.floor, progress.timeline.end
        base = work_state.base_at(fold, session, floor.position)
        return Hot(
            floor=base.mark.position,
            size=end.size - floor.size,
            oldest=floor.logged,
            base=with_policy(fold, base),
            recent=work_state.recent_bases(fold, session, progress),
            front=codec.freeze(front_at(fold, session)),
            instructed=progress.instructions.newest,
            instructions=codec.freeze(progress.instructions),
            quoted=progress.instructions.positions,
        )

    def scope(self, fold: Fold, steady: Callable[[], bool]) -> bytes:
        project, days = outline.briefing(fold, _BRIEFING_TOKENS, _RECENT_DAYS)
        published = history.update(fold, {"project": project, "days": days}, steady)
        return codec.freeze(scope_at(fold, published))
