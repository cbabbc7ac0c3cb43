"""What holds in every project of the user's own store. It is kept in one scope, which each project also reads."""

from msgspec.structs import replace

from memfold.client.scope import ScopeOperations
from memfold.embedded.projects import EVERYWHERE
from memfold.engine.redis.connection import Op
from memfold.engine.tokens import estimate
from memfold.projections.results import Summary

_SHARE = 3
"""It takes at most this part of a briefing."""
_SHARED, _OWN = "# For every project", "# For this project"


def applies(project: ScopeOperations) -> bool:
    return project.store.own and project.scope.name != EVERYWHERE


def briefing(project: ScopeOperations, budget: int, task: str | None) -> Op[Summary]:
    """The scope's own, led by what holds everywhere if that applies."""
    everywhere = ScopeOperations(project.store, project.scope.tenant, EVERYWHERE)
    if not applies(project) or not (shared := (yield from everywhere.briefing(max(budget // _SHARE, 1)))).lines:
        return (yield from project.briefing(budget, task=task))
    lead = f"{_SHARED}\n{shared.text}"
    left = budget - estimate(f"{lead}\n{_OWN}\n")
    own = yield from project.briefing(max(left, 1), task=task)
    return replace(own, text=f"{lead}\n{_OWN}\n{own.text}" if own.text else lead, lines=shared.lines + own.lines)
