"""What a scope remembers at one moment, in the form that baselines are kept and compared in."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from memfold.engine import codec
from memfold.engine.events import Source
from memfold.engine.fold.file import tables as tables_of
from memfold.engine.fold.projection import MAIN, Fold
from memfold.engine.fold.shard import Generation
from memfold.engine.tokens import estimate
from memfold.projections.facts import table as facts
from memfold.projections.summaries import lines, outline, tree
from memfold.projections.summaries.tree import Node

LEVELS = ("chunk", "session", "day", "week", "project")
FACTS = "facts"
SUPERSEDED = "superseded facts"


class BaselineLine(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A summary's line or a fact. `kind` is the line's section or the fact's kind."""

    kind: str
    text: str
    sources: tuple[Source, ...] = ()


class Place(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One summary, or the fact table."""

    lines: list[BaselineLine]
    tokens: int = 0
    status: str = ""


class Snapshot(Struct, forbid_unknown_fields=True):
    """Places are named "project", "week 2026-W02", "day 2026-01-05", "session a", "chunk a#0" or "facts".

    `tables` holds the rows of users' projections, and the events that any projection parked.
    """

    places: dict[str, Place]
    tables: dict[str, list[list[Any]]] = {}


def name_of(level: str, key: str) -> str:
    return level if level == "project" else f"{level} {key}"


def level_of(name: str) -> str:
    return name if name == SUPERSEDED else name.partition(" ")[0]


def in_order(names: Iterable[str]) -> list[str]:
    """From the leaves of the tree to its root, and then the facts."""

    def rank(name: str) -> tuple[int, str, int]:
        level, (session, _, start) = level_of(name), name.rpartition("#")
        within = (session, int(start)) if level == "chunk" and start.isdecimal() else (name, 0)
        return (LEVELS.index(level) if level in LEVELS else len(LEVELS), *within)

    return sorted(names, key=rank)


def of_node(node: Node) -> Place:
    said = [BaselineLine(line.section, line.text, line.sources) for line in lines.in_reading_order(node.lines)]
    return Place(said, estimate(lines.render(node.lines, dated=node.level in ("week", "project"))), node.status)


def stored_nodes(fold: Fold) -> list[bytes]:
    return [data for (data,) in fold.db.run("SELECT data FROM summaries WHERE scope_id = ?", (fold.scope_id,))]


def of_facts(fold: Fold, *, current: bool = True) -> Place:
    found = facts.rows(fold, "expires > ? AND (valid_to IS NULL) = ? ORDER BY valid_from, text", fold.now, current)
    said = [BaselineLine(row.kind, row.text, tuple(row.fact().sources)) for row in found]
    return Place(said, sum(estimate(each.text) for each in said))


def take(generation: Generation, scope_id: int, now: int) -> Snapshot:
    """Summaries are as a reader gets them: with what is still open, and without what has expired."""
    with generation.views[MAIN].reading(scope_id) as fold:
        fold.now = now
        return Snapshot(_places(fold), _tables(generation, scope_id))


def _places(fold: Fold) -> dict[str, Place]:
    scope_id, now = fold.scope_id, fold.now
    keys = {(node.level, node.key) for node in (codec.thaw(data, Node) for data in stored_nodes(fold))}
    for session, day in fold.db.run("SELECT session, day FROM open_chunks WHERE scope_id = ?", (scope_id,)).fetchall():
        keys |= {("session", session), ("day", day), ("week", tree.week_of(day)), ("project", "project")}
    places = {FACTS: of_facts(fold), SUPERSEDED: of_facts(fold, current=False)}
    for level, key in keys:
        if summary := outline.read(fold, level, key, now):
            said = [BaselineLine(line.section, line.text, tuple(line.sources)) for line in summary.lines]
            places[name_of(level, key)] = Place(said, estimate(summary.text), summary.status)
    return {name: places[name] for name in in_order(places)}


def _tables(generation: Generation, scope_id: int) -> dict[str, list[list[Any]]]:
    tables = {}
    for name, view in generation.views.items():
        with view.reading(scope_id) as fold:
            own = ["dead_letters"] if name == MAIN else [t for t in tables_of(fold.db) if not t.startswith("_")]
            for table in own:
                left_out = ("scope_id", "seq", "position") if table == "dead_letters" else ("scope_id",)
                cursor = fold.db.run(f'SELECT * FROM "{table}" WHERE scope_id = ?', (scope_id,))
                kept = [index for index, column in enumerate(cursor.description) if column[0] not in left_out]
                if rows := [[_plain(row[index]) for index in kept] for row in cursor]:
                    tables[f"{view.name}.{table}"] = sorted(rows, key=repr)
    return tables


def _plain(value: Any) -> Any:
    return value.hex() if isinstance(value, bytes) else value
