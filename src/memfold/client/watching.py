"""What the dashboard watches. Where no worker answers, it is what Redis alone can tell."""

from datetime import datetime
from typing import Any

from msgspec import Struct

from memfold.client.scope import ScopeOperations
from memfold.client.store import Store
from memfold.engine import times
from memfold.engine.errors import Unavailable
from memfold.engine.events import Scope
from memfold.engine.redis import keys, waiting
from memfold.engine.redis.connection import Op
from memfold.projections import questions

_LISTING_SECONDS = 5
"""A worker that hangs holds up the list of other shards' scopes for this long."""


class Outage(Struct):
    """`waiting` events of the scope are in Redis alone: exactly so many, or at least."""

    cause: str
    at: datetime
    waiting: int
    exact: bool
    since: datetime | None


class Health(Struct):
    """It has `stats` or an `outage`. `refusals` names the limits at which the tenant's appends are being refused."""

    shard: int
    refusals: list[str]
    stats: dict[str, Any] | None = None
    outage: Outage | None = None


def health(of: ScopeOperations) -> Op[Health]:
    number, tag = (yield from of.number()), keys.tenant_tag(of.scope.tenant)
    shard = keys.ShardKeys(number)
    limits = {"archive_quota": f"full:{tag}", "backlog_quota": f"backlog:{tag}:refused", "backlog": "backlog:refused"}
    marks = yield ("HMGET", shard.state, *limits.values())
    refusals = [limit for limit, mark in zip(limits, marks, strict=True) if mark]
    try:
        return Health(number, refusals, stats=(yield from of.stats(history=True)))
    except Unavailable as error:
        found, whole = yield from waiting.by_scope(shard)
        own = found.get(of.scope)
        events, since = (own.events, times.moment(own.since)) if own else (0, None)
        return Health(number, refusals, outage=Outage(str(error), times.moment(times.now()), events, whole, since))


def scopes(store: Store, number: int, tenant: str) -> Op[tuple[list[str], bool]]:
    """The tenant's scopes on one shard, and whether its worker answered. If not, they are those in its backlog."""
    try:
        return (yield from store.ask(number, Scope(tenant, ""), questions.Scopes(), _LISTING_SECONDS)), True
    except Unavailable:
        found, _ = yield from waiting.by_scope(keys.ShardKeys(number))
        return [scope.name for scope in found if scope.tenant == tenant], False
