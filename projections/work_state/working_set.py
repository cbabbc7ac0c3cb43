"""Which identifiers an agent is likeliest to need next, and how they are shown."""

import re
from collections import Counter as Tally
from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest

from memfold.engine.tokens import Counter
from memfold.projections.work_state.listings import is_amount
from memfold.projections.work_state.state import WorkState

_BARE_SHARE = 0.85
"""Of the room, what goes to bare identifiers before any is described: a missing one costs more than a puzzling one."""
_MOST_SPOKEN_OF, _MOST_DESCRIBED = 20, 12
_AMOUNTS = 4
"""The newest few may be in a sum that is under way. Older ones wait until every identifier has its place."""
_SPOKEN_OF = 0.3
"""The share of a description that the talk must hold, with each part weighed by how rare it is."""
_QUANTITY = re.compile(r"(?i)price|amount|total|cost|balance|cents|size|count$")
_WORD = re.compile(r"\w+(?:\.\d+)?")


def rows(state: WorkState, said: str, room: int, count: Counter) -> tuple[list[str], int]:
    """Bullets for the identifiers that are not in `said`, and their tokens."""
    spoken_of = _spoken_of(state)[:_MOST_SPOKEN_OF]
    ranked = _ranked(state, spoken_of)
    groups: dict[str, list[str]] = {}
    described: list[str] = []
    spent = 0

    def add_bare(limit: float) -> None:
        nonlocal said, spent
        for name, label in ranked.items():
            if limit - spent < 3:
                break
            if name in said:
                continue
            price = count(f" {name}") + (0 if label in groups else count(f"\n- {label}:"))
            if spent + price <= limit:
                groups.setdefault(label, []).append(name)
                said += f" {name}"
                spent += price

    def describe(names: list[str]) -> None:
        nonlocal said, spent
        for name in names:
            row, group = f"- {name}: {state.named[name]}", groups.get(ranked[name], [])
            price = count(f"\n{row}") - (count(f" {name}") if name in group else 0)
            if spent + price <= room and row not in described:
                described.append(row)
                said += f" {row}"
                spent += price
                if name in group:
                    group.remove(name)

    add_bare(room * _BARE_SHARE if spoken_of else room)
    describe(spoken_of[:_MOST_DESCRIBED])
    add_bare(room)
    describe([name for name in ranked if name in state.named][:_MOST_DESCRIBED])
    return described + [f"- {label}: {' '.join(names)}" for label, names in sorted(groups.items()) if names], spent


def _ranked(state: WorkState, spoken_of: list[str]) -> dict[str, str]:
    """Each with its label. In turn: those that were used, that the talk describes, and that were only shown."""
    used, shown = reversed(state.used), reversed(state.shown)
    names = dict.fromkeys(_in_turn([used, used, spoken_of, shown, _of_each_label(state)]))
    for name in [name for name in names if _is_quantity(state, name)][_AMOUNTS:]:
        names[name] = names.pop(name)
    return {name: _label(name, state.used.get(name) or state.shown.get(name, "")) for name in names}


def _is_quantity(state: WorkState, name: str) -> bool:
    """A price in whole units is told from a numeric id by its field."""
    field = state.shown.get(name, "")
    return is_amount(name) or (name.isdigit() and bool(_QUANTITY.search(field)))


def _label(name: str, field: str) -> str:
    if "/" in name and name.count("/") + name.count(".") > 1:
        return "paths"
    return field or ("amounts" if is_amount(name) else "names")


def _in_turn(queues: Iterable[Iterable[str]]) -> Iterator[str]:
    return filter(None, chain.from_iterable(zip_longest(*queues)))


def _of_each_label(state: WorkState) -> Iterator[str]:
    """The newest records of each label in turn, so that a long listing does not hide the one card or account."""
    groups: dict[str, list[str]] = {}
    for name, label in reversed(state.shown.items()):
        if name in state.named:
            groups.setdefault(label, []).append(name)
    return _in_turn(groups.values())


def _spoken_of(state: WorkState) -> list[str]:
    """People say "the black thermostat", and the agent has to pass its id. The best match comes first."""
    if not state.named:
        return []
    talk = [set(_WORD.findall(text.lower().replace("_", " "))) for text in state.talk]
    parts = {name: state.named[name].split(", ") for name in reversed(state.named)}
    holders = Tally(chain.from_iterable(parts.values()))
    heard = {}
    for part in holders:
        words = set(_WORD.findall(part.lower().replace("_", " ")))
        # Something said in the newest text counts in full, and in the oldest for little more than half.
        heard[part] = max((0.5 + n / len(talk) / 2 for n, text in enumerate(talk, 1) if words <= text), default=0)
    scores = {
        name: sum(heard[part] / holders[part] for part in found) / sum(1 / holders[part] for part in found)
        for name, found in parts.items()
    }
    return sorted((name for name in scores if scores[name] >= _SPOKEN_OF), key=lambda name: -scores[name])
