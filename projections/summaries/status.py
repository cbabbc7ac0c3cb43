"""What has ended of summaries' lines. Summaries keep what was written, and this is asked when they are read."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from memfold.engine.fold.projection import Fold
from memfold.projections.facts import status
from memfold.projections.facts.status import FORGOTTEN
from memfold.projections.line import Line, without
from memfold.projections.reading.quotes import Quote
from memfold.projections.reading.statement import statement_id
from memfold.projections.reading.topics import repeats, topics
from memfold.projections.text import dedup
from memfold.projections.work_state import todos

_HAPPENED = ("done", "failures", "outputs")
"""What happened stays true in a history."""
_ANOTHER_THING = 2
"""The fewest topics that can say one."""


def ended(fold: Fold, lines: Sequence[Line]) -> dict[str, int]:
    """By id, the quotes of these lines that have ended or were forgotten, each with when."""
    names = [(quote.id, quote.id) for line in lines for quote in line.named]
    names += [(quote.id, id) for quote, id, _ in _paraphrases(fold, lines)]
    if status.names_any(fold):  # A model can end a line as a whole.
        own = [(line, statement_id(line.sources[0], dedup.exact(line.text))) for line in lines]
        names += [(quote.id, id) for line, id in own for quote in line.named]
    over = status.ended(fold, {id for _, id in names})
    found = {quote: over[id] for quote, id in sorted(names, key=lambda pair: -over.get(pair[1], 0)) if id in over}
    for line in lines:
        if line.section == "todos" and todos.finished(fold, line.text, line.sources[0], line.time):
            found |= {quote.id: 0 for quote in line.named}
    return found


def _paraphrases(fold: Fold, lines: Sequence[Line]) -> Iterator[tuple[Quote, str, str]]:
    """Quotes in a model's or the assistant's own words, each with the id and text of a statement that it repeats.

    A line that also cites the event which ended that statement tells of the change, and stays true.
    """
    cited = [(line, line.sources[1:] if line.quotes else line.sources) for line in lines]
    stated = status.stated_in(fold, {source for _, sources in cited for source in sources})
    for line, sources in cited if stated else ():
        for id, text, ender in (each for source in sources for each in stated.get(source, ())):
            if all(source.id != ender for source in line.sources) or len(line.sources) == 1:
                yield from ((q, id, text) for q in line.named if repeats(line.text[q.start : q.stop], text))


def holding(fold: Fold, lines: Sequence[Line]) -> list[Line]:
    """Less all that has ended."""
    return without(lines, ended(fold, lines))


def unforgotten(fold: Fold, lines: Sequence[Line]) -> list[Line]:
    return without(lines, {id for id, time in ended(fold, lines).items() if time == FORGOTTEN})


def as_history(fold: Fold, lines: Sequence[Line]) -> list[Line]:
    """Less what was forgotten, and with a mark after what has ended."""
    over, found = ended(fold, lines), []
    for line in without(lines, {id for id, time in over.items() if time == FORGOTTEN}):
        text, marked = line.text, () if line.section in _HAPPENED else line.named
        for stop in sorted({quote.stop for quote in marked if quote.id in over}, reverse=True):
            text = f"{text[:stop]} (ended){text[stop:]}"
        found.append(replace(line, text=text))
    return found


def says_more(fold: Fold, line: Line) -> bool:
    """The model wrote it, and it says more than the statements in it that have ended."""
    gone = {topic for _, _, text in _paraphrases(fold, [line]) for topic in topics(text)} if line.written else set()
    return bool(gone) and len(topics(line.text) - gone) >= _ANOTHER_THING
