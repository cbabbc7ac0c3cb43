"""Where a task stands, as blocks of the briefing: what was asked, what is left to do, and what was found."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import islice, pairwise

from msgspec.structs import replace

from memfold.engine import times
from memfold.engine.events import Source
from memfold.engine.fold.projection import Fold
from memfold.projections.attempts import pitfalls
from memfold.projections.line import FINDINGS, Line
from memfold.projections.reading import changes, findings
from memfold.projections.results import Block
from memfold.projections.settings import tuning
from memfold.projections.summaries import holds, status
from memfold.projections.text.prose import one_line
from memfold.projections.work_state import exchanges, reviews, tasks
from memfold.projections.work_state.notes import Note
from memfold.projections.work_state.tasks import CHANGES, TaskNote

_MOST = 200
"""Of each list."""
_MOST_FAILED_CALLS = 500
"""More than any card has room for. The scope's digest holds them, and that is bounded."""
_MOST_DECISIONS = 8
_ONE_EFFORT = 7 * times.DAY
"""With nothing open, what came this long before the last request was other work."""
_TRUNKS, _ONE_SITTING = ("main", "master", "trunk", "develop"), times.DAY // 2
"""On these branches unrelated jobs follow one another, so only the requests since such a pause belong together."""
_OF_ONE_EFFORT = {"goal", "done", "questions"}
_OTHER_TASKS = 4
_LOOKED_AT = 8
"""Tasks, to find those that are open."""
_LONGEST_NAME, _LONGEST_GOAL = 60, 100


