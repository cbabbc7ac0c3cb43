"""What a query asks for: its words, the names that it spells out, a period, and whose words it wants."""

import re
from datetime import timedelta
from itertools import pairwise

from msgspec import Struct

from memfold.engine import times
from memfold.engine.identifiers import identifiers
from memfold.engine.times import DAY
from memfold.projections.results import Query
from memfold.projections.text import periods
from memfold.projections.text.terms import terms

_MOST_TERMS, _MOST_NAMES, _SCANNED = 256, 8, 1000
_TOLD_LATER = 3 * DAY
"""People tell of things a little after they happen."""
_TO_THE_ASSISTANT = re.compile(
    r"(?i)\b(?:(?:did|had|have) you|you(?:['’]ve|['’]d| had| have)?(?: \w+ly| just| also)? "
    r"(?:\w{2,20}[^e\W]ed|said|told|gave|wrote|made|found|chose|sent|built|ran|came)"
    r"|your (?:\w+ )?(?:answer|advice|reply|suggestion|recommendation|explanation|list|idea)s?"
    r"|(?:our|that) (?:last|previous|earlier) (?:chat|conversation|discussion)|the assistant)\b"
)


class Question(Struct, frozen=True):
    """`dates` are those of its `words` that only spell the `period`. `of_assistant`: it asks what that said or did."""

    words: list[str]
    pairs: set[tuple[str, str]]
    dates: set[str]
    names: list[str]
    period: tuple[int, int] | None
    of_assistant: bool


def read(query: Query, now: int, zone: str) -> Question:
    said = terms(query.query)
    words = list(dict.fromkeys(said))[:_MOST_TERMS]
    text = query.query[:_SCANNED]
    asked = min(now, query.upto[1]) if query.now is None else query.now
    period = _period(text, min(asked, query.until), zone)
    dates = set(terms(text)) - set(terms(periods.without(text))) if period else set()
    names = [name.lower() for name in identifiers(query.query)[:_MOST_NAMES]]
    return Question(
        words, set(pairwise(said[:_MOST_TERMS])), dates, names, period, bool(_TO_THE_ASSISTANT.search(text))
    )


def _period(text: str, asked: int, zone: str) -> tuple[int, int] | None:
    today = times.local_day(asked, zone)
    if not (days := periods.find(text, today)) or days[0].year < 1900:
        return None
    start, end = (times.dawn(day, zone) for day in (days[0], days[1] + timedelta(1)))
    return start, end + (_TOLD_LATER if days[0] != days[1] and today - days[1] >= timedelta(7) else 0)
