"""What a model has repeated of events that are being erased, in its answers and in what was made from them.

An answer that is in doubt cites an erased event, or has a word that only erased events had. It is deleted, and so made
again. Where only the story of the session so far has such a line, the line alone goes, and no call is made.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

import msgspec

from memfold.engine import codec
from memfold.engine.archive import erasure
from memfold.engine.archive.interface import Item, Shelf
from memfold.engine.cached import cached_property
from memfold.engine.events import SCOPE_SESSION, Event, Source
from memfold.engine.fold.projection import Fold
from memfold.engine.formats.messages import flatten
from memfold.engine.times import NEVER
from memfold.projections.context import history
from memfold.projections.facts import naming, statements, table
from memfold.projections.facts.projection import Facts, KeptStatements
from memfold.projections.line import Line
from memfold.projections.reading.statement import Statement
from memfold.projections.search import index
from memfold.projections.summaries import tree
from memfold.projections.summaries.jobs import KeptChunk, Summarised
from memfold.projections.summaries.projection import Summaries
from memfold.projections.text.terms import terms

_STEM = 6
"""Words that start with as many same letters count as one, since a model may cut a name short or inflect it."""


def _stems(texts: Iterable[str]) -> set[str]:
    return {term[:_STEM] for text in texts for term in terms(text)}


class Echoes:
    """What a model has repeated of the events with these `ids`, or with None of all the session's.

    Use it before the events are erased.
    """

    def __init__(self, fold: Fold, session: str, ids: list[str] | None) -> None:
        self._fold, self._archive, self._session = fold, fold.archive, session
        self._ids = None if ids is None else set(ids)
        found = self._archive.positions(fold.scope_id, [Source(session, id) for id in ids or ()])
        self._positions = None if ids is None else set(found.values())
        self._start = min(self._positions or [0])
        self._exposed = {session} - {SCOPE_SESSION}
        """The sessions whose answers may have such words."""
        self._survives = cache(self._look_up)

    def remove(self) -> bool:
        """Call it in the transaction that erases. Returns whether an answer for a day, week or project went."""
        archive, scope_id, of_period = self._archive, self._fold.scope_id, False
        first = archive.at(scope_id, self._session, self._start) if self._positions != set() else None
        since, logged = (first.seq, first.logged) if first else (0, 0)
        self._forget_failures()
        shelves: tuple[Shelf, ...] = ("kept", "answers")
        found = [(shelf, item) for shelf in shelves for item in archive.items(shelf, scope_id, since=since)]
        # In the order in which words could have travelled. Periods are made from sessions, and no session from them.
        for shelf, item in sorted(found, key=lambda pair: not pair[1].session):
            if self._was_shown(item) and self._changed(shelf, item):
                of_period |= not item.session
        history.forget(archive, scope_id, logged, self._in_history)
        return of_period

    def _forget_failures(self) -> None:
        """Their keys are hashes of the erased events, and nothing will ask for them again."""
        failed = self._archive.items("failures", self._fold.scope_id, session=self._session) if self._exposed else []
        self._archive.delete("failures", self._fold.scope_id, [each.key for each in failed if self._covers(each)])

    def _erased(self, source: Source) -> bool:
        return source.session == self._session and (self._ids is None or source.id in self._ids)

    def _was_shown(self, item: Item) -> bool:
        if not item.session or item.session in self._exposed:
            return True
        shown = codec.thaw(item.sources, list[Source]) if item.sources else []
        return any(source.session in self._exposed or self._erased(source) for source in shown)

    @cached_property
    def _spans(self) -> list[range]:
        found = self._archive.items("boundaries", self._fold.scope_id, session=self._session)
        return [range(item.position, int(item.data)) for item in found]

    def _covers(self, item: Item) -> bool:
        """Whether it is for a chunk that has an erased event."""
        if not item.session or item.session != self._session:
            return False
        own = [span for span in self._spans if span.start == item.position]
        return self._positions is None or any(at in span for span in own for at in self._positions)

    def _events(self) -> Iterator[Event]:
        spans = [(0, NEVER)] if self._positions is None else [(at, at + 1) for at in self._positions]
        return (event for start, stop in spans for event in self._fold.read(self._session, start, stop))

    @cached_property
    def _stated(self) -> set[str]:
        """The words of the facts that go. Facts are all that one session's summariser is shown of another."""
        if self._ids is None:
            found = statements.select(self._fold, "session = ?", self._session)
        else:
            found = naming.made_in(self._fold, [Source(self._session, id) for id in self._ids])
        return _stems(said.statement.text for said in found)

    @cached_property
    def _said(self) -> set[str]:
        """With the lines made of them, which is all that is left of events that retention has dropped."""
        chunks = tree.nodes(self._fold, tree.OF_SESSION, self._session)
        lines = [line.text for node in chunks if node.kept for line in node.lines if self._cites(line)]
        return self._stated | _stems(lines) | _stems(flatten(event.data) for event in self._events())

    @cached_property
    def _own_documents(self) -> set[int]:
        positions = [None] if self._positions is None else self._positions
        return {id for position in positions for id in index.named(self._fold, index.EVENTS, self._session, position)}

    def _look_up(self, term: str) -> bool:
        """Whether a message or a remembered fact that stays has the word."""
        if index.any_having(self._fold, term, index.EVENTS, but=self._own_documents):
            return True
        for id in index.names_having(self._fold, term, index.FACTS):
            for row in table.rows(self._fold, "id = ?", id):
                if any(not source.session and not self._erased(source) for source in row.cited):
                    return True
        return False

    def _echoes(self, text: str, among: set[str]) -> bool:
        return any(term[:_STEM] in among and not self._survives(term) for term in terms(text))

    def _cites(self, line: Line) -> bool:
        return any(map(self._erased, line.sources))

    def _clean(self, found: list[Line], among: set[str]) -> list[Line]:
        return [line for line in found if not self._cites(line) and not self._echoes(line.text, among)]

    def _sound(self, statement: Statement, among: set[str]) -> bool:
        return not self._erased(statement.source) and not self._echoes(statement.text, among)

    def _in_history(self, line: Line) -> bool:
        exposed = any(source.session in self._exposed for source in line.sources)
        return self._cites(line) or (exposed and self._echoes(line.text, self._said))

    def _changed(self, shelf: Shelf, item: Item) -> bool:
        if self._positions is None and item.session == self._session:
            return False  # It goes with its session.
        data = self._kept(item) if shelf == "kept" else self._answer(item)
        if data is item.data:
            return False
        if data is None:
            self._archive.delete(shelf, self._fold.scope_id, [item.key])
        else:
            self._archive.put(shelf, self._fold.scope_id, [msgspec.structs.replace(item, data=data)])
        # A marker is at the end of its chunk, and an answer has the position of its start.
        start = item.position if shelf == "kept" else item.position + 1
        erasure.rewritten(self._archive, self._archive.scope(self._fold.scope_id), item.session, start)
        self._exposed |= {item.session} - {SCOPE_SESSION}
        return True

    def _answer(self, item: Item) -> bytes | None:
        if self._covers(item):
            return None
        recorded = codec.thaw(item.data, dict[str, Any])
        if item.owner != Summaries.name:
            shown = codec.thaw(item.sources, list[Source]) if item.sources else []
            return None if any(map(self._erased, shown)) or self._echoes(flatten(recorded), self._said) else item.data
        answer, among = msgspec.convert(recorded, Summarised), self._said
        if self._clean(answer.lines, among) != answer.lines or not all(self._sound(f, among) for f in answer.facts):
            return None
        if (story := self._clean(answer.session, among)) == answer.session:
            return item.data
        return codec.freeze(msgspec.to_builtins(msgspec.structs.replace(answer, session=story)))

    def _kept(self, item: Item) -> bytes | None:
        """It cannot be made again, so only its lines go. The events that could vouch for a word are gone too."""
        own = item.session == self._session
        kept: KeptChunk | KeptStatements
        among = self._stated if item.sources else set()
        if item.owner == Summaries.name:
            kept = chunk = codec.thaw(item.data, KeptChunk)
            chunk.lines = self._clean(chunk.lines, among)
            if chunk.story:
                chunk.story.lines = self._clean(chunk.story.lines, among)
            if chunk != codec.thaw(item.data, KeptChunk):
                chunk.span.check += 1  # So that what the model made of its lines is made again.
        elif item.owner == Facts.name:
            kept = stated = codec.thaw(item.data, KeptStatements)
            stated.statements = [said for said in stated.statements if self._sound(said.statement, among)]
        else:  # Nothing tells which event a part of it came from.
            return None if own and item.position >= self._start else item.data
        return item.data if kept == codec.thaw(item.data, type(kept)) else codec.freeze(kept)
