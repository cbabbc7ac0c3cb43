"""Noticing a rewind in a log whose rows each name the row before them."""

from collections.abc import Iterator
from typing import Literal

from memfold.replay.transcripts.found import Place, Rewound

RowKind = Literal["prompt", "reply", "aside"]
"""A reply is a model's or a tool's. An aside is the client's own row."""
_MOST_ASIDES = 4


def follow(place: Place, id: object, parent: object, step: RowKind) -> Iterator[Rewound]:
    """A prompt that follows the same row as an earlier one replaces it. Parallel calls, which branch too, do not."""
    id, parent = str(id), str(parent or "")
    if step == "reply":
        if parent:
            place.kept["linked"] = True
        place.kept["since_reply"] = [id]
        return
    since_reply = place.kept.get("since_reply", [])
    index = next((index for index, turn in enumerate(place.turns) if parent in turn.after), None)
    if step == "aside":
        if parent and index is not None:  # It may come between the two.
            place.turns[index].after.append(id)
        elif parent in since_reply:
            since_reply[1:] = [*since_reply[1:][-_MOST_ASIDES:], id]
    elif all(turn.id != id for turn in place.turns):
        # A broken chain also gives a prompt with no parent, and must not cost the whole session.
        if index is not None and (parent or (len(place.turns) == 1 and place.kept.get("linked"))):
            yield place.rewind(index)
        place.begin(id, parent)
        if parent in place.kept.pop("since_reply", ()):  # A rewind may go back to the reply, past the rows after it.
            place.turns[-1].after += since_reply[: since_reply.index(parent)]
