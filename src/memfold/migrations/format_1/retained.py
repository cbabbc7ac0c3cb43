"""Turning format 1's snapshot of the built-in view into retention's markers, and what is kept at them.

An event that retention dropped left a placeholder and its mark. One that was forgotten left no mark.
"""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from memfold.engine import codec
from memfold.engine.archive.interface import Archive, Item
from memfold.engine.events import ERASED, RETAINED, Record, Source
from memfold.engine.fold.projection import kept_key
from memfold.migrations.format_1.answers import Answer
from memfold.migrations.format_1.cutting import OWNER
from memfold.migrations.format_1.snapshot import Horizon, OldNode
from memfold.projections.facts.projection import Facts, KeptStatements
from memfold.projections.facts.statements import Placed
from memfold.projections.line import Line
from memfold.projections.reading.statement import Statement
from memfold.projections.summaries.jobs import KeptChunk
from memfold.projections.summaries.tree import Span, Story
from memfold.projections.work_state.projection import Kept, WorkStates
from memfold.projections.work_state.state import WorkState


class _Remains(Struct):
    """What the snapshot has of one session, and the answers about its chunks. Each fact comes with one source."""

    chunks: list[OldNode] = []
    summary: OldNode | None = None
    in_project: list[Line] = []
    facts: list[tuple[Source, dict[str, Any]]] = []
    state: WorkState | None = None
    answers: list[Answer] = []


def convert(archive: Archive, scope_id: int, horizon: Horizon, answers: list[Answer]) -> None:
    for session, remains in _by_session(horizon, answers).items() if horizon.seq else ():
        if session and (converter := _Session(archive, scope_id, session, remains)).dropped:
            converter.store()


def _by_session(horizon: Horizon, answers: list[Answer]) -> dict[str, _Remains]:
    found: dict[str, _Remains] = defaultdict(_Remains)
    for node in horizon.nodes:
        if node.span:
            found[node.span.session].chunks.append(node)
        elif node.level == "session":
            found[node.key].summary = node
        elif node.level == "project":
            for line in node.lines:
                found[line.sources[0].session].in_project.append(line)
    for row in horizon.facts:
        if row["session"]:  # What was remembered is still in the log.
            for session, id in json.loads(row["sources"]):
                found[session].facts.append((Source(session, id), row))
    for session, state in horizon.states.items():
        found[session].state = state
    for answer in answers:
        if answer.of_chunk:
            found[answer.newest[0]].answers.append(answer)
    return found


class _Session:
    def __init__(self, archive: Archive, scope_id: int, name: str, remains: _Remains) -> None:
        self._archive, self._scope_id, self._name, self._remains = archive, scope_id, name, remains
        self._placeholders = {each.position: each for each in archive.read(scope_id, name) if each.kind == ERASED}
        self.dropped = self._placeholders.keys() & {each.position for each in archive.known_events(scope_id, name)}

    def store(self) -> None:
        chunks = {chunk.span.stop - 1: chunk for chunk in self._chunks()}
        chunks |= self._expired_chunks(chunks)
        markers = sorted(chunks.keys() | {max(self.dropped)})
        kept: dict[tuple[str, int], Struct] = {(OWNER, marker): chunk for marker, chunk in chunks.items()}
        if chunks and (summary := self._remains.summary):
            latest = max(chunk.span.last_time for chunk in chunks.values())
            answered = sum(chunk.status == "model" for chunk in chunks.values())
            last = chunks[max(chunks)]
            last.story = Story(self._unerased(summary.lines), last.status, latest, answered)
        statements: dict[int, list[Placed]] = defaultdict(list)
        for position, said in self._statements():
            statements[markers[bisect_left(markers, position)]].append(said)
        kept |= {(Facts.name, marker): KeptStatements(found) for marker, found in statements.items()}
        # A work state does not say where all its words came from, so none is kept that may hold forgotten ones.
        if self._remains.state and len(self.dropped) == len(self._placeholders):
            kept[WorkStates.name, markers[-1]] = Kept(self._remains.state)
        items = [self._item(owner, marker, value, chunks.get(marker)) for (owner, marker), value in kept.items()]
        self._archive.put("kept", self._scope_id, items)
        placeholder = Record("", RETAINED, codec.pack(None), 0, 0)
        self._archive.replace(self._scope_id, self._name, dict.fromkeys(markers, placeholder))

    def _item(self, owner: str, marker: int, value: Struct, chunk: KeptChunk | None) -> Item:
        shown = None
        if chunk and chunk.status == "model":
            own = (each.item for each in self._remains.answers if chunk.span.start <= each.newest[1] < chunk.span.stop)
            sources = {source for item in own if item.sources for source in codec.thaw(item.sources, list[Source])}
            shown = codec.freeze(sorted(sources))
        key = kept_key(owner, self._name, marker)
        return Item(key, codec.freeze(value), self._name, marker, self._archive.head, owner, shown)

    def _chunks(self) -> Iterator[KeptChunk]:
        for node in self._remains.chunks:
            span = node.span
            if span and span.stop - 1 in self._placeholders and self.dropped.intersection(range(span.start, span.stop)):
                yield KeptChunk(span, self._unerased(node.lines), "model" if node.status == "model" else "extractive")

    def _expired_chunks(self, chunks: dict[int, KeptChunk]) -> dict[int, KeptChunk]:
        """The project outlives its chunks, and is now made from them. So a line of one that is gone gets a stand-in."""
        covered = {position for chunk in chunks.values() for position in range(chunk.span.start, chunk.span.stop)}
        found: dict[int, KeptChunk] = {}
        for line in self._unerased(self._remains.in_project):
            position = self._position(line.sources[0])
            if position in self.dropped and position not in covered:
                span = Span(self._name, position, position + 1, line.day, line.time)
                found.setdefault(position, KeptChunk(span, [], "extractive")).lines.append(line)
        return found

    def _statements(self) -> Iterator[tuple[int, Placed]]:
        """Those of dropped events. The fold finds the others again."""
        by_model = {(each.source, each.text): each for answer in self._remains.answers for each in answer.content.facts}
        for rank, (source, row) in enumerate(self._remains.facts):
            if (position := self._position(source)) not in self.dropped:
                continue
            record, found = self._placeholders[position], by_model.get((source, row["text"]))
            origin: Literal["record", "pattern"] = "record" if row["kind"] in ("artifact", "decision") else "pattern"
            statement = Statement(
                text=row["text"],
                kind=row["kind"],
                key=row["key"],
                importance=row["importance"],
                source=source,
                time=record.time,
                origin=found.origin if found else origin,
                uncertain=bool(row["uncertain"]),
                sensitive=bool(row["sensitive"]),
            )
            yield position, Placed(record.seq, rank, record.logged, 0, None, statement)

    def _position(self, source: Source) -> int:
        return self._archive.positions(self._scope_id, [source]).get(source, -1)

    def _unerased(self, found: list[Line]) -> list[Line]:
        known = self._archive.positions(self._scope_id, {source for line in found for source in line.sources})
        return [line for line in found if all(source in known for source in line.sources)]
