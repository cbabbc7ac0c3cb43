"""The operations on a session, each described once and without I/O. `memory` runs them, blocking or not."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from os import urandom
from typing import Any

from msgspec.structs import replace
from redis.exceptions import ResponseError

from memfold.client import validate
from memfold.client.scope import ScopeOperations
from memfold.client.store import LONG
from memfold.client.validate import Meta
from memfold.engine import secrets
from memfold.engine.errors import BacklogFull, Conflict, InvalidInput, QuotaExceeded, RedisUnavailable, Unavailable
from memfold.engine.events import (
    END,
    INTERNAL,
    MESSAGE,
    TASK,
    Event,
    Record,
    Source,
    check_name,
    digest,
)
from memfold.engine.formats.accepting import accept as check_message
from memfold.engine.formats.conversion import FORMS
from memfold.engine.redis.connection import Op
from memfold.engine.redis.log import Draft, Receipt, accept
from memfold.engine.settings import Settings
from memfold.engine.times import NEVER, When
from memfold.projections import questions
from memfold.projections.context.assembly import Context, Replay
from memfold.projections.context.reader import Reader
from memfold.projections.results import Summary

logger = logging.getLogger("memfold")
"""The application's own logging decides where this goes. Unconfigured, structlog would write to its stdout."""
_NOT_WRITTEN = (BacklogFull, QuotaExceeded, RedisUnavailable, ResponseError)


