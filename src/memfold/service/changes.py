"""The questions that change a scope in a way that an append cannot."""

from memfold.engine import codec, erasure, keys
from memfold.engine.connection import command
from memfold.engine.errors import NotFound, StoreError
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
)
from memfold.engine.projection import Fold
from memfold.engine.shard import Arrival
from memfold.engine.view import masked
from memfold.projections import dedup, facts
from memfold.projections.results import Erasure
from memfold.service.desk import Desk, Handler


def forget(desk: Desk, session: str | None, event: str | None, fact: str | None) -> Erasure:
    with desk.caught_up() as fold:
        shard, scope, before = desk.shard, desk.scope, _counts(fold)
        still_in: list[Source] = []
        ids = None if event is None else [event]
        if fact is not None:
            if not (found := facts.rows(fold, "id = ?", fact)):
                raise NotFound(f"there is no fact {fact!r}; `memfold facts --history` lists their ids")
            sources = [
                source for row in facts.rows(fold, "likeness = ?", found[0].likeness) for source in row.fact().sources
            ]
            session, ids = SCOPE_SESSION, _remembered(desk, fold, found[0].likeness)
            still_in = [source for source in dict.fromkeys(sources) if source.session != SCOPE_SESSION]
            shard.log(scope, FORGET_FACT, found[0].likeness, fold.now)
            shard.archive.db.put("unwiped", True)
            erasure.drop_unused_embeddings(shard, fold.scope_id)
        events = erasure.erase(shard, scope, session, ids)
        removed = erasure.resume(desk.relay)
        desk.relay.publish(fold.scope_id)
        after = _counts(shard.main.fold(fold.scope_id))
        counts = {name: max(count - after[name], 0) for name, count in before.items()}
        counts |= {"events": events, "answers": removed.answers, "embeddings": removed.embeddings}
        return Erasure(counts, _check(desk, fold, session, ids, removed.wiped), still_in)


def _remembered(desk: Desk, fold: Fold, likeness: str) -> list[str]:
    """Every `remember()` of the fact: its row lists only some."""
    records = desk.shard.archive.read(fold.scope_id, SCOPE_SESSION)
    events = (masked(record, fold.policy) for record in records if record.kind == REMEMBER)
    return [event.id for event in events if dedup.likeness(event.data["text"]) == likeness]


def _counts(fold: Fold) -> dict[str, int]:
    tables = {"summaries": "summaries", "facts": "facts", "search_documents": "documents"}
    return {
        name: fold.db.value(f"SELECT count(*) FROM {t} WHERE scope_id = ?", fold.scope_id) for name, t in tables.items()
    }


def _check(desk: Desk, fold: Fold, session: str | None, ids: list[str] | None, wiped: bool) -> list[str]:
    """Look again for what was erased, and name the stores in which it is not."""
    archive, shard_keys = desk.shard.archive, desk.relay.keys
    if session is None:
        left, prefix = archive.scope_id(desk.scope), shard_keys.scope(desk.scope)
    elif ids is None:
        left, prefix = bool(archive.session(fold.scope_id, session)), shard_keys.session(desk.scope, session)
    else:
        left, prefix = any(archive.find(fold.scope_id, Source(session, id)) for id in ids), None
    if left or archive.db.get("unfinished"):
        raise StoreError("the erasure is not complete; it is resumed in the background, so ask again")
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
        if not records:
            return None
        data = {"event": records[0].id, "count": len(records)}
        with archive.writing():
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
