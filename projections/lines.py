"""The lines that summaries are made of: choosing among them, and showing them."""

from collections import Counter as Tally
from collections.abc import Iterable, Sequence

from msgspec import Struct, structs

from memfold.engine.events import Source
from memfold.engine.times import DAY
from memfold.engine.tokens import Counter, estimate

HEADINGS = {
    "goal": "Asked",
    "constraints": "Constraints",
    "preferences": "Preferences",
    "done": "Done",
    "decisions": "Decided",
    "facts": "Learnt",
    "failures": "Failed",
    "outputs": "Outputs",
    "todos": "Still to do",
    "questions": "Open questions",
}
STANDING = ("goal", "constraints", "preferences")

_OPEN = ("todos", "questions")
_LONG_LIVED = ("constraints", "preferences", "decisions")
_FRAME = 9  # A line's bullet and date.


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


def line(section: str, text: str, sources: Iterable[Source], time: int, day: str, weight: float) -> Line:
    return Line(section, text, tuple(sources), time, day, float(weight), estimate(text))


def still_open(line: Line, time: int) -> Line:
    """A to-do or question as it stands at `time`. Any other line is left as it is."""
    return structs.replace(line, time=time) if line.section in _OPEN else line


def size(lines: Iterable[Line]) -> int:
    """At least the tokens of their rendering."""
    lines = list(lines)
    return sum(line.tokens + _FRAME for line in lines) + 5 * len({line.section for line in lines})


def select(lines: Sequence[Line], ceiling: int, count: Counter = estimate, standing: bool = False) -> list[Line]:
    """The lines that say most within `ceiling`, in order of time. They are never reworded, so they cannot drift.

    A line counts for less the more of its kind are already there, from its session most of all, and as it ages.
    With `standing`, the goal and constraints are chosen before anything else.
    """
    latest: dict[str, int] = {}
    for each in lines:
        if each.time > latest.get(each.sources[0].session, -(2**62)):
            latest[each.sources[0].session] = each.time
    newest = max(latest.values(), default=0)
    unique = {(each.section, each.text): each for each in sorted(lines, key=_time)}
    # What was open is only still open if its session has said nothing since.
    live = [
        each for each in unique.values() if each.section not in _OPEN or each.time >= latest[each.sources[0].session]
    ]
    price = {id(each): (each.tokens if count is estimate else count(each.text)) + _FRAME for each in live}
    if sum(price.values()) + 5 * len({each.section for each in live}) <= ceiling:
        return sorted(live, key=_time)

    of_session: Tally[tuple[str, str]] = Tally()
    scored = []
    for each in sorted(live, key=lambda each: (-each.weight, each.time if each.section in STANDING else -each.time)):
        group = (each.section, each.sources[0].session)
        half_life = (240 if each.section in _LONG_LIVED else 10 if each.section in _OPEN else 60) * DAY
        scored.append((each.weight * 0.7 ** of_session[group] * 0.5 ** ((newest - each.time) / half_life), each))
        of_session[group] += 1
    of_section: Tally[str] = Tally()
    ranked = []
    for score, each in sorted(scored, key=lambda pair: -pair[0]):
        crowding = 0.95 if each.section in ("goal", "done") else 0.8
        pinned = standing and each.section in STANDING and each.weight >= 0.8
        ranked.append((score * crowding ** of_section[each.section] + pinned, each))
        of_section[each.section] += 1
    chosen, sections = set(), set()
    for _, each in sorted(ranked, key=lambda pair: -pair[0]):
        if (cost := price[id(each)] + 5 * (each.section not in sections)) <= ceiling:
            chosen.add(id(each))
            sections.add(each.section)
            ceiling -= cost
    return sorted((each for each in live if id(each) in chosen), key=_time)


def _time(line: Line) -> int:
    return line.time


def in_reading_order(lines: Sequence[Line]) -> list[Line]:
    return [line for section in HEADINGS for line in lines if line.section == section]


def render(lines: Sequence[Line], dated: bool = False) -> str:
    rows, section = [], ""
    for each in in_reading_order(lines):
        if each.section != section:
            rows.append(f"{HEADINGS[section := each.section]}:")
        rows.append(f"- {each.day[5:]}: {each.text}" if dated else f"- {each.text}")
    return "\n".join(rows)
