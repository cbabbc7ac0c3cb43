"""Cutting a text into passages of whole sentences or lines."""

import re
from itertools import groupby, pairwise

Span = tuple[int, int]
"""Two offsets in a text."""

_LENGTH = 300
"""In characters. Shorter ones lose what a sentence refers to, and longer ones spend the budget on what is around it."""
_LONGEST_SENTENCE = 1200
_END = re.compile(r"""(?<![\s\d]\d)[.!?]["'”’)*]{0,3}\s+|[。！？]\s*|\n\s*""")
"""The dot of a list's number ends nothing."""


def split(text: str) -> list[Span]:
    """They follow one another with no gap."""
    if 0 < len(text) <= _LENGTH:
        return [(0, len(text))]
    found, start, stop = [], 0, 0
    for end in [*(match.end() for match in _END.finditer(text)), len(text)]:
        if end - start > _LENGTH and stop - start > _LENGTH // 4:
            found.append((start, stop))
            start = stop
        while end - start > _LONGEST_SENTENCE:  # A payload on one line, or speech with no stops.
            space = text.rfind(" ", start + _LENGTH // 2, start + _LENGTH)
            found.append((start, start := space + 1 if space > 0 else start + _LENGTH))
        stop = end
    return [*found, (start, stop)] if stop > start else found


def apart(text: str, span: Span, marked: list[Span]) -> list[tuple[Span, bool]]:
    """A passage, cut into the runs of sentences that touch a `marked` span and those that do not."""
    edges = sorted({*span, *(match.end() for match in _END.finditer(text, *span))})
    runs = groupby(pairwise(edges), lambda each: any(start < each[1] and each[0] < stop for start, stop in marked))
    return [((run[0][0], run[-1][1]), mark) for mark, run in ((mark, list(run)) for mark, run in runs)]
