"""The questions that read one scope."""

from collections.abc import Iterable
from typing import Any

from memfold.engine import batches, codec, needle, secrets, times
from memfold.engine.archive import intake
from memfold.engine.errors import InvalidInput, MemfoldError, NotFound
from memfold.engine.events import INTERNAL, ORIGINAL, RETRACTED, SCOPE_SESSION, Record, Source
from memfold.engine.fold.projection import Fold
from memfold.engine.parking import PARKED
from memfold.engine.settings import MIB
from memfold.engine.tokens import estimate
from memfold.projections import questions
from memfold.projections.context import briefing as briefings
from memfold.projections.context import digests, overview, unasked
from memfold.projections.context import past as pasts
from memfold.projections.facts import naming, table
from memfold.projections.reading.statement import REMEMBER, USED, WITHDRAW
from memfold.projections.results import Block, Fact, Hit, Match, Past, Query, SessionInfo, Summary, Title, Told
from memfold.projections.search import mentions, opening
from memfold.projections.search.candidates import Matches
from memfold.projections.search.recall import Recall
from memfold.projections.summaries import outline, tree
from memfold.projections.summaries.fact_lines import held_text
from memfold.projections.text import periods
from memfold.replay.transcripts import markdown
from memfold.worker import attempts
from memfold.worker.request import Handler, Request

_PAGE_BYTES = 4 * MIB
_COUNTED_AS_USED = 10


def sync(request: Request, question: questions.Sync) -> None:
    model_work = question.model_work
    request.wait(request.asked.unarchived)
    shard, tenant, vectors = request.shard, request.scope.tenant, request.vectors
    head, scope_id = shard.archive.head, shard.archive.scope_id(request.scope)

    def blocker() -> str | None:
        own = shard.archive.scope(scope_id).head if model_work else 0
        for view in shard.live.views.values():
            if own:
                view.backlog.wake(scope_id)
            if view.backlog.reached() < head or view.backlog.position(scope_id) < own:
                return f"the view {view.name!r}"
            with view.reading(scope_id) as fold:
                if model_work and fold.db.value("SELECT 1 FROM _jobs WHERE scope_id = ? AND awaited", scope_id):
                    pause = request.worker.calls.pause_of(tenant)
                    return "the model's summaries" + (f", which are paused: {pause}" if pause else "")
                embeds = model_work and view is shard.main
                if embeds and vectors and not vectors.pause_of(tenant) and vectors.missing(fold):
                    return "the embeddings"
        return None

    request.wait(blocker)
    request.owned.publisher.settle()
    request.owned.publisher.publish(list(request.owned.publisher.stale_scopes))


def _page(records: Iterable[Record]) -> list[Record]:
    page, size = [], 0
    for record in records:
        page.append(record)
        if (size := size + len(record.payload) + 100) > _PAGE_BYTES:
            break
    return page


def events(request: Request, question: questions.Events) -> tuple[list[Record], int]:
    session, start, last = question.session, question.start, question.last
    scope_id, archive = request.archived(), request.archive
    length = stored.length if (stored := archive.session(scope_id, session)) else 0
    if last is not None:
        start = length
        while last > 0 and start:
            stop, start = start, max(start - last, 0)
            last -= sum(not r.kind.startswith(INTERNAL) for r in archive.read(scope_id, session, start, stop))
    return _page(archive.read(scope_id, session, start, min(start + question.limit, length))), length


def history(request: Request, question: questions.History) -> tuple[list[Record], int | None]:
    scope_id = request.archived()
    records, reached = request.archive.read_scope(scope_id, question.after, batches.BATCH)
    if len(page := _page(records)) < len(records):
        reached = page[-1].seq
    return page, reached if reached < request.archive.scope(scope_id).head else None


