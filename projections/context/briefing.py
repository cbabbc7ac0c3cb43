"""The card that a context starts with: what holds, what projections add, and where the task stands."""

import re
from collections.abc import Container, Sequence

from memfold.engine.fold.projection import Fold, Section
from memfold.engine.times import NEVER
from memfold.engine.tokens import Counter
from memfold.projections.context import handover
from memfold.projections.facts import table
from memfold.projections.facts.status import makes_a_fact
from memfold.projections.line import ADDED, BINDING, DOUBTFUL, FINDINGS, FOREMOST, VITAL_FACTS, Line
from memfold.projections.results import Block, Front, Summary, SummaryLine
from memfold.projections.summaries import holds, lines, status
from memfold.projections.text.prose import one_line
from memfold.projections.work_state import tasks
from memfold.projections.work_state.reviews import POINTS

_VITAL = "## Most important facts"
_RULES = "## Standing rules and preferences"
_FACTS = "## Current facts and decisions"
_DOUBTFUL = "## Said in passing, and perhaps no longer true"
_LEFT_OUT = "- ({} more left out for lack of room)"
_LABELS = {
    "goal": "Goal: ",
    "first request": "First request: ",
    "request": "Last request: ",
    "done": "Last outcome: ",
    "questions": "Last question: ",
}
_ORDER = (*_LABELS, "constraints", "todos", POINTS, "decisions", FINDINGS, "failures", "tasks")
"""Of a task's blocks, by the section of their lines."""
_LATEST_FIRST = ("decisions", FINDINGS, "failures", "tasks")
"""Where room is short, the latest of these stay."""
_POINTING = re.compile(r"(?i)\b(?:it|them|these|those)\b")
_LONGEST_ADDED, _MOST_ADDED = 400, 50
_DOUBTFUL_SHARE = 3
"""Doubtful words take at most this part of the room that is left for them."""


def _row(line: Line) -> str:
    if line.section == DOUBTFUL:
        return f"- Said on {line.day}: “{line.text}”"
    text = _LABELS.get(line.section, "") + line.text
    return f"- {text} ({line.day})" if line.day and line.section not in ("todos", POINTS) else f"- {text}"


