"""The known events of a session that retention is done with, as one item. A row each takes 2 to 10 times the room."""

from itertools import accumulate, pairwise

from memfold.engine import codec
from memfold.engine.archive.interface import KnownEvent

_HASH_BYTES = 8


def pack(known: list[KnownEvent]) -> bytes:
    """Each one's hash and digest, the size of those, and its step in position. The last two compress to nothing."""
    joined = [each.hash + each.digest for each in known]
    steps = [later - earlier for earlier, later in pairwise([0, *(each.position for each in known)])]
    return codec.freeze((b"".join(joined), list(map(len, joined)), steps))


def unpack(data: bytes) -> list[KnownEvent]:
    joined, sizes, steps = codec.thaw(data, tuple[bytes, list[int], list[int]])
    places = zip(pairwise(accumulate(sizes, initial=0)), accumulate(steps), strict=True)
    return [
        KnownEvent(joined[start : start + _HASH_BYTES], joined[start + _HASH_BYTES : stop], position)
        for (start, stop), position in places
    ]
