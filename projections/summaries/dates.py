"""The dates that a text names, and those that its "last Tuesday" or "in three weeks" can mean."""

import calendar
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, timedelta

from msgspec import Struct

from memfold.projections.summaries import numbers
from memfold.projections.text.periods import MONTHS

WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

_MONTH = "(?P<month>" + "|".join(sorted(MONTHS, key=len, reverse=True)) + r")\b"
_DAY, _YEAR = r"(?P<day>\d\d?)(?:st|nd|rd|th)?\b(?!:\d)", r"(?P<year>(?:19|20)\d\d)"
_FORMS = [
    re.compile(form, re.I)
    for form in (
        rf"(?<![a-z\d_/-]){_YEAR}[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)(?![\d_/-])",
        rf"(?<!\d)(?:{_YEAR} ?[年년] ?)?(?P<month>\d\d?) ?[月월] ?(?P<day>\d\d?) ?[日号일]",
        rf"\b{_MONTH}\.? {_DAY}(?:,? {_YEAR})?",
        rf"\b{_DAY} (?:of )?{_MONTH}(?:,? {_YEAR})?",
        rf"\b{_MONTH},? {_YEAR}",
    )
]
_NEAR_DAYS = {
    re.compile(words): days
    for words, days in {
        "day before yesterday|그저께|그제|前天": -2,
        "yesterday|last night|어제|어젯|昨天|昨日": -1,
        "tomorrow|내일|明天|明日": 1,
        "day after tomorrow|모레|后天": 2,
    }.items()
}
_LAST, _NEXT = "last|past|지난|저번|上个?|先", "next|coming|다음|오는|下个?|来"
_WEEKDAY = re.compile(
    rf"(?:(?:(?P<last>{_LAST})|(?P<next>{_NEXT})) ?(?:주 ?)?)?"
    rf"(?:(?P<name>{'|'.join(WEEKDAYS).lower()}|weekend)|(?P<korean>[월화수목금토일])요일|(?:周|星期)(?P<han>[一二三四五六日]))"
)
_UNITS = {"day": (0, 1), "week": (0, 7), "fortnight": (0, 14), "month": (1, 0), "year": (12, 0)}
_UNITS |= {"일": (0, 1), "주": (0, 7), "주일": (0, 7), "달": (1, 0), "개월": (1, 0), "년": (12, 0)}
_UNITS |= {"天": (0, 1), "周": (0, 7), "个月": (1, 0), "年": (12, 0)}
_UNIT = "(?P<unit>" + "|".join(sorted(_UNITS, key=len, reverse=True)) + ")"
_LENGTH = re.compile(rf"(?: of)?[ -]?{_UNIT}s?(?P<ago> ago| ?전|前)?")
_ONE_UNIT = re.compile(rf"(?:\ban?|(?P<last>{_LAST})|(?P<next>{_NEXT})) ?{_UNIT}(?P<ago> ago)?")
_AHEAD = re.compile(r"\b(?:in|within) $")
_MOST_STEPS = 40
"""Of the lengths of time in one text, so that a listing of them does not make every date true."""


class Named(Struct, frozen=True):
    """A date as it stands in a text. A year or day that is not given is 0."""

    start: int
    end: int
    year: int
    month: int
    day: int

    def fits(self, other: date) -> bool:
        return self.year in (0, other.year) and self.month == other.month and self.day in (0, other.day)


class Shift(Struct, frozen=True):
    months: int
    days: int

    def after(self, start: date) -> date:
        year, month = divmod(start.year * 12 + start.month - 1 + self.months, 12)
        try:
            last = calendar.monthrange(year, month + 1)[1]
            return date(year, month + 1, min(start.day, last)) + timedelta(self.days)
        except (ValueError, OverflowError):
            return start


def named(text: str) -> list[Named]:
    found = []
    for form in _FORMS:
        for match in form.finditer(text):
            month, day = match["month"].lower(), match.groupdict().get("day")
            number = int(month) if month.isdigit() else MONTHS.get(month, 0)
            if match["month"] != "may" and (day is None or int(day)):
                found.append(Named(match.start(), match.end(), int(match["year"] or 0), number, int(day or 0)))
        text = form.sub(lambda match: " " * len(match[0]), text)
    return found


def given(text: str, today: date) -> set[date]:
    """Those that it names. One with no year may be the last such day or the next."""
    found = set()
    for each in named(text):
        for year in [each.year] if each.year else range(today.year - 1, today.year + 2):
            with suppress(ValueError):
                day = date(year, each.month, each.day or 1)
                if each.year or abs(day - today) <= timedelta(365):
                    found.add(day)
    return found


def meant(text: str, today: date) -> set[date]:
    """Today, and the days that it names from there, such as "yesterday". Where people differ, both readings count."""
    lower = text.lower()
    offsets = {0} | {days for words, days in _NEAR_DAYS.items() if words.search(lower)}
    for found in _WEEKDAY.finditer(lower):
        for weekday in _weekdays(found):
            this_week = weekday - today.weekday()
            before, after = -(-this_week % 7 or 7), this_week % 7 or 7
            if found["last"]:
                offsets |= {before, this_week - 7}
            elif found["next"]:
                offsets |= {after, this_week + 7}
            else:
                offsets |= {before, after}
    return {Shift(0, days).after(today) for days in offsets}


def _weekdays(found: re.Match[str]) -> list[int]:
    if found["korean"]:
        return ["월화수목금토일".index(found["korean"])]
    if found["han"]:
        return ["一二三四五六日".index(found["han"])]
    return [5, 6] if found["name"] == "weekend" else [WEEKDAYS.index(found["name"].title())]


def steps(text: str) -> set[Shift]:
    """The lengths of time in it, each in the directions that it may go."""
    return {step for step, _ in zip(_steps(text.lower()), range(_MOST_STEPS), strict=False)}


def _steps(lower: str) -> Iterator[Shift]:
    def both_ways(count: int, unit: str, start: int, *, back: bool, ahead: bool = False) -> list[Shift]:
        months, days = _UNITS[unit]
        ahead = ahead or bool(_AHEAD.search(lower, max(start - len("within "), 0), start))
        signs = [-1] if back else [1] if ahead else [-1, 1]
        return [Shift(sign * count * months, sign * count * days) for sign in signs]

    for found in _ONE_UNIT.finditer(lower):
        back = bool(found["last"] or found["ago"])
        yield from both_ways(1, found["unit"], found.start(), back=back, ahead=bool(found["next"]))
    in_dates = {place for each in named(lower) for place in range(each.start, each.end)}
    for number in (*numbers.spelt(lower), *numbers.written(lower)):
        length, value = _LENGTH.match(lower, number.end), min(number.values)
        if length and value.isdecimal() and len(value) <= 3 and number.start not in in_dates:
            yield from both_ways(int(value), length["unit"], number.start, back=bool(length["ago"]))