class SessionOperations:
    def __init__(self, scope: ScopeOperations, id: str, task: str | None = None, parent: str | None = None) -> None:
        if parent == id:
            raise InvalidInput(f"the session {id!r} cannot be its own parent")
        self.of, self.id = scope, id
        self._task = None if task is None else check_name("a task", task)
        self._parent = None if parent is None else check_name("a parent", parent)
        self._joined = not (task or parent)

    def write(self, drafts: Iterable[Draft], first_stands: bool = False) -> Op[list[Receipt]]:
        """The first write also logs the session's task and parent, under an id that makes a repeat add nothing."""
        if self._joined:
            return (yield from self.of.write(self.id, drafts, first_stands))
        drafts, data = list(drafts), {"task": self._task, "parent": self._parent}
        joining = Draft(TASK, data, f"task-{digest(TASK, data).hex()}", drafts[0].time if drafts else None)
        _, *receipts = yield from self.of.write(self.id, [joining, *drafts], first_stands)
        self._joined = True
        return receipts

    def write_missing(self, drafts: list[Draft]) -> Op[bool]:
        """For a framework's history: an id that the session has keeps its content. Returns whether all were new."""
        with suppress(Conflict):
            return not any(receipt.duplicate for receipt in (yield from self.write(drafts, first_stands=True)))
        for draft in drafts:
            with suppress(Conflict):
                yield from self.write([draft], first_stands=True)
        return False

    def _rejoin(self, task: str | None, parent: str | None) -> Op[bool]:
        """Log the task and parent if the log has others, as when a session goes back to an earlier task."""
        wanted = (self._task or task, self._parent or parent)
        if wanted != (task, parent):
            self._joined = True
            with suppress(*_NOT_WRITTEN):
                yield from self.write([Draft(TASK, {"task": wanted[0], "parent": wanted[1]})])
        return wanted != (task, parent)

    def judge(self, drafts: list[Draft]) -> Op[list[str]]:
        """Whether the archive would take each draft. With no worker to ask, Redis and the archive decide later."""
        verdicts = yield from self._judge(drafts, settings := self.of.store.settings)
        if settings.redact == "all" and {"conflict", "reused"}.intersection(verdicts):
            # They may have been logged before secrets were masked.
            unmasked = yield from self._judge(drafts, replace(settings, redact="views"))
            return [old if old in ("duplicate", "erased") else new for new, old in zip(verdicts, unmasked, strict=True)]
        return verdicts

    def _judge(self, drafts: list[Draft], settings: Settings) -> Op[list[str]]:
        marks = [(check_name("an event id", d.id), digest(d.kind, *accept(d, settings)[:2])) for d in drafts]
        try:
            return (yield from self.of.ask(questions.Judge(self.id, marks), LONG))
        except Unavailable:
            return ["new"] * len(drafts)

    def append(self, message: Any, id: str | None = None, at: When | None = None, *, meta: Meta = None) -> Op[Receipt]:
        """Log an OpenAI chat message, a Responses item or an Anthropic message. With an `id`, a repeat adds nothing.

        `meta` is a small dict of your own, which `recall(where=...)` can ask for.
        """
        return (yield from self.write([Draft(MESSAGE, check_message(message), id, validate.time(at), meta)]))[0]

    def extend(
        self,
        messages: Iterable[Any],
        ids: Iterable[str | None] | None = None,
        at: When | None = None,
        *,
        meta: Meta = None,
    ) -> Op[list[Receipt]]:
        """Log several messages in one round trip: all of them, or none. Each gets the same `meta`."""
        if isinstance(messages, dict | str | bytes) or not isinstance(messages, Iterable):
            raise InvalidInput("extend takes a list of messages; use append for one")
        items, when = [check_message(message) for message in messages], validate.time(at)
        if len(names := [None] * len(items) if ids is None else list(ids)) != len(items):
            raise InvalidInput(f"there are {len(items)} messages and {len(names)} ids")
        drafts = [Draft(MESSAGE, item, id, when, meta) for item, id in zip(items, names, strict=True)]
        return (yield from self.write(drafts))

    def record(
        self, kind: str, data: Any, id: str | None = None, at: When | None = None, *, meta: Meta = None
    ) -> Op[Receipt]:
        """Log any other activity. The work state reads goal, plan, todo, constraint, decision, artifact and error."""
        if check_name("a kind", kind) == MESSAGE or kind.startswith(INTERNAL):
            raise InvalidInput(f"the kind {kind!r} is reserved; use append for a message")
        return (yield from self.write([Draft(kind, data, id, validate.time(at), meta)]))[0]

    def end(self) -> Op[None]:
        """Have the session summarised now, and not only once it has been idle. It can still be appended to."""
        yield from self.write([Draft(END, None)])

    def context(
        self,
        budget: int = 4000,
        query: str | None = None,
        as_of: str | None = None,
        *,
        peek: bool = False,
        also: Iterable[str] = (),
        format: str | None = None,
        recall: bool = False,
    ) -> Op[Context]:
        """Messages to send to a model, in at most `budget` tokens: instructions, what holds, work state, recent events.

        A `query` adds what it recalls, and later contexts keep that in its place unless this is only a `peek`.
        With `recall` and no query, a user's turn that awaits its reply is the query, once.
        `as_of` gives the context just after that event. `also` names other scopes of the tenant to draw on.
        `format` is "chat", "responses" or "anthropic". Without it, messages have the form they were given in.
        """
        of, budget = self.of, validate.whole("budget", budget, 1)
        query = None if query is None else secrets.before_storing(validate.query(query), self.of.store.settings)
        form = None if format is None else validate.choice("format", format, FORMS)
        also = [name for name in validate.scope_names(also) if name != of.scope.name]
        as_of = None if as_of is None else check_name("as_of", as_of)
        outbox, reader = of.store.outbox, None
        written = outbox.count
        try:
            yield from of.reach()
            others = yield from of.others(also)
            reader = of.store.take_reader((yield from of.number()), of.scope, self.id)
            reader.use_form(form)
            all_read = yield from reader.share(others)
            if as_of is None:
                context = yield from self._current(reader, budget, query, recall, peek, all_read)
                reader.has_written = written
            else:
                context = yield from reader.context_as_of(of.ask, budget, query, as_of)
        except Unavailable as error:
            if not of.buffer or as_of is not None:
                raise
            if isinstance(error, RedisUnavailable):
                outbox.ride_out(of.scope, error, of.buffer)
            else:
                logger.warning("%s. Its context has only what this process knows", error)
            reader = reader or of.store.take_reader(of.store.likely_shard(of.scope), of.scope, self.id)
            reader.use_form(form)
            context = reader.context_unread(outbox.written(of.scope), budget, also, self._task)
            lacks = ["recall"] if query is not None or recall else []
            context = replace(context, lag=outbox.waiting(of.scope, self.id), incomplete=context.incomplete + lacks)
            all_read = all(map(reader.draws_on, also))
        of.store.keep_reader(of.scope, self.id, reader)
        return context if all_read else replace(context, incomplete=[*context.incomplete, "also"])

    def _current(
        self, reader: Reader, budget: int, query: str | None, recall: bool, peek: bool, all_read: bool
    ) -> Op[Context]:
        """The context as Redis has it now. Unless it is a `peek`, it is counted, and what it showed is logged."""
        of = self.of
        context, shown = yield from reader.context(of.ask, budget, query, recall, peek, self._task)
        if peek:
            return context
        if (yield from self._rejoin(*reader.membership)):
            context, shown = yield from reader.context(of.ask, budget, query, recall)
        if {"recall", "briefing"}.intersection(context.incomplete) or not all_read:
            yield from self._note_incomplete()
        yield from of.usage.add((yield from of.number()), of.scope, context.tokens, reader.history_tokens)
        if shown:
            with suppress(*_NOT_WRITTEN):  # It costs the prompt cache, and no more.
                yield from self.write([shown])
                # One more event can move the stream's floor, and a retry must agree.
                if "recall" not in context.incomplete:
                    context, _ = yield from reader.context(of.ask, budget, None)
        return context

    def replay(self, event: str, budget: int | None) -> Op[Replay]:
        """The context just after an event as the agent asked for it, and what became of each earlier event."""
        of = self.of
        reader = of.store.take_reader((yield from of.number()), of.scope, self.id)
        yield from reader.share([])
        replay = yield from reader.replay(of.ask, budget, event)
        of.store.keep_reader(of.scope, self.id, reader)
        return replay

    def _note_incomplete(self) -> Op[None]:
        scope = self.of.scope
        logger.warning(
            "the worker did not answer, so a context of session %r in scope %r goes without recall or rules;"
            " see `memfold status`",
            self.id,
            scope.name,
        )
        yield from self.of.usage.add_incomplete((yield from self.of.number()), scope)

    def events(self, last: int | None = None, *, start: int = 0, limit: int | None = None) -> Op[list[Event]]:
        """The session's events in order, as they were given: all, the `last` few, or `limit` from position `start`."""
        return self.read(lambda kind: not kind.startswith(INTERNAL), last, start, limit)

    def read(
        self, wanted: Callable[[str], bool], last: int | None = None, start: int = 0, limit: int | None = None
    ) -> Op[list[Event]]:
        """The events of the `wanted` kinds, which may be the engine's own. `last` counts only users' events."""
        found: list[Event] = []
        last, start = None if last is None else validate.whole("last", last, 0), validate.whole("start", start, 0)
        limit = NEVER if limit is None else validate.whole("limit", limit, 0)
        while len(found) < limit:
            page, length = yield from self.of.ask(questions.Events(self.id, start, last, limit - len(found)))
            found += [record.open() for record in page if wanted(record.kind)]
            if not page or (start := page[-1].position + 1) >= length:
                break
            last = None
        return found

    def event(self, id: str) -> Op[Event]:
        """One event in full, such as one that a context shows as a preview."""
        return (yield from self.of.event(Source(self.id, id)))

    def summary(self) -> Op[Summary | None]:
        """None if nothing has happened in the session, or its summary has expired."""
        return self.of.ask(questions.GetSummary("session", self.id))

    def pop(self) -> Op[Event | None]:
        """Take the newest event out of the context and the views, and return it. The archive keeps it."""
        record = yield from self._retract(everything=False)
        return record.open() if record else None

    def rewind(self, count: int) -> Op[None]:
        """Take the newest `count` events out of the context and the views, all at once. The archive keeps them."""
        if validate.whole("count", count, 0):
            yield from self._retract(everything=False, count=count)

    def clear(self) -> Op[None]:
        """Take every event out of the context and the views. The archive keeps them; `forget` erases."""
        yield from self._retract(everything=True)

    def _retract(self, everything: bool, count: int = 1) -> Op[Record | None]:
        return self.of.ask(questions.Retract(self.id, urandom(8).hex(), everything, count), LONG)
