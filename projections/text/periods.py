"""The period that a question is about, if it names one."""

import calendar
import re
import string
from collections.abc import Callable
from contextlib import suppress
from datetime import date, timedelta

from msgspec import Struct

Period = tuple[date, date]
"""Its first and last day."""

_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905
MONTHS = {name[:length]: number for number, name in enumerate(_NAMES, 1) for length in (3, 4, 9)}
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()  # noqa: SIM905
_NUMBERS = "one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
_COUNTS = {"a couple of": 2, "a couple": 2, "couple of": 2, "a": 1} | {word: n for n, word in enumerate(_NUMBERS, 1)}
_FEW = (2, 5)
"""The least and the most that "a few" may mean."""
_DAYS_IN = {"day": 1, "week": 7, "month": 31, "year": 366}
_YEARS_BACK = {"this year": 0, "last year": 1}
_LONGEST_WAIT_FOR_LEAP_DAY = 8
_ANY_DAY = date(2000, 12, 31)
"""Which words name a period does not depend on when they are read."""
_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
"""Unlike `str.lower`, it leaves every character in its place."""

_MONTH = "(?P<month>" + "|".join(sorted(MONTHS, key=len, reverse=True)) + r")(?![a-z])\.?"
_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?(?!\w|[:.]\d)", r"(?P<year>(?:19|20)\d\d)"
_ANY_YEAR = r"(?:of )?(?P<year>(?:19|20)\d\d|this year|last year)\b"
_COUNT, _UNIT = rf"(?P<count>\d{{1,3}}|(?:a )?few|{'|'.join(_COUNTS)})", r"(?P<unit>day|week|month|year)s?\b"
_WEEKDAY = f"(?:{'|'.join(_WEEKDAYS)})"
_LEADING = f"on|in|of|during|over|for|within|from|between|since|the|early|late|{_WEEKDAY},?"
_LEAD = re.compile(rf"(?:\b(?:{_LEADING})\s+){{1,8}}$")
_LONGEST_LEAD = 40
_THROUGH = re.compile(r"\s*(?:to|and|through|until|till|[-\u2013])\s*(?:the\s+)?")

_Parts = dict[str, str]
_Reader = Callable[[_Parts, date], Period]


class _Mention(Struct, frozen=True):
    start: int
    end: int
    period: Period


def find(question: str, today: date) -> Period | None:
    """`today` is the day of asking, in the scope's time zone. A date with no year is the latest one up to then."""
    mention = _mention(question, today)
    return mention.period if mention else None


def named(words: str, today: date) -> Period | None:
    """The period of words that are meant as one, where a bare "monday" or "january" is enough."""
    return find(words, today) or find(f"in {words}", today) or find(f"last {words}", today)


def without(question: str) -> str:
    """The question less the words that `find` reads, so that "February 12" does not also search for 12."""
    if not (mention := _mention(question, _ANY_DAY)):
        return question
    return f"{question[: mention.start].rstrip()} {question[mention.end :].lstrip()}".strip()


def _mention(question: str, today: date) -> _Mention | None:
    """The most exact naming of a period, with the words that lead up to it and the other end of a range."""
    text = question.translate(_LOWER)
    if not (found := _most_exact(text, today, 0, len(text))):
        return None
    later = _most_exact(text, today, found.end, len(text))
    if later and _THROUGH.fullmatch(text, found.end, later.start):
        found = _range(text, found, later)
    elif (earlier := _most_exact(text, today, 0, found.start)) and _THROUGH.fullmatch(text, earlier.end, found.start):
        found = _range(text, earlier, found)
    lead = _LEAD.search(text, max(0, found.start - _LONGEST_LEAD), found.start)
    start, (first, last) = lead.start() if lead else found.start, found.period
    return _Mention(start, found.end, (first, max(last, today) if text.startswith("since", start) else last))


def _range(text: str, left: _Mention, right: _Mention) -> _Mention:
    """In "March 3 to March 5, 2023" the start is read from the end's day, and so gets its year."""
    first, last = left.period
    if re.search(_YEAR, text[right.start : right.end]) or first > right.period[1]:
        again = _most_exact(text, right.period[1], left.start, left.end)
        if again and re.search(_MONTH, text[left.start : left.end]):
            first, last = again.period
    return _Mention(left.start, right.end, (min(first, right.period[0]), max(last, right.period[1])))


def _most_exact(text: str, today: date, start: int, end: int) -> _Mention | None:
    for pattern, read in _FORMS:
        for found in pattern.finditer(text, start, end):
            parts = {name: " ".join(words.split()) for name, words in found.groupdict().items() if words}
            with suppress(ValueError, OverflowError):  # It only looked like a date.
                return _Mention(found.start(), found.end(), read(parts, today))
    return None


def _whole_month(year: int, month: int) -> Period:
    return date(year, month, 1), date(year, month, calendar.monthrange(year, month)[1])


def _whole_year(year: int) -> Period:
    return date(year, 1, 1), date(year, 12, 31)


def _back(unit: str, count: int, today: date) -> Period:
    """The calendar day, week, month or year that lies `count` before today's."""
    if unit == "day":
        return today - timedelta(count), today - timedelta(count)
    if unit == "week":
        monday = today - timedelta(today.weekday() + 7 * count)
        return monday, monday + timedelta(6)
    if unit == "year":
        return _whole_year(today.year - count)
    year, month = divmod(today.year * 12 + today.month - 1 - count, 12)
    return _whole_month(year, month + 1)


