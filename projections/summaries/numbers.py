"""The numbers in a text, by value: "€2.5k" and "2,500" are one number, and so are "3pm" and "15:00"."""

import re
from collections.abc import Iterator
from decimal import Decimal

from msgspec import Struct

_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen
    seventeen eighteen nineteen""".split()  # noqa: SIM905
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()  # noqa: SIM905
_ORDINALS = "first second third fourth fifth sixth seventh eighth ninth tenth eleventh twelfth".split()  # noqa: SIM905
_WORDS = (
    {word: value for value, word in enumerate(_SMALL)}
    | {word: 10 * value for value, word in enumerate(_TENS, 2)}
    | {word: value for value, word in enumerate(_ORDINALS, 1)}
    | {"once": 1, "single": 1, "twice": 2, "both": 2, "couple": 2, "pair": 2}
)
_NATIVE_KOREAN = {"한": 1, "하나": 1, "두": 2, "둘": 2, "세": 3, "셋": 3, "네": 4, "넷": 4, "다섯": 5, "여섯": 6}
_NATIVE_KOREAN |= {"일곱": 7, "여덟": 8, "아홉": 9, "열": 10, "스무": 20, "스물": 20, "서른": 30}
_HAN_DIGITS = {
    digit: value for row in ("一二三四五六七八九", "일이삼사오육칠팔구") for value, digit in enumerate(row, 1)
}
_SCALES = {"dozen": 12, "hundred": 100, "thousand": 10**3, "k": 10**3, "grand": 10**3, "million": 10**6}
_SCALES |= {"m": 10**6, "billion": 10**9, "bn": 10**9, "b": 10**9}
_SCALES |= {"십": 10, "백": 100, "천": 10**3, "만": 10**4, "억": 10**8}
_SCALES |= {"十": 10, "百": 100, "千": 10**3, "万": 10**4, "亿": 10**8, "億": 10**8}
_ALSO_UNITS = ("m", "b")
"""After a number these may as well be minutes, metres or bytes."""
_VALUES = _WORDS | _NATIVE_KOREAN | _HAN_DIGITS | {"两": 2}
_LONGEST = 24
"""More digits than this are a name, and not an amount."""
_ROUNDED_FROM = 100
"""From here on an amount is still the same without its fraction."""

_DIGITS = r"\d{1,3}(?:,\d{3}){1,6}(?!\d)(?:\.\d++)?|\d++(?:\.\d++)*+"
_EASTERN = "[십백천만억十百千万亿億]"
_WRITTEN = re.compile(
    r"(?<!\d)(?:(?P<before>오전|오후|아침|저녁|밤|上午|下午|晚上) ?)?(?P<hour>[01]?\d|2[0-4])"
    r"(?:(?::(?P<minute>[0-5]\d)(?::[0-5]\d)?(?!\d)|(?= ?[ap]\.?m\b))(?: ?(?P<after>[ap])\.?m\b)?"
    r"|[시点時](?![간間])(?: ?(?P<past>[0-5]?\d(?=[분分])|[반半]))?)"
    rf"|(?P<eastern>(?:(?:{_DIGITS}){_EASTERN}{{1,2}}(?: (?=\d))?){{1,4}}(?:{_DIGITS})?)"
    rf"|(?P<digits>{_DIGITS})(?:(?P<percent> ?%| percent)|(?P<scale>k|m|bn?| (?:thousand|grand|[mb]illion|dozen))\b)?",
    re.I,
)
_WORD = "|".join(sorted([*_WORDS, "dozen", "hundred", "thousand", "million", "billion"], key=len, reverse=True))
_NATIVE = "|".join(_NATIVE_KOREAN)
_SPELT = re.compile(
    rf"\b(?:{_WORD})\b(?:(?:[ -]|(?<=hundred) and )(?:{_WORD})\b){{0,8}}"
    rf"|\b(?:{_NATIVE}){{1,2}}(?=\b|[개명번달살시잔장권])"
    r"|[一二两三四五六七八九十百千万亿]{1,12}|\b[일이삼사오육칠팔구십백천만억]{1,12}(?= ?[원년월일분주개])",
    re.I,
)
_PIECE = re.compile(rf"{_DIGITS}|(?!and)\b[a-z]+|{_NATIVE}|[^\W\da-z]")
_RUN = re.compile(r"\d++(?:\.\d++)*+")
_CONTINENTAL = re.compile(r"(?<![\d.,])\d{1,3}(?:[. ]\d{3}){0,6}(?:,\d\d?)?(?![\d]|[.,]\d)")
_HOUR = re.compile(r"\b(?:at|by|until|from|to) (\d\d?)\b(?![:.]\d| ?[ap]\.?m\b)|\b(\d\d?) o'clock", re.I)
_IDIOMS = {"noon": "12:00", "midnight": "0:00", "half an hour": "30", "half a dozen": "6", "fortnight": "14"}
_ONE = re.compile(r"\ban? (?:second|minute|hour|day|week|month|year)\b", re.I)


class Number(Struct, frozen=True):
    """Where it stands in its text, and each value that it may have."""

    start: int
    end: int
    values: frozenset[str]


def written(text: str) -> Iterator[Number]:
    """Those in digits."""
    for found in _WRITTEN.finditer(text):
        yield Number(found.start(), found.end(), frozenset(_times(found) if found["hour"] else _amounts(found)))


def spelt(text: str) -> Iterator[Number]:
    """Those in words."""
    for found in _SPELT.finditer(text):
        yield Number(found.start(), found.end(), frozenset([_sum(found[0])]))


def supported_by(text: str) -> set[str]:
    """Every value that a faithful retelling of `text` may have."""
    values = {value for number in (*written(text), *spelt(text)) for value in number.values}
    values |= {rounded for value in values for rounded in _rounded(value)}
    values |= {_plain(run) for run in _RUN.findall(text)}
    values |= {_plain(re.sub("[. ]", "", each).replace(",", ".")) for each in _CONTINENTAL.findall(text)}
    for found in _HOUR.finditer(text):
        hour = int(found[1] or found[2])
        values |= {f"{hour}:00", f"{(hour + 12) % 24}:00"}
    lower = text.lower()
    values |= {value for idiom, value in _IDIOMS.items() if idiom in lower}
    return values | {"1"} if _ONE.search(text) else values


def _plain(digits: str) -> str:
    digits = digits.replace(",", "")
    return _shortest(Decimal(digits)) if _is_amount(digits) else digits


def _is_amount(digits: str) -> bool:
    return len(digits) <= _LONGEST and digits.count(".") <= 1 and ":" not in digits


def _shortest(amount: Decimal) -> str:
    return f"{amount.normalize():f}"


def _rounded(value: str) -> set[str]:
    if "." not in value or not _is_amount(value):
        return set()
    amount = Decimal(value)
    if amount >= _ROUNDED_FROM:
        return {_shortest(round(amount, places)) for places in (0, 1, 2)} | {str(int(amount))}
    return {_shortest(round(amount, places)) for places in (1, 2)}


def _amounts(found: re.Match[str]) -> set[str]:
    if found["eastern"]:
        return {_sum(found["eastern"])}
    value, scale = _plain(found["digits"]), (found["scale"] or "").strip().lower()
    if not _is_amount(value):
        return {value}
    if found["percent"]:
        return {value, _shortest(Decimal(value) / 100)}
    scaled = _shortest(Decimal(value) * _SCALES.get(scale, 1))
    return {value, scaled} if scale in _ALSO_UNITS else {scaled}


def _times(found: re.Match[str]) -> set[str]:
    hour, past = int(found["hour"]), found["minute"] or found["past"] or "0"
    minute = int(past) if past.isdigit() else 30
    if half := (found["after"] or found["before"] or "").lower():
        hours = {hour % 12 + (0 if half in ("a", "오전", "아침", "上午") else 12)}
    else:
        hours = {hour} if hour > 12 or found["hour"].startswith("0") else {hour, (hour + 12) % 24}
    return {f"{each}:{minute:02}" for each in hours}


def _sum(phrase: str) -> str:
    """Of "two hundred and five" or "171만 7782". A scale multiplies all the smaller parts before it."""
    parts: list[Decimal] = []
    for piece in _PIECE.findall(phrase.lower()):
        if scale := _SCALES.get(piece):
            smaller = Decimal(0)
            while parts and (parts[-1] < scale or (not smaller and len(parts) == 1)):
                smaller += parts.pop()
            parts.append((smaller or Decimal(1)) * scale)
        elif piece in _VALUES:
            parts.append(Decimal(_VALUES[piece]))
        elif piece[0].isdigit() and _is_amount(value := _plain(piece)):
            parts.append(Decimal(value))
        else:
            return phrase
    return _shortest(sum(parts, Decimal(0)))
