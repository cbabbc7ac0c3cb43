"""The summaries projection: it cuts sessions into chunks, and keeps the tree above them up to date."""

import zlib
from datetime import timedelta

import msgspec
from msgspec import Struct

from memfold.engine import codec, times
from memfold.engine.events import END, RETRY, SCOPE_SESSION, Event, Source
from memfold.engine.fold.projection import TIMER, Fold, Job, Outcome, Projection, Reader, Work
from memfold.engine.times import DAY, HOUR, SECOND
from memfold.projections.facts.projection import FOUND
from memfold.projections.summaries import lines, summariser, tree
from memfold.projections.summaries.lines import Line
from memfold.projections.summaries.summariser import ChunkJob, RollupJob, Summarised
from memfold.projections.summaries.tree import Node, Span
from memfold.projections.work_state import projection as work_state
from memfold.projections.work_state.notes import Note

SUMMARISED = "memfold.summarised"
"""Emitted with a chunk's node and expiry whenever its lines change."""
SESSION_SUMMARISED = "memfold.session_summarised"
"""Emitted with a session's name and the summary that the model gave it."""

_NOTES_A_SECTION = 12
_WORTH_A_LINE = 0.2
_REMAKE_EVERY = 6
_REMAKE_FROM = 24
_SETTLED_AFTER = {"day": HOUR, "week": 6 * HOUR, "project": 6 * HOUR}


class Open(Struct, array_like=True):
    """A chunk that is still growing. Its day runs from `dawn` to `dusk`."""

    span: Span
    dawn: int
    dusk: int
    logged: int = 0
    tokens: int = 0
    notes: dict[str, dict[str, Note]] = {}


class Track(Struct, array_like=True):
    """A session's chunks. The model takes those in `queue` one at a time, each with the summary of those before."""

    open: Open | None = None
    queue: list[int] = []
    before: list[Line] = []
    latest: int = -times.NEVER
    answered: int = 0


