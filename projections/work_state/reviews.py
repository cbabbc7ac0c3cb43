"""The points that a review raises, which a task's later sessions are told until they have been dealt with."""

import re
from collections.abc import Iterator

from memfold.projections.reading import quotes
from memfold.projections.reading.event import Reading
from memfold.projections.text.prose import one_line, sentences
from memfold.projections.text.terms import terms
from memfold.projections.work_state import exchanges
from memfold.projections.work_state.notes import Note

POINTS = "points"
"""The section of their notes."""

_MOST, _LONGEST, _SCANNED = 12, 200, 20_000
_COVERED = 0.6
"""The share of a point's words that a later request or report must have to settle it."""
_REVIEW = re.compile(r"(?i)\breview(?:s|ers?)?\b|\bfeedback\b|\b(?:open|pr|remaining|unresolved|the|these) comments\b")
_ALL_OF_THEM = re.compile(
    r"(?i)\b(?:fix|address|resolve|apply|implement|handle)\b(?: (?:all|of|the|open|remaining|review|these|those))*"
    r" (?:all|them|these|those|everything|comments|points|issues|findings|feedback|recommendations)\W*$"
)
_LIST_HEADING = re.compile(r"(#{1,6}) +(.+)|\*\*([^*]+)\*\*:?$|([^-*|\d\s].*):$")
_ITEM = re.compile(r"(?:(\d{1,2})[.)]|[-*]) +(.+)")
_NUMBERED = re.compile(r"\d{1,2}[.)] +(.+)")
_SETTLED = re.compile(
    r"(?i)(?<!not )(?<!be )(?<!yet )\b(?:fixed|addressed|resolved|done)\b|✅|\b(?:good|strengths?|positives?|well)\b"
    r"|\bchanges? made\b|\bno (?:\w+ )?(?:issues|problems)\b"
)
_FIXED = re.compile(r"(?i)✅|(?:\A|[-–—:(] ?|\balready )(?:fixed|addressed|resolved|done)\b")
_TO_DO = re.compile(r"(?i)recommend(?:ations|ed)|action items|next steps|\b(?:to|must|should) fix|\b(?:open|remain)")
_FAULTS = re.compile(
    r"(?i)\b(?:issue|problem|concern|bug|finding|suggestion|comment|point|nit|blocker)s?\b|critical|important|minor"
)


def is_about_one(request: str) -> bool:
    return bool(_REVIEW.search(request))


def points(reading: Reading) -> list[Note]:
    """Of a report on a review: what it says to do, or else the faults that it lists, or else its numbered items."""
    items = [each for each in _items(reading.words[:_SCANNED]) if not _SETTLED.search(each[0])]
    # A list under "I'll make these changes:" is a plan for this turn.
    items = [each for each in items if not (_FIXED.search(each[1]) or exchanges.narrates(each[0]))]
    chosen = (
        [text for heading, text, _ in items if _TO_DO.search(heading)]
        or [text for heading, text, _ in items if _FAULTS.search(heading)]
        or [text for heading, text, numbered in items if numbered and not heading]
    )
    found = []
    for text in chosen[:_MOST]:
        own = set(sentences(text))
        line = one_line(text, _LONGEST)
        named = quotes.locate(line, [each for each in reading.sentences if each.text in own])
        found.append(Note(POINTS, line, 0.0, quotes=named))
    return found


def _items(report: str) -> Iterator[tuple[str, str, bool]]:
    """Each outermost item of a list or row of a table, with the heading above it and whether it is numbered."""
    heading, in_code, in_table, in_item = "", False, False, False
    for line in map(str.rstrip, report.splitlines()):
        in_code ^= line.lstrip().startswith("```")
        if in_code or not line:
            continue
        if line.startswith("|"):
            cells = [cell.strip() for cell in line.replace("**", "").strip("|").split("|")]
            if in_table:
                yield heading, ": ".join(cell for cell in cells if cell and not cell.isdigit()), False
            in_table |= not line.strip("|-: ")
            continue
        in_table = False
        if found := _LIST_HEADING.match(line):
            title = (found[2] or found[3] or found[4]).replace("**", "")
            if numbered := _NUMBERED.match(title):  # A point with a section of its own, whose lists are its details.
                in_item = True
                yield heading, numbered[1], True
            elif found[1] or not in_item:
                heading, in_item = title, False
        elif (item := _ITEM.match(line)) and not in_item:
            yield heading, item[2].replace("**", ""), bool(item[1])


def settles(said: str, point: str) -> bool:
    """Whether a request that was carried out, or the report on it, deals with that point."""
    words = set(terms(point))
    return bool(_ALL_OF_THEM.search(said)) or len(words.intersection(terms(said))) >= _COVERED * len(words)
