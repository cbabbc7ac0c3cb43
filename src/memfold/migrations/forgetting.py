"""9c5d73e logged a forgotten fact as the likeness of its text. Such an event now lists the ids of what it covers.

The ids are those that today's reading gives, since they must name what today's fold finds.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

from msgspec.structs import replace

from memfold.engine import codec, secrets
from memfold.engine.archive.interface import Archive
from memfold.engine.events import INTERNAL, PATTERNS, POLICY, SCOPE_SESSION, Record, Source
from memfold.engine.settings import Policy
from memfold.migrations.likeness import likeness
from memfold.projections.facts.answers import sentence_of
from memfold.projections.facts.projection import KeptStatements
from memfold.projections.facts.statements import Placed
from memfold.projections.facts.status import REPLY_WITHIN
from memfold.projections.reading.event import Reading
from memfold.projections.reading.statement import FORGET_FACT, REMEMBER, Statement
from memfold.projections.reading.topics import repeats
from memfold.projections.summaries.jobs import Summarised

_RECORDS_A_READ = 1000


def migrate(archive: Archive, _: Policy) -> None:
    for stored in archive.scopes():
        if old := [record for record in archive.read(stored.id, SCOPE_SESSION) if _likeness_in(record)]:
            search = _Search(old, _answered(archive, stored.id), _kept(archive, stored.id))
            found = search.among(_in_order(archive, stored.id, old[-1].seq))
            new = {record.position: replace(record, payload=codec.pack(ids)) for record, ids in found}
            archive.replace(stored.id, SCOPE_SESSION, new)


def ids_by_event(export: Callable[[], Iterable[Record]]) -> dict[str, list[str]]:
    """For each such event of an export, by its id. `export` reads it from the start."""
    old = list(filter(_likeness_in, export()))
    return {record.id: ids for record, ids in _Search(old).among(export())} if old else {}


def _likeness_in(record: Record) -> str:
    data = record.open().data if record.kind == FORGET_FACT else None
    return data if isinstance(data, str) else ""


def _in_order(archive: Archive, scope_id: int, upto: int) -> Iterator[Record]:
    reached = 0
    while reached < upto:
        records, reached = archive.read_scope(scope_id, reached, _RECORDS_A_READ)
        yield from records


def _answered(archive: Archive, scope_id: int) -> Iterator[Statement]:
    for item in archive.items("answers", scope_id):
        yield from codec.thaw(item.data, Summarised).facts if item.owner == "summaries" else ()


def _kept(archive: Archive, scope_id: int) -> Iterator[Placed]:
    for item in archive.items("kept", scope_id):
        yield from codec.thaw(item.data, KeptStatements).statements if item.owner == "facts" else ()


class _Search:
    """One pass over a scope's log, for what had the likenesses that the `old` events name."""

    def __init__(self, old: list[Record], answered: Iterable[Statement] = (), kept: Iterable[Placed] = ()) -> None:
        self._ids: dict[str, set[str]] = {_likeness_in(record): set() for record in old}
        self._kept = [(each, alike) for each in kept if (alike := likeness(each.statement.text)) in self._ids]
        self._answered: dict[Source, list[Statement]] = defaultdict(list)
        for statement in answered:
            self._answered[statement.source].append(statement)
        self._policy = Policy()
        self._questions: dict[str, str] = {}
        self._lately: dict[str, list[list[str]]] = defaultdict(list)
        """By session, the texts that were found in each of its last events."""

    def among(self, records: Iterable[Record]) -> Iterator[tuple[Record, list[str]]]:
        for record in records:
            if named := _likeness_in(record):
                kept = [each.statement for each, alike in self._kept if alike == named and each.seq < record.seq]
                ids = chain(self._ids[named], *((each.id, each.sentence) for each in kept))
                yield record, sorted(set(ids) - {""})
            elif record.kind in (POLICY, PATTERNS):
                self._change_masking(record)
            elif record.kind == REMEMBER or not record.kind.startswith(INTERNAL):
                self._read(record)

    def _change_masking(self, record: Record) -> None:
        """An id is of the masked text. A pattern is never dropped."""
        data = record.open().data
        new = Policy.of(data) if record.kind == POLICY else replace(self._policy, redact_patterns=tuple(data))
        patterns = dict.fromkeys((*self._policy.redact_patterns, *new.redact_patterns))
        self._policy = replace(new, redact_patterns=tuple(patterns))

    def _read(self, record: Record) -> None:
        event = secrets.masked(record, self._policy)
        reading, lately = Reading(event, self._questions.get(event.session, "")), self._lately[event.session]
        if event.message.role != "system":
            self._questions[event.session] = reading.closing_question
        said = [(text, each.id) for each in reading.statements for text in (each.text, each.words)]
        for each in self._answered.get(event.source, ()):
            said += [(each.text, each.id), (each.text, sentence_of(each, reading.sentences))]
        if event.message.role == "user":
            said += [(each.text, each.id) for each in reading.sentences]
        elif event.message.role == "assistant":  # A reply that repeats it goes with it.
            said += [
                (text, each.id) for text in chain(*lately) for each in reading.sentences if repeats(each.text, text)
            ]
        found = [(text, id, alike) for text, id in said if (alike := likeness(text)) in self._ids]
        for _, id, alike in found:
            self._ids[alike].add(id)
        lately.append([] if event.message.role == "assistant" else [text for text, _, _ in found])
        del lately[:-REPLY_WITHIN]
