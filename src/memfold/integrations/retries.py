"""A turn that its caller sends again after it failed is logged once, and goes on from where it stopped.

No framework says that a run is a retry, and it may come to another process. So the log decides: a turn has failed if
its session ends where the model was to speak. Its calls and results stay, so that the model does not repeat a refund.
"""

from collections.abc import Sequence
from itertools import takewhile

from memfold import AsyncMemory, Event, Memory
from memfold.client.operator import is_logged_as
from memfold.engine.events import MESSAGE, ORIGINAL
from memfold.engine.formats.messages import Item, Message
from memfold.engine.originals import Original
from memfold.engine.redis.log import Draft

MAY_END_RUN = {"may_end_run": True}
"""The `meta` of a message on which a run may have ended with no reply, as where a tool's result is the output."""
LONGEST_TURN = 1000
"""In events: how far back the start of a turn is looked for."""


def is_input(message: Message) -> bool:
    return message.role in ("user", "system", "developer")


def awaits_model(message: Message) -> bool:
    return is_input(message) or bool(message.results)


def failed_input(latest: Sequence[Event]) -> list[Event]:
    """The messages that began a session's last turn, if that has failed."""
    said = [event for event in latest if event.kind == MESSAGE]
    if not said or not awaits_model(said[-1].message) or said[-1].meta == MAY_END_RUN:
        return []
    steps = list(takewhile(lambda message: not is_input(message), (event.message for event in reversed(said))))
    if {call.id for step in steps for call in step.calls} - {result.id for step in steps for result in step.results}:
        return []  # It may wait for an approval.
    before = reversed(said[: len(said) - len(steps)])
    return list(takewhile(lambda event: is_input(event.message) and event.meta != MAY_END_RUN, before))[::-1]


def repeated(failed: Sequence[Event], items: Sequence[Item], memory: Memory | AsyncMemory) -> Sequence[Event]:
    """The last of the `failed` messages, as far as a run's `items` begin with them."""
    for count in range(min(len(failed), len(items)), 0, -1):
        if all(is_logged_as(memory, item, event) for item, event in zip(items, failed[-count:], strict=False)):
            return failed[-count:]
    return []


def stand_in(id: str, first: Event) -> Draft:
    """Holds the id of a repeat, which a framework's history has from now on, so that no process logs it later."""
    return Original(None, [first.id]).draft(id)


def stand_ins(events: Sequence[Event]) -> dict[str, str]:
    """By the id of each repeat, that of the message that it repeats."""
    return {each.id: each.data["of"][0] for each in events if each.kind == ORIGINAL and each.data["data"] is None}
