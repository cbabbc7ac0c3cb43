"""Words such as "tomorrow" and "this week": the days that they meant, and when a plan that has them is over."""

import calendar
import re
from collections.abc import Callable
from datetime import date, timedelta

_WEEKDAYS = [day.lower() for day in calendar.day_name]
_Days = tuple[date, date]


def _day(offset: int) -> Callable[[date], _Days]:
    return lambda today: (today + timedelta(offset),) * 2


def _week(offset: int, first: int = 0) -> Callable[[date], _Days]:
    def days(today: date) -> _Days:
        monday = today + timedelta(7 * offset - today.weekday())
        return monday + timedelta(first), monday + timedelta(6)

    return days


def _month(offset: int) -> Callable[[date], _Days]:
    def days(today: date) -> _Days:
        year, month = divmod(today.year * 12 + today.month - 1 + offset, 12)
        return date(year, month + 1, 1), date(year, month + 1, calendar.monthrange(year, month + 1)[1])

    return days


def _coming(weekday: int) -> Callable[[date], _Days]:
    return lambda today: _day((weekday - today.weekday()) % 7)(today)


_MEANINGS = {
    r"\b(?:the day after tomorrow|übermorgen|après-demain)\b|[后後]天|모레": _day(2),
    r"\b(?:tomorrow|demain|(?<!am )(?<!den )(?<!ten )morgen|(?<!la )mañana)\b|明[天日]|내일": _day(1),
    r"\b(?:today|tonight|this (?:morning|afternoon|evening)|heute|hoy|aujourd'hui)\b|今[天日晚]|오늘": _day(0),
    r"\b(?:yesterday|last night|gestern|ayer)\b|昨[天日]|어제": _day(-1),
    r"\bthis weekend\b": _week(0, first=5),
    r"\b(?:this week|diese woche|esta semana|cette semaine)\b|[这這本][周週]|今週|이번 ?주": _week(0),
    r"\b(?:next week|nächste woche|la semaine prochaine)\b|下[周週]|来週|다음 ?주": _week(1),
    r"\blast week\b|上[周週]|先週|지난 ?주": _week(-1),
    r"\bthis month\b": _month(0),
    r"\bnext month\b": _month(1),
    **{rf"\b(?:until|till|this) {name}\b": _coming(number) for number, name in enumerate(_WEEKDAYS)},
}
_RELATIVE = re.compile("|".join(f"({pattern})" for pattern in _MEANINGS), re.I)
_ANY_DAY = re.compile(r"(?i)\b(?:always|every|each|whenever|when i|\w+days)\b|day's|[\"“]")
"""In "Always plan next week on Fridays" the words mean another week each time."""
_OUTLASTS = re.compile(
    r"(?i)\b(?:from|since|start\w*|as of|begin\w*|mov\w+|was|were|got|had|bought|(?<!schedul)(?<!book)(?<!clos)"
    r"\w{2,20}[^e\W]ed|ab|seit|desde|partir|depuis)\b|[从從了]|부터|から"
)
"""What began or happened on a day is still true after it."""


def dated(text: str, today: date) -> tuple[str, date | None]:
    """The text with a date after each such phrase, and the last day for which it holds if it is only a plan."""
    if _ANY_DAY.search(text):
        return text, None
    meanings, ends = list(_MEANINGS.values()), []

    def with_date(found: re.Match[str]) -> str:
        first, last = meanings[(found.lastindex or 1) - 1](today)
        ends.append(last)
        return f"{found[0]} ({first})" if first == last else f"{found[0]} ({first} to {last})"

    told = _RELATIVE.sub(with_date, text)
    return told, max(ends) if ends and max(ends) >= today and not _OUTLASTS.search(text) else None
