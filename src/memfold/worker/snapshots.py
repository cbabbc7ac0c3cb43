"""Erasing from a snapshot. It cannot be derived again, so all that the events may have touched is cut out."""

import json
from collections.abc import Callable, Collection
from contextlib import closing

from memfold.engine import codec
from memfold.engine.archive import erasure
from memfold.engine.events import SCOPE_SESSION, Source
from memfold.engine.fold import snapshot
from memfold.engine.fold.projection import Fold
from memfold.engine.fold.shard import Shard
from memfold.engine.fold.view import Scratch
from memfold.engine.identifiers import identifiers
from memfold.engine.times import DAY
from memfold.projections.context.digests import Fronts
from memfold.projections.facts import projection as facts
from memfold.projections.search import index
from memfold.projections.search import projection as search
from memfold.projections.summaries import tree
from memfold.projections.summaries.lines import Line
from memfold.projections.summaries.projection import Summaries, Track
from memfold.projections.summaries.tree import Node
from memfold.projections.text.terms import terms
from memfold.projections.work_state.projection import Progress, WorkStates
from memfold.projections.work_state.state import WorkState
from memfold.projections.work_state.timeline import Base

_A_WEEK = 8 * DAY


def purge(
    shard: Shard, scope_id: int, session: str, ids: Collection[str] | None, likeness: str = "", *, stays: bool = False
) -> None:
    """Call it in the transaction that erases these events, before they go. `likeness` names a fact that goes too.

    Whichever of a session's events is erased, all that the snapshot has from that session goes.
    The session `stays` if its events are only taken back.
    """
    archive = shard.archive
    if not (horizon := archive.horizon(scope_id)):
        return
    positions = [0] if ids is None else [archive.position(scope_id, Source(session, id)) for id in ids]
    seqs = [r.seq for at in positions if at is not None for r in archive.read(scope_id, session, at, at + 1)]
    behind = min(seqs, default=horizon + 1) <= horizon
    if not behind and not likeness:
        return

    def erased(source: Source) -> bool:
        return behind and source.session == session and (session != SCOPE_SESSION or source.id in (ids or ()))

    with closing((view := Scratch(shard.main, scope_id, horizon)).db):
        fold = view.fold(scope_id)
        if not behind and not facts.rows(fold, "likeness = ?", likeness):
            return
        modelled = bool(fold.policy.model or fold.db.value("SELECT 1 FROM summaries WHERE status = 'model'"))
        echoes = _purge_facts(fold, erased, likeness, modelled)
        period = (1, 0)
        if behind and session != SCOPE_SESSION:
            _purge_session(fold, session, whole=ids is None and not stays)
            sql = "SELECT first_time - ?1, last_time + ?1 FROM sessions WHERE scope_id = ?2 AND name = ?3"
            period = archive.db.run(sql, (_A_WEEK, scope_id, session)).fetchone()
        _purge_summaries(fold, lambda line: any(map(erased, line.sources)) or echoes(line.text), period, modelled)
        fold.db.run("DELETE FROM fronts")
        index.flush(fold)
        index.sweep(fold)
        fold.save()
        view.save()
    if behind:  # Nothing is known of what a user's projection has made of the events.
        archive.db.run("DELETE FROM snapshots WHERE scope_id = ? AND view != ?", (scope_id, snapshot.BUILT_IN))
    erasure.note(shard, scope_id, archive.scope(scope_id), [session], min(seqs, default=horizon + 1), wipe=not stays)


def _purge_facts(fold: Fold, erased: Callable[[Source], bool], likeness: str, modelled: bool) -> Callable[[str], bool]:
    """Returns a test for text in which a model may have repeated one of the facts that went."""
    rows = facts.rows(fold, "1")
    gone = {row.id: row for row in rows if row.likeness == likeness or erased(row.fact().sources[0])}
    # The summariser is shown the facts that have a key, whichever session they are from.
    shown = [row.text for row in gone.values() if row.key and modelled]
    marks = [(set(terms(text)), identifiers(text)) for text in shown]

    def echoes(text: str) -> bool:
        words = set(terms(text)) if marks else set()
        return any(2 * len(own & words) > len(own) or any(name in text for name in names) for own, names in marks)

    index.remove(fold, [row.document for row in gone.values()])
    fold.db.run_many("DELETE FROM facts WHERE id = ?", [(id,) for id in gone])
    for row in rows:
        while newer := gone.get(row.replaced_by or ""):
            row.valid_to, row.replaced_by = newer.valid_to, newer.replaced_by
        sources = json.dumps(
            [pair for pair in json.loads(row.sources) if not erased(Source(*pair))], ensure_ascii=False
        )
        sql = "UPDATE facts SET sources = ?, valid_to = ?, replaced_by = ? WHERE id = ?"
        fold.db.run(sql, (sources, row.valid_to, row.replaced_by, row.id))
    return echoes


