"""A line of a summary or of the briefing."""

from collections.abc import Container, Iterable

from msgspec import Struct
from msgspec.structs import replace

from memfold.engine.events import Source
from memfold.engine.tokens import estimate
from memfold.projections.reading import quotes
from memfold.projections.reading.quotes import Quote
from memfold.projections.reading.statement import statement_id

BINDING = ("constraints", "preferences")
"""The sections whose lines bind the agent."""
VITAL_FACTS, DOUBTFUL = "vital", "doubtful"
"""Sections that only facts have."""
FINDINGS = "findings"
DELETED = "deleted"
"""The section of a line that is never shown: it takes the output with its text out of the summaries above it."""
ADDED = "added"
"""The section of a line that a projection adds to the briefing."""
FOREMOST = (VITAL_FACTS, *BINDING)
"""These come first in a context, and nothing else takes their room."""


class Line(Struct, frozen=True, array_like=True):
    """`day` is in the scope's time zone. `origin` names the child summary that the line came from."""

    section: str
    text: str
    sources: tuple[Source, ...]
    time: int = 0
    day: str = ""
    weight: float = 0.5
    tokens: int = 0
    origin: str = ""
    logged: int = 0
    written: bool = False
    """By the model."""
    final: bool = False
    """An assistant's report on the requests that it cites. It replaces what was done about them before."""
    quotes: tuple[Quote, ...] = ()
    """The sentences that it was made from. A line that a model wrote has none."""
    for_task: bool = False
    """It was said of the task in hand, and binds no other."""
    doubts: str = ""
    """Of a fact: the subjects of the earlier ones that it may have replaced."""

    @property
    def named(self) -> tuple[Quote, ...]:
        """The sentences that the line quotes. A line that quotes none counts as one quote of itself."""
        return self.quotes or (quotes.whole(self.text, statement_id(self.sources[0], self.text)),)

    def without(self, gone: Container[str]) -> "Line | None":
        """Less the quotes with those ids. None if that leaves none."""
        text, left = quotes.without(self.text, self.named, gone)
        if text is self.text:
            return self
        return replace(self, text=text, quotes=left, tokens=estimate(text)) if left else None

    @classmethod
    def of(cls, section: str, text: str, sources: Iterable[Source], time: int, day: str, weight: float) -> "Line":
        return cls(section, text, tuple(sources), time, day, float(weight), estimate(text))


def without(lines: Iterable[Line], gone: Container[str]) -> list[Line]:
    return [left for line in lines if (left := line.without(gone))] if gone else list(lines)
