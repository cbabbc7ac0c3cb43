"""The questions that erase: what goes, and what is then checked."""

from contextlib import suppress
from itertools import islice
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from memfold.engine import codec
from memfold.engine.archive import erasure
from memfold.engine.archive.intake import Arrival, tombstone
from memfold.engine.archive.interface import KnownEvent, Removal, StoredScope
from memfold.engine.errors import NotFound, Unavailable
from memfold.engine.events import INTERNAL, RETRACTED, SCOPE_SESSION, TICK, Record, Source, fingerprint
from memfold.engine.fold.projection import Fold
from memfold.engine.redis import keys
from memfold.engine.redis.connection import command
from memfold.engine.redis.log import decode_entry
from memfold.engine.times import NEVER
from memfold.projections import questions
from memfold.projections.facts import endings, naming, removal, statements, table
from memfold.projections.facts.statements import Stored
from memfold.projections.reading.statement import FORGET_FACT, INHERIT, WITHDRAW, WITHDRAWN
from memfold.projections.reading.topics import topics
from memfold.projections.results import MOST_NAMED, Erasure
from memfold.projections.search import projection as search
from memfold.projections.summaries import outline
from memfold.projections.summaries.projection import RETRY
from memfold.worker import quotas
from memfold.worker.echoes import Echoes
from memfold.worker.forgetting import Forgotten
from memfold.worker.request import Handler, Request

_COUNTED = ("events", "summaries", "facts", "search_documents", "answers", "embeddings")


class _Target(Struct):
    """Some `events` of a session, or with None all of them; or with no session, the scope.

    Of a fact, the `remember()` events go, and its other statements count as never made.
    """

    session: str | None
    events: list[str] | None = None
    said: list[Stored] = []
    tombstones: list[bytes] = []
    """Tell a fact that was forgotten from one that never was, when it is asked for again by any of its ids."""


def forget(request: Request, question: questions.Forget) -> Erasure:
    session = question.session
    with request.reading() as fold:
        target = (
            _of_fact(fold, question.fact)
            if question.fact
            else _Target(session, None if question.event is None else [question.event])
        )
        planned, before = _plan(fold, target), _counts(fold)
        if question.dry_run:
            return planned
        if target.events is None:
            below = [] if session is None else [session]
            erasure.note_time(request.archive, request.scope.tenant, request.scope.name, *below)
        _erase(request, fold, target)
    checked = _complete(request, [(fold.scope_id, target)])
    with request.reading() as fold:
        after = _counts(fold)
    removed = {name: max(count - after[name], 0) for name, count in before.items()}
    return replace(planned, removed=planned.removed | removed, checked=checked)


def erase_tenant(request: Request, question: questions.EraseTenant) -> Erasure:
    request.wait(request.asked.unarchived)
    receipts = [Erasure(dict.fromkeys(_COUNTED, 0), [], [])]
    if not (shard := request.owned.shard):
        return receipts[0]
    if not question.dry_run:
        erasure.note_time(shard.archive, request.scope.tenant)
    for stored in [each for each in shard.archive.scopes() if each.tenant == request.scope.tenant]:
        request.folded(shard.main, stored.id)
        with shard.main.reading(stored.id) as fold:
            fold.now, target = request.worker.clock(), _Target(None)
            planned = _plan(fold, target)
            receipts.append(replace(planned, removed=planned.removed | _counts(fold)))
            if not question.dry_run:
                _erase(request, fold, target)
    request.worker.removals[request.owned].follow()
    return Erasure.of_all(receipts)


def finish_erasing(request: Request, _: questions.FinishErasing) -> list[str] | None:
    if not request.owned.shard:
        return None
    if request.scope.tenant in request.archive.stored_by_tenant():
        raise Unavailable("the tenant was written to during its erasure; ask again")
    return _complete(request, [])


def erased_rows(request: Request, question: questions.ErasedRows) -> list[bool]:
    return erasure.erased_rows(request.archive, request.scope, question.session, question.rows, question.by_hook)


