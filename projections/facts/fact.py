"""A fact as a function of its statements: those with one subject that the same statement ended, or that none has."""

import json
import re
from datetime import timedelta

from memfold.engine.fold.projection import Fold
from memfold.engine.secrets import MASK
from memfold.engine.times import DAY, NEVER, dawn, local_day
from memfold.projections.facts import statements
from memfold.projections.facts.endings import CHANGES
from memfold.projections.facts.statements import OPEN, SECRET, Stored, time_of
from memfold.projections.facts.table import Row
from memfold.projections.reading import days
from memfold.projections.reading.statement import CHANGE, ENDING, EVICT, USED, VITAL, Statement
from memfold.projections.settings import tuning

_MOST_SOURCES = 16
_MOST_DOUBTED = 8
_AUTHORITY = ("remember", "record", "model", "pattern", "hearsay")
"""Whose words and kind a fact has, if several have stated it."""
_PERSONAL = re.compile(r"\w@[\w-]+\.\w|\+\d[\d ()-]{7,20}\d|\b\d{3}[ .)-]{1,2}\d{3,4}[ .-]\d{4}\b")


def make(fold: Fold, subject: str, ended_by: bytes) -> Row | None:
    if not (found := _telling(fold, subject, ended_by)):
        return None
    said, first = [row.statement for row in found], min(found, key=lambda row: (row.placed.seq, row.placed.rank))
    latest = max(found, key=lambda row: row.placed.seq)
    lead = min(said, key=lambda each: (each.kind in (CHANGE, ENDING), _AUTHORITY.index(each.origin)))
    kind = next((each.kind for each in reversed(said) if each.origin == "remember"), lead.kind)
    # Doubtful words are sure once their speaker has said them in a second session.
    heard_in = {each.source.session for each in said if each.origin == "pattern"}
    uncertain = all(each.uncertain for each in said) and len(heard_in) < 2
    earlier = _earlier(fold, found) if any(each.change or each.origin == "pattern" for each in said) else []
    if kind in (CHANGE, ENDING):
        confirmed = [old for old, effect in earlier if effect == CHANGES and old.ended_by != OPEN]
        about = confirmed or [old for old, _ in earlier if old.ended_by == OPEN]
        if not about or (confirmed and kind == ENDING):
            return None
        kind = about[0].statement.kind if about[0].statement.kind != CHANGE else "fact"
        uncertain = not confirmed
    scope, key, zone = fold.scope, first.key, fold.policy_at(latest.placed.seq).timezone
    text, last_day = days.dated(lead.text, local_day(said[-1].time, zone))
    row = Row(
        scope_id=fold.scope_id,
        id=first.statement.id,
        tenant=scope.tenant,
        scope=scope.name,
        session=first.statement.source.session,
        kind="fact" if uncertain and kind == "rule" else kind,
        text=text if lead.origin == "pattern" else lead.text,  # A model is asked to give the dates itself.
        key=None if not key or key.startswith(SECRET) else key,
        importance=max(each.importance for each in said),
        uncertain=uncertain,
        sensitive=any(each.sensitive for each in said) or MASK in lead.text or bool(_PERSONAL.search(lead.text)),
        pinned=any(each.pinned for each in said) and ended_by == OPEN,
        sources=json.dumps(list(dict.fromkeys((each.source.session, each.source.id) for each in said))),
        meta=json.dumps(next((row.placed.meta for row in reversed(found) if row.placed.meta), {}), ensure_ascii=False),
        subject=subject,
        ended_by=ended_by,
        series=key,
        place=found[0].place,
        seq=first.placed.seq,
        created=first.placed.logged,
        valid_from=said[0].time,
        valid_to=None if ended_by == OPEN else max(time_of(ended_by), said[0].time),
        confirmed=said[-1].time,
        stated=latest.placed.logged,
        doubts=" ".join(dict.fromkeys(old.subject or "" for old, _ in earlier if old.ended_by == OPEN)),
    )
    _set_lifetime(fold, row, said, latest.placed.seq)
    if last_day and not row.pinned and row.importance < VITAL and kind != "artifact":
        row.expires = min(row.expires, dawn(last_day + timedelta(1), zone))
    return row


def _telling(fold: Fold, subject: str, ended_by: bytes) -> list[Stored]:
    """A fact's statements in order. Of very many it takes the first, the weightiest and the latest: no others show."""
    found = statements.of_fact(fold, subject, ended_by, "place DESC", _MOST_SOURCES)
    if len(found) == _MOST_SOURCES:
        found[-1:] = statements.of_fact(fold, subject, ended_by, "place", 1)
        weightiest = statements.of_fact(fold, subject, ended_by, "weight DESC, place DESC", 1)
        found[-2:-1] = weightiest if weightiest[0] not in found else found[-2:-1]
    return sorted(found, key=lambda row: row.place)


def _earlier(fold: Fold, found: list[Stored]) -> list[tuple[Stored, str]]:
    """The latest statements that its words changed or cast doubt on, each with the effect."""
    sql = f"""SELECT old, effect FROM endings WHERE scope_id = ? AND new IN ({", ".join("?" * len(found))})
        AND effect != 'replaces' ORDER BY old DESC, effect LIMIT {_MOST_DOUBTED}"""
    pairs = fold.db.run(sql, (fold.scope_id, *(row.place for row in found))).fetchall()
    earlier = [(old, effect) for place, effect in pairs if (old := statements.at(fold, place))]
    return [(old, effect) for old, effect in earlier if effect == CHANGES or old.statement.kind != CHANGE]


def _set_lifetime(fold: Fold, row: Row, said: list[Statement], seq: int) -> None:
    """`seq` is that of its latest statement. One that is dated ahead lives from its date."""
    lifetimes, ids = tuning(fold.policy_at(seq)).lifetimes, {each.id for each in said}
    lifetime = None if row.pinned or row.importance >= VITAL else getattr(lifetimes, row.kind, None)
    if row.valid_to is not None:  # It then counts toward a quota for a while, and no longer.
        lifetime = lifetime or lifetimes.fact
    row.last_used = max((time for id in ids for time, _ in statements.marks(fold, id, USED)), default=None)
    if lifetime:
        life = int(lifetime * DAY * (1 + min(0.5, row.importance)))
        by_use = min((row.last_used or 0) + life, row.stated + int(2 * lifetime * DAY))
        row.expires = min(max(max(row.stated, row.confirmed) + life, by_use), NEVER)
    evictions = [time for id in ids for time, after in statements.marks(fold, id, EVICT) if after > seq]
    row.expires = min([row.expires, *evictions])
