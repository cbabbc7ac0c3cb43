"""Which statement ended which. Whether one ends another depends on those two alone, and the first that does counts.

A place is a statement's position in the scope's order. Two indexes find the pairs that are worth comparing. `labels`
has what a statement can be ended by: its id, subject, key and topics, each `until` the place at which that happened.
`reaches` has the labels that a statement may end in earlier ones. The pairs that have an effect go in `endings`.
"""

import heapq
import zlib
from collections.abc import Container, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from msgspec import Struct

from memfold.engine.fold.projection import Fold
from memfold.projections.facts import statements
from memfold.projections.facts.statements import OPEN, Stored, place_of
from memfold.projections.reading import changes
from memfold.projections.reading.statement import ENDING, INHERIT, Statement, statement_id
from memfold.projections.reading.topics import topics

SCHEMA = """
    CREATE TABLE labels (
        scope_id INTEGER, label TEXT, until BLOB, place BLOB, topics INTEGER,
        PRIMARY KEY (scope_id, label, until, place)
    ) WITHOUT ROWID;
    CREATE INDEX labels_by_place ON labels (scope_id, place);
    CREATE TABLE reaches (
        scope_id INTEGER, label TEXT, at BLOB, place BLOB, topics INTEGER, spare INTEGER, subject TEXT,
        PRIMARY KEY (scope_id, label, at, place, topics, spare)
    ) WITHOUT ROWID;
    CREATE INDEX reaches_by_place ON reaches (scope_id, place);
    CREATE TABLE endings (
        scope_id INTEGER, old BLOB, new BLOB, effect TEXT, PRIMARY KEY (scope_id, old, new, effect)) WITHOUT ROWID;
    CREATE INDEX endings_by_new ON endings (scope_id, new)
"""

NAMED, _SUBJECT, _KEY, _TOPIC = "#", "=", "@", "~"
"""How a label starts: with an id that a statement names, the subject of one so named, a key, or a topic."""
REPLACES, CHANGES, DOUBTS = "replaces", "changes", "doubts"
"""Effects. A key or a name replaces. Words change or cast doubt, and a model's verdict makes a change a doubt."""
_MOST_DOUBTS = 8
"""After so many, words have no more effect on a statement. That keeps the pairs in proportion to the statements."""
_NEAR = "iif({spare} = 0, {d}, iif({spare} = 1, {d} & ({d} - 1), ({d} & ({d} - 1)) & (({d} & ({d} - 1)) - 1))) = 0"
"""Whether at most `spare` bits are set in `d`: those of a reach's topics that the earlier statement lacks."""


class Reach(NamedTuple):
    """A label whose earlier statements a statement may end, from the place `at` on.

    For a topic, `topics` has a bit for each one that the earlier statement should have. It may lack `spare` of them.
    """

    label: str
    at: bytes
    topics: int = 0
    spare: int = 0


def _bits(labels: Iterable[str]) -> int:
    return sum({1 << zlib.crc32(label.encode()) % 62 for label in labels})


class Ending(Struct, frozen=True):
    """The `effect` of the later statement `by` on an earlier one, which counts from the place `at`."""

    at: bytes
    by: Stored
    effect: str


def _replaces(fold: Fold, old: Stored, new: Stored, label: str) -> bool:
    """Whether `new` replaces `old`, whose key it shares or which it names. `label` tells which."""
    was, now = old.statement, new.statement
    if now.origin == "hearsay" and was.origin != "hearsay" and was.kind != "artifact":
        return False
    if label.startswith(_KEY):
        chosen_by_model = now.origin not in ("remember", "record")
        if chosen_by_model and (now.uncertain or not topics(was.text) & topics(now.text)):
            return False  # Such a key may be an accident.
        reworded = was.origin == now.origin == "remember" and was.text.split() != now.text.split()
        corrects = old.placed.wording == new.placed.wording or bool(old.placed.own_key and new.placed.own_key)
        return old.subject != new.subject or (reworded and corrects and not _only_pins(fold, old, new))
    if now.origin != "remember":
        return not was.pinned and old.subject != new.subject
    return (was.pinned and not now.pinned) or not (was.text == now.text or _only_pins(fold, old, new))


