"""What contexts took each UTC day, and what their whole sessions would have: for each scope, and for its shard."""

from collections.abc import Mapping

from memfold.engine import times
from memfold.engine.events import Scope, fingerprint
from memfold.engine.model import spending
from memfold.engine.redis import keys
from memfold.engine.redis.connection import Op

_COUNTS = ("contexts", "context_tokens", "history_tokens")
_KEPT_DAYS = 1
"""Only today's are read. The past is in each scope's samples."""


def _key(shard: int, now: int) -> str:
    return keys.savings(shard, times.moment(now).date().isoformat())


def _fields(scope: Scope | None) -> dict[str, str]:
    mark = f"{fingerprint(scope.tenant, scope.name).hex()}:" if scope else ""
    return {name: mark + name for name in _COUNTS}


def count(shard: int, now: int, of_scopes: Mapping[Scope, Mapping[str, int]]) -> Op[None]:
    amounts = {name: sum(counts[name] for counts in of_scopes.values()) for name in _COUNTS}
    for scope, counts in of_scopes.items():
        amounts |= {field: counts[name] for name, field in _fields(scope).items()}
    yield from spending.add(_key(shard, now), amounts, days=_KEPT_DAYS)


def today(shard: int, now: int, scope: Scope | None = None) -> Op[dict[str, int]]:
    found = yield ("HMGET", _key(shard, now), *_fields(scope).values())
    return {name: int(amount or 0) for name, amount in zip(_COUNTS, found, strict=True)}