def _purge_session(fold: Fold, session: str, *, whole: bool) -> None:
    """A session that stays keeps its positions, and loses its work state."""
    run = fold.db.run
    for table in ("open_chunks", "dead_letters", *["bases"] * whole):
        run(f"DELETE FROM {table} WHERE session = ?", (session,))
    for rowid, data in run("SELECT rowid, data FROM bases WHERE session = ?", (session,)).fetchall():
        base = codec.thaw(data, Base)
        base.state = WorkState()
        run("UPDATE bases SET data = ? WHERE rowid = ?", (codec.freeze(base), rowid))
    fold.state(WorkStates.name, session, Progress).state = WorkState()
    for name in (Summaries.name, Fronts.name, *[WorkStates.name] * whole):
        fold.drop(name, session)
    run("DELETE FROM _timers WHERE name = ?", (f"idle:{session}",))
    run("DELETE FROM summaries WHERE level = 'session' AND key = ?", (session,))
    own = run("SELECT id FROM documents WHERE name = ? AND id <= ?", (session, index.bounds(index.EVENTS)[1]))
    index.remove(fold, [id for (id,) in own.fetchall()])
    for node in _nodes(fold, "chunk"):
        if node.span and node.span.session == session:
            node.lines = []
            _store(fold, node)


def _nodes(fold: Fold, level: str) -> list[Node]:
    return [codec.thaw(row[0], Node) for row in fold.db.run("SELECT data FROM summaries WHERE level = ?", (level,))]


def _store(fold: Fold, node: Node) -> None:
    """It keeps its expiry. With no lines left it goes."""
    if node.lines:
        sql = "UPDATE summaries SET status = ?, data = ? WHERE level = ? AND key = ?"
        fold.db.run(sql, (node.status, codec.freeze(node), node.level, node.key))
    else:
        fold.db.run("DELETE FROM summaries WHERE level = ? AND key = ?", (node.level, node.key))
    sql = "SELECT d.id, time, expires FROM summary_documents s JOIN documents d ON d.id = s.id WHERE key = ?"
    for id, time, expires in fold.db.run(sql, (node.key,)).fetchall() if node.level == "chunk" else ():
        index.remove(fold, [id])
        fold.db.run("DELETE FROM summary_documents WHERE key = ?", (node.key,))
        if node.lines:
            id = index.add(fold, index.SUMMARIES, terms(search.summary_text(node.lines)), node.key, 0, time, expires)
            fold.db.run("INSERT INTO summary_documents VALUES (?, ?, ?)", (fold.scope_id, node.key, id))


def _purge_summaries(fold: Fold, tainted: Callable[[Line], bool], period: tuple[int, int], modelled: bool) -> None:
    """A model's line may rest on more than it cites, so the rollups of the `period` are made again from chunks."""

    def clean(found: list[Line]) -> list[Line]:
        return [line for line in found if not tainted(line)]

    for node in (*_nodes(fold, "chunk"), *_nodes(fold, "session")):
        if (kept := clean(node.lines)) != node.lines:
            node.lines = kept
            _store(fold, node)
    children = _nodes(fold, "chunk")
    for level in ("day", "week", "project"):
        nodes = {node.key: node for node in _nodes(fold, level)}
        for node in nodes.values():
            rewritten = modelled and level != "day"
            node.pool = [
                line
                for line in clean(node.pool or node.lines)
                if not (rewritten and period[0] <= line.time <= period[1])
            ]
            node.status, node.job, node.lines = "extractive", "", node.pool
        for child in children:  # A day that has expired still carries its chunks to its week.
            tree.absorb(fold, nodes.setdefault(child.parent, tree.blank(level, child.parent)), child.key, child.lines)
        for node in (children := list(nodes.values())):
            tree.absorb(fold, node, "\0", [])  # Chooses its lines anew, within the ceiling.
            _store(fold, node)
    # A job holds the lines that it was asked about. Its chunk waits for `memfold retry` instead.
    fold.db.run("DELETE FROM _jobs")
    for node in _nodes(fold, "chunk"):
        if node.status == "pending":
            node.status, node.reason = "degraded", "its input was erased"
            _store(fold, node)
    fold.save()
    for (session,) in fold.db.run("SELECT key FROM _states WHERE name = ?", (Summaries.name,)).fetchall():
        track = fold.state(Summaries.name, session, Track)
        track.queue, track.before = [], []