class _Card:
    """Lists are added in the order of their claim on the `room`."""

    def __init__(self, holds: Sequence[Line], room: int, count: Counter) -> None:
        self.room, self._count = room, count
        self.blocks: list[str] = []
        self.lines: list[Line] = []
        self._doubting = sorted((line for line in holds if line.doubts), key=lambda line: -line.time)

    def add(self, block: str, found: list[Line]) -> None:
        if block and (price := self._count(block) + 1) <= self.room:
            self.blocks.append(block)
            self.lines += found
            self.room -= price

    def add_lists(self, blocks: Sequence[Block]) -> None:
        """Each gets an even share of the room, and what one does not need goes to the others."""
        blocks = [block for block in blocks if block.lines]
        needs = [self._count(each.heading) + 3 + sum(self._count(_row(x)) + 1 for x in each.lines) for each in blocks]
        room, shares = self.room, {}
        for done, index in enumerate(sorted(range(len(blocks)), key=needs.__getitem__)):
            shares[index] = min(needs[index], room // (len(blocks) - done))
            room -= shares[index]
        spare = 0
        for index, block in enumerate(blocks):
            before = self.room
            self.add_list(block, shares[index] + spare)
            spare += shares[index] - (before - self.room)

    def add_list(self, block: Block, most: int = NEVER, more: int = 0) -> None:
        """In at most `most` tokens. If it is cut, or there are `more` that are not at hand, it says how many."""
        shown = set(map(id, self.lines))
        found = [line for line in block.lines if id(line) not in shown]
        room = min(self.room, most) - self._count(block.heading) - 2
        kept, note = self._fitting(found, room, shown), []
        if more or not set(map(id, found)) <= set(map(id, kept)):
            kept = self._fitting(found, room - self._count(_LEFT_OUT.format(len(found) + more)) - 1, shown)
            note = [_LEFT_OUT.format(len(set(map(id, found)) - set(map(id, kept))) + more)]
        if kept or (note and room > self._count(note[0])):
            self.add("\n".join([block.heading, *map(_row, kept), *note]), kept)

    def _fitting(self, found: Sequence[Line], room: int, shown: set[int]) -> list[Line]:
        """They are taken in the order given. Facts are shown newest first, so the later of two leads.

        What may have replaced a line is taken with it, and stands just above it.
        """
        groups, taken = [], set(shown)
        for line in found:
            if id(line) in taken or line.tokens > 2 * room:
                continue
            group = [line]
            for earlier in group:  # It grows: what replaced the line may have been replaced in its turn.
                later = (each for each in self._doubting if _doubts(each, earlier) and id(each) not in taken)
                group += [each for each in later if each not in group]
            if (price := sum(self._count(_row(each)) + 1 for each in group)) <= room:
                groups.append(sorted(group, key=lambda each: -each.time))
                taken.update(map(id, group))
                room -= price
        return [
            line for group in sorted(groups, key=lambda group: -group[0].time * bool(group[0].origin)) for line in group
        ]


def _doubts(later: Line, earlier: Line) -> bool:
    return bool(earlier.origin) and earlier.origin.split()[-1] in later.doubts


def write(front: Front, room: int, count: Counter, compacted: bool, rest: int = NEVER) -> tuple[str, list[Line]]:
    """The text, and the lines in it. Vital facts and rules may take all the room, and what follows at most `rest`."""

    def among(heading: str, *sections: str) -> Block:
        return Block(heading, tuple(line for line in front.holds if line.section in sections))

    card, rules = _Card(front.holds, room, count), among(_RULES, *BINDING)
    card.add_list(among(_VITAL, VITAL_FACTS), room * 2 // 3 if rules.lines else NEVER)
    card.add_list(rules, more=front.more_rules)
    card.room = min(card.room, rest)
    if compacted and front.summary:
        told = lines.select(front.summary, card.room // 2 - 6, count, standing=True)
        card.add(f"## This session so far\n{lines.render(told)}" if told else "", told)
    said = {line.text for line in front.holds}
    task = sorted(filter(None, (_to_show(block, said) for block in front.task or ())), key=_rank)
    card.add_lists([among(_FACTS, "facts", "decisions"), *front.sections, *task])
    card.add_list(among(_DOUBTFUL, DOUBTFUL), card.room // _DOUBTFUL_SHARE)
    return "\n".join(card.blocks), card.lines


def _to_show(block: Block, said: set[str]) -> Block | None:
    """Less what the card says elsewhere, with the lines that matter most first."""
    found = tuple(line for line in block.lines if line.text not in said)
    return Block(block.heading, found[::-1] if found[0].section in _LATEST_FIRST else found) if found else None


def _rank(block: Block) -> int:
    return _ORDER.index(section) if (section := block.lines[0].section) in _ORDER else len(_ORDER)


def added(fold: Fold, sections: list[Section]) -> list[Block]:
    """The sections that projections add. A line that names no event is left out, as no erasure would reach it."""
    blocks = []
    for section in sections:
        texts = [(one_line(text, _LONGEST_ADDED), sources) for text, sources in section.lines if sources]
        found = [Line.of(ADDED, text, sources, 0, "", rank) for rank, (text, sources) in enumerate(texts[:_MOST_ADDED])]
        blocks.append(Block(f"## {one_line(section.heading, _LONGEST_ADDED)}", tuple(status.holding(fold, found))))
    return blocks


def rules_beyond(fold: Fold, held: Sequence[Line], known_by: int) -> int:
    """How many more hold than are among these lines."""
    binding = sum(line.section in FOREMOST for line in held)
    return table.count_binding(fold, known_by) - binding if held and binding == len(held) else 0


def of_scope(
    fold: Fold, sections: list[Section], task: str | None, budget: int, count: Counter, known: Container[str] = ()
) -> Summary:
    """What a new session of that task is told, for any caller, less the facts whose texts are `known` to it."""
    held, blocks = holds.current(fold), (tuple(added(fold, sections)), tuple(handover.blocks(fold, task)))
    new = tuple(line for line in held if line.text not in known)
    new = tuple(line for line in new if not (task and _points_into_another_task(fold, line, task)))
    return _briefing(Front(*blocks, holds=new, more_rules=rules_beyond(fold, held, NEVER)), budget, count)


def ids_in_line(fold: Fold, sections: list[Section], task: str | None, text: str) -> list[str]:
    """The ids of the sentences in the briefing's line with that text, less those that make a fact.

    A fact is withdrawn by its own id.
    """
    shown = (line for block in (*added(fold, sections), *handover.blocks(fold, task)) for line in block.lines)
    ids = {quote.id for line in shown if line.text == text for quote in line.named}
    return sorted(id for id in ids if not makes_a_fact(fold, id))


def _points_into_another_task(fold: Fold, line: Line, task: str) -> bool:
    """Doubtful words such as "Skip those for now" mean nothing away from the work in which they were said."""
    if line.section != DOUBTFUL or line.doubts or not _POINTING.search(line.text):
        return False
    return tasks.of_session(fold, line.sources[0].session) not in (task, line.sources[0].session)


def of_rules(fold: Fold, task: str | None, budget: int, count: Counter) -> Summary:
    """Only what binds: the scope's rules and vital facts, and the task's constraints."""
    held, blocks = holds.current(fold), handover.blocks(fold, task) if task else []
    constraints = tuple(block for block in blocks if block.lines[0].section == "constraints")
    binding = tuple(line for line in held if line.section in FOREMOST or line.doubts)
    return _briefing(Front((), constraints, holds=binding, more_rules=rules_beyond(fold, held, NEVER)), budget, count)


def of_news(fold: Fold, task: str | None, session: str, since: int, budget: int, count: Counter) -> Summary:
    """What sessions other than this one have added to the task after the log time `since`."""
    news = []
    for block in handover.blocks(fold, task):
        found = [line for line in block.lines if line.logged > since and line.sources[0].session != session]
        if found and found[0].section != "tasks":
            news.append(Block(block.heading, tuple(found)))
    return _briefing(Front((), tuple(news)), budget, count)


def _briefing(front: Front, budget: int, count: Counter) -> Summary:
    text, shown = write(front, budget, count, compacted=False)
    sources = list(dict.fromkeys(source for line in shown for source in line.sources))
    found = [SummaryLine(line.section, line.text, line.sources) for line in shown]
    return Summary("briefing", "briefing", text, sources, found, "extractive", "", [])
