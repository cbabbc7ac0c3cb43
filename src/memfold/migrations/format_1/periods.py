"""Finding the day, week or project that each answer of format 1 condensed, by playing that format's timers again."""

from collections import defaultdict
from itertools import groupby

from memfold.engine import codec
from memfold.engine.archive.interface import Archive, Item
from memfold.engine.events import OUTCOME, TICK, Event
from memfold.engine.fold.projection import job_key
from memfold.engine.settings import Policy
from memfold.engine.times import HOUR, NEVER
from memfold.migrations.format_1.answers import Answer
from memfold.migrations.format_1.cutting import OWNER, Chunk, History
from memfold.migrations.format_1.snapshot import Horizon
from memfold.projections.summaries import jobs, lines, tree
from memfold.projections.summaries.jobs import Summarised

Period = tuple[str, str]
"""A level and a key."""

_SETTLED_AFTER = {"day": HOUR, "week": 6 * HOUR, "project": 6 * HOUR}
_CLOSED, _HORIZON = "closed", "horizon"


def carry_over(archive: Archive, scope_id: int, history: History, answers: list[Answer], horizon: Horizon) -> None:
    """Only answers under which nothing has changed since."""
    periods = _Periods(history, {answer.item.key: answer for answer in answers if not answer.of_chunk})
    steps = [Event("", _CLOSED, chunk, seq=chunk.closed[0], logged=chunk.closed[1]) for chunk in history.chunks]
    steps += [*history.steps, Event("", _HORIZON, None, seq=horizon.seq)]
    for kind, run in groupby(sorted(steps, key=lambda step: step.seq), key=lambda step: step.kind):
        if kind == OUTCOME:
            periods.end_jobs(list(run))
        elif kind == _HORIZON:
            periods.start_from(horizon)
        else:
            for step in run:
                periods.tick(step) if kind == TICK else periods.add(step.data)
    for (level, key), (seq, content) in periods.current.items():
        cited = {source for line in content.lines for source in line.sources}
        if (chunks := periods.chunks[level, key]) and len(archive.positions(scope_id, cited)) == len(cited):
            mark = sum(tree.chunk_mark(chunk.span, by_model=chunk.by_model) for chunk in chunks)
            job = jobs.of_period(history.policy_at(max(chunk.seq for chunk in chunks)), level, key, mark)
            item = Item(job_key(OWNER, job), codec.freeze(content), seq=seq, owner=OWNER, sources=codec.freeze([]))
            archive.put("answers", scope_id, [item])


def _holding(day: str) -> list[Period]:
    """The smallest first."""
    return [("day", day), ("week", tree.week_of(day)), ("project", "project")]


class _Periods:
    def __init__(self, history: History, answers: dict[str, Answer]) -> None:
        self._history, self._answers = history, answers
        self._by_outcome = {chunk.outcome: chunk for chunk in history.chunks}
        self._children: dict[Period, set[Period]] = defaultdict(set)
        self._timers: dict[Period, int] = {}
        self._asked: set[Period] = set()
        self.chunks: dict[Period, list[Chunk]] = defaultdict(list)
        self.current: dict[Period, tuple[int, Summarised]] = {}
        """Each answer, with the seq after which it was recorded."""

    def start_from(self, horizon: Horizon) -> None:
        """The snapshot knows better than what is left of the events before it."""
        nodes = {(node.level, node.key): node for node in horizon.nodes if node.level in _SETTLED_AFTER}
        self._asked = {period for period, node in nodes.items() if node.status in ("pending", "degraded")}
        self._timers = {period: due for period in nodes if (due := horizon.timers.get(":".join(period)))}
        self.current = {
            period: (horizon.seq, Summarised(node.lines)) for period, node in nodes.items() if node.status == "model"
        }

    def add(self, chunk: Chunk) -> None:
        day, week, project = periods = _holding(chunk.span.day)
        self._children[week].add(day)
        self._children[project].add(week)
        for period in periods:
            self.chunks[period].append(chunk)
        self._touch(periods, chunk.closed[1])

    def tick(self, tick: Event) -> None:
        policy = self._history.policy_at(tick.seq)
        for period in [period for period, due in self._timers.items() if due <= tick.logged]:
            del self._timers[period]
            if policy.model and self._offered(period, policy) > tree.ceiling(policy, period[0]):
                self._asked.add(period)

    def end_jobs(self, outcomes: list[Event]) -> None:
        """An outcome withdrew the jobs above it. So of those that came together, the smaller period's was the later."""
        placed: dict[int, list[Period]] = {}
        for outcome in reversed(outcomes):
            if not outcome.data["reason"] and (answer := self._answers.get(outcome.data["key"])):
                placed[outcome.seq] = self._claim(answer)
        for outcome in outcomes:
            if chunk := self._by_outcome.get(outcome.data["key"]):
                self._touch(_holding(chunk.span.day), outcome.logged)
            elif periods := placed.get(outcome.seq):
                answer = self._answers[outcome.data["key"]]
                self.current[periods[0]] = answer.item.seq, answer.content
                self._touch(periods[1:], outcome.logged)

    def _claim(self, answer: Answer) -> list[Period]:
        """The smallest period that was asked for and holds all its lines, and those above that. Empty if none does."""
        first, *others = (_holding(line.day) for line in answer.content.lines)
        for index, period in enumerate(first):
            if period in self._asked and all(period in each for each in others):
                self._asked.remove(period)
                return first[index:]
        return []

    def _touch(self, periods: list[Period], now: int) -> None:
        for period in periods:
            self._asked.discard(period)
            self.current.pop(period, None)
            self._timers[period] = now + _SETTLED_AFTER[period[0]]

    def _offered(self, period: Period, policy: Policy) -> int:
        """About the size of its children's lines. Those of a chunk with no answer are not known, and may be many."""
        if period[0] == "day":
            return sum(NEVER if chunk.lines is None else lines.size(chunk.lines) for chunk in self.chunks[period])
        return sum(self._size(child, policy) for child in self._children[period])

    def _size(self, period: Period, policy: Policy) -> int:
        if period in self.current:
            return lines.size(self.current[period][1].lines)
        return min(self._offered(period, policy), tree.ceiling(policy, period[0]))