def scan(request: Request, question: questions.Scan) -> tuple[list[Match], int | None]:
    page, reached = history(request, questions.History(question.after))
    found = []
    for record in page:
        event, wrapped = record.open(), record.kind in (RETRACTED, PARKED)
        kind, data = (event.data["kind"], event.data["data"]) if wrapped else (event.kind, event.data)
        users_own = kind in (REMEMBER, WITHDRAW, ORIGINAL) or not kind.startswith(INTERNAL)
        if users_own and needle.holds([event.id, data, event.meta], question.needles):
            found.append(Match(event.session, event.id, event.at, kind.removeprefix(INTERNAL), wrapped))
    return found, reached


def event(request: Request, question: questions.Event) -> Record:
    if not (record := request.archive.find(request.archived(), Source(question.session, question.id))):
        raise NotFound(f"session {question.session!r} has no event {question.id!r}")
    return record


def payload(request: Request, question: questions.Payload) -> bytes | None:
    record = request.archive.find(request.archive.scope_id(request.scope), Source(question.session, question.id))
    return codec.squeeze(record.payload) if record else None


def judge(request: Request, question: questions.Judge) -> list[str]:
    request.archived()
    return list(intake.judge(request.archive, request.scope, question.session, question.marks))


def restore(request: Request, question: questions.Restore) -> None:
    with request.reading() as fold:
        scope_id = fold.scope_id
    request.owned.publisher.restore(request.scope, scope_id, question.session)


def past(request: Request, question: questions.GetPast) -> Past:
    target = event(request, questions.Event(question.session, question.id))
    with request.reading() as fold:
        return pasts.after(fold, target)


def summary(request: Request, question: questions.GetSummary) -> Summary | None:
    key = question.key
    with request.reading() as fold:
        if question.level == "open":
            return overview.still_open(fold)
        if question.level == "file":
            return overview.changes(fold, key or "")
        today = times.local_day(fold.now, fold.policy.timezone)
        if question.level in ("day", "week") and key and not key[:4].isdigit():
            if not (period := periods.named(key, today)):
                raise InvalidInput(f'{key!r:.40} is no day; write one like 2026-01-05, monday or "yesterday"')
            key = period[0].isoformat()
        key = key or today.isoformat()
        return outline.read(
            fold, question.level, tree.week_of(key) if question.level == "week" and "W" not in key else key, fold.now
        )


def facts(request: Request, question: questions.Facts) -> list[Fact]:
    with request.reading() as fold:
        return table.listed(fold, question.kind, question.key, question.as_of, question.history)


def correctable(request: Request, question: questions.Correctable) -> tuple[Fact, tuple[str, ...]]:
    id = question.id
    with request.reading() as fold:
        named = naming.statement_named(fold, id)
        if not (row := named and table.of_statement(fold, named)):
            raise NotFound(f"there is no fact {id!r}; `memfold facts` lists their ids")
        newer = table.successor(fold, row)
        if newer and newer.text == row.text:  # It was only unpinned.
            row, newer = newer, table.successor(fold, newer)
        if row.valid_to is not None and row.valid_to <= table.present(fold):
            raise InvalidInput(f"the fact {id!r} has already ended" + (f"; {newer.id!r} replaced it" if newer else ""))
        return row.fact(), naming.statement_ids(fold, row)


def briefing(request: Request, question: questions.Briefing) -> Summary:
    with request.reading() as fold:
        return briefings.of_scope(fold, request.shard.sections(fold), question.task, question.budget, estimate)


def task_state(request: Request, question: questions.TaskState) -> tuple[Block, ...] | None:
    """It also publishes, so that a sub-agent is told a rule which its parent was given a moment ago."""
    with request.reading() as fold:
        blocks = digests.task_at(fold, question.task, question.parent, question.visit)
    request.owned.publisher.freshen(fold.scope_id)
    return blocks


def tell(request: Request, question: questions.Tell) -> tuple[str, Told]:
    loaded = {held_text(each) for text in question.loaded for each in markdown.wordings(text)}
    with request.reading() as fold:
        return unasked.tell(fold, request.shard.sections(fold), question, loaded)


