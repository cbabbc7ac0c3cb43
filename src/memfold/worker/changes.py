"""The questions that change a scope in a way that an append cannot, short of erasing."""

from contextlib import suppress
from typing import Any

from memfold.engine import codec
from memfold.engine.archive import erasure
from memfold.engine.archive.intake import Arrival
from memfold.engine.archive.interface import Archive, StoredSession
from memfold.engine.errors import Unavailable
from memfold.engine.events import INTERNAL, RETAINED, RETRACT, RETRACTED, TICK, Record, Source, digest
from memfold.projections import questions
from memfold.projections.context import history
from memfold.projections.facts import removal, statements
from memfold.projections.line import Line
from memfold.projections.reading.statement import INHERIT
from memfold.projections.summaries import outline
from memfold.projections.summaries.projection import RETRY
from memfold.worker.request import Handler, Request

_READ_BACK = 50
"""Events at a time, in looking for the newest."""


def retract(request: Request, question: questions.Retract) -> Record | None:
    session, everything = question.session, question.everything
    scope_id, shard, archive = request.archived(), request.shard, request.archive
    with request.owned.publisher.lock, archive.writing():
        if not (stored := archive.session(scope_id, session)):
            return None
        if marker := archive.find(scope_id, Source(session, question.token)):
            taken = _unwrapped(archive.at(scope_id, session, marker.open().data["position"]))
        elif records := _all(archive, stored) if everything else _newest(archive, stored, question.count):
            taken, data, now = records[0], {"position": records[0].position}, request.worker.clock()
            # Its log time is the session's own, so that it keeps no work state alive and starts no visit.
            marker = Record(question.token, RETRACT, codec.pack(data), records[-1].logged, records[-1].logged, session)
            shard.ingest([Arrival(request.scope, marker, digest(RETRACT, data))])
            _keep_endings(request, scope_id, session, taken.position)
            erasure.retract(archive, archive.scope(scope_id), session, records)
            ids = {record.id for record in records}

            def cites(line: Line) -> bool:
                return any(s.session == session and (everything or s.id in ids) for s in line.sources)

            history.forget(archive, scope_id, 0 if everything else taken.logged, cites)
            shard.log(request.scope, TICK, None, now)
        else:
            return None
    removals = request.worker.removals[request.owned]
    removals.follow(scope_id)
    with suppress(Unavailable):  # A view that is busy deals with it in its own time.
        removals.drop_done(patience=0)
    return None if everything else taken


def _keep_endings(request: Request, scope_id: int, session: str, start: int) -> None:
    """What a version that has ended had replaced stays replaced when that version is taken back."""
    with request.shard.main.reading(scope_id) as fold:
        going = statements.select(fold, "session = ? AND position >= ?", session, start)
        if inherited := removal.of_removing(fold, going).inherited:
            request.shard.log(request.scope, INHERIT, inherited, request.worker.clock())


def _all(archive: Archive, session: StoredSession) -> list[Record]:
    found = archive.read(session.scope_id, session.name)
    return [record for record in found if record.kind == RETAINED or not record.kind.startswith(INTERNAL)]


def _newest(archive: Archive, session: StoredSession, count: int) -> list[Record]:
    if not session.events:
        return []
    found: list[Record] = []
    for stop in range(session.length, 0, -_READ_BACK):
        page = archive.read(session.scope_id, session.name, stop - _READ_BACK, stop)
        found[:0] = [record for record in page if not record.kind.startswith(INTERNAL)]
        if len(found) >= count:
            break
    return found[-count:]


def _unwrapped(record: Record | None) -> Record | None:
    if not record or record.kind != RETRACTED:
        return None
    inner, meta = codec.unpack_with_meta(record.payload)
    return Record(record.id, inner["kind"], codec.pack(inner["data"], meta), record.time, record.logged, record.session)


def retry(request: Request, _: questions.Retry) -> int:
    with request.reading() as fold:
        count = outline.statuses(fold).get("degraded", 0)
    with (archive := request.archive).writing():
        if failed := archive.keys("failures", fold.scope_id):
            archive.delete("failures", fold.scope_id, failed)
            request.shard.log(request.scope, RETRY, None, fold.now)
    request.worker.calls.resume()
    request.worker.announce()
    return count


HANDLERS: list[Handler[Any]] = [Handler(questions.Retract, retract), Handler(questions.Retry, retry)]
