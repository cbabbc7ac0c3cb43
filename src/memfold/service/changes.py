"""The questions that change a scope in a way that an append cannot."""

import json

from memfold.engine import codec, erasure, keys
from memfold.engine.archive import tombstone
from memfold.engine.connection import command
from memfold.engine.errors import NotFound, Unavailable
from memfold.engine.events import (
    FORGET_FACT,
    INTERNAL,
    REMEMBER,
    RETRACT,
    RETRACTED,
    RETRY,
    SCOPE_SESSION,
    Record,
    Source,
    digest,
    fingerprint,
)
from memfold.engine.projection import Fold
from memfold.engine.shard import Arrival, own_event
from memfold.engine.view import masked
from memfold.projections import dedup, facts
from memfold.projections.results import Erasure
from memfold.service import quotas, snapshots
from memfold.service.desk import Desk, Handler


def forget(desk: Desk, session: str | None, event: str | None, fact: str | None) -> Erasure:
    with desk.caught_up() as fold:
        shard, scope, before = desk.shard, desk.scope, _counts(desk, fold.scope_id)
        still_in: list[Source] = []
        ids = None if event is None else [event]
        with shard.archive.writing():
            likeness = ""
            if fact is not None:
                session, (likeness, still_in) = SCOPE_SESSION, _forget_fact(desk, fold, fact)
                ids = _remembered(desk, fold, likeness)
            if session is not None:
                snapshots.purge(shard, fold.scope_id, session, ids, likeness)
            events = erasure.erase(shard, scope, session, ids)
        wiped = erasure.resume(desk.relay)
        desk.relay.publish(fold.scope_id)
        quotas.publish(desk.relay, shard)
        quotas.gate(desk.worker)
        after = _counts(desk, fold.scope_id)
        counts = {name: max(count - after[name], 0) for name, count in before.items()}
        return Erasure({"events": events, **counts}, _check(desk, fold, session, ids, wiped), still_in)


def _forget_fact(desk: Desk, fold: Fold, id: str) -> tuple[str, list[Source]]:
    """Returns the fact's likeness, and the events that hold its words. Both are empty if it was forgotten before."""
    shard, mark = desk.shard, tombstone(desk.scope, SCOPE_SESSION, fingerprint(id), b"fact")
    # `remember` returns its event's id, so that names the fact too.
    if not (found := facts.rows(fold, "(id = ? OR instr(sources, ?))", id, json.dumps([SCOPE_SESSION, id]))):
        if shard.archive.buried(mark):
            return "", []
        raise NotFound(f"there is no fact {id!r}; `memfold facts --history` lists their ids")
    likeness = found[0].likeness
    sources = [source for row in facts.rows(fold, "likeness = ?", likeness) for source in row.fact().sources]
    shard.archive.bury([mark])
    shard.ingest([own_event(desk.scope, FORGET_FACT, likeness, fold.now)], fold=False)
    erasure.note(shard, fold.scope_id, desk.scope, [], shard.archive.head, wipe=True)
    return likeness, [source for source in dict.fromkeys(sources) if source.session != SCOPE_SESSION]


def _remembered(desk: Desk, fold: Fold, likeness: str) -> list[str]:
    """Every `remember()` of the fact: its row lists only some."""
    records = desk.shard.archive.read(fold.scope_id, SCOPE_SESSION)
    events = (masked(record, fold.policy) for record in records if record.kind == REMEMBER)
    return [event.id for event in events if dedup.likeness(event.data["text"]) == likeness]


def _counts(desk: Desk, scope_id: int) -> dict[str, int]:
    view, archive = desk.shard.main.db, desk.shard.archive.db
    places = {"summaries": view, "facts": view, "search_documents": view, "answers": archive, "embeddings": archive}
    sql = "SELECT count(*) FROM {} WHERE scope_id = ?"
    return {name: db.value(sql.format(name.removeprefix("search_")), scope_id) for name, db in places.items()}


def _check(desk: Desk, fold: Fold, session: str | None, ids: list[str] | None, wiped: bool) -> list[str]:
    """Look again for what was erased, and name the stores in which it is not."""
    archive, shard_keys = desk.shard.archive, desk.relay.keys
    if session is None:
        left, prefix = archive.scope_id(desk.scope), shard_keys.scope(desk.scope)
    elif ids is None:
        left, prefix = bool(archive.session(fold.scope_id, session)), shard_keys.session(desk.scope, session)
    else:
        left, prefix = any(archive.position(fold.scope_id, Source(session, id)) is not None for id in ids), None
    if left or archive.db.get("unfinished"):
        raise Unavailable("the erasure is not complete; it is resumed in the background, so ask again")
    checked = ["archive", "views"] + ["files"] * wiped + ["aof"] * desk.worker.settings.rewrite_aof
    names = keys.session_keys(prefix) if prefix else []
    return checked + ["redis"] * (not names or not desk.worker.redis.run(command("EXISTS", *names)))


def retract(desk: Desk, session: str, token: str, everything: bool) -> Record | None:
    """Take back a session's newest event, which is returned, or all of them. `token` makes it safe to repeat."""
    with desk.caught_up() as fold:
        shard, archive = desk.shard, desk.shard.archive
        if not (stored := archive.session(fold.scope_id, session)):
            return None
        if earlier := archive.find(fold.scope_id, Source(session, token)):
            taken = archive.find(fold.scope_id, Source(session, earlier.open().data["event"]))
            if everything or not taken or taken.kind != RETRACTED:
                return None
            inner = taken.open().data
            return Record(taken.id, inner["kind"], codec.pack(inner["data"]), taken.time, taken.logged, session)
        records: list[Record] = []
        for stop in range(stored.length, 0, -100):
            page = archive.read(fold.scope_id, session, max(stop - 100, 0), stop)
            records[:0] = [record for record in page if not record.kind.startswith(INTERNAL)]
            if records and not everything:
                del records[:-1]
                break
        if not records and not (everything and archive.horizon(fold.scope_id)):
            return None
        data = {"event": records[0].id if records else "", "count": len(records)}
        with archive.writing():
            snapshots.purge(shard, fold.scope_id, session, None if everything else [records[0].id], stays=True)
            marker = Record(token, RETRACT, codec.pack(data), fold.now, fold.now, session)
            shard.ingest([Arrival(desk.scope, marker, digest(RETRACT, data))], fold=False)
            erasure.retract(shard, desk.scope, session, records)
        erasure.resume(desk.relay)
        return None if everything else records[0]


def retry(desk: Desk) -> int:
    """Returns how many summaries are tried again."""
    with desk.caught_up() as fold:
        sql = "SELECT count(*) FROM summaries WHERE scope_id = ? AND status = 'degraded' AND level != 'session'"
        if count := fold.db.value(sql, fold.scope_id):
            desk.shard.log(desk.scope, RETRY, None, fold.now)
        desk.worker.calls.resume()
        desk.worker.announce()
        return int(count)


HANDLERS: list[Handler] = [forget, retract, retry]
