"""An archive in Postgres, as the read process sees it: through its owner, which has the connections."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from multiprocessing.connection import Connection
from typing import Any

from msgspec import Struct

from memfold.engine import batches
from memfold.engine.archive.interface import Archive
from memfold.engine.events import Record
from memfold.engine.reads.order import Result
from memfold.engine.times import NEVER


class ArchiveCall(Struct, frozen=True):
    """The read process sends it in the middle of an order."""

    method: str
    arguments: tuple[Any, ...]
    options: dict[str, Any]

    def result(self, archive: Archive) -> Result:
        try:
            value = getattr(archive, self.method)(*self.arguments, **self.options)
            if self.method == "read":
                value = next(batches.split(islice(value, batches.REPLAYED), lambda record: len(record.payload)), [])
            return Result(value)
        except Exception as error:
            return Result(error=error)


class RemoteArchive:
    """It has every method of an `Archive` that reads."""

    positions = Archive.positions  # Its argument may be a generator, which cannot be sent.

    def __init__(self, channel: Connection) -> None:
        self._channel = channel

    def __getattr__(self, method: str) -> Any:
        return partial(self._call, method)

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        self._channel.send(ArchiveCall(method, arguments, options))
        return self._channel.recv().unwrap()

    def read(self, scope_id: int, session: str, start: int = 0, stop: int = NEVER) -> Iterator[Record]:
        while start < stop and (batch := self._call("read", scope_id, session, start, stop)):
            yield from batch
            start = batch[-1].position + 1
