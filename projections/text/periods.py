"""The period that a question is about, if it names one."""

import calendar
import re
from datetime import date, timedelta

_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTHS = {name[:length]: number for number, name in enumerate(_NAMES, 1) for length in (3, 4, 9)}
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()  # noqa: SIM905
_COUNTS = dict(zip("a one two three four five six seven eight nine ten".split(), [1, *range(1, 11)], strict=True))  # noqa: SIM905
_MONTH = "(?P<month>" + "|".join(sorted(_MONTHS, key=len, reverse=True)) + r")\b\.?"
_DAY, _YEAR = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?\b", r"(?P<year>(?:19|20)\d\d)"
_DATES = [
    re.compile(pattern)
    for pattern in (
        rf"\b{_YEAR}[-/.](?P<month>\d\d?)(?:[-/.](?P<day>\d\d?))?\b",
        rf"(?:{_YEAR} ?[年년] ?)?(?P<month>\d\d?) ?[月월](?: ?(?P<day>\d\d?) ?[日号일])?",
        rf"\b{_DAY} (?:of )?{_MONTH}(?:,? {_YEAR})?",
        rf"\b{_MONTH} {_DAY}(?:,? ?{_YEAR})?",
        rf"\b{_MONTH},? (?:of )?{_YEAR}",
        rf"\b(?:in|during|of|last|since|early|late) {_MONTH}",
        rf"\b(?:in|during|of) {_YEAR}\b",
    )
]
_AGO = re.compile(rf"\b(\d{{1,3}}|{'|'.join(_COUNTS)}) (day|week|month|year)s? ago")
_RELATIVE = {
    re.compile("yesterday|어제|昨天|昨日"): ("day", 1),
    re.compile("today|오늘|今天|今日"): ("day", 0),
    re.compile("last week|지난 ?주|上周|先週"): ("week", 1),
    re.compile("this week|이번 ?주|本周|这周|今週"): ("week", 0),
    re.compile("last month|지난 ?달|上个月|先月"): ("month", 1),
    re.compile("this month|이번 ?달|这个月|今月"): ("month", 0),
    re.compile("last year|작년|去年"): ("year", 1),
}

Period = tuple[date, date]
"""Its first and last day."""


def find(question: str, today: date) -> Period | None:
    """A date with no year is the latest such date up to `today`."""
    text = question.lower()
    try:
        for pattern in _DATES:
            if found := pattern.search(text):
                return _named(found.groupdict(), today)
        if ago := _AGO.search(text):
            return _back(ago[2], _COUNTS.get(ago[1]) or int(ago[1]), today)
        for words, (unit, count) in _RELATIVE.items():
            if words.search(text):
                return _back(unit, count, today)
    except (ValueError, OverflowError):  # It only looked like a date.
        return None
    for number, name in enumerate(_WEEKDAYS):
        if re.search(rf"\b(?:last|on) {name}\b", text):
            return _back("day", (today.weekday() - number) % 7 or 7, today)
    return None


def _named(parts: dict[str, str | None], today: date) -> Period:
    if not (name := parts.get("month")):
        return date(int(parts["year"] or 0), 1, 1), date(int(parts["year"] or 0), 12, 31)
    month, day = _MONTHS.get(name) or int(name), int(parts.get("day") or 0)
    year = int(parts.get("year") or today.year - ((month, day) > (today.month, today.day)))
    return date(year, month, day or 1), date(year, month, day or calendar.monthrange(year, month)[1])


def _back(unit: str, count: int, today: date) -> Period:
    if unit == "day":
        return today - timedelta(count), today - timedelta(count)
    if unit == "week":
        monday = today - timedelta(today.weekday() + 7 * count)
        return monday, monday + timedelta(6)
    if unit == "year":
        return _named({"year": str(today.year - count)}, today)
    year, month = divmod(today.year * 12 + today.month - 1 - count, 12)
    return _named({"year": str(year), "month": str(month + 1)}, today)
