"""Keeps a session in step with the messages of a LangGraph thread."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import urandom
from threading import Lock
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, convert_to_openai_messages

from memfold import Event, Memory, NotFound, Unavailable
from memfold.client.operator import Operator, write_missing, written_here
from memfold.engine import metadata
from memfold.engine.events import INTERNAL, MESSAGE, RETRACTED
from memfold.engine.formats.accepting import accept
from memfold.engine.formats.instructions import in_place, unmarked
from memfold.engine.formats.messages import Item, parse
from memfold.engine.redis.log import Draft
from memfold.engine.secrets import MASK
from memfold.integrations import retries
from memfold.replay.transcripts.harness import set_apart

_TRUSTED_GAP = 100
"""If more messages than this follow the last one logged here, another process may have logged them."""
_SUFFIX = re.compile(r"(~[0-9a-f]{8})?(#\d+)?$")
"""After a message's id in an event's: it was rewound and logged again; it is a later chat message of several."""
_MADE_IN = "memfold_session"
"""In the `response_metadata` of a sub-agent's calls. All others were made in the thread's own session."""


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


def _is_input(messages: Sequence[BaseMessage]) -> bool:
    return bool(messages) and all(message.type not in ("ai", "tool") for message in messages)


def _agreement(ids: list[str], first: int, logged: list[Logged], skipped: set[str]) -> tuple[int, int]:
    """How many of a thread's messages, and how many events, come before the two part ways.

    They are compared from the message at `first`. An event that the thread has dropped is no difference, until its end.
    """
    present, ends = set(ids), {each.message: end for end, each in enumerate(logged, 1)}
    shared, kept = first, next((at for at, each in enumerate(logged) if each.message in present), len(logged))
    for id in (id for id in ends if id in present):
        while shared < len(ids) and ids[shared] in skipped:
            shared += 1
        if ids[shared : shared + 1] != [id]:
            break
        shared, kept = shared + 1, ends[id]
    return shared, kept


class Mirror:
    """A message's id is its event's id, so each is logged once."""

    def __init__(self, memory: Memory, session: str, task: str | None, parent: str | None, thread: str) -> None:
        self.memory, self.session = memory, memory.session(session, task=task, parent=parent)
        self.logged: list[Logged] = []
        """The session's events in order, at least from the thread's first message on."""
        self.removed: set[str] = set()
        """The messages that this process saw leave the thread."""
        self.in_front: set[str] = set()
        """Those that were put in place of the thread's start, such as a summary. They are not logged."""
        self._thread = thread
        self._seen: list[str] = []
        self._ends_run: str | None = None
        """The message on which the run has ended, unless that is a reply."""
        self._lock = Lock()  # Parallel tool calls come here at once.

    def sign(self, replies: Sequence[BaseMessage]) -> None:
        """Agents that share a thread each log the others' calls too, which must count as attempts only once."""
        for reply in replies if self.session.id != self._thread else ():
            if getattr(reply, "tool_calls", None):
                reply.response_metadata[_MADE_IN] = self.session.id

    def follow(
        self, messages: Sequence[BaseMessage], whole: bool, masked: Mapping[str, BaseMessage] = {}, ended: bool = False
    ) -> None:
        """Log what is new. `whole` says that a checkpointer keeps the thread. `masked` has versions to log, by id."""
        with self._lock:
            ids = [str(message.id) for message in messages]
            messages = [masked.get(id, message) for id, message in zip(ids, messages, strict=True)]
            known, self._ends_run = len(self._seen), ids[-1] if ended and ids and messages[-1].type != "ai" else None
            goes_on = known and ids[:known] == self._seen and len(ids) - known <= _TRUSTED_GAP
            failed = self._failed_input(messages[known:]) if goes_on and messages[known - 1].type != "ai" else []
            if not (goes_on and self._append(messages[known:], ids[known:], set(), failed)):
                self._rejoin(messages, ids, whole)
            self._seen = ids

    def _failed_input(self, new: Sequence[BaseMessage]) -> list[Event]:
        """That of the session's last turn, if it has failed and the `new` messages are the input of another."""
        if not _is_input(new):
            return []
        try:
            answered = any(last.message.role == "assistant" for last in self.session.events(1))
            return [] if answered else retries.failed_input(self.session.events(retries.LONGEST_TURN))
        except Unavailable:
            return retries.failed_input(written_here(self.memory, self.session.id))

    def _append(self, messages: Sequence[BaseMessage], ids: list[str], spent: set[str], failed: list[Event]) -> bool:
        """False if the session had some of them, which another process or agent then logged."""
        drafts: list[Draft] = []
        for id, message in zip(ids, messages, strict=True):
            name, meta = f"{id}~{urandom(4).hex()}" if id in spent else id, self._meta(id, message)
            for n, item in enumerate(as_chat(message)):
                drafts.append(Draft(MESSAGE, accept(in_place(item)), f"{name}#{n}" if n else name, meta=meta))
        logged = [_logged(str(draft.id), draft.data) for draft in drafts]
        repeated = retries.repeated(failed, [draft.data for draft in drafts], self.memory)
        again = {}
        for index, first in enumerate(repeated):
            if first.id != drafts[index].id:
                drafts[index] = retries.stand_in(str(drafts[index].id), first)
            again[first.id] = logged[index]._replace(event=first.id)
        new = write_missing(self.session, drafts)
        self.logged = [
            *(again.pop(each.event, each) for each in self.logged),
            *again.values(),
            *logged[len(repeated) :],
        ]
        return new

    def _meta(self, id: str, message: BaseMessage) -> dict[str, Any] | None:
        made_in = message.response_metadata.get(_MADE_IN, self._thread)
        if getattr(message, "tool_calls", None) and made_in != self.session.id:
            return {metadata.COPY_OF: made_in}
        return retries.MAY_END_RUN if id == self._ends_run else None

    def _rejoin(self, messages: Sequence[BaseMessage], ids: list[str], whole: bool) -> None:
        """Rewind the session to where the thread leaves it, and log the rest."""
        overlaps = not set(ids).isdisjoint(self._seen)
        self.removed = {*self.removed, *self._seen}.difference(ids) if overlaps else set()
        try:
            events = self._events_from(ids[0], whole or overlaps) if ids else []
        except Unavailable:  # With no worker to ask, the ids keep repeats out.
            self.logged, here = [], written_here(self.memory, self.session.id)
            sent = {event.id for event in here}
            known = max((count for count, id in enumerate(ids, 1) if id in sent), default=0)
            self._append(messages[:known], ids[:known], set(), [])
            failed = retries.failed_input(here) if _is_input(messages[known:]) else []
            self._append(messages[known:], ids[known:], set(), failed)
            return
        logged = [_logged(each.id, each.data, MASK in str(each.data)) for each in events if each.kind == MESSAGE]
        repeats = retries.stand_ins(events)
        if instead := {first: id for id, first in repeats.items() if id in ids and first not in ids}:
            logged = [each._replace(message=instead.get(each.event, each.message)) for each in logged]
        held = {each.message for each in logged}
        unlogged = {id: message for id, message in zip(ids, messages, strict=True) if id not in held}
        skipped = (self._erased(unlogged) if events else set()) | (repeats.keys() - held)
        first = next((index for index, id in enumerate(ids) if id in held), 0)
        shared, kept = _agreement(ids, first, logged, skipped)
        spent = {event.id for event in events if event.kind == RETRACTED}
        if kept < len(logged):
            after = [event.id for event in events].index(logged[kept].event)
            self.session.rewind(sum(not event.kind.startswith(INTERNAL) for event in events[after:]))
            spent.update(each.message for each in logged[kept:])
            del logged[kept:]
        # If the log has nothing before them, retention took the first messages, and they replace nothing.
        reheld = first and logged and logged[0].message != ids[first]
        self.logged, self.in_front = logged, set(ids[:first]) - skipped if reheld else set()
        rest = [index for index in range(shared, len(ids)) if ids[index] not in skipped]
        new = [messages[index] for index in rest]
        self._append(new, [ids[index] for index in rest], spent, self._failed_input(new))

    def _events_from(self, first: str, else_all: bool) -> list[Event]:
        with suppress(NotFound):
            start = self.session.event(first)
            for repeated in retries.stand_ins([start]).values():
                start = self.session.event(repeated)
            return Operator(self.memory).read(self.session.id, start=start.position)
        return Operator(self.memory).read(self.session.id) if else_all else []

    def _erased(self, messages: dict[str, BaseMessage]) -> set[str]:
        drafts = [Draft(MESSAGE, in_place(as_chat(message)[0]), id) for id, message in messages.items()]
        verdicts = Operator(self.memory).judge(self.session.id, drafts) if drafts else []
        # A message keeps its id for good, so one that is "reused" was erased with other `meta`, or as a repeat.
        return {id for id, verdict in zip(messages, verdicts, strict=True) if verdict in ("erased", "reused")}
