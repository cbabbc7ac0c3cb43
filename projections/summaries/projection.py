"""The summaries projection: it cuts sessions into chunks, and keeps the tree above them up to date.

Its rows do not depend on when a timer fired or an answer came, so one session can be folded again by itself.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
from msgspec import Struct

from memfold.engine import codec
from memfold.engine.archive.interface import Removal
from memfold.engine.events import END, OUTCOME, RETAINED, SCOPE_SESSION, Event
from memfold.engine.fold.projection import TIMER, Fold, Job, Projection, Stretch, Work, job_key
from memfold.projections.facts import repeats
from memfold.projections.facts.answers import ANSWERED, Answered
from memfold.projections.line import Line
from memfold.projections.reading.statement import REMEMBER
from memfold.projections.settings import tuning
from memfold.projections.summaries import batches, chunks, jobs, lines, rollups, summariser, tree
from memfold.projections.summaries import status as line_status
from memfold.projections.summaries.chunks import Open
from memfold.projections.summaries.jobs import BatchJob, ChunkJob, KeptChunk, RollupJob, Summarised
from memfold.projections.summaries.tree import OF_SESSION, Node, Story
from memfold.projections.work_state.projection import NOTED, Noted

RETRY = "memfold.retry"
"""Logged when outcomes have been deleted from the archive, so that they are looked for again."""
SUMMARISED = "memfold.summarised"
"""Emitted with a chunk's node and expiry whenever its lines change. One that is gone has none."""

_PENDING_SHOWN = 24
"""A session's summary takes in this many of the chunks that wait for the model."""


class Track(Struct, array_like=True):
    """A session's open chunk, which ends at `stop` if that was recorded; its `next` position; and its model `job`."""

    open: Open | None = None
    stop: int | None = None
    next: int = 0
    job: str = ""


class _Changes(Struct):
    """What `flush` has to bring up to date."""

    tracks: dict[str, Track] = {}
    sessions: set[str] = set()
    periods: set[tuple[str, str]] = set()
    batches: set[int] = set()