class _Task:
    """As it stood before the log time `before`."""

    def __init__(self, fold: Fold, name: str, before: int, todos: list[Line]) -> None:
        self._fold, self.name, self._logged = fold, name, _recent(fold, before)
        self.todos = list({line.text: line for line in reversed(todos)}.values())[::-1]
        self._effort = self._last_sitting() if name in _TRUNKS else self._logged
        last = self._notes("goal", "done", "questions", most=3)
        self.asked = next(iter(self._notes("goal", most=1)), None)
        self.since_asked = [each for each in last if self.asked and _answers(each.note, self.asked.note)]

    def _notes(self, *sections: str, most: int = _MOST, first: bool = False) -> list[TaskNote]:
        logged = self._effort if set(sections) <= _OF_ONE_EFFORT else self._logged
        return tasks.notes_of(self._fold, self.name, sections, logged, most, first)

    def _last_sitting(self) -> range:
        """The log times of the task's last stretch of work with no long pause.

        The range is empty if nothing is open and the project's work has long since moved elsewhere.
        """
        said = tasks.notes_of(self._fold, self.name, ("goal", "done"), self._logged, _MOST)
        if not said or any(each.note.key == "recorded" for each in said):
            return self._logged
        if not self.todos and tasks.last_worked(self._fold, self._logged) - said[-1].note.time > _ONE_SITTING:
            return range(0)
        starts = [new for old, new in pairwise(said) if new.note.time - old.note.time > _ONE_SITTING]
        start = next((each for each in reversed(starts) if each.note.section == "goal"), None)
        return range(start.logged, self._logged.stop) if start else self._logged

    def open_points(self) -> list[Line]:
        """Those of the last review, less what a later request or its report dealt with."""
        if not (raised := self._notes(reviews.POINTS)):
            return []
        last = raised[-1]
        later = [each for each in self._notes("goal", "done") if each.note.time > last.note.time]
        answered = {(each.session, each.note.request) for each in later}
        said = [x.note.text for x in later if x.note.section == "done" or (x.session, x.note.event) in answered]
        raised = [each for each in raised if (each.session, each.note.event) == (last.session, last.note.event)]
        return [_line(self._fold, x) for x in raised if not any(reviews.settles(text, x.note.text) for text in said)]

    def goal(self) -> TaskNote | None:
        """A recorded one, or else the first request."""
        recorded = [each for each in self._notes("goal") if each.note.key == "recorded"]
        return next(iter(recorded[-1:] or self._notes("goal", most=1, first=True)), None)

    def blocks(self, heading: str) -> list[Block]:
        fold, goal, sessions = self._fold, self.goal(), tasks.sessions_of(self._fold, self.name)
        own = self._notes("constraints", "decisions", CHANGES) + self._notes(FINDINGS, "facts", "failures")
        noted = sorted(own + tasks.of_subagents(fold, sessions, self._logged), key=lambda each: each.note.time)
        found = _newest_findings(fold, noted)
        under_way = bool(self.todos or found)
        story = self._requests(goal, under_way)
        outcome = {each.note.section: each for each in self.since_asked if each.note.section != "goal"}
        said = [each for each in outcome.values() if not any(each.note.text in line.text for line in found)]
        points = self.open_points()
        said = [each for each in said if not any(line.text in each.note.text for line in points)]
        story += [_line(fold, each) for each in said]
        name = _quoted(self.name)
        lists = {
            heading: story,
            f"## Constraints of {name}": self._standing(noted, "constraints"),
            f"## Still to do in {name}": self.todos,
            f"## Raised in the last review of {name}, and not known to be dealt with": points,
            f"## Decided in {name}": self._standing(noted, "decisions")[-_MOST_DECISIONS:],
            f"## Found in {name}": found,
        }
        lists = {title: status.holding(fold, lines) for title, lines in lists.items()}
        recorded = status.holding(fold, [_line(fold, each) for each in noted if each.note.section == "failures"])
        latest = self.asked.note.time if self.asked else tasks.last_worked(fold, self._logged)
        failed = [line for line in self._failed_calls(sessions) if under_way or latest - line.time < _ONE_EFFORT]
        lists[f"## Dead ends of {name}"] = recorded + status.holding(fold, failed)
        return [_block(title, lines) for title, lines in lists.items() if lines]

    def _failed_calls(self, sessions: list[str]) -> list[Line]:
        found = []
        for each in islice(pitfalls.dead_ends(self._fold, sessions, self._effort), _MOST_FAILED_CALLS):
            day = times.local_day(each.failure.time, self._fold.policy.timezone).isoformat()
            line = Line.of("failures", each.text, each.sources, each.failure.time, day, 0)
            found.append(replace(line, logged=(each.remedy or each.failure).logged))
        return found[::-1]

    def _requests(self, goal: TaskNote | None, under_way: bool) -> list[Line]:
        """With nothing open, the first request is no goal, since it was met."""
        last = [_line(self._fold, self.asked, "request")] if self.asked else []
        if goal and (under_way or goal.note.key == "recorded"):
            return [_line(self._fold, goal, "goal"), *(last if self.asked != goal else [])]
        if goal and self.asked and goal != self.asked and self.asked.note.time - goal.note.time < _ONE_EFFORT:
            return [_line(self._fold, goal, "first request"), *last]
        return last

    def _standing(self, noted: list[TaskNote], section: str) -> list[Line]:
        """Less those that were only for the moment, or that a user has since changed their mind about."""
        found: dict[str, TaskNote] = {}
        for each in noted:
            text = each.note.text
            if each.note.section == CHANGES:
                found = {old: kept for old, kept in found.items() if changes.effect(old, text, True) != "ends"}
            elif each.note.section == section and not changes.is_passing(text):
                found[text] = each
        return [_line(self._fold, each) for each in found.values()]


def _answers(said: Note, request: Note) -> bool:
    """An import may give a session's events one time, so an outcome names its request. After "carry on" it has none."""
    if said.section != "done":
        return said.time >= request.time
    return said.request == request.event if said.request else said.time > request.time


def _block(heading: str, lines: list[Line]) -> Block:
    """Oldest first. The weights keep those of one time in their order when they are published one by one."""
    ordered = sorted(lines, key=lambda line: line.time)
    return Block(heading, tuple(replace(line, weight=float(rank)) for rank, line in enumerate(ordered)))


def _recent(fold: Fold, before: int) -> range:
    """A task's notes last as long as a decision."""
    return range(min(fold.now, before) - int(tuning(fold.policy).lifetimes.decision * times.DAY), before)


def _line(fold: Fold, each: TaskNote, section: str = "") -> Line:
    note, section = each.note, section or each.note.section
    sources = [Source(each.session, id) for id in (note.event, note.request, *note.also) if id]
    text = f"{note.text} [{note.key}]" if section == FINDINGS else note.text
    day = times.local_day(note.time, fold.policy.timezone).isoformat()
    line = Line.of(FINDINGS if section == "facts" else section, text, sources, note.time, day, 0)
    return replace(line, quotes=note.quotes, logged=each.logged)


