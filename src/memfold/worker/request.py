"""What a handler of a question works with."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, Generic

import msgspec
from msgspec import Struct

from memfold.engine.archive.interface import Archive
from memfold.engine.errors import Unavailable
from memfold.engine.fold import precedence
from memfold.engine.fold.projection import Fold
from memfold.engine.fold.shard import Shard
from memfold.engine.fold.view import View
from memfold.engine.question import Question, Reply
from memfold.engine.redis import keys
from memfold.engine.redis.connection import command
from memfold.engine.runtime.listener import Asked
from memfold.engine.runtime.process import Worker
from memfold.worker.vectors import Vectors


class Request:
    def __init__(self, worker: Worker, asked: Asked, vectors: Vectors | None) -> None:
        self.asked, self.vectors = asked, vectors
        self.candidates = 0
        """How many documents a recall scored, for the metrics."""
        self.worker, self.owned, self.scope = worker, asked.owned, asked.envelope.scope

    @property
    def shard(self) -> Shard:
        return self.owned.open()

    @property
    def archive(self) -> Archive:
        return self.shard.archive

    def wait(self, blocker: Callable[[], str | None], news: threading.Event | None = None) -> None:
        if behind := self.asked.wait(blocker, news=news):
            raise Unavailable(f"timed out waiting for {behind}; see `memfold status`")

    def _tenants_backlog(self) -> str | None:
        """Another tenant's appends are not waited for."""
        if behind := self.asked.unarchived():
            field = f"backlog:{keys.tenant_tag(self.scope.tenant)}"
            return behind if self.worker.redis.run(command("HEXISTS", self.owned.keys.state, field)) else None
        return None

    def archived(self) -> int:
        """The scope's id, once the archive has all that was appended to it before the question."""
        self.wait(self._tenants_backlog)
        return self.archive.scope_id(self.scope)

    def folded(self, view: View, scope_id: int) -> None:
        """Wait until a view has all that the archive now has of a scope."""
        head, backlog = self.archive.scope(scope_id).head, view.backlog

        def blocker() -> str | None:
            if backlog.position(scope_id) >= head:
                return None
            exists = backlog.queued(scope_id) or self.archive.scope(scope_id).name
            return f"the view {view.name!r}, which is behind" if exists else None

        if blocker():
            with backlog.wanting(scope_id) as moved:
                self.wait(blocker, moved)

    @contextmanager
    def reading(self, view: View | None = None, *, quick: bool = True) -> Iterator[Fold]:
        """The scope's rows, with all that was appended before the question. Folding gives way to a `quick` read."""
        view, scope_id = view or self.shard.main, self.archived()
        while True:
            head = self.archive.scope(scope_id).head
            self.folded(view, scope_id)
            with precedence.urgent() if quick else nullcontext(), view.reading(scope_id) as fold:
                if fold.folded >= head and view.steady(fold):
                    fold.now = self.worker.clock()
                    yield fold
                    return
            scope_id = self.archive.scope_id(self.scope)  # Something was removed meanwhile, perhaps the scope.
            self.wait(lambda: "a removal" if view.removal < self.archive.last_removal() else None)


class Handler(Struct, Generic[Reply], frozen=True):
    """A kind of question, and the function that answers it. The type checker holds that to the question's reply."""

    kind: type[Question[Reply]]
    reply: Callable[[Request, Any], Reply]


def answer(handlers: Mapping[str, Handler[Any]], vectors: Vectors | None, worker: Worker, asked: Asked) -> Any:
    topic = asked.envelope.topic
    if not (handler := handlers.get(topic)):
        raise Unavailable(f"the worker does not know {topic!r}; upgrade it")
    try:
        question = msgspec.msgpack.decode(asked.envelope.arguments, type=handler.kind)
    except msgspec.ValidationError as error:
        raise Unavailable(f"the worker cannot read {topic!r} ({error}); give it and its clients one release") from None
    return handler.reply(Request(worker, asked, vectors), question)
