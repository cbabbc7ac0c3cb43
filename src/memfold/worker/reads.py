"""The questions that only read one scope. They are answered in the read process."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import replace

from memfold.engine import batches, codec, needle, secrets, times
from memfold.engine.archive import intake
from memfold.engine.errors import InvalidInput, MemfoldError, NotFound
from memfold.engine.events import INTERNAL, ORIGINAL, RETRACTED, SCOPE_SESSION, Record, Source
from memfold.engine.parking import PARKED
from memfold.engine.reads.read import Read
from memfold.engine.settings import MIB
from memfold.engine.tokens import estimate
from memfold.projections import questions
from memfold.projections.context import briefing as briefings
from memfold.projections.context import overview, unasked
from memfold.projections.context import past as pasts
from memfold.projections.facts import naming, table
from memfold.projections.reading.statement import REMEMBER, WITHDRAW
from memfold.projections.results import Fact, Hit, Match, Past, SessionInfo, Summary, Title, Told
from memfold.projections.search import mentions, opening
from memfold.projections.summaries import outline, tree
from memfold.projections.summaries.fact_lines import held_text
from memfold.projections.text import periods
from memfold.replay.transcripts import markdown
from memfold.worker import attempts
from memfold.worker.request import Handler, Request, reader

_PAGE_BYTES = 4 * MIB


def _page(records: Iterable[Record]) -> list[Record]:
    page, size = [], 0
    for record in records:
        page.append(record)
        if (size := size + len(record.payload) + 100) > _PAGE_BYTES:
            break
    return page


def events(read: Read, question: questions.Events) -> tuple[list[Record], int]:
    session, start, last = question.session, question.start, question.last
    scope_id, archive = read.scope_id, read.archive
    length = stored.length if (stored := archive.session(scope_id, session)) else 0
    if last is not None:
        start = length
        while last > 0 and start:
            stop, start = start, max(start - last, 0)
            last -= sum(not r.kind.startswith(INTERNAL) for r in archive.read(scope_id, session, start, stop))
    return _page(archive.read(scope_id, session, start, min(start + question.limit, length))), length


def history(read: Read, question: questions.History) -> tuple[list[Record], int | None]:
    records, reached = read.archive.read_scope(read.scope_id, question.after, batches.BATCH)
    if len(page := _page(records)) < len(records):
        reached = page[-1].seq
    return page, reached if reached < read.archive.scope(read.scope_id).head else None


def scan(read: Read, question: questions.Scan) -> tuple[list[Match], int | None]:
    page, reached = history(read, questions.History(question.after))
    found = []
    for record in page:
        event, wrapped = record.open(), record.kind in (RETRACTED, PARKED)
        kind, data = (event.data["kind"], event.data["data"]) if wrapped else (event.kind, event.data)
        users_own = kind in (REMEMBER, WITHDRAW, ORIGINAL) or not kind.startswith(INTERNAL)
        if users_own and needle.holds([event.id, data, event.meta], question.needles):
            found.append(Match(event.session, event.id, event.at, kind.removeprefix(INTERNAL), wrapped))
    return found, reached


def event(read: Read, question: questions.Event) -> Record:
    if not (record := read.archive.find(read.scope_id, Source(question.session, question.id))):
        raise NotFound(f"session {question.session!r} has no event {question.id!r}")
    return record


def payload(read: Read, question: questions.Payload) -> bytes | None:
    record = read.archive.find(read.scope_id, Source(question.session, question.id))
    return codec.squeeze(record.payload) if record else None


def judge(read: Read, question: questions.Judge) -> list[str]:
    return list(intake.judge(read.archive, read.scope, question.session, question.marks))


def past(read: Read, question: questions.GetPast) -> Past:
    target = event(read, questions.Event(question.session, question.id))
    with read.view() as fold:
        return pasts.after(fold, target)


def summary(read: Read, question: questions.GetSummary) -> Summary | None:
    key = question.key
    with read.view() as fold:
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


def facts(read: Read, question: questions.Facts) -> list[Fact]:
    with read.view() as fold:
        return table.listed(fold, question.kind, question.key, question.as_of, question.history)


def correctable(read: Read, question: questions.Correctable) -> tuple[Fact, tuple[str, ...]]:
    id = question.id
    with read.view() as fold:
        named = naming.statement_named(fold, id)
        if not (row := named and table.of_statement(fold, named)):
            raise NotFound(f"there is no fact {id!r}; `memfold facts` lists their ids")
        newer = table.successor(fold, row)
        if newer and newer.text == row.text:  # It was only unpinned.
            row, newer = newer, table.successor(fold, newer)
        if row.valid_to is not None and row.valid_to <= table.present(fold):
            raise InvalidInput(f"the fact {id!r} has already ended" + (f"; {newer.id!r} replaced it" if newer else ""))
        # A doubtful rule is called a plain fact. Whoever revises it is sure of it.
        kind = "rule" if row.uncertain and named and named.statement.kind == "rule" else row.kind
        return replace(row.fact(), kind=kind), naming.statement_ids(fold, row)


def briefing(read: Read, question: questions.Briefing) -> Summary:
    with read.view() as fold:
        return briefings.of_scope(fold, read.sections(fold), question.task, question.budget, estimate)


def strikable(read: Read, question: questions.Strikable) -> list[str]:
    with read.view() as fold:
        if ids := briefings.ids_in_line(fold, read.sections(fold), question.task, question.text):
            return ids
    raise NotFound("the briefing no longer has that line, or all of it is a fact, which can be withdrawn")


def tell(read: Read, question: questions.Tell) -> tuple[str, Told]:
    loaded = {held_text(each) for text in question.loaded for each in markdown.wordings(text)}
    with read.view() as fold:
        return unasked.tell(fold, read.sections(fold), question, loaded)


def reopen(read: Read, question: questions.Reopen) -> list[Hit | None]:
    with read.view() as fold:
        return [opening.reopen(fold, reference) for reference in question.references]


def query(request: Request, question: questions.ProjectionQuery) -> bytes:
    name = question.name
    projections = request.worker.projections.layout.get(f"view-{name}")
    if not projections or not hasattr(projections[0], "query"):
        cause = "has no `query` method" if projections else "is not among the worker's `projections`"
        raise NotFound(f"the projection {name!r} {cause}")
    return request.read(_query, question, view=f"view-{name}")


def _query(read: Read, question: questions.ProjectionQuery) -> bytes:
    name = question.name
    projection: Any = read.layout[f"view-{name}"][0]
    with read.view(f"view-{name}") as fold:
        fold.owner = name
        try:
            result = projection.query(fold, **codec.unpack(question.arguments))
            codec.check(result, read.settings.event_depth, read.settings.event_values)
        except InvalidInput as error:
            raise InvalidInput(f"the query of {name!r}: {error}") from None
        except MemfoldError:
            raise
        except Exception as error:
            cause = codec.well_formed(secrets.Masker().text(f"{type(error).__name__}: {error}"))
            raise InvalidInput(f"the query of {name!r} raised {cause:.300}") from None
        return codec.pack(result)


def sessions(read: Read, _: questions.Sessions) -> list[SessionInfo]:
    found = sorted(read.archive.sessions(read.scope_id), key=lambda each: each.first_time)
    return [
        SessionInfo(s.name, s.events, s.bytes, times.moment(s.first_time), times.moment(s.last_time), bool(s.ended))
        for s in found
        if s.name != SCOPE_SESSION
    ]


def titles(read: Read, _: questions.Titles) -> dict[str, Title]:
    with read.view() as fold:
        return overview.titles(fold)


def done(read: Read, question: questions.Done) -> Summary | None:
    with read.view() as fold:
        return overview.done(fold, question.first, question.last)


def sessions_saying(read: Read, question: questions.SessionsSaying) -> dict[str, int]:
    with read.view() as fold:
        return mentions.by_session(fold, question.words)


HANDLERS: list[Handler[Any]] = [
    reader(questions.Events, events),
    reader(questions.History, history),
    reader(questions.Scan, scan),
    reader(questions.Event, event),
    reader(questions.Payload, payload),
    reader(questions.Judge, judge),
    reader(questions.GetPast, past),
    reader(questions.GetSummary, summary),
    reader(questions.Facts, facts),
    reader(questions.Correctable, correctable),
    reader(questions.Briefing, briefing),
    reader(questions.Strikable, strikable),
    reader(questions.Attempts, attempts.attempts),
    reader(questions.GetWarning, attempts.warning),
    reader(questions.Advice, attempts.advice),
    reader(questions.Tell, tell),
    reader(questions.Reopen, reopen),
    Handler(questions.ProjectionQuery, query),
    reader(questions.Sessions, sessions),
    reader(questions.Titles, titles),
    reader(questions.Done, done),
    reader(questions.SessionsSaying, sessions_saying),
]
