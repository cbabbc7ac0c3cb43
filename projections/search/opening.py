"""Making a hit, and making it again from its reference, which holds no text and no name."""

from collections.abc import Sequence

from memfold.engine import times
from memfold.engine.events import Event, fingerprint
from memfold.engine.fold.projection import Fold
from memfold.engine.secrets import masked
from memfold.projections.facts import table as facts
from memfold.projections.results import Hit
from memfold.projections.search import projection as search
from memfold.projections.summaries import tree
from memfold.projections.summaries.lines import Line


def _mark(text: str) -> str:
    return fingerprint(text, size=2).hex()


def of_event(event: Event, start: int, stop: int, score: float = 0) -> Hit:
    """The part of its text between two offsets."""
    text = search.text_of(event)
    part = text if stop - start >= len(text) else f"[part of event {event.id}] {text[start:stop]}"
    return Hit(part, "event", score, [event.source], event.at, reference=f"event {event.seq} {start} {stop}")


def of_fact(row: facts.Row, score: float = 0) -> Hit:
    fact = row.fact()
    return Hit(fact.text, fact.kind, score, fact.sources, fact.valid_from, fact.id, reference=f"fact {fact.id}")


def of_summary(seq: int, found: Sequence[Line], time: int, score: float = 0) -> Hit:
    """Some lines of the chunk that starts at the event `seq`."""
    sources = list(dict.fromkeys(source for line in found for source in line.sources))
    reference = " ".join(["summary", str(seq), *(_mark(line.text) for line in found)])
    return Hit(search.summary_text(list(found)), "summary", score, sources, times.moment(time), reference=reference)


def reopen(fold: Fold, reference: str) -> Hit | None:
    kind, place, *parts = reference.split()
    if kind == "fact":
        return next(map(of_fact, facts.rows(fold, "id = ?", place)), None)
    records, _ = fold.archive.read_scope(fold.scope_id, int(place) - 1, 1)
    if not records or records[0].seq != int(place):
        return None
    event = masked(records[0], fold.policy)
    if kind == "event":
        return of_event(event, int(parts[0]), int(parts[1])) if search.text_of(event) else None
    node = tree.load(fold, "chunk", f"{event.session}#{event.position}")
    lines = {_mark(line.text): line for line in node.lines} if node else {}
    found = [lines[mark] for mark in parts if mark in lines]
    return of_summary(event.seq, found, node.span.last_time) if found and node and node.span else None
