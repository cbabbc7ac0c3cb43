"""Embeddings: made in the background, kept in the archive by content and model, and blended into recall."""

import os
import re
import time
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import structlog
from platformdirs import user_cache_path

from memfold.engine import traces
from memfold.engine.archive.interface import Item, StoredScope
from memfold.engine.errors import InvalidInput
from memfold.engine.events import fingerprint
from memfold.engine.fold.projection import MAIN, Fold
from memfold.engine.fold.shard import Shard
from memfold.engine.model import spending
from memfold.engine.model.endpoint import Endpoint
from memfold.engine.model.request import ModelError, Paused
from memfold.engine.times import NEVER
from memfold.engine.tokens import estimate
from memfold.projections.facts import table
from memfold.projections.search import index
from memfold.projections.search import projection as search
from memfold.projections.summaries import tree
from memfold.worker.similarity import Place, QueryVector, embedding_key

if TYPE_CHECKING:
    from memfold.engine.runtime.process import Worker

logger = structlog.get_logger()

LOCAL = "local:"
_BATCH = 64
_LONGEST = 2000
_RETRY_AFTER = 10
_QUERY_TIMEOUT = 2
_EMBEDDED = "embedded"
_NOTE_EVERY = 2
"""In seconds: how often that note of a remote archive is brought up to date."""
_SEARCH_FOR = "Represent this sentence for searching relevant passages: "
_PREFIXES = {
    r"\be5-(?!mistral)(?!.*instruct)": ("query: ", "passage: "),
    r"\bnomic-embed-text": ("search_query: ", "search_document: "),
    r"\bembeddinggemma": ("task: search result | query: ", "title: none | text: "),
    r"\bbge-\w+-en|\bmxbai-embed|\bsnowflake-arctic-embed(?!.*2)": (_SEARCH_FOR, ""),
}
"""By a model's name: what it was trained to find before a query, and before a text."""


@cache
def _local_model(name: str) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    if name.lower() not in {model["model"].lower() for model in TextEmbedding.list_supported_models()}:
        TextEmbedding.add_custom_model(name, PoolingType.MEAN, normalization=True, sources=ModelSource(hf=name), dim=1)
    return TextEmbedding(name, cache_dir=str(user_cache_path("memfold") / "models"))


def embed_locally(name: str, texts: list[str]) -> list[list[float]]:
    try:
        return [vector.tolist() for vector in _local_model(name).embed(texts)]
    except Exception as error:  # The hub and the runtime raise all sorts.
        raise Paused(f"the local model {name} failed with {type(error).__name__}", wait=60) from None


