"""How a goal, a note or a summary's line names the sentences in it, so that one can be taken out when it has ended."""

import re
from collections.abc import Container, Iterable

from msgspec import Struct

from memfold.projections.reading.voice import ELIDED

_ANCHOR = 16
"""So many characters find the start or the end of a sentence that was cut short, or had markup taken out."""


class Sentence(Struct, frozen=True):
    """If it makes a statement, it has that statement's `id`."""

    text: str
    id: str


class Quote(Struct, frozen=True, array_like=True):
    """The sentence or statement `id` stands between these offsets of a text."""

    id: str
    start: int
    stop: int


def whole(text: str, id: str) -> Quote:
    return Quote(id, 0, len(text))


def locate(text: str, sentences: Iterable[Sentence]) -> tuple[Quote, ...]:
    """Where those sentences stand, in a `text` that was made from them in their order."""
    found, at = [], 0
    for sentence in sentences:
        if (start := text.find(sentence.text, at)) >= 0:
            found.append(Quote(sentence.id, start, at := start + len(sentence.text)))
        elif head := _piece(sentence.text.partition(ELIDED)[0][:_ANCHOR], text, at):
            end = _piece(sentence.text.rpartition(ELIDED)[2][-_ANCHOR:], text, head[0])
            found.append(Quote(sentence.id, head[0], at := end[1] if end else len(text)))
        if at >= len(text):
            break
    return tuple(found)


def _piece(piece: str, text: str, at: int) -> tuple[int, int] | None:
    if "**" in text:
        found = re.compile(r"\**".join(map(re.escape, piece))).search(text, at)
        return found.span() if found and piece else None
    return (start, start + len(piece)) if piece and (start := text.find(piece, at)) >= 0 else None


def shifted(quotes: Iterable[Quote], by: int) -> tuple[Quote, ...]:
    return tuple(Quote(quote.id, quote.start + by, quote.stop + by) for quote in quotes)


def without(text: str, quotes: tuple[Quote, ...], gone: Container[str]) -> tuple[str, tuple[Quote, ...]]:
    """The text less the quotes whose ids are `gone`, and where the others then stand."""
    cuts = [quote for quote in quotes if quote.id in gone]
    if not cuts:
        return text, quotes
    left = [quote for quote in quotes if not any(cut.start < quote.stop and quote.start < cut.stop for cut in cuts)]
    for start, stop in sorted({(cut.start, cut.stop) for cut in cuts}, reverse=True):
        rest = text[stop:].lstrip("; ")
        removed, text = len(text) - len(rest) - start, text[:start] + rest
        left = [shifted([quote], -removed)[0] if quote.start >= stop else quote for quote in left]
    return text.rstrip("; \n"), tuple(left)
