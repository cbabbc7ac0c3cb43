"""Ranking a scope's facts, summaries and events for a question."""

import heapq
import json
from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta

from msgspec import Struct
from msgspec.structs import replace

from memfold.engine import times
from memfold.engine.fold.projection import Fold
from memfold.engine.identifiers import identifiers
from memfold.engine.secrets import masked
from memfold.engine.times import DAY, NEVER
from memfold.projections.facts import table as facts
from memfold.projections.results import Hit, Query
from memfold.projections.search import index, opening
from memfold.projections.search import projection as search
from memfold.projections.summaries import tree
from memfold.projections.text import periods
from memfold.projections.text.terms import terms

_MOST_TERMS = 256
_CANDIDATES = 200
_LONGEST_HIT = 4000
_NEIGHBOURS = {-2: 0.2, -1: 0.4, 1: 0.5, 2: 0.25}
_SESSION_SHARE = 0.3
_SPEAKER, _IN_PERIOD, _EXACT, _OUTDATED = 1.5, 2.0, 2.0, 0.4
_LANE_WEIGHTS = {index.FACTS: 2.2, index.SUMMARIES: 0.9}
_UNLISTED = index.bounds(index.EVENTS)[1]
_VECTOR_SHARE = 0.6


class _Document(Struct):
    id: int
    name: str
    position: int
    time: int
    score: float


