"""Anthropic binds a thinking block to all that was sent before it, and refuses it after anything else.

Each context logs a hash of itself. A block is sent back only where the messages before it have such a hash.
"""

from collections.abc import Collection
from hashlib import blake2b

from msgspec import Struct

from memfold.engine import codec
from memfold.engine.formats import anthropic, messages
from memfold.engine.formats.messages import Item, cost
from memfold.engine.tokens import Counter

_HASH_BYTES = 6


class Checked(Struct):
    """`saved` is the tokens of the thinking that was dropped."""

    messages: list[Item]
    saved: int = 0


def hashes(items: list[Item]) -> list[str]:
    """A hash of each prefix of `items`, from the empty one to the whole."""
    running = blake2b(digest_size=_HASH_BYTES)
    found = [running.hexdigest()]
    for item in items:
        running.update(codec.pack(item))
        found.append(running.hexdigest())
    return found


def checked(items: list[Item], sent: Collection[str], as_logged: bool, count: Counter) -> Checked:
    """`sent` has the hashes of earlier contexts. `as_logged` says that `items` are the session's log and no more."""
    # A reply that followed no context followed the log itself, as when a history is imported.
    if as_logged and set(sent) <= set(hashes(items)):
        return Checked(items)
    result, running, bound, replying = Checked([]), blake2b(digest_size=_HASH_BYTES), False, False
    for item in items:
        # One reply may be logged as several messages.
        bound = running.hexdigest() in sent or (bound and replying)
        replying = item.get("role") == "assistant"
        kept: Item | None = item
        if not bound and anthropic.thinks(item):
            kept = messages.sendable(anthropic.without_thinking(item))
            result.saved += cost(item, count) - (cost(kept, count) if kept else 0)
        if kept:
            result.messages.append(kept)
            running.update(codec.pack(kept))
    return result
