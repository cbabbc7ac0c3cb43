"""What the worker and its read process say to each other. Both are one program, so it is pickled."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import Struct

from memfold.engine.events import Scope
from memfold.engine.fold.file import Opening


class Order(Struct, frozen=True):
    """Call `function` with a `Read` of the scope and the `arguments`, and send back its result or its error.

    The read is to have the scope's events up to the seq `head`, or with None all that the archive has. With no
    `archive` file, the worker is asked for whatever is needed of the archive.
    """

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    scope: Scope
    head: int | None
    now: int
    folder: Path
    archive: Path | None
    views: dict[str, Opening]


class Release(Struct, frozen=True):
    """Close every file of the shard in this folder, and drop all that was read from them."""

    folder: Path


class Result(Struct, frozen=True):
    value: Any = None
    error: Exception | None = None

    def unwrap(self) -> Any:
        if self.error:
            raise self.error
        return self.value


class Behind(Exception):
    """The view has yet to fold an event or a removal of the scope."""
