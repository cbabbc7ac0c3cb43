"""Which lines of a summary come first when there is no room for all."""

from collections import Counter

from memfold.engine.times import DAY
from memfold.projections.line import DELETED, Line

Unit = tuple[Line, ...]
"""Lines that are chosen together: a request and its outcome, or one line alone."""

STORY = ("goal", "done")
FIRM = 0.8
"""A goal or constraint of this weight was plainly set, and is no passing request."""

_HALF_LIVES = {"constraints": 365, "preferences": 365, "decisions": 365, "todos": 10, "questions": 10}
_HALF_LIFE, _PROJECT_HALF_LIFE = 180, 60
"""In days, as above."""
_TELLING_TOKENS = 16
"""A shorter outcome, or a shorter request that has none, tells a reader less."""
_BINDS, _MEETS_GOAL = 1.6, 1.2
"""A firm constraint costs most to lose, and next the outcome of a firm goal."""
_UNPAIRED, _UNDONE = 0.5, 0.2
"""For a request with no outcome or the reverse, and for a report of a file that was since deleted."""
_DETAIL = {"outputs": 0.5, "facts": 0.6}
"""For what the assistant noted along the way."""
_SAME_SESSION, _SAME_CHILD, _SAME_SECTION = 0.8, 0.8, 0.85
"""For each better unit of its section: from that session and day, from that child summary, and from anywhere."""


def ranked(units: list[Unit], *, present: bool) -> list[Unit]:
    """The best first. Each counts for less the more of its kind come before it, so every day or week has its share."""
    newest = max((unit[-1].time for unit in units), default=0)
    deleted = [unit[0].text.rpartition("/")[2] for unit in units if unit[0].section == DELETED]
    paired = any(len(unit) > 1 for unit in units)

    def worth(unit: Unit) -> float:
        line = unit[-1]
        half_life = _HALF_LIVES.get(line.section, _PROJECT_HALF_LIFE if present else _HALF_LIFE) * DAY
        value = _worth(unit) * 0.5 ** ((newest - line.time) / half_life)
        if paired and len(unit) == 1 and line.section in STORY and not line.written:
            value *= _UNPAIRED
        return float(value * _UNDONE if line.final and any(name in line.text for name in deleted) else value)

    before: Counter[tuple[str, ...]] = Counter()
    scored = []
    for value, unit in sorted(((worth(unit), unit) for unit in units), key=lambda pair: -pair[0]):
        line = unit[-1]
        kinds: dict[tuple[str, ...], float] = {(line.section, line.sources[0].session, line.day): _SAME_SESSION}
        kinds |= {(line.section, line.origin): _SAME_CHILD} if line.origin else {}
        kinds |= {(line.section,): _SAME_SECTION} if line.section not in STORY else {}
        for kind, factor in kinds.items():
            value *= factor ** before[kind]
            before[kind] += 1
        scored.append((value, unit))
    return [unit for _, unit in sorted(scored, key=lambda pair: -pair[0])]


def _worth(unit: Unit) -> float:
    first, line = unit[0], unit[-1]
    if line.section in STORY:
        meets_goal = first is not line and first.weight >= FIRM
        return line.weight * min(line.tokens / _TELLING_TOKENS, 1) * (_MEETS_GOAL if meets_goal else 1)
    if line.section == "constraints" and line.weight >= FIRM:
        return line.weight * _BINDS
    return line.weight * (1 if line.written else _DETAIL.get(line.section, 1))
