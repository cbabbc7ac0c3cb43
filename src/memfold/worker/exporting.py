"""A scope's export, a page at a time: its events and, if asked, the facts and summaries made from them."""

from memfold.engine.fold.projection import Fold
from memfold.engine.reads.read import Read
from memfold.engine.times import NEVER
from memfold.projections.facts import table
from memfold.projections.questions import Export, ExportPlace, History
from memfold.projections.summaries import outline
from memfold.replay.transcripts.formats.export import derived_line, export_line, exportable
from memfold.worker import reads

_SUMMARIES_A_PAGE = 200

Page = tuple[list[str], ExportPlace | None]


def export(read: Read, question: Export) -> tuple[str, ExportPlace | None]:
    if question.place.part == "events":
        lines, following = _events(read, question)
    else:
        with read.view() as fold:
            lines, following = (_facts if question.place.part == "facts" else _summaries)(fold, question)
    return "".join(f"{line}\n" for line in lines), following


def _events(read: Read, question: Export) -> Page:
    records, reached = reads.history(read, History(question.place.seq))
    wanted = (record for record in records if question.session in (None, record.session) and exportable(record.kind))
    lines = [export_line(record.open()) for record in wanted]
    if reached is not None:
        return lines, ExportPlace("events", reached)
    return lines, ExportPlace("facts") if question.derived else None


def _facts(fold: Fold, question: Export) -> Page:
    facts = table.listed(fold, kind=None, key=None, as_of=None, history=True)
    if question.session is not None:
        facts = [fact for fact in facts if any(source.session == question.session for source in fact.sources)]
    return [derived_line("fact", fact) for fact in facts], ExportPlace("summaries")


def _summaries(fold: Fold, question: Export) -> Page:
    """Those that have expired too, since they are still stored."""
    names = [name for name in outline.names(fold, question.session) if name > question.place.summary]
    page = names[:_SUMMARIES_A_PAGE]
    found = filter(None, (outline.read(fold, level, key, -NEVER) for level, key in page))
    following = ExportPlace("summaries", summary=page[-1]) if len(page) < len(names) else None
    return [derived_line("summary", summary) for summary in found], following
