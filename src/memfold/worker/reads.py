"""The questions that read one scope."""

from typing import Any

import msgspec

from memfold.engine import codec, needle, secrets, times
from memfold.engine.errors import NotFound, Unavailable
from memfold.engine.events import INTERNAL, REMEMBER, RETRACTED, SCOPE_SESSION, USED, Record, Source
from memfold.engine.fold.projection import Fold
from memfold.engine.fold.view import BATCH
from memfold.engine.redis.log import encode, make_entry
from memfold.engine.settings import MIB
from memfold.projections.context import digests
from memfold.projections.facts import projection as fact_table
from memfold.projections.results import Fact, Hit, Match, Past, Query, SessionInfo, Summary
from memfold.projections.search.recall import Recall
from memfold.projections.summaries import outline, tree
from memfold.projections.work_state import projection as work_state
from memfold.worker.request import Handler, Request

_PAGE_BYTES = 4 * MIB
_COUNTED_AS_USED = 10


def sync(request: Request, model_work: bool) -> None:
    def blocker() -> str | None:
        if behind := request.asked.unarchived():
            return behind
        with (shard := request.shard).lock:
            if lagging := [view.projections[0].name for view in shard.live.views.values() if view.lag]:
                return f"the view {lagging[0]!r}"
            scope_id, tenant = shard.archive.scope_id(request.scope), request.scope.tenant
            if model_work and shard.main.db.value("SELECT 1 FROM _jobs WHERE scope_id = ? AND awaited", scope_id):
                pause = request.worker.calls.pause_of(tenant)
                return "the model's summaries" + (f", which are paused: {pause}" if pause else "")
            if (
                model_work
                and request.vectors
                and not request.vectors.pause_of(tenant)
                and request.vectors.missing(shard, scope_id)
            ):
                return "the embeddings"
        return None

    if waiting := request.asked.wait(blocker):
        raise Unavailable(f"sync timed out waiting for {waiting}")
    with request.caught_up():
        request.relay.publish(*request.relay.stale_scopes)
        if request.shard.archive.db.log_bytes > MIB // 4:
            request.shard.tidy()


def _page(records: Any) -> list[Record]:
    page, size = [], 0
    for record in records:
        page.append(record)
        if (size := size + len(record.payload) + 100) > _PAGE_BYTES:
            break
    return page


def events(request: Request, session: str, start: int, last: int | None, limit: int) -> tuple[list[Record], int]:
    """A page of events from position `start` on, or from the `last` few; and the session's length."""
    with request.caught_up() as fold:
        archive = request.shard.archive
        length = stored.length if (stored := archive.session(fold.scope_id, session)) else 0
        if last is not None:
            start = length
            while last > 0 and start:
                stop, start = start, max(start - last, 0)
                last -= sum(not r.kind.startswith(INTERNAL) for r in archive.read(fold.scope_id, session, start, stop))
        return _page(archive.read(fold.scope_id, session, start, min(start + limit, length))), length


def history(request: Request, after: int) -> tuple[list[Record], int | None]:
    """A page of the scope's log in its order, and where the next one starts."""
    with request.caught_up() as fold:
        archive, upto = request.shard.archive, after + BATCH
        page = _page(record for _, record in archive.segments.in_order(after, upto, fold.scope_id))
        reached = page[-1].seq if page else upto
        return page, reached if reached < archive.head else None


def scan(request: Request, needles: list[Any], after: int) -> tuple[list[Match], int | None]:
    """Like `history`, but only the events that hold a text."""
    page, reached = history(request, after)
    wanted, found = msgspec.convert(needles, list[needle.Needle]), []
    for record in page:
        event, popped = record.open(), record.kind == RETRACTED
        kind, data = (event.data["kind"], event.data["data"]) if popped else (event.kind, event.data)
        if (kind == REMEMBER or not kind.startswith(INTERNAL)) and needle.holds([event.id, data], wanted):
            found.append(Match(event.session, event.id, event.at, kind.removeprefix(INTERNAL), popped))
    return found, reached


def _find(request: Request, fold: Fold, session: str, id: str) -> Record:
    if not (record := request.shard.archive.find(fold.scope_id, Source(session, id))):
        raise NotFound(f"session {session!r} has no event {id!r}")
    return record


def event(request: Request, session: str, id: str) -> Record:
    with request.caught_up() as fold:
        return _find(request, fold, session, id)


def payload(request: Request, session: str, id: str) -> bytes | None:
    with request.caught_up(exactly=False) as fold:
        record = request.shard.archive.find(fold.scope_id, Source(session, id))
        return codec.squeeze(record.payload) if record else None


