"""The text that a context starts with: what holds, and then the summaries."""

from collections.abc import Sequence

from memfold.engine.fold.projection import Fold
from memfold.engine.times import NEVER
from memfold.engine.tokens import Counter
from memfold.projections.facts import table
from memfold.projections.line import BINDING, DOUBTFUL, FOREMOST, VITAL_FACTS, Line
from memfold.projections.results import Front, Summary, SummaryLine
from memfold.projections.summaries import holds, lines, outline

_VITAL = "## Most important facts"
_RULES = "## Standing rules and preferences"
_FACTS = "## Current facts and decisions"
_DOUBTFUL = "## Said in passing, and perhaps no longer true"
_LEFT_OUT = "- ({} more left out for lack of room)"
_RECENT_DAYS = 2
_DOUBTFUL_SHARE = 3
"""Doubtful words take at most this part of the room that is left for them."""


def _row(line: Line) -> str:
    if line.section == DOUBTFUL:
        return f"- Said on {line.day}: “{line.text}”"
    text = f"To do: {line.text}" if line.section == "todos" else line.text
    return f"- {text} ({line.day})" if line.day else f"- {text}"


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

    def add_list(self, heading: str, found: Sequence[Line], most: int = NEVER, more: int = 0) -> None:
        """In at most `most` tokens. If it is cut, or there are `more` that are not at hand, it says how many."""
        shown = set(map(id, self.lines))
        found = [line for line in found if id(line) not in shown]
        room = min(self.room, most) - self._count(heading) - 2
        kept, note = self._fitting(found, room, shown), []
        if more or not set(map(id, found)) <= set(map(id, kept)):
            kept = self._fitting(found, room - self._count(_LEFT_OUT.format(len(found) + more)) - 1, shown)
            note = [_LEFT_OUT.format(len(set(map(id, found)) - set(map(id, kept))) + more)]
        if kept or (note and most == NEVER):
            self.add("\n".join([heading, *map(_row, kept), *note]), kept)

    def _fitting(self, found: Sequence[Line], room: int, shown: set[int]) -> list[Line]:
        """They are taken in the order given, and shown newest first, so that of two that differ the later leads.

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
        return [line for group in sorted(groups, key=lambda group: -group[0].time) for line in group]


def _doubts(later: Line, earlier: Line) -> bool:
    return bool(earlier.origin) and earlier.origin.split()[-1] in later.doubts


def write(front: Front, room: int, count: Counter, compacted: bool, rest: int = NEVER) -> tuple[str, list[Line]]:
    """The text, and the lines in it. Vital facts and rules may take all the room, and what follows at most `rest`."""

    def among(*sections: str) -> list[Line]:
        return [line for line in front.holds if line.section in sections]

    card = _Card(front.holds, room, count)
    card.add_list(_VITAL, among(VITAL_FACTS), room * 2 // 3 if among(*BINDING) else NEVER)
    card.add_list(_RULES, among(*BINDING), more=front.more_rules)
    card.room = min(card.room, rest)
    parts = [("This session so far", front.summary if compacted else ()), ("Project", front.project)]
    parts = [(title, found) for title, found in [*parts, ("Recent days", front.days)] if found]
    share = card.room // 3 * (1 if compacted else 2) if parts else card.room
    card.add_list(_FACTS, among("facts", "decisions", "todos"), share)
    card.add_list(_DOUBTFUL, among(DOUBTFUL), card.room // _DOUBTFUL_SHARE)
    said = {line.text for line in card.lines}
    for index, (title, found) in enumerate(parts):
        share, period = card.room // min(len(parts) - index, 2), found is not front.summary
        new = [line for line in found if line.text not in said]
        kept = lines.select(new, share - 6, count, standing=not period, present=found is front.project)
        card.add(f"## {title}\n{lines.render(kept, period=period, dated=period)}" if kept else "", kept)
    return "\n".join(card.blocks), card.lines


def rules_beyond(fold: Fold, held: Sequence[Line], known_by: int) -> int:
    """How many more hold than are among these lines."""
    binding = sum(line.section in FOREMOST for line in held)
    return table.count_binding(fold, known_by) - binding if held and binding == len(held) else 0


def of_scope(fold: Fold, budget: int, count: Counter) -> Summary:
    """What a new session is told, for any caller."""
    held, (project, days) = holds.current(fold), outline.briefing(fold, budget, _RECENT_DAYS)
    front = Front(tuple(project), tuple(days), (), tuple(held), rules_beyond(fold, held, NEVER))
    text, shown = write(front, budget, count, compacted=False)
    sources = list(dict.fromkeys(source for line in shown for source in line.sources))
    found = [SummaryLine(line.section, line.text, line.sources) for line in shown]
    return Summary("briefing", "briefing", text, sources, found, "extractive", "", [])