def _of_fact(fold: Fold, id: str) -> _Target:
    named = naming.statement_named(fold, id)
    if not (fact := named and table.of_statement(fold, named)):
        tombstones = _tombstones(fold, [id])
        archived = fold.archive.positions(fold.scope_id, [Source(SCOPE_SESSION, id)])
        if not (archived or fold.archive.tombstones_among(tombstones)):
            raise NotFound(f"there is no fact {id!r}; `memfold facts --history` lists their ids")
        return _Target(SCOPE_SESSION, [id], [], tombstones)
    # The same words may have held before, and a withdrawal's reason may repeat them.
    versions = table.rows(fold, "subject = ?", fact.subject)
    if any((new := table.successor(fold, each)) and new.subject == fact.subject for each in versions):
        versions = [each for each in versions if each.text == fact.text]  # A small correction is another fact.
    found = [row for each in versions for row in statements.of_fact(fold, each.subject, each.ended_by)]
    enders = filter(None, (statements.at(fold, each.ended_by) for each in versions))
    found += [row for row in enders if _has_a_reason(row)]
    found += [each for row in found if row.statement.origin == "pattern" for each in _retelling(fold, row, found)]
    remembered = [row.statement.source.id for row in found if not row.statement.source.session]
    tombstones = _tombstones(fold, [id, *remembered, *(each.id for each in versions)])
    return _Target(SCOPE_SESSION, remembered, [row for row in found if row.statement.source.session], tombstones)


def _tombstones(fold: Fold, ids: list[str]) -> list[bytes]:
    return [tombstone(fold.scope, SCOPE_SESSION, fingerprint(id), b"fact") for id in dict.fromkeys(ids)]


def _retelling(fold: Fold, said: Stored, but: list[Stored]) -> list[Stored]:
    """A model's statements of the same event that say all that it says, and more. Their own sentences stay."""
    where = "session = ? AND position = ? AND event = ? AND by_model"
    source, about = said.statement.source, topics(said.statement.text)
    return [
        replace(row, placed=replace(row.placed, statement=replace(row.statement, sentence="")))
        for row in statements.select(fold, where, source.session, said.placed.position, source.id)
        if about and about <= topics(row.statement.text) and row not in but
    ]


def _has_a_reason(row: Stored) -> bool:
    said = row.statement
    return not (said.source.session or row.wording) and said.text != WITHDRAWN


def _going(fold: Fold, target: _Target) -> list[Stored]:
    """The statements that go."""
    assert target.session is not None
    if target.events is None:
        return statements.select(fold, "session = ?", target.session)
    in_sentences = [row for each in target.said for row in statements.select(fold, "id = ?", each.statement.sentence)]
    return naming.made_in(fold, [Source(target.session, id) for id in target.events]) + target.said + in_sentences


def _consequences(fold: Fold, going: list[Stored]) -> removal.Consequences:
    """What erasing these statements does to the facts. A withdrawal loses only its reason, so it is left out."""
    return removal.of_removing(fold, [row for row in going if not _has_a_reason(row)])


def _known_events(fold: Fold, target: _Target) -> list[KnownEvent]:
    assert target.session is not None
    hashes = None if target.events is None else [fingerprint(id) for id in target.events]
    return fold.archive.known_events(fold.scope_id, target.session, hashes)


def _plan(fold: Fold, target: _Target) -> Erasure:
    archive, session = fold.archive, target.session
    if session is None:
        count = archive.scope(fold.scope_id).events + len(archive.known_events(fold.scope_id, SCOPE_SESSION))
        ids = [row.id for row in table.rows(fold, "1 LIMIT ?", MOST_NAMED)]
        return Erasure({"events": count, "facts": table.count(fold)}, [], [], [], ids)
    if target.events is None:
        stored, named = archive.session(fold.scope_id, session), _first_events(fold, session)
        count = stored.events or len(named) if stored else 0
    else:
        named = list(archive.positions(fold.scope_id, [Source(session, id) for id in target.events]))
        count = len(named)
    facts, still_in = _consequences(fold, _going(fold, target)), [row.statement.source for row in target.said]
    return Erasure(
        removed={"events": count, "facts": len(facts.gone)},
        checked=[],
        still_in=list(dict.fromkeys(still_in)),
        events=named[:MOST_NAMED],
        facts=facts.gone[:MOST_NAMED],
        holding_again=facts.holding_again[:MOST_NAMED],
    )


def _first_events(fold: Fold, session: str) -> list[Source]:
    """The session's first events that a user logged, popped ones included."""
    records = fold.archive.read(fold.scope_id, session)
    own = (record for record in records if record.kind == RETRACTED or not record.kind.startswith(INTERNAL))
    return [Source(session, record.id) for record in islice(own, MOST_NAMED)]


def _counts(fold: Fold) -> dict[str, int]:
    return {
        "summaries": sum(outline.statuses(fold).values()),
        "facts": table.count(fold),
        "search_documents": search.size(fold),
        "answers": fold.archive.count("answers", fold.scope_id),
        "embeddings": fold.archive.count("embeddings", fold.scope_id),
    }