def judge(request: Request, session: str, marks: list[tuple[str, bytes]]) -> list[str]:
    with request.caught_up():
        return list(request.shard.archive.judge(request.scope, session, marks))


def restore(request: Request, session: str | None) -> None:
    with request.caught_up() as fold:
        if request.shard.main.lag:
            raise Unavailable("its views are being rebuilt; try again shortly")
        if session is not None:
            request.relay.settle(request.scope, session, restore=True)
        request.relay.publish(fold.scope_id)


def past(request: Request, session: str, id: str) -> Past:
    with request.caught_up() as fold:
        archive, target = request.shard.archive, _find(request, fold, session, id)
        base = work_state.base_at(fold, session, target.position + 1 - fold.policy.stream_events)
        base.policy, entries, system = fold.policy, [], None
        for record in archive.read(fold.scope_id, session, base.mark.position, target.position + 1):
            entry = make_entry(record.id, record.kind, record.time, record.open().data, record.payload, fold.policy)
            entries.append((record.logged, encode(entry)))
        for record in (
            archive.read(fold.scope_id, session, base.system, base.system + 1) if base.system is not None else ()
        ):
            system = (record.position, record.payload)
        # A caught-up engine has also done the model work that the event set off, which is logged before the next one.
        following = next(archive.read(fold.scope_id, session, target.position + 1), None)
        front = digests.front_at(fold, session, following.seq - 1 if following else times.NEVER)
        fold.now = target.logged
        rules = fact_table.standing(fold, target.logged)
        return Past(codec.freeze(base), entries, system, front, rules, (target.seq, target.logged))


def summary(request: Request, level: str, key: str | None) -> Summary | None:
    """The key of a day or week is a date in it, and None is today."""
    with request.caught_up(exactly=False) as fold:
        key = key or times.local_day(fold.now, fold.policy.timezone).isoformat()
        return outline.read(fold, level, tree.week_of(key) if level == "week" and "W" not in key else key, fold.now)


def facts(request: Request, kind: str | None, key: str | None, as_of: int | None, history: bool) -> list[Fact]:
    where = "expires > ?2 AND (?3 IS NULL OR kind = ?3) AND (?4 IS NULL OR key IN (?4, ?5))"
    where += " AND (?7 OR valid_from <= ?6 AND coalesce(valid_to > ?6, 1))"
    with request.caught_up(exactly=False) as fold:
        parameters = (
            fold.now,
            kind,
            key,
            key and key.casefold(),
            fact_table.present(fold) if as_of is None else as_of,
            history,
        )
        return [
            row.fact() for row in fact_table.rows(fold, f"{where} ORDER BY valid_from, version, document", *parameters)
        ]


def recall(request: Request, **arguments: Any) -> list[Hit]:
    query, vectors, shard = msgspec.convert(arguments, Query), request.vectors, request.shard
    masked = secrets.masker(request.worker.settings).text(query.query)
    vector = vectors.of_query(request.worker, request.scope.tenant, masked) if vectors else None
    with request.caught_up(exactly=False) as fold:
        similar = vectors.similar(shard, fold.scope_id, vector) if vectors and vector is not None else {}
        finder = Recall(fold, shard.archive, query, fold.now, similar)
        hits, request.candidates = finder.hits(), finder.candidates
        if query.upto[0] == times.NEVER:
            _log_use(request, fold, [hit.fact for hit in hits[:_COUNTED_AS_USED] if hit.fact])
        if query.publish and fold.scope_id in request.relay.stale_scopes:
            request.relay.publish(fold.scope_id)
        return hits


def _log_use(request: Request, fold: Fold, ids: list[str]) -> None:
    """Use extends a fact's life. One event an hour is enough for that."""
    found = [row for id in ids for row in fact_table.rows(fold, "id = ?", id)]
    if used := [row.id for row in found if (row.last_used or 0) < fold.now - times.HOUR]:
        request.shard.log(request.scope, USED, used, fold.now)


def sessions(request: Request) -> list[SessionInfo]:
    sql = "SELECT name, events, bytes, first_time, last_time, ended FROM sessions WHERE scope_id = ? AND name != ?"
    with request.caught_up() as fold:
        rows = request.shard.archive.db.run(f"{sql} ORDER BY first_time, id", (fold.scope_id, SCOPE_SESSION))
        return [
            SessionInfo(row[0], row[1], row[2], times.moment(row[3]), times.moment(row[4]), bool(row[5]))
            for row in rows
        ]


HANDLERS: list[Handler] = [
    sync, events, history, scan, event, payload, judge, restore, past, summary, facts, recall, sessions,
]  # fmt: skip