class Vectors:
    def __init__(self, model: str, timeout: float) -> None:
        self.model = model
        known = (pair for name, pair in _PREFIXES.items() if re.search(name, model.lower()))
        self._query_prefix, self._text_prefix = next(known, ("", ""))
        self._embedder = f"{model} {self._text_prefix}".rstrip()
        self._embed: Callable[[list[str]], list[list[float]]] = partial(Endpoint(timeout).embed, model)
        self._embed_query: Callable[[list[str]], list[list[float]]] = partial(Endpoint(_QUERY_TIMEOUT).embed, model)
        if model.startswith(LOCAL):
            if not find_spec("fastembed"):
                raise InvalidInput(f"{model} needs an extra. In memfold's checkout, run: pip install '.[local]'")
            self._embed = self._embed_query = partial(embed_locally, model.removeprefix(LOCAL))
        self._paused: dict[str, tuple[float, str]] = {}
        self._done: dict[Shard, int] = {}
        self._shapes: dict[tuple[Shard, int], object] = {}
        self._shards: set[Shard] = set()
        self._refused: set[bytes] = set()
        self._writes = 0
        self._noted = 0.0

    def pause_of(self, tenant: str) -> str | None:
        pauses = (self._paused.get(name, (0, "")) for name in ("", tenant))
        return next((reason for until, reason in pauses if until > time.monotonic()), None)

    def _key(self, hash: bytes) -> str:
        return embedding_key(hash, self._embedder)

    def missing(self, fold: Fold) -> dict[bytes, Place]:
        """By the hash of its text, a passage for each embedding that should be there and is not."""
        have = set(fold.archive.keys("embeddings", fold.scope_id))
        wanted = search.to_embed(fold).items()
        return {hash: place for place, hash in wanted if self._key(hash) not in have and hash not in self._refused}

    def waiting(self, shard: Shard) -> bool:
        """Whether some scope has changed since it was embedded, and is not paused."""
        changed = shard.archive.scopes(self._reached(shard))
        return any(not self.pause_of(stored.tenant) for stored in changed)

    def _reached(self, shard: Shard) -> int:
        """A seq up to which every scope is embedded. With a remote archive, an earlier owner may have said."""
        noted = shard.archive.note(_EMBEDDED, {}).get(self._setup(shard), 0) if shard.archive.remote else 0
        return max(self._done.get(shard, 0), int(noted))

    def _setup(self, shard: Shard) -> str:
        """Another model, or other rows, need other embeddings."""
        return self._key(shard.main.bookmarks.signature if shard.main.bookmarks else b"")

    def _note_reached(self, shard: Shard) -> None:
        """The next owner loads the scopes that have changed since."""
        note = {self._setup(shard): self._reached(shard)}
        if shard.archive.remote and shard.archive.note(_EMBEDDED) != note:
            shard.archive.set_note(_EMBEDDED, note)

    def catch_up(self, worker: "Worker") -> bool:
        """In each scope that has changed, embed what is missing and drop what is no longer wanted."""
        if noting := time.monotonic() - self._noted > _NOTE_EVERY:
            self._noted = time.monotonic()
        shards = [owned.shard for owned in worker.shards if owned.shard]
        self._keep_only(shards)
        for shard in shards:
            reached, complete = shard.main.backlog.reached(), True
            for stored in shard.archive.scopes(self._reached(shard)):
                shard.main.backlog.wake(stored.id)
                if worker.stopping.is_set() or not shard.main.backlog.keeps_up(stored.id):
                    complete = False
                    continue
                with shard.main.reading(stored.id) as fold:
                    shape = search.embedding_shape(fold)
                if self._shapes.get((shard, stored.id)) != shape:
                    drop_unused(shard, stored.id)
                    if self._embed_scope(worker, shard, stored):
                        self._shapes[shard, stored.id] = shape
                    else:
                        complete = False
            if complete:
                self._done[shard] = reached
            if noting:
                self._note_reached(shard)
        return False

    def _keep_only(self, shards: list[Shard]) -> None:
        """Forget the shards that the worker has let go of."""
        self._done = {shard: head for shard, head in self._done.items() if shard in shards}
        if self._shards - set(shards):
            self._shapes = {key: shape for key, shape in self._shapes.items() if key[0] in shards}
        self._shards = set(shards)

    def _embed_scope(self, worker: "Worker", shard: Shard, stored: StoredScope) -> bool:
        if self.pause_of(stored.tenant):
            return False
        with shard.main.reading(stored.id) as fold:
            missing = list(self.missing(fold).items())
        for start in range(0, len(missing), _BATCH):
            with shard.main.reading(stored.id) as fold:
                if not fold.steady():
                    return False
                erasures = shard.archive.scope(stored.id).erasures
                found = ((hash, _passage(fold, *place)) for hash, place in missing[start : start + _BATCH])
                texts = {hash: self._text_prefix + text for hash, text in found if fingerprint(text) == hash}
            vectors = self._call(worker, stored.tenant, list(texts.values()), self._embed) if texts else []
            if vectors is None:
                return False
            made = dict(zip(texts, vectors, strict=False))
            self._refused.update(hash for hash, vector in made.items() if vector is None)
            items = [Item(self._key(hash), v.astype("<f2").tobytes()) for hash, v in made.items() if v is not None]
            with shard.archive.writing():
                if not (now := shard.archive.scope(stored.id)).name or now.erasures != erasures:
                    return False  # It may have been erased while the embedder worked.
                shard.archive.put("embeddings", stored.id, items)
            self._writes += 1
            worker.announce()
            if len(vectors) < len(texts):
                return False
        return True

    def _call(
        self, worker: "Worker", tenant: str, texts: list[str], embed: Callable[[list[str]], Any]
    ) -> list[Any] | None:
        """Unit vectors, with None for a text that the embedder will not take. Fewer or None if the rest must wait."""
        import numpy

        now, limit = worker.clock(), worker.settings.quota_of(tenant).daily_embeddings
        if not worker.redis.run(spending.reserve(tenant, now, "embeddings", len(texts), limit)):
            if len(texts) == 1:
                self._paused[tenant] = (time.monotonic() + 60, f"the daily quota of {limit:,} embeddings is spent")
                return None
            return self._halves(worker, tenant, texts, embed)
        texts = [text[:_LONGEST] for text in texts]
        provider = "fastembed" if self.model.startswith(LOCAL) else "openai"
        try:
            with traces.model_call("embeddings", self.model, provider) as add:
                add(lambda: traces.usage(sum(map(estimate, texts)), 0))
                matrix = numpy.nan_to_num(numpy.array(embed(texts), dtype="float32"))
        except ModelError as error:
            worker.redis.run(spending.count(tenant, now, embeddings=-len(texts), embedding_failures=1))
            if embed is self._embed and not isinstance(error, Paused) and self._works():
                # The embedder is up, so some text is at fault, most likely by its length.
                if len(texts) > 1:
                    return self._halves(worker, tenant, texts, embed)
                return (
                    self._call(worker, tenant, [texts[0][: len(texts[0]) // 2]], embed)
                    if len(texts[0]) > 100
                    else [None]
                )
            logger.warning("embedding paused", reason=error.reason)
            self._paused[""] = (
                time.monotonic() + max(error.wait, _RETRY_AFTER * worker.settings.model_backoff),
                error.reason,
            )
            return None
        worker.redis.run(spending.count(tenant, now, embedding_tokens=sum(map(estimate, texts))))
        return list(matrix / numpy.maximum(numpy.linalg.norm(matrix, axis=1, keepdims=True), 1e-9))

    def _halves(
        self, worker: "Worker", tenant: str, texts: list[str], embed: Callable[[list[str]], Any]
    ) -> list[Any] | None:
        first = self._call(worker, tenant, texts[: len(texts) // 2], embed)
        if first is None or len(first) < len(texts) // 2:
            return first
        return first + (self._call(worker, tenant, texts[len(texts) // 2 :], embed) or [])

    def _works(self) -> bool:
        try:
            return bool(self._embed(["ready?"]))
        except ModelError:
            return False

    def of_query(self, worker: "Worker", tenant: str, query: str) -> QueryVector | None:
        """None if the embedder is away. Text search then answers alone."""
        if self.pause_of(tenant) or not query.strip():
            return None
        vector = next(iter(self._call(worker, tenant, [self._query_prefix + query], self._embed_query) or ()), None)
        return None if vector is None else QueryVector(vector, self._embedder, self._writes)


def drop_unused(shard: Shard, scope_id: int) -> None:
    """Delete the embeddings whose text no generation of views holds."""
    if not (stored := shard.archive.keys("embeddings", scope_id)):
        return
    wanted: set[str] = set()
    for view in [generation.views[MAIN] for generation in (shard.live, *shard.aside.values())]:
        with view.reading(scope_id) as fold:
            if view is shard.main and not fold.steady():
                return
            if fold.steady():
                wanted.update(hash.hex() for hash in search.to_embed(fold).values())
    shard.archive.delete("embeddings", scope_id, [key for key in stored if key.partition(" ")[0] not in wanted])


def _passage(fold: Fold, id: int, start: int) -> str:
    if not (document := next(iter(index.documents(fold, [id], -NEVER)), None)):
        return ""
    text = _text(fold, id, document.name, document.position)
    return search.embedded_passages(text, document.voice).get(start, "")


def _text(fold: Fold, id: int, name: str, position: int) -> str:
    if index.lane_of(id) == index.FACTS:
        return row.text if (row := table.get(fold, name)) else ""
    if index.lane_of(id) == index.SUMMARIES:
        return search.summary_text(node.lines) if (node := tree.load(fold, "chunk", name)) else ""
    return "".join(map(search.text_of, fold.read(name, position, position + 1)))
