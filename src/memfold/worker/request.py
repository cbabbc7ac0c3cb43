"""What a handler of a question works with."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec

from memfold.engine.errors import Unavailable
from memfold.engine.fold.projection import Fold
from memfold.engine.fold.shard import Shard
from memfold.engine.worker.process import Asked
from memfold.worker.vectors import Vectors

Handler = Callable[..., Any]


class Request:
    def __init__(self, asked: Asked, vectors: Vectors | None) -> None:
        self.asked, self.vectors = asked, vectors
        self.candidates = 0
        """How many documents a recall scored, for the metrics."""
        self.worker, self.relay, self.scope = asked.worker, asked.relay, asked.question.scope

    @property
    def shard(self) -> Shard:
        return self.relay.open()

    @contextmanager
    def caught_up(self, *, exactly: bool = True) -> Iterator[Fold]:
        """The scope's view, under the shard's lock, once it has all that was appended before the question.

        If not `exactly`, a long backlog is not waited for.
        """
        behind = self.asked.wait(self.asked.unarchived, *(() if exactly else (1,)))
        if behind and exactly:
            raise Unavailable(f"timed out waiting for {behind}; see `memfold status`")
        with self.shard.lock:
            if self.worker.stopping.is_set():
                raise InterruptedError
            fold = self.shard.main.fold(self.shard.archive.scope_id(self.scope))
            fold.now = self.worker.clock()
            yield fold


def answer(handler: Handler, vectors: Vectors | None, asked: Asked) -> Any:
    return handler(Request(asked, vectors), **msgspec.msgpack.decode(asked.question.arguments))
