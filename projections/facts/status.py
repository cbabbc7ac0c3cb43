"""The one lookup of whether a sentence or a statement still holds. Whatever shows words asks it by their ids."""

import json
from collections.abc import Iterable

from memfold.engine.events import Event, Source
from memfold.engine.fold.projection import Fold
from memfold.engine.times import NEVER
from memfold.projections.facts import statements, table
from memfold.projections.facts.endings import NAMED
from memfold.projections.facts.statements import OPEN, time_of
from memfold.projections.reading.event import Reading
from memfold.projections.reading.quotes import Quote, locate, without
from memfold.projections.reading.statement import FORGET_FACT, Statement
from memfold.projections.reading.topics import repeats

FORGOTTEN = -NEVER
"""In place of the time at which something ended. It is not to be shown at all."""
REPLY_WITHIN = 3
"""An assistant that repeats a statement so soon after it shares its fate: "Understood, I will never…"."""

_ENDED = """s.ended_by != ?2 AND NOT EXISTS (SELECT 1 FROM facts f
    WHERE f.scope_id = s.scope_id AND f.subject = s.subject AND f.ended_by = ?2 AND f.text = s.text)"""
"""What has ended and was said again holds."""
_LOOKUP = f"""
    WITH asked(id) AS (SELECT value FROM json_each(?3))
    SELECT asked.id, {_ENDED}, ended_by FROM asked CROSS JOIN statements s ON scope_id = ?1 AND s.id = asked.id
    UNION ALL SELECT asked.id, {_ENDED}, ended_by FROM asked
        CROSS JOIN statements s ON scope_id = ?1 AND sentence = asked.id AND sentence != ''
    UNION ALL SELECT asked.id, 1, at FROM asked CROSS JOIN reaches ON scope_id = ?1 AND label = '{NAMED}' || asked.id
        WHERE NOT EXISTS (SELECT 1 FROM statements s WHERE scope_id = ?1 AND s.id = asked.id AND subject NOT NULL)
    UNION ALL SELECT asked.id, 1, NULL FROM asked
        CROSS JOIN marks m ON scope_id = ?1 AND m.id = asked.id AND kind = '{FORGET_FACT}'
"""


def ended(fold: Fold, ids: Iterable[str], by: int = NEVER) -> dict[str, int]:
    """Those that had ended `by` that time, each with when it did, and those that are `FORGOTTEN`.

    An id that an ending names has ended even if it is no statement's: it may be a line's, or an earlier release's.
    """
    found, by = dict[str, int](), min(by, table.present(fold))
    for id, over, place in fold.db.run(_LOOKUP, (fold.scope_id, OPEN, json.dumps(list(ids)))):
        if over and (time := FORGOTTEN if place is None else time_of(place)) <= by:
            found[id] = min(time, found.get(id, NEVER))
    return found


def ended_between(fold: Fold, session: str, start: int, stop: int = NEVER) -> list[Statement]:
    """The statements between two positions of a session that something has ended."""
    where = "session = ? AND position >= ? AND position < ? AND +ended_by != ?"
    return [row.statement for row in statements.select(fold, where, session, start, stop, OPEN)]


def in_event(fold: Fold, event: Event, text: str, by: int = NEVER) -> tuple[str, list[Quote]]:
    """A `text` of the event less its forgotten sentences, and those in it that had ended `by` then."""
    if event.message.results:
        return text, []
    replies = event.message.role == "assistant"
    near = ended_between(fold, event.session, event.position - REPLY_WITHIN * replies, event.position + 1)
    if not (near or names_any(fold)):
        return text, []
    found = locate(text, Reading(event).sentences)
    over = ended(fold, [*(quote.id for quote in found), *(statement.id for statement in near)], by)
    text, found = without(text, found, {id for id, time in over.items() if time == FORGOTTEN})
    echoed = [each.text for each in near if each.id in over and each.source != event.source]
    return text, [
        quote
        for quote in found
        if quote.id in over or any(repeats(text[quote.start : quote.stop], each) for each in echoed)
    ]


def makes_a_fact(fold: Fold, id: str) -> bool:
    """Whether the sentence or statement with this id does."""
    sql = """SELECT 1 FROM statements WHERE scope_id = ?1 AND id = ?2 AND subject NOT NULL
        UNION ALL SELECT 1 FROM statements WHERE scope_id = ?1 AND sentence = ?2 AND sentence != ''"""
    return bool(fold.db.value(sql, fold.scope_id, id))


def forgotten(fold: Fold, most: int) -> list[str]:
    """The latest ids."""
    sql = f"SELECT id FROM marks WHERE scope_id = ? AND kind = '{FORGET_FACT}' ORDER BY seq DESC, id LIMIT ?"
    return [id for (id,) in fold.db.run(sql, (fold.scope_id, most))]


def stated_in(fold: Fold, sources: Iterable[Source]) -> dict[Source, list[tuple[str, str, str | None]]]:
    """For those events that have a statement which has ended: its id, its text, and the event that ended it."""
    sql = """SELECT s.session, s.event, s.id, s.text, e.event FROM json_each(?2) j
        CROSS JOIN statements s INDEXED BY statements_that_ended ON s.scope_id = ?1 AND s.event = j.value
        LEFT JOIN statements e ON e.scope_id = ?1 AND e.place = s.ended_by WHERE s.ended_by != x'ff'"""
    found: dict[Source, list[tuple[str, str, str | None]]] = {}
    for session, event, *rest in fold.db.run(sql, (fold.scope_id, json.dumps(list({each.id for each in sources})))):
        found.setdefault(Source(session, event), []).append(tuple(rest))
    return found


def names_any(fold: Fold) -> bool:
    """Whether anything in the scope was forgotten, or ended by name. If not, only statements can have ended."""
    sql = f"""SELECT 1 FROM reaches WHERE scope_id = ?1 AND label > ?2 AND label < ?2 || '~'
        UNION ALL SELECT 1 FROM marks INDEXED BY marks_by_kind WHERE scope_id = ?1 AND kind = '{FORGET_FACT}' LIMIT 1"""
    return bool(fold.db.value(sql, fold.scope_id, NAMED))
