"""The second step of recall, which reads nothing: score the candidates' passages, and choose among them."""

import heapq
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, pairwise, takewhile

from msgspec import Struct
from msgspec.structs import replace

from memfold.projections.results import Hit, Query
from memfold.projections.search import bm25, index, opening, passages
from memfold.projections.search.candidates import Candidate, Matches
from memfold.projections.search.index import Voice
from memfold.projections.search.question import Question
from memfold.projections.text.terms import terms

TURN = 0.6
"""How much a passage's whole turn counts beside the passage itself."""
UNMATCHED = 0.8
"""For a passage of a long turn that has no word of the question."""
USUAL_TERMS = 25
"""In a passage."""
COVERAGE = 2.0
"""What a passage gains by having all of the question, so that a full match by a tool beats a slight one by a user."""
PHRASE = 1.0
"""What two words gain if they stand together as they do in the question."""
TASTE = 1.5
"""What a user likes bears on any request on that subject, however few words the two share."""
_TASTE = re.compile(
    r"(?i)\b(?:i(?: \w+ly)? (?:prefer|love|hate|dislike|can't stand)|i['’]d rather|my (?:favou?rite|preference))"
)
EXACT_NAME = 2.0
ENDED = 0.4
SAME_TURN = 0.9
"""Each chosen passage lowers the rest of its turn by this, so that one long turn does not fill the room."""
REPEAT = 0.8
"""The share of their terms that two passages have in common if one repeats the other."""
RIVAL = 0.5
"""A passage with every word of the question, and this share of the best score, may give a newer value."""
_JOINED_CHARACTERS = 1000


class _Passage(Struct):
    candidate: Candidate
    span: passages.Span
    words: set[str]
    score: float
    ended: bool

    def hit(self) -> Hit:
        whole = self.candidate.hit
        return replace(
            opening.part_of(whole, self.span, self.ended) if whole.kind == "event" else whole, score=self.score
        )


def rank(found: Matches, query: Query, question: Question) -> list[Hit]:
    """The best first. An event is one hit, unless the query wants its passages apart."""
    scored = [passage for candidate in found.candidates for passage in _scored(candidate, found.rarity, question)]
    scored.sort(key=lambda passage: -passage.score)
    if not question.period:
        _put_newest_first(scored, question)
    if query.passages:
        return _with_later(
            [(each, each.hit()) for each in islice(_varied(scored, across_kinds=True), query.limit)], query
        )
    leading: dict[str, _Passage] = {}
    for passage in scored:
        leading.setdefault(passage.candidate.hit.reference, passage)
    chosen = islice(_varied(list(leading.values()), across_kinds=False), query.limit)
    return _with_later([(each, _widened(each)) for each in chosen], query)


def _with_later(chosen: list[tuple[_Passage, Hit]], query: Query) -> list[Hit]:
    """What may have replaced a hit goes before it, so that no limit or budget shows the earlier words alone."""
    found: dict[str, Hit] = {}
    for passage, hit in chosen:
        for each in (*(replace(later, score=hit.score) for later in passage.candidate.later), hit):
            found.setdefault(each.reference, each)
    return list(found.values())[: query.limit]


def _scored(candidate: Candidate, rarity: dict[str, float], question: Question) -> Iterator[_Passage]:
    text, standing = candidate.hit.text, candidate.standing
    spans = passages.split(text) if candidate.hit.kind == "event" else [(0, len(text))]
    whole = sum(rarity.values()) or 1
    for start, stop in spans:
        words = terms(part := text[start:stop])
        distinct, match = set(words), standing.match
        shared = [word for word in rarity if word in distinct]
        if len(spans) > 1:
            own = sum(rarity[word] * bm25.saturated(words.count(word), len(words) / USUAL_TERMS) for word in shared)
            match = (own + TURN * match) / (1 + TURN)
        match += PHRASE * sum(min(rarity[a], rarity[b]) for a, b in question.pairs.intersection(pairwise(words)))
        match *= 1 + COVERAGE * (sum(map(rarity.__getitem__, shared)) / whole) ** 2
        score = (match + standing.around + candidate.similar.get(start, 0)) * standing.weight
        if len(spans) > 1 and not shared:
            score *= UNMATCHED
        if standing.document.voice == Voice.USER and _TASTE.search(part):
            score *= TASTE
        if any(name in part.lower() for name in question.names):
            score *= EXACT_NAME
        if not any(low < stop and start < high for low, high in candidate.ended):
            yield _Passage(candidate, (start, stop), distinct, score, False)
            continue
        for span, has_ended in passages.apart(text, (start, stop), candidate.ended):  # The rest may still hold.
            own_words = set(terms(text[slice(*span)]))
            unmatched = UNMATCHED if shared and own_words.isdisjoint(shared) else 1
            yield _Passage(candidate, span, own_words, score * unmatched * (ENDED if has_ended else 1), has_ended)


def _put_newest_first(scored: list[_Passage], question: Question) -> None:
    """Of several statements that each match the whole question, the latest most likely holds."""
    close = takewhile(lambda each: each.score >= RIVAL * scored[0].score, scored)
    places = [place for place, each in enumerate(close) if _states_all(each, question)]
    newest = sorted((scored[place] for place in places), key=lambda each: each.candidate.hit.at, reverse=True)
    rivals = [replace(each, score=scored[place].score) for place, each in zip(places, newest, strict=True)]
    for place, each in zip(places, rivals, strict=True):
        scored[place] = each


def _states_all(passage: _Passage, question: Question) -> bool:
    text = passage.candidate.hit.text[slice(*passage.span)].rstrip().lower()
    if passage.ended or passage.candidate.standing.document.voice in index.UNSPOKEN or text.endswith(("?", "？")):
        return False
    return passage.words.issuperset(question.words) and all(name in text for name in question.names)


def _varied(scored: list[_Passage], across_kinds: bool) -> Iterator[_Passage]:
    """The best, then the best given those before, and so on. Repeats are left out."""
    waiting = [(-each.score, place) for place, each in enumerate(scored)]
    chosen, turns = list[_Passage](), Counter[int]()
    while waiting:
        promised, place = heapq.heappop(waiting)
        passage = scored[place]
        document = passage.candidate.standing.document
        score = passage.score * SAME_TURN ** turns[document.id]
        if score < -promised:
            heapq.heappush(waiting, (-score, place))
            continue
        kind = passage.candidate.hit.kind
        others = (each for each in chosen if across_kinds or each.candidate.hit.kind == kind)
        if not any(_repeats(passage.words, each.words) for each in others):
            chosen.append(passage)
            turns[document.id] += 1
            yield replace(passage, score=score)


def _repeats(words: set[str], earlier: set[str]) -> bool:
    """Another number makes another statement, however alike the rest is."""
    shared = len(words & earlier)
    if shared < REPEAT * (len(words) + len(earlier) - shared):
        return False
    return all(word.isalpha() for word in words - earlier)


def _widened(passage: _Passage) -> Hit:
    """With the passages around it, since a caller who is given one hit for an event expects more than a sentence."""
    text = passage.candidate.hit.text
    spans = passages.split(text) if passage.candidate.hit.kind == "event" and not passage.candidate.ended else []
    start, stop = passage.span
    for low, high in sorted(spans, key=lambda span: abs(span[0] - passage.span[1])):
        if (low == stop or high == start) and max(high, stop) - min(low, start) <= _JOINED_CHARACTERS:
            start, stop = min(low, start), max(high, stop)
    hit = replace(passage, span=(start, stop)).hit()
    return replace(hit, text=f"[part of event {hit.sources[0].id}] {hit.text}") if hit.part else hit
