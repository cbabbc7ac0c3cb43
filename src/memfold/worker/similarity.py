"""The passages whose embeddings are nearest to a query's. This runs in the read process."""

from typing import Any

from msgspec import Struct

from memfold.engine.fold.projection import Fold
from memfold.projections.search import projection as search
from memfold.projections.search.candidates import Similar

_MATRICES = 8
_NEAREST = 200
_ENOUGH_FOR_A_MEAN, _USUAL_COSINE, _LEAST_SPREAD = 20, 0.15, 0.05

Place = tuple[int, int]
"""A document, and the offset of a passage in it."""


class QueryVector(Struct, frozen=True):
    """`embedder` is as in `embedding_key`. `writes` counts how often the worker has stored embeddings."""

    vector: Any
    embedder: str
    writes: int


def embedding_key(hash: bytes, embedder: str) -> str:
    """By the hash of its text, and the model's name with what it is given before each text."""
    return f"{hash.hex()} {embedder}"


def similar(fold: Fold, query: QueryVector, matrices: dict[Any, Any]) -> Similar:
    """Only what stands out from the scope's usual cosine counts, as models differ in that."""
    key, version = (fold.scope, fold.scope_id, len(query.vector)), (search.embedding_shape(fold), query.writes)
    cached = matrices.pop(key, None)
    if not cached or cached[0] != version:
        cached = (version, *_load(fold, query))
    _, places, matrix = matrices[key] = cached
    for old in list(matrices)[:-_MATRICES]:
        matrices.pop(old, None)
    found: Similar = {}
    if places:
        cosines = matrix @ query.vector
        usual = float(cosines.mean()) if len(places) >= _ENOUGH_FOR_A_MEAN else _USUAL_COSINE
        spread = max(float(cosines.max()) - usual, _LEAST_SPREAD)
        for row in (-cosines).argsort(kind="stable")[:_NEAREST]:
            if (above := float(cosines[row]) - usual) > 0:
                found.setdefault(places[row][0], {})[places[row][1]] = above / spread
    return found


def _load(fold: Fold, query: QueryVector) -> tuple[list[Place], Any]:
    import numpy

    width = len(query.vector)
    wanted = {place: embedding_key(hash, query.embedder) for place, hash in search.to_embed(fold).items()}
    stored = fold.archive.get("embeddings", fold.scope_id, set(wanted.values()))
    found = {place: stored[key].data for place, key in wanted.items() if key in stored}
    found = {place: vector for place, vector in found.items() if len(vector) == 2 * width}
    return list(found), numpy.frombuffer(b"".join(found.values()), "<f2").reshape(-1, width).astype("float32")
