"""Two snapshots compared place by place, and the report that fixtures and rebuilds share."""

import json
from collections.abc import Callable

from msgspec import Struct

from memfold.engine.events import Event, Source
from memfold.engine.formats.messages import flatten
from memfold.replay.drift import detector
from memfold.replay.drift.baseline import FACTS, SUPERSEDED, Place, Snapshot, in_order, level_of
from memfold.replay.drift.context_checks import Seen
from memfold.replay.drift.detector import Background, Finding

_GROWTH, _GROWTH_TOKENS = 2, 100
_EVIDENCE = 20_000
NOWHERE = Place([])


class Pair(Struct, frozen=True):
    place: str
    before: Place
    after: Place


class Trace(Struct, frozen=True):
    """Whether a place held something that must be kept, after each step. None is before the memory had met it."""

    text: str
    place: str
    held: list[bool | None]


class Retention(Struct, frozen=True):
    """`shares` is how much of what was due was held, after each of the `steps`."""

    steps: list[str]
    shares: list[float | None]
    traces: list[Trace]


class Report(Struct):
    """`status` is "ok", "drift", "updated" or "error". `retention` has one entry for each run."""

    name: str
    mode: str
    status: str = "ok"
    findings: list[Finding] = []
    summaries: list[Pair] = []
    retention: list[Retention] = []
    notes: list[str] = []
    error: str = ""
    calls: int = 0
    seen: list[Seen] = []

    @property
    def failed(self) -> bool:
        return self.status in ("drift", "error")

    def conclude(self) -> "Report":
        self.status = "drift" if any(each.weight == "drift" for each in self.findings) else self.status
        return self


def evidence(event: Event) -> str:
    """What a line that cites the event may draw on."""
    message = event.message
    parts = [event.at.date().isoformat(), message.name, message.text if message.role else flatten(event.data)]
    parts += [f"{call.name} {flatten(call.arguments)}" for call in message.calls]
    parts += [result.text for result in message.results]
    return " ".join(part if len(part) < 2 * _EVIDENCE else f"{part[:_EVIDENCE]} {part[-_EVIDENCE:]}" for part in parts)


def pairs(before: Snapshot, after: Snapshot) -> list[Pair]:
    """Chunks that were cut differently are compared as one, session by session."""
    names = {*before.places, *after.places} - {SUPERSEDED}
    recut = {_chunks_of(name) for name in before.places.keys() ^ after.places.keys() if level_of(name) == "chunk"}
    members: dict[str, list[str]] = {}
    for name in in_order(names):
        members.setdefault(_chunks_of(name) if _chunks_of(name) in recut else name, []).append(name)
    return [Pair(name, _merged(before, listed), _merged(after, listed)) for name, listed in members.items()]


def _chunks_of(name: str) -> str:
    return f"{name.rpartition('#')[0]}#*"


def _merged(snapshot: Snapshot, names: list[str]) -> Place:
    places = [snapshot.places[name] for name in names if name in snapshot.places]
    statuses = [place.status for place in places]
    status = "degraded" if "degraded" in statuses else next(iter(statuses), "")
    return Place([line for place in places for line in place.lines], sum(place.tokens for place in places), status)


def background(before: Snapshot, event: Callable[[Source], str]) -> Background:
    names = [SUPERSEDED, *(name for name in in_order(before.places) if level_of(name) == "chunk"), FACTS]
    return Background(event, list(dict.fromkeys(s for name in names for s in before.places.get(name, NOWHERE).lines)))


def compare(before: Snapshot, after: Snapshot, event: Callable[[Source], str], *, exact: bool = False) -> list[Finding]:
    """With `exact`, any other difference in the lines is drift too."""
    findings, known = [], background(before, event)
    for pair in pairs(before, after):
        old, new = pair.before, pair.after
        found = detector.compare(old.lines, new.lines, known)
        if new.status == "degraded" != old.status:
            found.append(Finding("degraded", detail="the model's answer could not be used, so this is extractive"))
        if (
            old.lines
            and pair.place in before.places
            and new.tokens > max(_GROWTH * old.tokens, old.tokens + _GROWTH_TOKENS)
        ):
            found.append(Finding("size", detail=f"grew from {old.tokens:,} to {new.tokens:,} tokens"))
        if exact:
            found = found or detector.differences(*([f"{s.kind}: {s.text}" for s in p.lines] for p in (old, new)))
        for finding in found:
            finding.place, finding.weight = pair.place, "drift" if exact else finding.weight
        findings += found
    for table in sorted({*before.tables, *after.tables}):
        rows = ([json.dumps(row, ensure_ascii=False) for row in each.tables.get(table, ())] for each in (before, after))
        for finding in detector.differences(*rows):
            finding.place = f"table {table}"
            findings.append(finding)
    return findings
