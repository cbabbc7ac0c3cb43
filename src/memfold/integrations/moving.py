"""Copies a session of the OpenAI Agents SDK into memfold, so that a second run adds only what is new."""

from typing import Any, Protocol

from memfold import AsyncMemory, Conflict, InvalidInput
from memfold.client.operator import judge
from memfold.engine.events import MESSAGE, TAKEN
from memfold.engine.formats.accepting import accept
from memfold.engine.formats.instructions import in_place
from memfold.engine.redis.log import Draft
from memfold.engine.times import When

__all__ = ["move_session"]

_ALL = 2**31 - 1
"""With no limit, a source would apply the one in its settings."""
_BATCH = 500


class Source(Protocol):
    session_id: str

    async def get_items(self, limit: int | None = None) -> list[Any]: ...


async def move_session(source: Source, memory: AsyncMemory, name: str | None = None, at: When | None = None) -> int:
    """Add the items of `source` that the session `name` (default: its own id) lacks. Returns how many there were.

    The source is only read. Items that were popped or erased here stay out. `at` dates the new items.
    """
    if not isinstance(memory, AsyncMemory):
        raise InvalidInput(f"move_session takes an AsyncMemory, not {type(memory).__name__}")
    session, added = memory.session(source.session_id if name is None else name), 0
    drafts = []
    for number, item in enumerate(await source.get_items(_ALL), 1):
        try:
            drafts.append(Draft(MESSAGE, in_place(accept(item)), f"moved-{number}"))
        except InvalidInput as error:
            raise InvalidInput(f"item {number} of {source.session_id!r} cannot be moved: {error}") from None
    for start in range(0, len(drafts), _BATCH):
        batch = drafts[start : start + _BATCH]
        verdicts = await judge(memory, session.id, batch)
        if "conflict" in verdicts:
            raise Conflict(
                f"item {start + verdicts.index('conflict') + 1} of {source.session_id!r} is not the one that was moved "
                f"into {session.id!r} before; to move the session as it is now, give it another name="
            )
        for draft, verdict in zip(batch, verdicts, strict=True):
            if verdict in TAKEN:  # One at a time, since a batch of images could exceed the backlog.
                added += not (await session.append(draft.data, draft.id, at)).duplicate
    return added
