"""The questions that change a scope in a way that an append cannot."""

import json

from memfold.engine import codec
from memfold.engine.archive import erasure
from memfold.engine.archive.sqlite import tombstone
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
from memfold.engine.fold.projection import Fold
from memfold.engine.fold.shard import Arrival, own_event
from memfold.engine.fold.view import masked
from memfold.engine.redis import keys
from memfold.engine.redis.connection import command
from memfold.projections.facts import projection as facts
from memfold.projections.results import Erasure
from memfold.projections.text import dedup
from memfold.worker import quotas, snapshots
from memfold.worker.request import Handler, Request


def forget(request: Request, session: str | None, event: str | None, fact: str | None) -> Erasure:
    with request.caught_up() as fold:
        shard, scope, before = request.shard, request.scope, _counts(request, fold.scope_id)
        still_in: list[Source] = []
        ids = None if event is None else [event]
        with shard.archive.writing():
            likeness = ""
            if fact is not None:
                session, (likeness, still_in) = SCOPE_SESSION, _forget_fact(request, fold, fact)
                ids = _remembered(request, fold, likeness)
            if session is not None:
                snapshots.purge(shard, fold.scope_id, session, ids, likeness)
            events = erasure.erase(shard, scope, session, ids)
        wiped = erasure.resume(request.relay)
        request.relay.publish(fold.scope_id)
        quotas.publish(request.relay, shard)
        quotas.gate(request.worker)
        after = _counts(request, fold.scope_id)
        counts = {name: max(count - after[name], 0) for name, count in before.items()}
        return Erasure({"events": events, **counts}, _check(request, fold, session, ids, wiped), still_in)


def _forget_fact(request: Request, fold: Fold, id: str) -> tuple[str, list[Source]]:
    """Returns the fact's likeness, and the events that hold its words. Both are empty if it was forgotten before."""
    shard, mark = request.shard, tombstone(request.scope, SCOPE_SESSION, fingerprint(id), b"fact")
    # `remember` returns its event's id, so that names the fact too.
    if not (found := facts.rows(fold, "(id = ? OR instr(sources, ?))", id, json.dumps([SCOPE_SESSION, id]))):
        if shard.archive.buried(mark):
            return "", []
        raise NotFound(f"there is no fact {id!r}; `memfold facts --history` lists their ids")
    likeness = found[0].likeness
    sources = [source for row in facts.rows(fold, "likeness = ?", likeness) for source in row.fact().sources]
    shard.archive.bury([mark])
    shard.ingest([own_event(request.scope, FORGET_FACT, likeness, fold.now)], fold=False)
    erasure.note(shard, fold.scope_id, request.scope, [], shard.archive.head, wipe=True)
    return likeness, [source for source in dict.fromkeys(sources) if source.session != SCOPE_SESSION]


def _remembered(request: Request, fold: Fold, likeness: str) -> list[str]:
    """Every `remember()` of the fact: its row lists only some."""
    records = request.shard.archive.read(fold.scope_id, SCOPE_SESSION)
    events = (masked(record, fold.policy) for record in records if record.kind == REMEMBER)
    return [event.id for event in events if dedup.likeness(event.data["text"]) == likeness]


def _counts(request: Request, scope_id: int) -> dict[str, int]:
    view, archive = request.shard.main.db, request.shard.archive.db
    places = {"summaries": view, "facts": view, "search_documents": view, "answers": archive, "embeddings": archive}
    sql = "SELECT count(*) FROM {} WHERE scope_id = ?"
    return {name: db.value(sql.format(name.removeprefix("search_")), scope_id) for name, db in places.items()}


def _check(request: Request, fold: Fold, session: str | None, ids: list[str] | None, wiped: bool) -> list[str]:
    """Look again for what was erased, and name the stores in which it is not."""
    archive, shard_keys = request.shard.archive, request.relay.keys
    if session is None:
        left, prefix = archive.scope_id(request.scope), shard_keys.scope(request.scope)
    elif ids is None:
        left, prefix = bool(archive.session(fold.scope_id, session)), shard_keys.session(request.scope, session)
    else:
        left, prefix = any(archive.position(fold.scope_id, Source(session, id)) is not None for id in ids), None
    if left or archive.db.get("unfinished"):
        raise Unavailable("the erasure is not complete; it is resumed in the background, so ask again")
    checked = ["archive", "views"] + ["files"] * wiped + ["aof"] * request.worker.settings.rewrite_aof
    names = keys.session_keys(prefix) if prefix else []
    return checked + ["redis"] * (not names or not request.worker.redis.run(command("EXISTS", *names)))


def retract(request: Request, session: str, token: str, everything: bool) -> Record | None:
    """Take back a session's newest event, which is returned, or all of them. `token` makes it safe to repeat."""
    with request.caught_up() as fold:
        shard, archive = request.shard, request.shard.archive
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
            shard.ingest([Arrival(request.scope, marker, digest(RETRACT, data))], fold=False)
            erasure.retract(shard, request.scope, session, records)
        erasure.resume(request.relay)
        return None if everything else records[0]


def retry(request: Request) -> int:
    """Returns how many summaries are tried again."""
    with request.caught_up() as fold:
        sql = "SELECT count(*) FROM summaries WHERE scope_id = ? AND status = 'degraded' AND level != 'session'"
        if count := fold.db.value(sql, fold.scope_id):
            request.shard.log(request.scope, RETRY, None, fold.now)
        request.worker.calls.resume()
        request.worker.announce()
        return int(count)


HANDLERS: list[Handler] = [forget, retract, retry]
