"""The text that a context starts with: what holds, and then the summaries."""

from collections.abc import Sequence

from memfold.engine.fold.projection import Fold
from memfold.engine.times import NEVER
from memfold.engine.tokens import Counter
from memfold.projections.facts import table
from memfold.projections.line import BINDING, Line
from memfold.projections.results import Front, Summary, SummaryLine
from memfold.projections.summaries import holds, lines, outline

_RULES = "## Standing rules and preferences"
_FACTS = "## Current facts and decisions"
_LEFT_OUT = "- ({} more left out for lack of room)"
_RECENT_DAYS = 2


def _row(line: Line) -> str:
    text = f"To do: {line.text}" if line.section == "todos" else line.text
    return f"- {text} ({line.day})" if line.day else f"- {text}"


def _fitting(found: Sequence[Line], room: int, count: Counter, holds: Sequence[Line], shown: list[Line]) -> list[Line]:
    """They are taken in the order given, and shown newest first, so that of two that differ the later leads.

    What may have replaced a line is taken with it and stands just above it, unless it is `shown` already.
    """
    doubting, groups, taken = [line for line in holds if line.doubts], [], set(map(id, shown))
    for line in found:
        later = [each for each in doubting if line.origin.split()[-1] in each.doubts.split()] if line.origin else []
        group = [each for each in (*sorted(later, key=lambda each: -each.time), line) if id(each) not in taken]
        if group and line.tokens <= 2 * room and (price := sum(count(_row(each)) + 1 for each in group)) <= room:
            groups.append(group)
            taken.update(map(id, group))
            room -= price
    return [line for group in sorted(groups, key=lambda group: -group[0].time) for line in group]


def _count_binding(found: Sequence[Line]) -> int:
    return sum(line.section in BINDING for line in found)


def _rules(front: Front, room: int, count: Counter) -> tuple[str, list[Line]]:
    rules = [line for line in front.holds if line.section in BINDING]
    room -= count(_RULES) + 1
    kept, wanted = _fitting(rules, room, count, front.holds, []), len(rules) + front.more_rules
    note = []
    if _count_binding(kept) < wanted:
        kept = _fitting(rules, room - count(_LEFT_OUT.format(wanted)) - 1, count, front.holds, [])
        note = [_LEFT_OUT.format(wanted - _count_binding(kept))]
    return ("\n".join([_RULES, *map(_row, kept), *note]) if wanted else ""), kept


def write(front: Front, room: int, count: Counter, compacted: bool, rest: int = NEVER) -> tuple[str, list[Line]]:
    """The text, and the lines in it. Rules may take all the room, and what follows them at most `rest`."""
    blocks, shown = list[str](), list[Line]()

    def add(block: str, found: list[Line]) -> None:
        nonlocal room
        if block and (price := count(block) + 1) <= room:
            blocks.append(block)
            shown.extend(found)
            room -= price

    add(*_rules(front, room - 1, count))
    room = min(room, rest)
    parts = [("This session so far", front.summary if compacted else ()), ("Project", front.project)]
    parts = [(title, found) for title, found in [*parts, ("Recent days", front.days)] if found]
    share = room // (3 if compacted else 2) if parts else room
    facts = [line for line in front.holds if line.section not in BINDING]
    if facts := _fitting(facts, share - count(_FACTS) - 2, count, front.holds, shown):
        add("\n".join([_FACTS, *map(_row, facts)]), facts)
    said = {line.text for line in shown}
    for index, (title, found) in enumerate(parts):
        share, period = room // min(len(parts) - index, 2), found is not front.summary
        new = [line for line in found if line.text not in said]
        kept = lines.select(new, share - 6, count, standing=not period, present=found is front.project)
        add(f"## {title}\n{lines.render(kept, period=period, dated=period)}" if kept else "", kept)
    return "\n".join(blocks), shown


def rules_beyond(fold: Fold, held: Sequence[Line], known_by: int) -> int:
    """How many more hold than are among these lines."""
    binding = _count_binding(held)
    return table.count_binding(fold, known_by) - binding if held and binding == len(held) else 0


def of_scope(fold: Fold, budget: int, count: Counter) -> Summary:
    """What a new session is told, for any caller."""
    held, (project, days) = holds.current(fold), outline.briefing(fold, budget, _RECENT_DAYS)
    front = Front(tuple(project), tuple(days), (), tuple(held), rules_beyond(fold, held, NEVER))
    text, shown = write(front, budget, count, compacted=False)
    sources = list(dict.fromkeys(source for line in shown for source in line.sources))
    found = [SummaryLine(line.section, line.text, line.sources) for line in shown]
    return Summary("briefing", "briefing", text, sources, found, "extractive", "", [])
