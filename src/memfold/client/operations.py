"""Each public operation, described once and without I/O. `memory` runs them, blocking or not."""

import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date, datetime
from os import urandom
from typing import Any

from msgspec.structs import replace
from redis.exceptions import ResponseError

from memfold.client.store import LONG, Store
from memfold.client.usage import Usage
from memfold.engine import codec, metadata, needle, secrets, times
from memfold.engine.errors import BacklogFull, InvalidInput, QuotaExceeded, Unavailable
from memfold.engine.events import (
    END,
    INTERNAL,
    MESSAGE,
    PATTERNS,
    SCOPE_SESSION,
    TIMEZONE,
    Event,
    Record,
    Scope,
    Source,
    check_name,
    digest,
)
from memfold.engine.formats.accepting import accept as check_message
from memfold.engine.formats.conversion import FORMS
from memfold.engine.redis import keys
from memfold.engine.redis.connection import Op
from memfold.engine.redis.log import Draft, Log, Receipt, accept
from memfold.engine.times import NEVER, When
from memfold.engine.tokens import estimate
from memfold.projections.context import sharing
from memfold.projections.context.assembly import Context
from memfold.projections.context.reader import Other
from memfold.projections.context.window import LONGEST_QUERY
from memfold.projections.facts.statements import REMEMBER, WITHDRAW
from memfold.projections.results import FACT_KINDS, ROLES, Erasure, Fact, Hit, Match, Query, SessionInfo, Summary

_LONGEST_FACT = 4000
_MOST_HITS = 1000
_SHORTEST_SCAN = 3
_MOST_OTHERS = 16
"""Each scope in `also` costs a round trip."""

Meta = dict[str, Any] | None

logger = logging.getLogger("memfold")
"""The application's own logging decides where this goes. Unconfigured, structlog would write to its stdout."""


def _time(at: When | None) -> int | None:
    return None if at is None else times.micros(at)


def _whole(what: str, number: object, least: int, most: int = 10**9) -> int:
    if not isinstance(number, int) or isinstance(number, bool) or not least <= number <= most:
        raise InvalidInput(f"{what} must be a whole number from {least} to {most:,}, not {number!r:.40}")
    return number


def _choice(what: str, given: object, choices: tuple[str, ...]) -> str:
    if (name := str(given).strip().lower()) not in choices:
        raise InvalidInput(f"{what} must be one of {', '.join(choices)}, not {given!r:.40}")
    return name


def _query(query: object) -> str:
    if not isinstance(query, str):
        raise InvalidInput(f"a query must be text, not {type(query).__name__}")
    return secrets.well_formed(query[:LONGEST_QUERY])  # type: ignore[no-any-return]


def _statement(what: str, text: object) -> str:
    if not isinstance(text, str) or not text.strip() or len(text) > _LONGEST_FACT:
        raise InvalidInput(f"{what} must be text of 1 to {_LONGEST_FACT:,} characters")
    return text.strip()


def _pin(pinned: object) -> dict[str, bool]:
    if not isinstance(pinned, bool):
        raise InvalidInput(f"pinned must be True or False, not {pinned!r:.40}")
    return {"pinned": True} if pinned else {}


def scope_names(also: Iterable[str]) -> list[str]:
    if isinstance(also, str | bytes) or not isinstance(also, Iterable):
        raise InvalidInput(f'also takes a list of scopes, such as ["company"], not {also!r:.40}')
    if len(names := list(dict.fromkeys(check_name("a scope", name) for name in also))) > _MOST_OTHERS:
        raise InvalidInput(f"also names {len(names):,} scopes, and the limit is {_MOST_OTHERS}")
    return names


def _fact_id(fact: Fact | str) -> str:
    return check_name("a fact's id", fact.id if isinstance(fact, Fact) else fact)


