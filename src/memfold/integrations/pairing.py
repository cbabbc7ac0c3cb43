"""Which messages of a request are a history's own, after other middleware has edited, dropped or added some."""

from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from typing import NamedTuple

_CANDIDATES = 3
"""How many messages with no known id are compared with one of the history's, to find its edited copy."""


class MessageText(NamedTuple):
    id: str
    role: str
    text: str


def pairs(history: Sequence[MessageText], sent: Sequence[MessageText]) -> Iterator[tuple[int, str]]:
    """The index of each sent message that is one of the history's, and its id there. A copy may have lost the id."""
    ids, sent_ids = [each.id for each in history], [each.id for each in sent]
    if ids == sent_ids:
        yield from enumerate(ids)
        return
    for change, start, end, low, high in SequenceMatcher(None, ids, sent_ids, autojunk=False).get_opcodes():
        if change == "equal":
            yield from enumerate(ids[start:end], low)
        elif change == "replace":
            for own in reversed(history[start:end]):
                near = range(high - 1, max(low, high - _CANDIDATES) - 1, -1)
                if alike := [index for index in near if sent[index].role == own.role]:
                    words = set(own.text.split())
                    high = max(alike, key=lambda index: len(words.intersection(sent[index].text.split())))
                    yield high, own.id
