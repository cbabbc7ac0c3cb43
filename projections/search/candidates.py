"""The first step of recall, and the only one that reads: find the documents that may answer, and open them."""

import heapq
from collections.abc import Iterable, Iterator

import numpy as np
from msgspec import Struct

from memfold.engine import metadata
from memfold.engine.cached import cached_property
from memfold.engine.fold.projection import Fold
from memfold.engine.secrets import masked
from memfold.engine.times import NEVER
from memfold.projections.facts import statements
from memfold.projections.facts import table as facts
from memfold.projections.results import Hit, Query
from memfold.projections.search import bm25, index, opening, weights
from memfold.projections.search import projection as search
from memfold.projections.search.bm25 import Scores
from memfold.projections.search.index import Document, Numbers, Voice
from memfold.projections.search.passages import Span
from memfold.projections.search.question import Question
from memfold.projections.summaries import status, tree
from memfold.projections.text.terms import terms

Similar = dict[int, dict[int, float]]
"""By document, and by the offset of a passage in it: how near it is to the query in meaning, from 0 to 1."""

_MATCHES = 300
"""Of each lane. More are weighed than opened, since a user's weaker match can beat a tool's stronger one."""
_SPARE = 25
"""How many are opened beyond the hits that are asked for. Each costs a read of the archive."""
_MOST_CHARACTERS = 600_000
_SUMMARY_LINES = 3
_MOST_LATER = 2
_MOST_VERSIONS = 8
"""How far an old value with no key is followed to the one that holds."""
_VOICES = {
    "user": {Voice.USER},
    "assistant": {Voice.ASSISTANT, Voice.CALL},
    "tool": {Voice.TOOL},
    "record": {Voice.RECORD},
}


class Candidate(Struct):
    """`hit` has the whole text. The spans `ended` hold no longer, and the `later` hits may have replaced it."""

    hit: Hit
    standing: weights.Standing
    similar: dict[int, float] = {}
    ended: list[Span] = []
    later: list[Hit] = []


class Matches(Struct):
    """`rarity` is what each word of the question is worth. `matched` counts the documents that had one."""

    candidates: list[Candidate]
    rarity: dict[str, float]
    matched: int


