"""Keeps a session in step with the messages of a LangGraph thread."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import urandom
from threading import Lock
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, convert_to_openai_messages

from memfold import Conflict, Event, Memory, NotFound, Unavailable
from memfold.client.operator import Operator
from memfold.engine.events import INTERNAL, MESSAGE, RETRACTED
from memfold.engine.formats.instructions import in_place, unmarked
from memfold.engine.formats.messages import Item, parse
from memfold.engine.redis.log import Draft
from memfold.engine.secrets import MASK
from memfold.replay.transcripts.harness import set_apart

_TRUSTED_GAP = 100
"""If more messages than this follow the last one logged here, another process may have logged them."""
_SUFFIX = re.compile(r"(~[0-9a-f]{8})?(#\d+)?$")
"""After a message's id in an event's: it was rewound and logged again; it is a later chat message of several."""


def as_chat(message: BaseMessage) -> list[Item]:
    """A content block that chat has no form for stays as LangChain has it."""
    with suppress(ValueError, KeyError):
        return convert_to_openai_messages([message])
    (item,) = convert_to_openai_messages([message.model_copy(update={"content": ""})])
    return [item | {"content": [_block(message, block) for block in message.content]}]


def _block(message: BaseMessage, block: Any) -> Any:
    if isinstance(block, dict) and block.get("type") == "text-plain" and isinstance(block.get("text"), str):
        return {"type": "text", "text": set_apart(block["text"], "document")}  # Its words are not the user's.
    with suppress(ValueError, KeyError):
        content = convert_to_openai_messages([message.model_copy(update={"content": [block]})], text_format="block")
        return next(iter(content[0]["content"]), block)
    return block


def hash_of(item: Item) -> int:
    return hash(json.dumps(unmarked(item), sort_keys=True, default=str))


def outline(item: Item) -> tuple[str, ...]:
    """What stays of a message when it is shortened or masked: its role, and the ids of its calls or results."""
    message = parse(item)
    return (message.role, *(call.id for call in message.calls), *(result.id for result in message.results))


class Logged(NamedTuple):
    """One event of the session. `masked` says that the log holds less than it was given."""

    message: str
    event: str
    hash: int
    outline: tuple[str, ...]
    masked: bool = False


def _logged(event: str, item: Item, masked: bool = False) -> Logged:
    return Logged(_SUFFIX.sub("", event, count=1), event, hash_of(item), outline(item), masked)


def _agreement(ids: list[str], first: int, logged: list[Logged], erased: set[str]) -> tuple[int, int]:
    """How many of a thread's messages, and how many events, come before the two part ways.

    They are compared from the message at `first`. An event that the thread has dropped is no difference, until its end.
    """
    present, ends = set(ids), {each.message: end for end, each in enumerate(logged, 1)}
    shared, kept = first, next((at for at, each in enumerate(logged) if each.message in present), len(logged))
    for id in (id for id in ends if id in present):
        while shared < len(ids) and ids[shared] in erased:
            shared += 1
        if ids[shared : shared + 1] != [id]:
            break
        shared, kept = shared + 1, ends[id]
    return shared, kept


class Mirror:
    """A message's id is its event's id, so each is logged once."""

    def __init__(self, memory: Memory, session: str, task: str | None, parent: str | None) -> None:
        self.memory, self.session = memory, memory.session(session, task=task, parent=parent)
        self.logged: list[Logged] = []
        """The session's events in order, at least from the thread's first message on."""
        self.removed: set[str] = set()
        """The messages that this process saw leave the thread."""
        self.in_front: set[str] = set()
        """Those that were put in place of the thread's start, such as a summary. They are not logged."""
        self._seen: list[str] = []
        self._lock = Lock()  # Parallel tool calls come here at once.

    def follow(self, messages: Sequence[BaseMessage], whole: bool, masked: Mapping[str, BaseMessage] = {}) -> None:
        """Log what is new. `whole` says that a checkpointer keeps the thread. `masked` has versions to log, by id."""
        with self._lock:
            ids = [str(message.id) for message in messages]
            messages = [masked.get(id, message) for id, message in zip(ids, messages, strict=True)]
            known = len(self._seen)
            goes_on = known and ids[:known] == self._seen and len(ids) - known <= _TRUSTED_GAP
            if not (goes_on and self._append(messages[known:], ids[known:], set())):
                self._rejoin(messages, ids, whole)
            self._seen = ids

    def _append(self, messages: Sequence[BaseMessage], ids: list[str], spent: set[str]) -> bool:
        """False if the session had some of them, which another process or agent then logged."""
        events: dict[str, Item] = {}
        for id, message in zip(ids, messages, strict=True):
            name = f"{id}~{urandom(4).hex()}" if id in spent else id
            events |= {f"{name}#{n}" if n else name: in_place(item) for n, item in enumerate(as_chat(message))}
        try:
            new = not any(receipt.duplicate for receipt in self.session.extend(events.values(), events))
        except Conflict:  # One was logged before it was edited.
            new = False
            for id, item in events.items():
                with suppress(Conflict):
                    self.session.append(item, id)
        self.logged = [*self.logged, *(_logged(id, item) for id, item in events.items())]
        return new

    def _rejoin(self, messages: Sequence[BaseMessage], ids: list[str], whole: bool) -> None:
        """Rewind the session to where the thread leaves it, and log the rest."""
        overlaps = not set(ids).isdisjoint(self._seen)
        self.removed = {*self.removed, *self._seen}.difference(ids) if overlaps else set()
        try:
            events = self._events_from(ids[0], whole or overlaps) if ids else []
        except Unavailable:  # With no worker to ask, the ids keep repeats out.
            self.logged = []
            self._append(messages, ids, set())
            return
        logged = [_logged(each.id, each.data, MASK in str(each.data)) for each in events if each.kind == MESSAGE]
        held = {each.message for each in logged}
        unlogged = {id: message for id, message in zip(ids, messages, strict=True) if id not in held}
        erased = self._erased(unlogged) if events else set()
        first = next((index for index, id in enumerate(ids) if id in held), 0)
        shared, kept = _agreement(ids, first, logged, erased)
        spent = {event.id for event in events if event.kind == RETRACTED}
        if kept < len(logged):
            after = [event.id for event in events].index(logged[kept].event)
            self.session.rewind(sum(not event.kind.startswith(INTERNAL) for event in events[after:]))
            spent.update(each.message for each in logged[kept:])
            del logged[kept:]
        # If the log has nothing before them, retention took the first messages, and they replace nothing.
        reheld = first and logged and logged[0].message != ids[first]
        self.logged, self.in_front = logged, set(ids[:first]) - erased if reheld else set()
        rest = [index for index in range(shared, len(ids)) if ids[index] not in erased]
        self._append([messages[index] for index in rest], [ids[index] for index in rest], spent)

    def _events_from(self, first: str, else_all: bool) -> list[Event]:
        with suppress(NotFound):
            return Operator(self.memory).read(self.session.id, start=self.session.event(first).position)
        return Operator(self.memory).read(self.session.id) if else_all else []

    def _erased(self, messages: dict[str, BaseMessage]) -> set[str]:
        drafts = [Draft(MESSAGE, in_place(as_chat(message)[0]), id) for id, message in messages.items()]
        verdicts = Operator(self.memory).judge(self.session.id, drafts) if drafts else []
        return {id for id, verdict in zip(messages, verdicts, strict=True) if verdict == "erased"}
