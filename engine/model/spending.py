"""What a tenant spends on models each UTC day. It is counted in Redis, so all workers share one budget."""

import os

from memfold.engine import times
from memfold.engine.redis import keys, lua
from memfold.engine.redis.connection import Op, script
from memfold.engine.settings import Settings

KEPT_DAYS = 32
_TOKEN_SECONDS = 600
"""How long the tokens outlive the last call. A connection sends a call again only for half its timeout."""


def _key(tenant: str, now: int) -> str:
    return keys.spending(tenant, times.moment(now).date().isoformat())


def reserve(tenant: str, now: int, what: str, amount: int, limit: int | None) -> Op[bool]:
    """Take `amount` from the day's budget before it is spent, so that calls in flight cannot overrun it."""
    return add(_key(tenant, now), {what: amount}, limit)


def count(tenant: str, now: int, **amounts: int) -> Op[None]:
    if changed := {what: amount for what, amount in amounts.items() if amount}:
        yield from add(_key(tenant, now), changed)


def add(key: str, amounts: dict[str, int], limit: int | None = None, days: int = KEPT_DAYS) -> Op[bool]:
    arguments: list[object] = [os.urandom(8), days * 86400, _TOKEN_SECONDS, "" if limit is None else limit]
    for what, amount in amounts.items():
        arguments += (what, amount)
    return bool((yield from script(lua.SPEND, (key, keys.spending_tokens(key)), *arguments)))


def spent(tenant: str, now: int) -> Op[dict[str, int]]:
    found = yield ("HGETALL", _key(tenant, now))
    return {what.decode(): int(amount) for what, amount in found.items()}


def cost(spent: dict[str, int], settings: Settings) -> float:
    """Prices are for a million tokens."""
    prices = {"input": settings.input_price, "output": settings.output_price, "embedding": settings.embedding_price}
    return round(sum(spent.get(f"{what}_tokens", 0) * price for what, price in prices.items()) / 1e6, 6)
