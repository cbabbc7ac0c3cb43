"""Embeddings: made in the background, kept in the archive by content and model, and blended into recall."""

import os
import time
from collections.abc import Callable
from functools import cache, lru_cache, partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import structlog
from platformdirs import user_cache_path

from memfold.engine.archive import erasure
from memfold.engine.errors import InvalidInput
from memfold.engine.fold.shard import Shard
from memfold.engine.fold.view import masked
from memfold.engine.model import spending
from memfold.engine.model.endpoint import Endpoint, ModelError, Paused
from memfold.engine.tokens import estimate
from memfold.projections.facts import projection as facts
from memfold.projections.search import index
from memfold.projections.search import projection as search
from memfold.projections.summaries import tree

if TYPE_CHECKING:
    from memfold.engine.worker.process import Worker

logger = structlog.get_logger()

LOCAL = "local:"
_BATCH = 64
_LONGEST = 2000
_RETRY_AFTER = 10
_QUERY_TIMEOUT = 2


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
        self._embed: Callable[[list[str]], list[list[float]]] = partial(Endpoint(timeout).embed, model)
        self._embed_query: Callable[[list[str]], list[list[float]]] = partial(Endpoint(_QUERY_TIMEOUT).embed, model)
        if model.startswith(LOCAL):
            if not find_spec("fastembed"):
                raise InvalidInput(f"{model} needs an extra. In memfold's checkout, run: pip install '.[local]'")
            self._embed = self._embed_query = partial(embed_locally, model.removeprefix(LOCAL))
        self._paused: dict[str, tuple[float, str]] = {}
        self._done: dict[Shard, tuple[Any, ...]] = {}
        self._refused: set[bytes] = set()
        self._matrix = lru_cache(maxsize=8)(self._load)
        self._writes = 0

    def pause_of(self, tenant: str) -> str | None:
        pauses = (self._paused.get(name, (0, "")) for name in ("", tenant))
        return next((reason for until, reason in pauses if until > time.monotonic()), None)

    def missing(self, shard: Shard, scope_id: int) -> list[int]:
        """Documents that should have an embedding and have none."""
        sql = "SELECT hash FROM embeddings WHERE scope_id = ? AND model = ?"
        have = {hash for (hash,) in shard.archive.db.run(sql, (scope_id, self.model))} | self._refused
        wanted = shard.main.db.run("SELECT hash, id FROM embedded WHERE scope_id = ?", (scope_id,))
        return list({hash: id for hash, id in wanted if hash not in have}.values())

    def catch_up(self, worker: "Worker") -> bool:
        """In each scope that has changed, embed what is missing and drop what is no longer wanted."""
        for shard in [relay.shard for relay in worker.relays if relay.shard]:
            with shard.lock:
                sql = "SELECT scope_id, count(*), max(id), total(id) FROM embedded GROUP BY 1"
                if worker.stopping.is_set() or self._done.get(shard, (None,))[0] == shard.main.db.conn.total_changes:
                    continue
                changes, states = shard.main.db.conn.total_changes, set(shard.main.db.run(sql))
                earlier = self._done.get(shard, (None, set()))[1]
                for scope_id in {state[0] for state in earlier - states}:
                    erasure.drop_unused_embeddings(shard, scope_id)
            known = earlier & states
            known |= {state for state in states - known if self._embed_scope(worker, shard, state[0])}
            self._done[shard] = (changes if known == states else None, known)
        return False

    def _embed_scope(self, worker: "Worker", shard: Shard, scope_id: int) -> bool:
        with shard.lock:
            tenant = shard.archive.scope(scope_id).tenant
            if self.pause_of(tenant):
                return False
            ids = self.missing(shard, scope_id)
        for start in range(0, len(ids), _BATCH):
            with shard.lock:
                texts = {id: text for id in ids[start : start + _BATCH] if (text := _text(shard, scope_id, id))}
            vectors = self._call(worker, tenant, list(texts.values()), self._embed) if texts else []
            if vectors is None:
                return False
            with shard.lock, shard.archive.db.transaction():
                for id, vector in zip(texts, vectors, strict=False):
                    # Read again, since it may have been erased while the embedder worked.
                    hash = shard.main.db.value("SELECT hash FROM embedded WHERE scope_id = ? AND id = ?", scope_id, id)
                    if hash and vector is None:
                        self._refused.add(hash)
                    elif hash and _text(shard, scope_id, id) == texts[id]:
                        row = (scope_id, self.model, hash, vector.astype("<f2").tobytes())
                        shard.archive.db.run("INSERT OR IGNORE INTO embeddings VALUES (?, ?, ?, ?)", row)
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
        try:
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

    def of_query(self, worker: "Worker", tenant: str, query: str) -> Any:
        """None if the embedder is away. Text search then answers alone."""
        if self.pause_of(tenant) or not query.strip():
            return None
        return next(iter(self._call(worker, tenant, [query], self._embed_query) or ()), None)

    def similar(self, shard: Shard, scope_id: int, query: Any) -> dict[int, float]:
        shape = shard.main.db.run("SELECT count(*), total(id) FROM embedded WHERE scope_id = ?", (scope_id,)).fetchone()
        ids, matrix = self._matrix(shard, scope_id, len(query), (shape, self._writes, shard.archive.db.get("erasures")))
        return dict(zip(ids, (matrix @ query).tolist(), strict=True)) if ids else {}

    def _load(self, shard: Shard, scope_id: int, width: int, version: Any) -> tuple[list[int], Any]:
        import numpy

        sql = "SELECT hash, vector FROM embeddings WHERE scope_id = ? AND model = ? AND length(vector) = ?"
        stored = dict(shard.archive.db.run(sql, (scope_id, self.model, 2 * width)))
        wanted = shard.main.db.run("SELECT id, hash FROM embedded WHERE scope_id = ?", (scope_id,))
        found = {id: stored[hash] for id, hash in wanted if hash in stored}
        return list(found), numpy.frombuffer(b"".join(found.values()), "<f2").reshape(-1, width).astype("float32")


def _text(shard: Shard, scope_id: int, id: int) -> str:
    fold = shard.main.fold(scope_id)
    for name, position in fold.db.run(
        "SELECT name, position FROM documents WHERE scope_id=? AND id=?", (scope_id, id)
    ).fetchall():
        if index.lane_of(id) == index.FACTS:
            return "".join(row.text for row in facts.rows(fold, "id = ?", name))
        if index.lane_of(id) == index.SUMMARIES:
            return search.summary_text(node.lines) if (node := tree.load(fold, "chunk", name)) else ""
        records = shard.archive.read(scope_id, name, position, position + 1)
        return "".join(search.text_of(masked(record, fold.policy)) for record in records)
    return ""
