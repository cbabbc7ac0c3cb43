"""Making a hit, and making it again from its reference, which holds no text and no name."""

from collections.abc import Sequence

from msgspec.structs import replace

from memfold.engine import times
from memfold.engine.events import Event, fingerprint
from memfold.engine.fold.projection import Fold
from memfold.engine.secrets import masked, masker
from memfold.projections.attempts import pitfalls
from memfold.projections.facts import status
from memfold.projections.facts import table as facts
from memfold.projections.line import Line
from memfold.projections.results import Hit
from memfold.projections.search import projection as search
from memfold.projections.search.passages import Span
from memfold.projections.settings import tuning
from memfold.projections.summaries import status as line_status
from memfold.projections.summaries import tree

_CALL_WITHIN = (2, 24)
"""How many events before a result its call is looked for: first as is usual, then as after parallel calls."""


def _mark(text: str) -> str:
    return fingerprint(text, size=2).hex()


def of_event(fold: Fold, event: Event, by: int = times.NEVER) -> tuple[Hit, list[Span]]:
    """With its whole text, less what was forgotten. And the spans in that of what had ended `by` that time."""
    message = event.message
    text, ended = status.in_event(fold, event, search.text_of(event), by)
    hit = Hit(
        text=text + _unindexed_results(fold, event),
        kind="event",
        score=0,
        sources=[event.source],
        at=event.at,
        role=message.role,
        speaker=message.name or (_tool(fold, event) if message.results else None),
        meta=event.meta,
        seq=event.seq,
        reference=f"event {event.seq}",
    )
    return hit, [(quote.start, quote.stop) for quote in ended]


def _unindexed_results(fold: Fold, event: Event) -> str:
    """A tool's output leaves the index before its call does, so an old call says where its output is."""
    calls, days = {call.id for call in event.message.calls}, tuning(fold.policy).lifetimes.tool_output
    if not calls or event.logged + days * times.DAY > fold.now:
        return ""
    later = fold.archive.read(fold.scope_id, event.session, event.position + 1, event.position + _CALL_WITHIN[-1])
    found = []
    for record in later:
        if answered := calls.intersection(result.id for result in record.open().message.results):
            found.append(f" [its output is event {record.id}]")
            if not (calls := calls - answered):
                break
    return "".join(found)


def _tool(fold: Fold, event: Event) -> str | None:
    """Most forms name a tool only in the call."""
    wanted = {result.id for result in event.message.results}
    for reach in _CALL_WITHIN:
        records = fold.archive.read(fold.scope_id, event.session, max(event.position - reach, 0), event.position)
        for record in reversed(list(records)):
            if names := [call.name for call in record.open().message.calls if call.id in wanted]:
                return masker(fold.policy).text(", ".join(dict.fromkeys(names)))
    return None


def part_of(whole: Hit, span: Span, ended: bool) -> Hit:
    """The reference says whether it had ended, so that a note that was sent once stays as it was."""
    part = None if span[1] - span[0] >= len(whole.text) else span
    reference = f"{whole.reference} {span[0]} {span[1]}{' ended' if ended else ''}"
    return replace(whole, text=whole.text[slice(*span)].rstrip(), part=part, ended=ended, reference=reference)


def of_fact(fold: Fold, row: facts.Row) -> Hit:
    fact, old = row.fact(), row.expires <= fold.now
    hit = Hit(fact.text, fact.kind, 0, fact.sources, fact.valid_from, fact.id, meta=fact.meta, old=old)
    return replace(hit, reference=f"fact {fact.id}{' old' if old else ''}")


def of_summary(seq: int, found: Sequence[Line], time: int) -> Hit:
    """Some lines of the chunk that starts at the event `seq`."""
    sources = list(dict.fromkeys(source for line in found for source in line.sources))
    reference = " ".join(["summary", str(seq), *(_mark(line.text) for line in found)])
    return Hit(search.summary_text(list(found)), "summary", 0, sources, times.moment(time), reference=reference)


def reopen(fold: Fold, reference: str) -> Hit | None:
    kind, place, *parts = reference.split()
    if kind == pitfalls.REFERENCE:
        return pitfalls.reopen(fold, reference)
    if kind == "fact":
        row = facts.get(fold, place)
        return replace(of_fact(fold, row), old="old" in parts, reference=reference) if row else None
    records, _ = fold.archive.read_scope(fold.scope_id, int(place) - 1, 1)
    if not records or records[0].seq != int(place):
        return None
    event = masked(records[0], fold.policy)
    if kind == "event":
        whole, _ = of_event(fold, event)
        return part_of(whole, (int(parts[0]), int(parts[1])), "ended" in parts) if whole.text else None
    node = tree.load(fold, "chunk", f"{event.session}#{event.position}")
    lines = {_mark(line.text): line for line in line_status.unforgotten(fold, node.lines)} if node else {}
    found = [lines[mark] for mark in parts if mark in lines]
    return of_summary(event.seq, found, node.span.last_time) if found and node and node.span else None
