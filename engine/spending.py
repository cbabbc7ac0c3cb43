"""What a tenant spends on models each UTC day. It is counted in Redis, so all workers share one budget."""

from memfold.engine import keys, times
from memfold.engine.connection import Op
from memfold.engine.settings import Settings

KEPT_DAYS = 32


def _key(tenant: str, now: int) -> str:
    return keys.spending(tenant, times.moment(now).date().isoformat())


def reserve(tenant: str, now: int, what: str, amount: int, limit: int | None) -> Op[bool]:
    """Take `amount` from the day's budget before it is spent, so that calls in flight cannot overrun it."""
    key = _key(tenant, now)
    total = yield ("HINCRBY", key, what, amount)
    yield ("EXPIRE", key, KEPT_DAYS * 86400)
    if limit is not None and total > limit:
        yield ("HINCRBY", key, what, -amount)
        return False
    return True


def count(tenant: str, now: int, **amounts: int) -> Op[None]:
    for what, amount in amounts.items():
        if amount:
            yield ("HINCRBY", _key(tenant, now), what, amount)
    yield ("EXPIRE", _key(tenant, now), KEPT_DAYS * 86400)


def spent(tenant: str, now: int) -> Op[dict[str, int]]:
    found = yield ("HGETALL", _key(tenant, now))
    return {what.decode(): int(amount) for what, amount in found.items()}


def cost(spent: dict[str, int], settings: Settings) -> float:
    """Prices are for a million tokens."""
    prices = {"input": settings.input_price, "output": settings.output_price, "embedding": settings.embedding_price}
    return round(sum(spent.get(f"{what}_tokens", 0) * price for what, price in prices.items()) / 1e6, 6)
