"""The lines that summaries are made of: choosing among them, and showing them."""

from collections.abc import Iterable, Sequence

from msgspec import structs

from memfold.engine.events import Source
from memfold.engine.tokens import Counter, estimate
from memfold.projections.line import BINDING, DELETED, Line
from memfold.projections.summaries import ranking
from memfold.projections.summaries.ranking import FIRM, STORY, Unit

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
STORY_HEADING = "Asked, and done:"
STANDING = ("goal", *BINDING)

OVERCOME = 0.2
"""The weight of a failure on the way to work that got done. Only its session's summary has it."""

_OPEN = ("todos", "questions")
_OF_WORK = 0.5
"""An outcome of this weight or more came of using tools."""
_FRAME, _HEADING = 10, 5
"""The tokens of a line's bullet and date, and of a section's heading."""


def logged_at(found: Iterable[Line], logged: int) -> list[Line]:
    return [structs.replace(line, logged=logged) for line in found]


def still_open(line: Line, time: int) -> Line:
    """A to-do or question as it stands at `time`. Any other line is left as it is."""
    return structs.replace(line, time=time) if line.section in _OPEN else line


def size(lines: Iterable[Line]) -> int:
    """At least the tokens of their rendering."""
    lines = list(lines)
    return sum(line.tokens + _FRAME for line in lines) + _HEADING * len({line.section for line in lines})


def select(
    lines: Sequence[Line], ceiling: int, count: Counter = estimate, standing: bool = False, present: bool = False
) -> list[Line]:
    """The lines that say most within `ceiling`, in order of time. They are never reworded, so they cannot drift.

    A request and its outcome are chosen together. With `standing` the lines are a session's, whose goal and
    constraints are chosen before anything else. Otherwise they are a period's, or with `present` the project's.
    """
    live = _current(lines)
    if not standing:
        live = [line for line in _last_outcomes(live) if line.section != "failures" or line.weight > OVERCOME]
    price = {id(each): (each.tokens if count is estimate else count(each.text)) + _FRAME for each in live}
    if sum(price.values()) + _HEADING * len({each.section for each in live}) <= ceiling:
        return live
    answers = _answers(live)
    paired = {id(line) for pair in answers for line in pair}
    units: list[Unit] = [*answers, *((line,) for line in live if id(line) not in paired)]
    if not standing:
        units = _less_passed_over(units)
    pinned: list[Unit] = [(line,) for line in binding(live) if standing]
    chosen, sections = set[int](), set[str]()
    for unit in ranking.ranked(pinned, present=False) + ranking.ranked(units, present=present):
        new = [line for line in unit if id(line) not in chosen]
        headings = {line.section for line in new} - sections
        if (cost := sum(price[id(line)] for line in new) + _HEADING * len(headings)) <= ceiling:
            chosen.update(map(id, new))
            sections |= headings
            ceiling -= cost
    return [line for line in live if id(line) in chosen]


def _current(lines: Sequence[Line]) -> list[Line]:
    """In order of time. Less repeats, files that were deleted, and what was open before its session went on."""
    ordered = sorted(lines, key=_time)
    latest = {line.sources[0].session: line.time for line in ordered}
    # Two requests in the same words each keep their outcome.
    answered = {source for line in ordered if line.section == "done" for source in line.sources[1:]}

    def identity(line: Line) -> tuple[object, ...]:
        if line.section == "goal" and line.sources[0] in answered:
            return line.text, line.sources[0]
        return "outputs" if line.section == DELETED else line.section, line.text

    unique = {identity(line): line for line in ordered}.values()
    live = [line for line in unique if line.section not in _OPEN or line.time >= latest[line.sources[0].session]]
    return sorted(live, key=_time)


def _last_outcomes(lines: list[Line]) -> list[Line]:
    """Less what was done about a request before the last report on it. Words alone do not replace a report of work."""
    reported: dict[Source, float] = {}
    kept = []
    for each in reversed(lines):
        if each.section == "done" and not each.written:
            later = max((reported.get(request, 0) for request in each.sources[1:]), default=0)
            if later >= min(each.weight, _OF_WORK) > 0:
                continue
            if each.final:
                reported |= {request: max(each.weight, reported.get(request, 0)) for request in each.sources[1:]}
        kept.append(each)
    return kept[::-1]


def _answers(lines: Sequence[Line]) -> list[tuple[Line, Line]]:
    """Each outcome whose request is among the lines, after that request."""
    goals = {each.sources[0]: each for each in lines if each.section == "goal"}
    found = []
    for each in lines:
        if each.section == "done" and (asked := [goals[source] for source in each.sources[1:] if source in goals]):
            found.append((asked[0], each))
    return found


def _less_passed_over(units: list[Unit]) -> list[Unit]:
    """Where a session has a request with its report, drop its earlier lone requests and its lone final reports."""
    answered = {unit[0].sources[0].session: unit[0].time for unit in units if len(unit) > 1}

    def passed_over(line: Line) -> bool:
        if (time := answered.get(line.sources[0].session)) is None or not line.quotes:
            return False
        return line.time < time if line.section == "goal" else line.final

    return [unit for unit in units if len(unit) > 1 or not passed_over(unit[0])]


def said_once(lines: Sequence[Line]) -> list[Line]:
    """Less a conclusion that stands word for word in the request or the report that it came from."""
    story = {(line.sources[0], quote.id) for line in lines if line.section in STORY for quote in line.quotes}

    def repeats(line: Line) -> bool:
        return bool(line.quotes) and all((line.sources[0], quote.id) in story for quote in line.quotes)

    return [line for line in lines if line.section not in ("facts", "decisions") or not repeats(line)]


def binding(lines: Sequence[Line]) -> list[Line]:
    """What a session's summary must not lose: its first goal, its latest, and its constraints and preferences."""
    firm = sorted((line for line in lines if line.section in STANDING and line.weight >= FIRM), key=_time)
    goals = [line for line in firm if line.section == "goal"]
    return [line for line in firm if line.section != "goal" or line in (goals[0], goals[-1])]


def _time(line: Line) -> int:
    return line.time


def in_reading_order(lines: Sequence[Line]) -> list[Line]:
    return [line for section in HEADINGS for line in lines if line.section == section]


def render(lines: Sequence[Line], *, period: bool = False, dated: bool = False) -> str:
    """By section. For a `period`, each request is followed by what was done about it, session by session."""
    rows, section = [], ""

    def bullet(line: Line, label: str = "") -> str:
        return f"- {line.day[5:]}: {label}{line.text}" if dated else f"- {label}{line.text}"

    if period and (work := [line for line in lines if line.section in STORY]):
        sessions: dict[tuple[str, str], list[Line]] = {}
        for each in work:
            sessions.setdefault((each.day, each.sources[0].session), []).append(each)
        rows.append(STORY_HEADING)
        for found in sessions.values():
            answers = _answers(found)
            answered = {id(outcome) for _, outcome in answers}
            for each in sorted(found, key=lambda line: (line.time, line.section != "goal")):
                if each.section == "goal":
                    rows += [bullet(each), *(f"  → {outcome.text}" for asked, outcome in answers if asked is each)]
                elif id(each) not in answered:
                    rows.append(bullet(each, "Done: "))
        lines = [line for line in lines if line not in work]
    for each in in_reading_order(lines):
        if each.section != section:
            rows.append(f"{HEADINGS[section := each.section]}:")
        rows.append(bullet(each))
    return "\n".join(rows)
