"""What a remote archive remembers of each view of a scope, so that the next owner need not load the scope to know."""

import msgspec
from msgspec import Struct

from memfold.engine.archive.interface import Archive, StoredScope
from memfold.engine.times import NEVER


class Checkpoint(Struct, frozen=True, array_like=True):
    """The scope's rows, in so many pieces, from when its log had this `length`."""

    name: str = ""
    pieces: int = 0
    length: int = 0

    def key(self, piece: int) -> str:
        return f"{self.name} {piece}"


class Bookmark(Struct, frozen=True, array_like=True):
    """Up to `position`, the view with this `signature` had folded the scope, and all of that was published.

    Its first timer was `due` then. It was `idle` if it had no job and no parked event. `figures` span scopes.
    """

    signature: bytes = b""
    position: int = 0
    due: int = NEVER
    idle: bool = False
    figures: dict[str, int] = {}
    checkpoint: Checkpoint = Checkpoint()


_decode = msgspec.msgpack.Decoder(dict[str, Bookmark]).decode


def _all(stored: StoredScope) -> dict[str, Bookmark]:
    return _decode(stored.bookmarks) if stored.bookmarks else {}


class Bookmarks:
    """One view's bookmark in each scope. One that other code or other settings wrote counts as blank."""

    def __init__(self, archive: Archive, view: str, signature: bytes) -> None:
        self._archive, self._view, self._blank = archive, view, Bookmark(signature)
        self.signature = signature

    def of(self, stored: StoredScope) -> Bookmark:
        found = _all(stored).get(self._view, self._blank)
        return found if found.signature == self.signature else self._blank

    def update(self, scope_id: int, **fields: object) -> None:
        with self._archive.writing():
            stored = self._archive.scope(scope_id)
            changed = _all(stored) | {self._view: msgspec.structs.replace(self.of(stored), **fields)}
            self._archive.update_scope(scope_id, bookmarks=msgspec.msgpack.encode(changed))
