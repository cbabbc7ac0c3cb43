"""A work state as text for a model or a person, within a number of tokens."""

from collections.abc import Container
from itertools import chain, zip_longest

from msgspec import structs

from memfold.engine.tokens import Counter, clip
from memfold.projections.work_state import working_set
from memfold.projections.work_state.notes import RECENCY, Note
from memfold.projections.work_state.state import WorkState

CEILING = 1500
_EARLIEST_FIRST = -0.01
"""In place of `RECENCY` for constraints, since the first ones came with the goal."""

_HEADINGS = {
    "constraints": "Constraints",
    "todos": "Open to-dos, in order",
    "decisions": "Decisions",
    "facts": "Confirmed",
    "done": "Done",
    "failures": "Failed attempts",
    "outputs": "Outputs",
}
_IDENTIFIERS = "In play"


def within(text: str, tokens: int, count: Counter) -> str:
    while (size := count(text)) > tokens:
        limit = min(len(text) - 2, len(text) * tokens // size)
        if limit < 4:
            return ""
        text = clip(text, limit)
    return text


def render(state: WorkState, tokens: int, count: Counter, with_request: bool = True, said: Container[str] = ()) -> str:
    """The goal comes first, then what binds the agent. Notes and identifiers share what is left.

    `said` has the texts that the reader is shown elsewhere.
    """
    state = structs.replace(
        state,
        notes=_paired({name: [note for note in kept if note.text not in said] for name, kept in state.notes.items()}),
        todos=[todo for todo in state.todos if todo.text not in said],
    )
    head = []
    if state.goal and (goal := within(state.goal.text, max(tokens // 4, min(tokens - 4, 60)), count)):
        head.append(f"Goal: {goal}")
    if with_request and state.request and state.request.event != (state.goal and state.goal.event):
        head.append(f"Latest request: {within(state.request.text, tokens // 8, count)}")
    left = tokens - sum(count(line) + 1 for line in head)
    if left < 0:
        return "\n".join(head[:1])

    lines = {section: _lines(state, section, evidence=tokens > 600) for section in _HEADINGS}
    chosen: dict[str, set[str]] = {section: set() for section in _HEADINGS}

    def take(sections: tuple[str, ...], room: int) -> int:
        """Lines from each section in turn, the most wanted first. Returns the tokens spent."""
        spent = 0
        queues = [[(s, line) for line in _by_want(state, s, lines[s]) if line not in chosen[s]] for s in sections]
        for section, line in filter(None, chain.from_iterable(zip_longest(*queues))):
            price = count(line) + 2 + (0 if chosen[section] else count(_HEADINGS[section]) + 2)
            if spent + price <= room:
                chosen[section].add(line)
                spent += price
        return spent

    others = ("decisions", "failures", "outputs", "facts", "done")
    left -= take(("constraints", "todos", "decisions"), left * 2 // 5)
    left -= take(others, left // (3 if tokens > 600 else 5))
    text = "\n".join([*head, *(line for section in chosen.values() for line in section)])
    in_play, spent = working_set.rows(state, text, left - count(_IDENTIFIERS) - 2, count)
    take(("constraints", "todos", *others), left - spent - count(_IDENTIFIERS) - 2)

    for section, heading in _HEADINGS.items():
        if chosen[section]:
            head += [f"{heading}:", *(f"- {line}" for line in lines[section] if line in chosen[section])]
    if in_play:
        head += [f"{_IDENTIFIERS}:", *in_play]
    return "\n".join(head)


def _paired(notes: dict[str, list[Note]]) -> dict[str, list[Note]]:
    """A doubtful change takes the place of what it may replace, and quotes it, so that neither is shown alone."""
    changes = sorted((note for kept in notes.values() for note in kept if note.doubts), key=lambda note: note.time)
    shown = {note.text: note for kept in notes.values() for note in kept} if changes else {}
    for change in changes:
        place = next((text for text, note in shown.items() if change.doubts in (text, note.key)), None)
        if place and place != change.text and shown.pop(change.text, None):
            old = shown[place]
            shown[place] = structs.replace(old, text=f"{change.text} (earlier: {old.text})", key=change.text)
    return {name: [shown[n.text] for n in kept if n.text in shown] for name, kept in notes.items()} if shown else notes


def _lines(state: WorkState, section: str, evidence: bool) -> list[str]:
    if section == "todos":
        return [f"{t.text} ({t.status})" if t.status not in ("", "pending", "open") else t.text for t in state.todos]
    cite = evidence and section == "facts"
    return [f"{note.text} (event {note.event})" if cite else note.text for note in state.notes.get(section, ())]


def _by_want(state: WorkState, section: str, lines: list[str]) -> list[str]:
    if section == "todos":
        return lines
    notes, recency = state.notes.get(section, []), _EARLIEST_FIRST if section == "constraints" else RECENCY
    return [lines[i] for i in sorted(range(len(notes)), key=lambda i: -notes[i].weight - i * recency)]