class ScopeOperations:
    def __init__(self, store: Store, tenant: str, name: str) -> None:
        self.store, self.scope = store, Scope(check_name("a tenant", tenant), check_name("a scope", name))
        self._number: int | None = None
        self._patterns = store.settings.redact_patterns
        self.usage = Usage()

    def number(self) -> Op[int]:
        if self._number is None:
            self._number = keys.shard_of(self.scope, (yield from self.store.shards()))
        return self._number

    def ask(self, name: str, arguments: Any, kind: Any, timeout: float | None = None) -> Op[Any]:
        return (yield from self.store.ask((yield from self.number()), self.scope, name, arguments, kind, timeout))

    def others(self, also: Iterable[str]) -> Op[list[Other]]:
        found = []
        for name in scope_names(also):
            if name != self.scope.name:
                other = ScopeOperations(self.store, self.scope.tenant, name)
                found.append(Other(keys.ShardKeys((yield from other.number())), other.scope, other.ask))
        return found

    def log(self, session: str) -> Op[Log]:
        """Before its first write to a scope, a client tells the worker what it wants masked."""
        shard, settings = keys.ShardKeys((yield from self.number())), self.store.settings
        if self._patterns:
            draft = Draft(PATTERNS, self._patterns, f"patterns-{digest(PATTERNS, self._patterns).hex()}")
            yield from Log(settings, shard, self.scope, SCOPE_SESSION).append([draft])
            self._patterns = ()
        return Log(settings, shard, self.scope, session)

    def remember(
        self,
        text: str,
        kind: str = "fact",
        key: str | None = None,
        importance: float | None = None,
        at: When | None = None,
        *,
        pinned: bool = False,
        meta: Meta = None,
    ) -> Op[Receipt]:
        """State a fact. It replaces an earlier one with the same `key`, and saying it again only renews it.

        One that is `pinned` never expires, and is in every context.
        """
        if importance is not None and not (isinstance(importance, int | float) and 0 <= importance <= 1):
            raise InvalidInput(f"importance must be from 0 to 1, not {importance!r:.40}")
        said = {
            "text": _statement("a fact", text),
            "kind": _choice("kind", kind, FACT_KINDS),
            "key": None if key is None else check_name("a key", key),
            "importance": 0.7 if importance is None else float(importance),
        }
        return (yield from self._state(REMEMBER, said | _pin(pinned), _time(at), meta))

    def revise(self, fact: Fact | str, text: str, *, pinned: bool | None = None, meta: Meta = None) -> Op[Receipt]:
        """State a new version of a fact, with its key, kind, importance, pin and meta. The old one becomes history."""
        text = _statement("a fact", text)
        old, ends = yield from self._correctable(fact)
        said = {"text": text, "kind": old.kind, "key": old.key, "importance": old.importance, "ends": ends}
        said |= _pin(old.pinned if pinned is None else pinned)
        return (yield from self._state(REMEMBER, said, meta=old.meta if meta is None else meta))

    def withdraw(self, fact: Fact | str, reason: str | None = None) -> Op[Receipt]:
        """End a fact. It stays in the history, and what it replaced does not come back. `forget` erases."""
        text = "Withdrawn." if reason is None else _statement("a reason", reason)
        _, ends = yield from self._correctable(fact)
        return (yield from self._state(WITHDRAW, {"text": text, "ends": ends}))

    def _correctable(self, fact: Fact | str) -> Op[tuple[Fact, list[str]]]:
        return self.ask("correctable", {"id": _fact_id(fact)}, tuple[Fact, list[str]])

    def _state(self, kind: str, data: dict[str, Any], at: int | None = None, meta: Meta = None) -> Op[Receipt]:
        return (yield from SessionOperations(self, SCOPE_SESSION).write([Draft(kind, data, None, at, meta)]))[0]

    def briefing(self, budget: int = 2000) -> Op[Summary]:
        """What a new session should know, in at most `budget` tokens: what holds, then the project's present state."""
        room = _whole("budget", budget, 1)
        while True:  # The worker has only the built-in estimate, and this client's counter may be stricter.
            found: Summary = yield from self.ask("briefing", {"budget": room}, Summary)
            if (tokens := self.store.count(found.text)) <= budget:
                return found
            if not (room := min(room, estimate(found.text)) * budget // tokens):
                return replace(found, text="", lines=[], sources=[])

    def facts(
        self, kind: str | None = None, as_of: When | None = None, *, key: str | None = None, history: bool = False
    ) -> Op[list[Fact]]:
        """The facts that hold now, or held at `as_of`, oldest first. With `history`, the replaced ones too."""
        arguments = {
            "kind": None if kind is None else _choice("kind", kind, FACT_KINDS),
            "key": None if key is None else check_name("a key", key).strip(),
            "as_of": None if as_of is None else times.micros(as_of, end_of_day=True),
            "history": bool(history),
        }
        return self.ask("facts", arguments, list[Fact])

    def recall(
        self,
        query: str,
        limit: int = 10,
        kind: str | None = None,
        *,
        session: str | None = None,
        since: When | None = None,
        until: When | None = None,
        role: str | None = None,
        where: Meta = None,
        also: Iterable[str] = (),
    ) -> Op[list[Hit]]:
        """The facts, summaries and events that best match `query`. `kind` is "event", "summary" or a kind of fact.

        `where` has values that a hit's `meta` must have. `also` names other scopes of the tenant to search.
        """
        question = Query(
            _query(query),
            _whole("limit", limit, 1, _MOST_HITS),
            None if kind is None else _choice("kind", kind, ("event", "summary", *FACT_KINDS)),
            None if session is None else check_name("a session", session),
            -NEVER if since is None else times.micros(since),
            NEVER if until is None else times.micros(until, end_of_day=True),
            role=None if role is None else _choice("role", role, ROLES),
            where=metadata.check(where, "where"),
        )
        others = yield from self.others(also)
        found = {self.scope.name: (yield from self.ask("recall", question, list[Hit]))}
        for other in others:
            found[other.scope.name] = yield from other.ask("recall", replace(question, borrowed=True), list[Hit])
        return sharing.merged([replace(hit, scope=name) for hit in hits] for name, hits in found.items())[:limit]

    def summary(self, level: str = "project", on: date | str | None = None) -> Op[Summary | None]:
        """The summary of the "project", or of the "day" or "week" that holds the date `on` (default: today).

        `on` may also be one of a summary's `children`, which leads down to the level "chunk".
        """
        level = _choice("level", level, ("project", "week", "day", "chunk"))
        key = "project" if level == "project" else on
        if level == "chunk":
            if not isinstance(on, str) or not on.rpartition("#")[2].isdigit():
                raise InvalidInput("a chunk is named by one of a day's or a session's children, such as 'ticket-42#0'")
            key = secrets.well_formed(on)
        elif level != "project" and on is not None:
            if isinstance(on, str):  # An ISO week, such as 2026-W02, reads as its Monday.
                on = times.moment(times.micros(on.strip()[:10])).date()
            if not isinstance(on, date):
                raise InvalidInput(f"`on` must be a date, not {type(on).__name__}")
            key = (on.date() if isinstance(on, datetime) else on).isoformat()
        return self.ask("summary", {"level": level, "key": key}, Summary | None)

    def event(self, source: Source) -> Op[Event]:
        """The event behind one of the `sources` of a summary, fact or hit."""
        session = source.session and check_name("a session", source.session)
        record: Record = yield from self.ask(
            "event", {"session": session, "id": check_name("an event id", source.id)}, Record
        )
        return record.open()

    def scan(self, text: str) -> Op[list[Match]]:
        """The raw events of this scope that hold exactly `text`, masked or not. Only a salted hash of it is sent."""
        if not isinstance(text, str) or not _SHORTEST_SCAN <= len(text) <= LONGEST_QUERY:
            raise InvalidInput(f"the text to scan for must have {_SHORTEST_SCAN} to {LONGEST_QUERY:,} characters")
        found: list[Match] = []
        needles, after = needle.needles(text), 0
        while after is not None:
            page, after = yield from self.ask(
                "scan", {"needles": needles, "after": after}, tuple[list[Match], int | None], LONG
            )
            found += page
        return found

    def forget(
        self,
        session: str | None = None,
        event: str | None = None,
        fact: Fact | str | None = None,
        *,
        scope: bool = False,
        tenant: bool = False,
        dry_run: bool = False,
    ) -> Op[Erasure]:
        """Erase a `session`, one `event` of it, a `fact`, this whole `scope`, or every scope of this `tenant`.

        With `dry_run` nothing is erased, and the receipt says what would go.
        """
        if not isinstance(scope, bool) or not isinstance(tenant, bool):
            raise InvalidInput("scope and tenant take True, not a name; to erase another, use scoped(...).forget(...)")
        if sum((session is not None, fact is not None, bool(scope), bool(tenant))) != 1 or (
            event is not None and session is None
        ):
            raise InvalidInput(
                "name one thing to forget: session=, session= with event=, fact=, scope=True or tenant=True"
            )
        arguments = {
            "session": None if session is None else check_name("a session", session),
            "event": None if event is None else check_name("an event id", event),
            "fact": None if fact is None else _fact_id(fact),
            "dry_run": bool(dry_run),
        }
        if not tenant:
            return (yield from self.ask("forget", arguments, Erasure, LONG))  # type: ignore[no-any-return]
        return (yield from self._forget_tenant(bool(dry_run)))

    def _forget_tenant(self, dry_run: bool) -> Op[Erasure]:
        ask_all, tenant = self.store.ask_all, self.scope.tenant
        receipt = Erasure.of_all(
            list((yield from ask_all("erase_tenant", {"dry_run": dry_run}, Erasure, tenant)).values())
        )
        if dry_run:
            return receipt
        found = yield from ask_all("finish_erasing", {}, list[str] | None, tenant)
        lists = [names for names in found.values() if names is not None]
        checked = [name for name in lists[0] if all(name in names for names in lists)] if lists else []
        return replace(receipt, checked=checked)

    def query(self, projection: str, /, **arguments: Any) -> Op[Any]:
        """Call `query(view, **arguments)` of one of your own projections, in the worker. Both ways it is JSON data."""
        *_, packed = accept(Draft("query", arguments), replace(self.store.settings, redact="off"))
        question = {"name": check_name("a projection", projection), "arguments": packed}
        return codec.unpack((yield from self.ask("query", question, bytes)))

    def sync(self, timeout: float = 30) -> Op[None]:
        """Wait until what was appended so far is in every view, with this scope's model work for closed chunks."""
        if not isinstance(timeout, int | float) or not 0.01 <= timeout <= 1e7:
            raise InvalidInput(f"timeout must be at least 0.01 seconds, not {timeout!r:.40}")
        yield from self.usage.report()
        own, written = (yield from self.number()), self.store.written
        for number in {own, *written}:
            written.discard(number)
            try:
                yield from self.store.ask(
                    number, self.scope, "sync", {"model_work": number == own}, type(None), timeout
                )
            except BaseException:
                written.add(number)
                raise

    def set_timezone(self, name: str) -> Op[None]:
        """From now on, this scope's days and weeks are those of the IANA time zone `name`."""
        times.zone(name)
        yield from SessionOperations(self, SCOPE_SESSION).write([Draft(TIMEZONE, name)])

    def retry(self) -> Op[int]:
        """Ask the model again for the summaries that are degraded. Returns how many there are."""
        return self.ask("retry", {}, int)

    def sessions(self) -> Op[list[SessionInfo]]:
        """This scope's sessions, oldest first."""
        return self.ask("sessions", {}, list[SessionInfo])

    def scopes(self) -> Op[list[str]]:
        """The names of this tenant's scopes."""
        found = yield from self.store.ask_all("scopes", {}, list[str], self.scope.tenant)
        return sorted(name for names in found.values() for name in names)

    def stats(self, history: bool = False) -> Op[dict[str, Any]]:
        """This scope's sizes and counts, and what its tenant has spent today. `history` adds samples over time."""
        return self.ask("stats", {"history": bool(history)}, dict[str, Any])


class SessionOperations:
    def __init__(self, scope: ScopeOperations, id: str) -> None:
        self.of, self.id = scope, id
        self._log: Log | None = None
        self._number = 0

    def write(self, drafts: Iterable[Draft]) -> Op[list[Receipt]]:
        if self._log is None:
            self._number = yield from self.of.number()
            self._log = yield from self.of.log(self.id)
        receipts = yield from self._log.append(drafts)
        self.of.store.written.add(self._number)
        return receipts

    def judge(self, drafts: list[Draft]) -> Op[list[str]]:
        """Whether the archive would take each draft. With no worker to ask, Redis and the archive decide later."""
        settings = self.of.store.settings
        marks = [(check_name("an event id", d.id), digest(d.kind, *accept(d, settings)[:2])) for d in drafts]
        try:
            return (yield from self.of.ask("judge", {"session": self.id, "marks": marks}, list[str], LONG))  # type: ignore[no-any-return]
        except Unavailable:
            return ["new"] * len(drafts)

    def append(self, message: Any, id: str | None = None, at: When | None = None, *, meta: Meta = None) -> Op[Receipt]:
        """Log an OpenAI chat message, a Responses item or an Anthropic message. With an `id`, a repeat adds nothing.

        `meta` is a small dict of your own, which `recall(where=...)` can ask for.
        """
        return (yield from self.write([Draft(MESSAGE, check_message(message), id, _time(at), meta)]))[0]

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
        items, when = [check_message(message) for message in messages], _time(at)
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
        return (yield from self.write([Draft(kind, data, id, _time(at), meta)]))[0]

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
        of, budget = self.of, _whole("budget", budget, 1)
        query = None if query is None else _query(query)
        form = None if format is None else _choice("format", format, FORMS)
        others = yield from of.others(also)
        reader = of.store.take_reader((yield from of.number()), of.scope, self.id)
        reader.use_form(form)
        all_read = yield from reader.share(others)
        if as_of is None:
            context, shown = yield from reader.context(of.ask, budget, query, recall)
            if not peek and ("recall" in context.incomplete or not all_read):
                yield from self._note_incomplete()
            yield from of.usage.add(of.scope.tenant, context.tokens, reader.history_tokens)
            if shown and not peek:
                with suppress(BacklogFull, QuotaExceeded, ResponseError):  # It costs the prompt cache, and no more.
                    yield from self.write([shown])
                    # One more event can move the stream's floor, and a retry must agree.
                    if "recall" not in context.incomplete:
                        context, _ = yield from reader.context(of.ask, budget, None)
        else:
            context = yield from reader.context_as_of(of.ask, budget, query, check_name("as_of", as_of))
        of.store.keep_reader(of.scope, self.id, reader)
        return context if all_read else replace(context, incomplete=[*context.incomplete, "also"])

    def _note_incomplete(self) -> Op[None]:
        scope = self.of.scope
        logger.warning(
            "the worker did not answer, so a context of session %r in scope %r goes without recall;"
            " see `memfold status`",
            self.id,
            scope.name,
        )
        yield from self.of.usage.add_incomplete(scope.tenant)

    def events(self, last: int | None = None, *, start: int = 0, limit: int | None = None) -> Op[list[Event]]:
        """The session's events in order, as they were given: all, the `last` few, or `limit` from position `start`."""
        return self.read(lambda kind: not kind.startswith(INTERNAL), last, start, limit)

    def read(
        self, wanted: Callable[[str], bool], last: int | None = None, start: int = 0, limit: int | None = None
    ) -> Op[list[Event]]:
        """The events of the `wanted` kinds, which may be the engine's own. `last` counts only users' events."""
        found: list[Event] = []
        last, start = None if last is None else _whole("last", last, 0), _whole("start", start, 0)
        limit = NEVER if limit is None else _whole("limit", limit, 0)
        while len(found) < limit:
            arguments = {"session": self.id, "start": start, "last": last, "limit": limit - len(found)}
            page, length = yield from self.of.ask("events", arguments, tuple[list[Record], int])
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
        return self.of.ask("summary", {"level": "session", "key": self.id}, Summary | None)

    def pop(self) -> Op[Event | None]:
        """Take the newest event out of the context and the views, and return it. The archive keeps it."""
        record = yield from self._retract(everything=False)
        return record.open() if record else None

    def rewind(self, count: int) -> Op[None]:
        """Take the newest `count` events out of the context and the views, all at once. The archive keeps them."""
        if _whole("count", count, 0):
            yield from self._retract(everything=False, count=count)

    def clear(self) -> Op[None]:
        """Take every event out of the context and the views. The archive keeps them; `forget` erases."""
        yield from self._retract(everything=True)

    def _retract(self, everything: bool, **more: int) -> Op[Record | None]:
        arguments = {"session": self.id, "token": urandom(8).hex(), "everything": everything, **more}
        return self.of.ask("retract", arguments, Record | None, LONG)
