"""What a context added to a session's own turns. It is logged, so the next context can leave it where it was."""

from msgspec import Struct

MOST_RECORDS = 8
"""For one turn. Further queries about it are answered and not logged, or they would push it out of the stream."""
UNKNOWN = "?"
"""The `sent` of a turn's last record, since the contexts after it are not logged."""


class Shown(Struct, frozen=True, omit_defaults=True):
    """The record of one context. It holds numbers and hashes, and no text, so an erasure has nothing to take out of it.

    The front stood in for all before the position `cut`, and told what held at the log time `front`. A note before the
    turn at position `turn` told of the changes after `since`, up to `known`. Another had the `hits` of a `query`.
    """

    turn: int
    cut: int = 0
    front: int = 0
    since: int = 0
    known: int = 0
    asked: bool = False
    """The front left room for recall."""
    query: str = ""
    hits: tuple[str, ...] = ()
    tokens: int = 0
    """By how much the turn's notes have grown."""
    sent: str = ""
    """A hash of the whole context, to which the thinking of the next reply is bound."""
    budget: int = 0
    form: str | None = None
    """With the budget, what the agent asked for. Only a replay reads them."""