class Finder:
    def __init__(self, fold: Fold, query: Query, question: Question, similar: Similar) -> None:
        self._fold, self._query, self._question = fold, query, question
        lane = {None: None, "event": index.EVENTS, "summary": index.SUMMARIES}.get(query.kind, index.FACTS)
        self._lanes = list(index.LANES) if lane is None else [lane]
        self._among = self._passing()
        self._similar = {id: near for id, near in similar.items() if self._passes(id)}

    def find(self) -> Matches:
        fold, question = self._fold, self._question
        then = _ids(filter(self._passes, index.between(fold, *question.period)) if question.period else ())
        worth = {word: weights.DATE_WORD if then.size and word in question.dates else 1 for word in question.words}
        postings = index.Postings(fold, self._lanes[0], self._lanes[-1])
        words, rarity = bm25.score(fold, postings, worth, self._lanes, self._among)
        matched, best = int(np.count_nonzero(words.values)), float(words.values.max(initial=0)) or 1
        similar = {id: {at: s * weights.MEANING * best for at, s in near.items()} for id, near in self._similar.items()}
        meaning, period, rough = Scores(fold), Scores(fold), Scores(fold)
        meaning.add(_ids(similar), np.array([max(near.values()) for near in similar.values()]))
        period.add(then, weights.PERIOD * bm25.rarity(then.size, search.size(fold)))
        rough.values = words.values + meaning.values + period.values
        if not (documents := self._best(rough)):
            return Matches([], rarity, matched)
        documents += self._beside(documents)
        ids = _ids([each.id for each in documents])
        named = np.isin(ids, self._of_named_speakers(postings))
        signs = weights.Signs(words.of(ids), meaning.of(ids), period.of(ids) if then.size else None, named)
        return Matches(self._open(weights.weigh(documents, signs, question), similar), rarity, matched)

    def _of_named_speakers(self, postings: index.Postings) -> Numbers:
        speakers = postings.marked(search.SPEAKER).intersection(map(search.speaker, self._question.words))
        return np.concatenate([_ids(()), *(postings.of(each)[0] for each in speakers)])

    def _passing(self) -> set[int] | None:
        """The documents that pass the query's filters, or None if it has none."""
        fold, query, sets = self._fold, self._query, []
        if query.session is not None or query.role or (query.since, query.until) != (-NEVER, NEVER):
            voices = _VOICES.get(query.role, set()) if query.role else None
            sets.append(index.between(fold, query.since, query.until, query.session, voices))
        for label in search.labels(query.where):
            sets.append(index.having(fold, label, index.EVENTS) | index.having(fold, label, index.FACTS))
        return set.intersection(*sets) if sets else None

    def _passes(self, id: int) -> bool:
        return index.lane_of(id) in self._lanes and (self._among is None or id in self._among)

    def _best(self, scores: Scores) -> list[Document]:
        found, most = list[Document](), max(_MATCHES, 3 * self._query.limit)
        for lane in self._lanes:
            # The index does not know a fact's kind, so a search for one kind must look further.
            step, before = 25 * most if lane == index.FACTS and self._query.kind else most, len(found)
            for ids in scores.best(lane, step):
                found += index.documents(self._fold, ids, self._fold.now)
                if len(found) - before >= step // 2:
                    break
        return found

    def _beside(self, matches: list[Document]) -> list[Document]:
        """An answer often shares no word with the question, but stands next to a turn that does."""
        fold, events = self._fold, [each for each in matches if index.lane_of(each.id) == index.EVENTS]
        # A neighbour usually has the next id. Where sessions interleave, only the best matches' are looked up.
        near = {each.id + step for each in events[: _MATCHES // 3] for step in weights.NEIGHBOURS}
        for each in events[: self._query.limit]:
            near.update(
                id for step in (-1, 1) for id in index.named(fold, index.EVENTS, each.name, each.position + step)
            )
        near -= {each.id for each in matches}
        return index.documents(fold, sorted(filter(self._passes, near)), fold.now)

    def _open(self, standings: Iterable[weights.Standing], similar: Similar) -> list[Candidate]:
        found, room = list[Candidate](), _MOST_CHARACTERS + 1000 * self._query.limit
        for standing in standings:
            document = standing.document
            opener = (self._event, self._fact, self._summary)[index.lane_of(document.id)]
            for candidate in opener(standing):
                candidate.similar = similar.get(document.id, {})
                found.append(candidate)
                room -= len(candidate.hit.text)
            if len(found) >= self._query.limit + _SPARE or room < 0:
                break
        return found

    def _event(self, standing: weights.Standing) -> Iterator[Candidate]:
        fold, document = self._fold, standing.document
        for record in fold.archive.read(fold.scope_id, document.name, document.position, document.position + 1):
            if record.seq <= self._query.upto[0]:
                hit, ended = opening.of_event(fold, masked(record, fold.policy), self._query.until)
                where = (document.name, document.position)
                said = statements.select(fold, "session = ? AND position = ?", *where) if self._doubting else []
                if hit.text.removeprefix(f"{hit.speaker}:").strip():
                    yield Candidate(hit, standing, ended=ended, later=self._later({row.subject for row in said}))

    @cached_property
    def _doubting(self) -> list[facts.Row]:
        until, known_by = self._query.until, self._query.upto[1]
        return [row for row in facts.doubting(self._fold) if row.valid_from <= until and row.created <= known_by]

    def _later(self, subjects: set[str | None]) -> list[Hit]:
        found = [row for row in self._doubting if not subjects.isdisjoint(row.doubts.split())]
        return [opening.of_fact(self._fold, row) for row in found[:_MOST_LATER]]

    def _summary(self, standing: weights.Standing) -> Iterator[Candidate]:
        fold, query, words = self._fold, self._query, set(self._question.words)
        node = tree.load(fold, "chunk", standing.document.name, fold.now)
        if not node or not node.span or query.session not in (None, node.span.session) or query.upto[0] != NEVER:
            return
        best = heapq.nlargest(
            2 * _SUMMARY_LINES, node.lines, key=lambda line: len(words.intersection(terms(line.text)))
        )
        if best := status.holding(fold, best)[:_SUMMARY_LINES]:
            first = fold.archive.at(fold.scope_id, node.span.session, node.span.start)
            yield Candidate(opening.of_summary(first.seq if first else 0, best, standing.document.time), standing)

    def _fact(self, standing: weights.Standing) -> Iterator[Candidate]:
        """A match on an old value leads to the value that holds."""
        fold, query = self._fold, self._query
        until, known_by = min(query.until, facts.present(fold)), query.upto[1]
        row, by = facts.get(fold, standing.document.name), min(until, known_by)
        if row and row.key and not _holds(row, until, by):
            holding = "key = ?2 AND valid_from <= ?3 AND created <= ?4 ORDER BY valid_from DESC, place DESC LIMIT 1"
            row = next(iter(facts.rows(fold, holding, row.key, until, known_by)), None)
        for _ in range(_MOST_VERSIONS):
            if row and not _holds(row, until, by):
                row = facts.successor(fold, row)
        if row and _holds(row, until, by) and row.created <= known_by:
            hit = opening.of_fact(fold, row)
            wanted = query.kind in (None, hit.kind) and query.session in {None, *(each.session for each in hit.sources)}
            if wanted and metadata.matches(hit.meta, query.where):
                yield Candidate(hit, standing, later=self._later({row.subject}))


def _holds(row: facts.Row, begun_by: int, at: int) -> bool:
    return row.valid_from <= begun_by and (row.valid_to is None or row.valid_to > at)


def _ids(found: Iterable[int]) -> Numbers:
    return np.fromiter(found, np.int64)