def _dated(parts: _Parts, today: date) -> Period:
    month = MONTHS.get(parts["month"]) or int(parts["month"])

    def within(year: int) -> Period:
        if "day" not in parts:
            return _whole_month(year, month)
        day = date(year, month, int(parts["day"]))
        return day, day

    if year := parts.get("year"):
        return within(today.year - _YEARS_BACK[year] if year in _YEARS_BACK else int(year))
    for back in range(_LONGEST_WAIT_FOR_LEAP_DAY + 1):
        with suppress(ValueError):
            if (period := within(today.year - back))[0] <= today:
                return period
    raise ValueError("no year has this date")


def _slashed(parts: _Parts, today: date) -> Period:
    """3/4/2026 is March in some countries and April in others, so it is read only where one of the two fits."""
    month, day = sorted([int(parts["one"]), int(parts["other"])])
    if month != day and day <= len(_NAMES):
        raise ValueError("either number could be the month")
    return _dated({"year": parts["year"], "month": str(month), "day": str(day)}, today)


def _last_named_month(parts: _Parts, today: date) -> Period:
    return _dated(parts, today.replace(day=1) - timedelta(1))


def _counts(parts: _Parts) -> tuple[int, int]:
    words = parts.get("count", "1")
    if words.endswith("few"):
        return _FEW
    count = _COUNTS.get(words) or int(words)
    return count, count


def _ago(parts: _Parts, today: date) -> Period:
    least, most = _counts(parts)
    return _back(parts["unit"], most, today)[0], _back(parts["unit"], least, today)[1]


def _past(parts: _Parts, today: date) -> Period:
    return today - timedelta(_counts(parts)[1] * _DAYS_IN[parts["unit"]]), today


def _weekday(parts: _Parts, today: date) -> Period:
    return _back("day", (today.weekday() - _WEEKDAYS.index(parts["weekday"])) % 7 or 7, today)


def _weekday_of_last_week(parts: _Parts, today: date) -> Period:
    return _back("day", today.weekday() + 7 - _WEEKDAYS.index(parts["weekday"]), today)


def _last_weekend(_: _Parts, today: date) -> Period:
    sunday = _back("week", 1, today)[1]
    return sunday - timedelta(1), sunday


def _latest_weekend(_: _Parts, today: date) -> Period:
    saturday = today - timedelta((today.weekday() - calendar.SATURDAY) % 7)
    return saturday, saturday + timedelta(1)


def _fixed(unit: str, count: int) -> _Reader:
    return lambda _, today: _back(unit, count, today)


_SPELLINGS: list[tuple[str, _Reader]] = [
    (rf"\b{_YEAR}[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)(?:t\d[\d:.+z-]{{1,24}}|\b)", _dated),
    (rf"\b(?P<day>\d\d?)\.(?P<month>\d\d?)\.{_YEAR}\b", _dated),
    (rf"\b(?P<one>\d\d?)[-/](?P<other>\d\d?)[-/]{_YEAR}\b", _slashed),
    (rf"(?:{_YEAR}\s?[年년]\s?)?(?P<month>\d\d?)\s?[月월](?:\s?(?P<day>\d\d?)\s?[日号일])?", _dated),
    (rf"\b{_DAY}(?: of | |-){_MONTH}(?:(?:,? |-){_ANY_YEAR})?(?!\w)", _dated),
    (rf"\b{_MONTH} (?:the )?{_DAY}(?:(?:,? |,){_ANY_YEAR})?", _dated),
    (rf"\b{_YEAR}[-/](?P<month>\d\d)\b(?![-/]\d)", _dated),
    (rf"\b{_MONTH},? {_ANY_YEAR}", _dated),
    (rf"\blast {_MONTH}(?!\w)", _last_named_month),
    (rf"\b(?:in|during|of|this|since|early|late|from|between) {_MONTH}(?!\w)", _dated),
    (rf"\b(?:in|during|of|since) {_YEAR}\b", lambda parts, _: _whole_year(int(parts["year"]))),
    (rf"\b{_COUNT} {_UNIT} (?:ago|back)\b", _ago),
    (rf"\b(?:last|past) {_COUNT} {_UNIT}", _past),
    (rf"\b(?:past|the last) {_UNIT}(?! of\b)", _past),
    (rf"\b(?P<weekday>{_WEEKDAY}),? (?:of )?last week\b", _weekday_of_last_week),
    (rf"\blast week,? (?:on )?(?P<weekday>{_WEEKDAY})\b", _weekday_of_last_week),
    (r"\bday before yesterday\b|그저께|前天|一昨日", _fixed("day", 2)),
    (r"\b(?:yesterday|last night)\b|어제|昨天|昨日", _fixed("day", 1)),
    (r"\b(?:today|tonight|this (?:morning|afternoon|evening))\b|오늘|今天|今日", _fixed("day", 0)),
    (r"\b(?:last|(?:this )?past) weekend\b|지난\s?주말|上周末|先週末", _last_weekend),
    (r"\b(?:this|(?:over|at|on|during) the) weekend\b", _latest_weekend),
    (r"\bweek before last\b", _fixed("week", 2)),
    (r"\blast week\b|지난\s?주|上周|先週", _fixed("week", 1)),
    (r"\bthis week\b|이번\s?주|本周|这周|今週", _fixed("week", 0)),
    (r"\blast month\b|지난\s?달|上个月|先月", _fixed("month", 1)),
    (r"\bthis month\b|이번\s?달|这个月|今月", _fixed("month", 0)),
    (r"\blast year\b|작년|去年", _fixed("year", 1)),
    (r"\bthis year\b|올해|今年", _fixed("year", 0)),
    (rf"\b(?:last|on|since|(?:this )?past) (?P<weekday>{_WEEKDAY})\b", _weekday),
]
"""The most exact come first. A space stands for any white space."""
_FORMS = [(re.compile(spelling.replace(" ", r"\s+")), read) for spelling, read in _SPELLINGS]
