"""Reading the answers of format 1, and giving each chunk its own, or its failure."""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator

from msgspec import Struct, structs

from memfold.engine import codec
from memfold.engine.archive.interface import Archive, Item
from memfold.engine.events import OUTCOME, Source
from memfold.engine.fold.projection import Boundary, job_key
from memfold.migrations.format_1.cutting import OWNER, Chunk, History
from memfold.projections.summaries import jobs
from memfold.projections.summaries.jobs import Summarised


class Answer(Struct):
    """`cited` has the sessions and positions of the events that it cites."""

    item: Item
    content: Summarised
    cited: set[tuple[str, int]]

    @property
    def of_chunk(self) -> bool:
        return bool(self.content.session or self.content.facts)

    @property
    def newest(self) -> tuple[str, int]:
        """The last event that it cites. A chunk's answer cites one session, up to the chunk's end."""
        return max(self.cited)


def load(archive: Archive, scope_id: int) -> list[Answer]:
    """In the order of their recording. Not one that cites nothing, or that was shown an event which is now erased."""
    found = []
    for item in archive.items("answers", scope_id):
        content = codec.thaw(item.data, Summarised)
        cited = {source for line in content.lines + content.session for source in line.sources}
        cited |= {statement.source for statement in content.facts}
        shown = cited.union(codec.thaw(item.sources, list[Source]) if item.sources else ())
        positions = archive.positions(scope_id, shown)
        if cited and len(positions) == len(shown):
            found.append(Answer(item, content, {(source.session, positions[source]) for source in cited}))
    return found


def without_retracted(answers: list[Answer], history: History) -> list[Answer]:
    return [answer for answer in answers if answer.cited.isdisjoint(history.retracted)]


def carry_over(archive: Archive, scope_id: int, history: History, answers: list[Answer]) -> None:
    """It also notes in each chunk of `history` what became of it."""
    chunks = [chunk for chunk in history.chunks if not chunk.kept]
    archive.put("boundaries", scope_id, [_boundary(chunk) for chunk in chunks])
    asked = [chunk for chunk in chunks if history.policy_at(chunk.seq).model]
    for chunk, answer in _answered(asked, answers, history):
        chunk.lines, chunk.by_model, chunk.outcome = answer.content.lines, True, answer.item.key
        archive.put("answers", scope_id, [_placed(answer.item, chunk, history)])
    for chunk, failure in _failed([chunk for chunk in asked if not chunk.by_model], history):
        chunk.outcome = failure.key
        archive.put("failures", scope_id, [_placed(failure, chunk, history)])


def _boundary(chunk: Chunk) -> Item:
    span = chunk.span
    key = Boundary(span.session, span.start, span.stop, chunk.rule).key
    return Item(key, str(span.stop).encode(), span.session, span.start)


def _placed(item: Item, chunk: Chunk, history: History) -> Item:
    key = job_key(OWNER, jobs.of_chunk(history.policy_at(chunk.seq), chunk.span))
    return structs.replace(item, key=key, session=chunk.span.session, position=chunk.span.start, owner=OWNER)


def _answered(chunks: list[Chunk], answers: list[Answer], history: History) -> Iterator[tuple[Chunk, Answer]]:
    """A pop, or a rebuild under other settings, leaves a chunk with several answers."""
    by_session: dict[str, list[Answer]] = defaultdict(list)
    for answer in sorted((each for each in answers if each.of_chunk), key=lambda each: each.newest):
        by_session[answer.newest[0]].append(answer)
    for chunk in chunks:
        span, own = chunk.span, by_session[chunk.span.session]
        first, stop = (bisect_right(own, at - 1, key=lambda each: each.newest[1]) for at in (span.start, span.stop))
        found = sorted((each for each in own[first:stop] if each.item.seq >= chunk.seq), key=lambda each: each.item.seq)
        settled = max(chunk.closed[0], history.popped.get(span.session, 0), history.rebased)
        if found:
            yield chunk, next((each for each in found if each.item.seq >= settled), found[-1])


def _failed(unanswered: list[Chunk], history: History) -> Iterator[tuple[Chunk, Item]]:
    """Each job that failed for good was that of the chunk which had waited longest, if any waited."""
    waiting, outcomes = deque(unanswered), [step for step in history.steps if step.kind == OUTCOME]
    counted = {outcome.data["key"] for outcome in outcomes if not outcome.data["reason"]}
    for outcome in outcomes:
        key, reason = outcome.data["key"], outcome.data["reason"]
        if key not in counted and waiting and waiting[0].closed[0] < outcome.seq:
            yield waiting.popleft(), Item(key, reason.encode(), seq=outcome.seq - 1, sources=codec.freeze([]))
        counted.add(key)
