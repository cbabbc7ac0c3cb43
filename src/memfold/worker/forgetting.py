"""Forgetting a fact that was found in talk. Its events stay, so its sentences are named, and nothing shows them."""

from typing import Any

import msgspec
from msgspec.structs import replace

from memfold.engine import codec
from memfold.engine.archive import erasure
from memfold.engine.archive.interface import Item, Shelf
from memfold.engine.fold.projection import Fold
from memfold.projections.context import history
from memfold.projections.facts.projection import Facts, KeptStatements
from memfold.projections.facts.statements import Stored
from memfold.projections.facts.status import REPLY_WITHIN
from memfold.projections.line import Line, without
from memfold.projections.reading.event import Reading
from memfold.projections.reading.topics import repeats
from memfold.projections.summaries.jobs import KeptChunk, Summarised
from memfold.projections.summaries.projection import Summaries
from memfold.projections.work_state.projection import Kept, WorkStates


class Forgotten:
    """`ids` are those of the statements, of their sentences, and of those in which the assistant repeated them."""

    def __init__(self, fold: Fold, said: list[Stored]) -> None:
        self._fold, self._said = fold, [row.statement for row in said]
        self.ids = {id for each in self._said for id in (each.id, each.sentence) if id}
        self._events = {each.source for each in self._said}
        for row in said:
            start = row.placed.position + 1
            for event in fold.read(row.statement.source.session, start, start + REPLY_WITHIN):
                replies = Reading(event).sentences if event.message.role == "assistant" else []
                self._events.update([event.source] if replies else [])
                self.ids.update(each.id for each in replies if repeats(each.text, row.statement.text))

    def remove_from_archive(self) -> bool:
        """From the model's answers and what retention kept. Returns whether an answer for a period changed."""
        archive, scope_id, of_period = self._fold.archive, self._fold.scope_id, False
        sessions = {"", *(each.source.session for each in self._said)} if self._said else set()
        shelves: tuple[Shelf, ...] = ("kept", "answers")
        for shelf, session in ((shelf, session) for shelf in shelves for session in sorted(sessions)):
            for item in archive.items(shelf, scope_id, session=session):
                if data := self._kept(item) if shelf == "kept" else self._answer(item):
                    archive.put(shelf, scope_id, [replace(item, data=data)])
                    # A marker is at the end of its chunk, and an answer has the position of its start.
                    start = item.position + (shelf == "answers")
                    erasure.rewritten(archive, archive.scope(scope_id), session, start)
                    of_period |= not session
        if self._said:
            history.forget(archive, scope_id, 0, lambda line: self._clean([line]) != [line])
        return of_period

    def _clean(self, lines: list[Line]) -> list[Line]:
        def paraphrases(line: Line) -> bool:
            cites = not self._events.isdisjoint(line.sources)
            return cites and any(repeats(line.text, each.text) for each in self._said)

        return [line for line in without(lines, self.ids) if line.quotes or not paraphrases(line)]

    def _answer(self, item: Item) -> bytes | None:
        """None if it has nothing of them."""
        if item.owner != Summaries.name:
            return None
        old = msgspec.convert(codec.thaw(item.data, dict[str, Any]), Summarised)
        facts = [each for each in old.facts if each.id not in self.ids]
        repeats = {id: others for id, others in old.repeats.items() if id not in self.ids}
        new = Summarised(self._clean(old.lines), self._clean(old.session), facts, repeats)
        return None if new == old else codec.freeze(msgspec.to_builtins(new))

    def _kept(self, item: Item) -> bytes | None:
        old: KeptChunk | KeptStatements | Kept
        if item.owner == Summaries.name:
            old = chunk = codec.thaw(item.data, KeptChunk)
            story = chunk.story and replace(chunk.story, lines=self._clean(chunk.story.lines))
            new: msgspec.Struct = replace(chunk, lines=self._clean(chunk.lines), story=story)
        elif item.owner == Facts.name:
            old = stated = codec.thaw(item.data, KeptStatements)
            new = KeptStatements([each for each in stated.statements if each.statement.id not in self.ids])
        elif item.owner == WorkStates.name:
            old = work = codec.thaw(item.data, Kept)
            new = work.without(item.session, self.ids)
        else:
            return None
        return None if new == old else codec.freeze(new)