def _only_pins(fold: Fold, old: Stored, new: Stored) -> bool:
    """A revision that keeps the text of its fact ends none of that fact's other wordings."""
    now = new.statement
    named = (row for id in now.ends for row in statements.select(fold, "id = ?", id))
    return old.subject == new.subject and any(row.statement.text == now.text for row in named)


def effect_of_words(was: Statement, now: Statement) -> changes.Effect:
    """Only its own speaker can change their mind about something, and talk does not end what is pinned."""
    if was.speaker != now.speaker or was.pinned:
        return None
    return changes.effect(was.words, now.words, bool(now.change))


def _open_to_talk(statement: Statement) -> bool:
    """A user's words end no record, and no plain fact that a program stored, unless that is in the user's voice."""
    if statement.origin == "remember":
        return statement.kind in ("rule", "preference") or statement.text.startswith(("I ", "I'", "My "))
    return statement.origin != "record" and statement.kind not in ("artifact", ENDING)


def _labels(row: Stored) -> tuple[list[str], list[str]]:
    """A statement's labels: those by which a key or a name replaces it, and the topics by which words change it."""
    said = row.statement
    if not row.subject:
        return [], []
    firm = [_SUBJECT + row.subject, *([_KEY + row.key] if row.key else [])]
    firm += [NAMED + said.sentence] if said.sentence else []
    return firm, sorted(_TOPIC + label for label in changes.labels(said.words)) if _open_to_talk(said) else []


def named_by(fold: Fold, statement: Statement) -> list[str]:
    """The ids that it ends by name."""
    ids = [*statement.ends, *(id for id, _ in statements.marks(fold, statement.id, INHERIT))]
    return [*ids, statement_id(*statement.line)] if statement.line else ids


def _reaches(fold: Fold, row: Stored) -> set[Reach]:
    said, placed = row.statement, row.placed
    found = {Reach(_KEY + key, row.place) for key in (row.key, placed.own_key) if key and row.key}
    for id in named_by(fold, said):
        found.add(Reach(NAMED + id, row.place))
        for old in statements.select(fold, "id = ? AND subject NOT NULL", id):
            # What is dated ahead can be withdrawn before it begins.
            at = max(row.place, place_of(old.statement.time, placed.seq, placed.rank))
            found.add(Reach(f"{_SUBJECT}{old.subject}", at))
    if said.origin == "pattern" and row.subject:
        for about, spare in changes.probes(said.words, bool(said.change)):
            labels = [_TOPIC + label for label in about]
            found |= {Reach(label, row.place, _bits(labels), spare) for label in labels}
    return found


def _later(fold: Fold, labels: list[str], after: Stored, before: bytes) -> Iterator[tuple[bytes, bytes, str]]:
    """The reaches with those labels between two places, in order. A repeat in talk changes nothing, and is skipped."""
    sql = f"""SELECT at, place, label FROM reaches WHERE scope_id = ? AND label = ? AND at > ? AND at < ?
        AND subject IS NOT ? AND {_NEAR.format(d="(topics & ~?6)", spare="spare")} ORDER BY at, place"""
    values = (after.place, before, after.subject or "", _bits(labels))
    return heapq.merge(*(fold.db.run(sql, (fold.scope_id, label, *values)) for label in labels))


def endings_of(fold: Fold, old: Stored, but: Container[bytes] = ()) -> list[Ending]:
    """The first statement that replaces `old`, and before that one, those that cast doubt on it or first change it.

    The statements at the places `but` are passed over.
    """
    firm, worded = _labels(old)
    found: list[Ending] = []
    for at, place, label in _later(fold, firm, old, OPEN):
        if place not in but and (new := statements.at(fold, place)) and _replaces(fold, old, new, label):
            found.append(Ending(at, new, REPLACES))
            break
    for at, _ in groupby(_later(fold, worded, old, found[0].at if found else OPEN), lambda reach: reach[0]):
        if (
            at not in but
            and (new := statements.at(fold, at))
            and (effect := effect_of_words(old.statement, new.statement))
        ):
            found.append(Ending(at, new, CHANGES if effect == "ends" else DOUBTS))
            if effect == "ends" or sum(each.effect == DOUBTS for each in found) == _MOST_DOUBTS:
                break
    return found