class Recall:
    """`similar` holds the cosine of the query to embedded documents, if there is an embedder."""

    def __init__(self, fold: Fold, query: Query, now: int, similar: dict[int, float]) -> None:
        self._fold, self._archive, self._query, self._now, self._similar = fold, fold.archive, query, now, similar
        self._words = list(dict.fromkeys(terms(query.query)))[:_MOST_TERMS]
        self.candidates = 0

    def hits(self) -> list[Hit]:
        query, found = self._query, dict[str, Hit]()
        exact = [name.lower() for name in identifiers(query.query)[:8]]
        for document in self._ranked():
            for hit in self._open(document):
                if exact and any(name in hit.text.lower() for name in exact):
                    hit = replace(hit, score=hit.score * _EXACT)
                found.setdefault(hit.fact or f"{hit.kind} {document.name} {document.position}", hit)
            if len(found) >= query.limit + (30 if exact else 0):
                break
        return heapq.nlargest(query.limit, found.values(), key=lambda hit: hit.score)

    def _ranked(self) -> list[_Document]:
        query, fold = self._query, self._fold
        lane = {None: None, "event": index.EVENTS, "summary": index.SUMMARIES}.get(query.kind, index.FACTS)
        lanes = [index.EVENTS, index.FACTS, index.SUMMARIES] if lane is None else [lane]
        among = self._among(query.since, query.until)
        scores = index.score(fold, self._words, lanes, among)
        self.candidates = len(scores)
        self._blend(scores, lanes, among)
        if (period := self._period()) and (
            within := self._among(max(period[0], query.since), min(period[1], query.until))
        ):
            # With no word in common, what happened then is still the best answer there is.
            floor = 0.05 * max(scores.values(), default=1)
            for id in within:
                if index.lane_of(id) in lanes:
                    scores[id] = scores.get(id, 0) * _IN_PERIOD + floor
        most = max(_CANDIDATES, 3 * query.limit)
        by_lane = defaultdict(list)
        for id in scores:
            by_lane[index.lane_of(id)].append(id)
        documents = []
        for lane, ids in by_lane.items():
            ids.sort(reverse=True)  # Of equals, the newer comes first.
            ids.sort(key=scores.__getitem__, reverse=True)
            live = self._live(ids, scores, most if lane != index.FACTS or query.kind is None else 25 * most)
            for document in live:
                document.score *= _LANE_WEIGHTS.get(lane, 1)
            documents += self._in_conversation(live, among) if lane == index.EVENTS else live
        return sorted(documents, key=lambda document: (-document.score, -document.time))

    def _blend(self, scores: dict[int, float], lanes: list[int], among: set[int] | None) -> None:
        """Add similarity on BM25's scale, counting only what stands out from the scope's usual similarity."""
        similar = {
            id: s for id, s in self._similar.items() if index.lane_of(id) in lanes and (among is None or id in among)
        }
        if not similar:
            return
        best, usual = max(similar.values()), sum(similar.values()) / len(similar) if len(similar) >= 20 else 0.15
        scale = _VECTOR_SHARE * max(scores.values(), default=1) / max(best - usual, 0.1)
        for id in heapq.nlargest(_CANDIDATES, similar, key=similar.__getitem__):
            if similar[id] > usual:
                scores[id] += (similar[id] - usual) * scale

    def _period(self) -> tuple[int, int] | None:
        zone = self._fold.policy.timezone
        today = times.local_day(min(self._now, self._query.until, self._query.upto[1]), zone)
        if not (period := periods.find(self._query.query[:1000], today)) or period[0].year < 1900:
            return None
        start, end = (times.dawn(day, zone) for day in (period[0], period[1] + timedelta(1)))
        # People tell of things a little after they happen.
        return start, end + (0 if today - period[1] < timedelta(7) else 3 * DAY)

    def _among(self, since: int, until: int) -> set[int] | None:
        """The documents that pass the filters, or None if there are none to pass."""
        session = self._query.session
        if session is None and (since, until) == (-NEVER, NEVER):
            return None
        sql = "SELECT id FROM documents WHERE scope_id = ?1 AND time BETWEEN ?2 AND ?3"
        sql += " AND (?4 IS NULL OR name = ?4 OR id > ?5)"
        return {
            id
            for (id,) in self._fold.db.run(
                sql, (self._fold.scope_id, since, until, session, index.bounds(index.EVENTS)[1])
            )
        }

    def _live(self, ids: list[int], scores: dict[int, float], most: int) -> list[_Document]:
        sql = "SELECT d.id, name, position, time FROM json_each(?) j CROSS JOIN documents d"
        sql += " WHERE scope_id = ? AND d.id = j.value AND expires > ?"
        found: list[_Document] = []
        for start in range(0, len(ids), most):
            rows = self._fold.db.run(sql, (json.dumps(ids[start : start + most]), self._fold.scope_id, self._now))
            found += [_Document(id, name, position, at, scores.get(id, 0)) for id, name, position, at in rows]
            if len(found) >= most // 2:
                break
        return found

    def _in_conversation(self, matches: list[_Document], among: set[int] | None) -> list[_Document]:
        """An answer often shares no word with the question, but stands next to a turn that does."""
        fold = self._fold
        # A neighbour usually has the next id. Where sessions interleave, the best matches' are read from the archive.
        near = {d.id + step for d in matches[: _CANDIDATES // 2] for step in _NEIGHBOURS} - {d.id for d in matches}
        near = near if among is None else near & among
        placed = {(d.name, d.position): d for d in (*self._live(sorted(near), {}, len(near) + 1), *matches)}
        for d in heapq.nlargest(self._query.limit, matches, key=lambda d: d.score):
            for position in (max(d.position - 1, 0), d.position + 1):
                placed.setdefault((d.name, position), _Document(_UNLISTED, d.name, position, d.time, 0))
        own = [(d.name, d.position, d.score) for d in matches]
        best: dict[str, float] = defaultdict(float)
        for name, position, score in own:
            best[name] = max(best[name], score)
            for step, share in _NEIGHBOURS.items():
                if neighbour := placed.get((name, position + step)):
                    neighbour.score += score * share
        speakers = [said for word in self._words if (said := index.having(fold, search.speaker(word), index.EVENTS))]
        named = set[int]().union(*speakers)
        outdated = self._outdated()
        documents = [document for document in placed.values() if document.score]
        for document in documents:
            document.score += _SESSION_SHARE * best[document.name]
            document.score *= _SPEAKER if document.id in named else 1
            document.score *= _OUTDATED if (document.name, document.position) in outdated else 1
        return documents

    def _outdated(self) -> set[tuple[str, int]]:
        """The events that stated what has since been replaced."""
        replaced = facts.rows(
            self._fold, "valid_to <= ? AND session != '' ORDER BY valid_to DESC LIMIT 50", self._query.until
        )
        sources = [source for row in replaced for source in row.fact().sources[:2]]
        return {(source.session, at) for source, at in self._archive.positions(self._fold.scope_id, sources).items()}

    def _open(self, document: _Document) -> Iterator[Hit]:
        fold, query, score = self._fold, self._query, document.score
        lane = index.lane_of(document.id)
        if lane == index.EVENTS:
            for record in self._archive.read(fold.scope_id, document.name, document.position, document.position + 1):
                event = masked(record, fold.policy)
                wanted = record.seq <= query.upto[0] and query.since <= event.time <= query.until
                if wanted and search.expiry(event, fold.policy) > self._now and (text := search.text_of(event)):
                    yield opening.of_event(event, *self._passage(text), score)
        elif lane == index.SUMMARIES:
            node = tree.load(fold, "chunk", document.name, self._now)
            if (
                node
                and node.span
                and node.lines
                and query.session in (None, node.span.session)
                and query.upto[0] == NEVER
            ):
                words = set(self._words)
                best = heapq.nlargest(3, node.lines, key=lambda line: len(words.intersection(terms(line.text))))
                first = self._archive.at(fold.scope_id, node.span.session, node.span.start)
                yield opening.of_summary(first.seq if first else 0, best, document.time, score)
        else:
            until = min(query.until, facts.present(fold))
            for row in facts.rows(fold, "id = ?", document.name):
                # A match on an old value leads to the value that holds.
                holding = (
                    "key = ?2 AND valid_from <= ?3 AND created <= ?4 ORDER BY valid_from DESC, version DESC LIMIT 1"
                )
                for held in facts.rows(fold, holding, row.key, until, query.upto[1]) if row.key else [row]:
                    fact = held.fact()
                    sessions = {None, *(source.session for source in fact.sources)}
                    current = held.valid_to is None or held.valid_to > min(until, query.upto[1])
                    wanted = (
                        query.kind in (None, fact.kind) and query.session in sessions and held.created <= query.upto[1]
                    )
                    if current and wanted and held.expires > self._now:
                        yield opening.of_fact(held, score)

    def _passage(self, text: str) -> tuple[int, int]:
        """Of a long text, the part with most of the question's words."""
        if len(text) <= _LONGEST_HIT:
            return 0, len(text)
        words, size = set(self._words), _LONGEST_HIT // 4
        start = max(range(0, len(text), size // 2), key=lambda at: len(words.intersection(terms(text[at : at + size]))))
        return start, start + size