class Summaries(Projection):
    name = "summaries"
    schema = f"""{tree.SCHEMA};
        CREATE TABLE open_chunks (
            scope_id INTEGER, session TEXT, day TEXT, seq INTEGER, PRIMARY KEY (scope_id, session)) WITHOUT ROWID
    """

    def apply(self, fold: Fold, event: Event) -> None:
        if event.kind == TIMER:
            self._on_timer(fold, *event.data.partition(":")[::2])
        elif isinstance(event.data, Outcome):
            self._on_outcome(fold, event.data)
        elif event.kind == RETRY:
            self._retry(fold)
        elif event.kind == END:
            self._close(fold, self._track(fold, event.session))
        elif event.session != SCOPE_SESSION and event.message.role not in ("", "system"):
            self._add(fold, event)

    def prepare(self, fold: Fold, job: Job, read: Reader) -> Work:
        return summariser.prepare(fold, codec.thaw(job.payload, ChunkJob | RollupJob), read)  # type: ignore[arg-type]

    def _track(self, fold: Fold, session: str) -> Track:
        return fold.state(self.name, session, Track)

    def _add(self, fold: Fold, event: Event) -> None:
        track, policy = self._track(fold, event.session), fold.policy
        chunk, weight = track.open, summariser.weight(event, policy.chunk_tokens)
        if chunk and (
            not chunk.dawn <= event.time < chunk.dusk
            or (not event.postdated and event.time - chunk.span.last_time >= policy.chunk_idle * SECOND)
            or chunk.tokens + weight > policy.chunk_tokens * 1.25
        ):
            self._close(fold, track)
        chunk = track.open = track.open or self._start(fold, event)
        span = chunk.span
        span.stop = event.position + 1
        span.last_time = max(span.last_time, work_state.progress_of(fold, event.session).state.time_of(event))
        span.check = zlib.crc32(f"{event.id} {event.size}".encode(), span.check)
        chunk.logged, chunk.tokens = fold.now, chunk.tokens + weight
        if event.message.role == "user":
            chunk.notes.pop("questions", None)
        for note in work_state.notes_of(fold):
            kept = chunk.notes.setdefault(note.section, {})
            kept[note.key or note.text] = note
            if len(kept) > _NOTES_A_SECTION:
                del kept[min(kept, key=lambda key: kept[key].weight)]
        if chunk.tokens >= policy.chunk_tokens:
            self._close(fold, track)

    def _start(self, fold: Fold, event: Event) -> Open:
        day = times.local_day(event.time, fold.policy.timezone)
        dawn, dusk = (times.dawn(day + timedelta(n), fold.policy.timezone) for n in (0, 1))
        row = (fold.scope_id, event.session, day.isoformat(), fold.seq)
        fold.db.run("REPLACE INTO open_chunks VALUES (?, ?, ?, ?)", row)
        fold.set_timer(f"idle:{event.session}", fold.now + int(fold.policy.chunk_idle * SECOND))
        return Open(Span(event.session, event.position, event.position, day.isoformat(), -times.NEVER), dawn, dusk)

    def _close(self, fold: Fold, track: Track) -> None:
        if not (chunk := track.open):
            return
        track.open, span = None, chunk.span
        fold.db.run("DELETE FROM open_chunks WHERE scope_id = ? AND session = ?", (fold.scope_id, span.session))
        fold.cancel_timer(f"idle:{span.session}")
        node = Node("chunk", span.key, span.day, lines=extract(fold, chunk), span=span)
        session = tree.load(fold, "session", span.session) or Node("session", span.session)
        if fold.policy.model:
            node.status = session.status = "pending"
            if not track.queue:
                track.before = session.lines
            track.queue.append(span.start)
        tree.absorb(fold, session, span.key, node.lines)
        self._save(fold, session)
        self._changed(fold, node)
        if len(track.queue) == 1 and fold.policy.model:
            self._ask_next(fold, span.session, track)

    def _save(self, fold: Fold, node: Node) -> int:
        expires = tree.save(fold, node)
        if not fold.has_timer("expire"):
            fold.set_timer("expire", fold.now + DAY)
        return expires

    def _changed(self, fold: Fold, node: Node) -> None:
        """Save a node and update its ancestors."""
        expires = self._save(fold, node)
        fold.touched.add(SCOPE_SESSION)
        if node.level == "chunk":
            fold.emit(SUMMARISED, (node, expires))
        if level := tree.ABOVE.get(node.level):
            parent = tree.load(fold, level, node.parent) or self._revive(fold, level, node.parent)
            tree.absorb(fold, parent, node.key, node.lines)
            fold.withdraw(parent.job)
            parent.status, parent.job = "extractive", ""
            if lines.size(parent.pool) > tree.ceiling(fold, level):
                fold.set_timer(f"{level}:{parent.key}", fold.now + _SETTLED_AFTER[level])
            self._changed(fold, parent)

    def _revive(self, fold: Fold, level: str, key: str) -> Node:
        """A day that has expired is made again from its chunks, or a late event would wipe it from its week."""
        node = tree.blank(level, key)
        sql = "SELECT data FROM summaries WHERE scope_id = ? AND parent = ? ORDER BY key"
        for (stored,) in fold.db.run(sql, (fold.scope_id, key)).fetchall():
            child = codec.thaw(stored, Node)
            tree.absorb(fold, node, child.key, child.lines)
        return node

    def _ask_next(self, fold: Fold, session: str, track: Track) -> None:
        while track.queue:
            node = tree.load(fold, "chunk", f"{session}#{track.queue[0]}")
            if node and node.span and fold.policy.model:
                before = [line for line in track.before if line.origin != node.key]
                if track.answered % _REMAKE_EVERY == _REMAKE_EVERY - 1:
                    before = self._remade(fold, node.span, before)
                fold.request(summariser.chunk_job(fold, node.span, before, node.lines), awaited=True)
                return
            if node:
                node.status, node.reason = "degraded", "no model was set"
                self._save(fold, node)
            del track.queue[0]
        track.before = []

    def _remade(self, fold: Fold, span: Span, before: list[Line]) -> list[Line]:
        """The session so far from its chunks' own summaries, so that the errors of rewriting do not pile up."""
        sql = "SELECT data FROM summaries WHERE scope_id = ? AND level = 'chunk' AND key BETWEEN ? AND ?"
        found = (
            codec.thaw(row[0], Node)
            for row in fold.db.run(sql, (fold.scope_id, f"{span.session}#", f"{span.session}#:"))
        )
        earlier = [n for n in found if n.span and n.span.session == span.session and n.span.start < span.start]
        earlier.sort(key=lambda node: node.span.start if node.span else 0)
        recent = earlier[-_REMAKE_FROM:]
        since = min((line.time for node in recent for line in node.lines), default=0)
        # Only the session summary knows which goals and constraints have ended, so those come from it.
        kept = [line for line in before if line.section in lines.STANDING or line.time < since]
        fresh = [line for node in recent for line in node.lines if line.section not in lines.STANDING]
        return lines.select(kept + fresh, 2 * tree.ceiling(fold, "session"), standing=True)

    def _on_outcome(self, fold: Fold, outcome: Outcome) -> None:
        job: ChunkJob | RollupJob = codec.thaw(outcome.job.payload, ChunkJob | RollupJob)  # type: ignore[arg-type]
        answer = msgspec.convert(outcome.answer, Summarised | None)
        node = tree.load(fold, *(("chunk", job.span.key) if isinstance(job, ChunkJob) else (job.level, job.key)))
        if node:
            node.status, node.reason, node.job = "model" if answer else "degraded", outcome.reason, ""
            node.lines = answer.lines if answer else node.lines
            self._changed(fold, node)
        if isinstance(job, ChunkJob):
            if answer:
                fold.emit(FOUND, answer.facts)
            self._advance_session(fold, job.span, node.lines if node else [], answer)

    def _advance_session(self, fold: Fold, span: Span, found: list[Line], answer: Summarised | None) -> None:
        track = self._track(fold, span.session)
        session = Node("session", span.session, status="model" if answer else "degraded", lines=track.before)
        if answer and span.last_time >= track.latest:
            session.lines, track.answered = answer.session, track.answered + 1
        else:  # An older chunk adds to the summary, and never replaces what came after it.
            tree.absorb(fold, session, span.key, found)
        track.before, track.latest = session.lines, max(track.latest, span.last_time)
        del track.queue[:1]
        for start in track.queue[-_REMAKE_FROM:]:
            if waiting := tree.load(fold, "chunk", f"{span.session}#{start}"):
                tree.absorb(fold, session, waiting.key, waiting.lines)
                session.status = "pending"
        self._save(fold, session)
        if answer:
            fold.emit(SESSION_SUMMARISED, (span.session, track.before))
        self._ask_next(fold, span.session, track)

    def _condense(self, fold: Fold, node: Node | None) -> None:
        if node and node.pool and fold.policy.model:
            node.status, node.job = "pending", fold.request(summariser.rollup_job(fold, node), awaited=False)
            self._save(fold, node)

    def _retry(self, fold: Fold) -> None:
        sql = (
            "SELECT data FROM summaries WHERE scope_id = ? AND status = 'degraded' AND level != 'session' ORDER BY key"
        )
        nodes = [codec.thaw(stored, Node) for (stored,) in fold.db.run(sql, (fold.scope_id,))]
        for node in sorted(nodes, key=lambda node: node.span.start if node.span else 0) if fold.policy.model else ():
            if not node.span:
                self._condense(fold, node)
                continue
            node.status, name = "pending", node.span.session
            self._save(fold, node)
            track = self._track(fold, name)
            track.queue.append(node.span.start)
            if len(track.queue) == 1:
                track.before = (tree.load(fold, "session", name) or Node("", "")).lines
                self._ask_next(fold, name, track)

    def _on_timer(self, fold: Fold, kind: str, key: str) -> None:
        if kind == "idle":
            track = self._track(fold, key)
            if track.open and (due := track.open.logged + int(fold.policy.chunk_idle * SECOND)) > fold.now:
                fold.set_timer(f"idle:{key}", due)
            else:
                self._close(fold, track)
        elif kind == "expire":
            fold.db.run("DELETE FROM summaries WHERE scope_id = ? AND expires <= ?", (fold.scope_id, fold.now))
            soonest = fold.db.value("SELECT min(expires) FROM summaries WHERE scope_id = ?", fold.scope_id)
            if soonest and soonest < times.NEVER:
                fold.set_timer("expire", max(min(soonest, fold.now + 7 * DAY), fold.now + HOUR))
        else:
            self._condense(fold, tree.load(fold, kind, key))


def extract(fold: Fold, chunk: Open) -> list[Line]:
    """A chunk's summary with no model: its notes, and what its session still has to do."""
    span, state = chunk.span, work_state.progress_of(fold, chunk.span.session).state
    unresolved = {note.key for note in state.notes.get("failures", ())}
    found = []
    for note in (note for kept in chunk.notes.values() for note in kept.values()):
        mended = note.section == "failures" and note.key and note.key not in unresolved
        at = span.last_time if note.section == "questions" else note.time
        sources = [Source(span.session, id) for id in (note.event, note.request) if id]
        if mended or note.weight < _WORTH_A_LINE:  # The work state needs these, and a report does not.
            continue
        found.append(lines.line(note.section, note.text, sources, at, span.day, note.weight))
    if state.todos_time <= span.last_time:  # Otherwise they belong to a later chunk.
        for rank, todo in enumerate(state.todos[:8]):
            source = Source(span.session, todo.event)
            found.append(lines.line("todos", todo.text, [source], span.last_time, span.day, 0.8 - rank / 100))
    return lines.select(found, tree.ceiling(fold, "chunk"), standing=True)


def open_chunk(fold: Fold, session: str) -> Open | None:
    track = fold.peek(Summaries.name, session, Track)
    return track.open if track else None