def ender(found: list[Ending]) -> Stored | None:
    """The statement that ends it, of those that `endings_of` gave."""
    firm = [each for each in found if each.effect == REPLACES or (each.effect == CHANGES and not each.by.placed.judged)]
    return firm[-1].by if firm else None


def paired_with(fold: Fold, new: bytes) -> list[bytes]:
    sql = "SELECT old FROM endings WHERE scope_id = ? AND new = ?"
    return [old for (old,) in fold.db.run(sql, (fold.scope_id, new))]


def naming(fold: Fold, id: str) -> list[bytes]:
    """The places of the statements that name this id."""
    sql = "SELECT place FROM reaches WHERE scope_id = ? AND label = ?"
    return [place for (place,) in fold.db.run(sql, (fold.scope_id, NAMED + id))]


def save_reaches(fold: Fold, row: Stored) -> set[Reach]:
    reaches = _reaches(fold, row)
    subject = row.subject if row.statement.origin != "remember" else None
    fold.db.run("DELETE FROM reaches WHERE scope_id = ? AND place = ?", (fold.scope_id, row.place))
    rows = [(fold.scope_id, label, at, row.place, *rest, subject) for label, at, *rest in reaches]
    fold.db.run_many("INSERT INTO reaches VALUES (?, ?, ?, ?, ?, ?, ?)", rows)
    return reaches


def reached_by(fold: Fold, new: Stored, reaches: set[Reach], but: Container[bytes]) -> set[bytes]:
    """The places of the statements that still held when `new` came, and on which it has an effect, less `but`."""
    sql = f"""SELECT l.place FROM labels l CROSS JOIN statements s USING (scope_id, place)
        WHERE scope_id = ?1 AND label = ?2 AND until >= ?3 AND l.place < ?3
        AND {_NEAR.format(d="(?7 & ~topics)", spare="?8")} AND (s.text != ?4 OR s.subject IS NOT ?5 OR ?6)"""
    found, asked, now = set[bytes](), set[tuple[bytes, bool]](), new.statement
    for label, at, *near in reaches:
        by_words = label.startswith(_TOPIC)
        for (place,) in fold.db.run(
            sql, (fold.scope_id, label, at, now.text, new.subject, not label.startswith(_KEY), *near)
        ).fetchall():
            if place not in but and (place, by_words) not in asked and (old := statements.at(fold, place)):
                if effect_of_words(old.statement, now) if by_words else _replaces(fold, old, new, label):
                    found.add(place)
                if by_words:
                    asked.add((place, True))
    return found


def save(fold: Fold, old: Stored, found: list[Ending]) -> None:
    firm, worded = _labels(old)
    replaced = next((each.at for each in found if each.effect == REPLACES), OPEN)
    by_words = [each for each in found if each.effect != REPLACES]
    closed = by_words and (by_words[-1].effect == CHANGES or len(by_words) == _MOST_DOUBTS)
    rows = [(label, replaced, old.place, 0) for label in firm]
    rows += [(label, by_words[-1].at if closed else replaced, old.place, _bits(worded)) for label in worded]
    fold.db.run_many("INSERT INTO labels VALUES (?, ?, ?, ?, ?)", [(fold.scope_id, *row) for row in rows])
    pairs = [(fold.scope_id, old.place, each.by.place, each.effect) for each in found]
    fold.db.run_many("INSERT INTO endings VALUES (?, ?, ?, ?)", pairs)


def clear(fold: Fold, place: bytes, *, reaches_too: bool = False) -> list[bytes]:
    """Delete what `save` wrote. Returns the places of the statements that had an effect on it."""
    key = (fold.scope_id, place)
    fold.db.run("DELETE FROM labels WHERE scope_id = ? AND place = ?", key)
    if reaches_too:
        fold.db.run("DELETE FROM reaches WHERE scope_id = ? AND place = ?", key)
    return [new for (new,) in fold.db.run("DELETE FROM endings WHERE scope_id = ? AND old = ? RETURNING new", key)]
