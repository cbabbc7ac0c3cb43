"""A fact as a line. A client makes these too, of what was remembered and is not folded yet."""

from memfold.engine import times
from memfold.engine.events import fingerprint
from memfold.projections.line import BINDING, DOUBTFUL, VITAL_FACTS, Line
from memfold.projections.reading.statement import VITAL
from memfold.projections.text.prose import one_line

_SECTIONS = {"rule": "constraints", "preference": "preferences", "decision": "decisions"}
_CHARACTERS = 400


def held_text(text: str) -> str:
    return one_line(text, _CHARACTERS)


def held_line(text: str, kind: str, importance: float, time: int, zone: str, *, pinned: bool, sure: bool) -> Line:
    """A fact as a context shows it, with no sources yet."""
    section = _SECTIONS.get(kind, "facts") if sure or pinned else DOUBTFUL
    if sure and importance >= VITAL and section not in BINDING:
        section = VITAL_FACTS
    elif pinned and section not in BINDING:
        section = "constraints"
    day = times.local_day(time, zone).isoformat()
    return Line.of(section, held_text(text), (), time, day, importance + pinned)


def handles(id: str, key: str | None) -> str:
    """What a later statement may name a fact by."""
    return f"{id} {fingerprint(key.strip().casefold()).hex()}" if key else id