class Summaries(Projection):
    name = "summaries"
    version = 11
    schema = f"""{tree.SCHEMA};
        CREATE TABLE open_chunks (
            scope_id INTEGER, session TEXT, day TEXT, seq INTEGER, PRIMARY KEY (scope_id, session)) WITHOUT ROWID;
        CREATE INDEX open_chunks_by_seq ON open_chunks (scope_id, seq);
        CREATE TABLE idle_chunks (scope_id INTEGER, session TEXT, data BLOB, UNIQUE (scope_id, session))
    """

    def apply(self, fold: Fold, event: Event) -> None:
        if event.kind == NOTED:
            self._follow(fold, event.data)
        elif event.session != SCOPE_SESSION:
            return
        elif event.kind == REMEMBER and fold.policy_at(event.seq).model:
            _changes(fold).batches.add(repeats.batch_of(event.logged))
        elif event.kind == TIMER and event.data != batches.TIMER:
            kind, _, key = event.data.partition(":")
            self._rest(fold, key) if kind == "idle" else _changes(fold).periods.add((kind, key))
        elif event.kind == OUTCOME:
            job: ChunkJob | RollupJob | BatchJob = event.data.job.open(ChunkJob | RollupJob | BatchJob)
            if isinstance(job, ChunkJob):
                _changes(fold).sessions.add(job.session)
            elif isinstance(job, BatchJob):
                _changes(fold).batches.add(job.batch)
            else:
                _changes(fold).periods.add((job.level, job.key))
        elif event.kind == RETRY:
            self._retry(fold)

    def _track(self, fold: Fold, session: str) -> Track:
        track = _changes(fold).tracks[session] = fold.state(self.name, session, Track)
        return track

    def _follow(self, fold: Fold, noted: Noted) -> None:
        event, policy = noted.event, fold.policy
        track = self._track(fold, event.session)
        if event.position < track.next:  # The work state is folded again from further back than this.
            return
        track.next = event.position + 1
        if chunks.belongs(event):
            chunk = self._chunk_for(fold, track, event)
            chunk.add(noted, policy)
            if track.stop is None and chunk.tokens >= tuning(policy).chunk_tokens:
                self._close(fold, track)
        elif event.kind in (END, RETAINED):
            self._close(fold, track)
            self._take_idle(fold, event.session)
            if event.kind == RETAINED and (kept := fold.kept(event, KeptChunk)):
                self._restore(fold, kept)
        if track.stop is not None and track.next >= track.stop:
            self._close(fold, track)

    def _chunk_for(self, fold: Fold, track: Track, event: Event) -> Open:
        if not track.open and (idle := self._take_idle(fold, event.session)):
            stop = fold.boundary(event.session, idle.span.start, idle.rule)
            if event.position < stop if stop else not idle.ends_before(event, fold.policy):
                self._delete(fold, event.session, idle.span.start)  # The event was logged before the chunk fell idle.
                track.open, track.stop = idle, stop
        elif track.open and track.stop is None and track.open.ends_before(event, fold.policy):
            self._close(fold, track)
        if not track.open:
            track.open = chunks.start(fold, event)
            track.stop = fold.boundary(event.session, event.position, track.open.rule)
        return track.open

    def _rest(self, fold: Fold, session: str) -> None:
        if chunk := (track := self._track(fold, session)).open:
            fold.db.run("REPLACE INTO idle_chunks VALUES (?, ?, ?)", (fold.scope_id, session, codec.freeze(chunk)))
            self._close(fold, track)

    def _take_idle(self, fold: Fold, session: str) -> Open | None:
        sql = "DELETE FROM idle_chunks WHERE scope_id = ? AND session = ? RETURNING data"
        found = fold.db.run(sql, (fold.scope_id, session)).fetchall()
        return codec.thaw(found[0][0], Open) if found else None

    def _close(self, fold: Fold, track: Track) -> None:
        chunk, track.open, track.stop = track.open, None, None
        if chunk:
            policy, span = fold.policy_at(chunk.seq), chunk.span
            node = Node("chunk", span.key, span.day, "pending" if policy.model else "extractive", span=span)
            node.lines, node.logged, node.seq = chunk.extract(policy), chunk.logged, chunk.seq
            self._take_outcome(fold, node)
            self._save_chunk(fold, node)

    def _take_outcome(self, fold: Fold, node: Node) -> Summarised | None:
        """A chunk has its own lines and facts even while an earlier one waits for the model. Only the story waits."""
        assert node.span
        if node.kept or not (policy := fold.policy_at(node.seq)).model:
            return None
        if not (outcome := fold.recorded(jobs.of_chunk(policy, node.span))):
            node.status, node.reason, node.answered_at = "pending", "", 0
            return None
        if (answer := msgspec.convert(outcome.answer, Summarised | None)) and node.status != "model":
            node.lines = lines.logged_at(answer.lines, node.logged)
            fold.emit(
                ANSWERED, Answered(node.span.session, node.span.start, node.span.stop, answer.facts, answer.repeats)
            )
        node.status, node.reason, node.answered_at = "model" if answer else "degraded", outcome.reason, outcome.seq
        return answer

    def _restore(self, fold: Fold, kept: KeptChunk) -> None:
        node = Node("chunk", kept.span.key, kept.span.day, kept.status, span=kept.span, kept=True, story=kept.story)
        node.lines, node.logged, node.seq = lines.logged_at(kept.lines, fold.now), fold.now, fold.seq
        self._save_chunk(fold, node)

    def _save_chunk(self, fold: Fold, node: Node, story: Story | None = None) -> None:
        assert node.span
        node.mark = tree.chunk_mark(node.span, by_model=node.status == "model")
        tree.save(fold, node, story)
        _changes(fold).sessions.add(node.span.session)
        _changes(fold).periods.add(("day", node.parent))
        fold.emit(SUMMARISED, (node, tree.expiry(fold, node)))

    def _delete(self, fold: Fold, session: str, start: int) -> None:
        """The session's chunks from that position on."""
        for node in tree.nodes(fold, f"{OF_SESSION} AND start >= ?", session, start):
            assert node.span
            tree.delete(fold, "chunk", node.key)
            _changes(fold).sessions.add(session)
            _changes(fold).periods.add(("day", node.parent))
            fold.emit(SUMMARISED, (msgspec.structs.replace(node, lines=[]), 0))
            fold.emit(ANSWERED, Answered(session, node.span.start, node.span.stop, None))

    def _retry(self, fold: Fold) -> None:
        for node in tree.nodes(fold, "scope_id = ? AND status IN ('degraded', 'model') AND level != 'session'"):
            if not node.span:
                _changes(fold).periods.add((node.level, node.key))
            elif node.status == "degraded" and not node.kept:
                sql = f"UPDATE summaries SET story = NULL WHERE {OF_SESSION} AND start >= ?"
                fold.db.run(sql, (fold.scope_id, node.span.session, node.span.start))
                self._take_outcome(fold, node)
                self._save_chunk(fold, node)

    def flush(self, fold: Fold) -> None:
        changes = _changes(fold)
        for session in sorted(changes.sessions):
            self._settle(fold, session)
        for session, track in changes.tracks.items():
            self._note_open(fold, session, track.open)
        for batch in sorted(changes.batches):
            batches.take_outcome(fold, batch)
        for level in ("day", "week"):
            for key in sorted(key for each, key in changes.periods if each == level):
                rollups.update(fold, level, key)
                changes.periods.add((tree.ABOVE.get(level, ""), tree.parent_of(level, key)))
                fold.touched.add(SCOPE_SESSION)

    def after_flush(self, fold: Fold) -> None:
        """The project depends on which facts have ended, and a change of the facts touches the scope's session."""
        changed = ("project", "project") in _changes(fold).periods
        fold.cache.clear()
        batches.request_next(fold)
        if changed or (SCOPE_SESSION in fold.touched and rollups.awaits_endings(fold)):
            rollups.update(fold, "project", "project")
            fold.touched.add(SCOPE_SESSION)

    def _note_open(self, fold: Fold, session: str, chunk: Open | None) -> None:
        if chunk:
            fold.db.run(
                "REPLACE INTO open_chunks VALUES (?, ?, ?, ?)", (fold.scope_id, session, chunk.span.day, chunk.seq)
            )
            fold.set_timer(f"idle:{session}", chunk.idle_at(fold.policy_at(chunk.seq)))
        else:
            fold.db.run("DELETE FROM open_chunks WHERE scope_id = ? AND session = ?", (fold.scope_id, session))
            fold.cancel_timer(f"idle:{session}")

    def _settle(self, fold: Fold, session: str) -> None:
        """Carry the session's story through its chunks in turn, up to the first that waits for the model."""
        track, waiting = fold.peek(self.name, session, Track), f"{OF_SESSION} AND story IS NULL ORDER BY start"
        job, story = None, None
        while not job and (found := tree.nodes(fold, f"{waiting} LIMIT 1", session)):
            (node,) = found
            assert node.span
            job, story = self._settle_chunk(fold, node, story or tree.story_before(fold, session, node.span.start))
        if track and track.job != (key := job_key(self.name, job) if job else ""):
            fold.withdraw(track.job)
            self._track(fold, session).job = key
        if job:
            fold.request(job)
        if not (last := tree.nodes(fold, f"{OF_SESSION} ORDER BY start DESC LIMIT 1", session)):
            return tree.delete(fold, "session", session)
        story = story or tree.story_before(fold, session)
        for node in reversed(tree.nodes(fold, f"{waiting} DESC LIMIT {_PENDING_SHOWN}", session)):
            story = story.with_lines(node.key, node.lines, fold.policy_at(node.seq))
        status = "pending" if job else story.status
        tree.save(fold, Node("session", session, "", status, story.lines, logged=last[0].logged, seq=last[0].seq))

    def _settle_chunk(self, fold: Fold, node: Node, before: Story) -> tuple[ChunkJob | None, Story]:
        """Returns the job that it waits for, and the story so far."""
        assert node.span
        policy, span, status = fold.policy_at(node.seq), node.span, node.status
        answer = self._take_outcome(fold, node)
        if node.status == "pending":
            if status != "pending":
                self._save_chunk(fold, node)
            return jobs.of_chunk(policy, span), before
        if answer:
            fold.touched.add(span.session)
        if answer and span.last_time >= before.latest:
            story = Story(answer.session, answered=before.answered + 1)
        else:  # An older chunk adds to the story, and never replaces what came after it.
            story = node.story or before.with_lines(node.key, node.lines, policy)
        story = Story(story.lines, node.status, max(before.latest, span.last_time), story.answered)
        self._save_chunk(fold, node, story) if node.status != status else tree.save(fold, node, story)
        return None, story

    def prepare(self, fold: Fold, job: Job) -> Work:
        return summariser.prepare(fold, job.open(ChunkJob | RollupJob | BatchJob))  # type: ignore[arg-type]

    def on_removal(self, fold: Fold, removal: Removal) -> int | None:
        if not (session := removal.session):
            return None
        track = self._track(fold, session)
        # The chunk before the removed event may have ended because of it.
        sql = f"SELECT max(start) FROM summaries WHERE {OF_SESSION} AND start < ?"
        start: int = fold.db.value(sql, fold.scope_id, session, removal.start) or 0
        if track.open and track.open.span.start < removal.start:
            start = track.open.span.start
        self._delete(fold, session, start)
        self._take_idle(fold, session)
        track.open, track.stop, track.next = None, None, start
        if removal.positions is None:
            fold.withdraw(track.job)
            fold.drop(self.name, session)
        return start

    def to_keep(self, fold: Fold, stretch: Stretch) -> KeptChunk | None:
        found = tree.nodes(
            fold, f"{OF_SESSION} AND start < ? ORDER BY start DESC LIMIT 1", stretch.session, stretch.stop
        )
        if not found or not (span := (node := found[0]).span) or span.stop != stretch.stop:
            return None
        kept = line_status.unforgotten(fold, node.lines)
        if tree.expiry(fold, node) <= fold.now:  # The project does not expire, so what it says stays.
            project = tree.load(fold, "project", "project") or Node("", "")
            cited = {source for line in project.lines for source in line.sources}
            in_project = [line for line in kept if not cited.isdisjoint(line.sources)]
            if not (kept := line_status.holding(fold, in_project)):
                return None
            if kept != in_project:  # What the model made of those lines is made again.
                span = msgspec.structs.replace(span, check=span.check + 1)
        told = stretch.last and tree.load(fold, "session", span.session, fold.now)
        story = tree.story_before(fold, span.session, span.stop) if told else None
        if story:
            story.lines = line_status.unforgotten(fold, story.lines)
        return KeptChunk(span, kept, node.status, story)

    def to_compare(self, fold: Fold) -> Mapping[str, Iterable[Any]]:
        return {"idle_chunks": ()}  # A recorded boundary ends a chunk before it can fall idle.


def _changes(fold: Fold) -> _Changes:
    changes: _Changes | None = fold.cache.get(_Changes)
    return changes or fold.cache.setdefault(_Changes, _Changes())


def open_chunk(fold: Fold, session: str) -> Open | None:
    track = fold.peek(Summaries.name, session, Track)
    return track.open if track else None


def told_by_model(fold: Fold, session: str, upto: int) -> list[Line]:
    """The session's summary as of the model's last answer that was recorded before that seq."""
    sql = f"SELECT data, story FROM summaries WHERE {OF_SESSION} AND status = 'model' AND story IS NOT NULL"
    for node, story in fold.db.run(f"{sql} ORDER BY start DESC", (fold.scope_id, session)):
        if codec.thaw(node, Node).answered_at < upto:
            return codec.thaw(story, Story).lines
    return []
