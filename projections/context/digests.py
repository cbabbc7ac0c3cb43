"""What the worker publishes to Redis for contexts, and the projection that decides when a front may change."""

import msgspec
from msgspec import Struct

from memfold.engine import codec, times
from memfold.engine.events import SCOPE_SESSION, Event, Source
from memfold.engine.fold.projection import Fold, Projection
from memfold.engine.redis.publisher import Hot
from memfold.projections.facts import projection as facts
from memfold.projections.results import Front, ScopeDigest
from memfold.projections.summaries import outline
from memfold.projections.summaries.lines import Line
from memfold.projections.summaries.projection import SESSION_SUMMARISED
from memfold.projections.work_state import projection as work_state

_BRIEFING_TOKENS = 900
_RECENT_DAYS = 2


class Visit(Struct, array_like=True):
    logged: int = -times.NEVER


class Fronts(Projection):
    """Pins a session's briefing when it starts, and again after a pause, when no prompt cache is left to lose.

    Earlier fronts are kept for time travel, for as long as weekly summaries are.
    """

    name = "fronts"
    schema = """
        CREATE TABLE fronts (
            scope_id INTEGER, session TEXT, seq INTEGER, logged INTEGER, data BLOB, UNIQUE (scope_id, session, seq));
        CREATE INDEX fronts_by_age ON fronts (scope_id, logged)
    """

    def apply(self, fold: Fold, event: Event) -> None:
        if event.kind == SESSION_SUMMARISED:
            session, summary = event.data
            self._pin(fold, session, msgspec.structs.replace(front_at(fold, session), summary=_bare(summary)))
            fold.touched.add(session)
        elif event.session != SCOPE_SESSION:
            visit = fold.state(self.name, event.session, Visit)
            if fold.now - visit.logged >= fold.policy.chunk_idle * times.SECOND:
                old = front_at(fold, event.session)
                if (new := Front(*_briefing(fold, event.session), old.summary)) != old:
                    self._pin(fold, event.session, new)
            visit.logged = fold.now

    def _pin(self, fold: Fold, session: str, front: Front) -> None:
        row = (fold.scope_id, session, fold.seq, fold.now, codec.freeze(front))
        fold.db.run("REPLACE INTO fronts VALUES (?, ?, ?, ?, ?)", row)
        oldest = fold.now - int(fold.policy.lifetimes.week * times.DAY)
        fold.db.run("DELETE FROM fronts WHERE scope_id = ? AND logged < ?", (fold.scope_id, oldest))


def _bare(found: list[Line]) -> tuple[Line, ...]:
    """A context shows no sources, so a front keeps only their sessions, which choosing among lines needs."""
    return tuple(
        msgspec.structs.replace(line, sources=(Source(line.sources[0].session, ""),), origin="") for line in found
    )


def _briefing(fold: Fold, but: str | None = None) -> tuple[tuple[Line, ...], tuple[Line, ...]]:
    project, days = outline.briefing(fold, _BRIEFING_TOKENS, _RECENT_DAYS, but)
    return _bare(project), _bare(days)


def front_at(fold: Fold, session: str, seq: int = times.NEVER) -> Front:
    sql = "SELECT data FROM fronts WHERE scope_id = ? AND session = ? AND seq <= ? ORDER BY seq DESC LIMIT 1"
    stored = fold.db.value(sql, fold.scope_id, session, seq)
    return codec.thaw(stored, Front) if stored else Front()


class Digests:
    def session(self, fold: Fold, session: str) -> Hot:
        progress = work_state.progress_of(fold, session)
        floor, end = progress.timeline.floor, progress.timeline.end
        base = work_state.base_at(fold, session, floor.position)
        base.policy = msgspec.structs.replace(fold.policy, chunk_prompt=None, rollup_prompt=None)
        frozen = codec.freeze(base), codec.freeze(front_at(fold, session))
        return Hot(base.mark.position, end.size - floor.size, floor.logged, *frozen, progress.system)

    def scope(self, fold: Fold) -> bytes:
        return codec.freeze(ScopeDigest(Front(*_briefing(fold)), facts.standing(fold)))