def _newest_findings(fold: Fold, noted: list[TaskNote]) -> list[Line]:
    kept, later = list[TaskNote](), defaultdict[frozenset[str], list[Note]](list)
    for each in reversed(noted):
        if (old := each.note).section in (FINDINGS, "facts"):
            rivals = later[findings.subject(old.text)]
            if not any(findings.replaces(new.text, old.text, new.key == old.key) for new in rivals):
                kept.append(each)
            rivals.append(old)
    return [_line(fold, each) for each in reversed(kept)]


def _open_todos(fold: Fold, before: int) -> dict[str, list[Line]]:
    """By task, that with the latest to-do first."""
    found, task_of = dict[str, list[Line]](), dict[str, str]()
    for line in status.holding(fold, holds.listed_todos(fold, before - 1)):
        if (session := line.sources[0].session) not in task_of:
            task_of[session] = tasks.of_session(fold, session)
        found.setdefault(task_of[session], []).append(line)
    return found


def blocks(fold: Fold, task: str | None, before: int = times.NEVER) -> list[Block]:
    """With no `task`, the latest with open to-dos is handed over, or else the latest. Other open ones get a line."""
    todos, latest = _open_todos(fold, before), tasks.latest(fold, _recent(fold, before))
    names = dict.fromkeys([*latest[:_LOOKED_AT], *list(todos)[:_LOOKED_AT]])
    found = [_Task(fold, name, before, todos.get(name, [])) for name in names if name != task]
    if task:
        own = _Task(fold, task, before, todos.get(task, []))
        return own.blocks(f"## Where this task, {_quoted(task)}, stands") + _others(fold, found)
    if not found:
        return []
    own = next((each for each in found if each.todos), found[0])
    heading = f"## {'Unfinished' if own.todos else 'Last worked on'}: {_quoted(own.name)}"
    return own.blocks(heading) + _others(fold, [each for each in found if each is not own])


def _quoted(name: str) -> str:
    return f"“{one_line(name, _LONGEST_NAME)}”"


def _others(fold: Fold, found: Iterable[_Task]) -> list[Block]:
    lines = []
    for task in [each for each in found if each.todos][:_OTHER_TASKS]:
        goal = status.holding(fold, [_line(fold, note)] if (note := task.goal()) else [])
        about = one_line(goal[0].text if goal else task.todos[0].text, _LONGEST_GOAL)
        first, text = (goal or task.todos)[0], f"{_quoted(task.name)}, {len(task.todos)} to do: {about}"
        line = Line.of("tasks", text, first.sources, task.todos[0].time, task.todos[0].day, 0)
        lines.append(replace(line, logged=task.todos[0].logged))
    return [_block("## Other open tasks", shown)] if (shown := status.holding(fold, lines)) else []


def unfinished(fold: Fold) -> list[Block]:
    """For each task its open to-dos, and if it is among the latest, how its last turn was left hanging."""
    todos, latest = _open_todos(fold, times.NEVER), tasks.latest(fold, _recent(fold, times.NEVER))[:_LOOKED_AT]
    found = []
    for name in dict.fromkeys([*latest, *todos]):
        task = _Task(fold, name, times.NEVER, todos.get(name, []))
        if lines := task.todos + (_left_hanging(fold, task) if name in latest else []):
            found.append(_block(f"## {_quoted(name)}", lines))
    return found


def _left_hanging(fold: Fold, task: _Task) -> list[Line]:
    found, last = {"Raised in a review": task.open_points()}, task.since_asked[-1] if task.since_asked else task.asked
    if last and last.note.section == "goal":
        found["No outcome was logged for"] = [_line(fold, last)]
    elif last and last.note.section == "questions" and not exchanges.is_offer(last.note.text):
        found["The agent asked"] = [_line(fold, last)]
    return [
        replace(line, text=f"{label}: {line.text}", quotes=())
        for label, lines in found.items()
        for line in status.holding(fold, lines)
    ]
