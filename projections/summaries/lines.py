"""The lines that summaries are made of: choosing among them, and showing them."""

from collections import Counter as Tally
from collections.abc import Iterable, Sequence

from msgspec import structs

from memfold.engine.events import Source
from memfold.engine.times import DAY
from memfold.engine.tokens import Counter, estimate
from memfold.projections.line import BINDING, Line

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
STANDING = ("goal", *BINDING)

_OPEN = ("todos", "questions")
_LONG_LIVED = ("constraints", "preferences", "decisions")
_NEGLIGIBLE = 0.02
_UNANSWERED = 0.5
"""What a request counts for in a period if nothing came of it, beside one that has an outcome."""
_PRESENT_HALF_LIFE, _LONG_AGO = 5 * DAY, 0.1
"""How fast work fades from the project, and the share of its worth that it keeps for good."""
_OF_WORK = 0.5
"""An outcome of this weight or more came of using tools."""
_FIRM = 0.8
"""A goal or constraint of this weight was plainly set, and is no passing request."""
_BINDS, _MEETS_GOAL = 1.6, 1.2
"""A firm constraint costs most to lose, and next the outcome of a firm goal."""
_MEETS_GOAL_LEAD = 0.1
"""Added to such an outcome's weight, so that it is the other outcomes of its day that count as repeats."""
_TELLING_TOKENS = 16
"""A shorter request or outcome counts for less: "Fix it" tells a reader little."""
_SESSION_REPEAT, _PERIOD_REPEAT = 0.9, 0.6
"""On each further line of one section, session and day. A period has other sessions to make room for."""
_CHILD_REPEAT = 0.88
"""On each further line of a section from one child summary."""
_STORY_REPEAT, _SECTION_REPEAT = 0.97, 0.8
"""On each further line of a section. Requests and outcomes tell the story, so they may run long."""
_FRAME = 10  # A line's bullet and date.


def logged_at(found: Iterable[Line], logged: int) -> list[Line]:
    return [structs.replace(line, logged=logged) for line in found]


def still_open(line: Line, time: int) -> Line:
    """A to-do or question as it stands at `time`. Any other line is left as it is."""
    return structs.replace(line, time=time) if line.section in _OPEN else line


def size(lines: Iterable[Line]) -> int:
    """At least the tokens of their rendering."""
    lines = list(lines)
    return sum(line.tokens + _FRAME for line in lines) + 5 * len({line.section for line in lines})


def select(
    lines: Sequence[Line], ceiling: int, count: Counter = estimate, standing: bool = False, present: bool = False
) -> list[Line]:
    """The lines that say most within `ceiling`, in order of time. They are never reworded, so they cannot drift.

    A line counts for less the more of its kind are already there, above all from its session, and as it ages.
    With `standing`, the goal and constraints are chosen before anything else. Otherwise the lines are a period's: a
    request and its last outcome are chosen together. With `present`, the latest work counts for far more than older.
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
    if not standing:
        live = _last_outcomes(live)
    price = {id(each): (each.tokens if count is estimate else count(each.text)) + _FRAME for each in live}
    if sum(price.values()) + 5 * len({each.section for each in live}) <= ceiling:
        return sorted(live, key=_time)

    # A session's goal must stay even if there is no room for its outcome.
    partners = {key: line for key, line in _partners(live).items() if not standing or line.section == "goal"}
    scored = _scored(live, partners, newest, standing=standing, present=present)
    ranked = _varied(scored, pinned=binding(live) if standing else [])
    chosen, sections = set[int](), set[str]()
    for score, each in sorted(ranked, key=lambda pair: -pair[0]):
        if score < _NEGLIGIBLE:
            break
        together = [line for line in (each, partners.get(id(each))) if line and id(line) not in chosen]
        headings = {line.section for line in together} - sections
        if (cost := sum(price[id(line)] for line in together) + 5 * len(headings)) <= ceiling:
            chosen.update(map(id, together))
            sections |= headings
            ceiling -= cost
    return sorted((each for each in live if id(each) in chosen), key=_time)


def _scored(
    live: list[Line], partners: dict[int, Line], newest: int, *, standing: bool, present: bool
) -> list[tuple[float, Line]]:
    """What each line is worth: by its weight, its age, and how many of its kind its session's day already has."""
    goals = {each.sources[0] for each in live if each.section == "goal" and each.weight >= _FIRM}

    def order(each: Line) -> tuple[float, int]:
        lead = _MEETS_GOAL_LEAD if goals.intersection(each.sources[1:]) else 0
        return -each.weight - lead, each.time if each.section in STANDING else -each.time

    of_session: Tally[tuple[str, str, str]] = Tally()
    scored, repeat = [], _SESSION_REPEAT if standing else _PERIOD_REPEAT
    for each in sorted(live, key=order):
        group = (each.section, each.sources[0].session, each.day)
        half_life = (365 if each.section in _LONG_LIVED else 10 if each.section in _OPEN else 180) * DAY
        said = min(each.tokens / _TELLING_TOKENS, 1) if each.section in ("goal", "done") else 1
        if each.section == "done" and goals.intersection(each.sources[1:]):
            said *= _MEETS_GOAL
        if each.section == "constraints" and each.weight >= _FIRM:
            said *= _BINDS
        if each.section == "goal" and not standing and partners and id(each) not in partners:
            said *= _UNANSWERED**2 if present else _UNANSWERED
        fresh = 0.5 ** ((newest - each.time) / half_life)
        if present and each.section not in _LONG_LIVED:
            fresh *= max(0.5 ** ((newest - each.time) / _PRESENT_HALF_LIFE), _LONG_AGO)
        scored.append((said * each.weight * repeat ** of_session[group] * fresh, each))
        of_session[group] += 1
    return scored


def _varied(scored: list[tuple[float, Line]], pinned: list[Line]) -> list[tuple[float, Line]]:
    """The scores lowered so that no one section, and no one child summary, takes all the room."""
    of_section: Tally[str] = Tally()
    of_child: Tally[tuple[str, str]] = Tally()
    ranked = []
    for score, each in sorted(scored, key=lambda pair: -pair[0]):
        crowding = _STORY_REPEAT if each.section in ("goal", "done") else _SECTION_REPEAT
        score *= _CHILD_REPEAT ** of_child[each.section, each.origin]
        of_child[each.section, each.origin] += bool(each.origin)
        ranked.append((score * crowding ** of_section[each.section] + (each in pinned), each))
        of_section[each.section] += 1
    return ranked


def _last_outcomes(lines: list[Line]) -> list[Line]:
    """Less what was done about a request before the last report on it. Words alone do not replace a report of work."""
    reported: dict[Source, float] = {}
    kept = []
    for each in sorted(lines, key=_time)[::-1]:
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


def _partners(lines: Sequence[Line]) -> dict[int, Line]:
    """By a line's `id`: the request of an outcome, and the last outcome of a request."""
    partners = {}
    for request, outcome in _answers(lines):
        partners[id(request)], partners[id(outcome)] = outcome, request
    return partners


def binding(lines: Sequence[Line]) -> list[Line]:
    """What a session's summary must not lose: its first goal, its latest, and its constraints and preferences."""
    firm = sorted((line for line in lines if line.section in STANDING and line.weight >= _FIRM), key=_time)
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

    if period and (work := [line for line in lines if line.section in ("goal", "done")]):
        sessions: dict[tuple[str, str], list[Line]] = {}
        for each in work:
            sessions.setdefault((each.day, each.sources[0].session), []).append(each)
        rows.append("Asked, and done:")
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
