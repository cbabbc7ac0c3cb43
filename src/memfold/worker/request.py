"""What a handler of a question works with."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from memfold.engine.archive import sqlite
from memfold.engine.archive.interface import Archive
from memfold.engine.errors import Unavailable
from memfold.engine.fold.projection import MAIN, Fold
from memfold.engine.fold.shard import Shard
from memfold.engine.fold.view import View
from memfold.engine.question import Question, Reply
from memfold.engine.reads.order import Behind, Order
from memfold.engine.reads.read import Read
from memfold.engine.runtime.listener import Asked
from memfold.engine.runtime.process import Worker
from memfold.worker.vectors import Vectors

T = TypeVar("T")


class Request:
    def __init__(self, worker: Worker, asked: Asked, vectors: Vectors | None) -> None:
        self.asked, self.vectors = asked, vectors
        self.worker, self.owned, self.scope = worker, asked.owned, asked.envelope.scope

    @property
    def shard(self) -> Shard:
        return self.owned.open()

    @property
    def archive(self) -> Archive:
        return self.shard.archive

    def wait(self, blocker: Callable[[], str | None]) -> None:
        if behind := self.asked.wait(blocker):
            raise Unavailable(f"timed out waiting for {behind}; see `memfold status`")

    def archived(self) -> int:
        """The scope's id, once the archive has all that was appended to it before the question."""
        self.wait(self.asked.scope_unarchived)
        return self.archive.scope_id(self.scope)

    def folded(self, view: View, scope_id: int) -> int:
        """Wait until a view has all that the archive now has of a scope, removals too. Returns the scope's head."""
        head, removal, backlog = self.archive.scope(scope_id).head, self.archive.last_removal(), view.backlog

        def blocker() -> str | None:
            erased = not (backlog.queued(scope_id) or self.archive.scope(scope_id).name)
            done = view.removal >= removal and (backlog.position(scope_id) >= head or erased)
            return None if done else f"the view {view.name!r}, which is behind"

        with backlog.wanting(scope_id):
            if view.removal < removal:  # Unlike an event, a removal does not wake the view's consumer.
                self.owned.notify()
            self.wait(blocker)
        return head

    def read(self, function: Callable[..., T], *arguments: Any, view: str = MAIN) -> T:
        """Have the read process call `function` with a `Read` and the `arguments`. It may open that `view`.

        Most reads find the view up to date. They take none of the worker's locks, and run little of its code.
        """
        self.wait(self.asked.scope_unarchived)
        head = None
        while True:
            try:
                return self._order(function, arguments, self.shard.live.views[view], head)  # type: ignore[no-any-return]
            except Behind:
                head = self.folded(self.shard.live.views[view], self.archive.scope_id(self.scope))
            if time.monotonic() > self.asked.deadline:
                raise Unavailable("timed out, since the scope's events keep being removed; see `memfold status`")

    def _order(self, function: Callable[..., Any], arguments: tuple[Any, ...], view: View, head: int | None) -> Any:
        if not view.read_slots.acquire(timeout=max(self.asked.deadline - time.monotonic(), 0)):
            raise Unavailable(f"timed out waiting for other reads of the view {view.name!r}")
        with ExitStack() as stack:
            stack.callback(view.read_slots.release)
            shard, folder, now = self.shard, self.owned.folder, self.worker.clock()
            needed = {name: each for name, each in shard.live.views.items() if each is view or each.briefs}
            files = {name: stack.enter_context(each.held()) for name, each in needed.items()}
            archive = None if shard.archive.remote else (folder / sqlite.FILE).absolute()
            order = Order(function, arguments, self.scope, head, now, folder, archive, files)
            return self.worker.reads.run(order, shard.archive)

    @contextmanager
    def reading(self) -> Iterator[Fold]:
        """For a handler that goes on to write: the scope's rows, with all that was appended before the question."""
        view, scope_id = self.shard.main, self.archived()
        while True:
            head = self.folded(view, scope_id)
            with view.reading(scope_id) as fold:
                if fold.folded >= head and fold.steady():
                    fold.now = self.worker.clock()
                    yield fold
                    return
            scope_id = self.archive.scope_id(self.scope)  # Something was removed meanwhile, perhaps the scope.


class Handler(Struct, Generic[Reply], frozen=True):
    """A kind of question, and the function that answers it. The type checker holds that to the question's reply."""

    kind: type[Question[Reply]]
    reply: Callable[[Request, Any], Reply]


def reader(kind: type[Question[Reply]], reply: Callable[[Read, Any], Reply]) -> Handler[Reply]:
    """The handler of a question that is answered in the read process alone."""
    return Handler(kind, lambda request, question: request.read(reply, question))


def answer(handlers: Mapping[str, Handler[Any]], vectors: Vectors | None, worker: Worker, asked: Asked) -> Any:
    topic = asked.envelope.topic
    if not (handler := handlers.get(topic)):
        raise Unavailable(f"the worker does not know {topic!r}; upgrade it")
    try:
        question = msgspec.msgpack.decode(asked.envelope.arguments, type=handler.kind)
    except msgspec.ValidationError as error:
        raise Unavailable(f"the worker cannot read {topic!r} ({error}); give it and its clients one release") from None
    return handler.reply(Request(worker, asked, vectors), question)