def recall(request: Request, query: Query) -> list[Hit]:
    vectors = request.vectors
    masked = secrets.masker(request.worker.settings).text(query.query)
    vector = vectors.of_query(request.worker, request.scope.tenant, masked) if vectors else None
    with request.reading() as fold:
        similar = vectors.similar(fold, vector) if vectors and vector is not None else {}
        recalled = Recall(fold, query, similar)
        unused = set() if query.peek else _long_unused(fold, recalled.found)
    hits, request.candidates = recalled.hits(), recalled.found.matched
    if used := [hit.fact for hit in hits[:_COUNTED_AS_USED] if hit.fact in unused]:
        request.shard.log(request.scope, USED, used, fold.now)
    if query.publish:
        request.owned.publisher.freshen(fold.scope_id)
    return hits


def reopen(request: Request, question: questions.Reopen) -> list[Hit | None]:
    with request.reading() as fold:
        return [opening.reopen(fold, reference) for reference in question.references]


def _long_unused(fold: Fold, found: Matches) -> set[str]:
    """Use extends a fact's life. One event an hour is enough for that."""
    rows = [row for each in found.candidates if each.hit.fact for row in table.rows(fold, "id = ?", each.hit.fact)]
    return {row.id for row in rows if (row.last_used or 0) < fold.now - times.HOUR and row.expires > fold.now}


def query(request: Request, question: questions.ProjectionQuery) -> bytes:
    name = question.name
    view = request.shard.live.views.get(f"view-{name}")
    if not view or not (method := getattr(view.projections[0], "query", None)):
        cause = "has no `query` method" if view else "is not among the worker's `projections`"
        raise NotFound(f"the projection {name!r} {cause}")
    with request.reading(view, quick=False) as fold:
        fold.owner = name
        try:
            result = method(fold, **codec.unpack(question.arguments))
            codec.check(result, request.worker.settings.event_depth, request.worker.settings.event_values)
        except InvalidInput as error:
            raise InvalidInput(f"the query of {name!r}: {error}") from None
        except MemfoldError:
            raise
        except Exception as error:
            cause = secrets.well_formed(secrets.Masker().text(f"{type(error).__name__}: {error}"))
            raise InvalidInput(f"the query of {name!r} raised {cause:.300}") from None
        return codec.pack(result)


def sessions(request: Request, _: questions.Sessions) -> list[SessionInfo]:
    found = sorted(request.archive.sessions(request.archived()), key=lambda each: each.first_time)
    return [
        SessionInfo(s.name, s.events, s.bytes, times.moment(s.first_time), times.moment(s.last_time), bool(s.ended))
        for s in found
        if s.name != SCOPE_SESSION
    ]


def titles(request: Request, _: questions.Titles) -> dict[str, Title]:
    with request.reading() as fold:
        return overview.titles(fold)


def done(request: Request, question: questions.Done) -> Summary | None:
    with request.reading() as fold:
        return overview.done(fold, question.first, question.last)


def sessions_saying(request: Request, question: questions.SessionsSaying) -> dict[str, int]:
    with request.reading() as fold:
        return mentions.by_session(fold, question.words)


HANDLERS: list[Handler[Any]] = [
    Handler(questions.Sync, sync),
    Handler(questions.Events, events),
    Handler(questions.History, history),
    Handler(questions.Scan, scan),
    Handler(questions.Event, event),
    Handler(questions.Payload, payload),
    Handler(questions.Judge, judge),
    Handler(questions.Restore, restore),
    Handler(questions.GetPast, past),
    Handler(questions.GetSummary, summary),
    Handler(questions.Facts, facts),
    Handler(questions.Correctable, correctable),
    Handler(questions.Briefing, briefing),
    Handler(questions.TaskState, task_state),
    Handler(questions.Attempts, attempts.attempts),
    Handler(questions.GetWarning, attempts.warning),
    Handler(questions.Advice, attempts.advice),
    Handler(questions.Tell, tell),
    Handler(questions.Reopen, reopen),
    Handler(questions.ProjectionQuery, query),
    Handler(questions.Sessions, sessions),
    Handler(questions.Titles, titles),
    Handler(questions.Done, done),
    Handler(questions.SessionsSaying, sessions_saying),
]
