"""Answering a recall. The worker embeds the query, and the read process searches."""

from msgspec import Struct

from memfold.engine import secrets, times
from memfold.engine.fold.projection import Fold
from memfold.engine.reads.read import Read
from memfold.projections.facts import table
from memfold.projections.reading.statement import USED
from memfold.projections.results import Hit, Query
from memfold.projections.search.candidates import Matches
from memfold.projections.search.recall import Recall
from memfold.worker import similarity
from memfold.worker.request import Request
from memfold.worker.similarity import QueryVector

_COUNTED_AS_USED = 10


class SearchResult(Struct, frozen=True):
    """`used` has the facts whose use is to be logged. `candidates` counts the documents that were scored."""

    scope_id: int
    hits: list[Hit]
    used: list[str]
    candidates: int


def recall(request: Request, query: Query) -> SearchResult:
    vector, worker = None, request.worker
    if request.vectors:
        masked = secrets.masker(worker.settings).text(query.query)
        vector = request.vectors.of_query(worker, request.scope.tenant, masked)
    found = request.read(_search, query, vector)
    if found.used:
        request.shard.log(request.scope, USED, found.used, worker.clock())
    if query.publish:
        request.owned.publisher.freshen(found.scope_id)
    return found


def _search(read: Read, query: Query, vector: QueryVector | None) -> SearchResult:
    with read.view() as fold:
        recalled = Recall(fold, query, similarity.similar(fold, vector, read.cache) if vector else {})
        unused = set() if query.peek else _long_unused(fold, recalled.found)
    hits = recalled.hits()
    used = [hit.fact for hit in hits[:_COUNTED_AS_USED] if hit.fact in unused]
    return SearchResult(read.scope_id, hits, used, recalled.found.matched)


def _long_unused(fold: Fold, found: Matches) -> set[str]:
    """Use extends a fact's life. One event an hour is enough for that."""
    rows = [row for each in found.candidates if each.hit.fact for row in table.rows(fold, "id = ?", each.hit.fact)]
    return {row.id for row in rows if (row.last_used or 0) < fold.now - times.HOUR and row.expires > fold.now}
