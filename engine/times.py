"""Times are whole microseconds since 1970 inside the engine, and aware datetimes outside it."""

import time
from datetime import UTC, date, datetime, timedelta, tzinfo
from zoneinfo import ZoneInfo

from memfold.engine.errors import InvalidInput

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
NEVER = 2**62
SKEW = 300 * SECOND
"""How far a client's clock may be ahead of the store's before its times count as the future."""

When = datetime | date | str

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TICK = timedelta(microseconds=1)


def now() -> int:
    return time.time_ns() // 1000


def micros(when: When, *, end_of_day: bool = False, local: tzinfo = UTC) -> int:
    """A time with no zone is `local`. A bare date is its first moment, or its last with `end_of_day`."""
    if isinstance(when, str):
        text = when.strip().upper()
        try:
            when = date.fromisoformat(text) if len(text) <= 10 else datetime.fromisoformat(text)
        except ValueError:
            raise InvalidInput(f"{when!r:.40} is not an ISO time, such as 2026-01-05 or 2026-01-05T09:30Z") from None
    if not isinstance(when, date):
        raise InvalidInput(f"a time must be a datetime, a date or an ISO string, not {type(when).__name__}")
    if not 1000 <= when.year <= 9000:
        raise InvalidInput(f"the year {when.year} is outside 1000 to 9000")
    if not isinstance(when, datetime):
        when = datetime.combine(when, datetime.max.time() if end_of_day else datetime.min.time())
    return ((when if when.tzinfo else when.replace(tzinfo=local)) - _EPOCH) // _TICK


def dawn(day: date, timezone: str) -> int:
    """When a local day starts. Unlike `micros` it takes the days just outside the years that an event may have."""
    return (datetime.combine(day, datetime.min.time(), zone(timezone)) - _EPOCH) // _TICK


def moment(time: int) -> datetime:
    return _EPOCH + time * _TICK


def zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError, TypeError):
        raise InvalidInput(f"{name!r} is not a time zone; use an IANA name such as Europe/Berlin") from None


def local_day(time: int, timezone: str) -> date:
    return moment(time).astimezone(zone(timezone)).date()