def _erase(request: Request, fold: Fold, target: _Target) -> None:
    archive, shard, session = request.archive, request.shard, target.session
    # Every tenant of the shard waits for the archive's lock, so what the view alone can tell is worked out first.
    going = [] if session is None else _going(fold, target)
    inherited = _consequences(fold, going).inherited
    with request.owned.publisher.lock, archive.writing():
        if not (stored := archive.scope(fold.scope_id)).name:
            return
        if session is None:
            return erasure.erase_scope(archive, stored)
        known, whole = _known_events(fold, target), target.events is None
        if not (known or target.said or (whole and archive.session(stored.id, session))):
            return
        archive.update_scope(stored.id, erasures=stored.erasures + 1)
        forgotten = Forgotten(fold, target.said)
        _keep_endings(request, fold, going, inherited)
        if Echoes(fold, session, target.events).remove() | forgotten.remove_from_archive():
            shard.log(stored.scope, RETRY, None, fold.now)
        if whole:
            erasure.erase_session(archive, stored, session)
        elif known:
            erasure.erase_events(archive, stored, session, known)
            erasure.erase_originals(archive, stored, session, target.events or ())
        _forget_statements(request, stored, target.tombstones, sorted(forgotten.ids))
        shard.log(stored.scope, TICK, None, fold.now)  # Timers that the fold sets again fire at once.


def _keep_endings(request: Request, fold: Fold, going: list[Stored], inherited: dict[str, list[str]]) -> None:
    """What was withdrawn stays so without its reason, and what an ended version had replaced stays replaced."""
    for row in filter(_has_a_reason, going):
        ends = [*endings.named_by(fold, row.statement), *inherited.pop(row.statement.id, ())]
        record = Record("", WITHDRAW, codec.pack({"text": WITHDRAWN, "ends": ends}), row.statement.time, fold.now)
        request.shard.ingest([Arrival(fold.scope, record)])
    if inherited:
        request.shard.log(fold.scope, INHERIT, inherited, fold.now)


def _forget_statements(request: Request, stored: StoredScope, tombstones: list[bytes], ids: list[str]) -> None:
    if tombstones:
        request.archive.add_tombstones(tombstones)
    if ids:
        request.shard.log(stored.scope, FORGET_FACT, ids, request.worker.clock())
        erasure.announce(request.archive, Removal(stored.id, stored.scope, "erased", SCOPE_SESSION, NEVER, []))


def _complete(request: Request, erased: list[tuple[int, _Target]]) -> list[str]:
    """Follow the erasure everywhere. Then look again, and name the stores in which nothing was found."""
    removals, archive = request.worker.removals[request.owned], request.archive
    last = archive.last_removal()
    removals.follow()
    removals.drop_done()
    if any(number <= last for number in archive.removals()) or any(_in_archive(request, *each) for each in erased):
        raise Unavailable("the erasure is not complete; it is resumed in the background, so ask again")
    checked = ["archive", "views"]
    if removals.wipe():
        checked.append("cache" if archive.remote else "files")  # Postgres's own files are beyond a wipe.
    if request.worker.settings.rewrite_aof:
        checked.append("aof")
    # Of a whole scope or tenant, the keys that were not deleted are those that were appended to meanwhile.
    appended = all(target.session is None for _, target in erased) and removals.lingering(request.scope.tenant)
    if not appended and not any(_in_redis(request, target) for _, target in erased):
        checked.append("redis")
    quotas.publish(request.owned, request.shard)
    quotas.gate(request.worker)
    return checked


def _in_archive(request: Request, scope_id: int, target: _Target) -> bool:
    if target.session is None:
        return bool(request.archive.scope(scope_id).name)
    if target.events is None:
        return bool(request.archive.session(scope_id, target.session))
    return bool(request.archive.positions(scope_id, [Source(target.session, id) for id in target.events]))


def _in_redis(request: Request, target: _Target) -> bool:
    run, shard_keys = request.worker.redis.run, request.owned.keys
    if target.session is None:
        return bool(run(command("EXISTS", shard_keys.scope(request.scope))))
    names = keys.session_keys(shard_keys.session(request.scope, target.session))
    if target.events is None:
        return bool(run(command("EXISTS", *names)))
    for _, fields in run(command("XRANGE", names[1], "-", "+")):
        with suppress(msgspec.DecodeError):
            if decode_entry(fields.get(b"e", b"")).id in target.events:
                return True
    return False


HANDLERS: list[Handler[Any]] = [
    Handler(questions.Forget, forget),
    Handler(questions.EraseTenant, erase_tenant),
    Handler(questions.FinishErasing, finish_erasing),
    Handler(questions.ErasedRows, erased_rows),
]
